"""Lay out a text in one writer's style, by composing the cached distance fields of its glyphs on a canvas."""

from bisect import bisect
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inkmill.fonts.face import LETTER_HEIGHT_PIXELS, Face, Glyph
from inkmill.fonts.shaping import OVERLINE_DELETION_TABLE, OVERLINE_SPANS, itemise_text
from inkmill.fonts.strokes import FIELD_MARGIN_PIXELS, quantise_distance_field
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.shards import Image, Rng
from inkmill.shards.errors import RenderError
from inkmill.shards.text import is_invisible

_OVERLINE_GAP_PIXELS = 0.2 * LETTER_HEIGHT_PIXELS  # The distance from the top of the letters up to their overline.
_OVERLINE_RADIUS_PIXELS = 1.3
_PITCH_MULTIPLE = 32  # Column lengths are rounded up to this, so that each glyph is cached at few pitches.

PlacedGlyphs = list[tuple[int, int, Glyph]]  # The x and y of the top left corner of each glyph's distance field.
# A shaping cluster's offset in the text without overlines, the pen's x at its start, and the index of its first glyph.
ClusterStart = tuple[int, float, int]


class OverlineGlyph(Glyph):
    """A horizontal stroke above one or more letters."""


class Layout(NamedTuple):
    """A text that is laid out, but not yet warped or inked.

    Attributes:
        canvas: A distance field, with `FIELD_MARGIN_PIXELS` around the ink.
        baseline: The row of the baseline.
        indent: The column at which the pen started.
    """

    canvas: Image
    baseline: int
    indent: int


def lay_out_text(face: Face, style: WriterStyle, text: str, rng: Rng) -> Layout:
    """Lay out `text` in `face`, with the pen and spacing of `style`. `rng` varies the width of each space."""
    placed_glyphs, _ = place_glyphs(face, style, text, rng)
    return compose_canvas(placed_glyphs)


def place_glyphs(face: Face, style: WriterStyle, text: str, rng: Rng) -> tuple[PlacedGlyphs, list[ClusterStart]]:
    """Shape `text` in `face`, and position its glyphs with the spacing of `style`. `rng` varies each space's width.

    Returns:
        The glyphs, and the start of each cluster from left to right. A last entry with offset -1 marks the end.

    Raises:
        RenderError: If a visible character, or the whole text, has no ink.
    """
    placed_glyphs: PlacedGlyphs = []
    cluster_starts: list[ClusterStart] = []
    pen_x = 0.0
    run_offset = 0
    scale = face.scale
    glyph_cache = face.glyphs[style.pen]
    for overlined_run, is_rtl, is_cursive in itemise_text(text):
        run = overlined_run if overlined_run.isascii() else overlined_run.translate(OVERLINE_DELETION_TABLE)
        invisible_characters = () if run.isascii() else set(filter(is_invisible, run))
        tracking = 0.0 if is_cursive else style.tracking
        first_cluster_index = len(cluster_starts)
        current_cluster = -1
        is_cluster_rendered = True
        for glyph_info, glyph_position in face.shape_run(run, is_rtl):
            cluster = glyph_info.cluster
            if cluster != current_cluster and run[cluster] not in invisible_characters:
                if not is_cluster_rendered:
                    raise RenderError("empty glyph")
                current_cluster = cluster
                cluster_starts.append((run_offset + cluster, pen_x, len(placed_glyphs)))
                if run[cluster] == " ":
                    is_cluster_rendered = True
                    pen_x += _sample_word_gap(style, is_cursive, rng)
                    continue
                is_cluster_rendered = False
                pen_x += tracking

            glyph_id = glyph_info.codepoint  # After shaping, HarfBuzz stores the glyph ID in this field.
            x_offset, y_offset, x_advance, _ = glyph_position.position
            glyph = glyph_cache[glyph_id] if glyph_id in glyph_cache else face.rasterize_glyph(glyph_id, style.pen)
            if glyph is not None:
                y = glyph.top - round(y_offset * scale) if y_offset else glyph.top
                placed_glyphs.append((round(pen_x + x_offset * scale) + glyph.left, y, glyph))
                is_cluster_rendered = True
            pen_x += x_advance * scale
        if not is_cluster_rendered:
            raise RenderError("empty glyph")

        if len(run) < len(overlined_run):
            run_starts = [(offset - run_offset, x, index) for offset, x, index in cluster_starts[first_cluster_index:]]
            run_starts.append((-1, pen_x, len(placed_glyphs)))
            placed_glyphs += _place_overlines(overlined_run, run_starts, placed_glyphs)
        run_offset += len(run)

    if not placed_glyphs:
        raise RenderError("no ink")
    cluster_starts.append((-1, pen_x, len(placed_glyphs)))
    return placed_glyphs, cluster_starts


