"""What a function names, read from its bytecode.

An instruction that is not recognised ends a chain, and the value counts as used whole. So a new
Python version can only make the guards broader.
"""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

# Stands for a name that is put together as the function runs, as in getattr(x, f"layer{i}").
ANY = "*"

_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
_ALL_ATTRIBUTES = ("vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "dumps")
_WITHOUT_GRADIENT = {
    "argmax", "argmin", "argsort", "dtype", "float", "full_like", "int", "item", "len", "ones_like",
    "shape", "size", "stop_gradient", "tolist", "zeros_like",
}  # fmt: skip
# These can return their operand itself.
_RESHAPING = (
    "astype", "broadcast_to", "concatenate", "flatten", "moveaxis", "pad", "ravel", "reshape",
    "squeeze", "swapaxes", "tile", "transpose",
)  # fmt: skip
_DOTTED_NAME = re.compile(r"[\w.]+")


class Step(NamedTuple):
    """``x.key``, ``x[key]``, ``x[some variable]``, ``len(x)``, ``x += ...`` or ``x is None``."""

    kind: Literal["attribute", "item", "any item", "length", "add to", "is None"]
    key: Any = None


class Chain(NamedTuple):
    """The steps from a value to a part of it, which is then read or else assigned."""

    steps: tuple[Step, ...] = ()
    stores: bool = False


class Use(NamedTuple):
    """A variable and the steps into it: ``args.beta``, ``nets["teacher"]``, ``len(x)``."""

    is_global: bool
    name: str
    chain: Chain


class _Instruction(NamedTuple):
    name: str
    value: Any = None
    # By how much it grows the stack. None if it jumps or reorders the stack.
    effect: int | None = None
    offset: int = -1

    def is_a(self, name: str, value: Any) -> bool:
        return self.name == name and self.value == value


def with_inner(code: CodeType) -> Iterator[CodeType]:
    """``code``, and that of the functions, classes and comprehensions in it."""
    yield code
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from with_inner(const)


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType) -> tuple[Use, ...]:
    """Each use of a variable in ``code``, its lambdas and its inner functions."""
    found = list(_own_uses(code))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [use for use in uses(inner) if use.is_global or use.name in inner.co_freevars]
    return tuple(dict.fromkeys(found))


def attribute_names(code: CodeType) -> set[str]:
    """Every name in ``code`` that could be an attribute."""
    return {name for each in with_inner(code) for name in each.co_names}


@functools.lru_cache(maxsize=4096)
def attribute_chains(code: CodeType) -> frozenset[Chain]:
    """The chains that start with an attribute, whatever object that is looked up on."""
    found: set[Chain] = set()
    for each in with_inner(code):
        program = _program(each)
        for position, instruction in enumerate(program):
            if instruction.name in ("LOAD_ATTR", "STORE_ATTR"):
                found.update(_chains(program, position - 1))
        for name in _names_in_strings(each):
            found.add(Chain((Step("attribute", name),)))
            if "setattr" in each.co_names:
                found.add(Chain((Step("attribute", name),), stores=True))
    return frozenset(found)


def chains_after(code: CodeType, offset: int, attribute: str) -> list[Chain]:
    """What is done with ``attribute``, if the instruction at ``offset`` reads it."""
    program = _program(code)
    position = _positions(code).get(offset)
    if position is None or not program[position].is_a("LOAD_ATTR", attribute):
        return [Chain()]
    return list(_chains(program, position))


@functools.lru_cache(maxsize=4096)
def read_by_any_name(code: CodeType) -> frozenset[str]:
    """The arguments of which ``code`` may use any attribute. ``ANY`` stands for other objects."""
    found = set()
    for each in with_inner(code):
        arguments = each.co_varnames[: each.co_argcount] if each is code else ()
        for variable in _objects_read_by_any_name(_program(each)):
            found.add(variable if variable in arguments else ANY)
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def imports(code: CodeType) -> tuple[str, ...]:
    """The modules that ``code`` imports, with leading dots where the import is relative."""
    found = []
    for each in with_inner(code):
        program = _program(each)
        for position, instruction in enumerate(program):
            if instruction.name == "IMPORT_NAME":
                found.append("." * program[position - 2].value + instruction.value)
    return tuple(found)


