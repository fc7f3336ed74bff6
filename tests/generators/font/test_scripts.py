"""In each script, valid text is rendered, and the image shows exactly its label."""

import re
from pathlib import Path

import numpy as np
import pytest
import regex
import unicodedata2
from fontTools.unicodedata import script as get_script_code
from support import (
    TEXTS_DIRECTORY,
    build_font,
    compute_foreground_mask,
    find_component_boxes,
    find_system_font,
    make_glyph_boxes,
    make_verbatim_samples,
    read_tar_labels,
    render_text_mask,
)

from inkmill.fonts.unifont import Unifont
from inkmill.generators.make import make
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.normalise import normalise_line
from inkmill.generators.text.plan import TextPlan
from inkmill.shards import Rng
from inkmill.shards.text import canonicalise_label, split_graphemes


def read_lines(file_name):
    return (TEXTS_DIRECTORY / file_name).read_text("utf-8").splitlines()


def resolve_font(name):
    return name if name == "unifont" else find_system_font(name)


def find_text_components(font_name, text, **style):
    """Return the boxes (left, top, width, height) of the connected components of `text`, from left to right."""
    return find_component_boxes(render_text_mask(resolve_font(font_name), text, **style))


def sample_language_words(language, count):
    """Return the words of `count` natural labels, and of the examples with which balancing tops up each grapheme."""
    source = TextPlan(Recipe(language=language)).create_source(set(), None)
    rng = Rng()
    labels = [source.sample_text(rng) for _ in range(count)]
    examples = [source.sample_example(grapheme, rng) for grapheme in source.charset for _ in range(20)]
    return re.findall(r"\w+", " ".join(filter(None, labels + examples)))


@pytest.mark.parametrize(
    ("file_name", "font_name"),
    [
        ("burmese.txt", "NotoSansMyanmar-Regular.ttf"),
        ("burmese.txt", "Padauk-Regular.ttf"),
        ("mongolian-mvs.txt", "NotoSansMongolian-Regular.ttf"),
        ("mongolian-nnbsp.txt", "NotoSansMongolian-Regular.ttf"),
        ("nag-mundari.txt", "unifont"),
    ],
)
@pytest.mark.slow
def test_complex_script_is_rendered_with_unchanged_labels(tmp_path, file_name, font_name):
    lines = read_lines(file_name)
    samples = make_verbatim_samples(tmp_path, lines, fonts=[resolve_font(font_name)])
    assert [sample.text for sample in samples] == lines
    assert all(compute_foreground_mask(sample.image).any() for sample in samples)


@pytest.mark.parametrize("text", ["ᾧ ῥήτωρ", "Щёлк", "שָׁלוֹם", "ܫܠܡܐ", "किताब", "𐌰𐌱𐌲", "ⲙ︤ⲛ︦ⲧ︥", "ᚠᚢᚦ"])
@pytest.mark.slow
def test_unifont_renders_any_script(tmp_path, text):
    (sample,) = make_verbatim_samples(tmp_path, [text], fonts=["unifont"])
    assert sample.text == canonicalise_label(text)
    assert compute_foreground_mask(sample.image).mean() > 0.02


@pytest.mark.parametrize("text", ["می\u200cخواهم", "Auf\u200clage", "क्\u200cष", "น้ำ"])
@pytest.mark.slow
def test_joiners_and_split_vowels_stay_in_label(tmp_path, text):
    (sample,) = make_verbatim_samples(tmp_path, [text], fonts=["unifont"])
    assert sample.text == text


@pytest.mark.parametrize(
    ("font_name", "word"),
    [
        ("NotoNaskhArabic-Regular.ttf", "سلم"),
        ("NotoSansSyriac-Regular.ttf", "ܫܠܡ"),
        ("unifont", "سلم"),
        ("unifont", "ܫܠܡ"),
    ],
)
@pytest.mark.slow
def test_tracking_does_not_break_cursive_joins(font_name, word):
    assert len(find_text_components(font_name, word, tracking=3, weight=0.3)) == 1


def test_tracking_does_not_detach_devanagari_vowel_sign():
    assert len(find_text_components("NotoSansDevanagari-Regular.ttf", "कि", tracking=6)) == 1


