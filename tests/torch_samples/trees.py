"""Walking the arguments and the results of a sample."""

import pytest

torch = pytest.importorskip("torch")


def map_leaves(convert, value):
    if type(value) in (tuple, list):
        return type(value)(map_leaves(convert, item) for item in value)
    if type(value) is dict:
        return {key: map_leaves(convert, item) for key, item in value.items()}
    return convert(value)


def tensors_in(value):
    """Each tensor once, so that a query which is the key stays that."""
    leaves = []
    map_leaves(leaves.append, value)
    return list({id(x): x for x in leaves if isinstance(x, torch.Tensor)}.values())


def flatten(result, path):
    if isinstance(result, (tuple, list)):
        for index, item in enumerate(result):
            yield from flatten(item, f"{path}.{index}")
    elif result is not None:
        yield path, result
