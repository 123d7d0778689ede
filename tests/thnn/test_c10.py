"""Caffe2's operators, against their documented meaning written in NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from legacy_compat import c10
from nnfront import ops

_rng = np.random.default_rng(0)
X, W = _rng.standard_normal((2, 3, 4)), _rng.standard_normal((5, 3, 4))
ROW, BIAS, LABELS = _rng.standard_normal(4), _rng.standard_normal(5), _rng.uniform(size=(2, 3, 4))
COLUMN = X[0, :, :1]
P = 1 / (1 + np.exp(-X))
INDICES, LENGTHS = np.array([4, 0, 4]), np.array([2, 0, 1])
XENT = c10.sigmoid_cross_entropy_with_logits

CASES = [
    (c10.add, (X, ROW), {}, X + ROW),
    (c10.add, (X, COLUMN), {"legacy_broadcast": True}, X + COLUMN),
    (c10.mul, (X, COLUMN[:, 0]), {"legacy_broadcast": True, "axis": 1}, X * COLUMN),
    (c10.add, (X, COLUMN[:, 0]), {"axis": 1}, X + COLUMN),
    (c10.averaged_loss, (X,), {}, X.mean()),
    (c10.averaged_loss, (X[:0],), {}, 0.0),
    (c10.batch_gather, (X, np.array([[2, 0], [2, 1]])), {}, X[:, [[2, 0], [2, 1]]]),
    (c10.batch_matmul, (X, W[:2]), {"trans_a": True}, X.mT @ W[:2]),
    (c10.batch_matmul, (X, W[0]), {"trans_b": True, "broadcast": True}, X @ W[0].T),
    (c10.batch_matmul, (ROW, ROW), {"broadcast": True}, [ROW @ ROW]),
    (c10.cast, (X,), {"to": "DOUBLE"}, X),
    (c10.concat, ((X, W),), {"axis": 0}, np.concatenate([X, W])),
    (c10.concat, ((X, P),), {"add_axis": True}, np.stack([X, P], -1)),
    (c10.enforce_finite, (X,), {}, X),
    (c10.expand_dims, (X,), {"dims": [4, 0, 0]}, X[None, ..., None]),
    (c10.fc, (X, W, BIAS), {}, np.einsum("nij,oij->no", X, W) + BIAS),
    (c10.fc, (X, W[:, :1], BIAS), {"axis": 2, "axis_w": 2}, X @ W[:, 0].T + BIAS),
    (c10.flatten, (X,), {"axis": 0}, X.reshape(1, 24)),
    (c10.relu, (X,), {}, np.maximum(X, 0)),
    (c10.sigmoid, (X,), {}, P),
    (XENT, (X, LABELS), {}, -(LABELS * np.log(P) + (1 - LABELS) * np.log(1 - P)).mean(-1)),
    (XENT, (X, LABELS), {"log_D_trick": True}, ((1 - 2 * LABELS) * np.log(P)).mean(-1)),
    (
        XENT,
        (X, LABELS),
        {"unjoined_lr_loss": True},
        -(LABELS * X + (1 - LABELS) * np.log(1 - P)).mean(-1),
    ),
    (c10.sparse_lengths_sum, (W, INDICES, LENGTHS), {}, [W[4] + W[0], 0 * W[0], W[4]]),
]


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "expected"), CASES, ids=[case[0].name for case in CASES]
)
def test_values_and_gradients(op, inputs, settings, expected):
    def output(first):
        return jax.tree.leaves(op(first, *inputs[1:], **settings))[0]

    grad = np.random.default_rng(1).standard_normal(np.shape(expected))
    with jax.enable_x64():
        assert_allclose(output(inputs[0]), expected, atol=1e-12, strict=True)
        gradient = jax.jit(lambda first: jax.vjp(output, first)[1](grad))(inputs[0])
        ahead, behind = (
            np.asarray(output(jax.tree.map(lambda x, step=step: x + step * np.cos(x), inputs[0])))
            for step in (1e-6, -1e-6)
        )
    pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(inputs[0]), strict=True)
    slope = sum(np.vdot(ours, np.cos(x)) for ours, x in pairs)
    assert_allclose(slope, np.vdot(grad, ahead - behind) / 2e-6, atol=1e-6)


def test_every_operator_is_registered():
    assert [ops.get(f"c10.{name}") for name in c10.__all__] == [vars(c10)[n] for n in c10.__all__]


def test_a_backward_can_be_called_alone():
    grad_data, grad_indices = c10.batch_gather.backward(np.ones((1, 2)), np.ones((1, 3)), [2, 2])
    assert_array_equal(grad_data, [[0, 0, 2]])
    assert grad_indices is None


def test_concat_reports_each_share():
    assert_array_equal(c10.concat((X, W), axis=0)[1], [2, 5])


def test_stop_gradient():
    value, gradient = jax.value_and_grad(c10.stop_gradient)(2.0)
    assert (value, gradient) == (2, 0)


def test_cast():
    assert_array_equal(c10.cast(np.array([-1.7, 2.9]), to=2), np.int32([-1, 2]), strict=True)
    with jax.enable_x64():
        assert c10.cast(ROW, to="float").dtype == c10.cast(ROW).dtype == np.float32


def test_fillers():
    assert_array_equal(c10.constant_fill(shape=[2]), np.float32([0, 0]), strict=True)
    filled = c10.constant_fill(ROW, extra_shape=[2], value=3)
    assert_array_equal(filled, np.full((4, 2), 3, np.int32), strict=True)
    assert c10.constant_fill(shape=[*INDICES, 2], input_as_shape=False).shape == (4, 0, 4, 2)
    assert_array_equal(c10.given_tensor_fill([1], dtype="BOOL"), np.True_, strict=True)
    given = c10.given_tensor_fill(np.arange(2), shape=[2, 1])
    assert_array_equal(given, np.float32([[0], [1]]), strict=True)
    assert_array_equal(c10.given_tensor_int_fill([7], shape=[1]), np.int32([7]), strict=True)
    with jax.enable_x64():
        assert c10.given_tensor_int64_fill([2**40]).item() == 2**40
    drawn = np.asarray(c10.uniform_fill(jax.random.key(0), shape=[500], min=2, max=3))
    assert drawn.shape == (500,) and 2 <= drawn.min() < 2.05 and 2.95 < drawn.max() < 3


@pytest.mark.parametrize(
    ("op", "inputs", "error"),
    [
        (c10.enforce_finite, (np.array([1, np.inf]),), ValueError),
        (c10.batch_gather, (X, np.array([-1])), IndexError),
        (c10.sparse_lengths_sum, (W, np.array([5]), np.array([1])), IndexError),
        (c10.sparse_lengths_sum, (W, INDICES, np.array([2])), ValueError),
    ],
)
def test_bad_values_raise_or_give_nan(op, inputs, error):
    with pytest.raises(error, match="c10"):
        op(*inputs)
    assert np.isnan(jax.jit(op)(*inputs)).all()


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        (c10.add, (X, ROW), {"axis": 2, "legacy_broadcast": False}),
        (c10.add, (ROW, X), {"legacy_broadcast": True}),
        (c10.batch_matmul, (X, W[0].T), {}),
        (c10.cast, (X,), {"to": 4}),
        (c10.constant_fill, (X,), {"shape": [2]}),
        (c10.constant_fill, (INDICES,), {"input_as_shape": True}),
        (c10.expand_dims, (X,), {"dims": [-1]}),
        (c10.flatten, (X,), {"axis": 4}),
        (XENT, (X, ROW), {}),
    ],
)
def test_bad_settings_are_refused(op, inputs, settings):
    with pytest.raises(ValueError, match="c10"):
        op(*inputs, **settings)
