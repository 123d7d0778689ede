"""The files of Lua Torch: binary with an 8-byte or a 4-byte ``long``, and ascii."""

import re
from typing import Any

import numpy as np

from ..dtypes import CLASS_DTYPES
from ..errors import CheckpointError, Damaged, Truncated, damaged
from ..limits import MAX_DIMENSIONS, MAX_NAME_LENGTH, Recursion, unwind
from ..lua.translation import translate
from ..reading import Checkpoint, Reading, decode_text
from ..records import Record
from ..source import Source
from ..storage import Storage
from ..tensors import Tensor

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _FUNCTION = range(7)
_SHARED_FUNCTIONS = (7, 8)
_MAX_BLANK_BYTES = 1024

_KINDS = ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")
_PREFIXES = {
    **{f"torch.{device}{kind}": CLASS_DTYPES[kind] for kind in _KINDS for device in ("", "Cuda")},
    "torch.Cuda": CLASS_DTYPES["Float"],
    "torch.Cl": CLASS_DTYPES["Float"],
}
_TENSORS = {f"{prefix}Tensor": dtype for prefix, dtype in _PREFIXES.items()}
_STORAGES = {f"{prefix}Storage": dtype for prefix, dtype in _PREFIXES.items()}

_ASCII_START = re.compile(rb"[0-8][ \t\r]{0,64}\n(?:[-0-9in]|$)")
_TOUCHED_BY_AN_EDITOR = re.compile(rb"[\r\n]|\s\Z")
_BINARY_START = re.compile(rb"[\x01-\x08]\0\0\0|\0{4}\Z")


def matches(head: bytes) -> bool:
    return bool(_BINARY_START.match(head) or _ASCII_START.match(head))


def read(source: Source, reading: Reading) -> Checkpoint:
    if not _BINARY_START.match(source.peek(4)):
        return Checkpoint(_read_ascii(source, reading), "Torch7 ascii", "Lua Torch")
    # Nothing says how long a `long` is, but with the wrong size the file soon stops making sense.
    failures = []
    for long_code, label in (("q", "Torch7 binary"), ("i", "Torch7 binary, 4-byte long")):
        fields = _Binary(source.part(0, source.size), long_code)
        try:
            return Checkpoint(_Parser(fields, reading).parse(), label, "Lua Torch")
        except CheckpointError as error:
            failures.append(((fields.objects_read, isinstance(error, Truncated)), error))
    raise max(failures, key=lambda failure: failure[0])[1]


def _read_ascii(source: Source, reading: Reading) -> Any:
    try:
        return _Parser(_Ascii(source), reading).parse()
    except (ValueError, OverflowError) as error:
        if isinstance(error, CheckpointError) and not isinstance(error, Damaged):
            raise
        before, line = source.part(0, max(source.position - 1, 0)), 1
        while before.left:
            line += before.read(min(before.left, 2**20)).count(b"\n")
        cause = error if isinstance(error, Damaged) else damaged("a number is due, but not there")
        raise Damaged(
            f"{cause}, in line {line:,}. If the file was edited: each string must keep the length "
            "that the line before it gives."
        ) from error


class _Binary:
    def __init__(self, source: Source, long_code: str = "q") -> None:
        self.source, self._long_code = source, long_code
        self.objects_read = 0

    def integer(self) -> int:
        return int(self.source.unpack("<i")[0])

    def double(self) -> float:
        return float(self.source.unpack("<d")[0])

    def longs(self, count: int) -> tuple[int, ...]:
        return self.source.unpack(f"<{count}{self._long_code}")

    def string(self) -> bytes:
        return self.source.read(self.integer())

    def vector(self, count: int, dtype: np.dtype[Any]) -> Tensor:
        if dtype == np.int64 and self._long_code == "i":
            return Tensor.holding(np.frombuffer(self.source.read(4 * count), "<i4").astype(dtype))
        data = self.source.take(count * dtype.itemsize)
        return Tensor.stored_in(data, dtype)

    def finish(self) -> None:
        if self.source.left:
            raise damaged(f"{self.source.left:,} bytes follow the end of its Torch7 object")


