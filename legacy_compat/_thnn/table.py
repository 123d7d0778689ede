"""Every op that had ``_thnn_*`` names."""

from . import activations, convolutions, losses, pooling, recurrent, resizing

PAIRS = (
    *losses.PAIRS,
    *activations.PAIRS,
    *pooling.PAIRS,
    *resizing.PAIRS,
    *convolutions.PAIRS,
    *recurrent.PAIRS,
)
