"""Polygons for lines that have a baseline, and either no polygon or one that is too thin to hold their ink."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.shards import Array, Image

MAX_LINE_SPACING_PIXELS = 400  # This bounds the search for ink around a baseline that has no neighbour.
_MAX_INDEX_DISTANCE = 1000  # Only lines within this distance in the file's order are tested as neighbours.
_MIN_SPACING = 0.25  # A baseline that is nearer than this fraction of the page's median spacing is a duplicate.
_MIN_INK_COVERAGE = 0.2  # This fraction of a baseline's columns must have ink near it.
_MIN_CONTRAST = 16  # The mean grey levels of ink and paper must differ by this much.
_PADDING = 0.12  # This fraction of the ink's height is added above and below it.
_HANGING_WEIGHT = 0.4  # Ink below a baseline has this weight in the search for the letters, which hang in some scripts.

# The extents of a typical line, as fractions of the line spacing.
_TYPICAL_ASCENT = 0.65
_TYPICAL_DESCENT = 0.3

# These ink densities of rows are fractions of the density of a line's densest row.
_MAX_GAP_DENSITY = 0.5  # The rows between two lines are sparser than this.
_MIN_NEIGHBOUR_RISE = 0.1  # The density rises again by this much in the next line.
_MIN_BODY_DENSITY = 0.3  # The rows of the lowercase letters are at least this dense.


class Extents(NamedTuple):
    """The vertical extents of a line's ink, in pixels.

    Attributes:
        ascent: The height of the ink above the baseline.
        descent: The depth of the ink below the baseline.
        body_height: The height of the lowercase letters.
    """

    ascent: float
    descent: float
    body_height: float


def estimate_line_spacings(baselines: Sequence[Sequence[float]]) -> list[float]:
    """Return the distance from each of `baselines` to the nearest other one that overlaps half of its length.

    A baseline that has no such neighbour gets the median of the others, or infinity if no baseline has one.
    """
    endpoints = np.array([(*line[:2], *line[-2:]) if line else (0, 0, 0, 0) for line in baselines]).reshape(-1, 2, 2)
    chords = endpoints[:, 1] - endpoints[:, 0]
    centers = endpoints.mean(axis=1)
    lengths = np.hypot(*chords.T)
    spacings = np.full(len(endpoints), math.inf)
    for index in np.flatnonzero(lengths):
        window = np.s_[max(0, index - _MAX_INDEX_DISTANCE) : index + _MAX_INDEX_DISTANCE]
        length = lengths[index]
        dx, dy = chords[index] / length
        parallel_offsets, distances = np.abs((centers[window] - centers[index]) @ [[dx, -dy], [dy, dx]]).T
        is_neighbour = (
            (parallel_offsets <= lengths[window] / 2) & (lengths[window] > length / 2) & (distances > 0.005 * length)
        )
        spacings[index] = distances[is_neighbour].min(initial=math.inf)
    is_measured = np.isfinite(spacings)
    if is_measured.any():
        median = np.median(spacings[is_measured])
        spacings[~is_measured | (spacings < _MIN_SPACING * median)] = median
    return list(map(float, spacings))


def compute_thickness(polygon: Array) -> float:
    """Return the area of `polygon` divided by its length, or 0 if it has fewer than three points."""
    if len(polygon) < 3:
        return 0
    points = polygon.astype(np.float32)
    return float(cv2.contourArea(points) / max(*cv2.minAreaRect(points)[1], 1e-9))


def compute_normal(baseline: Array) -> Array:
    """Return the unit vector that points from `baseline` towards the tops of its letters."""
    dx, dy = baseline[-1] - baseline[0]
    return np.array([dy, -dx]) / max(math.hypot(dx, dy), 1e-9)


def offset_baseline(baseline: Array, ascent: float, descent: float) -> Array:
    """Return the polygon that extends from `ascent` above `baseline` to `descent` below it."""
    normal = compute_normal(baseline)
    return np.concatenate([baseline + ascent * normal, baseline[::-1] - descent * normal])


def estimate_polygon(baseline: Array, line_spacing: float) -> Array:
    """Return the polygon of a typical line on `baseline` for `line_spacing`, without reading the image."""
    line_spacing = min(line_spacing, float(np.hypot(*(baseline[-1] - baseline[0]))) / 2)
    return offset_baseline(baseline, _TYPICAL_ASCENT * line_spacing, _TYPICAL_DESCENT * line_spacing)


def measure_extents(strip: Image) -> Extents | None:
    """Return the extents of the writing on the middle row of `strip`, or None if no ink is near that row.

    `strip` is a horizontal line with its surroundings, dark on light. Only the strokes that reach the baseline count.
    """
    ink = _extract_strokes(strip)
    if ink is None:
        return None
    height = len(strip)
    offsets = np.arange(height, dtype=np.int16) - height // 2
    ink_distances = np.where(ink, np.abs(offsets[:, None]), height).min(axis=0)  # (width,)
    radius = np.quantile(ink_distances, _MIN_INK_COVERAGE) + 1
    if radius > height / 4:
        return None
    _, components = cv2.connectedComponents(ink)
    line_mask = np.isin(components, components[np.abs(offsets) <= radius]) & (ink > 0)
    cumulative_ink = line_mask.sum(axis=1).cumsum()
    top, bottom = cumulative_ink.searchsorted(cumulative_ink[-1] * np.array([0.002, 0.998]))
    padding = _PADDING * (bottom - top) + 1
    # Strokes connect closely spaced lines, so the extents also end at the gaps in the ink's profile.
    profile = cv2.GaussianBlur(ink.sum(axis=1, dtype=float)[:, None], (1, 0), 1, sigmaY=height / 50).ravel()
    is_near = np.abs(offsets) <= radius + height / 6
    peak = int((profile * is_near * np.where(offsets <= 0, 1, _HANGING_WEIGHT)).argmax())
    top = max(top - padding, peak - _find_gap(profile[peak::-1]))
    bottom = min(bottom + padding, peak + _find_gap(profile[peak:]))
    sparse_rows = np.flatnonzero(profile < _MIN_BODY_DENSITY * profile[peak])
    body_height = sparse_rows[sparse_rows > peak].min(initial=height) - sparse_rows[sparse_rows < peak].max(initial=0)
    return Extents(float(height // 2 - top), float(bottom - height // 2), float(min(body_height, bottom - top)))


def _extract_strokes(strip: Image) -> Image | None:
    """Return a mask that is 1 on the ink of `strip` other than ruled lines, or None if it has no ink."""
    ink = cv2.threshold(strip, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    if cv2.mean(strip, 1 - ink)[0] - cv2.mean(strip, ink)[0] < _MIN_CONTRAST:
        return None
    height, width = ink.shape
    dilated_ink = cv2.dilate(ink, np.ones((1, 5), np.uint8))  # This also detects a slanted vertical rule.
    horizontal_kernel = np.ones((1, max(height, width // 4) | 1), np.uint8)
    vertical_kernel = np.ones((3 * height // 4 | 1, 1), np.uint8)
    horizontal_rules = cv2.morphologyEx(ink, cv2.MORPH_OPEN, horizontal_kernel, borderValue=0)
    vertical_rules = cv2.morphologyEx(dilated_ink, cv2.MORPH_OPEN, vertical_kernel, borderValue=0)
    return cv2.subtract(cv2.subtract(ink, horizontal_rules), vertical_rules)


def _find_gap(profile: Array) -> float:
    """Return the index of the lowest density between the line at index 0 and the next, or infinity if none follows."""
    minima = np.minimum.accumulate(profile)
    is_next_line = (minima < _MAX_GAP_DENSITY * profile[0]) & (profile > minima + _MIN_NEIGHBOUR_RISE * profile[0])
    return float(profile[: is_next_line.argmax()].argmin()) if is_next_line.any() else math.inf
