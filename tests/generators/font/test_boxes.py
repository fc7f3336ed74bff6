"""`make --boxes` with the font generator."""

import numpy as np
import pytest
from support import (
    build_font,
    compute_foreground_mask,
    find_component_boxes,
    find_system_font,
    make_glyph_boxes,
    make_verbatim_samples,
)

from inkmill.shards.text import split_graphemes

LOSSLESS_OPTIONS = {"look": "plain", "image_format": "png"}
# The font, the text, and the indices of its words from left to right.
SCRIPT_CASES = {
    "hebrew with digits": ("unifont", "אב 12 גד", [2, 1, 0]),
    "latin with hebrew": ("unifont", "ab אב גד cd", [0, 2, 1, 3]),
    "coptic overlines": ("unifont", "ⲓ̅ⲥ̅ ⲛ̄ⲁ", [0, 1]),
    "arabic ligatures": ("Amiri-Regular.ttf", "لا إله إلا اللّه", [3, 2, 1, 0]),
    "devanagari conjuncts": ("NotoSansDevanagari-Regular.ttf", "किताब क्षत्रिय", [0, 1]),
}
ARABIC_LINE = "بسم الله الرحمن الرحيم والحمد لله"


def make_boxed_samples(directory, font, text, count, **options):
    fonts = [font if font == "unifont" else find_system_font(font)]
    return make_verbatim_samples(directory, [text] * count, fonts=fonts, boxes=True, **LOSSLESS_OPTIONS, **options)


def get_box_coordinates(sample, level):
    """Return an array with the left, top, right and bottom of each of the sample's "words" or "graphemes"."""
    return np.array([box["box"] for box in sample.boxes[level]])


def compute_boxed_ink_fraction(sample):
    box_mask = np.zeros(sample.image.shape, bool)
    for left, top, right, bottom in get_box_coordinates(sample, "graphemes"):
        box_mask[top:bottom, left:right] = True
    return box_mask[compute_foreground_mask(sample.image)].mean()


@pytest.fixture
def block_font_options(tmp_path):
    """Options for a font in which each letter is one solid rectangle."""
    return {"fonts": [build_font(tmp_path / "font.ttf", make_glyph_boxes("abc"))], **LOSSLESS_OPTIONS}


@pytest.fixture(scope="module", params=SCRIPT_CASES)
def script_case(request, tmp_path_factory):
    font, text, word_order = SCRIPT_CASES[request.param]
    return text, word_order, make_boxed_samples(tmp_path_factory.mktemp("boxes"), font, text, 8)


@pytest.fixture(scope="module")
def arabic_samples(tmp_path_factory):
    return make_boxed_samples(tmp_path_factory.mktemp("arabic"), "unifont", ARABIC_LINE, 60, writers=1)


def test_boxes_change_no_pixel(tmp_path, block_font_options):
    plain_samples = make_verbatim_samples(tmp_path, ["ab c ba"] * 6, **block_font_options)
    boxed_samples = make_verbatim_samples(tmp_path, ["ab c ba"] * 6, boxes=True, **block_font_options)
    for plain_sample, boxed_sample in zip(plain_samples, boxed_samples, strict=True):
        assert not plain_sample.boxes
        assert boxed_sample.boxes
        assert np.array_equal(plain_sample.image, boxed_sample.image)


def test_grapheme_boxes_match_warped_ink(tmp_path, block_font_options):
    for sample in make_verbatim_samples(tmp_path, ["ab c ba"] * 12, boxes=True, **block_font_options):
        components = find_component_boxes(compute_foreground_mask(sample.image))
        expected = [[left, top, left + width, top + height] for left, top, width, height in components]
        assert np.abs(get_box_coordinates(sample, "graphemes") - expected).max() <= 1


@pytest.mark.slow
def test_boxes_are_listed_in_label_order(script_case):
    text, _, samples = script_case
    for sample in samples:
        assert [box["text"] for box in sample.boxes["words"]] == text.split()
        assert [box["text"] for box in sample.boxes["graphemes"]] == split_graphemes(text.replace(" ", ""))


def test_word_boxes_are_positioned_in_visual_order(script_case):
    _, word_order, samples = script_case
    for sample in samples:
        assert np.argsort(get_box_coordinates(sample, "words")[:, 0]).tolist() == word_order


def test_grapheme_boxes_cover_ink(script_case):
    _, _, samples = script_case
    assert min(map(compute_boxed_ink_fraction, samples)) > 0.995


@pytest.mark.parametrize(
    ("font", "text", "grapheme_order"),
    [
        ("unifont", "אב 12 גד", [5, 4, 2, 3, 1, 0]),
        ("unifont", "ab אב cd", [0, 1, 3, 2, 4, 5]),
        ("unifont", "ⲓ̅ⲥ̅ ⲛ̄ⲁ", [0, 1, 2, 3]),
        ("Amiri-Regular.ttf", "درس باب", [5, 4, 3, 2, 1, 0]),
        ("NotoSansDevanagari-Regular.ttf", "किताब", [0, 1, 2]),
    ],
)
@pytest.mark.slow
def test_grapheme_boxes_are_positioned_in_visual_order(tmp_path, font, text, grapheme_order):
    for sample in make_boxed_samples(tmp_path, font, text, 3):
        left, _, right, _ = get_box_coordinates(sample, "graphemes").T
        assert np.argsort(left + right).tolist() == grapheme_order


@pytest.mark.slow
def test_kashida_does_not_change_label(arabic_samples):
    assert {sample.text for sample in arabic_samples} == {ARABIC_LINE}


@pytest.mark.slow
def test_kashida_stretches_only_letters_that_join(arabic_samples):
    boxes = np.array([get_box_coordinates(sample, "graphemes") for sample in arabic_samples])
    widths = boxes[..., 2] - boxes[..., 0]
    is_stretched = widths > 1.7 * np.median(widths, axis=0)
    alef_indices = [3, 7, 13]  # An alef never joins the following letter.
    assert 10 < is_stretched.sum() < 100
    assert not is_stretched[:, alef_indices].any()


@pytest.mark.slow
def test_grapheme_boxes_cover_kashida(arabic_samples):
    assert min(map(compute_boxed_ink_fraction, arabic_samples)) == 1


@pytest.mark.slow
def test_arabic_word_gaps_are_uneven(arabic_samples):
    word_boxes = np.array([get_box_coordinates(sample, "words") for sample in arabic_samples])
    first_gaps = word_boxes[:, 0, 0] - word_boxes[:, 1, 2]
    assert np.ptp(first_gaps) > 12
