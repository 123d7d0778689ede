"""The wrapper that old multi-GPU code and its checkpoints expect."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .._arrays import Device
from .._module import Module


class DataParallel(Module):
    """Calls ``module``, and puts ``module.`` before its ``state_dict`` keys as torch does.

    It splits and moves nothing, and warns if asked to: JAX runs a step on several devices when its
    batch is sharded across them.

    >>> import nnfront as nn
    >>> list(DataParallel(nn.Linear(2, 2)).state_dict())
    ['module.weight', 'module.bias']
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel wraps an nn.Module, but got {type(module).__name__}.")
        self.module = module
        self.device_ids = () if device_ids is None else tuple(device_ids)
        self.output_device = output_device
        self.dim = dim
        if any(device not in (None, 0) for device in (*self.device_ids, output_device)):
            warnings.warn(
                f"DataParallel does not move work to device_ids={device_ids} or results to "
                f"output_device={output_device}: the module runs where its arrays are. To use "
                "several devices, shard the batch with jax.device_put and a NamedSharding.",
                stacklevel=2,
            )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
