"""Optimizers that users write in torch's manner, and the hooks of all optimizers."""

import collections
import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces, X, both_ways, close, mlp, near_trees, total


class OwnAdam(nn.optim.Optimizer):
    def __init__(self, params, lr=0.01, betas=(0.9, 0.99)):
        super().__init__(params, {"lr": lr, "betas": betas})

    @nn.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            first, second = group["betas"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p]
                if len(state) == 0:
                    state["step"] = jnp.zeros(())
                    state["exp_avg"], state["exp_avg_sq"] = jnp.zeros_like(p), jnp.zeros_like(p)
                state["step"] += 1
                state["exp_avg"] = first * state["exp_avg"] + (1 - first) * p.grad
                state["exp_avg_sq"].mul_(second).addcmul_(p.grad, p.grad, value=1 - second)
                root = jnp.sqrt(state["exp_avg_sq"] / (1 - second ** state["step"])) + 1e-8
                p.addcdiv_(
                    state["exp_avg"], root, value=-group["lr"] / (1 - first ** state["step"])
                )


def trained(model, optimizer, compile, steps, scheduler=None):
    traces = Traces()

    @compile
    def step():
        traces.note()
        nn.backward(total, model)
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(steps):
        step()
        if scheduler:
            scheduler.step()
    return len(traces)


@both_ways
def test_it_equals_the_built_in_one_under_a_scheduler_and_through_a_resume(compile, tmp_path):
    results = []
    for kind in OwnAdam, nn.optim.Adam:
        model = mlp()
        optimizer = kind(model.parameters(), betas=(0.9, 0.99))
        scheduler = nn.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 12)
        assert trained(model, optimizer, compile, 6, scheduler) <= (2 if compile is nn.jit else 6)
        nn.save(optimizer, tmp_path / "state")
        optimizer = kind(model.parameters())
        optimizer.load_state_dict(nn.load(tmp_path / "state"))
        trained(model, optimizer, compile, 2)
        results.append((dict(model.state_dict()), optimizer.state_dict()["state"]))
    near_trees(*results)


@both_ways
def test_an_assignment_leaves_earlier_references_and_a_write_reaches_them(compile):
    weight = nn.Parameter(jnp.ones(2))
    state = OwnAdam([weight]).state[weight]
    state["total"] = weight

    @compile
    def change():
        old = state["total"]
        state["total"].add_(1)
        state["total"] = old * 10
        return old.value

    assert [change()[0], change()[0], state["total"][0], weight[0]] == [2, 21, 210, 1]


def test_its_state_follows_a_move_a_copy_and_a_reset():
    model = mlp()
    optimizer = OwnAdam(model)
    trained(model, optimizer, nn.jit, 2)
    device = jax.devices("cpu")[1]
    assert optimizer.state[model.to(device)[0].bias]["exp_avg"].devices() == {device}
    for duplicate in copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)):
        other, copied = duplicate((model, optimizer))
        trained(other, copied, nn.jit, 1)
        assert (copied.state[other[0].bias]["step"], optimizer.state[model[0].bias]["step"]) == (
            3,
            2,
        )
    optimizer.state = collections.defaultdict(dict)
    trained(model, optimizer, nn.jit, 1)
    assert optimizer.state[model[0].bias]["step"] == 1


class Sharpness(nn.optim.Optimizer):
    """Hands its groups to another optimizer, as published wrappers do."""

    def __init__(self, params, **settings):
        super().__init__(params, defaults={"rho": 0.5, **settings})
        self.inner = nn.optim.SGD(self.param_groups, **settings)
        self.param_groups = self.inner.param_groups

    def step(self, closure):
        for group in self.param_groups:
            for p in group["params"]:
                self.state[p]["start"] = p.data.clone()
                p.add_(p.grad, alpha=group["rho"])
        self.zero_grad()
        closure()
        for p in self.param_groups[0]["params"]:
            p.copy_(self.state[p]["start"])
        self.inner.step()


@both_ways
def test_a_wrapper_of_another_optimizer(compile):
    weight = nn.Parameter(jnp.ones(()))
    optimizer = Sharpness([weight], lr=0.125)

    def closure():
        return nn.backward(lambda: weight**2)

    step = compile(lambda: (closure(), optimizer.step(closure), optimizer.zero_grad()))
    for _ in range(3):
        step()
    assert weight == 0.125


@pytest.mark.parametrize(
    "make", [OwnAdam, nn.optim.AdamW, lambda model: nn.Optimizer(model, optax.adam(0.1))]
)
def test_hooks_run_once_and_in_order(make):
    model, log = mlp(), []
    optimizer = make(model)
    handle = optimizer.register_step_pre_hook(
        lambda o, args, kwargs: log.append(("pre", args == (o,)))
    )
    optimizer.register_step_post_hook(lambda *_: model[0].bias.zero_())
    trained(model, optimizer, nn.jit, 3)
    assert log == [("pre", True)] * 3
    assert not model[0].bias.any()

    handle.remove()
    log.clear()
    trained(model, optimizer, nn.jit, 1)
    optimizer.register_state_dict_pre_hook(lambda o: log.append("second"))
    optimizer.register_state_dict_pre_hook(lambda o: log.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda o, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda o, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda o: log.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert log == ["first", "second", "loaded"]


def test_a_step_pre_hook_may_replace_the_arguments():
    layer = nn.Linear(4, 1)
    optimizer = nn.optim.SGD(layer)
    closure = {"closure": lambda: nn.backward(lambda: layer(X).sum() * 0 + 7)}
    optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, closure))
    assert optimizer.step() == 7


