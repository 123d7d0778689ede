"""The allow-list's names from Python's standard library.

Each function takes the arguments of a pickled call. A pickle can pass one large value to any
number of calls, so every copy of bytes is paid for from the file's allowance.
"""

import sys
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from ..limits import MAX_NAME_LENGTH
from ..reading import Reading
from ..records import Global, Record

Args: TypeAlias = tuple[Any, ...]
Call: TypeAlias = Callable[[Reading, Args], Any]


def _mapping(kind: type, reading: Reading, args: Args) -> Any:
    match args:
        case ():
            return kind()
        case (dict(entries),):
            pairs = list(entries.items())
        case ([*pairs],) if all(isinstance(pair, list | tuple) for pair in pairs):
            pass  # Python 2 passes the items of an OrderedDict.
        case _:
            return NotImplemented
    reading.keys.check([key for key, _ in pairs])
    return kind(dict(pairs))


def _collection(kind: type, reading: Reading, args: Args) -> Any:
    match args:
        case ():
            return kind()
        case ([*items],):
            if kind in (set, frozenset):
                reading.keys.check(items)
            return kind(items)
    return NotImplemented


def _binary(kind: type, reading: Reading, args: Args) -> Any:
    match args:
        case ():
            return kind()
        case (bytes(data),):
            reading.bytes.spend(len(data), "a string of bytes")
            return kind(data)
        case (str(text), "latin1" | "latin-1"):
            reading.bytes.spend(len(text), "a string of bytes")
            return kind(text, "latin-1")
    return NotImplemented


def _complex(reading: Reading, args: Args) -> Any:
    match args:
        case (float(real), float(imaginary)):
            return complex(real, imaginary)
    return NotImplemented


def _member(reading: Reading, args: Args) -> Any:
    """How protocols 2 and 3 name what lies inside a class. The result is only a longer name."""
    match args:
        case (Global(owner), str(name)) if len(owner) + len(name) < MAX_NAME_LENGTH:
            return Global(sys.intern(f"{owner}.{name}"))
    return NotImplemented


def _reconstruct(reading: Reading, args: Args) -> Any:
    """How protocols 0 and 1 make an instance."""
    match args:
        case (Global(name), _, None):
            return Record(name)
        case (Global(name), _, dict(entries)):
            return Record(name, entries=entries)
        case (Global(name), _, list(items)):
            return Record(name, items=items)
        case (Global(name), _, tuple(fields)):
            return Record(name, fields)
    return NotImplemented


def _new_object(reading: Reading, args: Args) -> Any:
    match args:
        case (Global(name), *rest):
            return Record(name, tuple(rest))
    return NotImplemented


CALLS: dict[str, Call] = {
    "collections.OrderedDict": partial(_mapping, OrderedDict),
    "collections.Counter": partial(_mapping, Counter),
    "collections.defaultdict": lambda reading, args: {},
    "builtins.dict": partial(_mapping, dict),
    "builtins.list": partial(_collection, list),
    "builtins.set": partial(_collection, set),
    "builtins.frozenset": partial(_collection, frozenset),
    "builtins.bytes": partial(_binary, bytes),
    "builtins.bytearray": partial(_binary, bytearray),
    "builtins.getattr": _member,
    "builtins.complex": _complex,
    "_codecs.encode": partial(_binary, bytes),
    "copyreg._reconstructor": _reconstruct,
    "copyreg.__newobj__": _new_object,
}
