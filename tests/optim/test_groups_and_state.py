import copy
import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import nnfront as nn
from nnfront.optim import SGD, Adam, AdamW, RMSprop
from tests.helpers import make_mesh, near_trees

from .training import UNFREEZE_AT, Training


def ones(dtype=np.float32):
    parameter = nn.Parameter(np.ones(2, dtype))
    parameter.grad = np.ones(2, dtype)
    return parameter


@pytest.fixture
def compiles():
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("optimizer", "settings", "expected"),
    [
        (SGD, {"momentum": 0.5, "dampening": 0.5}, 0.8),
        (SGD, {"momentum": 0.5, "nesterov": True}, 0.675),
        (Adam, {}, 0.8),
        (AdamW, {"weight_decay": 1}, 0.62),
        (RMSprop, {"alpha": 0.75}, 0.8 - 0.1 / 0.4375**0.5),
    ],
)
def test_two_steps_worked_by_hand(optimizer, settings, expected):
    weight = ones()
    optimizer = optimizer([weight], lr=0.1, **settings)
    optimizer.step()
    optimizer.step()
    np.testing.assert_allclose(weight, expected, rtol=3e-7)


@pytest.mark.parametrize("transform", [lambda step: step, nn.jit], ids=["eager", "compiled"])
def test_a_closure_sets_the_gradients_and_the_state_can_be_edited(transform):
    weight = nn.Parameter(np.ones(2, np.float32))
    optimizer = SGD({"all": {"params": [weight]}}.values(), lr=0.25, momentum=0.5)
    assert optimizer.state == {}
    assert optimizer.state[weight].get("momentum_buffer") is None

    @transform
    def step():
        optimizer.zero_grad()
        loss = optimizer.step(lambda: nn.backward(lambda: weight.sum()))
        optimizer.state[weight]["momentum_buffer"].mul_(4)
        return loss

    assert [step(), step()] == [2, 1.5]
    assert optimizer.state[weight]["momentum_buffer"].tolist() == [12, 12]
    taken = optimizer.state.pop(weight)
    assert weight not in optimizer.state
    optimizer.state[weight] = taken
    assert optimizer.state_dict()["state"][0]["momentum_buffer"].tolist() == [12, 12]
    optimizer.state = {}
    step()
    assert weight.tolist() == [-0.25, -0.25]


def test_a_group_comes_in_any_ordered_container():
    optimizer = SGD([{"params": nn.ParameterList()}, {"params": {"a": ones()}.values()}])
    assert [len(group["params"]) for group in optimizer.param_groups] == [0, 1]


def test_neither_the_first_step_nor_a_new_rate_nor_loading_compiles_again(compiles):
    training = Training("Adam", {}, transform=nn.jit).run(0, 1)
    assert compiles
    compiles.clear()
    training.traces.clear()
    training.run(1, 3)
    assert compiles == []
    training.optimizer.load_state_dict(training.optimizer.state_dict())
    training.run(3, 5)
    assert not training.traces


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_state_is_placed_like_its_parameter(axis_type, compiles):
    mesh = make_mesh((2,), ("model",), (axis_type,))
    sharding = NamedSharding(mesh, PartitionSpec("model"))
    weight = nn.Parameter(jax.device_put(np.ones(2, np.float32), sharding))
    optimizer = Adam([weight], lr=0.1)

    @nn.jit
    def step():
        weight.grad = weight.detach()
        optimizer.step()
        optimizer.zero_grad()

    step()
    compiles.clear()
    optimizer.param_groups[0]["lr"] = 0.0
    step()
    assert compiles == []
    assert optimizer.state_dict()["state"][0]["exp_avg"].sharding == sharding
    np.testing.assert_allclose(weight, 0.9)


@pytest.mark.parametrize("rate", [0.1, 1 / 3, 3e-4 * 0.99**57, 1e-15, 0])
def test_a_rate_reads_back_as_it_was_set(rate):
    group = SGD([ones()], lr=rate).param_groups[0]
    assert type(group["lr"]) is float
    assert group["lr"] == rate


