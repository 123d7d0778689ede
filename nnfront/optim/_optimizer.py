"""Applying an optax transformation to parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from .._arrays.convert import as_array, cast_like, is_key, strongly_typed
from .._arrays.grad_mode import grad_mode
from .._arrays.loading import Write, checked_like, write_all
from .._arrays.placement import explicit_mesh_context
from .._arrays.views import view_of
from .._cells.cells import Parameter
from .._cells.moving import keep_beside_parameters
from .._jit.jit import jit
from .._state import invalidation
from .._state.frames import Frame, is_eager
from .._state.interrupts import HeldInterrupts
from .._state.ownership import allocated
from .._state.slot import Slot
from .._state.stateful import ObservedDict
from .._state.values import is_library_code
from .._tracing.listening import library_only
from ._base import Key, keyed_parameters
from ._handwritten import Handwritten
from ._optax_layout import refuse_guessed_axes

# MultiSteps passes extra arguments on, but does not say so with its type.
_TAKE_EXTRA = (optax.GradientTransformationExtraArgs, optax.MultiSteps)
# Where the states of MultiSteps and apply_every keep gradients for a later step.
_ACCUMULATORS = (jax.tree_util.GetAttrKey("acc_grads"), jax.tree_util.GetAttrKey("grad_acc"))


class Optimizer(Handwritten):
    """An optimizer that trains parameters with any optax transformation, or a base for your own.

    As in torch, a subclass may pass a dict of ``defaults`` in place of ``tx``, and write its own
    ``step`` over ``param_groups`` and ``state``. Only such a subclass has parameter groups and
    works with the schedulers. With ``tx``, give the transformation an optax schedule.

    Args:
        params: What to train: a module, or its ``parameters()`` or ``named_parameters()``.
        tx: An optax transformation, such as ``optax.adam(1e-3)``. It sees a flat dict of arrays: by
            name if ``params`` is a module or named parameters, and by position otherwise. Weights
            have torch's layout, ``(out, in, ...)``, so a rule that would assume Flax's, such as
            optax's Muon, is refused unless it is told the axes.
        defaults: For a subclass with its own ``step``, the settings that each group gets unless it
            has its own, such as ``{"lr": 0.1}``. It may also be passed as the second argument.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> import optax
    >>> weight = nn.Parameter(jnp.ones(2))
    >>> optimizer = nn.Optimizer([weight], optax.sgd(0.5))
    >>> weight.grad = jnp.ones(2)
    >>> optimizer.step()
    >>> weight.value
    Array([0.5, 0.5], dtype=float32)
    """

    _structure: Any
    # None in a subclass that steps by itself.
    tx: Any = None

    def __init__(
        self, params: Any, tx: Any = None, *, defaults: Mapping[str, Any] | None = None
    ) -> None:
        if tx is not None and defaults is not None:
            raise TypeError("Optimizer takes an optax transformation or defaults, but got both.")
        if type(self).step is not Optimizer.step and (
            defaults is not None or isinstance(tx, Mapping)
        ):
            super().__init__(params, tx if defaults is None else defaults)
            return
        if not (hasattr(tx, "init") and hasattr(tx, "update")):
            raise TypeError(
                f"Optimizer needs an optax transformation such as optax.adam(1e-3), but got "
                f"{tx!r}. Only a subclass with its own step passes a dict of defaults."
            )
        self._parameters = ObservedDict(keyed_parameters(params))
        self.tx = tx
        self._structure, self._slots = jax.tree.structure(()), ObservedDict()
        values = self._values()
        with explicit_mesh_context(values.values()):
            state = tx.init(values)
            refuse_guessed_axes(tx, values, state)
            self._store(state)
        # What a rule makes is new, unless it keeps a parameter's own array.
        given = set(map(id, values.values()))
        for slot in self._slots.values():
            if id(slot.array) not in given:
                allocated(slot.array)
        keep_beside_parameters(self)

    def __getstate__(self) -> dict[str, Any]:
        if self.tx is None:
            return super().__getstate__()
        # A tree of that structure, as JAX pickles the structure itself by a private name.
        tree = jax.tree.unflatten(self._structure, range(len(self._slots)))
        return {**super().__getstate__(), "_structure": tree}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "tx" in state and not isinstance(state["_structure"], jax.tree_util.PyTreeDef):
            state = {**state, "_structure": jax.tree.structure(state["_structure"])}
        super().__setstate__(state)

    def _values(self) -> dict[Key, jax.Array]:
        return {key: parameter.detach() for key, parameter in self._parameters.items()}

    def _state(self) -> Any:
        return jax.tree.unflatten(self._structure, [slot.read() for slot in self._slots.values()])

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        if self.tx is None:
            yield from super()._state_slots()
            return
        parameters = self._parameters
        first = next(iter(parameters.values()))
        slots = jax.tree.unflatten(self._structure, self._slots.values())
        for path, slot in jax.tree.leaves_with_path(slots):
            owners = [parameters[key] for key in _keys_in(path) if key in parameters]
            yield slot, owners[-1] if owners else first

    def _store(self, state: Any) -> None:
        leaves, structure = jax.tree.flatten_with_path(state)
        arrays = {_name(path): strongly_typed(jnp.asarray(leaf)) for path, leaf in leaves}
        if structure == self._structure:
            for name, array in arrays.items():
                self._slots[name].write(array, "The optimizer's step")
        else:
            self._structure = structure
            self._slots = ObservedDict({name: Slot(array) for name, array in arrays.items()})

    def step(self, grads: Mapping[str, Any] | None = None, **extra: Any) -> None:
        """Update the parameters once, from their ``.grad`` or from the gradients that are given.

        A parameter with no gradient does not move, and its part of the state stays as it is, unless
        ``optax.MultiSteps`` holds earlier gradients for it.

        Args:
            grads: The dict that ``nn.grad`` returned, to be used in place of ``.grad``. The
                optimizer must have been given a module or named parameters.
            extra: Further keywords for ``tx.update``. A line search, as in ``optax.lbfgs``, needs
                the loss as ``value`` and a function ``value_fn``, and is given ``grad`` for you.
                While ``value_fn(values)`` runs, the parameters hold the values being tried, so it
                can simply call the model.
        """
        if self.tx is None:
            raise NotImplementedError(
                f"{type(self).__name__} has no tx, so it must step by itself."
            )
        if "closure" in extra:
            raise TypeError("Optimizer.step takes no closure. Call nn.backward before step.")
        gradients = self._gradients(grads)
        if extra and not isinstance(self.tx, _TAKE_EXTRA):
            raise TypeError(f"Optimizer.step got {list(extra)}, but tx takes no extra arguments.")
        if "value_fn" in extra:
            arrays = {n: as_array(x) if isinstance(x, float) else x for n, x in extra.items()}
            _apply_compiled(self, gradients, arrays)
        else:
            with library_only(not is_eager() and is_library_code((self.tx, extra))):
                self._apply(gradients, extra)

    def _apply(self, gradients: dict[Key, jax.Array], extra: dict[str, Any]) -> None:
        values, state = self._values(), self._state()
        idle = values.keys() - gradients.keys()
        zeros = {key: jnp.zeros_like(values[key]) for key in idle}
        if "value_fn" in extra:
            value_fn = _at_trial_values(extra["value_fn"], self._parameters)
            extra = {"grad": gradients | zeros, **extra, "value_fn": value_fn}
        updates, new_state = self.tx.update(gradients | zeros, state, values, **extra)
        owed = _owed_a_step(state, {key for key in idle if self._parameters[key].requires_grad})
        if idle:
            new_state = _keep_idle_state(state, new_state, idle, owed)
        changes = {key: updates[key] for key in gradients}
        changes |= {key: jnp.where(is_owed, updates[key], 0) for key, is_owed in owed.items()}
        moved = {key: (values[key] + x).astype(values[key].dtype) for key, x in changes.items()}
        with HeldInterrupts():
            self._store(new_state)
            for key, value in moved.items():
                self._parameters[key].set_data(value)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of optax's state, as arrays by their paths, such as ``"0/mu/head.weight"``."""
        if self.tx is None:
            return super().state_dict()
        label = "a value of an optimizer's state_dict()"
        slots = self._slots.items()
        return {name: _raw(view_of(x, x.read(), label, detached=True)) for name, x in slots}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. If anything in it does not fit, nothing changes.

        Args:
            state_dict: What ``state_dict`` returned, for the same parameters and transformation.
        """
        if self.tx is None:
            return super().load_state_dict(state_dict)
        shapes = {name: _raw(slot.peek()).shape for name, slot in self._slots.items()}
        problems = [f"{name!r} is missing" for name in shapes if name not in state_dict]
        for name, value in state_dict.items():
            if name not in shapes:
                problems.append(f"{name!r} is unexpected")
            elif (shape := getattr(value, "shape", None)) != shapes[name]:
                problems.append(f"{name!r} has shape {shape}, not {shapes[name]}")
        if problems:
            raise ValueError(
                "Cannot load the optimizer's state, which must come from the same parameters and "
                f"transformation: {'; '.join(problems)}."
            )
        write_all([_planned_load(slot, state_dict[name]) for name, slot in self._slots.items()])

    def __repr__(self) -> str:
        if self.tx is None:
            return super().__repr__()
        return f"{type(self).__name__}({len(self._parameters)} parameters)"

    def __getattr__(self, name: str) -> Any:
        if name == "_parameters" and self.tx is None:  # in a wrapper that never calls __init__
            return self._keyed()
        advice = (
            " For a rate that changes, give the transformation a schedule, as in "
            "optax.adam(optax.cosine_decay_schedule(1e-3, 10_000)). To assign group['lr'] or "
            "use a scheduler, take an optimizer from nn.optim."
        )
        problem = f"{type(self).__name__} has no attribute {name!r}."
        raise AttributeError(problem + advice if name == "param_groups" else problem)


# A line search is a loop that JAX would otherwise compile again on every eager step.
_apply_compiled = jit(Optimizer._apply)


def _at_trial_values(
    value_fn: Callable[..., Any], parameters: Mapping[Key, Parameter]
) -> Callable[..., Any]:
    """``value_fn``, run with the parameters set to the values that the line search is trying.

    Otherwise, one that calls the model would give the same loss all along the line.
    """

    @functools.wraps(value_fn, updated=())  # optax reads the signature
    def evaluate(values: dict[Key, jax.Array], **keywords: Any) -> Any:
        trial = Frame()
        trial.written = {parameters[key]._slot: value for key, value in values.items()}
        with trial.active(), invalidation.fresh_jax_caches(True), grad_mode(True):
            return value_fn(values, **keywords)

    return evaluate


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _keys_in(path: Any) -> list[Any]:
    return [step.key for step in path if isinstance(step, jax.tree_util.DictKey)]


def _raw(array: jax.Array) -> jax.Array:
    return jax.random.key_data(array) if is_key(array) else array


def _planned_load(slot: Slot, value: Any) -> Write:
    store, like = functools.partial(slot.write, what="The optimizer's new state"), slot.peek()
    if not is_key(like):
        return Write(slot, checked_like(value, like), store)
    words = cast_like(value, _raw(like))
    return Write(slot, jax.random.wrap_key_data(words, impl=jax.random.key_impl(like)), store)


def _owed_a_step(state: Any, idle: set[Key]) -> dict[Key, jax.Array]:
    """For each of ``idle`` whose gradients are accumulated, whether any are waiting."""
    owed: dict[Key, jax.Array] = {}
    if not idle:
        return owed
    for path, leaf in jax.tree.leaves_with_path(state):
        if any(step in _ACCUMULATORS for step in path):
            for key in idle.intersection(_keys_in(path)[-1:]):
                owed[key] = (leaf != 0).any() | owed.get(key, False)
    return owed


def _keep_idle_state(old: Any, new: Any, idle: set[Key], owed: dict[Key, jax.Array]) -> Any:
    """Undoes what a zero gradient did to momentum and the like."""
    before = dict(jax.tree.leaves_with_path(old))

    def choose(path: Any, leaf: Any) -> Any:
        owners = [key for key in _keys_in(path) if key in idle]
        if not owners or path not in before:
            return leaf
        is_owed = owed.get(owners[-1])
        return before[path] if is_owed is None else jnp.where(is_owed, leaf, before[path])

    return jax.tree.map_with_path(choose, new)
