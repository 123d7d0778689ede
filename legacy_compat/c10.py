"""Caffe2's operators that PyTorch first moved to its c10 dispatcher, as ops named ``c10.*``.

This is the worked example of ``ops.define`` and ``ops.register``: some kernels are functions, and
some are functors, built once from ``args``.

>>> flatten(jnp.ones((2, 3, 4)), axis=2).shape
(6, 4)
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnfront import ops
from nnfront._arrays import resolve_dtype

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


def _op(
    name: str, check_values: Callable[..., None] | None = None
) -> Callable[[Callable[..., Array]], ops.Op[Array]]:
    """Make an op of a function that is both schema and kernel, with a derived backward."""

    def decorate(function: Callable[..., Any]) -> ops.Op[Array]:
        op = ops.define(f"c10.{name}", check_values=check_values)(function)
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


def _binary(name: str, combine: Callable[[Array, Array], Array]) -> ops.Op[Array]:
    @ops.define(f"c10.{name}")
    def op(a: Array, b: Array, *, legacy_broadcast: bool | None = None, axis: int = -1) -> None:
        """Combine elementwise, broadcasting as NumPy does.

        With an ``axis`` or ``legacy_broadcast=True``, ``b`` is placed at that axis of ``a``, by
        default at its end, and the result has the shape of ``a``.
        """
        ops.check_same_dtype(f"c10.{name}", a=a, b=b)

    ops.register(op, _Broadcasting, args=(combine,))
    ops.register(op, _Pullback, args=(op,), backward=True)
    return op


add = _binary("add", jnp.add)
mul = _binary("mul", jnp.multiply)


@ops.define("c10.relu", needs=("output",))
def relu(input: Array) -> None:
    """``max(input, 0)``."""


@ops.define("c10.sigmoid", needs=("output",))
def sigmoid(input: Array) -> None:
    """``1 / (1 + exp(-input))``."""


for _ours, _built_in in (relu, ops.threshold), (sigmoid, ops.sigmoid):
    ops.register(_ours, _built_in.forward)
    ops.register(_ours, _built_in.backward, backward=True)


@ops.define("c10.concat", byproducts=("split_info",), sequences=("inputs",))
def concat(inputs: tuple[Array, ...], *, axis: int = -1, add_axis: bool = False) -> None:
    """Join arrays along ``axis``, a new one with ``add_axis``. Also returns each one's share."""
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
def averaged_loss(input: Array) -> Array:
    """The mean of all elements, and 0 if there are none."""
    return input.mean() if input.size else input.sum()


@_op("batch_matmul")
def batch_matmul(
    a: Array, b: Array, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False
) -> Array:
    """Multiply the matrices in the last two axes. ``broadcast`` allows what NumPy's matmul does."""
    ops.check_same_dtype("c10.batch_matmul", a=a, b=b)
    alike = min(a.ndim, b.ndim) >= 2 and a.shape[:-2] == b.shape[:-2]
    _require(alike or broadcast, f"c10.batch_matmul: {a.shape} and {b.shape} need broadcast=True")
    a, b = (x.mT if flip and x.ndim > 1 else x for x, flip in ((a, trans_a), (b, trans_b)))
    with jax.numpy_rank_promotion("allow"):
        return jnp.atleast_1d(a @ b)


@_op("cast")
def cast(input: Array, *, to: Any = "float") -> Array:
    """Convert to a dtype, or to one of Caffe2's data types by its name or number."""
    return input.astype(_dtype(to))


@_op("expand_dims")
def expand_dims(input: Array, *, dims: Shape) -> Array:
    """Insert axes of size 1, at these places in the result."""
    _require(dims and min(dims) >= 0, f"c10.expand_dims: dims must be 0 or more, got {dims}")
    return jnp.expand_dims(input, sorted(set(dims)))


@_op("flatten")
def flatten(input: Array, *, axis: int = 1) -> Array:
    """A matrix with the axes before ``axis`` as its rows, and the rest as its columns."""
    _require(abs(axis) <= input.ndim, f"c10.flatten: shape {input.shape} has no axis {axis}")
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


@_op("fc")
def fc(input: Array, weight: Array, bias: Array, *, axis: int = 1, axis_w: int = 1) -> Array:
    """``input @ weight.T + bias``, with the two flattened at ``axis`` and ``axis_w``."""
    rows = ops.linear(flatten(input, axis=axis), flatten(weight, axis=axis_w), bias)
    return rows.reshape(*input.shape[:axis], len(bias))


