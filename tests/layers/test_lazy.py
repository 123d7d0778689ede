"""Lazy layers under the transforms, and with state dicts. tests/utils compares them with torch."""

import copy
import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import legacy_compat
import nnfront as nn
from tests.helpers import Traces, X, both_ways, close, make_mesh, near_trees, total


def lazy():
    return nn.Sequential(nn.LazyLinear(3), nn.Tanh(), nn.LazyBatchNorm1d())


def sized():
    return nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.BatchNorm1d(3))


def arrays(model):
    return {name: np.asarray(value) for name, value in model.state_dict().items()}


def step(model, optimizer):
    nn.backward(lambda: (model(X) * X[:, :3]).sum())
    optimizer.step()
    optimizer.zero_grad()


def trained(build, step, optimizer="Adam"):
    nn.manual_seed(0)
    model = build()
    parameters = list(model.parameters())
    optimizer = getattr(nn.optim, optimizer)(parameters, lr=0.01)
    for _ in range(3):
        step(model, optimizer)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    return model


@both_ways
def test_the_first_call_can_be_in_a_training_step(compile):
    traces = Traces()
    compiled = compile(lambda *both: traces.note(step(*both)))
    model, expected = trained(lazy, compiled), trained(sized, step)
    assert repr(model) == repr(expected) and vars(model[0]).keys() == vars(expected[0]).keys()
    assert {type(cell) for cell in model.state_dict(keep_vars=True).values()} == {
        nn.Parameter,
        nn.Buffer,
    }
    near_trees(arrays(trained(lazy, compiled)), arrays(model))
    near_trees(arrays(model), arrays(expected))
    assert len(traces) == (2 if compile is nn.jit else 6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad", "Rprop", "Adafactor"])
def test_other_optimizers_can_be_made_first(name):
    near_trees(arrays(trained(lazy, nn.jit(step), name)), arrays(trained(sized, step, name)))


@pytest.mark.exhaustive
def test_the_draws_of_a_compiled_first_call_are_the_eager_ones():
    results = []
    for compile in (nn.jit, lambda model: model):
        nn.manual_seed(0)
        model = nn.Sequential(nn.Dropout(), nn.LazyLinear(3), nn.Dropout())
        results.append([compile(model)(X), model[1].weight.value, nn.get_rng_state()])
    near_trees(*results)


@pytest.mark.parametrize("transform", [nn.jit, lambda f: lambda: nn.backward(f)])
def test_a_failed_first_step_leaves_the_layer_lazy(transform):
    model, labels = lazy(), np.full(6, 7)
    with pytest.raises((IndexError, ValueError), match="7"):
        transform(lambda: nn.functional.cross_entropy(model(X), labels))()
    assert type(model[0]) is nn.LazyLinear and nn.is_lazy(model[0].weight)
    assert model(X[:, :2]).shape == (6, 3)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: jax.jit(lambda x: model(x))(X),
        lambda model: jax.jit(total)(model),
        lambda model: nn.vmap(model)(X[None]),
        lambda model: nn.backward(lambda: nn.checkpoint(model, X).sum()),
        lambda model: nn.functionalize(model),
        lambda model: nn.summary(model, X),
        lambda model: nn.Optimizer(model, optax.sgd(0.1)),
        lambda model: nn.shard(model, make_mesh((4,), ("data",))),
        lambda model: nn.save(model, "never written"),
        lambda model: nn.utils.prune.identity(model[0], "weight"),
        lambda model: nn.utils.parametrizations.weight_norm(model[0]),
        lambda model: nn.init.zeros_(model[0].weight),
        lambda model: model[0].bias.normal_(),
        lambda model: model[0].weight.data.normal_(),
        lambda model: model[0].weight.set_data(X),
        lambda model: model[0].weight.numel(),
        lambda model: model[0].forward(X),
    ],
)
def test_what_needs_the_values_says_to_call_the_model(use):
    model = lazy()
    with pytest.raises(RuntimeError, match="Call the model once"):
        use(model)
    assert model[0].has_uninitialized_params()


def test_a_loaded_model_works_everywhere_before_its_first_call():
    source, model = sized().eval(), lazy().eval()
    model.load_state_dict(source.state_dict())
    assert (model[0].in_features, model[2].num_features) == (4, 3)
    apply, params, buffers = nn.functionalize(model)
    close(apply(params, buffers, X)[0], source(X))
    close(jax.jit(total)(model), total(source))
    with pytest.raises(ValueError, match=r"\(6, 2\) needs a weight of shape \(3, 2\)"):
        model(X[:, :2])
    close(model(X), source(X))
    assert repr(model) == repr(source)


