"""Floor 1: mutable state, and the stack of running transforms. It uses only JAX and NumPy."""
