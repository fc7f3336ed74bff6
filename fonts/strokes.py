"""Converting glyph masks to signed distance fields, with the font's own outline or restroked with a pen.

A field pixel holds 128 + `FIELD_LEVELS_PER_PIXEL` * (its distance inside the edge of the glyph). Fields are composited
with a maximum and stay valid under a warp, and a final linear ramp sets a writer's stroke weight and edge softness.
Each glyph is therefore rasterised only once.
"""

from typing import Literal

import cv2
import numpy as np

from inkmill.shards import Array, Image

Pen = Literal["font", "round", "broad"]

OVERSAMPLING_FACTOR = 3  # A field pixel spans this many mask pixels on each axis.
FIELD_LEVELS_PER_PIXEL = 32  # A distance of one field pixel equals this many grey levels.
FIELD_MARGIN_PIXELS = 4  # A field extends this far beyond each side of its glyph.

# These three are in field pixels.
_MIN_STROKE_RADIUS = 0.85
_MAX_EROSION = 1.0  # A pen removes at most this much from each edge of a stroke.
_PEN_RADII: dict[Pen, float] = {"font": 0, "round": 1.25, "broad": 0.35}

_BROAD_NIB_KERNEL = cv2.line(np.zeros((13, 13), np.uint8), (1, 10), (11, 2), 1)  # Its angle is about 40 degrees.
_DOT_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_NEIGHBOURHOOD_KERNEL = np.ones((5, 5), np.uint8)


def compute_distance_field(mask: Image, pen: Pen, has_centre_lines: bool) -> Image:
    """Return the quantised distance field of a glyph.

    Args:
        mask: The oversampled glyph, including its margin, with 1 on the foreground.
        pen: "font" keeps the outline. The other pens restroke the glyph along its centre lines.
        has_centre_lines: Whether `mask` already consists of centre lines.
    """
    radius = _PEN_RADII[pen]
    if has_centre_lines:
        radius -= 0.25
    if pen != "font":
        mask = _restroke_mask(mask, pen, radius, has_centre_lines)
    signed_distance: Array = cv2.distanceTransform(1 - mask, cv2.DIST_L2, 5)  # It is positive outside the glyph.
    left, top, width, height = cv2.boundingRect(mask)
    region = np.s_[max(0, top - 1) : top + height + 1, max(0, left - 1) : left + width + 1]
    signed_distance[region] -= cv2.distanceTransform(mask[region], cv2.DIST_L2, 5)
    field_size = [side // OVERSAMPLING_FACTOR for side in mask.shape[::-1]]
    depth: Array = radius - cv2.resize(signed_distance, field_size, interpolation=cv2.INTER_AREA) / OVERSAMPLING_FACTOR
    # Hairlines are thickened, so that they do not vanish at a light stroke weight.
    depth += (_MIN_STROKE_RADIUS - cv2.dilate(depth, _NEIGHBOURHOOD_KERNEL)).clip(0, _MIN_STROKE_RADIUS)
    return quantise_distance_field(depth)


def quantise_distance_field(depth: Array) -> Image:
    """Convert `depth`, the signed distance inside the edge in field pixels, to 8-bit field values."""
    return np.asarray((128.5 + FIELD_LEVELS_PER_PIXEL * depth).clip(0, 255), np.uint8)


def _restroke_mask(mask: Image, pen: Pen, radius: float, has_centre_lines: bool) -> Image:
    """Return the mask that gives the strokes of `pen` once it is dilated by `radius`."""
    if has_centre_lines:
        return _apply_broad_nib(mask) if pen == "broad" else mask
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 5) / OVERSAMPLING_FACTOR
    centre_lines = _compute_centre_lines(mask, depth)
    # A serif or dot on a stroke has no centre line of its own, and may be all that distinguishes two letters. So a
    # region that is thicker than the median stroke keeps its shape, and the erosion of a heavy stroke is limited.
    median_depth = float(np.median(depth[centre_lines > 0])) if centre_lines.any() else 0
    thick_regions = depth > np.clip(median_depth - _PEN_RADII["round"], 0.4, _MAX_EROSION) + radius
    strokes = _apply_broad_nib(centre_lines) if pen == "broad" else centre_lines
    return np.asarray(strokes | thick_regions, np.uint8)


def _apply_broad_nib(centre_lines: Image) -> Image:
    """Dilate `centre_lines` with the nib. Dots are dilated with a disc, since the nib would make them accents."""
    _, component_ids, stats, _ = cv2.connectedComponentsWithStats(centre_lines)
    is_dot = stats[:, 2:4].max(axis=1) <= 2 * OVERSAMPLING_FACTOR
    dots = centre_lines * is_dot.take(np.asarray(component_ids, int))
    return np.asarray(cv2.dilate(centre_lines - dots, _BROAD_NIB_KERNEL) | cv2.dilate(dots, _DOT_KERNEL), np.uint8)


def _compute_centre_lines(mask: Image, depth: Array) -> Image:
    """Skeletonise `mask`. `depth` is its distance transform, in field pixels."""
    from skimage.morphology import skeletonize

    centre_lines = np.asarray(skeletonize(mask, method="lee") > 0, np.uint8)
    # The skeleton of a dot or a short tick is a point or is empty, so such a component is only eroded.
    _, component_ids, stats, _ = cv2.connectedComponentsWithStats(mask)
    for component_id, (_, _, width, height, _) in enumerate(stats[1:], 1):
        component_depth = np.where(component_ids == component_id, depth, 0)
        if max(width, height) < 3.2 * OVERSAMPLING_FACTOR * component_depth.max():
            centre_lines[component_depth > 0.75 * component_depth.max()] = 1
    return centre_lines
