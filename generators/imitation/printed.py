"""Erasing the printed text of a form, so that only its handwriting serves as a style sample.

Printed letters stand apart, on an exact baseline, and have few distinct heights.
"""

import cv2
import numpy as np

from inkmill.generators.recognition.segment import deskew_page
from inkmill.shards import Array, Image
from inkmill.shards.images import resize
from inkmill.shards.scans import normalize_scan

_PAGE_SIDE_PIXELS = 2400  # A page's longer side is scaled to this length.
_MIN_LETTER_HEIGHT_PIXELS = 6  # A connected component that is smaller in height or area is not a letter.
_MIN_LETTER_AREA_PIXELS = 15
_MAX_COMPONENTS = 10_000  # A page with more components is noise or dense writing, and is left unchanged.
_MIN_NEIGHBOURS = 4  # A component is scored by this many to `_MAX_NEIGHBOURS` of the nearest components in its row.
_MAX_NEIGHBOURS = 12
_MAX_NEIGHBOUR_DISTANCE = 12  # In multiples of the component's height.
_ALIGNMENT_TOLERANCE = 0.045  # Two edges are aligned if they differ by at most this fraction of the height.
_BASELINE_SLOPES = np.linspace(-0.05, 0.05, 21)[:, None]  # The slopes that a baseline may have after deskewing.
_CLEAR_PRINT_SCORE = 0.55
_DOUBTFUL_PRINT_SCORE = 0.3
_MIN_LETTER_COUNT = 10  # A page must have this many printed letters and this many handwritten ones.
_MIN_RULE_LENGTH_PIXELS = 250
_MIN_RULE_ASPECT_RATIO = 40  # Width over height.


def erase_print(grey: Image) -> Image:
    """Return the page `grey`, deskewed, with its print erased; or `grey` itself if it lacks print or handwriting."""
    page = resize(normalize_scan(grey), max(1, _PAGE_SIDE_PIXELS * len(grey) // max(grey.shape)))
    page, _, letter_size = deskew_page(page)
    if not letter_size:
        return grey
    boxes = _find_components(page)
    if len(boxes) > _MAX_COMPONENTS:
        return grey
    printed_rows = _find_printed_rows(boxes)
    if min(len(printed_rows), len(boxes) - len(printed_rows)) < _MIN_LETTER_COUNT:
        return grey
    paper_level = float(np.median(page))
    for row in printed_rows:
        left, top, width, height = boxes[row].T
        margin = int(np.median(height)) // 3  # The margin covers dots, accents and punctuation.
        top_left = left.min() - margin, top.min() - margin
        bottom_right = (left + width).max() + margin, (top + height).max()
        cv2.rectangle(page, top_left, bottom_right, paper_level, cv2.FILLED)
    return resize(_erase_empty_rules(page, paper_level), min(len(page), len(grey)))


def _erase_empty_rules(page: Image, paper_level: float) -> Image:
    """Erase the rules that no writing touches. On a form they can outnumber the lines of handwriting."""
    is_dark = cv2.dilate((page < paper_level - 20).view(np.uint8), np.ones((3, 5), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_dark)
    _, _, width, height, _ = stats.T
    is_rule = (width >= _MIN_RULE_LENGTH_PIXELS) & (width > _MIN_RULE_ASPECT_RATIO * height)
    return np.where(is_rule.take(np.asarray(labels, int)), np.uint8(paper_level), page)


def _find_printed_rows(boxes: Array) -> list[Array]:
    """Return the neighbourhood of each printed component. A clearly printed one spreads to its doubtful neighbours."""
    rows = [_find_neighbours(boxes, index) for index in range(len(boxes))]
    scores = np.array([_score_regularity(boxes[row]) for row in rows])
    row_scores = np.array([np.quantile(scores[row], 0.6) for row in rows])
    is_printed = row_scores >= _CLEAR_PRINT_SCORE
    pending = np.flatnonzero(is_printed).tolist()
    while pending:
        row = rows[pending.pop()]
        reached = row[~is_printed[row] & (row_scores[row] >= _DOUBTFUL_PRINT_SCORE)]
        is_printed[reached] = True
        pending += reached.tolist()
    return [rows[index] for index in np.flatnonzero(is_printed)]


def _find_components(page: Image) -> Array:
    """Return (left, top, width, height) rows. The page is sharpened first, since blur joins printed letters."""
    sharpened = cv2.addWeighted(page, 2.5, cv2.GaussianBlur(page, (0, 0), 2), -1.5, 0)
    kernel = np.ones((15, 15), np.uint8)
    darkest = cv2.erode(sharpened, kernel)
    is_ink = (sharpened < cv2.addWeighted(darkest, 0.6, darkest, 0, 0.4 * 255)) & (cv2.erode(page, kernel) < 190)
    stats = cv2.connectedComponentsWithStats(is_ink.view(np.uint8))[2][1:]
    is_letter = (stats[:, cv2.CC_STAT_HEIGHT] >= _MIN_LETTER_HEIGHT_PIXELS) & (
        stats[:, cv2.CC_STAT_AREA] >= _MIN_LETTER_AREA_PIXELS
    )
    return np.asarray(stats[is_letter, :4])


def _find_neighbours(boxes: Array, index: int) -> Array:
    """Return the indices of the nearest components of a similar height in the same row, `index` included."""
    heights = boxes[:, 3]
    height = heights[index]
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    dx, dy = np.abs(centres - centres[index]).T
    is_similar = (heights < 2.2 * height) & (height < 2.2 * heights)
    is_near = (dx < _MAX_NEIGHBOUR_DISTANCE * height) & (dy < 0.6 * height + 0.03 * dx)
    candidates = np.flatnonzero(is_similar & is_near)
    return np.asarray(candidates[(dx + 8 * dy)[candidates].argsort(kind="stable")[: _MAX_NEIGHBOURS + 1]])


def _score_regularity(row: Array) -> float:
    """Return the fraction of the boxes in `row` that have its first box's baseline and a recurring height."""
    if len(row) <= _MIN_NEIGHBOURS:
        return 0
    box = row[0]
    left, top, width, height = row[1:].T
    dx = left + width / 2 - (box[0] + box[2] / 2)
    dy = top + height - (box[1] + box[3])
    tolerance = max(1, _ALIGNMENT_TOLERANCE * box[3])
    has_common_height = (np.abs(height[:, None] - height) <= tolerance).sum(1) >= 3
    return float(((np.abs(dy - _BASELINE_SLOPES * dx) <= tolerance) & has_common_height).mean(1).max())
