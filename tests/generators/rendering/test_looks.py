"""Looks and backgrounds neither hide the text nor add anything that could be mistaken for it."""

from itertools import pairwise
from typing import get_args

import cv2
import numpy as np
import pytest
from support import INPUTS_DIRECTORY, compute_foreground_mask, make_verbatim_samples

from inkmill.generators.options import LookName
from inkmill.generators.rendering.page import PageRenderer
from inkmill.shards import Rng
from inkmill.shards.images import load_image, save_image, to_grey


def make_stroke_image():
    """Return a white line image with a black vertical stroke every 30 pixels."""
    image = np.full((64, 400), 255, np.uint8)
    for index, left in enumerate(range(20, 380, 30)):
        bottom = 40 if index % 2 else 50
        image[14:bottom, left : left + 5] = 0
    return image


@pytest.fixture
def dark_background_line(tmp_path):
    """A line without text, on a dark brown background that has a black stroke and is narrower than the line."""
    page = np.full((90, 120, 3), (30, 60, 90), np.uint8)
    page[40:44] = 0
    save_image(tmp_path / "papers" / "page.png", page)
    renderer = PageRenderer(["modern"], colour=True, backgrounds=tmp_path / "papers")
    return renderer.apply_style(np.full((64, 900), 255, np.uint8), renderer.sample_style(Rng()), Rng())


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("look", get_args(LookName))
@pytest.mark.slow
def test_each_stroke_stays_darker_than_surrounding_paper(look, colour):
    text_image = make_stroke_image()
    renderer = PageRenderer([look], colour)
    images = np.array(
        [
            to_grey(renderer.apply_style(text_image, renderer.sample_style(Rng(seed)), Rng(seed, 1)))
            for seed in range(40)
        ]
    )
    stroke_mask = text_image == 0
    paper_mask = cv2.erode(text_image, np.ones((5, 5))) == 255
    for left, right in pairwise(range(5, 366, 30)):  # Each window holds one stroke.
        windows = images[:, 12:52, left:right]
        stroke_levels = np.median(windows[:, stroke_mask[12:52, left:right]], axis=1)
        paper_pixels = windows[:, paper_mask[12:52, left:right]]
        assert (stroke_levels < 0.8 * np.median(paper_pixels, axis=1)).all()
        assert (stroke_levels < np.percentile(paper_pixels, 3, axis=1)).all()


def test_dark_background_is_brightened_and_its_writing_erased(dark_background_line):
    assert dark_background_line.shape == (64, 900, 3)
    assert to_grey(dark_background_line).min() > 120


def test_brightened_background_keeps_its_hue(dark_background_line):
    blue, _, red = dark_background_line.mean(axis=(0, 1))
    assert red > blue + 30


@pytest.mark.slow
def test_written_page_as_background_leaves_no_trace_of_writing(tmp_path):
    page_path = INPUTS_DIRECTORY / "page-gap-unclear" / "p.png"
    assert compute_foreground_mask(load_image(page_path)).any()
    lines = ["." + "," * 200] * 20  # Their ink takes only a few rows.
    for sample in make_verbatim_samples(tmp_path, lines, backgrounds=page_path, image_format="png"):
        ink_mask = compute_foreground_mask(sample.image).astype(np.uint8)
        is_text_row = cv2.dilate(ink_mask, np.ones((9, 1), np.uint8)).any(axis=1)
        assert np.ptp(cv2.blur(sample.image, (3, 3))[~is_text_row]) < 25
