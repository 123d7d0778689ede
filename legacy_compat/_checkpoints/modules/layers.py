"""Makes one of our layers from the attributes that its namesake was pickled with.

Our layers keep their settings under torch's names, and have torch's signatures, so the signature
tells which settings an old file lacks and what they default to.
"""

import inspect
from typing import Any

import numpy as np

import nnfront as nn

from ..limits import MAX_DIMENSIONS
from ..records import SavedModule

# Arguments that shape a layer's weights and are not kept.
_NOT_KEPT = frozenset({"device", "dtype", "bias", "_weight", "_freeze"})

# What torch's layers derive from their other attributes and members, and ours do without.
_DERIVED = (
    *("_all_weights", "_flat_weights", "_flat_weights_names", "_flat_weight_refs", "_data_ptrs"),
    *("_padding_repeated_twice", "_reversed_padding_repeated_twice"),
    *("_size", "_keys", "_initialized"),
)


class Unfit(Exception):
    """The saved attributes do not make one of our layers."""


def without_constructor(cls: type[nn.Module]) -> nn.Module:
    module = cls.__new__(cls)
    nn.Module.__init__(module)
    return module


def create(cls: type[nn.Module], saved: SavedModule, attributes: dict[Any, Any]) -> nn.Module:
    """The layer without its members. Leaves in ``attributes`` what it has yet to be given.

    The constructor of a layer with weights or children is not run: it would draw from the user's
    random stream, and allocate by sizes that the file merely claims.
    """
    signature = _signature(cls)
    if saved.children or issubclass(cls, nn.TransformerEncoder | nn.TransformerDecoder):
        module = without_constructor(cls)
    elif "device" in signature:
        module = without_constructor(cls)
        attributes.update(_missing_settings(signature, attributes))
    else:
        settings = {k: v for k, v in attributes.items() if k in signature and _is_setting(v)}
        _missing_settings(signature, settings)
        try:
            module = cls(**settings)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise Unfit(str(error).rstrip(".")) from error
        for name in settings:
            del attributes[name]
    for name in _DERIVED:
        attributes.pop(name, None)
    return module


def _signature(cls: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(cls).parameters.items()
    return {name: p for name, p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _missing_settings(
    signature: dict[str, inspect.Parameter], settings: dict[Any, Any]
) -> dict[str, Any]:
    """The defaults of the arguments that were not saved."""
    missing = {
        name: parameter.default
        for name, parameter in signature.items()
        if name not in settings and name not in _NOT_KEPT
    }
    required = [name for name, default in missing.items() if default is inspect.Parameter.empty]
    if required:
        raise Unfit(f"it was saved without {', '.join(required)}")
    return missing


def _is_setting(value: Any, depth: int = 0) -> bool:
    if isinstance(value, tuple | list) and depth < 2 and len(value) <= MAX_DIMENSIONS:
        return all(_is_setting(item, depth + 1) for item in value)
    return value is None or isinstance(value, int | float | str | np.generic)