@_op("stop_gradient")
def stop_gradient(input: Array) -> Array:
    """The input, with a gradient of zero."""
    return jax.lax.stop_gradient(input)


def _check_finite(input: Array) -> None:
    values = np.asarray(input)
    bad = np.argwhere(~np.isfinite(values))
    _require(not len(bad), f"c10.enforce_finite: the input is not finite at {bad[:1].tolist()}")


@_op("enforce_finite", check_values=_check_finite)
def enforce_finite(input: Array) -> Array:
    """The input. A NaN or an infinity in it raises, or under ``jit`` makes all of it NaN."""
    ops.check_floating("c10.enforce_finite", input=input)
    return ops.nan_where(~jnp.isfinite(input).all(), input)


@_op("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    logits: Array, targets: Array, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    """The binary cross entropy of ``sigmoid(logits)``, averaged over the last axis."""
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


def _check_indices(data: Array, indices: Array, axis: int = 1) -> None:
    places, size = np.asarray(indices), data.shape[axis]
    bad = places[(places < 0) | (places >= size)]
    if bad.size:
        raise IndexError(f"c10: the index {bad[0]} is outside axis {axis} of data, of size {size}")


@_op("batch_gather", check_values=lambda data, indices: _check_indices(data, indices))
def batch_gather(data: Array, indices: Array) -> Array:
    """``data[:, indices]``."""
    return _take(data, indices, 1)


def _check_segments(data: Array, indices: Array, lengths: Array) -> None:
    _check_indices(data, indices, 0)
    counts = np.asarray(lengths)
    covers = counts.sum() == len(indices) and (counts >= 0).all()
    _require(covers, f"c10.sparse_lengths_sum: lengths must split the {len(indices)} indices")


@_op("sparse_lengths_sum", check_values=_check_segments)
def sparse_lengths_sum(data: Array, indices: Array, lengths: Array) -> Array:
    """Sum ``data[indices]`` in consecutive runs of the given ``lengths``."""
    are_flat = indices.ndim == lengths.ndim == 1
    _require(are_flat, "c10.sparse_lengths_sum: indices and lengths must have one axis")
    ops.check_floating("c10.sparse_lengths_sum", data=data)
    runs = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(indices))
    rows = _take(data, indices, 0).astype(ops.accumulation_dtype(data.dtype))
    sums = jax.ops.segment_sum(rows, runs, len(lengths)).astype(data.dtype)
    return ops.nan_where((lengths.sum() != len(indices)) | (lengths < 0).any(), sums)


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
def constant_fill(
    input: Array | None = None,
    *,
    shape: Shape = (),
    extra_shape: Shape = (),
    input_as_shape: bool = False,
    value: float = 0.0,
    dtype: Any = None,
) -> Array:
    """``value`` in an array of ``shape``, or of the input's shape and then ``extra_shape``."""
    inferred = "float32" if isinstance(value, float) else jnp.result_type(value)
    to = _dtype(inferred if dtype is None else dtype)
    return jnp.full(_fill_shape(input, shape, extra_shape, input_as_shape), value, to)


@_op("uniform_fill")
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
    """Draw from ``[min, max)`` with a JAX key, in the shape that ``constant_fill`` would give."""
    _require(min < max, f"c10.uniform_fill: min={min} must be below max={max}")
    shape = _fill_shape(input, shape, extra_shape, input_as_shape)
    return jax.random.uniform(key, shape, jnp.float32, min, max)


def _given_fill(name: str, default_dtype: str) -> ops.Op[Array]:
    @_op(name)
    def op(
        values: Array,
        input: Array | None = None,
        *,
        shape: Shape = (),
        extra_shape: Shape = (),
        input_as_shape: bool = False,
        dtype: Any = default_dtype,
    ) -> Array:
        """``values``, in the shape that ``constant_fill`` would give."""
        shape = _fill_shape(input, shape, extra_shape, input_as_shape)
        return jax.lax.stop_gradient(values.astype(_dtype(dtype)).reshape(shape))

    return op


given_tensor_fill = _given_fill("given_tensor_fill", "float32")
given_tensor_int_fill = _given_fill("given_tensor_int_fill", "int32")
given_tensor_int64_fill = _given_fill("given_tensor_int64_fill", "int64")
