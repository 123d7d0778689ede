"""What the table of cases cannot state about embeddings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_initial_table(layer):
    weight = np.asarray(layer(200, 50, padding_idx=-1).weight)
    assert not weight[-1].any()
    assert weight[:-1].mean() == pytest.approx(0, abs=0.05)
    assert weight[:-1].std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_from_pretrained(layer):
    frozen = layer.from_pretrained(TABLE, padding_idx=1)
    np.testing.assert_array_equal(frozen.weight, TABLE)
    assert not frozen.weight.requires_grad
    assert layer.from_pretrained(TABLE, freeze=False).weight.requires_grad
    with pytest.raises(ValueError, match="rows, features"):
        layer.from_pretrained(TABLE[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.Embedding(4, 2, sparse=True),
        lambda: nn.EmbeddingBag(4, 2, sparse=True),
        lambda: F.embedding(np.array([0]), TABLE, sparse=True),
        lambda: F.embedding_bag(np.array([[0]]), TABLE, sparse=True),
    ],
)
def test_sparse_is_refused(call):
    with pytest.raises(NotImplementedError, match="JAX has no sparse gradients"):
        call()


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_a_bad_index_gives_nan_under_jit(mode):
    def look_up(weight, input):
        return F.embedding_bag(input, weight, mode=mode) if mode else F.embedding(input, weight)

    @jax.jit
    def both(input):
        return look_up(TABLE, input), jax.grad(lambda w: look_up(w, input).sum())(TABLE)

    output, gradient = both(np.array([[1, 2], [-1, 1], [1, 4]]))
    assert np.isnan(output).reshape(3, -1).any(1).tolist() == [False, True, True]
    assert np.isnan(gradient).any()


@pytest.mark.parametrize("offsets", [[1, 2, 2], [0, 2, 1], [0, 1, 4]])
def test_bad_offsets(offsets):
    arguments = np.array([0, 1, 2]), TABLE, np.array(offsets)
    with pytest.raises(ValueError, match="offsets must start at 0"):
        F.embedding_bag(*arguments)
    assert np.isnan(jax.jit(F.embedding_bag)(*arguments)).all()


def test_bags_scale_each_row_by_its_own_frequency():
    def total(weight):
        input = np.array([[0, 0, 0, 2, 3, 3]])
        return F.embedding_bag(input, weight, mode="sum", scale_grad_by_freq=True).sum()

    np.testing.assert_allclose(jax.grad(total)(TABLE)[:, 0], [1, 0, 1, 1], rtol=1e-6)


def test_bfloat16_gradients_add_up_in_float32():
    input, weight = np.zeros(1024, np.int32), TABLE.astype(jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda w: F.embedding(input, w).sum()))(weight)
    assert np.asarray(gradient)[0, 0] == 1024


def test_max_norm_needs_a_cell():
    with pytest.raises(TypeError, match="Pass the Parameter itself"):
        F.embedding(np.array([0]), TABLE, max_norm=1)


def test_a_refused_lookup_leaves_the_table_alone():
    layer = nn.Embedding.from_pretrained(TABLE, max_norm=1)
    with pytest.raises(IndexError, match="index 4"):
        layer(np.array([3, 4]))
    np.testing.assert_array_equal(layer.weight, TABLE)


def test_one_hot_under_jit():
    lowest = np.iinfo(np.int32).min
    rows = jax.jit(F.one_hot, static_argnums=1)(np.array([1, 2, -1]), 2)
    assert rows.tolist() == [[0, 1], [lowest, lowest], [lowest, lowest]]
    with pytest.raises(ValueError, match="pass num_classes"):
        jax.jit(F.one_hot)(np.array([1]))
