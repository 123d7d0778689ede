"""What every scheduler shares: stepping and resuming. Its attributes are torch's saved state."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, ClassVar

from ..._arrays.find_ops import ops
from ..._state.frames import is_eager
from .._entries import Entries
from .._resuming import Resume, resumes
from .._texts import SCHEDULER
from .._with_groups import WithGroups

# What an older torch saved that is no state: references, and functions that come from arguments.
_LEFT_OUT = ("optimizer", "verbose", "is_better", "scale_fn", "_scale_fn_ref", "anneal_func")


@ops.documented(SCHEDULER)
class LRScheduler:
    """The base of the learning rate schedulers.

    A subclass defines ``get_lr``, which returns a rate for each group. It can read the present
    epoch in ``self.last_epoch``, and the groups' initial rates in ``self.base_lrs``.

    >>> import nnfront as nn
    >>> class Inverse(nn.optim.lr_scheduler.LRScheduler):
    ...     def get_lr(self):
    ...         return [lr / (1 + self.last_epoch) for lr in self.base_lrs]
    >>> scheduler = Inverse(nn.optim.SGD(nn.Linear(2, 2), lr=0.5))
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    # The entries that every torch has saved for this kind of scheduler.
    _ALWAYS_SAVED: ClassVar[tuple[str, ...]] = ("base_lrs",)
    _is_initial = False
    _get_lr_called_within_step = False

    optimizer: Any
    last_epoch: Any
    _last_lr: list[float]

    def __init__(self, optimizer: Any, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(
                    f"To start at last_epoch={last_epoch}, group {index} needs an 'initial_lr'. "
                    "Load the optimizer's state first, or set that entry."
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Any) -> None:
        """Call it before anything in the optimizer is changed."""
        name = type(self).__name__
        self._require_eager("made")
        if not isinstance(optimizer, WithGroups) or not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"{name} needs an optimizer from nn.optim, but got {type(optimizer).__name__}. "
                "Give an optax transformation a schedule of its own instead."
            )
        if not all(isinstance(group, Entries) for group in optimizer.param_groups):
            raise TypeError(
                f"{name} cannot work on groups that are plain dicts. Pass them to "
                "Optimizer.__init__ or add_param_group, and do not assign them to param_groups."
            )
        if any(group.schedule() is not None for group in optimizer.param_groups):
            raise ValueError(
                f"{name} would replace the optax schedule that is this optimizer's lr. Use one of "
                "the two."
            )
        self.optimizer = optimizer
        if (resume := self._resume()) and resume.loaded is None:
            resume.loaded = self._group_settings()

    def _resume(self) -> Resume | None:
        return resumes.get(self.optimizer.param_groups[0])

    def _group_settings(self) -> list[dict[str, Any]]:
        return [group.settings() for group in self.optimizer.param_groups]

    def _require_eager(self, done: str) -> None:
        if not is_eager():
            raise RuntimeError(
                f"{type(self).__name__} runs in Python, so it cannot be {done} inside nn.jit or "
                "another transform. Call scheduler.step() after the compiled step, which compiles "
                "nothing. Inside, optimizer.param_groups[0]['lr'] is the current rate."
            )

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        if not isinstance(value, (list, tuple)):
            return [plain(value)] * count
        if len(value) != count:
            raise ValueError(
                f"{type(self).__name__} needs one {name} for each of the optimizer's {count} "
                f"groups, but got {len(value)}."
            )
        return [plain(item) for item in value]

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        groups, rates = self.optimizer.param_groups, list(rates)
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} has rates for {len(rates)} groups, but the optimizer now "
                f"has {len(groups)}. Make the scheduler after the last add_param_group."
            )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = [float(rate) for rate in rates]

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        # Set aside, as this step is not the first of training, also for any schedulers inside.
        resume = resumes.pop(self.optimizer.param_groups[0], None)
        try:
            self.step()
        finally:
            self._is_initial = False
            if resume is not None:
                resumes[self.optimizer.param_groups[0]] = resume
                resume.started = self._group_settings()

    def _start_over(self) -> None:
        self.last_epoch = -1
        self._initial_step()

    def _begin_step(self, epoch: Any = None) -> None:
        self._require_eager("stepped")
        resume = resumes.pop(self.optimizer.param_groups[0], None)
        if resume and resume.awaits_scheduler and epoch is None and self._has_restarted(resume):
            warnings.warn(
                f"The optimizer was loaded from the middle of a schedule, but "
                f"{type(self).__name__} starts from the beginning. To resume it, call "
                "scheduler.load_state_dict too.",
                stacklevel=3,
            )

    def _has_restarted(self, resume: Resume) -> bool:
        return bool(self.last_epoch <= 0)

    def step(self, epoch: int | None = None) -> None:
        """Set the rates for the next epoch. Call it after the optimizer's step, outside ``nn.jit``.

        Args:
            epoch: The epoch to jump to, in place of the next one.
        """
        self._begin_step(epoch)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._apply(closed_form or self.get_lr)

    def _apply(self, get_rates: Callable[[], list[float]]) -> None:
        self._get_lr_called_within_step = True
        try:
            self._set_rates(get_rates())
        finally:
            self._get_lr_called_within_step = False

    def get_lr(self) -> list[float]:
        """Work out the rates that ``step`` is to set. To log the rates, use ``get_last_lr``."""
        raise NotImplementedError(f"{type(self).__name__} does not work out rates with get_lr.")

    def _warn_outside_step(self) -> None:
        """For a ``get_lr`` that builds on the current rates, and so would be a step ahead."""
        if not self._get_lr_called_within_step:
            warnings.warn("For the current rates, use get_last_lr(), not get_lr().", stacklevel=3)

    def get_last_lr(self) -> list[float]:
        """Return a list of the rates that this scheduler last gave to the groups."""
        self._require_eager("read")
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of all attributes but the optimizer, as torch saves them.

        A scheduler among them, as in a wrapper for a warm-up, is saved as its own ``state_dict``.
        """
        return {name: _saved(value) for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue the schedule from a saved state.

        The optimizer's own state may be loaded before or after. If it is not loaded at all, the
        optimizer gets the saved rates.

        Args:
            state_dict: What ``state_dict`` returned, in this class or in the class of the same name
                in any version of torch.
        """
        self._require_eager("loaded")
        self._check(state_dict)
        inner = list(self._inner_states(state_dict))
        for _, scheduler, saved in inner:
            scheduler.load_state_dict(saved)
        left_out = {*_LEFT_OUT, *(name for name, _, _ in inner)}
        self._load({k: plain(v) for k, v in state_dict.items() if k not in left_out})
        if (resume := self._resume()) is None:
            self._restore_rates()
            return
        resume.awaits_scheduler = False
        # A scheduler that was made after the optimizer's loading has set its first rates.
        resume.undo_start(self.optimizer.param_groups)

    def _inner_states(self, state: Mapping[str, Any]) -> Iterator[tuple[str, LRScheduler, Any]]:
        """Each scheduler that this one holds, with the attribute's name and its saved state."""
        for name in [name for name in vars(self) if name in state]:
            own, saved = _as_list(getattr(self, name)), _as_list(state[name])
            if not _are_schedulers(own):
                continue
            if len(saved) != len(own):
                raise ValueError(
                    f"Cannot load this state into {type(self).__name__}: it has {len(saved)} "
                    f"schedulers, not {len(own)}."
                )
            for scheduler, item in zip(own, saved, strict=True):
                # torch saves the object itself, which schedules another optimizer.
                yield name, scheduler, item.state_dict() if hasattr(item, "state_dict") else item

    def _check(self, state: Any) -> None:
        start = f"Cannot load this state into {type(self).__name__}"
        if not isinstance(state, Mapping):
            raise TypeError(f"{start}: expected a dict, but got {type(state).__name__}.")
        own = self.state_dict().keys()
        if missing := [
            x for x in ("last_epoch", *self._ALWAYS_SAVED) if x in own and x not in state
        ]:
            raise ValueError(f"{start}: it lacks {missing}, so it comes from another scheduler.")
        if foreign := [x for x in _DISTINCTIVE if x in state and not hasattr(self, x)]:
            raise ValueError(f"{start}: it has {foreign}, so it comes from another scheduler.")
        count = len(self.optimizer.param_groups)
        if len(state.get("_last_lr", state.get("base_lrs", range(count)))) != count:
            raise ValueError(f"{start}: it is not for an optimizer with {count} groups.")
        for _, scheduler, saved in self._inner_states(state):
            if type(scheduler).load_state_dict is LRScheduler.load_state_dict:
                scheduler._check(saved)

    def _load(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_step_count" in vars(self) and "_step_count" not in state:
            self._step_count = self.last_epoch + 1
        if "_last_lr" not in state:  # before torch 1.4
            self._last_lr = self._rates_from_scratch()

    def _rates_from_scratch(self) -> list[float]:
        closed_form = getattr(self, "_get_closed_form_lr", None)
        return closed_form() if closed_form and self.last_epoch >= 0 else self._rates()

    def _restore_rates(self) -> None:
        self._set_rates(self._last_lr)


# Entries that tell apart schedulers whose other entries are the same.
_DISTINCTIVE = ("step_size", "milestones", "_milestones", "max_lrs", "T_0", "T_max")


class FromScratch(LRScheduler):
    """A scheduler whose rates do not depend on the current ones."""

    def _rates_from_scratch(self) -> list[float]:
        return self.get_lr() if self.last_epoch >= 0 else self._rates()


def plain(value: Any) -> Any:
    """A copy with Python's numbers in place of arrays of one element."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    is_number = hasattr(value, "__array__") and hasattr(value, "item") and not value.shape
    return value.item() if is_number else _copied(value)


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [value]


def _are_schedulers(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(value, LRScheduler) for value in values)


def _saved(value: Any) -> Any:
    if isinstance(value, LRScheduler):
        return value.state_dict()
    return list(map(_saved, value)) if _are_schedulers(_as_list(value)) else _copied(value)


def _copied(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, (list, dict)) else value


def function_state(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """The attributes of a callable object. A function is not saved, and must be passed again."""
    is_function = function is None or isinstance(function, (FunctionType, MethodType))
    return None if is_function else dict(getattr(function, "__dict__", {}))


def load_function_state(function: Callable[..., Any] | None, state: Any) -> None:
    if isinstance(state, Mapping) and state and function_state(function) is not None:
        vars(function).update(state)


def require(condition: Any, scheduler: object, name: str, value: Any, wanted: str) -> None:
    if not condition:
        raise ValueError(f"{type(scheduler).__name__}'s {name} must be {wanted}, not {value!r}.")
