"""The `_thnn_*` names: signatures, gradients, and the inputs on which THNN went wrong."""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import legacy_compat as lc
import nnfront as nn

from .recordings import CASES, SIGNATURES, as_tuple, assert_recorded, decode, family


def floats(*values):
    return np.array(values, np.float32)


def test_signatures_are_the_declared_ones():
    assert {name for name in lc.__all__ if name.startswith("_thnn_")} == SIGNATURES.keys()
    for name, declared in SIGNATURES.items():
        function = getattr(lc, name)
        parameters = inspect.signature(function).parameters.values()
        expected = [
            (a["name"], a.get("default", inspect.Parameter.empty)) for a in declared["args"]
        ]
        assert [(p.name, p.default) for p in parameters] == expected, name
        assert function.__name__ == name
        assert pickle.loads(pickle.dumps(function)) is function


def test_defaults_apply():
    image = np.arange(8, dtype=np.float32).reshape(1, 2, 4)
    assert_array_equal(lc._thnn_avg_pool2d(image, 2), [[[2.5, 4.5]]])
    assert lc._thnn_l1_loss(floats(1, 3), target=floats(0, 0)) == 2


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(AttributeError, match="Did you mean '_thnn_elu_forward'"):
        _ = lc._thnn_elu_foward
    with pytest.raises(ImportError, match="Did you mean '_thnn_elu_forward'"):
        from legacy_compat import _thnn_elu_foward  # noqa: F401
    assert not hasattr(lc, "nothing_like_it")


def test_bad_calls_name_the_function_and_the_argument():
    with pytest.raises(TypeError, match=r"_thnn_glu_forward\(self, dim\): missing .* 'dim'"):
        lc._thnn_glu_forward(floats(1, 2))
    with pytest.raises(TypeError, match="_thnn_mse_loss, argument target: Expected an array"):
        lc._thnn_mse_loss(floats(1), None)


@pytest.mark.parametrize("reduction", [3, "mean", False, None])
def test_only_the_numbered_reductions_are_taken(reduction):
    with pytest.raises(ValueError, match=r"0 \(none\), 1 \(mean\) or 2 \(sum\)"):
        lc._thnn_mse_loss(floats(1), floats(1), reduction)


@pytest.mark.parametrize(
    "id",
    [
        "binary_cross_entropy/zero_and_one_sum",
        "l1_loss/kinks_none",
        "nll_loss/unbatched_none",
        "multilabel_margin_loss/unbatched_none",
        "elu/kinks_2",
        "log_sigmoid/kinks",
        "rrelu_with_noise/eval_kinks_1",
        "fractional_max_pool2d/nan",
        "reflection_pad1d/crop_left",
        "upsample_bilinear2d/size_one_output",
        "conv_depthwise2d/general",
    ],
)
def test_base_names_have_the_recorded_gradient(id):
    forward, backward = CASES[f"{id}/fwd"], CASES[f"{id}/bwd"]
    input, *rest = map(decode, forward["args"])

    def output(input):
        return as_tuple(getattr(lc, f"_thnn_{family(forward)}")(input, *rest))[0]

    pull_back = jax.jit(lambda input, grad: jax.vjp(output, input)[1](grad)[0])
    assert_recorded(pull_back(input, decode(backward["args"][0])), backward["returns"][0], id)


def test_a_parameter_gets_its_gradient():
    weight, image = nn.Parameter(np.ones((1, 1, 1, 2), np.float32)), floats([[[1, 2, 4]]])
    nn.backward(lambda: lc._thnn_conv2d(image, weight, [1, 2]).sum())
    assert_array_equal(weight.grad, [[[[3, 6]]]])


def test_the_layers_kernel_is_the_one_called():
    kernel = nn.ops.tanh._kernels.table["forward"]["default"]
    try:
        nn.ops.register("tanh", lambda input: input + 1, override=True)
        assert lc._thnn_tanh(floats(1)) == nn.Tanh()(floats(1)) == 2
    finally:
        nn.ops.register("tanh", kernel.function, upcast=kernel.upcast, override=True)


def test_conv2d_takes_a_flattened_weight():
    forward, backward = CASES["conv2d/general/fwd"], CASES["conv2d/general/bwd"]
    input, weight, kernel_size, bias, *sizes = map(decode, forward["args"])
    flat, grad = np.reshape(weight, (len(weight), -1)), decode(backward["args"][0])
    output = lc._thnn_conv2d(input, flat, kernel_size, bias, *sizes)
    assert_recorded(output, forward["returns"][0], "output")
    grad_weight = lc._thnn_conv2d_backward(grad, input, flat, kernel_size, *sizes, None, None)[1]
    assert grad_weight.shape == flat.shape
    assert_recorded(grad_weight.reshape(weight.shape), backward["returns"][1], "grad_weight")
    with pytest.raises(ValueError, match=r"a kernel of size \(3, 2\)"):
        lc._thnn_conv2d(input, weight, kernel_size[::-1])


