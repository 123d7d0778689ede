"""A running average of a model's weights."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.convert import Device, as_array, cast_like, is_inexact, resolve_device
from .._arrays.find_ops import ops
from .._arrays.placement import place
from .._cells.cells import Buffer, Cell
from .._grad.no_grad import no_grad
from .._layers.batch_norm import _BatchNorm
from .._module.module import Module
from .._state.interrupts import HeldInterrupts
from ._group import counter


class AveragedModel(Module):
    """A frozen copy of a model, whose parameters are averages over the course of training.

    Call ``update_parameters(model)`` whenever the present weights should count, for example after
    each step. The first update copies them. The copy is the attribute ``module``, and calling this
    module calls it. By default the average is the mean of all updates. At most one of ``decay``,
    ``avg_fn`` and ``multi_avg_fn`` may be given to change that.

    Args:
        model: The model to copy.
        device: Where the copy is kept. By default it is where the model is.
        avg_fn: A function ``avg_fn(average, latest, n_averaged)`` that returns the new average of
            one parameter. ``n_averaged`` is the number of earlier updates.
        multi_avg_fn: A function like ``avg_fn`` that gets a list of all averages and a list of all
            latest values, and updates the averages in place.
        use_buffers: Whether floating-point buffers, such as BatchNorm's statistics, are averaged
            too. All other buffers are copied from the model at each update.
        decay: Makes it an exponential moving average:
            ``average = decay * average + (1 - decay) * latest``.

    Call args:
        args, kwargs: The arguments of the model.

    >>> import nnfront as nn
    >>> weights = nn.ParameterList([nn.Parameter(0.0)])
    >>> average = nn.optim.AveragedModel(weights, decay=0.75)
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
        multi_avg_fn: Callable[[list[Any], list[jax.Array], jax.Array], Any] | None = None,
        use_buffers: bool = False,
        *,
        decay: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise TypeError(f"AveragedModel needs an nn.Module, but got {type(model).__name__}.")
        if [avg_fn, multi_avg_fn, decay].count(None) < 2:
            raise ValueError("AveragedModel takes one of decay, avg_fn and multi_avg_fn, not both.")
        if decay is not None:
            _check_decay(decay)
        self.module = copy.deepcopy(model).requires_grad_(False)
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", counter(0, tuple(self.module.parameters())))
        self.avg_fn, self.multi_avg_fn = avg_fn, multi_avg_fn
        self.use_buffers, self.decay = use_buffers, decay

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the averaged copy."""
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the present weights of ``model``, the one being trained, into the average."""
        cells, sources = _cells(self.module), _cells(model)
        _check_alike(cells, sources)
        old = {name: cell.detach() for name, cell in cells.items()}
        new = {name: cast_like(sources[name].detach(), like) for name, like in old.items()}
        wanted = cells if self.use_buffers else dict(self.module.named_parameters())
        averages = {name: old[name] for name in wanted if is_inexact(old[name])}
        count = self.n_averaged.value
        if self.multi_avg_fn is not None:
            copies = [Buffer(average) for average in averages.values()]
            self.multi_avg_fn(copies, [new[name] for name in averages], count)
            for name, updated in zip(averages, copies, strict=True):
                new[name] = jnp.where(count == 0, new[name], updated.value)
        elif self.avg_fn is None:
            share = None if self.decay is None else 1 - self.decay
            new |= _blend_all(
                averages, {name: new[name] for name in averages}, count, share, count == 0
            )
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
    return dict([*model.named_parameters(), *model.named_buffers()])


def _check_alike(cells: dict[str, Cell], sources: dict[str, Cell]) -> None:
    for name in cells | sources:
        shapes = [side[name].shape if name in side else "missing" for side in (cells, sources)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"AveragedModel.update_parameters: {name!r} is {shapes[0]} in the average, but "
                f"{shapes[1]} in the model. Pass the model that the average was made from."
            )


@jax.jit
def _blend_all(
    averages: dict[Any, jax.Array],
    latest: dict[Any, jax.Array],
    count: jax.Array,
    share: Any,
    is_first: Any = False,
) -> Any:
    """Moves each average by ``share`` of the way, or with None so that it stays the mean."""
    share = 1 / (count + 1) if share is None else share

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        wide = ops.widen(old)
        return jnp.where(is_first, new, (wide + share * (new - wide)).astype(old.dtype))

    return jax.tree.map(blend, averages, latest)


def _check_decay(decay: float) -> None:
    if not 0 <= decay <= 1:
        raise ValueError(f"An average's decay must be from 0 to 1, but got {decay}.")


def _blend_one(share: float | None, average: Any, latest: Any, count: Any) -> Any:
    average = as_array(average)
    return average + (1 / (count + 1) if share is None else share) * (latest - average)


def _blend_each(share: float | None, averages: list[Any], latest: list[Any], count: Any) -> None:
    arrays = ({i: as_array(x) for i, x in enumerate(side)} for side in (averages, latest))
    for index, blended in _blend_all(*arrays, as_array(count), share).items():
        averages[index].copy_(blended)


def get_swa_avg_fn() -> Callable[..., Any]:
    """Return an ``avg_fn`` for ``AveragedModel`` that keeps the mean of all updates."""
    return partial(_blend_one, None)


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Any]:
    """Return an ``avg_fn`` for ``AveragedModel`` that keeps an exponential moving average.

    Args:
        decay: The share of the old average that each update keeps, from 0 to 1.
    """
    _check_decay(decay)
    return partial(_blend_one, 1 - decay)


def get_swa_multi_avg_fn() -> Callable[..., Any]:
    """Return a ``multi_avg_fn`` for ``AveragedModel`` that keeps the mean of all updates."""
    return partial(_blend_each, None)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., Any]:
    """Return a ``multi_avg_fn`` for ``AveragedModel`` that keeps an exponential moving average.

    Args:
        decay: The share of the old average that each update keeps, from 0 to 1.
    """
    _check_decay(decay)
    return partial(_blend_each, 1 - decay)


def update_bn(loader: Iterable[Any], model: Module, device: Device = None) -> None:
    """Work out the running statistics of a model's BatchNorm layers afresh, from one pass of data.

    Averaged weights give other activations than any of the models that went into them, so call this
    on an ``AveragedModel`` before evaluating it. The statistics become plain means over the
    batches. Each layer's mode and momentum are put back afterwards.

    Args:
        loader: An iterable of batches. Of a list or a tuple, the first item is the model's input.
        model: The model whose statistics are replaced.
        device: Where each input is moved before the model is called. By default it is not moved.
    """
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    modes = {layer: layer.training for layer in model.modules()}
    try:
        model.train()
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            with no_grad():
                model(input if device is None else place(as_array(input), resolve_device(device)))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        for module, training in modes.items():
            module.training = training
