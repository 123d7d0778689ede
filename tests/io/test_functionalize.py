import jax
import jax.numpy as jnp
import pytest

import nnfront as nn
from tests.helpers import X, both_ways, close, mlp, total


class Keeper(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.weight, self.hidden, self.log = nn.Parameter(2.0), jnp.ones(()), []
        self.keep, self.scale = keep, lambda x: x * self.weight

    def forward(self, x):
        self.keep(self, x)
        return self.scale(x)


def test_apply_uses_only_what_it_is_given():
    model = Keeper(lambda m, x: setattr(m, "last", x))
    apply, params, buffers = nn.functionalize(model)
    model.weight.zero_()
    model.register_forward_hook(lambda m, args, out: 0 * out)
    close(apply(params, buffers, X)[0], 2 * X)
    close(jax.jit(apply)({"weight": jnp.asarray(3.0)}, buffers, X)[0], 3 * X)
    assert not hasattr(model, "last")


@both_ways
def test_apply_works_inside_nnfronts_transforms(compile):
    model = mlp()
    model[2].weight = model[0].weight
    apply, params, buffers = nn.functionalize(model)
    expected = nn.grad(total)(model)["0.weight"]
    live = dict(model.named_parameters())
    compile(lambda: nn.backward(lambda: apply(live, buffers, X)[0].sum()))()
    assert list(params) == ["0.weight", "0.bias", "2.bias"]
    close(model[0].weight.grad, expected)


@pytest.mark.parametrize(
    "keep, message",
    [
        (lambda m, x: setattr(m, "hidden", m.hidden + 1), "hidden"),
        (lambda m, x: m.log.append(x), "log"),
        (lambda m, x: m.weight.add_(1), "weight"),
        (lambda m, x: nn.next_key(), "key="),
    ],
)
def test_state_that_apply_cannot_return_is_refused(keep, message):
    apply, params, buffers = nn.functionalize(Keeper(keep))
    with pytest.raises(RuntimeError, match=message):
        apply(params, buffers, X)


def test_parameters_that_do_not_fit_are_refused():
    apply, params, buffers = nn.functionalize(nn.Linear(4, 4))
    with pytest.raises(ValueError, match=r"Missing: \['bias'\]"):
        apply({"weight": params["weight"]}, buffers, X)
    with pytest.raises(ValueError, match=r"params\['bias'\] has shape \(1,\)"):
        apply({**params, "bias": jnp.ones(1)}, buffers, X)
