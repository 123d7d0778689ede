"""nnfront checked and timed on a real GPU. Run it with ``python -m benchmarks.on_gpu``."""
