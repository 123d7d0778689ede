"""Writes through ``.grad``, rows, ``.detach()`` and ``state_dict()``, which stay arrays to JAX."""

import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.flax

import nnfront as nn
import nnfront.functional as F
from tests.helpers import X, both_ways, close, mlp, total

START = np.float32([[1, -2, 3], [-4, 5, -6]])


def with_gradient():
    p = nn.Parameter(START)
    p.grad = START
    return p


def run(compile, code, **names):
    names |= {"nn": nn, "F": F, "jnp": jnp}
    exec(f"def function():\n    {code}", names)
    return compile(names["function"])()


# What is written to each target `V`, and the same for a NumPy array `a`.
WRITES = {
    "V.zero_()": "a[:] = 0",
    "V.data.clamp_(-1, 1)": "a[:] = a.clip(-1, 1)",
    "v = V; v *= 0.5; v += 1": "a *= 0.5; a += 1",
    "v = V; v[0] = 0": "a[0] = 0",
    "v = V; v[0] *= 2; v[:, 1:] -= 1": "a[0] *= 2; a[:, 1:] -= 1",
    "row = V[0]; row *= 0": "a[0] = 0",
    "V[1][::2].mul_(2).add_(1)": "a[1, ::2] = 2 * a[1, ::2] + 1",
    "V[jnp.asarray(1)].zero_()": "a[1] = 0",
    "nn.init.ones_(V[:, 1:])": "a[:, 1:] = 1",
    "V.T[0].zero_()": "a[:, 0] = 0",
    "V.reshape(-1)[2:4].neg_()": "a.reshape(-1)[2:4] *= -1",
    "V.diagonal().fill_(9)": "a[[0, 1], [0, 1]] = 9",
    "for row in V: row -= row.mean()": "a -= a.mean(1, keepdims=True)",
    "first, second = V; first += 1; second += first": "a[0] += 1; a[1] += a[0]",
    "v = V; v[0].zero_(); v.add_(v.sum())": "a[0] = 0; a += a.sum()",
    "F.relu(V, inplace=True)": "a[:] = a.clip(0)",
    "v = V[jnp.array([0])]; v *= 0": "",
    "v = V.clone(); v *= 0": "",
}
TARGETS = ["p.grad", "p.data", "p.detach()", "module.state_dict()['p']", "module.b"]


@both_ways
@pytest.mark.parametrize("code", WRITES)
def test_writes_reach_the_model(compile, code):
    modules = [nn.Module() for _ in TARGETS]
    lines = []
    for i, (module, target) in enumerate(zip(modules, TARGETS, strict=True)):
        module.p, module.b = with_gradient(), nn.Buffer(START)
        lines += [f"module = modules[{i}]; p = module.p", code.replace("V", target)]
    run(compile, "\n    ".join(lines), modules=modules)
    a = START.copy()
    exec(WRITES[code], {"a": a})
    written = [modules[0].p.grad, *(module.p for module in modules[1:-1]), modules[-1].b]
    close(written, [a] * len(TARGETS))
    close(modules[0].p, START)


@both_ways
def test_assigning_to_the_data_of_a_view(compile):
    p = with_gradient()
    run(compile, "p.grad.data = p.grad.data * 2; p.grad *= 2; p.grad.data /= 8", p=p)
    close(p.grad, START / 2)
    with pytest.raises(RuntimeError, match="would not reach the model"):
        run(compile, "p.detach().data = p * 2", p=p)


@both_ways
def test_views_of_a_parameter_that_requires_grad(compile):
    p = nn.Parameter(START)
    with pytest.raises(RuntimeError, match="requires grad"):
        run(compile, "h = p[0]; h += 1", p=p)
    with pytest.raises(RuntimeError, match="requires grad"):
        run(compile, "nn.backward(lambda: p[0].mul_(2).sum())", p=p)
    close(p, START)
    run(compile, "p[0] *= 2; p[:1] *= 2; nn.init.zeros_(p[1, 1:])", p=p)
    run(compile, "with nn.no_grad(): row = p[1]; row += 1", p=p)
    close(p, [[4, -8, 12], [-3, 1, 1]])


def training_step(model):
    optimizer = nn.optim.SGD(model, lr=0.1)

    def step():
        optimizer.zero_grad()
        nn.backward(total, model)
        optimizer.step()

    return step


