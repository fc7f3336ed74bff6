"""Rendering a word with each letter in its own slot, as a target that the generator can learn pixel by pixel.

Glyphs are distance fields, and "field pixels" are the pixels of those. Other lengths are in output pixels.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.fonts.face import Face
from inkmill.fonts.strokes import FIELD_MARGIN_PIXELS
from inkmill.generators.font.generator import render_ink
from inkmill.generators.font.layout import Layout, compose_canvas, lay_out_text, place_glyphs
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.recognition.preprocess import resample_image
from inkmill.generators.rendering.projection import find_best_shear
from inkmill.generators.vatr.architecture import SLOT_PIXELS
from inkmill.shards import Array, Image, Rng
from inkmill.shards.errors import RenderError
from inkmill.shards.text import is_letter, is_uppercase, split_graphemes

_BASELINE_ROW = 22.5
_MAX_HORIZONTAL_SCALE = 0.75  # In output pixels per field pixel.
_MAX_JOIN_STRETCH = 1.8  # A joining stroke is stretched by at most this factor more than its letter.
_STROKE_EDGE_LEVEL = 128  # A distance field has this value at the edge of a stroke.


class FontMetrics(NamedTuple):
    """A font's `ascent`, `x_height` and `descent`, in field pixels from its baseline, and its `slant` as a shear."""

    ascent: float
    x_height: float
    descent: float
    slant: float


def compute_font_metrics(face: Face, graphemes: Sequence[str]) -> FontMetrics:
    """Measure `face` on `graphemes`, all of which it must cover."""
    layouts = {grapheme: lay_out_text(face, WriterStyle(), grapheme, Rng()) for grapheme in graphemes}
    letters = [grapheme for grapheme in graphemes if is_letter(grapheme) and not is_uppercase(grapheme)] or graphemes
    letter_heights = [layouts[letter].baseline - FIELD_MARGIN_PIXELS for letter in letters]
    x_height = max(8.0, float(np.percentile(letter_heights, 25)))
    ascent = max(layout.baseline for layout in layouts.values()) - 1
    descent = max(len(layout.canvas) - layout.baseline for layout in layouts.values()) - 1
    specimen = lay_out_text(face, WriterStyle(), "".join(letters[:40]), Rng())
    slant = find_best_shear(
        np.arange(-0.3, 0.8, 0.05),
        lambda shear: (_remove_slant(specimen, shear, x_height) > _STROKE_EDGE_LEVEL).sum(axis=0),
    )
    return FontMetrics(max(ascent, x_height + 1), x_height, descent, slant)


def render_in_slots(face: Face, style: WriterStyle, metrics: FontMetrics, word: str) -> Image:
    """Render `word` in `face` and `style`, at `LINE_HEIGHT` and `SLOT_PIXELS` wide for each grapheme.

    A letter has the same shape at every position, which makes it quick to learn. `metrics` are those of `face`.

    Raises:
        RenderError: The font joins two graphemes of `word` in a ligature.
    """
    glyphs, cluster_starts = place_glyphs(face, replace(style, tracking=0), word, Rng())
    grapheme_count = len(split_graphemes(word))
    if len(cluster_starts) != grapheme_count + 1:
        raise RenderError("letters share a ligature")
    width = SLOT_PIXELS * grapheme_count
    field = np.zeros((LINE_HEIGHT, width + 2 * SLOT_PIXELS), np.uint8)
    for index, ((_, left, start), (_, right, end)) in enumerate(pairwise(cluster_starts)):
        canvas, baseline, indent = compose_canvas(glyphs[start:end])
        letter = _fit_letter_to_slot(
            canvas.tobytes(), len(canvas), baseline, indent + round(left), round(right - left), metrics
        )
        window = field[:, index * SLOT_PIXELS : (index + 3) * SLOT_PIXELS]
        np.maximum(window, letter, out=window)

    # Slanted ink may extend past the ends, so the first and last slots are compressed to include it.
    ink_left, ink_right = _find_ink_span(field)
    knots = np.array([0, min(SLOT_PIXELS, width / 2), max(width - SLOT_PIXELS, width / 2), width - 1])
    source_knots = [min(SLOT_PIXELS, ink_left), *knots[1:3] + SLOT_PIXELS, max(width + SLOT_PIXELS - 1, ink_right)]
    source_columns = np.interp(np.arange(width), knots, source_knots)
    compressed = resample_image(field, source_columns, np.arange(LINE_HEIGHT)[:, None])
    return render_ink(compressed, replace(style, pressure=0, softness=1.3), Rng())


