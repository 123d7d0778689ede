"""What the tests of several folders share."""

import ast
import gzip
import importlib.util
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn

HAS_TORCH = importlib.util.find_spec("torch") is not None
X = jnp.asarray(np.random.default_rng(0).normal(size=(6, 4)), jnp.float32)


def eager(function):
    return function


both_ways = pytest.mark.parametrize("compile", [eager, nn.jit], ids=["eager", "jit"])


def close(actual, expected, rtol=1e-5, atol=1e-6, **options):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol, atol, **options)


def near(actual, expected):
    """For the ends of longer computations, which round differently when compiled."""
    close(actual, expected, rtol=1e-4, atol=1e-5)


def near_trees(actual, expected, rtol=1e-4, atol=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, x), y in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        close(x, y, rtol, atol, err_msg=str(path))


def close_to_scale(actual, expected, tolerance):
    """Compares the arrays of two trees, with a tolerance relative to each one's largest value."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.shape == theirs.shape
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        assert np.isfinite(theirs).all()
        close(ours, theirs, rtol=0, atol=tolerance * max(1, np.abs(theirs).max(initial=0)))


def told(error):
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])


def mlp(seed=0):
    nn.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


def total(model, x=X):
    return model(x).sum()


def run(function, *arguments):
    return jax.tree.map(np.asarray, jax.jit(function)(*arguments))


def random_like(arrays, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), arrays)


def make_mesh(shape, names, axis_types=None):
    """A mesh of accelerators if there are enough, else of simulated CPU devices."""
    devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
    return jax.make_mesh(shape, names, axis_types, devices=devices)


class Traces:
    """Counts how often a function's Python code runs, by printing, which nn.jit does not repeat."""

    def __init__(self):
        self.printed = io.StringIO()

    def note(self, *_):
        print(file=self.printed)

    def clear(self):
        self.printed.seek(0)

    def __len__(self):
        return self.printed.tell()


def store(path, tree):
    """Writes Python literals and NumPy arrays. Unlike JSON, it keeps tuples and integer keys."""

    def encode(x):
        return {"dtype": x.dtype.name, "array": x.tolist()} if isinstance(x, np.ndarray) else x

    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(repr(jax.tree.map(encode, tree)).encode(), mtime=0))


def read_stored(path):
    def is_array(x):
        return isinstance(x, dict) and x.keys() == {"dtype", "array"}

    def decode(x):
        return np.array(x["array"], x["dtype"]) if is_array(x) else x

    tree = ast.literal_eval(gzip.decompress(path.read_bytes()).decode())
    return jax.tree.map(decode, tree, is_leaf=is_array)
