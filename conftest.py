"""Settings for the tests and the doctests."""

import gc
import importlib.util
import os
import signal

import jax
import pytest
from hypothesis import HealthCheck, settings

# Compiling takes most of the time, so XLA is told to hurry. `XLA_FLAGS=` tests its defaults.
QUICK_COMPILES = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    QUICK_COMPILES += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILES)
# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# A torch program, which a test gives to `nnfront run`.
collect_ignore = ["tests/stand_in/idioms.py"]

jax.config.update("jax_num_cpu_devices", 4)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# The libraries make very many lasting objects. Frozen, they are left out of each collection and of
# nn.jit's search for a running function. That search must see the tests' own, which come later.
for library in ("optax", "torch"):
    if importlib.util.find_spec(library):
        importlib.import_module(library)
gc.freeze()
gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each compiled program holds memory mappings, of which a process has a limited number."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def _no_cache_clears_yet(monkeypatch):
    """The warning about repeated clears must not depend on which tests ran before."""
    monkeypatch.setattr("nnfront._state.invalidation._clears", 0)
