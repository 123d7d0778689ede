"""What `nn.jit` follows outside modules: names, arguments and results."""

import collections
import dataclasses
import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces, X, close, mlp

SOURCE = """
import collections, functools, types, typing
import jax, jax.numpy as jnp, numpy as np
import nnfront as nn

scale, table, config = 1.0, np.ones(4, np.float32), types.SimpleNamespace(train={"beta": 1.0})
factors = [1.0, 1.0]

class Settings:
    level = 1.0

class Slotted:
    __slots__ = ("gain",)

class Dotted(dict):
    __getattr__ = dict.__getitem__

class Served:
    def __getattr__(self, name):
        return scale

class Base(nn.Module):
    shared = 1.0
    def forward(self, x):
        return x * scale * self.shared

class Derived(Base):
    def forward(self, x):
        return super().forward(x)

class Called(nn.Module):
    def __call__(self, x):
        return x * scale

class Helper:
    def __init__(self):
        self.gain, self.config = 1.0, config
    @property
    def doubled(self):
        return 2 * self.gain
    def times(self, x):
        return x * self.gain * self.config.train["beta"]
    def __call__(self, x):
        return x * scale
    def __matmul__(self, x):
        return x * factors[0]
    def loss_late(self, x):
        return x * Settings.level

class Scaled(nn.Function):
    @staticmethod
    def forward(ctx, x):
        return x * scale
    @staticmethod
    def backward(ctx, grad):
        return grad

class Pair(typing.NamedTuple):
    first: float
    def times(self, x):
        return x * scale

class Built(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = scale

def read_gain(source):
    return source.gain

def times_scale(x):
    return x * scale

def through(helper, x):
    return helper.times(x)

def counter():
    value = 1.0
    def bump():
        nonlocal value
        value += 1
    return (lambda x: x * value), bump

slotted, dotted, served, helper, net = Slotted(), Dotted(gain=1.0), Served(), Helper(), Derived()
slotted.gain = 1.0
times_value, bump = counter()
nested, user_dict = Dotted(a=Dotted(b=Dotted(gain=1.0))), collections.UserDict(gain=1.0)
settings_file, pair = types.ModuleType("settings_file"), Pair(1.0)
settings_file.gain = through.gain = 1.0
hooked, called, holder = nn.Identity(), Called(), nn.Identity()
hooked.register_forward_hook(lambda module, args, out: out * scale)
holder.config, holder.table = config, table
bound, cached = functools.partial(jnp.multiply, 1.0), nn.jit(times_scale)
"""


@pytest.mark.parametrize(
    "body, edit",
    [
        ("x * table", "table[0] = 3"),
        ("x * holder.table", "table[0] = 3"),
        ("x * len(factors)", "factors.append(1.0)"),
        ("x * sum(factors)", "factors[1] = 3.0"),
        ("sum(x * scale for _ in range(2))", "scale = 3.0"),
        ("x * config.train['beta']", "config.train['beta'] = 3.0"),
        ("x * holder.config.train['beta']", "config.train['beta'] = 3.0"),
        ("x * getattr(config, 'extra', 1.0)", "config.extra = 3.0"),
        ("x * Settings.level", "Settings.level = 3.0"),
        ("x * slotted.gain", "slotted.gain = 3.0"),
        ("x * dotted.gain", "dotted['gain'] = 3.0"),
        ("x * served.anything", "scale = 3.0"),
        ("x * helper.doubled", "helper.gain = 3.0"),
        ("helper.times(x)", "config.train['beta'] = 3.0"),
        ("helper(x)", "scale = 3.0"),
        ("helper @ x", "factors[0] = 3.0"),
        ("getattr(helper, 'loss_'.__add__('late'))(x)", "Settings.level = 3.0"),
        ("x * getattr(Settings, 'level')", "Settings.level = 3.0"),
        ("x * nested.a.b.gain", "nested.a.b['gain'] = 3.0"),
        ("x * user_dict['gain']", "user_dict['gain'] = 3.0"),
        ("x * read_gain(settings_file)", "settings_file.gain = 3.0"),
        ("x * through.gain", "through.gain = 3.0"),
        ("x * Built().gain", "scale = 3.0"),
        ("pair.times(x)", "scale = 3.0"),
        ("net(x)", "Derived.shared = 3.0"),
        ("through(helper, x)", "helper.gain = 3.0"),
        ("net(x)", "scale = 3.0"),
        ("net(x)", "Base.shared = 3.0"),
        ("net(x)", "net.shared = 3.0"),
        ("net(x)", "vars(net)['shared'] = 3.0"),
        ("net(x)", "Derived.forward = lambda self, x: 3 * x"),
        ("net(x)", "net.forward = lambda x: 3 * x"),
        ("called(x)", "scale = 3.0"),
        ("hooked(x)", "scale = 3.0"),
        ("hooked(3 * x) * (2 - len(hooked._forward_hooks))", "hooked._forward_hooks.clear()"),
        ("Scaled.apply(x)", "scale = 3.0"),
        ("times_value(x)", "bump()"),
        ("times_scale(x)", "times_scale = lambda x: 3 * x"),
        ("cached(x)", "scale = 3.0"),
        ("bound(x)", "bound = functools.partial(jnp.multiply, 3.0)"),
        ("jax.vmap(times_scale)(x)", "scale = 3.0"),
        ("jax.checkpoint(times_scale)(x)", "scale = 3.0"),
        ("jnp.copysign(x, scale - 1)", "scale = 0.5"),
    ],
)
def test_an_edit_to_something_named_is_seen(body, edit):
    cells = {"__name__": "notebook"}
    exec(SOURCE + f"f = lambda x: {body}", cells)
    compiled = nn.jit(cells["f"])
    compiled(X)
    before = compiled(X)
    exec(edit, cells)
    after = compiled(X)
    assert not np.allclose(after, before)
    if "checkpoint" not in body:  # eagerly, JAX's own cache keeps the old global
        close(after, cells["f"](X))


