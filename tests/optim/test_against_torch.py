import chex
import jax
import numpy as np
import optax
import pytest

import nnfront as nn

from .training import SETTINGS, Training

torch = pytest.importorskip("torch")

every_setting = pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)


def assert_close(ours, theirs):
    chex.assert_trees_all_close(ours, theirs, rtol=3e-6, atol=1e-6)


def convert(state, function):
    return jax.tree.map(lambda x: function(x) if hasattr(x, "shape") else x, state)


@every_setting
@pytest.mark.parametrize("compiled", [False, True])
def test_follows_torch_for_100_steps(name, settings, compiled):
    ours = Training(name, settings, **({"transform": nn.jit} if compiled else {}))
    theirs = Training(name, settings, torch)
    for start, stop in [(0, 1), (1, 41), (41, 100)]:
        assert_close(ours.run(start, stop).values(), theirs.run(start, stop).values())
    saved, wanted = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    assert saved["param_groups"] == wanted["param_groups"]
    assert_close(saved["state"], convert(wanted["state"], np.asarray))


@every_setting
def test_state_moves_between_the_libraries(name, settings):
    theirs, ours = Training(name, settings, torch).run(0, 35), Training(name, settings).run(0, 35)
    saved = convert(theirs.optimizer.state_dict(), lambda x: x.numpy().copy())
    from_torch = Training(name, {}).continue_from(theirs, saved)
    saved = convert(ours.optimizer.state_dict(), lambda x: torch.tensor(np.array(x)))
    to_torch = Training(name, {}, torch).continue_from(ours, saved)
    wanted = theirs.run(35, 50).values()
    assert_close(from_torch.run(35, 50).values(), wanted)
    assert_close(to_torch.run(35, 50).values(), wanted)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_state_of_an_early_torch(name):
    theirs = Training(name, {"momentum": 0.9} if name == "SGD" else {}, torch).run(0, 42)
    saved = convert(theirs.optimizer.state_dict(), lambda x: x.numpy().copy())
    addresses = [140_000_000_000 + offset for offset in (960, 64, 512, 8)]
    oldest = ["lr", "betas", "eps", "alpha", "weight_decay", "dampening"]
    oldest += ["momentum"] * (name == "SGD")
    old = {
        "state": {
            addresses[key]: {k: int(v) if k == "step" else v for k, v in state.items()}
            for key, state in saved["state"].items()
        },
        "param_groups": [
            {k: group[k] for k in oldest if k in group}
            | {"params": [addresses[key] for key in group["params"]]}
            for group in saved["param_groups"]
        ],
    }
    ours = Training(name, {"maximize": True}).continue_from(theirs, old)
    assert_close(ours.run(42, 50).values(), theirs.run(42, 50).values())


@pytest.mark.parametrize(
    ("name", "settings", "changes"),
    [
        ("SGD", {"dampening": 0.5}, {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9}, {"momentum": 0, "weight_decay": 0.5}),
        ("Adam", {"lr": 0.1}, {"betas": [0.5, 0.9]}),
    ],
)
def test_other_settings_can_be_assigned(name, settings, changes):
    ours, theirs = Training(name, settings, transform=nn.jit), Training(name, settings, torch)
    for training in (ours, theirs):
        training.run(0, 5).optimizer.param_groups[0].update(changes)
    assert_close(ours.run(5, 10).values(), theirs.run(5, 10).values())


def test_a_model_trains_with_a_schedule_clipping_and_an_added_group():
    def make(library):
        return library.Sequential(library.Linear(3, 4), library.Tanh(), library.Linear(4, 1))

    torch.manual_seed(0)
    model, twin = make(nn), make(torch.nn)
    model.load_state_dict(twin.state_dict())
    x = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    schedule = optax.cosine_decay_schedule(0.05, 20)
    optimizer = nn.optim.AdamW(model[2], lr=schedule)
    reference = torch.optim.AdamW(twin[2].parameters())

    @nn.jit
    def step(x):
        nn.backward(lambda: ((model(x) - 1) ** 2).mean())
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        model.zero_grad()

    for index in range(20):
        if index == 8:
            optimizer.add_param_group({"params": model[0], "weight_decay": 0})
            reference.add_param_group({"params": twin[0].parameters(), "weight_decay": 0})
        step(x)
        for group in reference.param_groups:
            group["lr"] = 0.025 * (1 + np.cos(np.pi * index / 20))
        ((twin(torch.tensor(x)) - 1) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        reference.step()
        twin.zero_grad()
    assert_close(model.state_dict(), convert(twin.state_dict(), np.asarray))