@pytest.mark.parametrize(
    "method",
    [
        "sqrt",
        "square",
        "sign",
        "exp",
        "log",
        "floor",
        "ceil",
        "tanh",
        "reciprocal",
        "round",
        "nan_to_num",
    ],
)
def test_in_place_functions_equal_numpys(method):
    values = np.float32([0.5, 1.5, 2.25])
    close(getattr(nn.Buffer(values), f"{method}_")(), getattr(np, method)(values))


def test_the_other_in_place_methods():
    cell = nn.Buffer(np.float32([0.25, 4]))
    close(cell.rsqrt_().clamp_min_(1).clamp_max_(1.5), [1.5, 1])
    close(cell.addcdiv_(cell, 2, value=nn.Buffer(-2.0)).sigmoid_(), [0.5, 0.5])


class Counting(nn.optim.Optimizer):
    def __init__(self, params, count):
        super().__init__(params, {})
        self.count = count

    def step(self):
        self.count(self.state, self.param_groups[0]["params"][0])


def in_a_held_dict(states, p):
    if p in states:
        state = states[p]
    else:
        state = states[p] = {"count": jnp.zeros(())}
    state["count"] = state["count"] + 1


def in_a_held_buffer(states, p):
    if (count := states[p].get("count")) is None:
        count = states[p]["count"] = nn.Buffer(0.0)
    count.add_(1)


def under_a_name(states, p):
    states[p]["count"] = states["all"].setdefault("count", jnp.zeros(())).add_(1)


@both_ways
@pytest.mark.parametrize("count", [in_a_held_dict, in_a_held_buffer, under_a_name])
def test_the_first_write_to_new_state_is_kept(count, compile):
    optimizer = Counting([nn.Parameter(0.0)], count)
    step = compile(optimizer.step)
    step()
    step()
    optimizer.load_state_dict(optimizer.state_dict())
    step()
    assert optimizer.state_dict()["state"][0]["count"] == 3


def test_a_compiled_scaler_skips_an_assignment_to_state():
    weight, scaler = nn.Parameter(0.0), nn.GradScaler()
    optimizer = Counting([weight], in_a_held_dict)
    optimizer.state[weight] = {"count": jnp.zeros(())}

    @nn.jit
    def step(x):
        scaler.backward(lambda: weight * x)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    for x in 1, np.inf, 1:
        old = optimizer.state[weight]["count"]
        step(np.float32(x))
    assert (old, optimizer.state[weight]["count"]) == (1, 2)


def test_loading_calls_setstate_and_gives_a_groups_arrays_back():
    class Newer(Counting):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("added", True)

    optimizer = Newer([nn.Parameter(0.0)], None)
    saved = {"params": [0], "distance": np.ones((), np.float32)}
    optimizer.load_state_dict({"state": {}, "param_groups": [saved]})
    assert optimizer.param_groups[0]["added"]
    assert isinstance(optimizer.param_groups[0]["distance"], jax.Array)


class Lookahead(nn.optim.Optimizer):
    """Like the published ones, it never calls ``__init__``."""

    def __init__(self, inner):
        self.inner, self.param_groups = inner, inner.param_groups
        self.state = collections.defaultdict(dict)

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                self.state[p]["slow"] = p.data.clone()
        self.inner.step()


def test_a_wrapper_shares_later_groups_takes_a_scaler_and_follows_a_move():
    model, scaler = nn.ParameterList(nn.Parameter(1.0) for _ in range(3)), nn.GradScaler()
    optimizer = Lookahead(nn.optim.SGD([model[0]], lr=0.25))
    optimizer.add_param_group({"params": model[1]})
    optimizer.inner.add_param_group({"params": model[2], "lr": 0.5})
    scaler.backward(lambda: sum(model))
    scaler.step(optimizer)
    optimizer.zero_grad()
    assert [(float(p), p.grad) for p in model] == [(0.75, None), (0.75, None), (0.5, None)]
    device = jax.devices("cpu")[1]
    assert optimizer.state[model.to(device)[2]]["slow"].devices() == {device}


def test_hooks_run_around_a_decorated_step_and_are_not_pickled():
    class Decorated(nn.optim.SGD):
        step = nn.no_grad()(nn.optim.SGD.step)

    weight, log = nn.Parameter(1.0), []
    weight.grad = 1.0
    for kind in Decorated, nn.optim.SGD:
        optimizer = kind([weight])
        optimizer.register_step_post_hook(lambda o, *_: log.append(type(o)))
        optimizer.step()
    assert log == [Decorated, nn.optim.SGD]
    pickle.dumps(optimizer)
