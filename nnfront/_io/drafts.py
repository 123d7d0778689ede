"""Writing a file whole or not at all, through a hidden draft beside it."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .claims import Claim, subject_of

_SUBJECT = "file"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Listing a crowded folder on every save would make filling it take quadratic time.
_NAMES_LISTED_PER_SAVE = 1000
_saves_until_listing: dict[Path, int] = {}


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of ``path`` only once it is whole."""
    target, problem = Path(path).resolve(), f"Cannot save to {os.fspath(path)!r}"
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{problem}: its folder does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"{problem}: it is a folder. Name a file in it.")
    if target.exists() and not target.is_file():
        raise OSError(f"{problem}: it is a device or a pipe. Name an ordinary file.")
    # Replacing a file needs no right to write to it, so this has to be asked.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    try:
        with _drafting(target) as draft:
            yield draft
    except OSError as error:
        # Users know their own path, and not the draft's.
        is_the_drafts = ".saving-" in str(error.filename) or error.errno in _NO_ROOM
        if not is_the_drafts:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    _clear_abandoned(target.parent)
    with Claim.make(target.parent, _SUBJECT) as claim:
        try:
            folder = _folder_of(claim)
            # On Windows, a file would keep the access list of a private folder when it leaves.
            folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
            draft, fresh = folder / "draft", folder / "fresh"
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            # safetensors makes its files private, so take the mode that a plain write would give.
            fresh.touch()
            shutil.copymode(target if target.exists() else fresh, draft)
            draft.replace(target)
        finally:
            _clear(claim)


def _folder_of(claim: Claim) -> Path:
    return Path(claim.path).with_suffix("")


def _clear(claim: Claim) -> None:
    """What cannot be removed now keeps its claim, for a later save."""
    shutil.rmtree(_folder_of(claim), ignore_errors=True)
    if not _folder_of(claim).exists():
        claim.withdraw()


def _clear_abandoned(folder: Path) -> None:
    if waiting := _saves_until_listing.pop(folder, 0):
        _saves_until_listing[folder] = waiting - 1
        return
    with suppress(OSError):  # One may be allowed to write to a folder, and not to list it.
        names = os.listdir(folder)
        if len(names) >= _NAMES_LISTED_PER_SAVE:
            _saves_until_listing[folder] = len(names) // _NAMES_LISTED_PER_SAVE
        for name in names:
            if subject_of(name) == _SUBJECT:
                with Claim(folder / name) as claim:
                    if claim.take_over():
                        _clear(claim)