def test_the_rate_can_be_read_and_set_in_a_compiled_function():
    weight = ones()
    optimizer = SGD([weight], lr=1.0)

    @nn.jit
    def step(factor):
        optimizer.param_groups[0]["lr"] *= factor
        optimizer.step()
        return optimizer.param_groups[0]["lr"]

    assert step(np.float32(0.5)) == 0.5
    optimizer.param_groups[0]["lr"] = 4.0
    assert step(np.float32(0.5)) == optimizer.param_groups[0]["lr"] == 2.0
    np.testing.assert_array_equal(weight, -1.5)


def test_a_schedule_keeps_its_place_through_saving():
    schedule = optax.linear_schedule(1.0, 0.0, 4)
    first, weight = SGD([ones()], lr=schedule), ones()
    first.step()
    saved = first.state_dict()
    assert saved["param_groups"][0]["lr"] == 0.75
    second = SGD([weight], lr=schedule)
    second.load_state_dict(saved)
    second.step()
    second.step()
    np.testing.assert_array_equal(weight, 1 - 0.75 - 0.5)


def test_a_schedules_rate_can_be_logged_and_is_not_replaced_by_mistake():
    optimizer = SGD([ones()], lr=optax.linear_schedule(1.0, 0.0, 4))
    (group,) = optimizer.param_groups
    optimizer.step()
    assert (f"{group['lr']:.2f}", json.dumps(group["lr"]), group["lr"](2)) == ("0.75", "0.75", 0.5)
    assert nn.jit(lambda: group["lr"])() == 0.75
    with pytest.raises(TypeError, match="would replace"):
        group["lr"] *= 0.5
    with pytest.raises(TypeError, match="would replace"):
        group["lr"] -= 0.5
    group["lr"] = group["lr"]
    optimizer.step()
    assert group["lr"] == 0.5


@pytest.mark.parametrize("name", ["momentum", "weight_decay"])
def test_a_setting_that_keeps_changing_becomes_an_input(name):
    def run(transform):
        training = Training("SGD", {"lr": 0.1, "momentum": 0.5}, transform=transform)
        for index, value in enumerate([0.3, 0.6, 0.7, 0.8, 0, 0.9]):
            training.optimizer.param_groups[0][name] = value
            assert training.run(index, index + 1).optimizer.param_groups[0][name] == value
        return training

    compiled = run(nn.jit)
    assert len(compiled.traces) == 3
    near_trees(compiled.values(), run(lambda step: step).values())


def test_a_parameter_that_is_listed_twice_is_refused():
    weight = ones()
    with pytest.raises(ValueError, match="duplicate parameters"):
        SGD([weight, weight], lr=0.25)
    SGD(list(dict.fromkeys([weight, weight])), lr=0.25).step()
    assert weight.tolist() == [0.75, 0.75]


def test_a_schedule_does_not_restart_from_a_state_without_a_count():
    schedule, weight = optax.linear_schedule(1.0, 0.0, 4), ones()
    first, second = SGD([ones()], momentum=0.5), SGD([weight], lr=schedule)
    SGD([ones()], lr=schedule).load_state_dict(first.state_dict())  # plainly at step 0
    first.step()
    saved, before = first.state_dict(), second.state_dict()
    with pytest.raises(ValueError, match=r"restart from 0.*schedule_step"):
        second.load_state_dict(saved)
    assert second.state_dict() == before
    saved["param_groups"][0]["schedule_step"] = 2
    second.load_state_dict(saved)
    second.step()
    np.testing.assert_array_equal(weight, 1 - 0.5 * 1.5)


