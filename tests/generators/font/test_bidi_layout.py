"""Bidirectional text: labels are in logical order, and images in the visual order of the Unicode algorithm."""

import re

import numpy as np
import pytest
from bidi import get_display
from hypothesis import assume, given
from hypothesis import strategies as st
from support import (
    TEXTS_DIRECTORY,
    build_font,
    find_component_boxes,
    find_system_font,
    make_verbatim_samples,
    render_text_mask,
)

from inkmill.shards.text import canonicalise_label, get_visual_graphemes
from inkmill.shards.text.direction import to_logical_text

RTL_LETTERS = "אבسل"
DIRECTION_MARKS = "\u200e\u200f"


def build_height_coded_font(path, characters):
    """Return a font of rectangles whose heights increase in the order of `characters`."""
    return build_font(path, {character: (50, 0, 200, 200 + 100 * index) for index, character in enumerate(characters)})


def decode_rendered_text(font, characters, text):
    """Render `text`, which holds each of `characters` once, and identify its glyphs from left to right by height."""
    heights = [height for _, _, _, height in find_component_boxes(render_text_mask(font, text))]
    return "".join(characters[rank] for rank in np.argsort(np.argsort(heights)))


def to_visual_text(text):
    return "".join(get_visual_graphemes(text))


@pytest.fixture(scope="module")
def bracket_labels(tmp_path_factory):
    """The lines of brackets.txt, and the labels of their samples."""
    lines = (TEXTS_DIRECTORY / "brackets.txt").read_text("utf-8").splitlines()
    fonts = [find_system_font("Amiri-Regular.ttf")]
    return lines, [sample.text for sample in make_verbatim_samples(tmp_path_factory.mktemp("bidi"), lines, fonts=fonts)]


@pytest.mark.parametrize(
    ("characters", "text", "expected"),
    [
        pytest.param("אב12xy", "אב 12 xy", "xy12בא", id="digits"),
        pytest.param("a(b)א", "א a (b)", "a(b)א", id="brackets"),
    ],
)
def test_glyphs_are_placed_in_visual_order(tmp_path, characters, text, expected):
    font = build_height_coded_font(tmp_path / "font.ttf", characters)
    assert decode_rendered_text(font, characters, text) == expected


def test_label_stays_in_logical_order(tmp_path):
    font = build_height_coded_font(tmp_path / "font.ttf", "אב12xy")
    (sample,) = make_verbatim_samples(tmp_path, ["אב 12 xy"], fonts=[font])
    assert sample.text == "אב 12 xy"


def test_brackets_are_paired_across_directions(bracket_labels):
    _, labels = bracket_labels
    assert to_visual_text(labels[0]).startswith("Paris (France) ")
    assert to_visual_text(labels[1]) == "he said (مالس) ابحرم to us"


def test_direction_mark_stays_in_label_and_sets_line_direction(bracket_labels):
    lines, labels = bracket_labels
    assert labels[2] == lines[2]
    assert to_visual_text(labels[2]).endswith(" PDF")


@given(st.text(f"ab{RTL_LETTERS}12٣ ,.-+%", min_size=1, max_size=14).map(canonicalise_label))
def test_visual_order_matches_reference_implementation(text):
    assume(set(text) & set(RTL_LETTERS))
    assert to_visual_text(text) == get_display(text)


@given(st.text(f"ab{RTL_LETTERS}12٣ ,.-()[]{DIRECTION_MARKS}", min_size=1, max_size=14))
def test_canonicalising_label_keeps_visual_order(text):
    text = " ".join(text.split())
    assume(not re.search(f"(^| )[{DIRECTION_MARKS}]+( |$)", text))  # A mark between spaces would leave a double gap.
    # The reference implementation neither mirrors brackets nor drops direction marks.
    ignore_mirroring = str.maketrans(")]", "([")
    expected = re.sub(f"[{DIRECTION_MARKS}]", "", get_display(text)).translate(ignore_mirroring)
    assert to_visual_text(canonicalise_label(text)).translate(ignore_mirroring) == expected


@pytest.mark.parametrize(("label", "is_rtl"), [("שלום hello world", True), ("hello world שלום", False)])
def test_visual_order_round_trips_with_known_direction(label, is_rtl):
    assert to_logical_text(get_visual_graphemes(label), is_rtl) == label


@given(st.lists(st.sampled_from(["שָׁלוֹם", "سلام", "(אבג)", "123", "אב,"]), min_size=1))
def test_visual_order_of_rtl_line_round_trips(words):
    text = canonicalise_label(" ".join(["אבג", *words]))
    assume("123 123" not in text)  # The visual order does not determine which of two adjacent numbers came first.
    assert to_logical_text(get_visual_graphemes(text)) == text
