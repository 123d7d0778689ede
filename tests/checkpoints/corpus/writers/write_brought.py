"""Writes the kinds of file that people bring besides those of torch.save, with their weights.

Usage: python write_brought.py OUT, with torch 2.13, cloudpickle, dill, joblib and omegaconf.
Each model is the same small network. `expected.npz` has its weights, its input and its outputs.
"""

import collections
import copy
import io
import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path

import cloudpickle
import dill
import joblib
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from omegaconf import OmegaConf
from safetensors.torch import save_file, save_model
from torch import nn
from torch.nn.utils import parametrizations, prune

warnings.simplefilter("ignore")
OUT = Path(sys.argv[1])
OUT.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
X = torch.randn(3, 4)
NET = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2)).eval()
EXPECTED = {"input": X, "output": NET(X), **NET.state_dict()}


def net():
    return copy.deepcopy(NET)


def without_sources(path):
    """Debugging records hold the paths of the machine, and parts of torch's source."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if name.endswith(".py"):
                kept = (b"class ", b"  __parameters__", b"  __buffers__")
                data = b"".join(x for x in data.splitlines(True) if x.startswith(kept))
            if not name.endswith("debug_pkl"):
                archive.writestr(name, data)


def script(module, name):
    module.save(str(OUT / name))
    without_sources(OUT / name)


class Regressor(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.mean = torch.arange(4.0)
        self.heads = [nn.Linear(2, 1)]
        self.register_buffer("scale", torch.tensor([2.0]), persistent=False)

    def forward(self, x):
        return self.body(x)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = net()
        self.mean = torch.arange(4.0)

    def forward(self, x):
        return self.body(x + self.mean)


def scripts():
    script(torch.jit.freeze(torch.jit.script(net())), "frozen.pt")
    script(torch.jit.script(Scripted()), "attribute_script.pt")
    quantized = torch.ao.quantization.quantize_dynamic(net(), {nn.Linear})
    EXPECTED["quantized"] = quantized[0].weight().int_repr()
    torch.save(quantized, OUT / "quantized.pt")
    script(torch.jit.script(quantized), "quantized_script.pt")
    script(torch.jit.freeze(torch.jit.script(quantized.eval())), "quantized_frozen.pt")
    torch.jit.freeze(torch.jit.script(net()))._save_for_lite_interpreter(str(OUT / "mobile.ptl"))
    without_sources(OUT / "mobile.ptl")


def by_value():
    # A class's code is saved too, with its file's name.
    for method in (Regressor.__init__, Regressor.forward):
        method.__code__ = method.__code__.replace(co_filename="train.py")
    globals()["__file__"] = "train.py"
    torch.save(Regressor(net()), OUT / "unregistered.pt")
    torch.save(Regressor(net()), OUT / "cloudpickle.pt", pickle_module=cloudpickle)
    dill.settings["recurse"] = True
    pair = collections.namedtuple("Pair", "low high")
    extras = {"mean": np.arange(3.0), "seen": {1, 2}, "frozen": frozenset({3}), "pair": pair(1, 2)}
    extras |= {"order": collections.OrderedDict(a=1), "counts": collections.defaultdict(int, a=1)}
    torch.save({"model": Regressor(net()), **extras}, OUT / "dill.pt", pickle_module=dill)
    (OUT / "plain_cloudpickle.pkl").write_bytes(cloudpickle.dumps(Regressor(net())))
    (OUT / "plain_dill.pkl").write_bytes(dill.dumps(Regressor(net())))


def plain():
    for protocol in range(6):
        (OUT / f"state_{protocol}.pkl").write_bytes(pickle.dumps(NET.state_dict(), protocol))
    for protocol in (0, 5):
        (OUT / f"model_{protocol}.pkl").write_bytes(pickle.dumps(NET, protocol))


def wrapped():
    torch.save(torch.compile(net(), backend="eager"), OUT / "compiled.pt")
    torch.save(torch.fx.symbolic_trace(net()), OUT / "fx.pt")
    odd = {
        "four_bits": torch.quantize_per_tensor(torch.ones(2, 4), 0.5, 0, torch.quint4x2),
        "float4": torch.arange(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "bias": torch.ones(2),
    }
    torch.save(odd, OUT / "odd_kinds.pt")
    del odd["four_bits"]
    torch.save(
        {"four_bits": torch.quantize_per_tensor(torch.ones(2, 4), 0.5, 0, torch.quint4x2)}
        | {"bias": odd["bias"]},
        OUT / "odd_kinds_legacy.pt",
        _use_new_zipfile_serialization=False,
    )
    save_file(odd, OUT / "odd_kinds.safetensors")


def spellings():
    pruned = net()
    prune.l1_unstructured(pruned[0], "weight", 0.5)
    normed = net()
    parametrizations.spectral_norm(normed[0])
    older = net()
    nn.utils.spectral_norm(older[0])
    older(X)
    weighted = net()
    parametrizations.weight_norm(weighted[0])
    models = {"pruned": pruned, "spectral": normed, "older_spectral": older, "weighted": weighted}
    for name, model in models.items():
        EXPECTED[name] = model.eval()(X)
        torch.save(model.state_dict(), OUT / f"{name}.pt")
    tied = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    tied[1].weight = tied[0].weight
    EXPECTED["tied"] = tied(X)
    save_model(tied, str(OUT / "tied.safetensors"))


def settings():
    config = OmegaConf.create(
        {
            "model": {"width": 5, "layers": [1, {"kind": "conv"}], "head": None, "seed": "???"},
            "width": "${model.width}",
            "run": "w${model.width}",
            "home": "${oc.env:HOME}",
        }
    )
    torch.save({"cfg": config}, OUT / "omegaconf.pt")


def others():
    dcp.save({"model": NET.state_dict()}, checkpoint_id=OUT / "distributed", no_dist=True)
    (OUT / "distributed" / ".metadata").write_bytes(b"")  # It holds this machine's path.
    joblib.dump({"weight": X.numpy()}, OUT / "plain.joblib")
    joblib.dump({"weight": X.numpy()}, OUT / "compressed.joblib", compress=3)
    exported, packaged = io.BytesIO(), io.BytesIO()
    torch.export.save(torch.export.export(net(), (X,)), exported)
    with torch.package.PackageExporter(packaged) as exporter:
        exporter.extern("torch.**")
        exporter.save_pickle("model", "model.pkl", net())
    members = {
        kind: zipfile.ZipFile(file).namelist()
        for kind, file in {"torch.export": exported, "torch.package": packaged}.items()
    }
    (OUT / "members.json").write_text(json.dumps(members, indent=1) + "\n")


for write in (scripts, by_value, plain, wrapped, spellings, settings, others):
    write()
np.savez(OUT / "expected.npz", **{name: x.detach().numpy() for name, x in EXPECTED.items()})
