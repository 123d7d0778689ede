"""Walks a running function's way ahead, to find where it reads an array before letting go of it."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from .flow import Attribute, Comparison, Constant, Expression, Flow, Item, Node, Variable, flow_of

_UNKNOWN: Any = object()
# Something that is computed from the array's values, such as `x.T` or `x[0]`.
_DERIVED: Any = object()
_ANY_KEY: Any = object()

_DESCRIPTIONS = {
    "aval", "committed", "device", "devices", "dtype", "itemsize", "nbytes", "ndim", "shape",
    "sharding", "size", "weak_type",
}  # fmt: skip
_SEQUENCES = (list, tuple, deque)
_PLAIN = (bool, int, float, str, type(None))
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "is": operator.is_, "is not": operator.is_not,
}  # fmt: skip
# Past these limits the search gives up, and reports no read.
_LONGEST_CONTAINER = 256
_MOST_NESTING = 2
_MOST_BRANCHES = 64
_MOST_WAYS = 1000

# A variable's name, or an object's id with an attribute or key.
Target: TypeAlias = str | tuple[int, Any]
_Assigned: TypeAlias = frozenset[Target]


class Read(NamedTuple):
    """A later use of the array, as the source spells it."""

    text: str
    line: int | None


def holds(value: Any, array: object, assigned: _Assigned = frozenset(), depth: int = 0) -> bool:
    """Whether ``value`` is ``array``, or a list, tuple or dict that still has it."""
    if value is array:
        return True
    kind = type(value)
    if not issubclass(kind, (*_SEQUENCES, dict)) or depth > _MOST_NESTING:
        return False
    if len(value) > _LONGEST_CONTAINER or (id(value), _ANY_KEY) in assigned:
        return False
    items: Iterable[Any] = dict.items(value) if issubclass(kind, dict) else enumerate(value)
    return any(
        holds(item, array, assigned, depth + 1) and (id(value), key) not in assigned
        for key, item in list(items)
    )


def drops_result(frame: FrameType) -> bool:
    """Whether the call that ``frame`` is making is a statement."""
    node = flow_of(frame.f_code).running_at(frame.f_lasti)
    return node is not None and node.drops_result


def next_read(frame: FrameType, array: object, replaced: set[Target]) -> Read | None:
    """Where ``frame`` reads ``array``, once its current call has returned.

    ``replaced`` are the targets that the frames inside it will assign to first. Those that this
    frame will assign to, and that its callers can see, are added.
    """
    flow = flow_of(frame.f_code)
    running = flow.running_at(frame.f_lasti)
    if running is None or not running.next:
        return None
    start, assigned = running.next[0], frozenset(replaced)
    search = _Search(frame, flow, start, array, assigned)
    replaced.update(search.shared_targets())
    return search.follow(start, assigned, loop_end=-1, depth=0)


class _Search:
    """A search of one Python frame's code for a use of the array."""

    def __init__(
        self, frame: FrameType, flow: Flow, start: int, array: object, assigned: _Assigned
    ) -> None:
        self._frame, self._locals, self._flow, self._array = frame, frame.f_locals, flow, array
        self._ahead = flow.ahead_of(start)
        self._suspects = [read for read in self._ahead.reads if self._reads_array(*read, assigned)]
        self._results: dict[tuple[int, _Assigned, int], Read | None] = {}

    def shared_targets(self) -> Iterator[Target]:
        shared = self._frame.f_code.co_freevars
        for target in self._ahead.assigns:
            if not isinstance(target, Variable) or target.is_global or target.name in shared:
                yield self._place(target, frozenset())

    def follow(self, position: int, assigned: _Assigned, loop_end: int, depth: int) -> Read | None:
        """The first read from ``position`` on. Up to ``loop_end``, this is a loop's later round."""
        if not self._suspects or depth > _MOST_BRANCHES or len(self._results) > _MOST_WAYS:
            return None
        while node := self._flow.nodes.get(position):
            for expression in node.reads:
                if self._reads_array(expression, node, assigned):
                    return Read(_spelled(expression), node.line)
            if node.assigns:
                assigned |= {self._place(target, assigned) for target in node.assigns}
                if not any(self._reads_array(*read, assigned) for read in self._suspects):
                    return None
            if node.next != (position + 1,):
                way = (position, assigned, loop_end)
                if way not in self._results:
                    self._results[way] = None
                    self._results[way] = self._choose(position, assigned, loop_end, depth + 1)
                return self._results[way]
            position += 1
        return None

    def _choose(self, position: int, assigned: _Assigned, loop_end: int, depth: int) -> Read | None:
        node = self._flow.nodes[position]
        targets, condition = node.next, self._value(node.condition, assigned)
        if type(condition) in _PLAIN:
            targets = (targets[0 if condition else 1],)
        reads = (
            self.follow(to, assigned, max(loop_end, position) if to < position else loop_end, depth)
            for to in targets
        )
        # In a loop's later rounds, `if i == 0` may guard the read. So it must be on every branch.
        if node.branches and all(position < to <= loop_end for to in targets):
            on_each_way = list(reads)
            return on_each_way[0] if all(on_each_way) else None
        return next(filter(None, reads), None)

    def _reads_array(self, expression: Expression, node: Node, assigned: _Assigned) -> bool:
        value = self._value(expression, assigned)
        if value is self._array or value is _DERIVED:
            return True
        if isinstance(expression, Attribute) and expression.name in ("pop", "popleft"):
            value = self._value(expression.of, assigned)
        # Passing on a dict does not count as a read: it is mostly wanted for its other entries.
        whole = node.returns or issubclass(type(value), _SEQUENCES)
        return whole and holds(value, self._array, assigned)

    def _place(self, target: Expression, assigned: _Assigned) -> Target:
        if isinstance(target, Variable):
            return target.name
        assert isinstance(target, (Attribute, Item))
        owner = self._value(target.of, assigned)
        if isinstance(target, Attribute):
            return id(owner), target.name
        key = self._value(target.key, assigned)
        if type(key) is int and key < 0 and issubclass(type(owner), _SEQUENCES):
            key += len(owner)
        return id(owner), key if type(key) in _PLAIN else _ANY_KEY

    def _value(self, expression: Expression, assigned: _Assigned) -> Any:
        """What ``expression`` will be, as far as can be told without running any code."""
        if expression is None:
            return _UNKNOWN
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, Variable):
            if expression.name in assigned:
                return _UNKNOWN
            if not expression.is_global and expression.name in self._locals:
                return self._locals[expression.name]
            is_local = expression.name in self._frame.f_code.co_varnames
            return _UNKNOWN if is_local else self._frame.f_globals.get(expression.name, _UNKNOWN)
        if isinstance(expression, Comparison):
            sides = self._value(expression.left, assigned), self._value(expression.right, assigned)
            return _compared(expression.operator, *sides)
        owner = self._value(expression.of, assigned)
        if owner is self._array:
            describes = isinstance(expression, Attribute) and expression.name in _DESCRIPTIONS
            return _UNKNOWN if describes else _DERIVED
        if owner is _UNKNOWN or owner is _DERIVED:
            return owner
        if isinstance(expression, Attribute):
            replaced = (id(owner), expression.name) in assigned
            return _UNKNOWN if replaced else _attribute(owner, expression.name)
        if not assigned.isdisjoint([self._place(expression, assigned), (id(owner), _ANY_KEY)]):
            return _UNKNOWN
        key = self._value(expression.key, assigned)
        is_appended = type(key) is int and key == -1 and (id(owner), "append") in assigned
        return _UNKNOWN if is_appended else _item(owner, key)


