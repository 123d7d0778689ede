"""The layer that holds the projections of multi-head attention."""

import jax

from .. import functional as F
from .. import init
from .._arrays import ArrayLike, Device, DType, as_array, full
from .._cells import Parameter
from .._module import Module
from ..functional._attention import check_heads
from .linear import Linear


class NonDynamicallyQuantizableLinear(Linear):
    """A plain ``Linear``, under the name that torch prints and pickles for ``out_proj``."""


class MultiheadAttention(Module):
    """Attention with ``num_heads`` heads, each on its own slice of ``embed_dim`` features.

    ``kdim`` and ``vdim`` are the features of keys and values, ``embed_dim`` by default.
    ``add_bias_kv`` appends a learned key and value, and ``add_zero_attn`` a pair of zeros.

    >>> import jax.numpy as jnp
    >>> query, memory = jnp.ones((2, 5, 8)), jnp.ones((2, 7, 8))
    >>> output, weights = MultiheadAttention(8, 4, batch_first=True)(query, memory, memory)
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
            parameter = Parameter(full(shape, 0, device, dtype)) if is_present else None
            self.register_parameter(name, parameter)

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
        for weight in (self.in_proj_weight,) if self._qkv_same_embed_dim else separate:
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
        """Return the output, and the ``(batch, L, S)`` weights of L queries on S keys, or None.

        ``key_padding_mask`` is ``(batch, S)``, and ``attn_mask`` is ``(L, S)`` or
        ``(batch * num_heads, L, S)``. A boolean mask is True where a key is **hidden**, and a
        float mask is added to the scores. ``is_causal`` promises that ``attn_mask`` is causal.

        As in torch, a query with no key left gives NaN with ``need_weights``, and else attends
        to nothing. Without ``average_attn_weights``, the weights have an axis for the heads.
        """
        query, key, value = (self._swap_batch(as_array(x)) for x in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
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
