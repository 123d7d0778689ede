"""The members of a zip file that torch wrote, read where they lie."""

import zipfile
import zlib
from typing import Protocol

from ..errors import CheckpointError, damaged, listed, truncated
from ..reading import Reading
from ..source import Source
from ..storage import Storage

DISTRIBUTED_ADVICE = (
    "Join its folder with "
    "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER OUT.pt`."
)
_LOCAL_HEADER = "<4s22xHH"
_END_SIGNATURE, _END_BYTES = b"PK\x05\x06", 22


class Archive(Protocol):
    """The members of a checkpoint, zipped or not."""

    @property
    def names(self) -> list[str]: ...
    def __contains__(self, name: str) -> bool: ...
    def read(self, name: str) -> bytes: ...
    def storage(self, name: str) -> Storage: ...


class ZipArchive:
    """Members are named without the one folder that holds them all."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading = source, reading
        try:
            self._zip = zipfile.ZipFile(source.as_file(reading.values))
        except zipfile.BadZipFile as error:
            raise truncated("the directory that ends a zip file is missing or damaged") from error
        self.full_names = self._zip.namelist()
        self._require_one_archive()
        folders = sorted({name.rpartition("/")[0] for name in self.full_names if _is_main(name)})
        if len(folders) > 1 and folders[0]:
            raise CheckpointError(
                f"this zip archive holds several checkpoints: {listed(folders)}. Unpack it first."
            )
        folder = folders[0] if folders else ""
        prefix = folder and f"{folder}/"
        self._members = {
            member.filename.removeprefix(prefix): member
            for member in self._zip.infolist()
            if member.filename.startswith(prefix)
        }
        self._is_big_endian = False
        if "byteorder" in self:
            self._is_big_endian = self.read("byteorder") == b"big"

    def _require_one_archive(self) -> None:
        """A zip file is read from its end, so of several in a row the last would pass for all."""
        first = min((member.header_offset for member in self._zip.infolist()), default=0)
        tail = self._bytes_before(self._source.size)
        after = tail[tail.rfind(_END_SIGNATURE) + _END_BYTES + len(self._zip.comment) :]
        if _END_SIGNATURE in self._bytes_before(first) or after.startswith(b"\x80"):
            raise CheckpointError(
                "this file holds several archives in a row. If it came from several calls of "
                "torch.save on one open file, save each object to a file of its own. If it is a "
                f".distcp file, it is a shard of a distributed checkpoint. {DISTRIBUTED_ADVICE}"
            )

    def _bytes_before(self, end: int) -> bytes:
        """As many as the last record of an archive can take."""
        size = min(max(end, 0), 2**16 + _END_BYTES)
        return self._source.part(max(end, 0) - size, size).read(size)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def read(self, name: str) -> bytes:
        storage = self.storage(name)
        return storage.read(0, storage.nbytes).tobytes()

    def storage(self, name: str) -> Storage:
        if name not in self._members:
            raise damaged(f"its zip archive lacks {name}")
        member = self._members[name]
        # Members can overlap, so even those that are not compressed may outgrow the file.
        self._reading.bytes.spend(member.file_size, "its zip archive")
        if member.flag_bits & 1:
            raise CheckpointError("its zip archive is encrypted. Unpack it first.")
        if member.compress_type == zipfile.ZIP_STORED:
            # torch.serialization.set_crc32_options(False) leaves the checksum zero.
            data, checksum = self._locate(member), member.CRC or None
        else:
            data, checksum = self._inflate(member), None
        return Storage(data.size, data, checksum, self._is_big_endian)

    def _locate(self, member: zipfile.ZipInfo) -> Source:
        source = self._source
        source.position = member.header_offset
        signature, name_length, extra_length = source.unpack(_LOCAL_HEADER)
        if signature != b"PK\x03\x04":
            raise damaged(f"{member.filename} is not where its zip archive says")
        return source.part(source.position + name_length + extra_length, member.file_size)

    def _inflate(self, member: zipfile.ZipInfo) -> Source:
        if member.compress_type != zipfile.ZIP_DEFLATED:
            raise CheckpointError(
                f"{member.filename} is compressed by a method other than deflate, "
                "which torch neither writes nor reads"
            )
        try:
            with self._zip.open(member) as stream:
                return self._reading.scratch.store(stream)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise damaged(f"{member.filename} cannot be unpacked ({error})") from error


def _is_main(name: str) -> bool:
    return name.count("/") <= 1 and name.rpartition("/")[2] in ("data.pkl", "model.json")
