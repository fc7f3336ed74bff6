"""Blank samples are detected, and are never written."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import get_skip_counts

from inkmill.shards import InkmillError, Sample, SkippedItem
from inkmill.shards.building.blank import is_blank
from inkmill.shards.building.build import DatasetPlan, build_dataset
from inkmill.shards.building.screening import BLANK_REASON, ILLEGIBLE_REASON
from inkmill.shards.dataset import Dataset
from inkmill.shards.tracking.regions import format_region

LABEL = "the quick brown fox"
WIDTH = 520
HEIGHT = 64
PAPER_LEVEL = 215


def make_paper(seed=0, noise=3, shading=0, stain=0, rule=0):
    """Return float pixels. `shading`, `stain` and `rule` are the depths of those effects, in grey levels."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    paper = PAPER_LEVEL - shading * x / WIDTH + rng.normal(0, noise, x.shape)
    for _ in range(2):
        distance = np.hypot(x - rng.uniform(0, WIDTH), y - rng.uniform(0, HEIGHT))
        paper -= stain * np.exp(-((distance / rng.uniform(20, 60)) ** 2))
    rules = np.zeros(x.shape, np.uint8)
    cv2.line(rules, (0, 46), (WIDTH, int(rng.integers(40, 52))), 255, 2, cv2.LINE_AA)
    cv2.line(rules, (40, 0), (40, HEIGHT), 255, 2)
    return paper * (1 - rule / PAPER_LEVEL * rules / 255)


def add_writing(paper, contrast, text=LABEL):
    coverage = cv2.putText(np.zeros(paper.shape, np.uint8), text, (50, 42), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 255)
    return paper - contrast * (coverage / 255)


def quantize(pixels, mask_fill=None):
    """Return 8-bit pixels, with `mask_fill` outside a jagged polygon."""
    image = np.clip(pixels, 0, 255).astype(np.uint8)
    if mask_fill is None:
        return image
    top_edge = [(x, 10 * (x // 8 % 2)) for x in range(0, WIDTH, 8)]
    polygon = np.array(top_edge + [(x, HEIGHT - 2 - y) for x, y in reversed(top_edge)], np.int32)
    return np.where(cv2.fillPoly(np.zeros_like(image), [polygon], 1), image, np.uint8(mask_fill))


def make_sample(index, has_ink, region=""):
    pixels = add_writing(make_paper(index), 150 if has_ink else 0)
    return Sample(f"line-{index}", LABEL, "writer", quantize(pixels), "page", is_real=True, region=region)


def build_items(directory, items):
    plan = DatasetPlan(
        "import", {}, {"train": [range(1)]}, lambda split, part: items, "png", skip_hint="Check the scale."
    )
    return build_dataset(directory, plan, worker_count=1)


PAPERS = st.builds(
    make_paper,
    seed=st.integers(0, 1000),
    noise=st.integers(0, 15),
    shading=st.integers(0, 70),
    stain=st.integers(0, 40),
    rule=st.integers(0, 180),
)
MASK_FILLS = st.sampled_from([None, 0, PAPER_LEVEL, 255])


# These cases are fixed because the detector is a heuristic: a dark stain on noisy paper occasionally counts as ink.
@pytest.mark.parametrize("mask_fill", [None, 0, PAPER_LEVEL, 255])
@pytest.mark.parametrize(
    "effects",
    [
        {"noise": 0},
        {"noise": 15},
        {"shading": 70},
        {"stain": 40},
        {"rule": 180},
        {"noise": 6, "shading": 40, "stain": 15, "rule": 100},
    ],
    ids=str,
)
@pytest.mark.slow
def test_noisy_stained_shaded_ruled_or_masked_paper_is_blank(effects, mask_fill):
    paper = make_paper(**effects)
    if mask_fill == PAPER_LEVEL:
        mask_fill = np.percentile(paper, 60)  # This mask has the colour of the shaded paper.
    image = quantize(paper, mask_fill)
    assert is_blank(image, LABEL)
    assert is_blank(image)


@given(PAPERS, MASK_FILLS, st.booleans(), st.sampled_from([LABEL, ""]))
@pytest.mark.slow
def test_writing_on_any_paper_and_its_negative_are_not_blank(paper, mask_fill, is_negative, text):
    image = quantize(add_writing(paper, 110), mask_fill)
    assert not is_blank(~image if is_negative else image, text)


@pytest.mark.parametrize("mask_fill", [None, 0, 255])
def test_faint_pencil_is_not_blank(mask_fill):
    assert not is_blank(quantize(add_writing(make_paper(), 22), mask_fill), LABEL)


def test_vertical_line_is_not_blank():
    assert not is_blank(quantize(add_writing(make_paper(), 110)).T, LABEL)


def test_full_stop_is_enough_ink_only_for_a_one_character_label():
    image = quantize(add_writing(make_paper(), 150, "."))
    assert not is_blank(image, ".")
    assert is_blank(image, LABEL)


def test_paper_with_a_one_character_label_is_blank():
    assert is_blank(quantize(make_paper()), ".")


@pytest.mark.parametrize("size", [(1, 1), (4, 5), (32, 32)])
def test_mark_that_fills_its_image_is_not_blank(size):
    assert not is_blank(np.full(size, 70, np.uint8), ".")


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from(["", ".", "a", LABEL]))
def test_white_image_of_any_size_is_blank(height, width, text):
    assert is_blank(np.full((height, width, 3), 255, np.uint8), text)


def test_build_skips_and_counts_blank_samples(tmp_path):
    manifest = build_items(tmp_path, [make_sample(index, has_ink=index != 1) for index in range(3)])
    assert [row.key for row in Dataset(tmp_path).iter_rows()] == ["line-0", "line-2"]
    assert get_skip_counts(manifest) == {BLANK_REASON: 1}


def test_build_fails_with_the_hint_if_many_samples_are_blank(tmp_path):
    with pytest.raises(InkmillError, match=r"12 of 24 .*Check the scale"):
        build_items(tmp_path, [make_sample(index, has_ink=index % 2) for index in range(24)])
    assert not (tmp_path / "manifest.json").exists()


def test_build_stops_early_if_many_samples_are_illegible(tmp_path):
    items = (SkippedItem(ILLEGIBLE_REASON, f"line-{index}") for index in range(1000))
    with pytest.raises(InkmillError, match="Check the scale"):
        build_items(tmp_path, items)
    assert len(list(items)) > 800


@pytest.mark.slow
def test_build_skips_every_line_of_a_page_with_many_blank_lines(tmp_path):
    def make_page(page_id, line_count, blank_count):
        region = format_region(page_id, [0, 0, 9, 0, 9, 1], (10, 10))
        return [make_sample(index, index >= blank_count, region) for index in range(line_count)]

    manifest = build_items(tmp_path, make_page("a", 13, blank_count=10) + make_page("b", 60, blank_count=1))
    assert manifest.samples == {"train": 59}
