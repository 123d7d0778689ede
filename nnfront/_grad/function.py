"""Functions with a hand-written backward, as ``torch.autograd.Function``.

``forward`` runs as ordinary code on detached inputs, so it may draw random numbers and update
buffers. An identity with a custom gradient then ties its outputs to the real inputs.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .._arrays.autocast import current_precision
from .._arrays.convert import as_array, detach, is_inexact
from .._arrays.grad_mode import detached, grad_mode
from .._arrays.writable import unwrap
from .._cells.backward_hooks import perturbed_positions, primal_values
from .._cells.base import CellBase
from .._cells.cells import Buffer
from .._cells.hooks import checked_replacement, conjugated
from .._state.frames import thread
from .._state.stateful import is_stateful
from .._state.values import is_host_array


class FunctionCtx:
    """Carries arrays and settings from ``forward`` to ``backward``, as any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Any, ...] = ()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep arrays, which ``backward`` finds in ``saved_tensors``."""
        self.saved_tensors = tuple(map(unwrap, tensors))

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        """The name of ``saved_tensors`` before torch 0.4."""
        return self.saved_tensors

    def mark_non_differentiable(self, *outputs: Any) -> None:
        self._non_differentiable = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that got no gradient gives ``backward`` None in place of zeros."""
        self._materialize_grads = value


class Function:
    """The base of a function with a hand-written backward, as ``torch.autograd.Function``.

    Subclass it with the static methods ``forward(ctx, ...)`` and ``backward(ctx, ...)``, and call
    ``apply``. ``forward`` can keep arrays with ``ctx.save_for_backward``, which ``backward`` finds
    in ``ctx.saved_tensors``. There is no forward-mode derivative.

    Args:
        args, kwargs: Refused, as the class is never instantiated. Pass the inputs to ``apply``.

    >>> import jax
    >>> import nnfront as nn
    >>> class Reverse(nn.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return -grad
    >>> float(jax.grad(Reverse.apply)(1.0))
    -1.0
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        raise TypeError(f"A Function is not instantiated. Call {name}.apply(...).")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the output, or a tuple of outputs. A subclass defines it.

        Args:
            args: ``ctx``, and then what ``apply`` was given, cut off from gradients. If the class
                defines ``setup_context(ctx, inputs, output)``, there is no ``ctx`` here.
            kwargs: There are none, as ``apply`` takes its arguments by position.
        """
        raise NotImplementedError("A Function needs a static method forward(ctx, ...).")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Return a gradient, or None, for each argument of ``apply``. A subclass defines it.

        Args:
            ctx: What ``forward`` kept. ``ctx.needs_input_grad`` says which gradients are wanted.
            grad_outputs: The gradient of each output of ``forward``, in that output's shape.
        """
        raise NotImplementedError("A Function needs a static method backward(ctx, ...).")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run ``forward`` on ``args``, in such a way that differentiation runs ``backward``."""
        args = tuple(map(_as_input, args))
        inputs = {i: x for i, x in enumerate(args) if thread.grad_enabled and _is_traced_float(x)}
        given = tuple(map(_detached, args))
        ctx = FunctionCtx(tuple(i in inputs for i in range(len(args))))
        with grad_mode(False):
            if hasattr(cls, "setup_context"):
                result = cls.forward(*given)
                cls.setup_context(ctx, given, result)
            else:
                result = cls.forward(ctx, *given)
            several = isinstance(result, tuple)
            outputs = [_as_output(x) for x in (result if several else (result,))]
        attached = _attach(cls, ctx, inputs, given, outputs) if inputs else {}
        outputs = [attached.get(i, detach(output)) for i, output in enumerate(outputs)]
        return tuple(outputs) if several else outputs[0]


def _as_input(value: Any) -> Any:
    # A Buffer stays one, for `forward` to write to.
    is_array = isinstance(value, CellBase) or (is_host_array(value) and value.ndim)
    return as_array(value) if is_array and not isinstance(value, Buffer) else value


