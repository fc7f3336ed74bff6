"""Preprocessing of negative scans, polygon masks and dark ruled lines."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import INPUTS_DIRECTORY, compute_foreground_mask, make_verbatim_samples

from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH
from inkmill.generators.recognition.normalise import extract_foreground
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.shards.images import decode, encode, find_images, load_image, to_grey
from inkmill.shards.scans import normalize_scan, remove_rules

LABELS = [
    "the river runs past the old mill",
    "a",
    "minimum",
    "-",
    "كتب الرسالة إلى صديقه",
    "भारत सरकार का कार्यालय",
    "國語辭典",
]


@pytest.fixture(scope="module")
def rendered_images(tmp_path_factory):
    """Return grey images of `LABELS` in several looks."""
    return [
        to_grey(sample.image)
        for look in ("plain", "manuscript")
        for sample in make_verbatim_samples(
            tmp_path_factory.mktemp(look), LABELS * 2, fonts=["default", "unifont"], look=[look]
        )
    ]


@pytest.fixture(scope="module")
def starter():
    return Recogniser.load(STARTER_RECOGNISER_PATH)


@pytest.fixture(scope="module")
def line():
    return load_image(INPUTS_DIRECTORY / "recognition" / "read-directory" / "empty-file" / "line_1.png")


@pytest.mark.slow
def test_ordinary_images_are_unchanged(rendered_images):
    assert all(remove_rules(normalize_scan(image)) is image for image in rendered_images)


@pytest.mark.slow
def test_negative_lines_are_inverted(rendered_images):
    lines = [image for image in rendered_images if image.shape[1] > 3 * len(image)]
    assert lines
    assert all(np.array_equal(normalize_scan(~image), image) for image in lines)


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([0, 255]), st.integers(110, 220), st.booleans(), st.booleans())
def test_polygon_mask_is_filled_with_paper(line, seed, fill_value, paper_level, is_negative, is_colour):
    positive = np.pad((line * (paper_level / line.max())).astype(np.uint8), ((12, 12), (0, 0)), "maximum")
    height, width = positive.shape
    rng = np.random.default_rng(seed)
    xs = np.linspace(0, width - 1, 14)
    top_edge = np.c_[xs, rng.uniform(0, 14, 14)]
    bottom_edge = np.c_[xs, height - 1 - rng.uniform(0, 14, 14)]
    polygon_mask = cv2.fillPoly(np.zeros_like(positive), [np.r_[top_edge, bottom_edge[::-1]].astype(np.int32)], 1)
    masked = np.where(polygon_mask, ~positive if is_negative else positive, np.uint8(fill_value))
    masked = decode(encode(cv2.cvtColor(masked, cv2.COLOR_GRAY2BGR) if is_colour else masked, "jpg"))
    assert np.quantile(cv2.absdiff(to_grey(normalize_scan(masked)), positive), 0.99) < 20


def test_black_masked_crops_read_like_white_masked_crops(starter):
    directory = INPUTS_DIRECTORY / "recognition" / "black-masked-crops"
    black_texts = starter.read(map(load_image, find_images(directory / "black")))
    white_texts = starter.read(map(load_image, find_images(directory / "white")))
    assert ErrorRates(zip(white_texts, black_texts, strict=True)).cer < 3


def test_negative_line_reads_like_positive(starter, line):
    negative_text, positive_text = starter.read([~line, line])
    assert positive_text
    assert negative_text == positive_text


@pytest.mark.parametrize(("thickness", "rise"), [(1, 0), (2, 0), (2, 5), (3, -3)])
def test_dark_rule_through_baseline_is_not_ink(line, thickness, rise):
    baseline = int(np.quantile(np.nonzero(compute_foreground_mask(line))[0], 0.92))
    ruled = cv2.line(line.copy(), (0, baseline - rise // 2), (line.shape[1], baseline + rise // 2), 30, thickness)
    expected, actual = (extract_foreground(image, has_bars=None) > 128 for image in (line, ruled))
    assert (actual.any(axis=0) & ~expected.any(axis=0)).mean() < 0.1
    assert actual[expected].mean() > 0.9


def test_unbroken_headline_is_kept(line):
    headline = int(np.quantile(np.nonzero(compute_foreground_mask(line))[0], 0.15))
    image = cv2.line(line.copy(), (0, headline), (line.shape[1], headline), 30, 2)
    assert remove_rules(image) is image
