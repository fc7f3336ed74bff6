"""The dataset format: reproducible bytes, compatibility with other readers, and detection of damage."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REPOSITORY_ROOT, compute_file_digests, get_packaged_font, read_manifest_json, read_tar_labels

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.batching import batch_by_key
from inkmill.shards import InkmillError, Sample
from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.dataset import Dataset
from inkmill.shards.shard import ShardIndex, write_shard
from inkmill.shards.text import canonicalise_label

SAMPLE_COUNT = 60
RECIPE = Recipe(count=SAMPLE_COUNT, shard_size=13, validation=0.1, test=0.1)
LABELS = st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(canonicalise_label).filter(bool)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    make(directory, RECIPE, workers=1)
    return directory


@pytest.fixture
def copied_directory(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory, tmp_path / "copy")


def read_encoded_images(directory):
    return [encoded_image for _, encoded_image in Dataset(directory).iter_encoded()]


def get_tar_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("*.tar")}


@pytest.mark.slow
def test_worker_count_does_not_change_the_bytes(dataset_directory, tmp_path):
    make(tmp_path, RECIPE, workers=2)
    assert compute_file_digests(tmp_path) == compute_file_digests(dataset_directory)


@pytest.mark.slow
def test_shard_size_does_not_change_the_images(dataset_directory, tmp_path):
    make(tmp_path, RECIPE.model_copy(update={"shard_size": 1000}), workers=1)
    assert read_encoded_images(tmp_path) == read_encoded_images(dataset_directory)


def test_input_directory_does_not_change_the_bytes(tmp_path):
    for directory in (tmp_path / "first", tmp_path / "second"):
        directory.mkdir()
        font_path = shutil.copy(get_packaged_font("Delius"), directory / "font.ttf")
        (directory / "text.txt").write_text("some plain words")
        make(directory / "out", Recipe(count=5, fonts=[str(font_path)], text=directory / "text.txt"), workers=1)
    assert compute_file_digests(tmp_path / "first" / "out") == compute_file_digests(tmp_path / "second" / "out")


def test_tar_members_have_one_dot_and_no_timestamp(tmp_path):
    font_path = shutil.copy(get_packaged_font("Delius"), tmp_path / "Dotted-1.2.ttf")
    make(tmp_path / "out", Recipe(count=2, fonts=[str(font_path)]), workers=1)
    with tarfile.open(tmp_path / "out" / "train-000000.tar") as tar_file:
        assert {(member.name.count("."), member.mtime) for member in tar_file} == {(1, 0)}


def test_webdataset_reads_every_sample(dataset_directory):
    import webdataset

    urls = sorted(map(str, dataset_directory.glob("*.tar")))
    samples = list(webdataset.WebDataset(urls, shardshuffle=False).decode("l8"))
    expected_labels = {row.key: row.text for row in Dataset(dataset_directory).iter_rows()}
    assert len(samples) == SAMPLE_COUNT
    assert {sample["__key__"]: sample["txt"] for sample in samples} == expected_labels
    assert all(sample["jpg"].shape == (64, sample["json"]["width"]) for sample in samples)


def test_datasets_library_loads_the_directory(dataset_directory, tmp_path):
    from datasets import load_dataset

    splits = load_dataset(str(dataset_directory), cache_dir=str(tmp_path))
    assert splits.num_rows == {"train": 48, "validation": 6, "test": 6}
    assert list(splits["test"]["txt"]) == read_tar_labels(dataset_directory, "test")
    assert splits["train"][0]["jpg"].height == 64
    assert isinstance(splits["train"][0]["json"]["writer"], str)


@pytest.mark.slow
def test_documented_example_concatenates_jpeg_and_png_datasets(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    shutil.copytree(dataset_directory, "synthetic")
    make("real", Recipe(count=4, image_format="png"), workers=1)
    page = (REPOSITORY_ROOT / "docs" / "dataset-format.md").read_text()
    (example,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "concatenate" in code]
    namespace = {}
    exec(example, namespace)
    assert [row["image"].height for row in namespace["mixed"]] == [64] * 52


def test_manifest_records_library_versions(dataset_directory):
    assert read_manifest_json(dataset_directory)["versions"]["numpy"] == np.__version__


def test_train_and_test_splits_share_no_writer(dataset_directory):
    train_writers = {row.writer for row in Dataset(dataset_directory, "train").iter_rows()}
    test_writers = {row.writer for row in Dataset(dataset_directory, "test").iter_rows()}
    assert train_writers.isdisjoint(test_writers)


def test_negative_index_counts_from_the_end_of_the_last_shard(dataset_directory):
    dataset = Dataset(dataset_directory)
    expected_keys = [row.key for row in dataset.iter_rows()]
    assert [dataset[index].key for index in range(-SAMPLE_COUNT, 0)] == expected_keys


@pytest.mark.parametrize("index", [SAMPLE_COUNT, -SAMPLE_COUNT - 1])
def test_index_out_of_range_raises_index_error(dataset_directory, index):
    with pytest.raises(IndexError, match=str(index)):
        Dataset(dataset_directory)[index]


def test_summary_counts_only_written_graphemes(tmp_path):
    manifest = make(tmp_path, Recipe(count=2), workers=1)
    written_count = len(set("".join(read_tar_labels(tmp_path))))
    assert f" {written_count} of the {len(manifest.charset)} graphemes" in manifest.format_summary(tmp_path)


def test_verify_accepts_an_intact_dataset(dataset_directory, command):
    result = json.loads(command("verify", dataset_directory, "--json"))
    assert result == {"shards": 6, "samples": SAMPLE_COUNT, "faults": []}


class TestTruncatedShard:
    @pytest.fixture
    def damaged_directory(self, copied_directory):
        os.truncate(copied_directory / "train-000001.tar", 1000)
        return copied_directory

    def test_verify_names_the_shard(self, damaged_directory, command):
        assert "train-000001.tar" in command("verify", damaged_directory, fails=True)

    def test_iteration_error_names_the_shard(self, damaged_directory):
        with pytest.raises(InkmillError, match=r"train-000001\.tar"):
            list(Dataset(damaged_directory))

    def test_indexing_error_names_the_shard(self, damaged_directory):
        with pytest.raises(InkmillError, match=r"train-000001\.tar"):
            Dataset(damaged_directory)[20]

    def test_rerun_rebuilds_only_that_shard(self, damaged_directory, dataset_directory):
        old_times = get_tar_modification_times(damaged_directory)
        make(damaged_directory, RECIPE, workers=1)
        new_times = get_tar_modification_times(damaged_directory)
        assert [name for name in old_times if old_times[name] != new_times[name]] == ["train-000001.tar"]
        assert compute_file_digests(damaged_directory) == compute_file_digests(dataset_directory)


def generate_failing_samples(split, part):
    yield Sample("key", "label", "writer", np.zeros((4, 4), np.uint8), "origin")
    if 1 in part:
        raise InkmillError("the second shard failed")


FAILING_PLAN = DatasetPlan("make", {}, {"train": [[0], [1]]}, generate_failing_samples, "png")


@pytest.mark.parametrize("file_name", ["notes.txt", "README.md", "manifest.json", "train-000000.tar"])
def test_directory_with_an_unrelated_file_is_rejected_unchanged(tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    with pytest.raises(InkmillError, match=re.escape(str(tmp_path))):
        build_dataset(tmp_path, FAILING_PLAN, worker_count=1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(file_name, "{}")]


def test_replacement_that_fails_in_planning_keeps_the_old_dataset(copied_directory, dataset_directory):
    with pytest.raises(InkmillError):
        make(copied_directory, Recipe(charset="Coptic"), workers=1, replace=True)
    assert compute_file_digests(copied_directory) == compute_file_digests(dataset_directory)


def test_replacement_that_fails_in_writing_keeps_the_old_dataset(copied_directory, dataset_directory):
    with pytest.raises(InkmillError, match="second shard"):
        build_dataset(copied_directory, FAILING_PLAN, worker_count=1, replace=True)
    assert read_encoded_images(copied_directory) == read_encoded_images(dataset_directory)


def test_newer_format_version_error_names_the_version(dataset_directory, tmp_path):
    manifest = read_manifest_json(dataset_directory) | {"format_version": 99, "new_key": 1}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InkmillError, match="version 99"):
        Dataset(tmp_path)


@pytest.mark.slow
def test_font_generation_imports_no_heavy_library(tmp_path):
    program = (
        "import sys; from inkmill.pipelines.cli import app;"
        f"app(['make', {str(tmp_path)!r}, '--count', '3', '--workers', '1'], standalone_mode=False);"
        "print({'torch', 'webdataset', 'pandas', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")


@given(st.lists(st.tuples(LABELS, LABELS, st.integers(1, 40)), min_size=1, max_size=5))
@pytest.mark.slow
def test_any_label_and_writer_round_trip_through_a_shard(tmp_path_factory, records):
    directory = tmp_path_factory.mktemp("shard")
    samples = [
        Sample(f"key-{index}", text, writer, np.full((3, width), index, np.uint8), "a.b")
        for index, (text, writer, width) in enumerate(records)
    ]
    write_shard(directory / "train-000000", "train", samples, "png")
    assert read_tar_labels(directory) == [sample.text for sample in samples]
    assert [(row.text, row.writer, row.width) for row in ShardIndex(directory / "train-000000")] == records


@given(st.integers(1, 10**6), st.none() | st.integers(50, 10**5))
def test_shard_ranges_partition_the_samples_evenly(sample_count, shard_size):
    ranges = compute_shard_ranges(sample_count, shard_size)
    assert [indices.start for indices in ranges] == [0, *(indices.stop for indices in ranges[:-1])]
    assert ranges[-1].stop == sample_count
    assert len({len(indices) for indices in ranges[:-1]}) <= 1


@given(st.lists(st.integers(0, 4)))
def test_batch_by_key_partitions_indices_into_batches_of_one_key(keys):
    batches = list(batch_by_key(keys, lambda key: key))
    assert sorted(index for _, indices in batches for index in indices) == list(range(len(keys)))
    for key, indices in batches:
        assert len(indices) <= max(1, key)
        assert {keys[index] for index in indices} == {key}
