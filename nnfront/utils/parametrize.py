"""``torch.nn.utils.parametrize``: a weight that is a function of other parameters."""

from __future__ import annotations

from .._cells.cells import Buffer, Parameter
from .._module.containers import ModuleDict, ModuleList, Sequential
from .._module.module import Module
from .._state.stateful import require_writable
from ._caching import cached
from ._computed import AnyModule, attach, drop_hooks, refuse_containers
from ._parametrization_list import (
    ParametrizationList,
    cell_like,
    checked_array,
    hold,
    inverse_if_any,
    overwrite,
    require_alike,
    without_gradients,
)
from ._parametrized import OldKeys, Parametrized, parametrized_class, plain_class

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """Compute a parameter or buffer as ``parametrization(original)`` on each read.

    The cell moves to ``module.parametrizations[tensor_name].original``, and stays the same object.
    If the parametrization has a ``right_inverse(value)`` method, that gives the original its
    first values, and assigning to the tensor works. It may return several arrays, which
    ``forward`` then takes: those are new parameters, so make the optimizer afterwards.

    Args:
        module: The tensor's owner, which is returned. Its class gets the prefix ``Parametrized``.
        tensor_name: The tensor. If it has parametrizations already, this one comes after them.
        parametrization: A module that maps an array to one of the same shape and dtype.
        unsafe: Skip the trial call, and allow another shape or dtype.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> class Symmetric(nn.Module):
    ...     def forward(self, x):
    ...         return jnp.triu(x) + jnp.triu(x, 1).T
    >>> layer = register_parametrization(nn.Linear(3, 3), "weight", Symmetric())
    >>> bool((layer.weight == layer.weight.T).all()), list(layer.state_dict())
    (True, ['bias', 'parametrizations.weight.original'])
    """
    require_tensor(module, tensor_name, "register_parametrization")
    if not isinstance(parametrization, Module):
        raise TypeError(
            f"register_parametrization needs an nn.Module, but got {parametrization!r}. Put the "
            "function in the forward method of one, and pass an instance."
        )
    require_writable(module, tensor_name)
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        _append(module.parametrizations[tensor_name], parametrization, unsafe)
        return module
    is_first = not is_parametrized(module)
    if is_first and hasattr(module, "parametrizations"):
        raise ValueError(f"{type(module).__name__} already has an attribute 'parametrizations'.")
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    chains = ModuleDict() if is_first else module.parametrizations
    chains[tensor_name] = chain
    if is_first:
        module.parametrizations = chains
        kind: type = type(module)
        module.__class__ = parametrized_class(kind)  # type: ignore[assignment]
    attach(module, tensor_name, Parametrized(tensor_name))
    return module


def require_tensor(module: Module, name: str, caller: str) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"{caller} needs an nn.Module, but got {type(module).__name__}.")
    if not isinstance(module, ParametrizationList):
        refuse_containers(module, caller, ModuleDict, ModuleList, Sequential)
    owner, cells = type(module).__name__, module._parameters | module._buffers
    if is_parametrized(module, name) or cells.get(name) is not None:
        return
    if name in module._computed:
        raise ValueError(
            f"{caller}: {owner}.{name} is pruned, or normalised by a function of nn.utils. Remove "
            "that first."
        )
    own = [key for key, cell in cells.items() if cell is not None]
    raise ValueError(f"{caller}: {owner} has no parameter or buffer {name!r}. It has {own}.")


