"""A folder of checkpoints, kept by Orbax. Each is a JSON manifest and arrays by number."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from ._agreement import failing_together
from ._steps import Steps, has_manifest, is_ours

Folder = str | os.PathLike[str]


class Wanted(NamedTuple):
    """An array to read: into its shards or, with no sharding, whole into NumPy."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sharding: jax.sharding.Sharding | None


def _orbax() -> Any:
    try:
        import orbax.checkpoint
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "nn.distributed keeps checkpoints with Orbax. In your clone of nnfront, run "
            'pip install ".[orbax]".',
            name=error.name,
        ) from error
    return orbax.checkpoint


def _location(folder: Folder) -> str:
    if not isinstance(folder, (str, os.PathLike)):
        raise TypeError(
            f"nn.distributed takes the checkpoints' folder first, but got {type(folder).__name__}."
        )
    path = os.fspath(folder)
    return path if "://" in path else os.path.abspath(path)


def _names() -> Any:
    return _orbax().step.standard_name_format(step_prefix="step")


def complete_steps(folder: Folder) -> list[int]:
    """In order, without what other programs wrote. It does not wait for other processes."""
    steps = _names().find_all(_location(folder))
    return sorted(found.step for found in steps if has_manifest(found.path))


@contextmanager
def _manager(folder: Folder, **options: Any) -> Iterator[Any]:
    orbax = _orbax()
    settings = orbax.CheckpointManagerOptions(
        step_name_format=_names(), enable_async_checkpointing=False, **options
    )
    with closing(orbax.CheckpointManager(_location(folder), options=settings)) as manager:
        yield manager


def write(
    folder: Folder, step: int, manifest: dict[str, Any], arrays: list[Any], keep: int | None
) -> None:
    args = _orbax().args
    items = {"manifest": args.JsonSave(manifest)}
    # Orbax refuses an empty array, and an empty tree.
    if stored := {str(number): array for number, array in enumerate(arrays) if array.size}:
        items["arrays"] = args.PyTreeSave(stored)
    names, is_first = _names(), jax.process_index() == 0
    problem = f"Cannot save to {os.fspath(folder)!r}"
    # Orbax's cleanup_tmp_directories and max_to_keep would also delete other programs' folders.
    with _manager(folder) as manager, ExitStack() as held:
        steps = Steps(manager.directory, _orbax().step.is_path_finalized)
        with failing_together(problem):
            claim = held.enter_context(steps.begin(names.build_name(step))) if is_first else None
        manager.save(step, args=args.Composite(**items), force=True)
        with failing_together(f"Saved step {step}, but cannot tidy {os.fspath(folder)!r}"):
            if claim is not None:
                claim.withdraw()
            if is_first and keep is not None:
                paths = (manager.directory / names.build_name(n) for n in complete_steps(folder))
                for old in list(filter(is_ours, paths))[:-keep]:
                    steps.drop(old)


def read_manifest(folder: Folder, step: int) -> Any:
    args = _orbax().args
    with _manager(folder, create=False) as manager:
        return manager.restore(step, args=args.Composite(manifest=args.JsonRestore())).manifest


def read_arrays(folder: Folder, step: int, wanted: Mapping[int, Wanted]) -> dict[int, Any]:
    orbax = _orbax()
    arrays: dict[int, Any] = {}
    how = {}
    for number, (shape, dtype, sharding) in wanted.items():
        if 0 in shape:
            arrays[number] = np.zeros(shape, dtype)
        elif sharding is None:
            how[str(number)] = orbax.RestoreArgs(restore_type=np.ndarray)
        else:
            how[str(number)] = orbax.ArrayRestoreArgs(
                sharding=sharding, global_shape=shape, dtype=jax.dtypes.canonicalize_dtype(dtype)
            )
    if how:
        request = orbax.args.PyTreeRestore(dict.fromkeys(how, 0), how, partial_restore=True)
        with _manager(folder, create=False) as manager:
            stored = manager.restore(step, args=orbax.args.Composite(arrays=request)).arrays
        arrays |= {int(number): array for number, array in stored.items()}
    return arrays
