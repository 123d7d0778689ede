"""The CPU's tuned kernels, at sizes that select them, against the default kernels and torch."""

import contextlib
import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from jax.sharding import PartitionSpec as P

import nnfront as nn
import nnfront.functional as F
import ops
from ops import (
    _conv_products,
    _cpu,
    _geometry,
    _kernels,
    _layer_norm,
    _linear,
    _max_pooling,
    _padding,
    _recurrent,
)
from tests.helpers import close_to_scale, make_mesh, random_like, run

depthwise, unfolded = _cpu.depthwise, _cpu.unfolded
slow = pytest.mark.exhaustive
UNFOLDED = (unfolded, "gather"), (unfolded, "spread"), (unfolded, "weight_gradient")
SHIFTED = (depthwise, "gather"), (depthwise, "spread"), (depthwise, "weight_gradient")
COLLECTED = ((_max_pooling, "collect_at_maxima"),)
INDEXED = ((_padding, "_pad_by_index"),)
CHANNELS_LAST = ((_cpu.convolution, "written_out"),)
BLOCKS = ((_cpu.resizing, "_in_blocks"),)
MATRIX = (_cpu.resizing, "_by_matrix"), (_cpu.resizing, "_tap_by_tap")
PHASES = (_cpu.phases, "of_image"), (_cpu.phases, "to_image")
SLABS = (_cpu.slabs, "gather"), (_cpu.slabs, "weight_gradient")
COLUMNS = (_cpu.columns, "to_columns"), (_cpu.columns, "to_image")
ROWS = ((depthwise, "_row_by_row"),)

# A function, the shapes of its arrays, its options, and the code that these must reach.
CASES = {
    "wide": ("conv2d", [(12, 128, 9, 7), (130, 128, 3, 3)], {"padding": 1}, UNFOLDED[::2]),
    "strided": ("conv2d", [(4, 128, 9, 8), (5, 128, 3, 2)], {"stride": 2, "padding": 1}, UNFOLDED),
    "in uneven parts": ("conv2d", [(44, 2, 70, 67), (18, 2, 3, 3)], {"stride": (1, 2)}, UNFOLDED),
    "half folded": ("conv2d", [(4, 128, 27, 9), (6, 128, 3, 3)], {"dilation": 2}, UNFOLDED[::2]),
    "pointwise": ("conv2d", [(4, 20, 17, 16), (7, 20, 1, 1)], {}, UNFOLDED[::2]),
    "transposed": ("conv_transpose2d", [(4, 40, 11, 10), (40, 2, 4, 3)], {"stride": 2}, UNFOLDED),
    "depthwise": (
        "conv2d",
        [(4, 16, 19, 15), (16, 1, 3, 3)],
        {"stride": 2, "padding": 1, "groups": 16},
        SHIFTED,
    ),
    "max pool": (
        "max_pool2d",
        [(4, 64, 47, 46)],
        {"kernel_size": 3, "padding": 1, "stride": 2},
        COLLECTED,
    ),
    "reflect": ("pad", [(4, 16, 17, 16)], {"pad": (2, 1, -1, 5), "mode": "reflect"}, INDEXED),
    "replicate": ("pad", [(4, 16, 17, 16)], {"pad": (2, -3, 0, 5), "mode": "replicate"}, INDEXED),
    "bilinear": ("interpolate", [(4, 16, 18, 16)], {"size": (27, 32), "mode": "bilinear"}, BLOCKS),
    "channels last": ("conv2d", [(4, 12, 21, 20), (10, 12, 3, 2)], {}, CHANNELS_LAST),
    "grouped": ("conv2d", [(4, 24, 19, 15), (18, 4, 3, 3)], {"groups": 6}, UNFOLDED[::2]),
    "two filters each": ("conv2d", [(4, 16, 19, 15), (32, 1, 3, 2)], {"groups": 16}, SHIFTED),
    "large depthwise": ("conv2d", [(4, 16, 19, 15), (16, 1, 9, 8)], {"groups": 16}, ROWS),
    "patches": ("conv2d", [(4, 4, 35, 33), (6, 2, 8, 8)], {"stride": 4, "groups": 2}, PHASES),
    "slabs": ("conv3d", [(2, 16, 41, 30, 30), (3, 16, 2, 3, 3)], {"padding": 1}, SLABS),
    "long groups": (
        "conv1d",
        [(4, 8, 600), (4, 4, 67)],
        {"stride": 2, "groups": 2},
        ((_cpu.convolution, "_by_xla"),),
    ),
    "uneven average": ("adaptive_avg_pool2d", [(4, 4, 61, 23)], {"output_size": (3, 7)}, MATRIX),
    "large factor": ("interpolate", [(4, 300, 3, 5)], {"size": (7, 41), "mode": "bicubic"}, MATRIX),
    "unfold": ("unfold", [(4, 16, 19, 15)], {"kernel_size": (3, 2), "stride": (2, 1)}, COLUMNS),
    "layer norm": (
        "layer_norm",
        [(4, 50, 3, 31)],
        {"normalized_shape": (3, 31)},
        ((_layer_norm, "written_out"),),
    ),
    "few rows": ("linear", [(4, 3, 520), (510, 520)], {}, ((_linear, "written_out"),)),
}
QUICK = ("half folded", "strided", "depthwise", "max pool", "grouped", "uneven average")
every_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@contextlib.contextmanager
def smallest_tuned(size):
    jax.clear_caches()
    with mock.patch.object(_kernels, "SMALLEST_TUNED", size):
        yield
    jax.clear_caches()


