"""A pickle interpreter that imports nothing and calls only the functions of the allow-list.

``pickle.Unpickler`` will not do, even with ``find_class`` overridden: it allocates by the memo
indices and lengths that a file claims, calls ``__setstate__`` on whatever a file points it at,
and cannot tell a Python 2 string from the other kinds afterwards.
"""

import codecs
import io
import pickletools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import CheckpointError, damaged
from ..limits import MAX_NAME_LENGTH
from ..reading import Reading, decode_text
from ..records import Global, Record
from ..source import Source
from ..tensors import Tensor
from . import by_value, numpy_names, omegaconf, python_names, torch_names

# The allow-list. A function returns NotImplemented to leave its call as a record.
CALLS = python_names.CALLS | numpy_names.CALLS | torch_names.CALLS | by_value.CALLS
# For the objects that are known only once they have their state.
_FINISHERS = numpy_names.FINISHERS | torch_names.FINISHERS

_PYTHON2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_BLOCK_BYTES = 2**12

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "NONE"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)


def _python2_string(blocks: Any) -> str:
    """pickletools takes these for ASCII, but they hold the bytes of NumPy's arrays too."""
    escaped = pickletools.read_stringnl(blocks, decode=False)
    return codecs.escape_decode(escaped)[0].decode("latin-1")


# By its byte, each opcode's name and the reader of its argument.
_OPCODES: dict[bytes, tuple[str, Callable[[Any], Any] | None]] = {
    x.code.encode("latin-1"): (x.name, x.arg.reader if x.arg else None) for x in pickletools.opcodes
} | {b"S": ("STRING", _python2_string)}


def unpickle(
    source: Source,
    reading: Reading,
    resolve: Callable[[Any], Any] | None = None,
    more_calls: Mapping[str, python_names.Call] | None = None,
) -> Any:
    """Read the next pickle of ``source``. ``resolve`` gives the value of a persistent id."""
    blocks = _Blocks(source)
    try:
        return _Machine(reading, resolve, {**CALLS, **more_calls} if more_calls else CALLS).run(
            blocks
        )
    except CheckpointError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(f"its pickle stops making sense at byte {blocks.position:,}") from error
    finally:
        source.position = blocks.position


