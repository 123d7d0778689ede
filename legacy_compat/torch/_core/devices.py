"""``torch.device``. "cuda" is JAX's accelerator, whichever kind that is."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import jax


@functools.cache
def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


class device:
    """A kind of device, and maybe its number."""

    def __init__(self, type: Any, index: int | None = None) -> None:
        if isinstance(type, int):
            type, index = "cuda", type
        kind, _, number = str(type).partition(":")
        if kind not in ("cpu", "cuda", "mps", "xpu", "meta") or (number and not number.isdigit()):
            raise RuntimeError(f"Expected a device such as 'cpu' or 'cuda:0', but got {type!r}.")
        self.type, self.index = kind, int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


CPU = device("cpu")


class _Pretence:
    """Whether the program has asked for an accelerator that there is not."""

    is_on = False

    def start(self) -> None:
        if not self.is_on:
            self.is_on = True
            warnings.warn(
                "JAX has no accelerator, so what was meant for cuda stays on the CPU.", stacklevel=1
            )


pretence = _Pretence()


def accelerator_for(wanted: Any) -> Any:
    """The JAX device that ``wanted`` names, or None for the CPU."""
    wanted = CPU if wanted is None else device(wanted)
    if wanted.type == "cpu":
        return None
    if wanted.type != "cuda":
        raise RuntimeError(
            f"nnfront's stand-in for torch has 'cpu' and 'cuda', but not '{wanted}'."
        )
    if not has_accelerator():
        pretence.start()
        return None
    if (wanted.index or 0) >= jax.local_device_count():
        raise RuntimeError(f"There is no device {wanted}: JAX has {jax.local_devices()}.")
    return jax.local_devices()[wanted.index or 0]


def device_of(array: Any) -> device:
    if not has_accelerator() or not isinstance(array, jax.Array):
        return CPU
    if isinstance(array, jax.core.Tracer):
        return device("cuda", 0)
    devices: Any = array.sharding.addressable_devices
    first = min(devices, key=lambda x: x.id)
    return CPU if first.platform == "cpu" else device("cuda", jax.local_devices().index(first))
