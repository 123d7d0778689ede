import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import Traces, X, close

BF16, F16, F32 = map(np.dtype, (jnp.bfloat16, jnp.float16, jnp.float32))
exhaustive = pytest.mark.exhaustive


def rounded(array, dtype=BF16):
    return np.asarray(array).astype(dtype).astype(np.float32)


def product_dtype():
    return jax.eval_shape(lambda: F.linear(X, X)).dtype


@pytest.mark.parametrize("compile", [nn.jit, pytest.param(lambda f: f, marks=exhaustive)])
def test_a_product_is_rounded_as_in_torch_and_its_gradient_is_float32(compile):
    layer = nn.Linear(4, 3)
    with nn.autocast(jnp.bfloat16):
        output = compile(lambda: nn.backward(layer, X, gradient=np.ones((6, 3), BF16)))()
    assert (output.dtype, layer.weight.dtype, layer.weight.grad.dtype) == (BF16, F32, F32)
    close(rounded(output), rounded(rounded(X) @ rounded(layer.weight).T + rounded(layer.bias)))
    close(layer.weight.grad[0], rounded(rounded(X).sum(0)))


def test_blocks_nest_and_end_with_an_error():
    half = nn.autocast(jnp.float16)
    with half:
        with nn.autocast(enabled=False):
            assert product_dtype() == F32
            with half:
                assert product_dtype() == F16
        with pytest.raises(KeyError), nn.autocast():
            assert product_dtype() == BF16
            raise KeyError
        assert product_dtype() == F16
    assert product_dtype() == F32


def test_each_thread_has_its_own_setting():
    seen = []
    with nn.autocast():
        thread = threading.Thread(target=lambda: seen.append(product_dtype()))
        thread.start()
        thread.join()
    assert seen == [F32]


@pytest.mark.parametrize("compile", [nn.jit, jax.jit])
def test_each_setting_around_a_compiled_function_has_its_own_program(compile):
    layer, traces = nn.Linear(4, 3), Traces()

    @compile
    def run(layer):
        traces.note()
        return layer(X)

    for dtype in [F32, BF16, F32, BF16]:
        with nn.autocast(jnp.bfloat16, enabled=dtype == BF16):
            assert run(layer).dtype == dtype
    assert run(layer).dtype == F32
    assert len(traces) == 2


def test_a_compiled_function_follows_what_a_decorated_one_names():
    settings = {"factor": 1.0, "dtype": jnp.bfloat16}

    @nn.autocast(jnp.float16)
    def scaled():
        return F.linear(np.ones(1, F32), np.ones((1, 1), F32)) * settings["factor"]

    @nn.jit
    def run():
        with nn.autocast(settings["dtype"]):
            return scaled(), F.linear(X, X)

    assert [x.dtype for x in run()] == [F16, BF16]
    settings.update(factor=3.0, dtype=jnp.float16)
    assert (run()[0].item(), run()[1].dtype) == (3, F16)


def products_of(function, *args):
    """The types of the operands of each matrix product and convolution, as a GPU gets them."""
    text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    operands = re.findall(r"stablehlo\.(?:dot_general|convolution).* : \((.*)\) ->", text)
    return set(re.findall(r"b?f\d+", " ".join(operands)))


SEQUENCE, IMAGES = np.ones((3, 2, 4), F32), np.ones((2, 4, 3, 3), F32)
CLASSES = np.zeros(6, np.int32)
CHUNKS = nn.LinearCrossEntropyOptions(batch_chunk_size=2)


@pytest.mark.parametrize(
    "make, inputs",
    [
        (lambda: nn.Conv2d(4, 2, 2), [IMAGES]),
        (lambda: nn.LSTM(4, 3, proj_size=2), [SEQUENCE]),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [
                (lambda: nn.ConvTranspose2d(4, 2, 2), [IMAGES]),
                (lambda: nn.GRUCell(4, 4), [X, X]),
                (lambda: nn.LinearCrossEntropyLoss(4, 3, options=CHUNKS), [X, CLASSES]),
            ]
        ),
    ],
)
def test_all_products_are_narrow_in_a_recomputation_after_the_block(make, inputs):
    def loss(layer):
        with nn.autocast(jnp.bfloat16):
            outputs = jax.checkpoint(lambda layer: layer(*inputs))(layer)
        return jax.tree.leaves(outputs)[0].astype(F32).sum()

    layer = make()
    assert products_of(jax.grad(loss), layer) == {"bf16"}
    gradients = jax.eval_shape(jax.grad(loss), layer)
    assert {leaf.dtype for leaf in jax.tree.leaves(gradients)} == {F32}


@exhaustive
def test_nn_checkpoint_recomputes_under_the_setting_of_its_call():
    layer = nn.Linear(4, 4)

    def loss(layer):
        with nn.autocast():
            return nn.checkpoint(lambda x: F.tanh(layer(x)))(X).astype(F32).sum()

    assert products_of(nn.grad(loss), layer) == {"bf16"}


@exhaustive
def test_attention_has_narrow_products_and_float32_weights():
    layer = nn.MultiheadAttention(4, 2, add_bias_kv=True)
    attend = nn.autocast()(lambda layer: layer(SEQUENCE, SEQUENCE, SEQUENCE))
    assert products_of(attend, layer) == {"bf16"}
    assert [x.dtype for x in jax.eval_shape(attend, layer)] == [BF16, F32]


