"""Projection profiles, and the search over them that estimates the slant of strokes or the skew of lines."""

from collections.abc import Callable, Iterable

import numpy as np

from inkmill.shards import Array

_SMOOTHING_KERNEL = [1, 2, 1]


def find_best_shear(candidates: Iterable[float], compute_profile: Callable[[float], Array]) -> float:
    """Return the first of `candidates` whose projection profile has the largest sum of squares.

    Upright strokes concentrate their ink in few columns, and horizontal lines in few rows, which maximises that sum.

    Args:
        candidates: The shear factors or angles to evaluate.
        compute_profile: Returns the amount of ink in each column or row after it is sheared by one candidate.
    """
    return float(max(candidates, key=lambda candidate: (compute_profile(candidate) ** 2).sum()))


def compute_projection_profile(coordinates: Array) -> Array:
    """Return a smoothed histogram, with bins of 1 pixel, of the non-negative `coordinates` of ink pixels.

    Each pixel is divided linearly between two bins. Otherwise a shear that gives integer coordinates would be favoured.
    """
    lower_bins, fractions = np.divmod(coordinates, 1)
    bins = np.r_[lower_bins, lower_bins + 1].astype(int)
    weights = np.r_[1 - fractions, fractions]
    return np.convolve(np.bincount(bins, weights, minlength=1), _SMOOTHING_KERNEL)
