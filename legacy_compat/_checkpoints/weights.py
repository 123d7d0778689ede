"""``load_into``: finds the weights in a checkpoint and fits their names to a model."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import nnfront as nn

from .building import Builder
from .errors import printable
from .formats import File, open_checkpoint
from .limits import value_allowance
from .modules.upgrades import RUNNING_STATISTICS
from .walking import Path, Walker, is_tensor, path_text

_SEARCH_DEPTH = 8
_MOST_LISTED = 10

# What DataParallel and torch.compile put into keys.
_WRAPPERS = ("module", "_orig_mod")


@dataclass(frozen=True)
class LoadReport:
    """What ``load_into`` did.

    Attributes:
        key: Where the weights were, such as ``"state_dict"``; ``None`` for the whole file.
        loaded: The model's keys that were set.
        renamed: The model's key for each key that the file spells differently.
        dropped: The file's keys that were not used: old InstanceNorm statistics, and entries
            that are not tensors.
        kept: The model's keys that keep their value: counters that the file is too old to have.
    """

    __module__ = "legacy_compat"

    key: str | None
    loaded: list[str]
    renamed: dict[str, str]
    dropped: list[str]
    kept: list[str]


def load_into(model: nn.Module, file: File, *, key: str | int | None = None) -> LoadReport:
    """Set a model's weights from any checkpoint that ``load`` reads, and report how.

    It finds the state dict or pickled model inside a training checkpoint, adds or strips the
    ``module.`` of ``DataParallel``, and allows for the BatchNorm and InstanceNorm of old
    releases. Any other missing, unexpected or misshapen key is an error that changes nothing.

    Args:
        model: The model to change.
        file: A path or a binary file.
        key: Which weights to take where several could fit, such as ``"ema"`` or ``"nets.G"``.
            It may go on into the weights' names: ``"state_dict.model"`` takes those that start
            with ``model.``.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"load_into(model, file) takes an nnfront Module first, not a {type(model).__name__}"
        )
    shapes = {name: np.shape(value) for name, value in model.state_dict().items()}
    with open_checkpoint(file) as checkpoint:
        found = _find_weights(checkpoint.content, Walker(value_allowance(checkpoint.file_size)))
        if key is not None and str(key) not in found:
            found |= _part_of(found, str(key))
        choices = _narrow(found, shapes, key)
        if len(choices) == 1:
            state, report = _fit(found[choices[0]], choices[0], model, shapes)
            builder = Builder(checkpoint.file_size, {})
            state = {name: builder.dense(node) for name, node in state.items()}
    if len(choices) != 1:
        raise ValueError(_cannot_choose(choices, list(found), key))
    model.load_state_dict(state)
    return report


def _find_weights(content: Any, walker: Walker) -> dict[str, dict[str, Any]]:
    """Every module, and every dict that has tensors by name, by its place in the file."""
    found = {}
    opened: dict[int, Any] = {}  # Holding a node keeps its id from being used again.
    pending: deque[tuple[Path, Any]] = deque([((), content)])
    while pending:
        path, node = pending.popleft()
        contents = dict(walker.items(node))
        if any(type(name) is str and is_tensor(value) for name, value in contents.items()):
            walker.values.spend(sum(len(part) for part in path if type(part) is str), "its keys")
            found[path_text(path)] = {k: v for k, v in contents.items() if type(k) is str}
        is_optimizer = "state" in contents and "param_groups" in contents
        if id(node) in opened or is_optimizer or len(path) == _SEARCH_DEPTH:
            continue
        opened[id(node)] = node
        for name, value in contents.items():
            # A dict may offer the same weights under two keys; an object only refers back to them.
            if not is_tensor(value) and (id(value) not in opened or isinstance(node, dict)):
                pending.append(((*path, name), value))
    return found


def _part_of(found: dict[str, dict[str, Any]], key: str) -> dict[str, dict[str, Any]]:
    """The weights of one child, where ``key`` goes on into the names of a state dict."""
    for place, state in found.items():
        if not place or key.startswith(f"{place}."):
            prefix = f"{key[len(place) + 1 :] if place else key}."
            part = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            if part:
                return {key: part}
    return {}


def _narrow(
    found: dict[str, dict[str, Any]], shapes: Mapping[str, Any], key: str | int | None
) -> list[str]:
    if key is not None:
        return [str(key)] if str(key) in found else []
    wanted = {_bare(name): shape for name, shape in shapes.items()}
    fitting: list[str] = []
    partly_fitting: list[str] = []
    for place, state in found.items():
        tensors = ((_bare(name), t.shape) for name, t in state.items() if is_tensor(t))
        agreements = [wanted[name] == shape for name, shape in tensors if name in wanted]
        if any(agreements):
            # Another network, such as a GAN's other half, may share some keys by chance.
            (fitting if all(agreements) else partly_fitting).append(place)
    # If none fits, loading the largest says which keys differ.
    counts = {place: sum(map(is_tensor, state.values())) for place, state in found.items()}
    most = max(counts.values(), default=0)
    return fitting or partly_fitting or [place for place in found if counts[place] == most]


def _cannot_choose(choices: list[str], places: list[str], key: str | int | None) -> str:
    shown = (choices or places)[:_MOST_LISTED]
    listed = ", ".join(f'key="{printable(place)}"' for place in shown)
    if len(choices or places) > len(shown):
        listed += ", ..."
    if not places:
        return "load_into: the file holds no state dict and no model. See `nnfront inspect`."
    if not choices:
        return f"load_into: there are no weights under key={key!r}. Pass one of {listed}."
    return f"load_into: the file holds {len(choices)} sets of weights. Pass one of {listed}."


def _bare(name: str) -> str:
    *owners, last = name.split(".")
    owners = [owner for owner in owners if owner not in _WRAPPERS]
    # The weight_norm of torch.nn.utils.parametrizations.
    if owners[-2:-1] == ["parametrizations"] and last in ("original0", "original1"):
        return ".".join([*owners[:-2], owners[-1] + ("_g" if last == "original0" else "_v")])
    return ".".join([*owners, last])


def _fit(
    saved: dict[str, Any], place: str, model: nn.Module, shapes: Mapping[str, Any]
) -> tuple[dict[str, Any], LoadReport]:
    ours, theirs = _unique_by_bare_name(shapes), _unique_by_bare_name(saved)
    renamed = {
        name: ours[bare]
        for bare, name in theirs.items()
        if bare in ours and name not in shapes and ours[bare] not in saved
    }
    unused = _unused_statistics(model, theirs)
    dropped = {
        name: None
        for name, value in saved.items()
        if name in unused or not (is_tensor(value) or renamed.get(name, name) in shapes)
    }
    state = {renamed.get(name, name): value for name, value in saved.items() if name not in dropped}
    kept = [name for name in shapes if name not in state]
    return state, LoadReport(place or None, list(state), renamed, list(dropped), kept)


def _unique_by_bare_name(names: Mapping[str, Any]) -> dict[str, str]:
    counts = Counter(map(_bare, names))
    return {_bare(name): name for name in names if counts[_bare(name)] == 1}


def _unused_statistics(model: nn.Module, saved_names: dict[str, str]) -> set[str]:
    """Before 0.4, InstanceNorm saved running statistics that it did not use, and no counter."""
    unused: set[str] = set()
    for path, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d):
            prefix = _bare(f"{path}.") if path else ""
            if not layer.track_running_stats and f"{prefix}num_batches_tracked" not in saved_names:
                names = (prefix + statistic for statistic in RUNNING_STATISTICS)
                unused.update(saved_names[name] for name in names if name in saved_names)
    return unused
