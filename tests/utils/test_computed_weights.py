"""Pruned and parametrized layers with the rest of nnfront: files, dtypes, transforms and meshes."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import nnfront as nn
from nnfront.utils import parametrizations, parametrize, prune
from tests.helpers import X, both_ways, close, make_mesh, near, near_trees, total


def pruned(layer, name="weight"):
    return prune.l1_unstructured(prune.ln_structured(layer, name, 1, 2, 0), name, 0.3)


def householder(layer, name="weight"):
    return parametrizations.orthogonal(layer, name, "householder")


slow = pytest.mark.exhaustive
WAYS = [pruned, parametrizations.weight_norm, parametrizations.spectral_norm]
WAYS += [parametrizations.orthogonal, householder]
each_way = pytest.mark.parametrize("way", WAYS)


def linear(seed=0):
    nn.manual_seed(seed)
    return nn.Linear(4, 4)


def square(layer):
    return (layer(X) ** 2 * X).sum()


@pytest.mark.parametrize("way", [*WAYS[:2], *(pytest.param(x, marks=slow) for x in WAYS[2:])])
def test_saving_casting_and_showing(way, tmp_path):
    layer, other = way(linear()).eval(), way(linear(1)).eval()
    nn.save(layer, tmp_path / "file")
    other.load_state_dict(nn.load(tmp_path / "file"))
    close(other.weight, layer.weight)
    assert "weight" in dir(layer) and "Linear" in layer._repr_html_()
    assert nn.summary(layer, X).parameters == sum(p.size for p in layer.parameters())
    other.to(device := jax.devices("cpu")[1], jnp.bfloat16)
    assert (other.weight.dtype, other.weight.device) == (jnp.bfloat16, device)
    close(other.weight.astype("float32"), layer.weight, atol=2**-6)
    assert way(linear().to(device, jnp.bfloat16))(X.astype(jnp.bfloat16)).device == device


@slow
@each_way
def test_every_transform_gives_the_same_gradients(way):
    layer = way(linear()).eval()
    expected = nn.grad(square)(layer)
    assert all(np.any(grad) for grad in expected.values())
    near_trees(nn.grad(lambda layer: nn.checkpoint(square, layer))(layer), expected)
    apply, params, buffers = nn.functionalize(layer)
    near_trees(jax.grad(lambda p: square(lambda x: apply(p, buffers, x)[0]))(params), expected)
    near(jax.jit(square)(layer), square(layer))
    layers = [layer, way(linear(1)).eval()]
    for xs in (layers, nn.stack(layers)):
        near(nn.scan(lambda x, member: (member(x), None), X, xs)[0], layers[1](layer(X)))


@slow
@each_way
def test_a_recurrent_layer_sees_its_new_weight(way):
    layer = way(nn.GRU(4, 4), "weight_hh_l0").eval()
    optimizer, plain = nn.optim.SGD(layer.parameters(), lr=0.1), nn.GRU(4, 4)
    nn.backward(lambda: layer(X)[0].sum())
    before = layer.weight_hh_l0
    optimizer.step()
    assert (layer.weight_hh_l0 != before).any()
    plain.load_state_dict({name: getattr(layer, name) for name in plain.state_dict()})
    near(layer(X)[0], plain(X)[0])


@slow
@both_ways
@each_way
@pytest.mark.parametrize("axes", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("is_sharded_first", [True, False])
def test_on_a_mesh(way, axes, is_sharded_first, compile):
    mesh = make_mesh((2, 2), ("data", "model"), (axes, axes))
    layer = way(nn.shard(linear(), mesh)) if is_sharded_first else nn.shard(way(linear()), mesh)
    plain = way(linear())
    for model, transform in (layer, compile), (plain, lambda step: step):
        optimizer = nn.optim.SGD(model.parameters(), lr=0.01)
        transform(lambda m=model, o=optimizer: (nn.backward(square, m), o.step()))()
    near(total(layer), total(plain))
    final = copy.deepcopy(layer)
    (prune.remove if way is pruned else parametrize.remove_parametrizations)(final, "weight")
    near(final(X), plain(X))
    assert all(len(cell.sharding.device_set) == 4 for cell in layer.buffers())
    for model in layer, final:
        assert not any(p.sharding.is_fully_replicated for p in model.parameters() if p.size == 16)


@slow
@each_way
@pytest.mark.parametrize("spec", [jax.P("model", None), jax.P(None, "model")])
def test_a_weight_that_stays_split_in_use(way, spec):
    mesh = make_mesh((4,), ("model",), (AxisType.Explicit,))
    layer = way(nn.shard(linear(), mesh, rules={"weight": spec}))
    near_trees(nn.jit(nn.grad(square))(layer), nn.grad(square)(way(linear())))
