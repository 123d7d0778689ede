"""The fused cells against torch's cells, on drawn sizes and scales."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ops

torch = pytest.importorskip("torch")


def torch_cell(gate_count, input_gates, hidden_gates, state, *biases):
    """torch fuses cells only on a GPU, so this feeds the gates to a whole cell, row by row."""
    identity = torch.eye(input_gates.shape[1])
    no_weight = torch.zeros(len(identity), state.shape[1])
    input_bias, hidden_bias = biases or (torch.zeros(len(identity)),) * 2
    cell = torch.lstm_cell if gate_count == 4 else torch.gru_cell
    rows = []
    for from_input, from_state, row in zip(input_gates, hidden_gates, state[:, None], strict=True):
        hx = (row, row) if gate_count == 4 else row
        new = cell(from_input[None], hx, identity, no_weight, input_bias, from_state + hidden_bias)
        rows.append(new if gate_count == 4 else (new,))
    return [torch.cat(parts) for parts in zip(*rows, strict=True)]


@pytest.mark.parametrize(("op", "gate_count"), [(ops.fused_lstm_cell, 4), (ops.fused_gru_cell, 3)])
@settings(max_examples=8)
@given(st.integers(1, 4), st.integers(1, 5), st.booleans(), st.sampled_from([0.01, 1, 5, 200]))
def test_cell_matches_torch(op, gate_count, batch, size, has_bias, scale):
    rng, width = np.random.default_rng(0), gate_count * size
    shapes = [(batch, width), (batch, width), (batch, size)] + [(width,)] * (2 * has_bias)
    inputs = [scale * rng.standard_normal(shape, np.float32) for shape in shapes]
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    outputs = torch_cell(gate_count, *tensors)
    cotangents = [rng.standard_normal(y.shape, np.float32) for y in outputs]
    gradients = torch.autograd.grad(outputs, tensors, list(map(torch.tensor, cotangents)))

    def both(*inputs):
        outputs, pull_back = jax.vjp(lambda *inputs: list(op(*inputs)[:-1]), *inputs)
        return [*outputs, *pull_back(cotangents)]

    for ours, theirs in zip(jax.jit(both)(*inputs), [*outputs, *gradients], strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-5, atol=1e-6 * max(scale, 1))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 8), (2, 8), (2,)], r"cx must have shape \(batch, hidden_size\)"),
        ([(2, 8), (1, 8), (2, 2)], r"hidden_gates must have shape \(2, 8\)"),
        ([(2, 8), (2, 8), (2, 2), (1,)], r"input_bias must have shape \(8,\)"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        ops.fused_lstm_cell(*(np.zeros(shape, np.float32) for shape in shapes))
