"""Inference with the packaged exemplar model: its header, its autoencoder, its styles and its exemplar sets."""

import string
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz import fuzz
from support import compute_correlation, compute_foreground_mask

from inkmill.generators.exemplar.config import EXEMPLAR_LINE_HEIGHT, EXEMPLAR_MIDLINE_ROW
from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.exemplar.patches import compute_pen_features, pad_letter
from inkmill.generators.exemplar.punctuation import separate_punctuation
from inkmill.generators.exemplar.store import CODE_QUANTISATION_SCALE, pack_exemplar_sets, unpack_exemplar_sets
from inkmill.generators.glyphs.letters import Edge, Letter
from inkmill.generators.imitation.gate import render_legible_lines
from inkmill.generators.imitation.metadata import STARTER_EXEMPLAR_PATH, GeneratorMetadata
from inkmill.generators.imitation.styles import Crop, Prompt, Style
from inkmill.shards import Rng
from inkmill.shards.dataset import Dataset

PANGRAM = "the quick brown fox jumps over the lazy dog"


@pytest.fixture(scope="module")
def starter_metadata():
    return GeneratorMetadata.read(STARTER_EXEMPLAR_PATH)


@pytest.fixture(scope="module")
def wide_letter():
    """A padded "m" whose upstrokes are 1 pixel wide."""
    ink = np.zeros((22, 56), np.uint8)
    for left in 2, 19, 36:
        cv2.line(ink, (left, 18), (left + 13, 2), 200, 1, cv2.LINE_AA)
        cv2.line(ink, (left + 14, 2), (left + 16, 18), 255, 2, cv2.LINE_AA)
    return pad_letter(Letter("m", ink, 0, -10, Edge(0, None, 0), Edge(56, None, 0)))


@pytest.fixture(scope="module", params=["labelled", "unlabelled"])
def unseen_writer(request, starter_model, lowercase_dataset):
    """The exemplar set that the model extracts from `lowercase_dataset`, with its labels or without them."""
    is_labelled = request.param == "labelled"
    crops = [Crop(sample.image, sample.text if is_labelled else None) for sample in Dataset(lowercase_dataset)]
    return starter_model.encode_style(crops)


def list_adjacent_codes(exemplar_set):
    pairs = (pair for run in exemplar_set.splice_writer.lines for pair in pairwise(run))
    return {(left.code.tobytes(), right.code.tobytes()) for left, right in pairs}


def test_starter_file_is_under_20_mb():
    assert STARTER_EXEMPLAR_PATH.stat().st_size <= 20_000_000


def test_starter_covers_ascii_and_western_european_letters(starter_metadata):
    expected = set(string.printable[:94] + "äöüßéèêçñåøæœÄÖÜÉÑÅØ")
    assert expected <= set(starter_metadata.charset) - set(starter_metadata.illegible)


def test_starter_excludes_dhsd_test_writers(starter_metadata):
    assert sorted(map(int, starter_metadata.writers)) == list(range(1, 31))
    assert set(starter_metadata.hands).isdisjoint(map(str, range(31, 38)))


def test_starter_attributes_its_training_data(starter_metadata):
    licences = " ".join(attribution.licence for attribution in starter_metadata.credits)
    for source in "Riaz", "Poilus", "LECTAUREP", "TIME US", "iForal", "Stanford":
        assert source in licences


def test_line_width_depends_on_letter_widths(starter_model, starter_styles):
    narrow, wide = starter_model.render_lines([Prompt(starter_styles[0], text, 0) for text in ("illicit", "mammoth")])
    assert wide.shape[1] > 1.3 * narrow.shape[1]


def test_baseline_is_constant_along_long_line(starter_model, starter_styles):
    (line,) = starter_model.render_lines([Prompt(starter_styles[0], "none " * 40, 0)])
    mean_rows = [np.nonzero(compute_foreground_mask(part))[0].mean() for part in np.array_split(line, 10, axis=1)]
    assert len(line) == EXEMPLAR_LINE_HEIGHT
    assert mean_rows == pytest.approx([EXEMPLAR_MIDLINE_ROW] * 10, abs=3)


def test_reconstruction_preserves_thin_strokes_of_wide_letter(starter_model, wide_letter):
    (reconstruction,) = starter_model.reconstruct_letters([wide_letter])
    assert reconstruction.image.shape == wide_letter.image.shape
    assert (reconstruction.image[wide_letter.image > 150] > 50).mean() > 0.9
    assert np.corrcoef(reconstruction.image.ravel(), wide_letter.image.ravel())[0, 1] > 0.85


def test_reconstruction_removes_faint_ruled_line(starter_model, wide_letter):
    rule_row = 22
    ruled_letter = wide_letter._replace(image=cv2.line(wide_letter.image.copy(), (0, rule_row), (99, rule_row), 80))
    (code,) = CODE_QUANTISATION_SCALE * starter_model.encode([ruled_letter])
    pen = compute_pen_features([wide_letter.image])
    (reconstruction,) = starter_model.decode([ruled_letter._replace(code=code)], [pen])
    assert reconstruction.image[rule_row].mean() < 0.4 * ruled_letter.image[rule_row].mean()


@pytest.mark.slow
def test_pen_features_control_stroke_width(starter_model, starter_styles):
    exemplar_set = starter_styles[0].first
    styles = [Style.from_single(replace(exemplar_set, pen=np.array([width, 0.0]))) for width in (-1, 1)]
    thin, thick = starter_model.render_lines([Prompt(style, PANGRAM, 0) for style in styles])
    assert compute_foreground_mask(thick).sum() > 1.1 * compute_foreground_mask(thin).sum()


