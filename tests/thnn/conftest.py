import jax
import pytest

# The recorder needs PyTorch 1.0.0.
collect_ignore = ["data"]


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
    """These tests run thousands of tiny programs once each, so optimising them does not pay."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
