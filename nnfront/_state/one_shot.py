"""Random generators and iterators, which a compiled function draws from only while it is traced."""

from __future__ import annotations

import io
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np


def _state_of(generator: Any) -> object:
    """Something that changes with each draw."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return repr(generator.get_state(legacy=False))


class OneShotSources:
    def __init__(self) -> None:
        self.iterators: list[str] = []
        self._generators: list[tuple[str, Callable[[], object], object]] = []

    def _watch(self, label: str, state: Callable[[], object]) -> None:
        self._generators.append((label, state, state()))

    def add_global_generators(self) -> None:
        self._watch("`random`", partial(_state_of, random))
        self._watch("`np.random`", partial(_state_of, np.random))
        if torch_state := getattr(sys.modules.get("torch"), "get_rng_state", None):
            self._watch("torch's generator", lambda: bytes(torch_state().numpy()))

    def add(self, value: object, label: str) -> None:
        generators = (np.random.Generator, np.random.RandomState, random.Random)
        if isinstance(value, generators) and not isinstance(value, random.SystemRandom):
            self._watch(label, partial(_state_of, value))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(label)

    def drawn_from(self) -> list[str]:
        return [label for label, state, before in self._generators if state() != before]
