"""Attention through cuDNN's fused kernel, with the results of the plain formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, PartitionSpec

from .._checks import widen
from .choice import in_place_of

# Beyond this size, a bias in a half type has lost the digits that tell its keys apart.
_COARSE_BIAS = 2.0**6
# Added in float32 to a bias below this, a score is lost, so all such keys weigh the same.
_ABSORBING_BIAS = -(2.0**27)
# What JAX puts for a hidden key: cuDNN goes wrong on anything much lower.
_LOWEST_BIAS = {"bfloat16": -(2.0**41), "float16": -(2.0**15)}
# A launch's grid has no more blocks than this along the axes of samples and of heads.
_MOST_BLOCKS = 65535


def _capabilities() -> set[float]:
    """The compute capabilities of this host's cards. Empty when compiling for another host."""
    try:
        return {float(device.compute_capability) for device in jax.local_devices(backend="cuda")}
    except RuntimeError:
        return set()


def _check_card(features: int) -> None:
    """JAX would let through cards before Ampere, and wide heads whose backward only Hopper has."""
    cards = _capabilities()
    if min(cards, default=8) < 8 or features > (256 if cards == {9} else 128):
        raise NotImplementedError


def _pad(array: jax.Array, last_two: tuple[int, int], value: Any = 0) -> jax.Array:
    extra = [(0, size - old) for size, old in zip(last_two, array.shape[-2:], strict=True)]
    return jnp.pad(array, [(0, 0), (0, 0), *extra], constant_values=value)


def _split_over(mesh: AbstractMesh, batch: int, heads: int) -> tuple[Any, Any]:
    """The mesh axes for the samples and for the heads. The usual mesh has those for data first."""
    sizes, chosen = [batch, heads], [list[str](), list[str]()]
    for axis in mesh.auto_axes:
        for role in (1, 0) if chosen[0] else (0, 1):
            if mesh.shape[axis] > 1 and sizes[role] % mesh.shape[axis] == 0:
                sizes[role] //= mesh.shape[axis]
                chosen[role].append(axis)
                break
    return tuple(chosen[0]) or None, tuple(chosen[1]) or None


