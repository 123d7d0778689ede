"""Activation layers."""

from __future__ import annotations

import warnings

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike, Device, DType, as_array, full
from .._arrays.find_ops import ops
from .._cells.cells import Parameter
from .._module.module import Module
from ..init import constant_
from .settings import PLACEMENT, WithSettings


class _InPlace(WithSettings):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        settings = super().extra_repr()
        if not self.inplace:
            return settings
        return f"{settings}, inplace=True" if settings else "inplace=True"


@ops.documented(F.relu)
class ReLU(_InPlace):
    """Replace each negative element with zero.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.ReLU()(jnp.array([-1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.relu(input, self.inplace)


@ops.documented(F.threshold)
class Threshold(_InPlace):
    """Replace with ``value`` every element that is not above ``threshold``."""

    _shown = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold = threshold
        self.value = value

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.threshold(input, self.threshold, self.value, self.inplace)


@ops.documented(F.leaky_relu)
class LeakyReLU(_InPlace):
    """Scale down the negative elements, and keep the others."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@ops.documented(F.rrelu)
class RReLU(_InPlace):
    """A leaky ReLU whose slopes are random in training."""

    _shown = ("lower", "upper")

    def __init__(
        self, lower: float = 1.0 / 8, upper: float = 1.0 / 3, inplace: bool = False
    ) -> None:
        super().__init__(inplace)
        self.lower = lower
        self.upper = upper

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


@ops.documented(F.prelu, PLACEMENT)
class PReLU(WithSettings):
    """A leaky ReLU that learns its slope.

    Args:
        num_parameters: How many slopes ``weight`` holds: 1 for all elements, or the number of
            channels.
        init: The value at which each slope starts.
    """

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = Parameter(full(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.prelu(input, self.weight)


@ops.documented(F.hardtanh)
class Hardtanh(_InPlace):
    """Clamp each element to ``[min_val, max_val]``.

    Args:
        max_val: The highest value of the result. It must be above ``min_val``.
        min_value, max_value: The old names of ``min_val`` and ``max_val``. They work, with a
            warning.
    """

    _shown: tuple[str, ...] = ("min_val", "max_val")

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(inplace)
        if min_value is not None or max_value is not None:
            message = "Hardtanh: min_value and max_value are now called min_val and max_val."
            warnings.warn(message, FutureWarning, stacklevel=2)
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value
        if self.max_val <= self.min_val:
            raise ValueError(
                f"Hardtanh: max_val={self.max_val} must be above min_val={self.min_val}"
            )

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@ops.documented(F.relu6)
class ReLU6(Hardtanh):
    """Clamp each element to ``[0, 6]``."""

    _shown = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class _WithAlpha(_InPlace):
    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


@ops.documented(F.elu)
class ELU(_WithAlpha):
    """The exponential linear unit."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.elu(input, self.alpha, self.inplace)


@ops.documented(F.celu)
class CELU(_WithAlpha):
    """A form of ``ELU`` whose slope is continuous for every ``alpha``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.celu(input, self.alpha, self.inplace)


@ops.documented(F.selu)
class SELU(_InPlace):
    """ELU, scaled so that standard normal input keeps its mean and variance."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.selu(input, self.inplace)


@ops.documented(F.gelu)
class GELU(Module):
    """The Gaussian error linear unit, a smooth relative of ``ReLU``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> [round(y, 3) for y in nn.GELU()(jnp.array([-1.0, 0.0, 1.0])).tolist()]
    [-0.159, 0.0, 0.841]
    """

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


@ops.documented(F.glu)
class GLU(WithSettings):
    """The gated linear unit, which gates one half of its input by the other half."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.glu(input, self.dim)


@ops.documented(F.silu)
class SiLU(_InPlace):
    """Compute ``input * sigmoid(input)``, which is also known as swish."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.silu(input, self.inplace)


@ops.documented(F.mish)
class Mish(_InPlace):
    """Compute ``input * tanh(softplus(input))`` for each element."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.mish(input, self.inplace)


@ops.documented(F.hardsigmoid)
class Hardsigmoid(_InPlace):
    """A sigmoid made of straight lines."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardsigmoid(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


@ops.documented(F.hardswish)
class Hardswish(_InPlace):
    """Compute ``input * hardsigmoid(input)``, a cheaper form of ``SiLU``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardswish(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


@ops.documented(F.sigmoid)
class Sigmoid(Module):
    """Map each element to the range from 0 to 1, by ``1 / (1 + exp(-input))``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.sigmoid(input)


@ops.documented(F.logsigmoid)
class LogSigmoid(Module):
    """Compute ``log(sigmoid(input))``, accurately for large inputs of either sign."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.logsigmoid(input)


@ops.documented(F.tanh)
class Tanh(Module):
    """Take the hyperbolic tangent of each element, which lies between -1 and 1."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.tanh(input)


@ops.documented(F.tanhshrink)
class Tanhshrink(Module):
    """Compute ``input - tanh(input)`` for each element."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.tanhshrink(input)


@ops.documented(F.softsign)
class Softsign(Module):
    """Map each element to the range from -1 to 1, by ``input / (1 + abs(input))``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softsign(input)


@ops.documented(F.softplus)
class Softplus(WithSettings):
    """A smooth form of ``ReLU``."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softplus(input, self.beta, self.threshold)


class _Shrink(Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


@ops.documented(F.hardshrink)
class Hardshrink(_Shrink):
    """Replace the small elements with zero, and keep the others."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardshrink(input, self.lambd)


@ops.documented(F.softshrink)
class Softshrink(_Shrink):
    """Move each element towards zero by ``lambd``, and no further than zero."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softshrink(input, self.lambd)


class _AlongDim(WithSettings):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


@ops.documented(F.softmax)
class Softmax(_AlongDim):
    """Turn scores into probabilities that add up to 1 along ``dim``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softmax(input, self.dim)


@ops.documented(F.softmin)
class Softmin(_AlongDim):
    """The ``Softmax`` of ``-input``, in which the lowest score is the most probable."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softmin(input, self.dim)


@ops.documented(F.log_softmax)
class LogSoftmax(_AlongDim):
    """Turn scores into log-probabilities along ``dim``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.log_softmax(input, self.dim)


class Softmax2d(Module):
    """Take the softmax over the channels at each pixel of an image.

    Call args:
        input: An array of shape ``(N, C, H, W)`` or ``(C, H, W)``. The result has the same shape.
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        x = as_array(input)
        return F.softmax(x, 1 if ops.is_batched("Softmax2d", x, 2) else 0)
