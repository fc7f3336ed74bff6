"""Group the glyphs of a laid-out text by shaping cluster, as the input of `rendering.boxes`."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, pairwise

from inkmill.fonts.shaping import OVERLINE_DELETION_TABLE, TATWEEL, itemise_text
from inkmill.generators.font.layout import ClusterStart, OverlineGlyph, PlacedGlyphs
from inkmill.shards.images import ImagePatch
from inkmill.shards.text import split_graphemes


def collect_font_clusters(
    text: str, placed_glyphs: PlacedGlyphs, cluster_starts: Sequence[ClusterStart], has_tatweels: bool
) -> tuple[list[list[ImagePatch]], list[range]]:
    """Return the ink patches of each cluster in text order, and the cluster indices of each grapheme in visual order.

    A ligature is one cluster of several graphemes. An overline that spans several letters is divided among them.

    Args:
        text: The text that was shaped.
        placed_glyphs: The glyphs from `place_glyphs`.
        cluster_starts: The cluster boundaries from `place_glyphs`.
        has_tatweels: Whether `text` holds tatweels that the label lacks. Each then belongs to the preceding letter.
    """
    patches_by_offset = _group_patches_by_offset(placed_glyphs, cluster_starts)
    cluster_offsets = sorted(patches_by_offset)
    grapheme_spans: list[range] = []
    run_offset = 0
    for run, is_rtl, _ in itemise_text(text):
        graphemes = split_graphemes(run.translate(OVERLINE_DELETION_TABLE))
        grapheme_offsets = accumulate(map(len, graphemes), initial=run_offset)
        boundaries = [
            offset
            for offset, grapheme in zip(grapheme_offsets, [*graphemes, ""], strict=True)
            if not (has_tatweels and grapheme.startswith(TATWEEL))
        ]
        run_spans = [
            range(bisect(cluster_offsets, start) - 1, bisect(cluster_offsets, end - 1))
            for start, end in pairwise(boundaries)
        ]
        grapheme_spans += reversed(run_spans) if is_rtl else run_spans
        run_offset = boundaries[-1]
    return [patches_by_offset[offset] for offset in cluster_offsets], grapheme_spans


def _group_patches_by_offset(
    placed_glyphs: PlacedGlyphs, cluster_starts: Sequence[ClusterStart]
) -> dict[int, list[ImagePatch]]:
    """Map each cluster's text offset to its glyphs' distance fields, and to the columns of any overline above it."""
    overlines = [(x, y, glyph) for x, y, glyph in placed_glyphs if isinstance(glyph, OverlineGlyph)]
    patches_by_offset: dict[int, list[ImagePatch]] = {}
    for (offset, left, start_index), (_, right, end_index) in pairwise(cluster_starts):
        patches = [
            (x, y, glyph.distance_field)
            for x, y, glyph in placed_glyphs[start_index:end_index]
            if not isinstance(glyph, OverlineGlyph)
        ]
        for x, y, overline in overlines:
            start_column = max(0, round(left) - x)
            end_column = min(overline.width, round(right) - x)
            if start_column < end_column:
                patches.append((x + start_column, y, overline.distance_field[:, start_column:end_column]))
        patches_by_offset[offset] = patches
    return patches_by_offset
