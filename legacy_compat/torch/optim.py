"""``torch.optim``: nnfront's own optimizers and schedulers, with tensors in their state."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence, ValuesView
from typing import Any

import jax
import numpy as np

import nnfront as nn
from nnfront._arrays.writable import unwrap
from nnfront._cells.base import CellBase
from nnfront._state.frames import is_eager
from nnfront._state.stateful import Stateful
from nnfront._state.values import same
from nnfront.optim._entries import MEMBERSHIP, Entries
from nnfront.optim._handwritten import Handwritten
from nnfront.optim._saved import check_layout, settings_of

from ._bridges import with_arrays
from ._cells import as_trained, with_their_types
from ._core import modes, versions
from ._core.devices import beside, beside_operands, device_of
from ._core.missing import Namespace, missing_from, out_of_reach
from ._core.numpy_memory import require_no_overlap
from ._core.steps import Converted
from ._core.storage import array_of, from_numpy, on_slot, rebind, view_of
from ._core.tensor import Tensor, map_over, wrap
from ._core.ties import settle_all
from ._schedulers import SCHEDULERS
from ._tables import METHODS
from .nn._module import Module

__getattr__ = missing_from(__name__)


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()


def _trained(item: Any) -> Any:
    return (item[0], as_trained(item[1])) if isinstance(item, tuple) else as_trained(item)


def _as_tensors(value: Any) -> Any:
    return map_over((jax.Array, np.ndarray), lambda x: wrap(unwrap(x)), value)


class _Source:
    """The dict or other group that a group was made from, which in torch is that very group."""

    def __init__(self, given: Any) -> None:
        # Another optimizer's group ends with its owner, and must not keep that alive.
        self._given = weakref.ref(given) if isinstance(given, Entries) else lambda: given
        self._seen = self._settings()

    def _settings(self) -> dict[str, Any]:
        return {k: x for k, x in (self._given() or {}).items() if k not in MEMBERSHIP}

    def pass_changes_on(self, group: Any) -> None:
        now = self._settings()
        for name, value in now.items():
            if isinstance(value, jax.core.Tracer) or not same(value, self._seen.get(name)):
                group[name] = value
        if is_eager():
            self._seen = now


_sources: weakref.WeakKeyDictionary[Entries, _Source] = weakref.WeakKeyDictionary()


def _follow_sources(optimizer: Any, args: Any, kwargs: Any) -> None:
    settle_all()
    for group in optimizer.param_groups:
        if (source := _sources.get(group)) is not None:
            source.pass_changes_on(group)


class _Group(Entries):
    """A group of an optimizer that is written with tensors. Its parameters are a list to edit."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        super().__init__({**entries, "params": list(entries["params"])})

    def __setitem__(self, name: str, value: Any) -> None:
        if name in MEMBERSHIP:
            self._entries[name] = value
        else:
            super().__setitem__(name, value)