def prepare(name, dtype=np.float32):
    function, shapes, options, _ = CASES[name]
    arrays = random_like([np.empty(shape, dtype) for shape in shapes], seed=0)
    return lambda arrays: getattr(F, function)(*arrays, **options), arrays


def both(function, arrays):
    output, pull_back = jax.vjp(function, arrays)
    return output, pull_back(jnp.zeros_like(output) + random_like(output, seed=1))[0]


def tuned_and_default(function, *arguments):
    found = run(function, *arguments)
    with smallest_tuned(np.inf):
        return found, run(function, *arguments)


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else slow) for n in CASES])
def test_is_selected_and_equals_the_default(name):
    function, arrays = prepare(name)
    jax.clear_caches()
    with contextlib.ExitStack() as stack:
        patches = (mock.patch.object(x, key, wraps=getattr(x, key)) for x, key in CASES[name][3])
        spies = [stack.enter_context(patch) for patch in patches]
        jax.eval_shape(functools.partial(both, function), arrays)
    assert all(spy.called for spy in spies)
    found = run(functools.partial(both, function), arrays)
    # In float32, the default's long sums round more than the tuned kernel's do.
    with smallest_tuned(np.inf), jax.enable_x64():
        wide = [array.astype(np.float64) for array in arrays]
        close_to_scale(found, run(functools.partial(both, function), wide), 1e-5)


@slow
@every_case
def test_equals_torch(name):
    torch = pytest.importorskip("torch")
    function, arrays = prepare(name)
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    output = getattr(torch.nn.functional, CASES[name][0])(*tensors, **CASES[name][2])
    found = run(functools.partial(both, function), arrays)
    grads = torch.autograd.grad(output, tensors, torch.tensor(random_like(found[0], seed=1)))
    close_to_scale(found, [x.detach().numpy() for x in (output, *grads)], 1e-5)


