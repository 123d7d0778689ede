"""Building a module without drawing its initial values."""

from __future__ import annotations

from typing import Any

from .._arrays.placement import building
from .._module.module import Module
from ._computed import AnyModule


def skip_init(module_cls: type[AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """Build a module whose values you are about to load or initialise yourself.

    What ``nn.init`` would have drawn at random is NaN instead, so a weight that is overlooked
    shows. Constants, such as a norm's ones and zeros, are set as usual.

    Args:
        module_cls: A subclass of ``nn.Module``. Unlike in torch, it need not take ``device``.
        args: Its positional arguments.
        kwargs: Its other arguments.

    >>> import nnfront as nn
    >>> skip_init(nn.Linear, 2, 1).weight.value
    Array([[nan, nan]], dtype=float32)
    """
    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise TypeError(
            f"skip_init takes a module's class and then its arguments, as in "
            f"skip_init(nn.Linear, 3, 2), but got {module_cls!r}."
        )
    outer = building.skips_draws
    try:
        building.skips_draws = True
        return module_cls(*args, **kwargs)
    finally:
        building.skips_draws = outer
