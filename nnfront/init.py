"""Initialisers with ``torch.nn.init``'s names and distributions.

Each fills a ``Parameter``, a ``Buffer``, their ``.data`` or a slice of those in place, and returns
it. ``generator`` is a JAX key to draw from in place of the stream that ``nn.manual_seed`` sets.

>>> import jax.numpy as jnp
>>> import nnfront as nn
>>> weight = nn.Parameter(jnp.zeros((64, 32)))
>>> _ = nn.init.kaiming_normal_(weight, nonlinearity="relu")
"""

# Floor 3: it uses floors 1 and 2.

from __future__ import annotations

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ._arrays import random
from ._arrays.find_ops import ops
from ._arrays.writable import Writable

_Cell = TypeVar("_Cell", bound=Writable)
_Key = jax.Array | None

_LINEAR = ["linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1.0, "tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}

_FILL = """
Args:
    tensor: What to fill in place and return: a ``Parameter``, a ``Buffer``, their ``.data`` or
        a slice of those. A plain JAX array cannot be written to.
    generator: A JAX key to draw from. By default the draw comes from the stream that
        ``nn.manual_seed`` seeds.
    gain: A factor on the values, such as ``calculate_gain`` gives for the activation that
        follows.
"""

_FANS = f"""
The weight has shape ``(outputs, inputs, *kernel_size)``. Its ``fan_in`` is ``inputs``, and its
``fan_out`` is ``outputs``, each times the number of elements in the kernel, if there is one.
{_FILL}"""

_XAVIER = """
The values have a mean of 0 and a variance of ``2 * gain**2 / (fan_in + fan_out)`` (Glorot and
Bengio, 2010).
"""

_KAIMING = """
The values have a mean of 0 and a variance of ``gain**2 / fan``, where the gain is
``calculate_gain(nonlinearity, a)`` (He et al., 2015, "Delving Deep into Rectifiers").

Args:
    a: The negative slope of the activation that follows. Only ``"leaky_relu"`` uses it.
    mode: Which fan to use. ``"fan_in"`` keeps the variance of the activations from layer to
        layer, and ``"fan_out"`` keeps that of the gradients.
    nonlinearity: The name of the activation that follows, as ``calculate_gain`` takes it.
"""


