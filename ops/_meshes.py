"""Lets kernels that know nothing of sharding run on explicit meshes and under ``shard_map``."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


def _varying_axes(array: jax.Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def vary_like(arrays: Any, others: Any) -> Any:
    """Mark ``arrays`` as varying over each ``shard_map`` axis that one of ``others`` varies over.

    JAX transposes this mark into the sum that a replicated weight's gradient needs.
    """
    axes = frozenset[Any]().union(*map(_varying_axes, jax.tree.leaves(others)))

    def vary(array: jax.Array) -> Any:
        missing = tuple(sorted(axes - _varying_axes(array), key=str))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    return jax.tree.map(vary, arrays)


def is_partitioned(array: jax.Array) -> bool:
    """Whether XLA may have to split the work on ``array`` among devices."""
    mesh = jax.typeof(array).sharding.mesh
    return any(mesh.shape[axis] > 1 for axis in (*mesh.auto_axes, *mesh.explicit_axes))


def _explicit_mesh(arrays: Any) -> AbstractMesh | None:
    for array in jax.tree.leaves(arrays):
        mesh: AbstractMesh = jax.typeof(array).sharding.mesh
        if mesh.explicit_axes:
            return mesh
    return None


def _call_on_auto_axes(
    function: Callable[..., Any], arrays: tuple[Any, ...], mesh: AbstractMesh, specs: Any
) -> Any:
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes)
        return automatic(*arrays, out_sharding=shardings)


def call_sharded_like(function: Callable[..., Any], arrays: tuple[Any, ...], like: Any) -> Any:
    """Call ``function``, and give each result the type of its counterpart in ``like``."""
    mesh = _explicit_mesh(arrays)
    if mesh is None:
        return vary_like(function(*arrays), like)
    specs = jax.tree.map(lambda array: jax.typeof(array).sharding.spec, like)
    return vary_like(_call_on_auto_axes(function, arrays, mesh, specs), like)


def call_sharded(function: Callable[..., Any], arrays: tuple[Any, ...]) -> Any:
    """Call ``function``, even if JAX has no explicit sharding rule for one of its steps.

    In that case, the leading axes that a result shares with the first array stay sharded.
    """
    mesh = _explicit_mesh(arrays)
    if mesh is None:
        return function(*arrays)
    try:
        return function(*arrays)
    except Exception:  # A missing rule has no one type. Any other error comes again below.
        results = jax.eval_shape(
            lambda *arrays: _call_on_auto_axes(function, arrays, mesh, PartitionSpec()), *arrays
        )
    first = jax.typeof(jax.tree.leaves(arrays)[0])

    def leading_spec(result: jax.ShapeDtypeStruct) -> PartitionSpec:
        axes = range(min(first.ndim, result.ndim))
        shared = [i for i in axes if first.shape[: i + 1] == result.shape[: i + 1]]
        return PartitionSpec(*(first.sharding.spec[i] for i in shared))

    return _call_on_auto_axes(function, arrays, mesh, jax.tree.map(leading_spec, results))
