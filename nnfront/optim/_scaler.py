"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping
from types import CellType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import Device, as_array, cast_like, detach, full
from .._arrays.writable import unwrap
from .._cells.moving import follow_moves
from .._grad.differentiation import Differentiation
from .._grad.grad import backward
from .._jit.tracing import Tracing
from .._state.frames import can_write, enclosing_frames
from .._state.interrupts import HeldInterrupts
from .._state.ownership import is_concrete
from .._state.slot import Slot
from .._state.stateful import Stateful, is_stateful, origin_of, raw_attributes
from .._tracing.reassignment import as_writes
from .._tracing.staging import RecordingFrame
from ._base import Key
from ._optimizer import Optimizer

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")
_LARGEST = float(np.finfo(np.float32).max)


class GradScaler(Stateful):
    """Scale the loss up in float16 training, so that small gradients do not round to zero.

    In each iteration call ``scaler.backward(loss_fn, ...)``, ``scaler.step(optimizer)`` and
    ``scaler.update()``. The scale is divided out of the gradients before the step, and a step with
    a gradient that is not finite is skipped. All of this works inside ``nn.jit``.

    Args:
        device: With a name such as ``"cuda"``, the scale follows the gradients to whichever device
            they are on. A ``jax.Device`` or a sharding puts it there from the start. On a mesh, a
            replicated sharding saves the second step from compiling again.
        init_scale: The first scale.
        growth_factor: What the scale is multiplied by after ``growth_interval`` good steps in a
            row. It must be above 1.
        backoff_factor: What the scale is multiplied by after a skipped step, between 0 and 1.
        growth_interval: How many good steps in a row make the scale grow.
        enabled: With False, the same code trains without scaling.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layer, scaler = nn.Linear(3, 1), nn.GradScaler()
    >>> optimizer = nn.optim.SGD(layer.parameters(), lr=0.1)
    >>> with nn.autocast(jnp.float16):
    ...     loss = scaler.backward(lambda: layer(jnp.ones(3)).sum())
    >>> scaler.step(optimizer)  # skipped, as float16 cannot hold 65536
    >>> scaler.update()
    >>> scaler.get_scale()
    32768.0
    """

    # Whether it has scaled inside a transform whose later calls cannot set `_has_scaled`.
    _scales_unseen = False

    _finite: tuple[jax.Array, ...]

    def __init__(
        self,
        device: Device = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not isinstance(device, (str, jax.Device, jax.sharding.Sharding)):
            raise TypeError(
                f"GradScaler's first argument is a device such as 'cuda', but got {device!r}. "
                "Pass init_scale and the others by name."
            )
        self._enabled = bool(enabled)
        self._settings = _checked_settings(growth_factor, backoff_factor, growth_interval)
        placement = None if isinstance(device, str) else device
        self._scale = Slot(full((), _checked_scale(init_scale), placement))
        self._good_steps = Slot(full((), 0, placement, jnp.int32))
        self._begin_iteration()
        follow_moves(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        follow_moves(self)

    def _leave(self, places: Collection[frozenset[Any]]) -> None:
        def untied(array: Any) -> Any:
            is_tied = is_concrete(array) and array.committed and not array.is_deleted()
            if not is_tied or frozenset(array.sharding.device_set) not in places:
                return array
            with jax.set_mesh(None):
                return jax.device_put(np.asarray(array))

        for slot in (self._scale, self._good_steps):
            if (array := untied(slot.peek())) is not slot.peek():
                slot.write(array)
        if self._finite:
            self._finite = tuple(map(untied, self._finite))

    def _begin_iteration(self) -> None:
        self._has_scaled = False
        self._unscaled: tuple[Optimizer, ...] = ()
        # For each of those, whether all its gradients were finite.
        self._finite = ()
        self._stepped: tuple[Optimizer, ...] = ()

    def is_enabled(self) -> bool:
        """Whether the scaler scales."""
        return self._enabled

    def _note_scaling(self) -> None:
        carry_assignments = (isinstance(x, (Tracing, Differentiation)) for x in enclosing_frames())
        if can_write(origin_of(self)) and all(carry_assignments):
            self._has_scaled = True
            return
        # Set past the transforms, which refuse an assignment. It is then read, so that nn.jit
        # traces again for a new scaler, and sets it there too.
        raw_attributes(self)["_scales_unseen"] = True
        _ = self._scales_unseen

    def get_scale(self) -> Any:
        """Return the scale: a float, which waits for the device, or in a compiled step an array."""
        if not self._enabled:
            return 1.0
        scale = self._scale.read()
        return scale if isinstance(scale, jax.core.Tracer) else float(scale)

    def scale(self, outputs: Any) -> Any:
        """Multiply a loss by the scale. The result is float32, or wider if the loss is.

        Args:
            outputs: An array, or a list or tuple of arrays, each of which is scaled.
        """
        if not self._enabled:
            return outputs
        self._note_scaling()
        scale = self._scale.read()
        return jax.tree.map(lambda x: as_array(x) * scale, outputs, is_leaf=is_stateful)

    def backward(
        self, fn: Callable[..., Any], /, *args: Any, has_aux: bool = False, **kwargs: Any
    ) -> Any:
        """Do what ``nn.backward`` does, with scaled gradients. Return ``fn``'s result, unscaled.

        Args:
            fn: The function that runs the forward pass and returns the loss.
            args: Its positional arguments.
            has_aux: Whether ``fn`` returns a pair ``(loss, anything)``.
            kwargs: Its keyword arguments, and ``wrt`` and ``gradient`` as in ``nn.backward``.
        """
        if not self._enabled or not callable(fn):
            return backward(fn, *args, has_aux=has_aux, **kwargs)

        @functools.wraps(fn, updated=())
        def scaled(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            result = unwrap(fn(*args, **kwargs))
            loss = result[0] if has_aux and isinstance(result, (tuple, list)) else result
            return self.scale(loss), result

        return backward(scaled, *args, has_aux=True, **kwargs)[1]

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale ahead of ``step``, so that they can be clipped.

        Args:
            optimizer: The optimizer whose parameters' gradients are divided. This can be done once
                for each optimizer between two calls of ``update``.
        """
        if not self._enabled:
            return
        with HeldInterrupts():
            for key, grad in self._unscale("unscale_", optimizer, None).items():
                optimizer._parameters[key].grad = grad

    def _unscale(
        self, where: str, optimizer: Optimizer, grads: Mapping[str, Any] | None
    ) -> dict[Key, jax.Array]:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"GradScaler.{where} takes an optimizer from nn.optim, or nn.Optimizer(model, tx), "
                f"but got {type(optimizer).__name__}."
            )
        if optimizer in self._unscaled:
            raise RuntimeError(
                f"GradScaler.{where}: this optimizer's gradients have been unscaled already. Call "
                "scaler.update() at the end of each iteration."
            )
        scaled = optimizer._gradients(grads)
        if not (self._has_scaled or self._scales_unseen):
            raise RuntimeError(
                f"GradScaler.{where}: no loss has been scaled in this iteration, so the gradients "
                "would become too small. Call scaler.backward(loss_fn, ...) in place of "
                "nn.backward. To scale by hand, use scaler.scale(loss), not get_scale()."
            )
        if narrow := [key for key, grad in scaled.items() if grad.dtype == jnp.float16]:
            raise ValueError(
                f"GradScaler.{where}: the gradient of parameter {narrow[0]!r} is float16, and "
                "would round to zero. Keep the model in float32, and run it under nn.autocast."
            )
        unscaled: dict[Key, jax.Array]
        unscaled, finite = _divide(scaled, self._scale.read())
        self._unscaled += (optimizer,)
        self._finite += (finite,)
        return unscaled

    def step(
        self, optimizer: Optimizer, grads: Mapping[str, Any] | None = None, **extra: Any
    ) -> None:
        """Unscale the gradients, unless ``unscale_`` has, and take the step if all are finite.

        A skipped step changes no parameter, no optimizer state and no step count.

        Args:
            optimizer: The optimizer to step.
            grads: The dict that ``nn.grad`` returned for a scaled loss, to be used in place of
                ``.grad``.
            extra: Further keywords for ``optimizer.step``. A closure is refused.
        """
        if self._enabled:
            grads = self._prepare_step(optimizer, grads, extra)
        args = () if grads is None else (grads,)
        step = functools.partial(optimizer.step, *args, **extra)
        if self._enabled:
            _step_if(self._finite[self._unscaled.index(optimizer)], step)
            self._stepped += (optimizer,)
        else:
            step()

    def _prepare_step(self, optimizer: Optimizer, grads: Any, extra: dict[str, Any]) -> Any:
        if callable(grads) or "closure" in extra:
            raise TypeError("GradScaler.step takes no closure. Call scaler.backward before it.")
        if optimizer in self._stepped:
            raise RuntimeError(
                "GradScaler.step has been called for this optimizer already. Call scaler.update() "
                "at the end of each iteration."
            )
        if grads is not None:
            return self._unscale("step", optimizer, grads)
        if optimizer not in self._unscaled:
            self.unscale_(optimizer)
        return None

    def update(self, new_scale: Any = None) -> None:
        """End the iteration, after the steps of all its optimizers, and adjust the scale.

        Args:
            new_scale: A positive number to set the scale to, in place of the usual adjustment.
        """
        if not self._enabled:
            return
        scale, good_steps = self._scale.read(), self._good_steps.read()
        if new_scale is not None:
            scale = cast_like(_checked_scale(new_scale), scale)
        elif self._finite:
            scale, good_steps = _adjust(scale, good_steps, self._finite, *self._settings)
        else:
            raise RuntimeError("GradScaler.update: call scaler.step(optimizer) before each update.")
        with HeldInterrupts():
            self._scale.write(scale, "The update of a GradScaler")
            self._good_steps.write(good_steps)
            self._begin_iteration()

    def state_dict(self) -> dict[str, Any]:
        """Return the scale and the settings under torch's names, or ``{}`` if disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": float(self._scale.read()),
            **dict(zip(_SETTINGS, self._settings, strict=True)),
            "_growth_tracker": int(self._good_steps.read()),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. A disabled scaler loads nothing.

        Args:
            state_dict: What ``state_dict`` returned, in this class or in torch's ``GradScaler``.
        """
        if not self._enabled:
            return
        if missing := [name for name in self.state_dict() if name not in state_dict]:
            raise ValueError(
                f"Cannot load this state into a GradScaler: it lacks {missing}. A disabled scaler "
                "saves an empty state, which can be left out."
            )
        settings = _checked_settings(*(state_dict[name] for name in _SETTINGS))
        scale = cast_like(_checked_scale(state_dict["scale"]), self._scale.peek())
        good_steps = cast_like(int(state_dict["_growth_tracker"]), self._good_steps.peek())
        with HeldInterrupts():
            self._settings = settings
            self._scale.write(scale)
            self._good_steps.write(good_steps)

    def __repr__(self) -> str:
        return f"GradScaler(scale={self._scale.peek()}, enabled={self._enabled})"


def _checked_settings(growth: Any, backoff: Any, interval: Any) -> tuple[float, float, int]:
    if not (1 < growth < math.inf and 0 < backoff < 1):
        raise ValueError(
            "GradScaler needs a growth_factor above 1 and a backoff_factor between 0 and 1, but "
            f"got {growth} and {backoff}."
        )
    if not (1 <= interval < 2**31 and interval == int(interval)):
        raise ValueError(
            f"GradScaler's growth_interval must be a whole number from 1 to {2**31 - 1}, but got "
            f"{interval}."
        )
    return float(growth), float(backoff), int(interval)


def _checked_scale(scale: Any) -> Any:
    scale = unwrap(scale)
    if np.size(scale) == 1 and isinstance(scale, jax.core.Tracer):
        return detach(scale).reshape(())
    if np.size(scale) != 1 or not 0 < np.asarray(scale).item() <= _LARGEST:
        raise ValueError(f"A GradScaler's scale must be one positive number, but got {scale}.")
    return np.asarray(scale).item()


@jax.jit
def _divide(grads: dict[Key, jax.Array], scale: jax.Array) -> tuple[Any, jax.Array]:
    """The unscaled gradients, and whether all of them are finite."""
    unscaled = {key: (grad / scale).astype(grad.dtype) for key, grad in grads.items()}
    return unscaled, jnp.stack([jnp.isfinite(grad).all() for grad in unscaled.values()]).all()


@jax.jit
def _adjust(
    scale: jax.Array,
    good_steps: jax.Array,
    finite: tuple[jax.Array, ...],
    growth: float,
    backoff: float,
    interval: int,
) -> tuple[jax.Array, jax.Array]:
    is_good = jnp.stack(finite).all()
    is_due = good_steps + 1 >= interval
    grown = jnp.where(is_due & jnp.isfinite(scale * growth), scale * growth, scale)
    # A scale that reached zero could never grow again.
    shrunk = jnp.maximum(scale * backoff, np.finfo(np.float32).tiny)
    return jnp.where(is_good, grown, shrunk), jnp.where(is_good & ~is_due, good_steps + 1, 0)


def _step_if(condition: jax.Array, step: Callable[[], object]) -> None:
    """Call ``step``, or leave all state as it is."""
    if not isinstance(condition, jax.core.Tracer):
        if condition:
            step()
        return
    # It holds back every write, so a subclass's own state is covered like the optimizer's.
    frame = RecordingFrame()
    with frame.active():
        step()
    reassigned = as_writes(frame)
    # Not closure variables: some of optax's schedules assign to theirs.
    changed = [e.label for e in frame.recorder.journal.changes() if type(e.owner) is not CellType]
    if changed:
        raise RuntimeError(
            f"GradScaler.step: the optimizer's step assigns {changed[0]}, which a compiled step "
            "cannot leave out when a gradient is not finite. Keep that state in an nn.Buffer, and "
            "write to it in place."
        )
    # Chosen element by element, which XLA fuses into the update and does in place.
    for slot, new in frame.written.items():
        if new is not None:
            old = slot.read()
            # Only a running average starts out as None, which stands for zeros.
            frame.written[slot] = jnp.where(
                condition, new, jnp.zeros_like(new) if old is None else old
            )
    assigned = [(name, frame.written.pop(slot)) for slot, name in reassigned.items()]
    frame.commit([], {})
    for name, array in assigned:
        name.assign(array)
