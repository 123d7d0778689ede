"""Pooling against torch on drawn shapes and settings, and what torch cannot vouch for."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from jax.sharding import AxisType, PartitionSpec as P

import nnfront as nn
import nnfront.functional as F
import ops
from tests.helpers import make_mesh, random_like, run

from .test_convolution import BATCHES, sizes

DIMS = st.integers(1, 3)
SEEDS = st.integers(0, 2**16)


def awkward_values(shape, seed):
    """Few distinct values, so that there are ties, with NaN or infinities in some draws."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-3, 4, shape).astype(np.float64)
    for special, share in [(np.nan, 0.05), (np.inf, 0.03), (-np.inf, 0.6)]:
        if rng.random() < 0.3:
            values[rng.random(shape) < share] = special
    return values


def compare(name, input, *others, **options):
    """Both give the same output, indices and gradient, or both refuse."""
    torch = pytest.importorskip("torch")
    ours = functools.partial(getattr(F, name), **options)
    tensor = torch.tensor(input, requires_grad=True)
    theirs = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    try:
        results = getattr(torch.nn.functional, name)(tensor, *map(torch.tensor, others), **theirs)
    except (RuntimeError, ValueError):
        with pytest.raises(ValueError, match=name), jax.enable_x64():
            ours(input, *others)
        return
    output, *indices = results if isinstance(results, tuple) else [results]
    cotangent = random_like(output.detach().numpy(), seed=1)
    (gradient,) = torch.autograd.grad(output, tensor, torch.tensor(cotangent))

    def split(input):
        output, *indices = jax.tree.leaves(ours(input, *others))
        return output, indices

    def both(input):
        output, pull_back, indices = jax.vjp(split, input, has_aux=True)
        return [output, *pull_back(cotangent), *indices]

    with jax.enable_x64():
        actual = run(both, input)
    for found, expected in zip(actual, [output, gradient, *indices], strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-12, atol=1e-12)


def draw_input(data, image):
    shape = (*data.draw(BATCHES), data.draw(st.integers(1, 2)), *image)
    return awkward_values(shape, data.draw(SEEDS))


