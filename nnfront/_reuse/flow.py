"""A function's bytecode as a graph of reads, assignments and branches.

The stack is simulated with expressions such as ``self.h`` or ``xs[i]``. An expression counts as
read when it leaves the stack, so in ``x + f(x)`` the first ``x`` is read after the call. The graph
ends at an instruction that is not known, and leaves out exception handlers. So a new version of
Python can hide a read, but not invent one.
"""

from __future__ import annotations

import bisect
import dis
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, TypeAlias


@dataclass(frozen=True)
class Variable:
    name: str
    is_global: bool = False


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any


@dataclass(frozen=True)
class Attribute:
    of: Expression
    name: str


@dataclass(frozen=True)
class Item:
    of: Expression
    key: Expression


@dataclass(frozen=True)
class Comparison:
    operator: str
    left: Expression
    right: Expression


# None is a value about which nothing is known.
Expression: TypeAlias = Variable | Constant | Attribute | Item | Comparison | None


@dataclass
class Node:
    """One instruction. If it ``branches``, ``next`` is where it goes if true, and if false."""

    line: int | None
    reads: list[Expression] = field(default_factory=list)
    assigns: list[Expression] = field(default_factory=list)
    next: tuple[int, ...] = ()
    branches: bool = False
    condition: Expression = None
    # What it reads is handed to the caller, with all that is inside.
    returns: bool = False
    drops_result: bool = False


class Ahead(NamedTuple):
    """All that is read, with a node that does so, or assigned on any way from some position."""

    reads: list[tuple[Expression, Node]]
    assigns: list[Expression]


_NO_EFFECT = {
    "COPY_FREE_VARS", "EXTENDED_ARG", "KW_NAMES", "MAKE_CELL", "NOP", "NOT_TAKEN", "PRECALL",
    "RESUME", "SETUP_ANNOTATIONS", "TO_BOOL",
}  # fmt: skip
# These read nothing of interest, and leave the stack alone but for its top.
_POP_ONLY = {"END_FOR", "POP_ITER", "POP_TOP"}
_PUSH_ONLY = {
    "LOAD_ASSERTION_ERROR", "LOAD_BUILD_CLASS", "LOAD_CLOSURE", "LOAD_COMMON_CONSTANT",
    "LOAD_FAST_AND_CLEAR", "PUSH_NULL",
}  # fmt: skip
_REPLACE_TOP = {
    "BEFORE_WITH", "IMPORT_FROM", "IMPORT_NAME", "LOAD_SPECIAL", "LOAD_SUPER_ATTR",
    "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE",
}  # fmt: skip
# These read their operands, and push one value or none.
_COMPUTING = ("BINARY_", "BUILD_", "CALL_", "CONTAINS_OP", "CONVERT_VALUE", "FORMAT_", "UNARY_",
              "GET_ITER", "LIST_TO_TUPLE", "YIELD_VALUE")  # fmt: skip
_COLLECTING = {
    "DICT_MERGE", "DICT_UPDATE", "LIST_APPEND", "LIST_EXTEND", "MAP_ADD", "SET_ADD", "SET_UPDATE",
}  # fmt: skip
_REMOVING = {"clear", "insert", "pop", "popitem", "popleft", "remove", "reverse", "update"}
_JUMPS = {"JUMP_BACKWARD", "JUMP_FORWARD"}
# Functions that look at an array's type or shape, and not at its values.
_DESCRIBING = {
    "empty_like", "full_like", "hasattr", "id", "isinstance", "len", "ndim", "ones_like",
    "result_type", "shape", "size", "type", "typeof", "zeros_like",
}  # fmt: skip

_Stack: TypeAlias = list[Expression]


