"""Meshes for tests: of accelerators if there are enough, else of simulated CPU devices."""

import jax


def make_mesh(shape, names, axis_types=None):
    devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
    return jax.make_mesh(shape, names, axis_types, devices=devices)
