"""Initialisers with ``torch.nn.init``'s names and distributions.

Each fills a ``Parameter``, a ``Buffer`` or their ``.data`` in place, and returns it. ``generator``
is a JAX key to draw from in place of the stream that ``nn.manual_seed`` sets.

>>> import jax.numpy as jnp
>>> import nnfront as nn
>>> weight = nn.Parameter(jnp.zeros((64, 32)))
>>> _ = nn.init.kaiming_normal_(weight, nonlinearity="relu")
"""

from __future__ import annotations

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from . import _random
from ._cell_base import CellBase

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

_Cell = TypeVar("_Cell", bound=CellBase)
_Key = jax.Array | None

_LINEAR = ["linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1.0, "tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}


def _checked(tensor: _Cell, name: str, min_rank: int = 0, max_rank: float = math.inf) -> _Cell:
    if not isinstance(tensor, CellBase):
        raise TypeError(
            f"init.{name} writes in place, so it needs a Parameter, a Buffer or their .data, but "
            f"got {type(tensor).__name__}. Wrap a new array in nn.Parameter first. To fill a "
            "slice, assign to parameter.data[start:stop]. After weight_norm or spectral_norm, fill "
            "weight_v or weight_orig."
        )
    if not min_rank <= tensor.ndim <= max_rank:
        most = "or more" if max_rank == math.inf else f"to {max_rank}"
        ranks = min_rank if min_rank == max_rank else f"{min_rank} {most}"
        raise ValueError(f"init.{name} needs {ranks} dimensions, but got shape {tensor.shape}.")
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Any) -> tuple[int, int]:
    """Private in torch too, but ported ``reset_parameters`` methods call it by this name."""
    if tensor.ndim < 2:
        raise ValueError(f"Fan-in and fan-out need 2 or more dimensions, but got {tensor.shape}.")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Any, mode: str) -> int:
    """One of the two fans, also under the name that ported code calls."""
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    fan = {"fan_in": fan_in, "fan_out": fan_out}.get(mode.lower())
    if fan is None:
        raise ValueError(f"init: mode must be 'fan_in' or 'fan_out', but got {mode!r}.")
    return fan


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the standard deviation that suits an activation. ``param`` is a leak."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, (int, float)):
            raise ValueError(f"calculate_gain: the negative slope must be a number, not {slope!r}.")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: {nonlinearity!r} is not one of {[*_GAINS, 'leaky_relu']}."
        )
    return _GAINS[nonlinearity]


def constant_(tensor: _Cell, val: float) -> _Cell:
    """Fill with ``val``."""
    return _checked(tensor, "constant_").fill_(val)


def zeros_(tensor: _Cell) -> _Cell:
    """Fill with 0."""
    return _checked(tensor, "zeros_").fill_(0)


def ones_(tensor: _Cell) -> _Cell:
    """Fill with 1."""
    return _checked(tensor, "ones_").fill_(1)


def eye_(tensor: _Cell) -> _Cell:
    """Fill a matrix with the identity."""
    rows, columns = _checked(tensor, "eye_", 2, 2).shape
    return tensor.copy_(np.eye(rows, columns, dtype=bool))


