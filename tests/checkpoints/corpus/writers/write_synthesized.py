"""Usage: write_synthesized.py CORPUS FOLDER; needs torch 1.0.0 (Python 2.7 or 3.7).

Builds the layouts of releases before 0.4, and confirms that torch 1.0.0 reads each.
"""

import collections
import copy
import io
import pickle
import struct
import sys
import tarfile

import torch
from torch import nn

from manifest import Manifest
from recording import (
    WRITER,
    describe,
    patched,
    placeholder_source,
    randomize,
    relative_source_file,
    run_check,
)

SYS_INFO = {
    "protocol_version": 1001,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
LATER_ATTRIBUTES = (
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_forward_pre_hooks",
    "track_running_stats",
    "align_corners",
    "name",
)


class Call(object):
    """Pickles as the given (callable, arguments[, state])."""

    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce_ex__(self, protocol):
        return self.reduction


class StorageView(object):
    """A window on a storage, which old releases saved as an object of its own."""

    def __init__(self, root, offset, size):
        self.root, self.offset, self.size = root, offset, size


def geometry(tensor):
    return tensor.storage(), tensor.storage_offset(), tuple(tensor.size()), tensor.stride()


def tensor_by_rebuild(tensor, protocol):
    return torch._utils._rebuild_tensor, geometry(tensor)


def tensor_by_class(tensor, protocol):
    return getattr(torch, tensor.type().split(".")[1]), (), geometry(tensor)


def variable_3_tuple(variable, protocol, cls=nn.Parameter):
    return cls, (variable.data,), (variable.requires_grad, False, None)


def variable_5_tuple(variable, protocol, cls=nn.Parameter):
    return cls, (), (variable.data, None, None, variable.requires_grad, False)


def is_module_class(obj):
    return isinstance(obj, type) and issubclass(obj, nn.Module)


def class_record(cls, seen):
    """What precedes the first use of a module class: the class, its file, its source."""
    if cls in seen:
        return None
    seen.add(cls)
    return cls, relative_source_file(cls), placeholder_source(cls)


def dumps(obj, persistent_id=None):
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 2)
    if persistent_id:
        pickler.persistent_id = persistent_id
    pickler.dump(obj)
    return stream.getvalue()


def storage_bytes(storage):
    flat = getattr(torch, type(storage).__name__.replace("Storage", "Tensor"))(storage)
    return struct.pack("<q", storage.size()) + flat.numpy().tobytes()


def legacy_bytes(obj, tensor_style, variable_style, location="cpu"):
    storages, seen = {}, set()

    def persistent_id(item):
        if is_module_class(item):
            record = class_record(item, seen)
            return record and ("module",) + record
        view = None
        if isinstance(item, StorageView):
            item, view = item.root, (str(id(item)), item.offset, item.size)
        if torch.is_storage(item):
            storages[str(item._cdata)] = item
            return "storage", type(item), str(item._cdata), location, item.size(), view
        return None

    with patched(torch.Tensor, "__reduce_ex__", tensor_style), patched(
        nn.Parameter, "__reduce_ex__", variable_style
    ):
        body = dumps(obj, persistent_id)
    keys = sorted(storages)
    parts = [
        dumps(torch.serialization.MAGIC_NUMBER),
        dumps(1001),
        dumps(SYS_INFO),
        body,
        dumps(keys),
    ]
    return b"".join(parts + [storage_bytes(storages[key]) for key in keys])


def tar_bytes(obj, variable_style, location="cpu", windows=()):
    """Each tensor in `windows` (contiguous) is stored through a storage view."""
    tensors, storages, views, seen = {}, {}, [], set()

    def persistent_id(item):
        if is_module_class(item):
            return class_record(item, seen)
        if type(item) is torch.Tensor:
            tensors[id(item)] = item
            return str(id(item))
        return None

    with patched(nn.Parameter, "__reduce_ex__", variable_style):
        body = dumps(obj, persistent_id)
    tensor_table = dumps(len(tensors))
    for key, tensor in tensors.items():
        storage, offset, size, stride = geometry(tensor)
        storage_key = storage._cdata
        storages[storage_key] = storage
        if any(tensor is window for window in windows):
            views.append((key + 1, storage_key, offset, tensor.numel()))
            storage_key, offset = key + 1, 0
        tensor_table += dumps((key, storage_key, tensor_by_class(tensor, 2)[0]))
        fields = (len(size),) + size + stride + (offset,)
        tensor_table += struct.pack("<%dq" % len(fields), *fields)
    storage_table = dumps(len(storages))
    for key, storage in storages.items():
        storage_table += dumps((key, location, type(storage))) + storage_bytes(storage)
    members = [
        ("sys_info", dumps(dict(SYS_INFO, protocol_version=1000))),
        ("pickle", body),
        ("tensors", tensor_table),
        ("storages", storage_table + dumps(views)),
    ]
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def aged(model):
    """A copy without the attributes and buffers that came after 0.3."""
    model = copy.deepcopy(model).train()
    for module in model.modules():
        module._buffers.pop("num_batches_tracked", None)
        for name in LATER_ATTRIBUTES:
            vars(module).pop(name, None)
        if isinstance(module, (nn.Softmax, nn.LogSoftmax)):
            del module.dim
        if isinstance(module, nn.InstanceNorm2d):
            module._buffers["running_mean"] = torch.randn(module.num_features) + 3
            module._buffers["running_var"] = torch.rand(module.num_features) + 5
    return model


