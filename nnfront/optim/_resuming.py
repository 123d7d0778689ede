"""What an optimizer's schedulers need to know between its loading and their next step."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._entries import Entries


@dataclass
class Resume:
    # Whether the loaded state is from the middle of a schedule that no scheduler has taken up.
    awaits_scheduler: bool
    # The groups' settings before and after the schedulers that were made since set their first.
    loaded: list[dict[str, Any]] | None = None
    started: Sequence[dict[str, Any]] = ()

    def undo_start(self, groups: Sequence[Entries]) -> None:
        """Puts the loaded settings back, but for any that the user has assigned since."""
        for group, loaded, started in zip(groups, self.loaded or (), self.started, strict=False):
            names = [x for x in loaded if x in group and _is_same(group[x], started.get(x))]
            group.restore({name: loaded[name] for name in names})


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, (float, tuple)) and one == other)


# By the first group, which a wrapper shares with the optimizer inside it.
resumes: weakref.WeakKeyDictionary[Entries, Resume] = weakref.WeakKeyDictionary()
