"""``torch.nn.utils.prune``: holding some of a parameter's elements at zero.

A pruned parameter ``weight`` becomes ``weight_orig``, which stays the same object, and the buffer
``weight_mask``. ``module.weight`` is their product, worked out whenever it is read. Pruning it
again takes from what is left.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._module.module import Module
from ._computed import AnyModule
from ._pruning import (
    BasePruningMethod,
    PruningContainer,
    method_of,
    require_pruned,
    scores_and_mask,
)
from ._pruning_methods import (
    CustomFromMask,
    Identity,
    L1Unstructured,
    LnStructured,
    RandomStructured,
    RandomUnstructured,
)
from ._texts import MASKED, PRUNING

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


@ops.documented(MASKED, PRUNING)
def identity(module: AnyModule, name: str) -> AnyModule:
    """Give a parameter a mask of ones, so that it can load a pruned state. Return ``module``.

    >>> import nnfront as nn
    >>> list(identity(nn.Linear(3, 2), "weight").state_dict())
    ['bias', 'weight_orig', 'weight_mask']
    """
    Identity.apply(module, name)
    return module


@ops.documented(MASKED, PRUNING, units="elements")
def random_unstructured(module: AnyModule, name: str, amount: float) -> AnyModule:
    """Prune elements of a parameter at random. Return ``module``.

    >>> import nnfront as nn
    >>> int(random_unstructured(nn.Linear(3, 2), "weight", 2).weight_mask.sum())
    4
    """
    RandomUnstructured.apply(module, name, amount)
    return module


@ops.documented(MASKED, PRUNING, units="elements")
def l1_unstructured(
    module: AnyModule, name: str, amount: float, importance_scores: ArrayLike | None = None
) -> AnyModule:
    """Prune the elements of a parameter that have the least magnitude. Return ``module``.

    >>> import nnfront as nn
    >>> int((l1_unstructured(nn.Linear(3, 2), "weight", 0.5).weight == 0).sum())
    3
    """
    L1Unstructured.apply(module, name, amount, importance_scores)
    return module


@ops.documented(MASKED, PRUNING, units="slices")
def random_structured(module: AnyModule, name: str, amount: float, dim: int) -> AnyModule:
    """Prune whole slices of a parameter, such as channels, at random. Return ``module``.

    >>> import nnfront as nn
    >>> int(random_structured(nn.Linear(3, 2), "weight", 1, dim=0).weight_mask.sum())
    3
    """
    RandomStructured.apply(module, name, amount, dim)
    return module


@ops.documented(MASKED, PRUNING, units="slices")
def ln_structured(
    module: AnyModule,
    name: str,
    amount: float,
    n: float | str,
    dim: int,
    importance_scores: ArrayLike | None = None,
) -> AnyModule:
    """Prune the slices of a parameter, such as channels, of the least norm. Return ``module``.

    >>> import nnfront as nn
    >>> int(ln_structured(nn.Linear(3, 2), "weight", 1, n=2, dim=1).weight_mask.sum())
    4
    """
    LnStructured.apply(module, name, amount, n, dim, importance_scores)
    return module


@ops.documented(MASKED, PRUNING)
def custom_from_mask(module: AnyModule, name: str, mask: ArrayLike) -> AnyModule:
    """Prune a parameter with a given mask, on top of any that it has. Return ``module``.

    >>> import nnfront as nn
    >>> custom_from_mask(nn.LayerNorm(2), "weight", np.array([0, 1])).weight
    Array([0., 1.], dtype=float32)
    """
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], ArrayLike] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several parameters as if they were one vector, so that each may lose another share.

    Args:
        parameters: Pairs of a module and the name of its parameter.
        pruning_method: A class whose ``PRUNING_TYPE`` is ``"unstructured"``.
        importance_scores: For any of the pairs, an array to judge in place of the parameter.
        kwargs: The method's arguments, such as ``amount``.

    >>> import nnfront as nn
    >>> layers = [nn.Linear(3, 2), nn.Linear(2, 2)]
    >>> global_unstructured([(layer, "weight") for layer in layers], L1Unstructured, amount=0.3)
    >>> sum(int(layer.weight_mask.sum()) for layer in layers)
    7
    """
    pairs, given = list(parameters), {} if importance_scores is None else importance_scores
    if not pairs or not all(isinstance(x, (tuple, list)) and len(x) == 2 for x in pairs):
        raise TypeError("global_unstructured needs one or more pairs such as (layer, 'weight').")
    if not isinstance(given, Mapping) or not all(isinstance(key, tuple) for key in given):
        raise TypeError(
            "global_unstructured: importance_scores must be a dict from pairs such as "
            "(layer, 'weight') to arrays."
        )
    method = pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(
            f"global_unstructured needs an unstructured method, but {pruning_method.__name__} is "
            f"{method.PRUNING_TYPE}. Apply that to each parameter by itself."
        )
    starts = [scores_and_mask(module, name, given.get((module, name))) for module, name in pairs]
    scores, masks = (_joined(arrays) for arrays in zip(*starts, strict=True))
    whole, start = np.asarray(PruningContainer(method).compute_mask(scores, masks)), 0
    for (module, name), (_, mask) in zip(pairs, starts, strict=True):
        custom_from_mask(module, name, whole[start : start + mask.size].reshape(mask.shape))
        start += mask.size


def _joined(arrays: tuple[jax.Array, ...]) -> jax.Array:
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        raise RuntimeError(
            "global_unstructured cannot run inside nn.jit or another transform. Prune between "
            "the steps."
        )
    dtype = jax.numpy.result_type(*arrays)
    return as_array(np.concatenate([np.asarray(array, dtype).ravel() for array in arrays]))


@ops.documented(PRUNING)
def remove(module: AnyModule, name: str) -> AnyModule:
    """Drop a parameter's mask and keep its zeros, which training may then change.

    It returns ``module``.

    Args:
        name: The name of the pruned parameter, without ``_orig``.

    >>> import nnfront as nn
    >>> list(remove(identity(nn.Linear(3, 2), "weight"), "weight").state_dict())
    ['bias', 'weight']
    """
    require_pruned(module, name).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether a parameter of ``module``, or of any module below it, has a mask.

    >>> import nnfront as nn
    >>> is_pruned(nn.Sequential(identity(nn.Linear(3, 2), "bias")))
    True
    """
    return any(
        method_of(owner, name) is not None for owner in module.modules() for name in owner._computed
    )
