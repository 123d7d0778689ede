"""The names of ``torch`` itself that come from tables."""

from __future__ import annotations

import math
from types import FunctionType
from typing import Any

import numpy as np

from nnfront._arrays.autocast import autocast_dtype

from . import _internals, _settings, sparse
from ._core import dtypes, modes
from ._core.missing import FILES, PACKAGE, Namespace, lacks, out_of_reach
from ._core.storage import root_of
from ._core.tensor import Tensor, type_of, wrap
from ._tables import FUNCTIONS
from ._tables.conversion import CONSTANTS, TYPES, Named
from ._tables.fourier import FFT, old_fft
from ._tables.linear_algebra import LINALG
from ._tables.sampling import default_generator
from .nn import functional

# Functions of torch.nn.functional that torch has too.
_SHARED = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d avg_pool1d max_pool1d
    adaptive_avg_pool1d softmax log_softmax selu celu prelu threshold hardshrink cosine_similarity
    pairwise_distance pdist pixel_shuffle pixel_unshuffle bilinear layer_norm group_norm relu_
    max_pool2d max_pool3d
"""


class _Fft(Namespace):
    """Until torch 1.8, ``torch.fft`` was a function."""

    __call__ = staticmethod(old_fft)


class _StorageType(type):
    """A storage is a flat tensor here."""

    dtype: Any

    def __call__(cls, *args: Any) -> Any:
        return TYPES[f"torch.{cls.dtype.kind}Tensor"](*args)

    def from_buffer(cls, buffer: Any, byte_order: str = "native") -> Any:
        stored = cls.dtype.dtype.newbyteorder(byte_order)
        return wrap(np.frombuffer(buffer, stored).astype(cls.dtype.dtype))


class _Storage:
    """What programs ask of a tensor's storage: whether it is another's, and for one like it."""

    def __init__(self, tensor: Any) -> None:
        self._root: Any = root_of(tensor)[0]

    def data_ptr(self) -> int:
        return int(self._root.data_ptr())

    def _new_shared(self, size: int, device: Any = None) -> Any:
        return self._root.new_zeros(size)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(lacks(f"Storage.{name}"))


def _result_type(*operands: Any) -> Any:
    given = [type_of(x) if isinstance(x, Tensor) else x for x in operands]
    kinds = [
        np.broadcast_to(np.zeros((), x.dtype), x.shape) if hasattr(x, "dtype") else x for x in given
    ]
    return dtypes.BY_NUMPY[dtypes.result_type(*kinds)]


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _matmul(input: Any, other: Any, **options: Any) -> Any:
    if isinstance(input, sparse.SparseTensor):
        return input.matmul(other, **options)
    return FUNCTIONS["matmul"](input, other, **options)


def _mm(input: Any, mat2: Any, **options: Any) -> Any:
    return input.mm(mat2, **options)


_RANDOM = ("manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state")
_SPECIAL = {
    name: FUNCTIONS[name]
    for name in [
        "erf",
        "erfc",
        "erfinv",
        "expm1",
        "exp2",
        "log1p",
        "logit",
        "logsumexp",
        "digamma",
        "sinc",
        "xlogy",
        "i0",
    ]
}

NAMES: dict[str, Any] = {
    **FUNCTIONS,
    **{name: getattr(functional, name) for name in _SHARED.split()},
    **_internals.NAMES,
    **_settings.FUNCTIONS,
    **_settings.NAMESPACES,
    **dtypes.BY_NAME,
    **{alias: dtypes.BY_NAME[name] for alias, name in dtypes.ALIASES.items()},
    **{x.__name__: x for x in TYPES.values() if not x.is_cuda},
    **{
        f"{x.kind}Storage": _StorageType(f"{x.kind}Storage", (), {"dtype": x})
        for x in dtypes.BY_NAME.values()
    },
    **CONSTANTS,
    "pi": math.pi,
    "e": math.e,
    "inf": math.inf,
    "nan": math.nan,
    "newaxis": None,
    "layout": Named,
    "memory_format": Named,
    "_assert": _assert,
    "mm": _mm,
    "spmm": _mm,
    "matmul": _matmul,
    "sparse_coo_tensor": sparse.coo_tensor,
    "is_tensor": lambda obj: isinstance(obj, (Tensor, sparse.SparseTensor)),
    "is_storage": lambda obj: False,
    "is_inference_mode_enabled": modes.is_inference_mode_enabled,
    "is_autocast_enabled": lambda device_type=None: autocast_dtype() is not None,
    "get_autocast_dtype": lambda device_type: dtypes.BY_NUMPY.get(
        autocast_dtype(), dtypes.named("bfloat16" if device_type == "cpu" else "float16")
    ),
    "typename": lambda obj: obj.type() if isinstance(obj, Tensor) else type(obj).__qualname__,
    "promote_types": lambda a, b: dtypes.BY_NUMPY[dtypes.promote_types(a.dtype, b.dtype)],
    "result_type": _result_type,
    "linalg": Namespace("linalg", **LINALG),
    "fft": _Fft("fft", **FFT),
    "special": Namespace(
        "special", **_SPECIAL, expit=FUNCTIONS["sigmoid"], gammaln=FUNCTIONS["lgamma"]
    ),
    "random": Namespace(
        "random",
        **{x: FUNCTIONS[x] for x in _RANDOM},
        default_generator=default_generator,
        **_internals.RANDOM,
    ),
    "functional": Namespace("functional", **FUNCTIONS, F=functional, Tensor=Tensor),
}
for _name, _function in FUNCTIONS.items():
    if (
        isinstance(_function, FunctionType)
        and NAMES[_name] is _function
        and _function.__name__ == _name
    ):
        _function.__module__, _function.__qualname__ = PACKAGE, _name  # for pickle
FILES["torch.tensor"] = Namespace("tensor", Tensor=Tensor)

for _name in ("softmax", "log_softmax", "hardshrink", "prelu"):
    setattr(Tensor, _name, getattr(functional, _name))
Tensor.to_sparse = sparse.from_dense  # type: ignore[attr-defined]
Tensor.record_stream = lambda self, stream: None  # type: ignore[attr-defined]
Tensor.storage = Tensor.untyped_storage = Tensor._typed_storage = lambda self: _Storage(self)  # type: ignore[attr-defined]
for _name in ("share_memory_", "sparse_mask"):
    setattr(
        Tensor, _name, out_of_reach(f"Tensor.{_name}", "Its tensors are dense arrays of JAX's.")
    )
