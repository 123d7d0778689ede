"""A running average of a model's weights."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import Device, cast_like, is_inexact
from .._cells import Cell
from .._module import Module
from .._ops import ops
from .._state.interrupts import HeldInterrupts
from ._group import counter


class AveragedModel(Module):
    """A frozen copy of ``model``, under ``module``, whose parameters are averages over training.

    The average is the mean of all updates, or with ``decay`` an exponential moving average, or
    whatever ``avg_fn(average, latest, n_averaged)`` returns. The first update copies. Buffers are
    copied from the model, unless ``use_buffers`` asks to average the floating-point ones too.

    >>> import nnfront as nn
    >>> weights = nn.ParameterList([nn.Parameter(0.0)])
    >>> average = AveragedModel(weights, decay=0.75)
    >>> for value in (4.0, 8.0):
    ...     _ = weights[0].fill_(value)
    ...     average.update_parameters(weights)
    >>> float(average.module[0])
    5.0
    """

    def __init__(
        self,
        model: Module,
        device: Device = None,
        avg_fn: Callable[[jax.Array, jax.Array, jax.Array], Any] | None = None,
        *,
        use_buffers: bool = False,
        decay: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise TypeError(f"AveragedModel needs an nn.Module, but got {type(model).__name__}.")
        if decay is not None and avg_fn is not None:
            raise ValueError("AveragedModel takes decay or avg_fn, but got both.")
        if decay is not None and not 0 <= decay <= 1:
            raise ValueError(f"AveragedModel's decay must be from 0 to 1, but got {decay}.")
        self.module = copy.deepcopy(model).requires_grad_(False)
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", counter(0, tuple(self.module.parameters())))
        self.avg_fn, self.use_buffers, self.decay = avg_fn, use_buffers, decay

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the averaged copy."""
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the present weights of ``model`` into the average."""
        cells, sources = _cells(self.module), _cells(model)
        _check_alike(cells, sources)
        old = {name: cell.detach() for name, cell in cells.items()}
        new = {name: cast_like(sources[name].detach(), like) for name, like in old.items()}
        wanted = cells if self.use_buffers else dict(self.module.named_parameters())
        averages = {name: old[name] for name in wanted if is_inexact(old[name])}
        count = self.n_averaged.value
        if self.avg_fn is None:
            share = None if self.decay is None else 1 - self.decay
            new |= _blend(averages, {name: new[name] for name in averages}, count, share)
        else:
            for name, average in averages.items():
                blended = cast_like(self.avg_fn(average, new[name], count), average)
                new[name] = jnp.where(count == 0, new[name], blended)
        with HeldInterrupts():
            for name, array in new.items():
                cells[name].data.set_data(array)
            self.n_averaged += 1

    def extra_repr(self) -> str:
        return "" if self.decay is None else f"decay={self.decay}"


def _cells(model: Module) -> dict[str, Cell]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _check_alike(cells: dict[str, Cell], sources: dict[str, Cell]) -> None:
    for name in cells | sources:
        shapes = [side[name].shape if name in side else "missing" for side in (cells, sources)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"AveragedModel.update_parameters: {name!r} is {shapes[0]} in the average, but "
                f"{shapes[1]} in the model. Pass the model that the average was made from."
            )


@jax.jit
def _blend(
    averages: dict[str, jax.Array], latest: dict[str, jax.Array], count: jax.Array, share: Any
) -> Any:
    """Moves each average by ``share`` of the way, or with None so that it stays the mean."""
    share = 1 / (count + 1) if share is None else share

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        wide = old.astype(ops.accumulation_dtype(old.dtype))
        return jnp.where(count == 0, new, (wide + share * (new - wide)).astype(old.dtype))

    return jax.tree.map(blend, averages, latest)
