"""Conversion between logical order, in which labels are stored, and visual order, which is left to right."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count

import regex

from inkmill.shards.text.bidi import RTL_BIDI_CLASSES, mirror_cluster, reorder_runs, to_visual_order
from inkmill.shards.text.segmentation import canonicalise_label, split_clusters, split_graphemes
from inkmill.shards.text.unicode import BIDI_CONTROLS, get_bidi_class

_REORDERING_PATTERN = regex.compile(rf"[\p{{bc=R}}\p{{bc=AL}}\p{{bc=AN}}{BIDI_CONTROLS}]")
_LTR_PATTERN = regex.compile(rf"[\p{{bc=L}}\p{{bc=EN}}\p{{bc=AN}}{BIDI_CONTROLS}]")
_STRONG_PATTERN = regex.compile(r"[\p{bc=L}\p{bc=R}\p{bc=AL}]")
_LEFT_TO_RIGHT_MARK = "\u200e"
_RIGHT_TO_LEFT_MARK = "\u200f"
_MIN_DIRECTION_AGREEMENT = 0.9  # This fraction of the labels must share a base direction for it to count as common.


class _IndexedCluster(str):
    """A cluster that keeps its logical index through reordering."""

    logical_index: int


def split_directional_runs(text: str) -> list[tuple[str, bool]]:
    """Return the runs of `text` from left to right: each one's text in logical order, and whether it is RTL."""
    if text.isascii() or not _REORDERING_PATTERN.search(text):
        return [(text, False)]
    if not _LTR_PATTERN.search(text):
        return [(text, True)]
    return [("".join(run), is_rtl) for run, is_rtl in reorder_runs(split_clusters(text))]


def is_rtl_paragraph(text: str) -> bool:
    """Return whether the first letter or direction mark of `text`, which sets its base direction, is right-to-left."""
    match = _STRONG_PATTERN.search(text)
    return match is not None and get_bidi_class(match[0]) in RTL_BIDI_CLASSES


def has_rtl(text: Iterable[str]) -> bool:
    """Return whether any character or grapheme of `text` is right-to-left."""
    return any(get_bidi_class(grapheme) in RTL_BIDI_CLASSES for grapheme in text)


def get_visual_graphemes(text: str) -> list[str]:
    """Return the graphemes of `text` from left to right, with the brackets of right-to-left runs mirrored."""
    visual_graphemes: list[str] = []
    for run, is_rtl in split_directional_runs(text):
        graphemes = split_graphemes(run)
        visual_graphemes += map(mirror_cluster, reversed(graphemes)) if is_rtl else graphemes
    return visual_graphemes


def compute_visual_indices(text: str) -> list[int]:
    """Return the logical index of each grapheme of `text`, in visual order."""
    logical_indices = count()
    clusters = [_IndexedCluster(cluster) for cluster in split_clusters(text)]
    for cluster in clusters:
        cluster.logical_index = -1 if cluster in BIDI_CONTROLS else next(logical_indices)
    return [cluster.logical_index for run, is_rtl in reorder_runs(clusters) for cluster in run[:: -1 if is_rtl else 1]]


def to_logical_text(visual_graphemes: Sequence[str], is_rtl: bool | None = None) -> str:
    """Return the label that is displayed as `visual_graphemes`.

    A bidirectional line may have two such labels. `is_rtl` is the base direction, which selects one of them. If it is
    None, the base direction is that of the majority of the letters.
    """
    class_counts = Counter(map(get_bidi_class, visual_graphemes))
    rtl_count = class_counts["R"] + class_counts["AL"]
    ltr_count = class_counts["L"]
    if not rtl_count:
        graphemes = to_visual_order(visual_graphemes, is_rtl=False) if class_counts["AN"] else visual_graphemes
        return canonicalise_label("".join(graphemes))
    if is_rtl is None or not ltr_count:
        return canonicalise_label("".join(to_visual_order(visual_graphemes, is_rtl=rtl_count > ltr_count)))
    return add_direction_mark("".join(to_visual_order(visual_graphemes, is_rtl)), is_rtl)


def add_direction_mark(text: str, is_rtl: bool) -> str:
    """Return the label of `text` in the base direction `is_rtl`. It starts with a direction mark only if necessary."""
    mark = _RIGHT_TO_LEFT_MARK if is_rtl else _LEFT_TO_RIGHT_MARK
    return canonicalise_label(mark + text)


def detect_common_direction(labels: Iterable[str]) -> bool | None:
    """Return whether those of `labels` that contain right-to-left letters have a right-to-left base direction.

    The result is None unless 90% of them agree.
    """
    direction_counts = Counter(is_rtl_paragraph(label) for label in labels if not label.isascii() and has_rtl(label))
    for is_rtl, label_count in direction_counts.items():
        if label_count >= _MIN_DIRECTION_AGREEMENT * direction_counts.total():
            return is_rtl
    return None


def add_mirrored_forms(charset: Collection[str]) -> set[str]:
    """Return the graphemes that `get_visual_graphemes` can produce for a text in `charset`."""
    graphemes = set(charset)
    if has_rtl(charset):
        graphemes.update(map(mirror_cluster, charset))
    return graphemes
