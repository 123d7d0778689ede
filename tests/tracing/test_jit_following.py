"""`nn.jit` follows the user's code wherever it is, and settings however they are reached."""

import array
import collections
import configparser
import contextvars
import cProfile
import dataclasses
import functools
import importlib
import os
import queue
import sys
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces

ONE = np.ones((), "float32")


def sees(function, change):
    step = nn.jit(function)
    assert step(ONE) == step(ONE) == 1
    change()
    assert step(ONE) == 5


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes modules into a folder on the path, by default one of installed packages."""
    written = []

    def write(folder="site-packages", **sources):
        (tmp_path / folder).mkdir()
        for name, source in sources.items():
            (tmp_path / folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        written.extend(sources)

    yield write
    for name in written:
        sys.modules.pop(name, None)


HELPERS = """
GAIN, CALLS, LOG = 1.0, 0, []
DEFAULTS = {"gain": 1.0}
class Config:
    def __init__(self): self.beta = 1.0
    def scaled(self, x): return x * self.beta * _gain()
def _gain(settings=DEFAULTS): return GAIN * settings["gain"]
def count(x):
    global CALLS
    CALLS += 1
    LOG.append(2 * x)
    return x
"""
PROJECT = """
import nnfront as nn, my_helpers
SCALE = 1.0
class Net(nn.Module):
    temperature = 1.0
    def __init__(self): super().__init__(); self.config = my_helpers.Config()
    def forward(self, x): return self.config.scaled(x) * SCALE * self.temperature
