"""``python -m benchmarks.on_gpu``: its small mode, and that it fails when it should."""

import dataclasses
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront.functional as F
from benchmarks.on_gpu import command, machine
from benchmarks.on_gpu.attention_cases import Case
from benchmarks.on_gpu.jobs import ROOT, Job
from benchmarks.on_gpu.results import compare
from tests.parity import function, layer, normal

# A stage that needs neither library, and does what its arguments say.
STAGE = """
import os, signal, time
from functools import partial
from benchmarks.on_gpu.results import Result, compare

def do(action):
    if action == "raise":
        raise ValueError("no | luck")
    if action == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "hang":
        time.sleep(600)
    if action == "interrupt":
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)
    if action == "environment":
        yield Result(action, facts={k: v for k, v in os.environ.items() if k[:4] in "JAX_XLA_"})
        return
    found = {"wrong": 1.001, "nan": float("nan")}.get(action, 1.0)
    yield compare(action, {"output": [found]}, {"output": [1.0]}, 1e-5, device="a mock")

def tasks(small, *actions):
    return {action: partial(do, action) for action in actions}
"""


def mock_job(stage, *actions, **options):
    return Job(stage, "mock_stage", list(actions), **options)


def read_report(folder):
    report = json.loads((folder / "report.json").read_text())
    statuses = {name: stage["status"] for name, stage in report["stages"].items()}
    problems = {
        name: {result["name"]: result["problem"] for result in stage["results"]}
        for name, stage in report["stages"].items()
    }
    return statuses, problems


