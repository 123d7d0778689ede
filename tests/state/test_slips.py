"""A tensor's method on a JAX array gets a note with the user's line and what to write."""

import inspect

import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, told


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def in_backward(function):
    weight = nn.Parameter(X)
    nn.backward(lambda: function(weight.value))


PLACES = {
    "jit": lambda function: nn.jit(function)(X),
    "backward": in_backward,
    "all at once": lambda function: nn.jit(lambda: in_backward(nn.Sequential(Net(function))))(),
    "vmap": lambda function: nn.vmap(function)(X[None]),
    "forward": lambda function: Net(function)(X),
    "forward on NumPy": lambda function: Net(function)(np.asarray(X)),
}
ALWAYS = [
    (lambda x: x.view(-1, 3), "x.reshape("),
    (lambda x: x.view(-1), "x.reshape("),
    (lambda x: x.view(2, 3, 4), "x.reshape("),
    (lambda x: x.view(x.shape), "x.reshape("),
    (lambda x: x.view(x.size(0), -1), "x.shape[0]"),
    (lambda x: x.T.size(x.ndim - 1), "x.shape[0]"),
    (lambda x: x.sum(dim=1), "axis="),
    (lambda x: x.unsqueeze(0), "x[:, None]"),
    (lambda x: nn.Parameter(x).float(), "astype"),
]
TRACED = [
    (lambda x: jnp.zeros(3, device=x.device), "Leave out device="),
    (lambda x: float(x[0, 0]), "Compute with the array"),
    (lambda x: x.tolist(), "Compute with the array"),
    (lambda x: f"{x[0, 0]:.2f}", "Compute with the array"),
]
STAGED = [
    (lambda x: x[0, 0].item(), "outside the compiled function"),
    (lambda x: 1 if x[0, 0] else 0, "nn.cond"),
]


def notes_of(place, function):
    with pytest.raises((AttributeError, TypeError, ValueError, NotImplementedError)) as error:
        PLACES[place](function)
    return [note for note in getattr(error.value, "__notes__", []) if note.startswith("  at ")]


@pytest.mark.parametrize("place", PLACES)
def test_one_note_names_the_line_and_what_to_write(place):
    slips = ALWAYS if "forward" in place else ALWAYS + TRACED
    for function, advice in slips + (STAGED if place in ("jit", "all at once") else []):
        (line,), number = inspect.getsourcelines(function)
        (note,) = notes_of(place, function)
        where, what = note.splitlines()
        assert where == f"  at {__file__}:{number}: {line.strip()}"
        assert advice in what


def test_the_way_to_a_number_depends_on_the_transform():
    assert "has_aux" in notes_of("backward", lambda x: float(x[0, 0]))[0].splitlines()[1]
    assert "compiled" in notes_of("all at once", lambda x: float(x[0, 0]))[0].splitlines()[1]


def test_a_call_over_several_lines_and_code_without_a_file():
    # fmt: off
    def chained(x):
        return (
            x.reshape(-1)
            .view(
                -1, 3
            )
        )
    # fmt: on

    assert ": .view(\n" in notes_of("jit", chained)[0]
    assert notes_of("jit", eval("lambda x: x.size(0)"))[0].startswith("  at <string>:1\n  Write")


def test_a_slip_in_a_backward_pass():
    class Halve(nn.Function):
        @staticmethod
        def forward(ctx, x):
            return x / 2

        @staticmethod
        def backward(ctx, grad):
            return grad / grad.size(0)

    with pytest.raises(TypeError) as error:
        in_backward(lambda x: Halve.apply(x).sum())
    assert "grad.size(0)\n  Write x.shape[0]" in told(error)


def test_errors_that_only_look_alike_get_no_note():
    class Camera:
        def view(self): ...
        def turn(self): ...

    for function in (
        lambda x: x.ndim(),
        lambda x: x.ndim(x.size),
        lambda x: Camera().view(-1, 3),
        lambda x: Camera().turn(dim=1),
        lambda x: Camera().device,
        lambda x: x.astype(-1),
        lambda x: nn.functional.dropout(x, training=x[0, 0] > 0),
    ):
        assert notes_of("jit", function) == []


def test_a_slip_that_the_function_catches_does_no_harm():
    @nn.jit
    def step(x):
        try:
            return Net(lambda x: x.view(-1))(x)
        except TypeError:
            return x

    np.testing.assert_array_equal(step(X), X)
