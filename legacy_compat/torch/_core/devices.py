"""``torch.device``, and the device that each tensor is on. "cuda" is JAX's accelerator.

JAX computes wherever it is fastest, so a tensor's array does not tell its device. The tensor notes
where the program has put it, even if there is no accelerator, since that decides whether a move
gives a copy or the tensor itself.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any, TypeGuard

import jax

from nnfront._state.stateful import raw_attributes

from .tensor import Tensor, instances_in

# In place of a cuda index, for what a file or nnfront has made. A move to any device copies it.
UNKNOWN = -1


@functools.cache
def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


class device:
    """A kind of device, and maybe its number."""

    def __init__(self, type: Any, index: int | None = None) -> None:
        # A tensor's device may read "cpu", and yet lead to where the tensor was put.
        self._stands_for: int | None = getattr(type, "_stands_for", None)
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
        if not isinstance(other, device) or str(self) != str(other):
            return False
        # Those of two tensors differ if a move from one to the other would copy.
        are_of_tensors = all(x is CPU or x._stands_for is not None for x in (self, other))
        return not are_of_tensors or self._stands_for == other._stands_for

    def __hash__(self) -> int:
        return hash(str(self))


CPU = device("cpu")


class _CudaUse:
    """Until a program asks for cuda, all its tensors are on the CPU and nothing is noted."""

    has_begun = False
    # Where new tensors go, after `set_default_tensor_type(torch.cuda.FloatTensor)`.
    default_device: str | None = None

    def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            if not has_accelerator():
                message = "JAX has no accelerator, so what was meant for cuda stays on the CPU."
                warnings.warn(message, stacklevel=1)


cuda_use = _CudaUse()


def cuda_index_for(wanted: Any) -> int | None:
    """The number of the cuda device that ``wanted`` names, or None for the CPU."""
    named = CPU if wanted is None else device(wanted)
    if named.type == "cpu":
        return named._stands_for
    if named.type != "cuda":
        raise RuntimeError(f"nnfront's stand-in for torch has 'cpu' and 'cuda', but not '{named}'.")
    if has_accelerator() and (named.index or 0) >= jax.local_device_count():
        raise RuntimeError(f"There is no device {named}: JAX has {jax.local_devices()}.")
    cuda_use.begin()
    return max(named.index or 0, 0) if has_accelerator() else 0


def is_real(index: int | None) -> TypeGuard[int]:
    """Whether there is such an accelerator."""
    return index not in (None, UNKNOWN) and has_accelerator()


def accelerator_for(wanted: Any) -> Any:
    """The JAX device that ``wanted`` names, or None for the CPU."""
    index = cuda_index_for(wanted)
    return jax.local_devices()[index] if is_real(index) else None


def cuda_index_of(value: Any) -> int | None:
    """Where the program has put a tensor or one of nnfront's cells. None is the CPU."""
    if not cuda_use.has_begun:
        return None
    index: int | None
    if isinstance(value, Tensor):
        index = value._cuda_index if value._view is None else cuda_index_of(value._view.base)
    else:
        index = getattr(value, "__dict__", {}).get("_cuda_index")
    return index


def device_of(tensor: Any) -> device:
    if (index := cuda_index_of(tensor)) is None:
        return CPU
    if is_real(index):
        return device("cuda", index)
    found = device("cpu")
    found._stands_for = index
    return found


def put_on(index: int | None, new: Any) -> Any:
    """Notes the device of a tensor that has just been made, and returns the tensor."""
    if cuda_use.has_begun:
        raw_attributes(new)["_cuda_index"] = index
    return new


def from_elsewhere(new: Any) -> Any:
    """For a tensor that torch might have on either device. The program may yet ask for cuda."""
    raw_attributes(new).setdefault("_cuda_index", UNKNOWN)
    return new


def beside(other: Any, new: Any) -> Any:
    """``put_on`` the device of ``other``."""
    return put_on(cuda_index_of(other), new) if cuda_use.has_begun else new


def beside_operands(operands: Any, result: Any) -> Any:
    """An op's new tensors are on cuda if an operand is, unless the op has said where they are."""
    if not cuda_use.has_begun:
        return result
    given = instances_in(Tensor, operands)
    index = next((i for x in given if (i := cuda_index_of(x)) is not None), None)
    for tensor in instances_in(Tensor, result) if index is not None else ():
        if tensor._view is None and not any(tensor._slot is x._slot for x in given):
            raw_attributes(tensor).setdefault("_cuda_index", index)
    return result
