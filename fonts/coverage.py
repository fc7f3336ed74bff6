"""Which graphemes a font renders correctly. This is measured on shaped glyphs, not read from the character map."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import regex
from fontTools.pens.recordingPen import RecordingPen

from inkmill.fonts.catalog import Font
from inkmill.fonts.shaping import OVERLINE_DELETION_TABLE, Box, Shaper, itemise_text
from inkmill.shards.text import (
    get_category,
    get_script,
    has_rtl,
    is_alphanumeric,
    is_dependent,
    is_invisible,
    is_letter,
    is_mark,
)
from inkmill.shards.text.bidi import mirror_cluster
from inkmill.shards.text.segmentation import REPEATED_MARK_PATTERN
from inkmill.shards.text.unicode import normalize

_DEFAULT_LETTER_HEIGHT_EMS = 0.58
_MAX_MARK_OVERHANG_EMS = 0.12  # The centre of a mark may lie this far to the left or right of its base.
_DUAL_JOINING_PATTERN = regex.compile(r"[\p{Joining_Type=Dual_Joining}&&\p{Lo}]", regex.V1)
# These marks belong at the side of a letter, or between two letters.
_LATERAL_MARK_PATTERN = regex.compile(r"[\p{ccc=218}\p{ccc=222}\p{ccc=228}\p{ccc=232}\p{ccc=233}\p{ccc=234}\u2cef]")
# For each script, lowercase letters that stay within the x-height, that have an ascender, and that have a descender.
# Capitals and small capitals all have the same height, so these letters reveal a font without true lowercase.
_LOWERCASE_PROBES = {
    "Latn": ("aceno", "bdhkl", "gpqy"),
    "Grek": ("αεοπ", "βδθλ", "γημρ"),
    "Cyrl": ("аенос", "б", "руф"),
}


@dataclass(frozen=True)
class Coverage:
    """The result of checking one font against a set of graphemes.

    Attributes:
        font: The font that was checked.
        missing_graphemes: The reason for each grapheme that the font cannot render.
        letter_height: The typical height of its letters in ems, by which all fonts are scaled to one size.
    """

    font: Font
    missing_graphemes: dict[str, str]
    letter_height: float


class _ShapedGlyph(NamedTuple):
    glyph_id: int
    box: Box | None  # It is None for an empty glyph.
    has_advance: bool


def measure_coverage(font: Font, graphemes: Sequence[str]) -> Coverage:
    """Check whether `font` renders each of `graphemes` correctly, and measure the height of its letters."""
    shaper = Shaper(font)
    uppercase_only_scripts: set[str] = set()
    is_symbol_font = False
    if not font.has_centre_lines:  # Unifont has true lowercase, but its traced subset may be too small to measure.
        scripts = {"Latn", *(get_script(grapheme[0]) for grapheme in graphemes)} & _LOWERCASE_PROBES.keys()
        uppercase_only_scripts = {script for script in scripts if _is_uppercase_only(shaper, script)}
        is_symbol_font = font.is_symbolic or _has_symbol_glyphs(shaper, "Latn" in uppercase_only_scripts)
    needs_mirrored_forms = has_rtl(graphemes)

    missing_graphemes = {}
    letter_boxes = []  # These are of unaccented lowercase and caseless letters.
    fallback_boxes = []  # These are of all other letters and digits.
    for grapheme in graphemes:
        if grapheme == " " or is_invisible(grapheme):
            continue
        if needs_mirrored_forms and _lacks_mirrored_form(shaper, grapheme):
            missing_graphemes[grapheme] = "no mirrored form"
            continue
        if is_dependent(grapheme):
            box_or_reason = _check_dependent_sign(shaper, grapheme, graphemes)
        else:
            box_or_reason = check_ink(shaper, grapheme)
        category = get_category(grapheme)
        if isinstance(box_or_reason, str):
            missing_graphemes[grapheme] = box_or_reason
        elif is_symbol_font:
            missing_graphemes[grapheme] = "a symbol font"
        elif category == "Ll" and get_script(grapheme[0]) in uppercase_only_scripts:
            missing_graphemes[grapheme] = "capitals only"
        elif category in ("Ll", "Lo") and len(normalize("NFD", grapheme)) == 1:
            letter_boxes.append(box_or_reason)
        elif is_alphanumeric(grapheme):
            fallback_boxes.append(box_or_reason)

    measured_height = _compute_letter_height(letter_boxes or fallback_boxes) / shaper.units_per_em
    letter_height = measured_height or _DEFAULT_LETTER_HEIGHT_EMS
    if font.has_centre_lines:
        # A traced script that fills its cell, as Chinese does, is rendered larger, or the pen would merge its strokes.
        letter_height = min(letter_height, _DEFAULT_LETTER_HEIGHT_EMS)
    return Coverage(font, missing_graphemes, letter_height)


def check_ink(shaper: Shaper, grapheme: str) -> Box | str:
    """Return the bounding box of `grapheme` in the font of `shaper`, or the reason why it would render incorrectly.

    `grapheme` may also be a syllable: a cluster followed by its dependent vowel signs.
    """
    if grapheme.isascii() and len(grapheme) == 1:  # This fast path takes a third of the time of the full check.
        ascii_boxes = [
            shaper.get_glyph_box(info.codepoint, position.x_offset, position.y_offset)
            for info, position in shaper.shape_run(grapheme)
        ]
        if len(ascii_boxes) == 1 and ascii_boxes[0] and ascii_boxes[0] != shaper.missing_glyph_box:
            return ascii_boxes[0]
    if is_mark(grapheme) or grapheme[0] == " ":
        return "a mark with no letter"
    if REPEATED_MARK_PATTERN.search(grapheme):
        return "a mark drawn over itself"

    # Overlines and the Syriac abbreviation mark are drawn as rules, so the font does not need them.
    text = grapheme.translate(OVERLINE_DELETION_TABLE).lstrip("\u070f") or grapheme
    glyphs = _shape_glyphs(shaper, text)
    glyph_ids = [glyph.glyph_id for glyph in glyphs]
    if 0 in glyph_ids:
        return "no glyph"
    boxes = [glyph.box for glyph in glyphs if glyph.box]
    visible_text = "".join(char for char in text if not is_invisible(char))
    visible_chars = set(visible_text + normalize("NFD", visible_text))
    nominal_ids = {shaper.font.get_nominal_glyph(ord(char)) for char in visible_chars}
    if not boxes or any(glyph.glyph_id in nominal_ids and not glyph.box for glyph in glyphs):
        return "an empty glyph"
    bounding_box = _merge_boxes(boxes)
    if bounding_box == shaper.missing_glyph_box:
        return "the missing-glyph box"
    if "◌" not in text and shaper.font.get_nominal_glyph(ord("◌")) in glyph_ids:
        return "a dotted circle"

    base_char = normalize("NFD", text)[0]
    if base_char != visible_text and _has_equal_outlines(shaper, glyph_ids, _shape_glyph_ids(shaper, base_char)):
        return "drawn without its mark"
    is_extended_latin = text == base_char and not text.isascii() and get_script(text) == "Latn"
    if is_extended_latin and _is_ascii_letter_copy(shaper, glyph_ids):
        return "drawn as another letter"
    if _DUAL_JOINING_PATTERN.fullmatch(text) and set(glyph_ids) <= set(_shape_glyph_ids(shaper, f"\u200d{text}\u200d")):
        return "does not join"
    if not _LATERAL_MARK_PATTERN.search(text) and _has_displaced_mark(shaper, glyphs):
        return "a mark beside its letter"
    return bounding_box


def _check_dependent_sign(shaper: Shaper, sign: str, graphemes: Sequence[str]) -> Box | str:
    """Apply `check_ink` to the vowel `sign` after each letter of its script in `graphemes`, until one passes."""
    box_or_reason: Box | str = "a mark with no letter"
    for letter in graphemes:
        if is_letter(letter) and get_script(letter) == get_script(sign):
            box_or_reason = check_ink(shaper, letter + sign)
            if not isinstance(box_or_reason, str):
                break
    return box_or_reason


def _lacks_mirrored_form(shaper: Shaper, grapheme: str) -> bool:
    mirrored_form = mirror_cluster(grapheme)
    return mirrored_form != grapheme and isinstance(check_ink(shaper, mirrored_form), str)


def _shape_glyphs(shaper: Shaper, text: str) -> list[_ShapedGlyph]:
    glyphs = []
    pen_x = 0
    for run, is_rtl, _ in itemise_text(text):
        for info, position in shaper.shape_run(run, is_rtl):
            box = shaper.get_glyph_box(info.codepoint, pen_x + position.x_offset, position.y_offset)
            glyphs.append(_ShapedGlyph(info.codepoint, box, position.x_advance > 0))
            pen_x += position.x_advance
    return glyphs


def _shape_glyph_ids(shaper: Shaper, text: str) -> list[int]:
    return [glyph.glyph_id for glyph in _shape_glyphs(shaper, text)]


def _merge_boxes(boxes: Sequence[Box]) -> Box:
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return min(lefts), min(bottoms), max(rights), max(tops)


def _has_equal_outlines(shaper: Shaper, first_ids: list[int], second_ids: list[int]) -> bool:
    if list(map(shaper.get_glyph_box, first_ids)) != list(map(shaper.get_glyph_box, second_ids)):
        return False
    return _record_outlines(shaper, first_ids) == _record_outlines(shaper, second_ids)


def _record_outlines(shaper: Shaper, glyph_ids: list[int]) -> list[object]:
    pen = RecordingPen()
    for glyph_id in glyph_ids:
        shaper.font.draw_glyph_with_pen(glyph_id, pen)
    return list(pen.value)


def _is_ascii_letter_copy(shaper: Shaper, glyph_ids: list[int]) -> bool:
    """Return whether `glyph_ids` have the outline of an ASCII letter, as in fonts that substitute B for ß."""
    ascii_ids = filter(None, map(shaper.font.get_nominal_glyph, map(ord, string.ascii_letters)))
    return any(_has_equal_outlines(shaper, glyph_ids, [ascii_id]) for ascii_id in ascii_ids)


def _has_displaced_mark(shaper: Shaper, glyphs: Sequence[_ShapedGlyph]) -> bool:
    """Return whether the centre of one of `glyphs` lies outside the horizontal extent of those that have an advance."""
    base_boxes = [glyph.box for glyph in glyphs if glyph.box and glyph.has_advance]
    if not base_boxes:
        return False
    left, _, right, _ = _merge_boxes(base_boxes)
    tolerance = _MAX_MARK_OVERHANG_EMS * shaper.units_per_em
    centres = ((glyph.box[0] + glyph.box[2]) / 2 for glyph in glyphs if glyph.box)
    return any(not left - tolerance <= centre <= right + tolerance for centre in centres)


def _get_letter_boxes(shaper: Shaper, letters: str) -> list[Box]:
    """Return the bounding boxes of those of `letters` that have a non-empty glyph."""
    glyph_ids = filter(None, map(shaper.font.get_nominal_glyph, map(ord, letters)))
    return list(filter(None, map(shaper.get_glyph_box, glyph_ids)))


def _is_uppercase_only(shaper: Shaper, script: str) -> bool:
    """Return whether the lowercase letters of `script` lack ascenders and descenders."""
    short_boxes, ascender_boxes, descender_boxes = (
        _get_letter_boxes(shaper, letters) for letters in _LOWERCASE_PROBES[script]
    )
    if not (short_boxes and ascender_boxes and descender_boxes):
        return False
    x_height = median(box[3] - box[1] for box in short_boxes)
    ascent = median(box[3] for box in ascender_boxes) - median(box[3] for box in short_boxes)
    descent = median(box[1] for box in short_boxes) - median(box[1] for box in descender_boxes)
    return ascent + descent < 0.3 * x_height


def _has_symbol_glyphs(shaper: Shaper, is_uppercase_only: bool) -> bool:
    """Return whether the Latin code points map to symbols or to another script.

    That is assumed if the glyph of "a" is named "alpha", or if all letters have one height (`is_uppercase_only`) and
    "I" is almost as wide as "M" and "W".
    """
    if shaper.font.get_glyph_name(shaper.font.get_nominal_glyph(ord("a")) or 0) == "alpha":
        return True
    narrow_widths = [right - left for left, _, right, _ in _get_letter_boxes(shaper, "I")]
    wide_widths = [right - left for left, _, right, _ in _get_letter_boxes(shaper, "MW")]
    if not (is_uppercase_only and narrow_widths and wide_widths):
        return False
    return narrow_widths[0] > 0.85 * max(wide_widths)


def _compute_letter_height(boxes: list[Box]) -> float:
    """Return the geometric mean of the x-height of `boxes` and their descender-to-ascender height, in design units."""
    if not boxes:
        return 0
    outlier_count = len(boxes) // 10
    x_height = sorted(box[3] - box[1] for box in boxes)[len(boxes) // 4]
    ascender = sorted(box[3] for box in boxes)[-1 - outlier_count]
    descender = sorted(box[1] for box in boxes)[outlier_count]
    return float((x_height * (ascender - descender)) ** 0.5)
