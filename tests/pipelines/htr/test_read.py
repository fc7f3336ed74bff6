"""`inkmill htr read` on image files and directories."""

import json
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INPUTS_DIRECTORY

from inkmill.generators.recognition.segment import split_lines
from inkmill.shards.images import load_image, save_image
from inkmill.shards.ordering import compute_natural_key

CASES_DIRECTORY = INPUTS_DIRECTORY / "recognition" / "read-directory"


def read_texts(command, path):
    return [json.loads(line)["text"] for line in command("htr", "read", "starter", path, "--json").splitlines()]


def test_unreadable_file_does_not_suppress_other_predictions(command):
    output = command("htr", "read", "starter", CASES_DIRECTORY / "empty-file", fails=True)
    file_names = [Path(line.partition("\t")[0]).name for line in output.splitlines() if "\t" in line]
    assert file_names == ["line_1.png", "line_3.png"]
    assert "1 of 3" in output
    assert "line_2.png" in output


def test_directory_is_read_in_natural_order(command):
    output = command("htr", "read", "starter", CASES_DIRECTORY / "order")
    assert [Path(line.partition("\t")[0]).stem for line in output.splitlines()] == ["line_1", "line_2", "line_10"]


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 120))))
def test_natural_order_compares_numbers_by_value(pairs):
    paths = [f"volume{volume}/line_{line}.png" for volume, line in pairs]
    expected = [path for _, path in sorted(zip(pairs, paths, strict=True))]
    assert sorted(paths, key=compute_natural_key) == expected


def test_image_of_two_lines_gives_two_predictions(command):
    expected = ["the river runs past the old mill", "we planted beans along the fence"]
    assert read_texts(command, CASES_DIRECTORY / "two-lines") == expected


def test_output_line_has_path_tab_and_text(command):
    (path,) = (CASES_DIRECTORY / "two-lines").glob("lines.*")
    assert command("htr", "read", "starter", path).splitlines()[0] == f"{path}\tthe river runs past the old mill"


def test_page_image_is_rejected(command):
    path = INPUTS_DIRECTORY / "page-orientation" / "p.png"
    assert f"{path} is a page" in command("htr", "read", "starter", path, fails=True)


@pytest.mark.parametrize(("width", "grey_level"), [(200, 255), (200, 180), (3, 255)])
def test_constant_image_reads_as_no_text(command, width, grey_level):
    save_image(Path("blank.png"), np.full((40, width), grey_level, np.uint8))
    assert read_texts(command, "blank.png") == [""]


def test_blank_textured_paper_reads_as_no_text(command):
    page = load_image(INPUTS_DIRECTORY / "recognition" / "blank-lines" / "scans" / "page.jpg")
    for top in range(170, 620, 56):
        save_image(Path(f"crops/{top}.png"), page[top : top + 56, 14:520])
    assert set(read_texts(command, "crops")) == {""}


def test_underlined_word_between_rows_of_specks_is_one_line():
    image = np.full((90, 300), 220, np.uint8)
    cv2.putText(image, "FREELY", (40, 56), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 40, 2)
    cv2.line(image, (10, 62), (290, 62), 40, 2)
    for left in range(20, 280, 50):
        for row in (7, 82):
            cv2.circle(image, (left, row), 3, 40, -1)
    assert len(split_lines(image)) == 1


@pytest.mark.slow
def test_real_line_images_are_not_split(real_data):
    table = pq.read_table(real_data / "scribes" / "peraire.parquet", filters=[("split", "=", "test")])
    assert {len(split_lines(load_image(image["bytes"]))) for image in table["image"].to_pylist()} == {1}
