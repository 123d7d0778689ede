"""An op's kernels, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ._checks import widen
from ._matmul_precision import torch_precision
from ._meshes import is_partitioned
from ._schema import Direction, Schema, Settings

# With fewer elements than this in each array, tuning saves less than it costs to compile.
SMALLEST_TUNED = 2**14


@dataclass(frozen=True)
class Kernel:
    """A registered function, and the keywords that it takes."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    upcast: bool

    def __call__(self, arrays: tuple[Any, ...], settings: Settings) -> Any:
        if self.upcast:
            arrays = jax.tree.map(widen, arrays)
        return self.function(*arrays, **{key: settings[key] for key in self.keywords})


def _is_worth_tuning(arrays: tuple[Any, ...]) -> bool:
    """Tuned kernels cut the batch into parts, so they need its size, and all of it at hand."""
    leaves = jax.tree.leaves(arrays)
    if any(jax.export.is_symbolic_dim(x.size) or not x.size or is_partitioned(x) for x in leaves):
        return False
    return any(x.size >= SMALLEST_TUNED for x in leaves)


def _is_floating(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


class Kernels:
    """The forward and backward kernels of one op, by platform."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.table: dict[Direction, dict[str, Kernel]] = {"forward": {}, "backward": {}}
        # Our own faster ways to a default kernel's result on a CPU. A user's kernel wins over them.
        self.tuned: dict[Direction, Kernel] = {}
        self.traced = False

    def forward(self, *inputs: Any, settings: Settings) -> list[jax.Array]:
        """Return the outputs, then the by-products."""
        return self._choose("forward", partial(self._run_forward, settings), inputs)

    def backward(self, *arrays: Any, settings: Settings) -> list[Any]:
        """Return a gradient, or ``None``, for each input."""
        return self._choose("backward", partial(self._run_backward, settings), arrays)

    def _choose(
        self, direction: Direction, run: Callable[..., list[Any]], arrays: tuple[Any, ...]
    ) -> list[Any]:
        self.traced = True
        branches = {key: partial(run, kernel) for key, kernel in self.table[direction].items()}
        if not branches:
            option = ", backward=True" if direction == "backward" else ""
            raise NotImplementedError(
                f"{self.schema.name} has no {direction} kernel. "
                f"Add one with ops.register({self.schema.name!r}, kernel{option})."
            )
        if direction in self.tuned and _is_worth_tuning(arrays):
            branches.setdefault("cpu", partial(run, self.tuned[direction]))
        dtype = next((x.dtype for x in jax.tree.leaves(arrays) if _is_floating(x)), jnp.float32)
        with torch_precision(dtype, self.schema.precision):
            if list(branches) == ["default"]:
                return branches["default"](*arrays)
            return list(jax.lax.platform_dependent(*arrays, **branches))

    def _run_forward(self, settings: Settings, kernel: Kernel, *inputs: Any) -> list[jax.Array]:
        names = self.schema.results
        returned = kernel(inputs, settings)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(names):
            raise TypeError(
                f"{self.schema.name}: the forward kernel must return ({', '.join(names)}), "
                f"but returned {len(results)} values"
            )
        results = [jnp.asarray(result) for result in results]
        first = next(filter(_is_floating, jax.tree.leaves(inputs)), None)
        if kernel.upcast and first is not None:
            for i, output in enumerate(results[: len(self.schema.outputs)]):
                results[i] = output.astype(first.dtype) if _is_floating(output) else output
        return results

    def _run_backward(self, settings: Settings, kernel: Kernel, *arrays: Any) -> list[Any]:
        names = self.schema.inputs
        returned = kernel(arrays, settings)
        several = isinstance(returned, tuple | list) and len(names) > 1
        grads = list(returned) if several else [returned]
        if len(grads) > len(names):
            raise TypeError(
                f"{self.schema.name}: the backward kernel must return the gradients of "
                f"({', '.join(names)}), but returned {len(grads)} values"
            )
        by_name = dict(zip(names, grads, strict=False))
        return [by_name.get(name) if name in settings["wanted"] else None for name in names]
