"""``backward``, ``grad`` and ``value_and_grad``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.convert import as_array, is_inexact
from .._arrays.writable import unwrap
from .._cells.base import CellBase
from .._cells.cells import Parameter
from .._jit.tracing import Tracing
from .._module.module import Module
from .._state.frames import thread
from .._state.interrupts import HeldInterrupts
from .._state.iterators import drain
from .._state.stateful import is_stateful
from .._state.values import is_host_array
from .._tracing.listening import library_only
from .._tracing.untrained import mark_eager_layers
from .differentiation import Differentiation

# Eagerly, JAX can make an array on an explicit mesh only from an operand that is on it.
_ones_like: Callable[[jax.Array], jax.Array] = jax.jit(jnp.ones_like, keep_unused=True)


def _require_callable(fn: object, where: str) -> None:
    if not callable(fn):
        raise TypeError(
            f"nn.{where} takes the function that computes the loss, not a {type(fn).__name__}. "
            "JAX records no graph, so write nn.backward(loss_fn, model, x, y)."
        )


def _split_aux(result: Any, has_aux: bool, where: str) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            f"With has_aux=True, the function given to nn.{where} must return (loss, aux), "
            f"but it returned {type(result).__name__}."
        )
    return result[0], result[1]


def _one_for_loss(output: Any, where: str) -> jax.Array:
    if not isinstance(output, jax.Array):
        raise TypeError(
            f"The function given to nn.{where} must return the loss as an array, but it returned "
            f"{type(output).__name__}. To return more beside it, pass has_aux=True."
        )
    if output.size != 1 or not jnp.issubdtype(output.dtype, jnp.floating):
        raise TypeError(
            f"nn.{where} needs a loss of one floating-point value, but got {output.dtype} of shape "
            f"{output.shape}. Reduce it with mean or sum, or pass gradient= to nn.backward."
        )
    return _ones_like(output)


def _given_gradient(output: jax.Array, gradient: Any) -> jax.Array:
    given = as_array(gradient)
    if given.shape != output.shape:
        raise ValueError(
            f"nn.backward: gradient has shape {given.shape}, but the output has {output.shape}."
        )
    return given.astype(output.dtype)


def _parameters_in(wrt: Any) -> list[Parameter]:
    if isinstance(wrt, Parameter):
        return [wrt]
    if isinstance(wrt, Module):
        return list(wrt.parameters())
    if isinstance(wrt, Iterator):
        wrt, begun = drain(wrt)
        if begun:
            raise ValueError(
                "nn.backward: wrt got an iterator that is used up, wholly or in part, so some "
                "parameters would get no gradient. Pass the module, or a list of parameters."
            )
    if hasattr(wrt, "__iter__") and not hasattr(wrt, "__array__") and not isinstance(wrt, str):
        items = wrt.values() if isinstance(wrt, dict) else wrt
        return [parameter for item in items for parameter in _parameters_in(item)]
    raise TypeError(
        f"nn.backward: wrt takes modules and parameters, not a {type(wrt).__name__}. For the "
        "gradient of an array, wrap it in nn.Parameter or use nn.grad."
    )


def backward(
    fn: Callable[..., Any],
    /,
    *args: Any,
    wrt: Any = None,
    gradient: Any = None,
    has_aux: bool = False,
    **kwargs: Any,
) -> Any:
    """Compute a loss, and add its gradient to ``.grad`` of each parameter that it depends on.

    This stands for torch's ``loss = fn(*args, **kwargs); loss.backward()``, and returns what ``fn``
    returned. JAX records no graph, so the whole forward pass must run inside ``fn``. As in torch,
    gradients add up until ``zero_grad`` clears them.

    Args:
        fn: The function that runs the model and returns the loss, a single floating-point value. It
            may reach the model in any way: as an argument, a global or a closure variable.
        args: Its positional arguments.
        wrt: A module, a parameter, or a list of those. Only these get gradients. By default every
            trainable parameter that ``fn`` uses gets one.
        gradient: The gradient of ``fn``'s output, in the output's shape. It is needed if the output
            is more than one number. For a single loss it acts as a weight.
        has_aux: Whether ``fn`` returns a pair ``(loss, anything)``. Only the loss is
            differentiated, and the pair is returned.
        kwargs: The keyword arguments of ``fn``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> weight = nn.Parameter(jnp.array([1.0, 2.0]))
    >>> loss = nn.backward(lambda: (weight**2).sum())
    >>> weight.grad
    Array([2., 4.], dtype=float32)
    """
    _require_callable(fn, "backward")
    if not thread.grad_enabled:
        raise RuntimeError("nn.backward was called under nn.no_grad, where nothing has a gradient.")

    def cotangent_for(output: Any) -> Any:
        if gradient is None:
            return _one_for_loss(output, "backward")
        return jax.tree.map(_given_gradient, output, gradient)

    frame = Differentiation(None if wrt is None else set(_parameters_in(wrt)))
    output, aux, _ = frame.run(
        (fn, *args, *kwargs.values()),
        lambda _: _split_aux(fn(*args, **kwargs), has_aux, "backward"),
        (),
        cotangent_for,
    )
    if not frame.gradients and not frame.has_reported:
        raise RuntimeError(
            "nn.backward: the loss depends on no trainable parameter"
            f"{'' if wrt is None else ' in wrt'}. The forward pass must run inside the function, "
            "as in nn.backward(lambda: criterion(model(x), y)), and not under nn.no_grad."
        )
    _mark_layers_outside(frame, output)
    with library_only():
        _accumulate(frame.gradients)
    return (output, aux) if has_aux else output


def _accumulate(gradients: dict[Parameter, jax.Array]) -> None:
    totals = {p: new if p.grad is None else p.grad + new for p, new in gradients.items()}
    with HeldInterrupts():
        for parameter, total in totals.items():
            parameter.grad = total


def _mark_layers_outside(frame: Differentiation, loss: Any) -> None:
    if frame.jax_scope is not None:
        return
    if frame.parent is None:
        mark_eager_layers(frame.recorder)
    elif isinstance(frame.parent, Tracing):
        frame.parent.reads.note_loss(loss, frame.parameters_read())


def _trainable(leaf: Any) -> dict[str, Parameter]:
    if isinstance(leaf, Module):
        return {name: p for name, p in leaf.named_parameters() if p.requires_grad}
    if not leaf.requires_grad:
        raise ValueError("nn.grad cannot differentiate a frozen Parameter. Pass its .value.")
    return {"": leaf}


def _differentiable_array(leaf: Any) -> Any:
    if isinstance(leaf, (CellBase, float)) or is_host_array(leaf):
        leaf = as_array(leaf)
    if not isinstance(leaf, jax.Array) or not is_inexact(leaf):
        kind = f"{leaf.dtype} array" if isinstance(leaf, jax.Array) else type(leaf).__name__
        raise TypeError(
            f"nn.grad differentiates modules, parameters and floating-point arrays, not a {kind}. "
            "Pass that in another argument."
        )
    return leaf


def value_and_grad(
    fn: Callable[..., Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Any, Any]]:
    """Return a function that computes both ``fn`` and its gradient, as ``jax.value_and_grad``.

    Unlike JAX's, it keeps state: BatchNorm's statistics update, and dropout draws new masks. The
    new function takes the arguments of ``fn``, and returns ``(loss, gradient)``. The gradient for a
    module is a dict by parameter name, without the frozen ones. ``.grad`` is left alone.

    Args:
        fn: A function that returns a single floating-point value.
        has_aux: Whether ``fn`` returns a pair ``(loss, aux)``. The result is then
            ``((loss, aux), gradient)``.
        argnums: The position of the argument to differentiate: a module, a parameter, a
            floating-point array, or a pytree of those. Several positions give a tuple of gradients.
    """
    _require_callable(fn, "grad")
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(fn, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(
                f"nn.grad differentiates the positional argument(s) {argnums}, "
                f"but the function was called with {len(args)}."
            )
        leaves, structure = jax.tree.flatten([args[i] for i in positions], is_leaf=is_stateful)
        owners = {
            i: _trainable(x) for i, x in enumerate(leaves) if isinstance(x, (Module, Parameter))
        }
        arrays = {i: _differentiable_array(x) for i, x in enumerate(leaves) if i not in owners}

        def compute(traced: dict[int, jax.Array]) -> tuple[Any, Any]:
            arguments = list(args)
            if traced:
                trees = jax.tree.unflatten(
                    structure, [traced.get(i, x) for i, x in enumerate(leaves)]
                )
                for position, tree in zip(positions, trees, strict=True):
                    arguments[position] = tree
            return _split_aux(fn(*arguments, **kwargs), has_aux, "grad")

        frame = Differentiation({p for named in owners.values() for p in named.values()})
        loss = functools.partial(_one_for_loss, where="grad")
        output, aux, grads = frame.run((fn, *args, *kwargs.values()), compute, arrays, loss)
        for i, named in owners.items():
            by_name = {name: _gradient_of(p, frame) for name, p in named.items()}
            grads[i] = by_name if isinstance(leaves[i], Module) else by_name[""]
        trees = jax.tree.unflatten(structure, [grads[i] for i in range(len(leaves))])
        value = (output, aux) if has_aux else output
        return value, trees[0] if isinstance(argnums, int) else tuple(trees)

    return differentiated


def _gradient_of(parameter: Parameter, frame: Differentiation) -> jax.Array:
    gradient = frame.gradients.get(parameter)
    return jnp.zeros_like(unwrap(parameter.data)) if gradient is None else gradient


def grad(
    fn: Callable[..., Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[..., Any]:
    """Return a function that computes the gradient of ``fn``, as ``jax.grad`` does.

    Unlike JAX's, it keeps state: BatchNorm's statistics update, and dropout draws new masks. The
    new function takes the arguments of ``fn``. The gradient for an array has the array's shape.
    That for a module is a dict by parameter name, without the frozen ones, which ``optimizer.step``
    accepts. ``.grad`` is left alone. Calls can be nested, as for a gradient penalty.

    Args:
        fn: A function that returns a single floating-point value.
        has_aux: Whether ``fn`` returns a pair ``(loss, aux)``. The result is then
            ``(gradient, aux)``.
        argnums: The position of the argument to differentiate: a module, a parameter, a
            floating-point array, or a pytree of those. Several positions give a tuple of gradients.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layer = nn.Linear(3, 1)
    >>> gradients = nn.grad(lambda layer, x: layer(x).sum())(layer, jnp.ones(3))
    >>> gradients["bias"]
    Array([1.], dtype=float32)
    """
    with_value = value_and_grad(fn, has_aux, argnums=argnums)

    @functools.wraps(fn, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        value, gradients = with_value(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated
