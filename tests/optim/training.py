"""Training on seeded gradients, in torch or in nnfront."""

import numpy as np

import nnfront as nn
from tests.helpers import Traces

SHAPES = [(3, 2), (2,), (), (2,)]
MATRICES = [(3, 2), (2, 4), (1, 1), (2, 2)]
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
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1, "maximize": True}),
    ("Adafactor", {"lr": 0.2, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.01, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.05, "weight_decay": 0.1}),
    ("ASGD", {"lr": 0.05, "lambd": 0.1, "t0": 20, "weight_decay": 0.1}),
    ("Muon", {"lr": 0.02}),
    ("NAdam", {"lr": 0.03, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Rprop", {"etas": (0.7, 1.5), "step_sizes": (1e-3, 0.05)}),
]
MORE_SETTINGS = [
    ("Adadelta", {}),
    ("Adafactor", {"beta2_decay": -0.5, "eps": (1e-3, 0.9), "d": 1.1, "maximize": True}),
    ("Adagrad", {"eps": 1e-3, "maximize": True}),
    ("Adamax", {"betas": (0.0, 0.5), "eps": 1e-2, "maximize": True}),
    ("ASGD", {"alpha": 0.5, "maximize": True}),
    (
        "Muon",
        {"nesterov": False, "momentum": 0.5, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"},
    ),
    ("NAdam", {"betas": (0.5, 0.9), "momentum_decay": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"betas": (0.5, 0.8), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("Rprop", {"maximize": True}),
]


def draw(seed, shapes=SHAPES):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.normal(size=shape), np.float32) for shape in shapes]


class Training:
    """Two groups. The rate falls on every step, and one parameter is unfrozen midway."""

    def __init__(self, name, settings, torch=None, transform=lambda function: function):
        self.array = torch.tensor if torch else np.asarray
        library = torch.nn if torch else nn
        self.shapes = MATRICES if name == "Muon" else SHAPES
        self.parameters = [library.Parameter(self.array(x)) for x in draw(0, self.shapes)]
        self.parameters[FROZEN].requires_grad = False
        groups = [{"params": self.parameters[:3]}, {"params": self.parameters[3], "lr": 0.003}]
        self.optimizer = getattr((torch or nn).optim, name)(groups, **settings)
        self.traces = Traces()
        self.step = transform(self.make_step(self.parameters, self.optimizer, self.traces.note))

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
            self.step([self.array(noise) for noise in draw(index + 1, self.shapes)])
            self.optimizer.param_groups[0]["lr"] *= 0.99
        return self

    def values(self):
        return [np.array(parameter.detach().tolist()) for parameter in self.parameters]

    def continue_from(self, values, saved):
        for parameter, own in zip(self.parameters, values, strict=True):
            parameter.data = self.array(own.astype(np.float32))
        self.optimizer.load_state_dict(saved)
        return self
