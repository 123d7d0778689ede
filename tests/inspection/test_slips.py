"""PyTorch habits work, or say what to do."""

import numpy as np
import pytest

import nnfront as nn
from nnfront._module.advice import missing_name


@pytest.mark.parametrize(
    "make",
    [lambda: nn.Conv2d(3, 2, 1), lambda: nn.BatchNorm2d(3), lambda: nn.GroupNorm(1, 3)],
)
def test_a_batch_straight_from_an_image_library(make):
    with pytest.raises(ValueError, match=r"moveaxis\(x, -1, 1\)"):
        make()(np.ones((2, 4, 4, 3)))
    with pytest.raises(TypeError, match="/ 255"):
        make()(np.ones((2, 3, 4, 4), np.uint8))


def test_missing_names_and_setup():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(AttributeError, match=r"nn\.backward"):
        nn.ReLU().backward()
    with pytest.raises(AttributeError, match=r"at the top level"):
        missing_name("modules")
    with pytest.raises(TypeError, match=r"instance: ReLU\("):
        nn.Sequential(nn.ReLU)


@pytest.mark.exhaustive
def test_torchs_own_objects():
    torch = pytest.importorskip("torch")
    layer = nn.Linear(2, 2)
    assert layer(torch.ones(2, dtype=torch.float64)).dtype == np.float32
    for dtype in torch.float32, torch.bfloat16:
        for options in {"requires_grad": True}, {"device": "meta"}:
            with pytest.raises((RuntimeError, TypeError), match=r"detach\(\)\.cpu\(\)"):
                layer(torch.ones(2, dtype=dtype, **options))
    with pytest.raises(TypeError, match="torch's Linear"):
        nn.Sequential(torch.nn.Linear(2, 2))
    layer.head = torch.nn.Linear(2, 2)
    with pytest.raises(TypeError, match="head holds torch's Linear"):
        layer.state_dict()
