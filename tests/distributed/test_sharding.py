"""Where ``nn.shard`` puts things, and that they stay there."""

import copy
import gc
from collections import Counter

import jax
import numpy as np
import optax
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import nnfront as nn
from tests.helpers import make_mesh


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
def mesh(request):
    return make_mesh((4,), ("data",), (request.param,))


@pytest.fixture
def grid():
    return make_mesh((2, 2), ("data", "model"))


def network():
    return nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.Linear(64, 3))


def specs(model):
    return {name: array.sharding.spec for name, array in model.state_dict().items()}


def bytes_by_device(arrays):
    held = Counter()
    for shard in (shard for array in arrays for shard in array.addressable_shards):
        held[shard.device] += shard.data.nbytes
    return held


def optimizer_arrays(optimizer):
    return [slot.array for slot, _ in optimizer._state_slots() if slot.array is not None]


@pytest.mark.parametrize("make", [nn.optim.Adam, lambda m: nn.Optimizer(m, optax.adam(0.1))])
def test_a_device_holds_a_quarter(mesh, make):
    model = network()
    optimizer = make(model)
    nn.shard(model, mesh)
    for arrays in [p.value for p in model.parameters()], optimizer_arrays(optimizer):
        held, total = bytes_by_device(arrays), sum(array.nbytes for array in arrays)
        assert len(held) == 4
        assert all(0.25 <= size / total < 0.26 for size in held.values())


def test_what_cannot_divide_and_buffers_are_replicated(mesh):
    found = specs(nn.shard(network(), mesh))
    assert found["0.weight"] == P("data", None)
    assert found["2.weight"] == P(None, "data")
    assert found["2.bias"] == found["1.running_mean"] == P(None)


def test_the_first_rule_wins_and_combines_with_full_sharding(grid):
    rules = {"1.weight": P(), "2.weight": P(None, "model"), "*.weight": P("model")}
    alone = specs(nn.shard(network(), grid, rules=rules))
    assert (alone["0.weight"], alone["0.bias"]) == (P("model", None), P(None))
    both = specs(nn.shard(network(), grid, "data", rules))
    assert (both["0.weight"], both["0.bias"]) == (P("model", "data"), P("data"))
    assert (both["1.weight"], both["2.weight"]) == (P(None), P(None, ("model", "data")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": {"0.wieght": P("model")}}, "matches no parameter.*'0.weight'"),
        ({"rules": {"*.weight": P("model")}}, r"'2.weight' of shape \(3, 64\): 3 does not divide"),
        ({"rules": {"0.*": P(None, "model")}}, "'0.bias'.*too few dimensions"),
        ({"rules": {"0.*": P(), "0.bias": P("model")}}, "never applies"),
        ({"rules": {"0.*": P("tensor")}}, "names 'tensor', but the mesh has"),
        ({"rules": {"0.weight": P("model", "model")}}, "twice"),
        ({"rules": {"0.*": "model"}}, "pairs a pattern with a PartitionSpec"),
        ({"axis": "batch"}, "names 'batch'"),
        ({"axis": {"0.*": P()}}, "Pass rules as rules="),
    ],
)
def test_a_bad_request_changes_nothing(grid, options, message):
    model = network()
    before = model.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        nn.shard(model, grid, **options)
    assert all(view.value is before[name].value for name, view in model.state_dict().items())


def test_a_tied_parameter_is_found_by_either_name(grid):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="are tied"):
        nn.shard(model, grid, rules={"0.weight": P("model"), "1.weight": P(None, "model")})
    nn.shard(model, grid, rules={"1.weight": P("model")})
    assert model[1].weight is model[0].weight
    assert specs(model)["0.weight"] == P("model", None)


@pytest.mark.exhaustive
def test_building_into_shards_gives_the_same_model_and_never_holds_it_whole(mesh):
    def held():
        gc.collect()
        # By buffer, since each shard that is looked at becomes a live array too.
        shards = [s for a in jax.live_arrays() if a.shape == (36, 36) for s in a.addressable_shards]
        return bytes_by_device({s.data.unsafe_buffer_pointer(): s.data for s in shards}.values())

    def build():
        model = nn.Sequential(*(nn.Linear(36, 36) for _ in range(4)))
        nn.init.orthogonal_(model[0].weight)
        return model

    def watched():
        model = build()
        assert set(held().values()) == {36 * 36 * 4}
        return model

    nn.manual_seed(1)
    with jax.set_mesh(mesh):
        built = nn.shard(watched, mesh)
    nn.manual_seed(1)
    expected = nn.shard(build(), mesh)
    for array, other in zip(jax.tree.leaves(built), jax.tree.leaves(expected), strict=True):
        assert array.sharding == other.sharding
        np.testing.assert_array_equal(array, other)


