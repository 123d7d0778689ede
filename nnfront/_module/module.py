"""The base class of all layers and models."""

from __future__ import annotations

import builtins
import sys
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax.numpy as jnp

from .._arrays.convert import Device, DType, detach, resolve_device
from .._cells import moving
from .._cells.cells import Buffer, Parameter, storable, zero_gradients
from .._cells.retyping import retype
from .._reuse.overwriting import module_calls
from .._state import pytree
from .._state.cell_kinds import BufferName
from .._state.frames import is_eager, thread
from .._state.stateful import ObservedDict, attributes, raw_attributes, require_writable
from .._tracing.untrained import note_eager_call
from . import state_dicts
from .base import MEMBERS, ModuleBase
from .call import call_adapters, call_module
from .call_stack import join, printable
from .compiling import compile_module, compiled_calls
from .html import tree_html
from .unregistered import layer_inside, refuse_unregistered


class Module(ModuleBase):
    """The base class of all layers and models, as ``torch.nn.Module``.

    In ``__init__``, call ``super().__init__()`` and then assign layers, ``nn.Parameter`` objects
    and ``nn.Buffer`` objects as attributes. That registers them, so that ``parameters``,
    ``state_dict``, ``to`` and ``train`` reach them. Keep several layers in an ``nn.ModuleList``, as
    a plain list registers nothing. Define the computation in ``forward``, and run it by calling the
    module.

    Inputs and outputs are JAX arrays, so ``forward`` uses ``jax.numpy`` where torch code uses
    tensor methods. Gradients come from ``nn.backward``, and ``nn.jit`` compiles a module or a whole
    training step. A module is also a JAX pytree.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> class Scaled(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.linear = nn.Linear(3, 2)
    ...         self.factor = nn.Parameter(jnp.ones(2))
    ...     def forward(self, x):
    ...         return self.linear(x) * self.factor
    >>> model = Scaled()
    >>> model(jnp.ones((5, 3))).shape
    (5, 2)
    >>> list(model.state_dict())
    ['factor', 'linear.weight', 'linear.bias']
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        pytree.register(cls)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation, which each subclass defines.

        Do not call it directly: call the module itself, which also runs its hooks.

        Args:
            args, kwargs: Whatever the module was called with.
        """
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for adapter in call_adapters:
            if (output := adapter(self, args, kwargs)) is not NotImplemented:
                return output
        if id(self) not in compiled_calls or not is_eager():
            return call_module(self, args, kwargs)
        output = compiled_calls[id(self)](self, *args, **kwargs)
        if thread.grad_enabled and not thread.in_module:
            note_eager_call(self, output, sys._getframe(1))
        return output

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """From now on, run this module's calls through ``nn.jit``. Copies are not compiled.

        Inside ``nn.backward`` or another transform the call is traced like any other. So for
        training, compile the whole step with ``nn.jit``.

        Args:
            args: Refused. Pass the options by name.
            kwargs: The options of ``nn.jit``, and ``disable=True`` to undo this. Those of
                ``torch.compile`` are refused unless they have their defaults, or are ``fullgraph``.

        >>> import nnfront as nn
        >>> layer = nn.Linear(3, 2)
        >>> layer.compile()
        >>> layer(jnp.ones(3)).shape
        (2,)
        """
        if args:
            raise TypeError("Module.compile takes its options by name.")
        compile_module(self, **kwargs)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Buffer) and self._buffers.get(name) is not value:
            # As in torch, `self.state = self.initial` takes the value, and ties nothing.
            own = any(buffer is value for buffer in self._buffers.values())
            value = value.value if own else value
        if isinstance(value, (Parameter, Buffer, Module)):
            self._assign_member(name, value)
            return
        set_up = "_modules" in raw_attributes(self)
        if set_up and self._is_new_wrapped_layer(name, value):
            self._assign_member(name, value)
            return
        members = self._members_with(name) if set_up else None
        if members is None:
            if set_up and name in self._computed:
                self._assign_computed(name, value)
                return
            if name in MEMBERS:
                value = ObservedDict(value)
            super().__setattr__(name, value)
        elif members is self._buffers and value is not None and members[name] is not None:
            require_writable(self, name)
            array = storable(value)
            BufferName(members, name).assign(array if thread.grad_enabled else detach(array))
        elif members is self._buffers:
            self.register_buffer(name, value, name not in self._non_persistent_buffers)
        elif value is None:
            self._put(members, name, None)
        else:
            remedy = f"Use {name}.set_data(array), or assign an nn.Parameter."
            if members is self._modules:
                remedy = "Assign an nn.Module or None."
            raise TypeError(
                f"Cannot assign {type(value).__name__} to {type(self).__name__}.{name}. {remedy}"
            )

    def _assign_computed(self, name: str, value: Any) -> None:
        if not hasattr(compute := self._computed[name], "assign"):
            raise AttributeError(
                f"{type(self).__name__}.{name} is computed from other parameters. "
                "Change those, or remove the reparametrisation first."
            )
        compute.assign(self, value)

    def _is_new_wrapped_layer(self, name: str, value: object) -> bool:
        """False for a second way to call what is registered already, as in a compiled ``self``."""
        layer = layer_inside(value)
        if layer is None or name in self._modules:
            return layer is not None
        return layer not in set(self.modules()) and self not in set(layer.modules())

    def _assign_member(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            target = self._parameters
        else:
            target = self._buffers if isinstance(value, Buffer) else self._modules
        holder = self._members_with(name)
        if holder is target and target[name] is value and not self._is_wrapped(name):
            return
        if holder is self._parameters and target is not holder:
            raise TypeError(
                f"Cannot assign {type(value).__name__} over the parameter "
                f"{type(self).__name__}.{name}. Assign an nn.Parameter, or delete it first."
            )
        self._check_name(name)
        if hasattr(type(self), name) or name in self._computed:
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        if holder is not target and (holder is not None or name in attributes(self)):
            delattr(self, name)
        self._put(target, name, value)
        if isinstance(value, Buffer):
            self._set_persistent(name, value.persistent)

    def __delattr__(self, name: str) -> None:
        members = self._members_with(name)
        if members is None:
            super().__delattr__(name)
            return
        self._remove(members, name)
        self._set_persistent(name, True)

    def __dir__(self) -> list[str]:
        members = [name for kind in (*MEMBERS, "_computed") for name in getattr(self, kind)]
        return sorted({*super().__dir__(), *filter(str.isidentifier, members)})

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A member's name must be a string, but got {type(name).__name__}.")
        if not name or "." in name:
            raise KeyError(f"A member's name cannot be empty or contain '.', but got {name!r}.")

    def _register(self, members: ObservedDict, name: str, value: Any, kind: builtins.type) -> None:
        self._check_name(name)
        if name not in members and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        is_wrapped_layer = kind is Module and layer_inside(value) is not None
        if value is not None and not isinstance(value, kind) and not is_wrapped_layer:
            raise TypeError(
                f"{type(self).__name__}.{name} must be an nn.{kind.__name__} or None, "
                f"but got {type(value).__name__}."
            )
        self._put(members, name, value)

    def _put(self, members: ObservedDict, name: str, value: Any) -> None:
        """A compiled or decorated layer is the attribute, and the layer itself the member."""
        require_writable(self, name)
        layer = layer_inside(value)
        members[name] = value if layer is None else layer
        if layer is not None:
            super().__setattr__(name, value)
        elif self._is_wrapped(name):
            super().__delattr__(name)

    def _remove(self, members: ObservedDict, name: str) -> None:
        require_writable(self, name)
        del members[name]
        if self._is_wrapped(name):
            super().__delattr__(name)

    def _is_wrapped(self, name: str) -> bool:
        return layer_inside(raw_attributes(self).get(name)) is not None

    def _set_persistent(self, name: str, persistent: bool) -> None:
        if not persistent:
            self._non_persistent_buffers[name] = True
        elif name in self._non_persistent_buffers:
            del self._non_persistent_buffers[name]

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter to this module, as assigning it to an attribute does.

        Args:
            name: The attribute's name, which cannot be empty or contain a dot.
            param: The ``nn.Parameter``, or None to reserve the name, as for a bias that is off.
        """
        self._register(self._parameters, name, param, Parameter)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add state that is moved and saved with the module but not trained, such as a mask.

        Args:
            name: The attribute's name, which cannot be empty or contain a dot.
            tensor: An array, which is wrapped in an ``nn.Buffer``; a ``Buffer``; or None to reserve
                the name.
            persistent: Whether ``state_dict`` includes it.
        """
        if tensor is not None and not isinstance(tensor, Buffer):
            tensor = Buffer(tensor, persistent=persistent)
        self._register(self._buffers, name, tensor, Buffer)
        self._set_persistent(name, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child to this module, as assigning it to an attribute does.

        Args:
            name: The child's name. It need not be an identifier, but cannot contain a dot.
            module: The child, or None to reserve the name.
        """
        self._register(self._modules, name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """Return a module below this one, or raise ``AttributeError`` if there is none.

        Args:
            target: Its dotted path, such as ``"layer4.0.conv1"``. ``""`` gives this module.
        """
        module: Module = self._get(target, Module) if target else self
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Replace or add a module below this one.

        Args:
            target: Its dotted path, such as ``"layer4.0.conv1"``. The parent must exist.
            module: The module to put there.
            strict: Whether it is an error if no module is at that path yet.
        """
        if not target or not isinstance(module, Module):
            raise ValueError("set_submodule needs a path that is not empty, and an nn.Module.")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            self.get_submodule(target)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at the dotted path ``target``, such as ``"head.weight"``."""
        parameter: Parameter = self._get(target, Parameter)
        return parameter

    def get_buffer(self, target: str) -> Buffer:
        """Return the buffer at the dotted path ``target``, such as ``"norm.running_mean"``."""
        buffer: Buffer = self._get(target, Buffer)
        return buffer

    def _get(self, target: str, kind: builtins.type) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, name, None)
        if owner._is_wrapped(name):
            found = layer_inside(found)
        if not isinstance(found, kind):
            members = (owner._parameters | owner._buffers | owner._modules).items()
            raise AttributeError(
                f"{type(self).__name__} has no {kind.__name__.lower()} {target!r}. At that level "
                f"it has {[key for key, member in members if isinstance(member, kind)]}."
            )
        return found

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield ``(dotted path, module)`` for this module and all below it, parents first.

        Args:
            memo: A set of modules to skip, with all below them.
            prefix: This module's own path, with which all others start.
            remove_duplicate: Whether a module that is held in several places comes only once.
        """
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in list(self._modules.items()):
            if child is not None:
                yield from child.named_modules(memo, join(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield ``(name, module)`` for the modules directly below this one, each once."""
        return self._named("_modules", "", recurse=False, remove_duplicate=True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield ``(dotted path, parameter)`` for each parameter, frozen ones included.

        Args:
            prefix: A path to put before each name.
            recurse: Whether to include the parameters of the modules below this one.
            remove_duplicate: Whether a tied parameter comes only once, under its first name.
        """
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Buffer]]:
        """Yield ``(dotted path, buffer)`` for each buffer, persistent or not.

        Args:
            prefix: A path to put before each name.
            recurse: Whether to include the buffers of the modules below this one.
            remove_duplicate: Whether a tied buffer comes only once, under its first name.
        """
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def _named(
        self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        if recurse and kind == "_parameters":
            owners = list(owners)
            refuse_unregistered(owners)
        seen = set()
        for path, owner in owners:
            for name, member in list(getattr(owner, kind).items()):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield join(path, name), member

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Yield this module and all below it, parents first.

        Args:
            remove_duplicate: Whether a module that is held in several places comes only once.
        """
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        """Yield the modules directly below this one, each once."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter, frozen ones included. A tied one comes once.

        Args:
            recurse: Whether to include the parameters of the modules below this one.
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """Yield each buffer. A tied one comes once.

        Args:
            recurse: Whether to include the buffers of the modules below this one.
        """
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn(module)`` on every module, children before their parent, and return this one.

        It is the usual way to initialise a model's weights.
        """
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes, gradients and placement

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training or evaluation mode, and return it.

        The mode matters to layers such as dropout and batch normalisation. It does not switch
        gradients on or off.

        Args:
            mode: True for training, and False for evaluation.
        """
        if not isinstance(mode, bool):
            raise ValueError(f"train expects True or False, but got {mode!r}.")
        refuse_unregistered([("", self)])
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Put this module and all below it in evaluation mode, as ``train(False)`` does."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter in and below this module, and return the module.

        Args:
            requires_grad: True to train the parameters, and False to freeze them.
        """
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients that ``nn.backward`` has added up in this module's parameters.

        Args:
            set_to_none: If True, each ``.grad`` becomes None. If False, existing gradients are
                filled with zeros.
        """
        zero_gradients(self.parameters(), set_to_none)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move the parameters and buffers, cast the floating-point ones, or both. Return ``self``.

        The module changes in place, and parameters keep their identity, so an optimizer goes on
        training them. As in torch, plain array attributes are left alone.

        Args:
            args: A device, a dtype, or both in that order; or an array, whose device and dtype are
                taken. A device is ``"cpu"``, ``"cuda"``, ``"cuda:1"``, ``"tpu"``, a ``jax.Device``
                or a sharding. A dtype is one of JAX's, such as ``jnp.bfloat16``.
            kwargs: The same as ``device=`` and ``dtype=``. With ``non_blocking=False``, the call
                waits until the arrays have arrived.
        """
        moving.move([*self.parameters(), *self.buffers()], *args, **kwargs)
        return self

    def cpu(self) -> Self:
        """Move all state to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Device = None) -> Self:
        """Move all parameters and buffers to a GPU, and return the module.

        Args:
            device: The GPU's number, a name such as ``"cuda:1"``, or a ``jax.Device``. By default
                it is the first GPU.
        """
        return self.to("cuda" if device is None else device)

    def half(self) -> Self:
        """Cast floating-point state to float16."""
        return self.to(jnp.float16)

    def bfloat16(self) -> Self:
        """Cast floating-point state to bfloat16."""
        return self.to(jnp.bfloat16)

    def float(self) -> Self:
        """Cast floating-point state to float32."""
        return self.to(jnp.float32)

    def double(self) -> Self:
        """Cast floating-point state to float64, which needs ``jax_enable_x64``."""
        return self.to(jnp.float64)

    def type(self, dst_type: DType) -> Self:
        """Cast every parameter and buffer. Unlike ``to``, this casts integers too.

        Args:
            dst_type: A dtype, or one of torch's old names such as ``"torch.cuda.FloatTensor"``,
                which also moves the state.

        >>> import nnfront as nn
        >>> nn.BatchNorm1d(2).type(jnp.float16).num_batches_tracked.dtype
        dtype('float16')
        """
        retype(dict([*self.named_parameters(), *self.named_buffers()]), dst_type)
        return self

    def to_empty(self, *, device: Device, recurse: bool = True) -> Self:
        """Move state whose values are about to be replaced. Unlike in torch, they are kept.

        Args:
            device: Where it goes, as for ``to``.
            recurse: Whether the state of the modules below this one moves too.

        >>> import nnfront as nn
        >>> nn.Linear(3, 2).to_empty(device="cpu").weight.shape
        (2, 3)
        """
        cells = [*self.parameters(recurse), *self.buffers(recurse)]
        moving.move(cells, resolve_device(device))
        return self

    # Saving and loading

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """Return the arrays of all parameters and persistent buffers, by their dotted paths.

        It is a snapshot, which later steps leave alone, so it needs no ``deepcopy``. Until the
        model changes, an in-place write to one of its values reaches the model, as in torch.

        Args:
            destination: A dict to add the entries to, in place of a new one.
            prefix: Text to put before each key, such as ``"encoder."``.
            keep_vars: Whether to give the live ``Parameter`` and ``Buffer`` objects, not arrays.
        """
        if destination is None:
            refuse_unregistered(list(self.named_modules()))
            destination = OrderedDict()
        state_dicts.collect(self, destination, prefix, keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state_dicts.IncompatibleKeys:
        """Copy saved arrays into this module's parameters and buffers.

        Either everything is loaded, or nothing changes and an error lists every problem. A wrong
        shape is always an error. A parameter that is tied under several names needs to be given
        under only one of them. The result has the lists ``missing_keys`` and ``unexpected_keys``.

        Args:
            state_dict: Arrays by their dotted paths, as from ``state_dict``, ``nn.load`` or
                ``legacy_compat.load``.
            strict: Whether a missing or an unexpected key is an error.
            assign: If True, the model takes on the dtype and device of each given array. If False,
                the arrays are converted to the model's.
        """
        return state_dicts.load(self, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """As in torch, a subclass may edit ``state_dict`` before it passes all arguments on."""
        report = (missing_keys, unexpected_keys, error_msgs)
        state_dicts.stage_own_state(self, state_dict, prefix, local_metadata, strict, *report)

    # Display

    def extra_repr(self) -> str:
        """Return the settings to show in the module's repr. A subclass may override it."""
        return ""

    def _repr_lines(self) -> list[str]:
        return [f"({printable(name)}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._repr_lines()
        if not children and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        body = "\n".join(filter(None, [extra, *children]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"

    def _repr_html_(self) -> str:
        return tree_html(self)


pytree.register(Module)
module_calls.add(Module.__call__.__code__)
