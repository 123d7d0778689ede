"""The names that torch, Torch7 and safetensors give to element types."""

from typing import Any

import jax.numpy as jnp
import numpy as np

_FLOAT8 = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
_NAMES = [
    *("bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"float8_{kind}" for kind in _FLOAT8),
]

# By the name of torch's dtype object.
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(getattr(jnp, name)) for name in _NAMES}

# By the first word of a class such as FloatStorage or LongTensor.
CLASS_DTYPES = {
    "Bool": DTYPES["bool"],
    "Byte": DTYPES["uint8"],
    "Char": DTYPES["int8"],
    "Short": DTYPES["int16"],
    "Int": DTYPES["int32"],
    "Long": DTYPES["int64"],
    "BFloat16": DTYPES["bfloat16"],
    "Half": DTYPES["float16"],
    "Float": DTYPES["float32"],
    "Double": DTYPES["float64"],
    "ComplexFloat": DTYPES["complex64"],
    "ComplexDouble": DTYPES["complex128"],
    "QInt8": DTYPES["int8"],
    "QUInt8": DTYPES["uint8"],
    "QInt32": DTYPES["int32"],
}

SAFETENSORS_DTYPES = {
    "BOOL": DTYPES["bool"],
    "BF16": DTYPES["bfloat16"],
    "C64": DTYPES["complex64"],
    "F8_E4M3": DTYPES["float8_e4m3fn"],
    "F8_E4M3FNUZ": DTYPES["float8_e4m3fnuz"],
    "F8_E5M2": DTYPES["float8_e5m2"],
    "F8_E5M2FNUZ": DTYPES["float8_e5m2fnuz"],
    "F8_E8M0": DTYPES["float8_e8m0fnu"],
    **{f"F{bits}": DTYPES[f"float{bits}"] for bits in (16, 32, 64)},
    **{f"I{bits}": DTYPES[f"int{bits}"] for bits in (8, 16, 32, 64)},
    **{f"U{bits}": DTYPES[f"uint{bits}"] for bits in (8, 16, 32, 64)},
}
