"""Random edits and steps leave an eager model and its compiled twin equal."""

import random

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
import nnfront.functional as F

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
Y = np.arange(8) % 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.25)
        self.scales, self.hidden = {"out": 1.0}, jnp.zeros(4)

    def forward(self, x):
        x = self.drop(jnp.tanh(self.norm(self.first(x + self.hidden))))
        self.hidden = x.mean(0)
        return self.second(x) * self.scales["out"]


class Run:
    def __init__(self, compile):
        nn.manual_seed(0)
        self.model, self.weight, self.handles, self.held = Net(), 1.0, [], []
        self.new_optimizer()
        self.step, self.accumulate, self.evaluate = map(
            compile, (self._step, self._accumulate, self._evaluate)
        )

    def new_optimizer(self):
        self.optimizer = nn.Optimizer(self.model, optax.sgd(0.05, momentum=0.9))

    def _accumulate(self, x):
        return nn.backward(lambda: self.weight * F.cross_entropy(self.model(x), Y))

    def _step(self, x):
        loss = self._accumulate(x)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def _evaluate(self, x):
        with nn.no_grad():
            return self.model.eval()(x)


def toggle_hook(run):
    if run.handles:
        run.handles.pop().remove()
    else:
        run.handles.append(run.model.second.register_forward_hook(lambda m, args, out: 2 * out))


def new_model(run):
    run.model = Net()
    run.new_optimizer()


def tie(run):
    run.model.second.weight = run.model.first.weight
    run.new_optimizer()


EDITS = [
    toggle_hook,
    new_model,
    tie,
    Run.new_optimizer,
    lambda run: run.model.train(not run.model.training),
    lambda run: run.model.zero_grad(),
    lambda run: run.model.norm.requires_grad_(not run.model.norm.weight.requires_grad),
    lambda run: run.model.scales.update(out=1.5 - run.model.scales["out"]),
    lambda run: setattr(run, "weight", 3 - run.weight),
    lambda run: setattr(run.model, "hidden", jnp.ones(4)),
    lambda run: setattr(run.model.second.bias, "data", jnp.ones(4)),
    lambda run: nn.init.normal_(run.model.first.weight),
    lambda run: run.model.norm.reset_running_stats(),
    lambda run: run.held.append(run.model.state_dict()),
    lambda run: run.held and run.model.load_state_dict(run.held[-1]),
    lambda run: nn.manual_seed(7),
]
CALLS = ["step", "step", "step", "accumulate", "evaluate", "_step"]


def play(seed, compile):
    run, choices, record = Run(compile), random.Random(seed), []
    edits = choices.sample(EDITS, 4)
    for turn in range(24):
        if choices.random() < 0.35:
            choices.choice(edits)(run)
        else:
            record.append(getattr(run, choices.choice(CALLS))(X + turn / 10))
    grads = [np.nan if p.grad is None else p.grad for p in run.model.parameters()]
    states = [*run.held, run.model.state_dict(), run.optimizer.state_dict()]
    arrays = [array for state in states for array in state.values()]
    return [*record, *grads, *arrays, run.model.hidden, run.model.training, nn.get_rng_state()]


@pytest.mark.filterwarnings("ignore:nn.jit keeps compiling")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.exhaustive) for s in range(6, 30))]
)
def test_twins_stay_equal(seed):
    expected = play(seed, lambda f: f)
    for found, wanted in zip(play(seed, nn.jit), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
