"""Putting arrays on a mesh, and how a sharded parameter is read."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from .._state.frames import is_eager


class _Building(threading.local):
    # Set while nn.shard builds a model: where a new parameter of some shape goes.
    sharding_for: Callable[[tuple[int, ...]], Sharding] | None = None
    # Set while utils.skip_init builds one.
    skips_draws: bool = False


building = _Building()


def place(value: Any, placement: Any) -> jax.Array:
    """``jax.device_put``, also from this process's copy to a mesh that spans several processes."""
    if isinstance(placement, jax.Device) and mesh_sharding(value) is not None:
        # Given a bare device, JAX would leave the explicit mesh axes in the array's type.
        placement = jax.sharding.make_single_device_sharding(placement)
    spans_processes = isinstance(placement, Sharding) and not placement.is_fully_addressable
    if not spans_processes or isinstance(value, jax.core.Tracer) or _is_global(value):
        placed: jax.Array = jax.device_put(value, placement)
    elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        words = place(jax.random.key_data(value), placement)
        placed = jax.random.wrap_key_data(words, impl=jax.random.key_impl(value))
    else:
        whole = np.asarray(value)
        require_same_everywhere(whole, placement)
        placed = jax.make_array_from_callback(whole.shape, placement, lambda index: whole[index])
    return placed


def _is_global(value: Any) -> bool:
    return isinstance(value, jax.Array) and not value.is_fully_addressable


def require_same_everywhere(value: Any, placement: Any) -> None:
    """Replicas that start out different would stay so, and no later step would notice."""
    if not isinstance(placement, Sharding) or placement.is_fully_addressable:
        return
    devices: set[Any] = placement.device_set
    if len({device.process_index for device in devices}) < jax.process_count():
        return
    whole = np.asarray(value)
    checksum = np.uint32(zlib.crc32(whole.tobytes()))
    with jax.set_mesh(None):
        checksums = multihost_utils.process_allgather(checksum)
    if (checksums != checksum).any():
        raise ValueError(
            f"The processes hold different values for an array of shape {whole.shape} that goes "
            "onto their common mesh. Call nn.manual_seed with one seed in every process before "
            "building the model, and load the same checkpoint in each."
        )


def sharding_of(placement: Any) -> Sharding:
    """A device as a sharding, and a sharding as it is."""
    if isinstance(placement, Sharding):
        return placement
    sharding: Sharding = jax.sharding.make_single_device_sharding(placement)
    return sharding


def is_accelerator(placement: Any) -> bool:
    """Whether a device, a sharding or, for None, the default device is anything but a CPU."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    where = placement or default or jax.default_backend()
    if isinstance(where, Sharding):
        where = next(iter(where.device_set))
    return bool(getattr(where, "platform", where) != "cpu")


def mesh_sharding(array: Any) -> NamedSharding | None:
    """The sharding of a concrete array that is on a mesh."""
    if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
        return None
    return array.sharding if isinstance(array.sharding, NamedSharding) else None


def explicit_mesh_context(arrays: Iterable[Any]) -> AbstractContextManager[Any]:
    """Sets the arrays' mesh, without which JAX cannot make new arrays on explicit axes."""
    for array in arrays:
        sharding = mesh_sharding(array)
        mesh = None if sharding is None else sharding.mesh
        if isinstance(mesh, Mesh) and mesh.explicit_axes and is_eager():
            return jax.set_mesh(mesh)
    return nullcontext()


def automatic(mesh: Mesh) -> Mesh:
    """The same devices and names, with automatic axes."""
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def on_explicit_axes(array: Any) -> bool:
    sharding = mesh_sharding(array)
    return sharding is not None and bool(sharding.mesh.explicit_axes)


def on_automatic_axes(array: Any) -> Any:
    """The same shards, on which JAX refuses no operation."""
    if not on_explicit_axes(array):
        return array
    return place(array, array.sharding.update(mesh=automatic(array.sharding.mesh)))


def state_sharding(
    shape: tuple[int, ...], parameter_shape: tuple[int, ...], sharding: Sharding
) -> Sharding:
    """Where a parameter's state goes: split like it, or like a stack of it."""
    if shape == parameter_shape or not isinstance(sharding, NamedSharding):
        return sharding
    stacked = len(shape) - len(parameter_shape)
    if stacked > 0 and shape[stacked:] == parameter_shape:
        return sharding.update(spec=PartitionSpec(*[None] * stacked, *sharding.spec))
    return sharding.update(spec=PartitionSpec())


def typed_like(value: jax.Array, like: jax.Array) -> jax.Array:
    """A traced ``value``, split over explicit mesh axes as ``like`` is."""
    sharding = jax.typeof(like).sharding
    if not sharding.mesh.explicit_axes or jax.typeof(value).sharding == sharding:
        return value
    resharded: jax.Array = jax.sharding.reshard(value, sharding)
    return resharded


def axes_of(entry: Any) -> tuple[str, ...]:
    """The mesh axes in one entry of a ``PartitionSpec``."""
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def restricted(spec: Any, keep: Callable[[str], bool]) -> PartitionSpec:
    """``spec`` with only some of its mesh axes."""
    return PartitionSpec(*(tuple(filter(keep, axes_of(entry))) or None for entry in spec))


class Layout:
    """How ``nn.shard`` split a parameter, and the mesh axes that it is gathered over for use.

    All layouts are equal, so that a sharded model has the pytree structure of an unsharded one.
    """

    __slots__ = ("gathered_axes", "shape", "spec")

    def __init__(
        self,
        shape: tuple[int, ...] = (),
        spec: tuple[Any, ...] = (),
        gathered_axes: tuple[str, ...] = (),
    ) -> None:
        self.shape, self.spec, self.gathered_axes = shape, spec, gathered_axes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout)

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (
            "UNSHARDED"
            if self is UNSHARDED
            else (Layout, (self.shape, self.spec, self.gathered_axes))
        )

    def for_use(self, value: jax.Array) -> jax.Array:
        """``value`` as a computation sees it. Going backward, this splits the gradient again."""
        sharding = jax.typeof(value).sharding
        mesh = sharding.mesh
        if mesh.empty or mesh.manual_axes or jax.sharding.get_abstract_mesh().manual_axes:
            return value
        typed = restricted(sharding.spec, lambda axis: axis not in self.gathered_axes)
        if typed != restricted(sharding.spec, lambda axis: True):
            value = jax.sharding.reshard(value, sharding.update(spec=typed))
        # One layer of a stack has the stack's last dimensions.
        first = len(self.shape) - value.ndim
        if mesh.auto_axes and value.ndim and first >= 0 and self.shape[first:] == value.shape:
            stored = restricted(self.spec[first:], lambda axis: axis in mesh.auto_axes)
            used = restricted(stored, lambda axis: axis not in self.gathered_axes)
            for spec in [stored, used] if isinstance(value, jax.core.Tracer) else [used]:
                value = jax.lax.with_sharding_constraint(value, NamedSharding(mesh, spec))
        return value


UNSHARDED = Layout()