@both_ways
def test_the_best_weights_stay_a_snapshot(compile):
    model = mlp()
    step = compile(training_step(model))
    step()
    best, row = model.state_dict(), model[0].weight.data[0]
    expected = jax.tree.map(np.array, best)
    for value in model.state_dict().values():
        value *= 2
    step(), step()
    jax.tree.map(close, best, expected)
    close(row, expected["0.weight"][0])

    now = np.array(model[0].weight)
    with pytest.raises(RuntimeError, match=r"'0\.weight' of a state_dict.*snapshot"):
        best["0.weight"] *= 2
    with pytest.raises(RuntimeError, match="snapshot"):
        row.zero_()
    close(model[0].weight, now)
    model.load_state_dict(best)
    jax.tree.map(close, model.state_dict(), expected)


def test_a_view_from_outside_is_followed_but_cannot_be_written_in_a_transform():
    p = nn.Parameter(START)
    view = p.detach()
    readers = [nn.jit(lambda: view * 1), jax.jit(lambda: view * 1)]
    for factor in (1, 2, 4):
        for read in readers:
            close(read(), factor * START)
        view.mul_(2)
    with pytest.raises(RuntimeError, match="outside the running transform"):
        nn.jit(lambda: view.zero_())()
    with pytest.raises(RuntimeError, match="would be lost"):
        jax.jit(lambda: p.data[0].zero_())()
    close(p, 8 * START)


def test_a_gradient_that_was_let_go_is_the_holders():
    p = with_gradient()
    running = p.grad
    for _ in range(2):
        p.grad = None
        nn.backward(lambda: p.sum())
        running += p.grad
    close(running, START + 2)
    close(p.grad, np.ones((2, 3)))

    stale = p.grad
    nn.backward(lambda: p.sum())
    with pytest.raises(RuntimeError, match=r"\.grad: it is a snapshot"):
        stale *= 2


def test_a_view_keeps_neither_its_model_nor_its_matrix():
    model = mlp()
    state, row = model.state_dict(), model[0].bias.data[:1]
    model[0].bias.data += 1
    array = weakref.ref(model[0].bias.value)
    del model
    gc.collect()
    assert array() is None
    matrix = weakref.ref(state.pop("0.bias").value)
    assert matrix() is None and row.shape == (1,)
    state["2.bias"] *= 0
    assert not state["2.bias"].any()


def test_what_is_made_from_a_view_is_no_view():
    p = with_gradient()
    view, other, model = p.detach(), with_gradient(), nn.ParameterList([START])
    made = [nn.Parameter(view), nn.Buffer(view), jnp.asarray(view), jnp.array(view)]
    made += [copy.copy(view), copy.deepcopy(view), pickle.loads(pickle.dumps(view))]
    other.grad = view
    other.data = view
    model.load_state_dict({"0": view}, assign=True)
    view.zero_()
    close([*made, other, other.grad, model[0]], [START] * 10)


def test_a_library_that_rebinds_its_argument_writes_nothing():
    p = with_gradient()
    library = {"__name__": "optax", "__file__": optax.__file__}
    exec("def halve(g):\n    g /= 2\n    return g", library)
    close(library["halve"](p.grad), START / 2)
    close(p.grad, START)


@both_ways
def test_views_are_arrays_to_jax(compile):
    def uses(g):
        assert isinstance(g, jax.Array) and jax.tree.leaves(g)[0] is g
        assert jax.typeof(g).shape == jnp.shape(g) == g.shape == (2, 3)
        plain = {"w": jnp.ones((2, 3))}
        tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1))
        return [
            [jnp.sum(g), jnp.add(g, g), jnp.maximum(0, g), jnp.stack([g, g]), jnp.linalg.norm(g)],
            [g.at[0].set(1), g.astype(int), g.sum(0), -g, 2**g, X[:2, :3] * g, START * g, g > 0],
            [jax.lax.abs(g), jax.lax.dot(g, g.T), jax.lax.stop_gradient(g), jax.nn.softmax(g)],
            [jnp.einsum("ij,ij", g, g), jnp.where(g > 0, g, 0), jnp.zeros_like(g), round(g)],
            [jax.jit(lambda x: x)(g), nn.jit(lambda x: 2 * x)(g), jax.vmap(jnp.sum)(g), g, g[0]],
            [jax.grad(lambda x: (x * x).sum())(g), jax.jvp(jnp.sin, (g,), (g,)), jax.device_put(g)],
            jax.lax.scan(lambda carry, x: (carry + x, g[0]), g[0], g),
            jax.lax.cond(True, lambda: g, lambda: 2 * g),
            [F.linear(g, g), F.gelu(g), F.dropout(g, 0.0), nn.grad(lambda x: (x * x).sum())(g)],
            jax.tree.map(jnp.subtract, {"w": g}, plain),
            tx.update({"w": g}, tx.init(plain), plain),
            optax.apply_updates({"w": g}, plain),
        ]

    p = with_gradient()
    jax.tree.map(close, compile(lambda: uses(p.grad))(), compile(uses)(jnp.asarray(START)))


