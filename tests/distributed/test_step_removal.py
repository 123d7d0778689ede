"""``nn.distributed.save`` removes its own old and unfinished steps, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import nnfront as nn
from nnfront._io import claims
from nnfront.distributed import _steps, latest_step, load, save

orbax = pytest.importorskip("orbax.checkpoint")

STALLED_SAVE = """
import sys, numpy, orbax.checkpoint as orbax, nnfront as nn
from tests.distributed.test_step_removal import write_as_in_a_bucket
def stall(*_):
    print("writing", flush=True)
    sys.stdin.read()
if sys.argv[2] == "bucket":
    write_as_in_a_bucket(setattr)
orbax.CompositeCheckpointHandler.finalize = stall
nn.distributed.save(sys.argv[1], 5, {"x": numpy.ones(2)})
"""


def write_as_in_a_bucket(patch):
    """What Orbax picks for a gs:// folder: no renaming, and a file that marks a finished step."""
    for name in ("get_default_temporary_path_class", "get_item_default_temporary_path_class"):
        in_place = orbax.path.atomicity.CommitFileTemporaryPath
        patch(orbax.path.atomicity_defaults, name, lambda *args, kind=in_place, **options: kind)


@pytest.fixture(params=["disk", "bucket"])
def place(request, monkeypatch):
    if request.param == "bucket":
        write_as_in_a_bucket(monkeypatch.setattr)
    return request.param


def names(folder):
    return sorted(os.listdir(folder))


def fail(*args):
    raise OSError("no space")


def test_what_is_not_ours_stays(place, tmp_path):
    run = tmp_path / "run"
    save(tmp_path / "other", 0, {})
    save(run, 1, {})
    (run / "step_0").symlink_to(tmp_path / "other" / "step_0")
    theirs = [
        *("logs/loss.txt", "7/weights", "step_1/scores.txt", "step_2/manifest/metadata"),
        *("step_9/arrays/a", "step_9/manifest", "step_best/a", "step_04/a"),
        *("theirs.orbax-checkpoint-tmp/a", "step_8.orbax-checkpoint-tmp/a"),
    ]
    for name in theirs:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text("{}")
    for step in (8, 9):
        with pytest.raises(ValueError, match="already exists"):
            save(run, step, {})
    for step in (3, 4, 5):
        save(run, step, {}, keep=2)
    assert [name for name in theirs if not (run / name).exists()] == []
    assert names(run / "step_1") == ["scores.txt"]
    assert [(run / f"step_{n}").exists() for n in (0, 3, 4, 5)] == [True, False, True, True]
    assert (latest_step(run), latest_step(tmp_path / "other")) == (5, 0)


def test_a_step_is_cleared_once_its_process_is_killed(place, tmp_path):
    command = [sys.executable, "-c", STALLED_SAVE, tmp_path, place]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(nn.__file__).parents[1], **pipes) as writer:
        try:
            assert writer.stdout.readline().strip() == b"writing"
            save(tmp_path, 1, {})
            with pytest.raises(FileExistsError, match="another save is writing"):
                save(tmp_path, 5, {})
        finally:
            writer.kill()
    assert list(tmp_path.glob("step_5*/arrays*"))
    save(tmp_path, 2, {})
    assert names(tmp_path) == ["step_1", "step_2"]


def test_without_locks_only_the_same_step_is_taken_over(place, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "_lock", fail)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(orbax.CompositeCheckpointHandler, "finalize", fail)
        save(tmp_path, 2, {"try": 1})
    save(tmp_path, 1, {})
    assert list(tmp_path.glob("step_2*"))
    save(tmp_path, 2, {"try": 2})
    assert (names(tmp_path), load(tmp_path, {})) == (["step_1", "step_2"], {"try": 2})


def test_an_unfinished_step_without_a_claim_is_known_by_its_manifest(place, tmp_path):
    save(tmp_path, 1, {})
    (tmp_path / "step_1" / "commit_success.txt").unlink()
    if place == "disk":
        (tmp_path / "step_1").rename(tmp_path / "step_1.orbax-checkpoint-tmp")
    save(tmp_path, 2, {})
    assert names(tmp_path) == ["step_2"]


def test_a_complete_step_outlives_its_abandoned_claim(place, tmp_path):
    save(tmp_path, 1, {})
    with claims.Claim.make(tmp_path, "step_1"):
        pass
    save(tmp_path, 2, {})
    assert names(tmp_path) == ["step_1", "step_2"]


def test_a_removal_that_was_cut_short_is_finished(place, tmp_path, monkeypatch):
    save(tmp_path, 1, {})
    with monkeypatch.context() as patch:
        patch.setattr(_steps, "_CONTENTS", _steps._CONTENTS[:1])
        patch.setattr(claims.Claim, "withdraw", lambda claim: None)
        save(tmp_path, 2, {}, keep=1)
    save(tmp_path, 3, {})
    assert names(tmp_path) == ["step_2", "step_3"]


def test_a_claim_in_a_bucket_is_taken_over_after_a_day(tmp_path):
    from etils import epath

    class InBucket(type(epath.Path(tmp_path))):
        """Its methods work on the disk, but to ``open`` it is no path."""

        def __fspath__(self):
            return f"simulated://{self.name}"

    claim = claims.Claim.make(InBucket(tmp_path), "step_1")
    assert not claims.Claim(claim.path).take_over()
    os.utime(tmp_path / claim.path.name, (1, 1))
    assert claims.Claim(claim.path).take_over()
    claim.withdraw()
    assert names(tmp_path) == []
