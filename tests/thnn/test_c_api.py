"""`type2backend`, as custom layers used it. `test_replay.py` has the recorded calls."""

import copy
import inspect
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnfront as nn
import nnfront.functional as F
from legacy_compat import type2backend

from .recordings import C_API, C_CASES

BACKEND = type2backend["torch.FloatTensor"]
STATE = BACKEND.library_state
PROVIDED = {case["fn"] for case in C_CASES.values()}
PROVIDED |= {name for name in C_API if name.startswith(("Im2Col", "Col2Im"))}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_the_keys_of_old_code():
    names = ["torch.DoubleTensor", "torch.cuda.FloatTensor", "torch.cuda.HalfTensor"]
    types = [type(jnp.zeros(1)), np.ndarray, nn.Parameter]
    for key in [*names, *types, jnp.bfloat16, np.float32, np.dtype("float64"), "float32"]:
        assert type2backend[key] is BACKEND
    for key in "torch.LongTensor", np.int32, list, None, 3:
        with pytest.raises(KeyError, match="no backend"):
            type2backend[key]


def test_a_module_that_keeps_the_backend_can_be_copied_and_compiled():
    class Squash(nn.Module):
        def __init__(self):
            super().__init__()
            self.thnn, self.output = BACKEND, nn.Buffer()

        def forward(self, input):
            self.thnn.Sigmoid_updateOutput(self.thnn.library_state, input, self.output)
            return self.output.value

    module = copy.deepcopy(Squash())
    assert module.thnn is BACKEND is pickle.loads(pickle.dumps(BACKEND))
    assert nn.jit(module)(np.zeros(1, np.float32)) == module.output == 0.5


def test_methods_take_the_declared_arguments():
    assert len(PROVIDED) == 111
    for name in PROVIDED:
        declared = [argument["name"] for argument in C_API[name]["args"]]
        assert list(inspect.signature(getattr(BACKEND, name)).parameters) == declared


def test_the_other_methods_name_a_substitute():
    for name in C_API.keys() - PROVIDED:
        with pytest.raises(NotImplementedError, match=name) as caught:
            getattr(BACKEND, name)(STATE)
        assert hasattr(F, re.search(r"Use nnfront\.functional\.(\w+)", str(caught.value))[1])
    with pytest.raises(AttributeError, match="Did you mean 'Tanh_updateOutput'"):
        _ = BACKEND.TanH_updateOutput


def test_im2col_and_col2im():
    image, output = normal(2, 3, 6, 7), nn.Buffer()
    sizes = (2, 3, 2, 1, 1, 0, 1, 2)
    settings = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
    columns = F.unfold(image, **settings)
    folded = F.fold(columns, (6, 7), **settings)
    BACKEND.Im2Col_updateOutput(STATE, image, output, *sizes)
    assert_array_equal(output, columns)
    BACKEND.Im2Col_updateGradInput(STATE, columns, output, 6, 7, *sizes)
    assert_array_equal(output, folded)
    BACKEND.Col2Im_updateOutput(STATE, columns, output, 6, 7, *sizes)
    assert_array_equal(output, folded)
    BACKEND.Col2Im_updateGradInput(STATE, image, output, *sizes)
    assert_array_equal(output, columns)


def test_inplace_also_overwrites_the_source():
    input, grad, output = np.array([-1.0, 2.0]), np.array([3.0, 4.0]), nn.Buffer()
    with pytest.raises(TypeError, match="writes into input"):
        BACKEND.Threshold_updateOutput(STATE, jnp.asarray(input), output, 0, 0, True)
    assert output.size == 0
    BACKEND.Threshold_updateOutput(STATE, input, output, 0, 0, True)
    assert_array_equal([input, output], [[0, 2], [0, 2]])
    BACKEND.Threshold_updateGradInput(STATE, input, grad, output, 0, 0, True)
    assert_array_equal([grad, output], [[0, 4], [0, 4]])


def test_a_reduced_loss_fills_a_numpy_array_of_one_element():
    for output in np.zeros(1), np.zeros(()):
        BACKEND.AbsCriterion_updateOutput(STATE, np.ones(3), np.zeros(3), output, 2)
        assert output == 3


def test_gradients_add_up_only_if_all_fit():
    image = np.ones((1, 1, 2, 2), np.float32)

    def accumulate(grad_weight, grad_bias):
        BACKEND.SpatialConvolutionMM_accGradParameters(
            STATE, image, image, grad_weight, grad_bias, None, None, 1, 1, 1, 1, 0, 0, 0.5
        )

    grad_weight, grad_bias = np.ones((1, 1)), nn.Buffer(np.zeros(1, np.float32))
    accumulate(grad_weight, grad_bias)
    accumulate(grad_weight, grad_bias)
    with pytest.raises(ValueError, match=r"gradBias must have shape \(1,\)"):
        accumulate(grad_weight, nn.Buffer())
    with pytest.raises(ValueError, match="start from zeros"):
        accumulate(nn.Buffer(), grad_bias)
    assert (grad_weight.item(), grad_bias.item()) == (5, 4)


class FeedbackConv(nn.Function):
    """A 3x2 convolution of stride 2 that sends its gradient back through other weights."""

    WINDOW = (2, 3, 2, 2, 0, 1)

    @staticmethod
    def forward(ctx, input, weight, feedback):
        ctx.backend = backend = type2backend[type(input)]
        ctx.scratch = nn.Buffer(), nn.Buffer()
        ctx.save_for_backward(input, weight, feedback)
        output = nn.Buffer()
        backend.SpatialConvolutionMM_updateOutput(
            backend.library_state, input, output, weight, None, *ctx.scratch, *FeedbackConv.WINDOW
        )
        return output

    @staticmethod
    def backward(ctx, grad):
        input, weight, feedback = ctx.saved_tensors
        state, rest = ctx.backend.library_state, (None, *ctx.scratch, *FeedbackConv.WINDOW)
        grad_input, grad_weight = nn.Buffer(), nn.Buffer(jnp.zeros_like(weight))
        ctx.backend.SpatialFullConvolution_updateOutput(
            state, grad, grad_input, feedback, *rest, 0, 1
        )
        ctx.backend.SpatialConvolutionMM_accGradParameters(
            state, input, grad, grad_weight, *rest, 1.0
        )
        return grad_input, grad_weight, None


@pytest.mark.parametrize("transform", [lambda function: function, nn.jit], ids=["eager", "jit"])
def test_feedback_alignment(transform):
    input, weight = nn.Parameter(normal(2, 3, 6, 4)), nn.Parameter(normal(5, 3, 3, 2, seed=1))
    feedback, grad = nn.Buffer(normal(5, 3, 3, 2, seed=2)), normal(2, 5, 3, 2, seed=3)

    @transform
    def step():
        return nn.backward(lambda: FeedbackConv.apply(input, weight, feedback), gradient=grad)

    def reference(weight):
        output, pull_back = jax.vjp(lambda *x: F.conv2d(*x, None, 2, (1, 0)), input.value, weight)
        return output, *pull_back(grad)

    output, _, grad_weight = reference(weight.value)
    assert_allclose(step(), output, atol=1e-5)
    assert_allclose(weight.grad, grad_weight, atol=1e-5)
    assert_allclose(input.grad, reference(feedback.value)[1], atol=1e-5)
