"""The wrapper that old multi-GPU code and its checkpoints expect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from .._arrays.convert import Device
from .._module.module import Module


class DataParallel(Module):
    """A wrapper that calls ``module``, and puts ``module.`` before its ``state_dict`` keys.

    The keys are then torch's. It splits and moves nothing, and refuses any device but the first:
    JAX runs a step on several devices when its batch is sharded across them.

    Args:
        module: The model to wrap.
        device_ids: ``None``, or a list that holds only the first device.
        output_device: ``None``, or the first device.
        dim: The axis along which torch would split the batch. It has no effect here.

    Call args:
        *inputs, **kwargs: Passed on to ``module``, whose result is returned.

    >>> import nnfront as nn
    >>> list(nn.DataParallel(nn.Linear(2, 2)).state_dict())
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
        if len(self.device_ids) > 1 or not all(map(_is_first, (*self.device_ids, output_device))):
            raise ValueError(
                f"DataParallel cannot move work to device_ids={device_ids} or results to "
                f"output_device={output_device}: the module runs where its arrays are. Leave both "
                "out, and move it with model.to(device). To use several devices, shard the batch "
                "with jax.device_put and a NamedSharding."
            )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def _is_first(device: Any) -> bool:
    if isinstance(device, str):
        return device.partition(":")[2] in ("", "0")
    return device in (None, 0) or device == jax.local_devices()[0]
