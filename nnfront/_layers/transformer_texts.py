"""The text that the docstrings of the transformer and its parts share."""

from .settings import PLACEMENT

SETTINGS = f"""
Args:
    d_model: The number E of features in the input and the output.
    nhead: How many heads each attention has. It must divide ``d_model``.
    dim_feedforward: The number of hidden features in the feed-forward net.
    dropout: The probability of each dropout in training: on the attention weights, on the
        hidden features, and on the output of each block.
    activation: The activation of the feed-forward net: ``"relu"``, ``"gelu"`` or a function.
    layer_norm_eps: The ``eps`` of each ``LayerNorm``.
    batch_first: Whether the batch is the first axis of the inputs and the output, rather than
        the second. The masks are not affected.
    norm_first: Whether a ``LayerNorm`` comes before each block, rather than after each sum.
    bias: Whether the linear maps and the norms learn biases.
{PLACEMENT}"""

SEQUENCES = """
In the shapes below, N is the batch size, S the length of the source, T that of the target, and
E the number of features. For a single sample, leave out N everywhere. A boolean mask is True
where a position is hidden, and a floating-point mask is added to the attention scores. Nothing
is causal unless a mask says so.

Args:
    src: The source, of shape ``(S, N, E)``, or ``(N, S, E)`` with ``batch_first``.
    tgt: The target, of shape ``(T, N, E)``, or ``(N, T, E)`` with ``batch_first``.
    memory: The encoder's output, of shape ``(S, N, E)``, or ``(N, S, E)`` with ``batch_first``.
    src_mask: The mask of the source's self-attention, ``(S, S)`` or ``(N * nhead, S, S)``.
    mask: The mask of the source's self-attention, ``(S, S)`` or ``(N * nhead, S, S)``.
    tgt_mask: The mask of the target's self-attention, ``(T, T)`` or ``(N * nhead, T, T)``.
    memory_mask: The mask of the target's attention to the encoder's output, ``(T, S)`` or
        ``(N * nhead, T, S)``.
    src_key_padding_mask: The padding of each source, as a mask of shape ``(N, S)``.
    tgt_key_padding_mask: The padding of each target, as a mask of shape ``(N, T)``.
    memory_key_padding_mask: The padding of the encoder's output, as a mask of shape ``(N, S)``.
    is_causal: A promise that the self-attention's mask is the causal one, which allows a faster
        kernel. The mask must still be passed.
    src_is_causal: A promise that ``src_mask`` is the causal mask, which must still be passed.
    tgt_is_causal: A promise that ``tgt_mask`` is the causal mask, which must still be passed.
    memory_is_causal: A promise that ``memory_mask`` is the causal mask, which must still be
        passed.

Returns:
    An array in the shape of ``$result``.
"""

STACK = """
Args:
    num_layers: How many copies of the layer to run, one after another. They start with equal
        weights, and are trained separately.
    norm: A module to apply to the last layer's output, usually a ``LayerNorm``, or ``None``.
"""
