"""A call that does not fit in memory leaves the model as it was."""

import logging
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from nnfront._jit import memory

GIB = 2**30


def trainer():
    model = nn.Linear(1, 1)
    optimizer = nn.optim.SGD(model, lr=0.1)

    def step(x):
        loss = nn.backward(lambda: F.softmax(model(x) @ model(x).T, -1).var())
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step


@pytest.mark.parametrize("keeps_scratch", [False, True])
def test_the_weights_survive_a_batch_that_is_too_large(monkeypatch, keeps_scratch):
    monkeypatch.setattr("nnfront._jit.program.sizes_to_keep", lambda _: [2**10] * keeps_scratch)
    model, step = trainer()
    step, small = nn.jit(step), np.ones((4, 1), "float32")
    step(small)
    before = np.array(model.weight)
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"Out of memory: step .* as they"):
            step(np.ones((2**20, 1), "float32"))  # for 4 TiB
    np.testing.assert_array_equal(model.weight, before)
    assert np.isfinite(step(small))


@pytest.mark.parametrize("options", [None, {"xla_embed_ir_in_executable": True}])
def test_the_check_costs_no_second_compile(caplog, options):
    step = nn.jit(trainer()[1], compiler_options=options)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        step(np.ones((4, 1), "float32")), step(jnp.ones((4, 1)))
    assert caplog.text.count("Finished XLA compilation of jit(step)") == 1


def test_each_new_placement_is_checked(monkeypatch):
    checked = []
    monkeypatch.setattr("nnfront._jit.program.require_room", lambda *_: checked.append(1))
    model, step = trainer()
    step = nn.jit(step)
    for device in jax.devices()[:2]:
        model.to(device)
        for _ in range(3):
            step(np.ones((4, 1), "float32"))
    assert len(checked) == 2


@pytest.mark.parametrize(
    "stats, fits",
    [
        ({"bytes_limit": 8 * GIB, "bytes_in_use": 5 * GIB}, True),
        ({"bytes_limit": 8 * GIB, "bytes_in_use": 7 * GIB}, False),
        ({"bytes_in_use": 7 * GIB}, True),
        (None, True),
    ],
)
def test_an_accelerator_is_asked(stats, fits):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    assert memory._fits(2 * GIB, [device]) is fits


@pytest.mark.parametrize(
    "available, limit, fits", [(200, "max", True), (50, "max", False), (200, 120 * 2**20, False)]
)
def test_memory_that_linux_only_promises_does_not_count(
    monkeypatch, tmp_path, available, limit, fits
):
    (tmp_path / "meminfo").write_text(f"MemAvailable: {available * 1024} kB\nSwapFree: 0 kB\n")
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.stat").write_text(f"anon {40 * 2**20}\nfile {50 * 2**20}\n")
    monkeypatch.setattr(memory, "_MEMORY_INFO", tmp_path / "meminfo")
    monkeypatch.setattr(memory, "_CONTROL_GROUP", tmp_path)
    assert memory._fits_on_host(100 * 2**20) is fits
