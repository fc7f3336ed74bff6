"""Training an exemplar model, from random weights and from the packaged model."""

import csv
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import compute_correlation, find_system_font, make_verbatim_samples

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.glyphs.forms import starts_ligature
from inkmill.generators.imitation.metadata import STARTER_EXEMPLAR_PATH, GeneratorMetadata
from inkmill.generators.imitation.styles import Prompt, Style
from inkmill.generators.model_types import open_trainer
from inkmill.generators.text.charset import read_charset
from inkmill.generators.training import loop
from inkmill.generators.training.weights import MODEL_FILE, read_arrays
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset

pytestmark = pytest.mark.slow


class AdaptedModel(NamedTuple):
    directory: Path
    font: str
    text: str


@pytest.fixture(scope="module", autouse=True)
def shrink_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inkmill.generators.exemplar.fonts._TARGET_WORD_COUNT", 20)
        patch.setattr("inkmill.generators.exemplar.fonts._MIN_SOURCE_COUNT", 1)
        patch.setattr(loop, "_STEPS_PER_RECORD", 5)  # A checkpoint is written only when the losses are recorded.
        yield


@pytest.fixture(scope="module")
def scratch_config(lowercase_dataset):
    return ExemplarTrainingConfig(
        data=lowercase_dataset, fonts=["unifont"], batch_size=2, critic_steps=2, warm_steps=38
    )


@pytest.fixture(scope="module")
def scratch_run(scratch_config, tmp_path_factory):
    """The directory of a finished run from random weights."""
    directory = tmp_path_factory.mktemp("scratch") / "model"
    open_trainer(scratch_config).train(directory)
    return directory


@pytest.fixture(scope="module")
def coptic_model(tmp_path_factory):
    return adapt_starter_to_font(tmp_path_factory.mktemp("coptic"), "FreeSerif.ttf", "ⲁⲩⲱ ⲡⲁⲓ and")


@pytest.fixture(scope="module")
def arabic_model(tmp_path_factory):
    return adapt_starter_to_font(
        tmp_path_factory.mktemp("arabic"), "NotoNaskhArabic-Regular.ttf", "سلم لا سلام الأولاد"
    )


@pytest.fixture(params=["coptic_model", "arabic_model"])
def adapted_model(request):
    return request.getfixturevalue(request.param)


def adapt_starter_to_font(directory, font_name, text):
    """Build a model for `text` from the starter and one system font, without any training step."""
    font = find_system_font(font_name)
    text_path = directory / "text.txt"
    text_path.write_text(text, "utf-8")
    config = ExemplarTrainingConfig(start="starter", text=text_path, fonts=[font], critic_steps=0, warm_steps=0)
    open_trainer(config).train(directory / "model")
    return AdaptedModel(directory / "model", font, text)


def read_losses(run_directory):
    return list(csv.DictReader((run_directory / "losses.csv").read_text().splitlines()))


def test_run_writes_losses_and_previews(scratch_run):
    assert {"ctc", "pixels", "class"} <= read_losses(scratch_run)[0].keys()
    assert list((scratch_run / "samples").glob("*.png"))


def test_training_lowers_reconstruction_loss(scratch_run):
    losses = read_losses(scratch_run)
    assert float(losses[-1]["pixels"]) < 0.7 * float(losses[0]["pixels"])


def test_resumed_run_matches_uninterrupted_run(scratch_config, scratch_run, tmp_path, monkeypatch):
    interrupted_step = 5  # This is in the second phase, so both optimisers have state.
    executed_steps = []

    def train(stop_step=None):
        trainer = open_trainer(scratch_config)
        train_step = trainer.train_step

        def record_step(step, batch):
            if step == stop_step:
                raise SystemExit
            executed_steps.append(step)
            return train_step(step, batch)

        trainer.train_step = record_step
        trainer.train(tmp_path / "model")

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
        train(interrupted_step)
    train()
    assert executed_steps == list(range(40))
    assert (tmp_path / "model" / MODEL_FILE).read_bytes() == (scratch_run / MODEL_FILE).read_bytes()


def test_trained_model_writes_as_dataset_writer(scratch_run, lowercase_dataset, tmp_path):
    (sample,) = make_verbatim_samples(
        tmp_path, ["over the dog"], generator="exemplar", model=scratch_run, gate=False, writers=1
    )
    assert sample.writer == Dataset(lowercase_dataset)[0].writer


def test_undertrained_autoencoder_is_rejected_before_writing(tmp_path):
    text_path = tmp_path / "text.txt"
    text_path.write_text("cab")
    config = ExemplarTrainingConfig(text=text_path, fonts=["unifont"], batch_size=2, critic_steps=0, warm_steps=2)
    open_trainer(config).train(tmp_path / "model")
    assert GeneratorMetadata.read(tmp_path / "model").illegible == ["a", "b", "c"]
    with pytest.raises(InkmillError, match="--model"):
        make_verbatim_samples(tmp_path, ["cab"], generator="exemplar", model=tmp_path / "model")


def test_vatr_trainer_rejects_exemplar_start_model():
    with pytest.raises(InkmillError, match="type exemplar"):
        open_trainer(VatrTrainingConfig(start=str(STARTER_EXEMPLAR_PATH), fonts=["unifont"]))


def test_adapted_model_declares_charset_of_text(adapted_model):
    metadata = GeneratorMetadata.read(adapted_model.directory)
    assert metadata.charset == sorted(set(adapted_model.text) - {" "})
    assert metadata.illegible == []
    assert read_charset(str(adapted_model.directory), set()).required == set(metadata.charset)


def test_adapted_model_attributes_font_and_start_model(coptic_model, starter_model):
    expected_names = {Path(coptic_model.font).stem, *(attribution.name for attribution in starter_model.attributions)}
    metadata = GeneratorMetadata.read(coptic_model.directory)
    assert expected_names <= {attribution.name for attribution in metadata.credits}


def test_adaptation_without_steps_keeps_start_weights(coptic_model):
    tensor_name = "letters.fine.0.weight"
    actual = read_arrays(coptic_model.directory)[tensor_name]
    assert np.array_equal(actual, read_arrays(STARTER_EXEMPLAR_PATH)[tensor_name])


def test_adapted_model_resembles_its_font(adapted_model, tmp_path):
    word = adapted_model.text.split()[0]
    (generated,) = make_verbatim_samples(
        tmp_path, [word], generator="exemplar", model=adapted_model.directory, look="plain"
    )
    (typeset,) = make_verbatim_samples(tmp_path, [word], fonts=[adapted_model.font], look="plain")
    assert compute_correlation(generated.image, typeset.image) > 0.3


def test_font_letters_have_contiguous_advances(arabic_model):
    (font_set,) = ExemplarModel.load(arabic_model.directory / MODEL_FILE).styles.values()
    pairs = [pair for run in font_set.splice_writer.lines for pair in pairwise(run)]
    assert pairs
    assert all(left.exit.column == right.entry.column for left, right in pairs)


def test_retry_does_not_split_lam_alef(arabic_model):
    model = ExemplarModel.load(arabic_model.directory / MODEL_FILE)
    (font_set,) = model.styles.values()
    graphemes = list("دالوألا")  # In visual order, with a ligature at the indices 1 and 4.
    for retry_count in range(8):
        retry_counts = [0, 0, retry_count, 0, retry_count, 0, 0]
        runs = model.selector.select_runs(Prompt(Style.from_single(font_set), graphemes, retry_count, 1, retry_counts))
        assert sum(map(len, runs)) == len(graphemes)
        assert not any(starts_ligature(run[-1].unit) for run in runs)
