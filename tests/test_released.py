"""The files that each format version wrote must keep opening. Add to tests/released, and never regenerate a file."""

import lzma
import shutil
import tarfile

import numpy as np
import pytest
import torch
from support import RELEASED_DIRECTORY

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.imitation.generator import BlendedWriter, LineRequest
from inkmill.generators.model_types import open_neural_generator, open_trainer, read_model_type
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.config import PretrainingConfig, VatrTrainingConfig
from inkmill.generators.vatr.pretrain import open_font_set, pretrain
from inkmill.pipelines.evaluation.protocol import EvaluationProtocol
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import load_image

DATASET = RELEASED_DIRECTORY / "v1" / "dataset"
GENERATOR_OPTIONS = {"fonts": [str(RELEASED_DIRECTORY / "v2" / "boxes.ttf")], "batch_size": 2, "critic_steps": 1}


def decompress_file(source, destination):
    destination.write_bytes(lzma.decompress(source.read_bytes()))
    return destination


def render_text(model_path, text):
    generator = open_neural_generator([], Recipe(generator="vatr", model=model_path, gate=False))
    ((image, _),) = generator.render_lines([LineRequest(BlendedWriter.from_name(generator.writer_names[0]), text, 0)])
    return image


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_stored_dataset_opens_undamaged(version):
    dataset = Dataset(RELEASED_DIRECTORY / version / "dataset")
    assert not dataset.find_damage()
    assert [(sample.text, len(sample.image)) for sample in dataset] == [("cab", 32), ("ⲛ̄ⲁ", 32), ("bad", 32)]


def test_stored_protocol_round_trips():
    path = RELEASED_DIRECTORY / "v1" / "protocol.json"
    protocol = EvaluationProtocol.read(path, Dataset(DATASET))
    assert protocol.model_dump_json(exclude_none=True) == path.read_text("utf-8").strip()


def test_stored_vatr_model_renders_one_slot_per_grapheme():
    assert render_text(RELEASED_DIRECTORY / "v1" / "vatr.safetensors", "ⲛ̄ⲁb").shape == (32, 48)


@pytest.mark.parametrize(("version", "model_type"), [("v2", "flow"), ("v4", "flow"), ("v4", "exemplar")])
@pytest.mark.slow
def test_stored_generator_renders_released_pixels(tmp_path, version, model_type):
    """Each large tensor repeats its first 61 values, so that the file compresses."""
    directory = RELEASED_DIRECTORY / version
    model_path = decompress_file(directory / f"{model_type}.safetensors.xz", tmp_path / "model.safetensors")
    assert read_model_type(model_path) == model_type
    expected = load_image(directory / f"{model_type}-cab.png")
    np.testing.assert_allclose(render_text(model_path, "cab").astype(int), expected, atol=2)


@pytest.mark.slow
def test_version_2_vatr_checkpoint_restores_every_component(tmp_path):
    """Each stored tensor is filled with its own constant, so that the file compresses."""
    source = RELEASED_DIRECTORY / "v2" / "slots"
    shutil.copy(source / "run.json", tmp_path)
    checkpoint_path = decompress_file(source / "checkpoint.pt.xz", tmp_path / "checkpoint.pt")
    stored_states = torch.load(checkpoint_path, weights_only=True)["parts"]

    trainer = open_trainer(VatrTrainingConfig(data=DATASET, warm_steps=1, steps=1, **GENERATOR_OPTIONS), "cpu")
    trainer.train(tmp_path)

    for name, stored_state in stored_states.items():
        restored_state = trainer.checkpoint_components[name.replace("reader", "recogniser")].state_dict()
        # Version 2 has other tensor names, so the tensors are compared in order.
        actual, expected = (list(state.get("state", state).values()) for state in (restored_state, stored_state))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_stored_recogniser_reads_its_training_words(version):
    recogniser = Recogniser.load(RELEASED_DIRECTORY / version / "recogniser")
    assert list(recogniser.read(sample.image for sample in Dataset(DATASET, "train"))) == ["cab", "ⲛ̄ⲁ"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
@pytest.mark.slow
def test_finished_recogniser_run_is_left_unchanged(tmp_path, version):
    source = RELEASED_DIRECTORY / version / "recogniser"
    directory = shutil.copytree(source, tmp_path / "run")
    config = HtrTrainingConfig(steps=300, shrink=16, batch_size=4, augment=False, lr=1e-2)

    HtrTrainer(config, [WeightedDataset(Dataset(DATASET, "train"))]).train(directory)

    actual = read_arrays(directory)
    for name, expected in read_arrays(source).items():
        if name != "spelling":  # Version 2 stores its language model among the weights, under this name.
            assert np.array_equal(actual[name], expected)


@pytest.mark.parametrize(("version", "expected_weight"), [("v2", 0.5), ("v3", 0)])
def test_stored_recogniser_keeps_its_language_model(version, expected_weight):
    recogniser = Recogniser.load(RELEASED_DIRECTORY / version / "recogniser")
    *context, expected_class_id = (recogniser.metadata.classes.index(letter) + 1 for letter in "cab")
    assert recogniser.language_model.predict_next_class(tuple(context)).argmax() == expected_class_id
    assert recogniser.language_model.weight == expected_weight


def resume_vatr_run(directory):
    config = VatrTrainingConfig(data=DATASET, warm_steps=1, steps=3, **GENERATOR_OPTIONS)
    open_trainer(config, "cpu").train(directory, restart=True)


def resume_exemplar_run(directory):
    text_path = directory.with_name("words.txt")
    text_path.write_text("cab abc bac")
    config = ExemplarTrainingConfig(text=text_path, warm_steps=3, **GENERATOR_OPTIONS)
    open_trainer(config, "cpu").train(directory, restart=True)


def resume_encoder_run(directory):
    font_set = open_font_set(FontSetRecipe(words=4, test_words=1))
    pretrain(directory, font_set, PretrainingConfig(steps=4, batch_size=4), "cpu", restart=True)


def resume_recogniser_run(directory):
    config = HtrTrainingConfig(steps=4, shrink=16, batch_size=2)
    HtrTrainer(config, [WeightedDataset(Dataset(DATASET, "train"))]).train(directory, restart=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "resume_run", "stored_step", "final_step"),
    [
        ("vatr", resume_vatr_run, 3, 5),
        ("exemplar", resume_exemplar_run, 2, 4),
        ("encoder", resume_encoder_run, 2, 4),
        ("recogniser", resume_recogniser_run, 2, 4),
    ],
)
def test_unfinished_run_resumes_from_its_stored_step(tmp_path, name, resume_run, stored_step, final_step):
    """Earlier code wrote each checkpoint, so `restart=True` also shows that an upgrade discards no run."""
    directory = tmp_path / "run"
    with tarfile.open(RELEASED_DIRECTORY / "v4" / "unfinished" / f"{name}.tar.xz") as archive:
        archive.extractall(directory)
    stored = torch.load(directory / "checkpoint.pt", weights_only=True)

    resume_run(directory)

    resumed = torch.load(directory / "checkpoint.pt", weights_only=True)
    assert (stored["step"], resumed["step"]) == (stored_step, final_step)
    assert resumed["history"][:-1] == stored["history"]
    assert read_arrays(directory)
