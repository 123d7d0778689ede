"""Padding and resizing on drawn settings, and what the tables of cases cannot state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from jax.sharding import AxisType, PartitionSpec

import nnfront as nn
import nnfront.functional as F
from nnfront import ops
from tests.helpers import close_to_scale, make_mesh, random_like, run

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
RESIZES = [
    {"mode": "nearest"},
    {"mode": "bilinear"},
    {"mode": "bicubic"},
    {"mode": "lanczos", "antialias": True},
]


def output_and_gradient(function, input, cotangent):
    output, pull_back = jax.vjp(function, input)
    return output, *pull_back(cotangent)


def compare(name, shape, **options):
    """Both give the same output, and our gradient is the transpose of torch's forward."""
    torch = pytest.importorskip("torch")
    ours = functools.partial(getattr(F, name), **options)
    theirs = functools.partial(getattr(torch.nn.functional, name), **options)
    input = random_like(np.empty(shape, np.float32), seed=0)
    try:
        expected = theirs(torch.tensor(input)).numpy()
    except RuntimeError:
        expected = None
    if expected is None or not expected.size:
        with pytest.raises(ValueError, match=name):
            ours(input)
        return
    # Not torch's backward, which for some scales belongs to other pixels than its forward reads.
    units = torch.eye(input.size).reshape(-1, *shape[1:])
    matrix = theirs(units).numpy().reshape(input.size, -1)
    cotangent = random_like(expected, seed=1)
    gradient = (matrix @ cotangent.ravel()).reshape(shape)
    actual = run(functools.partial(output_and_gradient, ours), input, cotangent)
    close_to_scale(actual, (expected, gradient), 1e-5)


def tuples(elements, count):
    return st.tuples(*[elements] * count)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@settings(max_examples=12)
@given(data=st.data(), dims=st.integers(1, 3))
def test_pad(mode, data, dims):
    image = data.draw(tuples(st.integers(2, 6), dims))
    compare("pad", (1, 2, *image), pad=data.draw(tuples(st.integers(-2, 3), 2 * dims)), mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "bicubic"])
@settings(max_examples=8)
@given(data=st.data(), dims=st.integers(1, 3), by_size=st.booleans())
def test_interpolate(mode, data, dims, by_size):
    dims = 2 if mode == "bicubic" else dims
    options = {"mode": LINEAR[dims] if mode == "linear" else mode}
    if "nearest" not in mode:
        options["align_corners"] = data.draw(st.booleans())
    if by_size:
        options["size"] = data.draw(tuples(st.integers(1, 13), dims))
    else:
        factors = st.sampled_from([2, 0.5, 0.7, 1, 1.1, 1.5, 2.1, 3])
        options["scale_factor"] = data.draw(tuples(factors, dims))
    compare("interpolate", (1, 1, *data.draw(tuples(st.integers(1, 7), dims))), **options)


@settings(max_examples=6)
@given(
    mode=st.sampled_from(["bilinear", "bicubic", "lanczos"]),
    image=tuples(st.integers(1, 20), 2),
    size=tuples(st.integers(2, 12), 2),
)
def test_antialias(mode, image, size):
    compare("interpolate", (1, 1, *image), size=size, mode=mode, antialias=True)


def test_antialias_to_one_column_keeps_the_rows_apart():
    rows = np.repeat(np.float32([0, 4]), 3).reshape(1, 1, 2, 3)
    column = F.interpolate(rows, (4, 1), mode="bilinear", antialias=True)
    np.testing.assert_allclose(np.ravel(column), [0, 1, 3, 4], atol=1e-6)


@pytest.mark.parametrize("options", RESIZES, ids=lambda options: options["mode"])
def test_a_nan_stays_local(options):
    input, cotangent = np.ones((1, 1, 30, 30), np.float32), np.ones((1, 1, 45, 45), np.float32)
    input[..., 0, 0] = cotangent[..., 0, 0] = np.nan
    resize = functools.partial(F.interpolate, size=45, **options)
    for result in run(functools.partial(output_and_gradient, resize), input, cotangent):
        assert np.isnan(result[0, 0, 0, 0])
        assert np.argwhere(np.isnan(result)).max() <= 5


