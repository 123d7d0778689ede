"""Layers that take their number of inputs from their first call, or from a state dict."""

from __future__ import annotations

import functools
import inspect
from typing import Any, ClassVar, TypeVar

import jax

from .._arrays.convert import ArrayLike, Device, DType, as_array
from .._arrays.find_ops import ops
from .._cells.uninitialized import UninitializedBuffer, UninitializedParameter, is_lazy
from .._module.lazy import LazyModuleMixin
from ..functional._conv import Sizes
from . import batch_norm, conv
from .linear import Linear

Shape = tuple[int, ...]
_Layer = TypeVar("_Layer", bound="type[_LazyLayer]")


class _LazyLayer(LazyModuleMixin):
    """A layer with one unknown size. It is built with 0 for that, and its cells are replaced."""

    # The attribute that holds the size.
    _size_name: ClassVar[str]

    def _shapes_for(self, size: int) -> dict[str, Shape]:
        """The shape of each cell that the layer may have."""
        raise NotImplementedError

    def _size_of_input(self, input: jax.Array) -> int:
        raise NotImplementedError

    def _size_of_state(self, shapes: dict[str, Shape]) -> int:
        """The size that cells of these shapes belong to, or 0 if they do not tell."""
        raise NotImplementedError

    def _cells(self) -> dict[str, Any]:
        members = self._parameters | self._buffers
        return {name: members[name] for name in self._shapes_for(0) if members[name] is not None}

    def _await_size(self, device: Device, dtype: DType | None) -> None:
        for name in self._cells():
            kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
            setattr(self, name, kind(device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        """Give the layer its starting values, if it has its size."""
        if getattr(self, self._size_name) and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: ArrayLike, *args: Any, **kwargs: Any) -> None:
        """Give the parameters their shapes. What was loaded or assigned already keeps its values.

        Args:
            input: The first input, from which the missing size is read.
            *args, **kwargs: The other arguments of the first call, which are ignored.
        """
        input = as_array(input)
        size = self._size_of_input(input)
        cells, shapes = self._cells(), self._shapes_for(size)
        known = {name: cell for name, cell in cells.items() if not is_lazy(cell)}
        for name, cell in known.items():
            if cell.shape != shapes[name]:
                raise ValueError(
                    f"{type(self).__name__}: input of shape {input.shape} needs a {name} of shape "
                    f"{shapes[name]}, but the layer was given one of shape {cell.shape}."
                )
        if getattr(self, self._size_name) != size:
            setattr(self, self._size_name, size)
        if len(known) < len(cells):
            kept = {cell: cell.detach() for cell in known.values()}
            for name in (name for name in cells if name not in known):
                cells[name].materialize(shapes[name])
            self.reset_parameters()
            for cell, array in kept.items():
                cell.set_data(array)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)
        load = local_metadata["load"]
        staged = {name: load.shapes[x] for name, x in self._cells().items() if x in load.shapes}
        size = getattr(self, self._size_name) or self._size_of_state(staged)
        for name, shape in staged.items():
            if shape != (wanted := self._shapes_for(size)[name]):
                load.refuse_shape(prefix + name, shape, wanted)
        load.afterwards.append(functools.partial(setattr, self, self._size_name, size))


def _documented(example: str, shape: Shape) -> Any:
    """Writes the docstring of a lazy layer, with the arguments and input of its example."""

    def document(kind: _Layer) -> _Layer:
        assert kind.cls_to_become is not None
        name, size = kind.cls_to_become.__name__, kind._size_name
        text = f"""A ``{name}`` that takes ``{size}`` from its first input, or from a state dict.

        It becomes a ``{name}`` in its first call. Its parameters have no shape without that size.
        {kind.__doc__ or ""}

        >>> import jax.numpy as jnp
        >>> import nnfront as nn
        >>> layer = nn.{kind.__name__}({example})
        >>> _ = layer(jnp.ones({shape}))
        >>> type(layer).__name__, layer.{size}
        ('{name}', 3)
        """
        kind.__doc__ = inspect.cleandoc(text).replace("\n\n\n", "\n\n")
        return ops.documented(kind.cls_to_become)(kind)

    return document