@pytest.fixture
def run_mocks(tmp_path, monkeypatch):
    (tmp_path / "mock_stage.py").write_text(STAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(command, "_cores", lambda: 1)

    def run(shared, alone=(), *options):
        monkeypatch.setattr(command, "plan", lambda *_: (mock_job("", "right"), shared, alone))
        return command.main(["--out", str(tmp_path), *options])

    return run


@pytest.mark.exhaustive
def test_the_small_mode_passes(tmp_path):
    pytest.importorskip("torch")
    # As a user runs it, without the flags of these tests.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.on_gpu", "--small", "--out", tmp_path],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    statuses, problems = read_report(tmp_path)
    assert statuses == dict.fromkeys(command.STAGES, "passed")
    assert len(problems["parity"]) > 50 and len(problems["attention"]) > 25
    text = (tmp_path / "report.md").read_text()
    for model in ("ResNet-50", "GPT-2"):
        assert re.search(rf"\| torch.compile \|\n.*\n\| {model} \| .*x\) \| .*x\) \|", text)


@pytest.mark.skipif(machine.has_gpu(), reason="there is a GPU")
def test_without_a_gpu_it_refuses(tmp_path, capsys):
    assert command.main(["--out", str(tmp_path)]) == 2
    assert re.search("finds no GPU.*--small", capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(RuntimeError, match="on cpu, not on the GPU"):
        machine.to_host(jnp.zeros(1), small=False)


def test_a_failed_stage_fails_the_command_and_stops_no_other(run_mocks, tmp_path, capsys):
    shared = [
        mock_job("parity", "wrong", "nan", "raise", "right"),
        mock_job("attention", "right", "crash", "never"),
        mock_job("demo", "right"),
    ]
    assert run_mocks(shared) == 1
    statuses, problems = read_report(tmp_path)
    assert statuses == {"parity": "failed", "attention": "failed", "demo": "passed"}
    assert problems["parity"] == {
        "wrong": "output is off by 1.0e-03, and 1e-05 is allowed",
        "nan": "output is not finite, or has the wrong shape",
        "raise": "ValueError: no | luck",
        "right": "",
    }
    assert re.search(r"status -9.*1 more did not run", problems["attention"]["crash"])
    assert "| parity | raise | ValueError: no \\| luck |" in capsys.readouterr().out
    assert "Traceback" in (tmp_path / "parity.log").read_text()


def test_a_stage_that_hangs_keeps_its_results_and_leaves_time_for_the_next(run_mocks, tmp_path):
    start = time.monotonic()
    shared = [mock_job("parity", "right", "hang"), mock_job("demo", "right")]
    assert run_mocks(shared, [], "--seconds", "10") == 1
    assert time.monotonic() - start < 20
    statuses, problems = read_report(tmp_path)
    assert statuses == {"parity": "timed out", "demo": "passed"}
    assert problems["parity"]["right"] == "" and "timed out after" in problems["parity"]["hang"]
    assert "mock_stage.py" in (tmp_path / "parity.log").read_text()


def test_an_interrupted_run_leaves_its_report(run_mocks, tmp_path):
    shared = [mock_job("parity", "right"), mock_job("attention", "interrupt"), mock_job("demo")]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_mocks(shared)
    finally:
        signal.signal(signal.SIGINT, before)
    statuses, _ = read_report(tmp_path)
    assert statuses == {"parity": "passed", "attention": "interrupted", "demo": "not finished"}


def test_a_model_is_still_timed_if_torch_compile_fails(run_mocks, tmp_path):
    shared = [mock_job("gpt2", "raise"), mock_job("resnet50", "right")]
    assert run_mocks(shared, [mock_job(model, model, "time") for model in command.MODELS]) == 1
    statuses, problems = read_report(tmp_path)
    assert statuses == {"gpt2": "failed", "resnet50": "passed"}
    assert "time-eager" in problems["gpt2"] and "time" in problems["resnet50"]


def test_only_the_chosen_stages_run_and_with_the_defaults(run_mocks, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    shares = [mock_job("parity", "environment", "right", share=i, shares=2) for i in range(2)]
    assert run_mocks([*shares, mock_job("demo", "wrong")], [], "--only", "parity") == 0
    (stage,) = json.loads((tmp_path / "report.json").read_text())["stages"].values()
    assert [result["name"] for result in stage["results"]] == ["environment", "right"]
    environment = stage["results"][0]["facts"]
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert "JAX_DEFAULT_MATMUL_PRECISION" not in environment


def test_on_sixteen_cores_no_shared_job_waits_for_another():
    _, shared, alone = command.plan(16, small=False)
    assert len(shared) <= 16 and {job.stage for job in shared} == set(command.STAGES)
    assert not any(job.environment for job in shared + alone)


def test_arrays_of_another_shape_are_not_broadcast():
    assert compare("", {"x": np.ones((2, 1))}, {"x": np.ones((2, 2))}, 1.0).problem


def stage_module(name):
    pytest.importorskip("torch")
    return importlib.import_module(f"benchmarks.on_gpu.{name}")


def test_parity_catches_tf32_in_a_linear_layer(monkeypatch):
    parity, linear = stage_module("parity"), F.linear
    case = function("linear", normal(24, 16), normal(32, 16))
    (result,) = parity.check_real_size(case, small=True)
    assert not result.problem

    def in_tf32(*arrays):
        return linear(*(jax.lax.reduce_precision(x, 8, 10) for x in arrays))

    monkeypatch.setattr(F, "linear", in_tf32)
    (result,) = parity.check_real_size(case, small=True)
    assert "is off by" in result.problem

    monkeypatch.setattr(parity, "has_gpu", lambda: True)
    for is_stored in (False, True):
        for name in ("Linear", "LSTMCell", "MultiheadAttention"):
            assert parity.tolerance_of(layer(name), is_stored) < result.facts["error"] / 5
        for name in ("Conv2d", "ConvTranspose1d", "conv_transpose3d", "LSTM", "GRU"):
            assert parity.tolerance_of(layer(name), is_stored) > result.facts["error"] * 3


def test_attention_catches_a_mask_that_is_ignored(monkeypatch):
    attention, attend = stage_module("attention"), F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *x, **_: attend(*x[:3]))
    (result,) = attention.check("", Case((8, 8), mask="padding"), "bfloat16", small=True)
    assert "is off by" in result.problem


@pytest.mark.skipif(machine.has_gpu(), reason="there the case does reach cuDNN")
def test_attention_fails_if_a_half_type_misses_cudnn(monkeypatch):
    attention, case = stage_module("attention"), Case((8, 8))
    monkeypatch.setattr(attention, "_has_fused_kernels", lambda: True)
    (result,) = attention.check("", case, "float16", small=True)
    assert result.problem == "the kernel is whole, not cuDNN"
    (result,) = attention.check("", dataclasses.replace(case, must_fuse=False), "float16", True)
    assert not result.problem
    forward, backward = (f'custom_call_target="__cudnn$fmhaSoftmax{x}"' for x in ("", "Backward"))
    assert attention.kernel_of("", forward) == "cuDNN one way"
    assert attention.kernel_of("", forward + backward) == "cuDNN"
