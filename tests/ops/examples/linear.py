from . import Example, normal

EXAMPLES = [
    Example("linear", normal(4, 2, 3), normal(5, 3), normal(5)),
    Example("linear", normal(3), normal(5, 3)),
    Example("bilinear", normal(4, 2, 3), normal(4, 2, 2), normal(5, 3, 2), normal(5)),
]