@pytest.mark.parametrize("compile", [lambda f: f, nn.jit])
def test_nor_does_a_schedule_that_is_assigned_after_loading(compile):
    weight = ones()
    optimizer, saved = SGD([weight]), SGD([ones()]).state_dict()
    optimizer.load_state_dict(saved)
    optimizer.param_groups[0]["lr"] = optax.linear_schedule(1.0, 0.0, 4)
    step = compile(optimizer.step)
    with pytest.raises(RuntimeError, match="restart from 0"):
        step()
    assert "schedule_step" not in optimizer.state_dict()["param_groups"][0]
    saved["param_groups"][0]["schedule_step"] = 3
    optimizer.load_state_dict(saved)
    step()
    np.testing.assert_array_equal(weight, 0.75)


def test_a_group_refuses_an_iterator_that_another_used_up():
    def groups(first, second):
        weights, biases = (p for p in first if p.ndim > 1), (p for p in second if p.ndim == 1)
        return [{"params": weights}, {"params": biases}]

    layer = nn.Linear(2, 2, bias=False)
    SGD(groups(layer.parameters(), layer.parameters()))
    shared = layer.parameters()
    with pytest.raises(ValueError, match="used up"):
        SGD(groups(shared, shared))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_its_own_parameters(duplicate):
    weight = ones()
    optimizer = SGD([weight], lr=0.25, momentum=1)
    optimizer.step()
    other, copied = duplicate((weight, optimizer))
    other.grad = weight.grad
    copied.step()
    np.testing.assert_array_equal([weight, other], [[0.75] * 2, [0.25] * 2])


