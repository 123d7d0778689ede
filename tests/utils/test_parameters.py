import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront import utils

GRADS = [np.float32([[3, -4], [0, 1]]), np.float32([-12, 2])]
FLAT = np.concatenate([grad.ravel() for grad in GRADS])


def with_gradients(grads=GRADS):
    parameters = [nn.Parameter(grad) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = grad
    return parameters


def gradients(parameters):
    return np.concatenate([np.ravel(parameter.grad) for parameter in parameters])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (2, 1), (3, "inf"), (0.5, 3.5)])
def test_clip_grad_norm(limit, order, compiled):
    parameters, idle = with_gradients(), nn.Parameter(np.ones(2))
    clip = nn.jit(utils.clip_grad_norm_) if compiled else utils.clip_grad_norm_
    norm = np.linalg.norm(FLAT, float(order))
    np.testing.assert_allclose(clip([*parameters, idle], limit, order), norm, rtol=1e-6)
    scale = min(limit / (norm + 1e-6), 1)
    np.testing.assert_allclose(gradients(parameters), FLAT * scale, rtol=1e-6)
    assert idle.grad is None


def test_the_norm_of_half_precision_gradients_does_not_overflow():
    (parameter,) = with_gradients([np.float16([3000, 4000])])
    assert utils.clip_grad_norm(parameter, 5) == 5000
    assert parameter.grad.dtype == jnp.float16
    np.testing.assert_array_equal(parameter.grad, [3, 4])


def test_gradients_that_are_not_finite():
    parameters = with_gradients([np.float32([1, np.nan])])
    with pytest.raises(RuntimeError, match="non-finite"):
        utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    with pytest.raises(RuntimeError, match="non-finite norm nan"):
        nn.jit(utils.clip_grad_norm_)(parameters, 1, error_if_nonfinite=True)
    assert parameters[0].grad[0] == 1
    assert np.isnan(utils.clip_grad_norm_(parameters, 1))
    assert np.isnan(gradients(parameters)).all()


def test_clipping_nothing():
    assert utils.clip_grad_norm_([nn.Parameter(np.ones(2))], 1) == 0
    assert utils.clip_grad_norm_(nn.ReLU().parameters(), 1) == 0
    assert utils.clip_grad_norm_(filter(lambda p: False, nn.PReLU().parameters()), 1) == 0
    with pytest.raises(TypeError, match="optax"):
        utils.clip_grad_norm_({"weight": jnp.ones(2)}.values(), 1)


ITERATORS = {
    "generator": lambda source: source,
    "list": lambda source: iter(list(source)),
    "filter": lambda source: filter(lambda p: p.requires_grad, source),
    "chain": lambda source: itertools.chain([], source),
}


@pytest.mark.parametrize("clip", [utils.clip_grad_norm_, utils.clip_grad_value_])
@pytest.mark.parametrize("kind", ITERATORS)
@pytest.mark.parametrize("taken", [1, 2, 3])
def test_clipping_refuses_an_iterator_that_has_been_used(clip, kind, taken):
    model = nn.ParameterList(with_gradients())
    iterator = ITERATORS[kind](model.parameters())
    list(itertools.islice(iterator, taken))
    with pytest.raises(ValueError, match=r"used up.*list\(model"):
        clip(iterator, 1)
    np.testing.assert_array_equal(gradients(model), FLAT)
    clip(ITERATORS[kind](model.parameters()), 1)
    assert abs(gradients(model)).max() <= 1


def test_clipping_sees_a_used_iterator_behind_a_new_one():
    model = nn.ParameterList(with_gradients())
    used = model.parameters()
    nn.optim.SGD(used)
    for iterator in [(p for p in used), itertools.chain(model.parameters(), used)]:
        with pytest.raises(ValueError, match="used up"):
            utils.clip_grad_norm_(iterator, 1)


def test_clip_grad_value():
    parameters = with_gradients()
    utils.clip_grad_value_(iter(parameters), 2.5)
    np.testing.assert_array_equal(gradients(parameters), FLAT.clip(-2.5, 2.5))


def test_to_a_vector_and_back():
    parameters = with_gradients()
    np.testing.assert_array_equal(utils.parameters_to_vector(iter(parameters)), FLAT)
    utils.vector_to_parameters(np.arange(6), iter(parameters))
    with pytest.raises(ValueError, match=r"6 elements.*\(7,\)"):
        utils.vector_to_parameters(np.zeros(7), parameters)
    np.testing.assert_array_equal(parameters[0], np.float32([[0, 1], [2, 3]]), strict=True)
    np.testing.assert_array_equal(parameters[1], [4, 5])


def test_gradients_flow_through_the_vector():
    parameters = with_gradients()
    nn.backward(lambda: utils.parameters_to_vector(parameters).sum())
    np.testing.assert_array_equal(gradients(parameters), FLAT + 1)


def test_data_parallel_refuses_to_split_or_move():
    assert nn.DataParallel(nn.Identity(), device_ids=[0])(3) == 3
    assert nn.DataParallel(nn.Identity(), ["cuda:0"], "cuda")(3) == 3
    for devices in [{"device_ids": range(2)}, {"device_ids": ["cuda:1"]}, {"output_device": 1}]:
        with pytest.raises(ValueError, match="shard the batch"):
            nn.DataParallel(nn.Identity(), **devices)


def test_the_total_norm_refuses_what_would_be_wrong():
    with pytest.raises(RuntimeError, match=r"get_total_norm: .* non-finite norm inf"):
        nn.jit(nn.utils.get_total_norm)([jnp.array([jnp.inf])], error_if_nonfinite=True)
    with pytest.raises(ValueError, match="one number"):
        nn.utils.clip_grads_with_norm_([], 1.0, jnp.ones(2))
    assert not jax.grad(nn.utils.get_total_norm)(jnp.ones(2)).any()
