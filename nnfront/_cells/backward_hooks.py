"""Runs a module's backward hooks, between two gates that are identities going forward.

Going backward, the gate on the outputs comes first. It leaves the output gradients for the gate on
the inputs, which calls the hooks. If no input has a gradient, it calls the hooks itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .._arrays.convert import is_inexact
from .._arrays.writable import unwrap
from .._state.stateful import is_stateful
from .base import CellBase
from .hooks import Hook, checked_replacement, conjugated

Gradients = tuple[Any, ...]


@jax.tree_util.register_static
class _Positions(tuple[int, ...]):
    """Carries which values have a gradient from the forward pass to the backward pass."""


def _differentiable(values: Sequence[Any]) -> dict[int, jax.Array]:
    arrays = {i: unwrap(x) for i, x in enumerate(values) if isinstance(x, (jax.Array, CellBase))}
    return {i: x for i, x in arrays.items() if isinstance(x, jax.core.Tracer) and is_inexact(x)}


def perturbed_positions(primals: dict[int, Any]) -> _Positions:
    return _Positions(i for i, primal in primals.items() if primal.perturbed)


def primal_values(primals: dict[int, Any]) -> dict[int, jax.Array]:
    return {i: primal.value for i, primal in primals.items()}


class BackwardHooks:
    """The backward hooks of one call of ``module``."""

    def __init__(self, module: Any, pre_hooks: Sequence[Hook], hooks: Sequence[Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.grad_outputs: list[Gradients] = []

    def gate_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.input_count = len(args)

        @jax.custom_vjp
        def gate(inputs: dict[int, jax.Array]) -> dict[int, jax.Array]:
            return inputs

        def forward(inputs: dict[int, Any]) -> Any:
            return gate(primal_values(inputs)), perturbed_positions(inputs)

        def backward(perturbed: _Positions, grads: dict[int, Any]) -> Any:
            grad_input = tuple(
                _dense(grads[i]) if i in perturbed else None for i in range(len(args))
            )
            if self.grad_outputs:
                grad_input = self._run(self.hooks, grad_input, self.grad_outputs.pop())
            return ({i: grad_input[i] for i in grads},)

        gate.defvjp(forward, backward, symbolic_zeros=True)
        inputs = _differentiable(args)
        self.inputs = gate(inputs) if inputs else {}
        return tuple(self.inputs.get(i, arg) for i, arg in enumerate(args))

    def gate_outputs(self, result: Any) -> Any:
        # A result that is no tuple counts as one output. An output may have arrays nested in it.
        structure: Any
        several = isinstance(result, tuple)
        leaves, structure = jax.tree.flatten(tuple(result) if several else (result,), is_stateful)
        count = len(leaves)

        @jax.custom_vjp
        def gate(outputs: dict[int, jax.Array], inputs: dict[int, jax.Array]) -> Any:
            return outputs

        def forward(outputs: dict[int, Any], inputs: dict[int, Any]) -> Any:
            zeros = {i: jnp.zeros_like(x.value) if x.perturbed else None for i, x in inputs.items()}
            return gate(primal_values(outputs), primal_values(inputs)), zeros

        def backward(zeros: dict[int, Any], grads: dict[int, Any]) -> Any:
            reached = {i: g for i, g in grads.items() if not isinstance(g, SymbolicZero)}
            if not reached:
                return dict.fromkeys(grads), dict.fromkeys(zeros)
            grad_leaves = map(reached.get, range(count))
            grad_output = self._run(self.pre_hooks, jax.tree.unflatten(structure, grad_leaves))
            # The zeros make sure that the other gate runs, even if the module ignores its input.
            if any(zero is not None for zero in zeros.values()):
                self.grad_outputs.append(grad_output)
            else:
                self._run(self.hooks, (None,) * self.input_count, grad_output)
            replaced = structure.flatten_up_to(grad_output)
            return {i: replaced[i] for i in grads}, zeros

        gate.defvjp(forward, backward, symbolic_zeros=True)
        traced = _differentiable(leaves)
        inputs, self.inputs = self.inputs, {}
        if not traced:
            return result
        gated = gate(traced, inputs)
        outputs = structure.unflatten([gated.get(i, leaf) for i, leaf in enumerate(leaves)])
        return getattr(result, "_make", tuple)(outputs) if several else outputs[0]

    def _run(self, hooks: Sequence[Hook], grads: Gradients, *others: Gradients) -> Gradients:
        what = f"A backward hook of {type(self.module).__name__}"
        grads, others = conjugated((grads, others))
        for hook in hooks:
            replaced = hook.function(self.module, grads, *others)
            if replaced is None:
                continue
            if not isinstance(replaced, (tuple, list)) or len(replaced) != len(grads):
                raise RuntimeError(f"{what} must return None or a tuple of {len(grads)} gradients.")
            grads = tuple(_replace(*pair, what) for pair in zip(grads, replaced, strict=True))
        return tuple(conjugated(grads))


def _replace(old: Any, new: Any, what: str) -> Any:
    def checked(old: Any, new: Any) -> Any:
        return None if old is None or new is None else checked_replacement(new, old, what)

    return jax.tree.map(checked, old, new, is_leaf=lambda x: x is None)


def _dense(grad: Any) -> jax.Array:
    return jnp.zeros(grad.shape, grad.dtype) if isinstance(grad, SymbolicZero) else grad
