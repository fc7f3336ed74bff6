"""Fixtures that the tests of the exemplar generator share."""

from pathlib import Path

import pytest
from support import make_single_writer_dataset

from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.imitation.metadata import STARTER_EXEMPLAR_PATH
from inkmill.generators.imitation.styles import Style
from inkmill.generators.recognition.recogniser import Recogniser


@pytest.fixture(scope="session")
def starter_model():
    """The packaged exemplar model. A test that modifies a model must load a copy of its own."""
    return ExemplarModel.load(STARTER_EXEMPLAR_PATH)


@pytest.fixture(scope="session")
def starter_styles(starter_model):
    """An unblended `Style` for each writer of the packaged model."""
    return [Style.from_single(exemplar_set) for exemplar_set in starter_model.styles.values()]


@pytest.fixture(scope="session")
def read_texts():
    """A function that returns the starter recogniser's transcription of each of some images."""
    recogniser = Recogniser.load(Path("starter"), greedy=True)
    return lambda images: list(recogniser.read(images))


@pytest.fixture(scope="session")
def lowercase_dataset(tmp_path_factory):
    """The path of a dataset with one writer, whose lines have no digits and no capitals."""
    directory = tmp_path_factory.mktemp("lowercase")
    text_path = directory / "text.txt"
    text_path.write_text("the quick brown fox jumps over the lazy dog")
    return make_single_writer_dataset(directory, 12, font="Satisfy", text=text_path)