def _detached(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(detach(value))  # under jax.grad it may stand for a Python float
    return detached(value)


def _as_output(value: Any) -> Any:
    return as_array(value) if is_host_array(value) else unwrap(value)


def _is_traced_float(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and is_inexact(value)


def _attach(
    function: type[Function],
    ctx: FunctionCtx,
    inputs: dict[int, jax.Array],
    given: tuple[Any, ...],
    results: list[Any],
) -> dict[int, jax.Array]:
    """The differentiable results by position, tied to ``inputs`` through ``function.backward``."""
    marked = set(map(id, vars(ctx).pop("_non_differentiable")))
    arrays = {i: x for i, x in enumerate(results) if isinstance(x, jax.Array)}
    outputs = {i: detach(x) for i, x in arrays.items() if is_inexact(x) and id(x) not in marked}
    output_types = [jax.typeof(arrays[i]) if i in arrays else None for i in range(len(results))]
    input_types = {i: jax.typeof(x) for i, x in inputs.items()}
    argument_count = len(given)
    precision = current_precision()

    leaves, structure = jax.tree.flatten(vars(ctx), is_leaf=is_stateful)
    saved = {i: detach(x) for i, x in enumerate(leaves) if isinstance(x, jax.Array)}
    settings = [None if i in saved else x for i, x in enumerate(leaves)]
    # A second derivative flows through the saved arrays that are inputs or outputs.
    origins = {id(results[i]): (1, i) for i in outputs} | {id(given[i]): (0, i) for i in inputs}
    sources = {i: origins.get(id(leaves[i]), (2, i)) for i in saved}

    @jax.custom_vjp
    def tie(inputs: Any, outputs: Any, saved: Any) -> Any:
        return outputs

    def forward(*groups: dict[int, Any]) -> Any:
        values = [primal_values(group) for group in groups]
        values[1] = tie(*values)
        kept = {i: values[group][position] for i, (group, position) in sources.items()}
        return values[1], (kept, perturbed_positions(groups[0]))

    def backward(residuals: Any, grads: dict[int, Any]) -> Any:
        kept, perturbed = residuals
        ctx = FunctionCtx()
        vars(ctx).update(
            jax.tree.unflatten(structure, [kept.get(i, x) for i, x in enumerate(settings)])
        )
        ctx.needs_input_grad = tuple(i in perturbed for i in range(argument_count))
        grad_outputs = [
            _gradient_or_zeros(grads.get(i), abstract, ctx._materialize_grads)
            for i, abstract in enumerate(output_types)
        ]
        with precision:
            returned = function.backward(ctx, *conjugated(grad_outputs))
        gradients = _input_gradients(function, returned, argument_count, input_types)
        return conjugated(gradients), None, None

    tie.defvjp(forward, backward, symbolic_zeros=True)
    tied: dict[int, jax.Array] = tie(inputs, outputs, saved)
    return tied


def _gradient_or_zeros(grad: Any, abstract: Any, materialize: bool) -> jax.Array | None:
    if grad is not None and not isinstance(grad, SymbolicZero):
        return as_array(grad)
    return jnp.zeros(abstract.shape, abstract.dtype) if abstract and materialize else None


def _input_gradients(
    function: type[Function], returned: Any, count: int, input_types: dict[int, Any]
) -> dict[int, jax.Array | None]:
    what = f"{function.__name__}.backward"
    grads = returned if isinstance(returned, tuple) else (returned,)
    if len(grads) < count or any(grad is not None for grad in grads[count:]):
        raise RuntimeError(
            f"{what} returned {len(grads)} gradients, but apply got {count} arguments. "
            "Return one for each, or None."
        )
    return {
        i: None if grads[i] is None else checked_replacement(_summed(grads[i], x.shape), x, what)
        for i, x in input_types.items()
    }


def _summed(grad: Any, shape: tuple[int, ...]) -> Any:
    """As in torch, a gradient for an input that was broadcast is summed back to its shape."""
    grad = unwrap(grad)
    extra = getattr(grad, "ndim", -1) - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, grad.shape[extra:], strict=True)):
        return grad
    axes = [axis for axis, n in enumerate((1,) * extra + shape) if n != grad.shape[axis]]
    return grad.sum(tuple(axes)).reshape(shape) if axes or extra else grad
