"""Datasets in a real S3-compatible object store, which is SeaweedFS on loopback."""

import hashlib
import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import webdataset
from support import (
    FAST_HTR_TRAIN_ARGS,
    compute_file_digests,
    find_free_port,
    is_port_listening,
    read_tar_labels,
    start_process,
    wait_until,
)

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.storage import lock
from inkmill.shards.storage.files import parse_path

RECIPE = Recipe(count=15, shard_size=6, test=0.2)
TEST_KEY = "test"  # It is both the access key and the secret key of the test server.

pytestmark = pytest.mark.slow


def start_server(directory, s3_port):
    credentials = {"accessKey": TEST_KEY, "secretKey": TEST_KEY}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-dir=.",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        f"-s3.port={s3_port}",
        f"-s3.port.grpc={find_free_port()}",
    ]
    for service in ("master", "volume", "filer"):
        options += [f"-{service}.port={find_free_port()}", f"-{service}.port.grpc={find_free_port()}"]
    return subprocess.Popen(["weed", "server", *options], cwd=directory, stderr=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def bucket_url(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    port = find_free_port()
    server = start_server(tmp_path_factory.mktemp("store"), port)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("AWS_ACCESS_KEY_ID", TEST_KEY)
            patch.setenv("AWS_SECRET_ACCESS_KEY", TEST_KEY)
            patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            patch.setattr(lock, "HEARTBEAT_INTERVAL_SECONDS", 0.1)
            wait_until(lambda: is_port_listening(port))
            parse_path("s3://shards").mkdir()
            yield "s3://shards"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def local_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    make(directory, RECIPE, workers=1)
    return directory


@pytest.fixture(scope="module")
def dataset_url(bucket_url):
    make(f"{bucket_url}/dataset", RECIPE, workers=2)
    return f"{bucket_url}/dataset"


def compute_object_digests(url):
    path = parse_path(url)
    return {name.rpartition("/")[2]: hashlib.sha256(path.fs.cat(name)).hexdigest() for name in path.fs.find(path.path)}


def test_store_and_local_directory_get_the_same_bytes(dataset_url, local_directory):
    assert compute_object_digests(dataset_url) == compute_file_digests(local_directory)


def test_indexing_reads_a_sample_from_the_store(dataset_url, local_directory):
    assert np.array_equal(Dataset(dataset_url)[7].image, Dataset(local_directory)[7].image)


def test_webdataset_reads_signed_urls(dataset_url, local_directory):
    directory = parse_path(dataset_url)
    signed_urls = [directory.fs.sign(path.path) for path in sorted(directory.glob("train-*.tar"))]
    samples = webdataset.WebDataset(signed_urls, shardshuffle=False).decode()
    assert [sample["txt"] for sample in samples] == read_tar_labels(local_directory)


def test_export_and_import_accept_urls(bucket_url, dataset_url, command):
    command("export", "pairs", dataset_url, "pairs")
    command("import", "pairs", "pairs", f"{bucket_url}/imported", "--workers", 1)
    assert json.loads(command("verify", f"{bucket_url}/imported", "--json"))["samples"] == RECIPE.count


def test_report_is_written_to_the_store(bucket_url, command):
    url = f"{bucket_url}/reported"
    make(url, Recipe(count=2), workers=1)
    command("report", url)
    assert "report.html" in compute_object_digests(url)


def test_recogniser_trains_on_a_url(dataset_url, command, tmp_path):
    command("htr", "train", "model", "--data", dataset_url, *FAST_HTR_TRAIN_ARGS)
    assert (tmp_path / "model" / "model.safetensors").exists()


def test_charset_is_read_from_a_url(dataset_url, local_directory, tmp_path):
    manifest = make(tmp_path, Recipe(charset=dataset_url, count=3), workers=1)
    assert set(manifest.charset) <= set(Dataset(local_directory).manifest.charset)


def test_damaged_shard_is_reported_and_rebuilt(bucket_url, local_directory):
    url = f"{bucket_url}/damaged"
    make(url, RECIPE, workers=1)
    (parse_path(url) / "train-000001.tar").write_bytes(b"truncated")
    (problem,) = Dataset(url).find_damage()
    assert "train-000001.tar" in problem
    make(url, RECIPE, workers=1)
    assert compute_object_digests(url) == compute_file_digests(local_directory)


def test_replacement_deletes_the_old_shards(bucket_url, tmp_path):
    url = f"{bucket_url}/replaced"
    make(url, Recipe(count=2, shard_size=1), workers=1)
    make(url, Recipe(count=1), workers=1, replace=True)
    make(tmp_path, Recipe(count=1), workers=1)
    assert compute_object_digests(url) == compute_file_digests(tmp_path)


def test_held_lock_cannot_be_acquired(bucket_url):
    directory = parse_path(f"{bucket_url}/locked")
    with (
        lock.acquire_lock(directory / "lock", directory),
        pytest.raises(InkmillError, match="another run"),
        lock.acquire_lock(directory / "lock", directory),
    ):
        pass


def test_killed_run_resumes_after_its_lock_expires(bucket_url, tmp_path):
    url = f"{bucket_url}/killed"
    process = start_process("inkmill", "make", url, "--count", 24, "--shard-size", 2, "--workers", 1)
    second_shard_path = parse_path(url) / "train-000001.parquet"
    wait_until(second_shard_path.exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert "manifest.json" not in compute_object_digests(url)
    make(url, Recipe(count=24, shard_size=2), workers=1)
    make(tmp_path, Recipe(count=24, shard_size=2), workers=1)
    assert compute_object_digests(url) == compute_file_digests(tmp_path)


def test_prefix_with_unrelated_objects_is_rejected(bucket_url):
    url = f"{bucket_url}/unrelated"
    parse_path(f"{url}/notes.txt").write_text("notes")
    with pytest.raises(InkmillError, match=url):
        make(url, RECIPE, workers=1)
    assert list(compute_object_digests(url)) == ["notes.txt"]


def test_wrong_secret_key_error_names_the_url(dataset_url, inkmill, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")  # A new process is needed, since fsspec caches its clients.
    assert f"cannot reach {dataset_url}" in inkmill("verify", dataset_url, fails=True)
