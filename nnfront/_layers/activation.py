"""Activation layers. With ``inplace=True`` they return the result and leave the input alone."""

import warnings

import jax

from .. import functional as F
from .._arrays import ArrayLike, Device, DType, as_array, full
from .._cells import Parameter
from .._module import Module
from .._ops import ops
from ..init import constant_
from .settings import WithSettings


class _InPlace(WithSettings):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        parts = [super().extra_repr(), "inplace=True" if self.inplace else ""]
        return ", ".join(filter(None, parts))


class ReLU(_InPlace):
    """``max(input, 0)``.

    >>> ReLU()(jax.numpy.array([-1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.relu(input)


class Threshold(_InPlace):
    """Replace with ``value`` every element that is not above ``threshold``."""

    _shown = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold = threshold
        self.value = value

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.threshold(input, self.threshold, self.value)


class LeakyReLU(_InPlace):
    """``input`` where it is positive, else ``negative_slope * input``."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.leaky_relu(input, self.negative_slope)


class RReLU(_InPlace):
    """A leaky ReLU with slopes drawn from ``[lower, upper]`` in training, else their mean."""

    _shown = ("lower", "upper")

    def __init__(
        self, lower: float = 1.0 / 8, upper: float = 1.0 / 3, inplace: bool = False
    ) -> None:
        super().__init__(inplace)
        self.lower = lower
        self.upper = upper

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.rrelu(input, self.lower, self.upper, self.training)


class PReLU(WithSettings):
    """A leaky ReLU that learns its slope: one for all, or one for each channel of axis 1."""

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


class Hardtanh(_InPlace):
    """Clamp to ``[min_val, max_val]``. ``min_value`` and ``max_value`` are their old names."""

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
        return F.hardtanh(input, self.min_val, self.max_val)


class ReLU6(Hardtanh):
    """Clamp to ``[0, 6]``."""

    _shown = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class ELU(_InPlace):
    """``input`` where it is positive, else ``alpha * (exp(input) - 1)``."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.elu(input, self.alpha)


class CELU(_InPlace):
    """``input`` where it is positive, else ``alpha * (exp(input / alpha) - 1)``."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.celu(input, self.alpha)


class SELU(_InPlace):
    """ELU, scaled so that standard normal input keeps its mean and variance."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.selu(input)


class GELU(Module):
    """``input`` times the normal distribution function, exact or approximated by ``"tanh"``."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class GLU(WithSettings):
    """The first half of the input along ``dim``, times the sigmoid of the second."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.glu(input, self.dim)


class SiLU(_InPlace):
    """``input * sigmoid(input)``, also known as swish."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.silu(input)


class Mish(_InPlace):
    """``input * tanh(softplus(input))``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.mish(input)


class Hardsigmoid(_InPlace):
    """A straight ramp from 0 at -3 to 1 at 3."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardsigmoid(input)

    def extra_repr(self) -> str:
        return ""


class Hardswish(_InPlace):
    """``input * hardsigmoid(input)``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardswish(input)

    def extra_repr(self) -> str:
        return ""


class Sigmoid(Module):
    """``1 / (1 + exp(-input))``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.sigmoid(input)


class LogSigmoid(Module):
    """``log(sigmoid(input))``, accurate for large inputs of either sign."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.logsigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.tanh(input)


class Tanhshrink(Module):
    """``input - tanh(input)``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.tanhshrink(input)


class Softsign(Module):
    """``input / (1 + abs(input))``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softsign(input)


class Softplus(WithSettings):
    """``log(1 + exp(beta * input)) / beta``, or ``input`` once ``beta * input > threshold``."""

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


class Hardshrink(_Shrink):
    """Zero the elements within ``[-lambd, lambd]``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """Move each element towards zero by ``lambd``, and no further than zero."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softshrink(input, self.lambd)


class _AlongDim(WithSettings):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongDim):
    """Exponentiate, and scale to a sum of 1 along ``dim``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softmax(input, self.dim)


class Softmin(_AlongDim):
    """The softmax of ``-input`` along ``dim``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.softmin(input, self.dim)


class LogSoftmax(_AlongDim):
    """The logarithm of the softmax along ``dim``, finite even where that rounds to 0."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.log_softmax(input, self.dim)


class Softmax2d(Module):
    """The softmax over the channels at each pixel of ``(N, C, H, W)`` or ``(C, H, W)``."""

    def forward(self, input: ArrayLike) -> jax.Array:
        x = as_array(input)
        return F.softmax(x, 1 if ops.is_batched("Softmax2d", x, 2) else 0)