@functools.lru_cache(maxsize=256)
def computed_from(code: CodeType, start: int, end: int) -> frozenset[str]:
    """The variables that get the result of the call at offset ``start``, or arithmetic on it.

    It reads the statements up to ``end`` in order, whatever branches they are in.
    """
    variables: set[str] = set()
    carries, is_cut_off, has_stored = True, False, False
    program = _program(code)
    first, last = (_position_at(code, offset) for offset in (start, end))
    for name, value, _, _ in program[first + 1 : last]:
        stores = name in ("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL", "STORE_NAME")
        if (has_stored and not stores) or name.startswith(("POP_", "STORE_ATTR", "STORE_SUBSCR")):
            carries = is_cut_off = False
        has_stored = stores
        if stores:
            (variables.add if carries and not is_cut_off else variables.discard)(value)
        elif name in ("LOAD_DEREF", "LOAD_CLOSURE", "LOAD_GLOBAL", "LOAD_ATTR"):
            carries |= name != "LOAD_ATTR" and value in variables
            is_cut_off |= value in _WITHOUT_GRADIENT
        is_cut_off |= name == "COMPARE_OP"
    return frozenset(variables)


@functools.lru_cache(maxsize=256)
def given_views(code: CodeType, start: int, end: int) -> dict[str, bool]:
    """The variables that get only slices and reshapings between two offsets.

    Each comes with whether its assignment is sure to have run.
    """
    block = [x for x in _program(code) if start < x.offset < end]
    views, others = {}, set()
    is_certain = True
    statement: list[_Instruction] = []
    for instruction in block:
        if instruction.name in ("STORE_FAST", "STORE_DEREF"):
            if _gives_a_view(statement):
                views[instruction.value] = is_certain
            else:
                others.add(instruction.value)
        is_certain &= "JUMP" not in instruction.name and instruction.name != "FOR_ITER"
        ends_statement = instruction.name.startswith(("STORE_", "POP_"))
        statement = [] if ends_statement else [*statement, instruction]
    return {name: certain for name, certain in views.items() if name not in others}


def _gives_a_view(statement: list[_Instruction]) -> bool:
    last = statement[-1].name if statement else ""
    if last.startswith("CALL"):
        return any(x.name.startswith("LOAD") and x.value in _RESHAPING for x in statement)
    slices = (
        x.name.endswith("_SLICE") or type(x.value) is slice or x.value is ... for x in statement
    )
    return last in ("BINARY_SUBSCR", "BINARY_SLICE") and any(slices)


def _position_at(code: CodeType, offset: int) -> int:
    """The position of the call that a frame at ``offset`` is making."""
    program = _program(code)
    position = max(i for i, each in enumerate(program) if 0 <= each.offset <= offset)
    # Python 3.11 makes some calls in an instruction before the one that we keep.
    return position if program[position].name.startswith("CALL") else position + 1


def _names_in_strings(code: CodeType) -> Iterator[str]:
    """Those that ``getattr``, ``from ... import`` or a class pattern may look up."""
    for const in code.co_consts:
        for text in const if isinstance(const, (tuple, frozenset)) else (const,):
            if isinstance(text, str) and _DOTTED_NAME.fullmatch(text):
                yield from filter(str.isidentifier, text.split("."))


def _objects_read_by_any_name(program: list[_Instruction]) -> Iterator[str]:
    for position, instruction in enumerate(program[:-2]):
        is_load = instruction.name in ("LOAD_GLOBAL", "LOAD_ATTR")
        if not is_load or instruction.value not in _BY_NAME + _ALL_ATTRIBUTES:
            continue
        if instruction.value in ("__dict__", "__getattribute__"):
            yield _variable(program[position - 1])
            continue
        end = position + 2
        while program[end].name == "LOAD_ATTR":
            end += 1
        name, after = program[end], program[end + 1]
        is_spelled_out = name.name == "LOAD_CONST" and after.name.startswith(("LOAD", "CALL"))
        if instruction.value not in _BY_NAME or not is_spelled_out or after.name == "LOAD_ATTR":
            yield _variable(program[position + 1]) if end == position + 2 else ANY


def _variable(instruction: _Instruction) -> str:
    return str(instruction.value) if instruction.name == "LOAD_DEREF" else ANY


@functools.lru_cache(maxsize=4096)
def _program(code: CodeType) -> list[_Instruction]:
    return [*_instructions(code), *[_Instruction("END")] * 3]