def test_a_new_view_as_an_argument_is_not_traced_again():
    model = mlp()
    norm = nn.jit(optax.tree.norm)
    first = norm(model.state_dict())
    for value in (state := model.state_dict()).values():
        value *= 2
    close([norm(state), norm(model.state_dict())], [2 * first] * 2)
    with jax.no_tracing():
        norm(model.state_dict())
    norm(copy.deepcopy(state))
    assert len(norm._programs) == 1


@both_ways
def test_a_traced_view_can_be_the_result_of_a_transform(compile):
    layer = nn.Linear(3, 2, bias=False)
    layer.weight.copy_(START)

    def results():
        first = lambda layer: layer.weight[0]  # noqa: E731
        both = jax.tree.map(lambda w: jnp.stack([w, 2 * w]), layer)
        _, kept = nn.backward(lambda: (layer.weight[0, 0], layer.weight.T), has_aux=True)
        with nn.no_grad():
            constant = nn.Identity()(first(layer))
        return [
            jax.grad(lambda layer: layer.weight[0, 0])(layer).weight.value,
            layer.weight.grad,
            kept.T,
            jax.vmap(first)(both),
            [jax.jit(first)(layer), nn.checkpoint(first, layer), constant],
            nn.cond(jnp.asarray(True), first, first, layer),
        ]

    corner = np.eye(1, 6).reshape(2, 3)
    expected = [corner, corner, START, [START[0], 2 * START[0]], [START[0]] * 3, START[0]]
    for actual, wanted in zip(compile(results)(), expected, strict=True):
        close(actual, wanted)


def test_views_go_into_numpy_and_files(tmp_path):
    model = mlp()
    state = model.state_dict()
    bias = state["0.bias"]
    assert repr(bias) == repr(model[0].bias.value) and f"{bias[0]:.2f}" == f"{float(bias[0]):.2f}"
    close([np.asarray(bias), np.from_dlpack(bias), bias.tolist(), list(bias)], [bias.value] * 4)
    assert type(jax.device_get(bias)) is np.ndarray
    assert jax.block_until_ready(state) is state
    safetensors.flax.save_file(dict(state), tmp_path / "a")
    nn.save(state, tmp_path / "b")
    for loaded in (safetensors.flax.load_file(tmp_path / "a"), nn.load(tmp_path / "b")):
        jax.tree.map(close, dict(loaded), dict(state))
    abstract = jax.eval_shape(lambda: model).state_dict()
    assert isinstance(abstract["0.bias"], jax.ShapeDtypeStruct)


def test_views_go_into_orbax(tmp_path):
    ocp = pytest.importorskip("orbax.checkpoint")
    state = dict(mlp().state_dict())
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", dict(mlp(1).state_dict()))
    jax.tree.map(close, restored, state)


def test_a_compiled_function_cannot_write_through_its_argument():
    @nn.jit
    def halve(g):
        g *= 0.5
        return g

    p = with_gradient()
    close(halve(p.grad.clone()), START / 2)
    with pytest.raises(RuntimeError, match="outside the running transform"):
        halve(p.grad)
    close(p.grad, START)


@pytest.mark.parametrize("with_optax", [False, True])
def test_a_write_to_an_optimizers_state_dict_reaches_it(with_optax):
    p = nn.Parameter(jnp.ones(2))
    optimizer = nn.Optimizer([p], optax.adam(0.1)) if with_optax else nn.optim.Adam([p])

    def mean():
        state = optimizer.state_dict()
        return state["0/mu/0"] if with_optax else state["state"][0]["exp_avg"]

    p.grad = jnp.ones(2)
    optimizer.step()
    earlier, written = mean().clone(), mean()
    written *= 0
    assert mean().tolist() == [0, 0] != earlier.tolist()
    optimizer.step()
    with pytest.raises(RuntimeError, match="snapshot"):
        written += 1