def test_a_hand_written_backward_runs_under_the_setting_of_its_forward():
    class Product(nn.Function):
        @staticmethod
        def forward(ctx, x):
            return F.linear(x, X)

        @staticmethod
        def backward(ctx, grad):
            return F.linear(grad, X.T)

    def loss(x):
        with nn.autocast():
            return Product.apply(x).sum()

    assert products_of(jax.grad(loss), X) == {"bf16"}


ONES = np.ones(4, F32)
# What torch 2.13 gives on CUDA for bfloat16 input, beside float32 weights and targets.
OUTPUT_DTYPES = {
    "batch_norm": (lambda x: F.batch_norm(x, None, None, ONES, ONES, training=True), BF16),
    "instance_norm": (lambda x: F.instance_norm(x.T[None], weight=ONES), BF16),
    "gelu": (F.gelu, BF16),
    "prelu": (lambda x: F.prelu(x, ONES), BF16),
    "attention": (lambda x: F.scaled_dot_product_attention(x, X, X), BF16),
    "bilinear": (lambda x: F.bilinear(x, x, np.ones((2, 4, 4), F32)), F32),
    "layer_norm": (lambda x: F.layer_norm(x, (4,), ONES), F32),
    "group_norm": (lambda x: F.group_norm(x, 2, ONES), F32),
    "rms_norm": (lambda x: F.rms_norm(x, (4,)), F32),
    "normalize": (F.normalize, F32),
    "softmax": (lambda x: F.softmax(x, 1), F32),
    "softmax to a dtype": (lambda x: F.softmax(x, 1, dtype=F16), F16),
    "softplus": (F.softplus, F32),
    "interpolate": (lambda x: F.interpolate(x[None], 8), F32),
    "grid_sample": (lambda x: F.grid_sample(x[None, None], np.zeros((1, 1, 1, 2), F32)), F32),
    "cross_entropy": (lambda x: F.cross_entropy(x, CLASSES, ONES), F32),
    "nll_loss": (lambda x: F.nll_loss(x, CLASSES, ONES), F32),
    "mse_loss": (lambda x: F.mse_loss(x, x), F32),
    "soft_margin_loss": (lambda x: F.soft_margin_loss(x, X), F32),
    "multi_margin_loss": (lambda x: F.multi_margin_loss(x, CLASSES, weight=ONES), F32),
    # These two torch refuses.
    "binary_cross_entropy": (lambda x: F.binary_cross_entropy(x, np.ones((6, 4), F32)), F32),
    "embedding_bag": (
        lambda x: F.embedding_bag(np.zeros((6, 4), int), X, mode="sum", per_sample_weights=x),
        F32,
    ),
}


@pytest.mark.parametrize("name", OUTPUT_DTYPES)
def test_output_dtypes_are_torchs(name):
    function, dtype = OUTPUT_DTYPES[name]
    assert (
        jax.eval_shape(nn.autocast()(function), jax.ShapeDtypeStruct((6, 4), BF16)).dtype == dtype
    )


def test_integers_and_plain_products_are_left_alone():
    whole = np.ones((2, 2), np.int32)
    with nn.autocast():
        assert jax.eval_shape(lambda: F.linear(whole, whole)).dtype == np.int32
        assert jax.eval_shape(lambda: X @ X.T).dtype == F32


@exhaustive
@pytest.mark.parametrize(
    "make, dtype",
    [
        (lambda: nn.Sequential(nn.Conv1d(5, 3, 2), nn.BatchNorm1d(3), nn.LayerNorm(3)), F16),
        (lambda: nn.GRU(4, 3), BF16),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation="gelu"), BF16),
    ],
)
def test_gradients_stay_near_those_of_float32(make, dtype):
    nn.manual_seed(0)
    model, rng = make(), np.random.default_rng(0)
    x = rng.normal(size=(6, 5, 4)).astype(F32)

    def loss(model):
        output = jax.tree.leaves(model(x))[0]
        return F.mse_loss(output, np.random.RandomState(1).normal(size=output.shape).astype(F32))

    gradients = nn.jit(nn.grad(loss))
    exact = np.concatenate([np.ravel(g) for g in gradients(model).values()])
    with nn.autocast(dtype):
        mixed = np.concatenate([np.ravel(g) for g in gradients(model).values()])
    error = np.linalg.norm(mixed - exact) / np.linalg.norm(exact)
    assert 1e-5 < error < 8 * float(jnp.finfo(dtype).eps)
    assert {x.dtype for x in model.state_dict().values()} <= {F32, np.dtype(np.int32)}


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: nn.autocast("cuda"), "every device"),
        (lambda: nn.autocast("cuda", jnp.float16), "no device type"),
        (lambda: nn.autocast(jnp.int8), "jnp.bfloat16"),
        (lambda: nn.autocast(None), "got None"),
        (lambda: nn.autocast(rounded), "@nn.autocast"),
        (lambda: nn.autocast()(lambda: (yield)), "inside it"),
    ],
)
def test_mistakes_are_explained(action, message):
    with pytest.raises(TypeError, match=message):
        action()
