"""Whole training steps keep their library calls, and their memory."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType

import nnfront as nn
import nnfront.functional as F
from benchmarks.compare import models
from benchmarks.plans import h100
from benchmarks.plans.rows import both_ways, our_step

from . import MIB, WEIGHT_GRADIENT, fused_attention_calls

# A model, the shapes of its input and its target, and MiB of scratch on each of so many devices.
STEPS = {
    "ResNet": (models.resnet18, (256, 3, 32, 32), (256,), {1: 700, 4: 250}),
    "MobileNet": (models.mobilenet, (128, 3, 128, 128), (128,), {1: 630, 4: 185}),
    "LSTM": (models.lstm, (128, 256), (128, 256), {1: 560, 4: 150}),
    "GPT": (
        partial(models.transformer, 4096, 1024, 512, 8, 2),
        (16, 1024),
        (16, 1024),
        {1: 1050, 4: 325},
    ),
}


def split(shape, devices, dtype="bfloat16", axes=("data",), kind=AxisType.Auto):
    mesh = h100.mesh((devices,), ("data",), kind)
    return h100.spec(shape, dtype, jax.NamedSharding(mesh, jax.P(*axes)))


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("name", STEPS)
def test_a_step(name, devices):
    build, input_shape, target_shape, scratch = STEPS[name]
    model = build()

    def loss(x, y):
        scores = model(x)
        return F.cross_entropy(scores.reshape(-1, scores.shape[-1]), y.ravel())

    x = split(input_shape, devices, "int32" if input_shape == target_shape else "float32")
    plan = h100.plan(our_step(model, loss, x, split(target_shape, devices, "int32")))

    def count(kind):
        return sum(isinstance(layer, kind) for layer in model.modules())

    assert plan.library_calls[WEIGHT_GRADIENT] == count(nn.Conv2d)
    assert fused_attention_calls(plan) == (count(models.Attention),) * 2
    assert len(plan.loop_launches) == 2 * count(nn.LSTM)
    assert max(plan.loop_launches, default=0) <= 7
    assert plan.collectives.keys() <= {"all-reduce", "all-gather"}
    # Only the labels are gathered, for the message about a bad one.
    assert all("s32[" in line for line in plan.text.splitlines() if " all-gather-start(" in line)
    assert "callback" not in plan.text
    assert plan.scratch <= scratch[devices] * MIB


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("groups", [8, 64])
def test_grouped_convolutions_on_a_mesh_stay_with_cudnn(groups, kind):
    image = split((64, 64, 56, 56), 4, kind=kind)
    weight = split((64, 64 // groups, 3, 3), 4, axes=(), kind=kind)
    plan = h100.plan(both_ways(partial(F.conv2d, padding=1, groups=groups), image, weight, count=2))
    assert plan.library_calls[WEIGHT_GRADIENT] == 1
    assert plan.collectives == {"all-reduce": 1}
    assert not plan.loop_launches


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize("channels_last", [False, True])
def test_batch_norm_reads_its_input_once_for_the_statistics(dtype, channels_last):
    def statistics(x):
        return nn.ops.batch_norm(x.transpose(0, 3, 1, 2) if channels_last else x)[1:]

    shape = (64, 56, 56, 256) if channels_last else (64, 256, 56, 56)
    plan = h100.plan(jax.jit(statistics).lower(h100.spec(shape, dtype)))
    reductions = [line for line in plan.text.splitlines() if " reduce(" in line]
    assert sum("u16[" in line for line in reductions) == 1
    assert plan.scratch < MIB


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_time_step_takes_few_launches(layer):
    model = layer(512, 512)
    step = nn.jit(lambda x: nn.grad(lambda model: jnp.square(model(x)[0]).sum())(model))
    forward, backward = h100.plan(step.lower(h100.spec((128, 64, 512), "float32"))).loop_launches
    assert max(forward, backward) <= 6
