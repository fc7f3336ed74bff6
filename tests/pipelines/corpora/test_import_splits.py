"""An import assigns splits by fraction, by name or by list, and puts no image in two splits."""

import re
import shutil

import pytest
from support import INPUTS_DIRECTORY

from inkmill.shards import InkmillError, UsageError
from inkmill.shards.dataset import Dataset


@pytest.fixture
def import_writers(run_import, image_directory):
    """A function that imports four lines by each of the writers 00 to 04, and returns the writers by split."""
    rows = [f"{index}.png,label {index},0{index}" for index in range(5)]
    (image_directory / "lines.csv").write_text("\n".join(["file_name,text,writer_id", *rows * 4]))

    def import_writers_by_split(**options):
        result = run_import("table", image_directory / "lines.csv", **options)
        return {split: {sample.writer for sample in result.load_split(split)} for split in result.manifest.samples}

    return import_writers_by_split


def test_fractions_hold_out_whole_writers(import_writers):
    writers_by_split = import_writers(test=0.2, validation=0.2)
    assert {split: len(writers) for split, writers in writers_by_split.items()} == {
        "train": 3,
        "validation": 1,
        "test": 1,
    }
    assert len(set.union(*writers_by_split.values())) == 5


def test_writer_names_and_ranges_ignore_leading_zeros(import_writers):
    expected_writers = {"train": {"01", "02"}, "validation": {"00"}, "test": {"03", "04"}}
    assert import_writers(test_writers="3-4", validation_writers=["0"]) == expected_writers


def test_list_file_selects_samples_by_file_name(import_writers, tmp_path):
    (tmp_path / "list.txt").write_bytes("\ufeff2.png\r\n".encode())
    assert import_writers(test_list=tmp_path / "list.txt")["test"] == {"02"}


def test_list_file_selects_samples_by_key(run_import, copy_input, tmp_path):
    source = copy_input("alto-spaces")
    (source / "p.xml").rename(source / "leaf 1.xml")
    (tmp_path / "list.txt").write_text("leaf_1-002")
    result = run_import("alto", source, test_list=tmp_path / "list.txt")
    assert [sample.text for sample in result.load_split("test")] == ["今日は晴れです"]


def test_unknown_writer_error_names_writer(import_writers):
    with pytest.raises(InkmillError, match="'9'"):
        import_writers(test_writers="9")


def test_writer_in_two_splits_error_names_writer_and_splits(import_writers):
    with pytest.raises(InkmillError, match=r"'1'.*validation.*test"):
        import_writers(test_writers="1", validation_writers="1")


def test_split_by_both_fraction_and_names_is_usage_error(import_writers):
    with pytest.raises(UsageError, match="validation"):
        import_writers(validation=0.2, validation_writers="1")


def test_suggested_split_by_option_succeeds(command):
    arguments = "import", "alto", INPUTS_DIRECTORY / "alto-soft-hyphen", "out", "--test", 0.2, "--workers", 1
    grouping = re.search(r"--split-by (\w+)", command(*arguments, fails=True))[1]
    command(*arguments, "--split-by", grouping)
    assert Dataset("out").manifest.samples == {"train": 2, "test": 1}


def test_file_listed_in_two_splits_error_names_file(run_import, image_directory):
    (image_directory / "lines.csv").write_text("file_name,text,split\n0.png,a,train\n0.png,a,test\n")
    with pytest.raises(InkmillError, match=r"0\.png.*train.*test"):
        run_import("table", image_directory)


def test_duplicate_image_stays_only_in_test_split(run_import):
    result = run_import("pairs", "same-image-twice")
    assert result.manifest.samples == {"test": 1}
    assert result.skip_counts == {"picture that is also in the test split": 1}


def test_line_with_two_polygons_stays_only_in_test_split(run_import, copy_input, edit_file):
    source = copy_input("ocrd-workspace")
    shutil.copytree(source / "OCR-D-TEXT", source / "OCR-D-RESEGMENT")
    edit_file(source / "OCR-D-RESEGMENT" / "OCR-D-TEXT_0001.xml", '"22,', '"21,')
    result = run_import("page", source, test_writers="OCR-D-TEXT/OCR-D-TEXT_0001")
    assert result.skip_counts["picture that is also in the test split"] == 3
