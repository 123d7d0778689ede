"""nnfront beside its peers. Run it with ``python -m benchmarks.compare``."""
