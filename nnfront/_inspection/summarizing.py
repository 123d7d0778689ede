"""``nn.summary``: a trace of the model that is read, and never run."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._cells.cells import Parameter
from .._jit.tracing import NamedArrays, Tracing
from .._module import display
from .._module.call_stack import Forward, ModuleCall, inspector, printable
from .._module.module import Module
from .._state.foreign import as_numpy
from .._state.frames import is_eager
from .._state.stateful import is_stateful
from .._state.values import is_host_array
from .flops import work_in
from .values import arrays_in

_ROW_SCOPE = "summary_row#"
_HEADINGS = ("Layer", "Type", "Output", "Parameters", "FLOPs")
_OUTPUTS_SHOWN = 4


@dataclasses.dataclass
class Layer:
    """One call of a layer. Its counts include those of the layers inside it.

    ``parameters`` leaves out any that an earlier row has counted; ``tied`` says there are some.
    """

    path: str
    type: str
    depth: int
    parameters: int
    tied: bool
    outputs: tuple[jax.ShapeDtypeStruct, ...] = ()
    flops: int = 0


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What ``nn.summary`` returns. It prints as a table, in text or in a notebook."""

    layers: tuple[Layer, ...]
    parameters: int
    trainable_parameters: int
    nbytes: int
    flops: int
    flops_are_exact: bool

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                "  " * layer.depth + printable(layer.path or "(model)"),
                printable(layer.type),
                _describe_outputs(layer.outputs),
                f"{'(tied) ' if layer.tied else ''}{layer.parameters:,}",
                f"{layer.flops:,}",
            )
            for layer in self.layers
        ]

    def _totals(self) -> list[str]:
        flops = f"{display.rounded(self.flops, 'FLOPs')} in matrix products and convolutions"
        return [
            display.describe_totals(self.parameters, self.trainable_parameters, self.nbytes),
            f"{flops}, at 2 for a multiply-add"
            + ("" if self.flops_are_exact else "; a loop of unknown length is counted once"),
        ]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{w}}}" for side, w in zip("<<<>>", widths, strict=True))
        heading, *body = (line.format(*row) for row in rows)
        rule = "-" * len(heading)
        return "\n".join([heading, rule, *body, rule, *self._totals()])

    def _repr_html_(self) -> str:
        def row_html(row: tuple[str, ...], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{display.escape(text)}</{tag}>' for text in row)}</tr>"

        body = "".join(row_html(row, "td") for row in self._rows())
        return display.page(
            f"<table><thead>{row_html(_HEADINGS, 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(self._totals())}</p>"
        )


def _describe_outputs(outputs: tuple[jax.ShapeDtypeStruct, ...]) -> str:
    shown = [
        str(output.shape) + ("" if output.dtype == np.float32 else f" {output.dtype}")
        for output in outputs[:_OUTPUTS_SHOWN]
    ]
    hidden = len(outputs) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


class _RowCollector:
    """The inspector of ``nn.summary``. It gives each module call a row and a scope."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.counted: set[Parameter] = set()
        self.depth = 0

    def run(
        self, call: ModuleCall, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        held = {p for module in call.module.modules() for p in module.parameters(recurse=False)}
        new = display.count_values(held - self.counted)
        tied = not held.isdisjoint(self.counted)
        layer = Layer(call.path, type(call.module).__name__, self.depth, new, tied)
        self.layers.append(layer)
        self.depth += 1
        try:
            with jax.named_scope(f"{_ROW_SCOPE}{len(self.layers) - 1}"):
                output = forward(args, kwargs)
        finally:
            self.depth -= 1
        self.counted |= held
        arrays = [as_numpy(x) if is_host_array(x) else x for x in arrays_in(output)]
        layer.outputs = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
        return output

    def see_loss(self, loss: Any) -> None:
        pass

    def see_gradients(self, gradients: list[jax.Array]) -> None:
        pass


class _DryRun(Tracing):
    """A trace whose effects are all dropped."""

    is_repeated = False

    def _collect(self, result: Any) -> list[Any]:
        return []


def _zeros_for_shape(leaf: Any) -> Any:
    return jnp.zeros_like(leaf) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf


def _with_zeros(value: Any) -> Any:
    """Inside a trace, zeros take no memory."""
    leaves = jax.tree.leaves(value, is_stateful)
    if not any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        return value
    return jax.tree.map(_zeros_for_shape, value, is_leaf=is_stateful)


def summary(model: Module, /, *inputs: Any, **kwargs: Any) -> Summary:
    """List each layer's output shapes, parameters and FLOPs in ``model(*inputs, **kwargs)``.

    The model is traced, as by ``nn.jit``, but nothing is computed and no state changes. The result
    prints as a table, and has the attributes ``layers``, ``parameters``, ``trainable_parameters``,
    ``nbytes``, ``flops`` and ``flops_are_exact``.

    FLOPs are those of the forward pass's matrix products and convolutions, done the textbook way,
    at 2 for a multiply-add. A scan counts once for each step, and a ``cond`` as its dearest branch.

    Args:
        model: The module itself, not a compiled function.
        inputs, kwargs: The arguments to call it with. A ``jax.ShapeDtypeStruct`` may stand for an
            array.

    >>> import nnfront as nn
    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    >>> summary(model, jax.ShapeDtypeStruct((16, 4), "float32"))
    Layer    Type        Output   Parameters  FLOPs
    -----------------------------------------------
    (model)  Sequential  (16, 8)          40  1,024
      0      Linear      (16, 8)          40  1,024
      1      ReLU        (16, 8)           0      0
    -----------------------------------------------
    40 parameters, 40 trainable; 160 B with buffers
    1.02 kFLOPs in matrix products and convolutions, at 2 for a multiply-add
    """
    if not isinstance(model, Module):
        raise TypeError(
            f"nn.summary needs an nn.Module, but got {type(model).__name__}. "
            "Pass the model itself, not a compiled function."
        )
    if not is_eager():
        raise RuntimeError("Call nn.summary outside nn.jit, nn.backward and JAX's transforms.")
    collector = _RowCollector()
    jaxpr = _trace(model, inputs, kwargs, collector)
    works = list(work_in(jaxpr))
    for work in works:
        for row in set(re.findall(rf"{_ROW_SCOPE}(\d+)", work.scopes)):
            collector.layers[int(row)].flops += work.flops
    parameters = list(model.parameters())
    return Summary(
        layers=tuple(collector.layers),
        parameters=display.count_values(parameters),
        trainable_parameters=display.count_trainable(parameters),
        nbytes=display.count_bytes([*parameters, *model.buffers()]),
        flops=sum(work.flops for work in works),
        flops_are_exact=all(work.exact for work in works),
    )


def _trace(
    model: Module, inputs: tuple[Any, ...], kwargs: dict[str, Any], collector: _RowCollector
) -> Any:
    def call(model: Module, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        keywords = {name: _with_zeros(value) for name, value in kwargs.items()}
        model(*map(_with_zeros, inputs), **keywords)

    name = type(model).__name__
    tracing = _DryRun(name, NamedArrays())
    try:
        with inspector(collector):
            tracing.run(
                (call, model, inputs, kwargs), ["summary", name, "inputs", "kwargs"], [], ()
            )
    except Exception as error:
        first = inputs[0] if inputs else kwargs.get("input_size")
        if isinstance(first, (tuple, list)) and not arrays_in(first):
            error.add_note(
                "To give nn.summary a shape, use jax.ShapeDtypeStruct(shape, 'float32')."
            )
        raise
    return tracing.jaxpr
