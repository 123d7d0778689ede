"""A JAX primitive for a linear map whose transpose is given, not derived.

``jax.custom_vjp`` has no forward mode and ``linear_call`` no batching. A ``custom_jvp`` rule that
computes its tangents with this primitive has both, and reverse mode runs the given transpose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Any]


@dataclass(frozen=True, repr=False)
class LinearMap:
    """``apply(fixed, tangents)`` and ``transpose(fixed, cotangents)``, on lists of arrays."""

    name: str
    apply: Callable[[Arrays, Arrays], Arrays]
    transpose: Callable[[Arrays, Arrays], Arrays]

    def __call__(self, like: Arrays, fixed: Arrays, tangents: Arrays) -> Arrays:
        """Map ``tangents`` to arrays that have the types of ``like``."""
        sizes = (len(like), len(fixed))
        results: Arrays = _primitive.bind(*like, *fixed, *tangents, map=self, sizes=sizes)
        return results

    def __repr__(self) -> str:
        return self.name


def _split(operands: Arrays, sizes: tuple[int, int]) -> tuple[Arrays, Arrays, Arrays]:
    start, stop = sizes[0], sum(sizes)
    return list(operands[:start]), list(operands[start:stop]), list(operands[stop:])


def _evaluate(*operands: Any, map: LinearMap, sizes: tuple[int, int]) -> Arrays:
    _, fixed, tangents = _split(operands, sizes)
    return map.apply(fixed, tangents)


def _result_types(*operands: Any, map: LinearMap, sizes: tuple[int, int]) -> Arrays:
    return [like.to_tangent_aval() for like in operands[: sizes[0]]]


def _transpose(
    cotangents: Arrays, *operands: Any, map: LinearMap, sizes: tuple[int, int]
) -> Arrays:
    _, fixed, tangents = _split(operands, sizes)
    grads = map.transpose(fixed, [ad.instantiate_zeros(cotangent) for cotangent in cotangents])
    pairs = zip(tangents, grads, strict=True)
    return [None] * sum(sizes) + [g if ad.is_undefined_primal(t) else None for t, g in pairs]


def jvp_of_some(function: Callable[..., Any], primals: Arrays, tangents: dict[int, Any]) -> Any:
    """``jax.jvp`` in the arguments that ``tangents`` numbers, the others held constant."""
    return jax.jvp(
        lambda moving: function(*(moving.get(i, primal) for i, primal in enumerate(primals))),
        ({i: primals[i] for i in tangents},),
        (tangents,),
    )


def _jvp(primals: Arrays, tangents: Arrays, **params: Any) -> Any:
    moving = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    _, tangents_out = jvp_of_some(lambda *xs: _evaluate(*xs, **params), primals, moving)
    return _primitive.bind(*primals, **params), tangents_out


def _batch(
    axis_data: Any, operands: Arrays, axes: Arrays, *, map: LinearMap, sizes: tuple[int, int]
) -> tuple[Arrays, Arrays]:
    if all(axis is None for axis in axes):
        return _primitive.bind(*operands, map=map, sizes=sizes), [None] * sizes[0]
    _, fixed, tangents = _split(operands, sizes)
    _, fixed_axes, tangent_axes = _split(axes, sizes)
    like = jax.vmap(lambda *operands: operands[: sizes[0]], in_axes=tuple(axes))(*operands)

    def transpose(fixed: Arrays, cotangents: Arrays) -> Arrays:
        grads = jax.vmap(map.transpose, in_axes=(fixed_axes, 0))(fixed, cotangents)
        return [
            grad.sum(0) if axis is None else jnp.moveaxis(grad, 0, axis)
            for grad, axis in zip(grads, tangent_axes, strict=True)
        ]

    apply = jax.vmap(map.apply, in_axes=(fixed_axes, tangent_axes), axis_size=axis_data.size)
    return LinearMap(map.name, apply, transpose)(like, fixed, tangents), [0] * sizes[0]


_primitive = Primitive("op_tangent")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = _batch
