"""One op at a time: forward and backward together, and the cost of an eager call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import nnfront as nn
import nnfront.functional as F

from .timing import OURS, Row, check_agreement, take_turns

Shape = tuple[int, ...]
Function = Callable[..., jax.Array]


@dataclass(frozen=True)
class Case:
    """A function of ``functional``, and its twin in JAX. The first arrays are differentiated."""

    function: str
    arrays: Callable[[np.random.Generator], list[np.ndarray]]
    options: dict[str, Any] = field(default_factory=dict)
    in_jax: Function | None = None
    differentiated: int = 1


def _image(shape: Shape) -> Callable[[np.random.Generator], list[np.ndarray]]:
    return lambda random: [random.standard_normal(shape, np.float32)]


def pool(kind: str, shape: Shape, size: int, stride: int, padding: int = 0) -> Case:
    rank = len(shape) - 2
    layout = (1, 1, *[size] * rank), (1, 1, *[stride] * rank)
    margins = [(0, 0)] * 2 + [(padding, padding)] * rank

    def in_jax(x: jax.Array) -> jax.Array:
        if kind == "max":
            return lax.reduce_window(x, -jnp.inf, lax.max, *layout, margins)
        return lax.reduce_window(x, 0.0, lax.add, *layout, margins) / size**rank

    options = {"kernel_size": size, "stride": stride, "padding": padding}
    return Case(f"{kind}_pool{rank}d", _image(shape), options, in_jax)


def global_average(shape: Shape) -> Case:
    in_jax = partial(jnp.mean, axis=(2, 3), keepdims=True)
    return Case("adaptive_avg_pool2d", _image(shape), {"output_size": 1}, in_jax)


def pad(mode: str, shape: Shape, width: int) -> Case:
    widths = [(0, 0)] * 2 + [(width, width)] * 2
    names = {"replicate": "edge", "circular": "wrap"}
    in_jax = partial(jnp.pad, pad_width=widths, mode=names.get(mode, mode))
    return Case("pad", _image(shape), {"pad": (width,) * 4, "mode": mode}, in_jax)


def upsample(mode: str, shape: Shape, *size: int) -> Case:
    method = mode.removesuffix("-exact")
    in_jax = partial(jax.image.resize, shape=(*shape[:2], *size), method=method)
    return Case("interpolate", _image(shape), {"size": size, "mode": mode}, in_jax)


LARGE, ODD, SMALL = (32, 64, 56, 56), (13, 48, 57, 43), (16, 64, 28, 28)
RESAMPLING = {
    "max pool 2/2": pool("max", LARGE, 2, 2),
    "max pool 2/2, odd": pool("max", ODD, 2, 2),
    "max pool 3/2/1": pool("max", LARGE, 3, 2, 1),
    "max pool 3/1/1, odd": pool("max", (8, 32, 35, 35), 3, 1, 1),
    "max pool 3d 2/2": pool("max", (4, 16, 16, 32, 32), 2, 2),
    "avg pool 2/2": pool("avg", LARGE, 2, 2),
    "avg pool 3/2/1, odd": pool("avg", ODD, 3, 2, 1),
    "adaptive avg pool to 1": global_average((32, 512, 7, 7)),
    "reflection pad 1": pad("reflect", LARGE, 1),
    "reflection pad 3, odd": pad("reflect", ODD, 3),
    "replication pad 2, odd": pad("replicate", ODD, 2),
    "nearest x2": upsample("nearest", SMALL, 56, 56),
    "nearest to an odd size": upsample("nearest-exact", (8, 48, 27, 21), 61, 47),
    "bilinear x2": upsample("bilinear", SMALL, 56, 56),
    "bilinear to an odd size": upsample("bilinear", (8, 48, 27, 21), 61, 47),
}


def _conv(shape: Shape, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Case:
    def arrays(random: np.random.Generator) -> list[np.ndarray]:
        shapes = shape, (outputs, shape[1] // groups, size, size)
        return [random.standard_normal(each, np.float32) for each in shapes]

    in_jax = partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[(size // 2, size // 2)] * 2,
        feature_group_count=groups,
    )
    options = {"stride": stride, "padding": size // 2, "groups": groups}
    return Case("conv2d", arrays, options, in_jax, differentiated=2)


CONVOLUTIONS = {
    "3x3, 48 channels at 30x30": _conv((12, 48, 30, 30), 48, 3),
    "3x3, 160 channels at 13x13": _conv((15, 160, 13, 13), 192, 3),
    "3x3, stride 2": _conv((12, 72, 29, 29), 144, 3, 2),
    "1x1": _conv((12, 192, 28, 28), 96, 1),
    "7x7, stride 2, 3 channels": _conv((4, 3, 128, 128), 64, 7, 2),
    "depthwise 3x3": _conv((16, 96, 28, 28), 96, 3, groups=96),
}

SCORES = (1024, 1000)


def _pair(random: np.random.Generator) -> list[np.ndarray]:
    return list(random.standard_normal((2, *SCORES), np.float32))


def _probabilities(random: np.random.Generator) -> list[np.ndarray]:
    return list(random.uniform(0.01, 0.99, (2, *SCORES)).astype(np.float32))


def _signs(random: np.random.Generator) -> list[np.ndarray]:
    scores, other = _pair(random)
    return [scores, np.sign(other)]


def _classes(shape: Shape, random: np.random.Generator) -> list[np.ndarray]:
    targets = random.integers(shape[1], size=(shape[0], *shape[2:]))
    return [random.standard_normal(shape, np.float32), targets]


def _labels(random: np.random.Generator) -> list[np.ndarray]:
    """Five labels for each row, and then -1."""
    labels = random.permuted(np.broadcast_to(np.arange(SCORES[1]), SCORES), axis=1)
    labels[:, 5:] = -1
    return [random.standard_normal(SCORES, np.float32), labels]


LOSSES = {
    "l1": Case("l1_loss", _pair),
    "mse": Case("mse_loss", _pair),
    "smooth l1": Case("smooth_l1_loss", _pair),
    "soft margin": Case("soft_margin_loss", _signs),
    "binary cross-entropy": Case("binary_cross_entropy", _probabilities),
    "kl divergence": Case("kl_div", _probabilities, {"reduction": "batchmean"}),
    "nll": Case("nll_loss", partial(_classes, SCORES)),
    "nll 2d": Case("nll_loss", partial(_classes, (8, 21, 96, 96))),
    "multi margin": Case("multi_margin_loss", partial(_classes, SCORES)),
    "multilabel margin": Case("multilabel_margin_loss", _labels),
}


def _both_ways_in_jax(
    function: Function, arrays: list[np.ndarray], count: int
) -> Callable[[], Any]:
    @jax.jit
    def run(grad: jax.Array, *inputs: jax.Array) -> Any:
        output, pull_back = jax.vjp(lambda *x: function(*x, *inputs[count:]), *inputs[:count])
        return output, *pull_back(grad)

    on_device = jax.device_put(arrays)
    return lambda: jax.block_until_ready(run(*on_device))


def _both_ways_in_torch(case: Case, arrays: list[np.ndarray]) -> Callable[[], Any]:
    from .with_torch import DEVICE, torch, wait

    grad, *inputs = (torch.tensor(array, device=DEVICE) for array in arrays)
    function = getattr(torch.nn.functional, case.function)
    moving = [tensor.requires_grad_() for tensor in inputs[: case.differentiated]]

    def run() -> Any:
        output = function(*inputs, **case.options)
        results = output.detach(), *torch.autograd.grad(output, moving, grad)
        wait()
        return results

    return run


def measure(section: str, name: str, case: Case, contestants: list[str], rounds: int) -> Row:
    random = np.random.default_rng(0)
    ours = partial(getattr(F, case.function), **case.options)
    arrays = case.arrays(random)
    arrays.insert(0, random.standard_normal(jax.eval_shape(ours, *arrays).shape, np.float32))
    calls = {OURS: _both_ways_in_jax(ours, arrays, case.differentiated)}
    if "torch" in contestants:
        calls["torch"] = _both_ways_in_torch(case, arrays)
    if "jax.jit" in contestants and case.in_jax:
        calls["jax.jit"] = _both_ways_in_jax(case.in_jax, arrays, case.differentiated)
    results = {
        contestant: [np.asarray(x.cpu() if contestant == "torch" else x) for x in call()]
        for contestant, call in calls.items()
    }
    check_agreement(name, results, 1e-4 if jax.default_backend() == "cpu" else 2e-3)
    return take_turns(section, name, calls, rounds)


# Each makes something to call eagerly, and the shapes of its arguments.
EAGER: dict[str, Callable[[], tuple[Function, list[Shape]]]] = {
    "F.relu": lambda: (F.relu, [(8, 16)]),
    "F.linear": lambda: (F.linear, [(8, 16), (16, 16), (16,)]),
    "F.softmax": lambda: (partial(F.softmax, dim=1), [(8, 16)]),
    "F.mse_loss": lambda: (F.mse_loss, [(8, 16), (8, 16)]),
    "F.max_pool2d": lambda: (partial(F.max_pool2d, kernel_size=2), [(1, 2, 8, 8)]),
    "F.avg_pool2d": lambda: (partial(F.avg_pool2d, kernel_size=2), [(1, 2, 8, 8)]),
    "F.conv2d": lambda: (partial(F.conv2d, padding=1), [(1, 2, 8, 8), (2, 2, 3, 3)]),
    "F.pad": lambda: (partial(F.pad, pad=[1, 1, 1, 1], mode="reflect"), [(1, 2, 8, 8)]),
    "F.interpolate": lambda: (partial(F.interpolate, scale_factor=2), [(1, 2, 8, 8)]),
    "nn.Linear": lambda: (nn.Linear(16, 16), [(8, 16)]),
}


def measure_eager(section: str, name: str, make: Any, _: list[str], rounds: int) -> Row:
    """The peer is the same computation as one bare jitted call."""
    function, shapes = make()
    random = np.random.default_rng(0)
    arrays = [jnp.asarray(random.standard_normal(shape, np.float32)) for shape in shapes]
    if isinstance(function, nn.Module):
        bare = partial(jax.jit(F.linear), *arrays, function.weight.value, function.bias.value)
    else:
        bare = partial(jax.jit(function), *arrays)
    calls = {
        OURS: lambda: function(*arrays).block_until_ready(),
        "jax.jit": lambda: bare().block_until_ready(),
    }
    check_agreement(name, {key: [np.asarray(call())] for key, call in calls.items()}, 1e-5)
    return take_turns(section, name, calls, rounds)