def test_devanagari_vowel_sign_i_precedes_its_consonant():
    mask = render_text_mask(find_system_font("NotoSansDevanagari-Regular.ttf"), "कि")
    height, width = mask.shape
    columns_above_headline = np.flatnonzero(mask[: height // 4].any(axis=0))
    assert columns_above_headline.min() < width / 4


def test_mongolian_suffix_separator_changes_letter_forms():
    font = find_system_font("NotoSansMongolian-Regular.ttf")
    with_separator, with_space = read_lines("mongolian-nnbsp.txt")
    area_difference = int(render_text_mask(font, with_separator).sum()) - int(render_text_mask(font, with_space).sum())
    assert abs(area_difference) > 30


@pytest.mark.parametrize(("word", "component_count"), [("الله", 2), ("لله", 1)])
def test_arabic_ligature_adds_no_mark_that_label_lacks(word, component_count):
    assert len(find_text_components("Amiri-Regular.ttf", word)) == component_count


@pytest.mark.parametrize("font_name", ["unifont", "NotoSansCoptic-Regular.ttf", "FreeSerif.ttf"])
@pytest.mark.parametrize(("overlined_text", "overline_count"), [("ⲙ̄ⲛ̄", 2), ("ⲙ̅ⲛ̅", 1), ("ⲙ︤ⲛ︥", 1)])
@pytest.mark.slow
def test_overlines_lie_above_their_letters_without_moving_them(font_name, overlined_text, overline_count):
    bare_letters = np.array(find_text_components(font_name, "ⲟⲙⲛⲟ", tracking=4))
    components = np.array(find_text_components(font_name, f"ⲟ{overlined_text}ⲟ", tracking=4))
    is_overline = components[:, 3] < 8
    letters = components[~is_overline]
    assert is_overline.sum() == overline_count
    assert np.abs(letters[:, 0] - bare_letters[:, 0]).max() <= 3

    _, (first_left, first_top, _, _), (second_left, second_top, second_width, _), _ = letters
    for left, top, width, height in components[is_overline]:
        assert first_left < left + width / 2 < second_left + second_width
        assert top + height <= min(first_top, second_top)


def test_syriac_abbreviation_mark_overlines_rest_of_word():
    ((_, _, word_width, _),) = find_text_components("NotoSansSyriac-Regular.ttf", "ܫܒܡ")
    components = find_text_components("NotoSansSyriac-Regular.ttf", "ܫ\u070fܒܡ")
    (_, _, overline_width, _), _ = sorted(components, key=lambda box: box[1])
    assert 0.5 * word_width < overline_width < 0.85 * word_width


@pytest.mark.parametrize("has_label", [True, False])
@pytest.mark.slow
def test_line_normalisation_keeps_overlines(tmp_path, has_label):
    text = "ⲡⲉⲡ̅ⲛ̅ⲁ̅ ⲉⲧⲟⲩⲁⲁⲃ ⲡⲉⲛⲧⲁ"
    archetypes = np.stack(list(map(Unifont().render_archetype, split_graphemes(text)))) if has_label else None
    for sample in make_verbatim_samples(tmp_path, [text] * 8, fonts=["unifont"], look="plain"):
        components = find_component_boxes(normalise_line(sample.image, archetypes).image < 160)
        assert any(width > max(25, 5 * height) for _, _, width, height in components)


@pytest.mark.slow
def test_unicode_tables_of_all_libraries_have_same_version():
    characters = "".join(map(chr, range(0x40000)))
    assigned = {character for character in characters if unicodedata2.category(character) not in ("Cn", "Co", "Cs")}
    assert assigned == set(regex.findall(r"[^\p{Cn}\p{Co}\p{Cs}]", characters))
    assert assigned == {character for character in characters if get_script_code(character) != "Zzzz"}


def test_script_name_selects_charset_for_unifont(tmp_path):
    manifest = make(tmp_path, Recipe(charset="Nag_Mundari", fonts="unifont", count=50), workers=1)
    assert {get_script_code(grapheme[0]) for grapheme in manifest.charset} == {"Nagm"}


def test_script_of_unicode_17_is_rendered(tmp_path):
    font = build_font(tmp_path / "font.ttf", make_glyph_boxes(map(chr, range(0x11DB0, 0x11DD9))))
    manifest = make(tmp_path / "dataset", Recipe(charset="Tolong_Siki", fonts=font, count=50), workers=1)
    assert {get_script_code(grapheme[0]) for grapheme in manifest.charset} == {"Tols"}


@pytest.mark.slow
def test_trained_model_writes_joined_forms_and_mirrored_brackets(command, monkeypatch):
    monkeypatch.setattr("inkmill.generators.exemplar.fonts._MIN_SOURCE_COUNT", 1)
    monkeypatch.setattr("inkmill.generators.exemplar.fonts._TARGET_WORD_COUNT", 24)
    lines = [*read_lines("pointed.txt"), "لا سلام"]
    Path("text.txt").write_text("\n".join(lines), "utf-8")
    training_options = "--start", "starter", "--critic-steps", 1, "--warm-steps", 1, "--batch-size", 2
    command("train", "model", "--text", "text.txt", "--fonts", "unifont", *training_options)
    generator_options = "--generator", "exemplar", "--model", "model", "--no-gate"
    command("make", "dataset", "--text", "text.txt", "--verbatim", *generator_options)
    assert read_tar_labels(Path("dataset")) == list(map(canonicalise_label, lines))


@pytest.mark.slow
def test_german_words_keep_their_sharp_s():
    words = sample_language_words("de", 6000)
    assert set(words).isdisjoint({"heisst", "grosse", "ausser", "Strasse", "strasse", "weiss"})
    assert sum("ß" in word for word in words) >= 30  # The top-up examples account for 20.
    assert not any(re.search("^ß|[^aeiouäöüAEIOUÄÖÜ]ß", word) for word in words)


@pytest.mark.slow
def test_english_words_include_no_obscenity():
    text = " ".join(sample_language_words("en", 10_000))
    assert not re.findall(r"(?i)fuck|\bshit\b|\bbitch|\bporn", text)
