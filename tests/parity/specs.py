"""Arguments that each library builds in its own types."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


def generator(*words):
    """A stream that depends on ``words`` alone. NumPy keeps RandomState's numbers for good."""
    return np.random.RandomState(zlib.crc32(repr(words).encode()))


@dataclass(frozen=True, repr=False)
class ArraySpec:
    text: str
    draw: Callable
    dtype: str
    differentiable: bool
    as_cell: bool = False

    def values(self, *seed):
        """In NumPy. Half precision is left for each library to round to."""
        values = np.asarray(self.draw(generator(*seed)))
        return values.astype("float32" if "float" in self.dtype else self.dtype)

    def __repr__(self):
        return self.text


@dataclass(frozen=True, repr=False)
class LibrarySpec:
    text: str
    build: Callable

    def __repr__(self):
        return self.text


def _spec(kind, shape, settings, dtype, draw):
    words = [*map(str, shape), *(f"{k}={v}" for k, v in settings.items() if v is not None)]
    if dtype not in ("float32", "int64", "bool"):
        words.append(dtype)
    return ArraySpec(f"{kind}({', '.join(words)})", draw, dtype, "float" in dtype)


def normal(*shape, scale=1, offset=0, dtype="float32"):
    settings = {"scale": None if scale == 1 else scale, "offset": offset or None}
    return _spec("normal", shape, settings, dtype, lambda rng: rng.normal(offset, scale, shape))


def uniform(*shape, low=0, high=1, dtype="float32"):
    settings = {"low": low, "high": high}
    return _spec("uniform", shape, settings, dtype, lambda rng: rng.uniform(low, high, shape))


def integers(*shape, high, low=0, dtype="int64"):
    """Whole numbers from ``low`` up to, but without, ``high``."""
    settings = {"low": low or None, "high": high}
    return _spec("integers", shape, settings, dtype, lambda rng: rng.randint(low, high, shape))


def mask(*shape, p=0.5):
    """Booleans that are true with probability ``p``."""
    return _spec("mask", shape, {"p": p}, "bool", lambda rng: rng.uniform(size=shape) < p)


def array(values, dtype=None):
    """These very values: float32, int64 or bool, unless ``dtype`` says otherwise."""
    values = np.asarray(values)
    dtype = dtype or {"f": "float32", "i": "int64"}.get(values.dtype.kind, values.dtype.name)
    shown = values.tolist() if 0 < values.size <= 12 else values.shape
    return _spec("array", [shown], {}, dtype, lambda rng: values)


def fixed(spec):
    return replace(spec, text=f"fixed({spec})", differentiable=False)


def buffer(spec):
    return replace(spec, text=f"buffer({spec})", differentiable=False, as_cell=True)


def parameter(spec):
    return replace(spec, text=f"parameter({spec})", as_cell=True)


def dtype(name):
    return LibrarySpec(name, lambda library: library.dtype(name))


def per_library(build):
    """Whatever ``build(nn)`` gives, where ``nn`` is ``torch.nn`` or ``nnfront``."""
    return LibrarySpec(build.__name__, lambda library: build(library.nn))
