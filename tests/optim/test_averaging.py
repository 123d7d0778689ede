import numpy as np
import pytest

import nnfront as nn

from ..core.common import both_ways, close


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


@pytest.mark.exhaustive
def test_an_average_continues_from_torchs_state():
    torch = pytest.importorskip("torch")
    swa, model, twin = torch.optim.swa_utils, nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    theirs = swa.AveragedModel(twin, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9))
    theirs.update_parameters(twin)
    ours = nn.optim.AveragedModel(model, decay=0.9)
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    for value in [3, 5]:
        set_to(model, value)
        twin.load_state_dict({k: torch.tensor(np.array(v)) for k, v in model.state_dict().items()})
        ours.update_parameters(model)
        theirs.update_parameters(twin)
    for name, array in ours.state_dict().items():
        close(array, theirs.state_dict()[name])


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
