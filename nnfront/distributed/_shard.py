"""``nn.shard``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, overload

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._arrays.placement import Layout, automatic, building, mesh_sharding, place
from .._cells.cells import Cell
from .._cells.moving import Move, relocate
from .._module.module import Module
from .._state.frames import is_eager
from .._state.stateful import attributes
from ._shard_plan import Plan, Rules, Spec

_Model = TypeVar("_Model", bound=Module)
_Axes = str | Sequence[str] | None


@overload
def shard(model: _Model, mesh: Mesh, axis: _Axes = None, rules: Rules | None = None) -> _Model: ...
@overload
def shard(
    model: Callable[[], _Model], mesh: Mesh, axis: _Axes = None, rules: Rules | None = None
) -> _Model: ...
def shard(
    model: Callable[[], Module], mesh: Mesh, axis: _Axes = None, rules: Rules | None = None
) -> Module:
    """Split a model's parameters over the devices of a mesh, in place, and return the model.

    Gradients and optimizer state follow their parameters. An array that neither ``axis`` nor
    ``rules`` splits is replicated on every device.

    Args:
        model: A module, or a function that builds one. With a function, each parameter is split as
            soon as it is made, so the model need not fit on one device.
        mesh: The devices, as from ``jax.make_mesh``.
        axis: The name of a mesh axis, or several, over which parameters are fully sharded (FSDP).
            Each is stored split along a dimension that divides evenly, and gathered where it is
            used. By default this is every axis, or none if there are ``rules``.
        rules: A dict from glob patterns on names to a ``PartitionSpec`` each, in which the first
            match wins. What a rule splits stays split in use (tensor parallelism), and ``jax.P()``
            keeps an array whole.

    >>> import nnfront as nn
    >>> mesh = jax.make_mesh((2, 2), ("data", "model"), devices=jax.devices("cpu"))
    >>> layer = nn.shard(nn.Linear(6, 8), mesh, "data", {"weight": jax.P("model", None)})
    >>> layer.weight.addressable_shards[0].data.shape
    (4, 3)
    """
    plan = Plan(mesh, axis, rules)
    if not is_eager():
        raise RuntimeError("nn.shard cannot run under nn.jit or another transform. Call it before.")
    if not isinstance(model, Module):
        return _build(model, plan)
    relocate([_move(cell, spec, plan) for cell, spec in plan.specs(model).items()])
    return model


def _move(cell: Cell, spec: Spec, plan: Plan) -> Move:
    sharding = NamedSharding(plan.mesh, PartitionSpec(*spec))
    return Move(cell, sharding, layout=Layout(cell.shape, spec, plan.axes))


def _build(build: Callable[[], Module], plan: Plan) -> Module:
    """Parameters have no names yet, so each is first spread over the whole mesh."""
    if isinstance(getattr(build, "__wrapped__", None), Module):
        raise TypeError("nn.shard takes the model itself, not what nn.jit made of it.")
    if not callable(build):
        raise TypeError(
            f"nn.shard takes a module, or a function that builds one, not a {type(build).__name__}."
        )
    names = plan.mesh.axis_names
    # On automatic axes, a constructor can do any arithmetic on its parameters.
    mesh = automatic(plan.mesh)

    def spread(shape: tuple[int, ...]) -> NamedSharding:
        spec = plan.split_further(shape, (None,) * len(shape), names)
        return NamedSharding(mesh, PartitionSpec(*spec))

    outer = building.sharding_for
    try:
        building.sharding_for = spread
        with jax.set_mesh(None):
            model = build()
    finally:
        building.sharding_for = outer
    if not isinstance(model, Module):
        raise TypeError(f"nn.shard: the function must return a module, not {type(model).__name__}.")
    # One at a time, so that the model is never held twice.
    for cell, spec in plan.specs(model).items():
        relocate([_move(cell, spec, plan)])
    _replicate_attributes(model, mesh, plan.mesh)
    return model


def _replicate_attributes(model: Module, source: Mesh, target: Mesh) -> None:
    """Plain arrays that a constructor computed from its parameters go with them."""
    for module in model.modules():
        for name, value in list(attributes(module).items()):
            if (sharding := mesh_sharding(value)) and sharding.mesh == source:
                setattr(module, name, place(value, NamedSharding(target, PartitionSpec())))
