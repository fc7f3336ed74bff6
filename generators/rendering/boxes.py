"""Bounding boxes of the graphemes and words in a finished image.

A map of cluster IDs goes through the same warp as the ink, so each foreground pixel can be traced to its cluster.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from inkmill.shards import Array, Box, Boxes
from inkmill.shards.images import ImagePatch
from inkmill.shards.text import split_graphemes
from inkmill.shards.text.direction import compute_visual_indices

# (left, top, -right, -bottom). With the far sides negated, the union of several boxes is their element-wise minimum.
_Extent = list[int]
_GraphemeExtents = tuple[str, list[_Extent]]  # A grapheme, and the extent of each of its clusters.


def render_cluster_map(clusters: Sequence[Sequence[ImagePatch]], shape: tuple[int, ...], left: int, top: int) -> Array:
    """Return a 16-bit map that holds the ID of the cluster with the most ink at each pixel, or 0 where there is none.

    Args:
        clusters: The ink patches of each cluster. A cluster's ID is its index plus 1.
        shape: The height and width of the map.
        left: The x coordinate of the map's first column, in the coordinates of the patches.
        top: The y coordinate of the map's first row, in the coordinates of the patches.
    """
    cluster_map = np.zeros(shape, np.uint16)
    max_ink = np.zeros(shape, np.uint8)
    for cluster_id, patches in enumerate(clusters, 1):
        for x, y, ink in patches:
            window = np.s_[y - top : y - top + len(ink), x - left : x - left + ink.shape[1]]
            window_max_ink = max_ink[window]
            np.copyto(cluster_map[window], cluster_id, where=ink > window_max_ink)
            np.maximum(window_max_ink, ink, out=window_max_ink)
    return cluster_map


def find_boxes(text: str, grapheme_spans: Sequence[range], cluster_map: Array, foreground_mask: Array) -> Boxes:
    """Return the boxes of the words and graphemes of `text`, in logical order. Those without ink are omitted.

    Args:
        text: The label of the image.
        grapheme_spans: The cluster indices of each grapheme, from left to right.
        cluster_map: The result of `render_cluster_map`, warped like the image.
        foreground_mask: True at the ink pixels of the image.
    """
    cluster_count = max(span.stop for span in grapheme_spans)
    extents = _compute_cluster_extents(cluster_map, foreground_mask, cluster_count)
    extents_by_index = {
        index: extents[span.start : span.stop]
        for index, span in zip(compute_visual_indices(text), grapheme_spans, strict=True)
    }
    graphemes = [(grapheme, extents_by_index[index]) for index, grapheme in enumerate(split_graphemes(text))]
    words = [list(word) for is_space, word in groupby(graphemes, lambda item: item[0] == " ") if not is_space]
    return {
        "words": _merge_into_boxes(words),
        "graphemes": _merge_into_boxes([grapheme] for word in words for grapheme in word),
    }


def _compute_cluster_extents(cluster_map: Array, foreground_mask: Array, cluster_count: int) -> list[_Extent]:
    """Return the extent of each cluster's foreground pixels. A cluster with none has the largest int on all sides."""
    pixel_indices = np.flatnonzero(foreground_mask & (cluster_map > 0))
    rows, columns = np.divmod(pixel_indices, cluster_map.shape[1])
    cluster_indices = cluster_map.take(pixel_indices).astype(int) - 1
    sides = np.full((4, cluster_count), np.iinfo(int).max)
    for side, coordinates in zip(sides, (columns, rows, -columns - 1, -rows - 1), strict=True):
        np.minimum.at(side, cluster_indices, coordinates)
    extents: list[_Extent] = sides.T.tolist()
    return extents


def _merge_into_boxes(groups: Iterable[list[_GraphemeExtents]]) -> list[Box]:
    """Return one box for each of the `groups` of graphemes that has any ink."""
    boxes: list[Box] = []
    for group in groups:
        extents = [extent for _, grapheme_extents in group for extent in grapheme_extents]
        left, top, negated_right, negated_bottom = map(min, zip(*extents, strict=True))
        if negated_right < 0:
            text = "".join(grapheme for grapheme, _ in group)
            boxes.append({"text": text, "box": [left, top, -negated_right, -negated_bottom]})
    return boxes
