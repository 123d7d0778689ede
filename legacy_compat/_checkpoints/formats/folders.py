"""Checkpoints of several files: unzipped archives, and the folders and indices of Hugging Face."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, damaged, listed
from ..limits import MAX_FOLDER_ENTRIES
from ..reading import Checkpoint, Reading
from ..source import FileOnDisk
from ..storage import Storage
from .safetensors_file import ties_in
from .zip_archive import DISTRIBUTED_ADVICE

_MAIN_MEMBERS = ("data.pkl", "model.json")
# A folder often holds the same weights in several forms. The first that it has is read.
_USUAL_NAMES = [
    f"{stem}{index}"
    for stem in (
        *("model.safetensors", "pytorch_model.bin"),
        *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    )
    for index in ("", ".index.json")
]
_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".t7")


class UnzippedArchive:
    """The members of one of torch's zip files, as the files under a folder."""

    def __init__(self, folder: Path) -> None:
        self.paths = {path.relative_to(folder).as_posix(): path for path in _files_under(folder)}
        self.names = list(self.paths)
        self.size = sum(path.lstat().st_size for path in self.paths.values())
        self._is_big_endian = False
        if "byteorder" in self:
            self._is_big_endian = self.read("byteorder").strip() == b"big"

    def __contains__(self, name: str) -> bool:
        return name in self.paths

    def read(self, name: str) -> bytes:
        storage = self.storage(name)
        return storage.read(0, storage.nbytes).tobytes()

    def storage(self, name: str) -> Storage:
        if name not in self.paths:
            raise damaged(f"its folder lacks {name}")
        # A link could make any file of the user's pass for a tensor.
        if self.paths[name].is_symlink() or not self.paths[name].is_file():
            raise CheckpointError(f"{name} is a link or a device. Put a copy in its place.")
        data = FileOnDisk(self.paths[name])
        return Storage(data.size, data, big_endian=self._is_big_endian)


def _files_under(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        count += len(folders) + len(names)
        if count > MAX_FOLDER_ENTRIES:
            raise CheckpointError(f"it holds over {MAX_FOLDER_ENTRIES:,} files, which is the limit")
        yield from (Path(parent, name) for name in sorted(names))


def is_unzipped(folder: Path) -> bool:
    has_main = any((folder / name).is_file() for name in _MAIN_MEMBERS)
    return has_main and any((folder / name).exists() for name in ("version", ".data", "data"))


def checkpoint_in(folder: Path) -> Path:
    """The weights' file or index, or the unzipped archive, that a folder stands for."""
    if is_unzipped(folder):
        return folder
    names = sorted(os.listdir(folder))
    if usual := [name for name in _USUAL_NAMES if name in names]:
        return folder / usual[0]
    if any(name.endswith(".distcp") for name in names):
        raise CheckpointError(f"this is a distributed checkpoint. {DISTRIBUTED_ADVICE}")
    visible = [name for name in names if not name.startswith(".")]
    choices = [name for name in visible if name.endswith(".index.json")] or [
        name for name in visible if name.endswith(_SUFFIXES) or is_unzipped(folder / name)
    ]
    if not choices:
        raise CheckpointError(f"this folder holds no checkpoint, only {listed(names)}")
    if len(choices) > 1:
        raise CheckpointError(
            f"this folder holds several checkpoints: {listed(choices)}. Name one."
        )
    return folder / choices[0]


def weights_of_parts(folder: Path) -> list[str]:
    """Those in subfolders, where sentence-transformers keeps a model's further layers."""
    parts = [name for name in sorted(os.listdir(folder)) if (folder / name).is_dir()]
    found = (
        [f"{part}/{x}" for x in _USUAL_NAMES if (folder / part / x).exists()] for part in parts
    )
    return [names[0] for names in found if names]


def read_index(text: bytes, reading: Reading) -> tuple[dict[str, str], dict[str, str]]:
    """The name of each weight's shard, and the ties that huggingface_hub notes beside them."""
    try:
        index = json.loads(reading.admit(text))
    except (ValueError, RecursionError) as error:
        raise damaged(f"it is not valid JSON ({error})") from error
    match index:
        case {"weight_map": dict(shards)} if shards:
            for name in shards.values():
                if type(name) is not str or name in ("", ".", "..") or set(name) & set("/\\:\0"):
                    raise CheckpointError(
                        f"an index may name only files in its own folder, not {name!r}"
                    )
            notes = index.get("metadata")
            return shards, ties_in(notes, shards) if isinstance(notes, dict) else {}
    raise CheckpointError(
        "this JSON file is not an index of shards: it has no weight_map. Pass the model's folder."
    )


def join_shards(index: dict[str, str], shards: dict[str, Checkpoint]) -> Checkpoint:
    weights: dict[str, Any] = {}
    for name, shard in shards.items():
        if not isinstance(shard.content, dict):
            raise damaged(f"its shard {name} is not a state dict")
        # A weight that the index forgets is still one of the model's.
        weights |= {k: value for k, value in shard.content.items() if index.get(k, name) == name}
    if lacking := [key for key in index if key not in weights]:
        raise damaged(f"its index puts {lacking[0]} in {index[lacking[0]]}, which lacks it")
    first, sizes = next(iter(shards.values())), [shard.file_size for shard in shards.values()]
    joined = Checkpoint(
        {key: weights[key] for key in index} | weights,
        f"{first.format}, {len(shards)} shards",
        first.era,
        sum(sizes),
        largest_shard=max(sizes),
    )
    for shard in shards.values():
        joined.storages += shard.storages
        joined.aside += shard.aside
        joined.unread += shard.unread
        joined.aliases |= shard.aliases
        joined.paths += shard.paths
    return joined
