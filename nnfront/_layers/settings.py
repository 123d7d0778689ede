"""What layers of several families share: a repr of their settings, and new parameters."""

from .._arrays.convert import Device, DType, full
from .._cells.cells import Parameter
from .._module.module import Module

PLACEMENT = """
Args:
    device: Where to put the layer's arrays: a name such as ``"cpu"`` or ``"cuda:1"``, a
        ``jax.Device`` or a sharding. By default they go to JAX's default device.
    dtype: The dtype of the layer's floating-point arrays, which is float32 by default.
"""


class WithSettings(Module):
    """A layer whose repr lists the attributes named in ``_shown``."""

    _shown: tuple[str, ...] = ()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


def parameter_if(
    is_wanted: bool, shape: int | tuple[int, ...], device: Device, dtype: DType | None
) -> Parameter | None:
    """A parameter of zeros, or the None that a layer registers for one that it does without."""
    return Parameter(full(shape, 0, device, dtype)) if is_wanted else None
