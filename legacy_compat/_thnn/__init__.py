"""THNN's functions and its C API, on top of the ops that the layers call.

``table`` lists a forward and a backward for each THNN op, in ATen's argument order. ``variants``
derives the ``_thnn_*`` names from it, and ``backend`` the C methods.
"""

from .backend import type2backend
from .table import PAIRS
from .variants import variants_of

__all__ = ["FUNCTIONS", "type2backend"]

FUNCTIONS = {function.__name__: function for pair in PAIRS for function in variants_of(pair)}
