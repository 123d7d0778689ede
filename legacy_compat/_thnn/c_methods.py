"""Makes the methods of a C module, which hand their arguments on to the op's row of the table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

import jax

from .activations import THRESHOLD
from .c_modules import CModule
from .calling import Arguments, Body, check_writable, declare, write
from .columns import COL2IM, IM2COL
from .pair import SCRATCH_NAMES, check_shapes, read_array
from .table import PAIRS

_PAIRS = {pair.name: pair for pair in (*PAIRS, THRESHOLD, IM2COL, COL2IM)}

_ATEN_NAMES = {
    "ceilMode": "ceil_mode",
    "gradOutput": "grad_output",
    "input": "self",
    "isTarget": "is_target",
    "lambda": "lambd",
    "negval": "negative_slope",
    "randomSamples": "random_samples",
    "train": "training",
    "weights": "weight",
}
_C_NAMES = {aten: c for c, aten in _ATEN_NAMES.items()}

# A name such as kW or outputHeight is one axis of what ATen takes as a list.
_SIZE = re.compile(r"(?P<list>[a-z]+?)(?P<axis>[BCTHW]|[Hh]eight|[Ww]idth)")
_AXIS_ORDER = "BCTHW"
_LISTS = {
    **dict.fromkeys(["p", "pad"], "padding"),
    **dict.fromkeys(["a", "adj"], "output_padding"),
    **dict.fromkeys(["o", "osize", "output"], "output_size"),
    **dict.fromkeys(["isize", "input"], "input_size"),
    "k": "kernel_size",
    "d": "stride",
    "dilation": "dilation",
}
_COLUMN_LISTS = {**_LISTS, "d": "dilation", "s": "stride"}


def _for_aten(module: CModule, arguments: Arguments) -> Arguments:
    """The arguments under ATen's names, with the sizes gathered into lists."""
    lists = _COLUMN_LISTS if module.op in (IM2COL.name, COL2IM.name) else _LISTS
    gathered: Arguments = {"dilation": 1, **dict.fromkeys(SCRATCH_NAMES)}
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for name, value in arguments.items():
        if name.startswith("pad_"):
            gathered["padding"] = (*gathered.get("padding", ()), value)
        elif size := _SIZE.fullmatch(name):
            sizes[lists[size["list"]]][size["axis"][0].upper()] = value
        else:
            gathered[_ATEN_NAMES.get(name, name)] = value
    for name, by_axis in sizes.items():
        gathered[name] = tuple(by_axis[axis] for axis in _AXIS_ORDER if axis in by_axis)
    return gathered


def _update_output(module: CModule) -> Body:
    pair = _PAIRS[module.op]

    def body(where: str, arguments: Arguments) -> list[Any]:
        check_writable(where, "output", arguments["output"])
        results = pair.run_forward(where, _for_aten(module, arguments))
        contents = {}
        for name, result in results.items():
            if name not in SCRATCH_NAMES:
                as_vector = module.keeps_vector and result.ndim == 0
                contents[_C_NAMES.get(name, name)] = result.reshape(1) if as_vector else result
        overwritten = {"input": contents["output"]} if arguments.get("inplace") else {}
        write(where, arguments, contents | overwritten)
        return [result for name, result in contents.items() if name not in pair.fills]

    return body


def _update_grad_input(module: CModule) -> Body:
    pair = _PAIRS[module.op]

    def body(where: str, arguments: Arguments) -> list[Any]:
        given = {**_for_aten(module, arguments), "output_mask": (True, False, False)}
        gradient = pair.run_backward(where, given)["grad_input"]
        targets = ["gradInput", "gradOutput"] if arguments.get("inplace") else ["gradInput"]
        write(where, arguments, dict.fromkeys(targets, gradient))
        return [gradient]

    return body


@jax.jit
def _accumulate(total: jax.Array, scale: float, gradient: jax.Array) -> jax.Array:
    return (total + scale * gradient).astype(total.dtype)


def _acc_grad_parameters(module: CModule) -> Body:
    pair = _PAIRS[module.op]

    def body(where: str, arguments: Arguments) -> list[Any]:
        has_bias = arguments["gradBias"] is not None
        totals = {}
        for name in ["gradWeight", "gradBias"] if has_bias else ["gradWeight"]:
            check_writable(where, name, arguments[name])
            totals[name] = read_array(where, name, arguments[name])
        if totals["gradWeight"].size == 0:
            raise ValueError(f"{where} adds to gradWeight: start from zeros of the weight's shape.")
        # These gradients depend on the weight's shape alone, so its gradient can stand in for it.
        stand_ins = {"weight": totals["gradWeight"], "output_mask": (False, True, has_bias)}
        _, *gradients = pair.run_backward(where, _for_aten(module, arguments) | stand_ins).values()
        sums: dict[str, jax.Array | None] = {"gradWeight": None, "gradBias": None}
        for (name, total), gradient in zip(totals.items(), gradients, strict=False):
            check_shapes(where, gradient.shape, **{name: total})
            sums[name] = _accumulate(total, arguments["scale"], gradient)
        write(where, arguments, sums)
        return list(sums.values())

    return body


def methods_of(name: str, module: CModule) -> Iterator[Callable[..., Any]]:
    """The module's two or three methods. As in C, they take their arguments by position."""
    for method, names, make_body, job in (
        ("updateOutput", module.update_output, _update_output, "Write the output"),
        ("updateGradInput", module.update_grad_input, _update_grad_input, "Write gradInput"),
        (
            "accGradParameters",
            module.acc_grad_parameters,
            _acc_grad_parameters,
            "Add scale times the gradients to gradWeight and gradBias",
        ),
    ):
        if names:
            arguments = ["state", *names.split()]
            parameters = [Parameter(argument, Parameter.POSITIONAL_ONLY) for argument in arguments]
            doc = f"{job} of THNN's {module.op}, and return what was written."
            yield declare(f"{name}_{method}", parameters, make_body(module), doc)
