"""`Stream`: a recipe as an endless torch dataset."""

import pickle
from itertools import islice

import numpy as np
import pytest
from support import get_packaged_font
from torch.utils.data import DataLoader

from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.page import PageRenderer
from inkmill.generators.stream import Stream
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import encode

BLOCK_SIZE = 8
SAMPLE_COUNT = 60
MIN_COUNT = 5


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A stream renders a whole block before it yields its first sample."""
    monkeypatch.setattr("inkmill.generators.stream.STREAM_BLOCK_SIZE", BLOCK_SIZE)


@pytest.fixture(scope="module")
def text_path(tmp_path_factory):
    """A corpus in which `z` is rare."""
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text("a bad cab had a head ache each dab " * 200 + "adz")
    return path


@pytest.fixture(scope="module")
def font_options():
    return {"fonts": [get_packaged_font("Delius")], "height": 24}


@pytest.fixture(scope="module")
def recipe(text_path, font_options):
    return Recipe(text=text_path, count=SAMPLE_COUNT, min_count=MIN_COUNT, shard_size=25, **font_options)


def take_encoded(samples, count):
    """Return the key and the JPEG bytes of the first `count` of `samples`."""
    return [(sample.key, encode(sample.image, "jpg")) for sample in islice(samples, count)]


def test_stream_begins_with_training_split(tmp_path, recipe):
    make(tmp_path, recipe, workers=1)
    stored_samples = [(row.key, image_bytes) for row, image_bytes in Dataset(tmp_path).iter_encoded()]
    assert take_encoded(Stream(recipe), SAMPLE_COUNT) == stored_samples


def test_stream_continues_with_new_labels(recipe):
    labels = [sample.text for sample in islice(Stream(recipe), 2 * SAMPLE_COUNT)]
    label_pairs = zip(labels[:SAMPLE_COUNT], labels[SAMPLE_COUNT:], strict=True)
    assert sum(first != second for first, second in label_pairs) > SAMPLE_COUNT // 2


def test_stream_repeats_top_ups_after_count(recipe):
    later_samples = islice(Stream(recipe, start=SAMPLE_COUNT), SAMPLE_COUNT)
    assert sum(sample.text.count("z") for sample in later_samples) >= MIN_COUNT - 1


def test_start_skips_samples(recipe):
    assert take_encoded(Stream(recipe, start=11), 9) == take_encoded(Stream(recipe), 20)[11:]


def test_stream_resumes_within_later_epoch(recipe):
    stream = Stream(recipe)
    take_encoded(stream, 1)
    second_epoch = take_encoded(stream, 8)
    assert take_encoded(Stream(recipe, epoch=1, start=3), 5) == second_epoch[3:]


@pytest.mark.parametrize("argument", ["start", "epoch"])
def test_negative_start_or_epoch_is_rejected(recipe, argument):
    with pytest.raises(ValueError, match=f"{argument}.*-1"):
        Stream(recipe, **{argument: -1})


@pytest.mark.parametrize(
    ("options", "has_space"),
    [
        ({}, False),
        ({"unit": "line"}, True),
        ({"unit": "line", "spaces": False}, False),
        ({"pattern": r"\d \d"}, True),
        ({"pattern": r"\d"}, False),
    ],
)
def test_charset_covers_labels(text_path, font_options, options, has_space):
    text = [] if "pattern" in options else [text_path]
    stream = Stream(Recipe(text=text, count=SAMPLE_COUNT, **font_options, **options))
    label_graphemes = set("".join(sample.text for sample in islice(stream, 2 * BLOCK_SIZE)))
    assert label_graphemes <= set(stream.charset)
    assert (" " in label_graphemes) == has_space
    assert (" " in stream.charset) == has_space


def test_ranks_and_loader_workers_partition_stream(recipe):
    samples = []
    for rank in range(2):
        loader = DataLoader(Stream(recipe, rank=rank, ranks=2), None, num_workers=2, multiprocessing_context="fork")
        samples += take_encoded(loader, 2 * BLOCK_SIZE)
    assert sorted(samples) == take_encoded(Stream(recipe), 4 * BLOCK_SIZE)


@pytest.mark.parametrize(
    "loader_options",
    [
        pytest.param({}, id="no workers"),
        pytest.param({"num_workers": 2, "multiprocessing_context": "fork"}, id="fork"),
        pytest.param(
            {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
            id="persistent spawn",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_each_epoch_has_new_samples(recipe, loader_options):
    stream = Stream(recipe)
    loader = DataLoader(stream, None, **loader_options)
    # The last epoch runs in this process, so it also shows that the workers' epochs were counted in shared memory.
    epochs = [take_encoded(samples, 8) for samples in (loader, loader, stream)]
    assert len({key for epoch in epochs for key, _ in epoch}) == 24
    assert len({image_bytes for epoch in epochs for _, image_bytes in epoch}) == 24


def test_blank_samples_raise_error_with_generator_hint(recipe, monkeypatch):
    monkeypatch.setattr(PageRenderer, "apply_style", lambda self, image, *_: np.full_like(image, 230))
    with pytest.raises(InkmillError) as error_info:
        next(iter(Stream(recipe)))
    assert recipe.generator_spec.skip_hint in str(error_info.value)


@pytest.mark.parametrize("generator", ["fonts", pytest.param("exemplar", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_used_stream_pickles_without_its_fonts_or_network(text_path, generator):
    stream = Stream(Recipe(generator=generator, text=text_path, count=20, height=24))
    take_encoded(stream, 1)
    pickled_stream = pickle.dumps(stream)
    assert len(pickled_stream) < 3_000_000
    assert take_encoded(pickle.loads(pickled_stream), 3) == take_encoded(stream, 3)
