"""The main promises about modules and compilation."""

import copy
import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import Traces, near

X = jnp.asarray(np.random.default_rng(0).normal(size=(16, 4)), jnp.float32)
Y = jnp.arange(16) % 3


class Net(nn.Module):
    def __init__(self, p=0.5):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(p)
        )
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.body(x))


def fresh(p=0.5, seed=0):
    nn.manual_seed(seed)
    model = Net(p)
    return model, nn.Optimizer(model.parameters(), optax.sgd(0.1, momentum=0.9))


def loss_fn(model, x, y):
    return F.cross_entropy(model(x), y)


def train_step(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = nn.backward(loss_fn, model, x, y)
    optimizer.step()
    return loss


def snapshot(model):
    return {name: np.array(value) for name, value in model.state_dict().items()}


def same_state(model, expected):
    actual = snapshot(model)
    assert list(actual) == list(expected)
    for name in expected:
        near(actual[name], expected[name])


def told(error):
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])


# Containers


def test_state_dict_has_torchs_keys_order_and_layout():
    model, _ = fresh()
    assert [(name, value.shape) for name, value in model.state_dict().items()] == [
        ("body.0.weight", (8, 4)),
        ("body.1.weight", (8,)),
        ("body.1.bias", (8,)),
        ("body.1.running_mean", (8,)),
        ("body.1.running_var", (8,)),
        ("body.1.num_batches_tracked", ()),
        ("head.weight", (3, 8)),
        ("head.bias", (3,)),
    ]
    assert not hasattr(model, "_backend")
    assert isinstance(model(X), jax.Array)


def test_a_parameter_stands_in_for_its_array():
    weight = nn.Parameter(jnp.ones((4, 2)))
    near(X @ weight, X @ jnp.ones((4, 2)))
    near(jnp.exp(weight) + 2 * weight.T.T[0], np.full((4, 2), np.e + 2))
    near(F.relu(weight), np.ones((4, 2)))
    weight.set_data(jnp.zeros((4, 2)))
    near(weight.value, np.zeros((4, 2)))


def test_data_is_detached_and_value_is_not():
    layer = nn.Linear(2, 1, bias=False)
    grads = nn.grad(lambda m: (m.weight.value + 5 * m.weight.data).sum())(layer)
    near(grads["weight"], np.ones((1, 2)))


