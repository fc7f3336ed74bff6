"""Estimating the boundaries between letters from a CTC alignment.

CTC emits each letter at one frame, its peak, which may lie early or late in the letter. That offset is similar for all
letters of a class, so the distance between two peaks is the first class's right extent plus the second's left extent.
"""

from collections.abc import Sequence

import numpy as np

from inkmill.shards import Array, Image

# The prior is that a peak lies in the middle of a letter of median width. It has the weight of this many letters.
_PRIOR_WEIGHT = 4
_PRIOR_EXTENT = 0.5
_ITERATION_COUNT = 20
_CANDIDATE_LAGS = np.linspace(-0.45, 0.45, 13)  # in units of the median spacing


def compute_median_spacing(peaks: Array, line_height: int) -> float:
    """Return the median distance between consecutive `peaks`, or half of `line_height` if there is only one."""
    return float(np.median(np.diff(peaks))) if len(peaks) > 1 else line_height / 2


def find_edges(inks: Sequence[Image], labels: Sequence[Sequence[str]], peaks: Sequence[Array]) -> list[Array]:
    """Return, for each line, the columns before, between and after its letters.

    Args:
        inks: The lines, without their slant.
        labels: The units of each line, from left to right.
        peaks: For each line, the column at which CTC emits each unit.
    """
    classes, class_ids = np.unique(np.concatenate(labels), return_inverse=True)
    line_class_ids = np.split(class_ids, np.cumsum([len(label) for label in labels])[:-1])
    spacings = [compute_median_spacing(line_peaks, len(ink)) for line_peaks, ink in zip(peaks, inks, strict=True)]
    left_extents, right_extents = _fit_extents(line_class_ids, peaks, spacings, len(classes))

    def compute_line_edges(line_index: int, lag: float) -> Array:
        line_peaks = peaks[line_index]
        right = np.maximum(0.05, right_extents[line_class_ids[line_index]] + lag)
        left = np.maximum(0.05, left_extents[line_class_ids[line_index]] - lag)
        first_edge = line_peaks[0] - (left[0] + 0.7) * spacings[line_index]
        inner_edges = line_peaks[:-1] + np.diff(line_peaks) * right[:-1] / (right[:-1] + left[1:])
        last_edge = line_peaks[-1] + (right[-1] + 0.7) * spacings[line_index]
        return np.asarray(np.clip(np.r_[first_edge, inner_edges, last_edge], 0, inks[line_index].shape[1] - 1))

    def measure_crossed_ink(lag: float) -> int:
        sampled_indices = range(0, len(inks), 1 + len(inks) // 100)
        return sum(int(inks[index][:, compute_line_edges(index, lag).astype(int)].sum()) for index in sampled_indices)

    # Distances between peaks do not determine a lag that all classes share, so minimise the ink that the edges cross.
    best_lag = min(_CANDIDATE_LAGS, key=measure_crossed_ink)
    return [compute_line_edges(line_index, best_lag) for line_index in range(len(inks))]


def _fit_extents(
    line_class_ids: Sequence[Array], peaks: Sequence[Array], spacings: Sequence[float], class_count: int
) -> tuple[Array, Array]:
    """Return each class's left and right extent from its peak, in median spacings, by alternating least squares."""
    first_ids = np.concatenate([class_ids[:-1] for class_ids in line_class_ids])
    second_ids = np.concatenate([class_ids[1:] for class_ids in line_class_ids])
    distances = np.concatenate(
        [np.minimum(np.diff(line_peaks) / spacing, 3) for line_peaks, spacing in zip(peaks, spacings, strict=True)]
    )
    left_extents = right_extents = np.full(class_count, _PRIOR_EXTENT)
    for _ in range(_ITERATION_COUNT):
        right_extents = _compute_class_means(first_ids, distances - left_extents[second_ids], class_count)
        left_extents = _compute_class_means(second_ids, distances - right_extents[first_ids], class_count)
    return left_extents, right_extents


def _compute_class_means(class_ids: Array, values: Array, class_count: int) -> Array:
    """Return the mean of `values` for each class, regularised towards `_PRIOR_EXTENT`."""
    sums = np.bincount(class_ids, values, class_count) + _PRIOR_EXTENT * _PRIOR_WEIGHT
    counts = np.bincount(class_ids, None, class_count) + _PRIOR_WEIGHT
    return np.asarray(sums / counts)
