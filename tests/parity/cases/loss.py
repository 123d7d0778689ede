from math import inf, nan

from .. import array, fixed, function, integers, layer, normal, per_library, uniform

X, X3 = normal(4, 3), normal(2, 3, 2, 2)
BF16 = normal(8, 40, dtype="bfloat16")
CLASSES, WEIGHT = integers(4, high=3), uniform(3, low=0.5, high=2)
P = uniform(4, 3, low=0.05, high=0.95)
SIGNS = array([1, -1, -1, 1])
IGNORED = array([-100] * 4)
LABELS = array([[2, 0, -1], [-1, 1, 2], [1, 1, -1], [0, 1, 2]])
KINKS, ZEROS = array([0.0, 1.0, -1.0, 0.5, 3.0]), array([0.0] * 5)
FRAMES = normal(6, 3, 4, offset=-2)
WORDS = array([[1, 1, 2], [3, 2, -1], [2, 0, 0]])
NONE = {"reduction": "none"}


def chunks_of_three(nn):
    return nn.LinearCrossEntropyOptions(batch_chunk_size=3)


def automatic_chunks(nn):
    return nn.LinearCrossEntropyOptions()


def all_classes(nn, softmax, input):
    return softmax.log_prob(input), softmax.predict(input)


def manhattan(x1, x2):
    return abs(x1 - x2).sum(-1)


REGRESSION = [
    layer("L1Loss")(X, X),
    layer("L1Loss", reduce=False)(KINKS, ZEROS),
    function("l1_loss", X, X, weight=P),
    function("l1_loss", array([nan, inf, 1.0]), normal(3), **NONE),
    layer("MSELoss", size_average=False)(X, X),
    layer("MSELoss")(normal(0, 3), normal(0, 3)),
    layer("MSELoss")(normal(4, 1), normal(4)).but(warns=True),
    layer("MSELoss")(BF16, normal(8, 40)).but(gradients=False),
    function("mse_loss", X, X, reduction="sum", weight=P),
    function("mse_loss", X, integers(4, 3, high=3), reduction="elementwise_mean"),
    function("mse_loss", X, X, reduction="batchmean").refused("reduction"),
    function("mse_loss", X, X, weight=WEIGHT).refused("weight"),
    function("mse_loss", CLASSES, CLASSES).refused("floating-point"),
    layer("SmoothL1Loss", **NONE)(KINKS, ZEROS),
    function("smooth_l1_loss", X, normal(3), beta=0.3).but(warns=True),
    function("smooth_l1_loss", KINKS, ZEROS, beta=0.0),
    function("smooth_l1_loss", X, X, beta=-1.0).refused("beta"),
    layer("HuberLoss", "none", 0.5)(KINKS, ZEROS),
    function("huber_loss", X, X, delta=1.5, weight=P),
    function("huber_loss", X, X, delta=inf),
    function("l1_loss", CLASSES, CLASSES, reduction="sum"),
    layer("HuberLoss", delta=0.0)(X, X).refused("delta"),
    layer("HuberLoss", delta="1").refused("delta"),
    layer("PoissonNLLLoss", full=True, **NONE)(normal(4), array([0.0, 1.0, 2.0, 7.5])),
    function("poisson_nll_loss", P, integers(3, high=5), log_input=False, eps=0.1),
    layer("GaussianNLLLoss", full=True, eps=0.5)(X, X, P),
    function("gaussian_nll_loss", X, normal(3), uniform(4), **NONE),
    function("gaussian_nll_loss", X, X, uniform(1, 3), reduction="sum"),
    function("gaussian_nll_loss", X, X, 0.3),
    function("gaussian_nll_loss", X, X, uniform(3)).refused("var"),
    function("gaussian_nll_loss", X, X, -1.0).refused("negative"),
]

