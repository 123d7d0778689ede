"""Layers that draw at random, checked by their statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F

COUNT = 40_000
# Four standard errors of the mean of COUNT values whose deviation is at most a half.
CHANCE = 2 / np.sqrt(COUNT)


@pytest.fixture(autouse=True)
def _seed():
    nn.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "drawn", "shared"),
    [
        (nn.Dropout, (200, 200), ()),
        (nn.Dropout1d, (200, 200), (3,)),
        (nn.Dropout1d, (COUNT,), (3,)),
        (nn.Dropout2d, (200, 200), (2, 2)),
        (nn.Dropout3d, (200, 200), (2, 1, 2)),
        (nn.Dropout3d, (COUNT,), (2, 1, 2)),
    ],
)
def test_dropout_zeroes_its_share_and_scales_the_rest(layer, drawn, shared):
    output = np.asarray(layer(0.2)(np.ones(drawn + shared, np.float32))).reshape(COUNT, -1)
    assert set(np.unique(output)) == {0, 1.25}
    assert (output == output[:, :1]).all()
    assert (output == 0).mean() == pytest.approx(0.2, abs=CHANCE)
    assert len(np.unique(output.reshape(200, -1), axis=0)) == 200


def test_the_gradient_uses_the_mask_of_the_output():
    x = nn.Parameter(np.ones(100, np.float32))

    def loss():
        output = F.dropout(x, 0.3)
        return output.sum(), output

    _, output = nn.backward(loss, has_aux=True)
    np.testing.assert_array_equal(x.grad, output)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.AlphaDropout(), nn.RReLU()], ids=repr)
def test_compiled_draws_are_fresh_and_equal_the_eager_ones(layer):
    x = -np.ones(64, np.float32)
    eager = [layer(x), layer(x)]
    nn.manual_seed(0)
    compiled = nn.jit(lambda x: layer(x))
    np.testing.assert_allclose([compiled(x), compiled(x)], eager, rtol=1e-6)
    assert not np.allclose(*eager)


def test_a_small_rate_is_not_rounded_to_the_dtype():
    output = F.dropout(jnp.ones(COUNT, jnp.bfloat16), 0.001)
    assert output.dtype == jnp.bfloat16
    assert 15 < (np.asarray(output) == 0).sum() < 65


def test_a_traced_rate_works_and_a_bad_one_raises():
    drop = nn.jit(lambda p: F.dropout(jnp.ones(100), p))
    assert set(drop(np.float32(0.5)).tolist()) == {0, 2}
    with pytest.raises(ValueError, match=r"from 0 to 1, got 1\.5"):
        drop(np.float32(1.5))


def test_dropout_does_not_hide_nan():
    assert np.isnan(F.dropout(np.full(100, np.nan, np.float32))).all()


def test_alpha_dropout_keeps_mean_and_variance():
    x = np.random.default_rng(0).standard_normal(COUNT).astype(np.float32)
    output = np.asarray(nn.AlphaDropout(0.3)(x))
    assert (output.mean(), output.var()) == pytest.approx((0, 1), abs=3 * CHANCE)
    assert np.unique(output, return_counts=True)[1].max() / COUNT == pytest.approx(0.3, abs=CHANCE)


def test_feature_alpha_dropout_gives_whole_channels_the_values_of_torch():
    output = np.asarray(nn.FeatureAlphaDropout(0.3)(np.ones((200, 200, 3), np.float32)))
    assert (output == output[..., :1]).all()
    np.testing.assert_allclose(np.unique(output), [-1.0595483, 1.3150446], rtol=1e-6)
    assert (output < 0).mean() == pytest.approx(0.3, abs=CHANCE)


def test_rrelu_draws_uniform_slopes_and_differentiates_with_them():
    x = nn.Parameter(np.repeat(np.float32([[-1], [2]]), COUNT, axis=1))

    def loss():
        output = nn.RReLU(0.2, 0.6)(x)
        return output.sum(), output

    _, output = nn.backward(loss, has_aux=True)
    negative, positive = np.asarray(output)
    assert (positive == 2).all()
    quartiles = np.quantile(-negative, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [0.2, 0.3, 0.4, 0.5, 0.6], atol=CHANCE / 2)
    np.testing.assert_array_equal(x.grad, [-negative, positive / 2])


def test_hard_gumbel_softmax_samples_the_distribution():
    probabilities = np.float32([0.1, 0.3, 0.6])
    logits = np.repeat(np.log(probabilities)[:, None], COUNT, axis=1)
    samples = np.asarray(F.gumbel_softmax(logits, tau=3, hard=True, dim=0))
    assert set(np.unique(samples)) == {0, 1}
    assert (samples.sum(0) == 1).all()
    np.testing.assert_allclose(samples.mean(1), probabilities, atol=CHANCE)


def test_hard_gumbel_softmax_has_the_gradient_of_the_soft_one():
    def gradient(hard):
        nn.manual_seed(0)
        return nn.grad(lambda x: F.gumbel_softmax(x, 2, hard)[0])(jnp.zeros(3))

    nn.manual_seed(0)
    soft = F.gumbel_softmax(jnp.zeros(3), 2)
    expected = soft[0] * (jax.nn.one_hot(0, 3) - soft) / 2
    np.testing.assert_allclose([gradient(False), gradient(True)], [expected] * 2, rtol=1e-5)
