"""torch.save, torch.load, legacy_compat.save and downloads."""

import argparse
import collections
import functools
import hashlib
import http.server
import io
import pathlib
import sys
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import legacy_compat
import nnfront as nn
from tests.helpers import X, close, mlp, near
from tests.stand_in import torch

from . import programs


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.rnn = torch.nn.Embedding(5, 4), torch.nn.GRU(4, 4)
        self.block = torch.nn.TransformerEncoderLayer(4, 2, 4)
        self.mix = torch.nn.utils.weight_norm(torch.nn.Linear(4, 4))
        self.head = torch.nn.Linear(4, 5)
        self.head.weight, self.scale = self.table.weight, torch.tensor(2.0)

    def forward(self, ids):
        return self.head(self.mix(self.block(self.rnn(self.table(ids))[0]))) * self.scale


def again(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def test_values_come_back_as_they_were():
    wide, view = torch.tensor([2**40]), torch.arange(6.0).view(2, 3).t()[1]
    saved = [wide, wide, view, torch.ones(0, 2).bfloat16(), np.arange(2), torch.half, {"a": {1}}]
    first, second, *rest = again(saved)
    assert first is second and first.item() == 2**40
    assert list(map(repr, rest)) == list(map(repr, saved[2:]))
    assert again(argparse.Namespace(lr=0.1)).lr == 0.1
    assert again(torch.nn.Parameter(torch.ones(1))).requires_grad


Pair = collections.namedtuple("Pair", "a b")


def test_plain_data_keeps_its_class():
    saved = [
        *(collections.deque([1, 2], 2), collections.defaultdict(list, a=[1]), Pair(1, 2)),
        *(torch.Size([2, 3]), http.HTTPStatus.OK, pathlib.Path("a/b"), argparse.Namespace(a=1)),
        *(torch.nn.Parameter(torch.ones(1)), torch.tanh, torch.nn.functional.dropout),
    ]
    assert list(map(repr, again(saved))) == list(map(repr, saved))


def test_a_scheduler_goes_on_with_its_optimizer():
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1.0)
    scheduler = again(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))
    scheduler.step()
    assert scheduler.optimizer.param_groups[0]["lr"] == 0.5


def test_a_whole_model_and_its_optimizer_go_on_training():
    model, ids = Tagger().eval(), torch.tensor([[1], [4]])
    optimizer = torch.optim.Adam(model.parameters(), 0.1)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(ids).pow(2).sum().backward()
        optimizer.step()
        return model(ids).detach()

    step(model, optimizer)
    loaded = again((model, optimizer))
    assert type(loaded[0]) is Tagger and loaded[0].head.weight is loaded[0].table.weight
    near(step(*loaded), step(model, optimizer))


def test_load_imports_nothing_and_says_what_to_import(monkeypatch):
    torch.save(Tagger(), file := io.BytesIO())
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(legacy_compat.CheckpointError, match=f"Write `import {__name__}`"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_load_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    assert isinstance(again(Trap()), legacy_compat.Placeholder)
    assert not (tmp_path / "made").exists()


def test_a_failed_save_leaves_the_old_file(tmp_path):
    legacy_compat.save({"x": X}, path := tmp_path / "a.pth")
    gone = X + 1
    gone.delete()
    with pytest.raises(RuntimeError):
        legacy_compat.save({"x": gone}, path)
    close(legacy_compat.load(path)["x"], X)
    assert list(tmp_path.iterdir()) == [path]


def test_real_torch_resumes_a_native_run(tmp_path):
    real = pytest.importorskip("torch")
    model = mlp()
    optimizer = nn.optim.Adam(model.parameters(), 0.1)
    scheduler = nn.optim.lr_scheduler.MultiStepLR(optimizer, [1])
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def step():
        optimizer.zero_grad()
        nn.backward(lambda: (model(X) ** 2).sum())
        optimizer.step()
        scheduler.step()

    step()
    extras = [np.float64(0.5), np.arange(3)[::-1], X.astype(jnp.bfloat16), X.astype("uint16")]
    state = {name: part.state_dict() for name, part in parts.items()} | {"extras": extras}
    legacy_compat.save(state, tmp_path / "run.pth")
    step()
    saved = real.load(tmp_path / "run.pth", weights_only=True, mmap=True)
    twin = real.nn.Sequential(real.nn.Linear(4, 4), real.nn.Tanh(), real.nn.Linear(4, 4))
    twin.load_state_dict(saved["model"])
    theirs = real.optim.Adam(twin.parameters())
    theirs.load_state_dict(saved["optimizer"])
    twin(real.tensor(np.array(X))).pow(2).sum().backward()
    theirs.step()
    near(twin[0].weight.detach(), model[0].weight)
    assert saved["extras"][0] == 0.5 and saved["extras"][1].tolist() == [2, 1, 0]
    assert [x.dtype for x in saved["extras"][2:]] == [real.bfloat16, real.uint16]


def test_real_torch_runs_a_model_that_was_saved_whole(tmp_path):
    real = pytest.importorskip("torch")
    layers = torch.nn.Conv1d(5, 5, 3, padding=1, padding_mode="reflect"), torch.nn.LSTM(3, 2)
    model = torch.nn.Sequential(torch.nn.utils.spectral_norm(layers[0]), layers[1]).eval()
    torch.save(model, tmp_path / "whole.pth", _use_new_zipfile_serialization=False)
    found = real.load(tmp_path / "whole.pth", weights_only=False)(programs.values(real, 5, 3))
    near(found[0].detach(), model(programs.values(torch, 5, 3))[0].detach())


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that a loopback server serves, and its address."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    (folder := tmp_path / "served").mkdir()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Quiet, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_downloads_are_checked_and_cached(served, tmp_path):
    folder, address = served
    torch.save({"w": torch.ones(2)}, file := io.BytesIO())
    good = f"net-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"
    for name in good, "net-00000000.pth":
        (folder / name).write_bytes(file.getvalue())
    assert torch.utils.model_zoo.load_url(f"{address}/{good}")["w"].tolist() == [1, 1]
    (folder / good).unlink()
    assert torch.hub.load_state_dict_from_url(f"{address}/{good}?x=1")["w"].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="invalid hash"):
        torch.hub.load_state_dict_from_url(f"{address}/net-00000000.pth")
    assert [x.name for x in (tmp_path / "home/hub/checkpoints").iterdir()] == [good]
