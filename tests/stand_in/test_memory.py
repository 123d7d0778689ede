"""What shares memory in torch does so here, and nothing else does: with NumPy and in files."""

import copy
import functools
import gc
import io

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import legacy_compat
import nnfront as nn
from nnfront._state.slot import followers
from tests.stand_in import torch


def descend(parameter, compile=lambda step: step):
    """Takes 1 off every element."""
    optimizer = torch.optim.SGD([parameter], 1.0)

    def step():
        optimizer.zero_grad()
        parameter.sum().backward()
        optimizer.step()

    return compile(step)


@pytest.mark.parametrize("compile", [lambda step: step, torch.compile(fullgraph=True)])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T, lambda x: x[1, ::2]])
def test_numpy_follows_the_parameter_that_was_made_from_it(compile, part):
    array, expected = np.zeros((2, 3), "float32"), np.zeros((2, 3))
    step = descend(torch.nn.Parameter(torch.from_numpy(part(array))), compile)
    for _ in range(3):
        step()
        part(expected)[...] -= 1
        assert array.tolist() == expected.tolist()


def test_numpy_follows_a_parameter_for_each_of_its_columns():
    array = np.zeros((2, 2), "float32")
    for parameter in [torch.nn.Parameter(torch.from_numpy(x)) for x in array.T]:
        descend(parameter)()
    assert array.tolist() == [[-1, -1], [-1, -1]]


@pytest.mark.parametrize("compile", [lambda step: step, torch.compile(fullgraph=True)])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T, lambda x: x[1]])
def test_a_write_that_another_parameter_would_miss_raises(compile, part):
    array = np.zeros((2, 3), "float32")
    first, second = (torch.nn.Parameter(torch.from_numpy(x)) for x in (array, part(array)))
    del array
    model = torch.nn.ParameterList([first])
    load = functools.partial(model.load_state_dict, {"0": torch.ones(2, 3)})
    for write in (descend(first, compile), second.data[0].zero_, load):
        with pytest.raises(RuntimeError, match="same NumPy memory"):
            write()
    assert not first.any()


def test_a_model_can_start_from_the_array_of_one_that_was_dropped():
    array = np.zeros(2, "float32")
    for _ in range(2):
        parameter = torch.nn.Parameter(torch.from_numpy(array))
        parameter.in_a_cycle = parameter
        descend(parameter)()
    assert array.tolist() == [-2, -2]


def test_memory_that_was_read_only_is_never_written():
    stored = bytes(8)
    descend(torch.nn.Parameter(torch.from_numpy(np.frombuffer(stored, "float32"))))()
    assert not any(stored)


def test_a_write_to_numpy_that_a_parameter_would_miss_raises():
    array, tensor = np.zeros((2, 2), "float32"), torch.zeros(2)
    taken = tensor.numpy()
    kept = [torch.nn.Parameter(torch.from_numpy(array.T)), torch.nn.Parameter(tensor)]
    for memory in (array, taken):
        with pytest.raises(ValueError, match="read-only"):
            memory[0] = 1
    descend(kept[1])()
    assert taken.tolist() == [-1, -1]


def test_numpy_of_a_parameter_follows_every_kind_of_write():
    layer = torch.nn.Linear(2, 2, bias=False)
    whole, column = layer.weight.detach().numpy(), layer.weight.data[:, 1].numpy()
    snapshot = whole.copy()
    optimizer = nn.Optimizer(layer, optax.sgd(1.0))

    @nn.jit
    def native_step():
        nn.backward(lambda: layer(jnp.ones(2)).sum())
        optimizer.step()

    for write in (
        lambda: layer.weight.data.mul_(2),
        lambda: layer.weight.data[0].zero_(),
        lambda: layer.load_state_dict({"weight": torch.eye(2)}),
        descend(layer.weight),
        native_step,
    ):
        write()
        assert whole.tolist() == layer.weight.tolist() != snapshot.tolist()
        assert column.tolist() == whole[:, 1].tolist()
        snapshot = whole.copy()
    assert np.shares_memory(whole, layer.weight.detach().numpy())
    layer.double().weight.data.zero_()  # New memory, as in torch.
    assert whole.tolist() == snapshot.tolist()


def test_numpy_follows_running_statistics():
    norm = torch.nn.BatchNorm1d(1, momentum=1.0)
    mean = norm.running_mean.numpy()
    norm(torch.tensor([[1.0], [3.0]]))
    assert mean.tolist() == [2]


def test_an_array_that_is_dropped_is_no_longer_kept_up():
    parameter = torch.nn.Parameter(torch.from_numpy(np.zeros(2, "float32")))
    parameter.detach().numpy().sum()
    gc.collect()
    descend(parameter)()
    assert parameter._slot not in followers


