"""The torch data loader."""

from collections import Counter

import numpy as np
import pytest
import torch
from support import make_verbatim_samples

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.loader import Loader

HEIGHT = 24
HEBREW_LABEL = "שלום (12)"


@pytest.fixture(scope="module")
def words_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("words")
    make(directory, Recipe(count=701, height=HEIGHT, shard_size=300, min_count=0), workers=1)
    return directory


@pytest.fixture(scope="module")
def hebrew_directory(tmp_path_factory):
    """A colour dataset of three right-to-left samples."""
    directory = tmp_path_factory.mktemp("hebrew")
    make_verbatim_samples(directory, [HEBREW_LABEL] * 3, fonts=["unifont"], colour=True)
    return directory / "written"


def list_keys(batches):
    return [key for batch in batches for key in batch.keys]


def make_rank_loader(directory, rank, **options):
    return Loader(directory, batch_size=2, height=HEIGHT, rank=rank, ranks=3, **options)


@pytest.mark.slow
def test_ranks_partition_an_epoch(words_directory):
    keys = [key for rank in range(3) for key in list_keys(make_rank_loader(words_directory, rank))]
    assert sorted(keys) == [row.key for row in Dataset(words_directory).iter_rows()]


@pytest.mark.parametrize("rank", range(3))
def test_every_rank_gets_the_same_batch_count(words_directory, rank):
    loader = make_rank_loader(words_directory, rank)
    assert len(loader) == sum(1 for _ in loader) == 117


@pytest.mark.slow
def test_worker_count_does_not_change_the_sample_order(words_directory):
    expected_keys = list_keys(make_rank_loader(words_directory, 1))
    assert list_keys(make_rank_loader(words_directory, 1, workers=2)) == expected_keys


def test_rank_comes_from_the_environment_before_a_process_group_exists(words_directory, monkeypatch):
    expected_keys = list_keys(Loader(words_directory, height=HEIGHT, rank=1, ranks=2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list_keys(Loader(words_directory, height=HEIGHT)) == expected_keys


def test_batch_has_the_stored_images_and_labels(words_directory):
    loader = Loader(words_directory, batch_size=16, height=HEIGHT)
    samples = {sample.key: sample for sample in Dataset(words_directory)}
    for image, width, label, length, text, key in zip(*next(iter(loader)), strict=True):
        assert np.array_equal(image[0, :, :width], samples[key].image)
        assert (image[..., width:] == 255).all()
        assert loader.decode(label) == text == samples[key].text
        assert length == len(text)


def test_padding_is_under_a_tenth_of_the_width(words_directory):
    batches = list(Loader(words_directory, batch_size=16, height=HEIGHT))
    padded_width = sum(batch.images[:, 0, 0].numel() for batch in batches)
    assert sum(batch.widths.sum() for batch in batches) > 0.9 * padded_width


def test_second_iteration_is_the_next_epoch(words_directory):
    loader = Loader(words_directory, height=HEIGHT)
    first_keys = list_keys(loader)
    second_keys = list_keys(loader)
    assert second_keys != first_keys
    assert second_keys == list_keys(Loader(words_directory, height=HEIGHT, epoch=1))


def test_datasets_of_different_height_and_colour_are_mixed_by_weight(words_directory, hebrew_directory):
    batches = list(Loader({words_directory: 3, hebrew_directory: 1}, height=16, colour=True))
    assert Counter(text for batch in batches for text in batch.texts)[HEBREW_LABEL] == 704 / 4
    assert {batch.images.shape[1:3] for batch in batches} == {(3, 16)}


def test_rtl_label_is_encoded_in_visual_order_and_decoded_in_logical_order(hebrew_directory):
    loader = Loader(hebrew_directory)
    (batch,) = loader
    assert "".join(loader.charset[class_id - 1] for class_id in batch.labels[0]) == "(12) םולש"
    assert loader.decode(batch.labels[0]) == HEBREW_LABEL


def test_incomplete_charset_error_names_a_missing_grapheme(hebrew_directory):
    with pytest.raises(InkmillError, match="ש"):
        Loader(hebrew_directory, charset="לום (12)")


@pytest.mark.parametrize("name", ["batch_size", "height"])
def test_non_positive_size_error_names_the_parameter(words_directory, name):
    with pytest.raises(ValueError, match=name):
        Loader(words_directory, **{name: 0})


@pytest.mark.parametrize("transform", [lambda image: image / 255, lambda image: image[None]], ids=["range", "shape"])
def test_transform_with_invalid_output_raises_error(words_directory, transform):
    with pytest.raises(InkmillError, match="transform"):
        next(iter(Loader(words_directory, transform=transform)))


def test_transform_output_above_255_is_clipped(words_directory):
    batch = next(iter(Loader(words_directory, height=HEIGHT, transform=lambda image: image + 200.0)))
    assert batch.images.min() >= 200


@pytest.mark.parametrize("height", [8, 16, 24])
def test_narrow_lines_are_widened_for_ctc(words_directory, height):
    batch = next(iter(Loader(words_directory, height=height, transform=lambda image: image[:, ::3])))
    log_probs = torch.zeros(batch.images.shape[-1] // 4, len(batch.texts), 1 + batch.labels.max())
    assert torch.nn.functional.ctc_loss(log_probs, batch.labels, batch.widths // 4, batch.lengths).isfinite()
