"""The normalisation layers that can keep running statistics."""

from __future__ import annotations

import warnings
from typing import Any

import jax
import numpy as np

from .. import functional as F, init
from .._arrays.convert import ArrayLike, Device, DType, as_array, full
from .._arrays.find_ops import ops
from .._cells.cells import Buffer, Parameter
from .._module.module import Module
from ..functional._ranks import RANKS
from .settings import PLACEMENT, parameter_if

PER_CHANNEL = f"""
Args:
    num_features: The number C of channels in the input.
    affine: Whether to learn a ``weight`` and a ``bias`` of shape ``(C,)``, which start at 1 and
        0.
    bias: Pass ``False`` to learn the ``weight`` alone.
{PLACEMENT}"""

_BATCH = f"""
Args:
    momentum: How far each training batch moves the running statistics: each becomes
        ``(1 - momentum) * old + momentum * new``. With ``None`` they are the plain average of
        all batches.
    track_running_stats: Whether to keep the buffers ``running_mean``, ``running_var`` and
        ``num_batches_tracked``. Without them, eval mode uses each batch's own statistics too.
    input: An array of shape $shapes, for N samples of C
        channels. The result has the same shape.
{PER_CHANNEL}"""

_INSTANCE = f"""
Args:
    momentum: How far each training batch moves the running statistics: each becomes
        ``(1 - momentum) * old + momentum * new``. With ``None`` they do not move.
    track_running_stats: Whether to keep the buffers ``running_mean`` and ``running_var``, which
        eval mode then uses in place of each sample's own statistics.
    input: An array of shape $shapes, for N samples of C
        channels. The result has the same shape.
{PER_CHANNEL}"""


class AffineNorm(Module):
    """A normalisation that may be followed by a learned scale and shift."""

    weight: Parameter | None
    bias: Parameter | None

    def _add_affine(
        self, shape: int | tuple[int, ...], device: Device, dtype: DType | None, **wanted: bool
    ) -> None:
        for name, is_wanted in wanted.items():
            self.register_parameter(name, parameter_if(is_wanted, shape, device, dtype))

    def reset_parameters(self) -> None:
        for name, start in (("weight", 1), ("bias", 0)):
            parameter = getattr(self, name, None)
            if parameter is not None:
                init.constant_(parameter, start)