def test_what_a_method_does_not_name_causes_no_trace():
    traces = Traces()

    class Base:
        def predict(self, x):
            traces.note()
            return self.model(x)

    class Trainer(Base):
        @nn.jit
        @nn.no_grad()
        def predict(self, x):
            return super().predict(x)

    trainer = Trainer()
    trainer.model = mlp()
    for epoch in range(4):
        trainer.epoch = trainer.model.epoch = epoch
        trainer.predict(X)
    assert len(traces) == 1


def test_writes_to_named_places_happen_on_every_call():
    traces, stats, running = Traces(), {}, jnp.zeros(())

    class Trainer:
        key = None

        @nn.jit
        def step(self, x):
            nonlocal running
            traces.note()
            self.key, _ = jax.random.split(self.key)
            self.total += x.sum()
            running = running + 1
            stats["mean"] = x.mean()

    trainer, key = Trainer(), jax.random.key(0)
    trainer.key, trainer.total = key, jnp.zeros(())
    for shift in range(8):
        trainer.step(X + shift)
        key, _ = jax.random.split(key)
        close(stats["mean"], X.mean() + shift)
    close(trainer.total, 8 * X.sum() + 28 * X.size)
    assert running == 8 and trainer.key == key and len(traces) <= 3


def test_a_named_array_that_python_reads_stays_right_when_it_changes():
    count = jnp.asarray(1)
    compiled = nn.jit(lambda x: x[: int(count)])
    for size in (1, 2, 3):
        count = jnp.asarray(size)
        close(compiled(X), X[:size])


def test_a_write_to_a_numpy_array_is_refused_and_undone():
    counts = np.zeros(2)

    def tally():
        counts[0] += 1

    with pytest.raises(RuntimeError, match="counts"):
        nn.jit(tally)()
    assert not counts.any()


def test_a_model_that_is_also_buried_is_not_taken_for_an_equal_one():
    first, second = mlp(0), mlp(1)
    buried = collections.ChainMap({"net": first})
    compiled = nn.jit(lambda model, x: model(x) - buried["net"](x))
    close(compiled(first, X), 0)
    close(compiled(second, X), second(X) - first(X))


def test_the_same_model_twice_is_not_two_models():
    first, second = mlp(0), mlp(1)
    compiled = nn.jit(lambda a, b: a(X) - b(X))
    for a, b in [(first, first), (first, second), (second, second), (second, first)]:
        close(compiled(a, b), a(X) - b(X))


def test_edits_to_an_argument_reach_the_caller():
    @nn.jit
    def fill(metrics, batch):
        metrics["sum"] = batch.pop("x").sum()

    for shift in range(3):
        metrics, batch = {}, {"x": np.asarray(X) + shift, "name": "a"}
        fill(metrics, batch)
        close(metrics["sum"], (X + shift).sum())
        assert batch == {"name": "a"}


@dataclasses.dataclass(frozen=True)
class Batch:
    x: object
    name: str


def test_arrays_in_any_container_are_traced_and_python_scalars_are_static():
    traces = Traces()

    @nn.jit
    def combine(batch, pair, *, power):
        traces.note()
        return (batch.x * pair[0] + pair[1]["shift"]) ** (1 if power is True else power)

    for value in (1, 2, 3):
        pair = (np.float32(value), {"shift": np.full(4, value, np.float32)})
        close(combine(Batch(np.asarray(X), "a"), pair, power=2), (X * value + value) ** 2)
    assert len(traces) == 1
    results = [nn.jit(lambda value: repr(value))(value) for value in (1, 1.0, True, 0.0, -0.0)]
    assert results == ["1", "1.0", "True", "0.0", "-0.0"]


