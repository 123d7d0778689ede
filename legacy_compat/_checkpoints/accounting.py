"""Names whatever a file stores and a result lacks, so that no weight is lost without a word."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .errors import listed, printable
from .limits import value_allowance
from .reading import LUA_SCRATCH, Checkpoint
from .records import Record
from .searching import tensors_under
from .sparse import SavedSparse
from .storage import Storage
from .tensors import Tensor

_IN_CONTENT = "what is neither a weight nor plain data"
_ORPHANED = "what nothing in the file refers to"


def left_out(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """The places of the storages that have not been read, by the reason for that."""
    unread = {storage for storage in checkpoint.storages if storage.nbytes and not storage.was_read}
    places: dict[str, list[str]] = defaultdict(list)
    values, seen = value_allowance(4 * checkpoint.file_size), set[int]()
    for reason, root in [(_IN_CONTENT, checkpoint.content), *checkpoint.aside]:
        for place, node in tensors_under([("", root)], values, seen) if unread else ():
            for storage in unread.intersection(_storages_of(node)):
                unread.remove(storage)
                places[reason].append(place)
    if unread:
        places[_ORPHANED] = [f"{x.nbytes:,} bytes" for x in checkpoint.storages if x in unread]
    return places


def _storages_of(node: Any) -> Iterator[Storage]:
    parts = [node]
    if type(node) is SavedSparse:
        parts = [node.values, *node.indices]
    elif type(node) is Record:
        parts = list(node.attributes.values())
    return (part.storage for part in parts if type(part) is Tensor)


def notes(checkpoint: Checkpoint, *, but: tuple[str, ...] = ()) -> list[str]:
    """A line for each reason. To be called once the result has been read."""
    lines = []
    for reason, places in left_out(checkpoint).items():
        if reason not in but:
            count = "1 tensor" if len(places) == 1 else f"{len(places):,} tensors"
            lines.append(f"{count}, {reason}: {listed(places)}")
    return lines + checkpoint.unread


def warn_of_losses(checkpoint: Checkpoint) -> None:
    """For ``load``, which builds all of the content but hooks, and those raise where they ran."""
    if lines := notes(checkpoint, but=(_IN_CONTENT, LUA_SCRATCH)):
        warnings.warn(printable(f"Left out of the result: {'; '.join(lines)}", 2000), stacklevel=3)
