"""A recurrent layer's step, and the loop over time."""

from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from .._arrays.autocast import autocast
from .._arrays.find_ops import ops
from ._linear import mixed_linear

# (h,), or an LSTM's (h, c).
State: TypeAlias = tuple[jax.Array, ...]


def _projected(h: jax.Array, weight_hr: jax.Array | None) -> jax.Array:
    return h if weight_hr is None else mixed_linear(h, weight_hr)


def _lstm_cell(input_gates: jax.Array, hidden_gates: jax.Array, c: jax.Array) -> Any:
    return ops.fused_lstm_cell(input_gates, hidden_gates, c)[:2]


def _packed_lstm_cell(input_gates: jax.Array, hidden_gates: jax.Array, c: jax.Array) -> Any:
    """Keeps one array for the backward. In a loop, a GPU launches a kernel to store each."""

    @partial(jax.checkpoint, prevent_cse=False)
    def unpack_and_run(packed: jax.Array) -> Any:
        gates, c = jnp.split(packed, [input_gates.shape[1]], axis=1)
        return _lstm_cell(gates, jnp.zeros_like(gates), c)

    return unpack_and_run(jnp.concatenate([input_gates + hidden_gates, c], axis=1))


def next_state(
    mode: str,
    input_gates: jax.Array,
    hidden_gates: jax.Array,
    state: State,
    weight_hr: jax.Array | None,
) -> State:
    if mode == "LSTM":
        h, c = _lstm_cell(input_gates, hidden_gates, state[1])
        return _projected(h, weight_hr), c
    if mode == "GRU":
        return (ops.fused_gru_cell(input_gates, hidden_gates, state[0])[0],)
    activation = jnp.tanh if mode == "RNN_TANH" else ops.threshold
    return (activation(input_gates + hidden_gates),)


def _loop(
    mode: str,
    reverse: bool,
    precision: autocast,
    weight_hh: jax.Array,
    gates: list[jax.Array],
    start: State,
    weight_hr: jax.Array | None,
    lengths: jax.Array | None,
) -> tuple[State, jax.Array]:
    """``gates`` are the input's share at each step and, for a GRU, what to add to the state's."""

    def advance(old: State, step: tuple[jax.Array, ...]) -> tuple[State, jax.Array]:
        time, input_gates, *offsets = step
        hidden_gates = sum(offsets, mixed_linear(old[0], weight_hh))
        if mode == "LSTM":
            h, c = jax.lax.platform_dependent(
                input_gates, hidden_gates, old[1], cuda=_packed_lstm_cell, default=_lstm_cell
            )
            new: State = _projected(h, weight_hr), c
        else:
            new = next_state(mode, input_gates, hidden_gates, old, weight_hr)
        if lengths is not None:
            # The state rests in the padding, so a reversed sequence starts at its own end.
            new = jax.tree.map(partial(jnp.where, time < lengths[:, None]), new, old)
        return new, new[0]

    with precision:  # JAX may differentiate this after the caller's block has ended.
        steps = (jnp.arange(gates[0].shape[0]), *gates)
        return jax.lax.scan(advance, start, steps, reverse=reverse)


recur = jax.custom_jvp(_loop, nondiff_argnums=(0, 1, 2))


@recur.defjvp
def _recur_jvp(
    mode: str, reverse: bool, precision: autocast, primals: Any, tangents: Any
) -> tuple[Any, Any]:
    """A change of ``weight_hh`` acts as one of the gates, so its gradient is one large product."""
    weight_hh, gates, start, weight_hr, lengths = primals
    weight_tangent, gate_tangents, *others, _ = tangents
    loop = partial(_loop, mode, reverse, precision, weight_hh, lengths=lengths)
    results, linear_loop = jax.linearize(loop, gates, start, weight_hr)
    first, outputs = start[0][None], results[1]
    before = jnp.concatenate([outputs[1:], first] if reverse else [first, outputs[:-1]])
    with precision:
        _, moved = jax.jvp(partial(mixed_linear, before), (weight_hh,), (weight_tangent,))
    return results, linear_loop([*gate_tangents[:-1], gate_tangents[-1] + moved], *others)
