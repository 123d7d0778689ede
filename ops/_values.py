"""Checks of an array's values: made at once if those are known, and else left in the trace.

What is left is an equation with no effect, whose result nothing uses. ``nn.jit`` turns it into a
flag. Plain ``jax.jit`` drops it, and there only ``nan_where`` shows a bad value.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

Check = TypeVar("Check", bound=Callable[..., None])

_RESULT = jax.core.ShapedArray((), np.bool_)


class _Spanning:
    """An array that spans processes. It is gathered only if a check reads its values."""

    def __init__(self, array: jax.Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        with jax.core.eval_context():
            return np.asarray(process_allgather(self._array, tiled=True), dtype)


def detected_by(is_bad: Callable[..., Any]) -> Callable[[Check], Check]:
    """Return a decorator that tells a compiled call how to find the values that a check refuses.

    The check itself then runs only to raise the error. Without this, ``nn.jit`` calls back to
    Python for the check on every call.

    Args:
        is_bad: A function that takes the check's arguments, and works in ``jax.numpy``. It returns
            one boolean, or one for each element if the check judges elements one by one.

    >>> @detected_by(lambda input: input < 0)
    ... def check_sign(input):
    ...     if (np.asarray(input) < 0).any():
    ...         raise ValueError(f"input cannot be negative, but holds {np.min(input)}")
    """

    def decorate(check: Check) -> Check:
        check.is_bad = is_bad  # type: ignore[attr-defined]
        return check

    return decorate


def check_values(check: Callable[..., None], /, *arrays: Any, **settings: Any) -> None:
    """Run a check of some arrays' values: at once, or under ``nn.jit`` when the program runs.

    Decorate the check with ``detected_by`` to keep a compiled call fast. Under plain ``jax.jit``
    and ``jax.vmap`` it is not called, so also mark bad values with ``nan_where``.

    Args:
        check: A function that raises for a bad value. It is called as
            ``check(*arrays, **settings)``, and reads the arrays through ``np.asarray``.
        arrays: The arrays to check.
        settings: Python values for the check.
    """
    leaves, structure = jax.tree.flatten(arrays, _stands_for_array)
    leaves = [x.__jax_array__() if _stands_for_array(x) else x for x in leaves]
    known = [x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x for x in leaves]
    if any(x is None for x in known):
        operands = [x for x in leaves if isinstance(x, jax.Array)]
        check_p.bind(*operands, check=TracedCheck(check, structure, leaves, settings), mapped=())
        return
    for position, array in enumerate(known):
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            known[position] = _Spanning(array)
    check(*jax.tree.unflatten(structure, known), **settings)


def _stands_for_array(value: object) -> bool:
    return not isinstance(value, jax.Array) and hasattr(type(value), "__jax_array__")


class TracedCheck:
    """A call of a check, less its JAX arrays. ``types`` has their shapes and dtypes."""

    def __init__(
        self, check: Any, structure: Any, leaves: list[Any], settings: dict[str, Any]
    ) -> None:
        self.check = check
        self.is_bad: Any = getattr(check, "is_bad", None)
        arrays = [x for x in leaves if isinstance(x, jax.Array)]
        self.types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        self._leaves = [None if isinstance(x, jax.Array) else x for x in leaves]
        self._structure, self._settings = structure, settings

    def call(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Call the check, or its ``is_bad``, with these arrays."""
        remaining = iter(arrays)
        leaves = [next(remaining) if x is None else x for x in self._leaves]
        return function(*self._structure.unflatten(leaves), **self._settings)

    def __repr__(self) -> str:
        return str(getattr(self.check, "__name__", type(self.check).__name__))


def _differentiate(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return check_p.bind(*primals, **params), ad.Zero(_RESULT.to_tangent_aval())


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, check: TracedCheck, mapped: Any) -> Any:
    """``mapped`` has the ``in_axes`` of each vmap around the check, outermost first."""
    pairs = zip(operands, axes, strict=True)
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    in_axes = tuple(None if axis is None else 0 for axis in axes)
    return check_p.bind(*moved, check=check, mapped=(in_axes, *mapped)), None


def _keep(*arguments: Any) -> Any:
    """Differentiation removes dead code, which a check would seem to be."""
    equation = arguments[-1]  # What comes before it differs between versions of JAX.
    return [True] * len(equation.invars), equation


def _keep_in_loop(trace: Any, *operands: Any, **params: Any) -> Any:
    """So does the pass that moves what is constant out of a differentiated scan."""
    result = trace.default_process_primitive(check_p, operands, params)
    if not all(x.is_known() for x in operands):
        trace.effect_handles.append(result)
    return result


def _do_nothing(*operands: Any, **params: Any) -> Any:
    return np.False_


check_p = Primitive("check_values")
check_p.def_impl(_do_nothing)
check_p.def_abstract_eval(lambda *operands, **params: _RESULT)
mlir.register_lowering(check_p, mlir.lower_fun(_do_nothing, multiple_results=False))
ad.primitive_jvps[check_p] = _differentiate
batching.primitive_batchers[check_p] = _batch
partial_eval.dce_rules[check_p] = _keep
partial_eval.custom_partial_eval_rules[check_p] = _keep_in_loop
