"""Taking an optimizer's step only if a condition holds, even one that is being traced."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType

import jax
import jax.numpy as jnp

from .._state.frames import Frame, settle
from .._state.stateful import set_home
from .._state.watch import Watch


class _Tentative(Frame):
    """Holds back every write, so a subclass's own state is covered like the optimizer's."""

    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch()


def step_if(condition: jax.Array, step: Callable[[], object]) -> None:
    """Call ``step``, or leave all state as it is."""
    if not isinstance(condition, jax.core.Tracer):
        if condition:
            step()
        return
    frame = _Tentative()
    with frame.active():
        step()
    # Not closure variables: some of optax's schedules assign to theirs.
    changed = [e.label for e in frame.watch.journal.changes() if type(e.owner) is not CellType]
    if changed:
        raise RuntimeError(
            f"GradScaler.step: the optimizer's step assigns {changed[0]}, which a compiled step "
            "cannot leave out when a gradient is not finite. Keep that state in an nn.Buffer, and "
            "write to it in place."
        )
    for made in frame.born:
        set_home(made, settle(made))
    # Chosen element by element, which XLA fuses into the update and does in place.
    for slot, new in frame.written.items():
        if new is not None:
            old = slot.read()
            # Only a running average starts out as None, which stands for zeros.
            new = jnp.where(condition, new, jnp.zeros_like(new) if old is None else old)
        slot.write(new, "The optimizer's step")