@functools.lru_cache(maxsize=4096)
def _positions(code: CodeType) -> dict[int, int]:
    return {instruction.offset: position for position, instruction in enumerate(_program(code))}


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The instructions, in one spelling for all Python versions."""
    cells = {*code.co_cellvars, *code.co_freevars}
    skipped_effect = 0
    for instruction in dis.get_instructions(code):
        name, value, opcode = instruction.opname, instruction.argval, instruction.opcode
        effect = dis.stack_effect(opcode, instruction.arg) + skipped_effect
        skipped_effect = 0
        if name in ("EXTENDED_ARG", "PRECALL", "NOP"):
            skipped_effect = effect
        elif "LOAD_FAST" in name:
            variables = value if isinstance(value, tuple) else (value,)
            if name.startswith("STORE"):
                yield _Instruction("STORE_FAST", variables[0], -1, instruction.offset)
                variables = variables[1:]
            for variable in variables:
                loads = "LOAD_CLOSURE" if variable in cells else "LOAD_DEREF"
                yield _Instruction(loads, variable, 1, instruction.offset)
        else:
            if name == "BINARY_OP":
                name = {"[]": "BINARY_SUBSCR", "+=": "ADD_TO"}.get(instruction.argrepr, name)
            is_straight = opcode not in dis.hasjrel and name not in ("SWAP", "COPY")
            spelled = _SPELLINGS.get(name, name)
            yield _Instruction(spelled, value, effect if is_straight else None, instruction.offset)


_SPELLINGS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "DELETE_ATTR": "STORE_ATTR",
    "DELETE_GLOBAL": "STORE_GLOBAL",
    "DELETE_DEREF": "STORE_DEREF",
}


def _own_uses(code: CodeType) -> Iterator[Use]:
    program = _program(code)
    for position, (name, variable, _, _) in enumerate(program):
        if name in ("STORE_GLOBAL", "STORE_DEREF"):
            yield Use(name == "STORE_GLOBAL", variable, Chain(stores=True))
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            if variable == "__class__" or program[position + 1].name == "LOAD_SUPER_ATTR":
                continue  # what super() loads for itself
            for chain in _chains(program, position):
                yield Use(name == "LOAD_GLOBAL", variable, chain)


def _chains(program: list[_Instruction], start: int) -> Iterator[Chain]:
    """The chains from the value that the instruction at ``start`` leaves on the stack."""
    steps: tuple[Step, ...] = ()
    position = start + 1
    while True:
        current, following = program[position : position + 2]
        end = _end_of_operation(program, position)
        if current.is_a("LOAD_ATTR", "setdefault") and program[end].name == "CALL":
            steps, position = (*steps, Step("any item", "setdefault")), end + 1
        elif current.name == "LOAD_ATTR":
            steps, position = (*steps, Step("attribute", current.value)), position + 1
        elif current.name == "LOAD_CONST" and following.name == "BINARY_SUBSCR":
            steps, position = (*steps, Step("item", current.value)), position + 2
        elif program[end].name == "BINARY_SUBSCR":
            steps, position = (*steps, Step("any item")), end + 1
        else:
            break
    if current.name == "STORE_ATTR":
        yield Chain((*steps, Step("attribute", current.value)), stores=True)
    elif current.name == "LOAD_CONST" and following.name == "STORE_SUBSCR":
        yield Chain((*steps, Step("item", current.value)), stores=True)
    elif current.is_a("COPY", 1) and following.name == "LOAD_ATTR":  # self.total += x
        yield Chain((*steps, Step("attribute", following.value)), stores=True)
        for chain in _chains(program, position):
            yield Chain(steps + chain.steps)
    elif current.is_a("CALL", 1) and program[start - 1].is_a("LOAD_GLOBAL", "len"):
        yield Chain((*steps, Step("length")))
    elif current.name.endswith("_NONE") or (
        current.is_a("LOAD_CONST", None) and following.name == "IS_OP"
    ):
        yield Chain((*steps, Step("is None")))
    elif program[end].name == "ADD_TO":
        yield Chain((*steps, Step("add to")))
    else:
        yield Chain(steps)


def _end_of_operation(program: list[_Instruction], position: int) -> int:
    """The instruction that takes the top of the stack as its first operand, or else -1.

    ``position`` is where the code for its other operands would start.
    """
    first = program[position]
    if not first.name.startswith(("LOAD_", "BUILD_", "PUSH_")) or (first.effect or 0) <= 0:
        return -1
    depth = 0
    for end in range(position, len(program)):
        effect = program[end].effect
        if effect is None:
            break
        depth += effect
        if depth <= 0:
            return end if depth == 0 else -1
    return -1


def passes_a_value(frame: FrameType) -> bool:
    """Whether the call that ``frame`` is making has a last argument that is not None."""
    program = _program(frame.f_code)
    position = _position_at(frame.f_code, frame.f_lasti)
    call, last = program[position], program[position - 1]
    if call.name == "CALL_KW" or last.name == "KW_NAMES":  # the keywords come between
        last = program[position - 2]
    if call.is_a("CALL", 0) or last.is_a("LOAD_CONST", None):
        return False
    variables = {"LOAD_GLOBAL": frame.f_globals, "LOAD_DEREF": frame.f_locals}.get(last.name)
    return variables is None or variables.get(last.value) is not None
