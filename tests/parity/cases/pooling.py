import numpy as np

from .. import array, fixed, function, integers, layer, normal, uniform

INF, NAN = float("inf"), float("nan")
KINKS = array([[0.0, 0.0, 1.0, -1.0, 0.0, 2.0, -3.0, -3.0]])
SPECIALS = array([[[NAN, 1, -INF, -INF, 2, 2], [3, NAN, -INF, -INF, 2, 2]]])
# On whole multiples of the spacing, rounding decides where a window starts.
ROUND_SAMPLES = fixed(array(np.arange(12).reshape(1, 6, 2) / 12))


def round_trip(nn, unpool, input):
    window = unpool.kernel_size, unpool.stride, unpool.padding
    return unpool(*nn.functional.max_pool2d_with_indices(input, *window), output_size=input.shape)


def samples(*shape):
    return fixed(uniform(*shape))


CASES = [
    layer("AvgPool1d", 3, 2, 1, ceil_mode=True)(normal(2, 2, 8)),
    layer("AvgPool2d", 2)(normal(2, 2, 5, 4)),
    layer("AvgPool2d", (3, 2), 2, 1, True, count_include_pad=False)(normal(2, 6, 5)),
    layer("AvgPool2d", 7, 1, 3)(normal(1, 1, 8, 8, offset=1000)),
    layer("AvgPool2d", 2)(normal(0, 2, 4, 4)),
    layer("AvgPool3d", 2, (1, 2, 1), divisor_override=3)(normal(1, 2, 3, 4, 3)),
    function("avg_pool1d", normal(2, 5), 2, 2, 1, True),
    function("avg_pool2d", normal(1, 20, 20, offset=3, dtype="bfloat16"), 20).but(tolerance=2**-7),
    function("avg_pool2d", SPECIALS, [2], []),
    function("avg_pool2d", integers(1, 6, 7, low=-50, high=50), (2, 5), 2, 1, True, False),
    function("adaptive_avg_pool2d", fixed(normal(2, 0, 3, 3)), 2),
    function("lp_pool1d", normal(1, 4), 2, 2, []),
    function("avg_pool3d", normal(1, 3, 4, 5), 3, 2, 1, True, False),
    layer("AvgPool2d", 7)(normal(8, 2, 4, 4)).refused("a 7x7 window does not fit the 4x4 image"),
    layer("AvgPool2d", 2, padding=2)(normal(1, 4, 4)).refused("at most half"),
    layer("AvgPool2d", 2, divisor_override=0)(normal(1, 4, 4)).refused("divisor_override"),
    layer("AvgPool2d", 2)(normal(4, 4)).refused("expected input of shape"),
    layer("AvgPool2d", 2)(normal(2, 0, 4, 4)).refused("only the batch may be empty"),
    layer("AvgPool2d", 2.0)(normal(1, 4, 4)).refused("kernel_size must be an int"),
    layer("AvgPool3d", 3, padding=1)(normal(1, 2, 4, 4)).refused("before it is padded"),
    layer("MaxPool1d", 3, 2, 1, 2, ceil_mode=True)(normal(2, 2, 10)),
    layer("MaxPool2d", 3, 2, 1)(normal(2, 2, 6, 5)),
    layer("MaxPool2d", 2, return_indices=True)(SPECIALS),
    layer("MaxPool2d", (2, 3), 2, 1, (3, 2), True, True)(normal(2, 8, 7)),
    layer("MaxPool2d", 7, 2, 3, return_indices=True)(normal(1, 2, 8, 9, offset=-5)),
    layer("MaxPool2d", 2)(normal(0, 2, 4, 4)),
    layer("MaxPool3d", 2, (1, 2, 2), return_indices=True)(normal(1, 2, 3, 4, 5)),
    function("max_pool1d", normal(2, 5), 2, 2, 1, 1, True, True),
    function("max_pool2d", normal(1, 5, 5, dtype="bfloat16"), 2),
    function("max_pool2d", integers(1, 4, 4, low=-9, high=0), 3, 2, 1),
    function("max_pool3d", normal(1, 4, 5, 4), 4, 2, 1, ceil_mode=True),
    function("max_pool1d_with_indices", normal(1, 6), 2),
    function("max_pool2d_with_indices", normal(1, 3, 4), 2),
    function("max_pool3d_with_indices", normal(1, 2, 3, 4), 2),
    layer("MaxPool2d", 3, dilation=2)(normal(1, 4, 4)).refused("with dilation=2 does not fit"),
    layer("MaxPool2d", 3, padding=2, dilation=2)(normal(1, 8, 8)).refused("at most half"),
    layer("MaxPool2d", 2, 0)(normal(1, 4, 4)).refused("stride must be at least 1"),
    layer("MaxPool2d", (2, 2, 2))(normal(1, 4, 4)).refused("a sequence of 2"),
    layer("AdaptiveAvgPool1d", 3)(normal(2, 2, 7)),
    layer("AdaptiveAvgPool2d", 1)(normal(2, 2, 3, 4)),
    layer("AdaptiveAvgPool2d", (1, 1))(normal(2, 3, 2, 3, 4)),
    layer("AdaptiveAvgPool2d", (7, None))(normal(2, 3, 4)),
    layer("AdaptiveAvgPool2d", 3)(normal(0, 2, 5, 4)),
    layer("AdaptiveAvgPool2d", (0, 2))(normal(1, 2, 5, 4)).but(gradients=False),
    layer("AdaptiveAvgPool3d", (2, None, 3))(normal(1, 2, 5, 2, 6)),
    layer("AdaptiveAvgPool3d", 1)(normal(2, 3, 2)),
    function("adaptive_avg_pool1d", normal(2, 3), 6),
    function("adaptive_avg_pool2d", normal(1, 7, 9, offset=1000), (3, 4)),
    function("adaptive_avg_pool3d", normal(2, 3, 4, 2), 2),
    layer("AdaptiveAvgPool2d", (2,))(normal(1, 4, 4)).refused("a sequence of 2"),
    layer("AdaptiveAvgPool2d", -1)(normal(1, 4, 4)).refused("at least 0"),
    layer("AdaptiveAvgPool2d", 2)(normal(1, 1, 1, 4, 4)).refused("expected input of shape"),
    layer("AdaptiveMaxPool1d", 3, True)(normal(2, 2, 7)),
    layer("AdaptiveMaxPool2d", (5, None))(normal(2, 3, 4)),
    layer("AdaptiveMaxPool2d", 1, True)(normal(2, 2, 6, 7)),
    layer("AdaptiveMaxPool3d", (2, 1, 3), True)(normal(1, 2, 5, 2, 4)),
    function("adaptive_max_pool1d", normal(2, 6), 2),
    function("adaptive_max_pool2d", SPECIALS, (1, 4), True),
    function("adaptive_max_pool3d", normal(1, 3, 2, 3), 2),
    function("adaptive_max_pool1d_with_indices", normal(1, 4), 2),
    function("adaptive_max_pool2d_with_indices", normal(1, 2, 4), 2),
    function("adaptive_max_pool3d_with_indices", normal(1, 2, 2, 4), 2),
    layer("AdaptiveMaxPool2d", 2)(normal(1, 0, 4)).refused("only the batch may be empty"),
    layer("FractionalMaxPool2d", 2, (3, 4), _random_samples=samples(2, 2, 2))(
        normal(2, 2, 7, 9)
    ).but(state={"_random_samples": samples(2, 2, 2)}),
    layer("FractionalMaxPool3d", 2, None, 0.5, True, samples(1, 2, 3))(normal(2, 6, 7, 8)).but(
        state={"_random_samples": samples(1, 2, 3)}
    ),
    function("fractional_max_pool2d", normal(6, 12, 9), 2, (7, 4), None, True, ROUND_SAMPLES),
    function(
        "fractional_max_pool3d", normal(1, 1, 5, 6, 7), 2, 3, _random_samples=samples(2, 1, 3)
    ),
    function(
        "fractional_max_pool2d_with_indices",
        normal(1, 4, 5),
        2,
        None,
        (0.8, 0.6),
        _random_samples=samples(1, 1, 2),
    ),
    function(
        "fractional_max_pool3d_with_indices",
        normal(1, 4, 4, 5),
        2,
        1,
        _random_samples=samples(1, 1, 3),
    ),
    layer("FractionalMaxPool2d", 2).refused("exactly one"),
    layer("FractionalMaxPool2d", 2, 3, 0.5).refused("exactly one"),
    layer("FractionalMaxPool2d", 2, output_ratio=1.5).refused("between 0 and 1"),
    layer("FractionalMaxPool2d", 3, 4)(normal(1, 5, 5)).refused("at least 6x6"),
    layer("FractionalMaxPool3d", 2, 3)(normal(1, 4, 4, 4)).refused("at least 5x5x5"),
    function("fractional_max_pool2d", normal(1, 5, 5), 2).refused("output_size or output_ratio"),
    function(
        "fractional_max_pool2d", normal(2, 5, 5), 2, 2, _random_samples=samples(1, 1, 2)
    ).refused(r"samples of shape \(1, 2, 2\)"),
    layer("MaxUnpool1d", 2)(normal(2, 2, 3), integers(2, 2, 3, high=7), (7,)),
    layer("MaxUnpool2d", 3, 2, 1)(normal(1, 2, 6, 5)).but(via=round_trip),
    layer("MaxUnpool3d", 2)(normal(1, 2, 1, 2, 2), integers(1, 2, 1, 2, 2, high=32)),
    function("max_unpool1d", normal(1, 3), array([[4, 1, 4]]), 2),
    function("max_unpool2d", normal(2, 2, 2), integers(2, 2, 2, high=20), 2, output_size=[5, 4]),
    function("max_unpool3d", normal(1, 1, 2, 2), integers(1, 1, 2, 2, high=9), 3, 2, 1),
    layer("MaxUnpool1d", 2)(normal(1, 2), array([[0, 4]])).refused("index 4 is outside"),
    layer("MaxUnpool1d", 2)(normal(1, 2), array([[0]])).refused("pooled shape"),
    layer("MaxUnpool1d", 2)(normal(1, 2), array([[0.0, 2.0]])).refused("must be integers"),
    layer("MaxUnpool1d", 2)(normal(1, 2), array([[0, 2]]), (6,)).refused("less than the stride"),
    layer("MaxUnpool1d", 2)(normal(1, 2), array([[0, 2]]), (1, 4)).refused("must have 1 items"),
    layer("LPPool1d", 2, 3, 2, ceil_mode=True)(normal(2, 2, 8)),
    layer("LPPool2d", 1.5, (2, 3), 1)(uniform(2, 4, 5)),
    layer("LPPool3d", 4, 2)(normal(1, 2, 4, 2, 5)),
    *(function("lp_pool1d", KINKS, power, 2) for power in (1, 2, 3, INF, -INF)),
    function("lp_pool2d", uniform(1, 4, 4, low=0.5), -2, 2),
    function("lp_pool3d", normal(1, 3, 3, 3), INF, 2, ceil_mode=True),
    layer("LPPool2d", 2, 5)(normal(1, 4, 4)).refused("does not fit"),
]
