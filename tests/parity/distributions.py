"""Telling whether two samples come from one distribution."""

import numpy as np

# Two samples of one distribution exceed this scaled distance about once in 100,000 tries.
_KOLMOGOROV_LIMIT = 2.5


def assert_same_distribution(found, wanted, name=""):
    found, wanted = (np.sort(np.asarray(x, np.float64).ravel()) for x in (found, wanted))
    assert found.size == wanted.size, name
    if wanted[0] == wanted[-1]:
        np.testing.assert_array_equal(found, wanted, err_msg=name)
        return
    points = np.concatenate([found, wanted])
    counts = [np.searchsorted(sample, points, side="right") for sample in (found, wanted)]
    distance = np.abs(counts[0] - counts[1]).max() / np.sqrt(2 * found.size)
    assert distance < _KOLMOGOROV_LIMIT, f"{name} has another distribution than in torch"
    # The spread tells a wrong scale from far fewer values than the distance does.
    squares = [(sample - wanted.mean()) ** 2 for sample in (found, wanted)]
    error = np.sqrt((squares[0].var() + squares[1].var()) / found.size)
    assert abs(squares[0].mean() - squares[1].mean()) <= 4.5 * error, f"{name} has another spread"
