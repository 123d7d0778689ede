import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import both_ways, close, eager

from .minimising import CASES, STRETCH, Minimising
from .record import convert, torchs

slow = pytest.mark.exhaustive


@pytest.fixture
def _float64():
    with jax.enable_x64():
        yield


@pytest.mark.usefixtures("_float64")
@pytest.mark.parametrize("compile", [pytest.param(eager, marks=slow), nn.jit])
@pytest.mark.parametrize("case", [*CASES[:2], *(pytest.param(x, marks=slow) for x in CASES[2:])])
def test_follows_torch_for_100_steps_with_a_resume(case, compile, tmp_path):
    ours = Minimising(case, transform=compile)
    for index, (losses, end) in enumerate(torchs(f"LBFGS {case}")):
        start, middle = index * STRETCH, index * STRETCH + STRETCH // 2
        first = ours.run(start, middle)
        nn.save(ours.optimizer, tmp_path / "state")
        ours.optimizer.state = {}
        ours.optimizer.load_state_dict(nn.load(tmp_path / "state"))
        close([*first, *ours.run(middle, start + STRETCH)], losses, 1e-7, 0)
        for name in "n_iter", "func_evals":
            assert ours.optimizer.state[ours.weights[0]][name] == end["saved"]["state"][0][name]
        ours.continue_from(**end)


@pytest.mark.usefixtures("_float64")
def test_torch_goes_on_from_our_state():
    torch = pytest.importorskip("torch")
    ours = Minimising(CASES[0])
    ours.run(0, 3)
    saved = convert(ours.optimizer.state_dict(), lambda x: torch.tensor(np.array(x)))
    theirs = Minimising({}, torch).continue_from(ours.values(), saved)
    close(theirs.run(3, 6), torchs(f"LBFGS {CASES[0]}")[0][0][3:6], 1e-6)


@both_ways
def test_it_fits_a_layer_and_keeps_what_the_closure_writes(compile):
    layer, x = nn.Linear(3, 1), np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    optimizer, calls = nn.optim.LBFGS(layer, line_search_fn="strong_wolfe"), nn.Buffer(0)
    before = optimizer.state_dict()

    def closure():
        optimizer.zero_grad()
        calls.add_(1)
        return nn.backward(lambda: jnp.square(layer(x)[:, 0] - x @ np.float32([1, 2, 3])).mean())

    compile(lambda: optimizer.step(closure))()
    close(layer.weight, [[1, 2, 3]], atol=1e-3)
    assert calls == optimizer.state[layer.weight]["func_evals"] > 3
    assert before["state"] == {}


def test_an_error_in_the_closure_leaves_a_usable_optimizer():
    x = nn.Parameter(jnp.zeros(2))
    optimizer, failures = nn.optim.LBFGS([x], line_search_fn="strong_wolfe"), iter([0, 0, 1])

    def closure():
        if next(failures, 0):
            raise KeyboardInterrupt
        optimizer.zero_grad()
        return nn.backward(lambda: ((x - 3) ** 4).sum())

    with pytest.raises(KeyboardInterrupt):
        optimizer.step(closure)
    assert 0 <= x[0] < 3
    optimizer.step(closure)
    close(x, 3, atol=0.1)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda p: nn.optim.LBFGS([{"params": [x]} for x in p]), ValueError, "one group"),
        (lambda p: nn.optim.LBFGS(p, line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda p: nn.optim.LBFGS(p).step(lambda: None), TypeError, "return the loss"),
        (
            lambda p: nn.optim.LBFGS(p).load_state_dict(nn.optim.SGD(p).state_dict()),
            ValueError,
            "another kind",
        ),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action(list(nn.Linear(1, 1).parameters()))


def test_a_lazy_layer_gets_its_size_in_the_first_step():
    layer = nn.LazyLinear(1, bias=False)
    optimizer = nn.optim.LBFGS(layer, lr=0.5, max_iter=1)
    nn.jit(lambda: optimizer.step(lambda: nn.backward(lambda: layer(jnp.ones(2)).sum())))()
    assert optimizer.state[layer.weight]["d"].tolist() == [-1, -1]
