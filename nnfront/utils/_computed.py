"""Replacing a module's parameter with an attribute that is worked out on each read, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from .._cells.cells import Parameter
from .._module.containers import ParameterDict, ParameterList
from .._module.module import Module
from .._state.stateful import ObservedDict, require_writable

AnyModule = TypeVar("AnyModule", bound=Module)


def refuse_containers(module: Module, caller: str, *others: type) -> None:
    """Their items are their members, so a new member would become an item."""
    if isinstance(module, (ParameterList, ParameterDict, *others)):
        raise TypeError(
            f"{caller} cannot work on a tensor that a {type(module).__name__} holds directly. Make "
            "it an attribute of a plain nn.Module."
        )


def replaceable(module: Module, name: str, suffixes: tuple[str, ...], caller: str) -> Parameter:
    """The parameter ``name``, if it can give way to members with these suffixes."""
    refuse_containers(module, caller)
    owner = type(module).__name__
    if name in module._computed:
        raise RuntimeError(f"{caller}: {owner}.{name} is already reparametrised.")
    parameter: Parameter | None = module._parameters.get(name)
    if parameter is None:
        own = [key for key, _ in module.named_parameters(recurse=False)]
        raise ValueError(f"{caller}: {owner} has no parameter {name!r}. It has {own}.")
    for suffix in suffixes:
        if hasattr(module, name + suffix):
            raise ValueError(f"{caller}: {owner} already has an attribute {name + suffix!r}.")
    return parameter


def checked_axis(dim: int, weight: Parameter | jax.Array, caller: str) -> int:
    if not -weight.ndim <= dim < weight.ndim:
        raise IndexError(f"{caller}: a weight of shape {weight.shape} has no dimension {dim}.")
    return dim % weight.ndim


def gathered(weight: jax.Array) -> jax.Array:
    """On explicit mesh axes, JAX refuses to factorise a split matrix, or to sum along its split."""
    sharding = jax.typeof(weight).sharding
    if not any(sharding.spec):
        return weight
    whole: jax.Array = jax.sharding.reshard(weight, sharding.update(spec=jax.P()))
    return whole


def attach(module: Module, name: str, compute: Callable[[Module], jax.Array]) -> None:
    """Make ``name`` computed, in place of whatever the module holds under that name."""
    require_writable(module, name)
    if hasattr(module, name):
        delattr(module, name)
    module._computed[name] = compute


def drop_hooks(hooks: ObservedDict, is_dropped: Callable[[Any], bool]) -> None:
    for key in [key for key, hook in hooks.items() if is_dropped(hook.function)]:
        del hooks[key]


def freeze(module: Module, name: str, kind: type, suffixes: tuple[str, ...], caller: str) -> Any:
    """Turn ``name`` back into a parameter. Returns the function that computed it."""
    compute = module._computed.get(name)
    if not isinstance(compute, kind):
        raise ValueError(f"{caller}: {type(module).__name__}.{name} has no such reparametrisation.")
    weight = Parameter(getattr(module, name))
    for suffix in suffixes:
        delattr(module, name + suffix)
    del module._computed[name]
    module.register_parameter(name, weight)
    return compute
