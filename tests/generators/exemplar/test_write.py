"""`inkmill write`: line wrapping, paper, punctuation and symbols, and style samples from photographs."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz import fuzz
from support import compute_foreground_mask

from inkmill.generators.document import MAX_TEXT_LENGTH, wrap_paragraph, write_page
from inkmill.generators.imitation.generator import BlendedWriter, LineRequest
from inkmill.generators.imitation.styles import read_styles
from inkmill.generators.model_types import open_neural_generator
from inkmill.generators.options import DEFAULT_PAGE_VARIATION
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.segment import find_lines
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import load_image, save_image
from inkmill.shards.text import split_graphemes

GATED_RECIPE = Recipe(generator="exemplar", look="plain", variation=DEFAULT_PAGE_VARIATION)
RECIPE = GATED_RECIPE.model_copy(update={"gate": False})
HEIGHT = RECIPE.height
PANGRAM = "the quick brown fox jumps over the lazy dog"
SPARSE_TEXT = f"one\n\n\n\n{PANGRAM}"


@pytest.fixture(scope="module")
def wrapped_page():
    """A page of 500 pixels with a paragraph, a blank line, and a last word."""
    return write_page(f"{PANGRAM}\r\n\r\nend", RECIPE, width=500)


@pytest.fixture(scope="module")
def paragraph_page():
    return write_page(f"{PANGRAM} " * 3, RECIPE, width=800)


def split_page_lines(page, height=HEIGHT):
    """Return the lines of `page`, without its top and bottom margins."""
    return np.split(page[height // 2 : height // 2 - height], len(page) // height - 1)


def simulate_photograph(page, angle_degrees):
    """Return `page` rotated by `angle_degrees`, and unevenly lit."""
    height, width = page.shape
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle_degrees, 1)
    rotated = cv2.warpAffine(page, rotation, (width, height), borderValue=255)
    return (rotated * np.linspace(0.55, 0.9, width)).astype(np.uint8)


def photograph_on_dark_table(page):
    return np.pad(simulate_photograph(np.pad(page, 150, constant_values=255), 5), 60, constant_values=30)


@pytest.mark.slow
def test_page_wraps_at_requested_width(wrapped_page, read_texts):
    assert 400 < wrapped_page.shape[1] <= 500 + HEIGHT
    assert fuzz.ratio(" ".join(read_texts(split_page_lines(wrapped_page))), f"{PANGRAM}  end") > 60


@pytest.mark.slow
def test_page_keeps_blank_line(wrapped_page):
    has_ink = [compute_foreground_mask(line).any() for line in split_page_lines(wrapped_page)]
    assert has_ink[-3:] == [True, False, True]


def test_word_wider_than_page_is_broken():
    page = write_page("m" * 30, RECIPE, width=300)
    assert page.shape[1] <= 300 + HEIGHT
    assert len(split_page_lines(page)) > 1


@given(st.lists(st.text("il\u0301m", min_size=1, max_size=12), max_size=12), st.integers(3, 60))
def test_wrap_paragraph_keeps_graphemes_and_breaks_only_overlong_words(words, width):
    paragraph = " ".join(f"x{word}" for word in words)
    advances = {grapheme: 3 if grapheme[0] == "m" else 1 for grapheme in split_graphemes(paragraph)}

    def measure_width(text):
        return sum(advances[grapheme] for grapheme in split_graphemes(text))

    lines = list(wrap_paragraph(paragraph, advances, width))
    assert "".join(lines).replace(" ", "") == paragraph.replace(" ", "")
    assert all(measure_width(line) <= width and line == line.strip() for line in lines)
    assert " ".join(lines) == paragraph or max(map(measure_width, paragraph.split())) > 0.9 * width - 1


@pytest.mark.slow
@pytest.mark.parametrize("height", [33, 64])
def test_wrapped_lines_fill_default_width(height):
    page = write_page(f"{PANGRAM} " * 4, RECIPE.model_copy(update={"height": height}), writers=["7"])
    full_lines = split_page_lines(page, height)[:-1]
    assert len(full_lines) >= 2
    for line in full_lines:
        assert 16 * height < np.nonzero(compute_foreground_mask(line))[1].max() <= 21 * height


@pytest.mark.slow
def test_typographic_punctuation_is_written_as_ascii():
    assert np.array_equal(write_page("It’s “so” — well…", RECIPE), write_page("""It's "so" - well...""", RECIPE))


