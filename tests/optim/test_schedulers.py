import copy
import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from nnfront.optim import lr_scheduler
from tests.helpers import close

from .record import torchs
from .schedules import SCHEDULERS, Scheduled, at_epochs, literal

every_scheduler = pytest.mark.parametrize("name", SCHEDULERS)
EXACT = {"rtol": 1e-10, "atol": 1e-15}


def sgd(**settings):
    return nn.optim.SGD(nn.Linear(1, 1), **{"lr": 1.0, **settings})


def skip_steps(training):
    """Only the rates matter."""
    training.step = lambda noise: None
    return training


@every_scheduler
def test_follows_torch_for_100_compiled_steps_with_a_resume(name, tmp_path):
    theirs, first = torchs(f"schedule {name}"), Scheduled(name, transform=nn.jit)
    close(first.run(0, 50), theirs["settings"][:50], **EXACT)
    nn.save({"optimizer": first.optimizer, "scheduler": first.scheduler}, tmp_path / "state")
    second, saved = Scheduled(name, transform=nn.jit), nn.load(tmp_path / "state")
    for weight, values in zip(second.weights, first.values(), strict=True):
        weight.copy_(values)
    second.optimizer.load_state_dict(saved["optimizer"])
    second.scheduler.load_state_dict(saved["scheduler"])
    close(second.run(50, 100), theirs["settings"][50:], **EXACT)
    close(second.values(), theirs["values"], 3e-6)
    assert len(first.traces) == len(second.traces) == 1
    close(at_epochs(second), theirs["at epochs"], **EXACT)


def same(ours, theirs):
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == (pytest.approx(theirs, rel=1e-10) if isinstance(theirs, float) else theirs)


@every_scheduler
@pytest.mark.parametrize("order", ["optimizer first", "scheduler first", "made late", "alone"])
def test_torchs_state_resumes_in_any_order(name, order):
    theirs, first = torchs(f"schedule {name}"), skip_steps(Scheduled(name))
    first.run(0, 50)
    assert same(literal(first.scheduler.state_dict()), theirs["saved"])
    second = skip_steps(Scheduled(name, with_scheduler=order != "made late"))
    if order in ("optimizer first", "made late"):
        second.optimizer.load_state_dict(first.optimizer.state_dict())
    if order == "made late":
        second.make_scheduler()
    second.scheduler.load_state_dict(theirs["saved"])
    if order == "scheduler first":
        second.optimizer.load_state_dict(first.optimizer.state_dict())
    close(second.run(50, 70), theirs["settings"][50:70], **EXACT)


def early(state):
    """As torch 1.0 saved it, or the first version that had this scheduler."""
    later = ["_last_lr", "_step_count", "_get_lr_called_within_step", "_is_initial", "use_beta1"]
    later += ["_scale_fn_custom", "_anneal_func_type", "default_min_lr"]
    state = {key: value for key, value in state.items() if key not in later}
    if "milestones" in state:
        state["milestones"] = [
            at for at, times in state["milestones"].items() for _ in range(times)
        ]
    if "_schedule_phases" in state:
        up, end = (phase["end_step"] for phase in state.pop("_schedule_phases"))
        state |= {"step_size_up": up, "step_size_down": end - up, "anneal_func": object()}
    return state | {"verbose": False}


@pytest.mark.parametrize(
    "name",
    ["Step", "MultiStep", "Exponential", "Cosine", "WarmRestarts", "Cyclic", "OneCycle Adam"],
)
def test_an_early_state_resumes(name):
    theirs, training = torchs(f"schedule {name}"), skip_steps(Scheduled(name))
    training.scheduler.load_state_dict(early(theirs["saved"]))
    close(training.run(50, 100), theirs["settings"][50:], rtol=1e-9)


def test_a_state_from_before_the_first_epoch_does_not_decay_early():
    scheduler = lr_scheduler.ExponentialLR(sgd(), 0.5)
    scheduler.load_state_dict({"gamma": 0.5, "base_lrs": [1.0], "last_epoch": -1})
    scheduler.step()
    assert scheduler.get_last_lr() == [1]


def test_a_schedule_that_starts_over_on_a_resumed_optimizer_says_so():
    first = lr_scheduler.ExponentialLR(sgd(), 0.5)
    first.step()
    optimizer = sgd()
    optimizer.load_state_dict(first.optimizer.state_dict())
    with pytest.warns(UserWarning, match="starts from the beginning"):
        lr_scheduler.ExponentialLR(optimizer, 0.5).step()
    optimizer.load_state_dict(first.optimizer.state_dict())
    lr_scheduler.ExponentialLR(optimizer, 0.5, last_epoch=0).step()
    assert optimizer.param_groups[0]["lr"] == 0.25


@pytest.mark.parametrize(
    ("saved", "loaded"), [("Step", "Exponential"), ("Cosine", "Step"), ("Sequential", "Chained")]
)
def test_the_state_of_another_scheduler_is_refused(saved, loaded):
    scheduler = Scheduled(loaded).scheduler
    before = scheduler.state_dict()
    for state in torchs(f"schedule {saved}")["saved"], {}:
        with pytest.raises(ValueError, match="another scheduler"):
            scheduler.load_state_dict(state)
    assert scheduler.state_dict() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_schedules_its_own_optimizer(duplicate):
    original = Scheduled("Sequential").scheduler
    copied = duplicate(original)
    copied.step()
    rates = [x.optimizer.param_groups[0]["lr"] for x in (original, copied)]
    assert rates == pytest.approx([0.01, 0.019])


