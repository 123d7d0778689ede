"""The module calls in progress: their paths, which name JAX's scopes, and who observes them."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax

from .._checks.evaluation import LayerScope
from .._state import invalidation
from .._state.stateful import is_stateful, raw_attributes
from .base import ModuleBase

Forward = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Inspector(Protocol):
    """What ``nn.summary`` and ``nn.detect_anomaly`` put around each module call."""

    def run(
        self, call: ModuleCall, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Stands in for ``forward(args, kwargs)``, which runs the module and its hooks."""

    def see_loss(self, loss: Any) -> None:
        """Is shown what is about to be differentiated."""

    def see_gradients(self, gradients: list[jax.Array]) -> None:
        """Is shown the gradients of the parameters that it has no check of its own for."""


# Part of the key of every trace, ours and JAX's, so none is reused under another inspector.
inspector = jax.make_user_context(None)


class _Thread(threading.local):
    call: ModuleCall | None = None
    # The model last searched for a layer that one of its methods called, and its paths.
    searched: tuple[Callable[[], object], object, dict[int, str]] = (lambda: None, None, {})


_thread = _Thread()


class ModuleCall:
    """One call of ``module``, at ``path`` in the outermost model, whose class is named ``root``."""

    def __init__(self, module: ModuleBase, parent: ModuleCall | None) -> None:
        self.module, self.parent = module, parent
        self.root, self.path = _place_below(parent, module) if parent else _place_alone(module)

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        return _paths_below(self.module)

    @property
    def label(self) -> str:
        return printable(join(self.root, self.path))


def run_named(
    module: ModuleBase, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Runs a module in a scope named by its path, and shows it to the inspector."""
    call, current = ModuleCall(module, _thread.call), inspector.value
    scope = LayerScope(printable(call.path) if call.parent else call.label)
    scope.note = f"  in {call.label}: {type(module).__name__}"
    try:
        _thread.call = call
        with jax.named_scope(scope):
            return current.run(call, forward, args, kwargs) if current else forward(args, kwargs)
    finally:
        _thread.call = call.parent


def printable(name: str) -> str:
    """Names can come from a file, so control characters are shown escaped."""
    return name if name.isprintable() else ascii(name)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _paths_below(top: ModuleBase) -> dict[int, str]:
    """The shortest path to each module, by id. Read unseen, so that it adds no guard to a trace."""
    paths, queue = {id(top): ""}, deque([top])
    while queue:
        module = queue.popleft()
        for name, child in raw_attributes(module).get("_modules", {}).items():
            if child is not None and id(child) not in paths:
                paths[id(child)] = join(paths[id(module)], name)
                queue.append(child)
    return paths


def _place_below(parent: ModuleCall, module: ModuleBase) -> tuple[str, str]:
    outer: ModuleCall | None = parent
    while outer is not None:
        if id(module) in outer.paths:
            return outer.root, join(outer.path, outer.paths[id(module)])
        outer = outer.parent
    return parent.root, join(parent.path, f"<{type(module).__name__}>")


def _place_alone(module: ModuleBase) -> tuple[str, str]:
    """No module is being called, but a method of one may be running, as in ``vae.decode(z)``."""
    for owner in reversed(list(_running_receivers())):
        if owner is module:
            break
        model, version, paths = _thread.searched
        if model() is not owner or version is not invalidation.version:
            version, paths = invalidation.version, _paths_below(owner)
            invalidation.start_relying()
            _thread.searched = weakref.ref(owner), version, paths
        if id(module) in paths:
            return type(owner).__name__, paths[id(module)]
    return type(module).__name__, ""


def _running_receivers() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            receiver = frame.f_locals.get("self")
            if is_stateful(receiver):
                yield receiver
        frame = frame.f_back