def old_state(old_model, prefix=""):
    """The state dict of an aged model, as old releases built it: without _metadata."""
    own = list(old_model._parameters.items()) + list(old_model._buffers.items())
    state = collections.OrderedDict((prefix + k, v.data) for k, v in own if v is not None)
    for name, child in old_model.named_children():
        state.update(old_state(child, prefix + name + "."))
    return state


class OldRecorder(object):
    def __init__(self, root, folder):
        self.manifest, self.folder = Manifest(root), folder

    def save(self, name, data, expected, tests, model=None, x=None):
        """Writes data, which must load as `expected`; `model` is its runnable equivalent."""
        name = "%s/%s" % (self.folder, name)
        with open(self.manifest.path(name), "wb") as stream:
            stream.write(data)
        loaded = torch.load(self.manifest.path(name), map_location="cpu")
        if model is None:
            checks, arrays = describe(expected), {}
            assert describe(loaded) == checks, name
        else:
            checks = describe(dict(old_state(expected)), [".state_dict()"])
            assert describe(dict(old_state(loaded)), [".state_dict()"]) == checks, name
            # A loader may add the missing counters and drop the unused statistics.
            optional = sorted(set(model.state_dict()) ^ set(checks[0]["keys"]))
            checks = [c for c in checks if c["at"][-1] not in optional]
            checks[0]["keys"] = [key for key in checks[0]["keys"] if key not in optional]
            checks[0]["optional"] = optional
            run, arrays = run_check(model, x)
            checks.append(run)
        self.manifest.add(
            name,
            arrays,
            origin="synthesized",
            writer="read back by " + WRITER,
            format="tar" if data[257:262] == b"ustar" else "legacy",
            tests=tests,
            checks=checks,
        )


def main():
    torch.manual_seed(sys.version_info[0])
    out = OldRecorder(sys.argv[1], "written/" + sys.argv[2])
    image = torch.randn(2, 3, 6, 5)
    plain = randomize(
        nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.ReLU(True),
            nn.MaxPool2d(2),
            nn.Dropout(0.5),
            nn.Conv2d(4, 3, 1),
            nn.LogSoftmax(dim=1),
        )
    )
    style = randomize(
        nn.Sequential(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 4, 3),
            nn.InstanceNorm2d(4, affine=True),
            nn.ReLU(),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            nn.Conv2d(4, 3, 1),
        )
    )

    state = old_state(aged(plain))
    state.update((name, nn.Parameter(p.data)) for name, p in plain.named_parameters())
    out.save(
        "v01_tar.state.pth",
        tar_bytes(state, variable_3_tuple),
        state,
        "0.1.x tar; the state dict holds Parameter objects",
    )
    old = aged(plain)
    out.save(
        "v01_tar.model.pth",
        tar_bytes(old, variable_5_tuple),
        old,
        "0.1.x tar; whole model; 5-tuple Parameter state; LogSoftmax without dim",
        plain,
        image,
    )
    base = torch.randn(4, 6)
    views = {
        "base": base,
        "window": base[1:3],
        "transposed": base.t(),
        "long": torch.tensor([2**40, -1]),
    }
    out.save(
        "v01_tar_views_cuda.pth",
        tar_bytes(views, variable_3_tuple, "cuda:0", [views["window"]]),
        views,
        "0.1.x tar with a storage view; storages tagged cuda:0",
    )
    out.save(
        "v01_tensor_class.model.pth",
        legacy_bytes(old, tensor_by_class, variable_5_tuple),
        old,
        "tensors as torch.FloatTensor() with 4-tuple state; 5-tuple Parameter state",
        plain,
        image,
    )

    out.save(
        "v03_batchnorm.model.pth",
        legacy_bytes(old, tensor_by_rebuild, variable_3_tuple),
        old,
        "_rebuild_tensor; BatchNorm without track_running_stats or its counter",
        plain,
        image,
    )
    old = aged(style)
    out.save(
        "v03_instancenorm.model.pth",
        legacy_bytes(old, tensor_by_rebuild, variable_3_tuple),
        old,
        "InstanceNorm statistics that must be ignored; bilinear Upsample without "
        "align_corners, which then meant True",
        style,
        image,
    )
    for name, model in (("batchnorm", plain), ("instancenorm", style)):
        state = old_state(aged(model))
        out.save(
            "v03_%s.state.pth" % name,
            legacy_bytes(state, tensor_by_rebuild, variable_3_tuple),
            state,
            "0.3 state dict, without _metadata, of the model in v03_%s.model.pth" % name,
        )

    window = StorageView(base.storage(), 6, 12)
    variable = torch.autograd.Variable
    saved = {
        "base": base,
        "window": Call(torch._utils._rebuild_tensor, (window, 0, (2, 6), (6, 1))),
        "inside_window": Call(torch._utils._rebuild_tensor, (window, 2, (2, 2), (1, 6))),
        "empty": Call(torch._utils._rebuild_tensor, (torch.FloatStorage(), 0, (0,), (1,))),
        "variable_3": Call(*variable_3_tuple(base[0], 2, variable)),
        "variable_5": Call(*variable_5_tuple(base[3], 2, variable)),
    }
    expected = {
        "base": base,
        "window": base[1:3],
        "inside_window": base[1:3, 2:4].t(),
        "empty": torch.zeros(0),
        "variable_3": base[0],
        "variable_5": base[3],
    }
    out.save(
        "v03_views_variables.pth",
        legacy_bytes(saved, tensor_by_rebuild, variable_3_tuple),
        expected,
        "storage views, whose offset adds to the tensor's; bare Variables",
    )


if __name__ == "__main__":
    main()
