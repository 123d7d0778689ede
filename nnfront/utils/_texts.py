"""The text that the docstrings of the clipping, pruning and packing functions share."""

CLIPPING = """
Args:
    parameters: One parameter or several, such as ``model.parameters()``. Those without a gradient
        are skipped, and an iterator that is already partly used up is refused.
    norm_type: The order of the norm, which may be ``float("inf")``.
    error_if_nonfinite: Whether a norm that is infinite or NaN raises ``RuntimeError``. Under
        ``nn.jit`` the whole step is then skipped.
    foreach: Accepted, and makes no difference: all arrays are always handled in one program.
"""

PRUNING = """
Args:
    module: The module that holds the parameter.
    name: The parameter's name in that module, such as ``"weight"``.
    amount: How many of the $units that are not yet pruned to prune: an int is a count, and a
        float from 0.0 to 1.0 is a fraction.
    n: The order of the norm: a number, ``inf``, ``-inf``, ``"fro"`` or ``"nuc"``.
    dim: The axis that numbers the slices. In most weights, 0 is that of the output channels.
    mask: An array of the parameter's shape, with 0 or False for what is to be pruned.
    importance_scores: An array of the parameter's shape, to be judged in place of its values.
    t: The values to judge, which are the parameter's own or its importance scores.
    default_mask: What earlier pruning has left: an array of the shape of ``t``, with 0 for what is
        pruned and 1 for the rest.
"""

MASKED = """
A pruned parameter ``weight`` becomes the parameter ``weight_orig`` and the buffer ``weight_mask``.
``module.weight`` is then their product, worked out whenever it is read.
"""

SEQUENCES = """
Args:
    sequences: Arrays of shape ``(length, ...)``, which differ only in their length.
    batch_first: Whether the padded array is ``(batch, steps, ...)``. By default it is
        ``(steps, batch, ...)``.
    padding_value: What the steps outside each sequence are filled with.
    enforce_sorted: If True, the sequences must go from the longest to the shortest. With False
        they may come in any order.
"""
