"""One process of a training run, and the launcher that starts several on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import nnfront as nn
import nnfront.functional as F

STEPS = 6
TIMEOUT = 600


class Run:
    """A model with BatchNorm and dropout, and one optimizer of each kind."""

    def __init__(self, place, seed=0):
        nn.manual_seed(seed)
        layers = [nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.25)]
        self.model = place(nn.Sequential(nn.Sequential(*layers), nn.Linear(16, 4)))
        self.body = nn.optim.AdamW(self.model[0].parameters(), lr=0.01)
        self.head = nn.Optimizer(self.model[1], optax.adam(0.01))
        self.state = {"model": self.model, "body": self.body, "head": self.head}

    @nn.jit
    def step(self, batch):
        loss = nn.backward(lambda: F.cross_entropy(self.model(batch["x"]), batch["y"]))
        for optimizer in (self.body, self.head):
            optimizer.step()
            optimizer.zero_grad()
        return loss

    def train(self, start, stop, to_global):
        losses = []
        for step in range(start, stop):
            losses.append(float(self.step(to_global(whole_batch(step)))))
            self.body.param_groups[0]["lr"] *= 0.9
        return losses


def whole_batch(step):
    generator = np.random.default_rng(step)
    return {"x": generator.normal(size=(16, 8)), "y": generator.integers(4, size=16)}


def own_part(batch):
    count, index = jax.process_count(), jax.process_index()
    return {name: np.split(array, count)[index] for name, array in batch.items()}


def die_before_the_rename(folder):
    """Kills this process once the shards of the next checkpoint are on disk."""
    import orbax.checkpoint

    def die(*_):
        assert list(folder.glob("step_4*/arrays*"))
        os.kill(os.getpid(), signal.SIGKILL)

    orbax.checkpoint.CompositeCheckpointHandler.finalize = die


def train(folder, dies):
    """Resumes if it can, and saves every second step."""
    from jax.experimental.multihost_utils import process_allgather

    mesh = jax.make_mesh((4,), ("data",), (jax.sharding.AxisType.Auto,))
    start = nn.distributed.latest_step(folder) or 0
    run = Run(lambda model: nn.shard(model, mesh), seed=start)
    losses = nn.distributed.load(folder, run.state)["losses"] if start else []
    for step in range(start, STEPS, 2):
        losses += run.train(
            step, step + 2, lambda b: nn.distributed.global_batch(own_part(b), mesh)
        )
        if dies and step == 2 and jax.process_index() == 0:
            die_before_the_rename(folder)
        nn.distributed.save(folder, step + 2, run.state | {"losses": losses})
    weight = run.model[0][0].weight
    for array in (weight.value, run.body.state[weight]["exp_avg"].value):
        assert sum(shard.data.size for shard in array.addressable_shards) == weight.size // 2
    whole = process_allgather(dict(run.model.state_dict()), tiled=True)
    nn.save({"start": start, "losses": losses, "model": whole}, folder / f"{jax.process_index()}")


def use_arrays_that_span_processes(folder):
    mesh, index = jax.make_mesh((4,), ("data",)), jax.process_index()
    run = Run(lambda model: model.to(jax.NamedSharding(mesh, jax.P())))
    held = run.model.state_dict()
    losses = run.train(0, 2, lambda b: nn.distributed.global_batch(own_part(b), mesh))
    np.testing.assert_array_equal(held["0.1.weight"], 1)
    nn.save({"losses": losses, "model": run.model}, folder / f"replicated{index}")
    run.model.load_state_dict(nn.load(folder / f"replicated{index}")["model"])

    # Only the second process has the bad label, but both must stop.
    labels = np.array([0, 1 + 8 * index])
    logits, labels = nn.distributed.global_batch((np.ones((2, 3)), labels), mesh)
    with pytest.raises(IndexError, match="target holds 9"):
        F.cross_entropy(logits, labels)
    assert float(F.cross_entropy(logits, labels % 3)) == pytest.approx(np.log(3))
    with pytest.raises(IndexError, match="target holds 9"):
        nn.jit(F.cross_entropy)(logits, labels)
    # And a queued step raises in both at the same call, however fast each is.
    good = nn.distributed.global_batch(own_part(whole_batch(0)), mesh)
    run.step(good), run.step(good | {"y": good["y"] + 4})
    for _ in range(4):
        run.step(good)
    with pytest.raises(IndexError, match="earlier call"):
        run.step(good)
    assert np.isfinite(run.model[1].weight.numpy()).all()
    with pytest.raises(ValueError, match="already spans processes"):
        nn.distributed.global_batch(labels, mesh)

    with pytest.raises(ValueError, match="different shapes"):
        nn.distributed.global_batch(np.ones(4 - 2 * index), mesh)
    replicated = jax.NamedSharding(mesh, jax.P())
    nn.distributed.global_batch(np.ones(2), replicated)
    with pytest.raises(ValueError, match="same rows passed different data"):
        nn.distributed.global_batch(np.full(2, index), replicated)

    layer = nn.shard(nn.Linear(8, 8), mesh)
    with pytest.raises(ValueError, match=r"nn\.distributed\.save"):
        nn.save(layer, folder / "sharded")
    assert nn.export(layer, np.ones(8)).nr_devices == 1
    with jax.set_mesh(mesh):
        nn.distributed.save(folder / "layer", 0, {"layer": layer})
        nn.distributed.save(folder / "layer", 1, {"layer": layer}, keep=1)
        nn.distributed.load(folder / "layer", {"layer": layer})
    assert [path.name for path in (folder / "layer").iterdir()] == ["step_1"]
    (folder / "taken" / "step_0").mkdir(parents=True, exist_ok=True)
    with pytest.raises((ValueError, RuntimeError)[index], match=("exists", "another")[index]):
        nn.distributed.save(folder / "taken", 0, {})

    with pytest.raises(ValueError, match="differ in the entry 'rank', 'seen'"):
        nn.distributed.save(folder, 1, {"rank": index, "seen": np.array(index)})
    nn.manual_seed(index)
    with pytest.raises(ValueError, match="differ in the random stream"):
        nn.distributed.save(folder, 1, run.state)
    assert nn.distributed.latest_step(folder) is None


JOBS = {
    "train": lambda folder: train(folder, dies=False),
    "train and die": lambda folder: train(folder, dies=True),
    "use": use_arrays_that_span_processes,
}


def launch(logs, *tasks):
    """Runs each (job, folder) in two processes. As on a cluster, if one fails, all are ended."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", __name__, str(port)]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["JAX_PLATFORMS"] = "cpu"
    words, processes = [str(word) for task in tasks for word in task], []
    try:
        for index in "01":
            with (logs / f"log{index}").open("w") as log:
                options = {"cwd": Path(__file__).parents[2], "stdout": log, "stderr": log}
                processes.append(
                    subprocess.Popen([*command, index, *words], env=environment, **options)
                )
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            codes = [process.poll() for process in processes]
            if any(codes) or None not in codes:
                break
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return codes, "\n".join((logs / f"log{index}").read_text() for index in "01")


def main(port, index, *words):
    signal.alarm(TIMEOUT)  # in case the launcher itself is killed
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    for job, folder in zip(words[::2], words[1::2], strict=True):
        JOBS[job](Path(folder))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # an ordinary exit would wait for the other process
