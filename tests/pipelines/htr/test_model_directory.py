"""What a trained recogniser's directory contains: the attributions of its data, and by default none of its text."""

import json
import shutil
from pathlib import Path

import pytest
from iam_forms import write_form
from safetensors import safe_open
from support import FAST_HTR_TRAIN_ARGS, RELEASED_DIRECTORY, compute_file_digests

from inkmill.generators.recognition.language_store import find_language_model
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.shards import read_manifest
from inkmill.shards.dataset import Dataset


@pytest.fixture
def train_model(command, real_path):
    """Return a function that trains a recogniser in the directory "model", and returns the command's output."""
    return lambda *options: command("htr", "train", "model", "--data", real_path, *FAST_HTR_TRAIN_ARGS, *options)


def read_tensor_names(path):
    with safe_open(path, "numpy") as file:
        return set(file.keys())


def load_published_copy():
    return Recogniser.load(shutil.copytree("model", Path("published/model")))


def test_language_model_is_stored_outside_model_directory(real_model_path):
    language_model_path = find_language_model(real_model_path)
    assert "n-grams" in read_tensor_names(language_model_path)
    assert not language_model_path.is_relative_to(real_model_path)
    assert [path.name for path in real_model_path.rglob("*.safetensors")] == ["model.safetensors"]


def test_model_file_has_only_weights_and_training_record(real_model_path):
    weight_names = Recogniser.load(real_model_path).network.state_dict().keys()
    other_names = read_tensor_names(real_model_path / "model.safetensors") - weight_names
    assert other_names == {"trained_on", "trained_on_regions"}


def test_training_warns_that_language_model_reveals_text(train_model):
    assert "recovered" in train_model()


def test_copy_of_model_directory_has_no_language_model(train_model):
    train_model()
    assert Recogniser.load(Path("model")).language_model
    assert load_published_copy().language_model is None


def test_renamed_model_directory_keeps_language_model(train_model):
    train_model()
    assert Recogniser.load(Path("model").rename("renamed")).language_model


def test_share_option_copies_language_model_into_finished_directory(train_model):
    train_model()
    train_model("--share-language-model")
    assert load_published_copy().language_model


def test_rerun_leaves_finished_recogniser_of_format_version_2_unchanged(command):
    model_path = shutil.copytree(RELEASED_DIRECTORY / "v2" / "recogniser", Path("model"))
    dataset_path = RELEASED_DIRECTORY / "v1" / "dataset"
    stored_run = json.loads((model_path / "run.json").read_text())
    # The stored run was made through the library, with the weight 1. The command passes 1.0.
    stored_run["settings"]["data"] = [WeightedDataset(Dataset(dataset_path, "train"), 1.0).compute_fingerprint()]
    (model_path / "run.json").write_text(json.dumps(stored_run))
    expected_digests = compute_file_digests(model_path)
    options = ("--steps", 300, "--shrink", 16, "--batch-size", 4, "--no-augment", "--lr", 0.01, "--json")
    result = json.loads(command("htr", "train", model_path, "--data", dataset_path, *options))
    assert expected_digests.items() <= compute_file_digests(model_path).items()
    assert result["lm_weight"] == 0.5


@pytest.mark.slow
def test_licence_propagates_through_styles_export_and_training(command):
    write_form(Path("download"), "a01-000u", "000")
    command("import", "iam", "download", "iam", "--workers", 1)
    options = ("--styles", "iam", "--count", 2, "--min-count", 0, "--no-gate", "--workers", 1)
    command("make", "imitated", "--generator", "exemplar", *options)
    command("export", "pairs", "imitated", "pairs")
    command("import", "pairs", "pairs", "reimported", "--workers", 1)
    command("htr", "train", "model", "--data", "reimported", *FAST_HTR_TRAIN_ARGS)
    assert "Non-commercial research only" in str(read_manifest(Path("imitated")).credits)
    assert "Non-commercial research only" in str(Recogniser.load(Path("model")).metadata.credits)
