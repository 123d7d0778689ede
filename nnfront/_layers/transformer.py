"""Stacks of transformer layers, and the encoder-decoder model."""

from __future__ import annotations

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import functional as F, init
from .._arrays.autocast import autocast_dtype
from .._arrays.convert import ArrayLike, Device, DType, as_array, as_optional_array, detach, full
from .._arrays.find_ops import ops
from .._module.containers import ModuleList
from .._module.module import Module
from .._state.frames import thread
from ..functional._attention import additive_mask
from .activation import GELU, ReLU
from .multihead import MultiheadAttention
from .normalization import LayerNorm
from .transformer_layers import Activation, TransformerDecoderLayer, TransformerEncoderLayer
from .transformer_texts import SEQUENCES, SETTINGS, STACK


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def _run(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.layers:
            raise ValueError(f"{type(self).__name__} has no layers. Set num_layers to 1 or more.")
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x

    def _normalize(self, x: Any) -> jax.Array:
        output: jax.Array = x if self.norm is None else self.norm(x)
        return output


@ops.documented(STACK, SEQUENCES, result="src")
class TransformerEncoder(_Stack):
    """A stack of encoder layers, which may end in a norm.

    Args:
        encoder_layer: The layer to copy, usually a ``TransformerEncoderLayer``.
        enable_nested_tensor: Whether padded positions are zero before ``norm`` wherever torch's
            shortcut of that name leaves them so. That is chiefly for ``batch_first`` layers, in
            ``eval()`` and under ``no_grad``. It does not make the layers faster here.
        mask_check: Whether to limit that to batches whose padding is all at the end.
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
        self.use_nested_tensor = enable_nested_tensor and _suits_shortcut(encoder_layer)
        self.mask_check = mask_check

    def forward(
        self,
        src: ArrayLike,
        mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        is_causal: bool | None = None,
    ) -> jax.Array:
        src, where = as_array(src), type(self).__name__
        mask, padding = as_optional_array(mask), as_optional_array(src_key_padding_mask)
        # A layer written for torch's encoder expects float masks. Ours are faster without.
        if not all(map(_is_unchanged, self.layers)):
            mask = additive_mask(where, "mask", mask, src.dtype)
            padding = additive_mask(where, "src_key_padding_mask", padding, src.dtype)
        x = self._run(src, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal))
        if padding is not None and mask is None and src.ndim == 3 and self._takes_shortcut():
            source = src if thread.grad_enabled else detach(src)
            x = _blank_padding(x, source, padding, mask_check=bool(self.mask_check))
        return self._normalize(x)

    def _takes_shortcut(self) -> bool:
        first = self.layers[0]
        if not self.use_nested_tensor or first.training or autocast_dtype() is not None:
            return False
        return not (thread.grad_enabled and any(p.requires_grad for p in first.parameters()))


def _is_unchanged(layer: Module) -> bool:
    return type(layer) is TransformerEncoderLayer and type(layer.self_attn) is MultiheadAttention


def _suits_shortcut(layer: Module) -> bool:
    """Whether torch would run an encoder of such layers on nested tensors."""
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first:
        return False
    attention, activation = layer.self_attn, layer.activation
    return bool(
        getattr(attention, "batch_first", False)
        and getattr(attention, "in_proj_bias", None) is not None
        and attention.num_heads % 2 == 0
        and (activation in (F.relu, F.gelu) or isinstance(activation, (ReLU, GELU)))
        and getattr(layer.norm1, "eps", None) == getattr(layer.norm2, "eps", None)
    )


@functools.partial(jax.jit, static_argnames="mask_check")
def _blank_padding(x: jax.Array, src: jax.Array, padding: jax.Array, mask_check: bool) -> jax.Array:
    padded = padding != 0
    applies = _needs_no_gradient(src)
    if mask_check:
        applies &= (padded[:, :-1] <= padded[:, 1:]).all()
    return jnp.where((padded & applies)[..., None], 0, x)


@jax.custom_jvp
def _needs_no_gradient(x: jax.Array) -> jax.Array:
    """torch's ``not x.requires_grad``: JAX runs the rule below only for an ``x`` that needs one."""
    return jnp.array(True)


@_needs_no_gradient.defjvp
def _needs_a_gradient(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    return jnp.array(False), np.zeros((), jax.dtypes.float0)


@ops.documented(STACK, SEQUENCES, result="tgt")
class TransformerDecoder(_Stack):
    """A stack of decoder layers, which may end in a norm.

    Args:
        decoder_layer: The layer to copy, usually a ``TransformerDecoderLayer``.
    """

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
        x = self._run(
            as_array(tgt),
            as_array(memory),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
        return self._normalize(x)


@ops.documented(SETTINGS, SEQUENCES, result="tgt")
class Transformer(Module):
    """An encoder and a decoder, without embeddings or an output layer.

    This is the model of Vaswani et al., 2017, "Attention Is All You Need". Every matrix gets a
    fresh Xavier draw, those of a custom encoder or decoder too.

    Args:
        num_encoder_layers: How many layers the encoder has.
        num_decoder_layers: How many layers the decoder has.
        custom_encoder: A module to use as the encoder, which is called like a
            ``TransformerEncoder``.
        custom_decoder: A module to use as the decoder, which is called like a
            ``TransformerDecoder``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> model = nn.Transformer(8, 2, 1, 1, dim_feedforward=16)
    >>> causal = nn.Transformer.generate_square_subsequent_mask(4)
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
        """Make the causal mask, which has ``-inf`` above the diagonal and 0 elsewhere.

        Args:
            sz: The length of the sequence. The mask has shape ``(sz, sz)``.
            device: Where to put the mask. By default it goes to JAX's default device.
            dtype: Its floating-point dtype, which is float32 by default.
        """
        return jnp.triu(full((sz, sz), -jnp.inf, device, dtype), 1)
