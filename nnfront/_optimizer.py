"""Applying an optax transformation to parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax

from ._arrays import as_array, cast_like, firm, is_key
from ._cells import Parameter, zero_gradients
from ._module import Module
from ._moving import follow
from ._placement import explicit_mesh_context
from ._state import edits
from ._state.frames import Frame
from ._state.interrupts import HeldInterrupts
from ._state.slot import Slot
from ._state.stateful import Registry, Stateful
from ._state.watch import Watch
from ._transforms.grad_mode import grad_mode
from ._transforms.jit import jit

Key = str | int

# MultiSteps passes extra arguments on, but does not say so with its type.
_TAKE_EXTRA = (optax.GradientTransformationExtraArgs, optax.MultiSteps)


class Optimizer(Stateful):
    """Trains parameters with any optax transformation.

    ``tx`` sees a flat dict of arrays: by name if ``params`` is a module or named parameters, and
    by position otherwise.

    >>> weight = Parameter(jnp.ones(2))
    >>> optimizer = Optimizer([weight], optax.sgd(0.5))
    >>> weight.grad = jnp.ones(2)
    >>> optimizer.step()
    >>> weight.value
    Array([0.5, 0.5], dtype=float32)
    """

    _structure: Any

    def __init__(self, params: Any, tx: optax.GradientTransformation) -> None:
        if not (hasattr(tx, "init") and hasattr(tx, "update")):
            raise TypeError(
                f"Optimizer needs an optax transformation such as optax.adam(1e-3), but got {tx!r}."
            )
        self._parameters = Registry(keyed_parameters(params))
        self.tx = tx
        self._structure, self._slots = jax.tree.structure(()), Registry()
        values = self._values()
        with explicit_mesh_context(values.values()):
            self._store(tx.init(values))
        follow(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        follow(self, now=False)

    def _values(self) -> dict[Key, jax.Array]:
        return {key: parameter.detach() for key, parameter in self._parameters.items()}

    def _state(self) -> Any:
        return jax.tree.unflatten(self._structure, [slot.read() for slot in self._slots.values()])

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array of the state, with the parameter that it is kept beside."""
        parameters = self._parameters
        first = next(iter(parameters.values()))
        slots = jax.tree.unflatten(self._structure, self._slots.values())
        for path, slot in jax.tree.leaves_with_path(slots):
            owners = [parameters[key] for key in _keys_in(path) if key in parameters]
            yield slot, owners[-1] if owners else first

    def _store(self, state: Any) -> None:
        leaves, structure = jax.tree.flatten_with_path(state)
        arrays = {_name(path): firm(jnp.asarray(leaf)) for path, leaf in leaves}
        if structure == self._structure:
            for name, array in arrays.items():
                self._slots[name].write(array, "The optimizer's step")
        else:
            self._structure = structure
            self._slots = Registry({name: Slot(array) for name, array in arrays.items()})

    def step(self, grads: Mapping[str, Any] | None = None, **extra: Any) -> None:
        """Update the parameters from their ``.grad``, or from the dict that ``nn.grad`` returned.

        A parameter with no gradient does not move, and its part of the state stays as it is.
        ``extra`` goes to the transformation's ``update``.

        A line search, as in ``optax.lbfgs``, needs ``value`` and ``value_fn``, and gets ``grad``.
        While ``value_fn(values)`` runs, the parameters hold those values, so it can just use them.
        """
        gradients = self._gradients(grads)
        if extra and not isinstance(self.tx, _TAKE_EXTRA):
            raise TypeError(f"Optimizer.step got {list(extra)}, but tx takes no extra arguments.")
        if "value_fn" in extra:
            arrays = {n: as_array(x) if isinstance(x, float) else x for n, x in extra.items()}
            _apply_compiled(self, gradients, arrays)
        else:
            self._apply(gradients, extra)

    def _apply(self, gradients: dict[Key, jax.Array], extra: dict[str, Any]) -> None:
        values, state = self._values(), self._state()
        idle = values.keys() - gradients.keys()
        zeros = {key: jnp.zeros_like(values[key]) for key in idle}
        if "value_fn" in extra:
            value_fn = _at_trial_values(extra["value_fn"], self._parameters)
            extra = {"grad": gradients | zeros, **extra, "value_fn": value_fn}
        updates, new_state = self.tx.update(gradients | zeros, state, values, **extra)
        if idle:
            new_state = _keep_idle_state(state, new_state, idle)
        moved = {key: (values[key] + updates[key]).astype(values[key].dtype) for key in gradients}
        with HeldInterrupts():
            self._store(new_state)
            for key, value in moved.items():
                self._parameters[key].set_data(value)

    def _gradients(self, grads: Mapping[str, Any] | None) -> dict[Key, jax.Array]:
        """The gradients to apply, for those parameters that have one."""
        parameters = self._parameters
        if grads is None:
            found = {key: parameter.grad for key, parameter in parameters.items()}
        else:
            found = self._match(grads)
        gradients = {key: grad for key, grad in found.items() if grad is not None}
        if not gradients:
            raise RuntimeError(
                f"{type(self).__name__}.step: no parameter has a gradient. Computing the loss does "
                "not make one: call loss = nn.backward(loss_fn, ...) after zero_grad and before "
                "step, and check that the optimizer holds this model."
            )
        return gradients

    def _match(self, grads: Mapping[str, Any]) -> dict[Key, Any]:
        if not isinstance(grads, Mapping):
            raise TypeError(
                f"Optimizer.step takes the dict that nn.grad returns, not {type(grads).__name__}. "
                "In place of a closure, call nn.backward before step."
            )
        if 0 in self._parameters:
            raise ValueError(
                "Optimizer.step(grads) matches gradients by name, but this optimizer was given "
                "parameters without names. Give it the module, or model.named_parameters()."
            )
        unknown = [name for name in grads if name not in self._parameters]
        if unknown:
            raise ValueError(f"Optimizer.step got gradients for {unknown}, which it does not hold.")
        matched: dict[Key, Any] = {n: as_array(g) for n, g in grads.items() if g is not None}
        for name, grad in matched.items():
            if grad.shape != self._parameters[name].shape:
                raise ValueError(
                    f"Optimizer.step: the gradient for {name!r} has shape {grad.shape}, but the "
                    f"parameter has {self._parameters[name].shape}."
                )
        return matched

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of this optimizer's parameters."""
        zero_gradients(self._parameters.values(), set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of optax's state, as arrays by their paths, such as ``"0/mu/head.weight"``."""
        return {name: _raw(slot.read()) for name, slot in self._slots.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what ``state_dict`` gave. If anything does not fit, nothing changes."""
        current = self.state_dict()
        problems = [f"{name!r} is missing" for name in current if name not in state_dict]
        for name, value in state_dict.items():
            if name not in current:
                problems.append(f"{name!r} is unexpected")
            elif (shape := getattr(value, "shape", None)) != current[name].shape:
                problems.append(f"{name!r} has shape {shape}, not {current[name].shape}")
        if problems:
            raise ValueError(
                "Cannot load the optimizer's state, which must come from the same parameters and "
                f"transformation: {'; '.join(problems)}."
            )
        arrays = {name: cast_like(state_dict[name], like) for name, like in current.items()}
        with HeldInterrupts():
            for name, slot in self._slots.items():
                slot.write(_like_key(arrays[name], slot.peek()), "The optimizer's new state")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._parameters)} parameters)"

    def __getattr__(self, name: str) -> NoReturn:
        advice = (
            " For a rate that changes, give the transformation a schedule, as in "
            "optax.adam(optax.cosine_decay_schedule(1e-3, 10_000)). To assign group['lr'], use an "
            "optimizer from nn.optim."
        )
        problem = f"{type(self).__name__} has no attribute {name!r}."
        raise AttributeError(problem + advice * (name == "param_groups"))


# A line search is a loop that JAX would otherwise compile again on every eager step.
_apply_compiled = jit(Optimizer._apply)


class _Trial(Frame):
    """Shows parameters with other values than their own."""

    def __init__(self, values: Mapping[Parameter, jax.Array]) -> None:
        super().__init__()
        self.watch = Watch()
        self.written.update({parameter._slot: value for parameter, value in values.items()})


def _at_trial_values(
    value_fn: Callable[..., Any], parameters: Mapping[Key, Parameter]
) -> Callable[..., Any]:
    """Without this, a ``value_fn`` that calls the model gives one loss all along the line."""

    @functools.wraps(value_fn, updated=())  # optax reads the signature
    def evaluate(values: dict[Key, jax.Array], **keywords: Any) -> Any:
        trial = _Trial({parameters[key]: value for key, value in values.items()})
        with trial.active(), edits.fresh_jax_caches(True), grad_mode(True):
            return value_fn(values, **keywords)

    return evaluate


def keyed_parameters(params: Any) -> dict[Key, Parameter]:
    """The parameters of a module, a mapping or an iterable, by name if they have names."""
    if isinstance(params, Module):
        params = params.named_parameters()
    elif isinstance(params, Mapping):
        params = params.items()
    elif hasattr(params, "__array__") or isinstance(params, (set, frozenset)):
        raise TypeError(
            f"An optimizer takes a module or a list of parameters, not a {type(params).__name__}."
        )
    items = list(params)
    named = all(isinstance(item, tuple) and isinstance(item[0], str) for item in items)
    pairs: Iterable[tuple[Key, Any]] = items if named else enumerate(items)
    keyed: dict[Key, Parameter] = {}
    seen: set[Parameter] = set()
    for key, parameter in pairs:
        if not isinstance(parameter, Parameter):
            raise TypeError(
                f"An optimizer trains nn.Parameter objects, but item {key!r} is a "
                f"{type(parameter).__name__}. For groups, use nn.optim or optax.partition."
            )
        if key in keyed:
            raise ValueError(f"Two parameters are named {key!r}. Give each model its own prefix.")
        if parameter not in seen:
            keyed[key] = parameter
            seen.add(parameter)
    if not keyed:
        raise ValueError(
            "The optimizer got no parameters. Layers in a plain list are not registered: "
            "use nn.ModuleList."
        )
    return keyed


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _keys_in(path: Any) -> list[Any]:
    return [step.key for step in path if isinstance(step, jax.tree_util.DictKey)]


def _raw(array: jax.Array) -> jax.Array:
    return jax.random.key_data(array) if is_key(array) else array


def _like_key(array: jax.Array, like: jax.Array) -> jax.Array:
    return (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if is_key(like) else array
    )


def _keep_idle_state(old: Any, new: Any, idle: set[Key]) -> Any:
    """Undoes what a zero gradient did to momentum and the like."""
    before = dict(jax.tree.leaves_with_path(old))

    def choose(path: Any, leaf: Any) -> Any:
        return leaf if idle.isdisjoint(_keys_in(path)) else before.get(path, leaf)

    return jax.tree.map_with_path(choose, new)