@slow
@every_case
def test_under_transforms(name):
    function, arrays = prepare(name)
    mesh = jax.make_mesh(
        (2,), ("batch",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")
    )
    specs = [P("batch"), P()][: len(arrays)]

    def transformed(arrays, direction):
        def gradients(arrays):
            return both(jax.checkpoint(function), arrays)[1]

        pairs = jax.tree.map(lambda *two: jnp.stack(two), arrays, direction)
        return (
            jax.jvp(function, (arrays,), (direction,))[1],
            jax.grad(lambda x: sum(jnp.vdot(g, g) for g in both(jax.jit(function), x)[1]))(arrays),
            jax.vmap(gradients)(pairs),
        )

    def on_shards(arrays):
        doubled = [jnp.concatenate([arrays[0]] * 2), *arrays[1:]]
        mapped = jax.shard_map(function, mesh=mesh, in_specs=(specs,), out_specs=P("batch"))
        return both(mapped, doubled)

    close_to_scale(*tuned_and_default(transformed, arrays, random_like(arrays, seed=2)), 1e-4)
    close_to_scale(*tuned_and_default(on_shards, arrays), 1e-5)


@slow
@every_case
def test_bfloat16_and_values_that_are_not_finite(name):
    function, arrays = prepare(name)
    rounded = [x.astype(jnp.bfloat16) for x in arrays]
    arrays[0].flat[[5, 700, -40]] = np.nan, np.inf, -np.inf
    found, expected = tuned_and_default(
        lambda *two: [both(function, x) for x in two], rounded, arrays
    )
    close_to_scale(found[0], expected[0], 2**-7)
    assert {x.dtype for x in jax.tree.leaves(found[0])} == {np.dtype(jnp.bfloat16)}
    for ours, theirs in zip(jax.tree.leaves(found[1]), jax.tree.leaves(expected[1]), strict=True):
        np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(theirs))


