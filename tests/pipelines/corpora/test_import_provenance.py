"""An import keeps each sample's provenance, and holds out only real lines with a person's label."""

import json
from pathlib import Path

import pytest
from support import make_noise_image

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import save_image


@pytest.fixture
def table_path(image_directory):
    """A table of four lines, two of them model-labelled. The writer `b` has one line of each type."""
    rows = [
        {"file_name": "0.png", "text": "t0", "writer_id": "a", "confidence": None},
        {"file_name": "1.png", "text": "t1", "writer_id": "b", "confidence": None},
        {"file_name": "2.png", "text": "t2", "writer_id": "b", "confidence": 0.25},
        {"file_name": "3.png", "text": "t3", "writer_id": "c", "confidence": 0.75},
    ]
    path = image_directory / "lines.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def synthetic_directory(tmp_path_factory):
    """A synthetic dataset with a training split and a test split."""
    directory = tmp_path_factory.mktemp("synthetic")
    make(directory, Recipe(count=8, test=0.5, fonts=["unifont"], min_count=0), workers=1)
    return directory


def read_provenances(directory):
    return sorted((row.text, row.is_real, row.region, row.confidence) for row in Dataset(directory).iter_rows())


@pytest.mark.slow
@pytest.mark.usefixtures("offline_hub")
@pytest.mark.parametrize(
    ("export_format", "import_format"),
    [("pairs", "pairs"), ("imagefolder", "table"), ("imagefolder", "hub"), ("paddleocr", "table"), (None, "hub")],
)
def test_provenance_survives_export_and_import(
    command, run_import, table_path, synthetic_directory, export_format, import_format
):
    command("merge", "mixed", run_import("table", table_path).directory, synthetic_directory, "--workers", 1)
    if export_format:
        command("export", export_format, "mixed", "exported", "--height", 32)
    command("import", import_format, "exported" if export_format else "mixed", "imported", "--workers", 1)
    provenances = read_provenances("imported")
    assert provenances == read_provenances("mixed")
    assert [confidence for *_, confidence in provenances if confidence is not None] == [0.25, 0.75]


def test_min_confidence_skips_only_model_labelled_lines(run_import, table_path):
    result = run_import("table", table_path, min_confidence=0.5)
    assert [sample.confidence for sample in result.samples] == [None, None, 0.75]
    assert result.skip_counts == {"model-labelled line below --min-confidence 0.5": 1}


@pytest.mark.parametrize("seed", range(3))
def test_fraction_holds_out_no_model_labelled_line(run_import, table_path, seed):
    result = run_import("table", table_path, test=0.5, split_by="line", seed=seed)
    assert result.manifest.samples == {"train": 3, "test": 1}
    assert result.load_split("test")[0].confidence is None


def test_model_labelled_line_of_test_writer_is_skipped(run_import, table_path):
    result = run_import("table", table_path, test_writers="b")
    assert result.labels == ["t0", "t3", "t1"]
    assert sum(result.skip_counts.values()) == 1


@pytest.mark.slow
def test_synthetic_samples_stay_out_of_real_test_split(command, run_import, table_path, synthetic_directory):
    command("export", "pairs", run_import("table", table_path).directory, "pairs/real")
    command("export", "pairs", synthetic_directory, "pairs/synthetic")
    assert run_import("pairs", Path("pairs").resolve()).manifest.samples == {"train": 12}


def test_reversed_labels_of_paddleocr_export_are_skipped(command, run_import, source):
    save_image(source / "a.png", make_noise_image())
    (source / "a.gt.txt").write_text("שלום", "utf-8")
    command("export", "paddleocr", run_import("pairs", source).directory, "exported")
    with pytest.raises(InkmillError, match="export paddleocr"):
        run_import("table", Path("exported").resolve())


@pytest.mark.parametrize("options", [{"colour": True}, {"height": 48}, {"straighten": False}], ids=str)
@pytest.mark.slow
def test_merge_of_two_imports_of_page_keeps_test_lines_out_of_training(command, run_import, options):
    split_result = run_import("page", "baseline-only", test=0.5, split_by="line")
    unsplit_result = run_import("page", "baseline-only", **options)
    command("merge", "merged", split_result.directory, unsplit_result.directory, "--workers", 1)
    train_labels = {row.text for row in Dataset("merged", "train").iter_rows()}
    test_labels = {row.text for row in Dataset("merged", "test").iter_rows()}
    assert len(train_labels) == len(test_labels) == 2
    assert train_labels.isdisjoint(test_labels)
