"""Pre-training the style encoder on a font set."""

import json

import numpy as np
import pytest

from inkmill.generators.recipe import FontSetRecipe
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.config import PretrainingConfig
from inkmill.generators.vatr.pretrain import open_font_set, pretrain
from inkmill.generators.vatr.trainer import VatrTrainer
from inkmill.shards import InkmillError

pytestmark = pytest.mark.slow

FONT_SET_RECIPE = FontSetRecipe(font_count=4, words=60, test_words=10)


@pytest.fixture(scope="module")
def encoder_run(tmp_path_factory):
    """Return the directory of a run on the streamed font set."""
    directory = tmp_path_factory.mktemp("pretrain") / "encoder"
    pretrain(directory, open_font_set(FONT_SET_RECIPE), PretrainingConfig(steps=50, batch_size=16))
    return directory


@pytest.fixture
def stored_font_set(command, tmp_path):
    command("font-set", "set", "--font-count", 4, "--words", 60, "--test-words", 10, "--workers", 1)
    return tmp_path / "set"


def test_encoder_classifies_unseen_words_above_chance(encoder_run):
    metrics = json.loads((encoder_run / "metrics.json").read_text())
    assert metrics["top1"] > 60  # Chance is 25.


def test_stored_font_set_gives_streamed_batches(stored_font_set):
    stored_images, stored_class_ids = open_font_set(stored_font_set).load_batch("test", 0, 12, 96)
    streamed_images, streamed_class_ids = open_font_set(FONT_SET_RECIPE).load_batch("test", 0, 12, 96)
    assert stored_class_ids.tolist() == streamed_class_ids.tolist()
    assert np.abs(stored_images.astype(int) - streamed_images).mean() < 3  # The stored images are compressed.


def test_pretrain_command_prints_metrics_as_json(command, stored_font_set):
    output = command("pretrain", "encoder", "--data", stored_font_set, "--steps", 1, "--batch-size", 4, "--json")
    metrics = json.loads(output)
    assert (metrics["fonts"], metrics["test_samples"], metrics["top5"]) == (4, 40, 100)


def test_encoder_option_initialises_style_encoder(encoder_run, make_vatr_config):
    encoder = VatrTrainer(make_vatr_config(encoder=encoder_run)).model.generator.style_encoder
    assert np.array_equal(encoder.conv1.weight.detach(), read_arrays(encoder_run)["conv1.weight"])


def test_other_dataset_is_rejected_as_font_set(word_dataset):
    with pytest.raises(InkmillError, match="font-set"):
        open_font_set(word_dataset)
