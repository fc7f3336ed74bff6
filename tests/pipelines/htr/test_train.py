"""`inkmill htr train`: batches, fine-tuning, resuming, early stopping and the language model's weight."""

import csv
import json
from pathlib import Path

import pytest
from support import FOUR_WORDS, TEXTS_DIRECTORY, make_unifont_dataset, overfit_recognizer

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import RecogniserMetadata
from inkmill.generators.training import loop
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import BatchLoader, WeightedDataset
from inkmill.pipelines.htr.testing import score_recogniser
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset

LONG_LABEL = "a long line of text"


@pytest.fixture(scope="module")
def words_path(tmp_path_factory):
    return make_unifont_dataset(tmp_path_factory.mktemp("htr"), FOUR_WORDS)


@pytest.fixture(scope="module")
def model_path(words_path):
    """Return the directory of a recogniser that is overfitted to the dataset at `words_path`."""
    path = words_path.with_name("model")
    overfit_recognizer(words_path, path, steps=100)
    return path


@pytest.fixture(scope="module")
def long_line_counts(words_path, tmp_path_factory):
    """Return the count of long lines in each of 32 batches of 8, from words and long lines with weights 3 and 1."""
    lines_path = make_unifont_dataset(tmp_path_factory.mktemp("lines"), [LONG_LABEL] * 130, height=32)
    sources = [WeightedDataset(Dataset(words_path), 3), WeightedDataset(Dataset(lines_path), 1)]
    loader = BatchLoader(sources, HtrTrainingConfig(batch_size=8, augment=False), 32)
    return [loader.sample_batch(step).labels.count(list(LONG_LABEL)) for step in range(32)]


def read_dataset(recogniser, path):
    return list(recogniser.read(sample.image for sample in Dataset(path)))


def test_batches_follow_source_weights(long_line_counts):
    assert sum(long_line_counts) == 32 * 8 // 4


def test_batches_are_bucketed_by_width(long_line_counts):
    assert set(long_line_counts) == {0, 8}


@pytest.mark.slow
def test_rtl_lines_are_predicted_in_logical_order(tmp_path):
    labels = ["אבג", "גבא", "בא 12", "(אב) 21"]
    dataset_path = make_unifont_dataset(tmp_path, labels)
    recogniser = overfit_recognizer(dataset_path, tmp_path / "model", steps=200)
    assert read_dataset(recogniser, dataset_path) == labels


@pytest.mark.slow
def test_adding_classes_preserves_pretrained_predictions(words_path, model_path, tmp_path):
    dataset_path = make_unifont_dataset(tmp_path, ["zac", "ϯⲁ"])
    recogniser = overfit_recognizer(dataset_path, tmp_path / "tuned", start=model_path, steps=1, lr=1e-9)
    assert recogniser.metadata.classes[-2:] == ["z", "ϯ"]
    assert read_dataset(recogniser, words_path) == FOUR_WORDS


@pytest.mark.slow
def test_fine_tuning_learns_new_graphemes(model_path, tmp_path):
    labels = ["zac", "ϯⲁ"]
    dataset_path = make_unifont_dataset(tmp_path, labels)
    recogniser = overfit_recognizer(dataset_path, tmp_path / "tuned", start=model_path, steps=100, batch_size=2)
    assert read_dataset(recogniser, dataset_path) == labels


def test_fine_tuning_rejects_other_architecture(words_path):
    with pytest.raises(InkmillError, match="--arch"):
        HtrTrainer(HtrTrainingConfig(arch="van"), [WeightedDataset(Dataset(words_path))], start="starter")


