"""Running statistics, meshes and precision of the normalisation layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import nnfront as nn
import nnfront.functional as F
from tests.helpers import Traces, make_mesh


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_the_cumulative_average_compiles_once():
    norm, traces = nn.BatchNorm1d(3, momentum=None), Traces()

    @nn.jit
    def step(x):
        traces.note()
        return norm(x)

    batches = normal(5, 8, 3)
    step(batches[0])
    traces.clear()
    for batch in batches[1:]:
        step(batch)
    assert not traces
    assert norm.num_batches_tracked == 5
    np.testing.assert_allclose(norm.running_mean, batches.mean((0, 1)), atol=1e-6)
    np.testing.assert_allclose(norm.running_var, batches.var(1, ddof=1).mean(0), atol=1e-6)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_running_statistics_carry_no_gradient(layer):
    norm = layer(3, track_running_stats=True)

    def loss(x):
        norm(x)
        return norm.running_mean.sum() + norm.running_var.sum()

    assert not np.any(nn.grad(loss)(jnp.asarray(normal(2, 3, 4))))


def test_a_refused_batch_changes_nothing():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(ValueError, match="more than 1 value"):
        norm(normal(1, 3))
    np.testing.assert_equal(jax.device_get(norm.state_dict()), nn.BatchNorm1d(3).state_dict())


def test_statistics_that_cannot_be_updated_are_refused():
    with pytest.raises(TypeError, match=r"running_mean, so it must be an nn\.Buffer"):
        F.batch_norm(normal(4, 3), jnp.zeros(3), jnp.ones(3), training=True)


def test_tracking_can_be_paused_and_reset():
    norm = nn.BatchNorm1d(3)
    norm(normal(4, 3))
    mean = np.array(norm.running_mean)
    norm.track_running_stats = False
    norm(normal(4, 3))
    np.testing.assert_array_equal(norm.running_mean, mean)
    assert norm.num_batches_tracked == 1
    norm.track_running_stats = True
    norm.reset_running_stats()
    np.testing.assert_equal(jax.device_get(norm.state_dict()), nn.BatchNorm1d(3).state_dict())


def test_a_state_without_the_counter_loads_and_keeps_the_count():
    model = nn.Sequential(nn.BatchNorm1d(3))
    model(normal(4, 3))
    state = {
        f"0.{name}": np.full(3, 7) for name in ("weight", "bias", "running_mean", "running_var")
    }
    assert model.load_state_dict(state) == ([], [])
    assert len(state) == 4
    assert model[0].num_batches_tracked == 1
    assert model[0].running_var.value.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    "layer",
    [nn.BatchNorm1d(2), nn.InstanceNorm1d(2, affine=True), nn.GroupNorm(1, 2), nn.LayerNorm(2)],
    ids=repr,
)
def test_a_new_layer_neither_scales_nor_shifts(layer):
    assert (layer.weight.value.tolist(), layer.bias.value.tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("layer", "axes"),
    [
        (nn.BatchNorm2d(2), (0, 2, 3)),
        (nn.InstanceNorm2d(2), (2, 3)),
        (nn.GroupNorm(1, 2), (1, 2, 3)),
        (nn.LayerNorm(64), 3),
    ],
    ids=repr,
)
def test_inputs_far_from_zero_lose_no_more_than_their_own_rounding(layer, axes):
    x = normal(32, 2, 64, 64) + np.float32(1e4)
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(axes, keepdims=True)) / exact.std(axes, keepdims=True)
    np.testing.assert_allclose(layer(x), expected, rtol=0, atol=3 * np.spacing(np.float32(1e4)))


def test_a_sharded_batch_gives_the_numbers_of_a_whole_one():
    def train(x):
        nn.manual_seed(0)
        model = nn.Sequential(
            nn.SyncBatchNorm(4),
            nn.PReLU(4),
            nn.Dropout1d(0.2),
            nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
            nn.GroupNorm(2, 4),
            nn.LayerNorm(5),
            nn.LogSoftmax(1),
        )
        step = nn.value_and_grad(lambda model, x: model(x).mean())
        compiled = nn.jit(step)
        return jax.tree.leaves([compiled(model, x), dict(model.state_dict())])

    x = normal(8, 4, 5)
    expected = train(x)
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    with jax.set_mesh(mesh):
        actual = train(jax.device_put(x, NamedSharding(mesh, P("batch"))))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_sync_batch_norm_refuses_what_it_cannot_synchronise():
    with pytest.raises(ValueError, match="process_group must be None"):
        nn.SyncBatchNorm(3, process_group=object())
    with pytest.raises(ValueError, match="process_group must be None"):
        nn.SyncBatchNorm.convert_sync_batchnorm(nn.ReLU(), object())
    norm = nn.SyncBatchNorm(3, affine=False, track_running_stats=False)
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Auto,))
    with pytest.raises(RuntimeError, match="one device's share"):
        jax.shard_map(norm, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))(normal(8, 3))


def test_conversion_keeps_state_settings_and_mode():
    old = nn.BatchNorm1d(3, 0.01, None, bias=False).eval()
    model = nn.Sequential(nn.Sequential(old), nn.InstanceNorm1d(3))
    assert nn.SyncBatchNorm.convert_sync_batchnorm(model) is model
    new = model[0][0]
    assert (type(new), type(model[1])) == (nn.SyncBatchNorm, nn.InstanceNorm1d)
    assert new.extra_repr() == old.extra_repr()
    assert new.weight is old.weight
    assert new.running_var is old.running_var
    assert not new.training


def test_the_mean_of_a_large_batch_far_from_zero_does_not_drift():
    x = normal(20_000, 4) + np.float32(300)
    wide = x.astype(np.float64)
    output = F.batch_norm(x, None, None, training=True)
    np.testing.assert_allclose(output, (wide - wide.mean(0)) / wide.std(0), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("channels", [0, 3])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_takes_an_empty_vector(channels, training):
    mean, var = nn.Buffer(normal(channels)), nn.Buffer(np.ones(channels, np.float32))
    assert F.batch_norm(normal(0), mean, var, training=training).shape == (0,)
    np.testing.assert_array_equal(mean, normal(channels))
