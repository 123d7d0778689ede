import pickle

import jax
import pytest

import nnfront as nn
from tests.helpers import near_trees

from .models import Block, X, blocks, outcome, stacked, through


def test_it_is_a_copy_with_a_leading_axis():
    members = blocks()
    stack = pickle.loads(pickle.dumps(nn.stack(members)))
    assert type(stack) is Block
    near_trees(dict(stack.state_dict()), stacked(members.state_dict()))


def test_only_a_slice_can_be_called():
    members = [nn.Sequential(nn.PReLU(4)) for _ in range(2)]
    members[1][0].weight.fill_(0.5)
    stack = nn.stack(members)
    for whole in (stack, stack[0]):
        with pytest.raises(TypeError, match="cannot be called whole"):
            whole(X)
    near_trees(jax.tree.map(lambda array: array[1], stack)(X), members[1](X))


@pytest.mark.exhaustive
def test_gradients_reach_members_that_are_stacked_inside_backward():
    members = blocks()
    expected = outcome(lambda m: nn.scan(through, X, m), members)
    near_trees(
        outcome(lambda m: nn.scan(through, X, nn.stack(m)), members)["grads"], expected["grads"]
    )


def test_bad_use_is_refused():
    with pytest.raises(ValueError, match=r"untie modules\[0\].weight and modules\[1\].weight"):
        nn.stack([Block()] * 2)
    with pytest.raises(ValueError, match=r"modules\[0\] is a Block and modules\[1\] is a ReLU"):
        nn.stack([Block(), nn.ReLU()])
    with pytest.raises(ValueError, match="no parameters or buffers"):
        nn.stack([nn.ReLU()])
    for wrong in ([], [X], Block()):
        with pytest.raises(TypeError, match="one or more modules"):
            nn.stack(wrong)