def _compared(name: str, left: Any, right: Any) -> Any:
    if any(side is _UNKNOWN or side is _DERIVED for side in (left, right)):
        return _UNKNOWN
    if name.startswith("is"):
        return _COMPARISONS[name](left, right)
    kinds = {type(left), type(right)}
    comparable = kinds <= {bool, int, float} or (kinds <= set(_PLAIN) and name in ("==", "!="))
    return _COMPARISONS[name](left, right) if comparable and name in _COMPARISONS else _UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if issubclass(kind, tuple):
        fields = getattr(kind, "_fields", ())
        return owner[fields.index(name)] if name in fields else _UNKNOWN
    try:
        if type(getattr(kind, name, None)) is MemberDescriptorType:
            return object.__getattribute__(owner, name)
        own = vars(owner) if kind is ModuleType else object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return _UNKNOWN
    if name in own:
        return own[name]
    if "_modules" in own and name in own["_modules"]:
        return own["_modules"][name]
    found = getattr(kind, name, _UNKNOWN)
    return found if type(found) in _PLAIN else _UNKNOWN


def _item(owner: Any, key: Any) -> Any:
    if issubclass(type(owner), dict) and type(key) in _PLAIN:
        return dict.get(owner, key, _UNKNOWN)
    if issubclass(type(owner), _SEQUENCES) and type(key) is int and -len(owner) <= key < len(owner):
        return owner[key]
    return _UNKNOWN


def _spelled(expression: Expression) -> str:
    if isinstance(expression, Variable):
        return expression.name
    if isinstance(expression, Constant):
        return repr(expression.value)
    if isinstance(expression, Attribute):
        return f"{_spelled(expression.of)}.{expression.name}"
    if isinstance(expression, Item):
        return f"{_spelled(expression.of)}[{_spelled(expression.key)}]"
    return "..."
