"""The fused LSTM and GRU cells."""

from typing import Any

import jax
import jax.numpy as jnp

from nnfront import ops

from .pair import Pair, check_shapes


def _wanted(state: str, has_bias: bool) -> tuple[str, ...]:
    biases = ("input_bias", "hidden_bias") if has_bias else ()
    return ("input_gates", "hidden_gates", state, *biases)


def _check_workspace(where: str, workspace: jax.Array, state: jax.Array, parts: int) -> None:
    if state.ndim != 2:
        raise ValueError(f"{where}: expected a state of shape (N, H), got {state.shape}")
    check_shapes(where, (state.shape[0], parts * state.shape[1]), workspace=workspace)


def _lstm(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    cx: jax.Array,
    input_bias: jax.Array | None = None,
    hidden_bias: jax.Array | None = None,
) -> tuple[jax.Array, ...]:
    return ops.fused_lstm_cell(input_gates, hidden_gates, cx, input_bias, hidden_bias)


def _lstm_backward(
    grad_hy: jax.Array | None,
    grad_cy: jax.Array | None,
    cx: jax.Array,
    cy: jax.Array,
    workspace: jax.Array,
    has_bias: bool,
) -> Any:
    op = ops.fused_lstm_cell
    _check_workspace(op.name, workspace, cx, 4)
    check_shapes(op.name, cx.shape, grad_hy=grad_hy, grad_cy=grad_cy, cy=cy)
    grads = [jnp.zeros_like(cx) if grad is None else grad for grad in (grad_hy, grad_cy)]
    return op.backward(*grads, cx, cy, workspace, wanted=_wanted("cx", has_bias))


def _gru(
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    hx: jax.Array,
    input_bias: jax.Array | None = None,
    hidden_bias: jax.Array | None = None,
) -> tuple[jax.Array, ...]:
    return ops.fused_gru_cell(input_gates, hidden_gates, hx, input_bias, hidden_bias)


def _gru_backward(grad_hy: jax.Array, workspace: jax.Array, has_bias: bool) -> Any:
    op = ops.fused_gru_cell
    _check_workspace(op.name, workspace, grad_hy, 5)
    return op.backward(grad_hy, workspace, wanted=_wanted("hx", has_bias))


def _cell(name: str, forward: Any, backward: Any, outputs: tuple[str, ...], state: str) -> Pair:
    results = (*outputs, "workspace")
    gradients = tuple(f"grad_{input}" for input in _wanted(state, has_bias=True))
    return Pair(name, forward, backward, results, len(results), gradients, native=True)


PAIRS = (
    _cell("fused_lstm_cell", _lstm, _lstm_backward, ("hy", "cy"), "cx"),
    _cell("fused_gru_cell", _gru, _gru_backward, ("hy",), "hx"),
)
