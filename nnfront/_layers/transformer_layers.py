"""One layer of a transformer's encoder, and one of its decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike, Device, DType, as_array
from .._arrays.find_ops import ops
from .._module.module import Module
from .dropout import Dropout
from .linear import Linear
from .multihead import MultiheadAttention
from .normalization import LayerNorm
from .transformer_texts import SEQUENCES, SETTINGS

Activation: TypeAlias = str | Callable[[jax.Array], jax.Array]

_ACTIVATIONS: dict[str, Callable[..., jax.Array]] = {"relu": F.relu, "gelu": F.gelu}


class _TransformerLayer(Module):
    """Residual blocks, each with a norm and a dropout: the attentions, then a feed-forward net.

    The ``_block`` methods keep torch's names and arguments, since subclasses override them.
    """

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(
                f"{type(self).__name__}: activation must be 'relu', 'gelu' or a function, "
                f"got {activation!r}"
            )
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **shared
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **shared))
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _residual(self, x: jax.Array, norm: Module, block: Any, *args: Any) -> jax.Array:
        if self.norm_first:
            return x + as_array(block(norm(x), *args))
        return as_array(norm(x + block(x, *args)))

    def _sa_block(
        self, x: jax.Array, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False
    ) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _feed_forward(self, x: jax.Array) -> Any:
        hidden = self.activation(self.linear1(x))
        return self.linear2(self.dropout(hidden))


def _attend(attention: Module, x: Any, memory: Any, mask: Any, padding: Any, causal: bool) -> Any:
    options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": causal}
    output, _ = attention(x, memory, memory, need_weights=False, **options)
    return output


@ops.documented(SETTINGS, SEQUENCES, result="src")
class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a feed-forward net, each added to its own input.

    This is one layer of the encoder in Vaswani et al., 2017, "Attention Is All You Need". Without
    its dropouts, it computes

        x = norm1(x + self_attn(x))
        x = norm2(x + linear2(activation(linear1(x))))

    With ``norm_first``, each line has the form ``x = x + block(norm(x))`` instead.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.TransformerEncoderLayer(8, 2, dim_feedforward=16)(jnp.ones((5, 3, 8))).shape
    (5, 3, 8)
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: ArrayLike,
        src_mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        is_causal: bool = False,
    ) -> jax.Array:
        masks = src_mask, src_key_padding_mask, is_causal
        x = self._residual(as_array(src), self.norm1, self._sa_block, *masks)
        return self._residual(x, self.norm2, self._ff_block)

    def _ff_block(self, x: jax.Array) -> Any:
        return self.dropout2(self._feed_forward(x))


@ops.documented(SETTINGS, SEQUENCES, result="tgt")
class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to an encoder's output, and a feed-forward net.

    Each of the three blocks is added to its own input, as ``x = norm(x + block(x))`` or, with
    ``norm_first``, as ``x = x + block(norm(x))``.
    """

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> jax.Array:
        tgt_masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(as_array(tgt), self.norm1, self._sa_block, *tgt_masks)
        x = self._residual(x, self.norm2, self._mha_block, memory, *memory_masks)
        return self._residual(x, self.norm3, self._ff_block)

    def _mha_block(
        self, x: jax.Array, mem: Any, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False
    ) -> Any:
        masks = attn_mask, key_padding_mask, is_causal
        return self.dropout2(_attend(self.multihead_attn, x, mem, *masks))

    def _ff_block(self, x: jax.Array) -> Any:
        return self.dropout3(self._feed_forward(x))
