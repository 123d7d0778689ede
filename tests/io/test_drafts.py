"""A later save clears a killed save's draft, and nothing else."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import nnfront as nn
from nnfront._io import claims, drafts
from nnfront._io.drafts import replacing

STALLED_SAVE = """
import sys, safetensors.numpy, nnfront as nn
def stall(arrays, draft, metadata):
    draft.write_bytes(b"half")
    print("writing", flush=True)
    sys.stdin.read()
safetensors.numpy.save_file = stall
nn.save({}, sys.argv[1])
"""


def names(folder):
    return sorted(os.listdir(folder))


def abandon(folder):
    with claims.Claim.make(folder, "file") as claim:
        claim.path.with_suffix("").mkdir()
    return claim.path


def test_a_draft_is_cleared_once_its_process_is_killed(tmp_path):
    (tmp_path / ".saving-mine").mkdir()
    command = [sys.executable, "-c", STALLED_SAVE, tmp_path / "theirs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(nn.__file__).parents[1], **pipes) as writer:
        try:
            assert writer.stdout.readline().strip() == b"writing"
            nn.save({}, tmp_path / "ours")
        finally:
            writer.kill()
    assert [path.read_bytes() for path in tmp_path.glob(".saving-*/draft")] == [b"half"]
    nn.save({}, tmp_path / "ours")
    assert names(tmp_path) == [".saving-mine", "ours"]


def test_another_threads_draft_is_left_however_old(tmp_path):
    with replacing(tmp_path / "slow") as draft:
        draft.write_text("whole")
        os.utime(next(tmp_path.glob("*.claim")), (1, 1))
        thread = threading.Thread(target=nn.save, args=({}, tmp_path / "quick"))
        thread.start()
        thread.join()
    assert names(tmp_path) == ["quick", "slow"]


@pytest.mark.parametrize("doubt", ["no locks", "another host"])
def test_where_no_lock_can_tell_a_draft_is_left_for_a_day(doubt, tmp_path, monkeypatch):
    def refuse(file):
        raise OSError(errno.ENOLCK, "No locks available")

    if doubt == "no locks":
        monkeypatch.setattr(claims, "_lock", refuse)
    claim = abandon(tmp_path)
    if doubt == "another host":
        claim.write_text("elsewhere")
    nn.save({}, tmp_path / "run")
    assert len(names(tmp_path)) == 3
    os.utime(claim, (1, 1))
    nn.save({}, tmp_path / "run")
    assert names(tmp_path) == ["run"]


def test_a_crowded_folder_is_listed_less_often(tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_NAMES_LISTED_PER_SAVE", 2)
    for name in "abc":
        nn.save({}, tmp_path / name)
    claim = abandon(tmp_path)
    nn.save({}, tmp_path / "a")
    assert claim.exists()
    nn.save({}, tmp_path / "a")
    assert names(tmp_path) == ["a", "b", "c"]
