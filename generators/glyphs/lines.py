"""Normalising one writer's aligned lines to upright letters, one size and a straight baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inkmill.generators.glyphs.forms import has_joining_forms
from inkmill.generators.recognition.preprocess import resample_image
from inkmill.generators.rendering.projection import compute_projection_profile, find_best_shear
from inkmill.shards import Array, Image

INK_THRESHOLD = 90  # A pixel above this value is part of a stroke.
# The median letter of a joining script is a tall stem or has dots, so its target height is multiplied by this.
JOINING_SCRIPT_SCALE = 1.4
_LETTER_HEIGHT_FRACTION = 0.27  # The target height of the median letter is this fraction of the line height.
_BASELINE_SIGMA_LETTERS = 4  # The baseline is smoothed by a Gaussian with this standard deviation.
_CANDIDATE_SLANTS = np.linspace(-0.6, 1.4, 21)  # A slant is the rightward shift for each pixel of height.
_MAX_JOINING_SCRIPT_SLANT = 0.35


class AlignedLine(NamedTuple):
    """A line image with the boundaries of its letters.

    Attributes:
        ink: The upright image, from 0 on paper to 255.
        units: The letters and spaces, from left to right.
        edges: The columns before, between and after the units.
        confirmed_mask: For each unit, whether the recogniser agrees with the label.
    """

    ink: Image
    units: list[str]
    edges: Array
    confirmed_mask: Array

    @property
    def centres(self) -> Array:
        """The middle column of each unit."""
        return np.asarray((self.edges[1:] + self.edges[:-1]) / 2)

    @property
    def letter_indices(self) -> Array:
        """The indices of the units that are not spaces."""
        return np.flatnonzero([unit != " " for unit in self.units])


def estimate_slant(inks: Sequence[Image], is_joining_script: bool = False) -> float:
    """Return the median slant of up to 8 of the lines `inks`.

    With `is_joining_script`, only small slants are considered. Such a script is nearly upright, and its long diagonal
    descenders would be mistaken for a slant.
    """
    candidates = _CANDIDATE_SLANTS
    if is_joining_script:
        candidates = candidates[np.abs(candidates) < _MAX_JOINING_SCRIPT_SLANT]
    return float(np.median([_estimate_line_slant(ink, candidates) for ink in inks[:: 1 + len(inks) // 8]]))


def _estimate_line_slant(ink: Image, candidates: Array) -> float:
    ys, xs = np.nonzero(ink > 128)
    # Adding the height keeps the coordinates non-negative.
    return find_best_shear(candidates, lambda slant: compute_projection_profile(xs + slant * ys + len(ink)))


def remove_slant(ink: Image, columns: Array, slant: float) -> tuple[Image, Array]:
    """Return `ink` sheared to remove `slant`, and the new positions of `columns` at the mean row of the ink."""
    height, width = ink.shape
    ys = np.arange(height)[:, None]
    xs = np.arange(-height, width + height) - slant * (ys - height // 2)
    mean_row = np.average(np.arange(height), weights=ink.sum(1))
    return resample_image(ink, xs, ys, cubic=True), columns + height + slant * (mean_row - height // 2)


def compute_unit_medians(lines: Sequence[AlignedLine], values: Sequence[Array]) -> dict[str, Array]:
    """Return the median of `values` for each distinct unit. `values[i][j]` belongs to `lines[i].units[j]`."""
    values_by_unit = defaultdict(list)
    for line, line_values in zip(lines, values, strict=True):
        for unit, value in zip(line.units, line_values, strict=True):
            values_by_unit[unit].append(value)
    return {unit: np.median(unit_values, 0) for unit, unit_values in values_by_unit.items()}


def normalize_baselines(lines: Sequence[AlignedLine], height: int) -> list[AlignedLine]:
    """Return one writer's `lines` with a straight baseline, scaled for an output line of `height` pixels.

    Each letter is compared with the other instances of its unit, so no knowledge of the script's baseline is needed.
    The resulting images are `1.5 * height` pixels high, with the letters centred vertically.
    """
    line_extents = [_measure_vertical_extents(line) for line in lines]
    # For each unit, this is the offset of its middle from the line's middle, and its height.
    medians = compute_unit_medians(lines, [extents - [np.median(extents[:, 0]), 0] for extents in line_extents])
    letter_height = np.median([medians[line.units[index]][1] for line in lines for index in line.letter_indices])
    if any(has_joining_forms(line.units) for line in lines):
        letter_height /= JOINING_SCRIPT_SCALE

    normalized_lines = []
    for line, extents in zip(lines, line_extents, strict=True):
        indices = line.letter_indices
        median_offsets, median_heights = np.transpose([medians[line.units[index]] for index in indices])
        relative_size = float(np.clip(np.median(extents[indices, 1] / median_heights), 0.5, 2))
        midline_rows = _smooth_midline(extents[indices, 0] - relative_size * median_offsets)
        scale = min(3, _LETTER_HEIGHT_FRACTION * height / letter_height / relative_size)
        columns = np.arange(int(scale * line.ink.shape[1]) + 1) / scale
        row_offsets = np.arange(-3 * height // 4, 3 * height // 4)[:, None] / scale
        rows = row_offsets + np.interp(columns, line.centres[indices], midline_rows)
        ink = cv2.GaussianBlur(line.ink, (0, 0), 0.35 / scale) if scale < 0.8 else line.ink  # to prevent aliasing
        ink = resample_image(ink, columns, rows, cubic=True)
        normalized_lines.append(line._replace(ink=ink, edges=line.edges * scale))
    return normalized_lines


def _smooth_midline(rows: Array) -> Array:
    """Return `rows`, one estimate of the line's middle for each letter, after a median and a Gaussian filter."""
    medians = np.median(sliding_window_view(np.pad(rows, 2, "reflect"), 5), 1)
    return np.asarray(cv2.GaussianBlur(medians[:, None], (0, 0), _BASELINE_SIGMA_LETTERS)[:, 0])


def _measure_vertical_extents(line: AlignedLine) -> Array:
    """Return the middle row and the height of each unit's ink, with shape (units, 2).

    A unit without ink gets the values of the whole line.
    """
    stroke_mask = line.ink > INK_THRESHOLD
    unit_profiles = np.add.reduceat(stroke_mask, line.edges.astype(int), 1, dtype=np.int32)[:, :-1]
    profiles = unit_profiles + stroke_mask.mean(1)[:, None] + 1e-9
    cumulative_fractions = profiles.cumsum(0) / profiles.sum(0)
    top = (cumulative_fractions < 0.05).sum(0)
    bottom = (cumulative_fractions < 0.95).sum(0) + 1
    return np.asarray(np.c_[(top + bottom) / 2, bottom - top])
