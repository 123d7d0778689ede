"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Device, as_array, cast_like, detach, full
from .._cell_base import unwrap
from .._optimizer import Key, Optimizer
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from .._state.stateful import Stateful, is_stateful, unwatched_attributes
from .._transforms.grad import backward
from .skipping import step_if

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")
_LARGEST = float(np.finfo(np.float32).max)


class GradScaler(Stateful):
    """Scales the loss up before the backward pass, and the gradients down before the step.

    A step with a gradient that is not finite is skipped, and the scale is multiplied by
    ``backoff_factor``. After ``growth_interval`` good steps in a row, it is multiplied by
    ``growth_factor``. With ``enabled=False``, the same code trains without scaling. A ``device``
    type such as ``"cuda"`` is met by following the gradients. On a mesh, a replicated sharding in
    its place saves the second step from compiling again.

    >>> import nnfront as nn
    >>> layer, scaler = nn.Linear(3, 1), GradScaler()
    >>> optimizer = nn.optim.SGD(layer.parameters(), lr=0.1)
    >>> with nn.autocast(jnp.float16):
    ...     loss = scaler.backward(lambda: layer(jnp.ones(3)).sum())
    >>> scaler.step(optimizer)  # skipped, as float16 cannot hold 65536
    >>> scaler.update()
    >>> scaler.get_scale()
    32768.0
    """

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
        self._has_scaled = False
        self._begin_iteration()

    def _begin_iteration(self) -> None:
        self._unscaled: tuple[Optimizer, ...] = ()
        # For each of those, whether all its gradients were finite.
        self._finite: tuple[jax.Array, ...] = ()
        self._stepped: tuple[Optimizer, ...] = ()

    def is_enabled(self) -> bool:
        """Whether the scaler scales."""
        return self._enabled

    def _scale_for_loss(self) -> jax.Array:
        # Set past the transforms, some of which refuse an assignment. It is then read, so that
        # nn.jit traces again for a new scaler, and sets it there too.
        unwatched_attributes(self)["_has_scaled"] = True
        _ = self._has_scaled
        scale: jax.Array = self._scale.read()
        return scale

    def get_scale(self) -> Any:
        """The scale as a float, which waits for the device, or as an array in a compiled step."""
        if not self._enabled:
            return 1.0
        scale = self._scale_for_loss()
        return scale if isinstance(scale, jax.core.Tracer) else float(scale)

    def scale(self, outputs: Any) -> Any:
        """An array, or each array in a list or tuple, times the scale, in float32 at least."""
        if not self._enabled:
            return outputs
        scale = self._scale_for_loss()
        return jax.tree.map(lambda x: as_array(x) * scale, outputs, is_leaf=is_stateful)

    def backward(
        self, fn: Callable[..., Any], /, *args: Any, has_aux: bool = False, **kwargs: Any
    ) -> Any:
        """``nn.backward`` with scaled gradients. It returns what ``fn`` did, unscaled."""
        if not self._enabled or not callable(fn):
            return backward(fn, *args, has_aux=has_aux, **kwargs)

        @functools.wraps(fn, updated=())
        def scaled(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            result = unwrap(fn(*args, **kwargs))
            loss = result[0] if has_aux and isinstance(result, (tuple, list)) else result
            return self.scale(loss), result

        return backward(scaled, *args, has_aux=True, **kwargs)[1]

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, so that they can be clipped."""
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
        if not self._has_scaled:
            raise RuntimeError(
                f"GradScaler.{where}: no loss has been scaled, so the gradients would become too "
                "small. Call scaler.backward(loss_fn, ...) in place of nn.backward."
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
        """Unscale, unless ``unscale_`` has, and take the step if every gradient is finite.

        A skipped step changes no parameter, no optimizer state and no step count. ``grads``, which
        are scaled, and ``extra`` are those of ``optimizer.step``.
        """
        if self._enabled:
            grads = self._prepare_step(optimizer, grads, extra)
        step = functools.partial(optimizer.step, *([] if grads is None else [grads]), **extra)
        if self._enabled:
            step_if(self._finite[self._unscaled.index(optimizer)], step)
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
        """End the iteration, after all its steps: adjust the scale, or set ``new_scale``."""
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
        """Python numbers under torch's names. Empty if the scaler is disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": float(self._scale.read()),
            **dict(zip(_SETTINGS, self._settings, strict=True)),
            "_growth_tracker": int(self._good_steps.read()),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what this class or torch's has saved. A disabled scaler loads nothing."""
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
