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
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.25)
        self.squash = nn.jit(nn.Sequential(nn.PReLU(), nn.Hardtanh(inplace=True)))
        self.scales, self.hidden = {"out": 1.0}, jnp.zeros(4)
        self.register_buffer("average", jnp.zeros(4))
        self.peaks = []

    def forward(self, x):
        x = self.drop(self.squash(self.norm(self.first(x + self.hidden))))
        earlier, self.hidden = self.average, x.mean(0)
        with nn.no_grad():
            self.average = 0.5 * (self.average + x.mean(0))
        self.peaks.append(x.max())
        x = x + (self.average - earlier)
        return self.second(x) * self.scales["out"] / type(self).temperature


def weighted(loss, settings):
    return loss * settings["loss"][0]["kl"]["beta"]


class Run:
    def __init__(self, compile):
        nn.manual_seed(0)
        self.net = type("Net", (Net,), {})
        self.model, self.weight, self.handles, self.held = self.net(), 1.0, [], []
        self.settings, self.losses, self.buffers = {"loss": [{"kl": {"beta": 1.0}}]}, [], []
        self.new_optimizer()
        self.step, self.accumulate, self.evaluate = map(
            compile, (self._step, self._accumulate, self._evaluate)
        )

    def new_optimizer(self):
        self.optimizer = nn.Optimizer(self.model, optax.sgd(0.05, momentum=0.9))

    def _accumulate(self, x, y):
        def loss():
            return weighted(self.weight * F.cross_entropy(self.model(x), y), self.settings)

        return nn.backward(loss)

    def _step(self, x, y):
        loss = self._accumulate(x, y)
        self.losses.append(loss)
        gradient = self.model.second.bias.grad
        gradient *= 0.5
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def _evaluate(self, x, y):
        with nn.no_grad():
            return self.model.eval()(x)


def toggle_hook(run):
    if run.handles:
        run.handles.pop().remove()
    else:
        run.handles.append(run.model.second.register_forward_hook(lambda m, args, out: 2 * out))


def new_model(run):
    run.model = run.net()
    run.new_optimizer()


def tie(run):
    run.model.second.weight = run.model.first.weight
    run.new_optimizer()


def shrink_through_state_dict(run):
    for value in run.model.second.state_dict().values():
        value *= 0.9


def zero_a_row(run):
    row = run.model.first.weight.data[0]
    row *= 0


def give_a_bad_label(run):
    # A step that fails late has moved the stream and the logs on, which an eager one has not.
    stream, counts = nn.get_rng_state(), (len(run.losses), len(run.model.peaks))
    with pytest.raises(IndexError, match="7"):
        run.step(X, np.full(8, 7))
        run.model.state_dict()
    nn.set_rng_state(stream)
    del run.losses[counts[0] :], run.model.peaks[counts[1] :]


EDITS = [
    shrink_through_state_dict,
    zero_a_row,
    give_a_bad_label,
    lambda run: run.buffers.append(run.model.average),
    lambda run: setattr(run.model, "average", jnp.ones(4)),
    lambda run: run.settings["loss"][0]["kl"].update(beta=0.5),
    lambda run: setattr(run.net, "temperature", 3 - run.net.temperature),
    lambda run: run.losses.clear(),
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
    edits, batch = choices.sample(EDITS, 5), np.empty_like(X)
    for turn in range(24):
        if choices.random() < 0.35:
            choices.choice(edits)(run)
        else:
            batch[:] = X + turn / 10
            record.append(getattr(run, choices.choice(CALLS))(batch, Y))
    grads = [np.nan if p.grad is None else p.grad for p in run.model.parameters()]
    states = [*run.held, run.model.state_dict(), run.optimizer.state_dict()]
    arrays = [array for state in states for array in state.values()]
    arrays += [run.losses, run.model.peaks, *run.buffers]
    return [*record, *grads, *arrays, run.model.hidden, run.model.training, nn.get_rng_state()]


@pytest.mark.filterwarnings("ignore:nn.jit keeps compiling")
@pytest.mark.parametrize(
    "seed",
    [pytest.param(s, marks=() if s in (2, 4) else pytest.mark.exhaustive) for s in range(30)],
)
def test_twins_stay_equal(seed):
    expected = play(seed, lambda f: f)
    for found, wanted in zip(play(seed, nn.jit), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
