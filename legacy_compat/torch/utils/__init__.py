"""``torch.utils``."""

import importlib
import importlib.util

from .. import hub, legacy
from .._core.missing import Namespace, missing_from
from .._tables.gradients import RemovableHandle
from . import checkpoint as checkpoint, data as data

__getattr__ = missing_from(__name__)
_COMPILED = (
    "Compiled extensions need torch itself. Write the op with tensors, or as one of nnfront.ops."
)

model_zoo = Namespace(
    "utils.model_zoo",
    load_url=hub.load_state_dict_from_url,
    tqdm=hub.tqdm,
    urlparse=hub.urlparse,
    HASH_REGEX=hub.HASH_REGEX,
    _download_url_to_file=hub.download_url_to_file,
)
hooks = Namespace("utils.hooks", RemovableHandle=RemovableHandle)
serialization = Namespace("utils.serialization", load_lua=legacy.load_lua)
cpp_extension = Namespace("utils.cpp_extension", _COMPILED)
ffi = Namespace("utils.ffi", _COMPILED)


class _TensorBoard(Namespace):
    """tensorboardX has the same writer, and needs no torch."""

    def __getattr__(self, name: str) -> object:
        if name == "SummaryWriter" and importlib.util.find_spec("tensorboardX"):
            return importlib.import_module("tensorboardX").SummaryWriter
        return super().__getattr__(name)


tensorboard = _TensorBoard("utils.tensorboard", "Install tensorboardX, whose writer it then uses.")