def test_binary_cross_entropy_counts_only_the_elements():
    losses = lc._thnn_binary_cross_entropy(floats([0.5], [0.25]), floats(0, 1), floats(1, 2), 0)
    assert_allclose(losses, -np.log([[0.5], [0.25**2]]), rtol=1e-6)


def test_pooling_bugs_give_todays_results():
    row = floats([[1, 2, 3, 4]])
    assert_array_equal(lc._thnn_avg_pool2d(row, 1, [1, 2], 0, True), [[[1, 3]]])
    output, indices = lc._thnn_max_pool2d_with_indices(row - np.inf, [1, 2])
    assert_array_equal(output, [[[-np.inf, -np.inf]]])
    assert_array_equal(indices, [[[0, 2]]])
    with pytest.raises(ValueError, match="does not fit"):
        lc._thnn_max_pool2d_with_indices(row, [1, 5], [1, 3])


def test_activation_bugs_give_todays_results():
    input = floats(0.9)
    output = lc._thnn_softplus(input, 1, 1)
    slope = lc._thnn_softplus_backward(floats(1), input, 1, 1, output)
    assert_allclose(slope, 1 / (1 + np.exp(-input)), rtol=1e-6)
    assert lc._thnn_log_sigmoid(floats(-np.inf)) == -np.inf
    assert np.isnan(lc._thnn_softshrink(floats(np.nan)))


def test_nll_bugs_give_todays_results():
    scores = floats([-1, -2], [-3, -4])
    losses, total_weight = lc._thnn_nll_loss_forward(scores, np.array([1, -100]), None, 0, -100)
    assert_array_equal(losses, [2, 0])
    assert total_weight == 0
    with pytest.raises(IndexError):
        lc._thnn_nll_loss(scores, np.array([1, -1]), None, 0)
    grad = lc._thnn_nll_loss_backward(1.0, scores, np.array([0, 1]), floats(-1, -3), 1, -100, -4.0)
    assert_array_equal(grad, [[-0.25, 0], [0, -0.75]])


def test_a_backward_refuses_what_its_forward_cannot_have_given():
    image, pooled = np.ones((1, 2, 2), np.float32), np.ones((1, 1, 1), np.float32)
    with pytest.raises(IndexError, match="indices holds 4"):
        lc._thnn_adaptive_max_pool2d_backward(pooled, image, np.full((1, 1, 1), 4))
    with pytest.raises(ValueError, match=r"grad_output must have shape \(1, 2, 1\)"):
        lc._thnn_fractional_max_pool2d_backward(pooled, image, 1, [2, 1], np.zeros((1, 1, 1), int))
    with pytest.raises(ValueError, match=r"workspace must have shape \(2, 10\)"):
        lc._thnn_fused_gru_cell_backward(image[0], np.ones((1, 10), np.float32), False)


def test_training_rrelu_fills_its_noise():
    input, noise = floats(-1, -2, 3), nn.Buffer()
    output = lc._thnn_rrelu_with_noise(input, noise, 0.25, 0.5, True)
    slopes = np.asarray(noise)
    assert ((slopes[:2] >= 0.25) & (slopes[:2] <= 0.5)).all() and slopes[2] == 1
    assert_array_equal(output, input * slopes)
    grad = lc._thnn_rrelu_with_noise_backward(np.ones_like(input), input, noise, 0.25, 0.5, True)
    assert_array_equal(grad, slopes)

    def draw(generator):
        return lc._thnn_rrelu_with_noise(input, noise, 0.25, 0.5, True, generator)

    assert not np.array_equal(draw(None), output)
    assert_array_equal(draw(jax.random.key(0)), draw(jax.random.key(0)))
    with pytest.raises(TypeError, match="generator must be a JAX key"):
        draw(np.random.default_rng(0))
    with pytest.raises(TypeError, match="writes into noise"):
        lc._thnn_rrelu_with_noise(input, jnp.asarray(input), training=True)


def test_a_max_pool_index_outside_its_plane_raises_except_under_plain_jit():
    def gradient(indices):
        grad, input = jnp.ones((2, 1, 1)), jnp.ones((2, 2, 2))
        return lc._thnn_adaptive_max_pool2d_backward(grad, input, indices)

    indices = jnp.array([[[3]], [[4]]])
    for function in (gradient, nn.jit(gradient)):
        with pytest.raises(IndexError, match="holds 4"):
            function(indices)
    good, bad = jax.jit(gradient)(indices)
    assert good.tolist() == [[0, 0], [0, 1]] and jnp.isnan(bad).all()
