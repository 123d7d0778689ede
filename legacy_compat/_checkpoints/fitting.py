"""Fits the names of saved weights to a model's, allowing for how each library spells them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

import nnfront as nn

from .modules.upgrades import RUNNING_STATISTICS
from .searching import is_odd_tensor, is_tensor

Shapes = Mapping[str, tuple[int, ...] | None]

# What DataParallel and torch.compile put into keys.
_WRAPPERS = ("module", "_orig_mod")
# How torch.nn.utils.parametrizations ends a key, and how the older functions do.
_WEIGHT_NORM = {"original0": "_g", "original1": "_v"}
_SPECTRAL_NORM = {"original": "_orig", "0._u": "_u", "0._v": "_v"}
# What the FLOP counter thop leaves in every layer.
_COUNTERS = ("total_ops", "total_params")
_MAX_PREFIX_PARTS = 8
_MAX_POSITIONS = 2**24


class Pruned(NamedTuple):
    """A weight that is the product of two saved tensors."""

    original: Any
    mask: Any


@dataclass
class Fit:
    """``state`` has saved values under the model's keys, and under their own if it lacks them."""

    state: dict[str, Any] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)


def _spellings(keys: Collection[str]) -> dict[str, str]:
    """For each key, the spelling that all its variants share."""
    spellings = {}
    for key in keys:
        *owners, last = key.split(".")
        bare = ".".join([*(owner for owner in owners if owner not in _WRAPPERS), last])
        layer, found, inside = f".{bare}".rpartition(".parametrizations.")
        weight, _, ending = inside.partition(".")
        is_spectral = found and f"{key.removesuffix(ending)}0._u" in keys
        endings = _SPECTRAL_NORM if is_spectral else _WEIGHT_NORM
        is_variant = found and ending in endings
        spellings[key] = f"{layer}.{weight}{endings[ending]}"[1:] if is_variant else bare
    return spellings


def _prefixes(names: Collection[str]) -> list[str]:
    """Those that every name has, the shortest first."""
    columns = zip(*(name.split(".", _MAX_PREFIX_PARTS)[:-1] for name in names), strict=False)
    parts = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    return ["".join(f"{part}." for part in parts[:n]) for n in range(len(parts) + 1)]


def _by_spelling(spellings: Mapping[str, str], prefix: str) -> dict[str, str]:
    counts = Counter(spellings.values())
    unique = {x: key for key, x in spellings.items() if counts[x] == 1}
    return {x.removeprefix(prefix): key for x, key in unique.items() if x.startswith(prefix)}


class Names:
    """A model's keys, to be compared with any number of saved state dicts."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        spellings = _spellings(shapes)
        self._tables = [_by_spelling(spellings, x) for x in _prefixes(spellings.values())]

    def translate(
        self, saved: Mapping[str, Any], spare: Collection[str], *, strips: bool = True
    ) -> dict[str, str]:
        """The model's key for each saved one that has one.

        If it ``strips``, either side may have one prefix more on all its keys but the ``spare``.
        """
        spellings = _spellings(saved)
        tensors = [key for key in saved if is_tensor(saved[key]) and not key.endswith(_COUNTERS)]
        weights = [key for key in tensors if key not in spare] or tensors
        prefixes = _prefixes([spellings[key] for key in weights])
        tables = [_by_spelling(spellings, prefix) for prefix in prefixes]
        pairs = [(theirs, self._tables[0]) for theirs in tables]
        pairs += [(tables[0], ours) for ours in self._tables[1:]]
        exact = {key: key for key in saved if key in self.shapes}
        options = [_matches(theirs, ours) for theirs, ours in pairs]
        plain = {k: ours for k, ours in options[0].items() if ours not in exact} | exact
        # Names that agree as they stand are chance only if the prefix explains both sides' too.
        agreed = {key: plain[key] for key in weights if key in plain}
        stripped = [
            option
            for option in options[1:]
            if strips
            and agreed.keys() <= option.keys()
            and {*agreed.values()} <= {*option.values()}
        ]
        return max([plain, *stripped], key=lambda x: (len(x.keys() & weights), len(x)))


def _matches(theirs: dict[str, str], ours: dict[str, str]) -> dict[str, str]:
    matches = {key: ours[name] for name, key in theirs.items() if name in ours}
    for name, key in theirs.items():
        weight = name.removesuffix("_orig")
        is_pruned = name != weight and f"{weight}_mask" in theirs and weight not in theirs
        if is_pruned and weight in ours and name not in ours:
            matches[key] = matches[theirs[f"{weight}_mask"]] = ours[weight]
    return matches


def fit(saved: Mapping[str, Any], spare: Collection[str], names: Names, model: nn.Module) -> Fit:
    """``spare`` are the keys of ``saved`` that a model may do without."""
    matches, result = names.translate(saved, spare), Fit()
    unused = _unused_statistics(model, saved, spare, matches)
    for key, value in saved.items():
        if key not in matches:
            if key in spare or key in unused or _is_bookkeeping(key, value):
                result.dropped.append(key)
            else:  # load_state_dict reports it, unless a hook takes it.
                result.state[_beside_its_siblings(key, matches)] = value
            continue
        ours = matches[key]
        if ours != key:
            result.renamed[key] = ours
        if key.endswith("_orig") and matches.get(mask := f"{key[:-5]}_mask") == ours:
            result.state[ours] = Pruned(value, saved[mask])
        else:
            result.state.setdefault(ours, value)
    return result


def _beside_its_siblings(key: str, matches: Mapping[str, str]) -> str:
    """The normalised weight that torch 0.4 saved goes where its original goes."""
    original = matches.get(f"{key}_orig", "")
    return original.removesuffix("_orig") if original.endswith("_orig") else key


def count_weights(keys: Iterable[str]) -> int:
    """Without those that fit between any two models."""
    return sum(not key.endswith(("num_batches_tracked", "position_ids")) for key in set(keys))


def _is_bookkeeping(key: str, value: Any) -> bool:
    if is_odd_tensor(value):
        return False
    return not is_tensor(value) or key.rpartition(".")[2] in _COUNTERS or are_positions(key, value)


def are_positions(key: str, value: Any) -> bool:
    """Whether this is the 0, 1, 2, ... that Hugging Face's models used to save."""
    if key.rpartition(".")[2] != "position_ids" or value.nbytes > _MAX_POSITIONS:
        return False
    positions = np.ravel(np.asarray(value))
    return np.array_equal(positions, np.arange(len(positions)))


def _unused_statistics(
    model: nn.Module, saved: Mapping[str, Any], spare: Collection[str], matches: Mapping[str, str]
) -> set[str]:
    """Before 0.4, InstanceNorm saved running statistics that it did not use, and no counter."""
    kinds = nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d
    statistics = [
        f"{path}.{name}".lstrip(".")
        for path, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, kinds) and not layer.track_running_stats
        for name in RUNNING_STATISTICS
    ]
    if not statistics:
        return set()
    found = Names(dict.fromkeys([*matches.values(), *statistics])).translate(saved, spare)
    return {
        key
        for key in found.keys() - matches.keys()
        if key.rpartition("running_")[0] + "num_batches_tracked" not in saved
    }