def test_seed_determines_line(starter_model, starter_styles):
    first, repeated, other = starter_model.render_lines(
        [Prompt(starter_styles[0], "banana", seed) for seed in (1, 1, 2)]
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_zero_variation_ignores_seed(starter_model, starter_styles):
    prompts = [Prompt(starter_styles[0], "banana", seed, variation=0) for seed in (1, 2)]
    assert np.array_equal(*starter_model.render_lines(prompts))


@pytest.mark.slow
def test_line_is_independent_of_batch_and_cache(starter_model, starter_styles):
    (expected,) = starter_model.render_lines([Prompt(starter_styles[0], "banana", 1)])
    fresh_model = ExemplarModel.load(STARTER_EXEMPLAR_PATH)
    first_style, second_style, *_ = map(Style.from_single, fresh_model.styles.values())
    _, actual = fresh_model.render_lines([Prompt(second_style, PANGRAM, 5), Prompt(first_style, "banana", 1)])
    assert np.array_equal(actual, expected)


@pytest.mark.slow
def test_encoded_style_has_only_letters_of_its_samples(unseen_writer):
    assert len(set(unseen_writer.units) & set(PANGRAM)) >= 18
    assert set(unseen_writer.units).isdisjoint(string.digits)


@pytest.mark.slow
def test_encoded_style_resembles_its_samples(starter_model, starter_styles, lowercase_dataset, unseen_writer):
    sample = Dataset(lowercase_dataset)[0]
    styles = [Style.from_single(unseen_writer), *starter_styles[:3]]
    images = starter_model.render_lines([Prompt(style, sample.text, 0, variation=0) for style in styles])
    correlations = [compute_correlation(image, sample.image) for image in images]
    assert np.argmax(correlations) == 0


@pytest.mark.slow
def test_missing_letters_come_from_fallback_sets(starter_model, read_texts, unseen_writer):
    text = "over 738 Dogs"
    ((image, _),) = render_legible_lines(starter_model, [Prompt(Style.from_single(unseen_writer), text, 0)])
    assert fuzz.ratio(read_texts([image])[0], text) > 80


def test_blended_line_width_is_between_those_of_its_writers(starter_model, starter_styles):
    def measure_width(style):
        (image,) = starter_model.render_lines([Prompt(style, PANGRAM, 0)])
        return image.shape[1]

    narrow, *_, wide = sorted(starter_styles[:4], key=measure_width)
    assert measure_width(narrow) < measure_width(Style(narrow.first, wide.first, 0.5)) < measure_width(wide)


def test_unreadable_style_contributes_only_its_slant(starter_model, read_texts):
    strokes = np.full((64, 400), 255, np.uint8)
    for left in range(20, 360, 25):
        cv2.line(strokes, (left, 50), (left + 18, 14), 0, 2)
    exemplar_set = starter_model.encode_style([Crop(strokes, "ⲁⲩⲱ")])
    assert exemplar_set.slant == pytest.approx(0.5, abs=0.11)
    assert len(exemplar_set.units) == 0
    images = starter_model.render_lines([Prompt(Style.from_single(exemplar_set), PANGRAM, 0)])
    assert fuzz.ratio(read_texts(images)[0], PANGRAM) > 60


@settings(max_examples=20)
@given(fraction=st.floats(0, 1), writer_index=st.integers(0, 29))
def test_subsampling_keeps_every_unit_and_requested_fraction(starter_styles, fraction, writer_index):
    exemplar_set = starter_styles[writer_index].first
    subset = exemplar_set.subsample_exemplars(fraction, Rng())
    assert set(subset.units) == set(exemplar_set.units)
    assert len(subset.units) >= fraction * len(exemplar_set.units)


@settings(max_examples=20)
@given(fraction=st.floats(0, 1), writer_index=st.integers(0, 29))
@pytest.mark.slow
def test_subsampling_creates_no_new_adjacent_pairs(starter_styles, fraction, writer_index):
    exemplar_set = starter_styles[writer_index].first
    subset = exemplar_set.subsample_exemplars(fraction, Rng())
    assert list_adjacent_codes(subset) <= list_adjacent_codes(exemplar_set)


def test_exemplar_sets_round_trip_through_arrays(starter_model):
    expected_sets = starter_model.exemplar_sets[:3]
    arrays = pack_exemplar_sets(expected_sets, starter_model.units)
    actual_sets = unpack_exemplar_sets(arrays, [expected.name for expected in expected_sets], starter_model.units)
    for actual, expected in zip(actual_sets, expected_sets, strict=True):
        for field in "name", "slant", "pen", "spacing", "is_font", "units", "table", "codes":
            assert np.array_equal(getattr(actual, field), getattr(expected, field)), field


@given(st.lists(st.tuples(st.sampled_from("a."), st.integers(-2, 8)), min_size=2, max_size=8))
def test_separate_punctuation_widens_only_adjacent_gaps(units_and_gaps):
    units, gaps = zip(*units_and_gaps, strict=True)
    patches = [(int(x), 0, np.full((4, 4), 255, np.uint8)) for x in np.cumsum(np.add(gaps, 4))]
    actual = np.diff([x for x, _, _ in separate_punctuation(patches, units)]) - 4
    expected = [max(gap, 2) if "." in units[index : index + 2] else gap for index, gap in enumerate(gaps[1:])]
    assert actual.tolist() == expected
