"""optax rules that read the layout of a weight."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn

exhaustive = pytest.mark.exhaustive
SHAPES = {"weight": (6, 3), "bias": (6,)}
WITH_KERNEL = SHAPES | {"kernel": (4, 3, 2, 2)}


def parameters(shapes):
    rng = np.random.default_rng(0)
    named = {name: nn.Parameter(rng.normal(size=shape)) for name, shape in shapes.items()}
    for parameter in named.values():
        parameter.grad = rng.normal(size=parameter.shape)
    return named


def as_in_flax(array):
    return np.asarray(array).T


def assert_steps_as_on_flax_layout(tx, flax_tx, shapes):
    named = parameters(shapes)
    values = {name: as_in_flax(p) for name, p in named.items()}
    grads = {name: as_in_flax(p.grad) for name, p in named.items()}
    updates, _ = jax.jit(flax_tx.update)(grads, flax_tx.init(values), values)
    nn.jit(nn.Optimizer(named, tx).step)()
    for name, parameter in named.items():
        np.testing.assert_allclose(as_in_flax(parameter), values[name] + updates[name], atol=1e-4)


def advice_on(tx, shapes):
    with pytest.raises(ValueError, match="layout") as error:
        nn.Optimizer(parameters(shapes), tx)
    return str(error.value).splitlines()[1].strip()


def only(name):
    return lambda params: {key: key == name for key in params}


class OwnWrapper:
    def __init__(self, inner):
        self.inner, self.init = inner, inner.init

    def update(self, *args):
        return self.inner.update(*args)


WRAPPERS = {
    "alone": lambda tx: tx,
    "chain": lambda tx: optax.chain(tx, optax.sgd(1.0)),
    "named_chain": lambda tx: optax.named_chain(("rule", tx)),
    "masked": lambda tx: optax.masked(tx, only("weight")),
    "partition": lambda tx: optax.partition({True: tx, False: optax.sgd(1.0)}, only("weight")),
    "MultiSteps": lambda tx: optax.MultiSteps(tx, 1),
    "apply_if_finite": lambda tx: optax.apply_if_finite(tx, 3),
    "inject": lambda tx: optax.inject_hyperparams(lambda lr: optax.chain(tx, optax.sgd(lr)))(1.0),
    "jit": lambda tx: optax.GradientTransformation(tx.init, jax.jit(tx.update)),
    "own": OwnWrapper,
}
every_wrapper = pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(wrap, id=name, marks=[] if name == "partition" else exhaustive)
        for name, wrap in WRAPPERS.items()
    ],
)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    "rule, message",
    [(optax.contrib.muon, "MuonDimensionNumbers"), (optax.adaptive_grad_clip, "axis=")],
)
def test_guessed_axes_are_refused(rule, message, wrapper):
    with pytest.raises(ValueError, match=rf"(?s)'weight' of shape \(6, 3\).*{message}"):
        nn.Optimizer(parameters(SHAPES), WRAPPERS[wrapper](rule(0.1)))


@every_wrapper
def test_the_advice_on_muon_works(wrap):
    advice = advice_on(wrap(optax.contrib.muon(0.1)), SHAPES)
    advised = eval(f"optax.contrib.muon(0.1, {advice})")
    assert_steps_as_on_flax_layout(wrap(advised), wrap(optax.contrib.muon(0.1)), SHAPES)


@every_wrapper
@pytest.mark.parametrize("shapes", [SHAPES, WITH_KERNEL | {"scalar": ()}])
def test_the_advice_on_clipping_works(wrap, shapes):
    plain = wrap(optax.adaptive_grad_clip(0.1))
    advised = eval(advice_on(plain, shapes).replace("clipping", "0.1"))
    assert_steps_as_on_flax_layout(wrap(advised), plain, shapes)


def test_injected_rules():
    inject, clip, muon = optax.inject_hyperparams, optax.adaptive_grad_clip, optax.contrib.muon
    assert "axis=-1" in advice_on(optax.chain(inject(optax.sgd)(0.1), inject(clip)(0.1)), SHAPES)
    name, _, axes = advice_on(inject(muon)(optax.constant_schedule(0.1)), SHAPES).partition("=")
    told = inject(muon, static_args=[name, "ns_steps"])(0.1, **{name: eval(axes)})
    tx = optax.chain(inject(clip, static_args="axis")(0.1, axis=-1), told)
    assert_steps_as_on_flax_layout(tx, optax.chain(clip(0.1), muon(0.1)), SHAPES)


def test_axes_that_the_user_gave_are_believed():
    axes = {"weight": optax.contrib.MuonDimensionNumbers(0, 1), "bias": None}
    nn.Optimizer(parameters(SHAPES), optax.contrib.muon(0.1, muon_weight_dimension_numbers=axes))
    nn.Optimizer(parameters(SHAPES), optax.adaptive_grad_clip(0.1, axis=0))


@pytest.mark.parametrize(
    "tx, shapes",
    [
        (optax.contrib.muon(0.1, consistent_rms=0.2), SHAPES),
        (optax.masked(optax.contrib.muon(0.1), only("square")), SHAPES | {"square": (3, 3)}),
        (optax.masked(optax.adaptive_grad_clip(0.1), only("bias")), SHAPES),
        (optax.adaptive_grad_clip(0.1), {"weight": (1, 3)}),
        (optax.flatten(optax.adaptive_grad_clip(0.1)), SHAPES),
        pytest.param(optax.adafactor(0.1, min_dim_size_to_factor=2), WITH_KERNEL, marks=exhaustive),
        pytest.param(optax.sm3(0.1), WITH_KERNEL, marks=exhaustive),
        pytest.param(optax.lamb(0.1), WITH_KERNEL, marks=exhaustive),
        pytest.param(optax.contrib.galore(0.1, rank=2), WITH_KERNEL, marks=exhaustive),
    ],
)
def test_where_the_layout_makes_no_difference(tx, shapes):
    assert_steps_as_on_flax_layout(tx, tx, shapes)


def test_centralize_expects_torchs_layout():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.zero_()
    layer.weight.grad = jnp.array([[1.0, 3.0], [10.0, 20.0]])
    nn.Optimizer(layer, optax.centralize()).step()
    np.testing.assert_array_equal(layer.weight, [[-1, 1], [-5, 5]])


def test_muon_with_axes_loads_a_state_that_was_saved_without():
    square = {"weight": (3, 3), "bias": (3,)}
    saved = nn.Optimizer(parameters(square), optax.contrib.muon(0.1)).state_dict()
    told = eval(f"optax.contrib.muon(0.1, {advice_on(optax.contrib.muon(0.1), SHAPES)})")
    nn.Optimizer(parameters(square), told).load_state_dict(saved)
