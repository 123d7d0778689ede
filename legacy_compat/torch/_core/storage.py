"""Reading and writing a tensor, through its views and its memory that NumPy shares."""

from __future__ import annotations

import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import nnfront as nn
from nnfront._arrays.convert import as_array, detach
from nnfront._arrays.placement import mesh_sharding
from nnfront._cells.cells import _for_use
from nnfront._state.frames import is_eager, thread
from nnfront._state.slot import Slot, aliased_slots, followers
from nnfront._state.stateful import origin_of, raw_attributes

from . import steps
from .devices import beside, cuda_index_of, has_accelerator
from .modes import follows_jax
from .numpy_memory import Shared, follow_from_now_on, mirror, require_no_overlap, view_along
from .steps import Starts, Step
from .tape import Edge, Value, record
from .tensor import Tensor, View, type_of, with_attributes, wrap

# In bytes. A larger array moves to the device when it is first used, a smaller one on each use.
_SMALL = 2**14
# For the slot of each parameter's gradient, the tensors that share it.
gradient_holders: weakref.WeakKeyDictionary[Slot, weakref.WeakValueDictionary[int, Tensor]]
gradient_holders = weakref.WeakKeyDictionary()
# For the slot of each tensor that is the base of views, those views.
_views: weakref.WeakKeyDictionary[Slot, weakref.WeakSet[View]] = weakref.WeakKeyDictionary()
# For a slot, the ties to the cells that were made from views of it, or to its own base.
ties: weakref.WeakKeyDictionary[Slot, list[Any]] = weakref.WeakKeyDictionary()


def to_device(array: Any, device: Any = None) -> Any:
    with jax.core.eval_context(), jax.enable_x64(True):
        return jax.device_put(np.array(array) if isinstance(array, Shared) else array, device)


def keep_on_device(slot: Slot) -> None:
    if isinstance(array := slot.array, np.ndarray):
        if isinstance(array, Shared):
            follow_from_now_on(slot)
        slot.array = to_device(array)


def _must_hold_jax_array(root: Tensor) -> bool:
    return root._is_cell or root._slot in aliased_slots or root._slot in followers


def _follow_ties(slot: Slot) -> None:
    for tie in list(ties.get(slot, ())) if ties else ():
        tie.before_use(slot)


def _stored(tensor: Tensor) -> Any:
    """The contents of the slot: in NumPy, only where no transform has to follow them."""
    slot = tensor._slot
    _follow_ties(slot)
    if thread.frame is not None and slot.origin.frame is None:
        keep_on_device(slot)
    if (array := slot.read()) is None:
        type_of(tensor)
    return array


def _for_jax(tensor: Tensor, array: Any) -> Any:
    """JAX may read NumPy's memory at any later time, so it gets none that can still change."""
    if isinstance(array, Shared):
        return np.array(array)
    if is_eager() and (array.nbytes > _SMALL or has_accelerator()):
        keep_on_device(tensor._slot)
        return tensor._slot.array
    array.flags.writeable = False  # A write copies it first.
    return array


@jax.custom_jvp
def with_slope_of(guide: Any, value: Any) -> Any:
    """``value``, whose gradient goes to ``guide``."""
    return value


with_slope_of.defjvp(lambda primals, tangents: (with_slope_of(*primals), tangents[0]))


def own_edge(tensor: Tensor) -> Edge | None:
    """That of a tensor which is no view, or is a leaf."""
    return tensor._edge or ((tensor, 0) if tensor._requires_grad else None)


def _whole(tensor: Tensor) -> Value:
    """What a tensor holds, whatever the grad mode. A NumPy array may be the tensor's own memory."""
    if (view := tensor._view) is not None:
        array, edge = _of_view(tensor, view)
        return array, (tensor, 0) if tensor._requires_grad else edge
    if tensor._is_cell and isinstance(tensor, nn.Parameter):
        _follow_ties(tensor._slot)
        if follows_jax():
            return nn.Parameter.__jax_array__(
                tensor if tensor._original is None else tensor._original
            ), None
        return _for_use(tensor, tensor._slot.read()), own_edge(tensor)
    array = _stored(tensor)
    return detach(array) if tensor._is_detached else array, own_edge(tensor)


