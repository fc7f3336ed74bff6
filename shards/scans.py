"""Normalisation of scanned lines to dark ink on light paper. It handles negatives, polygon masks and dark rules.

Each function keeps the image's size. An image that needs no correction is returned as the same object.
"""

import cv2
import numpy as np

from inkmill.shards.images import resize, to_grey
from inkmill.shards.sample import Array, Image

_MIN_SIDE_PIXELS = 20  # A crop with a shorter side may be one punctuation mark, with more ink than paper.
_MIN_PAPER_SIDE_PIXELS = 14  # A square with this side fits inside a polygon, but not inside a stroke.
_FILL_TOLERANCE = 3  # A mask's pixels are within this many grey levels of its fill value.
_MIN_WHITE_MASK_ASPECT = 3  # At a lower aspect ratio, white paper around a short bold word resembles a mask.
_MIN_MASK_CONTRAST = 24  # A mask's fill value differs from the paper by at least this many grey levels.
_MAX_OUTLINE_ROUGHNESS = 1.5  # Mean rise per column of a polygon's top plus bottom edge. Writing is rougher.
_TILE_SIDE = 32  # A line is reduced to this height in pixels to estimate its polarity.
_MIN_STROKE_SKEWNESS = 0.7  # It applies to a tile's grey levels minus their local median.
_NOISE_VARIANCE = 4  # It is added to a tile's variance, so that a smooth tile has no skewness.
_MIN_RULE_ASPECT = 4  # In a crop with a lower aspect ratio, one stroke of a letter could span the width.
_MIN_RULE_COVERAGE = 0.9  # A rule covers this fraction of the crop's columns.
_MIN_RULE_CONTINUITY = 0.98  # A rule covers this fraction of its own span. Joined letters have word gaps.
_MIN_BARE_FRACTION = 0.2  # In this fraction of the crop's columns, no stroke touches the rule.
_MAX_RULE_CANDIDATES = 12
_MAX_RULE_SLOPE = 0.04
_MAX_RULE_THICKNESS = 0.11  # It is a fraction of the crop's height.


def normalize_scan(image: Image) -> Image:
    """Return a grey or BGR `image` with any black or white mask filled with paper, and inverted if it is a negative."""
    if min(image.shape[:2]) < _MIN_SIDE_PIXELS:
        return image
    for fill_value in (0, 255):
        mask = _find_polygon_mask(to_grey(image), fill_value)
        if mask is not None:
            image = image.copy()
            image[mask] = np.median(image[~mask], axis=0)
    return ~image if is_negative(to_grey(image)) else image


