# -*- coding: utf-8 -*-
"""Usage: write_real.py CORPUS FOLDER [--legacy]; run once with each torch version."""

from __future__ import division

import argparse
import collections
import inspect
import sys

import numpy as np
import torch
from torch import nn

from recording import (
    PYTHON2,
    VERSION,
    WRITER,
    Recorder,
    describe,
    patched,
    randomize,
    relative_source_file,
    resume_check,
    run_check,
)


class GatedNet(nn.Module):
    """Stands for a user's own class, which no loader can import."""

    def __init__(self):
        super(GatedNet, self).__init__()
        self.body = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh())
        self.gate = nn.Parameter(torch.randn(5))
        self.register_buffer("offset", torch.randn(5))
        self.width = 5
        self.labels = ["cat", "dog"]

    def forward(self, x):
        return self.body(x) * self.gate + self.offset


def cnn():
    return randomize(
        nn.Sequential(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 4, 3),
            nn.BatchNorm2d(4),
            nn.PReLU(4),
            nn.CrossMapLRN2d(3, alpha=0.3, beta=0.75, k=2),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.ReplicationPad2d((1, 0, 2, 1)),
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2, bias=False),
            nn.InstanceNorm2d(4, affine=True),
            nn.ReLU(inplace=True),
            nn.Dropout2d(0.5),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.ZeroPad2d((0, 1, 1, 0)),
            nn.AvgPool2d(3, 2, padding=1),
            nn.ConvTranspose2d(4, 3, 3, 2, 1, output_padding=1),
            nn.LeakyReLU(0.2),
            nn.Upsample(scale_factor=2),
            nn.AdaptiveAvgPool2d((5, 3)),
        )
    )


def mlp():
    return randomize(
        nn.Sequential(
            collections.OrderedDict(
                [
                    ("fc1", nn.Linear(4, 5)),
                    ("bn", nn.BatchNorm1d(5)),
                    ("act", nn.ReLU()),
                    ("drop", nn.Dropout(0.5)),
                    ("fc2", nn.Linear(5, 3)),
                ]
            )
        )
    )


def write_models(out):
    image = torch.randn(2, 3, 10, 8)
    out.save("cnn.state.pth", cnn().state_dict(), "state dict of a CNN")
    out.model(
        "cnn.model.pth",
        cnn(),
        image,
        "whole Sequential: pads, convolutions, norms, "
        "pooling, PReLU, CrossMapLRN2d, Upsample, ConvTranspose2d",
    )
    out.model(
        "lstm.model.pth",
        nn.LSTM(3, 4, 2, bidirectional=True, dropout=0.5),
        torch.randn(5, 2, 3),
        "whole two-layer bidirectional LSTM; returns (out, (h, c))",
    )
    out.model(
        "gru.model.pth",
        nn.GRU(3, 4, 2, bidirectional=True, batch_first=True),
        torch.randn(2, 5, 3),
        "whole two-layer bidirectional batch-first GRU",
    )

    tied = nn.Sequential(nn.Embedding(7, 4, padding_idx=0), nn.Tanh(), nn.Linear(4, 7))
    tied[2].weight = tied[0].weight
    out.model(
        "tied.model.pth",
        tied,
        torch.tensor([[1, 0, 6], [3, 3, 2]]),
        "Embedding and decoder hold one Parameter object",
    )

    normed = randomize(
        nn.Sequential(
            nn.utils.weight_norm(nn.Conv1d(2, 3, 3)),
            nn.Tanh(),
            nn.utils.weight_norm(nn.ConvTranspose1d(3, 2, 2), dim=1),
        )
    )
    out.model(
        "weight_norm.model.pth",
        normed,
        torch.randn(2, 2, 6),
        "weight_norm hooks; the pickled .weight is stale and must be recomputed",
    )

    spectral = nn.Sequential(
        nn.utils.spectral_norm(nn.Conv2d(3, 3, 3)),
        nn.LeakyReLU(0.1),
        nn.utils.spectral_norm(nn.ConvTranspose2d(3, 2, 2)),
    )
    for _ in range(3):
        spectral(image)
    randomize(spectral)
    out.save("spectral_norm.state.pth", spectral.state_dict(), "weight_orig, weight_u, weight_v")
    out.model(
        "spectral_norm.model.pth",
        spectral,
        image,
        "spectral_norm hooks; stale .weight; no power iteration in eval mode",
    )

    user = randomize(GatedNet())
    out.save(
        "user_class.model.pth",
        user,
        "a Module subclass from __main__: a placeholder whose torch.nn children still run",
        then=[lambda: run_check(user.body, torch.randn(3, 4), [".body"])],
        extra=describe(user.width, [".width"]) + describe(user.labels, [".labels"]),
    )
    if not PYTHON2:
        out.model(
            "protocol4.model.pth",
            mlp(),
            torch.randn(3, 4),
            "pickle protocol 4: frames, STACK_GLOBAL, MEMOIZE",
            protocol=4,
        )
    out.save("gzip.state.pth.gz", mlp().state_dict(), "a gzip-compressed checkpoint")


