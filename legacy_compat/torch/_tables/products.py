"""Matrix products, at torch's precision and under autocast."""

from __future__ import annotations

import re
import string
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront import ops
from nnfront._arrays.autocast import as_factor, autocast_dtype

from .._core import dtypes
from .._core.calling import Op
from .._core.tensor import Tensor
from .elementwise import ALL_FORMS
from .registry import axis_of, cast, define, entry, op, private, promoted, widened


def _multiplied(function: Callable[..., Any], *operands: Any) -> Any:
    factors = [as_factor(x) for x in operands]
    if len({x.dtype for x in factors}) > 1:
        raise ValueError(
            f"expected operands of one dtype, but got {[x.dtype.name for x in factors]}"
        )
    dtype = factors[0].dtype
    with ops.torch_precision(dtype):
        return function(*factors, preferred_element_type=dtypes.accumulating(dtype)).astype(dtype)


def _product(*ranks: int) -> Callable[..., Any]:
    def multiply(input: Any, other: Any) -> Any:
        found = input.ndim, other.ndim
        inner = other.shape[-2:][:1]
        is_wrong = (ranks and found != ranks) or (ranks == (3, 3) and len(input) != len(other))
        if is_wrong or 0 in found or input.shape[-1:] != inner:
            raise ValueError(f"shapes {input.shape} and {other.shape} cannot be multiplied")
        return _multiplied(jnp.matmul, input, other)

    return multiply


matmul = op("matmul")(_product())
_mm, _bmm, _mv = Op("mm", _product(2, 2)), Op("bmm", _product(3, 3)), Op("mv", _product(2, 1))
entry("mm")(lambda input, mat2: _mm(input, mat2))
entry("bmm")(lambda input, mat2: _bmm(input, mat2))
entry("mv")(lambda input, vec: _mv(input, vec))
op("dot")(lambda input, tensor: _product(1, 1)(input, tensor))
op("vdot")(lambda input, other: _product(1, 1)(jnp.conj(input), other))
op("inner")(lambda input, other: _multiplied(jnp.inner, input, other))


def _all_pairs(function: Callable[[Any, Any], Any], *operands: Any) -> Any:
    """For a product that adds nothing up, which promotes its operands as ``mul`` does."""
    dtype = dtypes.promote_types(*(x.dtype for x in operands))
    wide = np.dtype(np.uint8) if dtype.kind == "b" else dtypes.accumulating(dtype)
    return function(*(cast(x, wide) for x in operands)).astype(dtype)


def _outer(input: Any, vec2: Any) -> Any:
    if (input.ndim, vec2.ndim) != (1, 1):
        raise ValueError(f"Expected two vectors, but got shapes {input.shape} and {vec2.shape}.")
    return _all_pairs(jnp.outer, input, vec2)


op("outer ger")(_outer)
op("kron")(lambda input, other: _all_pairs(jnp.kron, input, other))


@op("trace", is_linear=True)
def trace(input: Any) -> Any:
    if input.ndim != 2:
        raise ValueError(f"expected a matrix, but got shape {input.shape}")
    return jnp.trace(input, dtype=input.dtype if dtypes.is_inexact(input.dtype) else np.int64)


def _summed_products(batch1: Any, batch2: Any) -> Any:
    jax.eval_shape(_product(3, 3), batch1, batch2)  # Checks the shapes.
    return _multiplied(partial(jnp.einsum, "bij,bjk->ik"), batch1, batch2)


