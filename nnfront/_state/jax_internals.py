"""All that nnfront takes from JAX's unstable modules, or reads in the text of JAX's errors.

``tests/state/test_jax_internals.py`` fails, by name, for whichever of these JAX changes.
"""

from __future__ import annotations

import re

from jax.experimental.hijax import register_hitype as register_hitype
from jax.extend import source_info_util as source_info_util
from jax.extend.core import (
    Jaxpr as Jaxpr,
    JaxprEqn as JaxprEqn,
    Literal as Literal,
    Primitive as Primitive,
    Var as Var,
    get_opaque_trace_state as get_opaque_trace_state,
    jaxprs_in_params as jaxprs_in_params,
    set_current_trace as set_current_trace,
    take_current_trace as take_current_trace,
)
from jax.interpreters.ad import zeros_like_aval as zeros_like_aval
from jax.interpreters.partial_eval import dce_jaxpr as dce_jaxpr
from jax.interpreters.xla import canonicalize_dtype_handlers as canonicalize_dtype_handlers

# JAX gives these errors no class of their own. A sharded type is written as float32[8@data].
ABOUT_SHARDING = re.compile(r"shard|mesh|\d@", re.IGNORECASE)
DIFFERENT_DEVICES = re.compile("incompatible devices")
BATCHED_OUTPUT = re.compile("out_axes")
EXPORTED_CALLBACK = re.compile("host_callbacks")
# The names of the effects that running Python has. JAX does not export their classes.
PYTHON_EFFECT = re.compile(r"(Ordered)?(IO|Debug)Effect|\w*(Callback|CallTf)\w*Effect")


def says(error: Exception, text: re.Pattern[str]) -> bool:
    return text.search(f"{type(error).__name__} {error}") is not None