def _find_polygon_mask(grey: Image, fill_value: int) -> Array | None:
    """Return the pixels outside a line's polygon, if they are filled with `fill_value`, which is 0 or 255.

    Paper of that value also surrounds the writing, but its outline is rough or broken, and encloses only thin strokes.
    """
    height, width = grey.shape
    distance = ~grey if fill_value else grey
    if np.count_nonzero(distance[[0, -1]] <= _FILL_TOLERANCE) < 0.7 * width:
        return None
    contrast = np.median(distance[height // 3 : -height // 3 : 2, ::2])
    if contrast < _MIN_MASK_CONTRAST or (fill_value and width < _MIN_WHITE_MASK_ASPECT * height):
        return None
    is_fill = distance <= contrast / 5  # This allows for JPEG ringing.
    columns = np.flatnonzero(~is_fill.all(axis=0))
    if len(columns) < max(0.98 * np.ptp(columns), 0.7 * width):
        return None
    span = np.s_[columns[0] : columns[-1] + 1]
    depths = np.stack([is_fill[:, span].argmin(axis=0), is_fill[::-1, span].argmin(axis=0)]).astype(np.float32)
    side = max(height // (3 if fill_value else 4), _MIN_PAPER_SIDE_PIXELS)
    if (
        np.abs(np.diff(depths)).sum(axis=0).mean() > _MAX_OUTLINE_ROUGHNESS
        or np.count_nonzero(distance <= _FILL_TOLERANCE) < 0.6 * np.count_nonzero(is_fill)
        or not cv2.erode((~is_fill).view(np.uint8), np.ones((side, side), np.uint8), borderValue=0).any()
    ):
        return None
    # The opening keeps a stroke that touches the mask and has its value.
    top, bottom = cv2.morphologyEx(depths, cv2.MORPH_OPEN, np.ones((1, height // 8 | 1), np.uint8))
    rows = np.arange(height)[:, None]
    mask = np.ones(grey.shape, np.uint8)
    mask[:, span] = (rows < top) | (rows >= height - bottom)
    # The dilation covers the edge that resampling has blurred.
    return cv2.dilate(mask, np.ones((5, 5), np.uint8)).view(bool)


def is_negative(grey: Image) -> bool:
    """Return whether the strokes in `grey` are lighter than the paper.

    The result is a vote among tiles, so that a hole or a stain cannot decide it.
    """
    cumulative = cv2.calcHist([grey[::2]], [0], None, [256], [0, 256]).cumsum()
    dark, median, light = cumulative.searchsorted(cumulative[-1] * np.array([0.005, 0.5, 0.995]))
    min_ratio = np.interp(grey.shape[1] / len(grey), [0.5, 1, 4], [4, 1.7, 0.7])  # A short word can be half ink.
    if light - median <= min_ratio * (median - dark):
        return False
    height = min(len(grey), max(_TILE_SIDE, 8 * _TILE_SIDE * len(grey) // grey.shape[1]))
    downscaled = resize(grey, height)
    radius = max(1, min(height, _TILE_SIDE) // 2)
    padded = cv2.copyMakeBorder(downscaled, radius, radius, radius, radius, cv2.BORDER_REFLECT)
    residual = downscaled.astype(np.float32) - cv2.medianBlur(padded, 2 * radius + 1)[radius:-radius, radius:-radius]
    tile_grid = max(1, downscaled.shape[1] // _TILE_SIDE), max(1, height // _TILE_SIDE)
    squares = residual * residual
    variance = cv2.resize(squares, tile_grid, interpolation=cv2.INTER_AREA)
    third_moment = cv2.resize(squares * residual, tile_grid, interpolation=cv2.INTER_AREA)
    skewness = third_moment / (variance + _NOISE_VARIANCE) ** 1.5
    light_count = np.count_nonzero(skewness > _MIN_STROKE_SKEWNESS)
    dark_count = np.count_nonzero(-skewness > _MIN_STROKE_SKEWNESS)
    return bool(light_count > 2 * dark_count)


def remove_rules(grey: Image) -> Image:
    """Return `grey` without a dark rule that spans its width at or below the baseline. Crossing strokes are kept.

    Use it before extracting glyphs. It does not improve recognition, since traces of the rule remain.
    """
    height, width = grey.shape
    if width < _MIN_RULE_ASPECT * height or height < _MIN_SIDE_PIXELS:
        return grey
    ink_mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    if np.count_nonzero(cv2.reduce(ink_mask, 0, cv2.REDUCE_MAX)) < _MIN_RULE_COVERAGE * width:
        return grey
    max_thickness = round(_MAX_RULE_THICKNESS * height)
    candidates = _find_horizontal_lines(ink_mask, max_thickness)
    # The dilation covers a rule's blurred edges and its deviation from a straight line.
    padded = np.pad(cv2.dilate(ink_mask, np.ones((3, 1), np.uint8)), ((height, height), (0, 0)))
    rule_mask = np.zeros_like(padded)
    columns = np.arange(width)
    offsets = np.arange(max_thickness + 4)[:, None]
    for rows in candidates + height:
        # These masks mark the unbroken vertical runs of ink that start on the candidate line.
        run_above = padded[rows - offsets, columns].cumprod(axis=0, dtype=np.uint8)
        run_below = padded[rows + offsets, columns].cumprod(axis=0, dtype=np.uint8)
        covered = np.flatnonzero(run_above[0])
        if len(covered) < _MIN_RULE_COVERAGE * width or len(covered) < _MIN_RULE_CONTINUITY * np.ptp(covered):
            continue
        ink_above = np.count_nonzero(padded[np.arange(len(padded))[:, None] <= rows + 1])
        if 2 * ink_above < np.count_nonzero(padded):  # The letters hang from it, as from a Devanagari headline.
            continue
        run_lengths = run_above.sum(axis=0) + run_below.sum(axis=0)
        is_bare = run_lengths <= np.quantile(run_lengths[covered], 0.2) + 1
        # A short segment between two strokes may be the bottom of a letter, so it is kept.
        kernel = np.ones((1, height // 6 | 1), np.uint8)
        is_bare = cv2.morphologyEx(is_bare[None].view(np.uint8), cv2.MORPH_OPEN, kernel)
        rule_mask[rows - offsets, columns] |= run_above * is_bare
        rule_mask[rows + offsets, columns] |= run_below * is_bare
    if not rule_mask.any():
        return grey
    paper = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((2 * max_thickness + 3, 1), np.uint8))
    return np.where(rule_mask[height:-height], paper, grey)


def _find_horizontal_lines(ink_mask: Image, max_thickness: int) -> Array:
    """Return (lines, width) row indices of the straight lines that best fit the thin horizontal strokes."""
    height, width = ink_mask.shape
    thin_mask = ink_mask - cv2.morphologyEx(ink_mask, cv2.MORPH_OPEN, np.ones((max_thickness + 1 | 1, 1), np.uint8))
    horizontal_mask = cv2.morphologyEx(thin_mask, cv2.MORPH_OPEN, np.ones((1, height // 8 | 1), np.uint8))
    angle_range = np.pi / 2 - _MAX_RULE_SLOPE, np.pi / 2 + _MAX_RULE_SLOPE
    lines = cv2.HoughLines(horizontal_mask, 1, 1 / width, int(_MIN_BARE_FRACTION * width), None, 0, 0, *angle_range)
    distance, angle = np.reshape([] if lines is None else lines[:_MAX_RULE_CANDIDATES], (-1, 2)).T[..., None]
    return np.asarray(np.rint((distance - np.arange(width) * np.cos(angle)) / np.sin(angle)).clip(-1, height), int)
