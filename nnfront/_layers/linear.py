"""Fully connected layers, and the layers that reshape their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax

from .. import functional as F, init
from .._arrays.convert import ArrayLike, Device, DType, as_array, full
from .._arrays.find_ops import ops
from .._cells.cells import Parameter
from .._module.module import Module
from .settings import PLACEMENT, WithSettings, parameter_if


def reset_by_fan_in(weight: Parameter, bias: Parameter | None, fan_in: int) -> None:
    """Draw both uniformly within ``1 / sqrt(fan_in)`` of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


class Identity(Module):
    """Return the input as it is. It takes any arguments, so that it can replace any layer.

    Args:
        *args, **kwargs: Ignored.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


@ops.documented(F.linear, PLACEMENT)
class Linear(Module):
    """A fully connected layer, which maps the last axis by a learned matrix and bias.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to learn a bias.

    Attributes:
        weight: The matrix, of shape ``(out_features, in_features)``. It starts uniform within
            ``1 / sqrt(in_features)`` of zero.
        bias: The bias, of shape ``(out_features,)``, which starts in the same range, or ``None``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Linear(3, 2)(jnp.ones((8, 3))).shape
    (8, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = Parameter(full((out_features, in_features), 0, device, dtype))
        self.register_parameter("bias", parameter_if(bias, (out_features,), device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh."""
        reset_by_fan_in(self.weight, self.bias, self.weight.shape[1])

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}"
        )


@ops.documented(F.bilinear, PLACEMENT)
class Bilinear(Module):
    """Combine two inputs by one learned bilinear form for each output feature.

    Args:
        in1_features: The size of the first input's last axis.
        in2_features: The size of the second input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to learn a bias.

    Attributes:
        weight: The forms, of shape ``(out_features, in1_features, in2_features)``. They start
            uniform within ``1 / sqrt(in1_features)`` of zero.
        bias: The bias, of shape ``(out_features,)``, which starts in the same range, or ``None``.
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if in1_features < 1:
            raise ValueError(f"Bilinear: in1_features must be at least 1, got {in1_features}")
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self.weight = Parameter(full((out_features, in1_features, in2_features), 0, device, dtype))
        self.register_parameter("bias", parameter_if(bias, (out_features,), device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh."""
        reset_by_fan_in(self.weight, self.bias, self.weight.shape[1])

    def forward(self, input1: ArrayLike, input2: ArrayLike) -> jax.Array:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in1_features={self.in1_features}, in2_features={self.in2_features}, "
            f"out_features={self.out_features}, bias={self.bias is not None}"
        )


def _axis(where: str, name: str, dim: int, shape: tuple[int, ...]) -> int:
    if not -len(shape) <= dim < len(shape):
        raise IndexError(f"{where}: {name}={dim} is out of range for input of shape {shape}")
    return dim % len(shape)


class Flatten(WithSettings):
    """Merge a run of neighbouring axes into one, whose size is the product of theirs.

    Args:
        start_dim: The first axis to merge. The default leaves the batch axis alone.
        end_dim: The last axis to merge, which is included.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Flatten()(jnp.ones((8, 3, 4, 4))).shape
    (8, 48)
    """

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: ArrayLike) -> jax.Array:
        input = as_array(input)
        shape = input.shape or (1,)
        start = _axis("Flatten", "start_dim", self.start_dim, shape)
        end = _axis("Flatten", "end_dim", self.end_dim, shape)
        if start > end:
            raise ValueError(
                f"Flatten: start_dim={self.start_dim} comes after end_dim={self.end_dim} "
                f"in input of shape {shape}"
            )
        return input.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


class Unflatten(WithSettings):
    """Split one axis into several.

    Args:
        dim: The axis to split.
        unflattened_size: The sizes of the new axes, as a tuple or list whose product is the old
            size. One of them may be -1, and is then worked out from the others.
    """

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        is_sequence = isinstance(unflattened_size, tuple | list)
        if not is_sequence or not all(isinstance(size, int) for size in unflattened_size):
            raise TypeError(
                f"Unflatten: unflattened_size must be a tuple of ints, got {unflattened_size!r}"
            )
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: ArrayLike) -> jax.Array:
        input = as_array(input)
        axis = _axis("Unflatten", "dim", self.dim, input.shape)
        length, sizes = input.shape[axis], list(self.unflattened_size)
        # `reshape` cannot infer a size if the batch is empty.
        others = -math.prod(sizes)
        if -1 in sizes and others > 0:
            sizes[sizes.index(-1)] = length // others
        if not sizes or min(sizes) < 0 or math.prod(sizes) != length:
            raise ValueError(
                f"Unflatten: axis {self.dim} of input of shape {input.shape} does not split into "
                f"{self.unflattened_size}"
            )
        return input.reshape(*input.shape[:axis], *sizes, *input.shape[axis + 1 :])
