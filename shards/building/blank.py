"""Detection of blank images. Noise, shading, stains, rules and the edge of a polygon mask do not count as writing."""

import cv2
import numpy as np

from inkmill.shards.images import to_grey
from inkmill.shards.sample import Array, Image

_MAX_ANALYSIS_HEIGHT = 64  # Taller images are reduced to this height, which averages out the scanner's noise.

# These thresholds are differences in grey level between ink and paper, after blurring.
_MIN_STROKE_CONTRAST = 10  # It is enough for a stroke on noiseless paper.
_CERTAIN_CONTRAST = 60  # It is enough for a stroke on any paper.
_MIN_EDGE_CONTRAST = 30  # A sharp edge rises by this much over two pixels.
_MIN_MARK_CONTRAST = 40  # It applies to an image of a single character.
_MIN_SOLID_CONTRAST = 110  # It applies to a shape that is too wide for a stroke.

# These limits are fractions of the image's height.
_MAX_STROKE_WIDTH = 0.25  # A wider dark area is a rule, a stain or shading.
_MIN_STROKE_HEIGHT = 0.09  # A lower dark area is a speck.
_MAX_RULE_THICKNESS = 0.1

_NOISE_FACTOR = 4  # A stroke's contrast exceeds the paper's median contrast by this factor.
_MIN_TEXTURED_FRACTION = 0.4  # If less of the image has texture, the texture is writing on noiseless paper.
_MIN_STROKES_PER_LETTER = 0.2  # A row through handwriting crosses more than one stroke for each letter.
_MAX_LETTER_COUNT = 40  # A longer label needs no more strokes than this many letters do.


def is_blank(image: Image, text: str = "") -> bool:
    """Return whether `image` has too little ink for the label `text`. Ink may be darker or lighter than the paper.

    If `text` is empty, the number of letters is estimated from the image's aspect ratio.
    """
    grey = to_grey(image)
    is_vertical_line = len(grey) > 3 * grey.shape[1] and len(text) > 1
    if is_vertical_line:
        grey = cv2.transpose(grey)
    if len(grey) > _MAX_ANALYSIS_HEIGHT:
        size = max(1, round(grey.shape[1] * _MAX_ANALYSIS_HEIGHT / len(grey))), _MAX_ANALYSIS_HEIGHT
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    letter_count = sum(map(str.isalnum, text)) if text else grey.shape[1] / len(grey)
    if text and letter_count <= 1 and _has_mark(grey):
        return False
    blurred = cv2.GaussianBlur(grey, (3, 3), 0)
    if _has_clear_writing(blurred, letter_count):
        return False
    mask = _find_polygon_mask(grey)
    is_textured = _find_textured_area(grey)
    min_stroke_count = max(1, _MIN_STROKES_PER_LETTER * min(letter_count, _MAX_LETTER_COUNT))
    for positive in (blurred, cv2.bitwise_not(blurred)):
        if _count_strokes(positive, mask, is_textured) >= min_stroke_count:
            return False
    return bool(mask.any()) or not _has_solid_shape(blurred)


