"""The Unicode bidirectional algorithm (UAX 9), applied to whole clusters."""

import re
from collections.abc import Sequence
from itertools import groupby

from bidi import get_display

from inkmill.shards.text.unicode import BIDI_CONTROLS, get_bidi_class

RTL_BIDI_CLASSES = frozenset({"R", "AL"})
# The Unicode tables of `python-bidi` are outdated, so each cluster is replaced with a character of its bidi class.
# Clusters of other classes, such as brackets, are passed unchanged.
_CLASS_PROXIES = {"L": "a", "R": "א", "AL": "ا", "EN": "0", "AN": "٠", "ES": "+", "ET": "#", "CS": ",", "WS": " "}
_CLASS_PROXIES |= {"NSM": "\u0300", "BN": "\u200d"}
_LEVEL_PATTERN = re.compile(r"Level\(\s*(\d+)")


def reorder_runs[Text: str](clusters: Sequence[Text], is_rtl: bool | None = None) -> list[tuple[list[Text], bool]]:
    """Split a line into directional runs, ordered from left to right. Bidi controls are dropped.

    Args:
        clusters: The grapheme clusters of the line, in logical order.
        is_rtl: The base direction. If it is None, the first letter or direction mark determines it.

    Returns:
        For each run, its clusters in logical order, and whether it is right-to-left.
    """
    levels = _compute_embedding_levels(clusters, is_rtl)
    runs = [
        (level, [cluster for _, cluster in run if cluster not in BIDI_CONTROLS])
        for level, run in groupby(zip(levels, clusters, strict=True), key=lambda pair: pair[0])
    ]
    for min_level in range(max(levels, default=0), 0, -1):  # This loop is rule L2.
        groups = groupby(runs, key=lambda run: run[0] >= min_level)
        runs = [run for is_reversed, group in groups for run in list(group)[:: -1 if is_reversed else 1]]
    return [(run, level % 2 == 1) for level, run in runs if run]


def to_visual_order(clusters: Sequence[str], is_rtl: bool | None = None) -> list[str]:
    """Return `clusters` from left to right, with the brackets of right-to-left runs mirrored.

    `is_rtl` is the base direction, as in `reorder_runs`.
    """
    visual_clusters: list[str] = []
    for run, is_rtl_run in reorder_runs(clusters, is_rtl):
        visual_clusters += map(mirror_cluster, reversed(run)) if is_rtl_run else run
    return visual_clusters


def mirror_cluster(cluster: str) -> str:
    """Return the form in which `cluster` is displayed in right-to-left text, such as ")" for "("."""
    if get_bidi_class(cluster) != "ON":
        return cluster
    from fontTools.unicodedata import mirrored

    code_point = ord(cluster[0])
    return chr(mirrored(code_point) or code_point) + cluster[1:]


def _compute_embedding_levels(clusters: Sequence[str], is_rtl: bool | None) -> list[int]:
    """Return the embedding level of each of `clusters`, in a line whose base direction is `is_rtl`."""
    proxies = [_CLASS_PROXIES.get(get_bidi_class(cluster), cluster[0]) for cluster in clusters]
    base_direction = None
    if is_rtl is not None:
        base_direction = "R" if is_rtl else "L"
    # The library exposes levels only in its debug output, which lists one for each byte of the UTF-8 encoding.
    debug_output = str(get_display("".join(proxies), base_dir=base_direction, debug=True))
    byte_levels = _LEVEL_PATTERN.findall(debug_output)
    levels = []
    byte_offset = 0
    for proxy in proxies:
        levels.append(int(byte_levels[byte_offset]))
        byte_offset += len(proxy.encode())
    return levels