def test_a_compiled_write_reaches_numpy():
    array = np.zeros(2, "float32")
    total = torch.from_numpy(array)
    torch.compile(lambda: total.add_(1), fullgraph=True)()
    total[0] = 5
    total.mul_(2)
    assert array.tolist() == total.tolist() == [10, 2]


def test_a_compiled_function_leaves_its_batch_free_to_refill():
    data, double = np.ones((2, 2), "float32"), torch.compile(lambda x: 2 * x, fullgraph=True)
    for fill in (1, 2):
        data[...] = fill
        assert double(torch.from_numpy(data[0])).tolist() == [2 * fill] * 2
        assert double(torch.from_numpy(data)).sum().item() == 8 * fill


def test_what_was_taken_from_a_gradient_keeps_its_values_when_that_is_replaced():
    def with_new_data(p):
        p.grad.data = torch.full((2,), 5.0)

    def with_a_view(p):
        p.grad = torch.full((4,), 5.0)[2:]

    def afresh(p):
        p.grad = None
        (5 * p).sum().backward()

    for replace in (
        with_new_data,
        torch.compile(with_new_data, fullgraph=True),
        with_a_view,
        afresh,
    ):
        p = torch.nn.Parameter(torch.zeros(2))
        p.sum().backward()
        array, data, first = p.grad.numpy(), p.grad.data, p.grad[0]
        replace(p)
        data.add_(1)
        assert p.grad.tolist() == [5, 5]
        assert array.tolist() == data.tolist() == [first.item()] * 2 == [2, 2]


@pytest.mark.parametrize("compile", [lambda step: step, torch.compile(fullgraph=True)])
@pytest.mark.parametrize("take", [lambda x: x.data, lambda x: x.numpy()])
@pytest.mark.parametrize("name", ["grad", "data"])
def test_what_was_taken_from_a_gradient_has_its_last_write(compile, take, name):
    p = torch.nn.Parameter(torch.zeros(1))
    p.sum().backward()

    def step():
        p.grad.add_(10)
        setattr(p if name == "grad" else p.grad, name, 2 * p.grad)

    taken = take(p.grad)
    compile(step)()
    assert (taken.item(), p.grad.item()) == (11, 22)


def test_the_data_that_a_gradient_was_given_outlives_it():
    p, data = torch.nn.Parameter(torch.zeros(1)), torch.ones(1)
    p.sum().backward()
    p.grad.data = data
    p.grad.mul_(2)
    p.grad = None
    assert data.item() == 2


TAKEN = [lambda x: x, lambda x: x.detach(), lambda x: x[:1], lambda x: x.numpy()]


@pytest.mark.parametrize("take", TAKEN)
@pytest.mark.parametrize(("set_to_none", "expected"), [(True, [1, 2, 3]), (False, [3, 3, 3])])
def test_a_history_of_compiled_gradients(take, set_to_none, expected):
    p, history = torch.nn.Parameter(torch.zeros(1)), []
    optimizer = torch.optim.SGD([p], 0.1)

    @torch.compile(fullgraph=True)
    def step(x):
        optimizer.zero_grad(set_to_none)
        (p * x).sum().backward()

    for x in (1.0, 2.0, 3.0):
        step(torch.tensor(x))
        history.append(take(p.grad))
    assert [x.item() for x in history] == expected


@pytest.mark.parametrize("take", TAKEN)
def test_a_history_of_a_buffer_that_a_compiled_function_assigns(take):
    module, history = torch.nn.Module(), []
    module.register_buffer("count", torch.zeros(1))

    @torch.compile(fullgraph=True)
    def step():
        module.count = module.count + 1

    for _ in range(3):
        step()
        history.append(take(module.count))
    assert [x.item() for x in history] == [1, 2, 3]


@pytest.mark.parametrize(
    "give",
    [
        lambda layer, x: torch.nn.utils.vector_to_parameters(x, layer.parameters()),
        lambda layer, x: layer.load_state_dict({"weight": x.view(1, 1)}, assign=True),
    ],
)
def test_a_parameter_takes_the_memory_that_it_is_assigned(give):
    layer, source = torch.nn.Linear(1, 1, bias=False), torch.ones(1)
    earlier = layer.weight.data.zero_()
    array = earlier.numpy()
    give(layer, source)
    source.add_(1)
    layer.weight.data.add_(1)
    assert layer.weight.item() == source.item() == 3
    assert earlier.item() == array.item() == 0


def test_deep_copies_share_as_their_originals_do():
    x = torch.zeros(2, 2)
    whole, row, alias = copy.deepcopy([x, x[0], x.detach()])
    whole.add_(1)
    assert (row.tolist(), alias.sum().item(), x.sum().item()) == ([1, 1], 4, 0)


