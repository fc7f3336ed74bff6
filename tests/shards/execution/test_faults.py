"""An interrupted run prints one error, never looks complete, and resumes to the bytes of an uninterrupted run."""

import errno
import os
import signal
import time

import psutil
import pytest
from support import compute_file_digests, get_worker_pids, read_stderr_lines, start_process, wait_until

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import shard

RECIPE = Recipe(count=300, shard_size=10, unit="line", min_count=0)
RECIPE_OPTIONS = "--count", 300, "--shard-size", 10, "--unit", "line", "--min-count", 0

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def expected_digests(tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    make(directory, RECIPE, workers=1)
    return compute_file_digests(directory)


def restore_sigint_handler():
    """Restore the default handler, since a background job inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_make(directory, worker_count):
    options = *RECIPE_OPTIONS, "--workers", worker_count
    return start_process("inkmill", "make", directory, *options, preexec_fn=restore_sigint_handler)


def wait_for_shards(directory):
    wait_until(lambda: len(list(directory.glob("*.parquet"))) > 2)


def kill_one_worker(process):
    psutil.Process(min(get_worker_pids(process.pid))).kill()


def send_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


INTERRUPTIONS = pytest.mark.parametrize(
    ("interrupt", "expected_term"), [(kill_one_worker, "worker died"), (send_ctrl_c, "interrupted")]
)


@INTERRUPTIONS
def test_interruption_during_worker_startup_prints_one_error(tmp_path, interrupt, expected_term):
    process = start_make(tmp_path, worker_count=2)
    wait_until(lambda: len(get_worker_pids(process.pid)) == 2)
    time.sleep(0.1)
    interrupt(process)
    (message,) = read_stderr_lines(process)
    assert expected_term in message
    assert process.returncode != 0


@INTERRUPTIONS
def test_interrupted_run_prints_one_error_and_resumes(expected_digests, tmp_path, interrupt, expected_term):
    process = start_make(tmp_path, worker_count=2)
    wait_for_shards(tmp_path)
    interrupt(process)
    (message,) = read_stderr_lines(process)
    assert expected_term in message
    assert process.returncode != 0
    assert not (tmp_path / "manifest.json").exists()
    make(tmp_path, RECIPE, workers=1)
    assert compute_file_digests(tmp_path) == expected_digests


def test_killed_run_resumes_without_rewriting_complete_shards(expected_digests, tmp_path, command):
    process = start_make(tmp_path, worker_count=1)
    wait_for_shards(tmp_path)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert "manifest.json" in command("verify", tmp_path, fails=True)
    first_shard_path = tmp_path / "train-000000.tar"
    modification_time = first_shard_path.stat().st_mtime_ns
    make(tmp_path, RECIPE, workers=1)
    assert first_shard_path.stat().st_mtime_ns == modification_time
    assert compute_file_digests(tmp_path) == expected_digests


@pytest.fixture
def full_disk_error(tmp_path, monkeypatch, command):
    """The error of a run in `tmp_path` during whose third shard the disk became full."""
    encode_tar_members = shard._encode_tar_members

    def fail_in_third_shard(key, *files):
        if key == "train-000000025":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return encode_tar_members(key, *files)

    with monkeypatch.context() as patch:
        patch.setattr(shard, "_encode_tar_members", fail_in_third_shard)
        return command("make", tmp_path, *RECIPE_OPTIONS, "--workers", 1, fails=True)


def test_full_disk_leaves_only_complete_shards(full_disk_error, tmp_path):
    assert "disk is full" in full_disk_error
    assert sorted(path.suffix for path in tmp_path.glob("*train*")) == [".parquet", ".parquet", ".tar", ".tar"]


def test_run_with_an_empty_marker_file_resumes(full_disk_error, expected_digests, tmp_path):
    next(tmp_path.glob(".*/*/train-000001")).write_text("")  # A power failure can leave the file like this.
    make(tmp_path, RECIPE, workers=1)
    assert compute_file_digests(tmp_path) == expected_digests
