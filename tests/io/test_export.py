"""An exported model computes what the model does, with JAX alone."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import make_mesh

(BATCH,) = jax.export.symbolic_shape("batch")


def images(count):
    return np.random.default_rng(count).normal(size=(count, 2, 6, 6)).astype("float32")


def any_batch(example):
    return jax.ShapeDtypeStruct((BATCH, *example.shape[1:]), example.dtype)


def convnet():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(16, 3)),
    )
    model[1].running_mean.fill_(0.25)
    return model.eval()


def test_an_export_takes_any_batch_and_keeps_the_weights_that_it_was_given():
    model, x = convnet(), images(3)
    exported = nn.export(model, any_batch(x), platforms=["cpu", "cuda", "tpu"])
    assert exported.platforms == ("cpu", "cuda", "tpu")
    expected = nn.jit(model)(x)
    model[6].bias.data.fill_(9)
    np.testing.assert_allclose(exported.call(x), expected, atol=1e-6)


def test_jax_exports_a_pure_function_and_a_module_argument():
    model, x = nn.BatchNorm1d(2), images(3)[:, :, 0, 0]
    apply, params, buffers = nn.functionalize(model)
    exported = jax.export.export(jax.jit(apply))(params, buffers, any_batch(x))
    _, after = exported.call(params, buffers, x)
    np.testing.assert_allclose(after["running_var"], 0.9 + 0.1 * x.var(0, ddof=1), 1e-5)
    exported = jax.export.export(jax.jit(lambda model, x: model(x)))(model.eval(), any_batch(x))
    np.testing.assert_allclose(exported.call(model, x), x, 1e-4)


def test_a_sharded_model_is_exported_for_one_device():
    mesh, model, x = make_mesh((4,), ("data",)), nn.Linear(4, 8), np.eye(4)
    expected = np.asarray(model.weight).T + np.asarray(model.bias)
    with jax.set_mesh(mesh):
        exported = nn.export(nn.shard(model, mesh), nn.distributed.global_batch(x, mesh))
    assert exported.nr_devices == 1
    np.testing.assert_allclose(exported.call(x.astype("float32")), expected, atol=1e-6)


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (nn.Dropout, "draws random numbers"),
        (lambda: nn.BatchNorm1d(2), "writes to running_mean, running_var"),
        (Counter, "changes its own state"),
    ],
)
def test_a_model_with_effects_is_refused(make, message):
    model, stream = make(), nn.get_rng_state()
    with pytest.raises(RuntimeError, match=rf"{message}.*model\.eval\(\)"):
        nn.export(model, np.ones((4, 2)))
    assert all(int(x) == 0 for name, x in model.named_buffers() if "tracked" in name)
    np.testing.assert_array_equal(nn.get_rng_state(), stream)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"needs an nn\.Module"):
        nn.export(abs, np.ones(2))
    with pytest.raises(TypeError, match="must be arrays"):
        nn.export(nn.ReLU(), 1.0)
    with pytest.raises(TypeError, match=r"such as \['tpu'\]"):
        nn.export(nn.ReLU(), np.ones(2), platforms="tpu")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
        lambda: nn.LSTM(6, 3, batch_first=True),
    ],
)
def test_a_sequence_model_takes_any_batch_and_length(make):
    model, x = make().eval(), images(3)[:, 0]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length, 6"), x.dtype)
    found = nn.export(model, shape).call(x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, nn.jit(model)(x))


SERVE = """
import sys, pathlib, jax, numpy
sys.modules["nnfront"] = sys.modules["ops"] = None
exported = jax.export.deserialize(bytearray(pathlib.Path("model").read_bytes()))
numpy.save("y.npy", exported.call(numpy.load("x.npy")))
"""


@pytest.mark.exhaustive
def test_a_serialised_model_runs_without_nnfront(tmp_path):
    pytest.importorskip("flatbuffers")
    model, x = convnet(), images(5)
    (tmp_path / "model").write_bytes(nn.export(model, any_batch(x)).serialize())
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", SERVE], cwd=tmp_path, check=True, timeout=600)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), nn.jit(model)(x), atol=1e-6)


@pytest.mark.exhaustive
def test_export_and_what_calls_back_to_python():
    model, x = nn.ReLU(), np.array([-1, 2], "float32")
    with nn.detect_anomaly():
        exported = nn.export(model, x)
    np.testing.assert_array_equal(exported.call(x), [0, 2])
    with pytest.raises(TypeError, match="one by one"):
        nn.export(model, (x,))
    model.register_forward_hook(lambda *_: None, host=True)
    with pytest.raises(NotImplementedError, match="host=True"):
        nn.export(model, x)


def test_a_hook_that_would_keep_a_tracer_is_refused():
    layer, outputs = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda module, args, output: outputs.append(output))
    with pytest.raises(RuntimeError, match="kept in outputs"):
        nn.export(layer, np.ones(2, "float32"))
    assert outputs == []
