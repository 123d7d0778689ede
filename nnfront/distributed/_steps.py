"""Which folders are our steps, and removing them without touching anything else.

A name proves nothing: the user, or another program, may have a ``step_3`` too. A step is ours if
it has our manifest, or if one of our saves has claimed it. Paths are Orbax's.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from .._io.claims import Claim, subject_of

VERSION_KEY = "nnfront.version"
# Orbax writes a folder under this suffix and renames it. In a bucket it writes in place.
_DRAFT = ".orbax-checkpoint-tmp"
_STEP = re.compile(rf"(step_(?:0|[1-9][0-9]*))(?:{re.escape(_DRAFT)})?")
# In the order of removal: without its manifest, a step no longer passes for complete.
_CONTENTS = (
    *("manifest/metadata", "manifest", f"manifest{_DRAFT}", "arrays", f"arrays{_DRAFT}"),
    *("commit_success.txt", "_CHECKPOINT_METADATA"),
)


def has_manifest(path: Any) -> bool:
    return bool((path / "manifest" / "metadata").exists())


def is_ours(path: Any) -> bool:
    if os.path.islink(path):
        return False
    for item in ("manifest", f"manifest{_DRAFT}"):
        with suppress(OSError, ValueError):
            manifest = json.loads((path / item / "metadata").read_text())
            return isinstance(manifest, dict) and VERSION_KEY in manifest
    return False


class Steps:
    """The steps in one folder. ``is_committed(path)`` tells whether Orbax has finished one."""

    def __init__(self, folder: Any, is_committed: Callable[[Any], bool]) -> None:
        self._folder, self._is_committed = folder, is_committed

    def begin(self, name: str) -> Claim:
        """Clear what killed saves left, and claim the step ``name`` if it is free."""
        # A writer claims its step before making it, so list the steps before the claims.
        found = [(path, _STEP.fullmatch(path.name)) for path in self._folder.iterdir()]
        busy = self._clear_claimed(name)
        for path, match in found:
            if match and match[1] not in busy and not self._is_complete(path) and is_ours(path):
                _remove(path)
        # Checked before the claim, which would mark another program's folder as ours, and again
        # after it, in case another save began in between.
        self._require_free(name)
        claim = Claim.make(self._folder, name)
        try:
            self._require_free(name, claim)
        except BaseException:
            with claim:
                claim.withdraw()
            raise
        return claim

    def drop(self, path: Any) -> None:
        """Remove a complete step. If this is cut short, a later save finishes it."""
        with Claim.make(self._folder, path.name) as claim:
            _remove(path)
            claim.withdraw()

    def _claims(self) -> list[tuple[str, Any]]:
        """The name of each claimed step, and the path of the claim."""
        subjects = ((subject_of(path.name) or "", path) for path in self._folder.iterdir())
        return [(name, path) for name, path in subjects if _STEP.fullmatch(name)]

    def _clear_claimed(self, wanted: str) -> set[str]:
        """Returns the names of the steps that other saves are writing."""
        with ExitStack() as held:
            claims = [(name, held.enter_context(Claim(path))) for name, path in self._claims()]
            # Without locks, a restarted run must still be able to repeat the step that it died in.
            busy = {
                name for name, claim in claims if not claim.take_over(if_in_doubt=name == wanted)
            }
            for name, claim in claims:
                if name not in busy:
                    for path in self._places(name):
                        if path.exists() and not self._is_complete(path):
                            _remove(path)
                    claim.withdraw()
        return busy

    def _require_free(self, wanted: str, own: Claim | None = None) -> None:
        own_name = None if own is None else own.path.name
        if any(name == wanted and path.name != own_name for name, path in self._claims()):
            raise FileExistsError(
                f"Cannot save {self._folder / wanted}: another save is writing it. Give each run "
                "its own folder."
            )
        for path in self._places(wanted):
            if path.exists():  # Orbax would delete it.
                raise ValueError(
                    f"Cannot save {wanted}: {path} already exists, and is not an unfinished save "
                    "of nnfront's. Move it away, or use another folder."
                )

    def _places(self, name: str) -> list[Any]:
        return [self._folder / name, self._folder / f"{name}{_DRAFT}"]

    def _is_complete(self, path: Any) -> bool:
        return not path.name.endswith(_DRAFT) and self._is_committed(path) and has_manifest(path)


def _remove(step: Any) -> None:
    """Files that the user has put into a step stay."""
    if os.path.islink(step):
        return
    if step.name.endswith(_DRAFT):
        step.rmtree()
        return
    for name in _CONTENTS:
        path = step / name
        if path.is_dir() and not os.path.islink(path):
            path.rmtree()
        elif path.exists():
            path.unlink()
    # In a bucket, a folder may vanish with its last file.
    if step.exists() and not any(step.iterdir()):
        step.rmdir()
