"""Runs on a real Dask cluster, whose processes listen on loopback and have separate working directories."""

import logging
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support import (
    REPOSITORY_ROOT,
    compute_file_digests,
    find_free_port,
    get_packaged_font,
    is_port_listening,
    make_noise_image,
    read_stderr_lines,
    start_process,
    wait_until,
)

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import InkmillError
from inkmill.shards.execution.cluster import Payload
from inkmill.shards.images import save_image
from inkmill.shards.merge import merge_datasets

SHARD_COUNT = 40
LONG_RECIPE = Recipe(count=5 * SHARD_COUNT, shard_size=5, unit="line", min_count=0)
LONG_RECIPE_OPTIONS = "--count", 5 * SHARD_COUNT, "--shard-size", 5, "--unit", "line", "--min-count", 0
NO_DASHBOARD_OPTIONS = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster:
    """A scheduler and its workers. Each process runs in a subdirectory of `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self._processes = []
        port = find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start_dask("scheduler", "--port", port)

    def add_worker(self):
        return self._start_dask("worker", self.address, "--nthreads", 1, "--no-nanny", "--local-directory", ".")

    def list_job_directories(self, worker=None):
        """Return the directories to which `worker`, or any worker, has extracted the files of a running job."""
        subdirectory = self._processes.index(worker) if worker else "*"
        return list(self.directory.glob(f"{subdirectory}/*/*/inkmill-*"))

    def wait_until_listening(self):
        wait_until(lambda: is_port_listening(int(self.address.rpartition(":")[2])))

    def stop(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start_dask(self, *arguments):
        working_directory = self.directory / str(len(self._processes))
        working_directory.mkdir()
        arguments = *arguments, *NO_DASHBOARD_OPTIONS, "--host", "127.0.0.1"
        process = start_process("dask", *arguments, cwd=working_directory, stderr=subprocess.DEVNULL)
        self._processes.append(process)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A running cluster with one worker, which is its `worker` attribute."""
    running_cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        running_cluster.wait_until_listening()
        running_cluster.worker = running_cluster.add_worker()
        yield running_cluster
    finally:
        running_cluster.stop()


