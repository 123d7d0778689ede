"""What all pruning methods share: putting a mask on a parameter, adding to it, and removing it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from .._arrays.convert import ArrayLike, as_array, cast_like, detach
from .._arrays.find_ops import ops
from .._arrays.placement import mesh_sharding, place, typed_like
from .._module.module import Module
from .._state.stateful import require_writable
from ._computed import attach, drop_hooks, replaceable
from ._texts import PRUNING


class BasePruningMethod(ABC):
    """The base of the pruning methods.

    A subclass defines ``compute_mask`` and ``PRUNING_TYPE``, and is used through its class method
    ``apply``. ``PRUNING_TYPE`` says what the method is shown of a tensor that is pruned already.
    With ``"unstructured"`` it gets the remaining elements as a vector, with ``"structured"`` the
    remaining slices along its attribute ``dim``, and with ``"global"`` everything.

    >>> import nnfront as nn
    >>> class EveryOther(BasePruningMethod):
    ...     PRUNING_TYPE = "unstructured"
    ...     def compute_mask(self, t, default_mask):
    ...         return default_mask.ravel().at[::2].set(0).reshape(t.shape)
    >>> layer = nn.Linear(1, 4)
    >>> _ = EveryOther.apply(layer, "bias")
    >>> layer.bias_mask.value
    Array([0., 1., 0., 1.], dtype=float32)
    """

    PRUNING_TYPE: str
    _tensor_name: str

    def __call__(self, module: Module, inputs: Any) -> None:  # noqa: B027
        """Does nothing, as the tensor is never stale. An override is a forward pre-hook."""

    @abstractmethod
    @ops.documented(PRUNING)
    def compute_mask(self, t: jax.Array, default_mask: jax.Array) -> jax.Array:
        """Return a copy of ``default_mask`` with further zeros, for what this method prunes."""

    def apply_mask(self, module: Module) -> jax.Array:
        """Return the pruned tensor of ``module``: its original times its mask."""
        return _masked(module, self._tensor_name)

    @classmethod
    @ops.documented(PRUNING)
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: ArrayLike | None = None,
        **kwargs: Any,
    ) -> BasePruningMethod:
        """Prune a module's parameter with this method. If that fails, nothing changes.

        It returns the method or, if the parameter was pruned before, a ``PruningContainer`` of all
        the methods so far.

        Args:
            args: The positional arguments of this class's constructor.
            kwargs: Its keyword arguments.
        """
        method = cls(*args, **kwargs)
        method._tensor_name = name
        scores, default_mask = scores_and_mask(module, name, importance_scores)
        if (earlier := method_of(module, name)) is not None:
            history = earlier if isinstance(earlier, PruningContainer) else [earlier]
            method = PruningContainer(*history, method)
        mask = _checked_mask(method, scores, default_mask)
        if earlier is None:
            module.register_parameter(f"{name}_orig", module._parameters[name])
        module.register_buffer(f"{name}_mask", cast_like(mask, _original(module, name)._peek()))
        attach_pruning(module, name, method)
        return method

    def prune(
        self,
        t: ArrayLike,
        default_mask: ArrayLike | None = None,
        importance_scores: ArrayLike | None = None,
    ) -> jax.Array:
        """Return a pruned copy of an array. No module is involved.

        Args:
            t: The array to prune.
            default_mask: A mask of its shape, with 0 for what is pruned already. By default nothing
                is.
            importance_scores: An array of its shape, to be judged in place of its values.
        """
        array = as_array(t)
        scores = _scores(array, importance_scores, "the array")
        start = jnp.ones(array.shape, array.dtype) if default_mask is None else default_mask
        start = _shaped_like(start, array, "default_mask", "the array")
        return array * _checked_mask(self, scores, start)

    def remove(self, module: Module) -> None:
        """Make the pruning of ``module`` permanent: the parameter keeps its zeros, and has no mask.

        It also gets its old name back, without ``_orig``.
        """
        name = self._tensor_name
        require_pruned(module, name)
        original = _original(module, name).copy_(self.apply_mask(module))
        _detach_method(module, name)
        for suffix in ("_orig", "_mask"):
            delattr(module, name + suffix)
        module.register_parameter(name, original)


class PruningContainer(BasePruningMethod):
    """The methods that one tensor has been pruned with, in order. It is read like a tuple.

    Args:
        args: Pruning methods for the same tensor.

    >>> import nnfront as nn
    >>> layer = nn.utils.prune.identity(nn.Linear(3, 2), "weight")
    >>> len(nn.utils.prune.L1Unstructured.apply(layer, "weight", 2))
    2
    """

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add ``method``, a pruning method for the same tensor, at the end."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"A PruningContainer holds pruning methods, but got {method!r}.")
        if hasattr(method, "_tensor_name"):
            name = vars(self).setdefault("_tensor_name", method._tensor_name)
            if name != method._tensor_name:
                raise ValueError(
                    f"This PruningContainer is for {name!r}, but the method is for "
                    f"{method._tensor_name!r}."
                )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    @ops.documented(PRUNING)
    def compute_mask(self, t: jax.Array, default_mask: jax.Array) -> jax.Array:
        """Apply the last method to what the others have left, and return the joint mask."""
        method = self._pruning_methods[-1]
        kind = getattr(method, "PRUNING_TYPE", None)
        if kind == "global":
            return _checked_mask(method, as_array(t), as_array(default_mask))
        if kind not in ("unstructured", "structured"):
            raise ValueError(
                f"{type(method).__name__}.PRUNING_TYPE must be 'unstructured', 'structured' or "
                f"'global', but it is {kind!r}."
            )
        scores, mask = as_array(t), as_array(default_mask)
        if isinstance(scores, jax.core.Tracer) or isinstance(mask, jax.core.Tracer):
            raise RuntimeError(
                f"{type(method).__name__} is shown only what earlier pruning has left, whose size "
                "is not known inside nn.jit or another transform. Prune between the steps."
            )
        # On the host, where a new size costs no compile.
        new = np.array(mask)
        left: Any = new == 1
        if kind == "structured":
            axis = pruned_axis(method, new.shape)
            others = tuple(other for other in range(new.ndim) if other != axis)
            left = (*[slice(None)] * axis, new.any(others))
        new[left] = _checked_mask(method, as_array(np.asarray(scores)[left]), as_array(new[left]))
        return as_array(new)


def pruned_axis(method: Any, shape: tuple[int, ...]) -> int:
    name = type(method).__name__
    if len(shape) < 2:
        raise ValueError(
            f"{name} prunes whole slices, so it needs 2 or more dimensions, but got shape {shape}. "
            "Use an unstructured method."
        )
    if not -len(shape) <= method.dim < len(shape):
        raise IndexError(f"{name}: a tensor of shape {shape} has no dimension {method.dim}.")
    return int(method.dim) % len(shape)


@jax.jit
def _product(original: jax.Array, mask: jax.Array) -> jax.Array:
    return original * typed_like(mask.astype(original.dtype), original)


def _masked(module: Module, name: str) -> jax.Array:
    original, mask = (as_array(getattr(module, name + s)) for s in ("_orig", "_mask"))
    weight: jax.Array = _product(original, mask)
    return weight


class Masked:
    """The function that computes ``name`` from its original and mask.

    The method takes no part in comparisons, so pruning further does not compile again.
    """

    method: BasePruningMethod | None = None

    def __init__(self, name: str, method: BasePruningMethod | None) -> None:
        self.name, self.method = name, method

    def __call__(self, module: Module) -> jax.Array:
        return _masked(module, self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Masked) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class MaskedBy:
    """``Masked``, for a method with an ``apply_mask`` of its own, which nn.jit has to follow."""

    method: BasePruningMethod

    def __call__(self, module: Module) -> jax.Array:
        return as_array(self.method.apply_mask(module))


def attach_pruning(module: Module, name: str, method: BasePruningMethod | None = None) -> None:
    """Compute ``name`` from the ``_orig`` and ``_mask`` that the module has."""
    _detach_method(module, name)
    kind = BasePruningMethod if method is None else type(method)
    if method is None or kind.apply_mask is BasePruningMethod.apply_mask:
        attach(module, name, Masked(name, method))
    else:
        attach(module, name, MaskedBy(method))
    if method is not None and kind.__call__ is not BasePruningMethod.__call__:
        module.register_forward_pre_hook(method)


def _detach_method(module: Module, name: str) -> None:
    if (method := method_of(module, name)) is not None:
        drop_hooks(module._forward_pre_hooks, lambda hook: hook is method)
        del module._computed[name]


def method_of(module: Module, name: str) -> BasePruningMethod | None:
    """What ``name`` was pruned with, or None if it is not pruned."""
    compute = module._computed.get(name)
    if not isinstance(compute, (Masked, MaskedBy)):
        return None
    if compute.method is not None:
        return compute.method
    unknown = PruningContainer()  # for a layer from one of torch's checkpoints
    unknown._tensor_name = name
    return unknown


def require_pruned(module: Module, name: str) -> BasePruningMethod:
    if (method := method_of(module, name)) is None:
        raise ValueError(f"prune.remove: {type(module).__name__}.{name} is not pruned.")
    return method


def _original(module: Module, name: str) -> Any:
    return module.get_parameter(f"{name}_orig")


def scores_and_mask(module: Module, name: str, given: Any) -> tuple[jax.Array, jax.Array]:
    """What a method starts from, once it is certain that ``name`` can be pruned."""
    if not isinstance(module, Module):
        raise TypeError(f"prune needs an nn.Module, but got {type(module).__name__}.")
    require_writable(module, name)
    is_pruned = method_of(module, name) is not None
    if not is_pruned:
        replaceable(module, name, ("_orig", "_mask"), "prune")
    weight = as_array(getattr(module, name))
    mask = getattr(module, f"{name}_mask") if is_pruned else np.ones(weight.shape, weight.dtype)
    return _scores(weight, given, f"{type(module).__name__}.{name}"), off_mesh(mask)


def _scores(weight: jax.Array, given: Any, label: str) -> jax.Array:
    return _shaped_like(weight if given is None else given, weight, "importance_scores", label)


def _shaped_like(value: Any, weight: jax.Array, what: str, label: str) -> jax.Array:
    array = off_mesh(value)
    if array.shape != weight.shape:
        raise ValueError(
            f"prune: {what} has shape {array.shape}, but {label} has shape {weight.shape}."
        )
    return array


def _checked_mask(method: BasePruningMethod, scores: jax.Array, start: jax.Array) -> jax.Array:
    mask = method.compute_mask(scores, default_mask=start)
    return _shaped_like(mask, scores, f"the mask from {type(method).__name__}", "its tensor")


def off_mesh(value: Any) -> jax.Array:
    """The whole array, detached and tied to no device, on which any method's arithmetic works."""
    array: jax.Array = detach(as_array(value))
    if isinstance(array, jax.core.Tracer) or not array.committed:
        return array
    if not array.is_fully_addressable and (sharding := mesh_sharding(array)):
        array = place(array, sharding.update(spec=PartitionSpec()))
    return as_array(np.asarray(array))