def write_gpu_files(out):
    """Files as a GPU machine writes them; only the device fields are set by hand."""
    parallel = nn.DataParallel(mlp())
    parallel.device_ids, parallel.output_device, parallel.dim = [0], 0, 0
    if VERSION >= (1, 1):
        parallel.src_device_obj = torch.device("cuda:0")
    out.save(
        "parallel_cuda.state.pth",
        parallel.state_dict(),
        "keys keep their 'module.' prefix; storages tagged cuda:0",
        device="cuda:0",
    )
    out.save(
        "parallel_cuda.model.pth",
        parallel,
        "whole DataParallel; storages tagged cuda:0",
        then=[lambda: run_check(parallel.module, torch.randn(3, 4))],
        device="cuda:0",
    )

    state = nn.LSTM(3, 4, 2, bidirectional=True).state_dict()
    flat, start = torch.cat([t.view(-1) for t in state.values()]), 0
    for key, tensor in list(state.items()):
        state[key] = flat[start : start + tensor.numel()].view(tensor.size())
        start += tensor.numel()
    out.save(
        "lstm_flat_cuda.state.pth",
        state,
        "all LSTM weights are slices of one cuda:0 storage, as with cuDNN",
        device="cuda:0",
    )


def write_training(out, name, make_optimizer):
    model = mlp()
    optimizer = make_optimizer(
        [
            {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.01},
            {"params": [p for p in model.parameters() if p.dim() == 1], "lr": 0.02},
        ]
    )
    for _ in range(4):
        optimizer.zero_grad()
        (model(torch.randn(8, 4)) - 1).pow(2).mean().backward()
        optimizer.step()
    checkpoint = {
        "epoch": 12,
        "state_dict": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(arch="mlp", lr=0.05, milestones=[30, 60], resume=None),
        "best_prec1": np.float64(76.13),
        "class_weights": np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3),
        "unicode_note": "café 模型",
        "native_note": "naïve 训练",
    }
    out.save(
        name,
        checkpoint,
        "training checkpoint (not a tar): optimizer with two groups, "
        "Namespace, numpy values, non-ASCII text",
        then=[lambda: resume_check(model, optimizer)],
    )


def write_tensors(out):
    base = torch.randn(4, 6)
    out.save(
        "views.pth",
        {
            "base": base,
            "offset": base[1:3, 2:5],
            "transposed": base.t(),
            "stepped": base[:, ::2],
            "expanded": base[2].expand(3, 6),
            "element": base[3, 4],
            "scalar": torch.tensor(2.5),
            "empty": torch.zeros(0),
            "empty_rows": torch.zeros(0, 3),
            "nested": [(base[0], 1), {"parameter": nn.Parameter(base[1])}],
        },
        "views of one storage, stride 0, 0-dim and empty tensors",
    )

    floats = torch.tensor([0.1, -2.5, 1e-5, -0.0, float("inf")], dtype=torch.float64)
    tensors = {
        "float16": floats.half(),
        "float32": floats.float(),
        "float64": floats,
        "int64": torch.tensor([2**31 + 5, -(2**40), 2**53 + 1]),
        "int32": torch.tensor([-(2**31), 7]).int(),
        "int16": torch.tensor([-300, 7]).short(),
        "int8": torch.tensor([-128, 7]).char(),
        "uint8": torch.tensor([0, 255]).byte(),
    }
    if VERSION >= (1, 4):
        tensors.update(bool=floats > 0, bfloat16=floats.float().to(torch.bfloat16))
        sparse = torch.sparse_coo_tensor([[0, 2, 2], [1, 3, 3]], [1.5, 2.0, -0.5], (3, 4))
        # torch 1.4 validates the indices before it has read them, so it rejects its own file.
        out.save(
            "sparse.pth",
            {"coo": sparse},
            "sparse COO with a repeated index, which sums",
            read_back=VERSION > (1, 4),
        )
    out.save("dtypes.pth", tensors, "every common dtype; 64-bit values that 32 bits cannot hold")
    if VERSION >= (2, 3) and out.format == "zip":
        out.save(
            "recent_dtypes.pth",
            {
                "complex64": torch.randn(3, dtype=torch.complex64),
                "uint16": torch.tensor([1, 65535], dtype=torch.uint16),
                "float8": floats[:4].to(torch.float8_e4m3fn),
            },
            "complex, and dtypes that need _rebuild_tensor_v3 with an untyped storage",
        )


def write_script(out):
    with patched(inspect, "getsourcefile", relative_source_file):

        class Affine(torch.jit.ScriptModule):
            def __init__(self, rows, columns):
                super(Affine, self).__init__()
                self.weight = nn.Parameter(torch.randn(rows, columns))
                self.register_buffer("shift", torch.randn(columns))

            @torch.jit.script_method
            def forward(self, x):
                return torch.mm(x, self.weight) + self.shift

        class Stack(torch.jit.ScriptModule):
            def __init__(self):
                super(Stack, self).__init__()
                self.first, self.second = Affine(3, 4), Affine(4, 2)

            @torch.jit.script_method
            def forward(self, x):
                return self.second(torch.relu(self.first(x)))

        model = Stack()
    name = out.folder + "/script.pt"
    torch.jit.save(model, out.manifest.path(name))
    checks = describe(torch.jit.load(out.manifest.path(name)))
    assert checks == describe(model)
    out.manifest.add(
        name,
        origin="written",
        writer=WRITER,
        format="torchscript",
        checks=checks,
        tests="TorchScript archive: weights are recoverable, code is never run",
    )


def main():
    torch.manual_seed(sum(bytearray(sys.argv[2].encode())))
    legacy = "--legacy" in sys.argv
    out = Recorder(sys.argv[1], "written/" + sys.argv[2], legacy)
    write_models(out)
    write_gpu_files(out)
    write_training(out, "train_sgd.pth.tar", lambda g: torch.optim.SGD(g, 0.05, momentum=0.9))
    write_training(out, "train_adam.pth.tar", lambda g: torch.optim.Adam(g, 0.01, (0.8, 0.99)))
    write_tensors(out)
    if not legacy and not PYTHON2:
        write_script(out)


if __name__ == "__main__":
    main()
