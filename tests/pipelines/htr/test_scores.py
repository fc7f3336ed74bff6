"""`inkmill htr test`: its metrics, its HTML page, and what they say about the data."""

import json
from pathlib import Path

import lxml.html
import pytest
from support import INPUTS_DIRECTORY, make_unifont_dataset


def score_model(command, model, dataset, *options):
    return json.loads(command("htr", "test", model, dataset, "--json", *options))


def test_training_error_is_flagged_in_every_output(command, real_model_path, real_path):
    assert "training error" in command("htr", "test", real_model_path, real_path, "--page", "errors.html")
    assert "training error" in Path("errors.html").read_text("utf-8")
    assert "training error" in score_model(command, real_model_path, real_path)["tested_on"]


def test_unseen_lines_are_not_flagged_as_training_error(command, real_model_path):
    command("import", "alto", INPUTS_DIRECTORY / "alto-spaces", "unseen", "--workers", 1)
    assert "training error" not in command("htr", "test", real_model_path, "unseen")


def test_grapheme_without_class_counts_as_error(command, tmp_path):
    metrics = score_model(command, "starter", make_unifont_dataset(tmp_path, ["cab", "ϯϯϯ"]))
    assert metrics["graphemes"]["ϯ"] == {"count": 3, "error": 100}
    assert metrics["cer"] >= 50


def test_error_page_lists_worst_line_first_with_markup_escaped(command, tmp_path):
    dataset_path = make_unifont_dataset(tmp_path, ["the cab was late", "<b>ϯϯϯϯ"])
    command("htr", "test", "starter", dataset_path, "--page", "errors.html")
    assert lxml.html.parse("errors.html").xpath("//figcaption/text()")[0] == "<b>ϯϯϯϯ"


def test_label_emptied_by_rule_is_still_scored(command, tmp_path):
    Path("rules.txt").write_text("/^ϯ+$/ ->\n", "utf-8")
    dataset_path = make_unifont_dataset(tmp_path / "data", ["ϯϯϯ", "cab"])
    metrics = score_model(command, "starter", dataset_path, "--normalise", "rules.txt")
    assert metrics["lines"] == 2
    assert metrics["cer"] > 0
    assert "ϯ" not in metrics["graphemes"]


@pytest.mark.parametrize(("options", "expected"), [(["--lm-weight", 1], 1), (["--greedy"], 0)])
def test_metrics_report_lm_weight(command, real_model_path, real_path, options, expected):
    assert score_model(command, real_model_path, real_path, *options)["lm_weight"] == expected