def _append(chain: ParametrizationList, parametrization: Module, unsafe: bool) -> None:
    if not unsafe:
        name = type(parametrization).__name__
        with without_gradients():
            old = chain()
            new = checked_array(parametrization(old), name)
            require_alike(new, old, name)
            inverse = f"{name}.right_inverse"
            require_alike(
                checked_array(inverse_if_any(parametrization, new), inverse), old, inverse
            )
    chain.append(parametrization)
    chain.unsafe |= unsafe


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Return whether a module has a tensor that ``register_parametrization`` has replaced.

    Args:
        module: The module to look at. Those below it do not count.
        tensor_name: The tensor to ask about. By default, any of the module's own.

    >>> import nnfront as nn
    >>> layer = register_parametrization(nn.Linear(3, 2), "bias", nn.Tanh())
    >>> is_parametrized(layer), is_parametrized(layer, "weight")
    (True, False)
    """
    chains = getattr(module, "parametrizations", None)
    if not isinstance(chains, ModuleDict):
        return False
    return len(chains) > 0 if tensor_name is None else tensor_name in chains


def _chain_of(module: Module, name: str, caller: str) -> ParametrizationList:
    if not is_parametrized(module, name):
        raise ValueError(f"{caller}: {type(module).__name__}.{name} has no parametrization.")
    chain: ParametrizationList = module.parametrizations[name]
    return chain


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make a parametrized tensor a plain parameter or buffer again. Returns ``module``.

    With one original, that cell is put back, so an optimizer goes on training it.

    Args:
        module: The tensor's owner.
        tensor_name: The tensor, all of whose parametrizations go.
        leave_parametrized: Whether it keeps its present value, or gets that of its original.

    >>> import nnfront as nn
    >>> layer = register_parametrization(nn.Linear(3, 2), "bias", nn.Tanh())
    >>> remove_parametrizations(layer, "bias")
    Linear(in_features=3, out_features=2, bias=True)
    """
    chain = _chain_of(module, tensor_name, "remove_parametrizations")
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(
            f"remove_parametrizations: {type(module).__name__}.{tensor_name} has {chain.ntensors} "
            "originals, so there is no one to go back to. Pass leave_parametrized=True."
        )
    require_writable(module, tensor_name)
    cells = list(chain._original_cells().values())
    cell = cells[0]
    if leave_parametrized:
        with without_gradients():
            value = getattr(module, tensor_name)
        if chain.is_tensor:
            overwrite(cell, value)
        elif any(parameter.requires_grad for parameter in chain.parameters()):
            alike = (x for x in cells if x.shape == value.shape and x.requires_grad)
            cell = cell_like(next(alike, Parameter()), value)
        else:
            cell = Buffer(value)  # as in torch, even for a frozen parameter
    del module._computed[tensor_name], module.parametrizations[tensor_name]
    hold(module, tensor_name, cell)
    hooks = module._load_state_dict_pre_hooks
    drop_hooks(hooks, lambda hook: isinstance(hook, OldKeys) and hook.name == tensor_name)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = plain_class(module)  # type: ignore[assignment]
    return module


def type_before_parametrizations(module: Module) -> type:
    """The class that ``module`` has without its parametrizations.

    >>> import nnfront as nn
    >>> layer = register_parametrization(nn.Linear(3, 2), "bias", nn.Tanh())
    >>> type(layer).__name__, type_before_parametrizations(layer).__name__
    ('ParametrizedLinear', 'Linear')
    """
    return plain_class(module)


def transfer_parametrizations_and_params(
    from_module: Module, to_module: AnyModule, tensor_name: str | None = None
) -> AnyModule:
    """Give ``to_module`` the same parametrizations and originals. They are shared, not copied.

    Args:
        from_module: The module that has them. If it has none, nothing happens.
        to_module: The module that gets them, which is returned.
        tensor_name: The one tensor to transfer. By default, all that are parametrized.

    >>> import nnfront as nn
    >>> source = register_parametrization(nn.Linear(3, 2), "bias", nn.Tanh())
    >>> target = transfer_parametrizations_and_params(source, nn.Linear(3, 2))
    >>> target.parametrizations.bias.original is source.parametrizations.bias.original
    True
    """
    caller = "transfer_parametrizations_and_params"
    if not is_parametrized(from_module):
        return to_module
    names = list(from_module.parametrizations) if tensor_name is None else [tensor_name]
    chains = {name: _chain_of(from_module, name, caller) for name in names}
    for name in names:
        if name in to_module._computed:
            raise ValueError(
                f"{caller}: {type(to_module).__name__}.{name} is reparametrised already. Remove "
                "that first."
            )
    for name, chain in chains.items():
        originals = chain._original_cells()
        if (to_module._parameters | to_module._buffers).get(name) is None:
            setattr(to_module, name, Parameter())
        # By way of a stand-in, as a right_inverse may write to the state that is being shared.
        register_parametrization(to_module, name, Module(), unsafe=True)
        target = to_module.parametrizations[name]
        del target[0], target.original
        target.extend(chain).train(to_module.training)
        for setting in ("is_tensor", "ntensors", "unsafe"):
            setattr(target, setting, getattr(chain, setting))
        for key, cell in originals.items():
            hold(target, key, cell)
    return to_module
