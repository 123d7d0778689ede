import copy
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ops

X = np.array([1.0, 2.0, 4.0], np.float32)
_numbers = itertools.count()


def define(schema, **options):
    return ops.define(f"test_op_{next(_numbers)}", **options)(schema)


@pytest.fixture
def scale():
    """Its backward is ten times too large, which shows when it runs."""
    op = define(lambda input, *, factor=2.0: None, needs=())
    ops.register(op, lambda input, *, factor: factor * input)
    ops.register(op, lambda grad, *, factor: 10 * factor * grad, backward=True)
    return op


def test_reverse_mode_runs_the_backward_and_forward_mode_the_forward(scale):
    assert jax.grad(scale)(1.0) == 20
    assert jax.grad(jax.checkpoint(scale))(1.0) == 20
    assert jax.grad(lambda x: jax.vmap(scale)(x).sum())(X).tolist() == [20] * 3
    assert jax.grad(lambda x: jax.value_and_grad(scale)(x)[0])(1.0) == 20
    assert jax.jvp(scale, (1.0,), (1.0,))[1] == 2
    assert jax.grad(scale.forward)(1.0) == 2
    assert scale.backward(1.0, factor=3) == 30


def test_lookup(scale):
    assert ops.get(scale.name) is scale
    assert scale.name in ops.names()
    with pytest.raises(LookupError, match="Did you mean 'linear'"):
        ops.get("lineer")
    with pytest.raises(LookupError, match="no op named 'zzz'"):
        ops.register("zzz", abs)
    with pytest.raises(ValueError, match="already exists"):
        ops.define(scale.name)(lambda input: None)


def test_override_drops_what_was_compiled(scale):
    compiled = jax.jit(jax.value_and_grad(scale))
    assert compiled(1.0) == (2, 20)

    with pytest.raises(ValueError, match="override=True"):
        ops.register(scale, lambda input, *, factor: -input)
    assert compiled(1.0) == (2, 20)
    ops.register(scale.name, lambda input, *, factor: -input, override=True)
    ops.register(scale.name, lambda grad: 7 * grad, backward=True, override=True)
    assert compiled(1.0) == (-1, 7)
    assert scale(1.0) == -1


def test_the_kernel_is_chosen_at_lowering(scale):
    assert scale(1.0) == 2
    ops.register(scale, lambda input, *, factor: jnp.sin(input), platform="cuda")
    ops.register(scale, lambda input, *, factor: jnp.cos(input), platform="cpu")
    ops.register(scale, lambda grad: 3 * grad, platform="cpu", backward=True)
    assert jax.value_and_grad(scale)(0.0) == (1, 3)

    def uses(platform):
        text = jax.export.export(jax.jit(scale), platforms=[platform])(X).mlir_module()
        return {name for name in ("sine", "cosine", "multiply") if f"stablehlo.{name}" in text}

    assert [uses(name) for name in ("cuda", "cpu", "tpu")] == [{"sine"}, {"cosine"}, {"multiply"}]
    with pytest.raises(ValueError, match="platform must be one of"):
        ops.register(scale, abs, platform="gpu")


def test_a_copy_of_an_op_is_the_op(scale):
    assert copy.deepcopy(scale) is scale
    assert pickle.loads(pickle.dumps(scale)) is scale


def test_an_array_given_by_keyword_is_refused(scale):
    with pytest.raises(TypeError, match="pass arrays by position"):
        scale(input=X)


def test_names_may_be_a_list_or_a_string():
    op = define(lambda x: None, outputs=["a", "b"], byproducts="index", needs="index")
    assert repr(op).endswith("(x) -> a, b, index>")


