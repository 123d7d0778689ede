"""The base class of all layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax.numpy as jnp

from . import _moving, _pytree, _slips, _state_dict
from ._arrays import Device
from ._call import call_module
from ._cells import Buffer, Parameter, zero_gradients
from ._module_hooks import HOOK_REGISTRIES, Hookable
from ._running import join, printable
from ._state.frames import is_eager
from ._state.stateful import Registry, attributes, require_writable, unwatched_attributes

_MEMBERS = ("_parameters", "_buffers", "_modules")
_REGISTRIES = (*_MEMBERS, "_non_persistent_buffers", "_computed", *HOOK_REGISTRIES)


class Module(Hookable):
    """A layer or model, as in ``torch.nn``: assign its parts in ``__init__``, define ``forward``.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = Parameter(jnp.full(3, 2.0))
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> Scale()(jnp.ones(3))
    Array([2., 2., 2.], dtype=float32)
    """

    training: bool
    _parameters: Registry
    _buffers: Registry
    _modules: Registry
    # name -> function(module): attributes worked out on each read, such as a normalised weight.
    _computed: Registry

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _pytree.register(cls)

    def __init__(self) -> None:
        unwatched_attributes(self).update({name: Registry() for name in _REGISTRIES}, training=True)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module itself, which also runs its hooks."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_module(self, args, kwargs)

    # Members

    def __getattr__(self, name: str) -> Any:
        if is_eager():  # Nothing is watching, so spare each read its report.
            own = unwatched_attributes(self)
            for kind in _MEMBERS:
                if name in own.get(kind, ()):
                    return own[kind][name]
        if name in _REGISTRIES:
            raise AttributeError(
                f"{type(self).__name__} is not set up: call super().__init__() first in __init__."
            )
        if not name.startswith("__") and "_modules" in unwatched_attributes(self):
            members = self._members_with(name)
            if members is not None:
                return members[name]
            if name in self._computed:
                return self._computed[name](self)
        if isinstance(getattr(type(self), name, None), property):
            return object.__getattribute__(self, name)  # shows the property's own AttributeError
        advice = f". {_slips.MODULE_ADVICE[name]}" if name in _slips.MODULE_ADVICE else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{advice}")

    def _members_with(self, name: str) -> Registry | None:
        for kind in _MEMBERS:
            members: Registry = getattr(self, kind)
            if name in members:
                return members
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Buffer) and self._buffers.get(name) is not value:
            # As in torch, `self.state = self.initial` takes the value, and ties nothing.
            own = any(buffer is value for buffer in self._buffers.values())
            value = value.value if own else value
        if isinstance(value, (Parameter, Buffer, Module)):
            self._assign_member(name, value)
            return
        set_up = "_modules" in unwatched_attributes(self)
        members = self._members_with(name) if set_up else None
        if members is None:
            if set_up and name in self._computed:
                raise AttributeError(
                    f"{type(self).__name__}.{name} is computed from other parameters. "
                    "Change those, or remove the reparametrisation first."
                )
            if name in _MEMBERS:
                value = Registry(value)
            super().__setattr__(name, value)
        elif members is self._buffers and value is not None and members[name] is not None:
            members[name].set_data(value)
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

    def _assign_member(self, name: str, value: Parameter | Buffer | Module) -> None:
        if isinstance(value, Parameter):
            target = self._parameters
        else:
            target = self._buffers if isinstance(value, Buffer) else self._modules
        holder = self._members_with(name)
        if holder is target and target[name] is value:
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
        require_writable(self, name)
        del members[name]
        self._set_persistent(name, True)

    def __dir__(self) -> list[str]:
        members = [name for kind in (*_MEMBERS, "_computed") for name in getattr(self, kind)]
        return sorted({*super().__dir__(), *filter(str.isidentifier, members)})

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A member's name must be a string, but got {type(name).__name__}.")
        if not name or "." in name:
            raise KeyError(f"A member's name cannot be empty or contain '.', but got {name!r}.")

    def _register(self, members: Registry, name: str, value: Any, kind: type) -> None:
        self._check_name(name)
        if name not in members and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}.{name} must be an nn.{kind.__name__} or None, "
                f"but got {type(value).__name__}."
            )
        self._put(members, name, value)

    def _put(self, members: Registry, name: str, value: Any) -> None:
        require_writable(self, name)
        members[name] = value

    def _set_persistent(self, name: str, persistent: bool) -> None:
        if not persistent:
            self._non_persistent_buffers[name] = True
        elif name in self._non_persistent_buffers:
            del self._non_persistent_buffers[name]

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self._register(self._parameters, name, param, Parameter)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add state that is not trained. An array is wrapped in a ``Buffer``."""
        if tensor is not None and not isinstance(tensor, Buffer):
            tensor = Buffer(tensor, persistent=persistent)
        self._register(self._buffers, name, tensor, Buffer)
        self._set_persistent(name, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child under a name that need not be an identifier."""
        self._register(self._modules, name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as ``"layer4.0.conv1"``. ``""`` is this module."""
        module: Module = self._get(target, Module) if target else self
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put ``module`` at a dotted path. With ``strict``, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError("set_submodule needs a path that is not empty, and an nn.Module.")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            self.get_submodule(target)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parameter: Parameter = self._get(target, Parameter)
        return parameter

    def get_buffer(self, target: str) -> Buffer:
        """The buffer at a dotted path."""
        buffer: Buffer = self._get(target, Buffer)
        return buffer

    def _get(self, target: str, kind: type) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, name, None)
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
        """This module and all below it, parents first, with their dotted paths."""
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
        """The modules directly below this one, each once."""
        return self._named("_modules", "", recurse=False, remove_duplicate=True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths. A tied one comes once, under its first name."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Buffer]]:
        """The buffers with their dotted paths."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def _named(
        self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        if recurse and kind == "_parameters":
            owners = list(owners)
            _slips.warn_of_strays(owners)
        seen = set()
        for path, owner in owners:
            for name, member in list(getattr(owner, kind).items()):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield join(path, name), member

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        """The modules directly below this one, each once."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters. A tied one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """The buffers. A tied one comes once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes, gradients and placement

    def train(self, mode: bool = True) -> Self:
        """Switch dropout, batch normalisation and the like to training, or away from it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train expects True or False, but got {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as ``train(False)``."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients that ``nn.backward`` has added up."""
        zero_gradients(self.parameters(), set_to_none)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Cast floating-point state to a dtype, move all state to a device or sharding, or both.

        A device is ``"cpu"``, ``"cuda"``, ``"cuda:1"``, ``"tpu"`` or a ``jax.Device``. Parameters
        keep their identity. As in torch, plain array attributes are left alone.
        """
        _moving.move([*self.parameters(), *self.buffers()], *args, **kwargs)
        return self

    def cpu(self) -> Self:
        """Move all state to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Device = None) -> Self:
        """Move all state to a GPU: the first, or the one that ``device`` gives."""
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

    # Saving and loading

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The arrays of all parameters and persistent buffers, by name.

        It is a snapshot, which later steps leave alone. ``keep_vars`` gives the live cells instead.
        """
        if destination is None:
            _slips.warn_of_strays(list(self.named_modules()))
            destination = OrderedDict()
        _state_dict.collect(self, destination, prefix, keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _state_dict.IncompatibleKeys:
        """Copy in a state dict: all of it or, with an error that lists every problem, none.

        ``strict=False`` allows missing and unexpected keys, and returns them. ``assign=True`` keeps
        the dtype and device of the given arrays in place of the model's.
        """
        return _state_dict.load(self, state_dict, strict, assign)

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
        _state_dict.stage_own_state(self, state_dict, prefix, local_metadata, strict, *report)

    # Display

    def extra_repr(self) -> str:
        """The settings to show in the module's repr."""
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
        from ._inspection.tree import tree_html  # which imports this file

        return tree_html(self)


_pytree.register(Module)
