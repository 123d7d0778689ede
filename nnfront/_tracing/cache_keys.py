"""The keys that keep JAX's cached traces apart while ``nn.jit`` traces.

A trace must not find what an earlier one cached of the user's code, or it would miss the guards.
But JAX keeps the entries of an old key, some megabytes for each trace. So keys under which only
libraries' own functions were cached go on to the next trace.
"""

from __future__ import annotations

# At most one list of keys. A trace takes it out, so no two threads have it at once.
_spare: list[list[object]] = []


class CacheKeys:
    """The keys of one trace. Each that it asks for differs from those before."""

    def __init__(self) -> None:
        self._keys: list[object] = []
        self._used = 0
        # Whether JAX may have cached code of the user's under one of them.
        self.has_users_code = False

    def take_spare(self) -> None:
        try:
            self._keys = _spare.pop()
        except IndexError:
            self._keys = []

    def new(self) -> object:
        if self._used == len(self._keys):
            self._keys.append(object())
        self._used += 1
        return self._keys[self._used - 1]

    def hand_on(self) -> None:
        """For a trace that has ended, and was listened to throughout."""
        if not self.has_users_code:
            _spare[:] = [self._keys]
        self._keys, self._used = [], 0
