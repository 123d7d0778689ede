"""What `nn.jit` does with the state in modules, and that nothing is lost."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces, X, both_ways, close, make_mesh, mlp, total


def descend(model, optimizer):
    optimizer.zero_grad()
    nn.backward(total, model)
    optimizer.step()


def test_state_is_donated_unless_someone_holds_it():
    for donate in (True, False):
        count = nn.Buffer(jnp.zeros(3))
        step = nn.jit(lambda count: count.add_(1), donate=donate)
        step(count)
        unseen = count._slot.array
        step(count)
        held = count.value
        step(count)
        assert unseen.is_deleted() == donate
        close([held, count.value], [[2] * 3, [3] * 3])


def test_a_returned_or_shared_array_outlives_donation():
    first, second = nn.Buffer(jnp.zeros(3)), nn.Buffer(jnp.zeros(3))

    @nn.jit
    def step():
        old = first.value
        second.set_data(first.add_(1).value)
        return old, first.value

    results = [step() for _ in range(4)]
    close([[old[0], new[0]] for old, new in results], [[0, 1], [1, 2], [2, 3], [3, 4]])
    close(second, [4, 4, 4])


def test_a_compiled_function_keeps_no_model_alive():
    step, model = nn.jit(descend), mlp()
    optimizer = nn.Optimizer(model, optax.adam(0.1))
    for _ in range(3):
        step(model, optimizer)
    references = [weakref.ref(x) for x in (model, model[0].weight, model[0].weight._slot)]
    del model, optimizer
    gc.collect(), gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_an_equal_new_model_and_optimizer_need_no_trace():
    traces = Traces()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.sizes = nn.Linear(4, 4), [4, 4]
            self.activation = lambda x: jnp.tanh(x) * len(self.sizes)

        def forward(self, x):
            traces.note()
            return self.activation(self.layer(x))

    step = nn.jit(descend)
    for rate in (0.1, 0.1, 0.1, 0.0):
        model = Net()
        before = model.layer.weight.value
        step(model, nn.Optimizer(model, optax.sgd(rate)))
        assert np.array_equal(model.layer.weight, before) == (rate == 0)
    assert len(traces) == 2


@both_ways
def test_layers_and_buffers_can_be_made_on_first_use(compile):
    class Lazy(nn.Module):
        def forward(self, x):
            if not hasattr(self, "layer"):
                self.layer = nn.Linear(x.shape[1], 2)
                self.register_buffer("calls", jnp.zeros((), int))
            self.calls += 1
            return self.layer(x)

    step = compile(lambda model: nn.backward(total, model))
    for _ in range(2):
        nn.manual_seed(0)
        model = Lazy()
        step(model), step(model)
        nn.manual_seed(0)
        close(model.layer.weight, nn.Linear(4, 2).weight)
        close(model.layer.bias.grad, [12, 12])
        assert int(model.calls) == 2


@both_ways
def test_containers_on_a_module_are_edited_in_place(compile):
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)
            self.queue, self.latest = [jnp.zeros(()), jnp.zeros(())], {}

        def forward(self, x):
            self.latest["out"] = out = self.layer(x)
            self.queue.append(out.sum())
            return out * self.queue.pop(0)

    model = Memory()
    queue, step = model.queue, compile(lambda x: nn.backward(total, model, x))
    for shift in range(4):
        step(X + shift)
    assert model.queue is queue
    close(queue, [total(model.layer, X + 2), total(model.layer, X + 3)])
    close(model.latest["out"], model.layer(X + 3))


@both_ways
def test_an_error_undoes_edits_that_hold_traced_values(compile):
    model = mlp()
    model.seen, model.note = [], "before"

    def broken():
        model.seen.append(model(X))
        model.note = model.seen[0]
        raise KeyError

    with pytest.raises(KeyError):
        compile(lambda: nn.backward(broken))()
    assert model.seen == [] and model.note == "before"


def test_a_failed_trace_leaves_modes_hooks_and_the_stream():
    model = mlp()
    stream = nn.get_rng_state()

    def broken():
        model.eval().register_forward_hook(print)
        nn.next_key()
        raise KeyError

    with pytest.raises(KeyError):
        nn.jit(broken)()
    assert model.training and not model._forward_hooks
    close(nn.get_rng_state(), stream)


def test_a_new_shape_dtype_or_tie_is_seen():
    model = mlp()
    compiled = nn.jit(lambda x: model(x))
    compiled(X)
    model[2].weight = model[0].weight
    close(compiled(X), model(X))
    model[2].bias.data = jnp.ones(4)
    close(compiled(X), model(X))
    assert compiled(X.astype(jnp.bfloat16) if model.bfloat16() else X).dtype == jnp.bfloat16


def test_gradients_add_up_across_compiled_and_eager_calls():
    model = mlp()
    accumulate = nn.jit(lambda: nn.backward(total, model))
    for calls in (1, 3, 2):
        model.zero_grad()
        for _ in range(calls):
            accumulate()
        nn.backward(total, model)
        close(model[2].bias.grad, [6 * (calls + 1)] * 4)


def test_two_compiled_functions_share_one_model():
    class Carry(nn.Module):
        state = None

    model = Carry()
    reset = nn.jit(lambda: setattr(model, "state", None))
    add = nn.jit(lambda x: setattr(model, "state", x if model.state is None else model.state + x))
    for _ in range(3):
        reset()
        assert model.state is None
        add(X), add(X), add(X)
        close(model.state, 3 * X)


def test_an_overridden_kernel_drops_what_was_compiled():
    @nn.ops.define("test_jit_state_shift")
    def shift(input):
        pass

    nn.ops.register(shift, lambda input: input + 1)
    compiled = nn.jit(lambda x: shift(x))
    close(compiled(X), X + 1)
    nn.ops.register(shift, lambda input: input + 2, override=True)
    close(compiled(X), X + 2)


def test_threads_share_a_compiled_function_and_never_a_key():
    compiled = nn.jit(lambda count: (count.add_(1), jax.random.bits(nn.next_key(), (2,)))[1])

    def run(count):
        return [tuple(compiled(count).tolist()) for _ in range(50)]

    counts = [nn.Buffer(jnp.zeros(())) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        draws = [draw for result in pool.map(run, counts) for draw in result]
    assert len(set(draws)) == 200 and [float(count) for count in counts] == [50] * 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_compiled_method_runs_on_the_copy(clone):
    model = mlp()
    model.fast = nn.jit(model.forward)
    close(model.fast(X), model(X))
    twin = clone(model)
    twin[2].bias.data += 1
    close(twin.fast(X), model(X) + 1)


def test_a_step_runs_on_a_mesh():
    mesh = make_mesh((4,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.NamedSharding(mesh, jax.P("batch"))
    expected, model, seen = mlp(), mlp().to(jax.NamedSharding(mesh, jax.P())), []
    model[0].register_forward_hook(lambda m, args, out: seen.append(out.shape), host=True)
    step = nn.jit(lambda m, o, x: (o.zero_grad(), nn.backward(total, m, x), o.step()))
    for net, x in [(expected, X[:4]), (model, jax.device_put(X[:4], sharded))]:
        optimizer = nn.Optimizer(net, optax.adam(0.1))
        for _ in range(3):
            step(net, optimizer, x)
    close(model[0].weight, expected[0].weight)
    assert seen == [(4, 4)] * 3 and len(model[0].weight.sharding.device_set) == 4


def test_each_donated_array_is_reused_for_its_own_slot():
    model = mlp()
    optimizer = nn.Optimizer(model, optax.adam(0.1))
    step = nn.jit(descend)

    def addresses():
        step(model, optimizer)
        return [p._slot.array.unsafe_buffer_pointer() for p in model.parameters()]

    addresses()
    assert addresses() == addresses()


def test_a_failing_callback_loses_no_state():
    def checked(value):
        if value > 2:
            raise ValueError("too large")
        return value

    count = nn.Buffer(0.0)
    step = nn.jit(lambda by: count.set_data(jax.pure_callback(checked, by, count + by)))
    step(jnp.float32(1)), step(jnp.float32(1))
    with pytest.raises(Exception, match="too large"):
        step(jnp.float32(1))
    assert float(count) == 2


def test_disable_jit_runs_a_step_as_plain_python():
    model, calls = mlp(), []
    optimizer = nn.optim.SGD(model.parameters(), 0.5)
    step = nn.jit(lambda: calls.append(descend(model, optimizer)))
    with jax.disable_jit():
        step(), step()
    close(model[2].bias, mlp()[2].bias - 6)
    assert len(calls) == 2


def test_a_step_runs_under_an_explicit_mesh():
    mesh, expected = make_mesh((4,), ("batch",)), mlp()
    model = mlp().to(jax.NamedSharding(mesh, jax.P()))
    step = nn.jit(lambda model, x: nn.backward(total, model, x))
    for _ in range(2):
        step(expected, X[:4])
        with jax.set_mesh(mesh):
            step(model, jax.device_put(X[:4], jax.P("batch")))
    close(model[0].weight.grad, expected[0].weight.grad)


def test_only_an_edit_to_an_object_in_use_makes_the_guards_run_again():
    model = nn.Sequential(nn.LeakyReLU(0.5))
    step, x = nn.jit(lambda x: model(x)), -jnp.ones(())
    step(x)
    binding = step._programs[0][1].binding
    nn.CrossEntropyLoss(jnp.ones(3))
    newcomer = nn.LeakyReLU(0.25)
    assert step(x) == -0.5
    assert step._programs[0][1].binding is binding
    model[0] = newcomer
    assert step(x) == -0.25
    newcomer.negative_slope = 2.0
    assert step(x) == -2


def test_clearing_jaxs_caches_strands_no_program():
    double = nn.jit(lambda x: 2 * x)
    for _ in range(3):
        assert double(jnp.ones(())) == 2
        jax.clear_caches()
    assert len(double._programs) == 1


def test_listing_a_modules_attributes_clears_no_cache(monkeypatch):
    layer = nn.Linear(2, 2)
    jax.jit(lambda x: layer(x))(jnp.ones(2))
    monkeypatch.setattr(jax, "clear_caches", lambda: pytest.fail("cleared"))
    assert {"weight", "in_features", "forward"} <= set(dir(layer))
