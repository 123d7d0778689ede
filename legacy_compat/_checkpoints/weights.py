"""``load_into``: finds the weights in a checkpoint and sets a model's from them."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import nnfront as nn
from nnfront._module.state_dicts import IncompatibleKeys, load_in_parts

from .building import Builder
from .errors import blaming, printable
from .fitting import Fit, Names, Pruned, are_positions, count_weights, fit
from .formats import File, open_checkpoint
from .limits import value_allowance
from .modules.saved import is_module
from .reading import Checkpoint
from .searching import is_odd_tensor, is_tensor
from .tensors import Tensor
from .walking import Path, Walker, path_text

_SEARCH_DEPTH = 8
_MOST_LISTED = 10


@dataclass(frozen=True)
class LoadReport:
    """What ``load_into`` did. The last three fields are empty unless ``strict=False``.

    Args:
        key: Where the weights were, such as ``"state_dict"``; ``None`` for the whole file.
        loaded: The model's keys that were set.
        renamed: The model's key for each key that the file spells differently. A pruned weight
            and its mask both give the key of their product.
        dropped: The file's keys that were not needed, such as a FLOP counter's ``total_ops``.
        kept: The model's keys that the file need not have, such as BatchNorm's counters.
        tied: For each of the model's keys that the file stores once, the key that gave its value.
        missing: The model's other keys that the file lacks.
        unexpected: The file's other keys that the model lacks.
        mismatched: The model's keys whose saved value has another shape, is no array, or differs
            from that of an earlier key to which the model ties it.
    """

    __module__ = "legacy_compat"

    key: str | None
    loaded: list[str]
    renamed: dict[str, str]
    dropped: list[str]
    kept: list[str]
    tied: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    mismatched: list[str] = field(default_factory=list)


class _Weights(NamedTuple):
    """Saved values by key. The ``spare`` ones were a pickled model's plain attributes."""

    values: dict[str, Any]
    spare: frozenset[str]


