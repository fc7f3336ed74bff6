"""`import hub` keeps a Hugging Face dataset's cells, splits and licence."""

import json
import zipfile

import datasets
import pytest
from PIL import Image
from support import make_noise_image

from inkmill.shards.images import save_image

pytestmark = pytest.mark.usefixtures("offline_hub")

LABELS = ["007", "1.50", "null", "1850-01-01"]
WRITERS = ["01", "1", "1", "2"]


def write_json_metadata(directory, **columns):
    """Write a metadata.jsonl file with a row for each cell of `columns`. Row N refers to N.png."""
    rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    lines = (json.dumps({"file_name": f"{index}.png", **row}) for index, row in enumerate(rows))
    (directory / "metadata.jsonl").write_text("\n".join(lines))


def write_csv_metadata(directory, text_column="text"):
    lines = (f"{index}.png,{label},{WRITERS[index]}" for index, label in enumerate(LABELS))
    (directory / "metadata.csv").write_text("\n".join([f"file_name,{text_column},writer_id", *lines]))


def make_hub_dataset(split):
    images = [Image.fromarray(make_noise_image(seed=index)) for index in range(len(LABELS))]
    return datasets.Dataset.from_dict({"image": images, "text": LABELS}, split=split)


@pytest.mark.parametrize("text_column", ["text", "transcription"])
def test_csv_cells_are_read_as_text(run_import, image_directory, text_column):
    write_csv_metadata(image_directory, text_column)
    result = run_import("hub", image_directory)
    assert result.labels == LABELS
    assert [sample.writer for sample in result.samples] == WRITERS


def test_csv_cells_in_zip_archive_are_read_as_text(run_import, image_directory, tmp_path):
    write_csv_metadata(image_directory)
    (tmp_path / "zipped").mkdir()
    with zipfile.ZipFile(tmp_path / "zipped" / "test.zip", "w") as archive:
        for path in image_directory.iterdir():
            archive.write(path, f"lines/{path.name}")
    assert [sample.text for sample in run_import("hub", tmp_path / "zipped").load_split("test")] == LABELS


def test_json_dates_are_read_as_text(run_import, image_directory):
    write_json_metadata(image_directory, text=["1850-01-01", "1851-12-31"])
    assert run_import("hub", image_directory).labels == ["1850-01-01", "1851-12-31"]


def test_image_outside_dataset_is_not_read(run_import, image_directory):
    save_image(image_directory.parent / "outside.png", make_noise_image())
    (image_directory / "metadata.csv").write_text("file_name,text\n0.png,inside\n../outside.png,outside\n")
    result = run_import("hub", image_directory)
    assert result.labels == ["inside"]
    assert result.skip_counts == {"missing image": 1}


@pytest.mark.parametrize(("corpus_format", "options"), [("hub", {}), ("table", {"text_field": "ground_truth"})])
def test_json_label_gives_its_transcription_or_is_skipped(run_import, image_directory, corpus_format, options):
    documents = [{"gt_parse": {"text_sequence": "the mill"}}, {"gt_parse": {"name": "a", "year": "b"}}, [{"text": "c"}]]
    write_json_metadata(image_directory, ground_truth=[*map(json.dumps, documents), "[1]"])
    result = run_import(corpus_format, image_directory, **options)
    assert result.labels == ["the mill", "[1]"]
    assert result.skip_counts == {"label that is a JSON document, with no single transcription": 2}


def test_saved_dataset_keeps_its_split(run_import, source):
    make_hub_dataset(datasets.Split.TEST).save_to_disk(source)
    assert run_import("hub", source).manifest.samples == {"test": 4}


def test_subdirectory_of_saved_dataset_dict_keeps_its_split(run_import, source):
    make_hub_dataset(datasets.Split.TRAIN).train_test_split(1, seed=0).save_to_disk(source)
    assert run_import("hub", source / "test").manifest.samples == {"test": 1}


def test_split_column_gives_splits(run_import, image_directory):
    write_json_metadata(image_directory, text=LABELS, split=["train", "train", "dev", "test"])
    assert run_import("hub", image_directory).manifest.samples == {"train": 2, "validation": 1, "test": 1}


def test_card_licence_is_recorded(run_import, image_directory):
    write_csv_metadata(image_directory)
    (image_directory / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n# Lines\n")
    assert run_import("hub", image_directory).manifest.credits[0].licence == "cc-by-nc-4.0"
