"""What holds for all the transforms, and for one inside another."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import nnfront as nn
from tests.helpers import make_mesh, near_trees

from .models import XS, Block, X, blocks, each, loop, outcome, through, weighed

exhaustive = pytest.mark.exhaustive

RUNNERS = {
    "scan": lambda fn: nn.scan(lambda _, x: (None, fn(x)), None, XS)[1],
    "cond": lambda fn: nn.cond(np.True_, fn, lambda x: x, X),
    "vmap": lambda fn: nn.vmap(fn)(XS),
}
every_runner = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


@every_runner
def test_python_edits_are_refused_and_undone(run):
    model, log, counts, host = nn.Identity(), [], {"calls": 0}, np.zeros(1)
    model.seen = []

    def count(x):
        counts["calls"] += 1

    def write_to_numpy(x):
        host[0] += 1

    edits = {
        r"model\.last": lambda x: setattr(model, "last", x),
        r"model\.training": lambda x: model.eval(),
        r"model\.seen": lambda x: model.seen.append(1),
        "log": lambda x: log.append(x),
        "counts": count,
        "host": write_to_numpy,
    }
    for label, edit in edits.items():
        with pytest.raises(RuntimeError, match=f"cannot carry the change to {label}"):
            run(lambda x, edit=edit: (edit(x), x)[1])
    assert (log, counts, model.seen, host[0]) == ([], {"calls": 0}, [], 0)
    assert model.training and not hasattr(model, "last")


def test_an_edit_to_a_scanned_layer_is_refused():
    with pytest.raises(RuntimeError, match=r"change to Block\.last"):
        nn.scan(lambda x, layer: (x, setattr(layer, "last", x)), X, blocks())


@every_runner
def test_capture_is_refused(run):
    model = nn.Sequential(nn.Tanh())
    with nn.capture(model), pytest.raises(RuntimeError, match=r"nn\.capture cannot see"):
        run(model)


@every_runner
def test_an_error_changes_nothing(run):
    count = nn.Buffer(0)

    def fail(x):
        count.add_(1)
        raise KeyError

    with pytest.raises(KeyError):
        run(fail)
    assert count == 0


@every_runner
def test_a_write_under_plain_jax_is_refused(run):
    model = Block()
    with pytest.raises(RuntimeError, match="would be lost"):
        jax.eval_shape(lambda: run(model))


def test_a_draw_from_numpy_is_refused():
    with pytest.raises(RuntimeError, match="just once"):
        RUNNERS["scan"](lambda x: x + np.random.rand())


@exhaustive
@every_runner
def test_no_grad_detaches(run):
    inner, outer = nn.Parameter(2.0), nn.Parameter(1.0)

    def loss():
        with nn.no_grad():
            y = run(lambda x: x * inner)
        return (y * outer).sum()

    nn.jit(lambda: nn.backward(loss))()
    assert inner.grad is None and outer.grad is not None


@exhaustive
@pytest.mark.parametrize(("name", "calls"), [("scan", 3), ("cond", 1), ("vmap", 3)])
def test_hooks_run(name, calls):
    layer, seen = nn.PReLU(), []
    layer.register_forward_hook(lambda module, args, y: seen.append(y), host=True)
    layer.register_full_backward_pre_hook(lambda module, grads: (2 * grads[0],))
    nn.jit(lambda: nn.backward(lambda: RUNNERS[name](layer).sum()))()
    assert [y.shape for y in seen] == [(4, 4)] * calls
    near_trees(layer.weight.grad, 2 * np.minimum(X if name == "cond" else XS, 0).sum())


@exhaustive
def test_all_of_them_nested():
    def forward(scan, cond, vmap, checkpoint, members):
        def step(x, layer):
            return cond(x.sum() > 0, checkpoint(layer), lambda x: -layer(x), x), None

        return vmap(lambda layers, x: scan(checkpoint(step), x, layers)[0])(members, XS[:2])

    def select(pred, true_fn, false_fn, x):
        return jnp.where(pred, 1, -1) * true_fn(x)

    members = nn.ModuleList(blocks(2) for _ in range(2))
    expected = outcome(lambda m: forward(loop, select, each, lambda f: f, m), members)
    transforms = (nn.scan, nn.cond, nn.vmap, nn.checkpoint)
    result = outcome(lambda m: forward(*transforms, m), nn.stack(map(nn.stack, members)))
    near_trees([result["loss"], result["rng"]], [expected["loss"], expected["rng"]])
    near_trees(result["grads"]["weight"][1, 0], expected["grads"]["1.0.weight"])
    near_trees(result["state"]["level"][0, 1], expected["state"]["0.1.level"])


@exhaustive
def test_functionalize_and_plain_gradients():
    class Deep(nn.Module):
        def __init__(self, scan):
            super().__init__()
            self.layers, self.scan = copy.deepcopy(layers), scan

        def forward(self, x):
            return weighed(self.scan(nn.checkpoint(through), x, self.layers))

    def run(scan):
        apply, params, buffers = nn.functionalize(Deep(scan))
        gradient = jax.jit(jax.grad(apply, has_aux=True))
        return gradient(params, buffers, X, key=jax.random.key(0))

    layers = blocks(2)
    near_trees(run(nn.scan), run(loop))


@exhaustive
def test_on_a_mesh():
    def forward(model, x):
        x, _ = nn.scan(nn.checkpoint(through), x, model["layers"])
        x = nn.cond(x.sum() < 1e9, model["last"], lambda x: x, x)
        return nn.vmap(lambda row: nn.functional.dropout(row @ model["last"].weight))(x)

    model = nn.ModuleDict({"layers": nn.stack(blocks(2)), "last": Block()})
    expected = outcome(lambda m: forward(m, X), model)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = make_mesh((2,), ("data",), (axis_type,))
        model.to(NamedSharding(mesh, P()))
        x = jax.device_put(X, NamedSharding(mesh, P("data")))
        with jax.set_mesh(mesh):
            near_trees(outcome(functools.partial(forward, x=x), model), expected)
