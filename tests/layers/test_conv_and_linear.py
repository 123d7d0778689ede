"""What the parity table does not show: initial values, unusual arguments, and the messages."""

import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("build", "fan_in"),
    [
        (lambda: nn.Linear(16, 300), 16),
        (lambda: nn.Bilinear(9, 2, 300), 9),
        (lambda: nn.Conv2d(8, 300, (3, 2), groups=2), 24),
        (lambda: nn.ConvTranspose1d(4, 300, 3, groups=2), 450),
    ],
)
def test_initial_values_are_uniform_by_fan_in(build, fan_in):
    nn.manual_seed(0)
    for parameter in build().parameters():
        scaled = np.asarray(parameter.value) * fan_in**0.5
        assert -1 <= scaled.min() < -0.95 and 0.95 < scaled.max() <= 1
        assert scaled.std() == pytest.approx(3**-0.5, rel=0.1)


def test_dtype_and_no_bias():
    layer = nn.Conv1d(2, 3, 1, bias=False, dtype=jnp.bfloat16)
    assert (layer.bias, list(layer.state_dict())) == (None, ["weight"])
    assert layer(jnp.ones((2, 4), jnp.bfloat16)).dtype == jnp.bfloat16


def test_linear_with_no_features_gives_its_zero_bias():
    assert nn.Linear(0, 2)(ones(1, 0)).tolist() == [[0, 0]]


def test_linear_takes_a_vector_weight_and_a_broadcast_bias():
    assert F.linear(ones(2, 3), ones(3)).tolist() == [3, 3]
    column = np.array([[1], [2]], np.float32)
    assert F.linear(ones(2, 3), ones(2, 3), column).tolist() == [[4, 4], [5, 5]]


@pytest.mark.parametrize("output_size", [(9, 12), [1, 1, 9, 12]])
def test_output_size_takes_the_place_of_output_padding(output_size):
    layer = nn.ConvTranspose2d(2, 1, 3, stride=(2, 3), padding=(0, 1), output_padding=1)
    x = ones(1, 2, 4, 4)
    expected = F.conv_transpose2d(x, layer.weight, layer.bias, (2, 3), (0, 1), (0, 2))
    assert expected.shape == (1, 1, 9, 12)
    np.testing.assert_array_equal(layer(x, output_size), expected)


def test_the_private_names_that_subclasses_use():
    layer = nn.ConvTranspose2d(2, 1, 3, stride=2)
    assert layer._output_padding(ones(2, 3, 3), [8, 7], [2, 2], [0, 0], [3, 3], 2) == (1, 0)
    assert nn.Conv2d(1, 1, 3, padding=(1, 2))._reversed_padding_repeated_twice == (2, 2, 1, 1)


def test_reshaping_an_empty_batch_and_a_scalar():
    assert nn.Flatten()(ones(0, 3, 2)).shape == (0, 6)
    assert nn.Unflatten(1, (-1, 2))(ones(0, 6)).shape == (0, 3, 2)
    assert nn.Flatten(0)(ones()).shape == (1,)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Conv1d(2, 4, 3),
        lambda nn: nn.Conv2d(2, 4, (3, 4), 1, "same", 2, 2, False, "reflect"),
        lambda nn: nn.ConvTranspose3d(2, 4, 3, 2, 1, 1, dilation=(1, 2, 1)),
        lambda nn: nn.Fold((4, 5), 2),
        lambda nn: nn.Unfold(2, stride=(1, 2)),
        lambda nn: nn.Linear(2, 3, bias=False),
        lambda nn: nn.Bilinear(2, 3, 4),
        lambda nn: nn.Identity(3, unused=True),
        lambda nn: nn.Flatten(),
        lambda nn: nn.Unflatten(1, [2, 3]),
    ],
)
def test_repr_and_attributes_are_torchs(build):
    ours, theirs = build(nn), build(pytest.importorskip("torch").nn)
    assert repr(ours) == repr(theirs)
    public = {name: value for name, value in vars(theirs).items() if not name.startswith("_")}
    assert {name: getattr(ours, name) for name in public} == public


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "divide both in_channels=3"),
        (lambda: nn.Conv2d(3, 4, 3, groups=0), ValueError, "groups must be positive"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ValueError, "Conv2d: kernel_size must be an int or"),
        (lambda: nn.Conv2d(3, 4, 3, padding=1.0), TypeError, "padding must be an int"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), ValueError, "'same' or 'valid'"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ValueError, "needs a stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="wrap"), ValueError, "or 'circular', got 'wrap'"),
        (lambda: nn.ConvTranspose1d(3, 4, 3, padding_mode="reflect"), ValueError, "be 'zeros',"),
        (lambda: nn.ConvTranspose1d(3, 4, 3, padding="same"), ValueError, "must be sizes,"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(ones(1, 5), [13]), ValueError, r"11\] to \[12"),
        (lambda: nn.ConvTranspose1d(1, 1, 3)(ones(1, 5), [1, 1, 7]), ValueError, "1 or 2 items"),
        (lambda: F.conv2d(ones(1, 3, 3), ones(1, 1, 3)), ValueError, "weight must have 4 axes"),
        (lambda: nn.Linear(3, 2)(ones(4, 5)), ValueError, r"takes 3 features.*\(4, 5\)"),
        (lambda: nn.Linear(3, 2)(np.ones(3, np.int32)), TypeError, "input is int32"),
        (lambda: F.linear(ones(3), ones(2, 3), ones(3)), ValueError, "does not broadcast"),
        (lambda: nn.Bilinear(2, 3, 4)(ones(5, 2), ones(1, 3)), ValueError, "same leading axes"),
        (lambda: nn.Bilinear(0, 3, 4), ValueError, "in1_features must be at least 1"),
        (lambda: nn.Flatten()(ones(3)), IndexError, "start_dim=1 is out of range"),
        (lambda: nn.Flatten(1, 0)(ones(3, 2)), ValueError, "comes after"),
        (lambda: nn.Unflatten(1, 3), TypeError, "tuple of ints"),
        (lambda: nn.Unflatten(0, (-1, 4))(ones(6)), ValueError, r"split into \(-1, 4\)"),
        (lambda: nn.Unflatten(0, (-1, -1))(ones(1)), ValueError, "does not split"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
