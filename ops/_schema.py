"""What an op takes and returns, and whether a call or a kernel agrees with that."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal

import jax
import numpy as np

Direction = Literal["forward", "backward"]
Settings = dict[str, Any]

_REQUIRED = inspect.Parameter.empty


def split_parameters(function: Callable[..., Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the positional and the keyword-only parameters, each with its default."""
    parameters = inspect.signature(function).parameters.values()
    positional = {p.name: p.default for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD}
    keywords = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
    return positional, keywords


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return a tuple of names, given any collection of them or a single one."""
    return (names,) if isinstance(names, str) else tuple(names)


class Schema:
    """The names of an op's inputs, settings and results. ``ops.define`` explains them."""

    def __init__(
        self,
        name: str,
        check: Callable[..., None],
        outputs: tuple[str, ...],
        byproducts: tuple[str, ...],
        needs: tuple[str, ...] | None,
        sequences: tuple[str, ...],
        precision: str,
    ) -> None:
        positional, self.settings = split_parameters(check)
        self.name = name
        outputs, byproducts, sequences = map(as_names, (outputs, byproducts, sequences))
        self.check = check
        self.inputs = tuple(positional)
        self.optional = {key for key, default in positional.items() if default is None}
        self.sequences = sequences
        self.precision = precision
        self.outputs = outputs
        self.results = outputs + byproducts
        self.grads = tuple(f"grad_{output}" for output in outputs)

        needs = self.inputs if needs is None else as_names(needs)
        arrays = self.inputs + self.results
        shapes = {f"{key}_shape": key for key in self.inputs}
        self.needs = tuple(need for need in needs if need in arrays)
        self.shape_needs = {need: shapes[need] for need in needs if need in shapes}

        if len(inspect.signature(check).parameters) != len(positional) + len(self.settings):
            raise TypeError(f"{name}: a schema names each argument, with no *args or **kwargs")
        if any(default not in (None, _REQUIRED) for default in positional.values()):
            raise TypeError(f"{name}: an input's default can only be None. Put settings after *.")
        every_name = [*arrays, *self.settings, *self.shape_needs, "wanted"]
        if len(set(every_name)) != len(every_name):
            raise ValueError(f"{name}: these names must all differ: {', '.join(every_name)}")
        self.check_names("needs", needs, (*arrays, *shapes))
        self.check_names("sequences", sequences, self.inputs)
        self.check_names("precision", [precision], ("highest", "high", "default"))

    def check_names(self, role: str, given: Iterable[str], known: Iterable[str]) -> None:
        """Refuse a name that is not among the known ones."""
        for key in given:
            if key not in known:
                choices = ", ".join(known) or "none"
                raise TypeError(f"{self.name}: unknown name {key!r} in {role}; it has: {choices}")

    def arrays_of(self, direction: Direction) -> tuple[str, ...]:
        """The positional arguments of a call or a kernel."""
        return self.inputs if direction == "forward" else self.grads + self.needs

    def keywords_of(self, direction: Direction) -> Settings:
        """The keyword arguments of a call or a kernel, with their defaults."""
        if direction == "forward":
            return self.settings
        return {**self.settings, **dict.fromkeys(self.shape_needs, _REQUIRED), "wanted": None}

    def bind_arrays(self, direction: Direction, given: tuple[Any, ...]) -> dict[str, Any]:
        """Name the arrays of a call. An optional one that is left out is ``None``."""
        names = self.arrays_of(direction)
        if len(given) > len(names):
            raise TypeError(
                f"{self.name}: the {direction} takes the arrays ({', '.join(names)}), "
                f"got {len(given)} positional arguments. Pass settings by keyword."
            )
        arrays = dict.fromkeys(names) | dict(zip(names, given, strict=False))
        for key, array in arrays.items():
            if array is None and key not in self.optional:
                raise TypeError(f"{self.name}: the {direction} needs the array {key!r}")
        return arrays

    def bind_settings(self, direction: Direction, given: Mapping[str, Any]) -> Settings:
        """Fill in the defaults of a call's settings."""
        defaults = self.keywords_of(direction)
        if misplaced := sorted(given.keys() & self.arrays_of(direction)):
            raise TypeError(f"{self.name}: pass arrays by position, not {misplaced} by keyword")
        self.check_names("the settings", given, defaults)
        settings = {**defaults, **given}
        for key, value in settings.items():
            if value is _REQUIRED:
                raise TypeError(f"{self.name}: the {direction} needs the setting {key!r}")
        return {key: self.as_static(key, value) for key, value in settings.items()}

    def as_static(self, key: str, value: Any) -> Any:
        """Turn lists into tuples, and arrays into Python numbers."""
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"{self.name}: {key} is fixed when the op is compiled, so it cannot be a traced "
                "array. Pass a Python value."
            )
        if hasattr(type(value), "__array__"):
            value = (value if hasattr(value, "tolist") else np.asarray(value)).tolist()
        if isinstance(value, list | tuple):
            return tuple(self.as_static(key, item) for item in value)
        if not isinstance(value, Hashable):
            raise TypeError(f"{self.name}: the setting {key} must be hashable, got {value!r}")
        return value

    def match_kernel(self, direction: Direction, kernel: Callable[..., Any]) -> tuple[str, ...]:
        """Return the keywords to call a kernel with, or refuse its signature."""
        arrays, keywords = self.arrays_of(direction), tuple(self.keywords_of(direction))
        signature = inspect.signature(kernel)
        expected = ", ".join([*arrays, "*", *keywords] if keywords else arrays)
        mismatch = f"{self.name}: a {direction} kernel takes ({expected}), but this one"

        takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
        if direction == "backward" and not takes_any:
            keywords = tuple(key for key in keywords if key in signature.parameters)
        try:
            signature.bind(*arrays, **dict.fromkeys(keywords))
        except TypeError as error:
            raise TypeError(f"{mismatch} does not: {error}") from None
        for ours, theirs in zip(arrays, split_parameters(kernel)[0], strict=False):
            if theirs != ours and theirs in self.inputs + self.results:
                raise TypeError(f"{mismatch} has {theirs!r} in the place of {ours!r}")
        return keywords