def test_a_functor_is_built_once():
    built = []

    class Shift:
        def __init__(self, offset):
            built.append(offset)
            self.offset = offset

        def __call__(self, input):
            return input + self.offset

    op = define(lambda input: None)
    with pytest.raises(TypeError, match="args are for a class"):
        ops.register(op, lambda input: input, args=(3,))
    ops.register(op, Shift, args=(3,))
    assert (op(1.0), op(X)[2], built) == (4, 7, [3])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda input, *, factor: 0, "too many positional"),
        (lambda input, weight: 0, "unexpected keyword argument 'factor'"),
        (lambda input, weight, *, factor, other: 0, "'other'"),
        (lambda weight, input, *, factor: 0, "'weight' in the place of 'input'"),
    ],
)
def test_a_kernel_must_match_the_schema(kernel, message):
    op = define(lambda input, weight, *, factor: None)
    with pytest.raises(TypeError, match=rf"takes \(input, weight, \*, factor\).*{message}"):
        ops.register(op, kernel)


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (lambda *inputs: None, {}, "no \\*args"),
        (lambda input, alpha=1.0: None, {}, "Put settings after"),
        (lambda output: None, {}, "must all differ"),
        (lambda input: None, {"needs": ("indices",)}, "'indices' in needs"),
        (lambda input: None, {"check_values": lambda target: None}, "'target' in check_values"),
    ],
)
def test_a_bad_schema_is_refused(schema, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define(schema, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: op(), "needs the array 'input'"),
        (lambda op: op(X, 2.0), "Pass settings by keyword"),
        (lambda op: op(X, facter=1), "'facter' in the settings; it has: factor"),
        (lambda op: op(X, factor={}), "factor must be hashable"),
        (lambda op: jax.jit(lambda f: op(X, factor=f))(2.0), "cannot be a traced array"),
        (lambda op: op.backward(X, wanted=["weight"]), "'weight' in wanted"),
    ],
)
def test_a_bad_call_is_refused(scale, call, message):
    with pytest.raises(TypeError, match=message):
        call(scale)


def test_settings_are_static_and_keep_their_types():
    seen = []
    op = define(lambda input, *, size: seen.append(size))
    ops.register(op, lambda input, *, size: input)
    for size in ([1, [2, 3]], (1, (2, 3)), np.array([4, 5]), 1, 1, 1.0, True, (1,), (1.0,)):
        op(X, size=size)
    assert repr(seen) == "[(1, (2, 3)), (4, 5), 1, 1.0, True, (1,), (1.0,)]"
    with pytest.raises(TypeError, match="needs the setting 'size'"):
        op(X)


def test_an_op_without_a_backward_says_so():
    op = define(lambda input: None)
    with pytest.raises(NotImplementedError, match="no forward kernel"):
        op(1.0)
    ops.register(op, lambda input: input + 1)
    assert jax.grad(lambda x: x * op(jax.lax.stop_gradient(x)))(2.0) == 3
    with pytest.raises(NotImplementedError, match="cannot be differentiated"):
        jax.grad(op)(1.0)
    with pytest.raises(NotImplementedError, match="no backward kernel"):
        op.backward(1.0, 1.0)


def test_a_forward_that_jax_cannot_differentiate():
    op = define(lambda input: None, needs=("output",))
    ops.register(op, lambda x: jax.pure_callback(np.exp, jax.ShapeDtypeStruct((), x.dtype), x))
    ops.register(op, lambda grad, output: grad * output, backward=True)
    assert jax.grad(op)(1.0) == pytest.approx(np.e)
    assert jax.grad(jax.grad(op))(1.0) == pytest.approx(np.e)


def test_a_gradient_that_the_backward_leaves_out_is_derived():
    op = define(lambda input, weight: None)
    ops.register(op, lambda input, weight: input * weight)
    ops.register(op, lambda grad, input, weight: grad * weight, backward=True)
    assert jax.grad(op, argnums=(0, 1))(2.0, 3.0) == (3, 2)
    assert op.backward(1.0, 2.0, 3.0) == (3, None)


def test_kernels_results_are_checked():
    op = define(lambda input: None)
    ops.register(op, lambda input: (input, input))
    with pytest.raises(TypeError, match=r"must return \(output\)"):
        op(X)
    ops.register(op, lambda input: input.sum(), override=True)
    ops.register(op, lambda grad, input: grad, backward=True)
    with pytest.raises(ValueError, match=r"gradient of input must have shape \(3,\), got \(\)"):
        jax.grad(op)(X)


