"""Compiles for an H100 with XLA's CUDA plugin. Nothing runs, so there are no times or values."""

import collections
import functools
import math
import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jaxlib.mlir import ir

# From NVIDIA's data sheet for the H100 SXM.
_TARGET = """
gpu_device_info {
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98  cuda_compute_capability { major: 9 }
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 20 }  runtime_version { major: 13 }
"""
_NO_LAUNCH = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)", re.MULTILINE)
_ARRAY_TYPE = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COLLECTIVE = re.compile(r" (all-\w+(?:-all)?|reduce-scatter|collective-permute)(?:-start)?\(")
# cuDNN builds attention's kernels only with a driver, so this call takes their place.
_STAND_IN = "cu_threefry2x32_ffi"


@functools.cache
def devices(count: int = 1) -> list[Any]:
    jax.devices()  # This loads the plugin.
    found = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology=f"1x1x{count}"
    )
    return found.devices


def mesh(shape: tuple[int, ...], names: tuple[str, ...], kind: Any) -> jax.sharding.Mesh:
    grid = np.reshape(devices(math.prod(shape)), shape)
    return jax.sharding.Mesh(grid, names, (kind,) * len(shape))


def spec(shape: tuple[int, ...], dtype: Any = "bfloat16", sharding: Any = None) -> Any:
    """An argument that lives on the H100. One such argument takes the whole program there."""
    sharding = sharding or jax.sharding.make_single_device_sharding(devices()[0])
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


@dataclass(frozen=True)
class Plan:
    """One device's part of a program. Sizes are in bytes."""

    # A loop counts as one.
    launches: int
    # The operands and results of each launch, which is the most that it can read and write.
    moved: int
    scratch: int
    # Of each loop's body.
    loop_launches: list[int]
    library_calls: collections.Counter[str]
    collectives: collections.Counter[str]
    scatters: int
    text: str


def _size(types: str) -> int:
    return sum(
        math.prod(int(size) for size in sizes.split(",") if size) * int(bits or 8) // 8
        for bits, sizes in _ARRAY_TYPE.findall(types)
    )


def _bytes_by_launch(text: str, header: str) -> list[int]:
    """For the computation whose first line starts with ``header``."""
    start = text.index(f"\n{header} ")
    instructions = _INSTRUCTION.findall(text[start : text.index("\n}", start)])
    sizes = {name: _size(types) for name, types, _, _ in instructions}
    return [
        sum(sizes[array] for array in {name, *re.findall(r"%[\w.-]+", operands)})
        for name, _, kind, operands in instructions
        if kind not in _NO_LAUNCH
    ]


def _replace_fused_attention(module: Any) -> None:
    """The stand-in keeps the name of the call, so that those which XLA keeps can be counted."""

    def visit(op: Any) -> Any:
        attributes = op.attributes
        if op.name == "stablehlo.custom_call" and "fmha" in attributes["call_target_name"].value:
            name = {"replaces": attributes["call_target_name"]}
            attributes["backend_config"] = ir.DictAttr.get(name)
            attributes["call_target_name"] = ir.StringAttr.get(_STAND_IN)
            attributes["api_version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4)
        return ir.WalkResult.ADVANCE

    with module.context:
        module.operation.walk(visit)


def plan(lowered: jax.stages.Lowered) -> Plan:
    """What ``jitted.lower(spec(...), ...)`` compiles to, for ``jax.jit`` and ``nn.jit`` alike."""
    _replace_fused_attention(lowered.compiler_ir())
    compiled = lowered.compile()
    text = compiled.as_text()
    launches = _bytes_by_launch(text, "ENTRY")
    bodies = re.findall(r" while\(.*body=(%[\w.-]+)", text)
    calls = re.findall(r'(?:custom_call_target=|replaces = )"(__[^"]+)"', text)
    return Plan(
        launches=len(launches),
        moved=sum(launches),
        scratch=compiled.memory_analysis().temp_size_in_bytes,
        loop_launches=[len(_bytes_by_launch(text, body)) for body in bodies],
        library_calls=collections.Counter(calls),
        collectives=collections.Counter(_COLLECTIVE.findall(text)),
        scatters=text.count(" scatter("),
        text=text,
    )