def test_a_refused_load_changes_nothing():
    model, _ = fresh()
    before, other = snapshot(model), snapshot(fresh(seed=1)[0])
    other["head.bias"] = np.zeros(5, np.float32)
    with pytest.raises(RuntimeError, match=r"head\.bias"):
        model.load_state_dict(other)
    same_state(model, before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent(clone):
    model, optimizer = fresh()
    twin, before = clone(model), snapshot(model)
    nn.jit(train_step)(model, optimizer, X, Y)
    same_state(twin, before)


def test_an_error_names_the_layer():
    model, _ = fresh()
    model.head = nn.Linear(7, 3)
    for call in (model, nn.jit(lambda x: model(x))):
        with pytest.raises((ValueError, TypeError)) as error:
            call(X)
        assert "head" in told(error)


# nn.jit(f) does what f does


def test_compiled_training_equals_eager_training():
    eager, optimizer = fresh()
    expected = [train_step(eager, optimizer, X, Y) for _ in range(4)]
    model, optimizer = fresh()
    step = nn.jit(train_step)
    near([step(model, optimizer, X, Y) for _ in range(4)], expected)
    same_state(model, snapshot(eager))
    near(model.head.weight.grad, eager.head.weight.grad)
    assert int(model.body[1].num_batches_tracked) == 4


def test_a_model_in_a_closure_is_as_good_as_an_argument():
    eager, optimizer = fresh()
    for _ in range(3):
        train_step(eager, optimizer, X, Y)
    model, optimizer = fresh()
    step = nn.jit(lambda x, y: train_step(model, optimizer, x, y))
    for _ in range(3):
        step(X, Y)
    same_state(model, snapshot(eager))


def test_a_rebound_notebook_global_is_followed():
    cells = {"nn": nn, "model": fresh()[0].eval()}
    exec("predict = nn.jit(lambda x: model(x))", cells)
    cells["predict"](X)
    cells["model"] = fresh(seed=1)[0].eval()
    near(cells["predict"](X), cells["model"](X))


EDITS = {
    "weights": lambda m: m.load_state_dict(fresh(seed=1)[0].state_dict()),
    "init": lambda m: nn.init.zeros_(m.head.weight),
    "mode": lambda m: m.eval(),
    "attribute": lambda m: setattr(m.body[1], "eps", 0.5),
    "layer": lambda m: setattr(m, "head", nn.Linear(8, 5)),
    "hook": lambda m: m.head.register_forward_hook(lambda _, args, out: out * 2),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("captured", [False, True])
def test_edits_between_calls_are_seen(edit, captured):
    model, _ = fresh(p=0.0)
    compiled = nn.jit(lambda x: model(x)) if captured else nn.jit(lambda m, x: m(x))
    args = (X,) if captured else (model, X)
    before = compiled(*args)
    EDITS[edit](model)
    after = compiled(*args)
    near(after, model(X))
    assert after.shape != before.shape or not np.allclose(after, before)


def test_masks_differ_between_calls_and_follow_the_seed():
    drop = nn.Dropout(0.5)
    compiled = nn.jit(lambda x: drop(x))
    nn.manual_seed(7)
    first, second = compiled(X), compiled(X)
    assert not np.array_equal(first, second)
    nn.manual_seed(7)
    near(compiled(X), first)


def test_tied_weights_stay_one_and_add_their_gradients():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    start = np.array(model[0].weight)
    optimizer = nn.Optimizer(model.parameters(), optax.sgd(0.1))
    nn.jit(train_step)(model, optimizer, X, Y)
    gradient = jax.grad(lambda w: F.cross_entropy(X @ w.T @ w.T, Y))(jnp.asarray(start))
    assert model[1].weight is model[0].weight
    near(model[0].weight, start - 0.1 * gradient)


def test_a_frozen_parameter_does_not_move_even_with_weight_decay():
    model, _ = fresh()
    optimizer = nn.Optimizer(model.parameters(), optax.adamw(0.1, weight_decay=0.5))
    step = nn.jit(train_step)
    step(model, optimizer, X, Y)
    model.body.requires_grad_(False)
    before = snapshot(model)
    step(model, optimizer, X, Y)
    near(model.body[0].weight, before["body.0.weight"])
    assert not np.allclose(model.head.weight, before["head.weight"])


def test_an_array_kept_on_an_attribute_is_real_afterwards():
    class Keeper(nn.Module):
        def forward(self, x):
            self.last = x * 2
            return x

    keeper = Keeper()
    compiled = nn.jit(lambda m, x: m(x))
    for x in (X, X + 1, X + 2):
        compiled(keeper, x)
        near(keeper.last, x * 2)


def test_steady_state_never_traces_again():
    traces = Traces()

    @nn.jit
    def step(model, optimizer, x, y):
        traces.note()
        return train_step(model, optimizer, x, y)

    def epoch(model, optimizer):
        for mode in (True, True, False, False):
            step(model.train(mode), optimizer, X, Y)

    tx = optax.adam(1e-3)
    first, second = Net(), Net()
    optimizer = nn.Optimizer(first.parameters(), tx)
    epoch(first, optimizer)
    warm = len(traces)
    epoch(first, optimizer)
    epoch(second, nn.Optimizer(second.parameters(), tx))
    assert len(traces) == warm


# Nothing is lost


def test_arrays_that_the_user_holds_outlive_later_steps():
    model, optimizer = fresh()
    step = nn.jit(train_step)
    step(model, optimizer, X, Y)
    expected = snapshot(model)
    step(model, optimizer, X, Y)
    model.load_state_dict(expected)
    best, weight = model.state_dict(), model.head.weight.value
    for _ in range(3):
        step(model, optimizer, X, Y)
    near(weight, expected["head.weight"])
    for name in expected:
        near(best[name], expected[name])


def test_a_step_that_fails_leaves_the_model_as_it_was():
    model, optimizer = fresh()
    before = snapshot(model)

    @nn.jit
    def broken(model, optimizer):
        train_step(model, optimizer, X, Y)
        raise KeyError("a bug in the user's code")

    with pytest.raises(KeyError):
        broken(model, optimizer)
    same_state(model, before)
    assert np.isfinite(nn.jit(train_step)(model, optimizer, X, Y))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # lands in gc
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_interrupting_a_training_loop_leaves_a_whole_model():
    model, optimizer = fresh()
    step = nn.jit(train_step)
    for _ in range(3):
        step(model, optimizer, X, Y)
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_alarm = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        for attempt in range(200):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 1e-5, 0.5)
                for _ in range(100_000):
                    step(model, optimizer, X, Y)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert all(np.isfinite(value).all() for value in snapshot(model).values())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, on_alarm)
        signal.signal(signal.SIGINT, on_interrupt)


