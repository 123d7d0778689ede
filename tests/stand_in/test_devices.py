"""A move copies exactly where it would on a GPU, with an accelerator and without one."""

import copy
import io
import pickle

import jax
import numpy as np
import pytest

import nnfront as nn
from legacy_compat.torch._core.devices import cuda_use, has_accelerator
from tests.stand_in import torch

from .tensors import calls, stored


def simulate(monkeypatch, backend):
    has_accelerator.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        has_accelerator()


@pytest.fixture(params=["cpu", "gpu"], autouse=True)
def backend(request, monkeypatch):
    simulate(monkeypatch, request.param)
    monkeypatch.setattr(cuda_use, "has_begun", True)
    yield request.param
    has_accelerator.cache_clear()


def place(tensor):
    """Told from what a move does, as without an accelerator every device reads "cpu"."""
    stays = {name: tensor.to(name) is tensor for name in ("cpu", "cuda")}
    (name,) = [name for name in stays if stays[name]]
    assert tensor.device.type == (name if has_accelerator() else "cpu")
    return name


def test_it_warns_once_if_there_is_no_accelerator(backend, monkeypatch, recwarn):
    monkeypatch.setattr(cuda_use, "has_begun", False)
    x = torch.ones(1)
    assert x.cpu() is x and not recwarn
    assert [place(x.cuda()), place(x.cuda())] == ["cuda", "cuda"]
    assert ["stays on the CPU" in str(x.message) for x in recwarn] == [True] * (backend == "cpu")


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2),
        lambda: torch.zeros(2) * 2,
        lambda: torch.zeros(3, 2)[1],
        lambda: torch.from_numpy(np.zeros(2, "float32")),
    ],
)
def test_a_write_does_not_cross_a_move(make):
    host = make()
    moved = host.cuda()
    back = moved.cpu()
    host.cpu().add_(1)
    moved.cuda().add_(10)
    assert [host.tolist(), moved.tolist(), back.tolist()] == [[1, 1], [10, 10], [0, 0]]


def test_what_is_taken_to_the_cpu_does_not_follow_training():
    start = np.zeros((1, 1), "float32")
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data = torch.from_numpy(start)
    optimizer = torch.optim.SGD(layer.parameters(), 1.0)
    layer.cuda()
    best = {name: value.cpu() for name, value in layer.state_dict().items()}
    history = layer.weight.to("cpu").detach().numpy()
    layer.weight.sum().backward()
    optimizer.step()
    assert layer.weight.item() == -1
    assert best["weight"].item() == history.item() == start.item() == 0


def test_a_gradient_goes_back_through_a_move():
    x = torch.nn.Parameter(torch.ones(2))
    moved = x.cuda()
    (3 * moved).cpu().sum().backward()
    assert not moved.is_leaf
    assert (x.grad.tolist(), place(x.grad)) == ([3, 3], "cpu")


def test_a_leaf_survives_a_device_that_the_program_has_asked_about():
    x = torch.ones(2).cuda()
    chosen = "cuda" if torch.cuda.is_available() else "cpu"
    leaves = [
        torch.ones(2, device=chosen, requires_grad=True).cuda(),
        torch.ones(2, device=x.device.type, requires_grad=True).type_as(x),
        torch.ones(2).cuda(x.get_device()).requires_grad_().cuda(),
    ]
    torch.optim.SGD(leaves, 1.0)
    leaves += [x.clone().requires_grad_().type(x.type()), x.clone().requires_grad_().to(chosen)]
    sum(leaves).sum().backward()
    assert [leaf.grad.tolist() for leaf in leaves] == [[1, 1]] * 5
    snapshot = leaves[0].cpu().data
    leaves[0].data.zero_()
    assert snapshot.tolist() == [1, 1]


def test_the_devices_of_two_tensors_differ_if_a_move_would_copy():
    host, moved = torch.zeros(1), torch.zeros(1).cuda()
    assert host.device != moved.device == (moved + 1).device
    assert moved.device == torch.device(str(moved.device))
    add = torch.compile(lambda x, device: x.to(device).add_(1), fullgraph=True)
    add(host, host.device), add(host, moved.device)
    assert host.item() == 1


def reloaded(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


UTILS = torch.nn.utils


@pytest.mark.parametrize(
    "derive",
    [
        reloaded,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        UTILS.weight_norm,
        UTILS.spectral_norm,
        lambda layer: UTILS.remove_weight_norm(UTILS.weight_norm(layer)),
        UTILS.parametrizations.weight_norm,
        UTILS.parametrizations.spectral_norm,
        UTILS.parametrizations.orthogonal,
        lambda layer: UTILS.prune.identity(layer, "weight"),
    ],
)
def test_what_is_derived_from_a_layer_on_cuda_is_copied_to_the_cpu(derive):
    state = derive(torch.nn.Linear(2, 2).cuda()).state_dict()
    kept = [x.cpu() for x in state.values()]
    for tensor in state.values():
        tensor.fill_(7)
    assert not any((x == 7).any() for x in kept)


def test_data_parallel_moves_its_inputs():
    model = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Linear(1, 1))
    x = -torch.ones(1, 1)
    for part in (model, model[0]):
        assert place(torch.nn.DataParallel(part).cuda()(x)) == "cuda"
    assert x.item() == -1


