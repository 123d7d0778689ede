"""nn.summary: shapes, counts, and that nothing happens."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn


def spec(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def test_rows_follow_the_calls_and_count_ties_once():
    shared, head = nn.Linear(4, 4), nn.Linear(4, 10, bias=False)
    model = nn.Sequential(nn.Embedding(10, 4), nn.Sequential(shared, shared), head)
    head.weight = model[0].weight
    shared.bias.requires_grad = False
    found = nn.summary(model, spec(2, 3, dtype="int32"))
    assert [(x.path, x.depth, x.outputs[0].shape, x.parameters, x.flops) for x in found.layers] == [
        ("", 0, (2, 3, 10), 60, 864),
        ("0", 1, (2, 3, 4), 40, 0),
        ("1", 1, (2, 3, 4), 20, 384),
        ("1.0", 2, (2, 3, 4), 20, 192),
        ("1.0", 2, (2, 3, 4), 0, 192),
        ("2", 1, (2, 3, 10), 0, 480),
    ]
    totals = found.parameters, found.trainable_parameters, found.nbytes, found.flops
    assert totals == (60, 56, 240, 864)
    assert str(found).count("(tied)") == found._repr_html_().count("(tied)") == 2


def test_nothing_changes_and_no_host_hook_runs():
    class Noting(nn.Module):
        def forward(self, x):
            self.last, self.calls = x, self.calls + 1
            return x

    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), Noting())
    model[2].calls, seen = 0, []
    model[0].register_forward_hook(lambda *_: seen.append("host"), host=True)
    model[1].register_forward_hook(lambda _, args, output: seen.append(output))
    stream = nn.get_rng_state()
    nn.summary(model, np.ones((4, 3)))
    jax.effects_barrier()
    assert seen == [] and model[2].calls == 0 and not hasattr(model[2], "last")
    assert int(model[0].num_batches_tracked) == 0
    np.testing.assert_array_equal(nn.get_rng_state(), stream)


LAYERS = [
    # name, arguments, input shapes, multiply-adds
    ("Conv2d", (4, 6, 3, 2, 1, 1, 2), [(2, 4, 8, 8)], (2 * 6 * 4 * 4) * (2 * 9)),
    ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2), [(2, 4, 5, 5)], (2 * 4 * 5 * 5) * (3 * 9)),
    ("ConvTranspose1d", (2, 3, 4), [(2, 2, 5)], (2 * 2 * 5) * (3 * 4)),
    ("LSTM", (3, 5, 2), [(7, 2, 3)], 7 * 2 * 20 * ((3 + 5) + (5 + 5))),
    ("MultiheadAttention", (8, 2), [(5, 2, 8)] * 3, 4 * 10 * 64 + 2 * 2 * 25 * 8),
    ("AdaptiveAvgPool2d", (3,), [(2, 4, 8, 8)], 0),
]


def test_long_causal_attention_counts_its_hidden_keys_too():
    class Causal(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    assert nn.summary(Causal(), spec(2, 3, 5000, 8)).flops == 2 * 2 * (2 * 3 * 5000**2 * 8)


@pytest.mark.parametrize("name, arguments, shapes, products", LAYERS, ids=[x[0] for x in LAYERS])
def test_flops_equal_a_hand_count(name, arguments, shapes, products):
    found = nn.summary(getattr(nn, name)(*arguments), *(spec(*shape) for shape in shapes))
    assert found.flops == found.layers[0].flops == 2 * products


@pytest.mark.exhaustive
@pytest.mark.parametrize("name, arguments, shapes, products", LAYERS, ids=[x[0] for x in LAYERS])
def test_the_hand_counts_equal_torchs(name, arguments, shapes, products):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    # On the CPU torch has a fused LSTM, which its counter does not see into.
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        getattr(torch.nn, name)(*arguments)(*map(torch.ones, shapes))
    assert counter.get_total_flops() == 2 * products


def square(x):
    return x @ x


@pytest.mark.parametrize(
    "function, products, exact",
    [
        (lambda x: jax.lax.platform_dependent(x, cpu=lambda x: x @ x @ x, default=square), 1, True),
        (lambda x: jax.lax.platform_dependent(x, cpu=jnp.abs, default=square), 1, True),
        (lambda x: jax.lax.cond(x[0, 0] > 0, lambda x: x @ x @ x, square, x), 2, True),
        (lambda x: jax.lax.fori_loop(0, 5, lambda _, x: jax.checkpoint(square)(x), x), 5, True),
        (lambda x: jax.lax.while_loop(lambda x: x[0, 0] > 0, square, x), 1, False),
        (lambda x: jax.vmap(square)(jnp.stack([x, x])), 2, True),
    ],
)
def test_flops_of_control_flow(function, products, exact):
    found = nn.summary(Apply(function), spec(3, 3))
    assert (found.flops, found.flops_are_exact) == (products * 54, exact)
    assert ("unknown length" in str(found)) != exact


def test_inputs_may_be_nested_keywords_and_too_large_to_exist():
    model = Apply(lambda batch, scale: {"y": batch["x"] * scale, "n": batch["x"].argmax(0)})
    found = nn.summary(model, batch={"x": spec(10**6, 10**6)}, scale=2)
    assert "(1000000, 1000000), (1000000,) int32" in str(found)


@pytest.mark.exhaustive
def test_a_scan_over_a_stack_counts_every_member():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.stack(nn.Linear(3, 3) for _ in range(4))

        def forward(self, x):
            return nn.scan(lambda x, block: (block(x), None), x, self.blocks)[0]

    found = nn.summary(Deep(), spec(2, 3))
    assert [(x.path, x.parameters, x.flops) for x in found.layers] == [
        ("", 48, 144),
        ("<Linear>", 12, 144),
    ]


def test_bad_arguments_say_what_to_pass():
    layer = nn.Linear(3, 2)
    with pytest.raises(TypeError, match="ShapeDtypeStruct"):
        nn.summary(layer, (4, 3))
    with pytest.raises(TypeError, match="model itself"):
        nn.summary(nn.jit(layer), spec(3))
    with pytest.raises(RuntimeError, match=r"outside nn\.jit"):
        nn.jit(lambda: nn.summary(layer, spec(3)))()
