"""Attention's tiles and its use of cuDNN give what the plain formula gives."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront.functional as F
from ops import _attention_blocks as blocks, _attention_tiles as tiles
from ops._cuda import attention as cudnn
from tests.helpers import close_to_scale, random_like, run

WHOLE, TILED = tiles.Budget(2**30, 2**30), tiles.Budget(0, 60)


def normal(*shapes, dtype=np.float32):
    return random_like([np.empty(shape, dtype) for shape in shapes], seed=0)


def masks(queries, keys):
    """Each but None leaves some query without a key."""
    bias, flags = normal((1, 4, queries, keys), (3, 1, 1, keys))
    flags = flags > -0.5
    flags[1] = False
    bias[0, 2, 1] = bias[0, 1, :, 0] = -np.inf
    lowest = np.where(flags, 0, np.finfo(np.float32).min).astype(np.float32)
    return {"none": None, "flags": flags, "bias": bias, "lowest": lowest}


def plain(budget, grad, *inputs, **settings):
    of_mask = inputs[3] is not None and inputs[3].dtype != bool
    grads = blocks.backward(grad, *inputs, budget=budget, of_mask=of_mask, **settings)
    return [blocks.forward(*inputs, budget=budget, **settings), *grads]


@pytest.mark.parametrize(
    ("queries", "keys", "mask", "is_causal", "rate"),
    [
        (11, 7, "bias", True, None),
        (5, 9, "flags", False, 0.3),
        pytest.param(7, 13, "none", True, 0.3, marks=pytest.mark.exhaustive),
        pytest.param(2, 2, "lowest", False, None, marks=pytest.mark.exhaustive),
    ],
)
def test_tiles_equal_the_whole(queries, keys, mask, is_causal, rate, monkeypatch):
    monkeypatch.setattr(tiles, "_FEWEST_QUERIES", 2)
    arrays = normal((3, 4, queries, 5), (3, 4, queries, 6), (3, 2, keys, 6), (3, 2, keys, 5))
    arrays.append(masks(queries, keys)[mask])
    if rate:
        arrays += [np.float32(rate), np.arange(24, dtype=np.uint32).reshape(3, 4, 2)]
    tiled, whole = (partial(plain, x, scale=0.6, is_causal=is_causal) for x in (TILED, WHOLE))
    assert "scan" in str(jax.make_jaxpr(tiled)(*arrays))
    close_to_scale(run(tiled, *arrays), run(whole, *arrays), 1e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_no_array_grows_with_the_square_of_the_length(platform, is_causal):
    def largest(length):
        def loss(x):
            return F.scaled_dot_product_attention(x, x, x, is_causal=is_causal).sum()

        traced = jax.jit(jax.grad(loss)).trace(jax.ShapeDtypeStruct((1, 2, length, 8), "float32"))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        return max(
            np.prod([*map(int, x.split("x")[:-1])]) for x in re.findall(r"<([\dx]+)f32", text)
        )

    assert largest(2**17) <= 2 * largest(2**16) <= 2**26


@pytest.fixture
def calls(monkeypatch):
    """Puts JAX's plain attention in the place of cuDNN's, with what that asks of its arguments."""
    real, shapes = jax.nn.dot_product_attention, []

    def stand_in(query, key, value, *, implementation, bias=None, mask=None, **options):
        assert implementation == "cudnn"
        assert query.shape[3] == value.shape[3]
        assert query.shape[3] % 8 == query.shape[1] % 2 == key.shape[1] % 2 == 0
        for array in (x for x in (bias, mask) if x is not None):
            assert array.shape[2:] == (query.shape[1], key.shape[1])
        shapes.append(query.shape)
        wide = (x.astype(jnp.float32) for x in (query, key, value))
        output, residual = real(*wide, bias, mask, implementation="xla", **options)
        return output.astype(query.dtype), residual

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    return shapes


@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "mask", "is_causal", "dtype"),
    [
        (5, 7, 4, "none", False, jnp.float16),
        (7, 5, 2, "bias", True, jnp.bfloat16),
        (5, 7, 4, "flags", True, jnp.float16),
        (6, 7, 2, "lowest", False, jnp.float16),
        pytest.param(7, 5, 4, "none", True, jnp.bfloat16, marks=pytest.mark.exhaustive),
        pytest.param(6, 6, 4, "lowest", True, jnp.bfloat16, marks=pytest.mark.exhaustive),
        pytest.param(6, 6, 1, "bias", False, jnp.float16, marks=pytest.mark.exhaustive),
    ],
)
def test_what_goes_to_cudnn_equals_the_formula(
    queries, keys, key_heads, mask, is_causal, dtype, calls
):
    shapes = [(3, 4, queries, 5), (3, 4, queries, 6), (3, key_heads, keys, 6)]
    grad, *inputs = normal(*shapes, (3, key_heads, keys, 5), dtype=dtype)
    inputs.append(masks(queries, keys)[mask])
    expected = run(partial(plain, WHOLE, scale=0.6, is_causal=is_causal), grad, *inputs)
    fused = cudnn.Fused(is_transposed=False, scale=0.6, is_causal=is_causal)

    def both(grad, *inputs):
        return [*fused._forward(*inputs), *fused._backward(grad, *inputs, count=len(expected) - 1)]

    found = run(both, grad, *jax.tree.leaves(inputs))
    assert calls
    # The scores are lost in so low a bias, whose gradient nobody wants.
    compared = slice(None) if mask != "lowest" else slice(0, 4, 3)
    close_to_scale(found[compared], expected[compared], 4 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize(
    ("cards", "features", "is_fused"),
    [({7.5}, 64, False), ({8.0}, 128, True), ({8.6, 9.0}, 256, False), ({9.0}, 256, True)],
)
def test_older_cards_get_the_plain_kernel(cards, features, is_fused, calls, monkeypatch):
    monkeypatch.setattr(cudnn, "_capabilities", lambda: cards)
    x = jax.ShapeDtypeStruct((1, 2, 6, features), "bfloat16")
    jax.clear_caches()
    traced = jax.jit(F.scaled_dot_product_attention).trace(x, x, x)
    traced.lower(lowering_platforms=("cuda",))
    assert bool(calls) == is_fused


def test_an_exported_program_does_not_need_cudnn(calls):
    x = jax.ShapeDtypeStruct((1, 2, 6, 8), "bfloat16")
    jax.export.export(jax.jit(F.scaled_dot_product_attention), platforms=("cuda",))(x, x, x)
    assert not calls
