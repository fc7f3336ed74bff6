"""Recovering accents outside a line's polygon. Layout tools often draw its top edge just above the x-height."""

import cv2
import numpy as np

from inkmill.shards import Array, Image

_MIN_BODY_DENSITY = 0.45  # A row with this fraction of the densest row's ink is between the baseline and the x-height.
_MIN_BODY_HEIGHT_PIXELS = 5

# These limits are multiples of the body height, which is the height of the lowercase letters.
_MAX_ACCENT_RISE = 1.8  # This limits the distance from the top of the body to the top of an accent.
_MAX_ACCENT_WIDTH = 2.0


def add_accents_to_mask(grey_image: Image, mask: Image) -> Image:
    """Return `mask`, extended by the small connected components just above the letters of the line in `grey_image`.

    The line must be horizontal. A descender of the previous line is connected to a letter that is beyond
    `_MAX_ACCENT_RISE`, so it is excluded.
    """
    threshold = cv2.threshold(grey_image[::2, ::2][mask[::2, ::2] > 0], 0, 1, cv2.THRESH_OTSU)[0]
    ink_mask = cv2.threshold(grey_image, threshold, 1, cv2.THRESH_BINARY_INV)[1]
    profile = _sum_rows(ink_mask & mask)
    peak_row = int(profile.argmax())
    min_body_density = _MIN_BODY_DENSITY * profile.max()
    sparse_rows = np.flatnonzero(profile < min_body_density)
    body_top = sparse_rows[sparse_rows < peak_row].max(initial=-1) + 1
    body_height = sparse_rows[sparse_rows > peak_row].min(initial=len(mask)) - body_top
    if body_height < _MIN_BODY_HEIGHT_PIXELS or not body_top:
        return mask

    _, labels, statistics, _ = cv2.connectedComponentsWithStats(ink_mask[: body_top + 1])
    _, tops, widths, heights, areas = statistics.T
    # If the lines are closely spaced, the search ends below the body of the previous line.
    upper_profile = _sum_rows(ink_mask[: max(1, body_top - 3 * body_height // 4)])
    previous_body_bottom = np.flatnonzero(upper_profile > min_body_density).max(initial=0)
    min_top = max(previous_body_bottom, body_top - _MAX_ACCENT_RISE * body_height)
    is_accent = (
        (tops > min_top)
        & (tops + heights <= body_top)
        & (widths < _MAX_ACCENT_WIDTH * body_height)
        & (areas > body_height**2 / 40)
    )
    is_accent[0] = False  # Component 0 is the background.
    excluded_accent_mask = is_accent.take(labels) & (mask[: body_top + 1] == 0)
    if not excluded_accent_mask.any():
        return mask
    extended_mask = mask.copy()
    extended_mask[: body_top + 1] |= cv2.dilate(255 * excluded_accent_mask.view(np.uint8), np.ones((5, 5), np.uint8))
    return extended_mask


def _sum_rows(mask: Image) -> Array:
    return cv2.reduce(mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
