"""Programs that run in torch and in nnfront alike. Each returns a dict of texts and arrays.

``python -m tests.utils.scenarios`` stores what torch gives.
"""

import functools
import importlib
import zlib
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import nnfront
from tests.helpers import eager, store
from tests.parity.libraries import Nnfront, Torch

PATH = Path(__file__).parent / "stored" / "scenarios.txt.gz"
SCENARIOS, USUAL = {}, set()


class Kit:
    """One library, with what a scenario needs of it. ``transform`` may compile each step."""

    def __init__(self, is_torch, transform=eager):
        self.library, self.transform = Torch() if is_torch else Nnfront(), transform
        self.nn, self.utils = self.library.nn, self.library.nn.utils
        self.xp = self.library.torch if is_torch else jnp
        self.optim = self.xp.optim if is_torch else nnfront.optim
        self.prune = importlib.import_module(f"{self.utils.__name__}.prune")
        self.parametrize, self.ready = self.utils.parametrize, self.utils.parametrizations

    def normal(self, *shape, seed=""):
        return self.array(_normal(shape, seed))

    def array(self, values):
        return self.library.array(np.asarray(values), "float32")

    def fill(self, module):
        """Gives all floating-point state values that are the same in both libraries."""
        state = module.state_dict()
        for name, like in state.items():
            values = _normal(tuple(like.shape), name)
            if "float" in str(like.dtype):
                state[name] = self.array(abs(values) + 0.5 if "var" in name else values / 2)
        module.load_state_dict(state)
        return module

    def describe(self, module, when):
        state = module.state_dict()
        return {
            f"{when}: repr": repr(module),
            f"{when}: keys": " ".join(state),
            f"{when}: trained": " ".join(
                n for n, p in module.named_parameters() if p.requires_grad
            ),
            **{f"{when}: {name}": self.numpy(value) for name, value in state.items()},
        }

    def numpy(self, array):
        return np.array(self.library.to_numpy(array))

    def train(self, module, x, optimizer=None, steps=2):
        optimizer = optimizer or self.optim.SGD(module.parameters(), lr=0.05, momentum=0.9)

        def loss():
            output = module(x)
            return self.library.weighted_sum(output, _normal(tuple(output.shape), "dy")), output

        @self.transform
        def step():
            optimizer.zero_grad()
            output = self.library.backward(loss)
            optimizer.step()
            return output

        outputs = {f"output {i}": self.numpy(step()) for i in range(steps)}
        return outputs | self.describe(module, "trained")


def _normal(shape, seed):
    rng = np.random.default_rng(zlib.crc32(f"{shape}{seed}".encode()))
    return rng.normal(size=shape).astype(np.float32)


def scenario(*variants, usual=()):
    """Each variant is the further arguments of one scenario. ``usual`` lists the quick ones."""

    def add(function):
        for position, arguments in enumerate(variants or [()]):
            name = f"{function.__name__}{list(arguments) or ''}"
            SCENARIOS[name] = functools.partial(lambda f, a, kit: f(kit, *a), function, arguments)
            USUAL.update([name] if position in usual else [])
        return function

    return add


# Parametrizations


