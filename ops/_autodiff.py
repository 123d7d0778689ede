"""Joins a forward and a backward into one function that every JAX transform can handle."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ._linear_map import Arrays, LinearMap, jvp_of_some
from ._matmul_precision import users_matmul_precision
from ._meshes import call_sharded, call_sharded_like, vary_like


def _is_inexact(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


@dataclass(frozen=True)
class Pair:
    """An op with its settings fixed, on flat lists of arrays.

    ``backward(inputs, results, grads, moving)`` returns a gradient, or ``None``, for each input
    that ``moving`` numbers. The results after the first ``output_count`` are by-products.

    JAX traces derivatives after the caller's blocks have ended, so the pair keeps the user's
    matmul precision as it was then, and runs every kernel under that.
    """

    name: str
    forward: Callable[..., Arrays]
    backward: Callable[[Arrays, Arrays, Arrays, list[int]], Arrays] | None
    output_count: int
    precision: str | None = field(default_factory=users_matmul_precision)

    def __call__(self, *inputs: jax.Array) -> Arrays:
        return _differentiable(self, False, *vary_like(inputs, inputs))

    def results(self, *inputs: jax.Array) -> Arrays:
        """Run the forward."""
        with jax.default_matmul_precision(self.precision):
            return self.forward(*inputs)

    def tangents(self, inputs: Arrays, moving: dict[int, Any], picked: list[int]) -> Arrays:
        """Derive the tangents of the ``picked`` results from the forward."""
        _, tangents = jvp_of_some(self.results, inputs, moving)
        return [tangents[i] for i in picked]

    def gradients(
        self, inputs: Arrays, results: Arrays, grads: Arrays, moving: list[int]
    ) -> Arrays:
        """Run the backward. What it leaves out is derived from the forward, never taken as zero."""
        assert self.backward is not None
        with jax.default_matmul_precision(self.precision):
            returned = self.backward(inputs, results, grads, moving)
        gradients = []
        for i, gradient in zip(moving, returned, strict=True):
            if gradient is None:
                gradient = self._derived_gradient(inputs, grads, i)
            gradients.append(gradient.astype(inputs[i].dtype))
        return gradients

    def _derived_gradient(self, inputs: Arrays, grads: Arrays, index: int) -> Any:
        def outputs(input: jax.Array) -> Arrays:
            results = self.results(*inputs[:index], input, *inputs[index + 1 :])
            return list(results[: self.output_count])

        return jax.vjp(outputs, inputs[index])[1](list(grads))[0]

    def linearized(self, input_count: int, moving: list[int], picked: list[int]) -> LinearMap:
        """The map from the tangents of the ``moving`` inputs to those of the ``picked`` outputs."""

        def derive(inputs: Arrays, tangents: Arrays) -> Arrays:
            return self.tangents(inputs, dict(zip(moving, tangents, strict=True)), picked)

        def apply(fixed: Arrays, tangents: Arrays) -> Arrays:
            inputs, results = fixed[:input_count], fixed[input_count:]
            return list(call_sharded_like(derive, (inputs, tangents), [results[i] for i in picked]))

        def transpose(fixed: Arrays, cotangents: Arrays) -> Arrays:
            inputs, results = fixed[:input_count], fixed[input_count:]
            given = dict(zip(picked, cotangents, strict=True))
            grads = [given.get(i) for i in range(self.output_count)]
            backward = partial(self.gradients, moving=moving)
            like = [inputs[i] for i in moving]
            return list(call_sharded_like(backward, (inputs, results, grads), like))

        return LinearMap(self.name, apply, transpose)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(pair: Pair, for_backward: bool, *inputs: jax.Array) -> Arrays:
    return list(call_sharded(pair.results, inputs))


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _jvp(pair: Pair, for_backward: bool, inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    results = _differentiable(pair, True, *inputs)
    moving = {
        i: tangent
        for i, tangent in enumerate(tangents)
        if not isinstance(tangent, SymbolicZero) and _is_inexact(inputs[i])
    }
    inexact = [i for i, result in enumerate(results) if moving and _is_inexact(result)]
    outputs = [i for i in inexact if i < pair.output_count]
    byproducts = [i for i in inexact if i >= pair.output_count]

    found: dict[int, Any] = {}
    if outputs:
        if pair.backward is None:
            raise NotImplementedError(
                f"{pair.name} has no backward, so it cannot be differentiated. Register one with "
                f"ops.register({pair.name!r}, kernel, backward=True), or pass its inputs through "
                "jax.lax.stop_gradient."
            )
        linear_map = pair.linearized(len(inputs), list(moving), outputs)
        like = [results[i] for i in outputs]
        mapped = linear_map(like, [*inputs, *results], list(moving.values()))
        found.update(zip(outputs, mapped, strict=True))
    if byproducts and for_backward:
        # To the caller a saved statistic is a constant. But the backward reads it, so a second
        # derivative must see how it moves with the inputs.
        derive = partial(pair.tangents, picked=byproducts)
        derived = call_sharded_like(derive, (inputs, moving), [results[i] for i in byproducts])
        found.update(zip(byproducts, derived, strict=True))

    zeros = [SymbolicZero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [found.get(i, zero) for i, zero in enumerate(zeros)]
