import gc
import weakref

import pytest

from tests.helpers import near
from tests.stand_in import torch

from .programs import grads, mlp, values

F = torch.nn.functional


def stepper(compile):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 2))
    optimizer, traces = torch.optim.AdamW(model.parameters(), 0.1), []

    def step(x, y):
        print("traced")
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        traces.append(loss)
        return loss

    return model, compile(step), traces


def test_a_whole_step_does_what_it_did_and_compiles_once(capsys):
    x, y, outcomes = values(torch, 5, 3), torch.tensor([0, 1, 1, 0, 1]), []
    for compile in (lambda step: step, torch.compile(fullgraph=True)):
        model, step, log = stepper(compile)
        capsys.readouterr()
        losses = [step(x + i, y).item() for i in range(4)]
        assert losses == [loss.item() for loss in log]
        outcomes.append((losses, model[3].weight.detach(), model[1].running_var))
    assert capsys.readouterr().out == "traced\n"
    for pair in zip(*outcomes, strict=True):
        near(*pair)
    with pytest.raises(RuntimeError, match="second time"):
        step(x, y).backward()
    before = model[3].weight.tolist()
    with pytest.raises(IndexError):
        step(x, y + 1)
        model[3].weight.tolist()
    assert model[3].weight.tolist() == before


def test_a_model_is_one_node_between_eager_ones():
    found = []
    for model in mlp(torch), torch.compile(mlp(torch), fullgraph=True):
        x = values(torch, 5, 3).requires_grad_()
        model(x.sin()).pow(2).sum().backward()
        found.append([x.grad, *grads(model)])
    assert model(x).grad_fn.name() == "CompiledFunctionBackward"
    assert next(iter(model.state_dict())) == "_orig_mod.0.weight"
    for pair in zip(*found, strict=True):
        near(*pair)


def test_writes_to_arguments_and_captured_tensors_arrive():
    total, x = torch.zeros(2), torch.ones(3, 2)

    @torch.compile(fullgraph=True)
    def add(row):
        row *= 2
        total.add_(row)

    for row in x:
        add(row)
        total[0] += 1
    assert x.tolist() == [[2, 2]] * 3 and total.tolist() == [9, 6]


def needs_values(x):
    return x * 2 if x.sum() > 0 else -x


def test_it_runs_eagerly_where_it_needs_values_and_says_so_once():
    compiled, x = torch.compile(needs_values), torch.ones(2)
    with pytest.warns(UserWarning, match=r"needs_values eagerly. At .*test_compile.py:\d+"):
        assert compiled(x).tolist() == [2, 2]
    assert compiled(-x).tolist() == [1, 1]
    with pytest.raises(TypeError):
        torch.compile(needs_values, fullgraph=True)(x)


def test_what_one_node_cannot_do_runs_eagerly():
    seen, x = [], torch.ones(2, requires_grad=True)

    def hooked(x):
        (y := x * 2).register_hook(seen.append)
        return y

    class Keeps(torch.nn.Module):
        def forward(self, x):
            self.penalty = (x * 3).sum()
            return x + 1

    model, cache = Keeps(), [x]
    with pytest.warns(UserWarning, match="eagerly") as caught:
        torch.compile(hooked)(x).sum().backward()
        torch.compile(model)(x)
        torch.compile(lambda cache: cache.append(cache[0] + 1))(cache)
        torch.compile(lambda y: y.sum().backward())(x * 10)
    model.penalty.backward()
    assert (len(caught), len(seen), len(cache), x.grad.tolist()) == (4, 1, 2, [15, 15])


def test_a_graphs_memory_goes_without_the_collector():
    model = mlp(torch)
    model(values(torch, 5, 3)).sum().backward()
    gc.disable()
    try:
        for ends_with_backward in True, False:
            hidden = model[0](values(torch, 5, 3)).tanh()
            loss, array = model[2](hidden).sum(), weakref.ref(hidden._slot.array)
            del hidden
            assert array() is not None
            if ends_with_backward:
                loss.backward()
            else:
                del loss
            assert array() is None
    finally:
        gc.enable()


def test_results_and_gradients_that_the_caller_keeps():
    model, x, kept = mlp(torch), values(torch, 5, 3), []

    @torch.compile(fullgraph=True)
    def step(x):
        model.zero_grad()
        model(x).sum().backward()
        return x[1:].t()

    for scale in 1, 2, 3:
        step(given := x * scale).zero_()
        kept.append((model[2].weight.grad, model[2].weight.grad.clone()))
    assert all(torch.equal(*pair) for pair in kept) and not torch.equal(kept[0][0], kept[2][0])
    assert given[1:].abs().sum() == 0 != given[0].abs().sum()


def test_shared_arguments_run_eagerly_and_no_item_is_lost():
    x, batches = torch.zeros(2), iter(torch.utils.data.DataLoader([1.0, 2.0]))
    with pytest.warns(UserWarning, match="eagerly"):
        assert torch.compile(lambda a, b: (a.add_(1), b * 1)[1])(x, x[:1]).item() == 1
        assert torch.compile(lambda: next(batches) * 2)().item() == 2
        torch.compile(lambda x: x.requires_grad_() * 2)(x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    items = iter([x, x])
    with pytest.raises(RuntimeError, match="drew from the iterator"):
        torch.compile(lambda: next(items) * 2)()


def test_two_trained_parameters_cannot_share_memory():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 3))
    model[1].weight.data = model[0].weight.data.t()
    model(values(torch, 3)).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    with pytest.raises(RuntimeError, match="take the view in forward"):
        model(values(torch, 3))
