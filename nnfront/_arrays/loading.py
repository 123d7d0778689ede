"""Loading saved values into slots: all are checked first, and then written a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._state.foreign import as_numpy
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.ownership import SMALL, allocated, is_concrete, is_held_elsewhere, sole_holders
from .._state.slot import Slot
from .convert import as_array, cast_like, cast_to, placement_of
from .find_ops import ops
from .pieces import in_pieces, piece_size
from .placement import is_accelerator, place, require_same_everywhere


class Checked(NamedTuple):
    """A value that only a failing device could keep from becoming an array of this kind."""

    value: Any
    dtype: np.dtype[Any]
    placement: Any

    @property
    def nbytes(self) -> int:
        return int(self.value.size * self.dtype.itemsize)


class Write(NamedTuple):
    slot: Slot
    new: Checked | jax.Array | None
    store: Callable[[Any], None]


def checked_like(value: Any, like: jax.Array) -> Checked | jax.Array:
    """``cast_like``, which is put off if nothing about ``value`` can make it fail."""
    is_jax = isinstance(value, jax.Array) or hasattr(type(value), "__jax_array__")
    value = as_array(value) if is_jax else as_numpy(value)
    is_here = isinstance(value, np.ndarray) or (is_concrete(value) and value.is_fully_addressable)
    if not (is_here and is_eager() and is_concrete(like)):
        return cast_like(value, like)
    are_floats = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (value, like))
    if not are_floats and value.dtype != like.dtype:
        return cast_like(value, like)
    jax.block_until_ready(value)
    require_same_everywhere(value, placement_of(like))
    return Checked(value, like.dtype, placement_of(like))


def made(new: Any) -> Any:
    """The array for what ``checked_like`` gave."""
    if not isinstance(new, Checked):
        return new
    with np.errstate(all="ignore"):
        return cast_to(*new)


def write_all(writes: Sequence[Write]) -> None:
    """Makes all the writes or, short of a failing device, none.

    Whatever needs new memory for good is made before the first write, and so is the largest piece
    of the rest. Each later piece fits in the room that the one before has left.
    """
    total = sum(write.new.nbytes for write in writes if write.new is not None)
    most = piece_size(total)
    is_put_off = [total > most and _frees_memory(write) for write in writes]
    later = [write for write, put_off in zip(writes, is_put_off, strict=True) if put_off]
    at_once = [write for write, put_off in zip(writes, is_put_off, strict=True) if not put_off]
    sole = sole_holders(x.slot for x in later if _bytes_of(x) > most and _can_go_in_rows(x))
    pieces = in_pieces((write for write in later if write.slot not in sole), _bytes_of, most)
    first = [*at_once, *(pieces.pop(0) if pieces else ())]
    with HeldInterrupts():
        _write_piece(first, wait=total > most)
        try:
            for piece in pieces:
                _write_piece(piece, wait=True)
            for write in later:
                if write.slot in sole:
                    _overwrite(write, most)
        except Exception as error:
            error.add_note("Only a part of the state has been loaded. Load it again before use.")
            raise


def _bytes_of(write: Write) -> int:
    assert write.new is not None
    return int(write.new.nbytes)


def _frees_memory(write: Write) -> bool:
    if not isinstance(write.new, Checked) or write.slot.array is None:
        return False
    # Processes must go in one order, whatever each of them holds.
    return jax.process_count() > 1 or not is_held_elsewhere(write.slot)


def _write_piece(writes: list[Write], wait: bool) -> None:
    arrays = [made(write.new) for write in writes]
    if wait and is_eager():
        jax.block_until_ready(arrays)
    for write, array in zip(writes, arrays, strict=True):
        write.store(array)


def _can_go_in_rows(write: Write) -> bool:
    """Whether a value on the host can be sent into the old array, some rows at a time."""
    new, old = write.new, write.slot.array
    assert isinstance(new, Checked)
    if not isinstance(new.value, np.ndarray) or jax.process_count() > 1:
        return False
    placement = placement_of(old)
    if jax.__version_info__ < (0, 11) and old.dtype.kind == "V" and not is_accelerator(placement):
        return False  # For bfloat16 and float8, each write would go over the whole array.
    if old.sharding.memory_kind != next(iter(old.devices())).default_memory().kind:
        return False  # XLA aborts on a write to an array that is offloaded to the host.
    is_alike = (old.shape, old.dtype, placement) == (new.value.shape, new.dtype, new.placement)
    # XLA would gather an array whose rows are split.
    return is_alike and old.sharding.is_fully_replicated


@partial(jax.jit, donate_argnums=0)
def _with_rows(array: jax.Array, rows: Any, start: Any) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, axis=0)


def _overwrite(write: Write, most: int) -> None:
    slot, new = write.slot, write.new
    assert isinstance(new, Checked)
    length = len(new.value)
    count = max(length * max(most // 2, SMALL) // new.nbytes, 1)
    with jax.set_mesh(None), np.errstate(all="ignore"):
        for start in range(0, length, count):
            start = min(start, length - count)  # so that one program serves
            rows = ops.private_copy(new.value[start : start + count], new.dtype)
            slot.array = _with_rows(slot.array, place(rows, new.placement), np.int32(start))
            slot.array.block_until_ready()
        # JAX may have spelled the sharding anew, for which a step would be compiled again.
        write.store(allocated(place(slot.array, new.placement)))
