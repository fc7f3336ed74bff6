"""Enforcing a gap around small punctuation marks. A mark that touches a stroke is read as part of that stroke."""

from collections.abc import Sequence

import numpy as np

from inkmill.generators.glyphs.lines import INK_THRESHOLD
from inkmill.shards.images import ImagePatch

SMALL_PUNCTUATION = frozenset(".,:;'")
_MIN_GAP_PIXELS = 2
_MIN_DIGIT_GAP_PIXELS = 6  # This is wider, since a reader cannot restore a missed decimal point from context.
_ROW_MARGIN = 5  # A neighbour's ink counts if it is within this many rows of the mark.


def separate_punctuation(patches: Sequence[ImagePatch], units: Sequence[str]) -> list[ImagePatch]:
    """Return `patches`, shifted to the right so that each small punctuation mark has the minimum gap on both sides.

    `units` holds the grapheme of each patch.
    """
    shifted_patches = list(patches[:1])
    shift = 0
    for index, (x, y, ink) in enumerate(patches[1:], 1):
        left_unit = units[index - 1]
        right_unit = units[index]
        if left_unit in SMALL_PUNCTUATION or right_unit in SMALL_PUNCTUATION:
            mark = patches[index - 1] if left_unit in SMALL_PUNCTUATION else patches[index]
            gap = _measure_gap(shifted_patches[-1], (x + shift, y, ink), mark)
            if gap is not None:
                min_gap = _MIN_DIGIT_GAP_PIXELS if left_unit.isdigit() or right_unit.isdigit() else _MIN_GAP_PIXELS
                shift += max(0, min_gap - gap)
        shifted_patches.append((x + shift, y, ink))
    return shifted_patches


def _measure_gap(left: ImagePatch, right: ImagePatch, mark: ImagePatch) -> int | None:
    """Return the gap in pixels between `left` and `right` near the rows of `mark`, or None if ink is missing there."""
    _, mark_top, mark_ink = mark
    mark_rows = mark_top + np.flatnonzero((mark_ink > INK_THRESHOLD).any(1))
    if not len(mark_rows):
        return None
    rows = range(mark_rows[0] - _ROW_MARGIN, mark_rows[-1] + _ROW_MARGIN + 1)
    left_columns = _find_ink_columns(left, rows)
    right_columns = _find_ink_columns(right, rows)
    if not left_columns or not right_columns:
        return None
    return right_columns[0] - left_columns[-1] - 1


def _find_ink_columns(patch: ImagePatch, rows: range) -> list[int]:
    """Return the columns of the line in which `patch` has ink within `rows`."""
    x, y, ink = patch
    band = ink[max(0, rows.start - y) : max(0, rows.stop - y)]
    return [x + column for column in np.flatnonzero((band > INK_THRESHOLD).any(0)).tolist()]