@scenario((True,), (False,), usual=[0])
def a_chain_of_parametrizations(kit, leave):
    class Symmetric(kit.nn.Module):
        def forward(self, x):
            return kit.xp.triu(x) + kit.xp.triu(x, 1).T

    class Scaled(kit.nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = kit.nn.Parameter(kit.array(2.0))

        def forward(self, x):
            return x * self.factor

        def right_inverse(self, x):
            return x / self.factor

    layer = kit.fill(kit.nn.Linear(3, 3))
    for name, kind in ("weight", Scaled), ("bias", Scaled), ("weight", Symmetric):
        kit.parametrize.register_parametrization(layer, name, kind())
    layer.bias = kit.normal(3)
    found = kit.describe(layer, "registered") | kit.train(layer, kit.normal(2, 3))
    kit.parametrize.remove_parametrizations(layer, "weight", leave)
    found |= kit.describe(layer, "half removed")
    kit.parametrize.remove_parametrizations(layer, "bias", leave)
    return found | kit.describe(layer, "removed")


@scenario((True,), (False,))
def several_originals(kit, trained):
    class RankOne(kit.nn.Module):
        def forward(self, column, row):
            return column[:, None] * row[None]

        def right_inverse(self, x):
            return x[:, 0], x[0] / x[0, 0]

    layer = kit.fill(kit.nn.Linear(3, 2))
    layer.weight.requires_grad = trained
    kit.parametrize.register_parametrization(layer, "weight", RankOne())
    found = kit.describe(layer, "registered")
    layer.weight = kit.normal(2, 3)
    found |= kit.train(layer, kit.normal(2, 3))
    other = kit.parametrize.transfer_parametrizations_and_params(
        layer, kit.fill(kit.nn.Linear(3, 2))
    )
    kit.parametrize.remove_parametrizations(layer, "weight")
    return found | kit.describe(layer, "removed") | kit.describe(other, "transferred")


@scenario()
def a_parametrized_buffer(kit):
    norm = kit.fill(kit.nn.BatchNorm1d(3)).eval()
    kit.parametrize.register_parametrization(norm, "running_var", kit.nn.Softplus())
    found = kit.train(norm, kit.normal(2, 3))
    return found | kit.describe(kit.parametrize.remove_parametrizations(norm, "running_var"), "end")


@scenario(
    *(
        (shape, name, trivializes)
        for name in ("householder", "matrix_exp", "cayley", None)
        for shape in ((4, 2), (3, 3), (2, 4), (2, 3, 2))
        for trivializes in (True, False)
        if name or (trivializes and len(shape) == 2)
    ),
    usual=[1, 10],
)
def orthogonal(kit, shape, name, trivializes):
    class Product(kit.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = kit.nn.Parameter(kit.normal(*shape))

        def forward(self, x):
            return self.weight @ x

    layer = kit.ready.orthogonal(Product(), "weight", name, use_trivialization=trivializes)
    found = {"start": kit.numpy(layer.weight)}
    if trivializes or name == "householder":
        layer.weight = kit.normal(*shape, seed="assigned")
        found["assigned"] = kit.numpy(layer.weight)
    if trivializes and shape[-1] != shape[-2]:  # It is filled up with random columns.
        base = np.linalg.qr(_normal((*shape[:-2], max(shape[-2:]), max(shape[-2:])), "base"))[0]
        layer.load_state_dict({"parametrizations.weight.0.base": kit.array(base)}, strict=False)
    return found | kit.train(layer, kit.normal(shape[-1], 2), steps=3)


@scenario(("weight", 0), ("weight", 1), ("weight", None), ("weight", -2), ("bias", 0), usual=[0])
def weight_norm(kit, name, dim):
    layer = kit.ready.weight_norm(kit.fill(kit.nn.Conv1d(2, 3, 2)), name, dim)
    found = kit.describe(layer, "registered")
    old = layer.state_dict()
    for position, suffix in enumerate("gv"):
        old[f"{name}_{suffix}"] = old.pop(f"parametrizations.{name}.original{position}") + 1
    layer.load_state_dict(old)
    found |= kit.train(layer, kit.normal(2, 2, 4))
    return found | kit.describe(kit.parametrize.remove_parametrizations(layer, name), "removed")


@scenario(
    ("Conv1d", {}, True),
    ("Conv1d", {}, False),
    ("Conv1d", {"n_power_iterations": 3, "dim": -1, "eps": 2.0}, True),
    ("Conv1d", {"name": "bias"}, True),
    ("ConvTranspose1d", {}, True),
    usual=[0],
)
def spectral_norm(kit, kind, options, training):
    layer = kit.fill(kit.ready.spectral_norm(getattr(kit.nn, kind)(2, 3, 2), **options))
    found = kit.train(layer.train(training), kit.normal(2, 2, 4))
    with kit.parametrize.cached():
        found["cached"] = kit.numpy(layer.weight + layer.weight)
    return found | kit.describe(layer, "read")


# Pruning


@scenario(
    (("l1_unstructured", 0.3), ("ln_structured", 0.25, 2, 0), ("l1_unstructured", 0.5)),
    (("identity",), ("l1_unstructured", 5), ("l1_unstructured", 0), ("identity",)),
    (("ln_structured", 1, 1, 1), ("ln_structured", 0.5, "fro", 1), ("ln_structured", 1, "nuc", -1)),
    (("ln_structured", 1, float("inf"), 0), ("ln_structured", 1, -float("inf"), -3)),
    (("l1_unstructured", 1.0), ("l1_unstructured", 0.5)),
    usual=[0],
)
def pruning(kit, *rounds):
    layer, found = kit.fill(kit.nn.Conv1d(3, 4, 2)), {}
    optimizer = kit.optim.SGD(layer.parameters(), lr=0.05, momentum=0.9)
    for number, (method, *arguments) in enumerate(rounds):
        getattr(kit.prune, method)(layer, "weight", *arguments)
        found |= kit.describe(layer, f"round {number}")
    found |= kit.train(layer, kit.normal(2, 3, 4), optimizer)
    return found | kit.describe(kit.prune.remove(layer, "weight"), "removed")


@scenario(usual=[0])
def pruning_by_scores_and_masks(kit):
    class EveryOther(kit.prune.BasePruningMethod):
        PRUNING_TYPE = "unstructured"

        def compute_mask(self, t, default_mask):
            return default_mask * kit.array(np.arange(len(t)) % 2)

    layer, prune = kit.fill(kit.nn.Linear(5, 4)), kit.prune
    prune.l1_unstructured(layer, "weight", 3, importance_scores=kit.normal(4, 5))
    prune.ln_structured(layer, "weight", 1, 2, 1, importance_scores=kit.normal(4, 5, seed=1))
    prune.custom_from_mask(layer, "weight", kit.normal(4, 5, seed=2) > -1)
    history = EveryOther.apply(layer, "weight")
    EveryOther.apply(layer, "bias")
    alone = prune.L1Unstructured(2).prune(kit.normal(5), kit.array([1, 1, 0, 1, 1]))
    names = " ".join(type(method).__name__ for method in history)
    return kit.describe(layer, "pruned") | {"history": names, "alone": kit.numpy(alone)}


@scenario(usual=[0])
def global_pruning(kit):
    model = kit.fill(kit.nn.Sequential(kit.nn.Linear(5, 4), kit.nn.Linear(4, 3)))
    pairs = [(model[0], "weight"), (model[1], "weight"), (model[1], "bias")]
    kit.prune.l1_unstructured(model[0], "weight", 4)
    kit.prune.global_unstructured(pairs, kit.prune.L1Unstructured, amount=0.2)
    found = kit.describe(model, "once")
    scores = {pairs[1]: kit.normal(3, 4) / 2}
    kit.prune.global_unstructured(pairs, kit.prune.L1Unstructured, scores, amount=6)
    return found | kit.describe(model, "twice")


# Lazy layers


@scenario(
    ("Linear", (4,), (2, 3)),
    ("Linear", (4, False), (3,)),
    ("Conv1d", (4, 2, 1, "same", 2, 2), (2, 5)),
    ("Conv2d", (4, 2), (1, 3, 3, 3)),
    ("Conv3d", (2, 1), (1, 3, 2, 2, 2)),
    ("ConvTranspose1d", (6, 2, 2, 1, 1, 2, False, 2), (1, 4, 3)),
    ("ConvTranspose2d", (2, 2), (3, 2, 2)),
    ("ConvTranspose3d", (2, 1), (1, 3, 2, 2, 2)),
    ("BatchNorm1d", (), (4, 3)),
    ("BatchNorm2d", (1e-3, None, False), (2, 3, 2, 2)),
    ("BatchNorm3d", (1e-3, 0.2, True, False), (2, 3, 2, 1, 2)),
    ("InstanceNorm1d", (), (2, 3, 4)),
    ("InstanceNorm2d", (), (2, 3, 2, 2)),
    ("InstanceNorm3d", (), (2, 3, 2, 1, 2)),
    usual=[5, 8],
)
def lazy(kit, name, arguments, shape):
    layer, x = getattr(kit.nn, f"Lazy{name}")(*arguments), kit.normal(*shape)
    found = {"before": f"{layer!r} {[(key, repr(x)[:7]) for key, x in _lazy_items(layer)]}"}
    parameters = list(layer.parameters())
    optimizer = kit.optim.Adam(parameters, lr=0.01) if parameters else None
    kit.transform(layer)(x)
    if "Norm" in name:  # whose starting values are not random
        found |= kit.describe(layer, "called")
    found |= kit.describe(kit.fill(layer), "filled")
    loaded = getattr(kit.nn, f"Lazy{name}")(*arguments)
    loaded.load_state_dict(layer.state_dict())
    found["loaded"] = f"{type(loaded).__name__} {loaded.has_uninitialized_params()}"
    if "Instance" not in name:  # torch's go on expecting 0 channels.
        found["loaded output"] = kit.numpy(kit.transform(loaded.eval())(x))
    return found | (kit.train(layer, x, optimizer) if optimizer else {})


def _lazy_items(layer):
    return [item for item in layer.state_dict().items() if "num_batches" not in item[0]]


# The rest


@scenario(
    ("Conv1d", (4, 6, 2), {"bias": False}, True),
    ("Conv1d", (4, 6, 2), {"groups": 2}, False),
    ("ConvTranspose1d", (4, 6, 2), {}, True),
    ("Linear", (4, 6), {}, True),
    ("Linear", (4, 6), {"bias": False}, True),
    usual=[0, 2, 3],
)
def fusion(kit, kind, arguments, options, affine):
    layer = kit.fill(getattr(kit.nn, kind)(*arguments, **options)).eval()
    norm = kit.fill(kit.nn.BatchNorm1d(6, eps=0.1, affine=affine)).eval()
    rest = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    family, flags = ("linear", ()) if kind == "Linear" else ("conv", ("Transpose" in kind,))
    fused = getattr(kit.utils, f"fuse_{family}_bn_eval")(layer, norm, *flags)
    pair = getattr(kit.utils, f"fuse_{family}_bn_weights")(layer.weight, layer.bias, *rest, *flags)
    found = {f"{i}, {x.requires_grad}": kit.numpy(x) for i, x in enumerate(pair)}
    return found | kit.describe(fused, "fused") | kit.describe(layer, "left")


@scenario((2, 1.0), (1, 100.0), ("inf", 0.5), (0.5, 1.0), usual=[0])
def clipping_in_two_parts(kit, order, limit):
    parameters = [kit.nn.Parameter(kit.normal(*shape)) for shape in [(2, 3), (4,), (1,)]]
    for parameter in parameters[:2]:
        parameter.grad = kit.normal(*parameter.shape, seed="gradient")

    @kit.transform
    def clip():
        total = kit.utils.get_total_norm([p.grad for p in parameters[:2]], order, True)
        kit.utils.clip_grads_with_norm_(parameters, limit, total)
        return total, kit.utils.get_total_norm(parameters[0], order), kit.utils.get_total_norm([])

    return {
        str(i): kit.numpy(x) for i, x in enumerate([*clip(), *(p.grad for p in parameters[:2])])
    }


@scenario(("float16",), ("torch.HalfTensor",), usual=[0])
def casting_with_type(kit, name):
    norm = kit.fill(kit.nn.BatchNorm1d(2))
    return kit.describe(norm.type(name if "." in name else kit.library.dtype(name)), "cast")


if __name__ == "__main__":
    store(PATH, {name: run(Kit(is_torch=True)) for name, run in SCENARIOS.items()})
