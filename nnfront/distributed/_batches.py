"""Joining the processes' parts of a batch."""

from __future__ import annotations

import threading
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from .._arrays.convert import host_array
from .._arrays.find_ops import ops
from .._state.stateful import is_stateful
from .._state.values import is_constant
from ._agreement import checksums_by_process


def global_batch(local_batch: Any, placement: Mesh | Sharding) -> Any:
    """Join the parts of a batch that the processes have loaded into arrays that span all devices.

    Every process calls it, with the same shapes. Processes whose devices hold the same rows must
    pass the same data. Both rules are checked, but only in a call from the main thread.

    Args:
        local_batch: This process's part: an array, or a pytree of anything with ``__array__``.
            Strings and Python numbers in it stay as they are.
        placement: A sharding for the arrays, or a mesh with one axis, over which each array's first
            dimension is then split.

    >>> mesh = jax.make_mesh((1,), ("data",))
    >>> global_batch({"x": np.ones((8, 3))}, mesh)["x"].sharding.spec == PartitionSpec("data")
    True
    """
    sharding = _as_sharding(placement)
    joined: list[tuple[np.ndarray[Any, Any], jax.Array]] = []

    def join(path: Any, part: Any) -> Any:
        where = f"global_batch: batch{jax.tree_util.keystr(path)}"
        if not hasattr(part, "__array__"):
            if is_constant(part):
                return part
            raise TypeError(
                f"{where} is a {type(part).__name__}. Use arrays, in dicts, lists, tuples or "
                "other pytrees."
            )
        if isinstance(part, jax.Array) and not part.is_fully_addressable:
            raise ValueError(f"{where} already spans processes. Pass this process's own part.")
        local = host_array(part)
        if local.dtype.kind in "SU":
            return part
        if isinstance(sharding, NamedSharding) and local.ndim < len(sharding.spec):
            raise ValueError(
                f"{where} has shape {local.shape}, so it has no batch dimension for "
                f"{sharding.spec} to split. Keep it out of the batch."
            )
        try:
            # A copy, since JAX may go on reading host memory that a loader will use again.
            whole = jax.make_array_from_process_local_data(sharding, ops.private_copy(local))
        except ValueError as error:
            raise ValueError(
                f"{where} has shape {local.shape}, which cannot be split evenly over this "
                f"process's {len(sharding.addressable_devices)} devices by {sharding}. Drop or "
                "pad a short last batch."
            ) from error
        joined.append((local, whole))
        return whole

    batch = jax.tree.map_with_path(join, local_batch, is_leaf=is_stateful)
    if _can_compare(sharding):
        _require_one_batch(joined)
    return batch


def _can_compare(sharding: Sharding) -> bool:
    """Whether all processes can compare parts. A loader's thread would talk out of order."""
    devices: set[Any] = sharding.device_set
    processes = {device.process_index for device in devices}
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and len(processes) == jax.process_count() > 1


def _require_one_batch(joined: list[tuple[np.ndarray[Any, Any], jax.Array]]) -> None:
    """Raises if the processes' parts disagree, which JAX does not check.

    Training would go on to a wrong mean, or to weights that differ between processes.
    """
    shapes = [f"{whole.dtype}{list(whole.shape)}" for _, whole in joined]
    rows = [sorted({repr(x.index) for x in whole.addressable_shards}) for _, whole in joined]
    shared = (local for local, whole in joined if local.size * jax.process_count() > whole.size)
    data = b"".join(local.tobytes() for local in shared)
    found = checksums_by_process([repr(shapes).encode(), repr(rows).encode(), data])
    if len(set(found[:, 0])) > 1:
        raise ValueError(
            "global_batch: the processes passed different shapes or dtypes. By this one's part, "
            f"the batch is {', '.join(shapes)}. Drop or pad a short last batch."
        )
    if len(np.unique(found[:, 1:], axis=0)) > len(set(found[:, 1])):
        raise ValueError(
            "global_batch: processes whose devices hold the same rows passed different data. "
            "Load the same part in those, or split the batch over an axis that tells them apart."
        )


def _as_sharding(placement: Mesh | Sharding) -> Sharding:
    if isinstance(placement, Sharding):
        return placement
    if not isinstance(placement, Mesh):
        raise TypeError(
            f"global_batch needs a mesh or a sharding, but got {type(placement).__name__}."
        )
    axes = placement.axis_names
    if len(axes) != 1:
        raise ValueError(
            f"global_batch: the mesh has the axes {axes}. Say which of them split the batch, as "
            "in jax.NamedSharding(mesh, jax.P('data'))."
        )
    return NamedSharding(placement, PartitionSpec(*axes))
