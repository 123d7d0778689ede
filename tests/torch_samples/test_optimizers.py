"""torch's own sample and error inputs for its optimizers."""

import warnings

import jax
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import close

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_optimizers import optim_db

pytestmark = pytest.mark.exhaustive
# Gradients are dense, so there is no SparseAdam.
every_optimizer = pytest.mark.parametrize(
    "info", [info for info in optim_db if info.name != "SparseAdam"], ids=lambda info: info.name
)
# The errors of torch's that docs/optimizers.md declares to be none here, by a part of their text.
ACCEPTED = (
    "betas must be either both floats or both Tensors",
    "all optimizer param groups should be with/without names",
    "all optimizer params should be with/without names",
    # These choose among torch's implementations.
    "is not supported for capturable=False and foreach=True",
)
# The warning of torch's that is an error here, as that page also declares.
REFUSED = "duplicate parameters"


def translated(value, parameters):
    """With nnfront's parameters, one for each of torch's, and with arrays for other tensors."""

    def translate(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        array = (leaf.to_dense() if leaf.is_sparse else leaf).detach().numpy()
        if not leaf.requires_grad:
            return array
        if id(leaf) not in parameters:
            parameters[id(leaf)] = nn.Parameter(array)
            parameters[id(leaf)].grad = None if leaf.grad is None else translate(leaf.grad)
        return parameters[id(leaf)]

    return jax.tree.map(translate, value)


@every_optimizer
def test_samples(info):
    shapes = [(4, 3), (2, 5)] if info.name == "Muon" else [(2, 4, 3), (5,)]
    for sample in info.optim_inputs_func(device="cpu", dtype=torch.float32):
        results = []
        for library in torch, nn:
            array = torch.tensor if library is torch else np.asarray
            layers = torch.nn if library is torch else nn
            draws = (np.random.default_rng(0).normal(size=x).astype(np.float32) for x in shapes)
            weights = [layers.Parameter(array(x)) for x in draws]
            options = sample.kwargs if library is torch else translated(sample.kwargs, {})
            optimizer = getattr(library.optim, info.name)(weights, **options)

            def closure(weights=weights):
                for weight in weights:
                    weight.grad = 2 * (weight.detach() - 1)
                return sum(((weight.detach() - 1) ** 2).sum() for weight in weights)

            for _ in range(7):
                optimizer.step(closure)
            results.append(np.concatenate([np.ravel(weight.tolist()) for weight in weights]))
        close(*results, 1e-5, 1e-5, err_msg=sample.desc)


@every_optimizer
def test_error_inputs(info):
    missed = []
    for error in info.optim_error_inputs_func(device="cpu", dtype=torch.float32):
        sample = error.optimizer_error_input
        if any(text in error.error_regex for text in ACCEPTED):
            continue
        params = [torch.nn.Parameter(torch.ones(2, 2))] if sample.params is None else sample.params
        params, options = translated((params, sample.kwargs), {})
        try:
            optimizer = getattr(nn.optim, info.name)(params, **options)
            if error.error_on.name == "STEP_ERROR":
                optimizer.step()
        except (ValueError, TypeError, UserWarning) as raised:
            warns = error.error_type is UserWarning and REFUSED not in error.error_regex
            assert isinstance(raised, UserWarning) == warns, sample.desc
        else:
            missed.append((sample.desc, error.error_regex))
    assert not missed
