"""The optimizers against torch's stored results, which `record.py` makes."""

import jax
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import HAS_TORCH, eager, near_trees, read_stored

from . import record
from .record import convert, torchs
from .training import MORE_SETTINGS, SETTINGS, Training

slow = [pytest.param(*case, marks=pytest.mark.exhaustive) for case in MORE_SETTINGS]
every_setting = pytest.mark.parametrize(("name", "settings"), SETTINGS + slow, ids=str)
TOLERANCE = {"rtol": 3e-6, "atol": 1e-6}


@pytest.mark.exhaustive
def test_the_stored_values_are_current():
    live, stored = record.outcomes(pytest.importorskip("torch")), read_stored(record.PATH)
    advice = "Run `python -m tests.optim.record`."
    assert jax.tree.structure(stored) == jax.tree.structure(live), advice
    numbers = (
        [x for x in jax.tree.leaves(tree) if not isinstance(x, str)] for tree in (stored, live)
    )
    near_trees(*numbers, **TOLERANCE)


@every_setting
@pytest.mark.parametrize("compiled", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_follows_torch_for_100_steps(name, settings, compiled, tmp_path):
    ours = Training(name, settings, transform=nn.jit if compiled else eager)
    theirs = torchs(f"{name} {settings}")
    for start, stop in [(0, 1), (1, 41), (41, 50), (50, 100)]:
        near_trees(ours.run(start, stop).values(), theirs[stop]["values"], **TOLERANCE)
        if stop == 50:
            nn.save(ours.optimizer, tmp_path / "state")
            resumed = Training(name, {}, transform=nn.jit if compiled else eager)
            ours = resumed.continue_from(ours.values(), nn.load(tmp_path / "state"))
    saved, wanted = ours.optimizer.state_dict(), theirs[100]["saved"]
    assert saved["param_groups"] == wanted["param_groups"]
    near_trees(saved["state"], wanted["state"], **TOLERANCE)


@every_setting
def test_state_moves_between_the_libraries(name, settings):
    theirs, ours = torchs(f"{name} {settings}"), Training(name, settings).run(0, 35)
    from_torch = Training(name, {}).continue_from(**theirs[35])
    near_trees(from_torch.run(35, 50).values(), theirs[50]["values"], **TOLERANCE)

    saved = ours.optimizer.state_dict()
    assert saved["param_groups"] == theirs[35]["saved"]["param_groups"]
    near_trees(saved["state"], theirs[35]["saved"]["state"], **TOLERANCE)
    if HAS_TORCH:
        import torch

        saved = convert(saved, lambda x: torch.tensor(np.array(x)))
        to_torch = Training(name, {}, torch).continue_from(ours.values(), saved)
        near_trees(to_torch.run(35, 50).values(), theirs[50]["values"], **TOLERANCE)


@pytest.mark.parametrize("name", record.EARLY)
def test_state_of_an_early_torch(name):
    theirs = torchs(f"early {name}")
    saved = theirs[42]["saved"]
    addresses = [140_000_000_000 + offset for offset in (960, 64, 512, 8)]
    oldest = ["lr", "betas", "eps", "alpha", "weight_decay", "dampening"]
    oldest += ["rho", "lr_decay", "lambd", "t0", "momentum_decay", "etas", "step_sizes"]
    oldest += ["momentum"] * (name == "SGD")
    numbers = {"step": int, "eta": float, "mu": float, "mu_product": float}
    old = {
        "state": {
            addresses[key]: {k: numbers.get(k, np.asarray)(v) for k, v in state.items()}
            for key, state in saved["state"].items()
        },
        "param_groups": [
            {k: group[k] for k in oldest if k in group}
            | {"params": [addresses[key] for key in group["params"]]}
            for group in saved["param_groups"]
        ],
    }
    ours = Training(name, {"maximize": True}).continue_from(theirs[42]["values"], old)
    near_trees(ours.run(42, 50).values(), theirs[50]["values"], **TOLERANCE)


@pytest.mark.parametrize("case", record.CHANGES, ids=str)
def test_other_settings_can_be_assigned(case):
    near_trees(record.with_changes(*case, transform=nn.jit), torchs(f"changes {case}"), **TOLERANCE)


def test_a_model_trains_with_a_schedule_clipping_and_an_added_group():
    model = record.tanh_net(nn, [3, 4, 1])
    optimizer = nn.optim.AdamW(model[2], lr=optax.cosine_decay_schedule(0.05, 20))

    @nn.jit
    def step(x):
        nn.backward(lambda: ((model(x) - 1) ** 2).mean())
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        model.zero_grad()

    for index in range(20):
        if index == 8:
            optimizer.add_param_group({"params": model[0], "weight_decay": 0})
        step(record.INPUTS)
    near_trees(dict(model.state_dict()), torchs("scheduled model"), **TOLERANCE)
