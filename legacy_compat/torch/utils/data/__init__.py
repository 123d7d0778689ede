"""``torch.utils.data``."""

from ..._core.missing import Namespace, missing_from
from ._collation import default_collate, default_convert
from ._datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from ._loader import DataLoader
from ._samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from ._workers import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]
__getattr__ = missing_from(__name__)

_ALL = {name: globals()[name] for name in __all__}
for _file in ("dataset", "dataloader", "sampler", "distributed"):
    globals()[_file] = Namespace(f"utils.data.{_file}", **_ALL)
_utils = Namespace("utils.data._utils", collate=Namespace("utils.data._utils.collate", **_ALL))
