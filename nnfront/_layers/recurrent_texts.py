"""The text that the docstrings of the recurrent layers and cells share."""

from .settings import PLACEMENT

SIZES = f"""
Args:
    input_size: The number of features in each step of the input.
    hidden_size: The number of features in the state.
    bias: Whether to learn the biases ``bias_ih`` and ``bias_hh``.
    nonlinearity: ``"tanh"`` or ``"relu"``.
{PLACEMENT}"""

ELMAN_STEP = """
A step takes the input ``x`` and the state ``h``, and computes

    h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)
"""

LSTM_STEP = """
The state is a pair ``(h, c)`` (Hochreiter and Schmidhuber, 1997, "Long Short-Term Memory"). A
step takes the input ``x``, and computes

    i, f, g, o = split(W_ih x + b_ih + W_hh h + b_hh, 4)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    h = sigmoid(o) * tanh(c)
"""

GRU_STEP = """
A step takes the input ``x`` and the state ``h`` (Cho et al., 2014). As in torch, the reset gate
``r`` acts after the product with ``W_hh``:

    x_r, x_z, x_n = split(W_ih x + b_ih, 3)
    h_r, h_z, h_n = split(W_hh h + b_hh, 3)
    r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
    h = (1 - z) * tanh(x_n + r * h_n) + z * h
"""

LAYERS = f"""
In the shapes below, L is the number of steps, N the batch size, and D is 2 if the layers are
bidirectional and 1 otherwise. For a single sequence, leave out N everywhere. The time to
compile does not grow with L.

The parameters of layer 0 are ``weight_ih_l0``, ``weight_hh_l0``, ``bias_ih_l0`` and
``bias_hh_l0``, and those of the backward direction end in ``_reverse``. All start uniform
within ``1 / sqrt(hidden_size)`` of zero.

Args:
    num_layers: How many layers to stack. Each reads the outputs of the one before it.
    batch_first: Whether the batch is the first axis of the input and the output, rather than
        the second. The state is not affected.
    dropout: The probability of dropout on the outputs of every layer but the last, in training.
    bidirectional: Whether each layer also reads the sequence backwards, with weights of its
        own. The outputs of the two directions are concatenated.
    proj_size: If not 0, a further matrix ``weight_hr`` maps an LSTM's ``h`` down to this size
        at each step. It must be below ``hidden_size``, and takes its place in the shapes of
        ``h`` and the output.
    input: An array of shape ``(L, N, input_size)``, or ``(N, L, input_size)`` with
        ``batch_first``, or a ``PackedSequence``.
    hx: The state to start from, which is zero by default. It is $state of shape
        ``(D * num_layers, N, hidden_size)``.

Returns:
    The pair ``(output, state)``. The output is the last layer's ``h`` at every step, laid out
    or packed like the input, with ``D * hidden_size`` features. The state is that of every
    layer after its last step, in the form of ``hx``.
{SIZES}"""

CELL = f"""
The parameters are ``weight_ih``, ``weight_hh``, ``bias_ih`` and ``bias_hh``. All start uniform
within ``1 / sqrt(hidden_size)`` of zero.

Args:
    input: One step, of shape ``(N, input_size)`` for a batch of N, or ``(input_size,)``.
    hx: The state before the step, which is zero by default. It is $state of shape
        ``(N, hidden_size)`` or ``(hidden_size,)``.

Returns:
    The state after the step, in the form of ``hx``.
{SIZES}"""
