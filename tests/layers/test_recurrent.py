"""What the comparison with torch cannot show: compiles, packing under jit, and transforms."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from jax.test_util import check_grads

import nnfront as nn
from nnfront._arrays.packed import PackedSequence
from nnfront.utils.rnn import (
    pack_padded_sequence,
    pad_packed_sequence,
    pad_sequence,
    unpack_sequence,
    unpad_sequence,
)
from tests.helpers import Traces, close, make_mesh

X = np.random.default_rng(0).standard_normal((5, 4, 2)).astype(np.float32)
LENGTHS = np.array([2, 4, 1, 4])


def pack(input=X, lengths=LENGTHS):
    return pack_padded_sequence(input, lengths, enforce_sorted=False)


@pytest.fixture(autouse=True)
def _seed():
    nn.manual_seed(0)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
def test_the_program_does_not_grow_with_the_sequence(kind):
    apply, parameters, buffers = nn.functionalize(kind(2, 3, bidirectional=True))

    def loss(parameters, input, lengths):
        (output, _), _ = apply(parameters, buffers, pack(input, lengths))
        return output.padded.sum()

    def lines(steps):
        input = jax.ShapeDtypeStruct((steps, 4, 2), np.float32)
        return jax.jit(jax.grad(loss)).lower(parameters, input, LENGTHS).as_text().count("\n")

    # Both are long enough for the tuned kernels, which take a few more lines.
    assert lines(7000) == lines(70000)


def test_one_trace_serves_every_set_of_lengths():
    gru, traces = nn.GRU(2, 3, bidirectional=True), Traces()

    def run(sequence):
        traces.note()
        return gru(sequence)

    compiled = nn.jit(run)
    compiled(pack())
    traces.clear()
    for lengths in ([1, 1, 2, 1], [5, 3, 4, 2]):
        output, state = compiled(pack(X, lengths))
        for index, sequence in enumerate(unpack_sequence(output)[:2]):
            alone, alone_state = gru(X[: lengths[index], index])
            close(sequence, alone)
            close(state[:, index], alone_state)
    assert not traces


def test_what_is_in_the_padding_reaches_no_gradient():
    lstm = nn.LSTM(2, 3)
    dirty = np.where((np.arange(5)[:, None] < LENGTHS)[..., None], X, np.nan)
    gradient = nn.jit(nn.grad(lambda lstm, input: lstm(pack(input))[0].data.sum()))
    for name, expected in gradient(lstm, X).items():
        assert np.isfinite(expected).all()
        np.testing.assert_array_equal(gradient(lstm, dirty)[name], expected)


@pytest.mark.parametrize(
    ("use", "remedy"),
    [
        (lambda sequence: sequence.data, "with_padded"),
        (lambda sequence: sequence.batch_sizes, "with_padded"),
        (lambda sequence: PackedSequence(X[0], sequence.lengths), "with_padded"),
        (pad_packed_sequence, "total_length=5"),
        (
            lambda sequence: pad_packed_sequence(sequence.to(np.int8), total_length=4),
            "total_length=5",
        ),
        (unpack_sequence, "outside"),
    ],
)
def test_a_shape_that_depends_on_traced_lengths_is_refused(use, remedy):
    with pytest.raises(RuntimeError, match=f"not known under jit.*{remedy}"):
        jax.jit(use)(pack())


@pytest.mark.parametrize(
    ("lengths", "total_length", "message"),
    [
        ([6, 2, 2, 1], 7, "from 1 to the input's 5 steps"),
        ([3, 2, 2, 0], 5, "from 1 to"),
        ([1, 2, 2, 1], 5, "enforce_sorted=False"),
        ([4, 2, 2, 1], 3, "total_length=3 is too short"),
    ],
)
def test_bad_lengths_raise_or_give_nan(lengths, total_length, message):
    def round_trip(lengths):
        return pad_packed_sequence(pack_padded_sequence(X, lengths), total_length=total_length)[0]

    with pytest.raises(ValueError, match=message):
        round_trip(lengths)
    assert np.isnan(np.asarray(jax.jit(round_trip)(np.array(lengths)))[0]).all()


def test_bad_lengths_of_tokens_show_in_their_embeddings():
    embed = jax.jit(lambda lengths: pack(np.ones((5, 4), int), lengths).with_padded(X).padded)
    assert np.isnan(np.asarray(embed(np.array([6, 1, 1, 1])))).all()


def test_a_packed_sequence_stands_in_for_a_named_tuple():
    sequence = pack()
    data, batch_sizes, order, ranks = sequence
    assert (batch_sizes.tolist(), order.tolist()) == ([4, 3, 2, 2], [1, 3, 0, 2])
    doubled = [
        sequence._replace(data=2 * data),
        PackedSequence((2 * data, batch_sizes), unsorted_indices=ranks),
        pickle.loads(pickle.dumps(sequence.with_padded(2 * X))),
    ]
    for other in doubled:
        padded, lengths = pad_packed_sequence(other, total_length=5)
        np.testing.assert_array_equal(padded, 2 * np.asarray(sequence.padded))
        np.testing.assert_array_equal(lengths, LENGTHS)
    assert sequence.half().cpu().data.dtype == np.float16


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PackedSequence(X, [2, 3]), "never rise"),
        (lambda: PackedSequence(X, [2, 2]), "add up"),
        (lambda: PackedSequence(X, [3, 2], [0, 1, 1]), "order the 3 sequences"),
        (lambda: PackedSequence(X, [3, 2], [1, 2, 0], [1, 2, 0]), "undo"),
        (lambda: pack().with_padded(X[:3]), r"\(5, 4\)"),
        (lambda: pack(X, [1.5, 1, 1, 1]), "whole numbers"),
        (lambda: unpad_sequence(X, [6, 1, 1, 1]), "5 steps"),
        (lambda: nn.RNNBase("GRU", 2, 3, proj_size=1), "only an LSTM"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_padding_keeps_large_integers_exact():
    tokens = [np.array([2**30 + 1, 7]), np.array([5])]
    padded = pad_sequence(tokens, padding_value=2**30 + 3)
    again, _ = pad_packed_sequence(pack(padded, [2, 1]), padding_value=2**30 + 3)
    assert padded.tolist() == again.tolist() == [[2**30 + 1, 5], [7, 2**30 + 3]]


def test_weights_are_looked_up_on_each_call():
    gru = nn.GRU(2, 3)
    halved = copy.deepcopy(gru)
    halved.weight_hh_l0.data *= 0.5
    nn.utils.weight_norm(gru, "weight_hh_l0")
    gru.flatten_parameters()
    gru.weight_hh_l0_g.data *= 0.5
    close(gru(X)[0], halved(X)[0])
    nn.backward(lambda: gru(X)[0].sum())
    assert np.any(gru.weight_hh_l0_g.grad) and np.any(gru.weight_hh_l0_v.grad)


def test_all_weights_lists_the_parameters_of_each_layer_and_direction():
    lstm = nn.LSTM(40, 100, 2, bidirectional=True, proj_size=30)
    assert [len(weights) for weights in lstm.all_weights] == [5] * 4
    listed = [weight for weights in lstm.all_weights for weight in weights]
    assert list(map(id, listed)) == list(map(id, lstm.parameters()))
    for weight in [*listed, *nn.GRUCell(40, 100).parameters()]:
        assert 0.095 < np.abs(np.asarray(weight)).max() <= 0.1


def test_dropout_acts_between_layers_and_draws_afresh():
    rnn = nn.RNN(1, 1, 2, "relu", bias=False, dropout=0.25)
    for name, weight in rnn.named_parameters():
        weight.data.fill_(1 if "ih" in name else 0)
    run = nn.jit(lambda: rnn(jnp.ones((50, 80, 1))))
    output, state = jax.device_get(run())
    close(np.unique(output), [0, 4 / 3])
    assert (output == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert (state[0] == 1).all()
    assert (output != run()[0]).any()


def test_bfloat16_state_does_not_stall():
    counter = nn.RNN(1, 1, nonlinearity="relu", bias=False, dtype=jnp.bfloat16)
    for weight in counter.parameters():
        weight.data.fill_(1)
    _, state = counter(jnp.ones((1024, 1), jnp.bfloat16))
    assert (state.dtype, state.item()) == (jnp.bfloat16, 1024)


@pytest.mark.parametrize("enforce_sorted", [False, True])
def test_a_sharded_batch_gives_the_same_gradient(enforce_sorted):
    apply, parameters, buffers = nn.functionalize(nn.LSTM(2, 3))

    def loss(parameters, input, lengths):
        sequence = pack_padded_sequence(input, lengths, enforce_sorted=enforce_sorted)
        return apply(parameters, buffers, sequence)[0][0].padded.sum()

    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    specs = P(), P(None, "batch"), P("batch")
    arguments = parameters, X, np.array([5, 3, 3, 1])
    expected = jax.jit(jax.grad(loss))(*arguments)
    placed = jax.device_put(arguments, tuple(NamedSharding(mesh, spec) for spec in specs))
    by_hand = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=specs, out_specs=P())
    with jax.set_mesh(mesh):
        for gradient in (jax.grad(loss), by_hand):
            jax.tree.map(close, jax.jit(gradient)(*placed), expected)


def test_a_batch_that_torch_packed_is_taken_as_it_is():
    torch = pytest.importorskip("torch")
    theirs = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(X), LENGTHS, False, False)
    ours = pack_padded_sequence(X[:4], LENGTHS, enforce_sorted=False)
    rnn = nn.RNN(2, 3)
    np.testing.assert_array_equal(rnn(theirs)[1], rnn(ours)[1])
    np.testing.assert_array_equal(pad_packed_sequence(theirs)[0], ours.padded)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_forward_mode_and_second_derivatives_in_the_weights(kind):
    with jax.enable_x64():
        apply, params, buffers = nn.functionalize(kind(2, 3, bidirectional=True).double())
        input = np.linspace(-1, 1, 16).reshape(4, 2, 2)

        def loss(params):
            return (apply(params, buffers, input)[0][0] ** 2).sum()

        check_grads(jax.jit(loss), (params,), order=2)