@slow
@settings(max_examples=40)
@given(st.data())
def test_products_in_any_geometry(data):
    rank = data.draw(st.integers(1, 3))
    way = data.draw(st.sampled_from([unfolded, _cpu.convolution, _cpu.convolution]))
    groups, inputs, outputs = (data.draw(st.sampled_from(x)) for x in ([1, 3], [1, 2, 9], [1, 2]))

    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    padding = tuple(zip(sizes(0, 3), sizes(-1, 3), strict=True))
    stride = sizes(1, 3)
    window = data.draw(st.sampled_from([sizes(1, 5 - rank), sizes(3, 12 // rank), stride]))
    window = tuple(np.multiply(window, data.draw(st.sampled_from([1, 1, 2]))).tolist())
    geometry = _geometry.Geometry(window, stride, sizes(1, 2), padding, groups)
    size = tuple(np.add(geometry.span, sizes(1, 24 // rank)).tolist())
    shapes = [
        (2, groups * inputs, *size),
        (groups * outputs, inputs, *geometry.window),
        (2, groups * outputs, *geometry.positions(size)),
    ]

    def products(way, image, weight, values):
        return (
            way.gather(image, weight, geometry),
            way.spread(values, weight, geometry, size),
            way.weight_gradient(image, values, geometry),
        )

    arrays = random_like([np.empty(shape, np.float32) for shape in shapes], seed=0)
    with mock.patch.object(_cpu.convolution, "_MOST_UNFOLDED", 100):
        found = run(lambda x: [products(w, *x) for w in (way, _conv_products)], arrays)
    close_to_scale(*found, 1e-5)


@pytest.mark.parametrize("dims", [1, 2])
def test_layer_norm_with_weights_equals_the_default_far_from_zero(dims):
    shape = (4, 50, 3, 31)
    arrays = random_like([np.empty(s, np.float32) for s in (shape, *[shape[-dims:]] * 2)], seed=0)
    arrays[0] += 1000
    arrays[0][0, 0] = 1000.1
    norm = functools.partial(both, lambda arrays: ops.layer_norm(*arrays, dims=dims))
    close_to_scale(*tuned_and_default(norm, arrays), 1e-5)


def test_the_lstm_cell_is_selected_and_equals_the_default():
    shapes = [(70, 260), (70, 260), (70, 65), (260,), (260,)]
    arrays = random_like([np.empty(shape, np.float32) for shape in shapes], seed=0)
    arrays[0][0, ::20], arrays[0][1, ::20], arrays[0][2] = np.inf, -np.inf, 30 * arrays[0][2]

    def cell(arrays):
        return jnp.stack(ops.fused_lstm_cell(*arrays)[:2])

    def transformed(arrays):
        pairs = [jnp.stack([x, -x]) for x in arrays]
        tangent = jax.jvp(cell, (arrays,), (random_like(arrays, seed=2),))[1]
        second = jax.grad(lambda x: jnp.square(both(cell, x)[1][2]).sum())(arrays)
        return jax.vmap(functools.partial(both, cell))(pairs), tangent, second

    with mock.patch.object(_recurrent, "written_out", wraps=_recurrent.written_out) as spy:
        jax.eval_shape(functools.partial(both, cell), arrays)
    assert {call.args[0].shape for call in spy.call_args_list} == {shapes[0]}
    assert spy.call_count >= 2
    close_to_scale(*tuned_and_default(transformed, arrays), 1e-5)


@slow
def test_a_wide_lstm_equals_torch():
    torch = pytest.importorskip("torch")
    ours, theirs = nn.LSTM(9, 70), torch.nn.LSTM(9, 70)
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    input = 3 * random_like(np.empty((12, 64, 9), np.float32), seed=0)
    nn.jit(lambda: nn.backward(lambda: jnp.square(ours(input)[0]).sum()))()
    theirs.double()(torch.tensor(input).double())[0].square().sum().backward()
    expected = [x.grad.numpy() for x in theirs.parameters()]
    close_to_scale([x.grad for x in ours.parameters()], expected, 1e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_only_a_cpu_gets_its_channels_last(platform):
    def steps(image, weight):
        return jax.lax.fori_loop(0, 3, lambda _, x: F.conv2d(x, weight, padding=1), image).sum()

    traced = jax.jit(jax.grad(steps, (0, 1))).trace(np.ones((2, 3, 5, 5)), np.ones((3, 3, 3, 3)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    layouts = re.findall(r"dim_numbers = (\S.*?), window", text)
    assert len(layouts) == 3
    assert {x == "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" for x in layouts} == {platform == "cpu"}


def test_a_fence_changes_no_value():
    x, fence = np.arange(2**13, dtype=np.float32).reshape(2, -1), ops.written_out
    mesh = make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    ways = [
        fence,
        jax.vmap(fence, in_axes=1, out_axes=1),
        lambda x: jax.jvp(fence, (-x,), (x,))[1],
        lambda x: jax.linear_transpose(fence, x)(x)[0],
        jax.grad(lambda x: jnp.square(fence(x)).sum() / 2),
    ]
    for way in ways:
        np.testing.assert_array_equal(way(x), x)
        np.testing.assert_array_equal(jax.jit(way)(x), x)
    split = jax.device_put(x, jax.NamedSharding(mesh, P("batch")))
    for way in (fence, jax.shard_map(fence, mesh=mesh, out_specs=P("batch"))):
        found = jax.jit(way)(split)
        assert found.sharding.is_equivalent_to(split.sharding, 2)
        np.testing.assert_array_equal(found, x)


def test_xla_stores_what_is_fenced():
    def scratch_bytes(between):
        compiled = jax.jit(lambda x: jnp.cos(between(jnp.sin(x)).T)).lower(np.ones((90, 70)))
        return compiled.compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(lambda x: x) < 90 * 70 * 4 <= scratch_bytes(ops.written_out)


@pytest.mark.parametrize("size", [100, 2**12])
def test_a_fence_compiles_where_barriers_are_kept(size):
    options = {"xla_disable_hlo_passes": "cse_barrier_expander"}
    positive = jax.jit(lambda x: ~ops.written_out(x < 0), compiler_options=options)
    assert positive(np.ones(size)).all()


@pytest.mark.parametrize("outlier", [1e12, np.inf, np.nan])
@pytest.mark.parametrize("shape", [(4, 32, 16, 16), (16, 64, 8, 8)], ids=str)
def test_an_outlier_reaches_only_the_results_that_read_it(shape, outlier):
    channels = shape[1]
    shapes = [shape, (channels, channels, 3, 3), shape]
    image, weight, grad = random_like([np.empty(x, np.float32) for x in shapes], seed=0)

    def results(image, grad):
        output, pull_back = jax.vjp(functools.partial(F.conv2d, padding=1), image, weight)
        return [np.array(x) for x in (output, *pull_back(grad))]

    expected = results(image, grad)
    spoiled = image.copy()
    spoiled[0, 0, 0, 0] = outlier
    output, _, grad_weight = results(spoiled, grad)
    output[0, :, :2, :2] = expected[0][0, :, :2, :2]
    grad_weight[:, 0, :2, :2] = expected[2][:, 0, :2, :2]
    grad[0, 0, 0, 0] = outlier
    grad_image = results(image, grad)[1]
    grad_image[0, :, :2, :2] = expected[1][0, :, :2, :2]
    np.testing.assert_equal([output, grad_image, grad_weight], expected)


def test_a_nan_stays_in_its_group():
    image, weight, grad = np.ones((2, 4, 5)), np.ones((4, 2, 3)), np.ones((2, 4, 3))
    grad[0, 0, 0] = np.nan
    (found,) = jax.vjp(lambda w: F.conv1d(image, w, groups=2), weight)[1](jnp.asarray(grad))
    assert np.isnan(found).any((1, 2)).tolist() == [True, False, False, False]


@pytest.mark.parametrize("shape", [(8, 24, 28, 28), (600, 1, 1, 67)], ids=str)
def test_the_maximum_of_a_plane_is_its_last_nan_or_its_first_largest(shape):
    planes = np.round(random_like(np.empty(shape, np.float32), seed=0)).reshape(
        shape[0] * shape[1], -1
    )
    planes[0, [3, 60]], planes[1], planes[2, [5, 66]] = np.nan, -np.inf, (np.inf, -np.inf)
    expected = np.r_[60, planes[1:].argmax(1)]
    values, indices = F.adaptive_max_pool2d(planes.reshape(shape), 1, return_indices=True)
    np.testing.assert_array_equal(indices.ravel(), expected)
    np.testing.assert_array_equal(values.ravel(), planes[np.arange(len(planes)), expected])


def test_a_nan_in_a_large_array_reaches_its_maximum():
    values = np.ones(2**13, np.float32)
    values[77] = np.nan
    assert np.isnan([ops.largest(values), ops.smallest(values)]).all()
    assert np.isnan(nn.utils.get_total_norm([values], np.inf))
    assert np.isnan(F.normalize(values, np.inf, 0)).all()


def test_a_shut_gate_lets_through_its_share_of_a_large_state():
    gates = np.zeros((70, 260), np.float32)
    gates[:, 65:130] = -20
    cy = ops.fused_lstm_cell(gates, 0 * gates, np.full((70, 65), 1e9, np.float32))[1]
    np.testing.assert_allclose(cy, 1e9 / (1 + np.exp(20)), 1e-5)


def test_nothing_leaks_through_a_causal_mask():
    shapes = [(16, 64, 8, 8), (64, 64, 3, 3)]
    image, weight = random_like([np.empty(shape, np.float32) for shape in shapes], seed=0)
    weight[:, :, 2] = weight[:, :, 1, 1:] = 0
    expected = F.conv2d(image, weight, padding=1)[:, :, :3]
    changed = np.concatenate([image[:, :, :3], 1000 * image[:, :, 3:]], 2)
    np.testing.assert_array_equal(F.conv2d(changed, weight, padding=1)[:, :, :3], expected)


def test_a_sharded_batch_is_not_cut_into_parts():
    function, arrays = prepare("in uneven parts")
    mesh = make_mesh((4,), ("batch",), (jax.sharding.AxisType.Auto,))
    arrays = jax.device_put(arrays, [jax.NamedSharding(mesh, spec) for spec in (P("batch"), P())])
    assert "while" not in jax.jit(functools.partial(both, function)).lower(arrays).as_text()


@pytest.mark.parametrize("options", [{"override": True}, {"platform": "cpu"}], ids=str)
def test_a_users_kernel_wins(options, monkeypatch):
    kernels = ops.reflection_pad._kernels
    monkeypatch.setattr(kernels, "tuned", dict(kernels.tuned))
    monkeypatch.setitem(kernels.table, "forward", dict(kernels.table["forward"]))
    ops.register("reflection_pad", lambda input, *, padding: -input, **options)
    assert (np.asarray(ops.reflection_pad(np.ones((8, 64, 64)), padding=(0, 0))) == -1).all()
    jax.clear_caches()


def test_dropout_draws_the_numbers_of_jax():
    from nnfront.functional._mask_bits import uniform_like

    key, input = jax.random.key(7), jnp.zeros((3, 50, 7))
    found = jax.jit(uniform_like, static_argnums=2)(input, key, 2)
    np.testing.assert_array_equal(found, jax.random.uniform(key, (3, 50, 1)))
