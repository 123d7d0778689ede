"""Proves that nobody else holds a slot's array, which can then be overwritten without a copy.

Three things must be so. XLA allocated the memory for us, and did not borrow it from NumPy or
torch. Only the slot refers to the array. And no other array of JAX's lies in the same memory.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

_Array = TypeVar("_Array")

# In bytes. This much is copied at once, without a look at who holds it.
SMALL = 2**20
_allocated: weakref.WeakValueDictionary[int, jax.Array] = weakref.WeakValueDictionary()


def is_concrete(array: object) -> bool:
    """Whether it is an array of numbers on a device, and no tracer or random key."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return False
    return not jnp.issubdtype(array.dtype, jax.dtypes.extended)


def allocated(array: _Array) -> _Array:
    """Notes that XLA has made new memory for ``array``."""
    if isinstance(array, jax.Array) and is_concrete(array) and array.nbytes > SMALL:
        _allocated[id(array)] = array
    return array


def was_allocated(array: object) -> bool:
    return id(array) in _allocated


def _references(slot: Any) -> int:
    return sys.getrefcount(slot.array)


# Measured, as versions of Python count the call's own references differently.
_ONLY_THE_SLOT = _references(SimpleNamespace(array=object()))


def is_held_elsewhere(slot: Any) -> bool:
    """Whether the slot's array would outlive a write. The caller's own variables count."""
    return _references(slot) > _ONLY_THE_SLOT


def sole_holders(slots: Iterable[Any]) -> set[Any]:
    """Those of ``slots`` whose arrays nobody else can read."""
    try:
        places = {slot: _addresses(slot.array) for slot in slots if _may_be_sole(slot)}
    except RuntimeError:  # A backend for remote devices gives no addresses.
        return set()
    if not places:
        return set()
    for slot in places:
        _let_go_of_shards(slot)
    own = {id(slot.array) for slot in places}
    shapes = {_shard_shape(slot.array) for slot in places}
    uses = Counter(address for addresses in places.values() for address in addresses)
    # Such as the result of device_put to where an array is, a shard, or what DLPack was lent.
    platforms = {device.platform for slot in places for device in slot.array.devices()}
    live = [array for platform in platforms for array in jax.live_arrays(platform)]
    others = [x for x in live if id(x) not in own and _shard_shape(x) in shapes]
    try:
        uses.update(address for other in others for address in _addresses(other))
    except RuntimeError:  # One has failed, or another thread has donated it.
        return set()
    del live
    alone = (slot for slot, addresses in places.items() if all(uses[x] == 1 for x in addresses))
    # Again, as the new array may be one that the old one had handed out.
    return {slot for slot in alone if not is_held_elsewhere(slot)}


def _may_be_sole(slot: Any) -> bool:
    is_ours = not slot.shared or was_allocated(slot.array)
    if not is_ours or not is_concrete(slot.array) or is_held_elsewhere(slot):
        return False
    try:
        slot.array.block_until_ready()
    except RuntimeError:  # It is deleted, or holds the error of the call that was to make it.
        return False
    return True


def _shard_shape(array: jax.Array) -> tuple[int, ...]:
    return tuple(array.sharding.shard_shape(array.shape))


def _shards(array: jax.Array) -> list[jax.Array]:
    return [shard.data for shard in array.addressable_shards]


def _addresses(array: jax.Array) -> list[int]:
    parts = [array] if array.sharding.num_devices == 1 else _shards(array)
    return [part.unsafe_buffer_pointer() for part in parts]


def _let_go_of_shards(slot: Any) -> None:
    """An array keeps the shards that it has handed out. Under a new one, only held ones live on."""
    old = slot.array
    if old.committed:
        new = jax.make_array_from_single_device_arrays(old.shape, old.sharding, _shards(old))
    else:
        new = old.addressable_data(0)
    slot.array = allocated(new)