@pytest.mark.parametrize(
    "function",
    [
        *(functools.partial(F.interpolate, scale_factor=1.5, **options) for options in RESIZES),
        *(functools.partial(F.pad, pad=(9,) * 4, mode=mode) for mode in ("reflect", "replicate")),
        lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape)),
    ],
)
def test_the_program_has_no_matmul_and_does_not_grow_with_the_image(function):
    both = jax.jit(jax.value_and_grad(lambda x: (function(x) ** 2).sum()))
    small, large = (
        both.lower(jax.ShapeDtypeStruct((1, 1, size, size), jnp.float32)).as_text()
        for size in (256, 1024)  # Both are large enough for the tuned kernels.
    )
    assert large.count("\n") <= small.count("\n")
    assert "dot_general" not in large
    assert "convolution" not in large


def test_a_scale_of_one_gives_the_first_element_as_thnn_did():
    line = np.float32([[[1, 2, 4]]])
    assert ops.upsample_linear(line, output_size=(1,)).item() == 2
    assert ops.upsample_linear(line, output_size=(1,), scales=(1,)).item() == 1


@pytest.mark.parametrize(
    ("padding_mode", "far_away"), [("zeros", 0), ("border", 2), ("reflection", np.nan)]
)
def test_grid_positions_that_are_not_finite(padding_mode, far_away):
    grid = np.float32([[[[np.nan, 0], [np.inf, 0], [-0.5, 0]]]])
    output = F.grid_sample(np.float32([[[[1, 2]]]]), grid, "nearest", padding_mode)
    np.testing.assert_array_equal(np.ravel(output), [np.nan, far_away, 1])


def test_a_buffer_as_the_fill_value_under_jit():
    pad = nn.jit(lambda value: F.pad(np.ones(1), (1, 0), value=value))
    assert pad(nn.Buffer(np.float32(3))).tolist() == [3, 1]


def test_circular_padding_cannot_wrap_around_what_was_cropped():
    with pytest.raises(ValueError, match="at most 2"):
        F.pad(np.ones((1, 5)), (3, -3), mode="circular")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: F.pixel_unshuffle(x, 2),
        lambda x: F.channel_shuffle(x, 2),
        lambda x: F.pad(x, (1, 1, 2, -1), mode="circular"),
        lambda x: F.embedding((x > 0).astype(int), nn.Buffer(np.ones((3, 2))), max_norm=1),
    ],
)
def test_a_sharded_batch_stays_sharded(function):
    input = random_like(np.empty((4, 4, 4, 2), np.float32), seed=0)
    with jax.set_mesh(make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))):
        output = nn.jit(function)(jax.device_put(input, PartitionSpec("batch")))
    assert output.sharding.spec[0] == "batch"
    np.testing.assert_allclose(output, nn.jit(function)(input), rtol=1e-6)


@pytest.mark.parametrize("padding_mode", ["zeros", "reflection"])
def test_a_position_just_beside_a_whole_number_reads_the_right_pixels(padding_mode):
    """Indices and weights must round the position alike, or they are a row apart."""
    size = 345
    rows = np.arange(2, size - 3)
    centres = ((2 * rows + 1) / size - 1).astype(np.float32)
    y = centres + np.arange(-4, 5, dtype=np.float32)[:, None] * np.spacing(centres)
    ramp = np.broadcast_to(np.arange(size, dtype=np.float32)[:, None], (1, 3, size, 4))
    sampled = F.grid_sample(ramp, np.stack([0 * y, y], -1)[None], "bicubic", padding_mode, False)
    np.testing.assert_allclose(sampled, np.broadcast_to(rows, sampled.shape), atol=1e-3)
