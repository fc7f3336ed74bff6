"""Leak guards: held-out lines stay out of training, and model-labelled lines out of ground truth."""

import copy
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FAST_HTR_TRAIN_ARGS, RELEASED_DIRECTORY, make_unifont_dataset

from inkmill.generators.recognition.config import RecogniserMetadata
from inkmill.pipelines.htr.leaks import LabelIndex
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.dataset import Dataset

WRONG_LABEL = "zzzz qqqq zzzz"


@pytest.fixture
def merged_path(command, real_path, tmp_path):
    """Return a dataset of the lines of `real_path` and one synthetic word."""
    command("merge", "merged", real_path, make_unifont_dataset(tmp_path / "fonts", ["cab"]), "--workers", 1)
    return tmp_path / "merged"


def score_model(command, model, dataset, *options):
    return json.loads(command("htr", "test", model, dataset, "--json", *options))


def write_model_labelled_copy(source_path, output_directory, model_labelled_count, splits=("train",)):
    """Copy a dataset into each of `splits`. Its first `model_labelled_count` lines get `WRONG_LABEL` from a model."""
    samples = list(Dataset(source_path))
    for index in range(model_labelled_count):
        samples[index] = copy.replace(samples[index], text=WRONG_LABEL, confidence=0.9)
    plan = DatasetPlan("import", {}, {split: [samples] for split in splits}, lambda _, part: iter(part), "png")
    build_dataset(Path(output_directory), plan, worker_count=1)


def test_training_on_merged_dataset_is_detected_in_real_dataset(command, merged_path, real_path):
    command("htr", "train", "model", "--data", merged_path, *FAST_HTR_TRAIN_ARGS)
    assert score_model(command, "model", real_path)["training_lines"] == len(Dataset(real_path))


def test_training_on_real_dataset_is_detected_in_merged_dataset(command, real_model_path, merged_path, real_path):
    assert score_model(command, real_model_path, merged_path)["training_lines"] == len(Dataset(real_path))


def test_training_lines_are_detected_in_rescaled_import(command, real_model_path, scaled_path):
    assert score_model(command, real_model_path, scaled_path)["training_lines"] == len(Dataset(scaled_path))


def test_fine_tuning_keeps_training_record(command, real_model_path, real_path):
    other_path = RELEASED_DIRECTORY / "v3" / "dataset"
    command("htr", "train", "tuned", "--start", real_model_path, "--data", other_path, *FAST_HTR_TRAIN_ARGS)
    assert score_model(command, "tuned", real_path)["training_lines"] == len(Dataset(real_path))


def test_training_skips_test_lines_of_another_source(command, split_path, scaled_path):
    output = command("htr", "train", "model", "--data", split_path, scaled_path, *FAST_HTR_TRAIN_ARGS)
    assert f"{len(Dataset(split_path, 'test'))} lines" in output
    assert score_model(command, "model", split_path)["training_lines"] == 0


def test_training_skips_synthetic_lines_with_test_text(command, split_path, tmp_path):
    test_label = Dataset(split_path, "test")[0].text
    synthetic_path = make_unifont_dataset(tmp_path / "fonts", [f"Q {test_label}", "Z the"])
    command("htr", "train", "model", "--data", split_path, synthetic_path, *FAST_HTR_TRAIN_ARGS)
    classes = RecogniserMetadata.read(Path("model")).classes
    assert "Z" in classes
    assert "Q" not in classes


def test_model_labelled_lines_are_not_scored(command, real_path):
    write_model_labelled_copy(real_path, "mixed", model_labelled_count=2)
    metrics = score_model(command, "starter", "mixed", "--page", "errors.html")
    assert metrics["model_labelled_lines"] == 2
    assert metrics["lines"] == len(Dataset(real_path)) - 2
    assert WRONG_LABEL not in Path("errors.html").read_text("utf-8")


@pytest.mark.parametrize("arguments", [("htr", "test", "starter"), ("adapt", "adapted", "--minutes", 0.01, "--real")])
def test_wholly_model_labelled_dataset_is_rejected_as_ground_truth(command, real_path, arguments):
    write_model_labelled_copy(real_path, "predictions", model_labelled_count=len(Dataset(real_path)))
    assert "model-labelled" in command(*arguments, "predictions", fails=True)


@pytest.mark.slow
def test_validation_skips_model_labelled_lines(command, real_path):
    write_model_labelled_copy(real_path, "mixed", len(Dataset(real_path)) - 1, splits=["train", "validation"])
    options = ("--start", "starter", "--steps", 1, "--batch-size", 2, "--lr", 1e-9, "--json")
    assert json.loads(command("htr", "train", "model", "--data", "mixed", *options))["validation_cer"] < 30


@pytest.mark.parametrize(
    ("label", "text", "expected"),
    [
        ("the old mill", "past The Old Mill, and on", True),
        ("we planted beans along the fence", "rain fell. We planted beans along the", True),
        ("天地玄黃宇宙", "曰天地玄黃宇宙洪荒", True),
        ("the", "the", True),
        ("the", "past the mill", False),
        ("minister", "the minister spoke", False),
        ("we planted beans along the fence", "a path along the river", False),
    ],
)
def test_label_index_matches_test_text_but_not_vocabulary(label, text, expected):
    assert LabelIndex([label]).has_match(text) == expected


@given(st.text("abcαβϯ", min_size=14, max_size=40), st.text("abc ."), st.text("abc ."))
def test_long_label_is_found_inside_any_text(label, prefix, suffix):
    assert LabelIndex([label]).has_match(prefix + label + suffix)