def _of_view(tensor: Tensor, view: View) -> Value:
    array, edge = base = _whole(view.base)
    if isinstance(array, np.ndarray):
        if edge is None and (found := view_along(array, view.path)) is not None:
            return found, None
        # Its values may have changed unseen, but those that are on the tape must stay one node.
        base = _for_jax(view.base, array), edge
        array = base[0]
    seen_array, seen_edge = view.seen
    is_same_node = edge is seen_edge or (edge and seen_edge and edge[0] is seen_edge[0])
    if is_same_node and array is seen_array:
        return view.value
    value = base
    for step, starts in view.path:
        value = take_step(value, step, starts)
    if origin_of(tensor).frame is thread.frame:
        if is_same_node and seen_array is not None:
            value = value[0], view.value[1]
        view.seen, view.value = base, value
    return value


def take_step(value: Value, step: Step, starts: Starts) -> Value:
    return record(steps.getter(step), [value, *[(start, None) for start in starts]])[0][0]


def read(tensor: Tensor) -> Value:
    """The tensor as an op's operand."""
    array, edge = _whole(tensor)
    if isinstance(array, np.ndarray):
        array = _for_jax(tensor, array) if tensor._view is None else np.array(array)
    return (array, edge) if thread.grad_enabled else (detach(array), None)


def read_foreign(value: Any) -> Value:
    """``read`` for an array, or for a cell of nnfront's own."""
    if isinstance(value, np.ndarray):
        return np.array(value), None
    is_trained = isinstance(value, nn.Parameter) and value.requires_grad and thread.grad_enabled
    return as_array(value), (value, 0) if is_trained and not follows_jax() else None


def edge_of(tensor: Tensor) -> Edge | None:
    return own_edge(tensor) if tensor._view is None else _whole(tensor)[1]


def array_of(tensor: Tensor) -> Any:
    """The values as a JAX array."""
    array, _ = read(tensor)
    return to_device(array) if isinstance(array, np.ndarray) else array


def on_host(tensor: Tensor) -> Any:
    """The values in NumPy if they are there, to be read at once. None if they need the tape."""
    array, edge = _whole(tensor)
    return array if isinstance(array, np.ndarray) and not (edge and thread.grad_enabled) else None


def values_of(tensor: Tensor) -> np.ndarray[Any, Any]:
    """The values in NumPy, to be read at once."""
    array, _ = _whole(tensor)
    if isinstance(array, jax.core.Tracer) and (known := array.to_concrete_value()) is not None:
        array = known
    return np.asarray(array)


def _tensor_for(view: View) -> Any:
    if (siblings := _views.get(view.base._slot)) is None:
        siblings = _views[view.base._slot] = weakref.WeakSet()
    siblings.add(view)
    return with_attributes(Tensor, _slot=Slot(), _view=view)


def stand_aside(tensor: Tensor) -> Any:
    """A twin that takes over the tensor's views, before that gets other memory or another shape."""
    own = {name: getattr(tensor, name) for name in ("_slot", "_view", "_is_detached")}
    twin = beside(tensor, with_attributes(Tensor, _edge=own_edge(tensor), **own))
    if tensor._is_cell:
        aliased_slots.add(tensor._slot)
    for view in list(_views.get(tensor._slot, ())):
        if view.base is tensor:
            view.base = twin
    return twin


def note_holder(grad: Tensor) -> None:
    """By id, since a set would compare the tensors' values."""
    gradient_holders.setdefault(grad._slot, weakref.WeakValueDictionary())[id(grad)] = grad


def alias(tensor: Tensor) -> Any:
    """A tensor with the same memory, and no gradient."""
    if (view := tensor._view) is not None:
        found = View(alias(view.base), view.path, view.shape, view.dtype)
        if view.seen[0] is not None and not isinstance(view.value[0], jax.core.Tracer):
            found.seen, found.value = (view.seen[0], None), (view.value[0], None)
        return _tensor_for(found)
    slot = tensor._slot
    twin = beside(tensor, with_attributes(Tensor, _slot=slot, _is_detached=True))
    if tensor._is_cell:
        aliased_slots.add(slot)
    elif slot in gradient_holders:
        note_holder(twin)
    return twin


