"""Lua's containers and its layers on tables, which are lists here. Indices count from 0."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from .layers import LuaLayer, batched_axis


class ConcatTable(LuaLayer):
    """Gives the list of what each child makes of the input."""

    def forward(self, input: Any) -> Any:
        # `children()` would skip the second use of a shared layer.
        return [branch(input) for branch in self._branches()]

    def _branches(self) -> list[Any]:
        return list(self._modules.values())


class ParallelTable(ConcatTable):
    """Applies each child to its own item of a list."""

    def forward(self, input: Sequence[Any]) -> list[Any]:
        branches = self._branches()
        _require_list(self, input, len(branches))
        return [branch(item) for branch, item in zip(branches, input, strict=False)]


class Concat(ConcatTable):
    """Joins the outputs of its children along ``dim``."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Any) -> jax.Array:
        return jnp.concatenate(super().forward(input), self.dim)


class DepthConcat(Concat):
    """A ``Concat`` that centres smaller outputs among zeros."""

    def forward(self, input: Any) -> jax.Array:
        outputs = ConcatTable.forward(self, input)
        largest = [max(sizes) for sizes in zip(*(output.shape for output in outputs), strict=True)]
        padded = []
        for output in outputs:
            gaps = [most - size for most, size in zip(largest, output.shape, strict=True)]
            gaps[self.dim] = 0
            padded.append(jnp.pad(output, [(gap // 2, gap - gap // 2) for gap in gaps]))
        return jnp.concatenate(padded, self.dim)


class CombineTable(LuaLayer):
    """Combines the arrays of a list elementwise: Lua's ``CAddTable`` and its kin."""

    def __init__(self, operation: str) -> None:
        super().__init__()
        self.operation = operation

    def forward(self, input: Sequence[jax.Array]) -> jax.Array:
        _require_list(self, input, 1)
        # Lua subtracts and divides only the first two.
        operands = input[:2] if self.operation in ("sub", "div") else input
        first = operands[0]
        # Lua asks only for equally many elements, and never broadcasts.
        return reduce(_OPERATIONS[self.operation], (jnp.reshape(x, first.shape) for x in operands))


_OPERATIONS: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": jnp.maximum,
    "min": jnp.minimum,
}


class JoinTable(LuaLayer):
    """Concatenates the arrays of a list."""

    def __init__(self, dim: int, input_dims: int | None = None) -> None:
        super().__init__()
        self.dim, self.input_dims = dim, input_dims

    def forward(self, input: Sequence[jax.Array]) -> jax.Array:
        _require_list(self, input, 1)
        return jnp.concatenate(input, batched_axis(self.dim, self.input_dims, input[0]))


class SplitTable(JoinTable):
    """Gives the list of an array's slices."""

    def forward(self, input: Any) -> Any:
        return list(jnp.unstack(input, axis=batched_axis(self.dim, self.input_dims, input)))


class SelectTable(LuaLayer):
    """Picks one item of a list."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, input: Sequence[Any]) -> Any:
        _require_list(self, input, self.index + 1 if self.index >= 0 else -self.index)
        return input[self.index]


class FlattenTable(LuaLayer):
    """Flattens nested lists."""

    def forward(self, input: Sequence[Any]) -> list[jax.Array]:
        return jax.tree.leaves(input)


class Graph(LuaLayer):
    """nngraph's ``gModule``. With several inputs or outputs, it takes or gives a list.

    Each step has the name of its layer, the earlier steps that feed it, the item that it picks
    from a list, and the earlier results that it overwrites.
    """

    def __init__(self, steps: tuple[tuple[Any, ...], ...], nInputs: int | None = None) -> None:
        super().__init__()
        self.steps, self.nInputs = steps, nInputs

    def forward(self, input: Any) -> Any:
        if self.nInputs is not None and self.nInputs > 1:
            _require_list(self, input, self.nInputs)
            if len(input) != self.nInputs:
                raise ValueError(f"Graph takes {self.nInputs} inputs, but got {len(input)}")
        results: list[Any] = []
        for layer, sources, item, overwrites in self.steps:
            given = [results[source] for source in sources] or [input]
            result = given[0] if len(given) == 1 else given
            if item is not None:
                _require_list(self, result, item + 1)
                result = result[item]
            elif layer is not None:
                result = getattr(self, layer)(result)
            for position in overwrites:
                results[position] = result
            results.append(result)
        return results[-1]

    def extra_repr(self) -> str:
        return f"{len(self.steps)} nodes"


def _require_list(layer: LuaLayer, input: Any, length: int) -> None:
    if not isinstance(input, list | tuple) or len(input) < length:
        found = len(input) if isinstance(input, list | tuple) else f"a {type(input).__name__}"
        raise ValueError(
            f"{type(layer).__name__} takes a list of at least {length} inputs, but got {found}"
        )
