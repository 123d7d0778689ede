"""Stacks of transformer layers, and the encoder-decoder model."""

import copy
from typing import Any

import jax
import jax.numpy as jnp

from .. import functional as F
from .. import init
from .._arrays import ArrayLike, Device, DType, as_array, full
from .._containers import ModuleList
from .._module import Module
from ..functional._attention import additive_mask
from .normalization import LayerNorm
from .transformer_layers import Activation, TransformerDecoderLayer, TransformerEncoderLayer


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def _run(self, x: Any, *args: Any, **kwargs: Any) -> jax.Array:
        if not self.layers:
            raise ValueError(f"{type(self).__name__} has no layers. Set num_layers to 1 or more.")
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        output: jax.Array = x if self.norm is None else self.norm(x)
        return output


class TransformerEncoder(_Stack):
    """``num_layers`` copies of ``encoder_layer``, which start with equal weights, then ``norm``.

    ``enable_nested_tensor`` and ``mask_check`` tune a shortcut of torch's that JAX does not have.
    That shortcut blanks the padded positions; here they are always computed, as in training.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor = enable_nested_tensor
        self.mask_check = mask_check

    def forward(
        self,
        src: ArrayLike,
        mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        is_causal: bool | None = None,
    ) -> jax.Array:
        src, where = as_array(src), type(self).__name__
        # A layer written for torch's encoder expects float masks.
        mask = additive_mask(where, "mask", mask, src.dtype)
        padding = additive_mask(where, "src_key_padding_mask", src_key_padding_mask, src.dtype)
        return self._run(
            src, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """``num_layers`` copies of ``decoder_layer``, which start with equal weights, then ``norm``."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> jax.Array:
        return self._run(
            as_array(tgt),
            as_array(memory),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder and a decoder, without embeddings (Vaswani et al., 2017).

    Every matrix gets a fresh Xavier draw, those of a custom encoder or decoder too. The masks are
    those of ``MultiheadAttention``; nothing is causal unless a mask says so.

    >>> model = Transformer(8, 2, 1, 1, dim_feedforward=16)
    >>> causal = Transformer.generate_square_subsequent_mask(4)
    >>> model(jnp.ones((6, 3, 8)), jnp.ones((4, 3, 8)), tgt_mask=causal).shape
    (4, 3, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        custom_encoder: Any | None = None,
        custom_decoder: Any | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.nhead = nhead
        self.batch_first = batch_first
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}

        def stack(stack_class: Any, layer_class: Any, num_layers: int) -> Any:
            settings = dropout, activation, layer_norm_eps, batch_first, norm_first
            layer = layer_class(d_model, nhead, dim_feedforward, *settings, **shared)
            return stack_class(layer, num_layers, LayerNorm(d_model, layer_norm_eps, **shared))

        encoder, decoder = custom_encoder, custom_decoder
        if encoder is None:
            encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if decoder is None:
            decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder: Any = encoder
        self.decoder: Any = decoder
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: ArrayLike,
        tgt: ArrayLike,
        src_mask: ArrayLike | None = None,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> jax.Array:
        src, tgt = as_array(src), as_array(tgt)
        self._check_inputs(src, tgt)
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        output: jax.Array = self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return output

    def _check_inputs(self, src: jax.Array, tgt: jax.Array) -> None:
        found = f"got shapes {src.shape} and {tgt.shape}"
        if not src.shape[-1:] == tgt.shape[-1:] == (self.d_model,):
            raise ValueError(
                f"Transformer: src and tgt must have d_model={self.d_model} features, {found}"
            )
        axis = 0 if self.batch_first else 1
        if src.ndim == tgt.ndim == 3 and src.shape[axis] != tgt.shape[axis]:
            raise ValueError(
                f"Transformer: with batch_first={self.batch_first}, src and tgt must have the same "
                f"batch size in axis {axis}, {found}"
            )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: Device = None, dtype: DType | None = None
    ) -> jax.Array:
        """The causal float mask: ``-inf`` above the diagonal, and 0 elsewhere."""
        return jnp.triu(full((sz, sz), -jnp.inf, device, dtype), 1)
