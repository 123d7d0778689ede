import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import eager, near_trees

from .models import XS, Block, X, blocks, loop, outcome, stacked, through, weighed

exhaustive = pytest.mark.exhaustive


def test_over_time_it_equals_the_loop():
    def forward(scan, model):
        def step(h, x):
            h = model(h + x)
            return h, {"mean": h.mean()}

        return scan(step, X, XS)

    model = Block()
    expected = outcome(functools.partial(forward, loop), model)
    near_trees(outcome(functools.partial(forward, nn.scan), model), expected)


@pytest.mark.parametrize(
    ("compile", "reverse"), [(nn.jit, True), pytest.param(eager, False, marks=exhaustive)]
)
def test_over_layers_it_equals_the_loop(compile, reverse):
    def forward(layers, scan=nn.scan):
        return scan(through, X, layers, reverse=reverse)

    layers = nn.Sequential(*blocks())
    expected = outcome(lambda layers: forward(layers, loop), layers)
    near_trees(outcome(forward, layers, compile), expected)
    expected |= {key: stacked(expected[key]) for key in ("grads", "state")}
    near_trees(outcome(forward, nn.stack(layers), compile), expected)


@exhaustive
def test_layers_with_ties_array_attributes_and_closures():
    class Scaled(Block):
        def __init__(self, common, scale):
            super().__init__()
            self.common, self.scale = common, jnp.full(4, scale)
            self.unused = nn.Parameter(X)
            self.finish = lambda y: y * self.scale

        def forward(self, x):
            return self.finish(self.common(super().forward(x)))

    def step(x, pair):
        return pair[0](x) + pair[1], None

    common = Block()
    layers = nn.ModuleList(Scaled(common, scale) for scale in (1.0, 2.0, 3.0))

    def run(scan):
        nn.manual_seed(0)
        layers.zero_grad()
        before = layers.state_dict()
        loss = nn.jit(lambda: nn.backward(lambda: weighed(scan())))()
        result = loss, [p.grad for p in layers.parameters()], layers.state_dict()
        layers.load_state_dict(before)
        return result

    expected = run(lambda: loop(step, X, zip(layers, XS, strict=True)))
    near_trees(run(lambda: nn.scan(step, X, (list(layers), XS))), expected)


@exhaustive
def test_a_parameter_that_the_loop_overwrites_gets_every_gradient():
    def forward(scan, model):
        def step(h, _):
            h = model(h)
            model.weight.data.mul_(0.5)
            return model(h), None

        return scan(step, X, XS)

    model = Block()
    near_trees(*(outcome(functools.partial(forward, scan), model) for scan in (nn.scan, loop)))


@exhaustive
@pytest.mark.parametrize("accumulate", [False, True])
def test_training_inside_the_loop(accumulate):
    def train(scan, model):
        optimizer = nn.Optimizer(model, optax.sgd(0.1, momentum=0.9))

        def step(_, x):
            loss = nn.backward(lambda: weighed(model(x)))
            if not accumulate:
                optimizer.step()
                optimizer.zero_grad()
            return None, loss

        nn.manual_seed(0)
        return nn.jit(lambda: scan(step, None, XS))(), model.weight.grad, model.state_dict()

    model = Block()
    near_trees(train(nn.scan, copy.deepcopy(model)), train(loop, model))


def test_python_numbers_lengths_and_modules_in_the_carry():
    total, _ = nn.scan(lambda total, x: (total + x, None), 0, np.float32([0.5, 1]))
    assert total == 1.5
    model = nn.ParameterDict({"count": nn.Parameter(0.0)})

    def tick(model, _):
        model["count"].add_(1)
        return model, None

    assert nn.scan(tick, model, length=3, unroll=2)[0] is model
    nn.scan(tick, model, length=0)
    assert model["count"] == 3


def test_a_compiled_scan_sees_a_change_to_any_layer():
    layers = [nn.Dropout(1.0).eval() for _ in range(2)]
    run = nn.jit(lambda: nn.scan(through, X, layers)[0])
    near_trees(run(), X)
    layers[1].train()
    with pytest.raises(ValueError, match=r"xs\[0\].training is False and xs\[1\].training is True"):
        run()
    layers[0].train()
    near_trees(run(), 0 * X)


@pytest.mark.parametrize("compile", [nn.jit, pytest.param(eager, marks=exhaustive)])
def test_no_cached_trace_of_jax_hides_a_carried_buffer(compile):
    count = nn.Buffer(0)
    read = jax.jit(lambda: count.value + 0)

    def step(_, x):
        seen = read()
        count.add_(1)
        return None, seen

    result = compile(lambda: (read(), nn.scan(step, None, length=3)[1], read()))()
    near_trees(result, (0, np.arange(3), 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.weight.set_data(X[:2]), r"xs\[2\].weight is float32 \(2, 4\)"),
        (lambda m: m.requires_grad_(False), r"xs\[2\].weight._requires_grad is False"),
        (lambda m: m.add_module("extra", nn.ReLU()), "extra"),
        (lambda m: setattr(m, "depth", 2), "depth"),
        (lambda m: m.register_forward_hook(print), "same hooks"),
    ],
)
def test_unequal_layers_are_refused_by_name(change, message):
    layers = blocks()
    change(layers[2])
    with pytest.raises(ValueError, match=message):
        nn.scan(through, X, layers)


def test_a_write_that_two_steps_share_is_refused():
    first, second = blocks(2)
    with pytest.raises(RuntimeError, match=r"cannot update Block\.level"):
        nn.scan(through, X, [first, second, first])
    with pytest.raises(RuntimeError, match="also reaches it directly"):
        nn.scan(lambda x, layer: (layer(x) + first.level, None), X, [first, second])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((lambda c, x: c, X, XS), TypeError, r"must return \(carry, y\)"),
        ((lambda c, x: (c[0], None), X, XS), TypeError, r"init is float32 \(4, 4\), but the new"),
        ((lambda c, x: ((c, c), None), X, XS), TypeError, "same structure"),
        ((through, X, (XS, X)), ValueError, r"xs\[0\] gives 3 and xs\[1\] gives 4"),
        ((through, X, XS, 2), ValueError, "length gives 2"),
        ((through, X), ValueError, "nothing to go over"),
        ((through, X, Block()), TypeError, "a single Block"),
        ((lambda c, x: (c, x), X, blocks()), TypeError, "cannot hold a Block"),
        ((lambda c, x: (c, nn.manual_seed(0)), X, XS), RuntimeError, "cannot be seeded"),
    ],
)
def test_bad_use_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        nn.scan(*arguments)
