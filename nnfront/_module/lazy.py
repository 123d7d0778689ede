"""Modules that learn their sizes from their first input."""

from __future__ import annotations

from typing import Any, ClassVar

from .._cells.uninitialized import is_lazy
from .._state.frames import current_jax_scope, thread
from .module import Module


class LazyModuleMixin(Module):
    """The first base class of a layer that learns its sizes from its first input.

    Assign ``UninitializedParameter`` and ``UninitializedBuffer`` objects in ``__init__``, and call
    their ``materialize`` in ``initialize_parameters``. After the first call, the layer's class is
    ``cls_to_become``, if that is set. The call may be inside ``nn.jit``, ``nn.backward`` or both.

    Args:
        args, kwargs: They are passed on to the constructor of the next base class.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> class LazyScale(nn.LazyModuleMixin, nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = nn.UninitializedParameter()
    ...     def initialize_parameters(self, x):
    ...         if self.has_uninitialized_params():
    ...             self.factor.materialize(x.shape[-1:])
    ...             nn.init.constant_(self.factor, 2)
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> LazyScale()(jnp.ones(3))
    Array([2., 2., 2.], dtype=float32)
    """

    cls_to_become: ClassVar[type[Module] | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_forward_pre_hook(initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Give the parameters and buffers their shapes and first values. A subclass defines it.

        It is also called if ``load_state_dict`` has filled them already, so ask
        ``has_uninitialized_params`` first.

        Args:
            args, kwargs: The arguments of the layer's first call.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no initialize_parameters method. Define one."
        )

    def has_uninitialized_params(self) -> bool:
        """Whether any of the layer's own parameters and buffers has yet to get its shape."""
        return bool(_waiting(self))


def _waiting(layer: Module) -> list[str]:
    return [name for name, cell in (layer._parameters | layer._buffers).items() if is_lazy(cell)]


def initialize(layer: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The forward pre-hook of a lazy layer, which takes itself off."""
    body = thread.frame.body if thread.frame else None
    can_change = body is None and current_jax_scope() is None
    if not (can_change or _can_stay_lazy(layer)):
        raise RuntimeError(
            f"{type(layer).__name__} cannot have its first call inside "
            f"{body.what if body else 'a plain JAX transform or a pure function'}, where its new "
            "parameters would be lost. Call the model once on a batch beforehand."
        )
    layer.initialize_parameters(*args, **kwargs)
    if waiting := _waiting(layer):
        raise RuntimeError(
            f"{type(layer).__name__}.initialize_parameters left {waiting} uninitialized. Call "
            "materialize on each."
        )
    if can_change:
        hooks = layer._forward_pre_hooks
        for key in [key for key, hook in hooks.items() if hook.function is initialize]:
            del hooks[key]
        if layer.cls_to_become is not None:
            layer.__class__ = layer.cls_to_become  # type: ignore[assignment]


def _can_stay_lazy(layer: LazyModuleMixin) -> bool:
    """True for a loaded layer that computes the same in its present class as in its next."""
    kind = type(layer)
    return not _waiting(layer) and (kind.cls_to_become or kind).forward is kind.forward
