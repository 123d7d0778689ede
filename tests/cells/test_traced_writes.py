"""Writing into a cell at an index that is known only when the program runs."""

import numpy as np
import pytest

import nnfront as nn


def test_a_write_out_of_range_raises():
    cache = nn.Buffer(np.zeros(3, np.float32))
    put = nn.jit(lambda index: cache.__setitem__(index, 1.0))
    put(np.int32(-3))
    np.testing.assert_array_equal(cache, [1, 0, 0])
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        put(np.int32(3)), cache.numpy()
    np.testing.assert_array_equal(cache, [1, 0, 0])


def test_a_traced_slice_says_what_to_write():
    cache = nn.Buffer(np.zeros(3, np.float32))
    with pytest.raises(TypeError, match=r"start \+ jnp.arange"):
        nn.jit(lambda start: cache.__setitem__(slice(start, start + 1), 1.0))(np.int32(0))
