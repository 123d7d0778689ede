"""Modules that hold other modules or parameters, by position or by name."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from ._cells import Parameter
from ._module import Module
from ._running import printable
from ._slips import torch_base
from ._state.stateful import Registry, require_writable


class _Container(Module):
    _kind: ClassVar[str] = "_modules"

    @property
    def _items(self) -> Registry:
        items: Registry = getattr(self, self._kind)
        return items

    def _accept(self, item: Any) -> Any:
        if item is not None and not isinstance(item, Module):
            got = type(item).__name__
            if torch_base(item):
                got = f"torch's {got}. Build it from nnfront"
            elif isinstance(item, type):
                got = f"the class {item.__name__}. Make an instance: {item.__name__}(...)"
            raise TypeError(f"{type(self).__name__} holds nn.Module objects, but got {got}.")
        return item

    def _add(self, name: str, item: Any) -> None:
        self.add_module(name, self._accept(item))

    def __len__(self) -> int:
        return len(self._items)


class _OfParameters(_Container):
    _kind = "_parameters"

    def _accept(self, item: Any) -> Any:
        return item if item is None or isinstance(item, Parameter) else Parameter(item)

    def _add(self, name: str, item: Any) -> None:
        self.register_parameter(name, self._accept(item))

    def _repr_lines(self) -> list[str]:
        def describe(item: Parameter | None) -> str:
            if item is None:
                return "None"
            return f"Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"

        return [f"({printable(name)}): {describe(item)}" for name, item in self._items.items()]


class _List(_Container):
    def _name_at(self, index: int) -> str:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(
                f"Index {index} is out of range for a {type(self).__name__} of {len(self)} items."
            )
        name: str = next(itertools.islice(self._items, index % len(self), None))
        return name

    def _renumber(self, items: list[Any]) -> None:
        require_writable(self, self._kind)
        self._items.clear()
        self._items.update((str(position), item) for position, item in enumerate(items))

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return self._sliced(idx)
        return self._items[self._name_at(idx)]

    def _sliced(self, window: slice) -> Any:
        return type(self)(list(self)[window])  # type: ignore[call-arg]

    def __setitem__(self, idx: int, item: Any) -> None:
        self._add(self._name_at(idx), item)

    def __delitem__(self, idx: int | slice) -> None:
        items = list(self)
        if not isinstance(idx, slice):
            self._name_at(idx)
        del items[idx]
        self._renumber(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._items.values()))

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, module: Any) -> Self:
        """Add an item at the end."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        free = (str(n) for n in itertools.count(len(self)) if str(n) not in self._items)
        self._add(next(free), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add each item at the end."""
        for item in [self._accept(item) for item in modules]:
            self.append(item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Add an item before ``index``, and renumber those after it."""
        items = list(self)
        if list(self._items) != [str(position) for position in range(len(items))]:
            raise ValueError(
                f"insert would renumber the items named {list(self._items)}, and so change the "
                "keys of the state_dict. Build a new Sequential from a dict."
            )
        if index != len(items):
            self._name_at(index)
        items.insert(index, self._accept(module))
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return an item or a slice, and renumber the rest."""
        item = self[key]
        del self[key]
        return item


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._add(key, item)

    def __delitem__(self, key: str) -> None:
        require_writable(self, key)
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        """The names, in order."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The items, in order."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """The pairs of name and item, in order."""
        return self._items.items()

    def get(self, key: str, default: Any = None) -> Any:
        """The item of this name, or ``default``."""
        return self._items.get(key, default)

    def pop(self, key: str) -> Any:
        """Remove and return the item of this name."""
        item = self[key]
        del self[key]
        return item

    def clear(self) -> None:
        """Remove every item."""
        for key in list(self):
            del self[key]

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Add or replace items, from a mapping or from pairs."""
        accepted = {key: self._accept(item) for key, item in dict(modules).items()}
        for key, item in accepted.items():
            self[key] = item


class Sequential(_List):
    """Modules that run one after another. Pass them in order, or as a dict to name them.

    >>> Sequential(Sequential(), Sequential())[1:]
    Sequential(
      (1): Sequential()
    )
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        elif len(args) == 1 and isinstance(args[0], (list, tuple)):
            raise TypeError("Sequential takes modules one by one: write Sequential(*modules).")
        else:
            self.extend(args)

    def _sliced(self, window: slice) -> Sequential:
        return type(self)(OrderedDict(list(self._modules.items())[window]))

    def extend(self, sequential: Iterable[Any]) -> Self:
        """Add each module at the end."""
        return super().extend(sequential)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other) if isinstance(other, Sequential) else NotImplemented

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) <= 0:
            raise ValueError(f"A Sequential can be repeated once or more, not {times} times.")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        return self.extend(list(self * times)[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list of modules that their owner trains and saves, which a plain list's are not."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _repr_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            span = f"({start}-{start + count - 1}): {count} x" if count > 1 else f"({start}):"
            lines.append(f"{span} {text}")
            start += count
        return lines


class ModuleDict(_Dict):
    """Modules by name, in the order in which they were added."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_OfParameters, _List):
    """A list of parameters. An array that is added becomes a ``Parameter``."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def append(self, value: Any) -> Self:
        """Add a parameter or an array at the end."""
        return super().append(value)

    def extend(self, values: Iterable[Any]) -> Self:
        """Add each parameter or array at the end."""
        if hasattr(values, "__array__"):
            raise TypeError("ParameterList expects a list of parameters, but got a single array.")
        return super().extend(values)


class ParameterDict(_OfParameters, _Dict):
    """Parameters by name. An array that is added becomes a ``Parameter``."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: Any) -> None:
        """Add or replace parameters. Those of a plain dict go in sorted by name."""
        # torch sorts the keys of a plain dict, and saved optimizer state goes by that order.
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            parameters = [(key, parameters[key]) for key in sorted(parameters)]
        super().update(parameters)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The parameter of this name, which is first set to ``default`` if missing."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last name and parameter."""
        if not self:
            raise KeyError("popitem: the ParameterDict is empty.")
        key = next(reversed(self))
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        """A new dict of the same parameters."""
        return ParameterDict(OrderedDict(self.items()))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new dict with ``default`` under each name."""
        return ParameterDict((key, default) for key in keys)

    def __or__(self, other: ParameterDict) -> ParameterDict:
        merged = self.copy()
        merged.update(other)
        return merged

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self
