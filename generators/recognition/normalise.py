"""Line normalisation: extracting the ink of a scan, and warping it to a level line with a fixed x-height.

An archetype is the 16-row Unifont bitmap of a grapheme. The body of a line is the band of its small letters.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.recognition.preprocess import find_horizontal_runs, resample_image, whiten_paper
from inkmill.generators.rendering.projection import compute_projection_profile, find_best_shear
from inkmill.generators.rendering.textures import MAX_IMAGE_WIDTH
from inkmill.shards import Array, Image
from inkmill.shards.images import resize, to_grey
from inkmill.shards.scans import normalize_scan, remove_rules

LINE_MARGIN = 8  # Pixels of paper at each end of a normalised line. Two margins make a word space.
_ARCHETYPE_MIDLINE = 9.5  # The row at the centre of the body in an archetype.
_OUTPUT_MIDLINE = 17.5  # The row at the centre of the body in a normalised line.
_ARCHETYPE_SCALE = 1.85  # Output rows per archetype row.
_BODY_QUANTILES = np.array([0.1, 0.9])  # The quantiles of the ink's y coordinates that estimate the body.
_TYPICAL_BODY_ROWS = 5.9, 13.4  # The archetype rows at those quantiles in ordinary text.
_UNCOMPRESSED_RADIUS = 8  # Output rows on each side of the midline that are never compressed.
_TYPICAL_COMPRESSION = 1.35  # The typical factor by which the other rows are compressed.
_MIN_RULE_LENGTH = 1.2  # Length of a ruled line, as a multiple of the image height.
_MAX_BORDER_DISTANCE = 1  # A stroke within this many pixels of the image border counts as crossing it.
_CANDIDATE_SLOPES = np.linspace(-0.12, 0.12, 17)


class NormalisedLine(NamedTuple):
    """A normalised `image`, in which column x of the source image is at `scale` * x + `shift`."""

    image: Image
    scale: float
    shift: float


def normalise_line(image: Image, archetypes: Image | None = None, deskew: bool = True) -> NormalisedLine:
    """Return the line in `image` as black on white, LINE_HEIGHT high, with a fixed x-height.

    Args:
        image: The scanned line.
        archetypes: The archetypes of its label, if that is known. They give the rows in which the ink belongs, so
            that "on" is not enlarged to the height of "fly".
        deskew: Whether to level a sloping line.
    """
    grey = resize(to_grey(image), min(len(image), 4 * LINE_HEIGHT))
    if grey.shape[1] > MAX_IMAGE_WIDTH:
        grey = resize(grey, len(grey), MAX_IMAGE_WIDTH)
    foreground = extract_foreground(grey, has_bars=None if archetypes is None else _has_bars(archetypes))
    ys, xs = np.nonzero(foreground > 100)
    if not len(ys):
        return NormalisedLine(np.full((LINE_HEIGHT, LINE_HEIGHT), 255, np.uint8), 1, 0)
    left = xs.min()
    ink_width = xs.max() + 1 - left
    slope = 0.0
    # The slope of a short word cannot be distinguished from the shape of its letters.
    if deskew and ink_width > 6 * np.ptp(np.quantile(ys, _BODY_QUANTILES)):
        slope = _estimate_slope(ys, xs)

    quantile_rows = np.quantile(ys - slope * xs, [0.001, *_BODY_QUANTILES, 0.999])
    top, body_top, body_bottom, bottom = quantile_rows + np.array([-1, 0, 1, 2])
    expected_top, expected_bottom = _estimate_body_rows(archetypes)
    body_scale = _ARCHETYPE_SCALE * (expected_bottom - expected_top) / (body_bottom - body_top)
    scale = min(4.0, body_scale, MAX_IMAGE_WIDTH / ink_width)
    midline_offset = _ARCHETYPE_SCALE * (_ARCHETYPE_MIDLINE - (expected_top + expected_bottom) / 2) / scale
    midline = (body_top + body_bottom) / 2 + midline_offset

    row_offsets = _compute_row_offsets(scale * np.array([midline - top, bottom - midline]))[:, None] / scale
    source_xs = left + (np.arange(int(scale * ink_width) + 2 * LINE_MARGIN) + 0.5 - LINE_MARGIN) / scale
    if scale < 0.8:
        foreground = cv2.GaussianBlur(foreground, (0, 0), 0.35 / scale)
    line = resample_image(foreground, source_xs - 0.5, midline + row_offsets + slope * source_xs - 0.5, cubic=True)
    return NormalisedLine(~line, scale * grey.shape[1] / image.shape[1], LINE_MARGIN - scale * left)


def _estimate_slope(ys: Array, xs: Array) -> float:
    """Return the slope of the text line whose ink pixels are at `ys` and `xs`."""

    def compute_row_profile(slope: float) -> Array:
        rows = ys - slope * xs
        return compute_projection_profile(rows - rows.min())

    return find_best_shear(_CANDIDATE_SLOPES, compute_row_profile)


def _estimate_body_rows(archetypes: Image | None) -> Array:
    """Return the rows of `archetypes` at `_BODY_QUANTILES` of their ink, or those of ordinary text without any."""
    if archetypes is None or not archetypes.any():
        return np.array(_TYPICAL_BODY_ROWS)
    cumulative_ink = np.cumsum([0, *archetypes.sum((0, 2))])
    return np.asarray(np.interp(_BODY_QUANTILES * cumulative_ink[-1], cumulative_ink, np.arange(len(cumulative_ink))))


def _compute_row_offsets(ink_extents: Array) -> Array:
    """Return the distance from the midline at which each output row samples the scaled line.

    `ink_extents` are the heights of the scaled ink above and below the midline. Ascenders and descenders that do not
    fit are compressed, by at most half, and not cut off.
    """
    available_extents = np.array([_OUTPUT_MIDLINE, LINE_HEIGHT - _OUTPUT_MIDLINE]) - 0.5
    ascent, descent = np.clip(ink_extents, available_extents, 2 * available_extents - _UNCOMPRESSED_RADIUS)
    knots = [0.5, _OUTPUT_MIDLINE - _UNCOMPRESSED_RADIUS, _OUTPUT_MIDLINE + _UNCOMPRESSED_RADIUS, LINE_HEIGHT - 0.5]
    offsets = [-ascent, -_UNCOMPRESSED_RADIUS, _UNCOMPRESSED_RADIUS, descent]
    return np.asarray(np.interp(np.arange(LINE_HEIGHT) + 0.5, knots, offsets))


def restore_proportions(line: Image, height: int, stroke_weight: float = 0) -> Image:
    """Return the generated normalised `line` at `height`, with ascenders and descenders of their usual length.

    In the result paper is 0, and ink is up to 255. The strokes are sharpened, since a decoder blurs where it is
    uncertain. `stroke_weight` ranges from -1 for thinner strokes to 1 for bolder ones.
    """
    knots = np.array([0, _OUTPUT_MIDLINE - _UNCOMPRESSED_RADIUS, _OUTPUT_MIDLINE + _UNCOMPRESSED_RADIUS, LINE_HEIGHT])
    expanded_knots = np.cumsum([0, *np.diff(knots) * [_TYPICAL_COMPRESSION, 1, _TYPICAL_COMPRESSION]])
    scale = height / expanded_knots[-1]
    source_ys = np.interp((np.arange(height) + 0.5) / scale, expanded_knots, knots)[:, None]
    source_xs = (np.arange(round(scale * line.shape[1])) + 0.5) / scale
    foreground = resample_image(~line, source_xs - 0.5, source_ys - 0.5, cubic=True)
    blurred = cv2.GaussianBlur(foreground, (0, 0), 1.1 * scale)
    return cv2.addWeighted(foreground, 2.1, blurred, -1.05 + 0.4 * stroke_weight, -20)


def extract_foreground(grey: Image, has_bars: bool | None) -> Image:
    """Return the ink of the scan `grey`, without ruled lines: 0 on paper under any lighting, and 255 inside a stroke.

    Args:
        grey: The scanned line.
        has_bars: Whether its text has long horizontal strokes, which could be mistaken for rules. If True, nothing
            is erased. If None, the text is unknown, and a faint rule is erased only if it crosses the image.
    """
    grey = normalize_scan(grey)
    foreground = ~whiten_paper(grey if has_bars else remove_rules(grey), len(grey) // 2)
    if not has_bars:
        _erase_faint_rules(foreground, must_cross_image=has_bars is None)
    ink_mask = _compute_otsu_mask(foreground)
    if not ink_mask.any() or ink_mask.all():
        return np.zeros_like(foreground)
    ink_level = float(np.quantile(foreground[ink_mask > 0], 0.8))
    paper_level = float(np.median(foreground[ink_mask == 0]))
    black_level = paper_level + 0.12 * (ink_level - paper_level)
    gain = 255 / max(ink_level - black_level, 16)
    return cv2.addWeighted(foreground, gain, foreground, 0, -gain * black_level)


def _compute_otsu_mask(foreground: Image) -> Image:
    return cv2.threshold(foreground, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]


def _erase_faint_rules(foreground: Image, must_cross_image: bool) -> None:
    """Set the ruled lines above and below the body of the text in `foreground` to 0, in place."""
    faint_mask = cv2.dilate((foreground > np.median(foreground) + 15).astype(np.uint8), np.ones((2, 1), np.uint8))
    run_mask = find_horizontal_runs(faint_mask, int(0.6 * len(foreground)))
    text_ys = np.nonzero(_compute_otsu_mask(foreground) > run_mask)[0]
    if not len(text_ys):
        return
    body_top, body_bottom = np.quantile(text_ys, _BODY_QUANTILES)
    protected_top = max(0, int(1.15 * body_top - 0.15 * body_bottom) - 1)
    protected_bottom = int(1.15 * body_bottom - 0.15 * body_top) + 2
    run_mask[protected_top:protected_bottom] = 0
    foreground[_select_rules(run_mask, must_cross_image)] = 0


def _select_rules(run_mask: Image, must_cross_image: bool) -> Image:
    """Return a mask of the horizontal strokes in `run_mask` that are too long to belong to a letter.

    With `must_cross_image`, a stroke must also reach at least two borders of the image.
    """
    image_height, image_width = run_mask.shape
    bridged_mask = cv2.dilate(run_mask, np.ones((3, image_height // 3 | 1), np.uint8))  # This joins broken rules.
    component_count, component_ids = cv2.connectedComponents(bridged_mask)
    is_rule = np.zeros(component_count, bool)
    for component_id in range(1, component_count):
        left, top, width, height = cv2.boundingRect((component_ids == component_id) * run_mask)
        border_distances = left, top, image_width - left - width, image_height - top - height
        crosses_image = sum(distance <= _MAX_BORDER_DISTANCE for distance in border_distances) > 1
        is_rule[component_id] = width > _MIN_RULE_LENGTH * image_height and (crosses_image or not must_cross_image)
    return np.asarray(is_rule.take(np.asarray(component_ids, int)) & (run_mask > 0))


def _has_bars(archetypes: Image) -> bool:
    """Return whether any of `archetypes` has a horizontal stroke outside the body, or one wider than a Latin letter."""

    def has_run(mask: Array, length: int) -> bool:
        return bool(sliding_window_view(mask, length, 2).all(3).any())

    ink_mask = archetypes.astype(bool)
    return has_run(ink_mask[:, [0, 1, 2, 14, 15]], 6) or has_run(ink_mask, 10)
