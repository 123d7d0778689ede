"""Stores what torch's optimizers give, for machines without it: ``python -m tests.optim.record``.

Each experiment here has a twin in a test, which does the same with nnfront.
"""

import functools
import itertools
from pathlib import Path

import jax
import numpy as np

from tests.helpers import X, read_stored, store

from . import minimising, schedules
from .training import MORE_SETTINGS, SETTINGS, Training

PATH = Path(__file__).parent / "stored" / "torch.txt.gz"
STOPS = [1, 35, 41, 50, 100]
EARLY = {"SGD": {"momentum": 0.9}, "Adam": {}, "AdamW": {}, "RMSprop": {}}
EARLY |= {name: {} for name in ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop")}
CHANGES = [
    ("SGD", {"dampening": 0.5}, {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9}, {"momentum": 0, "weight_decay": 0.5}),
    ("Adam", {"lr": 0.1}, {"betas": [0.5, 0.9]}),
]
INPUTS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
START = np.array([1.0, -2.0], np.float32)
GOOD, BAD = np.array([0.5, 3.0], np.float32), np.array([0.5, np.inf], np.float32)


def convert(state, function=np.array):
    return jax.tree.map(lambda x: function(x) if hasattr(x, "shape") else x, state)


def copied(state):
    """A torch state dict in NumPy."""
    return convert(dict(state), lambda x: x.numpy().copy())


def tanh_net(library, sizes, array=np.asarray):
    """Linear layers with Tanh between them, and the same weights in either library."""
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [library.Linear(inputs, outputs), library.Tanh()]
    model, rng = library.Sequential(*layers[:-1]), np.random.default_rng(sizes)
    draws = {k: rng.uniform(-0.5, 0.5, tuple(x.shape)) for k, x in model.state_dict().items()}
    model.load_state_dict({name: array(x.astype(np.float32)) for name, x in draws.items()})
    return model


def trajectory(torch, name, settings, stops=STOPS):
    training, found = Training(name, settings, torch), {}
    for start, stop in zip([0, *stops], stops, strict=False):
        training.run(start, stop)
        found[stop] = {
            "values": training.values(),
            "saved": copied(training.optimizer.state_dict()),
        }
    return found


def with_changes(name, settings, changes, **options):
    training = Training(name, settings, **options)
    training.run(0, 5).optimizer.param_groups[0].update(changes)
    return training.run(5, 10).values()


def scheduled_model(torch):
    model = tanh_net(torch.nn, [3, 4, 1], torch.tensor)
    optimizer = torch.optim.AdamW(model[2].parameters())
    for index in range(20):
        if index == 8:
            optimizer.add_param_group({"params": model[0].parameters(), "weight_decay": 0})
        for group in optimizer.param_groups:
            group["lr"] = 0.025 * (1 + np.cos(np.pi * index / 20))
        ((model(torch.tensor(INPUTS)) - 1) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        model.zero_grad()
    return copied(model.state_dict())


def average(torch):
    swa, model = torch.optim.swa_utils, torch.nn.BatchNorm1d(2)
    averaged = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9))
    averaged.update_parameters(model)
    first = copied(averaged.state_dict())
    for value in [3, 5]:
        for tensor in model.state_dict().values():
            tensor.fill_(value)
        averaged.update_parameters(model)
    return first, copied(averaged.state_dict())


def gan(torch):
    generator, critic = (tanh_net(torch.nn, x, torch.tensor) for x in ([4, 4], [4, 4, 4]))
    for_generator = torch.optim.SGD(generator.parameters(), lr=0.1, momentum=0.5)
    for_critic = torch.optim.SGD(critic.parameters(), lr=0.1, momentum=0.5)
    real, noise = torch.tensor(np.array(X)), torch.tensor(np.array(X)[::-1].copy())
    for _ in range(3):
        fake = generator(noise)
        between = (real + fake) / 2
        (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        penalty = ((slopes.norm(dim=1) - 1) ** 2).mean()
        for_critic.zero_grad()
        (critic(fake).mean() - critic(real).mean() + penalty).backward()
        for_critic.step()
        for_generator.zero_grad()
        (-critic(generator(noise)).mean()).backward()
        for_generator.step()
    return [copied(model.state_dict())["0.weight"] for model in (generator, critic)]


def scaled_steps(library, make_scaler, array, backward, compile=lambda function: function):
    """The scaler's state and two optimizers' weights after each step, of which two are bad."""
    nn = getattr(library, "nn", library)
    scaler = make_scaler("cpu", init_scale=100.0, growth_factor=3.0, growth_interval=2)
    weights = [nn.Parameter(array(START)) for _ in range(2)]
    optimizers = [library.optim.SGD([w], lr=0.1, momentum=0.9, dampening=0.5) for w in weights]

    def loss(batch):
        return sum((w * w * x).sum() for w, x in zip(weights, batch, strict=True))

    @compile
    def step(*batch):
        backward(lambda: scaler.scale(loss(batch)))
        scaler.unscale_(optimizers[0])
        nn.utils.clip_grad_norm_(weights[:1], 1.0)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()

    found = []
    for batch in [(GOOD, GOOD), (BAD, GOOD), (GOOD, GOOD), (GOOD, GOOD), (GOOD, BAD), (GOOD, GOOD)]:
        step(*map(array, batch))
        found.append((scaler.state_dict(), np.array([w.detach().tolist() for w in weights])))
    return found


def outcomes(torch):
    found = {
        "scheduled model": scheduled_model(torch),
        "average": average(torch),
        "GAN": gan(torch),
        "scaler": scaled_steps(torch, torch.amp.GradScaler, torch.tensor, lambda f: f().backward()),
    }
    for name, settings in SETTINGS + MORE_SETTINGS:
        found[f"{name} {settings}"] = trajectory(torch, name, settings)
    for name, settings in EARLY.items():
        found[f"early {name}"] = trajectory(torch, name, settings, [42, 50])
    for name in schedules.SCHEDULERS:
        found[f"schedule {name}"] = schedules.recorded(torch, name)
    for case in minimising.CASES:
        found[f"LBFGS {case}"] = minimising.recorded(torch, case, copied)
    for case in CHANGES:
        found[f"changes {case}"] = with_changes(*case, torch=torch)
    return found


@functools.cache
def _stored():
    return read_stored(PATH)


def torchs(experiment):
    """A copy of the stored outcome."""
    return convert(_stored()[experiment])


if __name__ == "__main__":
    import torch

    store(PATH, outcomes(torch))
