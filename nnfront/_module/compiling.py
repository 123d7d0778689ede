"""``Module.compile``: the calls of a module that go through ``nn.jit``."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .base import ModuleBase
from .call import call_module

# By the id of each module. Not in it, so that its copies and pytrees are an uncompiled one's.
compiled_calls: dict[int, Callable[..., Any]] = {}
# nn.jit, which is on this floor and so cannot be imported. The package hands it in.
_jit: Callable[..., Any]

# For each option of torch.compile, the values that describe what nn.jit does anyway.
_TORCH_OPTIONS: dict[str, tuple[Any, ...]] = {
    "backend": (None, "inductor"),
    "dynamic": (None, False),
    "fullgraph": (False, True),
    "mode": (None, "default"),
    "options": (None, {}),
}


def compile_with(jit: Callable[..., Any]) -> None:
    global _jit
    _jit = jit


def compile_module(module: ModuleBase, disable: bool = False, **options: Any) -> None:
    for name in sorted(options.keys() & _TORCH_OPTIONS):
        if (value := options.pop(name)) not in _TORCH_OPTIONS[name]:
            raise ValueError(
                f"Module.compile cannot honour {name}={value!r}: XLA compiles the whole call, once "
                "for each shape. Leave it out. XLA's own settings go in compiler_options=."
            )
    if "static_argnums" in options:
        raise TypeError("Module.compile needs no static_argnums: Python values are always static.")

    def forward(module: ModuleBase, /, *args: Any, **kwargs: Any) -> Any:
        return call_module(module, args, kwargs)

    forward.__name__ = type(module).__name__  # for messages
    compiled = _jit(forward, **options)
    if disable:
        compiled_calls.pop(id(module), None)
    else:
        compiled_calls[id(module)] = compiled
        weakref.finalize(module, compiled_calls.pop, id(module), None)
