"""What a function names, read from its bytecode.

An instruction that is not recognised ends a chain, and the value counts as used whole. So a new
Python version can only make the guards broader.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple


class Step(NamedTuple):
    kind: Literal["attribute", "item", "length"]
    key: Any = None


class Use(NamedTuple):
    """A variable and the constant steps into it: ``args.beta``, ``nets["teacher"]``, ``len(x)``."""

    is_global: bool
    name: str
    steps: tuple[Step, ...] = ()
    stores: bool = False


class _Instruction(NamedTuple):
    name: str
    value: Any = None


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType) -> tuple[Use, ...]:
    """Each use of a variable in ``code``, its lambdas and its inner functions."""
    found = list(_own_uses(code))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [use for use in uses(inner) if use.is_global or use.name in inner.co_freevars]
    return tuple(dict.fromkeys(found))


def attribute_names(code: CodeType) -> set[str]:
    """Every name that ``code`` could look up on an object."""
    found = set(code.co_names)
    for const in code.co_consts:
        if isinstance(const, CodeType):
            found |= attribute_names(const)
    return found


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The instructions, in one spelling for all Python versions."""
    cells = {*code.co_cellvars, *code.co_freevars}
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if "LOAD_FAST" in name:
            variables = value if isinstance(value, tuple) else (value,)
            if name.startswith("STORE"):
                yield _Instruction("STORE_FAST")
                variables = variables[1:]
            for variable in variables:
                yield _Instruction("LOAD_CLOSURE" if variable in cells else "LOAD_DEREF", variable)
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR")
        elif name not in ("EXTENDED_ARG", "PRECALL", "NOP"):
            yield _Instruction(_SPELLINGS.get(name, name), value)


_SPELLINGS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "DELETE_ATTR": "STORE_ATTR",
    "DELETE_GLOBAL": "STORE_GLOBAL",
    "DELETE_DEREF": "STORE_DEREF",
}


def _own_uses(code: CodeType) -> Iterator[Use]:
    program = [*_instructions(code), _Instruction("END"), _Instruction("END")]
    for position, (name, variable) in enumerate(program):
        if name in ("STORE_GLOBAL", "STORE_DEREF"):
            yield Use(name == "STORE_GLOBAL", variable, stores=True)
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            if variable == "__class__" or program[position + 1].name == "LOAD_SUPER_ATTR":
                continue  # what super() loads for itself
            for steps, stores in _chains(program, position):
                yield Use(name == "LOAD_GLOBAL", variable, steps, stores)


def _chains(program: list[_Instruction], start: int) -> Iterator[tuple[tuple[Step, ...], bool]]:
    steps: tuple[Step, ...] = ()
    position = start + 1
    while True:
        current, following = program[position : position + 2]
        if current.name == "LOAD_ATTR":
            steps += (Step("attribute", current.value),)
            position += 1
        elif current.name == "LOAD_CONST" and following.name == "BINARY_SUBSCR":
            steps += (Step("item", current.value),)
            position += 2
        else:
            break
    if current.name == "STORE_ATTR":
        yield (*steps, Step("attribute", current.value)), True
    elif current.name == "LOAD_CONST" and following.name == "STORE_SUBSCR":
        yield (*steps, Step("item", current.value)), True
    elif current == ("COPY", 1) and following.name == "LOAD_ATTR":  # self.total += x
        yield (*steps, Step("attribute", following.value)), True
        yield (*steps, Step("attribute", following.value)), False
    elif current == ("CALL", 1) and program[start - 1] == ("LOAD_GLOBAL", "len"):
        yield (*steps, Step("length")), False
    else:
        yield steps, False