class Flow:
    """The nodes of one function, by position. Those that it cannot follow to are missing."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._instructions = list(dis.get_instructions(code))
        self._offsets = [instruction.offset for instruction in self._instructions]
        self._ahead: dict[int, Ahead] = {}
        self.nodes: dict[int, Node] = {}
        # A generator starts by returning itself, with a stack that differs between versions.
        names = [instruction.opname for instruction in self._instructions]
        self.start = names.index("RESUME") if "RESUME" in names else 0
        self._simulate()
        self._drop_ways_to_errors([i for i, name in enumerate(names) if name == "RAISE_VARARGS"])

    def _simulate(self) -> None:
        stacks: dict[int, _Stack] = {self.start: []}
        pending = [self.start]
        while pending:
            position = pending.pop()
            instruction = self._instructions[position]
            node = self.nodes[position] = Node(getattr(instruction.positions, "lineno", None))
            try:
                exits = self._execute(position, node, list(stacks[position]))
            except IndexError:  # The stack is not as we thought.
                del self.nodes[position]
                continue
            node.next = tuple(target for target, _ in exits)
            for target, stack in exits:
                # Where two ways meet, only what both have on the stack is known.
                known = stacks.get(target, stack)
                merged = [a if a == b else None for a, b in zip(known, stack, strict=False)]
                if merged != stacks.get(target):
                    stacks[target] = merged
                    pending.append(target)

    def _drop_ways_to_errors(self, raising: list[int]) -> None:
        """What only the message of a failed ``assert`` would read is no part of a result."""
        before = defaultdict(list)
        for position, node in self.nodes.items():
            for target in set(node.next):
                before[target].append(position)
        while raising:
            doomed = raising.pop()
            self.nodes.pop(doomed, None)
            for position in before[doomed]:
                node = self.nodes[position]
                node.next = tuple(target for target in node.next if target != doomed)
                node.branches, node.condition = False, None
                if not node.next:
                    raising.append(position)

    def position_at(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def running_at(self, offset: int) -> Node | None:
        """The node of a frame's ``f_lasti``."""
        position = self.position_at(offset)
        return self.nodes.get(position + (self._instructions[position].opname == "PRECALL"))

    def ahead_of(self, start: int) -> Ahead:
        if start not in self._ahead:
            seen, pending = {start}, [start]
            while pending:
                if node := self.nodes.get(pending.pop()):
                    pending += set(node.next) - seen
                    seen.update(node.next)
            nodes = [self.nodes[position] for position in sorted(seen & self.nodes.keys())]
            reads = {(read, node.returns): node for node in nodes for read in node.reads if read}
            self._ahead[start] = Ahead(
                [(read, node) for (read, _), node in reads.items() if _root(read)],
                list(dict.fromkeys(target for node in nodes for target in node.assigns)),
            )
        return self._ahead[start]

    def _execute(self, position: int, node: Node, stack: _Stack) -> list[tuple[int, _Stack]]:
        """Fills in ``node``, and gives each position that can follow, with its stack."""
        instruction = self._instructions[position]
        name = instruction.opname
        if name == "RETURN_VALUE":
            node.reads, node.returns = [stack.pop()], True
            return []
        if name in _JUMPS or name == "FOR_ITER" or ("JUMP_" in name and "_IF_" in name):
            return self._jump(position, node, stack)
        known = (
            name in _NO_EFFECT
            or self._load(instruction, node, stack)
            or _store(instruction, node, stack)
            or _compute(instruction, node, stack)
        )
        if name.startswith("CALL"):
            node.drops_result = self._instructions[position + 1].opname == "POP_TOP"
        if node.drops_result:
            # `xs.clear()` and the like read nothing, and may remove anything.
            edits = [x for x in node.reads if isinstance(x, Attribute) and x.name in _REMOVING]
            node.reads = [read for read in node.reads if read not in edits]
            node.assigns = [Item(method.of, None) for method in edits]
            # After `xs.append(y)`, the last item is another.
            node.assigns += [
                x for x in node.reads if isinstance(x, Attribute) and x.name == "append"
            ]
        return [(position + 1, stack)] if known else []

    def _jump(self, position: int, node: Node, stack: _Stack) -> list[tuple[int, _Stack]]:
        instruction = self._instructions[position]
        name, target = instruction.opname, self.position_at(instruction.argval)
        if name in _JUMPS:
            return [(target, stack)]
        if name == "FOR_ITER":
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=True)
            return [(position + 1, [*stack, None]), (target, [*stack, None][: len(stack) + effect])]
        tested = stack.pop()
        node.branches = True
        if name.endswith("NONE"):
            node.condition = Comparison("is", tested, Constant(None))
        else:
            node.condition = tested
        kept = [tested] if name.endswith("OR_POP") else []
        exits = [(target, stack + kept), (position + 1, stack)]
        return exits[::-1] if "IF_FALSE" in name or "IF_NOT_NONE" in name else exits

    def _load(self, instruction: dis.Instruction, node: Node, stack: _Stack) -> bool:
        name, value = instruction.opname, instruction.argval
        if name in _PUSH_ONLY:
            stack.append(None)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(Constant(value))
            if isinstance(value, CodeType):
                node.reads += _closed_over(value)
        elif name.startswith("LOAD_FAST") or name == "STORE_FAST_LOAD_FAST":
            names = value if isinstance(value, tuple) else (value,)
            if name.startswith("STORE"):
                node.reads, node.assigns = [stack.pop()], [Variable(names[0])]
                names = names[1:]
            # For a variable that inner functions share, this loads the cell and not the value.
            cells = (*self._code.co_cellvars, *self._code.co_freevars)
            stack += [None if variable in cells else Variable(variable) for variable in names]
        elif name in ("LOAD_DEREF", "LOAD_NAME", "LOAD_GLOBAL"):
            stack += [None] * (_effect(instruction) - 1)
            stack.append(Variable(value, name == "LOAD_GLOBAL"))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(Attribute(stack.pop(), value))
            stack += [None] * _effect(instruction)
        else:
            return False
        return True


