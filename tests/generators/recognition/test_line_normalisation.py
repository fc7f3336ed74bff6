"""`normalise_line` removes the differences between scans of one line."""

import cv2
import numpy as np
import pytest
from support import compute_foreground_mask, make_verbatim_samples

from inkmill.generators.recognition.normalise import normalise_line


@pytest.fixture(scope="module")
def line_image(tmp_path_factory):
    text = "the quick brown fox jumps over the lazy dog"
    return make_verbatim_samples(tmp_path_factory.mktemp("line"), [text], writers=1)[0].image


@pytest.fixture(scope="module")
def normalised_scan(line_image):
    """Return the normalised image of a copy of `line_image` that is enlarged, skewed and darkened."""
    enlarged = np.pad(cv2.resize(line_image, None, fx=2, fy=2), 70, mode="maximum")
    skewed = cv2.warpAffine(enlarged, np.array([[1, 0, 0], [0.04, 1, -20]]), enlarged.shape[::-1], borderValue=240)
    return normalise_line((skewed * 0.6).astype(np.uint8)).image


def test_width_is_independent_of_scan_resolution(line_image, normalised_scan):
    assert normalised_scan.shape[1] == pytest.approx(normalise_line(line_image).image.shape[1], rel=0.1)


def test_dark_paper_becomes_white(normalised_scan):
    assert np.median(normalised_scan) == 255


def test_skew_is_removed(normalised_scan):
    halves = np.array_split(normalised_scan, 2, axis=1)
    left_mean_row, right_mean_row = (np.nonzero(compute_foreground_mask(half))[0].mean() for half in halves)
    assert abs(left_mean_row - right_mean_row) < 1.5
