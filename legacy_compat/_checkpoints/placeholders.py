"""Inert stand-ins for objects whose class is neither ours nor bound by the user."""

from itertools import islice
from typing import Any, NoReturn

import numpy as np

import nnfront as nn

from .errors import printable

_SLOTS = ("saved_class", "saved_args", "saved_state")
_SHOWN_FIELDS = 12


def how_to_bind(saved_class: str) -> str:
    short_name = saved_class.rpartition(".")[2]
    return printable(
        f'Port it, and bind it with legacy_compat.load(path, classes={{"{saved_class}": '
        f"{short_name}}}).",
        2500,
    )


def brief(value: Any) -> str:
    """A value in a few characters, whatever it holds."""
    if isinstance(value, str | bytes):
        return repr(value[:60]) + ("..." if len(value) > 60 else "")
    if isinstance(value, int) and value.bit_length() > 256:
        return "<int>"
    if value is None or isinstance(value, int | float | complex | np.number | np.bool_):
        return str(value)
    if isinstance(value, Placeholder):
        return f"<{printable(value.saved_class)}>"
    return f"<{type(value).__name__}>"


class Placeholder:
    """The data of an object whose class was not imported.

    Its attributes are those of the saved object, so ``vars(args)`` works on what was an
    ``argparse.Namespace``. A subclass of ``dict`` or ``list`` is still a ``dict`` or ``list``.

    It also has its two arguments as attributes, and ``saved_state``: what was saved and could not
    become attributes, or ``None``.

    Args:
        saved_class: The name in the file, such as ``"argparse.Namespace"``.
        saved_args: The arguments it was to be made from: a named tuple's fields, say.
    """

    __module__ = "legacy_compat"

    saved_class: str
    saved_args: tuple[Any, ...]
    saved_state: Any

    def __new__(cls, *args: Any) -> "Placeholder":
        # The slots keep our three names out of vars(). A dict or list cannot inherit slots.
        return super().__new__(_ObjectPlaceholder if cls is Placeholder else cls)

    def __init__(self, saved_class: str, saved_args: tuple[Any, ...] = ()) -> None:
        self.saved_class, self.saved_args, self.saved_state = saved_class, saved_args, None

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{printable(self.saved_class)} is a placeholder: code is never loaded from a "
            f"checkpoint. {how_to_bind(self.saved_class)}"
        )

    def __getattr__(self, name: str) -> Any:
        if isinstance(self, dict) and not name.startswith("__") and name in self:
            return self[name]  # Most dicts that have a class of their own have it for this.
        owner = "a placeholder" if name in _SLOTS else f"the saved {printable(self.saved_class)}"
        raise AttributeError(f"{owner} has no attribute {name!r}")

    def __repr__(self) -> str:
        fields = self if isinstance(self, dict) else vars(self)
        shown = [brief(value) for value in self.saved_args[:_SHOWN_FIELDS]]
        for name, value in islice(fields.items(), _SHOWN_FIELDS):
            shown.append(f"{printable(name) if type(name) is str else brief(name)}={brief(value)}")
        if max(len(fields), len(self.saved_args)) > _SHOWN_FIELDS:
            shown.append("...")
        if isinstance(self, list):
            shown.append(f"{len(self)} items")
        return f"<placeholder {printable(self.saved_class)}({', '.join(shown)})>"


class _ObjectPlaceholder(Placeholder):
    __slots__ = _SLOTS


class DictPlaceholder(Placeholder, dict[Any, Any]):
    __slots__ = _SLOTS


class ListPlaceholder(Placeholder, list[Any]):
    __slots__ = _SLOTS


class OptimizerPlaceholder(_ObjectPlaceholder):
    """An optimizer that was pickled whole."""

    def state_dict(self) -> dict[str, Any]:
        """What ``load_state_dict`` of its namesake in ``nnfront.optim`` takes."""
        return {"state": self.state, "param_groups": self.param_groups}


def can_be_attribute(owner: object, name: Any) -> bool:
    """Whether a file may set this: never a method, nor a name such as ``__array_interface__``."""
    if type(name) is not str or (name.startswith("__") and name.endswith("__")):
        return False
    return not hasattr(type(owner), name)


class ModulePlaceholder(nn.Module):
    """A module whose code nnfront does not have. Its weights and children work; it cannot run.

    ``saved_state`` has the saved attributes whose names a ``Module`` has its own use for.

    Args:
        saved_class: The name in the file, such as ``"models.Net"``. It stays as an attribute.
        obstacle: Why nnfront's layer of that name will not do, for the error of a call.

    Call args:
        args, kwargs: Anything. The call raises an error that says how to bind your own class.
    """

    __module__ = "legacy_compat"

    # Declared here so that a file cannot set them.
    saved_class: str = ""
    saved_state: Any = None
    _obstacle: str | None = None

    def __init__(self, saved_class: str, obstacle: str | None = None) -> None:
        super().__init__()
        self.saved_class, self._obstacle = saved_class, obstacle

    def forward(self, *args: Any, **kwargs: Any) -> NoReturn:
        reason = self._obstacle or "code is never loaded from a checkpoint"
        raise NotImplementedError(
            f"{printable(self.saved_class)} is a placeholder and cannot run: "
            f"{printable(reason, 500)}. {how_to_bind(self.saved_class)}"
        )

    def extra_repr(self) -> str:
        return printable(self.saved_class)