@pytest.fixture(scope="module")
def expected_digests(tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    make(directory, LONG_RECIPE, workers=1)
    return compute_file_digests(directory)


def start_long_run(cluster, directory):
    """Start a client that writes `LONG_RECIPE` to `directory`, and return its process once it has written a shard."""
    client = start_process("inkmill", "make", directory, *LONG_RECIPE_OPTIONS, "--scheduler", cluster.address)
    wait_until(lambda: any(directory.glob("*.parquet")))
    return client


def assert_same_files(first_directory, second_directory):
    assert compute_file_digests(Path(first_directory)) == compute_file_digests(Path(second_directory))


@pytest.mark.slow
class TestClusterOutput:
    """Relative paths do not exist in a worker's directory, so these runs succeed only if the files are sent."""

    def test_fonts_text_and_backgrounds_are_sent_to_workers(self, cluster, command):
        shutil.copy(get_packaged_font("Delius"), "font.ttf")
        Path("text.txt").write_text("some plain words")
        save_image(Path("paper/sheet.png"), make_noise_image(200, 100))
        options = "--fonts", "font.ttf", "--text", "text.txt", "--backgrounds", "paper", "--count", 10
        command("make", "remote", *options, "--shard-size", 5, "--scheduler", cluster.address)
        command("make", "local", *options, "--shard-size", 5, "--workers", 1)
        assert_same_files("remote", "local")

    def test_model_weights_are_sent_to_workers(self, cluster, command):
        shutil.copy(REPOSITORY_ROOT / "generators/exemplar/starter/model.safetensors", "model.safetensors")
        Path("text.txt").write_text("bab")
        recipe = Recipe(generator="exemplar", model="model.safetensors", text="text.txt", count=2)
        make("remote", recipe, scheduler=cluster.address)
        make("local", recipe, workers=1)
        assert_same_files("remote", "local")

    def test_workers_write_to_a_url(self, cluster, tmp_path):
        make(f"file://{tmp_path}/remote", Recipe(count=2), scheduler=cluster.address)
        make(tmp_path / "local", Recipe(count=2), workers=1)
        assert_same_files(tmp_path / "remote", tmp_path / "local")

    def test_font_set_matches_a_local_run(self, cluster, command):
        font_options = "--fonts", get_packaged_font("Delius"), "--fonts", get_packaged_font("Zeyada")
        options = *font_options, "--words", 3, "--test-words", 1
        command("font-set", "remote", *options, "--scheduler", cluster.address)
        command("font-set", "local", *options, "--workers", 1)
        assert_same_files("remote", "local")

    def test_import_matches_a_local_run(self, cluster, command):
        for index in range(4):
            save_image(Path(f"pairs/{index}.png"), make_noise_image(seed=index))
            Path(f"pairs/{index}.gt.txt").write_text(f"line {index}")
        command("import", "pairs", "pairs", "remote", "--shard-size", 2, "--scheduler", cluster.address)
        command("import", "pairs", "pairs", "local", "--shard-size", 2, "--workers", 1)
        assert_same_files("remote", "local")

    def test_merge_of_local_paths_matches_a_local_run(self, cluster, command):
        for seed, name in enumerate(["first", "second"]):
            make(name, Recipe(count=3, seed=seed), workers=1)
        merge_datasets("remote", ["first", "second"], scheduler=cluster.address)
        merge_datasets("local", ["first", "second"], worker_count=1)
        assert_same_files("remote", "local")

    def test_job_files_are_deleted_after_a_run(self, cluster, tmp_path):
        make(tmp_path, Recipe(count=1), scheduler=cluster.address)
        wait_until(lambda: not cluster.list_job_directories())

    def test_dask_log_level_is_restored(self, cluster, tmp_path, caplog):
        caplog.set_level(logging.INFO, "distributed")
        make(tmp_path, Recipe(count=1), scheduler=cluster.address)
        assert logging.getLogger("distributed").level == logging.INFO


@pytest.mark.slow
class TestClusterFailures:
    """The last of these tests kills the shared cluster, so no test may use the cluster after it."""

    def test_tasks_of_a_killed_worker_are_reassigned(self, cluster, expected_digests, tmp_path):
        client = start_long_run(cluster, tmp_path)
        cluster.worker.kill()
        assert len(list(tmp_path.glob("*.parquet"))) < SHARD_COUNT
        cluster.worker = cluster.add_worker()
        assert all("Waiting for workers" in line for line in read_stderr_lines(client))
        assert client.returncode == 0
        assert compute_file_digests(tmp_path) == expected_digests

    def test_job_files_of_a_killed_client_are_deleted(self, cluster, tmp_path):
        client = start_long_run(cluster, tmp_path)
        assert cluster.list_job_directories(cluster.worker)
        client.kill()
        client.communicate()
        wait_until(lambda: not cluster.list_job_directories(cluster.worker))

    def test_killed_scheduler_gives_one_error_and_a_resumable_run(self, cluster, expected_digests, tmp_path):
        client = start_long_run(cluster, tmp_path)
        cluster.scheduler.kill()
        (message,) = read_stderr_lines(client)
        assert cluster.address in message
        assert client.returncode != 0
        assert not (tmp_path / "manifest.json").exists()
        make(tmp_path, LONG_RECIPE, workers=1)
        assert compute_file_digests(tmp_path) == expected_digests


def test_payload_bundles_a_repeated_file_once(tmp_path):
    font_path = Path(get_packaged_font("Delius"))
    payload = Payload([font_path, Path(str(font_path))])
    payload.extract_files(tmp_path)
    (extracted_path,) = tmp_path.glob("*/*")
    assert payload.load_value() == [extracted_path, extracted_path]
    assert extracted_path.read_bytes() == font_path.read_bytes()


def test_payload_does_not_bundle_the_files_of_a_config(tmp_path):
    text_path = tmp_path / "text.txt"
    text_path.write_text("words")
    payload = Payload(Recipe(text=text_path))
    payload.extract_files(tmp_path)
    assert payload.load_value().text == [text_path]
    assert list(tmp_path.iterdir()) == [text_path]


def test_unreachable_scheduler_error_names_the_address(tmp_path, monkeypatch):
    monkeypatch.setattr("inkmill.shards.execution.cluster._CONNECT_TIMEOUT_SECONDS", 0.3)
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with pytest.raises(InkmillError, match=address):
        make(tmp_path, Recipe(count=1), scheduler=address)
