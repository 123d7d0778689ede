"""Usage: write_lua.py CORPUS; needs the torchfile package and any recent torch.

Synthesizes one small network in the three Torch7 encodings.
"""

import struct
import sys

import numpy as np
import torch
import torchfile
from torch import nn

from manifest import Manifest
from recording import randomize, run_check


class LuaObject:
    def __init__(self, name, version=1, **fields):
        self.name, self.version, self.fields = name, version, fields


class Encoder:
    """Writes Torch7 objects; long_code is 'q' or 'i' for binary, None for ascii."""

    def __init__(self, long_code):
        self.long_code, self.data, self.count = long_code, b"", 0

    def numbers(self, code, *values):
        if self.long_code is None:
            self.data += " ".join("%.17g" % v for v in values).encode() + b"\n"
        else:
            code = self.long_code if code == "l" else code
            self.data += struct.pack("<%d%s" % (len(values), code), *values)

    def string(self, text):
        self.numbers("i", len(text))
        self.data += text.encode() + (b"\n" if self.long_code is None else b"")

    def header(self, tag, name=None, version=1):
        self.count += 1
        self.numbers("i", tag)
        self.numbers("i", self.count)
        if name:
            self.string("V %d" % version)
            self.string(name)

    def write(self, obj):
        if isinstance(obj, bool):
            self.numbers("i", 5)
            self.numbers("i", int(obj))
        elif isinstance(obj, (int, float)):
            self.numbers("i", 1)
            self.numbers("d", obj)
        elif isinstance(obj, str):
            self.numbers("i", 2)
            self.string(obj)
        elif isinstance(obj, (list, dict)):
            self.header(3)
            self.numbers("i", len(obj))
            for key, value in obj.items() if isinstance(obj, dict) else enumerate(obj, 1):
                self.write(key)
                self.write(value)
        elif isinstance(obj, LuaObject):
            self.header(4, obj.name, obj.version)
            self.write(obj.fields)
        elif isinstance(obj, torch.Size):
            self.header(4, "torch.LongStorage")
            self.numbers("l", len(obj))
            self.numbers("l", *obj)
        else:
            self.header(4, "torch.FloatTensor")
            self.numbers("i", obj.dim())
            self.numbers("l", *obj.shape)
            self.numbers("l", *obj.stride())
            self.numbers("l", 1)
            self.header(4, "torch.FloatStorage")
            self.numbers("l", obj.numel())
            self.numbers("f", *obj.flatten().tolist())


def write_convnet(manifest):
    torch.manual_seed(7)
    model = randomize(
        nn.Sequential(
            nn.Conv2d(3, 4, (3, 2), padding=(1, 0)),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2, 2, ceil_mode=True),
            nn.Flatten(),
            nn.Linear(24, 3),
            nn.LogSoftmax(1),
        )
    )
    conv, norm, linear = model[0], model[1], model[5]
    net = LuaObject(
        "nn.Sequential",
        train=False,
        modules=[
            LuaObject(
                "nn.SpatialConvolutionMM",
                nInputPlane=3,
                nOutputPlane=4,
                kH=3,
                kW=2,
                dH=1,
                dW=1,
                padH=1,
                padW=0,
                weight=conv.weight.view(4, -1),
                bias=conv.bias,
            ),
            LuaObject(
                "nn.SpatialBatchNormalization",
                2,
                affine=True,
                eps=1e-5,
                momentum=0.1,
                train=False,
                weight=norm.weight,
                bias=norm.bias,
                running_mean=norm.running_mean,
                running_var=norm.running_var,
            ),
            LuaObject("nn.ReLU", threshold=0, val=0, inplace=True),
            LuaObject(
                "nn.SpatialMaxPooling", kH=2, kW=2, dH=2, dW=2, padH=0, padW=0, ceil_mode=True
            ),
            LuaObject("nn.View", size=torch.Size([24]), numElements=24),
            LuaObject("nn.Linear", weight=linear.weight, bias=linear.bias),
            LuaObject("nn.LogSoftMax"),
        ],
    )
    check, arrays = run_check(model, torch.randn(2, 3, 5, 5))
    for label, code in (("long8", "q"), ("long4", "i"), ("ascii", None)):
        encoder = Encoder(code)
        encoder.write(net)
        name = "written/synthesized_lua/convnet_%s.t7" % label
        with open(manifest.path(name), "wb") as stream:
            stream.write(encoder.data)
        manifest.add(
            name,
            arrays,
            origin="synthesized",
            writer="write_lua.py",
            format="t7-" + label,
            checks=[check],
            tests="Lua convnet with a flattened convolution weight; output from the "
            "equivalent torch.nn model, not from Lua Torch",
        )
    parsed = torchfile.load(manifest.path("written/synthesized_lua/convnet_long8.t7"))
    assert np.array_equal(parsed.modules[5].weight, linear.weight.detach().numpy())


if __name__ == "__main__":
    write_convnet(Manifest(sys.argv[1]))
