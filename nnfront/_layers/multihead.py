"""The layer that holds the projections of multi-head attention."""

from __future__ import annotations

import jax

from .. import functional as F, init
from .._arrays.convert import ArrayLike, Device, DType, as_array
from .._arrays.find_ops import ops
from .._module.module import Module
from ..functional._attention import check_heads
from .linear import Linear
from .settings import PLACEMENT, parameter_if


class NonDynamicallyQuantizableLinear(Linear):
    """A plain ``Linear``, under the name that torch prints and pickles for ``out_proj``."""


@ops.documented(F.multi_head_attention_forward, PLACEMENT)
class MultiheadAttention(Module):
    """Attention with several heads, and the learned projections before and after it.

    Args:
        embed_dim: The number E of features in the queries and in the output.
        dropout: The probability with which an attention weight is dropped in training.
        bias: Whether the projections of the inputs and of the output learn biases.
        add_bias_kv: Whether to append a learned key and value after the projection.
        kdim: The number of features in the keys, which is ``embed_dim`` by default.
        vdim: The number of features in the values, which is ``embed_dim`` by default.
        batch_first: Whether the batch is the first axis of the inputs and the output, rather than
            the second. The masks and the weights are not affected.
        query: An array of shape ``(L, N, E)``, or ``(N, L, E)`` with ``batch_first``.
        key: An array of shape ``(S, N, kdim)``, or ``(N, S, kdim)`` with ``batch_first``.
        value: An array of shape ``(S, N, vdim)``, or ``(N, S, vdim)`` with ``batch_first``. For
            self-attention, pass one array as all three.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> query, memory = jnp.ones((2, 5, 8)), jnp.ones((2, 7, 8))
    >>> output, weights = nn.MultiheadAttention(8, 4, batch_first=True)(query, memory, memory)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 7))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        check_heads("MultiheadAttention", embed_dim, num_heads)
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.batch_first = batch_first
        self.add_zero_attn = add_zero_attn
        self._qkv_same_embed_dim = stacked = self.kdim == self.vdim == embed_dim

        def add(name: str, is_present: bool, *shape: int) -> None:
            self.register_parameter(name, parameter_if(is_present, shape, device, dtype))

        add("in_proj_weight", stacked, 3 * embed_dim, embed_dim)
        add("q_proj_weight", not stacked, embed_dim, embed_dim)
        add("k_proj_weight", not stacked, embed_dim, self.kdim)
        add("v_proj_weight", not stacked, embed_dim, self.vdim)
        add("in_proj_bias", bias, 3 * embed_dim)
        add("bias_k", add_bias_kv, 1, 1, embed_dim)
        add("bias_v", add_bias_kv, 1, 1, embed_dim)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = (self.in_proj_weight,) if self._qkv_same_embed_dim else separate
        for weight in weights:
            init.xavier_uniform_(weight)
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)
        if self.bias_k is not None:
            init.xavier_normal_(self.bias_k)
            init.xavier_normal_(self.bias_v)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[jax.Array, jax.Array | None]:
        """Return the output and the attention weights. The class explains the arguments."""
        # Inputs that are one array stay so, and are projected in one product.
        swapped = {id(x): self._swap_batch(as_array(x)) for x in (query, key, value)}
        output, weights = F.multi_head_attention_forward(
            swapped[id(query)],
            swapped[id(key)],
            swapped[id(value)],
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return self._swap_batch(output), weights

    def _swap_batch(self, array: jax.Array) -> jax.Array:
        return array.swapaxes(0, 1) if self.batch_first and array.ndim == 3 else array
