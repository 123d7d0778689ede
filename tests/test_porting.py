"""docs/porting.md against torch. The code in its tables is read from the page and run."""

import inspect
import operator
import re
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnfront as nn
import nnfront.functional as F

torch = pytest.importorskip("torch")

PAGE = (Path(__file__).parents[1] / "docs" / "porting.md").read_text(encoding="utf-8")
DATA = {
    "x": np.float32([[3, -1, 0, 8], [2, 5, 4, -6.5], [1, 9, -2, 7]]),
    "y": np.float32([[3, 2, 1, 0], [4, 5, 6, 7], [-1, 0, 9, 2]]),
    "v": np.float32([4, 1, 6, 2, 9, 3]),
    "i": np.int64([3, 0]),
    "z": np.zeros(3, np.float32),
}
# With `torch` for jnp, torch's spelling runs on JAX.
JAX_NAMES = {"jax": jax, "jnp": jnp, "np": np, "optax": optax, "F": F, "torch": jnp}


def table(heading):
    """The rows of the first table under a heading, as lists of cells."""
    section = PAGE.split(f"## {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def translations(heading):
    """Each piece of code in the first column, with its counterpart in the last."""
    rows = ([re.findall("`(.+?)`", cell) for cell in row] for row in table(heading))
    pairs = [pair for row in rows for pair in zip(row[0], row[-1], strict=True)]
    return [pytest.param(*pair, id=pair[0]) for pair in pairs]


def in_torch(code, **names):
    with warnings.catch_warnings(action="ignore"):  # It has deprecated a few of these.
        return eval(code, {"torch": torch} | {k: torch.tensor(v) for k, v in DATA.items()} | names)


def in_jax(code, **names):
    return eval(code, JAX_NAMES | {k: jax.device_put(v) for k, v in DATA.items()} | names)


def same(theirs, ours):
    if isinstance(theirs, tuple | list) != isinstance(ours, tuple | list):
        return False
    if isinstance(theirs, tuple | list):
        return len(theirs) == len(ours) and all(map(same, theirs, ours))
    theirs, ours = np.asarray(theirs), np.asarray(ours)
    return theirs.shape == ours.shape and np.allclose(theirs, ours, rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("theirs", "ours"), translations("Same spelling, different result"))
def test_same_spelling_different_result(theirs, ours):
    assert not same(in_torch(theirs), in_jax(theirs))
    assert same(in_torch(theirs), in_jax(ours))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("theirs", "ours"), translations("Tensor methods that raise"))
def test_methods_that_raise(theirs, ours):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        in_jax(theirs)
    assert same(in_torch(theirs), in_jax(ours))


@pytest.mark.exhaustive
@pytest.mark.parametrize("row", table("Same value, different gradient"), ids=lambda row: row[0])
def test_gradients_at_a_kink(row):
    theirs, in_torch_is, in_jax_is, ours = (cell.strip("`") for cell in row)

    def torch_gradient(at):
        z = torch.tensor(at, requires_grad=True)
        return torch.autograd.grad(in_torch(theirs, z=z).sum(), z)[0]

    def jax_gradient(code, at):
        return jax.jit(jax.grad(lambda z: in_jax(code, z=z).sum()))(at)

    assert_allclose(torch_gradient(DATA["z"]), float(in_torch_is))
    assert_allclose(jax_gradient(theirs, DATA["z"]), float(in_jax_is))
    for at in (DATA["z"], np.float32([-0.5, 0.25, 2])):
        assert_allclose(jax_gradient(ours, at), torch_gradient(at), atol=1e-6)


@pytest.mark.exhaustive
def test_the_gradient_of_a_tied_maximum():
    z = torch.zeros(2, requires_grad=True)
    assert torch.autograd.grad(z.max(0)[0], z)[0].tolist() == [1, 0]
    assert torch.autograd.grad(z.amax(0), z)[0].tolist() == [0.5, 0.5]
    assert jax.grad(lambda z: z.max(0))(jnp.zeros(2)).tolist() == [0.5, 0.5]


@pytest.mark.exhaustive
def test_an_index_out_of_range():
    with pytest.raises(IndexError):
        in_torch("v[9]")
    assert in_jax("v[9]") == DATA["v"][-1]
    assert_array_equal(in_jax("v.at[9].set(0)"), DATA["v"])
    assert np.isnan(in_jax("v.at[9].get(mode='fill')"))
    with pytest.raises(IndexError):
        nn.Embedding(2, 2)(np.array([9]))


@pytest.mark.exhaustive
def test_dtypes():
    large = np.array([2**40 + 5])
    assert (torch.asarray(large).item(), jnp.asarray(large).item()) == (2**40 + 5, 5)
    assert (torch.asarray(2**16) * 2**16, jnp.asarray(2**16) * 2**16) == (2**32, 0)
    with pytest.raises(OverflowError):
        nn.Embedding(8, 2)(large)
    assert torch.asarray(np.ones(1)).dtype == torch.float64
    assert jnp.asarray(np.ones(1)).dtype == jnp.float32
    scaled = "torch.ones(2, dtype=torch.bfloat16) * v[0]"
    assert (in_torch(scaled).dtype, in_jax(scaled).dtype) == (torch.bfloat16, jnp.float32)
    masked = "v[:2][torch.asarray([1, 0], dtype=torch.uint8)].tolist()"
    assert (in_torch(masked), in_jax(masked)) == ([4], [1, 4])


