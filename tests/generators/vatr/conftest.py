"""A small dataset, and a briefly trained VATr++ model, for the tests in this directory."""

import pytest
from support import get_packaged_font

from inkmill.generators.make import make
from inkmill.generators.model_types import open_trainer
from inkmill.generators.recipe import Recipe
from inkmill.generators.vatr.config import VatrTrainingConfig


@pytest.fixture(scope="session")
def word_dataset(tmp_path_factory):
    """Return the path of a dataset of 60 words by four writers. Its text is in text.txt beside it."""
    directory = tmp_path_factory.mktemp("vatr")
    (directory / "text.txt").write_text("a bad cab had a head ache each dab")
    make(directory / "words", Recipe(text=directory / "text.txt", count=60, writers=4), workers=1)
    return directory / "words"


@pytest.fixture(scope="session")
def make_vatr_config(word_dataset):
    """Return a function that builds the config of a run of 22 steps on `word_dataset`, with the given overrides."""

    def make_config(**overrides):
        defaults = {
            "data": word_dataset,
            "fonts": [get_packaged_font("Delius")],
            "batch_size": 2,
            "style_images": 1,
            "warm_steps": 6,
            "critic_steps": 13,
            "steps": 3,
        }
        return VatrTrainingConfig(**defaults | overrides)

    return make_config


@pytest.fixture(scope="session")
def vatr_run(make_vatr_config, tmp_path_factory):
    """Return the directory of a finished run with the default config of `make_vatr_config`."""
    directory = tmp_path_factory.mktemp("vatr") / "run"
    open_trainer(make_vatr_config()).train(directory)
    return directory
