"""Every writer behaves as `open(path, "wb")` would, and never leaves half a plain file."""

import os
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import torch_geometric_sagman as sagman

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(params=["save", "to_csv", "write_report"])
def write(request, result, monkeypatch):
    monkeypatch.setattr("torch_geometric_sagman.report.page.plots", lambda *_: [])
    if request.param == "write_report":
        return lambda path: sagman.write_report(result, path)
    return getattr(result, request.param)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_is_kept(write, old, mode):
    old.chmod(mode)
    write(old)
    assert stat.S_IMODE(old.stat().st_mode) == mode
    assert old.read_bytes() != b"old"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_links_are_written_through(write, old, link):
    link(old.with_name("link"), old)
    write(old.with_name("link"))
    assert old.with_name("link").samefile(old)
    assert old.read_bytes() != b"old"


def test_a_pipe_is_written_into(write, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write(pipe)
    reader.join(5)
    assert pipe.is_fifo()
    assert len(received[0]) > 1000


@pytest.mark.parametrize("name", ["a::b.pt", "run[1].pt", "star*.pt", "local:x", "n" * 255])
def test_any_name_is_only_a_name(result, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result.save(name)
    assert os.listdir() == [name]
    assert torch.equal(sagman.StabilityResult.load(name).score, result.score)


def test_urls_and_odd_folders_hold_studies(data, tmp_path):
    for folder in (tmp_path / "a::b[1]", f"memory://{tmp_path.name}"):
        first, again = (
            sagman.study_retraining(lambda _: torch.randn(300, 3), data, runs=2, folder=folder)
            for _ in range(2)
        )
        assert torch.equal(first.outputs, again.outputs)
    assert len(os.listdir(tmp_path / "a::b[1]")) == 2


def test_a_full_disk_is_an_os_error_and_leaves_the_old_file(write, old):
    import resource  # noqa: PLC0415

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write(old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


def test_ctrl_c_leaves_the_old_file(write, old, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write(old)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


def test_the_next_save_tidies_up_after_a_killed_one_but_not_a_running_one(result, old):
    result.save(old)
    script = """
import os, sys, torch_geometric_sagman as sagman
os.fsync = lambda _: print(flush=True) or sys.stdin.read()
sagman.StabilityResult.load(sys.argv[1]).save(sys.argv[1])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, old], **pipes) as writer:
        writer.stdout.readline()
        result.save(old)
        modes = [stat.S_IMODE(path.stat().st_mode) for path in old.parent.glob(".*")]
        writer.kill()
    assert modes == [0o600]
    result.save(old)
    assert list(old.parent.iterdir()) == [old]
