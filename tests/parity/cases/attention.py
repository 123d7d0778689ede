import numpy as np

from .. import array, dtype, fixed, function, layer, mask, normal, per_library


def attention(*args, **kwargs):
    return function("scaled_dot_product_attention", *args, **kwargs)


def multihead(*args, **kwargs):
    return layer("MultiheadAttention", 4, 2, *args, **kwargs)


def heads_forward(in_proj_weight, bias_k=None, **kwargs):
    projections = in_proj_weight, None, bias_k, None, True, 0.0, normal(5, 4), None
    return function("multi_head_attention_forward", X, MEMORY, MEMORY, 4, 2, *projections, **kwargs)


def silu(nn):
    return nn.functional.silu


Q, K = normal(2, 2, 3, 4), normal(2, 2, 5, 4)
X, MEMORY = normal(3, 2, 4), normal(5, 2, 4)
HALF = {name: normal(1, 2, 3, 4, dtype=name) for name in ("bfloat16", "float16")}
FIRST_ROW = np.arange(15).reshape(3, 5) < 7
BLIND = array(np.where(FIRST_ROW, -np.inf, 0.5))
LOWEST = fixed(array(np.where(FIRST_ROW, np.finfo(np.float32).min, 0)))
CAUSAL = array(np.triu(np.ones((3, 3), bool), 1))
PADDING = array([[False, False, True], [False, False, False]])
MEMORY_PADDING = array([[False, True, False, False, True], [False] * 5])
STATIC = {"static_k": normal(4, 6, 2), "static_v": normal(4, 6, 2)}
ENCODER_LAYER = layer("TransformerEncoderLayer", 4, 2, 6, 0.0)
DECODER_LAYER = layer("TransformerDecoderLayer", 4, 2, 6, 0.0)
DECODER_MASKS = CAUSAL, mask(3, 3), PADDING, mask(2, 3, p=0.3)
DEEP = {"tolerance": 1e-4}

