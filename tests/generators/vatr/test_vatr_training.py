"""Training VATr++: the files of a run, resuming, the start model, and the training data."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from support import compute_foreground_mask, get_packaged_font

from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.imitation.training_data import TrainingData, Vocabulary
from inkmill.generators.training import loop
from inkmill.generators.training.weights import MODEL_FILE, read_arrays
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import ARCHITECTURES
from inkmill.generators.vatr.data.real_words import RealWordDataset
from inkmill.generators.vatr.data.slots import compute_font_metrics, render_in_slots
from inkmill.generators.vatr.trainer import VatrTrainer
from inkmill.shards import InkmillError, Rng
from inkmill.shards.dataset import Dataset


@pytest.mark.slow
def test_run_records_every_loss(vatr_run):
    with (vatr_run / "losses.csv").open() as file:
        columns = set(next(csv.reader(file)))
    assert columns >= {"pixels", "adversarial", "hinge", "ctc real", "ctc fake", "writer real", "writer fake", "cycle"}


@pytest.mark.slow
def test_run_writes_loss_plot_and_preview(vatr_run):
    assert (vatr_run / "losses.png").exists()
    assert (vatr_run / "samples" / "0000022.png").exists()


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_run(make_vatr_config, vatr_run, tmp_path, monkeypatch):
    """The checkpoint of step 20 is inside the adversarial phase, so every network and optimiser has state."""
    executed_steps = []
    train_step = VatrTrainer.train_step

    def interrupt_once(trainer, step, batch):
        executed_steps.append(step)
        if len(executed_steps) == 22:
            raise KeyboardInterrupt
        return train_step(trainer, step, batch)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(VatrTrainer, "train_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        VatrTrainer(make_vatr_config()).train(tmp_path)
    VatrTrainer(make_vatr_config()).train(tmp_path)

    assert executed_steps[22:] == [20, 21]
    assert (tmp_path / MODEL_FILE).read_bytes() == (vatr_run / MODEL_FILE).read_bytes()


@pytest.mark.slow
def test_changed_setting_prevents_resume(make_vatr_config, vatr_run):
    with pytest.raises(InkmillError, match="warm_steps"):
        VatrTrainer(make_vatr_config(warm_steps=7)).train(vatr_run)


@pytest.mark.slow
def test_restart_moves_earlier_run_to_backup(make_vatr_config, vatr_run, tmp_path):
    directory = shutil.copytree(vatr_run, tmp_path / "run")
    VatrTrainer(make_vatr_config(warm_steps=0, critic_steps=0, steps=1)).train(directory, restart=True)
    earlier_model = (vatr_run / MODEL_FILE).read_bytes()
    assert (tmp_path / "run.superseded" / MODEL_FILE).read_bytes() == earlier_model
    assert (directory / MODEL_FILE).read_bytes() != earlier_model


@pytest.mark.slow
def test_start_model_initialises_generator(make_vatr_config, vatr_run):
    generator = VatrTrainer(make_vatr_config(start=str(vatr_run))).model.generator
    assert np.array_equal(generator.embed.weight.detach(), read_arrays(vatr_run)["embed.weight"])


@pytest.mark.slow
def test_start_model_of_other_size_is_rejected(make_vatr_config, vatr_run):
    with pytest.raises(InkmillError, match="--size paper"):
        VatrTrainer(make_vatr_config(start=str(vatr_run), size="paper"))


@pytest.mark.slow
def test_model_stores_real_writers_styles(vatr_run):
    assert GeneratorMetadata.read(vatr_run).writers == [f"train-{index:04d}" for index in range(4)]


@pytest.mark.slow
def test_reconstruction_phase_reduces_pixel_loss(make_vatr_config):
    trainer = VatrTrainer(make_vatr_config(steps=0))
    batch = trainer.phases[0].sample_batch(Rng(0))
    losses = [trainer.train_step(step, batch)["pixels"].item() for step in range(4)]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.slow
def test_paper_size_run_updates_every_network(make_vatr_config, tmp_path, monkeypatch):
    """The layers are those of the paper's architecture, with fewer channels to save time."""
    narrow_channels = {
        "style_channels": (8, 8, 16, 32),
        "feed_forward": 32,
        "image_channels": (16, 16, 8, 8),
        "discriminator_channels": (8, 8, 16, 16),
        "recogniser_channels": (16,) * 7,
    }
    monkeypatch.setitem(ARCHITECTURES, "paper", ARCHITECTURES["paper"].model_copy(update=narrow_channels))
    trainer = VatrTrainer(make_vatr_config(size="paper", warm_steps=0, critic_steps=0, steps=1))
    networks = [part for part in trainer.checkpoint_components.values() if isinstance(part, torch.nn.Module)]
    initial_weights = [next(network.parameters()).clone() for network in networks]

    trainer.train(tmp_path)

    assert (tmp_path / MODEL_FILE).exists()
    assert len(networks) == 4
    for network, initial_weight in zip(networks, initial_weights, strict=True):
        assert not torch.equal(next(network.parameters()), initial_weight)


def test_slot_target_keeps_each_letter_in_its_slot():
    graphemes = list("imw.")
    face = Face(open_font_library([get_packaged_font("Delius")], graphemes).fonts[0])
    target = render_in_slots(face, WriterStyle(), compute_font_metrics(face, graphemes), "im.w")
    assert target.shape == (32, 64)
    ink_widths = [slot.any(axis=0).sum() for slot in np.hsplit(compute_foreground_mask(target), 4)]
    assert all(1 <= width <= 6 for width in ink_widths[::2])
    assert all(width >= 11 for width in ink_widths[1::2])


def test_half_of_recogniser_words_are_augmented(make_vatr_config, word_dataset):
    config = make_vatr_config(warm_steps=0)
    real_words = RealWordDataset(Dataset(word_dataset), Alphabet.from_training_data(TrainingData(config)), config)
    batch = real_words.sample_batch(300, 0, Rng())
    assert 0.4 < (batch.augmented != batch.images).any((1, 2)).mean() < 0.6


def test_character_swap_replaces_common_letters_with_rare_ones():
    """In "eet", "e" is replaced with probability 0.4 and "t" with 0.2. "z" is twice as likely a replacement as "t"."""
    vocabulary = Vocabulary(["eet"], "etz", 0.4)
    rng = Rng()
    words = [vocabulary.sample_word(3, rng) for _ in range(20_000)]
    first_counts = Counter(word[0] for word in words)
    last_counts = Counter(word[2] for word in words)
    assert first_counts["e"] == pytest.approx(12_000, rel=0.03)
    assert first_counts["z"] == pytest.approx(2 * first_counts["t"], rel=0.08)
    assert last_counts["z"] == pytest.approx(first_counts["z"] / 2, rel=0.1)