class _NormBase(AffineNorm):
    running_mean: Buffer | None
    running_var: Buffer | None
    num_batches_tracked: Buffer | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self._add_affine(num_features, device, dtype, weight=affine, bias=affine and bias)
        statistics = {
            "running_mean": full(num_features, 0, device, dtype),
            "running_var": full(num_features, 1, device, dtype),
            "num_batches_tracked": full((), 0, device, np.int32),
        }
        for name, initial in statistics.items():
            self.register_buffer(name, initial if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Set the running mean to 0, the running variance to 1 and the count of batches to 0."""
        starts = ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))
        for buffer, start in starts:
            if self.track_running_stats and buffer is not None:
                buffer.fill_(start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={self.affine}, bias={self.bias is not None}, "
            f"track_running_stats={self.track_running_stats}"
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Checkpoints from before torch 0.4.1 have no counter.
        if self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked.detach())
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _BatchNorm(_NormBase):
    _layouts: tuple[str, ...]

    def _check_input_dim(self, input: jax.Array) -> None:
        if input.ndim not in map(len, self._layouts):
            expected = " or ".join(f"({', '.join(layout)})" for layout in self._layouts)
            raise ValueError(
                f"{type(self).__name__}: expected input of shape {expected}, got {input.shape}"
            )

    def forward(self, input: ArrayLike) -> jax.Array:
        x = as_array(input)
        self._check_input_dim(x)
        mean, var = self.running_mean, self.running_var
        use_batch = self.training or (mean is None and var is None)
        if self.training and not self.track_running_stats:
            mean = var = None
        counter = self.num_batches_tracked if self.training and self.track_running_stats else None
        count = None if counter is None else counter.value + 1

        momentum: float | jax.Array | None = self.momentum
        if momentum is None:
            momentum = 0.0 if count is None else 1 / count.astype(float)
        output = F.batch_norm(x, mean, var, self.weight, self.bias, use_batch, momentum, self.eps)
        # After the call, so that a batch which it refuses is not counted.
        if counter is not None:
            counter.copy_(count)
        return output


@ops.documented(_BATCH, F.batch_norm, shapes="``(N, C)`` or ``(N, C, L)``")
class BatchNorm1d(_BatchNorm):
    """Standardise each channel of ``(N, C)`` or ``(N, C, L)`` input over the batch."""

    _layouts = ("NC", "NCL")


@ops.documented(_BATCH, F.batch_norm, shapes="``(N, C, H, W)``")
class BatchNorm2d(_BatchNorm):
    """Standardise each channel of ``(N, C, H, W)`` input over the batch.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> norm = nn.BatchNorm2d(1, momentum=None)
    >>> _ = norm(jnp.full((4, 1, 2, 2), 3.0))
    >>> norm.running_mean.value
    Array([3.], dtype=float32)
    """

    _layouts = ("NCHW",)


@ops.documented(_BATCH, F.batch_norm, shapes="``(N, C, D, H, W)``")
class BatchNorm3d(_BatchNorm):
    """Standardise each channel of ``(N, C, D, H, W)`` input over the batch."""

    _layouts = ("NCDHW",)


def _refuse_process_group(process_group: Any) -> None:
    if process_group is not None:
        raise ValueError(
            "SyncBatchNorm: JAX has no process groups, so process_group must be None. "
            "Statistics cover the whole batch, however it is sharded."
        )


@ops.documented(_BATCH, F.batch_norm, shapes="``(N, C, ...)``")
class SyncBatchNorm(_BatchNorm):
    """Batch normalisation of any ``(N, C, ...)`` array, over all devices that hold the batch.

    Every ``BatchNorm`` does that for a sharded batch, so this class only serves ported code. It
    refuses to train under ``shard_map`` or ``pmap``, where it would see only one device's share.

    Args:
        process_group: Must be ``None``, as JAX has no process groups.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        _refuse_process_group(process_group)
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: jax.Array) -> None:
        if input.ndim < 2:
            raise ValueError(
                f"SyncBatchNorm: expected input of shape (N, C, ...), got {input.shape}"
            )

    def forward(self, input: ArrayLike) -> jax.Array:
        if self.training and jax.sharding.get_abstract_mesh().manual_axes:
            raise RuntimeError(
                "SyncBatchNorm would see only one device's share of the batch under shard_map or "
                "pmap. Call the model under nn.jit on a sharded batch instead."
            )
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """Replace each ``BatchNorm`` in a model by a ``SyncBatchNorm`` that shares its state.

        Args:
            module: The model, which is changed in place, or a single layer.
            process_group: Must be ``None``, as JAX has no process groups.

        Returns:
            The model or, if ``module`` is itself a ``BatchNorm``, its replacement.
        """
        _refuse_process_group(process_group)
        converted = module
        if isinstance(module, _BatchNorm):
            settings = (module.eps, module.momentum, module.affine, module.track_running_stats)
            converted = SyncBatchNorm(module.num_features, *settings).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in list(module.named_children()):
            converted.add_module(name, cls.convert_sync_batchnorm(child))
        return converted


class _InstanceNorm(_NormBase):
    _spatial_dims: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: ArrayLike) -> jax.Array:
        x, name = as_array(input), type(self).__name__
        batched = ops.is_batched(name, x, self._spatial_dims)
        channels = x.shape[1 if batched else 0]
        if channels != self.num_features:
            message = (
                f"{name}: num_features is {self.num_features}, but input of shape {x.shape} has "
                f"{channels} channels"
            )
            if self.affine:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        output = F.instance_norm(
            x if batched else x[None],
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )
        return output if batched else output[0]


@ops.documented(_INSTANCE, F.instance_norm, **RANKS[1])
class InstanceNorm1d(_InstanceNorm):
    """Standardise each channel of each sample of ``(N, C, L)`` or ``(C, L)`` input."""

    _spatial_dims = 1


@ops.documented(_INSTANCE, F.instance_norm, **RANKS[2])
class InstanceNorm2d(_InstanceNorm):
    """Standardise each channel of each sample of ``(N, C, H, W)`` or ``(C, H, W)`` input."""

    _spatial_dims = 2


@ops.documented(_INSTANCE, F.instance_norm, **RANKS[3])
class InstanceNorm3d(_InstanceNorm):
    """Standardise each channel of each sample of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _spatial_dims = 3
