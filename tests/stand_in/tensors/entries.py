"""The names in the stand-in's tables, and why some have no samples to be compared on."""

from tests.stand_in import torch

_TABLES = torch._tables
NAMES = sorted(
    {
        *_TABLES.FUNCTIONS,
        *_TABLES.METHODS,
        *(f"linalg.{name}" for name in _TABLES.linear_algebra.LINALG),
        *(f"fft.{name}" for name in _TABLES.fourier.FFT),
    }
)

# The streams differ, so test_random.py checks these by their statistics.
RANDOM = """
    rand rand_like randn randn_like randint randint_like randperm normal multinomial poisson
    bernoulli bernoulli_ uniform uniform_ normal_ random_ cauchy cauchy_ exponential exponential_
    geometric geometric_ log_normal log_normal_
    manual_seed seed initial_seed get_rng_state set_rng_state
"""
RANDOM = frozenset(RANDOM.split())
NOT_COMPARED = {
    "__init__": "torch.Tensor(...) in expressions.py calls it",
    "__copy__": "copy.copy in expressions.py calls it",
    "__deepcopy__": "copy.deepcopy in expressions.py calls it",
    "__reduce_ex__": "pickle in expressions.py calls it",
    "__jax_array__": "torch has no such thing",
    "value": "torch has no such thing",
    "_adopt": "torch has no such thing",
    "_make_subclass": "it is private in torch",
    "cuda": "torch needs a GPU for it",
    "pin_memory": "torch needs a GPU for it",
    "linalg.LinAlgError": "it is a class",
}
