"""``nn.scan``: a compiled loop over time or over equal layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import detach
from .._checks.evaluation import raising
from .._state.jax_internals import zeros_like_aval
from .._state.slot import Slot
from .._state.stream import advance_traced
from .._tracing.staging import STREAM
from .body import linked, name_of, require_callable, take_draws
from .operands import Tree, describe, same_type
from .pure_body import PureBody
from .slicing import Slicing


class _Step(PureBody):
    """One trace of the loop's function. The carry's inputs are keyed by position."""

    def __init__(
        self,
        fn: Callable[..., Any],
        init: Tree,
        slice_of_xs: Callable[[PureBody], Any],
        assumed: dict[Slot, Any],
    ) -> None:
        super().__init__("nn.scan", assumed)

        def compute() -> list[Tree]:
            carry = init.build([self.input(i, kind) for i, kind in enumerate(init.types)])
            result = fn(carry, slice_of_xs(self))
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError(
                    f"nn.scan: {name_of(fn)} must return (carry, y), but it returned "
                    f"{type(result).__name__}. With nothing to collect, return (carry, None)."
                )
            return [Tree(result[0], self.what, "the new carry"), Tree(result[1], self.what, "y")]

        self.carry, self.y = self.run((fn,), compute)

    def newly_filled(self) -> dict[Slot, Any]:
        """Gradients that the first step finds empty, and later steps do not."""
        return {
            slot: kind
            for slot, kind in self.types_written.items()
            if kind is not None and self.is_outer(slot) and self.types_read.get(slot, kind) is None
        }

    def carried_slots(self) -> list[Slot]:
        written = {slot: kind for slot, kind in self.types_written.items() if self.is_outer(slot)}
        for slot, after in written.items():
            before = self.types_read.get(slot, after)
            if not same_type(before, after):
                remedy = "Call zero_grad before the loop." if after is None else "Keep them fixed."
                raise TypeError(
                    f"nn.scan: one step changes {self.name_of_slot(slot)} from {describe(before)} "
                    f"to {describe(after)}, but all steps need the same shapes and dtypes. {remedy}"
                )
        return [slot for slot, kind in written.items() if kind is not None]

    def value_outside(self, slot: Slot) -> Any:
        if slot in self.assumed:
            return zeros_like_aval(self.assumed[slot])
        return super().value_outside(slot)


def _promote_weak_types(init: Tree, carry: Tree) -> bool:
    """As in ``lax.scan``, a Python number takes the dtype that a step gives it. True if one did."""
    promoted = False
    for i, (before, after) in enumerate(zip(init.types, carry.types, strict=False)):
        if before.weak_type and before.dtype != after.dtype:
            dtype = jnp.result_type(init.arrays[i], after.dtype)
            init.arrays[i] = jax.lax.convert_element_type(init.arrays[i], dtype)
            init.types[i], promoted = jax.typeof(init.arrays[i]), True
    return promoted


def _settled_step(fn: Callable[..., Any], init: Tree, slice_of_xs: Any) -> _Step:
    """A trace that fits every step, the first included."""
    assumed: dict[Slot, Any] = {}
    while True:
        step = _Step(fn, init, slice_of_xs, assumed)
        filled = step.newly_filled()
        if not (_promote_weak_types(init, step.carry) or init.widen_like(step.carry) or filled):
            step.carry.widen_like(init)
            init.require_like(step.carry)
            step.y.refuse_objects()
            return step
        assumed = assumed | filled


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run ``carry, y = fn(carry, x)`` for each ``x`` in ``xs``, as one compiled loop.

    It returns the last carry, and all ``y`` stacked along a new first axis. A Python loop under
    ``nn.jit`` is compiled once for each turn, but here ``fn`` is compiled once for all. This is
    ``jax.lax.scan``, except that it keeps state: buffers and random draws are those of the Python
    loop.

    Args:
        fn: One turn of the loop. It returns ``(carry, y)``, where ``y`` may be None. The carry must
            keep its shapes and dtypes.
        init: The first carry: an array, or a pytree of arrays.
        xs: What to loop over: an array, along its first axis, or equal layers in a list,
            ``ModuleList``, ``Sequential`` or ``nn.stack``, or a pytree of those. Each layer gets
            its own gradients and statistics.
        length: The number of turns. It is needed only if there is no ``xs``.
        reverse: Whether to go from the last ``x`` to the first. The ``y`` keep the order of ``xs``.
        unroll: How many turns XLA lays out in each pass of its loop, or True for all of them.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layers = nn.stack(nn.Linear(3, 3) for _ in range(8))
    >>> output, _ = nn.scan(lambda x, layer: (layer(x), None), jnp.ones(3), layers)
    >>> output.shape
    (3,)
    """
    require_callable(fn, "nn.scan")
    slicing = Slicing("nn.scan")
    slice_of_xs = slicing.add(xs, 0, "xs")
    count = slicing.size(length, "length")
    start = Tree(init, "nn.scan", "init")
    step = _settled_step(fn, start, slice_of_xs)

    carried = step.carried_slots()
    own = [slot for slot in step.types_written if slot in step.columns]
    sliced_keys, sliced, _ = slicing.inputs(step)
    outside = step.state() | take_draws([step], count)
    outside |= dict(enumerate(start.widened(start.arrays)))
    outside |= {x: zeros_like_aval(step.types_written[x]) for x in carried if x not in outside}
    keys = [*range(len(start.arrays)), *carried, *({STREAM} & outside.keys())]
    # Each step's gradient for a parameter that the loop overwrites goes to the parameter itself.
    relinked = {slot for slot in carried if slot in step.trained and step.differentiating}

    def advance(arrays: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
        values = outside | dict(zip([*keys, *sliced_keys], [*arrays, *slices], strict=True))
        values |= {slot: linked(detach(values[slot]), outside[slot]) for slot in relinked}
        (carry, y), written = step.call(values)
        after: dict[Any, Any] = {**dict(enumerate(carry)), **written}
        if STREAM in values:
            after[STREAM] = advance_traced(values[STREAM], np.uint32(step.stream.draws))
        return [after[key] for key in keys], (y, [written[slot] for slot in own])

    first = [outside[key] for key in keys]
    last, (ys, columns) = raising(
        lambda: jax.lax.scan(advance, first, sliced, count, reverse, unroll), [step.jaxpr]
    )
    if count:
        final = dict(zip([*keys, *own], [*last, *columns], strict=True))
        step.write_back({slot: final.get(slot) for slot in step.types_written})
    return start.build(last[: len(start.arrays)]), step.y.build(ys)
