"""What all optimizers share: their parameters, their hooks, and the gradients to apply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import jax

from .._arrays.convert import as_array
from .._cells.cells import Parameter, zero_gradients
from .._cells.hooks import RemovableHandle, add_hook
from .._cells.moving import keep_beside_parameters
from .._module.module import Module
from .._state.slot import Slot
from .._state.stateful import ObservedDict, Stateful, raw_attributes
from .._tracing.listening import library_only
from .._tracing.untrained import refuse_marked
from ._hooks import HOOKED, REGISTRIES

Key = str | int


class OptimizerBase(Stateful, ABC):
    """Base of ``nn.Optimizer``, which takes an optax transformation, and of torch's optimizers."""

    _parameters: ObservedDict

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        # Here, since a wrapper of another optimizer may never call __init__.
        raw_attributes(self).update({name: ObservedDict() for name in REGISTRIES})
        return self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, with_hooks in HOOKED.items():
            method = getattr(cls, name, None)
            if method and getattr(method, "with_hooks", None) is not method:
                setattr(cls, name, with_hooks(method))

    @abstractmethod
    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array of the state, with the parameter that it is kept beside."""

    def __getstate__(self) -> dict[str, Any]:
        # As in torch, a copy starts without hooks.
        return {name: x for name, x in super().__getstate__().items() if name not in REGISTRIES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        keep_beside_parameters(self, now=False)

    def _gradients(self, grads: Mapping[str, Any] | None) -> dict[Key, jax.Array]:
        """The gradients to apply, for those parameters that have one."""
        parameters = self._parameters
        if grads is None:
            found = {key: parameter.grad for key, parameter in parameters.items()}
        else:
            found = self._match(grads)
        gradients = {key: grad for key, grad in found.items() if grad is not None}
        if not gradients:
            raise RuntimeError(
                f"{type(self).__name__}.step: no parameter has a gradient. Computing the loss does "
                "not make one: call loss = nn.backward(loss_fn, ...) after zero_grad and before "
                "step, and check that the optimizer holds this model."
            )
        refuse_marked(parameters, gradients)
        return gradients

    def _match(self, grads: Mapping[str, Any]) -> dict[Key, Any]:
        if not isinstance(grads, Mapping):
            raise TypeError(
                f"Optimizer.step takes the dict that nn.grad returns, not {type(grads).__name__}. "
                "In place of a closure, call nn.backward before step."
            )
        if 0 in self._parameters:
            raise ValueError(
                "Optimizer.step(grads) matches gradients by name, but this optimizer was given "
                "parameters without names. Give it the module, or model.named_parameters()."
            )
        unknown = [name for name in grads if name not in self._parameters]
        if unknown:
            raise ValueError(f"Optimizer.step got gradients for {unknown}, which it does not hold.")
        matched: dict[Key, Any] = {n: as_array(g) for n, g in grads.items() if g is not None}
        for name, grad in matched.items():
            if grad.shape != self._parameters[name].shape:
                raise ValueError(
                    f"Optimizer.step: the gradient for {name!r} has shape {grad.shape}, but the "
                    f"parameter has {self._parameters[name].shape}."
                )
        return matched

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of this optimizer's parameters, which ``nn.backward`` adds up.

        Args:
            set_to_none: If True, each ``.grad`` becomes None, and the next step skips a parameter
                that has got no new gradient. If False, existing gradients are filled with zeros.
        """
        with library_only():
            zero_gradients(self._parameters.values(), set_to_none)

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function before each step, and return a handle whose ``remove()`` undoes this.

        Args:
            hook: It is called as ``hook(optimizer, args, kwargs)`` with the arguments of ``step``,
                of which the first is the optimizer. It may return a new pair ``(args, kwargs)``.
                Under ``nn.jit`` it is compiled with the step.
        """
        return add_hook(self, "_step_pre_hooks", hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function after each step, and return a handle whose ``remove()`` undoes this.

        Args:
            hook: It is called as ``hook(optimizer, args, kwargs)`` with the arguments that ``step``
                got. Under ``nn.jit`` it is compiled with the step.
        """
        return add_hook(self, "_step_post_hooks", hook)

    def register_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call a function before ``state_dict``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(optimizer)``.
            prepend: Whether it runs before the hooks that are already registered.
        """
        return add_hook(self, "_state_dict_pre_hooks", hook, prepend=prepend)

    def register_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call a function on the result of ``state_dict``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(optimizer, state_dict)``. It may edit the dict, or return
                another to be used in its place.
            prepend: Whether it runs before the hooks that are already registered.
        """
        return add_hook(self, "_state_dict_post_hooks", hook, prepend=prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call a function before ``load_state_dict``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(optimizer, state_dict)`` with a shallow copy of what is to
                be loaded. It may edit that, or return another dict to be loaded in its place.
            prepend: Whether it runs before the hooks that are already registered.
        """
        return add_hook(self, "_load_state_dict_pre_hooks", hook, prepend=prepend)

    def register_load_state_dict_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call a function after ``load_state_dict``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(optimizer)``.
            prepend: Whether it runs before the hooks that are already registered.
        """
        return add_hook(self, "_load_state_dict_post_hooks", hook, prepend=prepend)


def keyed_parameters(params: Any) -> dict[Key, Parameter]:
    """The parameters of a module, a mapping or an iterable, by name if they have names."""
    if isinstance(params, Module):
        params = params.named_parameters()
    elif isinstance(params, Mapping):
        params = params.items()
    elif hasattr(params, "__array__") or isinstance(params, (set, frozenset)):
        raise TypeError(
            f"An optimizer takes a module or a list of parameters, not a {type(params).__name__}."
        )
    items = list(params)
    named = all(isinstance(item, tuple) and isinstance(item[0], str) for item in items)
    pairs: Iterable[tuple[Key, Any]] = items if named else enumerate(items)
    keyed: dict[Key, Parameter] = {}
    seen: set[Parameter] = set()
    for key, parameter in pairs:
        if not isinstance(parameter, Parameter):
            raise TypeError(
                f"An optimizer trains nn.Parameter objects, but item {key!r} is a "
                f"{type(parameter).__name__}. For groups, use nn.optim or optax.partition."
            )
        if key in keyed:
            raise ValueError(f"Two parameters are named {key!r}. Give each model its own prefix.")
        if parameter not in seen:
            keyed[key] = parameter
            seen.add(parameter)
    if not keyed:
        raise ValueError(
            "The optimizer got no parameters. Layers in a plain list are not registered: "
            "use nn.ModuleList."
        )
    return keyed
