"""Registering hooks, and running them on the host."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from .._arrays.writable import unwrap
from .._state.foreign import as_numpy
from .._state.frames import is_staging, running_in, thread
from .._state.stateful import ObservedDict, Stateful, is_stateful, require_writable
from .._state.values import is_host_array


class Hook(NamedTuple):
    """A registered function, with its options."""

    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class RemovableHandle(Stateful):
    """A handle that removes a hook: call ``remove``, or use it in a ``with`` statement."""

    def __init__(self, hooks: ObservedDict, key: int) -> None:
        self._hooks: ObservedDict | None = hooks
        self._key = key
        self._function = hooks[key].function

    def remove(self) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks and self._key in hooks and hooks[self._key].function == self._function:
            del hooks[self._key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    owner: Stateful,
    registry: str,
    function: Callable[..., Any],
    *,
    prepend: bool = False,
    host: bool = False,
    with_kwargs: bool = False,
    always_call: bool = False,
) -> RemovableHandle:
    if not callable(function):
        raise TypeError(f"A hook must be callable, but got {type(function).__name__}.")
    require_writable(owner, registry)
    hooks = getattr(owner, registry)
    # Keys are reused, so that adding a hook again restores a state that is already compiled.
    key = max(hooks, default=-1) + 1
    earlier = dict(hooks) if prepend else {}
    hooks[key] = Hook(HostHook(function) if host else function, with_kwargs, always_call)
    for moved in earlier:
        hooks[moved] = hooks.pop(moved)
    return RemovableHandle(hooks, key)


def can_order_callbacks(compiling: Any, arrays: Iterable[jax.Array]) -> bool:
    """JAX cannot order callbacks across devices."""
    if compiling is not None and compiling.on_mesh:
        return False
    return all(jax.typeof(array).sharding.mesh.empty for array in arrays)


class HostHook:
    """A hook with ``host=True``. It gets NumPy arrays each time that the computation runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> None:
        leaves, structure = jax.tree.flatten(args, is_leaf=is_stateful)
        leaves = [unwrap(leaf) for leaf in leaves]
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        others = [None if i in arrays else leaf for i, leaf in enumerate(leaves)]
        compiling = thread.frame.compiling if thread.frame else None
        errors = compiling.add_host_hook(others) if compiling else None

        def observe(values: dict[int, Any]) -> None:
            real = [np.asarray(values[i]) if i in values else x for i, x in enumerate(others)]
            try:
                self._run(jax.tree.unflatten(structure, real))
            except BaseException as error:
                if errors is None:
                    raise
                errors.append(error)

        traced = any(isinstance(x, jax.core.Tracer) for x in arrays.values())
        if compiling is None and not traced and not is_staging():
            observe(arrays)
            return
        jax.debug.callback(observe, arrays, ordered=can_order_callbacks(compiling, arrays.values()))

    def _run(self, args: tuple[Any, ...]) -> None:
        with running_in(None):
            result = self.function(*args)
        if result is not None:
            raise TypeError(
                f"A hook with host=True can only observe, but {self.function!r} returned "
                f"{type(result).__name__}. Return None, or register it without host=True."
            )


@jax.custom_jvp
def refuse_plain_gradient(value: jax.Array) -> jax.Array:
    return value


@refuse_plain_gradient.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise RuntimeError(
        "A Parameter has a gradient hook, which JAX's own differentiation would skip. "
        "Use nn.grad or nn.backward on the module, or remove the hook."
    )


def conjugated(gradients: Any) -> Any:
    """Takes gradients from JAX's convention to torch's, or back. Only complex ones differ."""

    def convert(leaf: Any) -> Any:
        is_complex = isinstance(leaf, jax.Array) and jax.numpy.iscomplexobj(leaf)
        return jax.lax.conj(unwrap(leaf)) if is_complex else leaf

    return jax.tree.map(convert, gradients)


def checked_replacement(new: Any, old: Any, what: str) -> Any:
    """The gradient that user code returned in place of ``old``, if it fits."""
    new = unwrap(new)
    if not hasattr(new, "shape") or new.shape != old.shape:
        got = f"shape {new.shape}" if hasattr(new, "shape") else type(new).__name__
        raise RuntimeError(f"{what} must return a gradient of shape {old.shape}, but gave {got}.")
    return jax.numpy.asarray(as_numpy(new) if is_host_array(new) else new, old.dtype)