def _define_added(name: str, product: Callable[..., Any], names_of_factors: str) -> None:
    def compute(input: Any, first: Any, second: Any, beta: Any, alpha: Any) -> Any:
        result = product(first, second)
        wide = dtypes.accumulating(result.dtype)
        total = cast(alpha, wide) * cast(result, wide)
        input = jnp.broadcast_to(cast(input, wide), total.shape)
        # With a beta of 0, a NaN in the input is left out.
        total += jnp.where(beta == 0, jnp.zeros_like(input), cast(beta, wide) * input)
        return total.astype(result.dtype)

    compiled = Op(name, compute, takes_numbers=True)
    names = ["input", *names_of_factors.split()]

    def call(*args: Any, beta: Any = 1, alpha: Any = 1, **named: Any) -> Any:
        tensors = [x for x in args if isinstance(x, Tensor)]
        tensors += [named.pop(key) for key in names[len(tensors) :] if key in named]
        # Before torch 1.5 the two numbers came by position, around the input or after it.
        numbers = [x for x in args if not isinstance(x, Tensor)]
        if named or len(tensors) != 3 or len(numbers) > 2:
            raise TypeError(f"{name}() takes the tensors {', '.join(names)}, and beta and alpha.")
        return compiled(*tensors, *numbers, *(beta, alpha)[len(numbers) :])

    define(name, call, ALL_FORMS)


_define_added("addmm", _product(2, 2), "mat1 mat2")
_define_added("addmv", _product(2, 1), "mat vec")
_define_added("addr", _outer, "vec1 vec2")
_define_added("baddbmm", _product(3, 3), "batch1 batch2")
_define_added("addbmm", _summed_products, "batch1 batch2")


@private("einsum")
def _einsum(equation: str, *operands: Any) -> Any:
    inputs, arrow, output = re.sub(r"\s", "", equation).partition("->")
    if arrow and "..." in inputs and "..." not in output:
        # Unlike JAX, torch sums over an ellipsis that the output leaves out.
        kept = _einsum.function(f"{inputs}->...{output}", *operands)
        return kept.sum(range(kept.ndim - len(output)), kept.dtype)
    letters = re.findall("[a-zA-Z]", inputs)
    is_sum = bool(set(letters) - set(output)) if arrow else len(set(letters)) < len(letters)
    if is_sum and len(operands) == 1 and not dtypes.is_inexact(operands[0].dtype):
        operands = (operands[0].astype(np.int64),)  # As in sum.
    operands = tuple(promoted(*operands)) if autocast_dtype() is None else operands
    return _multiplied(partial(jnp.einsum, inputs + arrow + output), *operands)


def _spelled(axes: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if axis is ... else letters[axis] for axis in axes)


@entry("einsum", "function")
def einsum(equation: Any, *operands: Any) -> Any:
    if not isinstance(equation, str):  # einsum(a, [0, 1], b, [1, 2], [0, 2])
        parts = [equation, *operands]
        output = f"->{_spelled(parts.pop())}" if len(parts) % 2 else ""
        return _einsum(",".join(map(_spelled, parts[1::2])) + output, *parts[::2])
    return _einsum(equation, *(operands[0] if isinstance(operands[0], (list, tuple)) else operands))


@private("tensordot")
def _tensordot(a: Any, b: Any, dims: Any) -> Any:
    axes = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    # An axis of size 1 is broadcast to its partner's size.
    left, right = list(a.shape), list(b.shape)
    for i, j in zip(*axes, strict=True):
        (left[i],) = (right[j],) = np.broadcast_shapes(left[i], right[j])
    operands = jnp.broadcast_to(a, left), jnp.broadcast_to(b, right)
    return _multiplied(partial(jnp.tensordot, axes=tuple(map(tuple, axes))), *operands)


@entry("tensordot", "function")
def tensordot(a: Any, b: Any, dims: Any = 2) -> Any:
    return _tensordot(a, b, dims.tolist() if isinstance(dims, Tensor) else dims)


@op("cross")
def cross(input: Any, other: Any, dim: int | None = None) -> Any:
    axis = input.shape.index(3) if dim is None else axis_of(dim, input.ndim)
    if input.ndim != other.ndim or (input.shape[axis], other.shape[axis]) != (3, 3):
        raise ValueError(f"shapes {input.shape} and {other.shape} must have length 3 at {axis}")
    input, other = jnp.broadcast_arrays(*promoted(input, other))
    return jnp.cross(widened(input), widened(other), axis=axis).astype(input.dtype)


@entry("chain_matmul", "function")
def chain_matmul(*matrices: Any) -> Any:
    return reduce(matmul, matrices)
