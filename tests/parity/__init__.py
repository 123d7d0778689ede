"""Compares layers and functions with torch 2.13, one line a case.

Each file ``cases/<family>.py`` imports what it needs from here and holds a list ``CASES``::

    layer("Conv2d", 4, 6, 3, groups=2)(normal(2, 4, 5, 5)),      # constructor, then forward
    layer("LSTM", 3, 4)(normal(5, 3), (normal(1, 4), normal(1, 4))),
    layer("NLLLoss", weight=uniform(3))(normal(4, 3), integers(4, high=3)),
    layer("TransformerEncoder", layer("TransformerEncoderLayer", 4, 2, 8), 2)(normal(3, 2, 4)),
    function("layer_norm", normal(2, 3, offset=100), (3,)).but(tolerance=1e-4),
    function("batch_norm", normal(4, 3), buffer(normal(3)), buffer(uniform(3)), training=True),
    layer("Linear", 3, 4)(normal(2, 5)).refused("3 features"),   # both must raise; a pattern
    layer("Dropout", 1.5).refused(),                             # for our message is optional

Arguments, at any depth of tuples and lists, are plain Python values or:

- ``normal(*shape, scale=1, offset=0)``, ``uniform(*shape, low=0, high=1)``,
  ``integers(*shape, high, low=0)``, ``mask(*shape, p=0.5)`` and ``array(values)``. All are seeded
  by the case's text, and all but ``mask`` take ``dtype="bfloat16"`` or the like.
- ``fixed(spec)``: a float input whose gradient is not taken. ``buffer(spec)`` and
  ``parameter(spec)``: one that is passed as a cell, and whose update is compared.
- ``layer(...)``, ``dtype("float16")`` and ``per_library(lambda nn: nn.functional.gelu)``, which
  are built in each library. ``nn`` is ``torch.nn`` or ``nnfront``.

A case compares repr, state_dict keys, and the shapes, dtypes (int32 for int64) and values of
outputs, of input and parameter gradients for a random cotangent, and of changes to the state. The
state is randomised first. Layers with running statistics run in train and eval mode, those that
drop at random in eval mode, and the rest in train mode. A case is one compiled program; the first
of each class or function also runs eagerly. ``Case.but`` lists the options that change this.

Where torch is missing, the cases are compared with ``stored/``. After editing a family::

    python -m tests.parity.record FAMILY
    pytest tests/parity/test_cases.py -m '' -k FAMILY/

Keep arrays small, since every output and gradient is stored.
"""

from .case import Case, function, layer
from .specs import (
    array,
    buffer,
    dtype,
    fixed,
    integers,
    mask,
    normal,
    parameter,
    per_library,
    uniform,
)

__all__ = [
    "Case",
    "array",
    "buffer",
    "dtype",
    "fixed",
    "function",
    "integers",
    "layer",
    "mask",
    "normal",
    "parameter",
    "per_library",
    "uniform",
]
