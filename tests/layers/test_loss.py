"""What the losses and distances promise beyond torch's numbers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import nnfront as nn
import nnfront.functional as F
from tests.helpers import close_to_scale, make_mesh, run

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 0.9, (4, 3)).astype(np.float32)
WEIGHT = np.array([0.5, 1, 2], np.float32)
CLASSES = np.array([0, 2, 1, 2], np.int32)


def ctc_of_rows(x, targets, input_lengths=(3, 3, 3, 3), target_lengths=(1, 1, 1, 1)):
    return F.ctc_loss(jnp.stack([x, x, x]), targets[:, None], input_lengths, target_lengths)


BAD_VALUES = {
    "index too large": (F.cross_entropy, [0, 1, 3, 0]),
    "negative index": (lambda x, y: F.nll_loss(x, y, WEIGHT, reduction="sum"), [0, -1, 0, 0]),
    "all smoothed": (lambda x, y: F.cross_entropy(x, y, label_smoothing=1.0), [0, 1, 3, 0]),
    "wraps to -100 in 8 bits": (F.cross_entropy, np.array([0, 156, 0, 0], np.uint8)),
    "wraps to -100 in 32 bits": (F.cross_entropy, np.array([0, 2**32 - 100, 0, 0], np.uint32)),
    "multi_margin": (F.multi_margin_loss, [0, 1, 3, 0]),
    "multilabel_margin": (F.multilabel_margin_loss, [[0, -1, -2]] * 4),
    "probability": (F.binary_cross_entropy, X + 1),
    "variance": (lambda x, var: F.gaussian_nll_loss(x, X, var), -X),
    "ctc label": (ctc_of_rows, [1, 1, 3, 1]),
    "ctc frames": (lambda x, n: ctc_of_rows(x, np.ones(4, int), n), [3, 4, 3, 3]),
    "ctc length": (lambda x, n: ctc_of_rows(x, np.ones(4, int), target_lengths=n), [1, 2, 1, 1]),
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_bad_values_raise_or_give_nan(name):
    loss, bad = BAD_VALUES[name]
    with pytest.raises((IndexError, ValueError), match="holds"):
        loss(X, np.asarray(bad))
    value, gradient = run(jax.value_and_grad(loss), X, np.asarray(bad))
    assert np.isnan(value)
    assert np.isnan(gradient).any()


def test_adaptive_softmax_gives_nan_for_bad_targets_under_plain_jit():
    softmax = nn.AdaptiveLogSoftmaxWithLoss(3, 6, [2, 4], div_value=1.0)
    output, _ = jax.jit(softmax.forward)(X, np.array([-100, -1, 6, 5]))
    np.testing.assert_array_equal(np.isnan(output), [True, True, True, False])


def test_narrow_indices_reach_all_their_classes():
    logits = RNG.standard_normal((2, 300)).astype(np.float32)
    expected = F.cross_entropy(logits, np.array([127, 0]))
    assert F.cross_entropy(logits, np.array([127, 0], np.int8)) == expected


def test_class_weights_get_their_true_gradient():
    losses = np.asarray(F.cross_entropy(X, CLASSES, reduction="none"))
    expected = run(jax.grad(lambda w: (w[CLASSES] * losses).sum() / w[CLASSES].sum()), WEIGHT)
    close_to_scale(run(jax.grad(lambda w: F.cross_entropy(X, CLASSES, w)), WEIGHT), expected, 1e-6)


def test_half_precision_sums_do_not_overflow():
    errors = np.full(1000, 20, np.float16)
    loss = F.mse_loss(errors, 0 * errors, weight=errors * 10)
    assert (loss, loss.dtype) == (400, np.float16)


def test_soft_margin_does_not_overflow():
    value, gradient = run(jax.value_and_grad(F.soft_margin_loss), np.float32(-200), np.float32(1))
    assert (value, gradient) == (200, -1)


def test_ctc_sums_over_every_alignment():
    probabilities = RNG.dirichlet(np.ones(3), 4).astype(np.float32)
    expected = 0
    for path in itertools.product(range(3), repeat=4):
        if [label for label, _ in itertools.groupby(path) if label] == [2, 2]:
            expected += probabilities[range(4), path].prod()
    padded = np.vstack([np.log(probabilities), np.full(3, np.nan, np.float32)])
    value, gradient = run(jax.value_and_grad(F.ctc_loss), padded, np.array([2, 2]), 4, 2)
    assert np.exp(-2 * value) == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(gradient).all()


def bytes_for_gradient(loss, *shapes):
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    compiled = jax.jit(jax.grad(loss, range(len(shapes)))).lower(*arrays).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def test_chunks_never_hold_all_logits():
    def loss(input, weight):
        options = nn.LinearCrossEntropyOptions()
        return F.linear_cross_entropy(input, weight, jnp.zeros(4096, int), options=options)

    assert bytes_for_gradient(loss, (4096, 16), (2048, 16)) < 4096 * 2048


def test_pdist_never_holds_all_differences():
    assert bytes_for_gradient(lambda x: F.pdist(x).sum(), (1000, 512)) < 1000 * 1000 * 512 / 4


@pytest.mark.parametrize(
    "options",
    [
        {"batch_chunk_size": 0},
        {"chunking_method": "aspect_ratio:0"},
        {"acc_policy": "fast"},
        {"acc_dtype": "float16"},
        {"batch_chunk_size": 3, "chunking_method": "aspect_ratio"},
    ],
)
def test_bad_chunking_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        F.linear_cross_entropy(X, X, CLASSES, options=nn.LinearCrossEntropyOptions(**options))


def test_normalize_fills_only_a_cell_of_its_shape():
    out = nn.Buffer(np.zeros_like(X))
    np.testing.assert_array_equal(F.normalize(X, out=out), out.value)
    with pytest.raises(ValueError, match="shape"):
        F.normalize(X[:1], out=out)
    with pytest.raises(TypeError, match="Buffer"):
        F.normalize(X, out=jnp.zeros_like(X))


def several_losses(x, y):
    return (
        F.cross_entropy(x, y, WEIGHT, label_smoothing=0.1)
        + F.binary_cross_entropy_with_logits(x, X, pos_weight=WEIGHT)
        + F.mse_loss(x, X)
        + F.triplet_margin_loss(x, X[::-1], 2 * x, swap=True)
        + F.cosine_similarity(x, WEIGHT).sum()
        + F.pdist(x).sum()
        + F.ctc_loss(jnp.stack([x, x]), y // 2 + 1, [2] * 4, [1] * 4)
    )


def test_sharded_batch_and_strict_rank_promotion():
    both = jax.value_and_grad(several_losses)
    with jax.numpy_rank_promotion("raise"):
        expected = run(both, X, CLASSES)
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    sharded = jax.device_put((X, CLASSES), NamedSharding(mesh, P("batch")))
    with jax.set_mesh(mesh):
        close_to_scale(run(both, *sharded), expected, 1e-5)


def test_a_margin_cannot_be_trained():
    margin = nn.Parameter(0.5)
    with pytest.raises(TypeError, match="margin is fixed"):
        nn.backward(lambda: F.margin_ranking_loss(X, X, X, margin))


def test_complex_input_is_refused_and_never_loses_its_imaginary_part():
    real, z = np.ones((2, 2), np.float32), np.full((2, 2), 1j, np.complex64)
    for call in (
        lambda: F.pairwise_distance(z, real),
        lambda: F.cosine_similarity(real, z),
        lambda: F.triplet_margin_loss(real, real, z),
        lambda: F.softmax(z, 1, dtype=np.float32),
    ):
        with pytest.raises(TypeError, match="complex64"):
            call()
