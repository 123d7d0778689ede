"""Caffe2's operators that PyTorch first moved to its c10 dispatcher, as ops named ``c10.*``.

This is the worked example of ``ops.define`` and ``ops.register``: some kernels are functions, and
some are functors, built once from ``args``.

>>> flatten(jnp.ones((2, 3, 4)), axis=2).shape
(6, 4)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnfront import ops
from nnfront._arrays.convert import resolve_dtype

__all__ = [
    "add",
    "averaged_loss",
    "batch_gather",
    "batch_matmul",
    "cast",
    "concat",
    "constant_fill",
    "enforce_finite",
    "expand_dims",
    "fc",
    "flatten",
    "given_tensor_fill",
    "given_tensor_int64_fill",
    "given_tensor_int_fill",
    "mul",
    "relu",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "sparse_lengths_sum",
    "stop_gradient",
    "uniform_fill",
]

Shape = tuple[int, ...]

# Caffe2's TensorProto.DataType, by number and by the names that NumPy reads otherwise.
_DTYPES = {1: "float32", 2: "int32", 5: "bool", 6: "uint8", 7: "int8", 8: "uint16", 9: "int16"}
_DTYPES |= {10: "int64", 12: "float16", 13: "float64"}
_DTYPE_NAMES = {"float": "float32", "double": "float64"}

_ONLY_INPUT = """
Args:
    input: An array of any shape.
"""
_FILLER = """
Args:
    input: An array whose shape the result takes, in place of ``shape``. Its values are not read.
    shape: The shape of the result, if there is no ``input``.
    extra_shape: Further axes, which follow those of ``input``.
    input_as_shape: Must be False, as a compiled shape cannot depend on an array's values.
"""


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _dtype(to: Any) -> np.dtype[Any]:
    if isinstance(to, int):
        _require(to in _DTYPES, f"c10: the numbered data types are {_DTYPES}, got {to}")
        return resolve_dtype(_DTYPES[to])
    return resolve_dtype(_DTYPE_NAMES.get(to.lower(), to.lower()) if isinstance(to, str) else to)


class _Pullback:
    """A backward functor that has JAX derive an op's gradients from its forward."""

    def __init__(self, op: ops.Op[Array]) -> None:
        self.op = op

    def __call__(self, grad: Array, *inputs: Any, wanted: Any, **settings: Any) -> list[Any]:
        output, pull_back = jax.vjp(partial(self.op.forward, **settings), *inputs)
        grads = pull_back(grad.astype(output.dtype))
        return [None if g is None or g.dtype == jax.dtypes.float0 else g for g in grads]


def _op(name: str, *checks: Callable[..., None]) -> Callable[[Callable[..., Array]], ops.Op[Array]]:
    """Make an op of a function that is both schema and kernel, with a derived backward."""

    def decorate(function: Callable[..., Any]) -> ops.Op[Array]:
        op = ops.define(f"c10.{name}", check_values=checks)(function)
        ops.register(op, function)
        ops.register(op, _Pullback, args=(op,), backward=True)
        return op

    return decorate


class _Broadcasting:
    """The forward functor of ``add`` and ``mul``."""

    def __init__(self, combine: Callable[[Array, Array], Array]) -> None:
        self.combine = combine

    def __call__(self, a: Array, b: Array, *, legacy_broadcast: bool | None, axis: int) -> Array:
        if legacy_broadcast is None:
            # c10 had it on by default. With no axis, NumPy's rule takes all that c10's did.
            legacy_broadcast = axis != -1
        if not legacy_broadcast:
            _require(axis == -1, f"c10: axis={axis} needs legacy_broadcast=True")
            return self.combine(*jnp.broadcast_arrays(a, b))
        if b.size == 1:
            return self.combine(a, b.reshape(()))
        start = a.ndim - b.ndim if axis == -1 else axis
        fits = 0 <= start <= a.ndim - b.ndim
        _require(fits, f"c10: b of shape {b.shape} does not fit a of {a.shape} at axis={axis}")
        return self.combine(a, jax.lax.broadcast_in_dim(b, a.shape, range(start, start + b.ndim)))