ON_CUDA = """
x + host.sum(); -x; ~x.bool(); x @ x; x.double(); x.to(torch.float64); x[[0]]; x[x > 0]; x.T; x.data
x.new(2); x.new_ones(2); torch.rand_like(x); torch.ones(2, device=x.device); host.type_as(x)
host.to(x); host.to(torch.device(x.device)); torch.cuda.FloatTensor(2); torch.tensor(x)
torch.cat([x, x]); x.max(0).indices; x.nonzero(); x.clone().resize_(9); x.clone().resize_(0)
torch.add(x, 1, out=x.new()); x.clone().copy_(host); copy.deepcopy(x); torch.nn.Parameter(x)
torch.nn.functional.relu(x); nn.ReLU()(x); torch.compile(lambda y: 2 * y, fullgraph=True)(x)
torch.compile(lambda y: y.cuda(), fullgraph=True)(host); torch.nn.Linear(1, 1, device=0).bias
"""
ON_THE_CPU = """
host + 1; x.cpu()[0]; x.to("cpu", torch.float64); x.type(torch.FloatTensor); x.type_as(host)
torch.ones_like(x, device="cpu"); torch.zeros(x.sum().long()); torch.full((2,), x.sum())
host.clone().copy_(x); host.view_as(x); torch.compile(lambda y: y.cpu(), fullgraph=True)(x)
"""


@pytest.mark.parametrize("expected", ["cuda", "cpu"])
def test_a_result_is_where_torch_has_it(expected):
    lines = ON_CUDA if expected == "cuda" else ON_THE_CPU
    names = {"torch": torch, "nn": nn, "copy": copy, "host": torch.ones(2, 2)}
    names["x"] = torch.ones(2, 2).cuda()
    found = {x: place(eval(x, names)) for x in lines.strip().replace("\n", "; ").split("; ")}
    assert found == dict.fromkeys(found, expected)
    assert (place(names["x"]), place(names["host"])) == ("cuda", "cpu")


def test_the_default_type_says_where_new_tensors_go():
    array = np.zeros(1, "float32")
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    try:
        made = [torch.zeros(1), torch.Tensor(1), torch.as_tensor(array), torch.nn.PReLU().weight]
        kept = [torch.FloatTensor(1), torch.from_numpy(array), torch.ones(1, device="cpu")]
        kept.append(torch.zeros_like(kept[0]))
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert set(map(place, made)) == {"cuda"}
    assert set(map(place, [*kept, torch.zeros(1)])) == {"cpu"}


@pytest.mark.exhaustive
def test_every_function_keeps_its_results_on_cuda():
    def build(value):
        if isinstance(value, calls.Data):
            return calls.tensor_of(torch, value.values).cuda()
        return getattr(torch, value.name) if isinstance(value, calls.Constant) else value

    # These take a tensor only as a number.
    factories = ("linspace", "logspace", "full", "arange")
    left = []
    for call, _ in stored.load()["samples"]:
        if call.data() and call.name not in factories and "cpu" not in repr(call):
            results = dict(calls.flattened(calls.result_of(torch, call.mapped(build)))).values()
            left += [call for x in results if isinstance(x, torch.Tensor) and place(x) == "cpu"]
    assert left == []


@pytest.mark.parametrize("compile", [lambda step: step, torch.compile], ids=["eager", "compiled"])
def test_all_that_belongs_to_a_model_moves_with_it(compile):
    layers = [torch.nn.LazyLinear(2), torch.nn.BatchNorm1d(2), nn.Linear(2, 1)]
    model = torch.nn.Sequential(*layers).cuda()
    x = torch.ones(3, 2).cuda()
    model(x)
    optimizer = torch.optim.Adam(model[:2].parameters())

    def step(x):
        loss = model[:2](x).sum()
        loss.backward()
        optimizer.step()
        return loss

    tensors = [compile(step)(x), *model.parameters(), *model.state_dict().values()]
    tensors += [model[0].weight.grad, optimizer.state[model[0].weight]["exp_avg"]]
    tensors += [optimizer.state_dict()["state"][0]["exp_avg"], copy.deepcopy(model)[0].weight]
    assert set(map(place, tensors)) == {"cuda"}
    model.cpu()
    assert set(map(place, [*model.state_dict().values(), model[0].weight.grad])) == {"cpu"}


def test_autograd_hands_out_tensors_on_their_device():
    seen = []

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return 2 * x

        @staticmethod
        def backward(context, grad):
            seen.extend([grad, *context.saved_tensors])
            return 2 * grad

    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2, device="cuda", requires_grad=True)
    layer.weight.register_hook(seen.append)
    layer.register_full_backward_hook(lambda _, inputs, outputs: seen.extend([*inputs, *outputs]))
    y = Double.apply(layer.cuda()(x))
    y.register_hook(seen.append)
    y.sum().backward()
    seen += [y, x.grad, *torch.autograd.grad((x * x).sum(), x)]
    assert list(map(place, seen)) == ["cuda"] * 9


@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        ("cpu", "cpu"),
        ("cuda", "cuda"),
        (lambda storage, location: storage, "cpu"),
        (lambda storage, location: storage.cuda(0), "cuda"),
    ],
)
def test_a_file_loads_where_it_is_told_to(map_location, expected):
    torch.save([torch.ones(2), torch.nn.BatchNorm1d(2)], file := io.BytesIO())
    file.seek(0)
    tensor, layer = torch.load(file, map_location)
    assert set(map(place, [tensor, *layer.state_dict().values()])) == {expected}


def test_a_tensor_from_a_file_is_copied_by_any_move(monkeypatch):
    monkeypatch.setattr(cuda_use, "has_begun", False)
    x = reloaded(torch.zeros(1))
    assert x.cpu() is x
    monkeypatch.setattr(cuda_use, "has_begun", True)
    x.cpu().add_(1), x.cuda().add_(1), x.to(x.device).add_(5)
    assert x.item() == 5
