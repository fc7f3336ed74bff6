"""Each sample's provenance follows it through merges and exports, and checks for leaks use it."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INPUTS_DIRECTORY, RELEASED_DIRECTORY, make_noise_image, read_manifest_json

from inkmill.shards import InkmillError, Sample
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset
from inkmill.shards.export import export_dataset
from inkmill.shards.images import load_image, save_image
from inkmill.shards.merge import merge_datasets
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.tracking.leaks import MIN_OVERLAP_FRACTION, LeakIndex
from inkmill.shards.tracking.provenance import PROVENANCE_FILE, ProvenanceTable
from inkmill.shards.tracking.regions import format_region

SCANS_DIRECTORY = INPUTS_DIRECTORY / "merge-same-page"
SYNTHETIC_DIRECTORY = RELEASED_DIRECTORY / "v3" / "dataset"


def make_sample(seed, confidence=None, is_real=True):
    region = format_region(f"{seed:064x}"[::-1]) if is_real else ""
    image = make_noise_image(seed=seed)
    return Sample(f"line-{seed}", f"no {seed}", "writer", image, "page", confidence, is_real=is_real, region=region)


def write_dataset(directory, **splits):
    parts = {split: [samples] for split, samples in splits.items()}
    build_dataset(directory, DatasetPlan("import", {}, parts, lambda split, part: part, "png"), worker_count=1)
    return Dataset(directory)


def list_provenance(dataset):
    return sorted((row.text, row.is_real, row.region, row.confidence) for row in dataset.iter_rows())


def list_labels(directory, split):
    return [row.text for row in Dataset(directory, split).iter_rows()]


def downgrade_dataset(directory, **recipe):
    """Remove what format version 4 added to the manifest and the indexes."""
    manifest = read_manifest_json(directory)
    for shard in manifest["shards"]:
        path = directory / f"{shard['name']}.parquet"
        pq.write_table(pq.read_table(path).drop_columns(["is_real", "region"]), path)
        shard["index_sha256"] = compute_file_sha256(path)
        del shard["real_samples"], shard["model_labelled_samples"]
    manifest |= {"format_version": 3, "recipe": manifest["recipe"] | recipe}
    (directory / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def mixed_dataset(tmp_path):
    """A dataset with human labels, model labels and a synthetic sample."""
    train_samples = [make_sample(0), make_sample(1, confidence=0.4), make_sample(2, confidence=0.9)]
    return write_dataset(
        tmp_path / "mixed", train=[*train_samples, make_sample(3, is_real=False)], test=[make_sample(4)]
    )


def test_merge_keeps_each_samples_provenance(mixed_dataset, tmp_path):
    merge_datasets(tmp_path / "merged", [mixed_dataset.path, SYNTHETIC_DIRECTORY], worker_count=1)
    expected = sorted(list_provenance(mixed_dataset) + list_provenance(Dataset(SYNTHETIC_DIRECTORY)))
    assert list_provenance(Dataset(tmp_path / "merged")) == expected


def test_older_merged_dataset_identifies_font_samples_as_synthetic(tmp_path):
    write_dataset(tmp_path / "real", train=[make_sample(0)])
    merge_datasets(tmp_path / "merged", [tmp_path / "real", SYNTHETIC_DIRECTORY], worker_count=1)
    downgrade_dataset(tmp_path / "merged", real=False)
    assert [sample.text for sample in Dataset(tmp_path / "merged") if sample.is_real] == ["no 0"]


@pytest.mark.parametrize(
    ("key", "origin", "expected_is_real"),
    [
        ("train-000000007", "vatr", False),
        ("3-test-000000007", "splice", False),
        ("train-000000007", "train-000000007.png", True),
        ("line-7", "letter", True),
    ],
)
def test_older_merged_dataset_identifies_other_generators_by_key_and_origin(tmp_path, key, origin, expected_is_real):
    write_dataset(tmp_path / "source", train=[copy.replace(make_sample(0), key=key, origin=origin)])
    merge_datasets(tmp_path / "merged", [tmp_path / "source"], worker_count=1)
    downgrade_dataset(tmp_path / "merged", real=False)
    assert Dataset(tmp_path / "merged")[0].is_real == expected_is_real


def test_merge_prevents_leaks_from_the_test_split_of_a_partly_synthetic_dataset(tmp_path):
    write_dataset(tmp_path / "held-out", test=[make_sample(0)])
    write_dataset(tmp_path / "unsplit", train=[make_sample(0), make_sample(1)])
    merge_datasets(tmp_path / "mix", [tmp_path / "held-out", SYNTHETIC_DIRECTORY], worker_count=1)
    merge_datasets(tmp_path / "merged", [tmp_path / "mix", tmp_path / "unsplit"], worker_count=1)
    assert list_labels(tmp_path / "merged", "train") == [*list_labels(SYNTHETIC_DIRECTORY, "train"), "no 1"]


@pytest.mark.parametrize("variant", ["colour", "height", "converted scan", "older format"])
@pytest.mark.slow
def test_merge_excludes_test_lines_of_a_twice_imported_page_from_train(command, tmp_path, variant):
    command("import", "page", SCANS_DIRECTORY, "split", "--test", 0.5, "--split-by", "line", "--workers", 1)
    copied_scans = shutil.copytree(SCANS_DIRECTORY, tmp_path / "moved")
    if variant == "converted scan":
        save_image(copied_scans / "page.jpg", load_image(copied_scans / "page.png"))
        (copied_scans / "page.png").unlink()
    options = ["--colour"] if variant == "colour" else ["--height", 48]
    command("import", "page", copied_scans, "unsplit", *options, "--workers", 1)
    if variant == "older format":
        downgrade_dataset(tmp_path / "split")
    command("merge", "merged", "split", "unsplit", "--workers", 1)
    assert list_labels("merged", "train") == 2 * list_labels("split", "train")


BOXES = st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(10, 60), st.integers(10, 60))


@given(BOXES, BOXES)
def test_regions_of_one_scan_match_above_the_overlap_threshold(first, second):
    def make_box_sample(box, text, page_id="a"):
        x, y, width, height = box
        polygon = x, y, x + width, y, x + width, y + height, x, y + height
        return copy.replace(make_sample(0), text=text, region=format_region(page_id, polygon, (100, 100)))

    starts = np.array([first[:2], second[:2]])
    sizes = np.array([first[2:], second[2:]])
    overlap = ((starts + sizes).min(axis=0) - starts.max(axis=0)).clip(0).prod() / sizes.prod(axis=1).min()
    index = LeakIndex()
    index.add(make_box_sample(first, "first"))
    restored_index = LeakIndex(index.hashes, index.regions)
    assert not restored_index.contains(make_box_sample(second, "second", page_id="b"))
    if abs(overlap - MIN_OVERLAP_FRACTION) > 0.02:
        assert restored_index.contains(make_box_sample(second, "second")) == (overlap > MIN_OVERLAP_FRACTION)


@pytest.mark.parametrize(("export_format", "import_format"), [("pairs", "pairs"), ("imagefolder", "table")])
def test_provenance_survives_export_and_import(command, mixed_dataset, export_format, import_format):
    command("export", export_format, "mixed", "exported", "--height", 32)
    command("import", import_format, "exported", "imported", "--workers", 1)
    assert list_provenance(Dataset("imported")) == list_provenance(mixed_dataset)


def test_corrected_label_of_an_export_is_no_longer_model_labelled(mixed_dataset, tmp_path):
    export_dataset("pairs", mixed_dataset, tmp_path / "out")
    table = ProvenanceTable(tmp_path / "out" / "train")
    digest = compute_file_sha256(tmp_path / "out" / "train" / "line-1.png")
    assert table.find(digest, "renamed", "no 1").confidence == 0.4
    assert table.find(digest, "line-1", "corrected") == (True, mixed_dataset[1].region, None)


def test_damaged_provenance_file_is_an_error(mixed_dataset, tmp_path):
    export_dataset("pairs", mixed_dataset, tmp_path / "out")
    path = tmp_path / "out" / PROVENANCE_FILE
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InkmillError, match=PROVENANCE_FILE):
        ProvenanceTable(tmp_path / "out")


def test_export_omits_model_labels_below_min_confidence(command, mixed_dataset):
    summary = command("export", "pylaia", "mixed", "out", "--min-confidence", 0.5)
    assert "4 samples, 1 of them model-labelled" in summary
    assert Path("out/train_ids.txt").read_text().split() == ["line-0", "line-2", "line-3"]
    assert not Path("out/images/line-1.png").exists()


def test_datasets_loads_the_confidences_of_a_dataset_and_of_its_export(mixed_dataset, tmp_path):
    from datasets import load_dataset

    export_dataset("imagefolder", mixed_dataset, tmp_path / "out")
    exported = load_dataset("imagefolder", data_dir=str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    stored = load_dataset(str(mixed_dataset.path), cache_dir=str(tmp_path / "cache"))
    assert list(exported["train"]["confidence"]) == [None, 0.4, 0.9, None]
    assert [fields["confidence"] for fields in stored["train"]["json"]] == [None, 0.4, 0.9, None]