def _binary(name: str, verb: str, combine: Callable[[Array, Array], Array]) -> ops.Op[Array]:
    @ops.define(f"c10.{name}")
    @ops.documented(verb=verb)
    def op(a: Array, b: Array, *, legacy_broadcast: bool | None = None, axis: int = -1) -> None:
        """$verb two arrays of one dtype, element by element.

        Args:
            a, b: The arrays. By default they broadcast as in NumPy.
            legacy_broadcast: Whether to use Caffe2's old rule, which lines ``b`` up with a run of
                the axes of ``a``, and gives the shape of ``a``. By default it is used if ``axis``
                is given.
            axis: Under that rule, the axis of ``a`` at which ``b`` starts. With -1 they end
                together.
        """
        ops.check_same_dtype(f"c10.{name}", a=a, b=b)

    ops.register(op, _Broadcasting, args=(combine,))
    ops.register(op, _Pullback, args=(op,), backward=True)
    return op


add = _binary("add", "Add", jnp.add)
mul = _binary("mul", "Multiply", jnp.multiply)


@ops.define("c10.relu", needs=("output",))
@ops.documented(_ONLY_INPUT)
def relu(input: Array) -> None:
    """Compute ``max(input, 0)`` for each element."""


@ops.define("c10.sigmoid", needs=("output",))
@ops.documented(_ONLY_INPUT)
def sigmoid(input: Array) -> None:
    """Compute ``1 / (1 + exp(-input))`` for each element."""


for _ours, _built_in in (relu, ops.threshold), (sigmoid, ops.sigmoid):
    ops.register(_ours, _built_in.forward)
    ops.register(_ours, _built_in.backward, backward=True)


@ops.define("c10.concat", byproducts=("split_info",), sequences=("inputs",))
def concat(inputs: tuple[Array, ...], *, axis: int = -1, add_axis: bool = False) -> None:
    """Join arrays along an axis. Return the result, and a vector of each one's size along it.

    Args:
        inputs: A tuple of arrays of one dtype, whose shapes differ only along ``axis``.
        axis: The axis along which they are joined.
        add_axis: Whether that is a new axis, so that the arrays are stacked.
    """
    ops.check_same_dtype("c10.concat", **{f"inputs[{i}]": x for i, x in enumerate(inputs)})


@ops.register(concat)
def _concat(inputs: tuple[Array, ...], *, axis: int, add_axis: bool) -> tuple[Array, Array]:
    parts = [jnp.expand_dims(x, axis) if add_axis else x for x in inputs]
    return jnp.concatenate(parts, axis), jnp.array([x.shape[axis] for x in parts], jnp.int32)


@ops.register(concat, backward=True)
def _split(grad: Array, inputs: tuple[Array, ...], *, axis: int, add_axis: bool) -> Any:
    if add_axis:
        return jnp.unstack(grad, axis=axis)
    return tuple(jax.lax.split(grad, [x.shape[axis] for x in inputs], axis % grad.ndim))


@_op("averaged_loss")
@ops.documented(_ONLY_INPUT)
def averaged_loss(input: Array) -> Array:
    """Return the mean of all elements as a scalar, or 0 if there are none."""
    return input.mean() if input.size else input.sum()


@_op("batch_matmul")
def batch_matmul(
    a: Array, b: Array, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False
) -> Array:
    """Multiply the matrices in the last two axes of two arrays.

    Args:
        a, b: ``(..., M, K)`` and ``(..., K, N)``, which give ``(..., M, N)``.
        trans_a, trans_b: Whether the last two axes of that array are swapped first.
        broadcast: Whether to allow all that NumPy's ``matmul`` does. Otherwise both must be
            matrices or batches of them, with equal leading axes.
    """
    ops.check_same_dtype("c10.batch_matmul", a=a, b=b)
    alike = min(a.ndim, b.ndim) >= 2 and a.shape[:-2] == b.shape[:-2]
    _require(alike or broadcast, f"c10.batch_matmul: {a.shape} and {b.shape} need broadcast=True")
    a, b = (x.mT if flip and x.ndim > 1 else x for x, flip in ((a, trans_a), (b, trans_b)))
    with jax.numpy_rank_promotion("allow"), ops.torch_precision(a.dtype):
        return jnp.atleast_1d(a @ b)


@_op("cast")
def cast(input: Array, *, to: Any = "float") -> Array:
    """Convert an array to another dtype.

    Args:
        input: The array.
        to: A dtype, or one of Caffe2's data types by its name or number.
    """
    return input.astype(_dtype(to))


@_op("expand_dims")
def expand_dims(input: Array, *, dims: Shape) -> Array:
    """Insert axes of size 1 into an array.

    Args:
        input: The array.
        dims: The places of the new axes in the result, counted from 0.
    """
    _require(dims and min(dims) >= 0, f"c10.expand_dims: dims must be 0 or more, got {dims}")
    return jnp.expand_dims(input, sorted(set(dims)))


