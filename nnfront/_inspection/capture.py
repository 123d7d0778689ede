"""Collecting the activations of named layers, and their gradients."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax

from .._arrays.convert import detach, is_inexact
from .._arrays.writable import unwrap
from .._cells.hooks import RemovableHandle
from .._grad.differentiation import running_differentiations
from .._module.module import Module
from .._state.cell_kinds import HasSlot
from .._state.frames import thread
from .._state.stateful import Stateful, is_stateful


class capture(Stateful, Mapping[str, Any]):
    """A context that collects the outputs of a model's layers, eagerly or inside ``nn.jit``.

    It reads like a dict from each layer's dotted path to its latest output, during the block and
    after it.

    Args:
        model: The model to watch.
        names: The paths of the layers, such as ``"layer4.0.conv1"``. Without any, every layer below
            ``model`` is watched.
        grad: Whether the attribute ``grads`` collects the gradients of those outputs from
            ``nn.backward`` or ``nn.grad``. That works even in a frozen model.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    >>> with nn.capture(model, "0", grad=True) as seen:
    ...     loss = nn.backward(lambda: model(jnp.ones(3)).sum())
    >>> seen["0"].shape, seen.grads["0"].shape
    ((4,), (4,))
    """

    _lost_change = (
        "nn.capture cannot see a layer that runs inside {what}. Return the activation from the "
        "function, or use a hook with host=True."
    )

    def __init__(self, model: Module, *names: str, grad: bool = False) -> None:
        if not all(isinstance(name, str) for name in names):
            raise TypeError('capture takes paths one by one, as in capture(model, "a", "b.c").')
        layers = {name: model.get_submodule(name) for name in names}
        self._layers = layers or {name: layer for name, layer in model.named_modules() if name}
        self._wants_grads = grad
        self._handles: list[RemovableHandle] = []
        self._outputs: dict[str, Any] = {}
        self._grads: dict[str, Any] = {}

    def __enter__(self) -> Self:
        for name, layer in self._layers.items():
            self._handles.append(layer.register_forward_hook(functools.partial(self._record, name)))
        return self

    def __exit__(self, *exception: object) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _record(self, name: str, layer: Module, args: Any, output: Any) -> Any:
        leaves, structure = jax.tree.flatten(output, is_leaf=is_stateful)
        leaves = [unwrap(leaf) if thread.grad_enabled else detach(unwrap(leaf)) for leaf in leaves]
        # Assigned, not edited in place, so that a plain JAX transform refuses the write.
        self._outputs = {**self._outputs, name: jax.tree.unflatten(structure, leaves)}
        if self._wants_grads and any(isinstance(leaf, HasSlot) for leaf in leaves):
            raise NotImplementedError(
                f"nn.capture collects the gradients of JAX arrays, but {name!r} gives a "
                f"{type(leaves[0]).__name__}. Call its retain_grad() in a forward hook."
            )
        frames = running_differentiations() if self._wants_grads and thread.grad_enabled else ()
        if not frames:
            return None
        positions = [i for i, x in enumerate(leaves) if isinstance(x, jax.Array) and is_inexact(x)]
        self._grads = {key: grad for key, grad in self._grads.items() if key != name}

        count = len(leaves)

        def receive(grads: list[Any]) -> None:
            by_position = dict(zip(positions, grads, strict=True))
            tree = jax.tree.unflatten(structure, [by_position.get(i) for i in range(count)])
            self._grads = {**self._grads, name: tree}

        for frame in frames:
            tapped = frame.tap((id(self), name), [leaves[i] for i in positions], receive)
            for position, value in zip(positions, tapped, strict=True):
                leaves[position] = value
        output = jax.tree.unflatten(structure, leaves)
        self._outputs = {**self._outputs, name: output}
        return output

    @property
    def grads(self) -> dict[str, Any]:
        """The gradients of the outputs, by path, for the layers that a gradient has reached."""
        if not self._wants_grads:
            raise RuntimeError("Gradients are collected only by nn.capture(..., grad=True).")
        return self._grads

    def __getitem__(self, name: str) -> Any:
        if name not in self._outputs:
            raise KeyError(f"No output of {name!r} was captured; there are {list(self._outputs)}.")
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        return f"capture({self._outputs!r})"