def _store(instruction: dis.Instruction, node: Node, stack: _Stack) -> bool:
    action, _, kind = instruction.opname.partition("_")
    value = instruction.argval
    if action not in ("STORE", "DELETE"):
        return False
    if kind in ("FAST", "FAST_STORE_FAST", "DEREF", "NAME", "GLOBAL"):
        names = value if isinstance(value, tuple) else (value,)
        node.assigns = [Variable(name, kind == "GLOBAL") for name in names]
    elif kind == "ATTR":
        node.assigns = [Attribute(stack.pop(), value)]
    elif kind in ("SUBSCR", "SLICE"):
        keys = _pop(stack, 1 if kind == "SUBSCR" else 2)
        node.assigns = [Item(stack.pop(), keys[0] if kind == "SUBSCR" else None)]
    else:
        return False
    node.reads = _pop(stack, len(node.assigns)) if action == "STORE" else []
    return True


def _compute(instruction: dis.Instruction, node: Node, stack: _Stack) -> bool:
    name, argument = instruction.opname, instruction.arg or 0
    if name == "COPY":
        stack.append(stack[-argument])
    elif name == "SWAP":
        stack[-1], stack[-argument] = stack[-argument], stack[-1]
    elif name in _POP_ONLY:
        _pop(stack, -_effect(instruction))
    elif name in _REPLACE_TOP:
        effect = _effect(instruction)
        _pop(stack, 1 + max(-effect, 0))
        stack += [None] * (1 + max(effect, 0))
    elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        of, key = _pop(stack, 2)
        node.reads = [key]
        stack.append(Item(of, key))
    elif name == "BINARY_SLICE":
        stack.append(Item(_pop(stack, 3)[0], None))
    elif name == "IS_OP":
        stack.append(Comparison("is not" if argument else "is", *_pop(stack, 2)))
    elif name == "COMPARE_OP":
        node.reads = _pop(stack, 2)
        stack.append(Comparison(instruction.argval, *node.reads))
    elif name in ("CALL", "CALL_KW"):
        # The function takes two places, and the names of the keywords one.
        operands = _pop(stack, argument + (2 if name == "CALL" else 3))
        describes = any(getattr(part, "name", None) in _DESCRIBING for part in operands[:2])
        node.reads = operands[:2] if describes else operands
        stack.append(None)
    elif name.startswith("UNPACK_"):
        node.reads = [Item(stack.pop(), None)]
        stack += [None] * (1 + _effect(instruction))
    elif name in _COLLECTING:
        node.reads = _pop(stack, -_effect(instruction))
    elif name.startswith(_COMPUTING):
        node.reads = _pop(stack, 1 - _effect(instruction))
        stack.append(None)
    else:
        return False
    return True


def _effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)


def _pop(stack: _Stack, count: int) -> _Stack:
    return [stack.pop() for _ in range(count)][::-1]


def _closed_over(code: CodeType) -> Iterator[Expression]:
    """What an inner function reads of the variables around it."""
    flow = flow_of(code)
    for read, _ in flow.ahead_of(flow.start).reads:
        if (root := _root(read)) and root.name in code.co_freevars:
            yield _with_constant_keys(read)


def _root(expression: Expression) -> Variable | None:
    while isinstance(expression, (Attribute, Item)):
        expression = expression.of
    return expression if isinstance(expression, Variable) else None


def _with_constant_keys(read: Expression) -> Expression:
    if isinstance(read, Attribute):
        return Attribute(_with_constant_keys(read.of), read.name)
    if isinstance(read, Item):
        key = read.key if isinstance(read.key, Constant) else None
        return Item(_with_constant_keys(read.of), key)
    return read


@functools.lru_cache(maxsize=1024)
def flow_of(code: CodeType) -> Flow:
    return Flow(code)
