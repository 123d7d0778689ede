"""The schedulers that take the rate up and down, and the momentum the other way (Smith, 2017)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..._arrays.find_ops import ops
from .._texts import CYCLING, SCHEDULER
from ._base import FromScratch, function_state, load_function_state, require
from ._cosine import falling

PerGroup = float | Sequence[float]


class _Cycling(FromScratch):
    cycle_momentum: bool

    def _cycle(self, base_momentum: PerGroup, max_momentum: PerGroup, last_epoch: int) -> Any:
        """Checks that the momentum can be cycled, and returns its two lists of bounds."""
        defaults = self.optimizer.defaults
        if "momentum" not in defaults and "betas" not in defaults:
            raise ValueError(
                f"{type(self.optimizer).__name__} has no momentum or betas for "
                f"{type(self).__name__} to cycle. Pass cycle_momentum=False."
            )
        self.use_beta1 = "betas" in defaults
        least = self._per_group("base_momentum", base_momentum)
        most = self._per_group("max_momentum", max_momentum)
        for group, low, high in zip(self.optimizer.param_groups, least, most, strict=True):
            group.vary("betas" if self.use_beta1 else "momentum")
            if last_epoch == -1:
                group.update(max_momentum=high, base_momentum=low)
        return least, most

    def _set_momentum(self, group: Any, momentum: float) -> None:
        if self.use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum

    def _load(self, state: dict[str, Any]) -> None:
        if state["cycle_momentum"]:
            state = {"use_beta1": "betas" in self.optimizer.defaults, **state}
        super()._load(state)

    def _restore_rates(self) -> None:
        if self.last_epoch >= 0:
            self.get_lr()  # for the momentum
        super()._restore_rates()


@ops.documented(CYCLING, SCHEDULER)
class CyclicLR(_Cycling):
    """Take the learning rate from ``base_lr`` to ``max_lr`` and back, in cycles (Smith, 2017).

    It is meant to be stepped after each batch.

    Args:
        base_lr: The lowest rate, which replaces the optimizer's: one for all groups, or a list.
        step_size_up: How many steps the rate takes to rise.
        step_size_down: How many it takes to fall. By default, as many as to rise.
        mode: How the height of the peaks above ``base_lr`` changes. ``"triangular"`` keeps it,
            ``"triangular2"`` halves it with each cycle, and ``"exp_range"`` multiplies it by
            ``gamma`` with each step.
        gamma: The factor for ``mode="exp_range"``.
        scale_fn: A function that gives the height as a share of the full one, in place of ``mode``.
        scale_mode: What ``scale_fn`` is called with: the number of the cycle for ``"cycle"``, or
            that of the step for ``"iterations"``.
    """

    _ALWAYS_SAVED = ("base_lrs", "max_lrs", "total_size", "step_ratio", "cycle_momentum")

    def __init__(
        self,
        optimizer: Any,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: Literal["cycle", "iterations"] = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        modes, scale_modes = ("triangular", "triangular2", "exp_range"), ("cycle", "iterations")
        require(mode in modes or scale_fn, self, "mode", mode, f"one of {modes}")
        require(scale_mode in scale_modes, self, "scale_mode", scale_mode, f"one of {scale_modes}")
        base_lrs = self._per_group("base_lr", base_lr)
        self.max_lrs = self._per_group("max_lr", max_lr)
        down = step_size_up if step_size_down is None else step_size_down
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        own_scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode = scale_mode if scale_fn else own_scale_mode
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            bounds = self._cycle(base_momentum, max_momentum, last_epoch)
            self.base_momentums, self.max_momentums = bounds
        if last_epoch == -1:
            self._set_rates(base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """Return the height as a share of the full one, for the cycle or the step number ``x``."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return float(self.gamma**x)
        return float(0.5 ** (x - 1)) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        finished = math.floor(self.last_epoch / self.total_size)
        progress = self.last_epoch / self.total_size - finished
        is_rising = progress <= self.step_ratio and self.step_ratio > 0
        height = progress / self.step_ratio if is_rising else (1 - progress) / (1 - self.step_ratio)
        height *= self.scale_fn(finished + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            bounds = self.optimizer.param_groups, self.base_momentums, self.max_momentums
            for group, low, high in zip(*bounds, strict=False):
                self._set_momentum(group, high - (high - low) * height)
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * height for low, high in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the schedule.

        Of a ``scale_fn`` that is a callable object, the attributes are saved. A function is not
        saved, so pass it to the new scheduler again.
        """
        return {**super().state_dict(), "_scale_fn_custom": function_state(self._scale_fn_custom)}

    def _load(self, state: dict[str, Any]) -> None:
        load_function_state(self._scale_fn_custom, state.pop("_scale_fn_custom", None))
        super()._load(state)


def _phases(ends: Sequence[float]) -> list[dict[str, Any]]:
    """Each phase's last step, and the entries of a group between which it goes."""
    middle = ["initial_lr"] * (len(ends) - 2)
    rates = ["initial_lr", "max_lr", *middle, "min_lr"]
    momenta = ["max_momentum", "base_momentum", "max_momentum", "max_momentum"]
    return [
        {"end_step": end, "start_lr": rates[i], "end_lr": rates[i + 1]}
        | {"start_momentum": momenta[i], "end_momentum": momenta[i + 1]}
        for i, end in enumerate(ends)
    ]


@ops.documented(CYCLING, SCHEDULER)
class OneCycleLR(_Cycling):
    """Take the learning rate up to ``max_lr`` and then far down, once (Smith and Topin, 2017).

    It is meant to be stepped after each batch, and replaces the optimizer's own rate.

    Args:
        total_steps: The length of the schedule. Stepping more often than this is an error.
        epochs, steps_per_epoch: Without ``total_steps``, the length is the product of these two.
        pct_start: The share of the steps in which the rate rises, from 0 to 1.
        anneal_strategy: ``"cos"`` for half a cosine in each phase, or ``"linear"`` for a line.
        div_factor: The first rate is ``max_lr / div_factor``.
        final_div_factor: The last rate is the first one divided by this.
        three_phase: If True, the rate falls back to the first one as quickly as it rose, and goes
            on to the last one in a third phase.
    """

    _ALWAYS_SAVED = ("total_steps", "cycle_momentum")

    def __init__(
        self,
        optimizer: Any,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: dict[str, Any] = {"total_steps": total_steps}
        if total_steps is None:
            counts = {"epochs": epochs, "steps_per_epoch": steps_per_epoch}
        wanted = "an int above 0" + (", unless total_steps is given" if total_steps is None else "")
        for name, count in counts.items():
            require(isinstance(count, int) and count > 0, self, name, count, wanted)
        require(0 <= pct_start <= 1, self, "pct_start", pct_start, "from 0 to 1")
        is_known = anneal_strategy in ("cos", "linear")
        require(is_known, self, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self.total_steps = math.prod(counts.values())
        peak = float(pct_start * self.total_steps) - 1
        self._schedule_phases = _phases([peak, *[2 * peak] * three_phase, self.total_steps - 1])
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        peaks = self._per_group("max_lr", max_lr)
        if cycle_momentum:
            self._cycle(base_momentum, max_momentum, last_epoch)
        for group, rate in zip(optimizer.param_groups, peaks, strict=True):
            if last_epoch == -1:
                first = rate / div_factor
                group.update(initial_lr=first, max_lr=rate, min_lr=first / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, phases = self.last_epoch, self._schedule_phases
        if step > self.total_steps:
            raise ValueError(
                f"OneCycleLR was stepped {step} times, but its total_steps is {self.total_steps}."
            )
        index = sum(step > phase["end_step"] for phase in phases[:-1])
        phase, start = phases[index], phases[index - 1]["end_step"] if index else 0
        length = phase["end_step"] - start
        progress = (step - start) / length if length else 1
        left = falling(progress) if self._anneal_func_type == "cos" else 1 - progress

        def between(group: Any, kind: str) -> float:
            first, last = group[phase[f"start_{kind}"]], group[phase[f"end_{kind}"]]
            return float(last + (first - last) * left)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, between(group, "momentum"))
        return [between(group, "lr") for group in self.optimizer.param_groups]

    def _load(self, state: dict[str, Any]) -> None:
        if "step_size_up" in state:  # before torch 1.8
            up, down = state.pop("step_size_up"), state.pop("step_size_down")
            state["_schedule_phases"] = _phases([up, up + down])
        super()._load(state)
