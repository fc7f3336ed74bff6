"""A font is used only for the graphemes that it renders correctly."""

import json
import string

import pytest
from support import build_font, find_system_font, get_packaged_font, make_glyph_boxes, make_verbatim_samples

from inkmill.fonts.library import open_font_library
from inkmill.shards import InkmillError


def find_missing_graphemes(font, graphemes):
    (coverage,) = open_font_library([font], list(graphemes)).fonts
    return coverage.missing_graphemes


def test_font_is_used_only_for_labels_that_it_covers(tmp_path):
    partial_font = build_font(tmp_path / "partial.ttf", make_glyph_boxes("ⲁⲉ"))
    complete_font = build_font(tmp_path / "complete.ttf", make_glyph_boxes("ⲁⲉϣϫ"))
    samples = make_verbatim_samples(tmp_path, ["ϣⲁϫⲉ", "ⲁⲉ"] * 20, fonts=[partial_font, complete_font])
    assert {sample.origin for sample in samples if sample.text == "ϣⲁϫⲉ"} == {"complete"}
    assert {sample.origin for sample in samples if sample.text == "ⲁⲉ"} == {"partial", "complete"}


def test_uncovered_graphemes_error_names_code_points(tmp_path):
    font = build_font(tmp_path / "partial.ttf", make_glyph_boxes("ⲁⲉ"))
    with pytest.raises(InkmillError, match=r"ϣ \(U\+03E3\), ϫ \(U\+03EB\)"):
        make_verbatim_samples(tmp_path, ["ϣⲁϫⲉ"], fonts=[font])


def test_label_that_needs_two_fonts_is_rejected(tmp_path):
    fonts = [build_font(tmp_path / f"{chars}.ttf", make_glyph_boxes(chars)) for chars in ("ab", "xy")]
    with pytest.raises(InkmillError, match="'ax'"):
        make_verbatim_samples(tmp_path, ["ax"], fonts=fonts)


def test_coverage_is_measured_on_glyph_outlines(tmp_path):
    boxes = {"a": (50, 0, 300, 500), "b": None, "c": (50, 0, 450, 777), "ä": (50, 0, 300, 500), "\u0304": None}
    font = build_font(tmp_path / "font.ttf", boxes)
    assert find_missing_graphemes(font, ["a", "b", "c", "d", "ä", "ā"]) == {
        "b": "an empty glyph",
        "c": "the missing-glyph box",
        "d": "no glyph",
        "ä": "drawn without its mark",
        "ā": "an empty glyph",
    }


def test_uppercase_only_font_lacks_lowercase(tmp_path):
    font = build_font(tmp_path / "font.ttf", make_glyph_boxes(string.ascii_letters) | {"I": (50, 0, 120, 500)})
    assert find_missing_graphemes(font, "aA") == {"a": "capitals only"}


def test_symbol_font_is_detected_from_glyph_widths(tmp_path):
    font = build_font(tmp_path / "font.ttf", dict.fromkeys(string.ascii_letters, (50, 0, 700, 700)))
    assert find_missing_graphemes(font, "aA") == dict.fromkeys("aA", "a symbol font")


def test_symbol_font_is_detected_from_os2_table(tmp_path):
    font = build_font(tmp_path / "font.ttf", make_glyph_boxes("aA"), sFamilyClass=12 << 8)
    assert find_missing_graphemes(font, "aA") == dict.fromkeys("aA", "a symbol font")


def test_small_unifont_subset_is_not_detected_as_uppercase_only():
    assert find_missing_graphemes("unifont", "αβγ") == {}


def test_uppercase_only_detection_is_exact_on_real_fonts(real_data):
    coverages = open_font_library([str(real_data / "handwriting-fonts")], list(string.ascii_letters)).fonts
    assert len(coverages) == 123
    missing_by_family = {
        coverage.font.name.split("-")[0]: "".join(coverage.missing_graphemes)
        for coverage in coverages
        if coverage.missing_graphemes
    }
    expected_families = ["AmaticSC", "DeliusUnicase", "PatrickHandSC", "PermanentMarker", "RockSalt", "WalterTurncoat"]
    assert missing_by_family == dict.fromkeys(expected_families, string.ascii_lowercase)


def test_dual_joining_letter_without_positional_forms_is_missing(tmp_path):
    font = build_font(tmp_path / "font.ttf", make_glyph_boxes("با"))
    assert find_missing_graphemes(font, "با") == {"ب": "does not join"}


def test_letter_with_ascii_letter_outline_is_missing():
    assert find_missing_graphemes(get_packaged_font("ShadowsIntoLight"), "ßø") == {"ß": "drawn as another letter"}


def test_noto_covers_coptic_letters_with_overlines():
    font = find_system_font("NotoSansCoptic-Regular.ttf")
    assert find_missing_graphemes(font, ["ϣ", "ⲛ\u0304", "ⲙ\ufe24", "ⲧ\ufe25"]) == {}


@pytest.fixture
def fonts_command_args(tmp_path):
    """Return the arguments of `inkmill fonts` for one font that covers the charset and one that lacks ϣ."""
    (tmp_path / "charset.txt").write_text("ϣⲁ", "utf-8")
    partial_font = build_font(tmp_path / "partial.ttf", make_glyph_boxes("ⲁ"))
    return "fonts", "--fonts", partial_font, "--fonts", "unifont", "--charset", tmp_path / "charset.txt"


def test_fonts_command_json_lists_missing_graphemes(command, fonts_command_args):
    report = json.loads(command(*fonts_command_args, "--json"))
    expected = [("unifont", {}), ("partial", {"no glyph": ["ϣ"]})]
    assert [(font["name"], font["lacks"]) for font in report["fonts"]] == expected


def test_fonts_command_prints_font_reason_and_grapheme(command, fonts_command_args):
    lines = command(*fonts_command_args).splitlines()
    assert any("partial" in line and "no glyph" in line and "U+03E3" in line for line in lines)


def test_fonts_command_writes_specimen_sheet(command, fonts_command_args, tmp_path):
    command(*fonts_command_args, "--sheet", "sheet.png")
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