class _ForTensors:
    """What all the optimizers here have in front of nnfront's."""

    param_groups: Any

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        group = dict(param_group)
        if isinstance(params := group.get("params"), Tensor):
            group["params"] = [as_trained(params)]
        elif isinstance(params, (Iterator, Sequence, ValuesView, nn.ParameterList)):
            group["params"] = [_trained(item) for item in params]
        for name, default in getattr(self, "defaults", {}).items():
            if default is required and name not in group:
                raise ValueError(f"A parameter group has no value for the required {name}.")
        with with_their_types(group["params"] if isinstance(group.get("params"), list) else ()):
            super().add_param_group(group)  # type: ignore[misc]
        if len(self.param_groups) == 1:
            self.register_step_pre_hook(_follow_sources)  # type: ignore[attr-defined]
        _sources[self.param_groups[-1]] = _Source(param_group)

    def _all_parameters(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(versions.sets_to_none(set_to_none))  # type: ignore[misc]


class Optimizer(_ForTensors, Handwritten):
    """Base of optimizers that are written with tensors."""

    def __init__(self, params: Any, defaults: Mapping[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("An optimizer takes an iterable of tensors or dicts, not one Tensor.")
        super().__init__(params, defaults)
        self.state = defaultdict(dict)  # type: ignore[assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        """Tensors are followed as they are, so the state can stay a plain dict."""
        Stateful.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "_parameters":  # in a wrapper that never calls __init__
            return self._keyed()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _new_group(self, entries: dict[str, Any]) -> Entries:
        return _Group(entries)

    def step(self, closure: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step method. Define one.")

    def state_dict(self) -> dict[str, Any]:
        positions = {x: i for i, x in enumerate(self._all_parameters())}
        state = {positions.get(key, key): value for key, value in self.state.items()}
        return {"state": state, "param_groups": self._saved_groups()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        groups = state_dict["param_groups"]
        keys = (key for group in groups for key in group["params"])
        parameters = dict(zip(keys, self._all_parameters(), strict=False))
        state: Any = defaultdict(dict)
        for key, saved in _as_tensors(state_dict["state"]).items():
            if (parameter := parameters.get(key)) is None:
                state[key] = saved
            else:
                state[parameter] = {name: _loaded(x, name, parameter) for name, x in saved.items()}
        with self._naming_the_class():
            check_layout(state_dict, self.param_groups)
        self._load_settings([settings_of(group) for group in groups])
        self.__setstate__({"state": state, "param_groups": self.param_groups})


nn.Optimizer.register(Optimizer)


def _loaded(saved: Any, name: str, parameter: Any) -> Any:
    """As in torch, all but the step count takes the parameter's device, and floats its dtype."""

    def load(tensor: Any) -> Any:
        if name == "step":
            return tensor.detach().clone()
        dtype = parameter.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(device_of(parameter), dtype, copy=True)

    return map_over(Tensor, load, saved)


class _Count(Tensor):
    """A copy of a step count. ``+=`` gives a new one, which the assignment then stores."""

    __iadd__ = METHODS["__add__"]


class _State(MutableMapping[Any, Any]):
    """A built-in optimizer's ``state``, or one parameter's part of it."""

    def __init__(self, native: Any, parameter: Any = None) -> None:
        self._native, self._parameter = native, parameter

    def __getitem__(self, key: Any) -> Any:
        value = self._native[key]
        if isinstance(value, CellBase):
            return beside(self._parameter, on_slot(value._slot))
        if isinstance(key, str) and key == "step" and not isinstance(value, jax.core.Tracer):
            count = np.array(value, np.float32)
            count.flags.writeable = False  # A write to this copy would be lost.
            return _Count._adopt(from_numpy(count))  # type: ignore[attr-defined]
        if isinstance(value, Mapping):
            return _State(value, key)
        return beside_operands(self._parameter, _as_tensors(value))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._native[key] = _for_nnfront(value)
        if type(value) is Tensor and isinstance(cell := self._native[key], CellBase):
            # Later writes to the tensor must arrive.
            rebind(value, beside(value, on_slot(cell._slot)))

    def __delitem__(self, key: Any) -> None:
        del self._native[key]

    def __contains__(self, key: object) -> bool:
        return key in self._native

    def __iter__(self) -> Iterator[Any]:
        yield from self._native

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return repr(dict(self))


def _for_nnfront(value: Any) -> Any:
    if isinstance(value, _State):
        return value._native
    return map_over(Tensor, lambda x: x if x._is_cell else array_of(x.detach()), value)


class _BuiltIn(_ForTensors):
    """The first base of each of torch's optimizers."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that does all of its step itself gets a plain ``state`` to keep things in."""
        own = inspect.unwrap(vars(cls).get("step", _BuiltIn.step))
        if (
            cls.__module__ != __name__
            and own is not _BuiltIn.step
            and "step" not in own.__code__.co_names
        ):
            plain = {
                name: inspect.unwrap(vars(Optimizer)[name])
                for name in ("state_dict", "load_state_dict")
            }
            plain["state"] = functools.cached_property(lambda self: defaultdict(dict))
            plain["state"].__set_name__(cls, "state")
            for name in plain.keys() - vars(cls).keys():
                setattr(cls, name, plain[name])
        super().__init_subclass__(**kwargs)

    @property
    def state(self) -> Any:
        return _State(super().state)  # type: ignore[misc]

    @state.setter
    def state(self, states: Any) -> None:
        super(_BuiltIn, type(self)).state.fset(self, _for_nnfront(states))  # type: ignore[misc]

    def step(self, closure: Any = None) -> Any:
        with modes.enable_grad():
            loss = None if closure is None else closure()
        parameters = self._all_parameters()
        if slots := [x._slot for x in parameters if x._grad.peek() is not None]:
            if len(set(slots)) < len(slots):
                raise RuntimeError(
                    "Two of the optimizer's parameters have the same memory, and one's update "
                    "would be lost. To tie them, assign one parameter to both layers."
                )
            for slot in slots:
                require_no_overlap(slot)
            with with_their_types(parameters):
                super().step()  # type: ignore[misc]
        return loss

    def state_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = _as_tensors(super().state_dict())  # type: ignore[misc]
        parameters = self._all_parameters()
        for position, state in saved["state"].items():
            live = self.state[parameters[position]]._native
            cells = {name: live[name] for name in state if name in live and name != "step"}
            state.update({k: on_slot(x._slot) for k, x in cells.items() if isinstance(x, CellBase)})
            beside_operands(parameters[position], state)
            if "step" in state:
                count = on_slot(live._group._steps)[live._position]
                state["step"] = view_of(count, Converted(np.dtype(np.float32)))
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        with with_their_types(self._all_parameters()):
            super().load_state_dict(_for_nnfront(state_dict))  # type: ignore[misc]


def _search(self: Any, closure: Any) -> Any:
    """LBFGS's step, which calls the closure again and again."""
    losses: list[Any] = []

    def evaluate() -> Any:
        loss = closure()
        losses[1:] = [loss]
        return array_of(loss.detach()) if isinstance(loss, Tensor) else loss

    with with_their_types(self._all_parameters()):
        nn.optim.LBFGS.step(self, evaluate)
    return losses[0]


def _optimizer(native: type) -> type:
    members: dict[str, Any] = {"__module__": __name__, "__doc__": native.__doc__}
    members |= {"step": _search} if native is nn.optim.LBFGS else {}
    made: type = type(native)(native.__name__, (_BuiltIn, native), members)
    return Optimizer.register(made)


class AveragedModel(Module, nn.optim.AveragedModel):
    """A running average of a model's weights."""

    def __init__(
        self,
        model: Any,
        device: Any = None,
        avg_fn: Any = None,
        multi_avg_fn: Any = None,
        use_buffers: bool = False,
    ) -> None:
        is_users = avg_fn is not None and not isinstance(avg_fn, functools.partial)
        blend = functools.partial(_blend_with, avg_fn) if is_users else avg_fn
        super().__init__(model, None, blend, multi_avg_fn, use_buffers)
        self.to(device)


def _blend_with(function: Any, *arrays: Any) -> Any:
    return with_arrays(function, arrays, {})


_OPTIMIZERS = {
    name: _optimizer(kind)
    for name, kind in vars(nn.optim).items()
    if isinstance(kind, type) and issubclass(kind, nn.Optimizer) and kind is not nn.Optimizer
}
globals().update(_OPTIMIZERS)
for _name, _kind in _OPTIMIZERS.items():
    globals()[_name.lower()] = Namespace(f"optim.{_name.lower()}", **{_name: _kind})
SparseAdam = out_of_reach("torch.optim.SparseAdam", "Gradients are dense here, so use Adam.")
optimizer = Namespace("optim.optimizer", Optimizer=Optimizer, required=required)
lr_scheduler = Namespace(
    "optim.lr_scheduler",
    **SCHEDULERS | {"_LRScheduler": SCHEDULERS["LRScheduler"]},
    Optimizer=Optimizer,
)
swa_utils = Namespace(
    "optim.swa_utils",
    **{x: getattr(nn.optim.swa_utils, x) for x in nn.optim.swa_utils.__all__}
    | {"AveragedModel": AveragedModel},
)
__all__ = [*_OPTIMIZERS, "Optimizer", "SparseAdam", "lr_scheduler", "swa_utils"]
