"""A note for an error that comes from treating a JAX array as one of torch's tensors.

JAX's classes are not ours to change, so a slip is recognised afterwards: by the error, and by the
instruction of the user's that raised it.
"""

from __future__ import annotations

import dis
import linecache
import re
from collections.abc import Callable
from types import TracebackType

import jax
import jax.numpy as jnp
import numpy as np

from .authors import author_of

_VIEW = "Write x.reshape(...) with the same sizes. An array's .view changes its dtype."
_SIZE = "Write x.shape[0] for x.size(0), and x.shape for x.size(). An array's .size is a number."
_KEYWORDS = "Write axis= for dim=, and keepdims= for keepdim=."
_PLACED = "JAX puts new arrays where the computation runs."
_ATTRIBUTES = {
    "device": f"Leave out device=x.device and .to(x.device): a traced array has none. {_PLACED}",
    "to": f"Write x.astype(dtype) for x.to(dtype), and leave out x.to(device). {_PLACED}",
    "cuda": f"Leave out .cuda(). {_PLACED}",
    "cpu": "Write np.asarray(x) for x.cpu().numpy(), outside nn.jit and nn.backward.",
    "numpy": "Write np.asarray(x), outside nn.jit and nn.backward.",
    "backward": "Write loss = nn.backward(loss_fn, *args), which runs the forward pass too.",
    "contiguous": "Leave out .contiguous().",
    "detach": "Write jax.lax.stop_gradient(x).",
    "numel": "Write x.size.",
    "dim": "Write x.ndim.",
    "permute": "Write x.transpose(...) with the same axes.",
    "unsqueeze": "Write jnp.expand_dims(x, axis), or x[:, None].",
    "expand": "Write jnp.broadcast_to(x, shape).",
    "masked_fill": "Write jnp.where(mask, value, x).",
    "clamp": "Write x.clip(low, high).",
    "float": "Write x.astype(jnp.float32).",
    "long": "Write x.astype(int).",
}
_NUMBER_IF_STAGED = (
    "A traced array has no value yet. Compute with the array itself. To log it, return it or "
    "append it to a list, and call float() or .item() outside the compiled function."
)
_NUMBER_IF_DIFFERENTIATED = (
    "A Python number would lose the gradient. Compute with the array itself. To log it, return it "
    "beside the loss with has_aux=True, or write float(jax.lax.stop_gradient(x))."
)
_BRANCH = "Python cannot branch on a traced array. Use jnp.where or nn.cond."

# What JAX and NumPy say to sizes in place of a dtype.
_VIEW_ERRORS = re.compile(
    r"as a data type|`type` argument of|sub-type of ndarray|^_?view\(\) takes|Tuple must have size"
    r"|Field elements must be"
)
_KEYWORD_ERROR = re.compile(r"_?(\w+)\(\) got an unexpected keyword argument '(?:dim|keepdim)'")
_NAMING = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME")


def note_slip(error: Exception, is_staging: Callable[[], bool]) -> None:
    """Adds the user's line and what to write there, if ``error`` is from a known slip."""
    place = _users_place(error.__traceback__)
    if place is None or "_nnfront_slip" in vars(error):
        return
    advice = _advice(error, place, is_staging)
    if advice is None:
        return
    vars(error)["_nnfront_slip"] = True
    file, number = place.tb_frame.f_code.co_filename, place.tb_lineno
    # All that `eval` runs has this name, under which Python 3.13 keeps the source of `python -c`.
    is_nameless = file == "<string>"
    line = "" if is_nameless else linecache.getline(file, number, place.tb_frame.f_globals).strip()
    error.add_note(f"  at {file}:{number}{': ' if line else ''}{line}\n  {advice}")


def _users_place(traceback: TracebackType | None) -> TracebackType | None:
    """The innermost entry that is in no library."""
    found = None
    while traceback is not None:
        if not author_of(traceback.tb_frame.f_globals).is_library:
            found = traceback
        traceback = traceback.tb_next
    return found


def _advice(error: Exception, place: TracebackType, is_staging: Callable[[], bool]) -> str | None:
    if not isinstance(error, (AttributeError, TypeError, ValueError, NotImplementedError)):
        return None
    name, message = _name_used(place), str(error)
    if isinstance(error, AttributeError):
        is_array = isinstance(error.obj, (jax.Array, np.ndarray)) or _is_cell(error.obj)
        return _ATTRIBUTES.get(name) if is_array and name == error.name else None
    if name == "size" and message == "'int' object is not callable":
        return _SIZE
    if name == "view" and _VIEW_ERRORS.search(message):
        return _VIEW
    if (keyword := _KEYWORD_ERROR.match(message)) and keyword[1] == name:
        return _KEYWORDS if hasattr(jnp, name) else None
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return _BRANCH if name in ("", "bool") else None
    is_converted = isinstance(error, jax.errors.ConcretizationTypeError)
    if (is_converted and name in ("float", "int", "item", "tolist")) or re.match(
        r"unsupported format string passed to \w+Tracer\b", message
    ):
        return _NUMBER_IF_STAGED if is_staging() else _NUMBER_IF_DIFFERENTIATED
    return None


def _is_cell(value: object) -> bool:
    return hasattr(type(value), "__jax_array__")


def _name_used(place: TracebackType) -> str:
    """The attribute that was being read, or the last name of what was being called, or ""."""
    run = [x for x in dis.get_instructions(place.tb_frame.f_code) if x.offset <= place.tb_lasti]
    if not run or not (run[-1].opname in _NAMING or "CALL" in run[-1].opname):
        return ""
    # A call starts where its callee does, and its arguments start later.
    names = [x.argval for x in run if x.opname in _NAMING and _start(x) == _start(run[-1])]
    return str(names[-1]) if names else "?"


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    positions = instruction.positions
    return (positions.lineno, positions.col_offset) if positions else None