@dataclass(frozen=True)
class Fused:
    """The kernel for one call's settings."""

    is_transposed: bool
    scale: float
    is_causal: bool

    def forward_in_place_of(self, output: jax.Array, inputs: Sequence[Any]) -> jax.Array:
        """``output``, which cuDNN works out instead wherever it can."""
        if self._applies(*inputs[:3]):
            (output,) = in_place_of([output], self._forward, jax.tree.leaves(inputs))
        return output

    def backward_in_place_of(
        self, grads: list[jax.Array], grad: jax.Array, inputs: Sequence[Any]
    ) -> list[jax.Array]:
        """The same for ``grads``, which are those of the first few ``inputs``."""
        if not self._applies(*inputs[:3]):
            return grads
        kernel = partial(self._backward, count=len(grads))
        return in_place_of(grads, kernel, [grad, *jax.tree.leaves(inputs)])

    def _applies(self, query: jax.Array, key: jax.Array, value: jax.Array) -> bool:
        sizes = (*query.shape, *key.shape, *value.shape)
        if query.dtype.name not in _LOWEST_BIAS or any(map(jax.export.is_symbolic_dim, sizes)):
            return False
        # cuDNN has no backward for a single query or key, which leave little to fuse anyway.
        return self.scale > 0 and min(sizes) > 0 and min(query.shape[2], key.shape[2]) > 1

    def _forward(self, query: Any, key: Any, value: Any, mask: Any = None) -> list[jax.Array]:
        leading = query.shape[:-3]
        if mask is not None and math.prod(mask.shape[:-3]) > 1:
            mask = jnp.broadcast_to(mask, (*leading, *mask.shape[-3:]))
        query, key, value, mask = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, -3), (query, key, value, mask)
        )
        if mask is None:
            output = self._padded(query, key, value, None)
        else:
            mask, is_blind, is_absorbing = self._tame(mask, query, key)
            output = self._padded(jnp.where(is_absorbing, 0, query), key, value, mask)
            output = jnp.where(is_blind, 0, output)
        return [output.reshape(*leading, *output.shape[1:])]

    def _backward(self, grad: jax.Array, *inputs: jax.Array, count: int) -> Sequence[jax.Array]:
        """XLA merges this forward with the first, whose statistics JAX does not let us pass in."""
        _, pull_back = jax.vjp(lambda *xs: self._forward(*xs, *inputs[count:]), *inputs[:count])
        grads: Sequence[jax.Array] = pull_back([grad])
        return grads

    def _tame(self, mask: jax.Array, query: jax.Array, key: jax.Array) -> tuple[Any, Any, Any]:
        """A mask that cuDNN can take, the queries with no key, and those whose scores are lost."""
        lengths = query.shape[2], key.shape[2]
        mask = jnp.broadcast_to(mask, (*mask.shape[:2], *lengths))
        is_past = jnp.tri(*lengths, dtype=bool)[None, None] if self.is_causal else True
        if mask.dtype == bool:
            is_blind = ~(mask & is_past).any(-1, keepdims=True)
            return mask | is_blind, is_blind, False
        bias = jnp.where(is_past, widen(mask), -jnp.inf)
        top = jax.lax.stop_gradient(bias).max(-1, keepdims=True)
        is_blind = top == -jnp.inf
        bias = jnp.where(is_blind, 0, bias - jnp.where(abs(top) > _COARSE_BIAS, top, 0))
        bias = jnp.maximum(bias, _LOWEST_BIAS[query.dtype.name])
        return bias.astype(query.dtype), is_blind, top < _ABSORBING_BIAS

    def _padded(self, query: jax.Array, key: jax.Array, value: jax.Array, mask: Any) -> jax.Array:
        """cuDNN takes even lengths, and heads of one width that is a multiple of 8."""
        queries, keys, features = query.shape[2], key.shape[2], value.shape[3]
        width = -(-max(query.shape[3], features) // 8) * 8
        _check_card(width)
        rows, columns = queries + queries % 2, keys + keys % 2
        arrays = {"query": _pad(query, (rows, width))}
        arrays |= {"key": _pad(key, (columns, width)), "value": _pad(value, (columns, width))}
        if mask is not None:
            is_flags = mask.dtype == bool
            hidden, shown = (False, True) if is_flags else (_LOWEST_BIAS[mask.dtype.name], 0)
            mask = _pad(_pad(mask, (queries, columns), hidden), (rows, columns), shown)
            arrays["mask" if is_flags else "bias"] = mask
        elif columns > keys:
            arrays["key_value_seq_lengths"] = jnp.full(len(key), keys, jnp.int32)
        return self._on_each_device(arrays)[:, :, :queries, :features]

    def _on_each_device(self, arrays: dict[str, jax.Array]) -> jax.Array:
        """JAX's own partitioning of the call refuses some shardings, and needs concrete devices."""
        mesh = jax.typeof(arrays["query"]).sharding.mesh
        if mesh.empty:
            mesh = AbstractMesh((1,), ("device",), (jax.sharding.AxisType.Auto,))
        elif not mesh.auto_axes:
            return self._call(arrays)
        axes = _split_over(mesh, *arrays["key"].shape[:2])
        specs = {
            name: PartitionSpec(
                *(None if n == 1 else a for n, a in zip(x.shape, axes, strict=False))
            )
            for name, x in arrays.items()
        }
        output: jax.Array = jax.shard_map(
            self._call,
            mesh=mesh,
            in_specs=(specs,),
            out_specs=specs["query"],
            axis_names=set(mesh.auto_axes),
            check_vma=False,
        )(arrays)
        return output

    def _call(self, arrays: dict[str, Any]) -> jax.Array:
        """JAX takes positions before heads. With each head as a sample, nothing has to move."""
        planes = arrays["query"].shape[:2]
        are_alike = all(x.shape[:2] in (planes, (1, 1)) for x in arrays.values())
        can_fold = are_alike and arrays["key"].shape[:2] == planes
        if self.is_transposed or not can_fold or math.prod(planes) > _MOST_BLOCKS:
            return self._call_by_position(arrays)
        folded = {name: jax.lax.collapse(x, 0, 2)[:, None] for name, x in arrays.items()}
        output = self._call_by_position(folded)
        return output.reshape(*planes, *output.shape[2:])

    def _call_by_position(self, arrays: dict[str, Any]) -> jax.Array:
        if max(arrays["query"].shape[:2]) > _MOST_BLOCKS:
            raise NotImplementedError
        by_position = {name: arrays[name].swapaxes(1, 2) for name in ("query", "key", "value")}
        try:
            output, _ = jax.nn.dot_product_attention(
                **(arrays | by_position),
                scale=self.scale,
                is_causal=self.is_causal,
                implementation="cudnn",
                return_residual=True,  # As the backward's call does, so that the two are the same.
            )
        except (RuntimeError, SystemError) as error:  # The plugin or cuDNN is not installed.
            raise NotImplementedError from error
        return output.swapaxes(1, 2)
