"""The font set: every word in every font, in an order that suits pre-training."""

import hashlib
import math

import numpy as np
import pytest

from inkmill.generators.font.font_classes import list_variants
from inkmill.generators.font.font_set import FontSet
from inkmill.generators.recipe import FontSetRecipe
from inkmill.generators.vatr.pretrain import open_font_set
from inkmill.shards import Attribution, InkmillError, read_manifest

PACKAGED_FONT_COUNT = 11
TILE_CLASS_COUNT = 4
TILE_WORD_COUNT = 7


@pytest.fixture(scope="module")
def text_path(tmp_path_factory):
    """A list of 64 words, which opens faster than a language does."""
    path = tmp_path_factory.mktemp("words") / "words.txt"
    path.write_text("\n".join(f"{first}a{last}" for first in "bcdfghlm" for last in "nprstvwy"))
    return path


@pytest.fixture(scope="module")
def font_set(text_path):
    return FontSet(FontSetRecipe(text=text_path, words=50, test_words=5))


@pytest.fixture
def small_tiles(monkeypatch):
    """Make the packaged fonts behave like thousands of fonts, which cannot all stay open."""
    monkeypatch.setattr("inkmill.generators.font.font_set.MAX_OPEN_FACES", TILE_CLASS_COUNT)
    monkeypatch.setattr("inkmill.generators.font.font_set._TILE_SHAPE", (TILE_CLASS_COUNT, TILE_WORD_COUNT))


def list_training_pairs(font_set):
    return [font_set.get_class_and_word("train", index) for index in range(font_set.count_samples("train"))]


def test_each_word_occurs_once_in_each_font(font_set):
    pairs = list_training_pairs(font_set)
    assert len(pairs) == len(set(pairs)) == PACKAGED_FONT_COUNT * 50


def test_samples_are_shuffled(font_set):
    first_words = {word for _, word in list_training_pairs(font_set)[: 2 * PACKAGED_FONT_COUNT]}
    assert len(first_words) > 10


def test_test_words_are_held_out(font_set):
    assert len(font_set.words["test"]) == 5
    assert set(font_set.words["train"]).isdisjoint(font_set.words["test"])


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("word_count", [3, 14, 20])
def test_tiles_hold_each_pair_once(text_path, word_count):
    pairs = list_training_pairs(FontSet(FontSetRecipe(text=text_path, words=word_count, test_words=1)))
    first_tile = pairs[: TILE_CLASS_COUNT * min(word_count, TILE_WORD_COUNT)]
    assert len(pairs) == len(set(pairs)) == PACKAGED_FONT_COUNT * word_count
    assert len({class_id for class_id, _ in first_tile}) == TILE_CLASS_COUNT


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("word_count", [3, 14, 20])
def test_pretraining_batches_interleave_tiles(text_path, word_count):
    samples = open_font_set(FontSetRecipe(text=text_path, words=word_count, test_words=1, height=24))
    _, class_ids = samples.load_batch("train", 0, PACKAGED_FONT_COUNT * word_count, 32)
    assert np.bincount(class_ids).tolist() == [word_count] * PACKAGED_FONT_COUNT
    assert len(set(class_ids[:12].tolist())) > TILE_CLASS_COUNT


def test_packaged_fonts_reach_sample_count_of_vatr_paper():
    font_set = FontSet(FontSetRecipe(font_count=10_400, words=10_400, test_words=20))
    assert font_set.count_samples("train") == 108_160_000
    (last_sample,) = font_set.render_samples("train", [108_159_999])
    assert last_sample.image.min() < 128


def test_variants_are_distinct():
    variants = list_variants(has_outlines=True)
    assert len(set(variants)) == len(variants) >= math.ceil(10_400 / PACKAGED_FONT_COUNT)


def test_manifest_and_log_give_base_font_count(tmp_path, text_path, caplog):
    caplog.set_level("INFO", "inkmill")
    FontSet(FontSetRecipe(text=text_path, font_count=25, words=2, test_words=1)).write_dataset(tmp_path, workers=1)
    manifest = read_manifest(tmp_path)
    assert (manifest.recipe["font_count"], manifest.recipe["base_font_count"]) == (25, PACKAGED_FONT_COUNT)
    assert manifest.samples == {"train": 50, "test": 25}
    assert "11 base fonts" in caplog.text


def test_too_many_classes_error_names_maximum(text_path):
    with pytest.raises(InkmillError, match=r"--font-count.*10,692"):
        FontSet(FontSetRecipe(text=text_path, font_count=20_000))


def test_too_few_words_error_names_count(text_path):
    with pytest.raises(InkmillError, match=r"64 .*--words"):
        FontSet(FontSetRecipe(text=text_path, words=64, test_words=1))


def test_fingerprint_keeps_format_of_stored_run_identities(font_set, monkeypatch):
    monkeypatch.setattr(font_set, "attributions", [Attribution(kind="font", name="Quill", sha256="ab", licence="OFL")])
    hashed_text = (
        "[{'text': 'words.txt', 'language': None, 'charset': None, 'fonts': ['default'], 'unifont': None, 'seed': 0,"
        " 'font_count': None, 'words': 50, 'test_words': 5, 'height': 64, 'shard_size': None},"
        " [Credit(kind='font', name='Quill', sha256='ab', licence='OFL')]]"
    )
    assert font_set.compute_fingerprint() == hashlib.sha256(hashed_text.encode()).hexdigest()


def test_streamed_font_set_gives_stored_samples(command, tmp_path, text_path):
    options = "--text", text_path, "--font-count", 14, "--words", 3, "--test-words", 1, "--workers", 1
    command("font-set", "stored", *options)
    command("font-set", "streamed", *options, "--no-store")
    stored_samples = open_font_set(tmp_path / "stored").load_samples("train", range(42))
    streamed_samples = open_font_set(tmp_path / "streamed").load_samples("train", range(42))
    assert len(stored_samples) == 42
    assert [(sample.writer, sample.text) for sample in streamed_samples] == [
        (sample.writer, sample.text) for sample in stored_samples
    ]
