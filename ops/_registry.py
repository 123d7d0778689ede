"""Defines ops, registers their kernels, and finds them by name."""

import copyreg
import difflib
from collections.abc import Callable
from typing import Any, TypeVar, overload

import jax

from ._kernels import Kernel
from ._op import Op
from ._schema import Direction, Schema

Check = Callable[..., None]
Function = TypeVar("Function", bound=Callable[..., Any])

_PLATFORMS = ("default", "cpu", "cuda", "tpu")

_ops: dict[str, Op[Any]] = {}


@overload
def define(
    name: str,
    *,
    needs: tuple[str, ...] | None = None,
    sequences: tuple[str, ...] = (),
    check_values: Check | tuple[Check, ...] | None = None,
    precision: str = "highest",
) -> Callable[[Check], Op[jax.Array]]: ...
@overload
def define(
    name: str,
    *,
    outputs: tuple[str, ...] = ...,
    byproducts: tuple[str, ...] = (),
    needs: tuple[str, ...] | None = None,
    sequences: tuple[str, ...] = (),
    check_values: Check | tuple[Check, ...] | None = None,
    precision: str = "highest",
) -> Callable[[Check], Op[tuple[jax.Array, ...]]]: ...
def define(
    name: str,
    *,
    outputs: tuple[str, ...] = ("output",),
    byproducts: tuple[str, ...] = (),
    needs: tuple[str, ...] | None = None,
    sequences: tuple[str, ...] = (),
    check_values: Check | tuple[Check, ...] | None = None,
    precision: str = "highest",
) -> Callable[[Check], Op[Any]]:
    """Return a decorator that makes an op from a function that states its schema.

    The function's positional parameters are the array inputs, optional if they default to
    ``None``. Its keyword-only parameters are the static settings. Its body checks shapes and
    settings, before any kernel runs.

    Args:
        name: The op's name in the registry.
        outputs: The differentiable results.
        byproducts: Further results, such as indices, that carry no gradient.
        needs: What the backward takes after the outputs' gradients: inputs, results, or
            ``"<input>_shape"``, which it gets as a keyword. By default, all inputs.
        sequences: Inputs that are a tuple of arrays.
        check_values: A function that raises for bad values, or several. Its parameters name the
            inputs and (keyword-only) settings that it looks at. See ``check_values``.
        precision: That of the kernels' float32 products, unless the user sets
            ``jax.default_matmul_precision``: ``"highest"``, ``"high"`` or ``"default"``.
    """
    if not isinstance(name, str):
        raise TypeError("ops.define takes the op's name: write @ops.define('name')")

    def decorate(check: Check) -> Op[Any]:
        if name in _ops:
            raise ValueError(
                f"An op named {name!r} already exists. Choose another name, or replace its kernel "
                f"with ops.register({name!r}, kernel, override=True)."
            )
        checks = (check_values,) if callable(check_values) else check_values or ()
        schema = Schema(name, check, outputs, byproducts, needs, sequences, precision)
        _ops[name] = Op(schema, checks)
        return _ops[name]

    return decorate


@overload
def register(
    op: Op[Any] | str,
    *,
    backward: bool = False,
    platform: str = "default",
    upcast: bool = False,
    args: tuple[Any, ...] = (),
    override: bool = False,
) -> Callable[[Function], Function]: ...
@overload
def register(
    op: Op[Any] | str,
    kernel: Function,
    *,
    backward: bool = False,
    platform: str = "default",
    upcast: bool = False,
    args: tuple[Any, ...] = (),
    override: bool = False,
) -> Function: ...
def register(
    op: Op[Any] | str,
    kernel: Callable[..., Any] | None = None,
    *,
    backward: bool = False,
    platform: str = "default",
    upcast: bool = False,
    args: tuple[Any, ...] = (),
    override: bool = False,
) -> Callable[..., Any]:
    """Register a kernel for an op, and return it. Without ``kernel``, return a decorator.

    Args:
        op: An op or its name.
        kernel: A function, or a class whose one instance is the function. A forward takes the
            inputs and every setting. A backward takes the outputs' gradients and what the schema
            ``needs``, and by keyword those that it names of the settings, shapes and ``wanted``.
            It returns the inputs' gradients in order; trailing ones may be left out.
        backward: Whether this is the backward.
        platform: ``"cpu"``, ``"cuda"``, ``"tpu"``, or ``"default"`` for all that have no kernel.
        upcast: Give the kernel float32 in place of bfloat16 and float16, and round once: outputs
            to the first floating-point input's dtype, gradients to that of their input.
        args: The constructor's arguments, if ``kernel`` is a class.
        override: Replace the kernel that is there, and drop what was compiled with it.
    """
    target = op if isinstance(op, Op) else get(op)
    direction: Direction = "backward" if backward else "forward"
    if platform not in _PLATFORMS:
        raise ValueError(f"{target.name}: platform must be one of {_PLATFORMS}, got {platform!r}")

    def decorate(kernel: Callable[..., Any]) -> Callable[..., Any]:
        table = target._kernels.table[direction]
        if platform in table and not override:
            raise ValueError(
                f"{target.name} already has a {platform} {direction} kernel. "
                "Pass override=True to replace it."
            )
        if args and not isinstance(kernel, type):
            raise TypeError(f"{target.name}: args are for a class, but the kernel is {kernel!r}")
        function = kernel(*args) if isinstance(kernel, type) else kernel
        table[platform] = Kernel(function, target._schema.match_kernel(direction, function), upcast)
        if platform == "default":
            target._kernels.tuned.pop(direction, None)
        # A first kernel for a platform also outdates what was compiled with the default one.
        if override or target._kernels.traced:
            jax.clear_caches()
        return kernel

    return decorate if kernel is None else decorate(kernel)


def register_tuned(
    op: Op[Any], *, backward: bool = False, upcast: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator for a built-in CPU kernel, which large arrays on one device get."""
    direction: Direction = "backward" if backward else "forward"

    def decorate(kernel: Function) -> Function:
        keywords = op._schema.match_kernel(direction, kernel)
        op._kernels.tuned[direction] = Kernel(kernel, keywords, upcast)
        return kernel

    return decorate


def get(name: str) -> Op[Any]:
    """Return the op that is registered as ``name``, or raise ``LookupError``.

    >>> get("linear")
    <op linear(input, weight, bias) -> output>
    """
    if name not in _ops:
        nearest = difflib.get_close_matches(str(name), _ops, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "ops.names() lists them all."
        raise LookupError(f"There is no op named {name!r}. {hint}")
    return _ops[name]


# A copy or a pickle of a model that holds an op must go on using the registered one.
copyreg.pickle(Op, lambda op: (get, (op.name,)))


def names() -> list[str]:
    """Return the names of all ops, sorted."""
    return sorted(_ops)
