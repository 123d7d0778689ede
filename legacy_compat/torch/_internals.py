"""torch's private helpers and type aliases that packages import."""

from __future__ import annotations

import contextlib
import copy
import itertools
import re
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

from nnfront._module.state_dicts import IncompatibleKeys
from nnfront.functional._loss_support import legacy_reduction

from . import amp, cuda, nn, utils
from ._compile import jit
from ._core import dtypes
from ._core.devices import device
from ._core.missing import FILES, Namespace, out_of_reach
from ._core.tensor import Size, Tensor
from ._tables import FUNCTIONS, METHODS
from ._tables.sampling import default_generator
from .nn._mirror import LAYERS
from .nn._packed import PackedSequence


def _assert_no_grad(tensor: Any) -> None:
    assert not tensor.requires_grad, "A loss gives its target no gradient. Detach it."


def _consume_prefix(state_dict: Any, prefix: str) -> None:
    for key in list(state_dict):
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)


def _unflatten(flat: Any, tensors: Any) -> tuple[Any, ...]:
    parts = flat.split([x.numel() for x in tensors])
    return tuple(part.view_as(x) for part, x in zip(parts, tensors, strict=True))


def _for_each(name: str) -> Any:
    def call(tensors: Any, *args: Any, **kwargs: Any) -> list[Any]:
        columns = [x if isinstance(x, (list, tuple)) else [x] * len(tensors) for x in args]
        return [METHODS[name](*row, **kwargs) for row in zip(tensors, *columns, strict=True)]

    return call


@contextlib.contextmanager
def _fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    state = default_generator.get_state()
    try:
        yield
    finally:
        if enabled:
            default_generator.set_state(state)


_HOOK_OBJECTS = "The norm is no hook here. Use the function of the same name, and its remove_ twin."
_ADDED = {
    nn.modules.module: {
        "_addindent": lambda text, spaces: textwrap.indent(text, " " * spaces).lstrip(" "),
        "_IncompatibleKeys": IncompatibleKeys,
    },
    nn.modules.transformer: {
        "_get_clones": lambda module, N: LAYERS["ModuleList"](
            copy.deepcopy(module) for _ in range(N)
        )
    },
    nn.modules.utils: {"consume_prefix_in_state_dict_if_present": _consume_prefix},
    nn.modules.conv: {"_ConvTransposeMixin": nn.modules.conv._ConvTransposeNd},
    nn.modules.loss: {"_assert_no_grad": _assert_no_grad},
    nn.modules.rnn: {"PackedSequence": PackedSequence},
    nn.init: {"_no_grad_trunc_normal_": nn.init.trunc_normal_},
    vars(utils.data)["dataset"]: {"T_co": typing.TypeVar("T_co", covariant=True)},
    utils.data._utils.collate: {"np_str_obj_array_pattern": re.compile("[SaUO]")},
    cuda.amp: {
        "autocast_mode": Namespace("cuda.amp.autocast_mode", autocast=amp.cuda_autocast),
        "grad_scaler": Namespace("cuda.amp.grad_scaler", GradScaler=amp.CudaGradScaler),
    },
    nn: {
        "_VF": Namespace("nn._VF", "Use the layers of torch.nn.", **FUNCTIONS),
        "grad": Namespace("nn.grad", "Use torch.autograd.grad."),
        "_reduction": Namespace(
            "nn._reduction", legacy_get_string=lambda a, b: legacy_reduction(a, b, "mean")
        ),
        "common_types": Namespace(
            "nn.common_types",
            **{
                f"_{kind}_{rank}_t": int | tuple[int, ...]
                for kind, rank in itertools.product(("size", "ratio"), ("any", *range(1, 7)))
            },
        ),
    },
    utils: {"_pytree": Namespace("utils._pytree", "Use jax.tree.")},
}
for _module, _members in _ADDED.items():
    vars(_module).update(_members)
for _file, _name in {"weight_norm": "WeightNorm", "spectral_norm": "SpectralNorm"}.items():
    _stub = out_of_reach(f"torch.nn.utils.{_file}.{_name}", _HOOK_OBJECTS)
    setattr(FILES[f"torch.nn.utils.{_file}"], _name, _stub)

_EACH = "add sub mul div lerp addcmul addcdiv sqrt neg abs sign pow reciprocal clamp_min clamp_max"
NAMES: dict[str, Any] = {
    **{f"_foreach_{x}{end}": _for_each(x + end) for x in _EACH.split() for end in ("", "_")},
    **{f"_foreach_{x}": _for_each(x) for x in ("norm", "copy_", "zero_")},
    "_utils": Namespace(
        "_utils",
        "It has none of torch's internals.",
        _accumulate=itertools.accumulate,
        _flatten_dense_tensors=nn.utils.parameters_to_vector,
        _unflatten_dense_tensors=_unflatten,
    ),
    "types": Namespace(
        "types",
        Number=int | float,
        Device=Any,
        _dtype=dtypes.dtype,
        _device=device,
        _size=Size,
        _int=int,
        _float=float,
        _bool=bool,
    ),
    "overrides": Namespace(
        "overrides",
        "Its tensors have no __torch_function__.",
        **{f"has_torch_function{x}": lambda *tensors: False for x in ("", "_unary", "_variadic")},
        is_tensor_like=lambda value: isinstance(value, Tensor),
    ),
    "_jit_internal": Namespace(
        "_jit_internal",
        "TorchScript is not run.",
        **dict.fromkeys(["weak_module", "weak_script_method", "weak_script"], jit.script),
        **{name: getattr(typing, name) for name in ("List", "Dict", "Tuple", "Optional", "Final")},
    ),
    "_inductor": Namespace("_inductor", "torch.compile is nnfront.jit."),
    "_VF": Namespace("_VF", "Use the layers of torch.nn.", **FUNCTIONS),
}
RANDOM = {"fork_rng": _fork_rng}