CASES = [
    attention(Q, K, K, is_causal=True, scale=0.3),
    attention(K, Q, normal(2, 2, 3, 1), is_causal=True),
    attention(Q, K, K, mask(2, 1, 3, 5, p=0.7), is_causal=True),
    attention(Q, K, K, array(~FIRST_ROW)),
    attention(Q, K, K, BLIND),
    attention(Q, K, K, LOWEST).but(gradients=False),
    attention(normal(3, 4), normal(5, 4), normal(5, 2), BLIND),
    attention(normal(3, 4), K, normal(2, 1, 1, 5, 3), normal(5)),
    attention(normal(1, 4, 3, 2), normal(1, 2, 5, 2), normal(1, 2, 5, 2), enable_gqa=True),
    attention(normal(4, 3, 2), normal(2, 5, 2), normal(1, 5, 3), mask(4, 3, 5), enable_gqa=True),
    attention(normal(1, 1, 3, 4, scale=1000), normal(1, 1, 5, 4), normal(1, 1, 5, 4)).but(
        tolerance=1e-3
    ),
    attention(Q, normal(2, 2, 0, 4), normal(2, 2, 0, 4)),
    attention(normal(0, 2, 3, 4), normal(0, 2, 5, 4), normal(0, 2, 5, 4)),
    attention(Q, K, K, dropout_p=1.0),
    attention(Q, K, K, dropout_p=fixed(array(0.0))),
    attention(*[HALF["bfloat16"]] * 3, mask(3, 3)),
    attention(*[HALF["float16"]] * 3, is_causal=True),
    attention(Q, normal(2, 2, 5, 3), K).refused(r"\(\.\.\., S, E\)"),
    attention(normal(4, 3, 2), normal(2, 5, 2), normal(2, 5, 2)).refused("enable_gqa=True"),
    attention(normal(3, 3, 2), normal(2, 5, 2), normal(2, 5, 2), enable_gqa=True).refused("divide"),
    attention(Q, K, K, mask(3, 3)).refused("does not broadcast"),
    attention(X, X, X, mask(2, 3, 2, 2)).refused("does not broadcast"),
    attention(Q, K, K, array(FIRST_ROW.astype(int))).refused("boolean or floating"),
    attention(Q, K, K, dropout_p=1.5).refused("dropout_p"),
    attention(HALF["float16"], K, K).refused("dtypes"),
    multihead()(X, MEMORY, MEMORY),
    multihead(0.5, batch_first=True)(X, X, X, mask(3, 2, p=0), attn_mask=normal(6, 2, 2)),
    multihead(bias=False, kdim=3, vdim=5)(X, normal(5, 2, 3), normal(5, 2, 5), normal(2, 5)),
    multihead(add_bias_kv=True, add_zero_attn=True)(
        X, MEMORY, MEMORY, MEMORY_PADDING, True, mask(4, 3, 5), average_attn_weights=False
    ),
    multihead(batch_first=True)(
        normal(3, 4), normal(5, 4), normal(5, 4), normal(5), attn_mask=normal(2, 3, 5)
    ),
    multihead()(X, MEMORY, MEMORY, attn_mask=array(FIRST_ROW)).but(gradients=False),
    multihead()(X, MEMORY, MEMORY, need_weights=False, attn_mask=array(FIRST_ROW)),
    multihead(add_zero_attn=True)(X, X, X, None, False, CAUSAL, is_causal=True),
    multihead()(X, X, X, PADDING, False, CAUSAL, is_causal=True),
    multihead(1.0)(X, X, X),
    multihead()(normal(3, 0, 4), normal(5, 0, 4), normal(5, 0, 4)),
    multihead(dtype=dtype("bfloat16"))(*[normal(3, 4, dtype="bfloat16")] * 3).but(tolerance=0.03),
    layer("MultiheadAttention", 4, 3).refused("multiple of num_heads"),
    layer("MultiheadAttention", 4, 0).refused("multiple of num_heads"),
    multihead()(X, X, X, is_causal=True).refused("generate_square_subsequent_mask"),
    multihead()(X, X, MEMORY).refused("one length"),
    multihead()(X, normal(3, 3, 4), normal(3, 3, 4)).refused("one batch size"),
    multihead()(X, normal(3, 4), normal(3, 4)).refused("3 axes"),
    multihead()(normal(3, 2, 6), X, X).refused("embed_dim=4"),
    multihead(kdim=3)(X, X, X).refused("key has 4 features"),
    multihead()(X, X, X, attn_mask=mask(2, 3, 3)).refused(r"\(3, 3\) or \(4, 3, 3\)"),
    multihead()(X, X, X, mask(3, 2)).refused(r"key_padding_mask must have shape \(2, 3\)"),
    multihead()(X, X, X, array([[0, 0, 1]] * 2)).refused("boolean or floating"),
    heads_forward(normal(12, 4), key_padding_mask=mask(2, 6), **STATIC),
    heads_forward(normal(12, 4), static_k=normal(4, 6, 2)).refused("7 keys, but 6 values"),
    heads_forward(normal(12, 4), bias_k=normal(1, 1, 4)).refused("both"),
    heads_forward(None).refused("needs in_proj_weight"),
    ENCODER_LAYER(X, CAUSAL, PADDING).but(**DEEP),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.1, "gelu", 0.1, True, True, False)(X),
    layer("TransformerEncoderLayer", 4, 1, 6, 0.0, layer("Tanh"))(normal(3, 4)).but(**DEEP),
    layer("TransformerEncoderLayer", 4, 2, activation="tanh").refused("'relu', 'gelu'"),
    DECODER_LAYER(X, X, *DECODER_MASKS, True).but(**DEEP),
    layer("TransformerDecoderLayer", 4, 2, 6, 0.0, per_library(silu), norm_first=True)(
        X, MEMORY
    ).but(**DEEP),
    layer("TransformerEncoder", ENCODER_LAYER, 2, layer("LayerNorm", 4))(X, CAUSAL, PADDING).but(
        **DEEP
    ),
    layer("TransformerEncoder", ENCODER_LAYER, 1)(X, is_causal=True).refused("attn_mask"),
    layer("TransformerEncoder", ENCODER_LAYER, 0)(X).refused("no layers"),
    layer("TransformerDecoder", DECODER_LAYER, 1)(X, X, *DECODER_MASKS).but(**DEEP),
    layer("Transformer", 4, 2, 1, 1, 6, 0.0)(
        X, X, mask(3, 3), CAUSAL, mask(3, 3, p=0.3), mask(2, 3), PADDING, mask(2, 3, p=0.3)
    ).but(**DEEP),
    layer("Transformer", 4, 2, 1, 1, 6, batch_first=True)(MEMORY, X).refused("batch size"),
    layer("Transformer", 6, 2, 1, 1, 6)(MEMORY, X).refused("d_model=6"),
    function("Transformer.generate_square_subsequent_mask", 3),
]
