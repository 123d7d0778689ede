"""Refusing the optax rules that would take torch's ``(out, in, ...)`` weights for Flax's.

A transformation is a nest of closures, so the rules and their arguments are looked up in those.
Two of optax's rules guess at the layout. The others treat all axes alike, but for ``centralize``,
which expects torch's.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import jax
import optax

# Takes the parameters, and leaves those that a mask or a label lets through.
Selector = Callable[[Any], Any]

_KEEP_AS_STATE = optax.GradientTransformation(lambda params: params, optax.identity().update)


class _Part(NamedTuple):
    """A function that the optax function ``maker`` returned, and the variables that it kept."""

    maker: str
    variables: dict[str, Any]
    selectors: tuple[Selector, ...]


def refuse_guessed_axes(tx: Any, params: dict[Any, jax.Array], state: Any) -> None:
    """Raises if a rule in ``tx`` would mistake the inputs of a weight for its outputs."""
    for part in _Search(state).parts(tx, ()):
        if part.maker == "adaptive_grad_clip" and part.variables.get("axis") is None:
            _check_clipping(_shapes_seen(part, params))
        elif _is_muon_without_axes(part) and not _scales_by_longer_side(part, state):
            _check_muon(_shapes_seen(part, params))


def _shapes_seen(part: _Part, params: Any) -> dict[Any, tuple[int, ...]]:
    for select in part.selectors:
        params = select(params)
    return {key: x.shape for key, x in params.items() if not isinstance(x, optax.MaskedNode)}


def _check_clipping(shapes: dict[Any, tuple[int, ...]]) -> None:
    weights = [key for key, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    if not weights:
        return
    if all(len(shape) in (1, 2) for shape in shapes.values()):
        advice = "optax.adaptive_grad_clip(clipping, axis=-1)"
    else:
        advice = (
            "optax.partition({n: optax.adaptive_grad_clip(clipping, axis=tuple(range(1, n)) or "
            "None) for n in range(6)}, lambda params: jax.tree.map(lambda p: p.ndim, params))"
        )
    raise ValueError(
        "optax.adaptive_grad_clip takes the last axis of a weight for its units, but torch's "
        f"layout has them first, as in parameter {weights[0]!r} of shape {shapes[weights[0]]}. "
        f"Say which axes make up one unit:\n  {advice}\n"
        "Under optax.inject_hyperparams, list 'axis' in static_args."
    )


def _is_muon_without_axes(part: _Part) -> bool:
    # `muon` labels the parameters with a lambda only if it was given no dimension numbers.
    labels = part.variables.get("param_labels")
    return part.maker == "partition" and _optax_name(labels) == "muon.<locals>.<lambda>"


def _scales_by_longer_side(muon: _Part, state: Any) -> bool:
    parts = _Search(state).parts(muon.variables["transforms"], ())
    return any(part.variables.get("consistent_rms") is not None for part in parts)


def _check_muon(shapes: dict[Any, tuple[int, ...]]) -> None:
    for key, shape in shapes.items():
        if len(shape) == 2 and shape[0] != shape[1]:
            raise ValueError(
                "optax.contrib.muon takes a matrix for (in, out), but torch's layout is (out, in), "
                f"so parameter {key!r} of shape {shape} would get a step of the wrong size. Say "
                "which axis is which:\n  muon_weight_dimension_numbers=lambda params: "
                "jax.tree.map(lambda p: optax.contrib.MuonDimensionNumbers(1, 0) if p.ndim == 2 "
                "else None, params)\n"
                "Under optax.inject_hyperparams, list that argument in static_args."
            )


class _Search:
    """A walk from a transformation to each of optax's update functions in it."""

    def __init__(self, state: Any) -> None:
        self.state = state
        # Holds the values too, so that no id is used again.
        self.seen: dict[tuple[int, tuple[Selector, ...]], Any] = {}

    def parts(self, value: Any, selectors: tuple[Selector, ...]) -> Iterator[_Part]:
        if (id(value), selectors) in self.seen:
            return
        self.seen[id(value), selectors] = value
        if name := _optax_name(value):
            part = _Part(name.partition(".")[0], _closure(value), selectors)
            yield part
            for inner, selector in self._inside(part):
                yield from self.parts(inner, (*selectors, selector) if selector else selectors)
        else:
            for inner in _held_by(value):
                yield from self.parts(inner, selectors)

    def _inside(self, part: _Part) -> list[tuple[Any, Selector | None]]:
        """What ``part`` wraps, each with the selector for the parameters that it passes on."""
        match part.maker, part.variables:
            case "masked", {"inner": inner, "mask": mask}:
                return [(inner, functools.partial(_masked, mask))]
            case "partition", {"transforms": transforms, "param_labels": labels}:
                select = functools.partial(_labelled, list(transforms), labels)
                return [(tx, functools.partial(select, label)) for label, tx in transforms.items()]
            case "inject_hyperparams", {"inner_factory": factory, "other_hps": fixed}:
                # The transformation is made anew on each step, from numbers in the state.
                injected = inspect.signature(factory).parameters.keys() - fixed.keys()
                fitting = [x for x in _hyperparameters(self.state) if x.keys() == injected]
                return [(factory(**fixed, **numbers), None) for numbers in fitting[:1]]
            case "flatten", _:
                return []  # What it wraps sees one vector.
        return [(value, None) for value in part.variables.values()]


def _masked(mask: Any, params: Any) -> Any:
    return optax.masked(_KEEP_AS_STATE, mask).init(params).inner_state


def _labelled(all_labels: list[Any], labels: Any, label: Any, params: Any) -> Any:
    state = optax.partition(dict.fromkeys(all_labels, _KEEP_AS_STATE), labels).init(params)
    return state.inner_states[label].inner_state


def _hyperparameters(state: Any) -> Iterator[dict[str, Any]]:
    for node in jax.tree.leaves(state, is_leaf=lambda node: hasattr(node, "hyperparams")):
        if hasattr(node, "hyperparams"):
            yield node.hyperparams
            yield from _hyperparameters(getattr(node, "inner_state", ()))


def _optax_name(value: Any) -> str | None:
    is_optax = isinstance(value, FunctionType) and _package(value) == "optax"
    return value.__code__.co_qualname if is_optax else None


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # not assigned
            continue
    return variables


def _held_by(value: Any) -> list[Any]:
    """Where a wrapper, which may be the user's own, can keep a transformation."""
    if isinstance(value, FunctionType):
        names = value.__code__.co_names if _package(value) != "jax" else ()
        named = [value.__globals__.get(name) for name in names]
        defaults = [value.__defaults__, value.__kwdefaults__]
        return [*_closure(value).values(), *defaults, *filter(_is_transformation, named)]
    if isinstance(value, MethodType):
        return [value.__func__, *getattr(value.__self__, "__dict__", {}).values()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if _is_transformation(value):
        return [value.update]
    if isinstance(value, (tuple, list, dict)):
        return list(value.values() if isinstance(value, dict) else value)
    wrapped = inspect.getattr_static(value, "__wrapped__", None) if callable(value) else None
    return [] if wrapped is None else [wrapped]


def _is_transformation(value: Any) -> bool:
    # Looked up statically, as the value may be any of the user's objects.
    members = (inspect.getattr_static(value, name, None) for name in ("init", "update"))
    return not isinstance(value, type) and all(member is not None for member in members)
