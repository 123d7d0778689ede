"""Lets kernels that know nothing of sharding run on explicit meshes and under ``shard_map``."""

import math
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


def device_count(array: jax.Array) -> int:
    """Among how many devices XLA may have to split the work on ``array``."""
    mesh = jax.typeof(array).sharding.mesh
    return math.prod(mesh.shape[axis] for axis in (*mesh.auto_axes, *mesh.explicit_axes))


def is_partitioned(*arrays: jax.Array) -> bool:
    return any(device_count(array) > 1 for array in arrays)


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


def _largest_mesh(*arrays: jax.Array) -> AbstractMesh:
    """A constant has no mesh in its type."""
    mesh: AbstractMesh = jax.typeof(max(arrays, key=device_count)).sharding.mesh
    return mesh


def _is_taken_by_vmap(axis: Any, mesh: AbstractMesh) -> bool:
    """Whether an enclosing ``vmap`` is split over ``axis``, which no ``shard_map`` may then name.

    JAX has no query for it, but keeps a residual for each device only along the other axes.
    """
    whole, x = PartitionSpec(), jax.ShapeDtypeStruct((1,), "float32")
    probe = jax.shard_map(
        jax.lax.sin, mesh=mesh, in_specs=whole, out_specs=whole, axis_names={axis}, check_vma=False
    )
    try:
        residuals = jax.eval_shape(lambda x: jax.linearize(probe, x)[1], x)
    except ValueError:  # The vmap is over an explicit axis.
        return True
    return all(residual.size == 1 for residual in jax.tree.leaves(residuals))


def _axes_for_batch(array: jax.Array, mesh: AbstractMesh) -> tuple[Any, ...]:
    """The explicit axes that split the batch, and every automatic one that can."""
    given = jax.typeof(array).sharding.spec[0] or ()
    axes = given if isinstance(given, tuple) else (given,)
    for axis in mesh.auto_axes:
        divides = array.shape[0] % math.prod(mesh.shape[x] for x in (*axes, axis)) == 0
        if divides and not _is_taken_by_vmap(axis, mesh):
            axes += (axis,)
    return axes


def call_on_parts_of_batch(
    function: Callable[..., jax.Array], batch: jax.Array, other: jax.Array, is_summed: bool
) -> jax.Array:
    """``function`` on each device's own samples, for work that XLA would not split so.

    With ``is_summed``, ``other`` has samples too, and the results are added instead of joined.
    """
    mesh = _largest_mesh(batch, other)
    axes = _axes_for_batch(batch, mesh)
    split, whole = PartitionSpec(axes or None), PartitionSpec()

    def on_device(batch: jax.Array, other: jax.Array) -> Any:
        result = function(batch, vary_like(other, batch))
        return jax.lax.psum(result, axes) if is_summed else result

    def run(batch: jax.Array, other: jax.Array) -> Any:
        automatic = _largest_mesh(batch, other)
        if not axes and all(_is_taken_by_vmap(x, automatic) for x in automatic.auto_axes):
            return function(batch, other)  # The vmap has split the work already.
        return jax.shard_map(
            on_device,
            mesh=automatic,
            in_specs=(split, split if is_summed else whole),
            out_specs=whole if is_summed else split,
            # No names stand for all the axes that no vmap has taken.
            axis_names=set(automatic.auto_axes if automatic.manual_axes else ()),
        )(batch, other)

    spec = whole if is_summed else PartitionSpec(jax.typeof(batch).sharding.spec[0])
    result: jax.Array = (
        _call_on_auto_axes(run, (batch, other), mesh, spec)
        if mesh.explicit_axes
        else run(batch, other)
    )
    return result
