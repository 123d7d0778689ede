"""PyTorch habits work, or say what to do."""

import numpy as np
import pytest

import nnfront as nn
from nnfront._slips import missing_name

from .test_summary import Apply


@pytest.mark.parametrize("use", [lambda m: list(m.parameters()), nn.Module.state_dict])
@pytest.mark.parametrize(
    "make, remedy",
    [
        (lambda: [nn.ReLU(), nn.PReLU()], "nn.ModuleList"),
        (lambda: ([nn.Dropout()],), "nn.ModuleList"),
        (lambda: {"a": nn.PReLU()}, "nn.ModuleDict"),
        (lambda: (nn.Parameter(np.ones(1)),), "nn.ParameterList"),
        (lambda: [nn.Buffer(np.ones(1))], "register_buffer"),
    ],
)
def test_state_in_a_plain_container_warns_once(use, make, remedy):
    model = nn.Sequential(nn.Module())
    model[0].parts = make()
    with pytest.warns(UserWarning, match=rf"Sequential\.0\.parts keeps .*{remedy}"):
        use(model)
    use(model)


def test_harmless_lists_are_quiet_until_a_stray_is_appended():
    model = nn.Sequential(nn.PReLU(), nn.PReLU())
    model[1].parts = [model[0], model[0].weight, nn.ReLU(), nn.Sequential(model[0])]
    model[0].parent = [model]
    assert len(list(model.parameters())) == 2 and len(model[0].state_dict()) == 1
    model[1].parts.append(nn.PReLU())
    with pytest.warns(UserWarning, match="will not be trained"):
        nn.optim.SGD(model.parameters(), lr=0.1)


@pytest.mark.parametrize(
    "make",
    [lambda: nn.Conv2d(3, 2, 1), lambda: nn.BatchNorm2d(3), lambda: nn.GroupNorm(1, 3)],
)
def test_a_batch_straight_from_an_image_library(make):
    with pytest.raises(ValueError, match=r"moveaxis\(x, -1, 1\)"):
        make()(np.ones((2, 4, 4, 3)))
    with pytest.raises(TypeError, match="/ 255"):
        make()(np.ones((2, 3, 4, 4), np.uint8))


def test_size_called_in_a_forward():
    with pytest.raises(TypeError, match=r"x\.shape\[0\]"):
        Apply(lambda x: x.size(0))(np.ones(2))


def test_missing_names_and_setup():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(AttributeError, match=r"nn\.jit"):
        nn.ReLU().compile()
    with pytest.raises(AttributeError, match=r"Use nn\.Linear"):
        missing_name("LazyLinear")
    with pytest.raises(TypeError, match=r"instance: ReLU\("):
        nn.Sequential(nn.ReLU)


@pytest.mark.exhaustive
def test_torchs_own_objects():
    torch = pytest.importorskip("torch")
    layer = nn.Linear(2, 2)
    assert layer(torch.ones(2, dtype=torch.float64)).dtype == np.float32
    for tensor in torch.ones(2, requires_grad=True), torch.ones(2, dtype=torch.bfloat16):
        with pytest.raises((RuntimeError, TypeError), match=r"detach\(\)\.cpu\(\)"):
            layer(tensor)
    with pytest.raises(TypeError, match="torch's Linear"):
        nn.Sequential(torch.nn.Linear(2, 2))
    layer.head = torch.nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="head holds torch's Linear"):
        layer.state_dict()


@pytest.mark.parametrize("wrap", [nn.jit, nn.autocast()], ids=["jit", "autocast"])
def test_a_layer_inside_a_function_warns(wrap):
    model = nn.Module()
    model.head = wrap(nn.Linear(2, 2))
    with pytest.warns(UserWarning, match="Module.head is a function around a Linear"):
        assert list(model.parameters()) == []
