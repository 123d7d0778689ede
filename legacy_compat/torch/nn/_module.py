"""``torch.nn.Module``: nnfront's, with tensors for its parameters, inputs and results."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, ClassVar, Self

import jax
import numpy as np

import nnfront as nn
from nnfront._cells.base import CellBase
from nnfront._cells.hooks import add_hook
from nnfront._module import state_dicts
from nnfront._module.base import ModuleBase
from nnfront._module.call import call_adapters, call_module
from nnfront._state.authors import author_of_class
from nnfront._state.frames import is_eager, thread
from nnfront._state.stateful import ObservedDict, raw_attributes
from nnfront._tracing.untrained import note_eager_call
from nnfront.utils._spectral_norm import SpectralNorm

from .._bridges import through_jax, with_arrays
from .._cells import Buffer, Parameter, adopt, as_buffer, for_torch_code, is_native
from .._compiling import Compiled
from .._core import modes, versions
from .._core.devices import beside, beside_operands
from .._core.missing import lacks
from .._core.storage import array_of, on_slot
from .._core.tensor import Tensor, instances_in, wrap
from .._tables.conversion import parse_to, parse_type
from .._tables.creation import converted
from .._tables.registry import store
from .._thnn import BACKEND
from . import _loading
from ._backward_hooks import call_with_backward_hooks

# For nnfront's common kinds of computed attribute, the same calculation on tensors.
COMPUTED_ON_TENSORS: dict[type, Callable[..., Any]] = {}
# Until such a layer has run, torch's `weight` is the weight before its norm, which programs fill.
NEVER_CALLED: weakref.WeakSet[Any] = weakref.WeakSet()
_compiled: weakref.WeakKeyDictionary[Any, Compiled] = weakref.WeakKeyDictionary()


def _call_native(module: Any, args: Any, kwargs: Any) -> Any:
    """A module that is written for arrays, called with tensors."""
    given = instances_in(Tensor, (args, kwargs))
    if not given or (is_native(sys._getframe(2)) and all(x._is_cell for x in given)):
        return NotImplemented
    name = type(module).__name__
    output = through_jax(name, module, args, kwargs)
    is_in_place = raw_attributes(module).get("inplace") and author_of_class(type(module)).is_library
    return store(name, given[0], output) if is_in_place else output


call_adapters.append(_call_native)


def _are_arrays(args: Any, kwargs: Any, caller: FrameType) -> bool:
    """In torch code, a NumPy array is left for the forward to convert."""
    given = instances_in((Tensor, jax.Array, np.ndarray, CellBase), (args, kwargs))
    if not given:
        return modes.follows_jax() and not modes.local.in_jax
    if any(isinstance(x, Tensor) for x in given):
        return False
    is_numpy = all(isinstance(x, np.ndarray) for x in given)
    return not (is_numpy and versions.is_torch_code(caller))


def _call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = raw_attributes(module)
    has_hooks = own.get("_backward_hooks") or own.get("_backward_pre_hooks")
    if has_hooks and thread.grad_enabled:
        return call_with_backward_hooks(call_module, module, args, kwargs)
    return call_module(module, args, kwargs)


def _tensor_of(cell: Any) -> Any:
    if isinstance(cell, Tensor):
        return cell.detach()
    return cell if nn.is_lazy(cell) else beside(cell, on_slot(cell._slot))


class Module(nn.Module):
    """Base of torch's layers and models. It gives arrays for arrays, and tensors for tensors."""

    _may_hold_unregistered = True
    _backend = BACKEND
    _version: ClassVar[int] = 1

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = _compiled.get(self, _call) if _compiled else _call
        if (args and isinstance(args[0], Tensor)) or not _are_arrays(
            args, kwargs, sys._getframe(1)
        ):
            return call(self, *args, **kwargs)
        output = with_arrays(lambda *x, **named: _call(self, *x, **named), args, kwargs)
        if thread.grad_enabled and thread.frame is None and not thread.in_module:
            note_eager_call(self, output, sys._getframe(1))
        return output

    def compile(self, *, fullgraph: bool = False, disable: bool = False, **tuning: Any) -> None:
        if not disable:
            _compiled[self] = Compiled(_call, fullgraph)

    # Members

    def __getattr__(self, name: str) -> Any:
        if name not in raw_attributes(self).get("_computed", ()) or is_native(sys._getframe(1)):
            return ModuleBase.__getattr__(self, name)
        compute = self._computed[name]
        if isinstance(compute, SpectralNorm) and self in NEVER_CALLED:
            if not thread.in_module and is_eager():
                return getattr(self, f"{name}_orig").data
            NEVER_CALLED.discard(self)
        if type(compute) in COMPUTED_ON_TENSORS:
            return COMPUTED_ON_TENSORS[type(compute)](compute, self)
        computed = through_jax(type(compute).__name__, compute, (self,), {})
        return beside_operands([*self.parameters()], computed)

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, Tensor) or isinstance(value, Parameter):
            super().__setattr__(name, value)
            return
        members = self._members_with(name) if "_modules" in raw_attributes(self) else None
        if isinstance(value, Buffer) and value._is_new:
            value._is_new = False
            self._assign_member(name, value)
        elif members is not None and members is self._buffers:
            if members[name] is not value:
                self._put(members, name, as_buffer(value))
        elif members is not None:
            kind = "nn.Module" if members is self._modules else "nn.Parameter"
            raise TypeError(
                f"Cannot assign a Tensor to {type(self).__name__}.{name}. Assign an {kind} or None."
            )
        elif name in raw_attributes(self).get("_computed", ()):
            self._assign_computed(name, array_of(value.detach()))
        else:
            ModuleBase.__setattr__(self, name, value)

    def _assign_member(self, name: str, value: Any) -> None:
        """As in torch, a member may have the name of something in the class, such as a property."""
        if hasattr(type(self), name) and isinstance(value, (nn.Module, Parameter)):
            self._put(
                self._parameters if isinstance(value, Parameter) else self._modules, name, value
            )
        else:
            super()._assign_member(name, value)

    def _put(self, members: ObservedDict, name: str, value: Any) -> None:
        adopt(value)
        super()._put(members, name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        buffer = as_buffer(tensor) if isinstance(tensor, Tensor) else tensor
        super().register_buffer(name, buffer, persistent)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Any:
        found = super().named_parameters(prefix, recurse, remove_duplicate)
        return found if is_native(sys._getframe(1)) else ((k, for_torch_code(x)) for k, x in found)

    def parameters(self, recurse: bool = True) -> Any:
        found = super().parameters(recurse)
        return found if is_native(sys._getframe(1)) else (for_torch_code(x) for x in found)

    @property
    def _non_persistent_buffers_set(self) -> frozenset[str]:
        return frozenset(self._non_persistent_buffers)

    def _get_name(self) -> str:
        return type(self).__name__

    def register_backward_hook(self, hook: Callable[..., Any]) -> Any:
        """``grad_input`` is that of the module's own inputs, as for a full hook."""
        return self.register_full_backward_hook(hook)

    # Modes, gradients and placement

    def train(self, mode: bool = True) -> Self:
        return super().train(bool(mode))

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(versions.sets_to_none(set_to_none))

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            apply: Any = Module._apply  # A native module has none of its own.
            getattr(type(child), "_apply", apply)(child, fn)
        for cell in (self._parameters | self._buffers).values():
            if cell is not None:
                _convert(cell, fn)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        for_jax = (jax.Device, jax.sharding.Sharding, np.dtype, type(jax.numpy.float32))
        if any(isinstance(x, for_jax) for x in (*args, *kwargs.values())):
            return super().to(*args, **kwargs)
        dtype, device = parse_to(*args, **kwargs)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to casts to floating-point dtypes only, but got {dtype}.")
        return self._apply(
            lambda x: converted(
                x, dtype if x.is_floating_point() or x.is_complex() else None, device
            )
        )

    def cuda(self, device: Any = None, device_id: Any = None) -> Self:
        return self._apply(lambda x: x.cuda(device, device_id=device_id))

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: converted(x, *parse_type(dst_type)))

    def half(self) -> Self:
        return self._apply(lambda x: x.half() if x.is_floating_point() else x)

    def bfloat16(self) -> Self:
        return self._apply(lambda x: x.bfloat16() if x.is_floating_point() else x)

    def float(self) -> Self:
        return self._apply(lambda x: x.float() if x.is_floating_point() else x)

    def double(self) -> Self:
        return self._apply(lambda x: x.double() if x.is_floating_point() else x)

    def share_memory(self) -> Self:
        raise NotImplementedError(f"{lacks('Module.share_memory')} Processes share no JAX arrays.")

    # Saving and loading

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """As in torch, the values share the model's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        elif is_native(sys._getframe(1)):
            return super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in list(self._state_dict_pre_hooks.values()):
            hook.function(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            options = {"destination": destination, "prefix": f"{prefix}{name}."}
            if isinstance(child, Module):
                child.state_dict(**options, keep_vars=keep_vars)
            elif child is not None:
                own = child.state_dict(prefix=options["prefix"], keep_vars=True).items()
                destination.update(
                    (k, _tensor_of(x) if isinstance(x, CellBase) and not keep_vars else x)
                    for k, x in own
                )
        for hook in list(self._state_dict_hooks.values()):
            replaced = hook.function(self, destination, prefix, metadata)
            destination = destination if replaced is None else replaced
        return destination

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, cell in state_dicts._stored_cells(self):
            destination[prefix + name] = cell if keep_vars else _tensor_of(cell)
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + "_extra_state"] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        if not is_native(sys._getframe(1)):
            return _loading.load(self, state_dict, strict, assign)
        with jax.enable_x64(True):
            return super().load_state_dict(state_dict, strict, assign)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any, **named: Any
    ) -> None:
        load = local_metadata.get("load")
        if load is None:  # Some packages call this themselves.
            load = _loading.StepwiseLoad(assign=False, copies=True)
            load.errors = named.get("error_msgs", rest[-1] if rest else [])
        with jax.enable_x64(True):
            metadata = {**local_metadata, "load": load}
            super()._load_from_state_dict(state_dict, prefix, metadata, *rest, **named)
            if isinstance(load, _loading.StepwiseLoad):
                load.write_staged(self)

    def _register_state_dict_hook(self, hook: Callable[..., Any]) -> Any:
        return self.register_state_dict_post_hook(hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> Any:
        function = hook if with_module else functools.partial(_without_module, hook)
        return add_hook(self, "_load_state_dict_pre_hooks", function)


def _without_module(hook: Callable[..., Any], module: Any, *args: Any) -> Any:
    return hook(*args)


def _convert(cell: Any, function: Callable[[Any], Any]) -> None:
    """Gives a parameter or a buffer, and its gradient, what ``function`` makes of them."""
    old = cell.detach() if isinstance(cell, Tensor) else beside(cell, on_slot(cell._slot))
    with modes.no_grad():
        if (new := function(old)) is old:
            return
        grad = cell.grad
        if isinstance(cell, Tensor):
            cell.data = new
        else:
            cell.set_data(array_of(new))
            beside(new, cell)
        if grad is not None:
            cell.grad = (
                function(grad) if isinstance(cell, Tensor) else array_of(function(wrap(grad)))
            )
