"""Counting the multiplications and additions of a jaxpr's matrix products and convolutions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from .._state.jax_internals import jaxprs_in_params


class Work(NamedTuple):
    """The FLOPs of one equation, and the names of all the scopes around it."""

    flops: int
    scopes: str
    # False in a loop whose length depends on values, which is counted once.
    exact: bool = True


def work_in(jaxpr: Any, scopes: str = "", transposed: bool = False) -> Iterator[Work]:
    """``transposed`` says that this is the inside of a transposed convolution."""
    for eqn in jaxpr.eqns:
        name, inner_jaxprs = eqn.primitive.name, list(jaxprs_in_params(eqn.params))
        if not inner_jaxprs and name not in ("dot_general", "conv_general_dilated"):
            continue
        here = f"{scopes}/{eqn.source_info.name_stack}"
        if name == "dot_general":
            yield Work(_product_flops(eqn), here)
        elif name == "conv_general_dilated":
            yield Work(_convolution_flops(eqn, transposed), here)
        elif name == "cond":
            yield from _branch_work(eqn, here, transposed)
        else:
            inside = transposed or eqn.params.get("name") == "convolution_transpose"
            for inner in inner_jaxprs:
                for flops, where, exact in work_in(inner, here, inside):
                    yield Work(int(flops * _repeats(eqn)), where, exact and name != "while")


def _product_flops(eqn: Any) -> int:
    (summed, _), _ = eqn.params["dimension_numbers"]
    if not summed:  # an elementwise product, as einsum writes it
        return 0
    depth = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
    return int(2 * eqn.outvars[0].aval.size * depth)


def _convolution_flops(eqn: Any, transposed: bool) -> int:
    image, weight, output = (variable.aval for variable in (*eqn.invars, *eqn.outvars))
    image_axes, weight_axes, _ = eqn.params["dimension_numbers"]
    if transposed or max(eqn.params["lhs_dilation"], default=1) > 1:
        # Each input meets the whole window. The zeros put between and around them are no work.
        return int(2 * image.size // max(image.shape[image_axes[1]], 1) * weight.size)
    return int(2 * output.size * weight.size // max(weight.shape[weight_axes[0]], 1))


def _branch_work(eqn: Any, scopes: str, transposed: bool) -> list[Work]:
    """The default among kernels for several platforms, and otherwise the dearest branch."""
    branches = eqn.params["branches"]
    platforms = eqn.params.get("branches_platforms") or ()
    if None in platforms:
        branches = [branches[platforms.index(None)]]
    costs = [list(work_in(branch.jaxpr, scopes, transposed)) for branch in branches]
    return max(costs, key=lambda works: sum(work.flops for work in works))


def _repeats(eqn: Any) -> int | Fraction:
    if eqn.primitive.name == "scan":
        # Long causal attention skips hidden keys, which count all the same.
        skips = re.search(r"(\d+)_of_(\d+)_keys\W*$", str(eqn.source_info.name_stack))
        return int(eqn.params["length"]) * (Fraction(int(skips[2]), int(skips[1])) if skips else 1)
    if eqn.primitive.name == "shard_map":
        return math.prod(eqn.params["mesh"].shape[axis] for axis in eqn.params["manual_axes"])
    return 1