@_op("flatten")
def flatten(input: Array, *, axis: int = 1) -> Array:
    """Reshape an array to a matrix.

    Args:
        input: The array.
        axis: The axes before this one become the rows, and the rest become the columns.
    """
    _require(abs(axis) <= input.ndim, f"c10.flatten: shape {input.shape} has no axis {axis}")
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


@_op("fc")
def fc(input: Array, weight: Array, bias: Array, *, axis: int = 1, axis_w: int = 1) -> Array:
    """A fully connected layer: ``input @ weight.T + bias``, with the first two made matrices.

    Args:
        input: An array whose axes from ``axis`` on hold the ``K`` features. In the result they are
            replaced by one axis of size ``N``.
        weight: An array that flattens to ``(N, K)``.
        bias: ``(N,)``.
        axis: The first of the input's feature axes.
        axis_w: The first of the weight's feature axes.
    """
    rows = ops.linear(flatten(input, axis=axis), flatten(weight, axis=axis_w), bias)
    return rows.reshape(*input.shape[:axis], len(bias))


@_op("stop_gradient")
@ops.documented(_ONLY_INPUT)
def stop_gradient(input: Array) -> Array:
    """Return the input as it is, with a gradient of zero."""
    return jax.lax.stop_gradient(input)


@ops.detected_by(lambda input: ~jnp.isfinite(input).all())
def _check_finite(input: Array) -> None:
    values = np.asarray(input)
    bad = np.argwhere(~np.isfinite(values))
    _require(not len(bad), f"c10.enforce_finite: the input is not finite at {bad[:1].tolist()}")


@_op("enforce_finite", _check_finite)
@ops.documented(_ONLY_INPUT)
def enforce_finite(input: Array) -> Array:
    """Return the input as it is, and raise if it holds NaN or an infinity.

    Plain ``jax.jit`` cannot raise, so there the whole result becomes NaN.
    """
    ops.check_floating("c10.enforce_finite", input=input)
    return ops.nan_where(~jnp.isfinite(input).all(), input)