# Plain JAX


def test_functionalize_gives_a_pure_function():
    model, _ = fresh()
    before = snapshot(model)
    apply, params, buffers = nn.functionalize(model)
    assert set(params) == {name for name, _ in model.named_parameters()}

    def loss(params, key):
        logits, updated = apply(params, buffers, X, key=key)
        return F.cross_entropy(logits, Y), updated

    run = jax.jit(jax.grad(loss, has_aux=True))
    grads, updated = run(params, jax.random.key(0))
    near(run(params, jax.random.key(0))[0]["head.weight"], grads["head.weight"])
    assert not np.allclose(run(params, jax.random.key(1))[0]["head.weight"], grads["head.weight"])
    assert int(updated["body.1.num_batches_tracked"]) == 1
    same_state(model, before)


def test_a_module_is_a_pytree_that_keeps_its_ties():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    assert len(jax.tree.leaves(model)) == 1
    doubled = jax.tree.map(lambda w: 2 * w, model)
    assert doubled[1].weight is doubled[0].weight
    near(jax.jit(lambda m, x: m(x))(doubled, X), 4 * model(X))


@pytest.mark.parametrize("layer", ["BatchNorm1d", "Dropout"])
@pytest.mark.parametrize("captured", [False, True])
def test_plain_jax_jit_refuses_to_lose_state(layer, captured):
    model = nn.BatchNorm1d(4) if layer == "BatchNorm1d" else nn.Dropout(0.5)
    with pytest.raises(RuntimeError) as error:
        jax.jit(lambda x: model(x))(X) if captured else jax.jit(lambda m, x: m(x))(model, X)
    assert "nnfront.jit" in told(error) or "nn.jit" in told(error)
    assert np.isfinite(model(X)).all()


# Hooks and hand-written gradients


@pytest.mark.parametrize("compile", [lambda f: f, nn.jit], ids=["eager", "jit"])
def test_a_backward_hook_replaces_the_gradient_until_removed(compile):
    model, _ = fresh(p=0.0)
    gradient = compile(nn.grad(loss_fn))
    plain = gradient(model, X, Y)
    handle = model.head.register_full_backward_hook(lambda _, inputs, outputs: (3 * inputs[0],))
    hooked = gradient(model, X, Y)
    near(hooked["body.0.weight"], 3 * plain["body.0.weight"])
    near(hooked["head.weight"], plain["head.weight"])
    handle.remove()
    near(gradient(model, X, Y)["body.0.weight"], plain["body.0.weight"])


def test_a_host_hook_sees_real_values_on_every_compiled_call():
    model, _ = fresh()
    seen = []
    model.head.register_forward_hook(lambda _, args, out: seen.append(np.array(out)), host=True)
    compiled = nn.jit(lambda m, x: m(x))
    outputs = [compiled(model, X + shift) for shift in range(3)]
    jax.effects_barrier()
    near(np.stack(seen), np.stack(outputs))


def test_a_function_supplies_its_own_backward():
    class SignWithStraightThrough(nn.Function):
        @staticmethod
        def forward(ctx, x, limit):
            ctx.save_for_backward(x)
            ctx.limit = limit
            return jnp.sign(x)

        @staticmethod
        def backward(ctx, grad_output):
            (x,) = ctx.saved_tensors
            return grad_output * (jnp.abs(x) <= ctx.limit), None

    gradient = jax.jit(jax.grad(lambda x: SignWithStraightThrough.apply(x, 1.0).sum()))
    near(gradient(X), jnp.abs(X) <= 1.0)