CROSS_ENTROPY = [
    layer("NLLLoss", WEIGHT, ignore_index=1)(X3, integers(2, 2, 2, high=3)),
    layer("NLLLoss2d")(X3, integers(2, 2, 2, high=3)).but(same_repr=False),
    layer("NLLLoss", array([0.0, 1.0, 1.0]))(X, array([0, 0, -100, 0])),
    function("nll_loss", normal(3), array([2]), **NONE).but(gradients=False),
    function("nll_loss", array([[-inf, 1.0], [2.0, -inf]]), array([0, 0]), None, False, 0),
    function("nll_loss", X, array([0, 1, 3, 0])).refused("holds 3"),
    function("nll_loss", X, normal(4)).refused("integer"),
    layer("CrossEntropyLoss")(X, CLASSES),
    layer("CrossEntropyLoss")(normal(4, 3, scale=1e4), CLASSES),
    layer("CrossEntropyLoss")(normal(4, 3, offset=1e4), integers(4, high=3, dtype="uint8")),
    layer("CrossEntropyLoss")(BF16, integers(8, high=40)),
    layer("CrossEntropyLoss")(normal(0, 3), integers(0, high=3)),
    layer("CrossEntropyLoss", WEIGHT, label_smoothing=0.2)(X, array([0, -100, 2, 2])),
    layer("CrossEntropyLoss", WEIGHT, None, 1, False, "sum", 0.2)(X3, integers(2, 2, 2, high=3)),
    layer("CrossEntropyLoss", WEIGHT, label_smoothing=0.2)(X3, uniform(2, 3, 2, 2)),
    layer("CrossEntropyLoss", WEIGHT, label_smoothing=0.1)(X, IGNORED),
    function("cross_entropy", X, IGNORED),
    function("cross_entropy", normal(3), array(1), fixed(WEIGHT), label_smoothing=0.3),
    function("cross_entropy", normal(3), uniform(3), WEIGHT, **NONE),
    function("cross_entropy", array([[1.0, -inf, 0.0]]), array([0]), reduction="sum"),
    function("cross_entropy", X, array([0, -1, 0, 0])).refused("holds -1"),
    function("cross_entropy", X, integers(4, 1, high=3)).refused(r"shape \(4,\)"),
    function("cross_entropy", X, integers(4, 3, high=2)).refused("probabilities"),
    function("cross_entropy", X, P, ignore_index=0).refused("ignore_index"),
    function("cross_entropy", X, CLASSES, fixed(uniform(4))).refused("weight"),
    function("cross_entropy", X, CLASSES, label_smoothing=1.5).refused("label_smoothing"),
    layer("KLDivLoss", reduction="batchmean")(X, P),
    layer("KLDivLoss", log_target=True)(X, normal(3)).but(warns=True),
    function("kl_div", normal(3), array([0.0, 0.5, 1.0]), reduce=False),
    function("kl_div", X, integers(4, 3, high=2), reduction="sum").refused("floating-point"),
]

CLASSIFIERS = [
    layer("LinearCrossEntropyLoss", 3, 3, bias=True, weight=WEIGHT, ignore_index=1)(X, CLASSES),
    layer("LinearCrossEntropyLoss", 3, 2, out_features=(2,), label_smoothing=0.1)(
        X, uniform(4, 2, 2)
    ),
    layer("LinearCrossEntropyLoss", 3, 3, weight=WEIGHT, options=per_library(chunks_of_three))(
        normal(7, 3), array([0, 1, 2, -100, 1, 1, 0])
    ),
    layer("LinearCrossEntropyLoss", 3, 9, options=per_library(automatic_chunks), **NONE)(
        normal(8, 3), integers(8, high=9)
    ),
    layer("LinearCrossEntropyLoss", 3, 4, weight=WEIGHT).refused("weight"),
    function("linear_cross_entropy", normal(3), X, array(2), linear_bias=normal(4)),
    function("linear_cross_entropy", X3, normal(3, 2), CLASSES).refused("expected input"),
    function("linear_cross_entropy", X, normal(3, 3), P, ignore_index=-1).refused("ignore_index"),
    layer("AdaptiveLogSoftmaxWithLoss", 4, 7, [2, 4], 2.0, True)(
        normal(5, 4), array([0, 1, 2, 4, 6])
    ),
    layer("AdaptiveLogSoftmaxWithLoss", 4, 7, [2, 4])(normal(4), array(5)),
    layer("AdaptiveLogSoftmaxWithLoss", 4, 5, [1], 2.0)(normal(6, 4)).but(via=all_classes),
    layer("AdaptiveLogSoftmaxWithLoss", 3, 7, [2], 2.0)(X, IGNORED).refused("holds -100"),
    layer("AdaptiveLogSoftmaxWithLoss", 4, 7, [4, 2]).refused("cutoffs"),
    layer("AdaptiveLogSoftmaxWithLoss", 4, 7, [7]).refused("cutoffs"),
]

BINARY = [
    layer("BCELoss", WEIGHT)(P, P),
    function(
        "binary_cross_entropy", array([0.0, 1, 0, 1, 1e-30]), array([0.0, 1, 1, 0, 1]), **NONE
    ),
    function("binary_cross_entropy", array([1.5]), array([1.0])).refused("with_logits"),
    function("binary_cross_entropy", array([0.5]), array([2.0])).refused("target must be between"),
    function("binary_cross_entropy", P, uniform(3)).refused("shape"),
    function("binary_cross_entropy", uniform(3), uniform(3), fixed(P)).refused("broadcast"),
    layer("BCEWithLogitsLoss", uniform(4, 1), pos_weight=WEIGHT)(X, P),
    function("binary_cross_entropy_with_logits", array([0.0, 200, -200, 30]), uniform(4), **NONE),
    function("binary_cross_entropy_with_logits", normal(4, 1), uniform(4)).refused("shape"),
    function("binary_cross_entropy_with_logits", normal(4), CLASSES).refused("floating-point"),
    layer("SoftMarginLoss")(normal(2, 4, scale=20), SIGNS),
    function("soft_margin_loss", normal(3), fixed(X)).refused("broadcast"),
    function("soft_margin_loss", X, fixed(X), **NONE),
    layer("MultiLabelSoftMarginLoss", WEIGHT)(X, P),
    function("multilabel_soft_margin_loss", normal(3, scale=99), integers(3, high=2), **NONE),
]