@_op("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    logits: Array, targets: Array, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    """The binary cross entropy of ``sigmoid(logits)``, averaged over the last axis.

    Args:
        logits: The scores, of any shape. The result has that shape without its last axis.
        targets: The wanted probabilities, of the same shape.
        log_D_trick: Whether each loss is ``(2 * targets - 1) * softplus(-logits)`` instead, as for
            the generator of a GAN.
        unjoined_lr_loss: Whether a target of 1 costs ``-logits`` in place of ``softplus(-logits)``.
            It cannot be combined with ``log_D_trick``.
    """
    where = "c10.sigmoid_cross_entropy_with_logits"
    _require(logits.shape == targets.shape, f"{where}: {logits.shape} is not {targets.shape}")
    _require(not (log_D_trick and unjoined_lr_loss), f"{where}: choose one of the two variants")
    if log_D_trick:
        losses = (2 * targets - 1) * jax.nn.softplus(-logits)
    else:
        yes = -logits if unjoined_lr_loss else jax.nn.softplus(-logits)
        losses = targets * yes + (1 - targets) * jax.nn.softplus(logits)
    return jnp.atleast_1d(losses).mean(-1)


def _take(data: Array, indices: Array, axis: int) -> Array:
    """Gather, with NaN for an index out of range."""
    _require(data.ndim > axis, f"c10: data of shape {data.shape} has no axis {axis} to gather from")
    places = (slice(None),) * axis + (indices,)
    return data.at[places].get(mode="fill", wrap_negative_indices=False)


def _index_check(axis: int) -> Callable[..., None]:
    def is_outside(data: Array, indices: Any) -> Any:
        wide = indices.astype(int)
        return (wide < 0) | (wide >= data.shape[axis])

    @ops.detected_by(is_outside)
    def check_indices(data: Array, indices: Array) -> None:
        places, size = np.asarray(indices), data.shape[axis]
        bad = places[is_outside(data, places)]
        if bad.size:
            raise IndexError(
                f"c10: the index {bad[0]} is outside axis {axis} of data, of size {size}"
            )

    return check_indices


@_op("batch_gather", _index_check(1))
def batch_gather(data: Array, indices: Array) -> Array:
    """Pick the same items from each row of a batch: ``data[:, indices]``.

    Args:
        data: An array of shape ``(N, M, ...)``.
        indices: Integers from 0 to ``M - 1``, of any shape.
    """
    return _take(data, indices, 1)


def _is_no_split(indices: Array, lengths: Any) -> Any:
    return (lengths.sum() != len(indices)) | (lengths < 0).any()


@ops.detected_by(_is_no_split)
def _check_segments(indices: Array, lengths: Array) -> None:
    covers = not _is_no_split(indices, np.asarray(lengths))
    _require(covers, f"c10.sparse_lengths_sum: lengths must split the {len(indices)} indices")


@_op("sparse_lengths_sum", _index_check(0), _check_segments)
def sparse_lengths_sum(data: Array, indices: Array, lengths: Array) -> Array:
    """Look up rows of a table, and sum them in consecutive runs.

    Args:
        data: The table, of shape ``(rows, ...)``. The result is ``(len(lengths), ...)``.
        indices: A vector of the rows to look up.
        lengths: A vector of how many indices each run has. They add up to ``len(indices)``.
    """
    are_flat = indices.ndim == lengths.ndim == 1
    _require(are_flat, "c10.sparse_lengths_sum: indices and lengths must have one axis")
    ops.check_floating("c10.sparse_lengths_sum", data=data)
    runs = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(indices))
    rows = _take(data, indices, 0).astype(ops.accumulation_dtype(data.dtype))
    sums = jax.ops.segment_sum(rows, runs, len(lengths)).astype(data.dtype)
    return ops.nan_where(_is_no_split(indices, lengths), sums)


def _fill_shape(input: Array | None, shape: Shape, extra_shape: Shape, as_shape: bool) -> Shape:
    _require(
        not as_shape,
        "c10: input_as_shape is not possible, since a compiled shape cannot depend on an input's "
        "values. Pass shape=[*input, *extra_shape] in place of the three.",
    )
    unused = extra_shape if input is None else shape
    _require(not unused, "c10: a filler takes either shape, or an input and extra_shape")
    return shape if input is None else input.shape + extra_shape


@_op("constant_fill")
@ops.documented(_FILLER)
def constant_fill(
    input: Array | None = None,
    *,
    shape: Shape = (),
    extra_shape: Shape = (),
    input_as_shape: bool = False,
    value: float = 0.0,
    dtype: Any = None,
) -> Array:
    """Return an array that is filled with one value.

    Args:
        value: The value of every element.
        dtype: A dtype, or one of Caffe2's data types. By default it follows the type of ``value``.
    """
    inferred = "float32" if isinstance(value, float) else jnp.result_type(value)
    to = _dtype(inferred if dtype is None else dtype)
    return jnp.full(_fill_shape(input, shape, extra_shape, input_as_shape), value, to)


@_op("uniform_fill")
@ops.documented(_FILLER)
def uniform_fill(
    key: Array,
    input: Array | None = None,
    *,
    shape: Shape = (),
    extra_shape: Shape = (),
    input_as_shape: bool = False,
    min: float = 0.0,
    max: float = 1.0,
) -> Array:
    """Return a float32 array of uniformly distributed random values.

    Args:
        key: The JAX key to draw with, such as ``nn.next_key()``.
        min, max: The bounds. Values are drawn from ``[min, max)``.
    """
    _require(min < max, f"c10.uniform_fill: min={min} must be below max={max}")
    shape = _fill_shape(input, shape, extra_shape, input_as_shape)
    return jax.random.uniform(key, shape, jnp.float32, min, max)


def _given_fill(name: str, default_dtype: str) -> ops.Op[Array]:
    @_op(name)
    @ops.documented(_FILLER)
    def op(
        values: Array,
        input: Array | None = None,
        *,
        shape: Shape = (),
        extra_shape: Shape = (),
        input_as_shape: bool = False,
        dtype: Any = default_dtype,
    ) -> Array:
        """Return given values in a given shape and dtype. They get no gradient.

        Args:
            values: An array with as many elements as the result.
            dtype: The result's dtype, or one of Caffe2's data types by its name or number.
        """
        shape = _fill_shape(input, shape, extra_shape, input_as_shape)
        return jax.lax.stop_gradient(values.astype(_dtype(dtype)).reshape(shape))

    return op


given_tensor_fill = _given_fill("given_tensor_fill", "float32")
given_tensor_int_fill = _given_fill("given_tensor_int_fill", "int32")
given_tensor_int64_fill = _given_fill("given_tensor_int64_fill", "int64")
