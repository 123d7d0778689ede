from .. import array, dtype, function, layer, normal


def packed(nn, rnn, input, lengths, *hx, enforce_sorted=False):
    batch_first = rnn.batch_first
    sequence = nn.utils.rnn.pack_padded_sequence(input, lengths, batch_first, enforce_sorted)
    output, state = rnn(sequence, *hx)
    steps = input.shape[1 if batch_first else 0]
    return nn.utils.rnn.pad_packed_sequence(output, batch_first, -1.0, steps), state


def packed_fields(nn, pack, *args, **kwargs):
    sequence = pack(*args, **kwargs)
    return sequence.data, sequence.sorted_indices, sequence.unsorted_indices


def padded_again(nn, pack, *args, total_length=None, **kwargs):
    return nn.utils.rnn.pad_packed_sequence(pack(*args, **kwargs), total_length=total_length)


def unpacked(nn, pack, *args, **kwargs):
    return nn.utils.rnn.unpack_sequence(pack(*args, **kwargs))


def through_data(nn, linear, input, lengths):
    sequence = nn.utils.rnn.pack_padded_sequence(input, lengths, enforce_sorted=False)
    mapped = nn.utils.rnn.PackedSequence(linear(sequence.data), *sequence[1:])
    return nn.utils.rnn.pad_packed_sequence(mapped)


def utility(name, *args, **kwargs):
    return function(f"utils.rnn.{name}", *args, **kwargs)


X, LENGTHS = normal(4, 3, 2), array([2, 4, 1])
RAGGED = [normal(1, 2), normal(3, 2), normal(2, 2)]
BOTH = {"bidirectional": True}

CASES = [
    layer("RNN", 2, 3)(X),
    layer("RNN", 2, 3, 2, "relu", False, True, **BOTH)(X, normal(4, 4, 3)),
    layer("RNN", 2, 3, nonlinearity="relu", bias=False)(normal(3, 2, scale=0)),
    layer("RNN", 2, 3, **BOTH)(X, LENGTHS).but(via=packed),
    layer("LSTM", 2, 3)(X),
    layer("LSTM", 2, 3, 2, proj_size=2, **BOTH)(X, (normal(4, 3, 2), normal(4, 3, 3))),
    layer("LSTM", 2, 3, batch_first=True)(normal(5, 2), (normal(1, 3), normal(1, 3))),
    layer("LSTM", 2, 3, bias=False, proj_size=1)(normal(3, 2, 2, scale=100)),
    layer("LSTM", 2, 3, 2, dropout=0.5)(normal(1, 1, 2)),
    layer("LSTM", 2, 3)(normal(4, 0, 2)),
    layer("LSTM", 2, 3, **BOTH)(X, LENGTHS, (normal(2, 3, 3), normal(2, 3, 3))).but(via=packed),
    layer("LSTM", 2, 3, dtype=dtype("bfloat16"))(normal(2, 2, dtype="bfloat16")).but(
        tolerance=0.03
    ),
    layer("GRU", 2, 3)(X, normal(1, 3, 3)),
    layer("GRU", 2, 3, 2, bias=False, dropout=1.0)(normal(5, 2)),
    layer("GRU", 2, 3, 2, batch_first=True, **BOTH)(X, [3, 2, 2, 1], enforce_sorted=True).but(
        via=packed
    ),
    layer("GRU", 2, 3, dropout=0.5)(X).but(warns=True),
    layer("RNNCell", 2, 3)(normal(4, 2), normal(4, 3)),
    layer("RNNCell", 2, 3, False, "relu")(normal(2)),
    layer("LSTMCell", 2, 3)(normal(4, 2), (normal(4, 3), normal(4, 3))),
    layer("LSTMCell", 2, 3, bias=False)(normal(2)),
    layer("GRUCell", 2, 3)(normal(2), normal(3)),
    layer("GRUCell", 2, 3, bias=False)(normal(4, 2)),
    layer("GRUCell", 0, 3)(normal(2, 0)),
    layer("RNN", 2, 3, nonlinearity="gelu").refused("'tanh' or 'relu'"),
    layer("RNN", 2, 3, proj_size=1).refused("proj_size"),
    layer("RNNBase", "Elman", 2, 3).refused("mode"),
    layer("LSTM", 2, 3, proj_size=3).refused("below hidden_size=3"),
    layer("LSTM", 2, 0).refused("hidden_size must be at least 1"),
    layer("LSTM", 2, 3.0).refused("hidden_size must be an int"),
    layer("LSTM", 2, 3, 2, 0.5).refused("bias must be True or False"),
    layer("LSTM", 2, 3, 2, dropout=1.5).refused("dropout"),
    layer("LSTM", 2, 3, 2, dropout=True).refused("dropout"),
    layer("LSTM", 3, 3)(X).refused("input_size=3"),
    layer("LSTM", 2, 3)(normal(2)).refused("2 or 3 axes"),
    layer("LSTM", 2, 3)(normal(0, 3, 2)).refused("no steps"),
    layer("LSTM", 2, 3)(X, normal(1, 3, 3)).refused("pair"),
    layer("LSTM", 2, 3)(X, (normal(1, 3, 3), normal(1, 1, 3))).refused(r"hx\[1\].*\(1, 3, 3\)"),
    layer("GRU", 2, 3, batch_first=True)(X, normal(4, 1, 3)).refused(r"\(1, 4, 3\)"),
    layer("GRU", 2, 3)(normal(4, 2), normal(1, 1, 3)).refused(r"\(1, 3\)"),
    layer("GRU", 2, 3)(normal(4, 2, dtype="float16")).refused("dtypes"),
    layer("GRUCell", 2, 3)(X).refused("1 or 2 axes"),
    layer("GRUCell", 2, 3)(normal(4, 2), normal(1, 3)).refused(r"\(4, 3\)"),
    layer("RNNCell", 2, 3, nonlinearity="gelu")(normal(2)).refused("'tanh' or 'relu'"),
    utility("pad_sequence", RAGGED),
    utility("pad_sequence", RAGGED, True, -2.5, "left"),
    utility("pad_sequence", [array([1, 2]), array([3])], padding_value=-100),
    utility("pad_sequence", [array([1], "uint8")], padding_value=-100).refused("cannot hold"),
    utility("pad_sequence", []).refused("one or more"),
    utility("pad_sequence", [normal(2, 2), normal(2, 3)]).refused("first axis"),
    utility("pad_sequence", RAGGED, padding_side="both").refused("padding_side"),
    utility("unpad_sequence", X, array([2, 0, 3, 1]), True).but(compiled=False),
    utility("pack_sequence", RAGGED, enforce_sorted=False).but(via=unpacked),
    utility("pack_sequence", RAGGED).refused("enforce_sorted=False"),
    utility("pack_padded_sequence", X, [2, 4, 1], enforce_sorted=False).but(via=packed_fields),
    utility("pack_padded_sequence", X, [3, 3, 1]).but(via=padded_again),
    utility("pack_padded_sequence", X, array([3, 3, 1]), total_length=6).but(via=padded_again),
    utility("pack_padded_sequence", X, array([3, 3, 1]), total_length=3).but(via=padded_again),
    utility("pack_padded_sequence", X, [3, 2, 1], total_length=2)
    .but(via=padded_again)
    .refused("too short"),
    utility("pack_padded_sequence", X, [3, 1, 0]).refused("from 1 to"),
    utility("pack_padded_sequence", X, [3, 1]).refused("2 lengths"),
    utility("invert_permutation", array([2, 0, 1])),
    layer("Linear", 2, 3)(X, LENGTHS).but(via=through_data, compiled=False),
]
