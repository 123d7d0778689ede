"""``nn.detect_anomaly``: checks on each layer's output, and on the gradients that pass it."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
from jax.custom_derivatives import SymbolicZero

from .._arrays.convert import is_inexact
from .._grad.differentiation import running_differentiations
from .._module.call_stack import Forward, ModuleCall, inspector, join, printable
from .._module.module import Module
from .._state.frames import is_eager, is_staging, thread
from .._state.stateful import raw_attributes
from .._tracing.bytecode import attribute_names
from .reporting import Anomaly, Flaws, Reporter, raise_pending
from .values import arrays_in

# As in jnp.inf, float("-inf") and NEG_INF.
_INFINITY = re.compile(r"(.*[-_])?n?inf(inity)?", re.IGNORECASE)


class _Detector(NamedTuple):
    """The inspector of ``detect_anomaly``. Equal ones share their compiled programs."""

    allow_neg_inf: bool
    thread_id: int

    def run(
        self, call: ModuleCall, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        reporter, layers = Reporter(self.thread_id), list(call.module.modules())
        buffers = {x: x.detach() for layer in layers for x in layer.buffers(recurse=False)}
        by_name = [(layer._buffers, dict(layer._buffers)) for layer in layers]
        parameters = {
            printable(join(path, name)): parameter
            for path, layer in call.module.named_modules(prefix=call.path)
            for name, parameter in layer.named_parameters(recurse=False)
        }
        before = {
            "input": arrays_in((args, kwargs)),
            "state": [*buffers.values(), *_array_attributes(layers)],
            **{f"parameter {name}": [p.detach()] for name, p in parameters.items()},
        }
        where = f"{call.label} ({printable(type(call.module).__name__)})"
        for frame in running_differentiations():
            for name, parameter in parameters.items():
                what = f"The gradient of the parameter {name}, in {where},"
                frame.gradient_checks[parameter] = _GradientCheck(
                    reporter, what, _INSIDE_OR_PENALTY
                )
        on_input = _GradientCheck(reporter, f"The gradient of the input of {where}", _MADE_INSIDE)
        args, values = _gated((args, tuple(kwargs.values())), on_input)
        masks = self.allow_neg_inf or any(map(_spells_infinity, layers))
        try:
            output = forward(args, dict(zip(kwargs, values, strict=True)))
            reporter.check(arrays_in(output), before, functools.partial(_judge, where, masks))
        except Anomaly:
            if is_eager():  # A transform drops its own writes when it fails.
                for buffer, array in buffers.items():
                    buffer.set_data(array)
                for registry, earlier in by_name:
                    registry.update(earlier)
            raise
        later = f"the forward of {call.parent.label}" if call.parent else "the loss"
        cause = f"It comes from what {later} does with that output."
        what = f"The gradient that reaches the output of {where}"
        return _gated(output, _GradientCheck(reporter, what, cause))

    def see_loss(self, loss: Any) -> None:
        arrays = arrays_in(loss)
        # Several values, which `gradient=` weighs, may be scores with some masked out.
        masks = sum(array.size for array in arrays) > 1
        Reporter(self.thread_id).check(arrays, {}, functools.partial(_judge_loss, masks))

    def see_gradients(self, gradients: list[jax.Array]) -> None:
        reporter = Reporter(self.thread_id)
        for gradient in gradients:
            what = f"The gradient of a parameter of shape {gradient.shape}"
            _GradientCheck(reporter, what, _OUTSIDE_LAYERS)(gradient)


def _array_attributes(layers: list[Module]) -> Iterator[jax.Array]:
    for layer in layers:
        for name, value in list(raw_attributes(layer).items()):
            if isinstance(value, jax.Array):
                yield getattr(layer, name)


def _spells_infinity(layer: Module) -> bool:
    code = getattr(type(layer).forward, "__code__", None)
    words = [*attribute_names(code), *map(str, code.co_consts)] if code else []
    return any(_INFINITY.fullmatch(word) for word in words)


def _judge(where: str, masks: bool, output: Flaws, before: dict[str, Flaws]) -> str | None:
    only_negative = output == ["-inf"]
    if only_negative and (masks or "-inf" in before["input"] + before["state"]):
        return None
    message = f"The output of {where} holds {' and '.join(output)}."
    earlier = [f"Its {name} already held {' and '.join(x)}." for name, x in before.items() if x]
    message += " " + " ".join(earlier[:4] or ["Its input, parameters and buffers were finite."])
    if only_negative:
        message += " If that is a mask, use nn.detect_anomaly(allow_neg_inf=True)."
    return message


def _judge_loss(masks: bool, loss: Flaws, _: object) -> str | None:
    if masks and loss == ["-inf"]:
        return None
    return (
        f"The loss holds {' and '.join(loss)}. No layer's output was at fault, so look at what the "
        "loss function does with those, and at its targets."
    )


_MADE_INSIDE = "The gradient of the layer's output was finite, so the cause is inside the layer."
_INSIDE_OR_PENALTY = f"{_MADE_INSIDE} Or it is another use of the parameter, such as a penalty."
_OUTSIDE_LAYERS = "No layer that holds it was called, so look at how the loss uses it."


class _GradientCheck:
    """A function that reports a gradient which is not finite, and its likely cause."""

    def __init__(self, reporter: Reporter, what: str, cause: str) -> None:
        self.reporter, self.what, self.cause = reporter, what, cause

    def __call__(self, gradients: Any) -> None:
        self.reporter.check(jax.tree.leaves(gradients), {}, self._describe)

    def _describe(self, flaws: Flaws, _: object) -> str:
        return f"{self.what} holds {' and '.join(flaws)}. {self.cause}"


def _gated(value: Any, check: _GradientCheck) -> Any:
    """Shows ``check`` the gradients of an array, or of those in tuples.

    A list or dict keeps its identity, as the layer may edit it.
    """
    leaves, structure = jax.tree.flatten(value, lambda node: not isinstance(node, tuple))
    traced = {id(x): x for x in leaves if isinstance(x, jax.core.Tracer) and is_inexact(x)}
    if not traced or not thread.grad_enabled:
        return value
    gated = dict(zip(traced, _gate(check, list(traced.values())), strict=True))
    return jax.tree.unflatten(structure, [gated.get(id(leaf), leaf) for leaf in leaves])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _gate(check: _GradientCheck, values: list[jax.Array]) -> list[jax.Array]:
    return values


def _gate_forward(check: _GradientCheck, values: list[Any]) -> Any:
    arrays = [value.value for value in values]
    # The gradient of a constant, such as a mask beside the input, does no harm.
    return arrays, {position: None for position, value in enumerate(values) if value.perturbed}


def _gate_backward(check: _GradientCheck, perturbed: dict[int, None], grads: list[Any]) -> Any:
    reached = [None if isinstance(grad, SymbolicZero) else grad for grad in grads]
    check([reached[position] for position in perturbed])
    return (reached,)


_gate.defvjp(_gate_forward, _gate_backward, symbolic_zeros=True)


@contextmanager
def detect_anomaly(*, allow_neg_inf: bool = False) -> Iterator[None]:
    """A context that raises ``FloatingPointError`` at the first layer that gives NaN or infinity.

    It checks each layer's output, the loss, and the gradients of each layer's input, output and
    parameters. Use it inside a compiled function or around a call of one. A compiled call that
    fails changes nothing.

    Args:
        allow_neg_inf: Whether ``-inf`` in an output always counts as a mask, and so passes. By
            default it does only if the layer was given ``-inf`` in an input or a buffer, or if its
            ``forward`` names infinity, as in ``-jnp.inf``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> model = nn.Sequential(nn.ReLU(), nn.Softmax(0))
    >>> try:
    ...     with detect_anomaly():
    ...         model(jnp.array([jnp.nan]))
    ... except FloatingPointError as error:
    ...     print(error)
    The output of Sequential.0 (ReLU) holds NaN. Its input already held NaN.
    """
    staging = is_staging()
    if staging and not (thread.frame and thread.frame.compiling):
        raise RuntimeError(
            "nn.detect_anomaly cannot raise from inside jax.jit, a scan or the like. "
            "Put it around the call, or compile with nn.jit."
        )
    thread_id = threading.get_ident()
    try:
        with inspector(_Detector(bool(allow_neg_inf), thread_id)):
            yield
    finally:
        if not staging:
            raise_pending(thread_id)
