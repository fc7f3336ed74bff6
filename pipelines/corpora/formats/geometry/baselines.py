"""Orienting baselines. Some tools draw every baseline from left to right, and others in the reading direction."""

import math
from collections.abc import Sequence

import numpy as np

from inkmill.pipelines.corpora.formats.geometry.points import Points
from inkmill.pipelines.corpora.formats.layouts import LayoutLine
from inkmill.shards.text import has_rtl
from inkmill.shards.text.unicode import get_bidi_class

_MIN_PARALLEL_COSINE = math.cos(math.radians(45))  # Two directions count as parallel if their cosine is greater.
_MIN_SIDE_BIAS = 0.2  # A smaller absolute result of `_measure_side_bias` does not show where a line's top is.


def orient_baselines(lines: Sequence[LayoutLine]) -> list[Points]:
    """Return the baselines of one page's `lines`, each ordered from left to right when its text is upright.

    Most lines are upright on their page. They show the tool's convention for the direction of a baseline, and on
    which side of a baseline the letters are.
    """
    chords = np.array([_compute_chord(line.baseline) for line in lines]).reshape(-1, 2)
    lengths = np.hypot(*chords.T)
    # A direction is 1 for a horizontal baseline from left to right, -1 for the reverse, and 0 for a vertical one.
    directions = np.sign(chords[:, 0]) * (np.abs(chords[:, 0]) > _MIN_PARALLEL_COSINE * lengths)
    side_biases = np.array(
        [_measure_side_bias(line) if length else 0 for line, length in zip(lines, lengths, strict=True)]
    )
    # The letters hang below the annotated line if it is one of eScriptorium's toplines.
    has_toplines = (side_biases * directions) @ lengths < -_MIN_SIDE_BIAS / 2 * (np.abs(directions) @ lengths)
    if has_toplines:
        side_biases = -side_biases
    is_untranscribed = not any(line.text.strip() for line in lines)  # Then only the baselines show the direction.
    may_be_rtl = np.array([is_untranscribed or has_rtl(line.text) for line in lines], bool)
    follows_reading_direction = bool((directions + side_biases / 2)[may_be_rtl] @ lengths[may_be_rtl] < 0)

    def is_reversed(line: LayoutLine, chord: Sequence[float], direction: float, side_bias: float) -> bool:
        if line.angle is not None:
            radians = math.radians(line.angle)
            projection = chord[0] * math.cos(radians) - chord[1] * math.sin(radians)
            if abs(line.angle) > 45 and abs(projection) > _MIN_PARALLEL_COSINE * math.hypot(*chord):
                return projection < 0
        # A line with no left-to-right letter, such as a number, is annotated like its right-to-left neighbours.
        expect_reversed = follows_reading_direction and (
            has_rtl(line.text) or "L" not in map(get_bidi_class, line.text)
        )
        is_upright_on_page = direction == (-1 if expect_reversed else 1)
        if is_upright_on_page or abs(side_bias) < _MIN_SIDE_BIAS:
            return expect_reversed
        return side_bias < 0

    baselines = []
    for line, chord, direction, side_bias in zip(
        lines, chords.tolist(), directions.tolist(), side_biases.tolist(), strict=True
    ):
        points = np.reshape(line.baseline, (-1, 2))
        if is_reversed(line, chord, direction, side_bias):
            points = points[::-1]
        baselines.append(tuple(points.ravel().tolist()))
    return baselines


def _compute_chord(baseline: Points) -> tuple[float, float]:
    """Return the vector from the first point of `baseline` to its last, or a zero vector if it is empty."""
    if not baseline:
        return 0, 0
    return baseline[-2] - baseline[0], baseline[-1] - baseline[1]


def _measure_side_bias(line: LayoutLine) -> float:
    """Return a value from 1, if the polygon of `line` is entirely above its baseline, to -1 if it is entirely below."""
    if len(line.polygon) < 6:
        return 0
    dx, dy = _compute_chord(line.baseline)
    tangent = np.array([dx, dy]) / math.hypot(dx, dy)
    normal = np.array([dy, -dx]) / math.hypot(dx, dy)
    polygon = np.reshape(line.polygon, (-1, 2))
    baseline = np.reshape(line.baseline, (-1, 2))
    order = (baseline @ tangent).argsort()
    heights = polygon @ normal - np.interp(polygon @ tangent, (baseline @ tangent)[order], (baseline @ normal)[order])
    return float((heights.max() + heights.min()) / max(np.ptp(heights), 1))
