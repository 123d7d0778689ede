"""Joining the processes' parts of a batch."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from .._arrays import host_array
from .._state.stateful import is_stateful
from .._state.values import is_constant


def global_batch(local_batch: Any, placement: Mesh | Sharding) -> Any:
    """The whole batch, as global arrays, from the part that this process has loaded.

    ``local_batch`` is a pytree of anything with ``__array__``; strings and Python numbers in it
    stay as they are. A mesh with one axis splits each array's first dimension. No data moves
    between processes, so nothing checks that each passes the same shapes, as it must.

    >>> mesh = jax.make_mesh((1,), ("data",))
    >>> global_batch({"x": np.ones((8, 3))}, mesh)["x"].sharding.spec == PartitionSpec("data")
    True
    """
    sharding = _as_sharding(placement)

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
            return jax.make_array_from_process_local_data(sharding, np.array(local))
        except ValueError as error:
            raise ValueError(
                f"{where} has shape {local.shape}, which cannot be split evenly over this "
                f"process's {len(sharding.addressable_devices)} devices by {sharding}. Drop or "
                "pad a short last batch."
            ) from error

    return jax.tree.map_with_path(join, local_batch, is_leaf=is_stateful)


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