def has_sharp_edge(image: Image) -> bool:
    """Return whether the middle rows of `image` have a sharp vertical edge, which generated paper never has.

    This fast path accepts nearly every generated sample, in a small fraction of the time of `is_blank`.
    """
    middle = image[len(image) * 3 // 8 : len(image) * 5 // 8]
    return image.shape[1] > 2 and cv2.norm(middle[:, 2:], middle[:, :-2], cv2.NORM_INF) > _CERTAIN_CONTRAST


def _has_mark(grey: Image) -> bool:
    """Return whether `grey` may show a lone mark, which can look like a speck or a rule, or fill its whole image."""
    darkest, lightest, *_ = cv2.minMaxLoc(cv2.GaussianBlur(grey, (3, 3), 0))
    return lightest - darkest >= _MIN_MARK_CONTRAST or (darkest < 128 and grey.shape[1] < 2 * len(grey))


def _has_clear_writing(blurred: Image, letter_count: float) -> bool:
    """Return whether a third of the middle rows of `blurred` cross enough edges for `letter_count` letters.

    This fast path accepts most lines in a tenth of the time. A horizontal rule spans too few rows to pass. An edge
    that recurs in the same column further down belongs to a vertical rule, and is not counted.
    """
    height, width = blurred.shape
    if min(height, width) < 16:
        return False
    middle = blurred[height // 4 : height * 7 // 8]
    offset = height // 8
    is_edge = cv2.absdiff(middle[:, 2:], middle[:, :-2]) > _MIN_EDGE_CONTRAST
    edge_counts = np.sort((is_edge[:-offset] > is_edge[offset:]).sum(axis=1, dtype=np.uint16))
    return bool(edge_counts[len(edge_counts) * 2 // 3] >= max(8, min(letter_count, _MAX_LETTER_COUNT), width / 40))


def _find_polygon_mask(grey: Image) -> Image:
    """Return 255 where a constant fill surrounds the line's polygon, whose jagged edge would count as strokes."""
    for fill_value in np.unique(grey[[0, 0, -1, -1], [0, -1, 0, -1]]):
        is_fill = cv2.morphologyEx((grey == fill_value).view(np.uint8), cv2.MORPH_OPEN, _make_kernel(3, 3))
        labels: Array = cv2.connectedComponents(is_fill)[1]
        is_outside = np.zeros(labels.max() + 1, np.uint8)
        is_outside[labels[[0, -1]]] = 255
        is_outside[0] = 0
        mask = cv2.dilate(is_outside[labels], _make_kernel(5, 5))
        # Writing on noiseless paper leaves no large, light area outside the mask.
        interior = grey[cv2.dilate(mask, _make_kernel(len(grey) // 3, len(grey))) == 0]
        if mask.any() and interior.size > 0.1 * grey.size and np.median(interior) > 100:
            return mask
    return np.zeros_like(grey)


def _find_textured_area(grey: Image) -> Image:
    """Return a boolean mask of the paper that has noise. The constant fill outside a polygon has none."""
    variation = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _make_kernel(3, 3))
    return cv2.erode(variation, _make_kernel(len(grey) // 8 | 1, len(grey) // 8 | 1)) > 0


def _count_strokes(positive: Image, mask: Image, is_textured: Image) -> int:
    """Return the greatest number of narrow dark strokes that one row of `positive` crosses outside `mask`."""
    height, width = positive.shape
    contrast: Image = _compute_contrast(positive & ~mask, 1, int(_MAX_STROKE_WIDTH * height) | 3) & ~mask
    noise = np.median(contrast[is_textured]) if is_textured.mean() > _MIN_TEXTURED_FRACTION else 0
    # A printed rule is uneven along its length, so its own contrast is subtracted.
    rules = _compute_contrast(cv2.blur(positive, (height, 1)), int(_MAX_RULE_THICKNESS * height) | 3, 1)
    is_dark = cv2.subtract(contrast, rules) >= np.clip(_NOISE_FACTOR * noise, _MIN_STROKE_CONTRAST, _CERTAIN_CONTRAST)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_dark.view(np.uint8))
    heights = stats[:, cv2.CC_STAT_HEIGHT]
    widths = stats[:, cv2.CC_STAT_WIDTH]
    is_stroke = heights >= max(2, _MIN_STROKE_HEIGHT * height)
    if width > 2 * height:  # Vertical rules are excluded, except in a tight crop of a few letters.
        is_stroke &= (heights < height) | (widths > _MAX_STROKE_WIDTH * height)
    is_stroke[0] = False  # Component 0 is the background.
    edges = np.diff(is_stroke.take(np.asarray(labels, np.int32)), axis=1, prepend=False, append=False)
    return int(np.count_nonzero(edges, axis=1).max()) // 2


def _has_solid_shape(blurred: Image) -> bool:
    """Return whether there is a long dark shape, with paper above and below, that is too thick or steep for a rule."""
    kernel = _make_kernel(max(3, len(blurred) // 16), 1)
    is_dark = cv2.erode(_compute_contrast(blurred, len(blurred) | 1, 1), kernel) >= _MIN_SOLID_CONTRAST
    return bool(is_dark.any(axis=0).mean() >= 0.25 and is_dark.any(axis=1).mean() >= _MAX_RULE_THICKNESS)


def _compute_contrast(positive: Image, max_height: int, max_width: int) -> Image:
    """Return how much darker each pixel is than the adjacent paper, in dark areas below `max_height` x `max_width`."""
    return cv2.morphologyEx(positive, cv2.MORPH_BLACKHAT, _make_kernel(max_height, max_width))


def _make_kernel(height: int, width: int) -> Image:
    return np.ones((max(1, height), width), np.uint8)