def compose_canvas(placed_glyphs: PlacedGlyphs) -> Layout:
    """Return the element-wise maximum of the distance fields of `placed_glyphs`, on a canvas that just holds them.

    The canvas and the glyphs are stored in column-major order with one pitch, so each glyph is one contiguous slice.
    """
    left, top, _ = placed_glyphs[0]
    right = left
    bottom = top
    for x, y, glyph in placed_glyphs:  # These comparisons take half the time of `min` and `max`.
        if x < left:
            left = x
        if y < top:
            top = y
        if x + glyph.width > right:
            right = x + glyph.width
        if y + glyph.height > bottom:
            bottom = y + glyph.height
    width = right - left
    height = bottom - top

    pitch = -(-height // _PITCH_MULTIPLE) * _PITCH_MULTIPLE
    canvas = np.zeros((width + 1) * pitch, np.uint8)
    origin = left * pitch + top
    maximum = np.maximum
    for x, y, glyph in placed_glyphs:
        start = x * pitch + y - origin
        window = canvas[start : start + glyph.width * pitch]
        maximum(window, glyph[pitch], out=window)
    return Layout(canvas.reshape(-1, pitch)[:width, :height].T, -top, -left)


def _sample_word_gap(style: WriterStyle, is_cursive: bool, rng: Rng) -> float:
    # A gap may vanish only in a cursive run, where the final letter form still shows the end of the word.
    if is_cursive and style.has_uneven_gaps:
        return style.word_gap * (1.3 * rng.uniform() ** 2 - 0.15)
    return style.word_gap * rng.uniform(0.75, 1.25)


def _place_overlines(overlined_run: str, run_starts: list[ClusterStart], placed_glyphs: PlacedGlyphs) -> PlacedGlyphs:
    """Return a stroke for each overline in `overlined_run`. Strokes that touch merge, above their tallest letter."""
    spans = _find_overline_spans(overlined_run, sorted(offset for offset, _, _ in run_starts[:-1]))
    strokes: list[tuple[float, float, int]] = []  # The left end, the right end, and the top of the letters below.
    for (offset, left, start_index), (_, right, end_index) in pairwise(run_starts):
        if offset not in spans:
            continue
        stroke_left, stroke_right = (left + fraction * (right - left) for fraction in spans[offset])
        top = min(y for _, y, _ in placed_glyphs[start_index:end_index]) + FIELD_MARGIN_PIXELS
        if strokes and stroke_left - strokes[-1][1] < 1:
            stroke_left, _, previous_top = strokes.pop()
            top = min(top, previous_top)
        strokes.append((stroke_left, stroke_right, top))

    overlines: PlacedGlyphs = []
    for left, right, top in strokes:
        glyph = _render_overline(max(2, round(right - left)))
        overlines.append((round(left) + glyph.left, round(top - _OVERLINE_GAP_PIXELS) + glyph.top, glyph))
    return overlines


def _find_overline_spans(overlined_run: str, cluster_offsets: list[int]) -> dict[int, tuple[float, float]]:
    """Map the offset of each overlined cluster to the ends of its overline, as fractions of the cluster's width."""
    spans: dict[int, tuple[float, float]] = {}
    overline_count = 0
    for index, character in enumerate(overlined_run):
        if character in OVERLINE_SPANS:
            overline_count += 1
            offset = cluster_offsets[bisect(cluster_offsets, index - overline_count) - 1]
            ends = OVERLINE_SPANS[character] + spans.get(offset, ())
            spans[offset] = min(ends), max(ends)
    return spans


@lru_cache(maxsize=256)
def _render_overline(length: int) -> Glyph:
    """Return the distance field of a horizontal stroke that is `length` pixels long."""
    half_height = FIELD_MARGIN_PIXELS + 1
    rows, columns = np.ogrid[-half_height : half_height + 1, -FIELD_MARGIN_PIXELS : length + FIELD_MARGIN_PIXELS]
    distances = np.hypot(rows, columns - np.clip(columns, 1, length - 2))
    distance_field = quantise_distance_field(_OVERLINE_RADIUS_PIXELS - distances)
    return OverlineGlyph(distance_field, -FIELD_MARGIN_PIXELS, -half_height)
