"""What a module holds: its dicts of members and hooks, and the methods that register hooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

from .._cells.hooks import RemovableHandle, add_hook
from .._state.frames import is_eager
from .._state.stateful import ObservedDict, Stateful, raw_attributes
from .advice import MODULE_ADVICE

MEMBERS = ("_parameters", "_buffers", "_modules")
_DICTS = (
    *MEMBERS,
    "_non_persistent_buffers",
    "_computed",
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_pre_hooks",
    "_backward_hooks",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


class ModuleBase(Stateful):
    """The part of ``Module`` that the other files of this folder build on."""

    training: bool
    _parameters: ObservedDict
    _buffers: ObservedDict
    _modules: ObservedDict
    # name -> function(module): attributes worked out on each read, such as a normalised weight.
    _computed: ObservedDict
    _labels: ClassVar[Mapping[str, str]] = dict.fromkeys(MEMBERS, "")
    # Whether a layer in a plain list is taken to be left out of the model on purpose.
    _may_hold_unregistered: ClassVar[bool] = False

    def __init__(self) -> None:
        raw_attributes(self).update({name: ObservedDict() for name in _DICTS}, training=True)

    def __getattr__(self, name: str) -> Any:
        if is_eager():  # Nothing is recording, so no read needs a report.
            own = raw_attributes(self)
            for kind in MEMBERS:
                if name in own.get(kind, ()):
                    return own[kind][name]
        if name in _DICTS:
            raise AttributeError(
                f"{type(self).__name__} is not set up: call super().__init__() first in __init__."
            )
        if not name.startswith("__") and "_modules" in raw_attributes(self):
            members = self._members_with(name)
            if members is not None:
                return members[name]
            if name in self._computed:
                return self._computed[name](self)
        if isinstance(getattr(type(self), name, None), property):
            return object.__getattribute__(self, name)  # shows the property's own AttributeError
        hint = f". {MODULE_ADVICE[name]}" if name in MODULE_ADVICE else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def _members_with(self, name: str) -> ObservedDict | None:
        for kind in MEMBERS:
            members: ObservedDict = getattr(self, kind)
            if name in members:
                return members
        return None

    def register_forward_pre_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        host: bool = False,
    ) -> RemovableHandle:
        """Call a function before each ``forward``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(module, args)``, and may return new arguments. Under
                ``nn.jit`` it is traced with the model, so it sees no actual values.
            prepend: Whether it runs before the hooks that are already registered.
            with_kwargs: If True, it is called as ``hook(module, args, kwargs)``, and may return a
                new pair ``(args, kwargs)``.
            host: If True, the hook gets NumPy arrays on every call, compiled or not, and can only
                observe them.
        """
        return add_hook(
            self, "_forward_pre_hooks", hook, prepend=prepend, with_kwargs=with_kwargs, host=host
        )

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
        host: bool = False,
    ) -> RemovableHandle:
        """Call a function after each ``forward``, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(module, args, output)``, and may return a new output. Under
                ``nn.jit`` it is traced with the model, so it sees no actual values.
            prepend: Whether it runs before the hooks that are already registered.
            with_kwargs: If True, it is called as ``hook(module, args, kwargs, output)``.
            always_call: Whether it also runs when ``forward`` raises.
            host: If True, the hook gets NumPy arrays on every call, compiled or not, and can only
                observe them.
        """
        options = {"with_kwargs": with_kwargs, "always_call": always_call}
        return add_hook(self, "_forward_hooks", hook, prepend=prepend, host=host, **options)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False, *, host: bool = False
    ) -> RemovableHandle:
        """Call a function on the gradients of the outputs, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(module, grad_output)`` when the backward pass reaches the
                module. ``grad_output`` is a tuple, and the hook may return a new one.
            prepend: Whether it runs before the hooks that are already registered.
            host: If True, the hook gets NumPy arrays on every call, compiled or not, and can only
                observe them.
        """
        return add_hook(self, "_backward_pre_hooks", hook, prepend=prepend, host=host)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False, *, host: bool = False
    ) -> RemovableHandle:
        """Call a function on the gradients of the inputs, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(module, grad_input, grad_output)``, and may return a new
                ``grad_input``. Both are tuples, with None for a positional argument or an output
                that has no gradient.
            prepend: Whether it runs before the hooks that are already registered.
            host: If True, the hook gets NumPy arrays on every call, compiled or not, and can only
                observe them.
        """
        return add_hook(self, "_backward_hooks", hook, prepend=prepend, host=host)

    def register_backward_hook(self, hook: Callable[..., Any]) -> NoReturn:
        """Always raises. Pass ``hook`` to ``register_full_backward_hook`` instead.

        torch gives this kind of hook the gradients of whichever op the module ran last, which
        depends on a graph that does not exist here.
        """
        raise RuntimeError(
            "register_backward_hook depends on torch's graph. Use register_full_backward_hook, "
            "which gets the same grad_output, and the gradients of the module's own inputs."
        )

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function before this module's state is collected, and return a removable handle.

        Args:
            hook: It is called as ``hook(module, prefix, keep_vars)``.
        """
        return add_hook(self, "_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function after this module's state is collected, and return a removable handle.

        Args:
            hook: It is called as ``hook(module, state_dict, prefix, local_metadata)``. It may edit
                the dict in place, and must return None.
        """
        return add_hook(self, "_state_dict_hooks", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function before this module's keys are loaded, and return a removable handle.

        Args:
            hook: It is called with ``module``, ``state_dict``, ``prefix``, ``local_metadata``,
                ``strict``, ``missing_keys``, ``unexpected_keys`` and ``error_msgs``. It may edit
                ``state_dict``, for example to rename old keys before they are checked.
        """
        return add_hook(self, "_load_state_dict_pre_hooks", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call a function after a state dict is loaded, and return a removable handle.

        Args:
            hook: It is called as ``hook(module, incompatible_keys)``, and must return None. It may
                remove keys from ``missing_keys`` and ``unexpected_keys`` there, which then cause no
                error in a strict load.
        """
        return add_hook(self, "_load_state_dict_post_hooks", hook)
