"""torch's own sample and error inputs, from ``module_db`` and ``op_db``, do what they do in torch.

Each entry gives a seeded selection of its samples, and all its error inputs. ``TORCH_SAMPLES=7``
is another seed, and ``TORCH_SAMPLES=all`` runs every float32 sample.
"""

import contextlib

import jax
import pytest

import nnfront as nn
import nnfront.functional as F

from . import catalogue
from .declared import DIFFERENCES
from .judging import TorchCannot, findings_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.exhaustive

# The tests go by our names, since torch's lists take too long to import in every collection.
LAYERS = [name for name in nn.__all__ if isinstance(getattr(torch.nn, name, None), type)]


@pytest.fixture(autouse=True)
def _few_threads_and_programs():
    torch.set_num_threads(1)
    yield
    jax.clear_caches()


def undeclared_findings(sample, transform):
    findings = findings_of(sample, transform)
    declared = next((x for x in DIFFERENCES if x.covers(sample, findings)), None)
    if declared is None:
        return findings
    return findings_of(declared.amended(sample)) if declared.amended else []


def check(samples):
    if not samples:
        pytest.skip("torch has no samples for it")
    problems = []
    for count, sample in enumerate(samples):
        if count % 200 == 199:  # Each program holds memory mappings, of which there are few.
            jax.clear_caches()
        # The others take a quicker way. one_hot may need the values for its shape.
        is_compiled = count == 0 and sample.name != "one_hot"
        with contextlib.suppress(TorchCannot):
            findings = undeclared_findings(sample, nn.jit if is_compiled else None)
            problems += [f"{sample} {finding}" for finding in findings]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    check(catalogue.layer_samples(name))


@pytest.mark.parametrize("name", F.__all__)
def test_function(name):
    check(catalogue.function_samples(name))


def test_no_entry_is_left_out():
    assert catalogue.layer_entries().keys() <= set(LAYERS)
    assert catalogue.function_entries().keys() <= set(F.__all__)


@pytest.mark.parametrize("difference", DIFFERENCES, ids=lambda x: x.names.split()[0])
def test_a_declared_difference_still_shows(difference):
    samples = catalogue.function_samples(difference.names.split()[0], most=(1000, 1000))
    meant = filter(difference.applies_to, samples)
    assert any(difference.covers(sample, findings_of(sample)) for sample in meant)


def test_a_wrong_result_is_found(monkeypatch):
    sample = next(x for x in catalogue.function_samples("softplus") if x.call[0][0].numel() > 1)
    right = F.softplus
    wrong = {
        "output has": lambda x, **kwargs: right(x, **kwargs) + 0.01,
        "gradient of input 0 has": lambda x, **kwargs: right(
            2 * x - jax.lax.stop_gradient(x), **kwargs
        ),
        "output is bfloat16": lambda x, **kwargs: right(x, **kwargs).astype("bfloat16"),
    }
    for expected, function in wrong.items():
        monkeypatch.setattr(F, "softplus", function)
        (finding,) = findings_of(sample)
        assert finding.startswith(expected)
