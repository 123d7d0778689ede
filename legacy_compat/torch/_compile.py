"""``torch.compile``, and ``torch.jit``, which compiles nothing."""

from __future__ import annotations

import typing
from typing import Any

import nnfront as nn

from ._compiling import Compiled
from ._core.missing import Namespace, lacks
from ._core.tensor import Tensor
from .nn._module import Module

_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


class OptimizedModule(Module):
    """A compiled model. As in torch, its keys start with ``_orig_mod.``."""

    def __init__(self, model: Any, fullgraph: bool) -> None:
        super().__init__()
        vars(self).update(training=model.training, _compiled=Compiled(_call, fullgraph))
        compiled = vars(self)["_compiled"]
        compiled.__name__ = compiled._compiled._history.title = type(model).__name__
        self._modules["_orig_mod"] = model

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._orig_mod, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_modules", "_orig_mod"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return True

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":
            super().__setattr__(name, value)
        setattr(self._orig_mod, name, value)


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: Any = None,
    disable: bool = False,
) -> Any:
    """``nnfront.jit`` for torch code. XLA compiles once for each shape, in any ``mode``."""
    if options or mode not in _MODES or not isinstance(backend, str):
        raise NotImplementedError(
            f"{lacks('those options of torch.compile')} XLA is its one backend."
        )
    if model is None:
        return lambda model: compile(model, fullgraph=fullgraph, disable=disable)
    if disable:
        return model
    return (OptimizedModule if isinstance(model, nn.Module) else Compiled)(model, fullgraph)


def unchanged(target: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A decorator, with or without arguments."""
    return target if callable(target) else unchanged


class ScriptModule(Module):
    def __init__(self, optimize: bool = True) -> None:
        super().__init__()


_SCRIPT = "TorchScript is not run. Read a file's weights with legacy_compat.load."
_TYPES = {
    name: getattr(typing, name) for name in ("List", "Dict", "Tuple", "Optional", "Any", "Final")
}
_DECORATORS = """
    script trace script_method export ignore unused interface _overload _overload_method
    _script_if_tracing script_if_tracing
"""
jit = Namespace(
    "jit",
    _SCRIPT,
    **dict.fromkeys(_DECORATORS.split(), unchanged),
    ScriptModule=ScriptModule,
    Final=typing.Final,
    is_scripting=lambda: False,
    is_tracing=lambda: False,
    annotate=lambda the_type, the_value: the_value,
    Attribute=lambda value, type: value,
    annotations=Namespace(
        "jit.annotations", _SCRIPT, **_TYPES, Tensor=Tensor, BroadcastingList2=list
    ),
)
compiler = Namespace(
    "compiler",
    disable=unchanged,
    allow_in_graph=unchanged,
    is_compiling=lambda: False,
    reset=lambda: None,
)
