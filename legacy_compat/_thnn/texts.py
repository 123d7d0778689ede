"""What the arguments of the ``_thnn_*`` functions mean, family by family."""

_COMMON = """
Args:
    self: The input of the forward.
    grad_output: The gradient of the forward's output, in that output's shape.
    output: What the forward returned.
    buffer: Scratch memory in THNN. It is never read, so pass anything.
    columns, ones: Scratch memory in THNN. They are never read, so pass anything.
    finput, fgrad_input: Scratch memory in THNN. They are never read, so pass anything.
    kernel_size: The size of a window: one int, or one for each spatial axis.
    stride: The step between windows: one int, or one for each spatial axis.
    padding: The padding on both sides of each spatial axis.
    dilation: The step between the elements of a window.
    output_size: The output's size along each spatial axis.
"""

_LOSS = """
Args:
    self: The predictions. Scores for ``C`` classes are ``(N, C)`` or ``(C,)``, and in
        ``nll_loss2d`` they are ``(N, C, H, W)``.
    target: The wanted values, in the shape of ``self``. For ``nll_loss``, ``nll_loss2d`` and
        ``multi_margin_loss`` they are class indices, in that shape without the class axis. For
        ``multilabel_margin_loss`` each row lists its classes, up to a first -1.
    weight: None, or a factor on the loss of each class. In ``binary_cross_entropy`` it has one for
        each element.
    reduction: 0 to return each loss, 1 for their mean, or 2 for their sum.
    p: The power of the hinge, 1 or 2.
    margin: The lead of the right class at which another class stops adding to the loss.
    ignore_index: A target with this value adds nothing to the loss or the gradient.
    total_weight: The summed weight of the targets, as the ``_forward`` function returned it.
    is_target: The mask of each row's classes, as the ``_forward`` function returned it.
"""

_ACTIVATION = """
Args:
    self: The input, of any shape.
    alpha: A factor on the negative outputs.
    scale: A factor on all outputs.
    input_scale: A factor on the input, where it is positive too.
    dim: The axis that is split in two. The output has half its size.
    min_val, max_val: The lowest and the highest output.
    negative_slope: What the elements below zero are multiplied by.
    noise: The factor of each element. In training the forward writes it, so pass an
        ``nn.Buffer()``, and the backward reads it.
    lower, upper: The bounds of the random slopes.
    training: Whether the slopes are random. Otherwise they are midway between the bounds.
    generator: A JAX key, or None for the stream of ``nn.manual_seed``.
    beta: How sharp the bend is, in ``log(1 + exp(beta * x)) / beta``.
    threshold: Where ``beta * x`` is above this, the output is the input itself.
    lambd: How far each element moves towards zero.
"""

_POOLING = """
Args:
    self: The input, of shape ``(N, C, *spatial)`` or ``(C, *spatial)``.
    stride: The step between windows. In pooling, an empty list means ``kernel_size``.
    ceil_mode: Whether to keep a last window that hangs over the edge.
    count_include_pad: Whether the padding counts towards the average, as zeros.
    indices: Each maximum's place in its flattened plane or volume, as max pooling returned it.
    random_samples: Numbers from 0 to 1 of shape ``(N, C, 2)``, which place the windows.
"""

_RESIZING = """
Args:
    self: The input, of shape ``(N, C, *spatial)``.
    padding: Two amounts for each spatial axis, the last axis first. A negative one crops.
    input_size: The whole shape of the forward's input, ``N`` and ``C`` included.
    align_corners: Whether the first and last outputs lie exactly on the first and last inputs.
"""

_CONVOLUTION = """
Args:
    self: The input, of shape ``(N, in, *spatial)`` or ``(in, *spatial)``.
    weight: The filters: ``(out, in, *kernel_size)``, or ``(in, out, *kernel_size)`` if transposed,
        or ``(out, 1, *kernel_size)`` if depthwise.
    bias: ``(out,)``, or None for no bias.
    output_padding: How much is added to the far end of each axis of the output.
    output_mask: A bool for each result, which says whether to compute it. The others are None.
"""

_RECURRENT = """
Args:
    input_gates: The input times its weights: ``(N, 4 * H)`` for an LSTM, ``(N, 3 * H)`` for a GRU.
    hidden_gates: The same for the hidden state.
    input_bias, hidden_bias: None, or vectors that are added to those two.
    hx: The hidden state before the step, of shape ``(N, H)``.
    cx: The cell state before the step, of shape ``(N, H)``.
    cy: The cell state that the forward returned.
    grad_hy: The gradient of the new hidden state, of shape ``(N, H)``.
    grad_cy: That of the new cell state. In an LSTM, either gradient may be None.
    workspace: The forward's last result, which holds the activated gates.
    has_bias: Whether to compute the gradients of the biases. Otherwise they are None.
"""

# Each family's text, under the parts of a name that mark its members.
_FAMILIES = {
    ("loss", "entropy"): _LOSS,
    ("pool",): _POOLING,
    ("pad", "upsample"): _RESIZING,
    ("conv",): _CONVOLUTION,
    ("cell",): _RECURRENT,
}


def texts_for(name: str) -> tuple[str, str]:
    """The texts that explain the arguments of the op ``name``, the more specific one first."""
    found = (text for marks, text in _FAMILIES.items() if any(mark in name for mark in marks))
    return next(found, _ACTIVATION), _COMMON
