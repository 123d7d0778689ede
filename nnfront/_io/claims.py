"""Claims: hidden files that mark unfinished work as ours, and tell whether its writer is alive.

A save makes a claim before it writes anything else, and removes it last. It keeps the file locked,
and the system lets go of the lock when the process dies. Once locked, the file holds the host's
name, since some file systems keep their locks to one host.
"""

from __future__ import annotations

import os
import re
import secrets
import socket
import sys
import time
from contextlib import suppress
from typing import IO, Any, Self

if sys.platform == "win32":
    import msvcrt

    def _lock(file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:

    def _lock(file: IO[bytes]) -> None:
        import fcntl  # Not every build of Python has it.

        # Unlike lockf, this also keeps out the other threads of this process.
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


_NAME = re.compile(r"\.saving-(\w+)-[0-9a-f]{16}\.claim")
# Where no lock can tell, a writer counts as dead after this long.
_LONGEST_SAVE_SECONDS = 24 * 3600


def subject_of(name: str) -> str | None:
    """What the file of this name claims, or None if it is no claim."""
    match = _NAME.fullmatch(name)
    return match[1] if match else None


class Claim:
    """A mark on disk that a save is writing. If let go and not withdrawn, it is abandoned."""

    def __init__(self, path: Any) -> None:
        self.path = path
        self._is_local = "://" not in os.fspath(path)
        self._file: IO[bytes] | None = None

    @classmethod
    def make(cls, folder: Any, subject: str) -> Self:
        claim = cls(folder / f".saving-{subject}-{secrets.token_hex(8)}.claim")
        claim.path.write_bytes(b"")
        with suppress(OSError, ImportError):
            if claim._is_local:
                claim._open_and_lock().write(socket.gethostname().encode())
        return claim

    def take_over(self, *, if_in_doubt: bool = False) -> bool:
        """Whether the writer is dead, and what it left is ours to clear."""
        try:
            is_dead = self._is_dead()
            if is_dead is None:
                is_dead = if_in_doubt or self._age() > _LONGEST_SAVE_SECONDS
        except FileNotFoundError:
            return False
        # Its writer, or another save, may have withdrawn it before we got the lock.
        return is_dead and bool(self.path.exists())

    def withdraw(self) -> None:
        if sys.platform == "win32":  # There, an open file cannot be removed.
            self._close()
        with suppress(FileNotFoundError, PermissionError):
            self.path.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def _is_dead(self) -> bool | None:
        """None where a lock cannot tell."""
        if not self._is_local:
            return None
        try:
            host = self._open_and_lock().read()
        except (OSError, ImportError) as error:
            is_held = isinstance(error, (BlockingIOError, PermissionError))
            return False if is_held and self._file is not None else None
        return True if host == socket.gethostname().encode() else None

    def _age(self) -> float:
        written: float = os.path.getmtime(self.path) if self._is_local else self.path.stat().mtime
        return time.time() - written if written else 0  # Some stores give no time.

    def _open_and_lock(self) -> IO[bytes]:
        self._file = open(self.path, "r+b", buffering=0)  # noqa: SIM115
        _lock(self._file)
        return self._file

    def _close(self) -> None:
        if self._file is not None:
            self._file.close()