def load_into(
    model: nn.Module, file: File, *, key: str | int | None = None, strict: bool = True
) -> LoadReport:
    """Set a model's weights from any checkpoint that ``load`` reads, and report how.

    It finds the state dict or pickled model inside a training checkpoint. It allows for a prefix
    such as the ``module.`` of ``DataParallel``, for tied and pruned weights, and for the keys of
    older and newer releases.

    Args:
        model: The model to change.
        file: The path of a file or of a model's folder, or a binary file.
        key: Which weights to take where several could fit, such as ``"ema"`` or ``"nets.G"``.
            It may go on into the weights' names: ``"state_dict.model"`` takes those that start
            with ``model.``.
        strict: Whether any other missing, unexpected or misshapen key is an error that changes
            nothing. If false, what fits is loaded, and the report lists the rest.

    >>> import pathlib, tempfile
    >>> import legacy_compat, nnfront as nn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "old.pth")
    ...     legacy_compat.save({"net": nn.DataParallel(nn.Linear(3, 2)).state_dict()}, path)
    ...     legacy_compat.load_into(nn.Linear(3, 2), path).renamed
    {'module.weight': 'weight', 'module.bias': 'bias'}
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"load_into(model, file) takes an nnfront Module first, not a {type(model).__name__}"
        )
    names = Names(
        {k: None if nn.is_lazy(x) else getattr(x, "shape", None) for k, x in _cells(model).items()}
    )
    with open_checkpoint(file, blames=False) as checkpoint:
        with blaming(checkpoint.name):
            found = _find_weights(checkpoint)
            if key is not None and str(key) not in found:
                found |= _part_of(found, str(key))
            choices = _narrow(found, names, key)
        if len(choices) != 1:
            raise ValueError(_cannot_choose(choices, list(found), key))
        try:
            return _load(model, names, checkpoint, choices[0], found[choices[0]], strict)
        except RuntimeError as error:
            for advice in _advice(choices[0], found[choices[0]], names, strict):
                error.args = (f"{error}\n{advice}",)
            raise


def _cells(model: nn.Module) -> dict[str, Any]:
    return model.state_dict(keep_vars=True)


def _find_weights(checkpoint: Checkpoint) -> dict[str, _Weights]:
    """Every module, and every dict that has tensors by name, by its place in the file."""
    walker = Walker(value_allowance(checkpoint.file_size))
    found = {}
    opened: dict[int, Any] = {}  # Holding a node keeps its id from being used again.
    pending: deque[tuple[Path, Any]] = deque([((), checkpoint.content)])
    while pending:
        path, node = pending.popleft()
        contents = dict(walker.items(node))
        if any(type(name) is str and is_tensor(value) for name, value in contents.items()):
            walker.values.spend(sum(len(part) for part in path if type(part) is str), "its keys")
            values = {k: v for k, v in contents.items() if type(k) is str}
            spare = values.keys() - walker.modules.state_dict(node) if is_module(node) else ()
            found[path_text(path)] = _Weights(values, frozenset(spare))
        is_optimizer = "state" in contents and "param_groups" in contents
        if id(node) in opened or is_optimizer or len(path) == _SEARCH_DEPTH:
            continue
        opened[id(node)] = node
        for name, value in contents.items():
            # A dict may offer the same weights under two keys; an object only refers back to them.
            is_leaf = is_tensor(value) or is_odd_tensor(value)
            if not is_leaf and (id(value) not in opened or isinstance(node, dict)):
                pending.append(((*path, name), value))
    if "" in found and checkpoint.aliases:
        stored = found[""].values
        again = {key: stored[to] for key, to in checkpoint.aliases.items() if to in stored}
        found[""] = _Weights(stored | again, frozenset(again))
    return found


def _part_of(found: dict[str, _Weights], key: str) -> dict[str, _Weights]:
    """The weights of one child, where ``key`` goes on into the names of a state dict."""
    for place, (values, spare) in found.items():
        if not place or key.startswith(f"{place}."):
            prefix = f"{key[len(place) + 1 :] if place else key}."
            inside = {k: k.removeprefix(prefix) for k in values if k.startswith(prefix)}
            if inside:
                part = {short: values[full] for full, short in inside.items()}
                return {key: _Weights(part, frozenset(inside[k] for k in spare if k in inside))}
    return {}


def _narrow(found: dict[str, _Weights], names: Names, key: str | int | None) -> list[str]:
    if key is not None:
        return [str(key)] if str(key) in found else []
    ranked: dict[tuple[bool, bool], list[str]] = {}
    fitting: dict[str, int] = {}
    for place, (values, spare) in found.items():
        matches = names.translate(values, spare)
        pairs = [(values[key], ours) for key, ours in matches.items() if is_tensor(values[key])]
        agreeing = [ours for saved, ours in pairs if names.shapes[ours] in (saved.shape, None)]
        if agreeing:
            # Another network, such as a GAN's other half, may share some keys by chance.
            is_plain = matches == names.translate(values, spare, strips=False)
            ranked.setdefault((len(agreeing) == len(pairs), is_plain), []).append(place)
            fitting[place] = count_weights(agreeing)
    if ranked:
        best = ranked[max(ranked)]
        # A few keys that all fit must not pass for the model while other weights fit more of it.
        most = max(fitting[place] for place in best)
        return best + [place for place in fitting if fitting[place] > most]
    # If none fits, loading the largest says which keys differ.
    counts = {place: sum(map(is_tensor, x.values.values())) for place, x in found.items()}
    most = max(counts.values(), default=0)
    return [place for place in found if counts[place] == most]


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


def _advice(place: str, weights: _Weights, names: Names, strict: bool) -> Iterator[str]:
    first = next(iter(names.shapes), None)
    for key in weights.values:
        if key.endswith(f".{first}") and first not in weights.values:
            child = printable(f"{place}.{key.removesuffix(f'.{first}')}".lstrip("."))
            yield f'If the model is only a part of what was saved, pass key="{child}".'
            break
    if strict:
        yield "To load what fits and get a report of the rest, pass strict=False."


def _load(
    model: nn.Module,
    names: Names,
    checkpoint: Checkpoint,
    place: str,
    weights: _Weights,
    strict: bool,
) -> LoadReport:
    with blaming(checkpoint.name):
        fitted = fit(weights.values, weights.spare, names, model)
    state, cells = fitted.state, _cells(model)
    mismatched = [] if strict else [k for k in state if _is_misfit(state[k], names.shapes.get(k))]
    for key in mismatched:
        del state[key]
    for key, first in _broken_ties(cells, state, checkpoint).items():
        if strict:
            raise RuntimeError(
                f"load_into: the model ties {key!r} to {first!r}, but the file has different "
                "values for them; nothing changed. Untie them to load both."
            )
        mismatched.append(key)
        del state[key]
    if count_weights(cells) and not strict and not count_weights(state.keys() & cells.keys()):
        raise RuntimeError("load_into: no weight in the file fits the model; nothing changed.")
    positions = {k: x for k, x in cells.items() if k not in state and are_positions(k, x)}
    given = [key for key in state if key in cells]
    keys = _write(model, state | positions, checkpoint, strict)
    tied = _ties(cells, fitted, checkpoint.aliases)
    tied = {key: giver for key, giver in tied.items() if key not in mismatched}
    missing = [key for key in keys.missing_keys if key not in mismatched]
    accounted = {*given, *tied, *missing, *mismatched}
    return LoadReport(
        key=place or None,
        loaded=[*given, *(key for key in tied if key not in state)],
        renamed=fitted.renamed,
        dropped=fitted.dropped,
        kept=[key for key in cells if key not in accounted],
        tied=tied,
        missing=missing,
        unexpected=keys.unexpected_keys,
        mismatched=mismatched,
    )


def _is_misfit(saved: Any, shape: tuple[int, ...] | None) -> bool:
    parts = saved if type(saved) is Pruned else [saved]
    # torch had no scalars before 0.4.
    fits = all(is_tensor(part) and part.shape in (shape, shape or (1,)) for part in parts)
    return shape is not None and not fits


def _broken_ties(
    cells: dict[str, Any], state: dict[str, Any], checkpoint: Checkpoint
) -> dict[str, str]:
    """Each key whose value would overwrite another one, with the key of that."""
    firsts: dict[int, str] = {}
    broken = {}
    for key, cell in cells.items():
        is_given = is_tensor(state.get(key)) or type(state.get(key)) is Pruned
        if is_given and isinstance(cell, nn.Parameter | nn.Buffer):
            first = firsts.setdefault(id(cell), key)
            with blaming(checkpoint.name):
                if _differ(state[first], state[key], checkpoint.file_size):
                    broken[key] = first
    return broken


def _differ(one: Any, other: Any, file_size: int) -> bool:
    if one is other or (type(one) is type(other) is Tensor and one.identity == other.identity):
        return False
    a, b = (np.asarray(_array(saved, Builder(file_size, {}))) for saved in (one, other))
    # Another shape has an error of its own.
    return a.shape == b.shape and not np.all((a == b) | ((a != a) & (b != b)))


def _ties(cells: dict[str, Any], fitted: Fit, aliases: Mapping[str, str]) -> dict[str, str]:
    members = {k: x for k, x in cells.items() if isinstance(x, nn.Parameter | nn.Buffer)}
    givers = {id(cell): key for key, cell in members.items() if key in fitted.state}
    tied = {
        k: givers[id(x)] for k, x in members.items() if k not in fitted.state and id(x) in givers
    }
    for alias, stored in aliases.items():
        if (ours := fitted.renamed.get(alias, alias)) in fitted.state:
            tied[ours] = fitted.renamed.get(stored, stored)
    return tied


def _write(
    model: nn.Module, state: dict[str, Any], checkpoint: Checkpoint, strict: bool
) -> IncompatibleKeys:
    def read(keys: list[str]) -> dict[str, Any]:
        builder = Builder(checkpoint.file_size, {})
        with blaming(checkpoint.name):
            return {key: _array(state[key], builder) for key in keys}

    return load_in_parts(model, _in_shards(state, checkpoint.largest_shard), read, strict)


def _array(saved: Any, builder: Builder) -> Any:
    if type(saved) is not Pruned:
        return builder.dense(saved)
    original, mask = (np.asarray(builder.dense(part)) for part in saved)
    if original.shape != mask.shape:
        raise ValueError(f"a weight of shape {original.shape} has a mask of shape {mask.shape}")
    return original * mask.astype(original.dtype)


def _in_shards(state: dict[str, Any], shard_bytes: int | None) -> list[list[str]]:
    """The keys in groups whose values take no more memory than a shard."""
    groups: list[list[str]] = [[]]
    held = 0
    for key, value in state.items():
        size = getattr(value.original if type(value) is Pruned else value, "nbytes", 0)
        if shard_bytes is not None and held and held + size > shard_bytes:
            groups.append([])
            held = 0
        groups[-1].append(key)
        held += size
    return groups
