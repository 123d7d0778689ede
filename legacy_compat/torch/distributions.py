"""``torch.distributions``: the common ones, written with tensors."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from nnfront._state.frames import is_eager

from ._core import modes
from ._core.dtypes import finfo
from ._core.missing import Namespace, lacks, missing_from
from ._core.tensor import Size, Tensor
from ._tables import FUNCTIONS
from ._tables.linear_algebra import LINALG
from .nn import functional as F

__getattr__ = missing_from(__name__)
_LOG_TWO_PI = math.log(2 * math.pi)


def broadcast_all(*values: Any) -> Any:
    dtype = next((x.dtype for x in values if isinstance(x, Tensor)), None)
    tensors = [x if isinstance(x, Tensor) else FUNCTIONS["tensor"](float(x), dtype) for x in values]
    return FUNCTIONS["broadcast_tensors"](*tensors)


def _clamped(probs: Any) -> Any:
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Distribution:
    """Base of the distributions. Arguments are checked only where their values are known."""

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Any = (), event_shape: Any = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _require(self, what: str, holds: Callable[[], Any]) -> None:
        if self._validate_args and is_eager() and not holds().all():
            raise ValueError(f"{type(self).__name__} expects {what}.")

    def _extended_shape(self, sample_shape: Any = ()) -> Any:
        return Size(sample_shape) + self.batch_shape + self.event_shape

    def rsample(self, sample_shape: Any = ()) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no rsample.")

    def sample(self, sample_shape: Any = ()) -> Any:
        with modes.no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Any:
        return self.sample((n,))

    @property
    def stddev(self) -> Any:
        return self.variance.sqrt()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


class Normal(Distribution):
    has_rsample = True
    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require(
            "a scale above 0, and no NaN", lambda: (self.scale > 0) & (self.loc == self.loc)
        )

    def rsample(self, sample_shape: Any = ()) -> Any:
        return self.loc + self.scale * FUNCTIONS["randn"](
            self._extended_shape(sample_shape), dtype=self.loc.dtype
        )

    def log_prob(self, value: Any) -> Any:
        return -(((value - self.loc) / self.scale) ** 2 + _LOG_TWO_PI) / 2 - self.scale.log()

    def entropy(self) -> Any:
        return (1 + _LOG_TWO_PI) / 2 + self.scale.log()

    def cdf(self, value: Any) -> Any:
        return (1 + ((value - self.loc) / (self.scale * math.sqrt(2))).erf()) / 2

    def icdf(self, value: Any) -> Any:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def _divergence(self, other: Any) -> Any:
        ratio = (self.scale / other.scale) ** 2
        return (ratio + ((self.loc - other.loc) / other.scale) ** 2 - 1 - ratio.log()) / 2


class Uniform(Distribution):
    has_rsample = True
    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require("low < high", lambda: self.low < self.high)

    def rsample(self, sample_shape: Any = ()) -> Any:
        unit = FUNCTIONS["rand"](self._extended_shape(sample_shape), dtype=self.low.dtype)
        return self.low + unit * (self.high - self.low)

    def log_prob(self, value: Any) -> Any:
        return ((self.low <= value) & (value < self.high)).to(self.low.dtype).log() - self.entropy()

    def entropy(self) -> Any:
        return (self.high - self.low).log()


def _one_of(probs: Any, logits: Any) -> Any:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be specified, but not both.")
    return broadcast_all(logits if probs is None else probs)[0]


class Bernoulli(Distribution):
    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        given = _one_of(probs, logits)
        self.probs = given.sigmoid() if probs is None else given
        self.logits = given if probs is None else _clamped(given).logit()
        super().__init__(given.shape, (), validate_args)
        self._require("probabilities from 0 to 1", lambda: (self.probs >= 0) & (self.probs <= 1))

    def sample(self, sample_shape: Any = ()) -> Any:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Any) -> Any:
        logits, value = broadcast_all(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Any:
        return -self.log_prob(self.probs)

    def _divergence(self, other: Any) -> Any:
        return -other.log_prob(self.probs) - self.entropy()


class Categorical(Distribution):
    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        given = _one_of(probs, logits)
        self.probs = given.softmax(-1) if probs is None else given / given.sum(-1, keepdim=True)
        self.logits = given.log_softmax(-1) if probs is None else _clamped(self.probs).log()
        super().__init__(given.shape[:-1], (), validate_args)
        self._require("probabilities of 0 or more, and no NaN", lambda: self.probs >= 0)

    @property
    def mode(self) -> Any:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Any = ()) -> Any:
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        drawn = rows.multinomial(Size(sample_shape).numel(), True)
        return drawn.t().reshape(Size(sample_shape) + self.batch_shape)

    def log_prob(self, value: Any) -> Any:
        value, logits = FUNCTIONS["broadcast_tensors"](value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, value[..., :1]).squeeze(-1)

    def entropy(self) -> Any:
        return -(self.probs * self.logits.clamp(finfo(self.logits.dtype).min)).sum(-1)

    def _divergence(self, other: Any) -> Any:
        terms = (self.probs * (self.logits - other.logits)).masked_fill(other.probs == 0, math.inf)
        return terms.masked_fill(self.probs == 0, 0).sum(-1)


class OneHotCategorical(Categorical):
    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.event_shape = self.probs.shape[-1:]

    @property
    def mode(self) -> Any:
        return F.one_hot(super().mode, self.event_shape[0]).to(self.probs.dtype)

    def sample(self, sample_shape: Any = ()) -> Any:
        return F.one_hot(super().sample(sample_shape), self.event_shape[0]).to(self.probs.dtype)

    def log_prob(self, value: Any) -> Any:
        return super().log_prob(value.argmax(-1))


class MultivariateNormal(Distribution):
    has_rsample = True
    mean = property(lambda self: self.loc)
    covariance_matrix = property(lambda self: self.scale_tril @ self.scale_tril.mT)
    variance = property(lambda self: (self.scale_tril**2).sum(-1).expand(self.loc.shape))

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if sum(x is not None for x in (covariance_matrix, precision_matrix, scale_tril)) != 1:
            raise ValueError(
                "Give exactly one of covariance_matrix, precision_matrix and scale_tril."
            )
        covariance = covariance_matrix if precision_matrix is None else precision_matrix.inverse()
        self.scale_tril = covariance.cholesky() if scale_tril is None else scale_tril
        batch = FUNCTIONS["broadcast_shapes"](loc.shape[:-1], self.scale_tril.shape[:-2])
        self.loc = loc.expand(batch + loc.shape[-1:])
        super().__init__(batch, loc.shape[-1:], validate_args)

    def rsample(self, sample_shape: Any = ()) -> Any:
        noise = FUNCTIONS["randn"](self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + (self.scale_tril @ noise[..., None])[..., 0]

    def _half_log_determinant(self) -> Any:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, columns: Any) -> Any:
        batch = FUNCTIONS["broadcast_shapes"](columns.shape[:-2], self.scale_tril.shape[:-2])
        scale, columns = (x.expand(batch + x.shape[-2:]) for x in (self.scale_tril, columns))
        return (LINALG["solve_triangular"](scale, columns, upper=False) ** 2).sum((-2, -1))

    def log_prob(self, value: Any) -> Any:
        distance = self._squared_distance((value - self.loc)[..., None])
        return -(distance + self.event_shape[0] * _LOG_TWO_PI) / 2 - self._half_log_determinant()

    def entropy(self) -> Any:
        constant = self.event_shape[0] * (1 + _LOG_TWO_PI) / 2
        return (constant + self._half_log_determinant()).expand(self.batch_shape)

    def _divergence(self, other: Any) -> Any:
        spread = other._squared_distance(self.scale_tril) - self.event_shape[0]
        shift = other._squared_distance((self.loc - other.loc)[..., None])
        return (spread + shift) / 2 + other._half_log_determinant() - self._half_log_determinant()


class Independent(Distribution):
    mean = property(lambda self: self.base_dist.mean)
    variance = property(lambda self: self.base_dist.variance)
    has_rsample = property(lambda self: self.base_dist.has_rsample)

    def __init__(
        self,
        base_distribution: Any,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        shape = base_distribution.batch_shape
        if (kept := len(shape) - reinterpreted_batch_ndims) < 0:
            raise ValueError(f"A batch of shape {shape} has no {reinterpreted_batch_ndims} axes.")
        super().__init__(shape[:kept], shape[kept:] + base_distribution.event_shape, validate_args)

    def _summed(self, values: Any) -> Any:
        count = self.reinterpreted_batch_ndims
        return values.sum(tuple(range(-count, 0))) if count else values

    def sample(self, sample_shape: Any = ()) -> Any:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Any:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Any) -> Any:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Any:
        return self._summed(self.base_dist.entropy())

    def _divergence(self, other: Any) -> Any:
        return self._summed(kl_divergence(self.base_dist, other.base_dist))


def kl_divergence(p: Any, q: Any) -> Any:
    is_alike = (
        hasattr(p, "_divergence") and getattr(type(q), "_divergence", None) is type(p)._divergence
    )
    if not is_alike or p.event_shape != q.event_shape:
        raise NotImplementedError(lacks(f"KL({type(p).__name__} || {type(q).__name__})"))
    return p._divergence(q)


_KINDS = (
    Distribution,
    Normal,
    Uniform,
    Bernoulli,
    Categorical,
    OneHotCategorical,
    MultivariateNormal,
    Independent,
)
for _kind in _KINDS:
    _file = re.sub("(?<=.)([A-Z])", r"_\1", _kind.__name__).lower()
    globals()[_file] = Namespace(f"distributions.{_file}", **{_kind.__name__: _kind})
kl = Namespace("distributions.kl", kl_divergence=kl_divergence)
utils = Namespace("distributions.utils", broadcast_all=broadcast_all)
__all__ = [*(kind.__name__ for kind in _KINDS), "kl_divergence"]
