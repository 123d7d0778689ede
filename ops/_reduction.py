"""How the losses of single elements or samples become the result."""

import math

import jax
import jax.numpy as jnp


def check_reduction(where: str, reduction: str) -> None:
    """Refuse a reduction other than "none", "mean" and "sum"."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{where}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def reduce_loss(losses: jax.Array, reduction: str) -> jax.Array:
    """Return ``losses`` as they are ("none"), their "mean" or their "sum"."""
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def spread_gradient(grad: jax.Array, shape: tuple[int, ...], reduction: str) -> jax.Array:
    """The backward of ``reduce_loss``, for losses of the given shape."""
    if reduction == "mean":
        grad = grad / float(math.prod(shape))
    return jnp.broadcast_to(grad, shape)