@pytest.mark.exhaustive
def test_namesakes_in_jax_and_optax():
    exact = in_torch("torch.nn.functional.gelu(x)")
    assert not same(exact, in_jax("jax.nn.gelu(x)"))
    assert_allclose(in_jax("F.gelu(x)"), exact, atol=1e-6)
    assert in_torch("torch.nn.functional.pad(x, (1, 0))").shape == (3, 5)
    assert in_jax("jnp.pad(x, (1, 0)).shape, F.pad(x, (1, 0)).shape") == ((4, 5), (3, 5))
    weights = [torch.zeros(1)]
    assert torch.optim.AdamW(weights).defaults["weight_decay"] == 0.01
    assert torch.optim.RMSprop(weights).defaults["alpha"] == 0.99
    assert inspect.signature(optax.adamw).parameters["weight_decay"].default == 1e-4
    assert inspect.signature(optax.rmsprop).parameters["decay"].default == 0.9


def after(code, result, nn, arrays):
    norm = nn.BatchNorm1d(2)
    names = {"nn": nn, "norm": norm, "p": norm.weight, "x": arrays.asarray([-1.0, 3.0])}
    exec(code, names)
    return eval(result, names).tolist()


def test_arithmetic_in_place_on_an_array_only_rebinds():
    code = "for t in [x]: t *= 2"
    assert after(code, "x", nn, jnp) == [-1, 3] and after(code, "x", torch.nn, torch) == [-2, 6]


def test_an_earlier_reference_to_a_buffer_is_as_in_torch():
    code = "old = norm.running_var; norm.running_var = x"
    assert after(code, "old", nn, jnp) == after(code, "old", torch.nn, torch) == [1, 1]


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("for v in norm.state_dict().values(): v *= 2", "p"),
        ("row = p.data[0]; row *= 0", "p"),
        ("d = p.detach(); d[:1].mul_(3); d += d", "p"),
        ("nn.init.zeros_(p[1:])", "p"),
        ("row = p.data[[0]]; row *= 0", "p"),
        ("p.grad = x; g = p.grad; g *= 0.5", "p.grad"),
        ("p.grad = x; p.grad.data.clamp_(0, 1)", "p.grad"),
        ("p.grad = x; g = p.grad; norm.zero_grad(); g += 1", "g"),
        ("p.data = x; nn.ReLU(inplace=True)(p.data)", "p"),
    ],
)
def test_writes_to_a_model(code, result):
    assert after(code, result, nn, jnp) == after(code, result, torch.nn, torch)


def test_no_grad_detaches_plain_arithmetic_as_in_torch():
    def loss(h, no_grad):
        with no_grad():
            target = 2 * h
        return h + target

    h = torch.tensor(1.0, requires_grad=True)
    assert torch.autograd.grad(loss(h, torch.no_grad), h)[0] == 1
    assert nn.grad(loss)(jnp.float32(1), nn.no_grad) == 1


def torch_rates(scheduler, metrics):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = eval(scheduler, vars(torch.optim.lr_scheduler) | {"opt": optimizer, "lr": 0.1})
    for metric in metrics:
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step(*metric)


@pytest.mark.exhaustive
def test_the_loop_reduces_on_a_plateau_and_takes_a_dataloader():
    names = JAX_NAMES | {"nn": nn}
    nn.manual_seed(0)
    exec(re.findall(r"```python\n(.*?)```", PAGE.split("## Data loading")[1], re.DOTALL)[0], names)
    scheduler = "ReduceLROnPlateau(opt, patience=2)"
    *_, expected = torch_rates(scheduler, [(loss,) for loss in [*names["losses"], 0]])
    assert expected < 0.1
    assert_allclose(names["optimizer"].param_groups[0]["lr"], expected, rtol=1e-5)

    inputs, labels = names["inputs"], names["labels"]
    dataset = torch.utils.data.TensorDataset(torch.tensor(inputs), torch.tensor(labels))
    before = F.cross_entropy(names["model"](inputs[:16]), labels[:16])
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=16)))
    assert_allclose(F.cross_entropy(names["model"](batch[0]), batch[1]), before, rtol=1e-6)
    assert_allclose(names["step"](*batch), before, rtol=1e-6)


@pytest.mark.parametrize("code", ["x[x > 0]", "x.sum().item()", "1 if x.sum() > 0 else 0"])
def test_values_cannot_steer_a_compiled_function(code):
    with pytest.raises((jax.errors.JAXTypeError, jax.errors.JAXIndexError)):
        nn.jit(lambda x: eval(code, {"x": x}))(DATA["x"])


def test_every_name_on_the_page_exists():
    for root, path in re.findall(r"(?<![\w.])(nn|F|jax|jnp|optax)\.([\w.]*\w)", PAGE):
        assert operator.attrgetter(path)((JAX_NAMES | {"nn": nn})[root]) is not None
