"""`inkmill merge`, and the exchange of datasets with the Hugging Face `datasets` library."""

from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image
from support import compute_file_digests, get_skip_counts, make_noise_image

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import Attribution, InkmillError, Sample
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset
from inkmill.shards.merge import merge_datasets


@pytest.fixture(autouse=True)
def offline_datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def write_real_dataset(directory, licence, **seeds_by_split):
    """Write a dataset of writer "7", in which each sample's label is the seed of its noise image."""

    def generate_samples(split, seeds):
        return [
            Sample(f"line-{seed}", str(seed), "7", make_noise_image(seed=seed), "page", is_real=True) for seed in seeds
        ]

    parts = {split: [seeds] for split, seeds in seeds_by_split.items()}
    attributions = [Attribution(kind="corpus", name=directory.name, licence=licence)]
    build_dataset(directory, DatasetPlan("import", {}, parts, generate_samples, "png", attributions=attributions), 1)


@pytest.fixture(scope="module")
def inputs_directory(tmp_path_factory):
    """A directory with the real datasets "first" and "second", their merge "real", and the JPEG dataset "synthetic"."""
    directory = tmp_path_factory.mktemp("inputs")
    write_real_dataset(directory / "first", "Ask first.", train=[1, 2], validation=[3])
    write_real_dataset(directory / "second", "", train=[4], test=[2])
    merge_datasets(directory / "real", [directory / "first", directory / "second"], worker_count=1)
    make(directory / "synthetic", Recipe(count=8, boxes=True), workers=1)
    return directory


@pytest.fixture(scope="module")
def merged_dataset(inputs_directory):
    return Dataset(inputs_directory / "real")


@pytest.fixture(scope="module")
def mixed_dataset(inputs_directory):
    merge_datasets(inputs_directory / "mixed", [inputs_directory / "real", inputs_directory / "synthetic"], 1)
    return Dataset(inputs_directory / "mixed")


def test_merge_keeps_splits(merged_dataset):
    assert merged_dataset.manifest.samples == {"train": 2, "validation": 1, "test": 1}


def test_merge_skips_a_training_image_that_is_in_the_test_split(merged_dataset):
    assert [row.text for row in Dataset(merged_dataset.path, "train").iter_rows()] == ["1", "4"]
    assert get_skip_counts(merged_dataset.manifest) == {"picture that is also in the test split": 1}


def test_merge_prefixes_a_writer_id_that_two_datasets_use(merged_dataset):
    writers = {row.text: row.writer for row in merged_dataset.iter_rows()}
    assert writers == {"1": "first/7", "3": "first/7", "4": "second/7", "2": "second/7"}


def test_merge_keeps_real_pixels(merged_dataset):
    assert np.array_equal(merged_dataset[0].image, make_noise_image(seed=1))


def test_merge_keeps_licences_in_the_dataset_card(merged_dataset):
    assert "Ask first." in (merged_dataset.path / "README.md").read_text()


def test_merge_is_real_only_if_all_inputs_are(merged_dataset, mixed_dataset):
    assert merged_dataset.manifest.is_real
    assert not mixed_dataset.manifest.is_real


def test_merge_of_jpeg_and_png_keeps_pixels_boxes_and_writer(inputs_directory, mixed_dataset):
    expected_sample = Dataset(inputs_directory / "synthetic")[0]
    assert np.array_equal(mixed_dataset[2].image, expected_sample.image)
    assert mixed_dataset[2].boxes == expected_sample.boxes
    assert mixed_dataset[2].writer == expected_sample.writer


def test_datasets_library_loads_a_merge_in_which_only_some_samples_have_boxes(mixed_dataset):
    splits = datasets.load_dataset(str(mixed_dataset.path))
    assert splits.num_rows == {"train": 10, "validation": 1, "test": 1}
    assert splits["train"][2]["json"]["boxes"] == mixed_dataset[2].boxes


@pytest.mark.parametrize(
    ("input_names", "expected_term"),
    [
        (["first", "first"], "twice"),
        (["real", "synthetic"], "datasets to merge"),
        (["first", "synthetic"], "--replace"),
    ],
)
def test_invalid_merge_leaves_the_output_unchanged(inputs_directory, input_names, expected_term):
    original_digests = compute_file_digests(inputs_directory / "real")
    with pytest.raises(InkmillError, match=expected_term):
        merge_datasets(inputs_directory / "real", [inputs_directory / name for name in input_names], worker_count=1)
    assert compute_file_digests(inputs_directory / "real") == original_digests


def save_hub_dataset(directory, **seeds_by_split):
    """Save a `DatasetDict` of writer 7, in which each sample's label is "0" and the seed of its noise image."""
    tables = {}
    for split, seeds in seeds_by_split.items():
        images = [Image.fromarray(make_noise_image(seed=seed)) for seed in seeds]
        columns = {"scan": images, "sentence": [f"0{seed}" for seed in seeds], "writer": [7] * len(seeds)}
        tables[split] = datasets.Dataset.from_dict(columns)
    datasets.DatasetDict(tables).save_to_disk(directory)


def list_contents(dataset):
    return [(sample.text, sample.writer, sample.image.tobytes()) for sample in dataset]


def test_hub_import_detects_columns_and_split_names(command):
    save_hub_dataset("source", train=[1], dev=[2])
    command("import", "hub", "source", "out", "--workers", 1)
    assert Dataset("out").manifest.samples == {"train": 1, "validation": 1}
    assert list_contents(Dataset("out"))[0] == ("01", "7", make_noise_image(seed=1).tobytes())


@pytest.mark.parametrize("source", ["dataset", "imagefolder"])
@pytest.mark.slow
def test_hub_import_restores_a_dataset_and_its_export(command, source):
    make("dataset", Recipe(count=10, test=0.2, image_format="png"), workers=1)
    command("export", "imagefolder", "dataset", "imagefolder")
    command("import", "hub", source, "imported", "--workers", 1)
    original = Dataset("dataset")
    imported = Dataset("imported")
    assert set(original.manifest.credits) < set(imported.manifest.credits)
    assert imported.manifest.samples == {"train": 8, "test": 2}
    assert list_contents(imported) == list_contents(original)


@pytest.mark.parametrize(
    ("arguments", "expected_term"),
    [(["source"], "extra"), (["source", "--text-field", "x"], "scan, sentence"), (["empty"], "empty")],
)
def test_hub_import_error_names_the_problem(command, arguments, expected_term):
    save_hub_dataset("source", train=[1], extra=[2])
    Path("empty").mkdir()
    assert expected_term in command("import", "hub", *arguments, "out", fails=True)
    assert not Path("out").exists()
