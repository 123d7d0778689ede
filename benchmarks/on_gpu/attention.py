"""Attention and its gradients against the plain formula in float64, and which kernel ran."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import nnfront as nn
import nnfront.functional as F

from .attention_cases import Arrays, Case, cases
from .machine import has_gpu, to_host
from .results import Result, Task, compare

# The half types round the weights, the output and the gradients on the way: a few steps of their
# last digit. float32's tolerance is too tight for TF32.
TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5}
_FUSED_CALL = re.compile(r'custom_call_target="__cudnn\$fmha(\w*)"')


def _plain_formula(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, is_causal: bool
) -> torch.Tensor:
    """torch only does the bookkeeping for the derivatives. None of its attention is used."""
    key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    sees_a_key = (scores > -math.inf).any(-1, keepdim=True)
    return (scores.where(sees_a_key, 0).softmax(-1) * sees_a_key) @ value


def _plain(case: Case, arrays: Arrays) -> torch.Tensor:
    inputs, mask = [arrays[name] for name in ("query", "key", "value")], arrays.get("mask")
    if case.how != "layer":
        return _plain_formula(*inputs, mask, case.is_causal)
    projections = zip(
        inputs, arrays["in_proj_weight"].chunk(3), arrays["in_proj_bias"].chunk(3), strict=True
    )
    heads = [
        (x @ weight.T + bias).unflatten(-1, (case.heads, -1)).transpose(1, 2)
        for x, weight, bias in projections
    ]
    mixed = _plain_formula(*heads, mask, case.is_causal).transpose(1, 2).flatten(2)
    return mixed @ arrays["out_proj.weight"].T + arrays["out_proj.bias"]


def _ours(case: Case, dtype: str) -> Callable[[Arrays], jax.Array]:
    def function(arrays: Arrays) -> jax.Array:
        return F.scaled_dot_product_attention(
            *(arrays[name] for name in ("query", "key", "value")),
            arrays.get("mask"),
            is_causal=case.is_causal,
            enable_gqa=case.key_heads is not None,
        )

    if case.how != "layer":
        return jax.vmap(function) if case.how == "vmap" else function
    layer = nn.MultiheadAttention(case.heads * case.width, case.heads, batch_first=True).to(dtype)
    apply, parameters, _ = nn.functionalize(layer)

    def through_layer(arrays: Arrays) -> jax.Array:
        options: dict[str, Any] = {"need_weights": case.need_weights}
        if case.is_causal:
            options |= {"is_causal": True, "attn_mask": ~jnp.tri(*case.lengths, dtype=bool)}
        if "mask" in arrays:
            options["key_padding_mask"] = ~arrays["mask"][:, 0, 0]
        weights = {name: arrays[name] for name in parameters}
        inputs = tuple(arrays[name] for name in ("query", "key", "value"))
        return apply(weights, {}, *inputs, **options)[0][0]

    return through_layer


def _named(output: Any, grads: Arrays) -> Arrays:
    return {"output": output} | {f"gradient of {name}": grad for name, grad in grads.items()}


def program(case: Case, dtype: str) -> Callable[[Arrays, Arrays, jax.Array], Arrays]:
    """From the arrays that are differentiated, the others and the cotangent, to all results."""
    attend = _ours(case, dtype)

    def once(moving: Arrays, fixed: Arrays, cotangent: jax.Array) -> Arrays:
        output, pull_back = jax.vjp(lambda moving: attend(moving | fixed), moving)
        return _named(output, *pull_back(cotangent))

    def twice(moving: Arrays, fixed: Arrays, cotangent: jax.Array) -> Arrays:
        output, pull_back = jax.vjp(
            lambda moving: once(moving, fixed, cotangent)["gradient of query"], moving
        )
        return _named(output, *pull_back(cotangent))

    return twice if case.how == "twice" else once


def _expected(case: Case, moving: Arrays, fixed: Arrays, cotangent: np.ndarray) -> Arrays:
    def exact(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array if array.dtype == bool else array.astype(np.float64))

    moving, fixed, cotangent = jax.tree.map(exact, (moving, fixed, cotangent))
    leaves = [tensor.requires_grad_() for tensor in moving.values()]
    output = _plain(case, moving | fixed)
    if case.how == "twice":
        (output,) = torch.autograd.grad(output, moving["query"], cotangent, create_graph=True)
    grads = torch.autograd.grad(output, leaves, cotangent)
    results = _named(output.detach(), dict(zip(moving, grads, strict=True)))
    return {name: tensor.numpy() for name, tensor in results.items()}


def _has_fused_kernels() -> bool:
    """cuDNN's need an NVIDIA card, from Ampere on."""
    device = jax.devices()[0]
    is_nvidia = has_gpu() and "cuda" in device.client.platform_version.lower()
    return is_nvidia and float(device.compute_capability) >= 8


def kernel_of(lowered_text: str, compiled_text: str) -> str:
    directions = {"Backward" in name for name in _FUSED_CALL.findall(compiled_text)}
    if directions:
        return "cuDNN" if len(directions) == 2 else "cuDNN one way"
    return "tiled" if "dynamic_update_slice" in lowered_text else "whole"


def check(name: str, case: Case, dtype: str, small: bool) -> Iterator[Result]:
    arrays = case.arrays(dtype)
    on_device = jax.device_put(arrays)
    lowered = jax.jit(program(case, dtype)).lower(*on_device)
    compiled = lowered.compile()
    found = {name: to_host(array, small) for name, array in compiled(*on_device).items()}
    kernel = kernel_of(lowered.as_text(), compiled.as_text())
    result = compare(name, found, _expected(case, *arrays), TOLERANCES[dtype], kernel=kernel)
    needed = "tiled" if case.is_long else kernel
    if dtype != "float32" and case.must_fuse and _has_fused_kernels():
        needed = "cuDNN"
    problems = [result.problem, f"the kernel is {kernel}, not {needed}" * (kernel != needed)]
    problems += [f"{name} is {x.dtype}" for name, x in found.items() if x.dtype.name != dtype]
    yield dataclasses.replace(result, problem="; ".join(filter(None, problems)))


def tasks(small: bool) -> dict[str, Task]:
    torch.set_num_threads(1)
    found: dict[str, Task] = {}
    dtypes = list(TOLERANCES)
    for index, (label, case) in enumerate(cases(small).items()):
        for dtype in [dtypes[index % len(dtypes)]] if small else dtypes:
            name = f"{label}, {dtype}"
            found[name] = partial(check, name, case, dtype, small)
    return found
