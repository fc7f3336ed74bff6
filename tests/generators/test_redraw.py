"""`redraw`: one sample from its dataset's manifest and its key."""

import pytest

from inkmill.generators.font.font_set import FontSet
from inkmill.generators.make import make
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.redraw import redraw
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import encode


def read_encoded_images(directory):
    return {row.key: image_bytes for row, image_bytes in Dataset(directory).iter_encoded()}


@pytest.fixture
def text_path(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("some plain words")
    return path


@pytest.fixture
def dataset_directory(tmp_path, text_path):
    make(tmp_path / "dataset", Recipe(text=text_path, count=4, test=0.25), workers=1)
    return tmp_path / "dataset"


@pytest.mark.parametrize("generator", ["fonts", pytest.param("vatr", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_redraw_reproduces_stored_sample(tmp_path, text_path, generator):
    directory = tmp_path / "dataset"
    make(
        directory, Recipe(generator=generator, text=text_path, count=8, min_count=0, shard_size=3, test=0.25), workers=1
    )
    stored_images = read_encoded_images(directory)
    for key in "train-000000004", "test-000000001":
        assert encode(redraw(directory, key, text=text_path).image, "jpg") == stored_images[key]


def test_redraw_reproduces_font_set_sample(tmp_path, text_path):
    directory = tmp_path / "font-set"
    FontSet(FontSetRecipe(text=text_path, words=2, test_words=1)).write_dataset(directory, workers=1)
    key = "train-000000015"
    assert encode(redraw(directory, key, text=text_path).image, "jpg") == read_encoded_images(directory)[key]


@pytest.mark.parametrize("key", ["train-000000003", "validation-000000000", "train-first"])
def test_unknown_key_error_names_key(dataset_directory, text_path, key):
    with pytest.raises(InkmillError, match=key):
        redraw(dataset_directory, key, text=text_path)


def test_changed_input_error_names_file(dataset_directory, text_path):
    text_path.write_text("some plain swords")
    with pytest.raises(InkmillError, match=r"text\.txt"):
        redraw(dataset_directory, "train-000000000", text=text_path)
