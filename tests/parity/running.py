"""Running a case in either library, and comparing what came out.

An *outcome* is a flat dict of texts and NumPy arrays, such as ``"train: gradient of weight"``.
"""

import math
import operator
import warnings

import jax.numpy as jnp
import numpy as np

from .case import Case
from .libraries import Torch
from .specs import ArraySpec, LibrarySpec, generator, integers, normal, uniform

REFUSED = {"refused": "yes"}


def map_arguments(convert, value, path):
    """Applies ``convert(leaf, path)`` through tuples, lists and dicts."""
    if type(value) in (tuple, list):
        return type(value)(map_arguments(convert, x, f"{path}.{i}") for i, x in enumerate(value))
    if type(value) is dict:
        return {key: map_arguments(convert, x, f"{path}.{key}") for key, x in value.items()}
    return convert(value, path)


def target_of(case, library):
    """The class or function that a case names."""
    in_functional = case.constructor is None and "." not in case.name
    return operator.attrgetter(f"functional.{case.name}" if in_functional else case.name)(
        library.nn
    )


def build(value, library, *seed):
    """An argument in the library's own types."""
    if isinstance(value, ArraySpec):
        return library.array(value.values(*seed), value.dtype)
    if isinstance(value, LibrarySpec):
        return value.build(library)
    if not isinstance(value, Case):
        return value
    if value.constructor is None:
        return target_of(value, library)
    args, kwargs = map_arguments(
        lambda leaf, path: build(leaf, library, *seed, path), value.constructor, "constructor"
    )
    return target_of(value, library)(*args, **kwargs)


def _state_spec(name, like):
    shape = tuple(like.shape)
    if "float" not in str(like.dtype):
        return integers(*shape, low=1, high=5)
    if name.endswith("running_var"):
        return uniform(*shape, low=0.5, high=2)
    return normal(*shape, scale=1 / math.sqrt(max(math.prod(shape[1:]), 1)))


def _drops_at_random(module):
    kind = type(module).__name__
    rate = module.p if "Dropout" in kind else getattr(module, "dropout", 0)
    return kind == "RReLU" or (isinstance(rate, float) and 0 < rate < 1)


class Run:
    """One case, set up in one library and one mode."""

    def __init__(self, case, library, mode):
        self.case, self.library, self.mode = case, library, mode
        self.seed = repr(case)
        self.target = build(case, library, self.seed)
        self.cells, self.state = {}, {}
        if case.constructor is not None:
            self._randomise_state()
            self.target.train(mode == "train")
            self.cells.update(self.target.named_parameters())
        self.args, self.kwargs = case.call or ((), {})
        map_arguments(self._add_input, (self.args, self.kwargs), "input")
        self.before = self._read_state()

    def _randomise_state(self):
        values = {}
        for name, like in self.target.state_dict().items():
            spec = self.case.state.get(name) or _state_spec(name, like)
            values[name] = build(spec, self.library, self.seed, name)
        self.target.load_state_dict(values)

    def _add_input(self, spec, path):
        if isinstance(spec, ArraySpec):
            array = build(spec, self.library, self.seed, path)
            self.cells[path] = self.library.cell(array, spec.differentiable and self.case.gradients)
            if spec.as_cell:
                self.state[path] = self.cells[path]

    def _read_state(self):
        own = {} if self.case.constructor is None else self.target.state_dict()
        return {name: self.library.to_numpy(x) for name, x in {**own, **self.state}.items()}

    def _argument(self, spec, path):
        if not isinstance(spec, ArraySpec):
            return build(spec, self.library, self.seed, path)
        return self.cells[path] if spec.as_cell else self.library.read(self.cells[path])

    def forward(self):
        """The outputs, by their place in the result."""
        args, kwargs = map_arguments(self._argument, (self.args, self.kwargs), "input")
        if self.case.via:
            result = self.case.via(self.library.nn, self.target, *args, **kwargs)
        else:
            result = self.target(*args, **kwargs)
        return dict(_flatten(result, "output"))

    def _loss(self):
        outputs, loss = self.forward(), 0.0
        for name, output in outputs.items():
            if "float" in str(output.dtype):
                cotangent = generator(self.seed, name).normal(size=tuple(output.shape))
                loss = loss + self.library.weighted_sum(output, cotangent.astype(np.float32))
        return loss, outputs

    def _trainable(self):
        wanted = self.cells if self.case.gradients else {}
        return {name: cell for name, cell in wanted.items() if cell.requires_grad}

    def forward_and_backward(self):
        return self.library.backward(self._loss) if self._trainable() else self.forward()

    def outcome(self, outputs):
        to_numpy = self.library.to_numpy
        found = {name: to_numpy(output) for name, output in outputs.items()}
        for name, cell in self._trainable().items():
            gradient = np.zeros_like(to_numpy(cell)) if cell.grad is None else to_numpy(cell.grad)
            found[f"gradient of {name}"] = gradient
        for name, after in self._read_state().items():
            found[f"change in {name}"] = np.asarray(after - self.before[name])
        return {f"{self.mode}: {name}": value for name, value in found.items()}