def test_a_byproduct_is_constant_except_to_a_second_derivative():
    cube = define(lambda input: None, byproducts=("square", "sign"), needs=("square",))
    ops.register(cube, lambda input: (input**3, input**2, input > 0))
    ops.register(cube, lambda grad, square: 3 * grad * square, backward=True)
    assert jax.grad(lambda x: cube(x)[1])(2.0) == 0
    slope = jax.grad(lambda x: cube(x)[0])
    assert (slope(2.0), jax.grad(slope)(2.0), jax.jacfwd(slope)(2.0)) == (12, 12, 12)
    assert jax.grad(jax.grad(slope))(2.0) == 6
    assert jax.grad(jax.grad(jax.checkpoint(lambda x: cube(x)[0])))(2.0) == 12

    def scanned(x):
        return jax.lax.scan(lambda x, _: (cube(x)[0], None), x, length=1)[0]

    assert jax.grad(jax.grad(scanned))(2.0) == 12


def test_an_input_may_be_a_sequence():
    join = define(lambda inputs: None, sequences=("inputs",), needs=("inputs_shape",))
    ops.register(join, lambda inputs: jnp.concatenate(inputs))

    @ops.register(join, backward=True)
    def _(grad, *, inputs_shape):
        return jnp.split(grad, np.cumsum([size for (size,) in inputs_shape[:-1]]))

    assert jax.grad(lambda tail: join([X[:1], tail]) @ X)(X[1:]).tolist() == [2, 4]


def test_upcast_rounds_once():
    op = define(lambda input: None, byproducts=("total",))
    ops.register(op, lambda input: (input + 256 - 256, input.sum()), upcast=True)
    output, total = op(jnp.full(2, 0.5, jnp.bfloat16))
    assert (output.tolist(), output.dtype, total.dtype) == ([0.5, 0.5], jnp.bfloat16, jnp.float32)


def test_bad_values_raise_eagerly_and_give_nan_under_jit():
    def check_index(index, *, limit):
        if np.asarray(index) >= limit:
            raise IndexError(f"{index} is out of range")

    pick = define(lambda input, index, *, limit=3: None, check_values=check_index)
    ops.register(pick, lambda input, index, *, limit: ops.nan_where(index >= limit, input[index]))
    ops.register(pick, lambda grad, input, index: None, backward=True)
    assert pick(X, 2) == 4
    for call in (pick, pick.forward, jax.grad(pick), lambda *inputs: pick.backward(1.0, *inputs)):
        with pytest.raises(IndexError, match="3 is out of range"):
            call(X, 3)
    assert np.isnan(jax.jit(pick)(X, 3))


def test_values_are_known_in_an_eager_grad():
    seen = []

    def function(x):
        ops.check_values(lambda x: seen.append(np.asarray(x).item()), 2 * x)
        return x * x

    jax.grad(function)(1.0)
    jax.grad(jax.grad(function))(2.0)
    jax.jit(jax.grad(function))(3.0)
    jax.vmap(function)(X)
    assert seen == [2, 4]


def test_a_lone_backward_checks_its_arguments():
    x, weight = np.ones((4, 3), np.float32), np.ones((2, 3), np.float32)
    grads = ops.linear.backward(x[:, :2], x, weight, wanted=["weight"])
    assert [None if grad is None else grad.shape for grad in grads] == [None, (2, 3), None]
    with pytest.raises(ValueError, match=r"grad_output must have shape \(4, 2\), got \(4, 3\)"):
        ops.linear.backward(x, x, weight)
    with pytest.raises(ValueError, match=r"grad_output must have shape \(4, 4\)"):
        ops.im2col.backward(x, input_shape=(1, 3, 3), kernel_size=2)


@pytest.mark.parametrize(
    ("value", "error"),
    [(1.5, TypeError), ("3", TypeError), ((1, 2, 3), ValueError), (0, ValueError)],
)
def test_as_sizes_refuses(value, error):
    with pytest.raises(error, match="pool: stride must be"):
        ops.as_sizes("pool", "stride", value, 2, minimum=1)


@pytest.mark.parametrize("order", ["ops, nnfront", "nnfront, ops"])
def test_one_registry_in_either_import_order(order):
    script = f"import {order}; assert ops is nnfront.ops; assert ops.get('linear') is ops.linear"
    subprocess.run([sys.executable, "-c", script], cwd=Path(ops.__file__).parents[1], check=True)
