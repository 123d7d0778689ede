"""Saves objects with whichever torch is installed and describes what they hold."""

import collections
import contextlib
import gzip
import inspect
import io
import numbers
import os
import sys

import numpy as np
import torch
from torch import nn

from manifest import Manifest, array_check

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
PYTHON2 = sys.version_info[0] == 2
WRITER = "torch %s, Python %d.%d" % ((torch.__version__.split("+")[0],) + sys.version_info[:2])
TEXT = (type(""), str)


@contextlib.contextmanager
def patched(owner, name, value):
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def relative_source_file(obj):
    name = getattr(obj, "__module__", "__main__")
    return os.path.basename(sys.argv[0]) if name == "__main__" else name.replace(".", "/") + ".py"


def placeholder_source(cls):
    return "class %s: ...\n" % cls.__name__


@contextlib.contextmanager
def without_sources():
    """Keeps local paths and class source text out of whole-model pickles."""
    with patched(inspect, "getsourcefile", relative_source_file), patched(
        inspect, "getsource", placeholder_source
    ), patched(inspect, "getsourcelines", lambda cls: ([placeholder_source(cls)], 1)):
        yield


def tensor_check(at, tensor):
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    dtype = str(tensor.dtype).split(".")[1]
    if dtype == "bfloat16":
        bits = tensor.float().contiguous().numpy().view(np.uint32) >> 16
        return array_check(at, bits.astype(np.uint16), dtype)
    if dtype.startswith("float8"):
        return array_check(at, tensor.view(torch.uint8).numpy(), dtype)
    if dtype == "int8":  # torch 1.0 cannot hand int8 to numpy
        return array_check(at, tensor.short().numpy().astype(np.int8))
    return array_check(at, tensor.numpy())


def describe(obj, at=()):
    """The checks that pin everything reachable from obj."""
    at = list(at)
    if torch.is_tensor(obj):
        return [tensor_check(at, obj)]
    if isinstance(obj, (np.ndarray, np.generic)):
        return [array_check(at, obj)]
    if obj is None or isinstance(obj, TEXT + (numbers.Real,)):
        return [{"at": at, "value": obj}]
    if isinstance(obj, nn.Module):
        checks = describe(obj.state_dict(), at + [".state_dict()"])
        checks[0]["ordered"] = False
        return checks
    if isinstance(obj, dict):
        ordered = type(obj) is collections.OrderedDict
        keys = list(obj) if ordered else sorted(obj, key=repr)
        checks = [{"at": at, "keys": keys, "ordered": ordered}]
        children = [(key, obj[key]) for key in keys]
    elif isinstance(obj, (list, tuple)):
        kind = "list" if isinstance(obj, list) else "tuple"
        checks = [{"at": at, "length": len(obj), "type": kind}]
        children = enumerate(obj)
    else:
        checks = []
        children = [("." + name, value) for name, value in sorted(vars(obj).items())]
    for step, child in children:
        checks += describe(child, at + [step])
    return checks


def flatten(output):
    if torch.is_tensor(output):
        return [output]
    return [leaf for part in output for leaf in flatten(part)]


def run_check(model, x, at=()):
    """A check of the eval-mode output for x, and the arrays that it names."""
    with torch.no_grad():
        outputs = flatten(model.eval()(x.clone()))
    arrays = {"output%d" % i: out.detach().numpy() for i, out in enumerate(outputs)}
    assert all(np.isfinite(a).all() and a.std() > 1e-2 for a in arrays.values())
    check = {"at": list(at), "run": "input", "outputs": sorted(arrays), "tolerance": 1e-4}
    arrays["input"] = x.numpy()
    return check, arrays


def resume_check(model, optimizer, state_key="state_dict", optimizer_key="optimizer"):
    """Takes three steps on recorded gradients; a check of the result, and its arrays."""
    names = {id(p): name for name, p in model.named_parameters()}
    params = [p for group in optimizer.param_groups for p in group["params"]]
    arrays = {}
    for step in range(3):
        for p in params:
            p.grad = torch.randn(p.size())
            arrays["grad%d/%s" % (step, names[id(p)])] = p.grad.numpy().copy()
        optimizer.step()
    arrays.update(("final/" + names[id(p)], p.detach().numpy().copy()) for p in params)
    check = {
        "at": [],
        "resume": type(optimizer).__name__,
        "steps": 3,
        "tolerance": 1e-5,
        "parameters": [names[id(p)] for p in params],
        "state_key": state_key,
        "optimizer_key": optimizer_key,
    }
    return check, arrays


def randomize(model):
    """Moves every parameter and running statistic away from its initial value."""
    for p in model.parameters():
        p.data.add_(0.2 * torch.randn(p.size()))
    for name, tensor in model.state_dict().items():
        if name.endswith("running_mean"):
            tensor.normal_(0, 0.5)
        elif name.endswith("running_var"):
            tensor.uniform_(0.5, 2.0)
        elif name.endswith("num_batches_tracked"):
            tensor.fill_(37)
    return model


def trusting_load(source):
    options = {"weights_only": False} if VERSION >= (2, 0) else {}
    return torch.load(source, map_location="cpu", **options)


class Recorder(object):
    """Writes files into one folder of a corpus and reads each back to confirm it."""

    def __init__(self, root, folder, legacy=False):
        self.manifest = Manifest(root)
        self.folder = folder
        self.options = {"_use_new_zipfile_serialization": False} if legacy else {}
        self.format = "legacy" if legacy or VERSION < (1, 6) else "zip"

    def save(self, name, obj, tests, then=(), extra=(), device="cpu", protocol=2, read_back=True):
        """Saves obj; each callable in `then` runs afterwards and returns (check, arrays)."""
        name = "%s/%s" % (self.folder, name)
        checks = describe(obj)
        buffer = io.BytesIO()
        with without_sources(), patched(torch.serialization, "location_tag", lambda _: device):
            torch.save(obj, buffer, pickle_protocol=protocol, **self.options)
        data = buffer.getvalue()
        if read_back:
            assert describe(trusting_load(io.BytesIO(data))) == checks, name
        layout = self.format
        with open(self.manifest.path(name), "wb") as stream:
            if name.endswith(".gz"):
                layout += "+gzip"
                with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as compressed:
                    compressed.write(data)
            else:
                stream.write(data)
        arrays = {}
        for action in then:
            check, more = action()
            checks.append(check)
            arrays.update(more)
        self.manifest.add(
            name,
            arrays,
            origin="written",
            writer=WRITER,
            format=layout,
            tests=tests,
            checks=checks + list(extra),
        )

    def model(self, name, model, x, tests, **options):
        """Saves a whole model in training mode, so that a loader must honour eval()."""
        self.save(name, model.train(), tests, then=[lambda: run_check(model, x)], **options)