def dirac_(tensor: _Cell, groups: int = 1) -> _Cell:
    """Fill a convolution's weight so that each group passes its input channels through."""
    outputs, inputs, *window = _checked(tensor, "dirac_", 3, 5).shape
    if outputs % groups:
        raise ValueError(f"init.dirac_: {outputs} output channels do not split in {groups} groups.")
    values: Any = np.zeros(tensor.shape, bool)
    passes = np.tile(np.eye(outputs // groups, inputs, dtype=bool), (groups, 1))
    values[(..., *(size // 2 for size in window))] = passes
    return tensor.copy_(values)


def uniform_(tensor: _Cell, a: float = 0.0, b: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill with uniform values from ``[a, b)``."""
    return _checked(tensor, "uniform_").uniform_(a, b, generator=generator)


def normal_(tensor: _Cell, mean: float = 0.0, std: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill with normal values of this mean and standard deviation."""
    return _checked(tensor, "normal_").normal_(mean, std, generator=generator)


def _truncated_normal(
    key: jax.Array, shape: tuple[int, ...], dtype: Any, mean: Any, std: Any, low: Any, high: Any
) -> jax.Array:
    lower, upper = (low - mean) / std, (high - mean) / std
    # The distribution function is inverted in the left tail, where it keeps its precision.
    sign = jnp.where(lower + upper > 0, -1.0, 1.0)
    first, second = jax.scipy.special.ndtr(sign * lower), jax.scipy.special.ndtr(sign * upper)
    fraction = jax.random.uniform(key, shape, dtype, minval=np.finfo(dtype).epsneg / 2)
    quantile = jnp.minimum(first, second) + fraction * abs(second - first)
    quantile = jnp.minimum(quantile, 1 - np.finfo(dtype).epsneg)
    return jnp.clip(mean + std * sign * jax.scipy.special.ndtri(quantile), low, high)


def trunc_normal_(
    tensor: _Cell,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Key = None,
) -> _Cell:
    """Fill with normal values limited to ``[a, b]``. These are values, not multiples of std."""
    like = _checked(tensor, "trunc_normal_")._slot.peek()
    if std <= 0 or a > b:
        raise ValueError(f"init.trunc_normal_ needs std > 0 and a <= b, but got {std}, {a}, {b}.")
    return tensor.copy_(
        _random.sample_like(like, _truncated_normal, mean, std, a, b, key=generator)
    )


def _xavier_std(tensor: CellBase, name: str, gain: float) -> float:
    fans = sum(_calculate_fan_in_and_fan_out(_checked(tensor, name, 2)))
    return gain * math.sqrt(2 / max(fans, 1))


def xavier_uniform_(tensor: _Cell, gain: float = 1.0, generator: _Key = None) -> _Cell:
    """Uniform, with variance ``2 gain² / (fan_in + fan_out)`` (Glorot and Bengio, 2010)."""
    bound = math.sqrt(3) * _xavier_std(tensor, "xavier_uniform_", gain)
    return tensor.uniform_(-bound, bound, generator=generator)


def xavier_normal_(tensor: _Cell, gain: float = 1.0, generator: _Key = None) -> _Cell:
    """Normal, with variance ``2 gain² / (fan_in + fan_out)`` (Glorot and Bengio, 2010)."""
    std = _xavier_std(tensor, "xavier_normal_", gain)
    return tensor.normal_(0.0, std, generator=generator)


def _kaiming_std(tensor: CellBase, name: str, a: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(_checked(tensor, name, 2), mode)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: _Cell,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Key = None,
) -> _Cell:
    """Uniform, with variance ``gain² / fan`` (He et al., 2015). ``a`` is the activation's leak."""
    bound = math.sqrt(3) * _kaiming_std(tensor, "kaiming_uniform_", a, mode, nonlinearity)
    return tensor.uniform_(-bound, bound, generator=generator)


def kaiming_normal_(
    tensor: _Cell,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Key = None,
) -> _Cell:
    """Normal, with variance ``gain² / fan`` (He et al., 2015). ``a`` is the activation's leak."""
    std = _kaiming_std(tensor, "kaiming_normal_", a, mode, nonlinearity)
    return tensor.normal_(0.0, std, generator=generator)


def _standard_normal(tensor: CellBase, key: _Key) -> Any:
    return _random.sample_like(tensor._slot.peek(), _random.normal, 0.0, 1.0, key=key)


def orthogonal_(tensor: _Cell, gain: float = 1, generator: _Key = None) -> _Cell:
    """Fill with a random matrix of orthonormal rows or columns. Later dimensions are flattened."""
    if not _checked(tensor, "orthogonal_", 2).size:
        return tensor
    matrix = _standard_normal(tensor, generator).reshape(len(tensor), -1)
    library = matrix.__array_namespace__()
    wide = matrix.shape[0] < matrix.shape[1]
    q, r = library.linalg.qr(matrix.T if wide else matrix)
    # Without these signs, QR would favour some orthogonal matrices over others.
    q = q * library.sign(library.diagonal(r))[None]
    return tensor.copy_(gain * (q.T if wide else q).reshape(tensor.shape))


def sparse_(tensor: _Cell, sparsity: float, std: float = 0.01, generator: _Key = None) -> _Cell:
    """Fill a matrix with normal values, and zero the fraction ``sparsity`` of each column."""
    rows = len(_checked(tensor, "sparse_", 2, 2))
    value_key, order_key = jax.random.split(_random.next_key() if generator is None else generator)
    ranks = _standard_normal(tensor, order_key).argsort(axis=0)
    kept = ranks >= math.ceil(sparsity * rows)
    return tensor.copy_(std * _standard_normal(tensor, value_key) * kept)


# The spellings from before torch 0.4.
constant, dirac, eye, normal, uniform = constant_, dirac_, eye_, normal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
orthogonal, sparse = orthogonal_, sparse_
