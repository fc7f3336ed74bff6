"""The inputs of `inkmill adapt`: the lines, the edition's text, and the first round's pseudo-labels."""

import shutil
from pathlib import Path

import pytest
from support import INPUTS_DIRECTORY, RELEASED_DIRECTORY

from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.adaptation.inputs import AdaptationInputs, compute_held_out_count
from inkmill.pipelines.adaptation.typography import TypographyConverter
from inkmill.shards.dataset import Dataset

CASES_DIRECTORY = INPUTS_DIRECTORY / "recognition"
EDITION_DIRECTORY = CASES_DIRECTORY / "edition-curly-apostrophe"


def load_inputs(**options):
    return AdaptationInputs(AdaptationConfig(**options), None)


def predict_first_labels(inputs):
    inputs.initial_recogniser.fit_language_model(inputs.corpus_lines)
    return [label.text for label in inputs.predict_pseudo_labels(inputs.initial_recogniser)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "apostrophe"), [("curly", "’"), ("straight", "'")])
def test_labels_have_apostrophe_of_edition(name, apostrophe):
    inputs = load_inputs(unlabelled=EDITION_DIRECTORY / "scans", edition=EDITION_DIRECTORY / f"edition-{name}.txt")
    text = " ".join(predict_first_labels(inputs))
    assert text.count(apostrophe) == text.count("’") + text.count("'") == 7


@pytest.mark.slow
def test_editorial_marks_enter_neither_labels_nor_text():
    inputs = load_inputs(unlabelled=EDITION_DIRECTORY / "scans", edition=EDITION_DIRECTORY / "edition-marks.txt")
    labels = " ".join(predict_first_labels(inputs))
    assert "vieux canal" in labels
    assert set("⟨⟩¹").isdisjoint(labels + "".join(inputs.corpus_lines))


def test_marks_in_user_labels_take_precedence_over_edition():
    assert TypographyConverter(["l'an 2 m²"], ["l’eau"]).convert("l’eau ¹ m²") == "l'eau m²"


@pytest.mark.slow
@pytest.mark.parametrize("option", ["edition", "text"])
def test_test_split_text_is_removed_from_edition_and_other_text(command, option):
    command(
        "import", "page", CASES_DIRECTORY / "labelled-page", "real", "--test", 0.5, "--split-by", "line", "--workers", 1
    )
    unrelated_text = "nobody has transcribed this sentence"
    Path("text.txt").write_text(
        "\n".join([*(row.text for row in Dataset("real").iter_rows()), unrelated_text]), "utf-8"
    )
    inputs = load_inputs(real="real", unlabelled=EDITION_DIRECTORY / "scans", **{option: Path("text.txt")})
    text = " ".join(inputs.corpus_lines)
    assert unrelated_text in text
    assert not any(row.text in text for row in Dataset("real", "test").iter_rows())


@pytest.mark.slow
def test_unlabelled_copy_of_labelled_page_is_skipped_regardless_of_name(command):
    command("import", "page", CASES_DIRECTORY / "labelled-page", "real", "--height", 40, "--workers", 1)
    shutil.copytree(EDITION_DIRECTORY / "scans", "scans/other")
    shutil.copytree(CASES_DIRECTORY / "labelled-page", "scans/copy")
    Path("scans/copy/page.xml").rename("scans/copy/renamed.xml")
    assert {line.origin for line in load_inputs(real="real", unlabelled="scans").unlabelled.lines} == {"other/page.xml"}


@pytest.mark.slow
def test_negative_scan_is_labelled_like_positive():
    expected = predict_first_labels(load_inputs(unlabelled=CASES_DIRECTORY / "negative-scan" / "positive"))
    assert any(expected)
    assert predict_first_labels(load_inputs(unlabelled=CASES_DIRECTORY / "negative-scan" / "negative")) == expected


def test_blank_lines_are_skipped():
    unlabelled = load_inputs(unlabelled=CASES_DIRECTORY / "blank-lines" / "scans").unlabelled
    assert len(unlabelled.lines) == 2
    assert [item.reason for item in unlabelled.skipped_items] == ["blank line"] * 8


def test_crops_are_loaded_in_natural_order():
    lines = load_inputs(unlabelled=CASES_DIRECTORY / "read-directory" / "order").unlabelled.lines
    assert [line.key for line in lines] == ["line_1", "line_2", "line_10"]


def test_crop_of_two_lines_gives_two_lines():
    lines = load_inputs(unlabelled=CASES_DIRECTORY / "read-directory" / "two-lines").unlabelled.lines
    assert [line.key for line in lines] == ["lines-line-1", "lines-line-2"]


@pytest.mark.parametrize(("line_count", "expected"), [(9, 0), (10, 2), (150, 30), (600, 30), (1000, 50), (5000, 60)])
def test_held_out_count_depends_on_line_count(line_count, expected):
    assert compute_held_out_count(line_count) == expected


def test_fingerprint_equals_that_of_stored_runs():
    inputs = load_inputs(real=RELEASED_DIRECTORY / "v3" / "dataset", start=RELEASED_DIRECTORY / "v3" / "recogniser")
    assert inputs.compute_fingerprint() == "a97d1ef22422f61c09b2c9b2ad1c55c5ef26db16a11057aa71afb2d99056a35d"