def test_results_can_be_any_object_and_are_new_each_time():
    class Report:
        pass

    model = mlp()

    @nn.jit
    def report(x):
        plain = Report()
        plain.sum = x.sum()
        return {"z": Batch(x + 1, "a"), "a": [], "model": model, "plain": plain, "f": lambda: x}

    first, second = report(X), report(2 * X)
    assert list(first) == ["z", "a", "model", "plain", "f"] and first["model"] is model
    assert first["a"] is not second["a"]
    close(second["z"].x, 2 * X + 1)
    close([first["plain"].sum, second["plain"].sum], [X.sum(), 2 * X.sum()])
    close(second["f"](), 2 * X)


def test_static_options_are_honoured_and_others_refused():
    first_rows = nn.jit(lambda x, count: x[:count], static_argnames="count")
    assert [len(first_rows(X, np.int32(count))) for count in (1, 2)] == [1, 2]
    assert len(nn.jit(lambda x, count: x[:count], static_argnums=1)(X, np.int32(3))) == 3
    with pytest.raises(TypeError, match="donate_argnums"):
        nn.jit(abs, donate_argnums=0)
    with pytest.raises(TypeError, match="no_such_option"):
        nn.jit(abs, no_such_option=1)


def test_repeated_retracing_warns_once_and_names_the_cause():
    model = nn.Dropout(0.0)
    compiled = nn.jit(lambda model, x: x * model.p)
    with pytest.warns(UserWarning, match=r"model\.p keeps changing") as caught:
        for tenths in range(10):
            model.p = tenths / 10
            compiled(model, X)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_short_last_batch_does_not_warn():
    traces = Traces()
    compiled = nn.jit(lambda x: traces.note() or x.sum())
    for _ in range(10):
        compiled(X), compiled(X[:2])
    assert len(traces) == 2


def test_jax_settings_are_part_of_the_program():
    compiled = nn.jit(lambda: jnp.zeros(1))
    assert compiled().dtype == jnp.float32
    with jax.enable_x64():
        assert compiled().dtype == jnp.float64
    assert compiled().dtype == jnp.float32


def test_an_integer_that_would_wrap_around_is_refused():
    compiled = nn.jit(lambda x: x + 1)
    compiled(np.array([1]))
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        compiled(np.array([2**32]))


@pytest.mark.parametrize("reached", ["argument", "name", "module"])
def test_a_list_that_grows_and_is_read_is_state(reached):
    class Cache:
        def __init__(self):
            self.keys = []

        def update(self, key):
            self.keys.append(key)
            return jnp.stack(self.keys).sum()

    cache, model = Cache(), nn.Module()
    model.cache = cache
    step = {
        "argument": functools.partial(nn.jit(lambda cache, x: cache.update(x)), cache),
        "name": nn.jit(lambda x: cache.update(x)),
        "module": nn.jit(lambda x: model.cache.update(x)),
    }[reached]
    assert [step(np.float32(value)) for value in (1, 2, 3)] == [1, 3, 6]
    assert cache.keys == [1, 2, 3]


def test_batches_of_any_class_and_slices_compile_once():
    class Plain:
        def __init__(self, x):
            self.x = x

    traces = Traces()
    compiled = nn.jit(lambda a, b, rows: traces.note() or (a.x + b["x"])[rows])
    for x in (np.asarray(X) + shift for shift in range(3)):
        close(compiled(Plain(x), collections.UserDict(x=x), slice(0, 2)), 2 * x[:2])
    assert len(traces) == 1


def test_a_batch_never_holds_tracers_for_other_threads_to_see():
    batch = {"x": [X]}
    hidden = slice(batch["x"])  # from nn.jit, as another thread's reference is
    peek = functools.partial(operator.attrgetter("stop"), hidden)
    assert nn.jit(lambda batch: peek()[0] is X and batch["x"][0] is not X)(batch)


def test_a_named_torch_tensor_is_followed():
    table = pytest.importorskip("torch").ones(4)
    compiled = nn.jit(lambda x: x * jnp.asarray(np.asarray(table)))
    compiled(X)
    table.mul_(2)
    close(compiled(X), 2 * X)


def test_a_change_of_jax_settings_skips_no_random_key():
    draw = nn.jit(lambda: jax.random.uniform(nn.next_key()))
    nn.manual_seed(0)
    first = draw()
    with jax.default_matmul_precision("default"):
        second = draw()
    found = [first, second, draw()]
    nn.manual_seed(0)
    assert found == [draw.__wrapped__() for _ in range(3)]


def test_a_name_in_a_schedule_inside_optax_is_followed():
    weight, rate = nn.Parameter(0.0), 1.0
    optimizer = nn.Optimizer([weight], optax.chain(optax.sgd(lambda _: rate)))
    weight.grad, step = 1.0, nn.jit(optimizer.step)
    step(), step()
    rate = 10.0
    step()
    assert float(weight) == -12