def test_resuming_is_exact():
    first = Training("Adam", {}).run(0, UNFREEZE_AT - 2)
    second = Training("Adam", {}).continue_from(first.values(), first.optimizer.state_dict())
    values = [training.run(UNFREEZE_AT - 2, 45).values() for training in (first, second)]
    chex.assert_trees_all_equal(*values)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.pop("state"), "'state' and 'param_groups'"),
        (lambda s: s["param_groups"].pop(), r"\[3\] parameters, but these have \[3, 1\]"),
        (lambda s: s["param_groups"][1].pop("betas"), "another kind of optimizer"),
        (lambda s: s["param_groups"][1].update(betas=(0.9, 2)), "betas must be"),
        (lambda s: s["param_groups"][1].update(amsgrad=True), "max_exp_avg_sq"),
        (lambda s: s["state"][3].update(exp_avg=np.zeros(5)), r"shape \(5,\)"),
        (lambda s: s["state"][3].update(step=1.5), "whole number"),
        (lambda s: s["state"].update({9: {}}), "none of its groups"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(damage, message):
    training = Training("Adam", {}).run(0, 1)
    saved = training.optimizer.state_dict()
    before = training.run(1, 2).optimizer.state_dict()
    damage(saved)
    with pytest.raises(ValueError, match=message):
        training.optimizer.load_state_dict(saved)
    chex.assert_trees_all_equal(training.optimizer.state_dict(), before)


def test_gradients_by_name():
    weight, bias = ones(), ones()
    optimizer = SGD([{"params": [("w", weight)]}, {"params": [("b", bias)], "lr": 2}], lr=1)
    optimizer.step({"b": np.ones(2, np.float32)})
    np.testing.assert_array_equal([weight, bias], [[1, 1], [-1, -1]])
    assert optimizer.state_dict()["param_groups"][1]["param_names"] == ["b"]


def test_a_group_may_be_empty():
    weight = ones()
    SGD([{"params": []}, {"params": iter([weight])}], lr=1).step()
    np.testing.assert_array_equal(weight, 0)


def test_a_model_may_be_cast_after_its_optimizer_is_made():
    model = nn.ParameterList([ones()])
    optimizer = Adam(model, lr=0.5)
    model.half()[0].grad = np.full(2, 1e-4)  # its square is 0 in float16
    optimizer.step()
    assert optimizer.state_dict()["state"][0]["exp_avg"].dtype == model[0].dtype == jnp.float16
    np.testing.assert_array_equal(model[0], 0.5)


def test_float64_keeps_all_digits_of_the_rate():
    with jax.enable_x64(True):
        weight = ones(np.float64)
        Adam([weight], lr=0.1, eps=0).step()
        np.testing.assert_allclose(weight, 0.9, rtol=1e-15)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda p: SGD([p], lr=-1), ValueError, "lr must be 0 or more"),
        (lambda p: SGD([p], lr="0.1"), TypeError, "lr must be a number"),
        (lambda p: SGD([p], nesterov=True), ValueError, "needs a momentum"),
        (lambda p: Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: RMSprop([p], alpha=-1), ValueError, "alpha"),
        (lambda p: Adam([p], differentiable=True), NotImplementedError, "functionalize"),
        (lambda p: Adam(iter([])), ValueError, "no parameters"),
        (lambda p: Adam([p], nn.Buffer(0.1)), TypeError, "would not follow"),
        (lambda p: Adam([p]).state[p].update(exp_avg=np.ones(3)), ValueError, "shape"),
        (lambda p: Adam([p]).state[p].update(backup=p), KeyError, "elsewhere"),
        (lambda p: Adam(p), TypeError, "list of parameters"),
        (lambda p: Adam([ones(np.complex64)]), TypeError, "real parameters"),
        (lambda p: Adam([{"params": p}, {"params": [p]}]), ValueError, "earlier group"),
        (lambda p: Adam([{"lr": 1}]), TypeError, "'params'"),
        (lambda p: Adam([p]).step(value=1), TypeError, "takes no"),
        (lambda p: Adam([nn.Parameter(np.ones(2))]).step(), RuntimeError, "no parameter has"),
        (lambda p: Adam([p]).param_groups[0].update(params=[]), TypeError, "add_param_group"),
        (lambda p: Adam([p]).param_groups[0].pop("eps"), TypeError, "cannot be deleted"),
        (lambda p: jax.jit(Adam([p]).step)(), RuntimeError, "would be lost"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action(ones())


def in_a_branch(function):
    return nn.jit(lambda: nn.cond(jnp.array(True), function, lambda: None))


@pytest.mark.parametrize("transform", [lambda step: step, nn.jit, in_a_branch])
def test_an_assignment_to_state_leaves_earlier_references(transform):
    weight = ones()
    optimizer = SGD([weight], momentum=1)
    optimizer.step()

    @transform
    def double():
        state = optimizer.state[weight]
        state["momentum_buffer"] = 2 * state["momentum_buffer"]

    for expected in 1, 2:
        old = optimizer.state[weight]["momentum_buffer"]
        double()
        assert old[0] == expected
    state = optimizer.state[weight]
    new = state["momentum_buffer"]
    state["momentum_buffer"] *= 2
    optimizer.step()
    assert new[0] == 9


def test_state_that_was_set_aside_can_be_put_back():
    weight = ones()
    optimizer = SGD([weight], momentum=1)
    optimizer.step()
    saved, everything = optimizer.state_dict(), optimizer.state
    optimizer.state = {}
    assert not optimizer.state
    optimizer.state = everything
    own = optimizer.state[weight]
    del optimizer.state[weight]
    optimizer.state[weight] = own
    optimizer.step()
    own = optimizer.state[weight]
    optimizer.load_state_dict(saved)
    assert [x["momentum_buffer"][0] for x in (own, optimizer.state[weight])] == [2, 1]


def test_state_with_a_count_of_0_is_kept():
    weight = ones()
    optimizer, resumed = Adam([weight], betas=(0.5, 0.5)), Adam([weight])
    optimizer.step()
    optimizer.state[weight]["step"] = 0
    optimizer.state[weight]["exp_avg"].zero_()
    resumed.load_state_dict(optimizer.state_dict())
    assert [x.sum() for x in resumed.state[weight].values()] == [0, 0, 1]
