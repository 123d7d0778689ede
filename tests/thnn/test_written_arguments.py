"""What may stand where THNN wrote into an argument."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import legacy_compat as lc
import nnfront as nn

INPUT = np.array([-2, 0.5, 3], np.float32)
CLAMPED = [-1, 0.5, 1]
IMAGE = np.array([[[1, 5], [3, 2]]], np.float32)


@pytest.mark.parametrize("transform", [lambda function: function, nn.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("through_data", [False, True])
@pytest.mark.parametrize("kind", [nn.Buffer, nn.Parameter])
def test_a_cell_is_resized_and_filled(kind, through_data, transform):
    cell = kind(np.zeros((2, 2), np.float32))
    clamp = transform(lambda x: lc._thnn_hardtanh_out(cell.data if through_data else cell, x))
    for input, expected in (INPUT, CLAMPED), (-INPUT, [1, -0.5, -1]), (INPUT[:1], [-1]):
        assert_array_equal(clamp(input), expected)
        assert_array_equal(cell, expected)


def test_in_place_variants_overwrite_self():
    cell, host = nn.Buffer(INPUT), INPUT.copy()
    nn.jit(lambda: lc._thnn_hardtanh_(cell))()
    assert_array_equal(cell, CLAMPED)
    assert_array_equal(lc._thnn_hardtanh_(host), CLAMPED)
    assert_array_equal(host, CLAMPED)


def test_numpy_arrays_are_filled_in_their_own_dtype():
    output, indices = np.zeros((1, 1, 1)), np.zeros((1, 1, 1), np.int64)
    lc._thnn_adaptive_max_pool2d_out(output, indices, IMAGE, 1)
    assert (output.item(), indices.item()) == (5, 1)


def test_numpy_scratch_may_have_any_shape():
    output, buffer = np.zeros(3, np.float32), np.ones(7)
    lc._thnn_log_sigmoid_forward_out(output, buffer, INPUT)
    assert (output < 0).all() and (buffer == 1).all()


def test_gradients_flow_through_a_buffer():
    def loss(x):
        output = nn.Buffer()
        lc._thnn_hardtanh_out(output, x)
        return output.sum()

    assert_array_equal(nn.grad(loss)(INPUT), [0, 1, 0])


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        (jnp.zeros((1, 1, 1), int), TypeError, r"indices, but a jax.Array .* nn.Buffer\(\)"),
        (None, TypeError, "writes into indices"),
        (np.zeros((1, 2), int), ValueError, r"must have shape \(1, 1, 1\), got \(1, 2\)"),
        (np.zeros((1, 1, 1), np.int8), TypeError, "is a NumPy array of int8"),
        (np.broadcast_to(0, (1, 1, 1)), ValueError, "read-only"),
        (nn.Parameter(), TypeError, "trainable Parameter"),
    ],
)
def test_one_bad_target_leaves_the_others_alone(indices, error, message):
    for output in nn.Buffer(np.zeros(1, np.float32)), np.zeros((1, 1, 1), np.float32):
        with pytest.raises(error, match=message):
            lc._thnn_adaptive_max_pool2d_out(output, indices, IMAGE, 1)
        assert np.asarray(output).item() == 0


def test_a_write_that_would_be_lost_raises():
    with pytest.raises(TypeError, match="cannot be filled under jit"):
        nn.jit(lambda x: lc._thnn_hardtanh_out(np.zeros(3), x))(INPUT)
    outside = nn.Buffer()
    with pytest.raises(RuntimeError, match="would be lost"):
        jax.jit(lambda x: lc._thnn_hardtanh_out(outside, x))(INPUT)
    with pytest.raises(TypeError, match="writes into self"):
        lc._thnn_elu_(jnp.asarray(INPUT))
    with pytest.raises(TypeError, match="writes into grad_input"):
        lc._thnn_tanh_backward_out(None, INPUT, INPUT)
