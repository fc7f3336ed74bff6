"""Shaping text into positioned glyphs with HarfBuzz."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import regex
import uharfbuzz as hb

from inkmill.fonts.catalog import Axes, Font
from inkmill.shards.text import get_script, split_graphemes
from inkmill.shards.text.direction import split_directional_runs

Box = tuple[float, float, float, float]  # (left, bottom, right, top); the y axis points up from the baseline.

# The letters of these scripts are connected by a joining stroke or a headline, which letter spacing would break.
CONNECTED_SCRIPTS = frozenset("Arab Syrc Nkoo Mand Adlm Rohg Mong Phag Ougr Sogd Deva Beng Guru Sylo".split())
TATWEEL = "\u0640"  # This character lengthens the join between two Arabic letters.
# For each overline that continues across letters, its start and end as fractions of the width of its base.
# Few fonts connect these marks, so they are drawn as rules and removed before shaping.
OVERLINE_SPANS = {"\u0305": (0.0, 1.0), "\ufe24": (0.4, 1.0), "\ufe25": (0.0, 0.6), "\ufe26": (0.0, 1.0)}
OVERLINE_DELETION_TABLE = dict.fromkeys(map(ord, OVERLINE_SPANS))
# The Syriac abbreviation mark is rendered as an overline that extends to the end of the word.
_SYRIAC_ABBREVIATION_PATTERN = regex.compile(r"\u070f(\p{L}[\p{L}\p{M}]*)")
# In many fonts, the ligature for "Allah" adds a shadda and a superscript alif that are not in the label.
# A zero-width joiner at this position prevents the ligature.
_ALLAH_LIGATURE_PATTERN = regex.compile(r"(?<=\u0644\p{M}*)(?=\u0644\p{M}*[\u0647\u06c1\u06d5])")
_OPENTYPE_FEATURES = {"liga": False, "clig": False}  # Optional ligatures hide letters. Required ones stay enabled.


class Shaper:
    """Shapes text in one instance of a font. All lengths are in design units.

    Args:
        font: The font to open.
        axes: The instance of a variable font.

    Attributes:
        font: The HarfBuzz font.
        sfnt: The path or the content of the uncompressed font file.
        units_per_em: The number of design units in an em.
        missing_glyph_box: The bounding box of `.notdef`, or None if that glyph is empty.
    """

    def __init__(self, font: Font, axes: Axes = ()) -> None:
        self.sfnt = font.load_sfnt()
        blob = hb.Blob(self.sfnt) if isinstance(self.sfnt, bytes) else hb.Blob.from_file_path(self.sfnt)
        self.font = hb.Font(hb.Face(blob, font.face_index))
        self.font.set_variations(dict(axes))
        self.units_per_em: int = self.font.face.upem
        self.missing_glyph_box = self.get_glyph_box(0)

    def shape_run(self, run: str, is_rtl: bool = False) -> Iterator[tuple[Any, Any]]:
        """Return HarfBuzz's info and position of each glyph of `run`, from left to right. `is_rtl` is its direction."""
        buffer = hb.Buffer()
        buffer.add_str(run)
        buffer.direction = "rtl" if is_rtl else "ltr"
        buffer.guess_segment_properties()
        hb.shape(self.font, buffer, _OPENTYPE_FEATURES)
        return zip(buffer.glyph_infos, buffer.glyph_positions or (), strict=True)

    def get_glyph_box(self, glyph_id: int, x: float = 0, y: float = 0) -> Box | None:
        """Return the bounding box of `glyph_id` with its origin at (`x`, `y`), or None if the glyph is empty."""
        extents = self.font.get_glyph_extents(glyph_id)
        if not (extents and extents.width and extents.height):
            return None
        left = x + extents.x_bearing
        top = y + extents.y_bearing
        return left, top + extents.height, left + extents.width, top  # HarfBuzz reports a negative height.


def itemise_text(text: str) -> list[tuple[str, bool, bool]]:
    """Split `text` into runs of one direction and one script, ordered from left to right.

    Returns:
        For each run, its text, whether it is right-to-left, and whether its script is in `CONNECTED_SCRIPTS`.
    """
    if text.isascii():
        return [(text, False, False)]
    if "\u070f" in text:
        text = _SYRIAC_ABBREVIATION_PATTERN.sub(_add_overlines, text)
    if "\u0644" in text:
        text = _ALLAH_LIGATURE_PATTERN.sub("\u200d", text)
    items = []
    for directional_run, is_rtl in split_directional_runs(text):
        script_runs = _split_script_runs(directional_run)
        if is_rtl:
            script_runs.reverse()
        items += [(run, is_rtl, script in CONNECTED_SCRIPTS) for run, script in script_runs]
    return items


def _add_overlines(match: regex.Match[str]) -> str:
    return "".join(grapheme + "\u0305" for grapheme in split_graphemes(match[1]))


def _split_script_runs(text: str) -> list[tuple[str, str]]:
    """Return the runs of `text` with their script codes. A character with no script joins the run before it."""
    scripts = set(map(get_script, set(text))) - {""}
    if len(scripts) < 2:
        return [(text, scripts.pop() if scripts else "")]
    script = next(filter(None, map(get_script, text)))
    char_scripts = []
    for char in text:
        script = get_script(char) or script
        char_scripts.append((char, script))
    groups = groupby(char_scripts, key=lambda pair: pair[1])
    return [("".join(char for char, _ in group), run_script) for run_script, group in groups]