def on_slot(slot: Slot) -> Any:
    """A tensor with the memory of one of nnfront's cells."""
    aliased_slots.add(slot)
    return with_attributes(Tensor, _slot=slot, _is_detached=True)


def view_of(tensor: Tensor, step: Step, starts: Starts = ()) -> Any:
    if not thread.grad_enabled and (follows_jax() or edge_of(tensor) is not None):
        tensor = alias(tensor)
    parent = tensor._view
    is_own_base = parent is None or tensor._requires_grad
    base, path = (tensor, ()) if parent is None or is_own_base else (parent.base, parent.path)
    path = (*path, (step, starts))
    array, edge = value = _whole(tensor)
    if isinstance(array, np.ndarray):
        if edge is None and (found := view_along(array, path[-1:])) is not None:
            view = View(base, path, found.shape, found.dtype)
            return _tensor_for(view)
        value = read(tensor)
    # From the parent, not the base, so that a hook on the parent sees this gradient.
    taken = take_step(value, step, starts)
    view = View(base, path, taken[0].shape, taken[0].dtype)
    view.seen, view.value = value if is_own_base else _whole(base), taken
    return _tensor_for(view)


def view_by_path(tensor: Tensor, path: steps.Path) -> Any:
    for step, starts in path:
        tensor = view_of(tensor, step, starts)
    return tensor


def root_of(tensor: Tensor) -> tuple[Tensor, steps.Path]:
    path: steps.Path = ()
    while (view := tensor._view) is not None:
        tensor, path = view.base, (*view.path, *path)
    return tensor, path


def layout_of(tensor: Tensor, *further: Step) -> Any:
    root, path = root_of(tensor)
    return steps.layout(type_of(root).shape, (*path, *((step, ()) for step in further)))


def _host_memory(tensor: Tensor, may_move: bool) -> Any:
    """The tensor's own memory as a NumPy array that can be written, if it can be had."""
    root, path = root_of(tensor)
    array, slot = _stored(root), root._slot
    if not isinstance(array, np.ndarray):
        if _must_hold_jax_array(root) or not (may_move and is_eager()):
            return None
        slot.write(array := np.array(array))
    elif not array.flags.writeable:
        if isinstance(array, Shared):
            raise RuntimeError("This tensor shares a read-only NumPy array. Write to a clone().")
        slot.write(array := array.copy())
    found = view_along(array, path)
    return found if found is not None and found.flags.writeable else None


def share_with_numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """The tensor's memory or, for a parameter's or a buffer's, a read-only copy that follows it."""
    root, path = root_of(tensor)
    slot = root._slot
    is_read_only = isinstance(slot.array, Shared) and not slot.array.flags.writeable
    found = None if is_read_only else _host_memory(tensor, may_move=True)
    if found is not None:
        if not isinstance(slot.array, Shared):
            slot.array = slot.array.view(Shared)
        slot.array.note_user(found := np.asarray(found))
    elif is_eager() and isinstance(slot.array, jax.Array):
        found = mirror(slot, path)
    if found is None:
        found = values_of(tensor).view()
        found.flags.writeable = False
    return np.asarray(found)


def from_numpy(array: np.ndarray[Any, Any]) -> Any:
    shared = array.view(Shared)
    shared.note_user(array)
    return wrap(shared)


def require_writable(tensor: Tensor) -> None:
    holder: Tensor | None = tensor if thread.grad_enabled else None
    while holder is not None:
        if holder._requires_grad:
            what = "a leaf Variable" if holder is tensor else "a view of a leaf Variable"
            raise RuntimeError(
                f"{what} that requires grad is being used in an in-place operation. Write under "
                "torch.no_grad(), or to its .data."
            )
        holder = None if holder._view is None else holder._view.base


