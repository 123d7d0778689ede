"""The methods of a module that register hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ._hooks import RemovableHandle, add_hook
from ._state.stateful import Stateful

HOOK_REGISTRIES = (
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_pre_hooks",
    "_backward_hooks",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


class Hookable(Stateful):
    """The part of ``Module`` that takes hooks."""

    def register_forward_pre_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        host: bool = False,
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. It may return new arguments.

        With ``with_kwargs`` it is ``hook(module, args, kwargs)`` and may return ``(args, kwargs)``.
        Hooks are traced with the model. With ``host=True`` one gets NumPy arrays on every call,
        compiled or not, and can only observe.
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
        """Call ``hook(module, args, output)`` after ``forward``. It may return a new output.

        With ``with_kwargs`` it is ``hook(module, args, kwargs, output)``. With ``always_call`` it
        also runs when ``forward`` raises.
        """
        options = {"with_kwargs": with_kwargs, "always_call": always_call}
        return add_hook(self, "_forward_hooks", hook, prepend=prepend, host=host, **options)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False, *, host: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` going backward. It may return a new tuple."""
        return add_hook(self, "_backward_pre_hooks", hook, prepend=prepend, host=host)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False, *, host: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)``. It may return a new ``grad_input``.

        Both are tuples, with None for a positional argument or an output that has no gradient.
        """
        return add_hook(self, "_backward_hooks", hook, prepend=prepend, host=host)

    def register_backward_hook(self, hook: Callable[..., Any]) -> NoReturn:
        """Refused: torch gives this hook the gradients of whichever op the module ran last."""
        raise RuntimeError(
            "register_backward_hook depends on torch's graph. Use register_full_backward_hook, "
            "which gets the same grad_output, and the gradients of the module's own inputs."
        )

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before this module's state is collected."""
        return add_hook(self, "_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(module, state_dict, prefix, local_metadata)``, which may edit the dict."""
        return add_hook(self, "_state_dict_hooks", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook`` before this module's keys are checked. It may edit ``state_dict``.

        It gets ``module, state_dict, prefix, local_metadata, strict, missing_keys,
        unexpected_keys, error_msgs``.
        """
        return add_hook(self, "_load_state_dict_pre_hooks", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(module, incompatible_keys)`` after loading. It may strike out keys."""
        return add_hook(self, "_load_state_dict_post_hooks", hook)