def test_asarray_shares_memory_and_array_copies():
    x = torch.ones(2) * 2
    shared, copied = np.asarray(x), np.array(x)
    x.add_(1)
    shared[0] = copied[1] = 0
    assert (x.tolist(), shared.tolist(), copied.tolist()) == ([0, 3], [0, 3], [2, 0])


def test_a_kept_optimizer_state_counts_on_with_its_moments_until_another_is_loaded():
    p = torch.nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.Adam([p], betas=(0.5, 0.5))
    p.sum().backward()
    optimizer.step()
    kept, first = optimizer.state_dict()["state"][0], copy.deepcopy(optimizer.state_dict())
    for _ in range(2):
        optimizer.step()
    optimizer.load_state_dict(first)
    optimizer.step()
    assert (kept["step"].item(), kept["exp_avg"].item()) == (3, 0.875)
    assert kept["step"].dtype == torch.float32
    assert (first["state"][0]["step"].item(), optimizer.state[p]["step"].item()) == (1, 2)


def through_a_file(value, save=torch.save, load=torch.load):
    save(value, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def real_load(file):
    return pytest.importorskip("torch").load(file, weights_only=False)


@pytest.mark.parametrize("load", [torch.load, real_load])
def test_a_file_keeps_views_together_and_copies_apart(load):
    x = torch.arange(6.0).view(2, 3) * 1
    saved = [x, x.detach(), x[1], x.t()[::2], x[0, 2].expand(2), x.clone(), copy.deepcopy(x)]
    loaded = through_a_file(saved, load=load)
    assert [y.tolist() for y in loaded] == [y.tolist() for y in saved]
    for tensors in (saved, loaded):
        tensors[0].add_(1)
        tensors[2][0] = 9
    assert [y.tolist() for y in loaded] == [y.tolist() for y in saved]


@pytest.mark.parametrize("load", [torch.load, real_load])
def test_a_file_keeps_a_tensors_attributes(load):
    layer, scale = torch.nn.Linear(1, 1), torch.ones(1)
    scale.tag, layer.weight.scale = "a", scale
    layer, scale = through_a_file([layer, scale], load=load)
    assert layer.weight.scale is scale
    assert scale.tag == "a"


def test_a_file_cannot_replace_what_a_tensor_has_of_its_own(monkeypatch):
    names = dict.fromkeys(["_slot", "_view", "_store", "sum", "tag"], 1)
    monkeypatch.setattr(torch.serialization._Saver, "attributes_of", lambda self, x: names)
    loaded = through_a_file(torch.nn.Parameter(torch.ones(2)))
    assert (loaded.tag, loaded.sum().item(), callable(loaded._store)) == (1, 2, True)


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_comes_back_with_its_parameters_and_its_state_dict(order):
    layer = torch.nn.Linear(1, 1)
    saved = [layer, list(layer.parameters()), layer.state_dict()]
    layer, parameters, state = through_a_file(saved[::order])[::order]
    layer.weight.data.fill_(3)
    assert layer.weight is parameters[0]
    assert state["weight"].item() == 3


def test_views_of_complex_numbers_are_saved_as_they_read():
    z = torch.tensor([1 + 2j, 3 - 4j]) * 1
    saved = [z.conj(), z.imag, z[1:], torch.view_as_complex(torch.ones(3, 2))]
    assert [y.tolist() for y in through_a_file(saved)] == [y.tolist() for y in saved]


@pytest.mark.parametrize(
    ("library", "save", "load"),
    [(torch.nn, torch.save, torch.load), (nn, legacy_compat.save, legacy_compat.load)],
)
def test_a_copy_of_a_layer_is_not_saved_as_a_tie(library, save, load):
    layer, tied = library.Linear(2, 2), library.Linear(2, 2)
    tied.weight = layer.weight
    model = library.Sequential(layer, tied, copy.deepcopy(layer))
    loaded = through_a_file(model, save, load)
    assert loaded[0].weight is loaded[1].weight is not loaded[2].weight
    state = through_a_file(model.state_dict(), save, legacy_compat.load)
    assert np.shares_memory(state["0.weight"], state["1.weight"])
    assert not np.shares_memory(state["0.weight"], state["2.weight"])


@pytest.mark.parametrize("name", ["Adam", "NAdam", "ASGD", "Adagrad", "Adadelta", "Rprop"])
def test_no_two_entries_of_an_optimizers_state_share_memory_in_a_file(name):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    optimizer = getattr(nn.optim, name)(model.parameters())
    nn.backward(lambda: model(jnp.ones(2)).sum())
    optimizer.step()
    zeros = jnp.zeros(2)
    saved, *twice = through_a_file(
        [optimizer.state_dict(), zeros, zeros], legacy_compat.save, legacy_compat.load
    )
    arrays = [x for entry in saved["state"].values() for x in entry.values()] + twice
    assert len({x.__array_interface__["data"][0] for x in arrays}) == len(arrays) > 6
