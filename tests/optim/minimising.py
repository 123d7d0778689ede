"""L-BFGS on a bent valley, in torch or in nnfront. In float64, as it magnifies each rounding."""

import numpy as np

import nnfront as nn
from tests.helpers import eager

WOLFE = {"line_search_fn": "strong_wolfe", "history_size": 3}
CASES = [
    {"lr": 0.3, "max_iter": 3, "history_size": 4},
    {"max_iter": 4, "max_eval": 9, **WOLFE},
    {"lr": 20, "max_iter": 2, **WOLFE},
    {"lr": 0.01, "max_iter": 6, "tolerance_change": 1e-4, **WOLFE},
    {"lr": 0.5, "max_iter": 1, "history_size": 2},
]
# A rounding grows about threefold with each step, so runs are compared in stretches.
STRETCH = 10


class Minimising:
    """The valley moves with each step, so there is always something left to do."""

    def __init__(self, settings, torch=None, transform=eager):
        self.array, library = (torch.tensor, torch.nn) if torch else (np.asarray, nn)
        rng = np.random.default_rng(0)
        self.weights = [
            library.Parameter(self.array(rng.normal(size=x))) for x in [(2, 3), (3,), ()]
        ]
        (matrix, vector, _), optimizer = (
            self.weights,
            (torch or nn).optim.LBFGS(self.weights, **settings),
        )

        def loss(target):
            bent = ((matrix @ vector - target) ** 2 + 1) ** 0.5
            return bent.sum() + ((matrix - 1) ** 2).sum() + 3 * ((vector + 0.5) ** 2).sum()

        def closure(target):
            optimizer.zero_grad()
            if not torch:
                return nn.backward(loss, target)
            (value := loss(target)).backward()
            return value.detach()

        self.optimizer = optimizer
        self.step = transform(lambda target: optimizer.step(lambda: closure(target)))

    def run(self, start, stop):
        targets = (np.random.default_rng(index).normal(size=2) for index in range(start, stop))
        return np.array([float(self.step(self.array(target))) for target in targets])

    def values(self):
        return [np.array(weight.detach().tolist()) for weight in self.weights]

    def continue_from(self, values, saved):
        for weight, own in zip(self.weights, values, strict=True):
            weight.data = self.array(own)
        self.optimizer.load_state_dict(saved)
        return self


def recorded(torch, settings, copied):
    """For each stretch, its losses and where it ended."""
    run, found = Minimising(settings, torch), []
    for start in range(0, 100, STRETCH):
        losses = run.run(start, start + STRETCH)
        found.append(
            (losses, {"values": run.values(), "saved": copied(run.optimizer.state_dict())})
        )
    return found
