"""L-BFGS: running its closure, and keeping its memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import as_array, cast_like, detach
from .._arrays.grad_mode import grad_mode
from .._cells.cells import Parameter
from .._cells.moving import keep_beside_parameters
from .._cells.uninitialized import is_lazy
from .._control.cond import cond
from .._control.scan import scan
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from .._state.stateful import ObservedDict
from . import _lbfgs_run as runs
from ._entries import Entries
from ._grouped import Rate
from ._lbfgs_run import Memory, Run, Settings
from ._optimizer import Optimizer
from ._saved import check_layout, checked_count, settings_of
from ._settings import checked_setting
from ._with_groups import WithGroups, refuse_complex

_RINGS = ("old_dirs", "old_stps", "ro")


@Optimizer.register
class LBFGS(WithGroups[Entries]):
    """Limited-memory BFGS (Nocedal, 1980), a quasi-Newton method, as ``torch.optim.LBFGS``.

    One ``step(closure)`` runs several iterations, and calls the closure to get the loss and the
    gradients at each point that it tries.

    Args:
        params: What to train: a module, or its parameters. They form a single group.
        lr: The length of a move, as a multiple of the quasi-Newton step. With a line search it is
            only the first length to try.
        max_iter: The most iterations in one ``step``.
        max_eval: About the most calls of the closure in one ``step``. By default it is a quarter
            more than ``max_iter``.
        tolerance_grad: A step ends early once no element of the gradient is larger than this.
        tolerance_change: It also ends once the loss or the parameters change by less than this.
        history_size: How many past moves are kept to estimate the curvature. Memory for
            ``2 * history_size`` copies of the parameters is set aside at the start.
        line_search_fn: ``"strong_wolfe"`` to search for each move's length, or None to use ``lr``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> x = nn.Parameter(jnp.zeros(2))
    >>> optimizer = nn.optim.LBFGS([x])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     return nn.backward(lambda: ((x - 3) ** 2).sum())
    >>> float(optimizer.step(closure)), x.value.round(4).tolist()
    (18.0, [3.0, 3.0])
    """

    def __init__(
        self,
        params: Any,
        lr: Rate = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        limits = max_iter, max_eval, tolerance_grad, tolerance_change
        settings = Settings(*limits, history_size, line_search_fn)
        super().__init__(params, {"lr": lr, **settings._asdict()})
        self._memory = ObservedDict({name: Slot() for name in Memory._fields})
        self._write(self._loaded({}, _checked_settings(self.param_groups[0])))

    def _new_group(self, entries: dict[str, Any]) -> Entries:
        if self.param_groups:
            raise ValueError("LBFGS moves all parameters along one line, so it takes one group.")
        refuse_complex(entries["params"])
        return Entries(entries)

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        yield from super()._state_slots()
        for slot in self._memory.values():
            yield slot, next(iter(self._parameters.values()))

    def _read(self) -> Memory:
        return Memory(**{name: slot.read() for name, slot in self._memory.items()})

    def _write(self, memory: Memory) -> None:
        for name, array in memory._asdict().items():
            self._memory[name].write(array, "The optimizer's step")
        keep_beside_parameters(self)

    def _flat_gradient(self) -> jax.Array:
        gradients, pairs = self._gradients(None), self._parameters.items()
        return _flat([gradients[k] if k in gradients else jnp.zeros_like(p) for k, p in pairs])

    def _move_to(self, point: jax.Array) -> None:
        parameters = list(self._parameters.values())
        parts = jnp.split(point, np.cumsum([parameter.size for parameter in parameters[:-1]]))
        with HeldInterrupts():
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.set_data(cast_like(part.reshape(parameter.shape), parameter._peek()))

    def step(self, closure: Callable[[], Any]) -> Any:
        """Run up to ``max_iter`` iterations, and return the loss from before the first.

        Args:
            closure: A function without arguments that zeroes the gradients and returns the result
                of ``nn.backward``. Under ``nn.jit`` all its calls but the first are in a compiled
                loop, so it may change only what ``nn.scan`` can carry.
        """
        if not callable(closure):
            raise TypeError(f"LBFGS.step needs a function, but got {type(closure).__name__}.")
        group = self.param_groups[0]
        settings = _checked_settings(group)

        def evaluate() -> tuple[Any, jax.Array]:
            with grad_mode(True):
                loss = closure()
            if np.size(loss) != 1 or loss is None:
                raise TypeError(f"LBFGS's closure must return the loss, but returned {loss!r}.")
            return loss, self._flat_gradient()

        loss, grad = evaluate()
        point, memory = _flat([p.detach() for p in self._parameters.values()]), self._read()
        if (
            memory.old_dirs.shape != (settings.history_size, len(point))
            or memory.d.dtype != point.dtype
        ):
            memory = self._loaded(self._saved_state() if len(memory.ro) else {}, settings)
        run = runs.begin(settings, memory, group["lr"], point, _detached(loss), grad)
        del memory
        run = (self._loop if is_eager() else self._compiled_loop)(settings, run, evaluate)
        with HeldInterrupts():
            self._move_to(run.point)
            self._write(run.memory)
        return loss

    def _loop(self, settings: Settings, run: Run, evaluate: Callable[[], Any]) -> Run:
        try:
            while not run.is_over:
                self._move_to(run.point)
                loss, grad = evaluate()
                with HeldInterrupts():
                    run = runs.advance_in_place(
                        settings, run.memory, run[1:], _detached(loss), grad
                    )
        except BaseException:
            self._move_to(run.start)  # Not a trial, which may be far off.
            raise
        return run

    def _compiled_loop(self, settings: Settings, run: Run, evaluate: Callable[[], Any]) -> Run:
        def advance(run: Run) -> Run:
            self._move_to(run.point)
            loss, grad = evaluate()
            return runs.advance(settings, run, _detached(loss), grad)

        def turn(run: Run, _: None) -> tuple[Run, None]:
            return cond(run.is_over, lambda: run, lambda: advance(run)), None

        if count := settings.most_evaluations():
            run, _ = scan(turn, run, length=count)
        return run

    def _saved_state(self) -> dict[str, Any]:
        memory = self._read()
        if isinstance(memory.pairs, jax.core.Tracer):
            raise RuntimeError(
                "LBFGS's state can be read, and can follow a change of its parameters or of "
                "history_size, only outside a compiled step."
            )
        counts = {"func_evals": int(memory.func_evals), "n_iter": int(memory.n_iter)}
        if not counts["n_iter"]:
            return counts if counts["func_evals"] else {}
        state, pairs, size = memory._asdict() | counts, int(memory.pairs), len(memory.ro)
        rows = [index % size for index in range(max(pairs - size, 0), pairs)]
        state |= {name: [getattr(memory, name)[row] for row in rows] for name in _RINGS}
        del state["pairs"]
        return state | {"t": float(memory.t), "prev_loss": float(memory.prev_loss)}

    def _loaded(self, state: Mapping[str, Any], settings: Settings) -> Memory:
        parameters = [parameter._peek() for parameter in self._parameters.values()]
        size = sum(parameter.size for parameter in parameters)
        dtype = jnp.result_type(jnp.float32, *(parameter.dtype for parameter in parameters))
        # No room for a history tells the first step that a lazy parameter had no size yet.
        room = 0 if any(map(is_lazy, self._parameters.values())) else settings.history_size
        memory = runs.empty_memory(size, room, dtype)
        counts = {x: jnp.int32(checked_count(state.get(x, 0))) for x in ("func_evals", "n_iter")}
        if not checked_count(state.get("n_iter", 0)):
            return memory._replace(**counts)
        names = {"d", "t", "old_dirs", "old_stps", "H_diag", "prev_flat_grad", "prev_loss"}
        if missing := names - state.keys():
            raise ValueError(f"its state lacks {sorted(missing)}.")
        if np.shape(state["d"]) != (size,):
            raise ValueError(f"it is for {np.size(state['d'])} values, but there are {size}.")
        arrays = {x: _like(state[x], getattr(memory, x)) for x in names - {*_RINGS}}
        kept = [state[name][-settings.history_size :] for name in _RINGS[:2]]
        if count := len(kept[0]):
            changes, moves = (jnp.stack([_like(x, memory.d) for x in ring]) for ring in kept)
            # An old torch worked `ro` out afresh in each iteration.
            saved = [x for x in state.get("ro") or () if x is not None][-count:]
            is_saved = len(state.get("ro") or ()) == len(state["old_dirs"]) and len(saved) == count
            ro = [_like(x, memory.t) for x in saved] if is_saved else 1 / (changes * moves).sum(1)
            rings = changes, moves, jnp.asarray(ro)
            for name, rows in zip(_RINGS, rings, strict=True):
                arrays[name] = getattr(memory, name).at[:count].set(rows)
        return memory._replace(**counts, **arrays, pairs=jnp.int32(count))

    @property
    def state(self) -> Mapping[Parameter, Mapping[str, Any]]:
        """A snapshot of the counts and the history, under the first parameter as in torch."""
        first = next(iter(self._parameters.values()))
        return MappingProxyType({first: MappingProxyType(self._saved_state())})

    @state.setter
    def state(self, states: Mapping[Parameter, Any]) -> None:
        state = states.get(next(iter(self._parameters.values())), {})
        self._write(self._loaded(state, _checked_settings(self.param_groups[0])))

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the settings, the counts and the history, in torch's layout."""
        state = self._saved_state()
        return {"state": {0: state} if state else {}, "param_groups": self._saved_groups()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state.

        Args:
            state_dict: What ``state_dict`` returned, in this class or in any torch's ``LBFGS``.
        """
        with self._naming_the_class():
            check_layout(state_dict, self.param_groups)
            (group,) = state_dict["param_groups"]
            if missing := [name for name in ("lr", *Settings._fields) if name not in group]:
                raise ValueError(f"it lacks {missing}, so it comes from another kind of optimizer.")
            state = state_dict["state"].get(group["params"][0], {})
            memory = self._loaded(state, _checked_settings(group))
        with HeldInterrupts():
            self._load_settings([settings_of(group)])
            self._write(memory)


def _checked_settings(group: Mapping[str, Any]) -> Settings:
    settings = Settings(*(checked_setting(name, group[name]) for name in Settings._fields))
    if settings.line_search_fn not in (None, "strong_wolfe"):
        raise ValueError(
            f"LBFGS's line_search_fn is None or 'strong_wolfe', not {settings.line_search_fn!r}."
        )
    if settings.history_size < 1:
        raise ValueError(f"LBFGS's history_size must be 1 or more, not {settings.history_size}.")
    return settings._replace(max_iter=int(settings.max_iter), max_eval=int(settings.max_eval))


def _flat(arrays: list[Any]) -> jax.Array:
    """One vector, in float32 at the least."""
    joined = jnp.concatenate([detach(as_array(array)).ravel() for array in arrays])
    return joined.astype(jnp.promote_types(joined.dtype, jnp.float32))


def _detached(loss: Any) -> jax.Array:
    array: jax.Array = detach(as_array(loss))
    return array


def _like(value: Any, like: jax.Array) -> jax.Array:
    return as_array(value).astype(like.dtype).reshape(like.shape)
