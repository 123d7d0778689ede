"""Local response normalisation, across the channels of ``(N, C, ...)`` arrays."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from ._checks import check_floating
from ._registry import define, register


@define("cross_map_lrn")
def cross_map_lrn(
    input: jax.Array,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    thnn: bool = False,
) -> None:
    """Local response normalisation: compute ``input / (k + alpha * m) ** beta``.

    Here ``m`` is the mean square over a window of neighbouring channels. The backward needs
    ``input``.

    Args:
        input: ``(N, C, L, ...)``, which is also the shape of the output.
        size: The number of channels in a window. The window is centred, and reaches further back if
            this is even.
        alpha, beta, k: The factor, the exponent and the constant in the formula.
        thnn: Whether to give the numbers of torch's ``CrossMapLRN2d``, slips included: the first
            channel is in every window, an even window is one short, and the backward is not the
            forward's derivative.
    """
    check_floating("local_response_norm", input=input)
    if input.ndim < 3:
        raise ValueError(
            f"local_response_norm: expected input of shape (N, C, L, ...), got {input.shape}"
        )
    if size < 1:
        raise ValueError(f"local_response_norm: size must be at least 1, got {size}")


def _window_sum(array: jax.Array, before: int, after: int) -> jax.Array:
    """Add to each channel its neighbours on both sides."""
    rest = array.ndim - 2
    window = (1, before + 1 + after, *[1] * rest)
    padding = ((0, 0), (before, after), *[(0, 0)] * rest)
    sums: jax.Array = jax.lax.reduce_window(array, 0.0, jax.lax.add, window, None, padding)
    return sums


def _energy(input: jax.Array, size: int, alpha: float, k: float, thnn: bool) -> jax.Array:
    squares, after = input * input, (size - 1) // 2
    if thnn:
        is_first = jax.lax.broadcasted_iota(int, input.shape, 1) == 0
        sums = squares[:, :1] + _window_sum(jnp.where(is_first, 0, squares), after, after)
    else:
        sums = _window_sum(squares, size // 2, after)
    return k + alpha / size * sums


@register(cross_map_lrn, upcast=True)
def _lrn_forward(
    input: jax.Array, *, size: int, alpha: float, beta: float, k: float, thnn: bool
) -> jax.Array:
    return input * _energy(input, size, alpha, k, thnn) ** -beta


@register(cross_map_lrn, backward=True, upcast=True)
def _lrn_backward(
    grad: jax.Array, input: jax.Array, *, size: int, alpha: float, beta: float, k: float, thnn: bool
) -> jax.Array:
    if thnn and size == 1:
        raise ValueError("CrossMapLRN2d has no gradient for size=1. Use LocalResponseNorm.")
    energy = _energy(input, size, alpha, k, thnn)
    direct = grad * energy**-beta
    # A channel lies in the windows of those that its own window, mirrored, covers.
    after = size // 2 - 1 if thnn else size // 2
    shared = _window_sum(direct * input / energy, size - 1 - after, after)
    return direct - (2 * alpha * beta / size) * input * shared
