"""What XLA's GPU compiler makes of nnfront for an H100. It needs the CUDA plugin, but no GPU."""

import importlib.util

import pytest

if not any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
    pytest.skip("needs JAX's CUDA plugin", allow_module_level=True)

MIB = 2**20
WEIGHT_GRADIENT = "__cudnn$convBackwardFilter"


def fused_attention_calls(plan):
    """How many forward and backward calls of cuDNN's attention there are."""
    names = [name for name in plan.library_calls.elements() if "fmha" in name]
    backward = sum(name.endswith("Backward") for name in names)
    return len(names) - backward, backward
