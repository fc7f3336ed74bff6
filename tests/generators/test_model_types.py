"""Selecting code by model type: from a model file's header, and from the options of `inkmill train`."""

import json

import pytest
from pydantic import ValidationError
from safetensors import safe_open
from support import RELEASED_DIRECTORY

from inkmill.generators.document import write_page
from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.model_types import (
    build_training_config,
    open_neural_generator,
    open_trainer,
    select_model_type,
)
from inkmill.generators.recipe import Recipe
from inkmill.generators.vatr import letter
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.shards import InkmillError
from inkmill.shards.errors import UsageError

VATR_MODEL = RELEASED_DIRECTORY / "v1" / "vatr.safetensors"


def test_new_header_declares_model_type(tmp_path):
    metadata, arrays = GeneratorMetadata.load(VATR_MODEL)
    (tmp_path / "model.safetensors").write_bytes(metadata.serialize(arrays))
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["inkmill"])
    assert header["model"]["model_type"] == "vatr"
    assert header["format_version"] >= 5


def test_exemplar_generator_rejects_other_model_type():
    with pytest.raises(UsageError, match=r"vatr\.safetensors"):
        open_neural_generator([], Recipe(generator="exemplar", model=VATR_MODEL))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "exemplar"),
        ({"size": "compact"}, "exemplar"),
        ({"start": "starter"}, "exemplar"),
        ({"model_type": "vatr"}, "vatr"),
        ({"slots": True}, "vatr"),
        ({"size": "paper"}, "vatr"),
        ({"start": str(VATR_MODEL)}, "vatr"),
    ],
)
def test_options_select_model_type(options, expected):
    assert select_model_type(options) == expected


@pytest.mark.parametrize("options", [{"model_type": "exemplar", "slots": True}, {"model_type": "flow"}])
def test_invalid_model_type_is_usage_error(options):
    with pytest.raises(UsageError, match="--model-type"):
        select_model_type(options)


@pytest.mark.parametrize(
    "config",
    [ExemplarTrainingConfig(start=str(VATR_MODEL)), VatrTrainingConfig(start="starter")],
    ids=["exemplar", "vatr"],
)
def test_start_model_of_other_type_is_rejected(config):
    with pytest.raises(InkmillError, match=r"vatr.*exemplar|exemplar.*vatr"):
        open_trainer(config)


@pytest.mark.parametrize(("model_type", "expected"), [("exemplar", 1500), ("vatr", 500)])
def test_default_critic_steps_depends_on_model_type(model_type, expected):
    assert build_training_config({"model_type": model_type}).critic_steps == expected


def test_option_of_other_model_type_is_dropped_with_warning(caplog):
    config = build_training_config({"steps": 7, "crop": False, "size": "compact", "warm_steps": 9})
    assert config == ExemplarTrainingConfig(warm_steps=9)
    assert [message.split()[0] for message in caplog.messages] == ["--no-crop", "--steps"]


@pytest.mark.parametrize("name", ["hand_steps", "real_share"])
def test_flow_training_option_is_rejected(name):
    with pytest.raises(ValidationError, match=name):
        build_training_config({name: 1})


def test_write_page_is_importable_from_vatr_letter():
    assert letter.write_page is write_page
