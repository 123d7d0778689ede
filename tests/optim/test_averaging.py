import numpy as np
import pytest

import nnfront as nn
from tests.helpers import both_ways, close

from .record import torchs


def set_to(model, value):
    for cell in [*model.parameters(), *model.buffers()]:
        cell.copy_(value)


@both_ways
@pytest.mark.parametrize(
    "options, weight, variance",
    [
        ({}, 7, 12),
        ({"decay": 0.75, "use_buffers": True}, 5.0625, 5.0625),
        ({"avg_fn": lambda old, new, count: old + count * new}, 33, 12),
    ],
)
def test_averages(options, weight, variance, compile):
    model = nn.BatchNorm1d(2)
    average = nn.optim.AveragedModel(model, **options)
    update = compile(lambda: average.update_parameters(model))
    for value in [1, 8, 12]:
        set_to(model, value)
        update()
    close(average.module.weight, weight)
    close(average.module.running_var, variance)
    assert (int(average.n_averaged), int(average.module.num_batches_tracked)) == (3, 12)
    assert model.weight.requires_grad and not average.module.weight.requires_grad


def test_an_average_continues_from_torchs_state():
    model, (first, last) = nn.BatchNorm1d(2), torchs("average")
    average = nn.optim.AveragedModel(model, decay=0.9)
    average.load_state_dict(first)
    for value in [3, 5]:
        set_to(model, value)
        average.update_parameters(model)
    assert average.state_dict().keys() == last.keys()
    for name, array in average.state_dict().items():
        close(array, last[name])


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda m: nn.optim.AveragedModel(m).update_parameters(nn.Linear(2, 3)), r"\(3, 2\)"),
        (lambda m: nn.optim.AveragedModel(m).update_parameters(nn.Sequential(m)), "missing"),
        (lambda m: nn.optim.AveragedModel(m, decay=99.9), "from 0 to 1"),
        (lambda m: nn.optim.AveragedModel(m, avg_fn=max, decay=0.5), "both"),
        (lambda m: nn.optim.AveragedModel(m.parameters()), "nn.Module"),
    ],
)
def test_mistakes_are_explained(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action(nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("option", "function", "expected"),
    [
        ("avg_fn", "get_swa_avg_fn", 5),
        ("multi_avg_fn", "get_swa_multi_avg_fn", 5),
        ("avg_fn", "get_ema_avg_fn", 3.006),
        ("multi_avg_fn", "get_ema_multi_avg_fn", 3.006),
    ],
)
def test_the_functions_of_swa_utils(option, function, expected):
    swa, model = nn.optim.swa_utils, nn.ParameterList([nn.Parameter(0.0)])
    average = swa.AveragedModel(model, **{option: getattr(swa, function)()})
    update = nn.jit(average.update_parameters)
    for value in (3, 5, 7):
        model[0].fill_(value)
        update(model)
    assert float(average.module[0]) == pytest.approx(expected, rel=1e-6)


def test_update_bn_gives_the_means_over_the_batches():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout()).eval()
    model[0].running_mean.fill_(100)
    batches = [(np.float32([[0], [2]]), "labels"), np.float32([[4], [10]])]
    nn.optim.swa_utils.update_bn(batches, model)
    assert (model[0].running_mean, model[0].running_var) == (4, 10)
    assert (model[0].momentum, model.training, model[1].training) == (0.1, False, False)
