"""`inkmill make --generator splice`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support import (
    INPUTS_DIRECTORY,
    compute_file_digests,
    compute_foreground_mask,
    get_skip_counts,
    make_single_writer_dataset,
    read_manifest_json,
    read_tar_labels,
)

from inkmill.generators.glyphs import styles
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.redraw import redraw
from inkmill.generators.stream import Stream
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset

MIN_COUNT = 2
ENGLISH_OPTIONS = {"language": "en", "count": 40, "min_count": MIN_COUNT, "shard_size": 20}
BOX_OPTIONS = {"count": 6, "min_count": 0, "look": "plain", "boxes": True, "image_format": "png"}
read_writers_uncached = styles.read_writers


@pytest.fixture(scope="module", autouse=True)
def cache_writers():
    """Segment each source dataset only once, since that takes longer than splicing."""
    cache = {}

    def read_writers(dataset, *arguments):
        key = dataset.checksum, *arguments
        if key not in cache:
            cache[key] = read_writers_uncached(dataset, *arguments)
        return cache[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(styles, "read_writers", read_writers)
        yield


@pytest.fixture(scope="module")
def source_dataset(tmp_path_factory):
    return make_single_writer_dataset(tmp_path_factory.mktemp("source"), 30, font="Kalam")


@pytest.fixture(scope="module")
def english_dataset(source_dataset, tmp_path_factory):
    """Balanced English text in the letters of `source_dataset`, in two shards."""
    path = tmp_path_factory.mktemp("english") / "dataset"
    make(path, build_recipe(source_dataset, **ENGLISH_OPTIONS), workers=1)
    return path


@pytest.fixture(scope="module")
def boxed_dataset(source_dataset, tmp_path_factory):
    """The default text in the letters of `source_dataset`, with boxes."""
    path = tmp_path_factory.mktemp("boxed") / "dataset"
    make(path, build_recipe(source_dataset, **BOX_OPTIONS), workers=1)
    return path


def build_recipe(source_dataset, **options):
    return Recipe(generator="splice", styles=source_dataset, unit="line", line_length=30, height=48, **options)


def read_words(dataset_path):
    return {word for label in read_tar_labels(dataset_path) for word in label.split()}


@pytest.mark.slow
def test_spliced_lines_are_about_as_legible_as_source(source_dataset, english_dataset):
    recogniser = Recogniser.load(Path("starter"), greedy=True)

    def compute_cer(path):
        samples = list(Dataset(path))
        predictions = recogniser.read(sample.image for sample in samples)
        return ErrorRates(zip((sample.text for sample in samples), predictions, strict=True)).cer

    assert compute_cer(english_dataset) < compute_cer(source_dataset) + 6


@pytest.mark.slow
def test_worker_count_does_not_change_output(source_dataset, english_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(styles, "read_writers", read_writers_uncached)  # The segmentation must be reproducible too.
    make(tmp_path / "dataset", build_recipe(source_dataset, **ENGLISH_OPTIONS), workers=2)
    assert compute_file_digests(tmp_path / "dataset") == compute_file_digests(english_dataset)


@pytest.mark.slow
def test_language_option_gives_words_absent_from_source(source_dataset, english_dataset):
    assert len(read_words(english_dataset) - read_words(source_dataset)) > 20


@pytest.mark.slow
def test_default_text_uses_words_of_source(source_dataset, boxed_dataset):
    assert read_words(boxed_dataset) <= read_words(source_dataset)


@pytest.mark.slow
def test_every_grapheme_reaches_min_count(english_dataset):
    charset = read_manifest_json(english_dataset)["charset"]
    assert min(counts["train"] for counts in charset.values()) >= MIN_COUNT


@pytest.mark.slow
def test_manifest_counts_graphemes_that_no_writer_has(english_dataset):
    assert get_skip_counts(Dataset(english_dataset).manifest)["grapheme left out, as no writer has it"] > 0


@pytest.mark.slow
def test_manifest_inherits_source_licence(english_dataset):
    attributions = Dataset(english_dataset).manifest.credits
    assert any("Ask the archive." in attribution.licence for attribution in attributions)


@pytest.mark.slow
def test_redraw_reproduces_sample(source_dataset, boxed_dataset):
    expected = Dataset(boxed_dataset)[0]
    assert np.array_equal(redraw(boxed_dataset, expected.key, styles=source_dataset).image, expected.image)


@pytest.mark.slow
def test_stream_reproduces_sample(source_dataset, boxed_dataset):
    actual = next(iter(Stream(build_recipe(source_dataset, **BOX_OPTIONS))))
    assert np.array_equal(actual.image, Dataset(boxed_dataset)[0].image)


@pytest.mark.slow
def test_word_boxes_are_in_reading_order(boxed_dataset):
    for sample in Dataset(boxed_dataset):
        words = sample.boxes["words"]
        assert [word["text"] for word in words] == sample.text.split()
        assert all(left["box"][2] < right["box"][0] + 6 for left, right in pairwise(words))


@pytest.mark.slow
def test_word_boxes_cover_all_ink(boxed_dataset):
    for sample in Dataset(boxed_dataset):
        uncovered_mask = compute_foreground_mask(sample.image)
        for word in sample.boxes["words"]:
            left, top, right, bottom = word["box"]
            uncovered_mask[top:bottom, left:right] = False
        assert uncovered_mask.sum() < 5


@pytest.mark.slow
def test_word_gaps_from_ruled_paper_match_unruled_paper(command, tmp_path):
    input_directory = INPUTS_DIRECTORY / "splice-ruled-paper"

    def measure_median_gap(variant):
        command("import", "page", input_directory / variant, variant, "--workers", 1)
        options = "--text", input_directory / "text.txt", "--verbatim", "--look", "plain", "--boxes", "--workers", 1
        command("make", f"{variant}-spliced", "--generator", "splice", "--styles", variant, *options)
        samples = Dataset(tmp_path / f"{variant}-spliced")
        word_pairs = (pair for sample in samples for pair in pairwise(sample.boxes["words"]))
        return np.median([right["box"][0] - left["box"][2] for left, right in word_pairs])

    assert measure_median_gap("ruled") == pytest.approx(measure_median_gap("unruled"), rel=0.15)


@pytest.mark.slow
def test_text_in_other_script_error_names_graphemes(source_dataset, tmp_path):
    text_path = tmp_path / "greek.txt"
    text_path.write_text("λόγος", "utf-8")
    with pytest.raises(InkmillError, match="λ"):
        make(tmp_path / "dataset", build_recipe(source_dataset, text=text_path), workers=1)


def test_styles_option_is_required(command):
    assert "--styles" in command("make", "dataset", "--generator", "splice", fails=True)


def test_held_out_split_is_rejected(command, tmp_path):
    output = command("make", "dataset", "--generator", "splice", "--styles", tmp_path, "--test", 0.1, fails=True)
    assert "--test" in output


def test_styles_that_are_not_dataset_error_names_path(tmp_path):
    styles_directory = tmp_path / "empty-styles"
    styles_directory.mkdir()
    with pytest.raises(InkmillError, match="empty-styles"):
        make(tmp_path / "dataset", build_recipe(styles_directory), workers=1)