@_documented("5", (8, 3))
class LazyLinear(_LazyLayer, Linear):
    cls_to_become = Linear
    _size_name = "in_features"

    def __init__(
        self,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._await_size(device, dtype)

    def _shapes_for(self, size: int) -> dict[str, Shape]:
        return {"weight": (self.out_features, size), "bias": (self.out_features,)}

    def _size_of_input(self, input: jax.Array) -> int:
        if not input.ndim:
            raise ValueError("LazyLinear: expected input of shape (..., in_features), got ()")
        return input.shape[-1]

    def _size_of_state(self, shapes: dict[str, Shape]) -> int:
        return (shapes.get("weight") or (0,))[-1]


class _LazyConvNd(_LazyLayer, conv._ConvNd):
    _size_name = "in_channels"

    def _shapes_for(self, size: int) -> dict[str, Shape]:
        whole, split = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        weight = (whole, split // self.groups, *self.kernel_size)
        return {"weight": weight, "bias": (self.out_channels,)}

    def _size_of_input(self, input: jax.Array) -> int:
        name = type(self).__name__
        channels = input.shape[1 if ops.is_batched(name, input, self._dims) else 0]
        if channels % self.groups:
            raise ValueError(
                f"{name}: groups={self.groups} does not divide the {channels} channels of input of "
                f"shape {input.shape}"
            )
        return channels

    def _size_of_state(self, shapes: dict[str, Shape]) -> int:
        whole, split, *_ = (*shapes.get("weight", ()), 0, 0)
        return whole if self.transposed else split * self.groups


class _LazyConv(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            0, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode,
            device, dtype,
        )  # fmt: skip
        self._await_size(device, dtype)


class _LazyConvTranspose(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            0, out_channels, kernel_size, stride, padding, output_padding, groups, bias, dilation,
            padding_mode, device, dtype,
        )  # fmt: skip
        self._await_size(device, dtype)


class _LazyNorm(_LazyLayer, batch_norm._NormBase):
    _size_name = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._await_size(device, dtype)

    def _shapes_for(self, size: int) -> dict[str, Shape]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (size,))

    def _size_of_input(self, input: jax.Array) -> int:
        if isinstance(self, batch_norm._InstanceNorm):
            batched = ops.is_batched(type(self).__name__, input, self._spatial_dims)
            return input.shape[1 if batched else 0]
        self._check_input_dim(input)
        return input.shape[1]

    def _size_of_state(self, shapes: dict[str, Shape]) -> int:
        return next((shape[0] for shape in shapes.values() if shape), 0)


@_documented("5, 2", (8, 3, 4))
class LazyConv1d(_LazyConv, conv.Conv1d):
    cls_to_become = conv.Conv1d


@_documented("5, 2", (8, 3, 4, 4))
class LazyConv2d(_LazyConv, conv.Conv2d):
    cls_to_become = conv.Conv2d


@_documented("5, 2", (8, 3, 4, 4, 4))
class LazyConv3d(_LazyConv, conv.Conv3d):
    cls_to_become = conv.Conv3d


@_documented("5, 2", (8, 3, 4))
class LazyConvTranspose1d(_LazyConvTranspose, conv.ConvTranspose1d):
    cls_to_become = conv.ConvTranspose1d


@_documented("5, 2", (8, 3, 4, 4))
class LazyConvTranspose2d(_LazyConvTranspose, conv.ConvTranspose2d):
    cls_to_become = conv.ConvTranspose2d


@_documented("5, 2", (8, 3, 4, 4, 4))
class LazyConvTranspose3d(_LazyConvTranspose, conv.ConvTranspose3d):
    cls_to_become = conv.ConvTranspose3d


@_documented("", (8, 3, 4))
class LazyBatchNorm1d(_LazyNorm, batch_norm.BatchNorm1d):
    cls_to_become = batch_norm.BatchNorm1d


@_documented("", (8, 3, 4, 4))
class LazyBatchNorm2d(_LazyNorm, batch_norm.BatchNorm2d):
    cls_to_become = batch_norm.BatchNorm2d


@_documented("", (8, 3, 4, 4, 4))
class LazyBatchNorm3d(_LazyNorm, batch_norm.BatchNorm3d):
    cls_to_become = batch_norm.BatchNorm3d


@_documented("", (8, 3, 4))
class LazyInstanceNorm1d(_LazyNorm, batch_norm.InstanceNorm1d):
    """As in torch, ``affine`` and ``track_running_stats`` are on by default here."""

    cls_to_become = batch_norm.InstanceNorm1d


@_documented("", (8, 3, 4, 4))
class LazyInstanceNorm2d(_LazyNorm, batch_norm.InstanceNorm2d):
    """As in torch, ``affine`` and ``track_running_stats`` are on by default here."""

    cls_to_become = batch_norm.InstanceNorm2d


@_documented("", (8, 3, 4, 4, 4))
class LazyInstanceNorm3d(_LazyNorm, batch_norm.InstanceNorm3d):
    """As in torch, ``affine`` and ``track_running_stats`` are on by default here."""

    cls_to_become = batch_norm.InstanceNorm3d
