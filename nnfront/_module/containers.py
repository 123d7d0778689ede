"""Modules that hold other modules or parameters, by position or by name."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from .._cells.cells import Parameter
from .._cells.uninitialized import is_lazy
from .._state.frames import is_eager
from .._state.stateful import ObservedDict, raw_attributes
from .advice import torch_base
from .call_stack import printable
from .module import Module
from .unregistered import layer_inside


class _Container(Module):
    """Base of the containers."""

    _kind: ClassVar[str] = "_modules"

    @property
    def _items(self) -> ObservedDict:
        items: ObservedDict = getattr(self, self._kind)
        return items

    def _item(self, name: str) -> Any:
        """The item as it was given. For a compiled or decorated layer, that is an attribute."""
        item = self._items[name]
        # Under a transform the read also tells it that there is no such attribute.
        may_be_wrapped = name in raw_attributes(self) or not is_eager()
        wrapper = getattr(self, name) if may_be_wrapped else None
        return item if layer_inside(wrapper) is None else wrapper

    def _by_name(self) -> dict[str, Any]:
        return {name: self._item(name) for name in self._items}

    def _accept(self, item: Any) -> Any:
        if item is not None and not isinstance(item, Module) and layer_inside(item) is None:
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
    """What the containers of parameters share."""

    _kind = "_parameters"

    def _accept(self, item: Any) -> Any:
        return item if item is None or isinstance(item, Parameter) else Parameter(item)

    def _add(self, name: str, item: Any) -> None:
        self.register_parameter(name, self._accept(item))

    def _repr_lines(self) -> list[str]:
        def describe(item: Parameter | None) -> str:
            if item is None or is_lazy(item):
                return repr(item)
            return f"Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"

        return [f"({printable(name)}): {describe(item)}" for name, item in self._items.items()]


class _List(_Container):
    """A container whose members go by position."""

    def _name_at(self, index: int) -> str:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(
                f"Index {index} is out of range for a {type(self).__name__} of {len(self)} items."
            )
        name: str = next(itertools.islice(self._items, index % len(self), None))
        return name

    def _renumber(self, items: list[Any]) -> None:
        for name in list(self._items):
            self._remove(self._items, name)
        for position, item in enumerate(items):
            self._put(self._items, str(position), item)

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return self._sliced(idx)
        return self._item(self._name_at(idx))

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
        return iter([self._item(name) for name in self._items])

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, module: Any) -> Self:
        """Add ``module`` at the end, and return this container."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        free = (str(n) for n in itertools.count(len(self)) if str(n) not in self._items)
        self._add(next(free), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add each of ``modules`` at the end, and return this container."""
        for item in [self._accept(item) for item in modules]:
            self.append(item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Add ``module`` before ``index``, renumber the later items, and return this container."""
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
        """Remove and return the item at the position or slice ``key``, and renumber the rest."""
        item = self[key]
        del self[key]
        return item


class _Dict(_Container):
    """A container whose members go by name."""

    def __getitem__(self, key: str) -> Any:
        return self._item(key)

    def __setitem__(self, key: str, item: Any) -> None:
        self._add(key, item)

    def __delitem__(self, key: str) -> None:
        self._remove(self._items, key)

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
        return self._by_name().values()

    def items(self) -> ItemsView[str, Any]:
        """The pairs of name and item, in order."""
        return self._by_name().items()

    def get(self, key: str, default: Any = None) -> Any:
        """Return the item that is named ``key``, or ``default`` if there is none."""
        return self._item(key) if key in self._items else default

    def pop(self, key: str) -> Any:
        """Remove and return the item that is named ``key``."""
        item = self[key]
        del self[key]
        return item

    def clear(self) -> None:
        """Remove every item."""
        for key in list(self):
            del self[key]

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Add or replace items from ``modules``, a mapping or pairs of a name and an item."""
        accepted = {key: self._accept(item) for key, item in dict(modules).items()}
        for key, item in accepted.items():
            self[key] = item


class Sequential(_List):
    """Modules that run one after another, each on the result of the one before it.

    It can be indexed, sliced and iterated over like a list. A slice is a ``Sequential`` that shares
    its modules with this one, and keeps their names.

    Args:
        *args: The modules, in order, which are named "0", "1" and so on. To name them yourself,
            pass one dict from names to modules instead.

    Call args:
        input: What the first module takes. The last module's result is returned.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> model(jnp.ones((5, 3))).shape
    (5, 2)
    >>> model[1:]
    Sequential(
      (1): ReLU()
      (2): Linear(in_features=8, out_features=2, bias=True)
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
        return type(self)(OrderedDict(list(self._by_name().items())[window]))

    def extend(self, sequential: Iterable[Any]) -> Self:
        """Add each module of ``sequential``, which is any iterable, and return this container."""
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
    """A list of modules that belong to the module that holds the list.

    Their parameters are trained, moved and saved with their owner's, which those in a plain Python
    list are not. It has no ``forward``, so index it or loop over it in your own.

    Args:
        modules: The modules to start with, as any iterable. By default the list is empty.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layers = nn.ModuleList(nn.Linear(4, 4, bias=False) for _ in range(2))
    >>> x = jnp.ones(4)
    >>> for layer in layers:
    ...     x = layer(x)
    >>> list(layers.state_dict())
    ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _repr_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self._modules.values())):
            count = len(list(run))
            span = f"({start}-{start + count - 1}): {count} x" if count > 1 else f"({start}):"
            lines.append(f"{span} {text}")
            start += count
        return lines


class ModuleDict(_Dict):
    """A dict of modules that belong to the module that holds the dict.

    Their parameters are trained, moved and saved with their owner's. The modules stay in the order
    in which they were added.

    Args:
        modules: The modules to start with, as a mapping from names or as pairs of a name and a
            module. By default the dict is empty.
    """

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_OfParameters, _List):
    """A list of parameters that belong to the module that holds the list.

    An array that is added becomes a ``Parameter``.

    Args:
        values: The parameters or arrays to start with, as any iterable. By default the list is
            empty.
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def append(self, value: Any) -> Self:
        """Add ``value``, a parameter or an array, at the end, and return this list."""
        return super().append(value)

    def extend(self, values: Iterable[Any]) -> Self:
        """Add each parameter or array in ``values`` at the end, and return this list."""
        if hasattr(values, "__array__"):
            raise TypeError("ParameterList expects a list of parameters, but got a single array.")
        return super().extend(values)


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters that belong to the module that holds the dict.

    An array that is added becomes a ``Parameter``.

    Args:
        parameters: The parameters or arrays to start with, as a mapping from names or as pairs. As
            in torch, those of a plain dict are sorted by name. By default the dict is empty.
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: Any) -> None:
        """Add or replace ``parameters``, a mapping or pairs. A plain dict is sorted by name."""
        # torch sorts the keys of a plain dict, and saved optimizer state goes by that order.
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            parameters = [(key, parameters[key]) for key in sorted(parameters)]
        super().update(parameters)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Return the parameter named ``key``, which is first set to ``default`` if missing."""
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
        """Return a new dict that has ``default`` under each of the names in ``keys``."""
        return ParameterDict((key, default) for key in keys)

    def __or__(self, other: ParameterDict) -> ParameterDict:
        merged = self.copy()
        merged.update(other)
        return merged

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self
