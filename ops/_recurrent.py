"""The elementwise part of an LSTM's and a GRU's step, which follows the two matrix products."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import check_floating, check_same_dtype
from ._cpu.fences import written_out
from ._docstrings import documented
from ._registry import define, register, register_tuned
from ._texts import FUSED_CELL


def _check_cell(where: str, gate_count: int, state_name: str, **arrays: jax.Array | None) -> None:
    check_floating(where, **arrays)
    check_same_dtype(where, **arrays)
    state = arrays.pop(state_name)
    if state is None or state.ndim != 2:
        raise ValueError(
            f"{where}: {state_name} must have shape (batch, hidden_size), "
            f"got {getattr(state, 'shape', None)}"
        )
    batch, width = state.shape[0], gate_count * state.shape[1]
    for name, array in arrays.items():
        expected = (width,) if name.endswith("bias") else (batch, width)
        if array is not None and array.shape != expected:
            raise ValueError(
                f"{where}: with {gate_count} gates and {state_name} of shape {state.shape}, "
                f"{name} must have shape {expected}, got {array.shape}"
            )


def _add_bias(gates: jax.Array, bias: jax.Array | None) -> jax.Array:
    return gates if bias is None else gates + bias[None]


@define(
    "fused_lstm_cell",
    outputs=("hy", "cy"),
    byproducts=("workspace",),
    needs=("cx", "cy", "workspace"),
)
@documented(FUSED_CELL, gates=4, order="input, forget, candidate, output")
def fused_lstm_cell(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    cx: jax.Array,
    input_bias: jax.Array | None = None,
    hidden_bias: jax.Array | None = None,
) -> None:
    """The elementwise part of an LSTM's step, which follows the two matrix products.

    It returns the next hidden state ``hy`` and cell state ``cy``, each ``(N, H)``, and
    ``workspace``, which holds the activated gates. The backward needs ``cx``, ``cy`` and
    ``workspace``.

    Args:
        cx: The cell state before the step, of shape ``(N, H)``.
    """
    gates = {"input_gates": input_gates, "hidden_gates": hidden_gates}
    biases = {"input_bias": input_bias, "hidden_bias": hidden_bias}
    _check_cell("fused_lstm_cell", 4, "cx", cx=cx, **gates, **biases)


@register(fused_lstm_cell, upcast=True)
def _lstm_forward(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    cx: jax.Array,
    input_bias: jax.Array | None,
    hidden_bias: jax.Array | None,
) -> tuple[jax.Array, ...]:
    gates = _add_bias(input_gates, input_bias) + _add_bias(hidden_gates, hidden_bias)
    admit, keep, candidate, emit = jnp.split(gates, 4, axis=1)
    admit, keep, emit = map(jax.nn.sigmoid, (admit, keep, emit))
    candidate = jnp.tanh(candidate)
    cy = keep * cx + admit * candidate
    return emit * jnp.tanh(cy), cy, jnp.concatenate([admit, keep, candidate, emit], axis=1)


@register(fused_lstm_cell, backward=True, upcast=True)
def _lstm_backward(
    grad_hy: jax.Array, grad_cy: jax.Array, cx: jax.Array, cy: jax.Array, workspace: jax.Array
) -> tuple[jax.Array, ...]:
    admit, keep, candidate, emit = jnp.split(workspace, 4, axis=1)
    squashed = jnp.tanh(cy)
    grad_cell = grad_cy + grad_hy * emit * (1 - squashed**2)
    by_gate = [
        grad_cell * candidate * admit * (1 - admit),
        grad_cell * cx * keep * (1 - keep),
        grad_cell * admit * (1 - candidate**2),
        grad_hy * squashed * emit * (1 - emit),
    ]
    grad_gates = jnp.concatenate(by_gate, axis=1)
    grad_bias = grad_gates.sum(0)
    return grad_gates, grad_gates, grad_cell * keep, grad_bias, grad_bias


# In a loop over time, `input_gates` and `workspace` are slices, which are slow to read if fused.
@register_tuned(fused_lstm_cell, upcast=True)
def _lstm_forward_on_cpu(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    cx: jax.Array,
    input_bias: jax.Array | None,
    hidden_bias: jax.Array | None,
) -> tuple[jax.Array, ...]:
    gates = _add_bias(written_out(input_gates), input_bias) + _add_bias(hidden_gates, hidden_bias)
    # One kernel for all four gates. A sigmoid made from tanh would round a small gate to 0.
    is_candidate = np.repeat([False, False, True, False], cx.shape[1])[None]
    workspace = jnp.where(is_candidate, jnp.tanh(gates), jax.nn.sigmoid(gates))
    admit, keep, candidate, emit = jnp.split(workspace, 4, axis=1)
    cy = keep * cx + admit * candidate
    return emit * jnp.tanh(cy), cy, workspace


@register_tuned(fused_lstm_cell, backward=True, upcast=True)
def _lstm_backward_on_cpu(
    grad_hy: jax.Array, grad_cy: jax.Array, cx: jax.Array, cy: jax.Array, workspace: jax.Array
) -> tuple[jax.Array, ...]:
    return _lstm_backward(grad_hy, grad_cy, cx, cy, written_out(workspace))


@define("fused_gru_cell", outputs=("hy",), byproducts=("workspace",), needs=("workspace",))
@documented(FUSED_CELL, gates=3, order="reset, update, candidate")
def fused_gru_cell(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    hx: jax.Array,
    input_bias: jax.Array | None = None,
    hidden_bias: jax.Array | None = None,
) -> None:
    """The elementwise part of a GRU's step, which follows the two matrix products.

    It returns the next state ``hy``, of shape ``(N, H)``, and ``workspace``, of shape
    ``(N, 5 * H)``. That holds the activated gates, ``hx``, and the state's share of the candidate,
    and is all that the backward needs.

    Args:
        hx: The state before the step, of shape ``(N, H)``.
    """
    gates = {"input_gates": input_gates, "hidden_gates": hidden_gates}
    biases = {"input_bias": input_bias, "hidden_bias": hidden_bias}
    _check_cell("fused_gru_cell", 3, "hx", hx=hx, **gates, **biases)


@register(fused_gru_cell, upcast=True)
def _gru_forward(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    hx: jax.Array,
    input_bias: jax.Array | None,
    hidden_bias: jax.Array | None,
) -> tuple[jax.Array, ...]:
    from_input = jnp.split(_add_bias(input_gates, input_bias), 3, axis=1)
    from_state = jnp.split(_add_bias(hidden_gates, hidden_bias), 3, axis=1)
    reset = jax.nn.sigmoid(from_input[0] + from_state[0])
    update = jax.nn.sigmoid(from_input[1] + from_state[1])
    recalled = from_state[2]
    candidate = jnp.tanh(from_input[2] + reset * recalled)
    hy = candidate + update * (hx - candidate)
    return hy, jnp.concatenate([reset, update, candidate, hx, recalled], axis=1)


@register(fused_gru_cell, backward=True, upcast=True)
def _gru_backward(grad_hy: jax.Array, workspace: jax.Array) -> tuple[jax.Array, ...]:
    reset, update, candidate, hx, recalled = jnp.split(workspace, 5, axis=1)
    grad_candidate = grad_hy * (1 - update) * (1 - candidate**2)
    grad_update = grad_hy * (hx - candidate) * update * (1 - update)
    grad_reset = grad_candidate * recalled * reset * (1 - reset)
    grad_input = jnp.concatenate([grad_reset, grad_update, grad_candidate], axis=1)
    grad_hidden = jnp.concatenate([grad_reset, grad_update, grad_candidate * reset], axis=1)
    return grad_input, grad_hidden, grad_hy * update, grad_input.sum(0), grad_hidden.sum(0)
