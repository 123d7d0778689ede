"""Running a function that was written for one device on a mesh with explicit axes.

There JAX refuses a step whose result it cannot assign a sharding, such as joining a sharded array
to a whole one. Such a function is traced again as if the axes were automatic.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from .._arrays.placement import restricted
from .._state.interrupts import handlers_outside
from .._state.jax_internals import ABOUT_SHARDING, says
from .tracing import Tracing


class AutoTracing(Tracing):
    """A trace that sees each input on a mesh like ``mesh``, but with automatic axes."""

    def __init__(self, mesh: AbstractMesh, *args: Any) -> None:
        super().__init__(*args)
        self.mesh = mesh
        self.automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        self.explicit_types: dict[int, Any] = {}

    def wants(self, label: str, array: jax.Array) -> bool:
        # A constant would keep its explicit type.
        return super().wants(label, array) or jax.typeof(array).sharding.mesh == self.mesh

    def input(self, number: int, abstract: Any) -> jax.Array:
        if abstract.sharding.mesh == self.mesh:
            self.explicit_types[number] = abstract
            abstract = abstract.update(sharding=NamedSharding(self.automatic, PartitionSpec()))
        return super().input(number, abstract)

    def on_explicit_axes(
        self,
        evaluate: Callable[..., Any],
        pinned: Mapping[int, NamedSharding],
        arrays: list[int],
        reports: bool,
    ) -> Callable[..., Any]:
        """``evaluate``, for the real inputs.

        A result whose leading axes match those of a sharded argument is split in the same way.
        """
        arguments = [self.explicit_types[n] for n in arrays if n in self.explicit_types]
        specs = [_batch_spec(output.aval.shape, arguments) for output in self.jaxpr.outvars]
        for position, number in enumerate(self.updated):
            spec = pinned[number].spec if number in pinned else ()
            specs[position] = restricted(spec, lambda axis: axis in self.mesh.explicit_axes)
        if reports:
            specs.append(PartitionSpec())
        mesh = self.mesh  # and not self, which would keep the model alive
        shardings = [NamedSharding(self.mesh, spec) for spec in specs]

        def run(*inputs: Any) -> Any:
            with jax.sharding.use_abstract_mesh(mesh):
                automatic = jax.sharding.auto_axes(evaluate, axes=mesh.explicit_axes)
                return automatic(*inputs, out_sharding=shardings)

        return run


def _batch_spec(shape: tuple[int, ...], arguments: list[Any]) -> PartitionSpec:
    for argument in arguments:
        for axis, entry in enumerate(argument.sharding.spec):
            if entry is not None and argument.shape[: axis + 1] == shape[: axis + 1]:
                return PartitionSpec(*argument.sharding.spec[: axis + 1])
    return PartitionSpec()


@handlers_outside()
def run_on_any_mesh(tracing: Tracing, *arguments: Any) -> Tracing:
    """Runs ``tracing`` and returns it, or else another that had automatic axes."""
    try:
        tracing.run(*arguments)
    except Exception as error:  # JAX's refusals have no one type.
        meshes = [tracer.aval.sharding.mesh for tracer in tracing.inputs.values()]
        explicit = [mesh for mesh in meshes if mesh.explicit_axes]
        if not explicit or not says(error, ABOUT_SHARDING):
            raise
        again = AutoTracing(explicit[0], tracing.name, tracing.named_arrays, tracing.takes_shapes)
        with jax.sharding.use_abstract_mesh(again.automatic):
            again.run(*arguments)
        return again
    return tracing
