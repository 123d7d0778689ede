"""Training on seeded gradients, in torch or in nnfront."""

import numpy as np

import nnfront as nn

SHAPES = [(3, 2), (2,), (), (2,)]
FROZEN = 1
UNFREEZE_AT = 40

SETTINGS = [
    ("SGD", {"lr": 0.05, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.1}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.03, "weight_decay": 0.2, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


def draw(seed):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.normal(size=shape), np.float32) for shape in SHAPES]


class Training:
    """Two groups. The rate falls on every step, and one parameter is unfrozen midway."""

    def __init__(self, name, settings, torch=None, transform=lambda function: function):
        self.array = torch.tensor if torch else np.asarray
        library = torch.nn if torch else nn
        self.parameters = [library.Parameter(self.array(values)) for values in draw(0)]
        self.parameters[FROZEN].requires_grad = False
        groups = [{"params": self.parameters[:3]}, {"params": self.parameters[3], "lr": 0.003}]
        self.optimizer = getattr((torch or nn).optim, name)(groups, **settings)
        self.traces = []
        self.step = transform(self.make_step(self.parameters, self.optimizer, self.traces.append))

    @staticmethod
    def make_step(parameters, optimizer, note_trace):
        def step(noise):
            note_trace(None)
            for parameter, own in zip(parameters, noise, strict=True):
                if parameter.requires_grad:
                    parameter.grad = 0.1 * parameter.detach() + own
            optimizer.step()
            optimizer.zero_grad()

        return step

    def run(self, start, stop):
        for index in range(start, stop):
            self.parameters[FROZEN].requires_grad = index >= UNFREEZE_AT
            self.step([self.array(noise) for noise in draw(index + 1)])
            self.optimizer.param_groups[0]["lr"] *= 0.99
        return self

    def values(self):
        return [np.array(parameter.detach().tolist()) for parameter in self.parameters]

    def continue_from(self, other, state):
        for parameter, values in zip(self.parameters, other.values(), strict=True):
            parameter.data = self.array(values.astype(np.float32))
        self.optimizer.load_state_dict(state)
        return self
