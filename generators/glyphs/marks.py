"""Assigning diacritics (accents and dots) to letters. Writers often displace a diacritic, and sometimes omit it."""

from functools import cache

import numpy as np
import regex

from inkmill.generators.glyphs.forms import JOINERS
from inkmill.generators.glyphs.lines import INK_THRESHOLD, AlignedLine
from inkmill.shards import Array, Image
from inkmill.shards.text.unicode import normalize

_ABOVE = -1
_BELOW = 1
# These match a combining mark on that side, or a base letter that includes a dot there.
_REQUIRED_MARK_PATTERNS = {
    _ABOVE: regex.compile(r"\p{ccc=230}|[تثخذزشضظغفقنةژ]"),
    _BELOW: regex.compile(r"\p{ccc=220}|[بجيپچ]"),
}
_OPTIONAL_DOT_PATTERN = regex.compile(r"\p{Soft_Dotted}")  # A letter such as "i" is legible without its dot.
# These match the letters that have no separate connected component on that side.
_UNMARKED_PATTERNS = {
    _ABOVE: regex.compile(r"[a-eghk-su-zA-DGHK-SU-Z0-46-9احدرسصعلمهوىٮبجيپچ]"),
    _BELOW: regex.compile(r"[0-9A-Za-zα-ω]\p{ccc=230}*|[احدرسصطعكلمهوىٮتثخذزشضظغفقنة]"),
}
_MAX_MARK_OFFSET = 1.3  # from the centre of its letter, in mean letter widths


def assign_marks(line: AlignedLine, component_stats: Array) -> tuple[dict[int, int], set[int]]:
    """Find the connected components of `line` that are diacritics, and assign each to a letter.

    Args:
        line: A normalised line.
        component_stats: The left, top, width, height and area of each connected component.

    Returns:
        The letter index for each diacritic's component index, and the indices of letters that lack a required one.
    """
    middle_row = len(line.ink) / 2
    centres = line.centres
    letter_width = (line.edges[-1] - line.edges[0]) / len(centres)
    mark_letters = {}
    marked_sides = set()
    for component_index, (left, top, width, height, area) in enumerate(component_stats.tolist()):
        if top + height < middle_row:
            side = _ABOVE
        elif top > middle_row:
            side = _BELOW
        else:
            continue
        if area <= 6 or width >= 2 * letter_width:
            continue
        distances = abs(centres - left - width / 2)
        candidates = [int(index) for index in distances.argsort()[:3] if _accepts_mark(line.units[index], side)]
        if candidates and distances[candidates[0]] < _MAX_MARK_OFFSET * letter_width:
            mark_letters[component_index] = candidates[0]
            marked_sides.add((candidates[0], side))
    incomplete_indices = {
        index
        for index, unit in enumerate(line.units)
        for side in _get_required_sides(unit)
        if (index, side) not in marked_sides
    }
    return mark_letters, incomplete_indices


def find_letter_rows(unit: str, ink: Image) -> slice:
    """Return the rows of the letter image `ink` to keep.

    Detached ink, such as a neighbour's dot or part of a ruled line, is excluded on each side where `unit` has no mark.
    """
    has_ink = ink.max(1) > INK_THRESHOLD // 2
    bands = np.flatnonzero(np.diff(np.r_[0, has_ink, 0])).reshape(-1, 2)  # the start and stop of each run of rows
    if len(bands) < 2:
        return slice(0, len(ink))
    body_top, body_bottom = max(bands.tolist(), key=lambda band: int(ink[slice(*band)].sum()))
    decomposed = normalize("NFD", unit.strip(JOINERS))
    start = max(0, body_top - 1) if _UNMARKED_PATTERNS[_ABOVE].fullmatch(decomposed) else 0
    stop = body_bottom + 1 if _UNMARKED_PATTERNS[_BELOW].fullmatch(decomposed) else len(ink)
    return slice(start, stop)


@cache
def _get_required_sides(unit: str) -> frozenset[int]:
    """Return the sides on which `unit` must have a diacritic."""
    decomposed = normalize("NFD", unit)
    return frozenset(side for side, pattern in _REQUIRED_MARK_PATTERNS.items() if pattern.search(decomposed))


def _accepts_mark(unit: str, side: int) -> bool:
    return side in _get_required_sides(unit) or (side == _ABOVE and bool(_OPTIONAL_DOT_PATTERN.match(unit)))