@pytest.mark.slow
def test_resumed_run_equals_uninterrupted_run(words_path, tmp_path, monkeypatch):
    trained_steps = []

    class RecordingTrainer(HtrTrainer):
        interrupted_step = None

        def train_step(self, step, batch):
            if step == self.interrupted_step:
                raise KeyboardInterrupt
            trained_steps.append(step)
            return super().train_step(step, batch)

    def train_model(name, interrupted_step=None):
        config = HtrTrainingConfig(steps=24, batch_size=2, shrink=8)
        trainer = RecordingTrainer(config, [WeightedDataset(Dataset(words_path))], Dataset(words_path))
        trainer.interrupted_step = interrupted_step
        trainer.train(tmp_path / name)
        return (tmp_path / name / "model.safetensors").read_bytes()

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    expected = train_model("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_model("resumed", interrupted_step=22)
    trained_steps.clear()
    assert train_model("resumed") == expected
    assert trained_steps == [20, 21, 22, 23]


def test_early_stopping_ends_run_after_stale_validations(words_path, tmp_path, monkeypatch):
    config = HtrTrainingConfig(steps=20, patience=2, batch_size=2, shrink=16)
    trainer = HtrTrainer(config, [WeightedDataset(Dataset(words_path))], Dataset(words_path))
    # The second validation has no errors, and the next two have only errors.
    predictions = iter([[""] * 4, FOUR_WORDS, [""] * 4, [""] * 4])
    monkeypatch.setattr(trainer.recogniser, "read_prepared", lambda images: next(predictions))
    assert trainer.train(tmp_path / "model") == 0
    rows = list(csv.DictReader((tmp_path / "model" / "losses.csv").read_text().splitlines()))
    assert int(rows[-1]["step"]) == 8


@pytest.mark.slow
def test_timed_run_has_classes_of_all_datasets(words_path, tmp_path, command):
    other_path = make_unifont_dataset(tmp_path, ["q"])
    command("htr", "train", "model", "--data", words_path, other_path, "--minutes", 0.002, "--shrink", 16)
    assert {"q", "d"} <= set(RecogniserMetadata.read(Path("model")).classes)


def test_language_model_is_disabled_without_validation_split(words_path, command):
    output = command("htr", "train", "model", "--data", words_path, "--steps", 1, "--shrink", 16, "--json")
    assert json.loads(output)["lm_weight"] == 0


@pytest.fixture(scope="module")
def prose_path(tmp_path_factory):
    """Return a dataset of three words, at a resolution at which the starter recogniser makes errors."""
    directory = tmp_path_factory.mktemp("prose")
    (directory / "text.txt").write_text("minimum aluminium union")
    recipe = Recipe(text=directory / "text.txt", count=40, validation=0.5, min_count=0, height=32)
    make(directory / "dataset", recipe, workers=1)
    return directory / "dataset"


def tune_starter_language_model(text_dataset, validation):
    """Return the starter with a language model of `text_dataset`, whose weight is tuned on `validation`."""
    sources = [WeightedDataset(text_dataset)]
    trainer = HtrTrainer(HtrTrainingConfig(), sources, validation, start="starter")
    trainer.fit_language_model(sources)
    return trainer.recogniser


@pytest.mark.slow
def test_validation_enables_language_model_that_lowers_cer(prose_path):
    validation = Dataset(prose_path, "validation")
    recogniser = tune_starter_language_model(Dataset(prose_path, "train"), validation)
    tuned_cer = score_recogniser(recogniser, validation)["cer"]
    recogniser.language_model.weight = 0
    assert tuned_cer < score_recogniser(recogniser, validation)["cer"]


@pytest.mark.slow
def test_validation_disables_language_model_that_raises_cer(prose_path, tmp_path):
    (tmp_path / "codes.txt").write_text("\n".join((TEXTS_DIRECTORY / "codes.txt").read_text().splitlines()[:20]))
    make(tmp_path / "codes", Recipe(text=tmp_path / "codes.txt", verbatim=True, height=32), workers=1)
    validation = Dataset(tmp_path / "codes")
    recogniser = tune_starter_language_model(Dataset(prose_path, "train"), validation)
    tuned_cer = score_recogniser(recogniser, validation)["cer"]
    recogniser.language_model.weight = 0.75
    assert tuned_cer < score_recogniser(recogniser, validation)["cer"]
