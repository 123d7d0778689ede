"""The text that the docstrings of the ops share."""

ELEMENTWISE = """
Args:
    input: An array of any shape, which the output has too.
"""

ATTENTION = """
The output is ``(N, H, L, Ev)``. A query with no key left gives zeros. The backward needs all the
inputs.

Args:
    query: ``(N, H, L, E)``: a batch of ``N``, with ``H`` heads, ``L`` positions and ``E`` features.
    key: ``(N, K, S, E)``, with ``S`` positions. Each of the ``K`` heads serves ``H / K``
        consecutive heads of the query.
    value: ``(N, K, S, Ev)``.
    mask: An array with 4 axes that broadcasts to ``(N, H, L, S)``. A floating-point one is added to
        the scores, and a boolean one is True where a query may attend.
    scale: What the scores are multiplied by. It is not derived from ``E``.
    is_causal: Whether the keys after each query's own index are hidden too.
"""

POOLING = """
Args:
    input: ``(N, C, *image)`` or ``(C, *image)``.
    spatial_dims: How many axes the image has.
    kernel_size: The size of a window: one int, or one for each axis of the image.
    stride: The step between windows. By default it is ``kernel_size``.
    padding: How far the windows reach past each side of the image, at most half a window.
    dilation: The step between the elements of a window.
    ceil_mode: Whether to keep a last window that hangs over the edge.
    output_size: The size of the output's image: one int, or one for each axis.
"""

MAXIMA = """
It returns the output and ``indices``, of the same shape. Those are int32, and give each maximum's
place in its flattened image. The backward needs ``indices`` and ``input_shape``.
"""

WINDOWS = """
Args:
    kernel_size: The size of a window: one int, or its height and width.
    stride: The step between windows: one int, or one for each axis of the image.
    padding: How many zeros are added on both sides of each axis of the image.
    dilation: The step between the elements of a window.
    bias: ``(out,)``, which is added to the output's channels.
    groups: The channels are split into this many groups, each of which sees only its own.
"""

REDUCTION = """
Args:
    reduction: ``"none"`` returns each loss, and ``"mean"`` or ``"sum"`` reduces them to a scalar.
"""

ELEMENT_LOSS = """
The backward needs all the inputs, and returns the gradients of ``input`` and ``target``.

Args:
    input: The predictions, of any shape.
    target: The wanted values, of the same shape.
"""

BATCH_NORM = """
Args:
    input: ``(N, C, ...)``, which is also the shape of the output.
    weight: ``(C,)``, by which the standardised channels are multiplied.
    bias: ``(C,)``, which is then added.
    eps: What is added to the variance before its root is taken.
"""

PADDING = """
The backward needs ``input_shape``, to check the gradient against.

Args:
    input: ``(N, C, *spatial)`` or ``(C, *spatial)``.
    padding: Two amounts for each spatial axis, the last axis first: ``(left, right, top, bottom)``
        for an image. A negative amount crops.
"""

FUSED_CELL = """
Args:
    input_gates: ``(N, $gates * H)``: the input times its weights.
        The gates are in the order $order.
    hidden_gates: The same for the hidden state.
    input_bias, hidden_bias: ``($gates * H,)`` each, which are added to those two.
"""

RESIZING = """
The output is ``(N, C, *output_size)``. The backward needs ``input_shape``.

Args:
    input: ``(N, C, *spatial)``.
    output_size: An int for each spatial axis.
    scales: A number or None for each spatial axis. A number takes the place of
        ``output_size / input_size`` in working out where that axis is sampled.
    align_corners: Whether the first and last outputs lie exactly on the first and last inputs. If
        False, it is the outer edges of those elements that line up.
"""
