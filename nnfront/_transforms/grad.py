"""``backward``, ``grad`` and ``value_and_grad``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import as_array, is_inexact
from .._cell_base import CellBase, unwrap
from .._cells import Parameter
from .._module import Module
from .._state.frames import thread
from .._state.interrupts import HeldInterrupts
from .._state.stateful import is_stateful
from .._state.values import is_host_array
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
    """Return ``fn(*args, **kwargs)``, and add to ``.grad`` of each parameter that it depends on.

    This is torch's ``loss = fn(...); loss.backward()``. ``wrt``, modules or parameters, narrows
    which get a gradient. ``gradient`` weighs an output that is not one number. With ``has_aux``,
    ``fn`` returns ``(loss, anything)``.

    >>> weight = Parameter(jnp.array([1.0, 2.0]))
    >>> loss = backward(lambda: (weight**2).sum())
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
    if not frame.gradients and not frame.observed:
        raise RuntimeError(
            "nn.backward: the loss depends on no trainable parameter"
            f"{'' if wrt is None else ' in wrt'}. The forward pass must run inside the function, "
            "as in nn.backward(lambda: criterion(model(x), y)), and not under nn.no_grad."
        )
    totals = {p: new if p.grad is None else p.grad + new for p, new in frame.gradients.items()}
    with HeldInterrupts():
        for parameter, total in totals.items():
            parameter.grad = total
    return (output, aux) if has_aux else output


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
    """``jax.value_and_grad`` that keeps state: statistics update, and dropout draws new masks.

    The gradient for a module is a dict by parameter name, without the frozen ones. ``.grad`` is
    left alone.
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
    """``jax.grad`` that keeps state; see ``value_and_grad``.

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
