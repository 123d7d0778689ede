"""Formulations that XLA runs faster on a CPU than the default kernels."""
