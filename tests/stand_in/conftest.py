import jax
import pytest


@pytest.fixture(autouse=True)
def _real_64_bit_types():
    """Importing the stand-in sets this for good, which the other tests must not see."""
    before = jax.config.jax_explicit_x64_dtypes
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    yield
    jax.config.update("jax_explicit_x64_dtypes", before)
