"""nn.detect_anomaly, and the paths that compiled programs carry."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import nnfront as nn
from tests.helpers import make_mesh

from .test_summary import Apply

ONES = np.ones((4, 2), np.float32)
slow = pytest.mark.exhaustive


def around(function):
    return nn.detect_anomaly()(nn.jit(function))


def inside(function):
    return nn.jit(nn.detect_anomaly()(function))


def eagerly(function):
    return nn.detect_anomaly()(function)


every_way = pytest.mark.parametrize(
    "checked", [around, pytest.param(inside, marks=slow), pytest.param(eagerly, marks=slow)]
)


@every_way
def test_the_first_bad_output_is_named_and_nothing_is_lost(checked):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Sequential(Apply(jnp.sqrt), nn.Linear(2, 2)))
    optimizer = nn.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        nn.backward(lambda: model(x).sum())
        optimizer.step()

    before = model.state_dict()
    with pytest.raises(FloatingPointError, match=r"Sequential\.1\.0 \(Apply\) holds NaN.*finite"):
        checked(step)(ONES.cumsum(0))
    with pytest.raises(FloatingPointError, match=r"Sequential\.0 .*input already held NaN"):
        checked(model)(ONES * np.nan)
    jax.tree.map(np.testing.assert_array_equal, model.state_dict(), before)


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(np.zeros(2, np.float32))

    def forward(self, x):
        return x + jnp.sqrt(self.weight)


@every_way
@pytest.mark.parametrize(
    "layer, loss, message",
    [
        (lambda: Apply(lambda x: jnp.sqrt(x - x)), jnp.sum, r"input of Sequential\.1 "),
        (Root, jnp.sum, r"parameter 1\.weight, in Sequential\.1 "),
        (nn.Identity, lambda y: jnp.sqrt(y - y).sum(), "what the loss"),
    ],
)
@slow
def test_the_first_bad_gradient_is_named(checked, layer, loss, message):
    model = nn.Sequential(nn.PReLU(), layer(), nn.Identity())
    with pytest.raises(FloatingPointError, match=message):
        checked(lambda: nn.backward(lambda: loss(model(ONES))))()
    assert model[0].weight.grad is None


@pytest.mark.parametrize("checked", [around, eagerly, pytest.param(inside, marks=slow)])
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda loss, model: nn.backward(loss, model),
        pytest.param(lambda loss, model: nn.grad(loss)(model), marks=slow),
        pytest.param(lambda loss, model: nn.GradScaler().backward(loss, model), marks=slow),
    ],
)
def test_a_bad_loss_with_finite_gradients(checked, differentiate):
    model = nn.BatchNorm1d(2)

    def loss(model):
        return jnp.log(-1 - abs(model(ONES))).sum()

    with pytest.raises(FloatingPointError, match="The loss holds NaN"):
        checked(lambda: differentiate(loss, model))()
    assert model.weight.grad is None and model.num_batches_tracked == 0


def test_a_loss_is_never_a_mask_but_weighted_scores_may_hold_one():
    scores = nn.Parameter(np.ones(2, np.float32))
    mask = np.array([0, -np.inf], np.float32)
    with nn.detect_anomaly():
        with pytest.raises(FloatingPointError, match="The loss holds -inf"):
            nn.backward(lambda: (scores + mask).sum())
        nn.backward(lambda: scores + mask, gradient=np.array([1.0, 0.0]))
    assert np.asarray(scores.grad).tolist() == [1, 0]


def test_no_program_is_stale_and_none_pays_when_it_is_off():
    model = nn.Sequential(nn.Linear(2, 2))
    model[0].bias.fill_(np.inf)
    compiled = nn.jit(model)
    for _ in range(2):
        assert np.isinf(compiled(ONES)).all()
        message = r"parameter 0\.bias already held inf"
        with pytest.raises(FloatingPointError, match=message), nn.detect_anomaly():
            compiled(ONES)
    assert "callback" not in compiled.lower(ONES).as_text()


@slow
@pytest.mark.parametrize("checked", [around, eagerly])
def test_finite_gradients_are_unchanged(checked):
    model = nn.Sequential(nn.Linear(2, 2), nn.checkpoint(nn.Linear(2, 2)), nn.Tanh())
    gradient = nn.grad(lambda model: model(ONES).sum())
    expected, actual = gradient(model), checked(gradient)(model)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), actual, expected)


@slow
def test_a_mask_is_no_anomaly_until_it_makes_one():
    class Mask(nn.Module):
        def forward(self, x):
            return jnp.where(x > 0, x, float("-inf"))

    policy = around(nn.Sequential(Mask(), nn.LogSoftmax(0)))
    assert policy(np.array([1.0, 0.0])).tolist() == [0, -np.inf]
    with pytest.raises(FloatingPointError, match=r"LogSoftmax.*already held -inf"):
        policy(np.zeros(2))
    with pytest.raises(FloatingPointError, match="allow_neg_inf"):
        eagerly(Apply(jnp.log))(np.zeros(2))
    with nn.detect_anomaly(allow_neg_inf=True):
        assert np.isneginf(Apply(jnp.log)(np.zeros(2))).all()


@slow
@pytest.mark.parametrize("checked", [around, eagerly])
@pytest.mark.parametrize(
    "transform", [jax.jit, jax.vmap, jax.checkpoint, nn.vmap, lambda f: lambda x: jax.lax.map(f, x)]
)
def test_under_other_transforms(checked, transform):
    model = nn.Sequential(nn.Identity(), Apply(jnp.sqrt), nn.Identity())
    function = checked(transform(lambda x: model(x)))
    for _ in range(2):
        with pytest.raises(FloatingPointError, match=r"Sequential\.1 "):
            function(-ONES)
        np.testing.assert_array_equal(function(ONES), ONES)


@slow
def test_on_a_mesh():
    model = nn.Sequential(nn.Identity(), Apply(jnp.sqrt), nn.Identity())
    sharding = NamedSharding(make_mesh((4,), ("data",)), PartitionSpec("data"))
    with pytest.raises(FloatingPointError, match=r"Sequential\.1 "):
        around(model)(jax.device_put(2 - ONES.cumsum(0), sharding))


def test_it_is_refused_where_it_could_not_raise():
    with pytest.raises(RuntimeError, match="around the call"):
        jax.jit(eagerly(nn.ReLU()))(ONES)


def test_programs_carry_paths_forward_and_backward():
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(2, 2))])

        def loss(self, x):
            return self.blocks[0](x).sum()

    step = nn.jit(lambda model, x: nn.backward(model.loss, x))
    text = step.lower(Coder(), ONES).as_text(debug_info=True)
    assert "jvp(Coder.blocks.0)/blocks.0.0/" in text
    assert "transpose(jvp(Coder.blocks.0))/blocks.0.0/" in text


@slow
@pytest.mark.parametrize("checked", [eagerly, inside, around])
def test_a_parameter_outside_any_layer_is_checked(checked):
    scale = nn.Parameter(np.zeros(3, np.float32))
    with pytest.raises(FloatingPointError, match=r"parameter of shape \(3,\) holds inf"):
        checked(lambda: nn.backward(lambda: jnp.sqrt(scale.value).sum()))()
    assert scale.grad is None