class _Blocks:
    """Reads a source ahead in blocks, since a pickle is consumed a few bytes at a time."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._block = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._block.read(size)
        if len(data) < size:
            data += self._source.read(size - len(data))
            self._block = io.BytesIO(self._source.read(min(_BLOCK_BYTES, self._source.left)))
        return data

    def readline(self) -> bytes:
        line = self._block.readline()
        return line if line.endswith(b"\n") else line + self._source.readline()

    @property
    def position(self) -> int:
        return self._source.position - len(self._block.getvalue()) + self._block.tell()


class _Machine:
    def __init__(
        self,
        reading: Reading,
        resolve: Callable[[Any], Any] | None,
        calls: Mapping[str, python_names.Call],
    ) -> None:
        self._reading, self._resolve, self._calls = reading, resolve, calls
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._memo_indices: dict[Record, int] = {}

    def run(self, blocks: _Blocks) -> Any:
        values = self._reading.values
        while True:
            opcode, read_argument = _OPCODES[blocks.read(1)]
            argument = None if read_argument is None else read_argument(blocks)
            values.left -= 1
            if values.left < 0:
                values.check(0, "its pickle")
            if opcode in _LITERALS:
                self._stack.append(argument)
            elif opcode == "STOP":
                return self._stack.pop()
            else:
                self._step(opcode, argument)

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._remember(argument)
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MEMOIZE":
                self._remember(len(self._memo))
            case "MARK":
                self._outer_stacks.append(stack)
                self._stack = []
            case "TUPLE":
                self._close_mark().append(tuple(stack))
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self._pop(int(opcode[-1])))
            case "REDUCE" | "NEWOBJ":
                stack.append(self._call(*self._pop(2), is_call=opcode == "REDUCE"))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "BINPERSID" | "PERSID":
                if self._resolve is None:
                    raise damaged("a reference to a storage is out of place")
                stack.append(self._resolve(stack.pop() if argument is None else argument))
            case "SHORT_BINSTRING" | "BINSTRING" | "STRING":
                self._reading.is_python2 = True
                stack.append(decode_text(argument.encode("latin-1")))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_SET":
                stack.append(set())
            case "APPEND":
                self._extend(self._pop(1))
            case "APPENDS":
                self._close_mark()
                self._extend(stack)
            case "SETITEM":
                self._update(self._pop(2))
            case "SETITEMS":
                self._close_mark()
                self._update(stack)
            case "BUILD":
                stack.append(self._set_state(*self._pop(2)))
            case "GLOBAL":
                stack.append(self._name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._name(*self._pop(2)))
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                self._rare_step(opcode, argument)

    def _rare_step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case "LIST":
                self._close_mark().append(stack)
            case "DICT":
                self._close_mark().append({})
                self._update(stack)
            case "FROZENSET":
                self._reading.keys.check(stack)
                self._close_mark().append(frozenset(stack))
            case "ADDITEMS":
                self._reading.keys.check(stack)
                set.update(self._close_mark()[-1], stack)
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._close_mark()
            case "DUP":
                stack.append(stack[-1])
            case "NEWOBJ_EX":
                cls, args, keywords = self._pop(3)
                stack.append(self._call(cls, (args, keywords), is_call=False))
            case "INST" | "OBJ":
                cls = stack.pop(0) if argument is None else self._name(*argument.split(" ", 1))
                self._close_mark().append(self._call(cls, tuple(stack), is_call=False))
            case _:
                raise CheckpointError(
                    f"its pickle refers to something outside the file (opcode {opcode})"
                )

    def _pop(self, count: int) -> tuple[Any, ...]:
        if len(self._stack) < count:
            raise damaged("its pickle uses a value that it never gave")
        values = tuple(self._stack[-count:])
        del self._stack[-count:]
        return values

    def _close_mark(self) -> list[Any]:
        self._stack = self._outer_stacks.pop()
        return self._stack

    def _remember(self, index: int) -> None:
        if not 0 <= index < 2**32:
            raise damaged("its pickle has a memo index out of range")
        value = self._memo[index] = self._stack[-1]
        if type(value) is Record:
            self._memo_indices[value] = index

    def _name(self, module: Any, name: Any) -> Global:
        if type(module) is not str or type(name) is not str:
            raise damaged("a class name in its pickle is not text")
        if len(module) + len(name) > MAX_NAME_LENGTH:
            raise damaged(f"a class name is over {MAX_NAME_LENGTH:,} characters long")
        full_name = sys.intern(f"{_PYTHON2_MODULES.get(module, module)}.{name}")
        self._reading.names.add(full_name)
        return Global(full_name)

    def _call(self, function: Any, args: Any, *, is_call: bool) -> Any:
        if type(args) is not tuple:
            raise damaged("the arguments of a call in its pickle are not a tuple")
        if type(function) is not Global:
            return Record("operator.call", (function, args), is_call=True)
        if function.name in self._calls:
            # A pickle can pass one long list to any number of calls.
            lengths = (len(arg) for arg in args if isinstance(arg, list | tuple | dict))
            self._reading.values.spend(len(args) + sum(lengths), "its pickle")
            result = self._calls[function.name](self._reading, args)
            if result is not NotImplemented:
                if function.name in ("collections.defaultdict", "torch.Size") and result != ():
                    self._reading.originals[id(result)] = result, Record(function.name, args)
                return result
        return Record(function.name, args, is_call=is_call)

    def _extend(self, items: Iterable[Any]) -> None:
        target = self._stack[-1]
        if type(target) is Record:
            if target.items is None:
                target.items = []
            target = target.items
        list.extend(target, items)

    def _update(self, keys_and_values: list[Any] | tuple[Any, ...]) -> None:
        target = self._stack[-1]
        if type(target) is Record:
            if target.entries is None:
                target.entries = {}
            target = target.entries
        if not isinstance(target, dict):
            raise damaged("its pickle sets an item of something that is not a dict")
        keys = keys_and_values[::2]
        self._reading.keys.check(keys)
        for key, value in zip(keys, keys_and_values[1::2], strict=True):
            target[key] = value

    def _set_state(self, target: Any, state: Any) -> Any:
        if type(target) is Tensor:
            torch_names.set_tensor_state(target, state)
        elif type(target) is Record:
            target.state = state
            return self._finish(target)
        elif type(target) is OrderedDict:  # A state dict's is `_metadata`, version numbers.
            self._reading.originals[id(target)] = target, Record("OrderedDict", state=state)
        else:
            raise damaged(f"its pickle sets the state of a {type(target).__name__}")
        return target

    def _finish(self, record: Record) -> Any:
        """Replace a record, such as a NumPy array's, by what its state shows it to be."""
        if record.name in omegaconf.CONTAINERS:
            self._reading.configs.append(record)
        if record.name not in _FINISHERS:
            return record
        value = _FINISHERS[record.name](self._reading, record)
        if value is NotImplemented:
            return record
        if record in self._memo_indices:
            self._memo[self._memo_indices.pop(record)] = value
        return value