@pytest.mark.parametrize(
    ("text", "writers", "expected_value"),
    [(" \n", [], "20,?000"), ("a" * (MAX_TEXT_LENGTH + 1), [], "20,?000"), ("ⲁ", [], "ⲁ"), ("a", ["x"], "29, 3")],
    ids=["empty text", "long text", "unsupported script", "unknown writer"],
)
def test_invalid_input_error_names_value(text, writers, expected_value):
    with pytest.raises(InkmillError, match=expected_value):
        write_page(text, RECIPE, writers=writers)


@pytest.mark.slow
def test_page_stains_do_not_repeat():
    page = write_page(SPARSE_TEXT, RECIPE.model_copy(update={"look": ["manuscript", "stains"]}))
    top, bottom = (page[row : row + HEIGHT, 3 * HEIGHT :].ravel() for row in (0, 2 * HEIGHT))
    assert np.corrcoef(top, bottom)[0, 1] < 0.8


@pytest.mark.slow
def test_ruled_page_has_one_rule_per_line():
    page = write_page(SPARSE_TEXT, RECIPE.model_copy(update={"look": ["ruled"]}))
    margin_profile = page[:, : HEIGHT // 4].mean(1)
    is_rule = margin_profile < 0.9 * np.median(margin_profile)
    rule_rows = np.flatnonzero(np.diff(is_rule.astype(int)) == 1)
    assert np.diff(rule_rows).tolist() == [HEIGHT] * 4


@pytest.mark.slow
def test_symbols_without_exemplars_come_from_fonts():
    # The gate's recogniser has a class for "£", but none for "€".
    lines = split_page_lines(write_page("5\n£5\n€5", GATED_RECIPE))
    digit_area, pound_area, euro_area = (compute_foreground_mask(line).sum() for line in lines)
    assert pound_area > 1.5 * digit_area
    assert euro_area > 1.5 * digit_area


@pytest.mark.slow
def test_decimal_point_is_legible_for_most_writers(read_texts):
    generator = open_neural_generator([], GATED_RECIPE)
    requests = [LineRequest(BlendedWriter.from_name(name), "4.5 acres", 0) for name in generator.writer_names[:12]]
    predictions = read_texts(image for image, _ in generator.render_lines(requests))
    assert sum("4.5" in prediction for prediction in predictions) >= 8


@pytest.mark.slow
def test_lines_are_found_in_photographed_page(paragraph_page):
    lines = find_lines(photograph_on_dark_table(paragraph_page))
    assert len(lines) >= len(split_page_lines(paragraph_page)) - 1
    assert all(len(line) < 90 for line in lines)


@pytest.mark.slow
def test_write_accepts_photograph_and_directory_as_styles(paragraph_page, lowercase_dataset, command, tmp_path):
    save_image(tmp_path / "photo.jpg", photograph_on_dark_table(paragraph_page))
    save_image(tmp_path / "crops" / "line.png", Dataset(lowercase_dataset)[0].image)
    command("write", "Zürich 1984", "--styles", "photo.jpg", "--styles", "crops", "-o", "output.png")
    image = load_image(tmp_path / "output.png")
    assert len(image) == HEIGHT
    assert compute_foreground_mask(image).any()


@pytest.mark.slow
def test_printed_header_is_not_used_as_style_sample(paragraph_page, read_texts, tmp_path):
    form = np.pad(paragraph_page, ((330, 400), (60, 60)), constant_values=255)
    for index in range(5):
        cv2.putText(form, "Please complete all sections in black ink", (80, 80 + 50 * index), 0, 1.3, 0, 1, cv2.LINE_AA)
    save_image(tmp_path / "form.jpg", simulate_photograph(form, 3))
    (crops,) = read_styles(tmp_path / "form.jpg", 1, 0).values()
    text = " ".join(read_texts(crop.image for crop in crops))
    assert "the" in text
    assert not any(word in text for word in ("Please", "complete", "sections", "black"))