class _Ascii(_Binary):
    # Whether its lines have gained spaces or carriage returns since Torch wrote them.
    _is_edited = False

    def integer(self) -> int:
        line = self._line()
        self._is_edited |= line[-2:].isspace()
        return int(line)

    def string(self) -> bytes:
        return self.source.read(self._unchanged(self.integer()))

    def double(self) -> float:
        return float(self._line())

    def longs(self, count: int) -> tuple[int, ...]:
        return tuple(self._numbers(count, np.dtype(np.int64)).tolist())

    def vector(self, count: int, dtype: np.dtype[Any]) -> Tensor:
        if dtype.itemsize == 1:  # Bytes are written raw.
            return super().vector(self._unchanged(count), dtype)
        return Tensor.holding(self._numbers(count, dtype))

    def finish(self) -> None:
        if self.source.left > _MAX_BLANK_BYTES or self.source.peek(_MAX_BLANK_BYTES).strip():
            super().finish()

    def _line(self) -> bytes:
        # Raw bytes are followed by the end of their line.
        line = self.source.readline()
        return self.source.readline() if line.isspace() else line

    def _unchanged(self, count: int) -> int:
        """Refuse the next raw bytes if an editor may have changed them along with the lines."""
        if self._is_edited and _TOUCHED_BY_AN_EDITOR.search(self.source.peek(max(count, 0))):
            raise CheckpointError(
                "this ascii Torch7 file was saved again with Windows line endings or trailing "
                f"spaces, which may have changed the {count:,} raw bytes from byte "
                f"{self.source.position:,} on. Use the original, or try `dos2unix` on a copy."
            )
        return count

    def _numbers(self, count: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        numbers = np.fromstring(self._line().strip() if count else b"", dtype, sep=" ")
        if len(numbers) != count:
            raise damaged(f"a line holds {len(numbers):,} numbers, not {count:,}")
        return numbers


class _Parser:
    def __init__(self, fields: _Binary, reading: Reading) -> None:
        self._fields, self._reading = fields, reading
        self._shared: dict[int, Any] = {}
        self._tables: list[dict[Any, Any]] = []
        self._records: list[Record] = []
        self._tables_as_keys: dict[int, Record] = {}
        self._storages: list[Storage] = []

    def parse(self) -> Any:
        content = unwind(self._value())
        self._fields.finish()
        content = self._with_lists(content)
        self._reading.storages += self._storages
        translate(self._records, self._reading)
        return content

    def _value(self) -> Recursion[Any]:
        fields = self._fields
        self._reading.values.spend(1, "its Torch7 object")
        tag = fields.integer()
        if tag == _NIL:
            return None
        if tag == _NUMBER:
            number = fields.double()
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if tag == _STRING:
            return decode_text(fields.string())
        if tag == _BOOLEAN:
            return fields.integer() == 1
        if tag == _FUNCTION:
            return (yield from self._function(self._record("function")))
        if tag not in (_TABLE, _OBJECT, *_SHARED_FUNCTIONS):
            raise damaged(f"{tag} at byte {fields.source.position:,} is not a Torch7 type")
        index = fields.integer()
        if index in self._shared:
            return self._shared[index]
        if tag == _TABLE:
            return (yield from self._table(index, fields.integer()))
        if tag == _OBJECT:
            self._shared[index] = yield from self._object(index)
        else:
            self._shared[index] = self._record("function")
            yield from self._function(self._shared[index])
        return self._shared[index]

    def _record(self, name: str) -> Record:
        self._records.append(Record(name))
        return self._records[-1]

    def _function(self, record: Record) -> Recursion[Record]:
        record.state = {"bytecode": self._fields.string()}
        record.state["upvalues"] = yield self._value()
        self._tables.append(record.state)
        return record

    def _new_table(self, index: int, count: int) -> dict[Any, Any]:
        if count < 0:
            raise damaged("a table has a negative length")
        self._tables.append({})
        self._shared[index] = self._tables[-1]
        return self._tables[-1]

    def _table(self, index: int, count: int) -> Recursion[dict[Any, Any]]:
        table = self._new_table(index, count)
        for _ in range(count):
            key = yield self._value()
            if isinstance(key, dict):
                key = self._as_key(key)
            table[key] = yield self._value()
        return table

    def _as_key(self, table: dict[Any, Any]) -> Record:
        """A table that is a key needs a wrapper, since a dict has no hash."""
        if id(table) not in self._tables_as_keys:
            self._tables_as_keys[id(table)] = self._record("table")
            self._records[-1].args = (table,)
        return self._tables_as_keys[id(table)]

    def _object(self, index: int) -> Recursion[Any]:
        fields = self._fields
        name = decode_text(fields.string())
        version = "V 0"
        if name.startswith("V "):  # The earliest files have no version.
            version, name = name, decode_text(fields.string())
        if len(name) > MAX_NAME_LENGTH:
            raise damaged(f"a class name is over {MAX_NAME_LENGTH:,} characters long")
        fields.objects_read += 1
        if name in _TENSORS:
            return (yield from self._tensor(_TENSORS[name]))
        if name in _STORAGES:
            vector = fields.vector(fields.longs(1)[0], _STORAGES[name])
            self._storages.append(vector.storage)
            return vector
        if name == "tds.Hash":
            return (yield from self._table(index, fields.longs(1)[0]))
        if name == "tds.Vec":
            (count,) = fields.longs(1)
            table = self._new_table(index, count)
            for position in range(1, count + 1):
                table[position] = yield self._value()
            return table
        record = self._shared[index] = self._record(name)
        if name == "nn.DataParallelTable" and version not in ("V 0", "V 1"):
            yield self._value()  # The numbers of its GPUs.
        record.state = yield self._value()
        return record

    def _tensor(self, dtype: np.dtype[Any]) -> Recursion[Tensor]:
        rank = self._fields.integer()
        if not 0 <= rank <= MAX_DIMENSIONS:
            raise damaged(f"a tensor has {rank:,} dimensions")
        shape, strides = self._fields.longs(rank), self._fields.longs(rank)
        (offset,) = self._fields.longs(1)
        storage = yield self._value()
        if rank == 0:
            return Tensor.empty(dtype)
        if type(storage) is not Tensor or storage.dtype != dtype:
            raise damaged(f"a {dtype} tensor has no storage of that type")
        return storage.view(offset - 1, shape, strides)

    def _with_lists(self, content: Any) -> Any:
        """Turn sequences into lists. That has to wait: a table can hold itself."""
        lists: dict[int, list[Any]] = {
            id(table): []
            for table in self._tables
            if all(position in table for position in range(1, len(table) + 1))
        }

        def final(value: Any) -> Any:
            return lists.get(id(value), value)

        for table in self._tables:
            if id(table) in lists:
                lists[id(table)].extend(final(table[key]) for key in range(1, len(table) + 1))
            else:
                table.update({key: final(value) for key, value in table.items()})
        for record in self._records:
            record.args = tuple(map(final, record.args))
            if record.state:  # An object with no fields keeps its empty dict.
                record.state = final(record.state)
        return final(content)