def test_a_checkpoint_loads_into_the_shards(mesh, tmp_path):
    source = nn.Linear(4, 8)
    saved = nn.optim.Adam(source)
    for parameter in source.parameters():
        parameter.grad = np.ones(parameter.shape, np.float32)
    saved.step()
    nn.save({"model": source, "optimizer": saved}, tmp_path / "run")
    model = nn.shard(lambda: nn.Linear(4, 8), mesh)
    optimizer = nn.optim.Adam(model)
    loaded = nn.load(tmp_path / "run")
    model.load_state_dict(loaded["model"])
    optimizer.load_state_dict(loaded["optimizer"])
    average = optimizer.state_dict()["state"][0]["exp_avg"]
    assert model.weight.sharding == average.sharding == NamedSharding(mesh, P("data", None))
    np.testing.assert_array_equal(model.weight, source.weight)
    np.testing.assert_allclose(average, 0.1, rtol=1e-6)


def test_gradients_follow_and_a_compiled_step_sees_a_new_split(mesh):
    model = nn.shard(nn.Linear(4, 8, bias=False), mesh)
    x = jax.device_put(np.ones((4, 4), np.float32), NamedSharding(mesh, P("data")))
    accumulate = nn.jit(lambda x: nn.backward(lambda: (x @ model.weight.T).sum()))
    accumulate(x)
    accumulate(x)
    assert model.weight.grad.sharding.spec == P("data", None)
    nn.shard(model, mesh, "data", {"weight": P(None, "data")})
    accumulate(x)
    assert model.weight.grad.sharding.spec == P(None, "data")
    np.testing.assert_array_equal(model.weight.grad, np.full((8, 4), 12))


@pytest.mark.exhaustive
def test_a_sharded_model_copies_and_moves_back(mesh):
    plain = nn.Linear(4, 8)
    model = copy.deepcopy(nn.shard(copy.deepcopy(plain), mesh))
    assert jax.tree.structure(model) == jax.tree.structure(plain)
    x = np.ones((4, 4), np.float32)
    split = model(jax.device_put(x, NamedSharding(mesh, P("data"))))
    assert split.addressable_shards[0].data.shape == (1, 8)
    np.testing.assert_allclose(split, plain(x), atol=1e-6)
    model.to(jax.devices()[0])
    assert jax.typeof(model.weight.value) == jax.typeof(plain.weight.value)
    np.testing.assert_array_equal(model(x), plain(x))


def test_sharding_under_a_transform_is_refused(grid):
    model = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="Call it before"):
        nn.jit(lambda: nn.shard(model, grid))()


@pytest.mark.exhaustive
def test_factored_state_starts_on_an_explicit_mesh(grid):
    model = nn.shard(nn.Linear(4, 8), grid)
    optimizer = nn.Optimizer(model, optax.adafactor(0.1, min_dim_size_to_factor=4))
    assert all(array.sharding.mesh == grid for array in optimizer_arrays(optimizer))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "write",
    [lambda p, x: setattr(p, "data", x), nn.Parameter.set_data, nn.Parameter.copy_],
    ids=["data", "set_data", "copy_"],
)
def test_new_values_stay_in_their_shards(mesh, write):
    weight = nn.shard(nn.Linear(4, 8), mesh).weight
    before, values = weight.sharding, np.arange(32, dtype="float32").reshape(8, 4)
    write(weight, values)
    assert weight.sharding == before
    np.testing.assert_array_equal(weight, values)


@pytest.mark.exhaustive
def test_a_compiled_model_is_not_taken_for_a_builder(mesh):
    with pytest.raises(TypeError, match="the model itself"):
        nn.shard(nn.jit(nn.ReLU()), mesh)


@pytest.mark.exhaustive
@pytest.mark.parametrize("set_mesh", [False, True])
def test_indexed_writes_to_a_sharded_parameter(mesh, set_mesh):
    weight = nn.shard(nn.Linear(4, 8), mesh).weight
    before, expected = weight.sharding, weight.numpy()
    with jax.set_mesh(mesh if set_mesh else None):
        for target in (weight, expected):
            target[0] = 1
            target[2:5] = np.arange(4)
            target[target < 0] = 0
            target[:] = target * 2
    assert weight.sharding == before
    np.testing.assert_array_equal(weight, expected)


@pytest.mark.exhaustive
def test_to_a_mesh_says_what_to_use(mesh):
    with pytest.raises(TypeError, match=r"nn.shard\(model, mesh\)"):
        nn.ReLU().to(mesh)


@pytest.mark.exhaustive
def test_a_batch_on_other_devices_says_what_to_do(mesh):
    layer = nn.shard(nn.Linear(4, 8), mesh)
    with pytest.raises(ValueError, match="must be on the same devices"):
        nn.jit(layer)(jax.device_put(np.ones(4, "float32"), mesh.devices[0]))