def test_a_load_that_fails_leaves_the_model_lazy():
    model, state = lazy(), sized().state_dict()
    with pytest.raises(RuntimeError, match=r"mismatch for 0\.weight.*\(5, 4\), the model \(3, 4\)"):
        model.load_state_dict(state | {"0.weight": np.ones((5, 4))})
    model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.append("x"))
    with pytest.raises(RuntimeError, match="Missing"):
        model.load_state_dict(state)
    assert repr(model) == repr(lazy()) and all(map(nn.is_lazy, model.parameters()))


def test_the_state_of_a_lazy_model_fits_only_another():
    lazy().load_state_dict(lazy().state_dict())
    with pytest.raises(RuntimeError, match=r"0\.weight: it was taken from a lazy layer"):
        sized().load_state_dict(lazy().state_dict())


def test_what_was_loaded_is_kept_when_the_rest_is_drawn():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"bias": np.float32([5, 6])}, strict=False)
    layer(X)
    close(layer.bias, [5, 6])
    assert layer.weight.value.all()


@pytest.mark.exhaustive
def test_checkpoints_of_torch_load():
    torch = pytest.importorskip("torch")
    source, file = torch.nn.Linear(4, 3), io.BytesIO()
    torch.save(source.state_dict(), file)
    file.seek(0)
    legacy_compat.load_into(layer := nn.LazyLinear(3), file)
    close(layer(X), source(torch.tensor(np.array(X))).detach())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_gets_its_own_size(duplicate):
    model = lazy()
    other = duplicate(model)
    assert b"nnfront._" not in pickle.dumps(model)
    other(X[:, :2])
    assert other[0].weight.shape == (3, 2) and nn.is_lazy(model[0].weight)


@both_ways
def test_dtype_device_and_freezing_carry_over(compile):
    layer, device = nn.LazyLinear(3), jax.devices("cpu")[1]
    optimizer = nn.optim.Adam(layer.parameters())
    layer.to(device, jnp.bfloat16).bias.requires_grad = False
    assert layer.weight.device == device and "uninitialized" in layer._repr_html_()
    compile(layer)(X.astype(jnp.bfloat16))
    assert (layer.weight.dtype, layer.weight.device) == (jnp.bfloat16, device)
    assert not layer.bias.requires_grad and not optimizer.state


@pytest.mark.exhaustive
@both_ways
@pytest.mark.parametrize("axes", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_replicated_model_stays_on_its_mesh(compile, axes):
    whole = jax.NamedSharding(make_mesh((4,), ("data",), (axes,)), jax.P())
    model = trained(lambda: lazy().to(whole), compile(step))
    near_trees(arrays(model), arrays(trained(sized, step)))
    assert all(p.sharding.is_equivalent_to(whole, p.ndim) for p in model.parameters())


def test_bad_input_is_refused_before_anything_changes():
    for layer, shape, message in [
        (nn.LazyLinear(2), (), "in_features"),
        (nn.LazyConv2d(2, 1), (3, 3), r"\(N, C, H, W\)"),
        (nn.LazyConv1d(2, 1, groups=2), (1, 3, 3), "groups=2 does not divide the 3"),
        (nn.LazyBatchNorm2d(), (3, 3), r"\(N, C, H, W\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(np.ones(shape, np.float32))
        assert nn.is_lazy(layer.weight)


def test_instance_norm_finds_the_channels_of_a_single_sample():
    layer = nn.LazyInstanceNorm1d()
    layer(X)
    assert layer.num_features == 6


class Centre(nn.Module):
    def forward(self, x, *, gain):
        return (x - self.mean) * self.scale * gain


class LazyCentre(nn.LazyModuleMixin, Centre):
    cls_to_become = Centre

    def __init__(self):
        super().__init__()
        self.scale, self.mean = nn.UninitializedParameter(), nn.UninitializedBuffer()

    def initialize_parameters(self, x, *, gain):
        if self.has_uninitialized_params():
            with nn.no_grad():
                self.scale.materialize(x.shape[1:])
                self.mean.materialize(x.shape[1:])
                self.scale.fill_(gain)
                self.mean.copy_(x.mean(0))


@both_ways
def test_a_users_layer_starts_from_its_first_batch(compile):
    call = compile(lambda layer, x: nn.backward(lambda: (layer(x, gain=2.0) ** 2).sum()))
    for x in (X, 2 * X):
        call(layer := LazyCentre(), x)
        assert type(layer) is Centre
        close(layer.scale.grad, 16 * ((x - x.mean(0)) ** 2).sum(0))
        call(layer, x + 1)
        close(layer.mean, x.mean(0))


def test_a_users_layer_must_finish_the_job():
    layer = LazyCentre()
    layer.extra = nn.UninitializedParameter()
    with pytest.raises(RuntimeError, match=r"left \['extra'\] uninitialized"):
        layer(X, gain=1.0)
    with pytest.raises(NotImplementedError, match="initialize_parameters"):
        nn.LazyModuleMixin()(X)