def _flatten(result, path):
    if isinstance(result, (tuple, list)):
        for index, item in enumerate(result):
            yield from _flatten(item, f"{path}.{index}")
    elif result is not None:
        yield path, result


def _set_up(case, library):
    first = Run(case, library, "train")
    modules = [] if case.constructor is None else list(first.target.modules())
    if case.modes:
        modes = case.modes
    elif any(map(_drops_at_random, modules)):
        modes = ["eval"]
    elif any(hasattr(module, "running_mean") for module in modules):
        modes = ["train", "eval"]
    else:
        modes = ["train"]
    return [first if mode == "train" else Run(case, library, mode) for mode in modes]


def outcome_of(case, library, transform=lambda function: function):
    """Runs all the case's modes in one function, which ``transform`` may compile."""
    runs = _set_up(case, library)
    outputs = transform(lambda: [run.forward_and_backward() for run in runs])()
    outcome = {}
    if case.constructor is not None:
        outcome["state_dict keys"] = " ".join(runs[0].target.state_dict())
        outcome["repr"] = repr(runs[0].target) if case.same_repr else ""
    for run, output in zip(runs, outputs, strict=True):
        outcome |= run.outcome(output)
    return outcome


def attempt(case, library):
    """Does what a refused case describes, and no more."""
    if case.call is None:
        build(case, library, repr(case))
    else:
        Run(case, library, (case.modes or ["train"])[0]).forward()


def torch_outcome(case):
    library = Torch()
    target_of(case, library)
    with warnings.catch_warnings(action="ignore"):
        if case.refusal is None:
            return outcome_of(case, library)
        try:
            attempt(case, library)
        except Exception:
            return REFUSED
    raise AssertionError(f"torch does not refuse {case}")


def assert_same(actual, expected, tolerance):
    assert sorted(actual) == sorted(expected)
    for name, wanted in expected.items():
        found = actual[name]
        if isinstance(wanted, str):
            assert found == wanted, f"{name} is\n{found}\nbut torch has\n{wanted}"
            continue
        types = [f"{array.dtype} {array.shape}" for array in (found, wanted)]
        assert types[0] == types[1], f"{name} is {types[0]}, but torch has {types[1]}"
        if not jnp.issubdtype(wanted.dtype, jnp.floating):
            np.testing.assert_array_equal(found, wanted, err_msg=name)
            continue
        allowed = max(tolerance, 2 * float(jnp.finfo(wanted.dtype).eps))
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        sizes = np.abs(wanted[np.isfinite(wanted)])
        typical = max(np.median(sizes), 1) if sizes.size else 1
        np.testing.assert_allclose(found, wanted, allowed, allowed * typical, err_msg=name)
