"""Saving and resuming a run, with every process writing and reading its own shards."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.random import get_rng_state, set_rng_state
from .._io.saving import join_structure
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from . import _entries, _storage
from ._agreement import differing
from ._steps import VERSION_KEY
from ._storage import Folder, Wanted

FORMAT_VERSION = 1
_STREAM = "the random stream"


class _SavedArray(NamedTuple):
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _SavedEntry(NamedTuple):
    in_place: bool
    structure: dict[str, str]
    arrays: dict[str, _SavedArray]


def latest_step(folder: Folder) -> int | None:
    """Return the step of the last complete checkpoint in ``folder``, or None if there is none."""
    return max(_storage.complete_steps(folder), default=None)


def save(folder: Folder, step: int, state: Mapping[str, Any], *, keep: int | None = None) -> None:
    """Add a checkpoint of a run, with the random stream, to a folder. Every process calls it.

    Each process writes its own shards. The checkpoint appears whole or not at all, and nothing but
    checkpoints in the folder is touched.

    Args:
        folder: The run's folder, which all processes must see.
        step: The checkpoint's number, which must be later than any in the folder.
        state: What to save, by name, as in ``{"model": model, "epoch": 3}``. An entry is a module,
            an optimizer, another object with ``state_dict`` and ``load_state_dict``, a parameter or
            buffer, or plain values such as ``nn.save`` takes.
        keep: Once the new checkpoint is complete, all but this many of the latest are deleted. By
            default all are kept.
    """
    step = _count("save", "step", step, minimum=0)
    keep = None if keep is None else _count("save", "keep", keep, minimum=1)
    _check_call("save", state)
    latest, stream = latest_step(folder), np.asarray(get_rng_state())
    # Only one process's copy of these is written.
    unshared = {
        "the step": repr((step, keep)).encode(),
        "the folder's contents": repr(latest).encode(),
        _STREAM: stream.tobytes(),
    }
    arrays: list[Any] = []
    entries = {}
    for name, value in state.items():
        own, structure = _entries.split(name, value)
        unshared[f"the entry {name!r}"] = repr(structure).encode()
        described = {}
        for path, array in own.items():
            array = _storable(path, array)
            if isinstance(array, np.ndarray) and jax.process_count() > 1:
                unshared[repr(path)] = array.tobytes()
            described[path] = _SavedArray(len(arrays), array.shape, array.dtype.name)._asdict()
            arrays.append(array)
        in_place = _entries.loads_in_place(value)
        entries[name] = {"in_place": in_place, "structure": structure, "arrays": described}
    _require_agreement(f"Cannot save to {os.fspath(folder)!r}", unshared)
    if latest is not None and step <= latest:
        raise FileExistsError(
            f"Cannot save step {step}: {os.fspath(folder)!r} already has step {latest}. Resume "
            "from that with nn.distributed.load, or use another folder."
        )
    manifest = {VERSION_KEY: FORMAT_VERSION, "random": stream.tolist(), "entries": entries}
    _storage.write(folder, step, manifest, arrays, keep)


def load(folder: Folder, state: Mapping[str, Any], *, step: int | None = None) -> dict[str, Any]:
    """Resume a run from a checkpoint that ``nn.distributed.save`` wrote. Every process calls it.

    It loads modules and optimizers in place, onto the devices that they are on now, and sets the
    random stream. If anything does not fit, nothing changes.

    It returns a dict of the entries that are plain values. Their arrays come in NumPy, except where
    ``state`` has an array at the same place, whose sharding they then take.

    Args:
        folder: The folder that was given to ``save``.
        state: The objects to load into, under the names that they were saved with. Give None for
            one that is not wanted.
        step: The number of the checkpoint. By default it is the last.
    """
    _check_call("load", state)
    step = _chosen_step(folder, step)
    problem = f"Cannot load step {step} of {os.fspath(folder)!r}"
    stream, entries = _read_manifest(folder, step, problem)
    entries = {
        name: entry
        for name, entry in entries.items()
        if not (entry.in_place and name in state and state[name] is None)
    }
    arrays = _storage.read_arrays(folder, step, _plan(entries, state, problem))
    values: dict[str, Any] = {}
    for entry in entries.values():
        own = {path: arrays[saved.number] for path, saved in entry.arrays.items()}
        values |= join_structure(own, entry.structure)
    targets = {name: state[name] for name, entry in entries.items() if entry.in_place}
    with HeldInterrupts():
        _entries.load_all(targets, values)
        set_rng_state(stream)
    return {name: value for name, value in values.items() if name not in targets}


def _plan(
    entries: Mapping[str, _SavedEntry], state: Mapping[str, Any], problem: str
) -> dict[int, Wanted]:
    """The arrays to read and where to put them, unless the entries do not fit ``state``."""
    problems = [
        f"it has no entry {name!r}"
        for name, value in state.items()
        if name not in entries and value is not None
    ]
    wanted = {}
    for name, entry in entries.items():
        value = state.get(name)
        if entry.in_place != _entries.loads_in_place(value):
            problems.append(
                f"{name!r} needs an object to load into, or None to leave it out"
                if entry.in_place
                else f"{name!r} holds plain values, not a {type(value).__name__}"
            )
            continue
        present = _entries.destinations(name, value)
        shapes = {path: saved.shape for path, saved in entry.arrays.items()}
        problems += _entries.mismatches(value, present, shapes)
        for path, (number, shape, dtype) in entry.arrays.items():
            fits = path in present and np.shape(present[path]) == shape
            sharding = _entries.sharding_of(present[path]) if fits else None
            wanted[number] = Wanted(shape, dtype, sharding)
    if problems:
        raise ValueError("\n\t".join([f"{problem}; nothing changed.", *problems]))
    return wanted


def _read_manifest(folder: Folder, step: int, problem: str) -> tuple[Any, dict[str, _SavedEntry]]:
    try:
        manifest = _storage.read_manifest(folder, step)
        version = manifest[VERSION_KEY]
        if version == FORMAT_VERSION:
            entries = {name: _parse_entry(entry) for name, entry in manifest["entries"].items()}
            return np.array(manifest["random"], np.uint32).reshape(4), entries
    except (LookupError, TypeError, ValueError, AttributeError, FileNotFoundError) as error:
        raise ValueError(
            f"{problem}: it is damaged, or nn.distributed.save did not write it ({error!r})."
        ) from error
    raise ValueError(
        f"{problem}: it has format version {version!r}, and this nnfront reads version "
        f"{FORMAT_VERSION}. Upgrade nnfront."
    )


def _parse_entry(entry: Mapping[str, Any]) -> _SavedEntry:
    arrays = {
        path: _SavedArray(array["number"], tuple(array["shape"]), jnp.dtype(array["dtype"]))
        for path, array in entry["arrays"].items()
    }
    return _SavedEntry(entry["in_place"], entry["structure"], arrays)


def _chosen_step(folder: Folder, step: int | None) -> int:
    steps, problem = _storage.complete_steps(folder), f"Cannot load {os.fspath(folder)!r}"
    chosen = max(steps, default=None) if step is None else _count("load", "step", step, minimum=0)
    _require_agreement(problem, {"the step": repr((chosen, chosen in steps)).encode()})
    if not steps:
        raise FileNotFoundError(
            f"{problem}: it has no complete checkpoint. Pass the folder that was given to "
            "nn.distributed.save; nn.distributed.latest_step tells whether there is one."
        )
    if chosen is None or chosen not in steps:
        raise FileNotFoundError(f"{problem}: it has the steps {steps}, but not {step}.")
    return chosen


def _require_agreement(problem: str, contents: Mapping[str, bytes]) -> None:
    if names := differing(contents):
        seeding = " Give nn.manual_seed one seed, and draw alike." if _STREAM in names else ""
        raise ValueError(
            f"{problem}: the processes differ in {', '.join(names)}. They must see one folder, "
            f"and hold the same values, apart from the shards of global arrays.{seeding}"
        )


def _storable(path: str, array: Any) -> Any:
    """Orbax takes a JAX array only if all processes share it."""
    if isinstance(array, jax.Array) and _entries.sharding_of(array) is not None:
        return array
    local = np.asarray(array)
    if not (jnp.issubdtype(local.dtype, jnp.number) or local.dtype == bool):
        raise TypeError(f"Cannot save {path!r}: a checkpoint has no dtype {local.dtype}.")
    return local


def _count(where: str, name: str, value: Any, minimum: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(
            f"nn.distributed.{where}: {name} must be an int, but got {type(value).__name__}."
        ) from None
    if count < minimum:
        raise ValueError(f"nn.distributed.{where}: {name} must be {minimum} or more, not {count}.")
    return count


def _check_call(where: str, state: object) -> None:
    if not is_eager():
        raise RuntimeError(f"Call nn.distributed.{where} outside nn.jit and other transforms.")
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise TypeError(
            f"nn.distributed.{where} takes a dict by name, such as {{'model': model}}, but got "
            f"{type(state).__name__}."
        )