def _checked(tensor: _Cell, name: str, min_rank: int = 0, max_rank: float = math.inf) -> _Cell:
    if not isinstance(tensor, Writable):
        raise TypeError(
            f"init.{name} writes in place, so it needs a Parameter, a Buffer or their .data, but "
            f"got {type(tensor).__name__}. Wrap a new array in nn.Parameter first. A slice of one "
            "will do, but indexing with an array makes a copy. For a normalised, pruned or "
            "parametrized weight, fill weight_v, weight_orig or parametrizations.weight.original."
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
    """Return the factor on a weight's standard deviation that suits an activation.

    Args:
        nonlinearity: The activation's name. The gain is 1 for ``"linear"``, ``"sigmoid"`` and the
            convolutions, such as ``"conv2d"``; 5/3 for ``"tanh"``; ``sqrt(2)`` for ``"relu"``; 3/4
            for ``"selu"``; and ``sqrt(2 / (1 + param**2))`` for ``"leaky_relu"``.
        param: The negative slope of ``"leaky_relu"``, which is 0.01 by default.
    """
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


@ops.documented(_FILL)
def constant_(tensor: _Cell, val: float) -> _Cell:
    """Fill with one value.

    Args:
        val: The value of every element.
    """
    return _checked(tensor, "constant_").fill_(val)


@ops.documented(_FILL)
def zeros_(tensor: _Cell) -> _Cell:
    """Fill with zeros."""
    return _checked(tensor, "zeros_").fill_(0)


@ops.documented(_FILL)
def ones_(tensor: _Cell) -> _Cell:
    """Fill with ones."""
    return _checked(tensor, "ones_").fill_(1)


@ops.documented(_FILL)
def eye_(tensor: _Cell) -> _Cell:
    """Fill a matrix, which need not be square, with ones on its diagonal and zeros elsewhere."""
    rows, columns = _checked(tensor, "eye_", 2, 2).shape
    return tensor.copy_(np.eye(rows, columns, dtype=bool))


@ops.documented(_FILL)
def dirac_(tensor: _Cell, groups: int = 1) -> _Cell:
    """Fill a convolution's weight so that each group passes its input channels through.

    The weight has shape ``(out_channels, in_channels / groups, *kernel_size)``, with one to three
    spatial axes.

    Args:
        groups: The convolution's number of groups. It must divide ``out_channels``.
    """
    outputs, inputs, *window = _checked(tensor, "dirac_", 3, 5).shape
    if outputs % groups:
        raise ValueError(f"init.dirac_: {outputs} output channels do not split in {groups} groups.")
    values: Any = np.zeros(tensor.shape, bool)
    passes = np.tile(np.eye(outputs // groups, inputs, dtype=bool), (groups, 1))
    values[(..., *(size // 2 for size in window))] = passes
    return tensor.copy_(values)


@ops.documented(_FILL)
def uniform_(tensor: _Cell, a: float = 0.0, b: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill with values that are drawn uniformly from ``[a, b)``.

    Args:
        a: The lower bound.
        b: The upper bound.
    """
    return _checked(tensor, "uniform_").uniform_(a, b, generator=generator)


@ops.documented(_FILL)
def normal_(tensor: _Cell, mean: float = 0.0, std: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill with values that are drawn from a normal distribution.

    Args:
        mean: The distribution's mean.
        std: Its standard deviation.
    """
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


@ops.documented(_FILL)
def trunc_normal_(
    tensor: _Cell,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Key = None,
) -> _Cell:
    """Fill with values from a normal distribution that is cut off outside ``[a, b]``.

    Args:
        mean: The mean of the distribution before it is cut off.
        std: Its standard deviation before it is cut off, which must be positive.
        a, b: The lowest and the highest value. These are values, not multiples of ``std``.
    """
    like = _checked(tensor, "trunc_normal_")._peek()
    if std <= 0 or a > b:
        raise ValueError(f"init.trunc_normal_ needs std > 0 and a <= b, but got {std}, {a}, {b}.")
    return tensor.copy_(random.sample_like(like, _truncated_normal, mean, std, a, b, key=generator))


def _xavier_std(tensor: Writable, name: str, gain: float) -> float:
    fans = sum(_calculate_fan_in_and_fan_out(_checked(tensor, name, 2)))
    return gain * math.sqrt(2 / max(fans, 1))


@ops.documented(_XAVIER, _FANS)
def xavier_uniform_(tensor: _Cell, gain: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill a weight with uniform values, scaled to its numbers of inputs and outputs."""
    bound = math.sqrt(3) * _xavier_std(tensor, "xavier_uniform_", gain)
    return tensor.uniform_(-bound, bound, generator=generator)


@ops.documented(_XAVIER, _FANS)
def xavier_normal_(tensor: _Cell, gain: float = 1.0, generator: _Key = None) -> _Cell:
    """Fill a weight with normal values, scaled to its numbers of inputs and outputs."""
    std = _xavier_std(tensor, "xavier_normal_", gain)
    return tensor.normal_(0.0, std, generator=generator)


def _kaiming_std(tensor: Writable, name: str, a: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(_checked(tensor, name, 2), mode)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


@ops.documented(_KAIMING, _FANS)
def kaiming_uniform_(
    tensor: _Cell,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Key = None,
) -> _Cell:
    """Fill a weight with uniform values, scaled for a network of ReLUs or their relatives."""
    bound = math.sqrt(3) * _kaiming_std(tensor, "kaiming_uniform_", a, mode, nonlinearity)
    return tensor.uniform_(-bound, bound, generator=generator)


@ops.documented(_KAIMING, _FANS)
def kaiming_normal_(
    tensor: _Cell,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Key = None,
) -> _Cell:
    """Fill a weight with normal values, scaled for a network of ReLUs or their relatives."""
    std = _kaiming_std(tensor, "kaiming_normal_", a, mode, nonlinearity)
    return tensor.normal_(0.0, std, generator=generator)


def _standard_normal(tensor: Writable, key: _Key) -> Any:
    # A device's QR and sort would give one seed other values than NumPy's do.
    return random.sample_on_host(tensor._peek(), random.normal, 0.0, 1.0, key=key)


@ops.documented(_FILL)
def orthogonal_(tensor: _Cell, gain: float = 1, generator: _Key = None) -> _Cell:
    """Fill with a random matrix whose rows or columns, whichever are fewer, are orthonormal.

    The weight needs two or more axes. All those after the first count as one.
    """
    if not _checked(tensor, "orthogonal_", 2).size:
        return tensor
    matrix = _standard_normal(tensor, generator).reshape(len(tensor), -1)
    library = matrix.__array_namespace__()
    wide = matrix.shape[0] < matrix.shape[1]
    q, r = library.linalg.qr(matrix.T if wide else matrix)
    # Without these signs, QR would favour some orthogonal matrices over others.
    q = q * library.sign(library.diagonal(r))[None]
    return tensor.copy_(gain * (q.T if wide else q).reshape(tensor.shape))


@ops.documented(_FILL)
def sparse_(tensor: _Cell, sparsity: float, std: float = 0.01, generator: _Key = None) -> _Cell:
    """Fill a matrix with normal values, and set a share of each column to zero.

    Args:
        sparsity: The share of each column, from 0 to 1, that becomes zero.
        std: The standard deviation of the other values, whose mean is 0.
    """
    rows = len(_checked(tensor, "sparse_", 2, 2))
    value_key, order_key = jax.random.split(random.next_key() if generator is None else generator)
    ranks = _standard_normal(tensor, order_key).argsort(axis=0)
    kept = ranks >= math.ceil(sparsity * rows)
    return tensor.copy_(std * _standard_normal(tensor, value_key) * kept)


# The spellings from before torch 0.4.
constant, dirac, eye, normal, uniform = constant_, dirac_, eye_, normal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
orthogonal, sparse = orthogonal_, sparse_

# The public functions of this file, without what it imports.
__all__ = sorted(
    name
    for name, value in globals().items()
    if not name.startswith("_") and getattr(value, "__module__", None) == __name__
)
