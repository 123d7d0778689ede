"""Training under each scheduler, in torch or in nnfront."""

import warnings

import numpy as np

import nnfront as nn
from tests.helpers import Traces, eager


class Fading:
    """A callable with state of its own, which is saved."""

    def __init__(self):
        self.calls = 0

    def __call__(self, _):
        self.calls += 1
        return 1 / (1 + 0.1 * self.calls)


def sequential(s, o):
    parts = [s.LinearLR(o, 0.1, total_iters=10), s.ConstantLR(o, 0.5, 20), s.ExponentialLR(o, 0.9)]
    return s.SequentialLR(o, [*parts, s.CosineAnnealingLR(o, 40)], [10, 45, 60])


# From the module of schedulers and an optimizer. Those that end in "Adam" get that, not SGD.
SCHEDULERS = {
    "Step": lambda s, o: s.StepLR(o, 7, 0.8),
    "MultiStep": lambda s, o: s.MultiStepLR(o, [30, 5, 30, 70], 0.5),
    "Exponential": lambda s, o: s.ExponentialLR(o, 0.97),
    "Constant": lambda s, o: s.ConstantLR(o, 0.25, 60),
    "Linear": lambda s, o: s.LinearLR(o, 0.1, 0.9, 70),
    "Polynomial": lambda s, o: s.PolynomialLR(o, 80, 2),
    "Lambda": lambda s, o: s.LambdaLR(o, [lambda step: min(1, (step + 1) / 60), Fading()]),
    "Multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda step: 1 - step / 1000),
    "Cosine": lambda s, o: s.CosineAnnealingLR(o, 30, 1e-3),
    "WarmRestarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 7, 2, 1e-3),
    "Cyclic": lambda s, o: s.CyclicLR(o, 0.01, [0.1, 0.05], 6, 9, "triangular2"),
    "Cyclic Adam": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 8, mode="exp_range", gamma=0.99),
    "Cyclic by a function": lambda s, o: s.CyclicLR(
        o, 0.01, 0.1, 8, scale_fn=lambda x: 1 / x, cycle_momentum=False
    ),
    "OneCycle Adam": lambda s, o: s.OneCycleLR(o, [0.1, 0.02], 100),
    "OneCycle": lambda s, o: s.OneCycleLR(o, 0.1, None, 4, 25, 0.2, "linear", three_phase=True),
    "Plateau": lambda s, o: s.ReduceLROnPlateau(o, "min", 0.5, 3, cooldown=2, min_lr=[1e-3, 0]),
    "Plateau of a score": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.8, 2, 0.1, "abs", eps=1e-3),
    "Sequential": sequential,
    "Chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o, 0.2, 1, 60), s.StepLR(o, 9, 0.9)]),
    "SWA": lambda s, o: s.SWALR(o, [0.01, 0.2], 70),
    "SWA in a line": lambda s, o: s.SWALR(o, 0.01, 60, "linear"),
}


class Scheduled:
    def __init__(self, name, torch=None, transform=eager, with_scheduler=True):
        self.name, self.optim = name, (torch or nn).optim
        array, library = (torch.tensor, torch.nn) if torch else (np.asarray, nn)
        self.array = array
        self.weights = weights = [library.Parameter(array(np.float32([1, x]))) for x in (2, 3)]
        groups = [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.03}]
        if name.endswith("Adam"):
            self.optimizer = optimizer = self.optim.Adam(groups, 0.1)
        else:
            self.optimizer = optimizer = self.optim.SGD(groups, 0.1, momentum=0.5)
        self.traces = traces = Traces()
        if with_scheduler:
            self.make_scheduler()

        @transform
        def step(noise):
            traces.note()
            for weight in weights:
                weight.grad = 0.1 * weight.detach() + noise
            optimizer.step()
            optimizer.zero_grad()

        self.step = step

    def make_scheduler(self):
        module = self.optim.swa_utils if "SWA" in self.name else self.optim.lr_scheduler
        self.scheduler = SCHEDULERS[self.name](module, self.optimizer)

    def settings(self):
        groups = self.optimizer.param_groups
        return [[x["lr"], x["betas"][0] if "betas" in x else x["momentum"]] for x in groups]

    def run(self, start, stop):
        """The rates and momenta of each step."""
        used = []
        for index in range(start, stop):
            noise = np.random.default_rng(index).normal(size=2).astype(np.float32)
            used.append(self.settings())
            self.step(self.array(noise))
            self.scheduler.step(*[float(noise[0])] * ("Plateau" in self.name))
        return np.array(used)

    def values(self):
        return np.array([weight.detach().tolist() for weight in self.weights])


def literal(state):
    """What `store` can write."""
    if isinstance(state, dict):
        return {key: literal(value) for key, value in state.items()}
    if isinstance(state, list):
        return [literal(value) for value in state]
    return np.clip(state, -1e300, 1e300).item() if isinstance(state, float) else state


def recorded(torch, name):
    training = Scheduled(name, torch)
    first = training.run(0, 50)
    saved = literal(training.scheduler.state_dict())
    found = {"settings": np.concatenate([first, training.run(50, 100)]), "saved": saved}
    return found | {"values": training.values(), "at epochs": at_epochs(training)}


def at_epochs(training):
    """The rates after `step(epoch)`, where a scheduler takes that."""
    if training.name.startswith(("Plateau", "Sequential", "Chained")):
        return np.zeros(0)
    rates = []
    for epoch in [0, 3, 31, 64] + [20.5] * (training.name == "WarmRestarts"):
        with warnings.catch_warnings(action="ignore"):
            training.scheduler.step(epoch)
        rates.append(training.scheduler.get_last_lr())
    return np.array(rates)
