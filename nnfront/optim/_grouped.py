"""What the built-in optimizers share: the step that applies a rule, and saving.

``foreach``, ``fused`` and ``capturable`` choose among torch's ways of running the same arithmetic.
Here a step is always one fused program that can be captured, so any value of theirs is met.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

import jax

from .._arrays.grad_mode import grad_mode
from .._arrays.loading import Write, write_all
from .._cells.cells import Parameter
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from ._group import ParamGroup, Writes, counter
from ._optimizer import Optimizer
from ._rule import Rule
from ._saved import SCHEDULE_STEP, read_groups
from ._state_view import OptimizerState, leaving_views_behind, replace_state
from ._with_groups import WithGroups, refuse_complex

Rate: TypeAlias = float | jax.Array | Callable[[Any], Any]
# The settings that most optimizers have gained since torch 1.0.
NEWER = {"maximize": False, "foreach": None, "differentiable": False}

_NO_COUNT = (
    "does not say how many steps were taken, so the learning rate schedule would restart from 0. "
    f"Before loading, set state['param_groups'][0][{SCHEDULE_STEP!r}] to that number, or to 0 to "
    "start afresh."
)


# As in torch, each of them passes `isinstance(x, optim.Optimizer)`.
@Optimizer.register
class GroupedOptimizer(WithGroups[ParamGroup]):
    """An optimizer that makes a ``Rule`` from each group's settings, on every step."""

    _RULE: ClassVar[type[Rule]]
    # Settings that old saved states lack, with the values that they then stand for.
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]]

    def __init__(self, params: Any, **defaults: Any) -> None:
        # What a schedule is given: the steps of the optimizer, not those of any one parameter.
        self._count = Slot(counter(0, ()))
        super().__init__(params, defaults)
        self._count.write(counter(0, tuple(self._parameters.values())))
        # Set by loading a state that does not say how many steps were taken.
        self._count_is_lost = False

    def _new_group(self, entries: dict[str, Any]) -> ParamGroup:
        refuse_complex(entries["params"])
        return ParamGroup(entries, self._RULE, self._count)

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        yield self._count, next(iter(self._parameters.values()))
        yield from super()._state_slots()

    @property
    def state(self) -> OptimizerState:
        """Each parameter's step count and running averages, to read and edit as in torch."""
        return OptimizerState(self)

    @state.setter
    def state(self, states: Mapping[Parameter, Any]) -> None:
        replace_state(self, states)

    def step(self, grads: Mapping[str, Any] | Callable[[], Any] | None = None, **extra: Any) -> Any:
        """Update the parameters once, from their ``.grad`` or from the gradients that are given.

        A parameter with no gradient does not move, and its state and step count stay as they are.
        If no parameter has a gradient, that is an error.

        Args:
            grads: By default each parameter's ``.grad`` is used. This may instead be the dict that
                ``nn.grad`` returned, if the optimizer was given a module or named parameters. Or it
                may be a closure: a function that is called first to set the gradients, and whose
                result ``step`` returns.
            extra: Only ``closure=``, which is torch's way to pass that function by name.
        """
        closure = extra.pop("closure", None)
        if callable(grads):
            closure, grads = grads, None
        if extra:
            raise TypeError(f"{type(self).__name__}.step takes no {list(extra)}.")
        if self._has_schedule() and self._count_is_lost:
            raise RuntimeError(f"{type(self).__name__}.step: the loaded state {_NO_COUNT}")
        with grad_mode(True):
            loss = None if closure is None else closure()
        parameters, count = self._parameters, self._count.read()
        gradients = {parameters[key]: grad for key, grad in self._gradients(grads).items()}
        writes: Writes = [(self._count, count + 1)]
        for group in self.param_groups:
            writes += group.plan_step(gradients, count)
        with HeldInterrupts():
            for slot, array in writes:
                slot.write(array, "The optimizer's step")
        return loss

    def _has_schedule(self) -> bool:
        return any(group.schedule() is not None for group in self.param_groups)

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the optimizer's state and settings, in torch's layout.

        The entry ``"state"`` has each parameter's running averages under the parameter's position,
        and ``"param_groups"`` has the settings. An optax schedule is saved as its current rate,
        with the number of steps taken under ``"schedule_step"``.
        """
        states: dict[int, Any] = {}
        groups = self._saved_groups()
        for group, saved in zip(self.param_groups, groups, strict=True):
            states |= {saved["params"][position]: x for position, x in group.saved_states()}
            if group.schedule() is not None:
                saved["lr"] = float(saved["lr"])
                if not self._count_is_lost:
                    saved[SCHEDULE_STEP] = int(self._count.read())
        return {"state": states, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. If anything in it does not fit, nothing changes.

        Parameters are matched by position, and the saved settings replace the current ones. The
        exception is an optax schedule, which stays, and which needs the state to say how many steps
        were taken.

        Args:
            state_dict: What ``state_dict`` returned, in this class or in the class of the same name
                in any version of torch.
        """
        with self._naming_the_class():
            loaded = read_groups(state_dict, self.param_groups, self._RULE, self._NEWER_SETTINGS)
        counts = [saved.steps_taken for saved in loaded if saved.steps_taken is not None]
        if not counts and self._has_schedule():
            raise ValueError(f"Cannot load this state into {type(self).__name__}: it {_NO_COUNT}")
        count = counter(max(counts, default=0), tuple(self._parameters.values()))
        loads = [(self._count, count), *(load for saved in loaded for load in saved.writes)]
        what = "The optimizer's new state"
        with HeldInterrupts(), leaving_views_behind(self.param_groups):
            groups = self.param_groups if is_eager() else ()
            earlier = [x for group in groups for x in group.referenced_moments()]
            write_all([Write(slot, new, partial(slot.write, what=what)) for slot, new in loads])
            for place, array in earlier:
                place.leave_behind(array)
            for group, saved in zip(self.param_groups, loaded, strict=True):
                group.note_given(saved.given)
            self._count_is_lost = not counts
            self._load_settings([saved.settings for saved in loaded])