MARGINS = [
    layer("MultiMarginLoss", 2, 0.7, WEIGHT)(X, CLASSES),
    function("multi_margin_loss", KINKS, array(1), **NONE),
    function("multi_margin_loss", normal(3), array([1]), **NONE),
    function("multi_margin_loss", X, IGNORED).refused("holds -100"),
    layer("MultiMarginLoss", 3).refused("p must"),
    layer("MultiMarginLoss", weight=P).refused("weight"),
    layer("MultiLabelMarginLoss")(X, LABELS),
    function("multilabel_margin_loss", KINKS, array([1, 3, -1, 0, 0]), **NONE),
    function("multilabel_margin_loss", normal(3), array([0, -1, 3])).refused("holds 3"),
    function("multilabel_margin_loss", X, CLASSES).refused("shape"),
    layer("HingeEmbeddingLoss", **NONE)(KINKS, array([1, -1, -1, 0, -1])),
    function("hinge_embedding_loss", normal(2, 4), SIGNS, 0.3),
    layer("MarginRankingLoss", **NONE)(KINKS, ZEROS, array([1.0, -1, 1, 1, -1])),
    function("margin_ranking_loss", normal(4), normal(1), SIGNS, 0.5),
    function("margin_ranking_loss", normal(4, 1), normal(4), SIGNS).refused("number of axes"),
    layer("CosineEmbeddingLoss", -0.3)(X, X, SIGNS),
    function("cosine_embedding_loss", array([0.0] * 3), normal(3), array(1), **NONE),
    function("cosine_embedding_loss", X, X, array(1)).refused("expected inputs"),
    layer("TripletMarginLoss", 2.0, 3, swap=True)(X, X, X),
    function("triplet_margin_loss", ZEROS, ZEROS, KINKS, 9.0, eps=0.0, swap=True, **NONE),
    function("triplet_margin_loss", normal(3), X, X).refused("number of axes"),
    function("triplet_margin_loss", *[normal(0, 3)] * 3),
    function("hinge_embedding_loss", normal(2, dtype="float16"), fixed(array([1.0, -1.0]))),
    layer("TripletMarginLoss", 0.0).refused("margin"),
    layer("TripletMarginWithDistanceLoss", swap=True)(X, X, X),
    layer("TripletMarginWithDistanceLoss", distance_function=layer("CosineSimilarity"))(X, X, X),
    function("triplet_margin_with_distance_loss", X, X, X, distance_function=manhattan, **NONE),
]

CTC = [
    layer("CTCLoss")(FRAMES, WORDS, array([6, 4, 3]), array([3, 2, 0])),
    layer("CTCLoss", 3, "none")(FRAMES, array([0, 0, 1, 2]), array([6, 1, 5]), array([2, 1, 1])),
    layer("CTCLoss", zero_infinity=True)(FRAMES, WORDS, (3, 0, 6), (3, 0, 1)),
    function("ctc_loss", FRAMES, WORDS, [3, 6, 0], [3, 2, 1], **NONE),
    function("ctc_loss", normal(2, 4), array([1, 2, 3]), array(2), array(3), 0, "none", True),
    function("ctc_loss", normal(3, 2, 4), integers(0, high=1), (3, 2), (0, 0), reduction="sum"),
    function("ctc_loss", FRAMES, WORDS, (7, 6, 6), (1, 1, 1)).refused("from 0 to 6"),
    function("ctc_loss", FRAMES, WORDS, (6, 6, 6), (4, 1, 1)).refused("from 0 to 3"),
    function("ctc_loss", FRAMES, WORDS, (6, 6), (1, 1)).refused("each of the 3"),
    function("ctc_loss", FRAMES, CLASSES, (6, 6, 6), (1, 1, 1)).refused("add up to 3"),
    function("ctc_loss", FRAMES, WORDS, (6, 6, 6), (1, 1, 1), 4).refused("blank"),
]

CASES = [*REGRESSION, *CROSS_ENTROPY, *CLASSIFIERS, *BINARY, *MARGINS, *CTC]