@lru_cache(maxsize=20_000)
def _fit_letter_to_slot(
    field_bytes: bytes, height: int, baseline: int, indent: int, advance: int, metrics: FontMetrics
) -> Image:
    """Return a field three slots wide, with the letter in the middle one and its overhang in the other two.

    The letter's own field, of `height` rows, is passed as `field_bytes` so that it can be a cache key.
    """
    layout = Layout(np.frombuffer(field_bytes, np.uint8).reshape(height, -1), baseline, indent)
    canvas = _remove_slant(layout, metrics.slant, metrics.x_height)

    # Long ascenders and descenders are compressed, so that the x-height of every font stays large enough to read.
    x_height = np.clip(1.2 * LINE_HEIGHT * metrics.x_height / (metrics.ascent + metrics.descent), 11, 15)
    ascent = max(metrics.ascent, metrics.x_height * _BASELINE_ROW / x_height)
    descent = max(metrics.descent, metrics.x_height * (LINE_HEIGHT - _BASELINE_ROW) / x_height)
    rows = np.arange(LINE_HEIGHT)[:, None] + 0.5
    row_knots = [0, _BASELINE_ROW - x_height, _BASELINE_ROW, LINE_HEIGHT]
    source_rows = np.interp(rows, row_knots, [-ascent, -metrics.x_height, 0, descent])

    # The core contains the stems, and is centred. The joining strokes beside it are stretched to the slot's edges.
    ink_span = _find_ink_span(canvas)
    stem_mask = canvas[: max(1, int(baseline - 0.55 * metrics.x_height))].max(axis=0) > _STROKE_EDGE_LEVEL
    core_span = np.flatnonzero(stem_mask)[[0, -1]] + [-2, 2] if stem_mask.any() else ink_span
    if np.ptp(core_span) > advance:
        origin = indent + height
        core_span = np.clip(core_span, origin - 0.15 * advance, origin + 1.15 * advance)
    scale = min(_MAX_HORIZONTAL_SCALE, SLOT_PIXELS / max(advance, np.ptp(core_span), 1))
    half_width = np.ptp(core_span) * scale / 2
    join_lengths = np.maximum(1, (ink_span - core_span) * [-1, 1] - 2)
    left_scale, right_scale = np.clip((SLOT_PIXELS / 2 - half_width) / join_lengths, scale, _MAX_JOIN_STRETCH * scale)
    overhang = 2 * SLOT_PIXELS
    column_knots = [-half_width - overhang, -half_width, half_width, half_width + overhang]
    source_knots = [core_span[0] - overhang / left_scale, *core_span, core_span[1] + overhang / right_scale]
    slant_offsets = 0.8 * metrics.slant * (rows - _BASELINE_ROW + x_height / 2)
    columns = np.arange(3 * SLOT_PIXELS) - 1.5 * SLOT_PIXELS + 0.5 + slant_offsets
    return resample_image(canvas, np.interp(columns, column_knots, source_knots), source_rows + baseline - 0.5)


def _remove_slant(layout: Layout, slant: float, x_height: float) -> Image:
    """Shear the canvas of `layout` about the middle of `x_height`, and pad each end by the canvas's height."""
    height, width = layout.canvas.shape
    transform = np.array([[1, slant, height - slant * (layout.baseline - x_height / 2)], [0, 1, 0]])
    return cv2.warpAffine(layout.canvas, transform, (width + 2 * height, height))


def _find_ink_span(field: Image) -> Array:
    """Return the first and the last column of `field` that are at or near a stroke."""
    columns = np.flatnonzero(field.max(axis=0) >= min(_STROKE_EDGE_LEVEL - 48, field.max()))
    return columns[[0, -1]]
