"""Swaps a library's kernel in for plain XLA as a program is lowered for CUDA.

Until then JAX sees only the plain results, so forward mode and second derivatives use those, and
other platforms and exported programs never meet the library. XLA drops the work that was replaced.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Any]

_primitive = Primitive("cuda_library_call")
_primitive.multiple_results = True


def in_place_of(results: Arrays, kernel: Callable[..., Arrays], operands: Arrays) -> list[Any]:
    """``results``, or ``kernel(*operands)`` unless that raises ``NotImplementedError``.

    ``kernel`` must take any further leading axes, which ``vmap`` adds to all arrays.
    """
    return list(_primitive.bind(*results, *operands, kernel=kernel, count=len(results)))


def _plain(*arrays: Any, kernel: Callable[..., Arrays], count: int) -> Arrays:
    return list(arrays[:count])


def _jvp(primals: Arrays, tangents: Arrays, **params: Any) -> Any:
    return _primitive.bind(*primals, **params), _plain(*tangents, **params)


def _batch(axis_data: Any, arrays: Arrays, axes: Arrays, **params: Any) -> tuple[Arrays, Arrays]:
    if all(axis is None for axis in axes):
        return _primitive.bind(*arrays, **params), [None] * params["count"]
    in_front = jax.vmap(lambda *arrays: arrays, in_axes=tuple(axes))(*arrays)
    return _primitive.bind(*in_front, **params), [0] * params["count"]


def _lower_for_cuda(context: Any, *arrays: Any, kernel: Callable[..., Arrays], count: int) -> Any:
    module = context.module_context
    mesh = context.avals_in[count].sharding.mesh
    # With no mesh to split it over, every device would run the whole call.
    is_split_somehow = getattr(module.axis_context, "num_devices", 1) > 1 and mesh.empty
    if module.lowering_parameters.for_export or is_split_somehow:
        return arrays[:count]

    def run(*arrays: jax.Array) -> Arrays:
        try:
            return kernel(*arrays[count:])
        except NotImplementedError:
            return arrays[:count]

    # The kernel is one device's work. A shard_map in it would lose the marks of an outer one.
    unmarked = [x.update(manual_axis_type=jax.sharding.ManualAxisType()) for x in context.avals_in]
    context = context.replace(avals_in=unmarked, avals_out=unmarked[:count])
    return mlir.lower_fun(run, multiple_results=True)(context, *arrays)


_primitive.def_impl(_plain)
_primitive.def_abstract_eval(_plain)
ad.primitive_jvps[_primitive] = _jvp
batching.fancy_primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, lambda _, *arrays, **params: _plain(*arrays, **params))
mlir.register_lowering(_primitive, _lower_for_cuda, platform="cuda")
