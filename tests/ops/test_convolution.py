"""Convolution and im2col against torch, on drawn shapes and settings."""

import functools
import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ops
from tests.helpers import close_to_scale, random_like, run


def compare(op, torch_name, shapes, **options):
    """Both give the same output and gradients, or both refuse."""
    torch = pytest.importorskip("torch")
    arrays = random_like([np.empty(shape) for shape in shapes], seed=0)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    ours = functools.partial(op, **options)
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns that 'same' may copy.
            expected = getattr(torch.nn.functional, torch_name)(*tensors, **options)
    except RuntimeError:
        expected = None
    # Some of torch's kernels let through an output with an empty spatial axis, and others do not.
    if expected is None or 0 in expected.shape[1:]:
        with pytest.raises(ValueError, match=torch_name):
            ours(*arrays)
        return
    cotangent = random_like(expected.detach().numpy(), seed=1)
    grads = torch.autograd.grad(expected, tensors, torch.tensor(cotangent))

    def both(*arrays):
        output, pull_back = jax.vjp(ours, *arrays)
        return output, pull_back(cotangent)

    with jax.enable_x64():
        close_to_scale(run(both, *arrays), [x.detach().numpy() for x in (expected, *grads)], 1e-12)


def sizes(low, high, dims):
    return st.tuples(*[st.integers(low, high)] * dims)


BATCHES = st.sampled_from([(2,), (1,), (3,), (), (0,)])


@pytest.mark.parametrize("kind", ["sizes", "same", "transposed"])
@settings(max_examples=25)
@given(data=st.data(), dims=st.integers(1, 3), batch=BATCHES, channels=sizes(1, 3, 3))
def test_convolution(kind, data, dims, batch, channels):
    groups, ins, outs = channels
    image, window = data.draw(sizes(2, 8, dims)), data.draw(sizes(1, 4, dims))
    options = {"groups": groups, "dilation": data.draw(sizes(1, 2, dims)), "padding": "same"}
    if kind != "same":
        options |= {"stride": data.draw(sizes(1, 3, dims)), "padding": data.draw(sizes(0, 3, dims))}
    op, name, weight = ops.convolution, f"conv{dims}d", (groups * outs, ins)
    if kind == "transposed":
        op, name, weight = ops.convolution_transpose, f"conv_transpose{dims}d", (groups * ins, outs)
        limits = map(max, options["stride"], options["dilation"])
        options["output_padding"] = [data.draw(st.integers(0, limit - 1)) for limit in limits]
    shapes = [(*batch, groups * ins, *image), (*weight, *window), (groups * outs,)]
    compare(op, name, shapes[: data.draw(st.integers(2, 3))], **options)


@settings(max_examples=15)
@given(
    batch=BATCHES,
    image=sizes(2, 8, 2),
    options=st.fixed_dictionaries(
        {
            "kernel_size": sizes(1, 3, 2),
            "dilation": sizes(1, 2, 2),
            "padding": sizes(0, 2, 2),
            "stride": sizes(1, 3, 2),
        }
    ),
)
def test_im2col_and_col2im(batch, image, options):
    shape = (*batch, 2, *image)
    compare(ops.im2col, "unfold", [shape], **options)
    window, dilation, padding, stride = (
        np.array(options[key]) for key in ("kernel_size", "dilation", "padding", "stride")
    )
    positions = np.maximum((image + 2 * padding - dilation * (window - 1) - 1) // stride + 1, 1)
    columns = (*batch, 2 * window.prod(), positions.prod())
    compare(ops.col2im, "fold", [columns], output_size=image, **options)


IMAGE, WEIGHT = (2, 4, 5, 5), (4, 4, 3, 3)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("convolution", [(5, 5), WEIGHT], {}, r"expected input of shape \(N, C, H, W\)"),
        ("convolution", [(2, 5, 5, 4), WEIGHT], {}, "takes 4 channels.* has 5. Channels go before"),
        ("convolution", [IMAGE, WEIGHT, (1,)], {}, r"bias must have shape \(4,\)"),
        ("convolution", [IMAGE, (0, 4, 3, 3)], {}, "none of them empty"),
        ("convolution", [(2, 4, 0, 5), WEIGHT], {"padding": 2}, "only the batch may be empty"),
        ("convolution", [IMAGE, WEIGHT], {"groups": 3}, "groups must be a positive int"),
        ("convolution", [IMAGE, WEIGHT], {"stride": 0}, "stride must be at least 1"),
        ("convolution", [IMAGE, WEIGHT], {"padding": -1}, "padding must be at least 0"),
        ("convolution", [IMAGE, WEIGHT], {"padding": "full"}, "'same', 'valid' or sizes"),
        ("convolution", [IMAGE, WEIGHT], {"padding": "same", "stride": 2}, "a stride of 1"),
        ("convolution", [IMAGE, WEIGHT], {"dilation": 3}, "3x3 window.* does not fit the 5x5"),
        ("convolution_transpose", [IMAGE, WEIGHT], {"output_padding": 1}, "smaller than stride"),
        ("convolution_transpose", [IMAGE, WEIGHT], {"padding": 4}, r"output of size \(-1, -1\)"),
        ("im2col", [(2, 0, 5, 5)], {"kernel_size": 2}, "only the batch may be empty"),
        ("col2im", [(4, 5)], {"kernel_size": 2, "output_size": 3}, r"\(C \* 4, 4\), got \(4, 5\)"),
        ("col2im", [(5, 4)], {"kernel_size": 2, "output_size": 3}, r"\(C \* 4, 4\), got \(5, 4\)"),
    ],
)
def test_refusals(name, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        ops.get(name)(*(np.ones(shape, np.float32) for shape in shapes), **options)


def test_mixed_dtypes_are_refused():
    with pytest.raises(TypeError, match="input is uint8, weight is float32"):
        ops.convolution(np.ones(IMAGE, np.uint8), np.ones(WEIGHT, np.float32))


@pytest.mark.parametrize("op", [ops.convolution, ops.convolution_transpose])
@pytest.mark.parametrize("wanted", ["input", "weight"])
def test_each_gradient_alone_is_one_product(op, wanted):
    x, weight = np.ones(IMAGE, np.float32), np.ones(WEIGHT, np.float32)
    backward = jax.jit(functools.partial(op.backward, padding=1, wanted=[wanted]))
    program = backward.lower(x, x, weight)
    shapes = [grad.shape for grad in jax.tree.leaves(program.out_info)]
    assert shapes == [IMAGE if wanted == "input" else WEIGHT]
    assert program.as_text().count("stablehlo.convolution") == 1


def test_the_graph_does_not_grow_with_the_image_or_the_window():
    def step_count(size, window):
        def loss(x, weight):
            x = ops.convolution_transpose(ops.convolution(x, weight), weight)
            columns = ops.im2col(x, kernel_size=window)
            return (ops.col2im(columns, output_size=size, kernel_size=window) ** 2).sum()

        arrays = [jax.ShapeDtypeStruct((2, 2, n, n), np.float32) for n in (size, window)]
        return jax.jit(jax.grad(loss, (0, 1))).lower(*arrays).as_text().count("stablehlo.")

    # Each pair lies on one side of the sizes at which the CPU's tuned kernels take over.
    assert step_count(512, 63) == step_count(128, 33)
    assert step_count(14, 7) == step_count(8, 3)
    # The largest window whose sides they write out.
    assert step_count(512, 32) < 1200