def test_a_compiled_function_sees_the_epoch_or_raises():
    scheduler = lr_scheduler.ExponentialLR(sgd(), 0.5)
    epoch = nn.jit(lambda: jnp.asarray(scheduler.last_epoch))
    assert epoch() == 0
    scheduler.step()
    assert epoch() == 1
    for method in scheduler.step, scheduler.get_last_lr:
        with pytest.raises(RuntimeError, match="after the compiled step"):
            nn.jit(lambda method=method: method())()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (1, [0.5])


def test_a_rate_that_the_user_sets_is_carried_on():
    scheduler = lr_scheduler.ExponentialLR(sgd(), 0.5)
    scheduler.optimizer.param_groups[0]["lr"] = 8
    scheduler.step()
    with pytest.warns(UserWarning, match="get_last_lr"):
        assert scheduler.get_lr() == [2]
    assert scheduler.get_last_lr() == [4]


def with_an_added_group():
    scheduler = lr_scheduler.LambdaLR(sgd(), lambda _: 1)
    scheduler.optimizer.add_param_group({"params": nn.Linear(1, 1)})
    scheduler.step()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda s: s.StepLR(nn.Optimizer(nn.Linear(1, 1), optax.sgd(1)), 1), TypeError, "nn.optim"),
        (lambda s: s.StepLR(sgd(lr=optax.constant_schedule(1)), 1), ValueError, "one of the two"),
        (lambda s: s.StepLR(sgd(), 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda s: s.LambdaLR(sgd(), [abs, abs]), ValueError, "1 groups, but got 2"),
        (lambda s: s.LinearLR(sgd(), 0), ValueError, "start_factor"),
        (lambda s: s.OneCycleLR(sgd(), 1, epochs=3), ValueError, "steps_per_epoch"),
        (lambda s: s.OneCycleLR(sgd(), 1, 10).step(11), ValueError, "total_steps is 10"),
        (
            lambda s: s.CyclicLR(nn.optim.Adagrad(nn.Linear(1, 1)), 0, 1),
            ValueError,
            "cycle_momentum",
        ),
        (
            lambda s: s.SequentialLR(sgd(), [s.StepLR(sgd(), 1)], []),
            ValueError,
            "another optimizer",
        ),
        (lambda s: s.ChainedScheduler([s.ReduceLROnPlateau(sgd())]), ValueError, "no metric"),
        (lambda s: with_an_added_group(), ValueError, "add_param_group"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action(lr_scheduler)


class WarmUp(lr_scheduler.LRScheduler):
    """Hands over to another scheduler after the first epoch, as published wrappers do."""

    def __init__(self, optimizer):
        self.after = lr_scheduler.ExponentialLR(optimizer, 0.5)
        super().__init__(optimizer)

    def get_lr(self):
        if self.last_epoch < 2:
            return (rate / (2 - self.last_epoch) for rate in self.base_lrs)
        self.after.step()
        return self.after.get_last_lr()


@pytest.mark.parametrize("as_in_torch", [False, True])
def test_a_scheduler_inside_a_users_own_resumes(as_in_torch, tmp_path):
    first, second = WarmUp(sgd()), WarmUp(sgd())
    first.step()
    first.step()
    nn.save(first.state_dict(), tmp_path / "state")
    saved = nn.load(tmp_path / "state") | ({"after": first.after} if as_in_torch else {})
    second.load_state_dict(saved)
    second.step()
    assert (second.optimizer.param_groups[0]["lr"], second.after.last_epoch) == (0.25, 2)
    assert first.optimizer.param_groups[0]["lr"] == 0.5


def nested(optimizer, **settings):
    def chained():
        parts = [
            lr_scheduler.ConstantLR(optimizer, 0.5, 1),
            lr_scheduler.StepLR(optimizer, 2, 0.25),
        ]
        return lr_scheduler.ChainedScheduler(parts)

    inner = [lr_scheduler.ConstantLR(optimizer, 0.125), chained()]
    parts = [chained(), lr_scheduler.SequentialLR(optimizer, inner, [1])]
    return lr_scheduler.SequentialLR(optimizer, parts, np.array([3]), **settings)


@pytest.mark.filterwarnings("error")
def test_nested_schedulers_start_in_their_turn_and_resume():
    scheduler, rates = nested(sgd()), []
    for _ in range(7):
        rates += scheduler.get_last_lr()
        scheduler.step()
        optimizer, saved = sgd(), scheduler.state_dict()
        optimizer.load_state_dict(scheduler.optimizer.state_dict())
        scheduler = nested(optimizer)
        scheduler.load_state_dict(saved)
    assert rates == [0.5, 1, 0.25, 0.125, 0.5, 1, 0.25]
    optimizer.load_state_dict(optimizer.state_dict())
    with pytest.warns(UserWarning, match="starts from the beginning"):
        nested(optimizer, last_epoch=6).step()


def test_loading_a_scheduler_leaves_a_setting_that_the_user_has_assigned():
    first, optimizer = lr_scheduler.MultiStepLR(sgd(), jnp.array([0, 1]), 0.5), sgd()
    first.step()
    optimizer.load_state_dict(first.optimizer.state_dict())
    second, (group,) = lr_scheduler.MultiStepLR(optimizer, [0]), optimizer.param_groups
    group["weight_decay"] = 0.5
    second.load_state_dict(first.state_dict())
    assert (group["lr"], group["weight_decay"]) == (0.25, 0.5)
