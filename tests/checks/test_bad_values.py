"""A bad value raises under nn.jit what it raises eagerly, from whatever scope it is in."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import nnfront as nn
import nnfront.functional as F
from legacy_compat import c10
from nnfront import ops
from nnfront._arrays.convert import check_index
from nnfront.utils import rnn

TABLE = np.arange(6, dtype="float32").reshape(3, 2)
SCORES = np.zeros((2, 3), "float32")
FRAMES = np.full((4, 2, 3), -1.0, "float32")
STEPS = np.ones((3, 2, 1), "float32")
HALVES = np.full(2, 0.5, "float32")


def _check_even(input):
    if (odd := np.asarray(input)[np.asarray(input) % 2 == 1]).size:
        raise KeyError(f"{odd[0]} is odd")


@ops.define("tests.half", check_values=_check_even)
def half(input):
    pass


ops.register(half, lambda input: input // 2)

# A function, good values and bad ones.
CASES = {
    "embedding": (lambda i: F.embedding(i, TABLE), [[0, 2], [1, 1]], [[0, -1], [7, 1]]),
    "one index": (lambda i: F.embedding(i, TABLE), 1, 3),
    "bag": (lambda i: F.embedding_bag(i, TABLE), [[0, 2]], [[0, 3]]),
    "offsets": (lambda o: F.embedding_bag(np.arange(3), TABLE, o), [0, 2], [0, 4]),
    "cross_entropy": (lambda y: F.cross_entropy(SCORES, y), [2, -100], [3, -100]),
    "ignored": (lambda y: F.cross_entropy(SCORES, y, ignore_index=9), [9, 0], [9, -100]),
    "bytes": (lambda y: F.nll_loss(SCORES, y.astype("uint8")), [0, 2], [0, 156]),
    "multi_margin": (lambda y: F.multi_margin_loss(SCORES, y), [0, 2], [0, 3]),
    "multilabel": (lambda y: F.multilabel_margin_loss(SCORES[0], y), [1, -1, 0], [1, -2, 0]),
    "bce input": (lambda p: F.binary_cross_entropy(p, HALVES), [0.0, 1.0], [0.5, 1.1]),
    "bce target": (lambda p: F.binary_cross_entropy(HALVES, p), [0.0, 1.0], [0.5, np.nan]),
    "variance": (
        lambda v: F.gaussian_nll_loss(HALVES, HALVES, v.astype("bfloat16")),
        [0.0, 1.0],
        [1.0, -0.3],
    ),
    "one_hot": (lambda y: F.one_hot(y, 3), [0, 2], [0, 3]),
    "unpool": (lambda i: F.max_unpool1d(HALVES[None], i, 2), [[0, 3]], [[0, 4]]),
    "samples": (
        lambda s: F.fractional_max_pool2d(FRAMES[None, :1], 1, 1, _random_samples=s),
        [[[0.0, 0.5]]],
        [[[0.0, 1.5]]],
    ),
    "ctc labels": (lambda y: F.ctc_loss(FRAMES, y, [4, 4], [1, 2]), [[1, 9], [1, 2]], [[1, 9]] * 2),
    "ctc frames": (lambda n: F.ctc_loss(FRAMES, np.array([1, 2]), n, [1, 1]), [4, 3], [4, 5]),
    "ctc total": (lambda n: F.ctc_loss(FRAMES, np.array([1, 2]), [4, 4], n), [1, 1], [1, 2]),
    "lengths": (lambda n: rnn.pack_padded_sequence(STEPS, n).padded, [3, 1], [4, 1]),
    "order": (lambda n: rnn.pack_padded_sequence(STEPS, n).padded, [3, 1], [1, 3]),
    "total_length": (
        lambda n: rnn.pad_packed_sequence(rnn.pack_padded_sequence(STEPS, n), total_length=2)[0],
        [2, 1],
        [3, 1],
    ),
    "attention": (
        lambda p: F.scaled_dot_product_attention(STEPS, STEPS, STEPS, dropout_p=p),
        0.0,
        1.5,
    ),
    "gather": (lambda i: c10.batch_gather(TABLE, i), [0, 1], [0, 2]),
    "segments": (lambda n: c10.sparse_lengths_sum(TABLE, np.arange(3), n), [1, 2], [1, 1]),
    "finite": (c10.enforce_finite, [0.0, 1.0], [0.0, np.inf]),
    "index": (lambda i: check_index((3, 2), (i, slice(None), None)) or i, [-3, 2], [0, 3]),
    "a user's op": (half, [2, 4], [2, 5]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_compiled_call_raises_the_eager_error(case):
    function, good, bad = CASES[case]
    compiled, good, bad = nn.jit(function), jnp.array(good), jnp.array(bad)
    np.testing.assert_allclose(np.float32(compiled(good)), np.float32(function(good)), rtol=1e-6)
    with pytest.raises((LookupError, ValueError, RuntimeError)) as eager:
        function(bad)
    with pytest.raises(eager.type) as raised:
        compiled(bad)
    assert str(raised.value) == str(eager.value)
    compiled(good)


def test_the_error_names_the_layer():
    model = nn.ModuleDict({"words": nn.Embedding(3, 2), "places": nn.Embedding(3, 2)})
    net = nn.Sequential(model["words"], nn.Linear(2, 4))
    with pytest.raises(IndexError, match=r"index 3 (.|\n)*in Sequential\.0: Embedding"):
        nn.jit(lambda x: net(x).argmax(-1))(np.array([3]))


def test_plain_jit_still_gives_nan():
    assert np.isnan(jax.jit(F.embedding)(jnp.array([3]), TABLE)).all()


def look_up(table, index):
    return F.embedding(index, table).sum()


look_up_each = jax.vmap(look_up, (None, 0))


def with_custom_gradient(table, indices):
    def function(table):
        return look_up(table, indices)

    custom = jax.custom_vjp(function)
    custom.defvjp(lambda table: (function(table), None), lambda _, g: (g * jnp.ones((3, 2)),))
    return custom(table)


def by_while(table, indices):
    def advance(state):
        return state[0] + 1, state[1] + look_up(lax.stop_gradient(table), indices[state[0]])

    return lax.while_loop(lambda state: state[0] < 4, advance, (0, 0.0))[1]


def summed(scan, term=look_up):
    return lambda table, indices: scan(lambda s, i: (s + term(table, i), i), 0.0, indices)[0]


SCOPES = {
    "jit": jax.jit(look_up),
    "scan": summed(lax.scan),
    "while": by_while,
    "cond": lambda t, i: lax.cond(i[0] == 0, look_up, lambda t, i: 0.0, t, i),
    "vmap": lambda t, i: jax.vmap(look_up_each, (None, 1))(t, i.reshape(2, 2)).sum(),
    "checkpoint": jax.checkpoint(jax.jit(look_up)),
    "custom_vjp": with_custom_gradient,
    "scan in checkpoint": jax.checkpoint(summed(lax.scan)),
    "jit in scan": summed(lax.scan, jax.jit(look_up)),
    "checkpoint in scan": summed(lax.scan, jax.checkpoint(look_up)),
    "scan in scan": summed(lax.scan, lambda t, i: summed(lax.scan)(t, i[None])),
    "unused": jax.checkpoint(lambda t, i: (look_up(t, i), t.sum())[1]),
    "nn.scan": summed(nn.scan),
    "nn.cond": lambda t, i: nn.cond(i[0] == 0, look_up, lambda t, i: jnp.zeros(()), t, i),
    "nn.vmap": lambda t, i: nn.vmap(look_up, (None, 0))(t, i).sum(),
    "nn.checkpoint": lambda t, i: nn.checkpoint(look_up, t, i),
}


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("scope", SCOPES)
def test_a_check_gets_out_of_a_scope(scope, transform):
    function, good = transform(SCOPES[scope]), jnp.array([0, 1, 2, 1])
    compiled = nn.jit(function)
    np.testing.assert_allclose(compiled(TABLE, good), jax.jit(function)(TABLE, good))
    with pytest.raises(IndexError, match="index 7 "):
        compiled(TABLE, jnp.array([0, 1, 7, 1]))


def unless_negative(cond, table, index):
    return cond(index >= 0, jax.jit(look_up), lambda *_: jnp.zeros(()), table, index)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("cond", [lax.cond, nn.cond])
def test_only_the_branch_taken_is_checked(cond, transform):
    one = functools.partial(unless_negative, cond)
    nn.jit(transform(one))(TABLE, jnp.array(-1))
    many = nn.jit(transform(lambda t, i: nn.vmap(one, (None, 0))(t, i).sum()))
    many(TABLE, jnp.array([-1, 2, -5]))
    with pytest.raises(IndexError, match="index 3 "):
        many(TABLE, jnp.array([-1, 3, -5]))


def test_what_follows_a_batched_cond_is_checked_for_every_member():
    def member(index):
        return look_up(TABLE, lax.cond(index > 0, lambda i: i - 1, lambda i: i, index))

    with pytest.raises(IndexError, match="index -2 "):
        nn.jit(jax.vmap(member))(jnp.array([3, -2]))


def test_a_member_that_has_left_a_loop_is_not_checked():
    def total(start, stop):
        def advance(state):
            return state[0] + 1, state[1] + look_up(TABLE, state[0])

        return lax.while_loop(lambda state: state[0] < stop, advance, (start, 0.0))[1]

    totals = nn.jit(jax.vmap(total))
    assert totals(jnp.array([0, 2]), jnp.array([3, 3])).tolist() == [15, 9]
    with pytest.raises(IndexError, match="index 3 "):
        totals(jnp.array([0, 2]), jnp.array([3, 4]))


def test_a_check_in_python_gets_out_of_scopes():
    compiled = nn.jit(lambda x: lax.map(jax.vmap(half), x))
    assert compiled(jnp.array([[2, 4], [6, 8]])).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(KeyError, match="7 is odd"):
        compiled(jnp.array([[2, 4], [7, 9]]))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_check_gets_out_of_shard_map(kind, check_vma):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (jax.sharding.AxisType[kind],) * 2)

    @nn.jit
    @jax.shard_map(mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a"), check_vma=check_vma)
    def rows(indices):
        return lax.map(lambda index: F.embedding(index, TABLE), indices)

    split = functools.partial(jax.device_put, device=jax.NamedSharding(mesh, jax.P("a")))
    np.testing.assert_array_equal(rows(split(np.array([0, 1, 2, 1]))), TABLE[[0, 1, 2, 1]])
    with pytest.raises(IndexError, match="index 7 "):
        rows(split(np.array([0, 1, 2, 7])))


@pytest.mark.parametrize("is_set", [True, False])
def test_a_check_gets_out_of_automatic_axes(is_set):
    mesh = jax.make_mesh((2,), ("a",), (jax.sharding.AxisType.Explicit,))
    split = jax.NamedSharding(mesh, jax.P("a"))

    @nn.jit
    def rows(first, second):
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            inner = jax.sharding.auto_axes(lambda i: F.one_hot(i, 3), out_sharding=split)(second)
        return F.one_hot(first, 3) + inner

    good, bad = jax.device_put([np.array([0, 1]), np.array([0, 4])], split)
    with jax.set_mesh(mesh if is_set else None):
        rows(good, good)
        with pytest.raises(ValueError, match="got 4"):
            rows(good, bad)


@pytest.mark.parametrize("transform", [lambda f: f, nn.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("scope", [name for name in SCOPES if name.startswith("nn.")])
def test_eager_control_flow_raises(scope, transform):
    function, good = transform(SCOPES[scope]), jnp.array([0, 1, 2, 1])
    np.testing.assert_allclose(function(TABLE, good), transform(look_up)(TABLE, good))
    with pytest.raises(IndexError, match="index 7 "):
        function(TABLE, jnp.array([0, 1, 7, 1]))
