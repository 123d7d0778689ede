"""The arithmetic and checks behind the recurrent layers. As in torch, none of it is public."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_factor, current_precision
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._arrays.packed import PackedSequence, adopt_packed
from ._dropout import dropout
from ._linear import mixed_linear
from ._recurrence import State, next_state, recur
from ._widening import widen

GATE_COUNTS = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


class Weights(NamedTuple):
    """The arrays of a cell, or of one layer in one direction."""

    weight_ih: jax.Array
    weight_hh: jax.Array
    bias_ih: jax.Array | None = None
    bias_hh: jax.Array | None = None
    weight_hr: jax.Array | None = None


def _widen(arrays: Any) -> Any:
    """Rounding errors add up over the steps, in the state and in the weights' gradients."""
    return jax.tree.map(widen, arrays)


def _state_sizes(mode: str, weights: Weights) -> tuple[int, ...]:
    gate_rows, output_size = weights.weight_hh.shape
    return (output_size, gate_rows // 4) if mode == "LSTM" else (output_size,)


def _check_dtype(where: str, input: jax.Array, **others: jax.Array) -> None:
    """Under autocast, weights and states stay as they are until they enter a product."""
    factors = {name: as_factor(array) for name, array in others.items()}
    ops.check_same_dtype(where, input=input, **factors)


def _check_input(where: str, input: jax.Array, weights: Weights, ranks: tuple[int, ...]) -> None:
    size = weights.weight_ih.shape[1]
    if input.ndim not in ranks or input.shape[-1] != size:
        raise ValueError(
            f"{where}: expected input with {' or '.join(map(str, ranks))} axes, the last of "
            f"input_size={size}, got shape {input.shape}"
        )
    _check_dtype(where, input, weight=weights.weight_ih)


def _initial_state(
    where: str, hx: Any, input: jax.Array, leading: tuple[int, ...], sizes: tuple[int, ...]
) -> State | None:
    if hx is None:
        return None
    if len(sizes) == 2 and (not isinstance(hx, tuple | list) or len(hx) != 2):
        raise TypeError(f"{where}: hx must be a pair (h, c), got {type(hx).__name__}")
    state = tuple(map(as_array, hx)) if len(sizes) == 2 else (as_array(hx),)
    names = ("hx[0]", "hx[1]") if len(sizes) == 2 else ("hx",)
    for name, array, size in zip(names, state, sizes, strict=True):
        _check_dtype(where, input, hx=array)
        if array.shape != (*leading, size):
            raise ValueError(
                f"{where}: for input of shape {input.shape}, {name} must have shape "
                f"{(*leading, size)}, got {array.shape}"
            )
    return state


def _start(mode: str, weights: Weights, input: jax.Array, state: State | None) -> State:
    """The first state for ``(batch, features)`` input, sharded like it as a scan requires."""
    zero = jnp.zeros_like(input.sum(1, keepdims=True))
    if state is None:
        state = tuple(jnp.zeros((1, size), zero.dtype) for size in _state_sizes(mode, weights))
    return tuple(zero + jnp.atleast_2d(array) for array in state)


def recurrent_cell(where: str, mode: str, input: ArrayLike, hx: Any, weights: Weights) -> Any:
    """One step on ``(batch, features)`` or ``(features,)``. Returns ``h``, or ``(h, c)``."""
    input = as_factor(input)
    _check_input(where, input, weights, ranks=(1, 2))
    state = _initial_state(where, hx, input, input.shape[:-1], _state_sizes(mode, weights))
    state = _run_cell(mode, input, state, weights)
    return state if mode == "LSTM" else state[0]


@partial(jax.jit, static_argnums=0)
def _run_cell(mode: str, input: jax.Array, state: State | None, weights: Weights) -> Any:
    batch, state, weights = _widen((jnp.atleast_2d(input), state, weights))
    input_gates = mixed_linear(batch, weights.weight_ih, weights.bias_ih)
    state = _start(mode, weights, batch, state)
    hidden_gates = mixed_linear(state[0], weights.weight_hh, weights.bias_hh)
    state = next_state(mode, input_gates, hidden_gates, state, weights.weight_hr)
    return tuple((x if input.ndim == 2 else x[0]).astype(input.dtype) for x in state)


def recurrent_layers(
    where: str,
    mode: str,
    input: ArrayLike | PackedSequence,
    hx: Any,
    layers: Sequence[Sequence[Weights]],
    dropout_p: float,
    batch_first: bool,
) -> tuple[Any, Any]:
    """Run a stack of layers, each with weights for one or two directions.

    Returns the last layer's output at every step, and the final ``h`` or ``(h, c)`` of all.
    """
    input = adopt_packed(input)
    if isinstance(input, PackedSequence):
        values, lengths, time_axis = as_factor(input.padded), input.lengths, 0
    else:
        values, lengths = as_factor(input), None
        time_axis = 1 if batch_first and values.ndim == 3 else 0
    first, directions = layers[0][0], len(layers[0])
    _check_input(where, values, first, ranks=(2, 3) if lengths is None else (3,))
    if values.shape[time_axis] == 0:
        raise ValueError(f"{where}: the input of shape {values.shape} has no steps")
    batch = (values.shape[1 - time_axis],) if values.ndim == 3 else ()
    leading = (len(layers) * directions, *batch)
    states = _initial_state(where, hx, values, leading, _state_sizes(mode, first))

    finals = []
    for index, layer in enumerate(layers):
        if index and dropout_p:
            values = dropout(values, dropout_p)
        rows = None if states is None else index * directions
        values, layer_finals = _run_layer(mode, time_axis, rows, values, lengths, states, layer)
        finals += layer_finals
    final = _stack(finals)
    output = input.with_padded(values) if isinstance(input, PackedSequence) else values
    return output, final if mode == "LSTM" else final[0]


@jax.jit
def _stack(states: list[State]) -> State:
    return tuple(jnp.stack(parts) for parts in zip(*states, strict=True))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_layer(
    mode: str,
    time_axis: int,
    first_row: int,
    input: jax.Array,
    lengths: jax.Array | None,
    states: State | None,
    directions: Sequence[Weights],
) -> Any:
    """One layer, whose initial states are the rows of ``states`` from ``first_row`` on."""
    is_batched = input.ndim == 3
    steps = input.swapaxes(0, time_axis) if is_batched else input[:, None]
    steps, states, directions = _widen((steps, states, directions))
    outputs, finals = [], []
    for direction, weights in enumerate(directions):
        state = None if states is None else tuple(x[first_row + direction] for x in states)
        with ops.torch_precision(steps.dtype, "high"):  # As in cuDNN's layers, which torch uses.
            final, output = _scan(mode, weights, steps, lengths, state, reverse=direction == 1)
        outputs.append(output)
        finals.append(final if is_batched else tuple(x[0] for x in final))
    output = jnp.concatenate(outputs, axis=-1)
    output = output.swapaxes(0, time_axis) if is_batched else output[:, 0]
    return jax.tree.map(lambda x: x.astype(input.dtype), (output, finals))


def _scan(
    mode: str,
    weights: Weights,
    steps: jax.Array,
    lengths: jax.Array | None,
    state: State | None,
    reverse: bool,
) -> tuple[State, jax.Array]:
    # One large product for all steps is much faster than a small one in each.
    gates = [mixed_linear(steps, weights.weight_ih, weights.bias_ih)]
    if mode == "GRU":  # Its reset gate scales the state's share, so the two shares stay apart.
        gates.append(jnp.zeros_like(gates[0]))
    if weights.bias_hh is not None:
        gates[-1] += weights.bias_hh[None, None]
    start = _start(mode, weights, steps[0], state)
    arrays = weights.weight_hh, gates, start, weights.weight_hr, lengths
    return recur(mode, reverse, current_precision(), *arrays)
