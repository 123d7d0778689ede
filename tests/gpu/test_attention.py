from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType

import nnfront as nn
import nnfront.functional as F
from benchmarks.plans import h100
from benchmarks.plans.h100 import plan, spec
from benchmarks.plans.rows import both_ways, our_step

from . import MIB, fused_attention_calls

SHAPE = (4, 8, 512, 64)
attend = F.scaled_dot_product_attention
causal = partial(attend, is_causal=True)


def arrays(query=SHAPE, key=None, value=None, dtype="bfloat16", sharding=None):
    return [spec(x, dtype, sharding) for x in (query, key or query, value or key or query)]


FUSED = {
    "plain": lambda: both_ways(attend, *arrays(), count=3),
    "float16": lambda: both_ways(causal, *arrays(dtype="float16"), count=3),
    "a scale": lambda: both_ways(partial(attend, scale=0.5), *arrays(), count=3),
    "padding": lambda: both_ways(attend, *arrays(), spec((4, 1, 1, 512), bool), count=3),
    "causal padding": lambda: both_ways(causal, *arrays(), spec((4, 1, 1, 512), bool), count=3),
    "a fixed bias": lambda: both_ways(attend, *arrays(), spec((4, 1, 512, 512)), count=3),
    "a learned bias": lambda: both_ways(attend, *arrays(), spec((1, 8, 512, 512)), count=4),
    "a bias each": lambda: both_ways(attend, *arrays(), spec((4, 8, 512, 512), "float32"), count=4),
    "grouped heads": lambda: both_ways(
        partial(causal, enable_gqa=True), *arrays(key=(4, 2, 512, 64)), count=3
    ),
    "odd sizes": lambda: both_ways(attend, *arrays((2, 3, 197, 20), (2, 3, 77, 20)), count=3),
    "narrow values": lambda: both_ways(attend, *arrays(value=(4, 8, 512, 32)), count=3),
    "no heads": lambda: both_ways(attend, *arrays((4, 512, 64)), count=3),
    "vmap": lambda: both_ways(jax.vmap(causal, 1), *arrays((4, 3, 8, 512, 64)), count=3),
    "remat": lambda: both_ways(jax.checkpoint(causal), *arrays(), count=3),
}


@pytest.mark.parametrize("name", FUSED)
def test_half_types_reach_cudnn(name):
    found = plan(FUSED[name]())
    assert fused_attention_calls(found) == (1 + (name == "remat"), 1)
    assert not found.loop_launches
    assert "gemm" not in found.text


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (attend, {"dtype": "float32"}),
        (attend, {"query": (4, 8, 1, 64), "key": SHAPE}),
        (attend, {"query": (4, 8, 512, 320)}),
        (partial(attend, scale=-1.0), {}),
    ],
)
def test_what_cudnn_cannot_do_still_compiles(function, options):
    assert fused_attention_calls(plan(both_ways(function, *arrays(**options), count=3))) == (0, 0)


def test_a_second_derivative_compiles():
    def size_of_gradient(*inputs):
        grad = jax.grad(lambda *x: jnp.square(causal(*x)).sum())(*inputs)
        return jnp.square(grad).sum()

    assert plan(jax.jit(jax.grad(size_of_gradient)).lower(*arrays())).launches > 0


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit, "shard_map"])
@pytest.mark.parametrize("split", [jax.P("data"), jax.P("data", "model")])
def test_each_device_of_a_mesh_does_its_own_part(kind, split):
    shape = (4, 1) if len(split) == 1 else (2, 2)
    mesh = h100.mesh(shape, ("data", "model"), AxisType.Auto if kind == "shard_map" else kind)
    function = causal
    if kind == "shard_map":
        function = jax.shard_map(causal, mesh=mesh, in_specs=split, out_specs=split)
    found = plan(both_ways(function, *arrays(sharding=jax.NamedSharding(mesh, split)), count=3))
    assert fused_attention_calls(found) == (1, 1)
    assert not found.collectives
    assert found.moved <= 1.1 / 4 * plan(both_ways(causal, *arrays(), count=3)).moved


def test_a_shard_map_that_leaves_some_axes_automatic():
    mesh, split = h100.mesh((2, 2), ("data", "model"), AxisType.Auto), jax.P("data")
    specs = {"in_specs": (split, split, split, jax.P()), "out_specs": split}
    function = jax.shard_map(attend, mesh=mesh, axis_names={"data"}, **specs)
    bias = spec((1, 1, 512, 512), sharding=jax.NamedSharding(mesh, jax.P()))
    inputs = arrays(sharding=jax.NamedSharding(mesh, split))
    assert fused_attention_calls(plan(both_ways(function, *inputs, bias, count=4))) == (1, 1)


def test_the_layers_reach_cudnn_with_their_masks():
    model = nn.Transformer(256, 4, 1, 1, 512, dropout=0.0, batch_first=True)

    def loss(x, padding):
        future = nn.Transformer.generate_square_subsequent_mask(128)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return model(x, x, tgt_mask=future, **masks).mean()

    found = plan(our_step(model, loss, spec((4, 128, 256), "float32"), spec((4, 128), bool)))
    assert fused_attention_calls(found) == (3, 3)


@pytest.mark.parametrize(
    ("dtype", "dropout_p", "most"),
    [("bfloat16", 0, 1024), ("float32", 0, 2048), ("bfloat16", 0.1, 2048)],
)
def test_a_long_sequence_needs_little_memory(dtype, dropout_p, most):
    @nn.jit
    def step(*inputs):
        def loss(inputs):
            return jnp.square(causal(*inputs, dropout_p=dropout_p)).sum()

        return nn.grad(loss)(inputs)

    assert plan(step.lower(*arrays((1, 32, 8192, 128), dtype=dtype))).scratch < most * MIB