def draw_windows(data, dims):
    """Settings, and an image that the window mostly fits. Both short and long windows come up."""
    kernel_size = data.draw(sizes(1, 3, dims) | sizes(3, {1: 40, 2: 9, 3: 5}[dims], dims))
    options = {
        "kernel_size": kernel_size,
        "stride": data.draw(st.none() | sizes(1, 4, dims)),
        "padding": tuple(data.draw(st.integers(0, length // 2)) for length in kernel_size),
        "ceil_mode": data.draw(st.booleans()),
    }
    room = data.draw(sizes(-1, 9, dims))
    return options, np.maximum(np.add(kernel_size, room), 1)


@settings(max_examples=8)
@given(st.data(), DIMS)
def test_avg_pool(data, dims):
    options, image = draw_windows(data, dims)
    options["count_include_pad"] = data.draw(st.booleans())
    if dims > 1:
        options["divisor_override"] = data.draw(st.sampled_from([None, None, 3, -2]))
    compare(f"avg_pool{dims}d", draw_input(data, image), **options)


@settings(max_examples=8)
@given(st.data(), DIMS)
def test_max_pool(data, dims):
    options, image = draw_windows(data, dims)
    dilation = data.draw(sizes(1, 3, dims))
    # The image is no smaller than the gaps, since torch is undefined for a window that misses it.
    input = draw_input(data, image * dilation)
    compare(f"max_pool{dims}d", input, dilation=dilation, return_indices=True, **options)


@pytest.mark.parametrize(("kind", "options"), [("avg", {}), ("max", {"return_indices": True})])
@settings(max_examples=8)
@given(st.data(), DIMS)
def test_adaptive_pool(kind, options, data, dims):
    output_size = data.draw(sizes(1, 7, dims))
    multiples = sizes(1, 6, dims).map(lambda factors: np.multiply(factors, output_size))
    input = draw_input(data, data.draw(sizes(1, 13, dims) | multiples))
    compare(f"adaptive_{kind}_pool{dims}d", input, output_size=output_size, **options)


@settings(max_examples=8)
@given(st.data(), st.integers(2, 3))
def test_fractional_max_pool(data, dims):
    kernel_size, output_size = data.draw(sizes(1, 3, dims)), data.draw(sizes(1, 5, dims))
    image = np.sum([kernel_size, output_size, data.draw(sizes(-1, 6, dims))], axis=0)
    input = draw_input(data, image)
    planes = (1, *input.shape[:-dims])[-2:]
    compare(
        f"fractional_max_pool{dims}d",
        input,
        kernel_size=kernel_size,
        output_size=output_size,
        return_indices=True,
        _random_samples=np.random.default_rng(data.draw(SEEDS)).random((*planes, dims)),
    )


@settings(max_examples=8)
@given(st.data(), DIMS)
def test_max_unpool(data, dims):
    pooled, kernel_size = data.draw(sizes(1, 4, dims)), data.draw(sizes(1, 3, dims))
    input = draw_input(data, pooled)
    places = math.prod(pooled) * math.prod(kernel_size)
    indices = np.random.default_rng(data.draw(SEEDS)).integers(places, size=input.shape)
    compare(f"max_unpool{dims}d", input, indices, kernel_size=kernel_size)


def program_lines(function, *shape):
    """The length of the lowered forward and backward."""
    step = jax.jit(jax.value_and_grad(lambda x: function(x).sum()))
    return step.lower(jax.ShapeDtypeStruct(shape, np.float32)).as_text().count("\n")


def fractional(input, kernel_size, output_size):
    dims = input.ndim - 2
    samples = jnp.full_like(input, 0.3, shape=(*input.shape[:2], dims))
    sizes = {"kernel_size": kernel_size, "output_size": output_size}
    return ops.fractional_max_pool(input, samples, spatial_dims=dims, **sizes)[0]


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
@pytest.mark.parametrize("output_size", [1, 7, 16, 300])
def test_graph_does_not_grow_with_the_image(pool, output_size):
    small, large = (
        program_lines(lambda x: pool(x, output_size), 1, 2, size, size) for size in (512, 4096)
    )
    if pool is F.adaptive_avg_pool2d and 512 % output_size:
        # The CPU's kernel writes out up to 16 taps of each axis.
        assert max(small, large) < 1000
    else:
        assert large <= small < 300


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, size: F.avg_pool2d(x, size, 1, size // 2),
        lambda x, size: F.max_pool2d(x, size, 1, size // 2),
        lambda x, size: F.lp_pool2d(x, 2, size, 2),
        lambda x, size: fractional(x, size, 100),
    ],
)
def test_graph_does_not_grow_with_the_window(pool):
    small, large = (program_lines(lambda x, k=k: pool(x, k), 1, 2, 512, 512) for k in (7, 31))
    assert large <= small < 400


POOLS = {
    "avg, sliced": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "avg, long": lambda x: F.avg_pool2d(x, 6, 2),
    "max, sliced": lambda x: F.max_pool2d(x, 3, 2, 1),
    "max, long": lambda x: F.max_pool2d(x, 6, 2),
    "adaptive avg": lambda x: F.adaptive_avg_pool2d(x, 5),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, 5),
    "fractional": lambda x: fractional(x, 2, 7),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
}


@pytest.mark.parametrize("name", POOLS)
def test_nan_stays_in_its_windows(name):
    input = np.zeros((2, 1, 1, 12, 12), np.float32)
    input[:, 0, 0, 4, 7] = np.nan, 1
    with_nan, with_one = run(jax.vmap(POOLS[name]), input)
    assert 0 < np.count_nonzero(with_one) < with_one.size
    np.testing.assert_array_equal(np.isnan(with_nan), with_one > 0)


@pytest.mark.parametrize("name", POOLS)
def test_nothing_could_run_in_tf32(name):
    step = jax.jit(jax.value_and_grad(lambda x: POOLS[name](x).sum()))
    program = jax.export.export(step, platforms=["cuda"])(np.ones((1, 1, 12, 12), np.float32))
    assert "dot_general" not in program.mlir_module()
    assert "convolution" not in program.mlir_module()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", POOLS)
def test_shard_map(name):
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Auto,))
    sharded = jax.shard_map(POOLS[name], mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
    input = random_like(np.empty((4, 1, 12, 12), np.float32), seed=0)
    actual, expected = (
        run(jax.grad(lambda x, f=f: (f(x) ** 2).sum()), input) for f in (sharded, POOLS[name])
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_adaptive_windows_of_a_long_signal_do_not_overflow():
    size, count = 100_003, 70_001
    _, indices = F.adaptive_max_pool1d(np.arange(size, dtype=np.float32)[None], count, True)
    np.testing.assert_array_equal(indices[0], -(-np.arange(1, count + 1) * size // count) - 1)


def test_a_dilated_window_that_misses_the_input_sends_back_no_gradient():
    pool = functools.partial(F.max_pool1d_with_indices, kernel_size=2, padding=1, dilation=3)
    input = np.ones((2, 2), np.float32)
    output, indices = pool(input)
    np.testing.assert_array_equal(output, [[-np.inf]] * 2)
    np.testing.assert_array_equal(indices, [[-1]] * 2)
    np.testing.assert_array_equal(run(jax.grad(lambda x: pool(x)[0].sum()), input), 0 * input)


def test_skip_nan_passes_over_nan():
    input = np.array([[[np.nan, 1], [2, np.nan]]], np.float32)
    samples = np.zeros((1, 1, 2), np.float32)
    options = {"spatial_dims": 2, "kernel_size": 2, "output_size": 1}
    output, indices = ops.fractional_max_pool(input, samples, **options, skip_nan=True)
    assert (output.item(), indices.item()) == (2, 2)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_raises_eagerly_and_gives_nan_compiled(index):
    input, indices = np.ones((2, 2), np.float32), np.array([[0, index], [1, 2]])
    with pytest.raises(IndexError, match=f"index {index} is outside"):
        F.max_unpool1d(input, indices, 2)
    output = run(lambda *arrays: F.max_unpool1d(*arrays, 2), input, indices)
    np.testing.assert_array_equal(output, [[np.nan] * 4, [0, 1, 1, 0]])


def test_a_bad_sample_raises_eagerly_and_gives_nan_compiled():
    def pool(samples):
        return F.fractional_max_pool2d(jnp.ones((2, 4, 4)), 2, (1, 2), _random_samples=samples)

    samples = np.array([[[0.5, 1.5], [0.5, 0.5]]], np.float32)
    with pytest.raises(ValueError, match=r"between 0 and 1, got 1\.5"):
        pool(samples)
    np.testing.assert_array_equal(run(pool, samples), [[[np.nan] * 2], [[1, 1]]])


def test_fractional_windows_are_drawn_for_each_plane_and_call():
    layer = nn.FractionalMaxPool2d(1, output_size=(1, 3), return_indices=True)
    input = np.zeros((50, 40, 1, 6), np.float32)
    compiled = nn.jit(lambda input: layer(input)[1])
    nn.manual_seed(0)
    first, second = np.asarray(compiled(input)), np.asarray(compiled(input))
    # The windows are 2.5 apart, so the middle one starts at 2 or at 3.
    assert set(np.unique(first[..., 1])) == {2, 3}
    assert np.mean(first[..., 1] == 3) == pytest.approx(0.4, abs=0.04)
    assert np.mean(first[..., 1] != second[..., 1]) == pytest.approx(0.48, abs=0.04)
    nn.manual_seed(0)
    np.testing.assert_array_equal(layer(input)[1], first)


def test_a_lone_backward_checks_its_shapes():
    grad, indices = np.ones((1, 2), np.float32), np.zeros((1, 3), np.int32)
    with pytest.raises(ValueError, match="indices must have the pooled shape"):
        ops.max_pool.backward(grad, indices, spatial_dims=1, kernel_size=2, input_shape=(1, 4))
    with pytest.raises(ValueError, match=r"must have shape \(1, 6\)"):
        ops.max_unpool.backward(grad, indices, spatial_dims=1, output_size=6)


def test_output_ratio_may_be_an_array():
    assert nn.FractionalMaxPool2d(2, output_ratio=np.array([0.5, 0.25])).output_ratio == (0.5, 0.25)
