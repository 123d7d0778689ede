"""``torch.hub``: downloads into torch's own cache folder."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlparse as urlparse
from urllib.request import Request, urlopen as urlopen

from tqdm import tqdm as tqdm

from nnfront._io.drafts import replacing

from .._checkpoints.errors import printable
from . import serialization
from ._core.missing import missing_from, out_of_reach

__getattr__ = missing_from(__name__)
# As in resnet18-5c106cde.pth, where the digits start the file's SHA-256.
HASH_REGEX = re.compile(r"-([a-f0-9]{8,})\.")
_CHUNK = 2**20
_folder: str | None = None
load = out_of_reach(
    "torch.hub.load", "It would run downloaded code. Clone the repository, and import it."
)


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: Any) -> None:
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """The file appears only once it is whole, and has the hash."""
    digest = hashlib.sha256()
    request = Request(url, headers={"User-Agent": "torch.hub"})
    with urlopen(request) as response, replacing(os.path.expanduser(dst)) as draft:
        size = int(response.headers.get("Content-Length") or 0) or None
        bar = tqdm(total=size, unit="B", unit_scale=True, disable=None if progress else True)
        with open(draft, "wb") as file, bar:
            while chunk := response.read(_CHUNK):
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
        if size is not None and draft.stat().st_size != size:
            raise OSError(f"The download of {printable(url)} ended early. Try again.")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"invalid hash value for {printable(url)}: expected {hash_prefix}, got "
                f"{digest.hexdigest()}. If the name holds no hash, pass check_hash=False."
            )


_download_url_to_file = download_url_to_file


def load_state_dict_from_url(
    url: str,
    model_dir: Any = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = True,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Unlike in torch, a hash in the file's name is checked unless ``check_hash`` is False."""
    name = file_name or os.path.basename(urlparse(url).path)
    if name in ("", ".", ".."):
        raise ValueError(f"{printable(url)} names no file. Pass file_name.")
    path = Path(model_dir or Path(get_dir(), "checkpoints")).expanduser() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        print(printable(f'Downloading: "{url}" to {path}', 3000), file=sys.stderr)
        found = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, found[1] if found else None, progress)
    return serialization.load(path, map_location)