def is_expanded(tensor: Tensor) -> bool:
    """Whether it repeats an element along an axis."""
    if tensor._view is None or not any(step.may_overlap for step, _ in tensor._view.path):
        return False
    if (found := layout_of(tensor)) is None:
        return True
    return bool(found.size) and any(
        size > 1 and not stride for size, stride in zip(found.shape, found.strides, strict=True)
    )


def write(tensor: Tensor, value: Value) -> None:
    """Overwrites a tensor with a value of its own shape and dtype."""
    require_writable(tensor)
    array, edge = value
    if (view := tensor._view) is None:
        _write_whole(tensor, array, edge)
        return
    is_untaped = edge is None and not (thread.grad_enabled and edge_of(tensor))
    is_plain = is_untaped and not isinstance(array, jax.core.Tracer)
    # In NumPy, a write costs only as much as it changes.
    if is_plain and not any(step.may_overlap for step, _ in view.path):
        memory = _host_memory(tensor, may_move=not has_accelerator())
        if memory is not None:
            memory[...] = array
            return
    path, values = steps.for_writing(view.path), [read(view.base)]
    for step, starts in path[:-1]:
        values.append(take_step(values[-1], step, starts))
    for (step, starts), old in zip(reversed(path), reversed(values), strict=True):
        operands = [old, value, *[(start, None) for start in starts]]
        value = record(steps.putter(step), operands)[0][0]
    write(view.base, value)


def _write_whole(tensor: Tensor, array: Any, edge: Edge | None) -> None:
    old, slot = _stored(tensor), tensor._slot
    require_no_overlap(slot)
    is_for_nnfront = tensor._is_cell or slot in aliased_slots
    if isinstance(old, Shared) and not isinstance(array, jax.core.Tracer):
        _host_memory(tensor, may_move=False)[...] = array
    else:
        if isinstance(array, np.ndarray) and (_must_hold_jax_array(tensor) or not is_eager()):
            array = jnp.asarray(to_device(array))
        if follows_jax() and not is_for_nnfront and isinstance(old, jax.core.Tracer):
            is_unseen = tensor._is_detached or not thread.grad_enabled
            if is_unseen and old.dtype.kind not in "biu":
                array = with_slope_of(old, array)
        elif is_for_nnfront and isinstance(old, jax.Array):
            array = _placed_like(array, old)
        slot.write(array, "The write to a tensor")
    if thread.grad_enabled and edge is not tensor._edge:
        _move_edge(tensor, edge)


def _placed_like(array: Any, old: Any) -> Any:
    """A write must not take a parameter off its device or its mesh."""
    if isinstance(array, jax.core.Tracer) or isinstance(old, jax.core.Tracer):
        return array
    is_elsewhere = old.committed and not (array.committed and array.sharding == old.sharding)
    return to_device(array, old.sharding) if is_elsewhere else array


def _move_edge(tensor: Tensor, edge: Edge | None) -> None:
    """``retain_grad`` follows the tensor, and other hooks stay with its earlier value."""
    old = tensor._edge
    if tensor._retains_grad and old is not None and edge is not None:
        node, index = edge
        node.hooks = node.hooks or {}
        node.hooks.setdefault(index, {})["retain"] = old[0].hooks[old[1]].pop("retain")
    tensor._edge = edge


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Gives ``tensor`` the memory of ``source``. A parameter or a buffer takes a copy of a view."""
    if _views.get(tensor._slot):
        stand_aside(tensor)
    if (index := cuda_index_of(source)) != tensor._cuda_index:
        tensor._cuda_index = index
    if tensor._is_cell:
        slot = source._slot if source._view is None else Slot(detach(array_of(source)))
        keep_on_device(slot)
        old = tensor._slot.array
        if is_eager() and getattr(old, "shape", None) == slot.array.shape and mesh_sharding(old):
            slot = slot if slot.array.committed else Slot(_placed_like(slot.array, old))
        aliased_slots.add(slot)
        tensor._slot = slot
        return
    twin = raw_attributes(alias(source))
    tensor._slot, tensor._view = twin["_slot"], twin.get("_view")
