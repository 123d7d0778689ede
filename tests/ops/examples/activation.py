from . import Example, normal, uniform

EXAMPLES = [
    Example("elu", normal(4, 5), alpha=0.7, scale=1.2, input_scale=0.8),
    Example("elu", normal(4, 5), alpha=0.7, scale=1.2, input_scale=0.8, thnn=True),
    Example("elu", normal(4, 5), alpha=-0.5),
    Example("glu", normal(4, 6, 2), dim=1),
    Example("hardtanh", normal(4, 5), min_val=-0.5),
    Example("leaky_relu", normal(4, 5), negative_slope=0.2),
    Example("log_sigmoid", normal(4, 5)),
    Example("rrelu", normal(4, 5), uniform(0.1, 1, 4, 5)),
    Example("rrelu", normal(4, 5), lower=0.2, upper=0.6),
    Example("sigmoid", normal(4, 5)),
    Example("softplus", normal(4, 5), beta=2, threshold=1),
    Example("softshrink", normal(4, 5), lambd=0.3),
    Example("tanh", normal(4, 5)),
    Example("threshold", normal(4, 5), threshold=0.2, value=-3),
]