"""


@pytest.mark.parametrize(
    "edit",
    [
        "project.SCALE = 5.0",
        "project.Net.temperature = 5.0",
        "model.config.beta = 5.0",
        "helpers.GAIN = 5.0",
        "helpers.DEFAULTS['gain'] = 5.0",
        "helpers._gain = lambda: 5.0",
    ],
)
def test_installed_code_is_followed(install, edit):
    install(my_project=PROJECT, my_helpers=HELPERS)
    project, helpers = map(importlib.import_module, ("my_project", "my_helpers"))
    model = project.Net()
    sees(model, lambda: exec(edit, {"project": project, "helpers": helpers, "model": model}))


def test_the_writes_of_installed_code_are_repeated(install):
    install(my_helpers=HELPERS)
    helpers, weight = importlib.import_module("my_helpers"), nn.Parameter(1.0)
    step = nn.jit(lambda x: nn.backward(lambda: helpers.count(weight * x)))
    for value in (1, 2, 3):
        step(ONE * value)
    assert (helpers.CALLS, helpers.LOG) == (3, [2, 4, 6])


def test_an_installed_function_in_a_gradient_rule(install):
    install(my_helpers=HELPERS)
    helpers, scaled = importlib.import_module("my_helpers"), jax.custom_vjp(lambda x: x)
    scaled.defvjp(lambda x: (x, None), lambda _, grad: (grad * helpers._gain(),))
    sees(nn.grad(scaled), lambda: setattr(helpers, "GAIN", 5.0))


def import_statement(x):
    import my_settings

    return x * my_settings.BETA


def from_import(x):
    from my_settings import BETA

    return x * BETA


def import_module(x):
    return x * importlib.import_module("my_settings").BETA


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("step", [import_statement, from_import, import_module])
def test_an_import_inside_the_function(install, step, loaded):
    install("src", my_settings="import time\nBETA, IMPORTED_AT = 1.0, time.time()")
    if loaded:
        importlib.import_module("my_settings")
    sees(step, lambda: setattr(sys.modules["my_settings"], "BETA", 5.0))


def test_settings_at_any_depth():
    class Section:
        pass

    inner = Section()
    inner.weights = [{"beta": 1.0}]
    config = {"a": [types.SimpleNamespace(b=({"c": {"d": inner}},))]}

    def loss(x, config):
        return x * config["a"][0].b[0]["c"]["d"].weights[0]["beta"]

    sees(lambda x: loss(x, config), lambda: inner.weights[0].update(beta=5.0))


@pytest.mark.parametrize(
    "config, limit",
    [
        (functools.reduce(lambda inner, _: {"next": inner}, range(2000), {}), "50 levels"),
        ([[i] for i in range(60_000)], "50,000 parts"),
    ],
    ids=["deep", "wide"],
)
def test_a_value_past_the_limits_is_refused(config, limit):
    with pytest.raises(RuntimeError, match=f"nn.jit cannot follow config.*{limit}"):
        nn.jit(lambda x: x * bool(config))(ONE)


def test_what_no_code_names_causes_no_trace():
    class Trainer:
        pass

    class Net(nn.Module):
        def forward(self, x):
            traces.note()
            return x * self.config.beta * gain_of(self.trainer)

    def gain_of(trainer):
        return trainer.gain

    model, traces = Net(), Traces()
    model.config, model.trainer = types.SimpleNamespace(beta=1.0, epoch=0), Trainer()
    vars(model.trainer).update(gain=1.0, epoch=0, samples=[[i] for i in range(60_000)])
    step = nn.jit(model)
    for epoch in range(3):
        model.config.epoch = model.trainer.epoch = epoch
        step(ONE)
    assert len(traces) == 1


def test_a_gradient_rule_and_its_replacement():
    config, reverse = {"reversal": 1.0}, jax.custom_vjp(lambda x: x)

    def define(factor):
        reverse.defvjp(lambda x: (x, None), lambda _, g: (g * factor * config["reversal"],))

    define(1.0)
    sees(nn.grad(lambda x: reverse(x)), lambda: config.update(reversal=5.0))
    define(0.2)
    sees(nn.grad(lambda x: reverse(x)), lambda: define(1.0))


def test_a_function_that_no_name_leads_to():
    config, dispatch = {"beta": 1.0}, functools.singledispatch(lambda x: x)
    dispatch.register(object, lambda x: x * config["beta"])
    sees(dispatch, lambda: config.update(beta=5.0))


def test_a_schedule_inside_an_optax_object():
    weight, rate = nn.Parameter(0.0), 1.0
    optimizer = nn.Optimizer([weight], optax.MultiSteps(optax.sgd(lambda _: rate), 1))
    weight.grad, step = 1.0, nn.jit(optimizer.step)
    step(), step()
    rate = 10.0
    step()
    assert float(weight) == -12


class Box:
    beta = 1.0


def weak_proxy():
    box = Box()
    proxy = weakref.proxy(box)
    return lambda: proxy.beta, lambda: setattr(box, "beta", 5.0)


def weak_reference():
    box = Box()
    reference = weakref.ref(box)
    return lambda: reference().beta, lambda: setattr(box, "beta", 5.0)


def chain_map():
    config = collections.ChainMap({}, {"beta": 1.0})
    return lambda: config["beta"], lambda: config.update(beta=5.0)


def mapping_proxy():
    config = {"beta": 1.0}
    view = types.MappingProxyType(config)
    return lambda: view["beta"], lambda: config.update(beta=5.0)


def bound_builtin():
    config = {"beta": 1.0}
    get = config.get
    return lambda: get("beta"), lambda: config.update(beta=5.0)


def config_parser():
    parser = configparser.ConfigParser()
    parser["loss"] = {"beta": "1"}
    return lambda: parser.getfloat("loss", "beta"), lambda: parser.set("loss", "beta", "5")


def context_variable():
    beta = contextvars.ContextVar("beta", default=1.0)
    return lambda: beta.get(), lambda: beta.set(5.0)


def thread_local():
    local = threading.local()
    return lambda: getattr(local, "beta", 1.0), lambda: setattr(local, "beta", 5.0)


def event():
    flag = threading.Event()
    return lambda: 5.0 if flag.is_set() else 1.0, flag.set


def raw_memory():
    values = array.array("f", [1.0])
    return lambda: values[0], lambda: values.__setitem__(0, 5.0)


def name_put_together():
    box, name = Box(), "BETA"
    box.beta = 1.0

    def look_up(owner):
        return getattr(owner, name.lower())

    return lambda: look_up(box), lambda: setattr(box, "beta", 5.0)


def class_body():
    config = {"beta": 1.0}

    def read():
        class Settings:
            beta = config["beta"]

        return Settings.beta

    return read, lambda: config.update(beta=5.0)


@pytest.mark.parametrize(
    "make",
    [
        *(weak_proxy, weak_reference, chain_map, mapping_proxy, bound_builtin, config_parser),
        *(context_variable, thread_local, event, raw_memory, name_put_together, class_body),
    ],
)
def test_a_setting_behind_another_object(make):
    read, change = make()
    sees(lambda x: x * read(), change)


def test_a_weak_proxy_on_the_model():
    class Net(nn.Module):
        def forward(self, x):
            return x * self.trainer.beta

    model, trainer = Net(), Box()
    model.trainer = weakref.proxy(trainer)
    sees(model, lambda: setattr(trainer, "beta", 5))


@pytest.mark.parametrize("read", [lambda: os.environ["BETA"], lambda: os.getenv("BETA", "1")])
def test_the_environment(monkeypatch, read):
    monkeypatch.setenv("BETA", "1")
    sees(lambda x: x * float(read()), lambda: monkeypatch.setenv("BETA", "5"))


def test_a_counter_on_the_class():
    class Base(nn.Module):
        count, gain = 0, 1.0

    class Net(Base):
        def forward(self, x):
            type(self).count += 1
            return x * self.__class__.gain

    sees(Net(), lambda: setattr(Base, "gain", 5.0))
    assert (Net.count, Base.count) == (3, 0)


def test_a_cached_property_holds_a_real_array():
    class Tables:
        @functools.cached_property
        def ones(self):
            return jnp.ones(())

    tables = Tables()
    step = nn.jit(lambda x: x * tables.ones)
    assert step(ONE) == step(ONE) == 1 and not isinstance(tables.ones, jax.core.Tracer)


def test_a_cache_that_would_keep_a_tracer_is_refused_and_emptied():
    mask = functools.cache(lambda n: jnp.tril(jnp.ones((n, n))))
    step = nn.jit(lambda x: x * mask(2))
    with pytest.raises(RuntimeError, match="stores an array in mask"):
        step(ONE)
    assert mask(2).tolist() == step(ONE).tolist() == [[1, 0], [1, 1]]


def test_a_queue_that_would_keep_a_tracer_is_refused():
    results = queue.Queue()
    with pytest.raises(RuntimeError, match="stores an array in results"):
        nn.jit(lambda x: results.put(2 * x))(ONE)


def test_a_record_argument_is_guarded_only_where_it_is_read():
    @dataclasses.dataclass
    class State:
        x: object
        epoch: int

    traces = Traces()
    step = nn.jit(lambda state: traces.note() or 2 * state.x)
    assert [step(State(ONE * epoch, epoch)) for epoch in range(3)] == [0, 2, 4]
    assert len(traces) == 1


def test_a_profiler_goes_on_after_a_trace():
    def afterwards():
        pass

    with cProfile.Profile() as profiler:
        nn.jit(lambda x: x + 1)(ONE)
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profiler.getstats()]


def test_a_large_dict_of_constants_can_be_read_in_two_ways():
    vocabulary, key = {str(i): i for i in range(60_000)}, "4"
    step = nn.jit(lambda x: x * vocabulary["3"] + vocabulary[key])
    assert step(np.float32(1)) == 7
    vocabulary["4"] = 0
    assert step(np.float32(1)) == 3
