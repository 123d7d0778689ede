"""``nn.cond``: a branch on a value that is known only when the program runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._arrays.convert import as_array
from .._checks.evaluation import raising
from .._state.jax_internals import zeros_like_aval
from .._state.slot import Slot, type_of
from .._state.values import is_host_array
from .body import require_callable, take_draws
from .operands import Tree, array_from, describe, same_type
from .pure_body import PureBody, write_all


class _Branch(PureBody):
    """The body of one side of ``nn.cond``."""

    def __init__(self, fn: Callable[..., Any], operands: Sequence[Any], name: str) -> None:
        super().__init__("nn.cond")
        self.arrays = {i: x for i, x in enumerate(operands) if isinstance(x, jax.Array)}

        def compute() -> list[Tree]:
            traced = {i: self.input(i, jax.typeof(x)) for i, x in self.arrays.items()}
            result = fn(*(traced.get(i, x) for i, x in enumerate(operands)))
            return [Tree(result, self.what, f"{name}'s result")]

        (self.result,) = self.run((fn, *operands), compute)

    def type_after(self, slot: Slot) -> Any:
        return self.types_written[slot] if slot in self.types_written else type_of(slot.read())


def _types_after(branches: Sequence[_Branch]) -> dict[Slot, Any]:
    """The type of each slot that a branch writes. If only one leaves it empty, it gets zeros."""
    types = {}
    for writer in branches:
        for slot in writer.types_written:
            first, second = (branch.type_after(slot) for branch in branches)
            if first is not None and second is not None and not same_type(first, second):
                raise TypeError(
                    f"nn.cond: {writer.name_of_slot(slot)} is {describe(first)} after true_fn, but "
                    f"{describe(second)} after false_fn. It needs one shape and dtype."
                )
            types[slot] = second if first is None else first
    return types


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """Compute ``true_fn(*operands) if pred else false_fn(*operands)``, in compiled code too.

    Inside ``nn.jit``, Python's ``if`` cannot branch on an array. This is ``jax.lax.cond``, except
    that the functions may change parameters and buffers, and draw random numbers. Only the writes
    of the branch taken have effect. Unless ``pred`` is a Python bool, both functions are traced,
    and a parameter that only the other branch reads gets a gradient of zeros.

    Args:
        pred: The condition: a bool, or an array with one element.
        true_fn, false_fn: The two branches. Their results must have the same structure, shapes and
            dtypes.
        operands: The arguments of whichever branch is taken.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> skipped = nn.Buffer(0)
    >>> def skip(x):
    ...     skipped.add_(1)
    ...     return x
    >>> float(nn.cond(jnp.array(False), jnp.sqrt, skip, 4.0)), int(skipped)
    (4.0, 1)
    """
    require_callable(true_fn, "nn.cond")
    require_callable(false_fn, "nn.cond")
    if isinstance(pred, bool):
        return (true_fn if pred else false_fn)(*operands)
    pred = array_from(pred, "nn.cond", "pred")
    if pred.size != 1:
        raise ValueError(
            f"nn.cond: pred must be one value, but it has shape {pred.shape}. Reduce it with any "
            "or all, or choose by element with jnp.where."
        )
    given = [as_array(x) if is_host_array(x) else x for x in operands]
    branches = _Branch(true_fn, given, "true_fn"), _Branch(false_fn, given, "false_fn")
    branches[0].result.widen_like(branches[1].result)
    branches[1].result.widen_like(branches[0].result)
    branches[0].result.require_like(branches[1].result)
    types = _types_after(branches)
    filled = [slot for slot, kind in types.items() if kind is not None]
    before = {slot: slot.read() for slot in filled}
    stream = take_draws(branches)

    def follow(branch: _Branch, values: dict[Any, Any]) -> tuple[list[Any], list[Any]]:
        (result,), written = branch.call(values | branch.arrays)
        after = before | written
        return result, [zeros_like_aval(types[x]) if after[x] is None else after[x] for x in filled]

    ways = [functools.partial(follow, branch, branch.state() | stream) for branch in branches]
    jaxprs = [branch.jaxpr for branch in branches]
    result, arrays = raising(lambda: jax.lax.cond(pred.reshape(()).astype(bool), *ways), jaxprs)
    writes = dict.fromkeys(types) | dict(zip(filled, arrays, strict=True))
    write_all(writes, branches[0].reassigned | branches[1].reassigned)
    return branches[0].result.build(result)
