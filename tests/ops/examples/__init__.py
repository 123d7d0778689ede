"""Example calls for `test_every_pair.py`: each file here has a list `EXAMPLES`.

    Example("linear", normal(4, 3), normal(2, 3), normal(2))
    Example("hardtanh", normal(4, 5), min_val=-0.5)

Inputs are NumPy arrays (floats as float64), tuples of them, or None. An op's first example gets
every check, so make it the most general; further ones get only the finite differences.

The first input of a first example needs a leading batch axis that divides by 4. `batched` numbers
the inputs that share that axis; by default, those whose leading axis has the same size.
"""

import importlib
import pkgutil
import zlib

import numpy as np

_rng = np.random.default_rng(0)


class Example:
    def __init__(self, name, /, *inputs, batched=None, **settings):
        self.name = name
        self.inputs = inputs
        self.batched = batched
        self.settings = settings


def normal(*shape):
    return _rng.standard_normal(shape)


def uniform(low, high, *shape):
    return _rng.uniform(low, high, shape)


def integers(high, *shape):
    return _rng.integers(high, size=shape, dtype=np.int32)


def all_examples():
    """Return the examples of each op, by its name."""
    global _rng
    examples = {}
    for family in pkgutil.iter_modules(__path__):
        # A seed for each file, so that editing one leaves the numbers of the others alone.
        _rng = np.random.default_rng(zlib.crc32(family.name.encode()))
        for example in importlib.import_module(f"{__name__}.{family.name}").EXAMPLES:
            examples.setdefault(example.name, []).append(example)
    return examples
