"""Running an optimizer's hooks around its methods, those of a subclass too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

REGISTRIES = tuple(
    f"_{method}_{when}_hooks"
    for method in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
)
_Method = Callable[..., Any]


def _hooks(optimizer: Any, registry: str) -> list[_Method]:
    return [hook.function for hook in getattr(optimizer, registry).values()]


def _step(method: _Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    args = (optimizer, *args)
    for hook in _hooks(optimizer, "_step_pre_hooks"):
        if (replaced := hook(optimizer, args, kwargs)) is not None:
            if not isinstance(replaced, tuple) or len(replaced) != 2:
                raise RuntimeError(
                    f"A step pre-hook must return None or (args, kwargs), but got {replaced!r}."
                )
            args, kwargs = replaced
    result = method(*args, **kwargs)
    for hook in _hooks(optimizer, "_step_post_hooks"):
        hook(optimizer, args, kwargs)
    return result


def _filtered(optimizer: Any, registry: str, state: Any) -> Any:
    for hook in _hooks(optimizer, registry):
        replaced = hook(optimizer, state)
        state = state if replaced is None else replaced
    return state


def _state_dict(method: _Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    for hook in _hooks(optimizer, "_state_dict_pre_hooks"):
        hook(optimizer)
    return _filtered(optimizer, "_state_dict_post_hooks", method(optimizer, *args, **kwargs))


def _load(method: _Method, optimizer: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if optimizer._load_state_dict_pre_hooks:
        state_dict = _filtered(optimizer, "_load_state_dict_pre_hooks", dict(state_dict))
    result = method(optimizer, state_dict, *args, **kwargs)
    for hook in _hooks(optimizer, "_load_state_dict_post_hooks"):
        hook(optimizer)
    return result


def _with_hooks(name: str, run: _Method, method: _Method) -> _Method:
    @functools.wraps(method)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Under a subclass's own method, which has run them, this is a call of super().
        if getattr(type(self), name) is not hooked:
            return method(self, *args, **kwargs)
        return run(method, self, *args, **kwargs)

    # Not a flag, which functools.wraps would copy to a wrapper that runs no hooks.
    hooked.with_hooks = hooked  # type: ignore[attr-defined]
    return hooked


HOOKED = {
    name: functools.partial(_with_hooks, name, run)
    for name, run in [("step", _step), ("state_dict", _state_dict), ("load_state_dict", _load)]
}
