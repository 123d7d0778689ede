"""What the scenarios cannot say about fusion, and ``skip_init``."""

import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront import utils
from nnfront.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
from tests.helpers import X, close, near


def norm(features, **options):
    layer = nn.BatchNorm1d(features, **options)
    for cell in (*layer.parameters(), layer.running_mean, layer.running_var):
        cell.uniform_(0.5, 2)
    return layer.eval()


@pytest.mark.parametrize(
    ("layer", "features", "x"),
    [
        (nn.ConvTranspose1d(6, 4, 2, groups=2), 4, X[None]),
        (nn.ConvTranspose1d(6, 6, 2, groups=6, bias=False), 6, X[None]),
        (nn.Linear(4, 3, bias=False), 1, X[:, None]),
    ],
)
def test_a_fused_layer_computes_what_both_did(layer, features, x):
    after = norm(features, affine=features > 1)
    if isinstance(layer.eval(), nn.Linear):
        fused = fuse_linear_bn_eval(layer, after)
    else:
        fused = fuse_conv_bn_eval(layer, after, transpose=True)
    near(fused(x), after(layer(x)))


@pytest.mark.parametrize(
    ("layer", "after", "message"),
    [
        (nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2).eval(), r"eval\(\)"),
        (nn.Conv1d(2, 2, 1).eval(), nn.BatchNorm1d(3).eval(), "one feature for each output"),
        (nn.ConvTranspose1d(2, 2, 1).eval(), nn.BatchNorm1d(2).eval(), "transpose=True"),
        (nn.Conv1d(2, 2, 1).eval(), nn.InstanceNorm1d(2).eval(), "no running statistics"),
        (utils.weight_norm(nn.Conv1d(2, 2, 1)).eval(), nn.BatchNorm1d(2).eval(), "Remove that"),
    ],
)
def test_what_cannot_be_fused_is_refused(layer, after, message):
    with pytest.raises(ValueError, match=message):
        fuse_conv_bn_eval(layer, after)


def test_skip_init_draws_nothing_and_sets_the_constants():
    before = nn.get_rng_state()
    layer = utils.skip_init(nn.TransformerEncoderLayer, 4, 2, 8, dtype=jnp.bfloat16)
    close(nn.get_rng_state(), before)
    assert layer.linear1.weight.dtype == jnp.bfloat16 and np.isnan(layer.linear1.weight).all()
    assert (layer.norm1.weight == 1).all()
    with pytest.raises(TypeError, match="out_features"):
        utils.skip_init(nn.Linear, 2)
    layer.linear1.reset_parameters()
    assert np.isfinite(layer.linear1.weight).all()
    with pytest.raises(TypeError, match="class"):
        utils.skip_init(layer)
