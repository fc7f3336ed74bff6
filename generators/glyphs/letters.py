"""The `Letter` record, and the segmentation of normalised lines into letters."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.generators.glyphs.lines import INK_THRESHOLD, AlignedLine, compute_unit_medians
from inkmill.generators.glyphs.marks import find_letter_rows
from inkmill.generators.glyphs.seams import compute_letter_map, find_seams
from inkmill.shards import Array, Image

# This is added to the outlier score for each connected component above the unit's median, such as a neighbour's dot.
_EXTRA_COMPONENT_PENALTY = 0.4
_MAX_OUTLIER_SCORE = 1.6  # A letter with this score or a higher one is unusable.


class Edge(NamedTuple):
    """The left or the right boundary of a letter.

    Attributes:
        column: The column of the boundary in the source line.
        row: The row, relative to the line's middle, at which a stroke crosses the boundary, or None if none does.
        stroke_thickness: The total thickness of the crossing strokes, in pen widths.
    """

    column: int
    row: int | None
    stroke_thickness: float


class Letter(NamedTuple):
    """One letter that was cut from a line.

    Attributes:
        unit: The grapheme in its positional form, or a space.
        image: The letter's ink. It is empty if the letter is unusable.
        left: The first column of `image`, relative to `entry.column`.
        top: The first row of `image`, relative to the line's middle.
        entry: The left boundary.
        exit: The right boundary.
        outlier_score: The sum of the absolute log ratios of its width and its ink area to the medians for `unit`,
            plus penalties for other signs of a wrong cut.
        code: The quantised latent code, in the exemplar model only.
    """

    unit: str
    image: Image
    left: int
    top: int
    entry: Edge
    exit: Edge
    outlier_score: float = 0
    code: Array | None = None

    @property
    def is_usable(self) -> bool:
        """Whether the letter has an image and is not a space."""
        return bool(len(self.image)) and self.unit != " "

    def to_unusable(self) -> Letter:
        """Return a copy with an empty image."""
        return self._replace(image=self.image[:0])


def cut_letters(lines: Sequence[AlignedLine]) -> list[list[Letter]]:
    """Return the letters of each of one writer's `lines`. Unconfirmed letters and outliers are made unusable."""
    line_letters = [cut_line(line) for line in lines]
    line_sizes = [np.array([_measure_size(letter) for letter in letters]) for letters in line_letters]
    line_counts = [np.array([_count_components(letter.image) for letter in letters]) for letters in line_letters]
    median_sizes = compute_unit_medians(lines, line_sizes)
    median_counts = compute_unit_medians(lines, line_counts)
    for letters, line, sizes, component_counts in zip(line_letters, lines, line_sizes, line_counts, strict=True):
        size_scores = np.abs(np.log(sizes / [median_sizes[unit] for unit in line.units])).sum(1).tolist()
        for index, (letter, size_score) in enumerate(zip(letters, size_scores, strict=True)):
            is_usable = line.confirmed_mask[index] and letter.outlier_score + size_score < _MAX_OUTLIER_SCORE
            extra_components = max(0, float(component_counts[index] - median_counts[letter.unit]))
            scored_letter = letter._replace(outlier_score=size_score + _EXTRA_COMPONENT_PENALTY * extra_components)
            letters[index] = scored_letter if is_usable else scored_letter.to_unusable()
    return line_letters


def cut_line(line: AlignedLine) -> list[Letter]:
    """Return a letter for each unit of `line`, without rejecting outliers."""
    ink = line.ink
    middle_row = len(ink) // 2
    seams = find_seams(ink, line.edges)
    letter_map, incomplete_indices = compute_letter_map(line, seams)
    stroke_mask = (ink > INK_THRESHOLD).view(np.uint8)
    edges = _measure_edges(stroke_mask, letter_map, seams)

    # One stable sort groups the pixels by letter, and keeps each group in row order.
    all_ys, all_xs = np.nonzero((letter_map >= 0) & (ink > 0))
    pixel_letters = letter_map[all_ys, all_xs]
    pixel_order = pixel_letters.argsort(kind="stable")
    group_starts = pixel_letters[pixel_order].searchsorted(np.arange(len(seams)))

    letters = []
    for index, (unit, (entry, exit)) in enumerate(zip(line.units, pairwise(edges), strict=True)):
        pixel_indices = pixel_order[group_starts[index] : group_starts[index + 1]]
        ys = all_ys[pixel_indices]
        xs = all_xs[pixel_indices]
        is_stroke = stroke_mask[ys, xs] > 0
        if not is_stroke.any():
            letters.append(Letter(unit, ink[:0, :0].copy(), 0, 0, entry, exit))
            continue

        # An edge that no stroke crosses moves to the letter's body, so an ascender may overhang the next letter.
        body_xs = xs[is_stroke & (np.abs(ys - middle_row) <= middle_row // 4)]
        if not len(body_xs):
            body_xs = xs[is_stroke]
        if entry.row is None:
            entry = entry._replace(column=int(body_xs.min()))
        if exit.row is None:
            exit = exit._replace(column=int(body_xs.max()) + 1)

        left = int(xs.min())
        top = int(ys[0])
        image = np.zeros((ys[-1] - top + 1, xs.max() - left + 1), np.uint8)
        image[ys - top, xs - left] = ink[ys, xs]
        rows = find_letter_rows(unit, image)
        outlier_score = _MAX_OUTLIER_SCORE if index in incomplete_indices else 0
        letters.append(
            Letter(unit, image[rows], left - entry.column, top + rows.start - middle_row, entry, exit, outlier_score)
        )
    return letters


def _measure_edges(stroke_mask: Image, letter_map: Array, seams: Array) -> list[Edge]:
    """Return an `Edge` for each of `seams`, from the pixels of `stroke_mask` at which `letter_map` changes."""
    middle_row = len(stroke_mask) // 2
    outline_area = stroke_mask.sum() - cv2.erode(stroke_mask, np.eye(3, dtype=np.uint8)).sum()
    pen_width = max(1, 2 * stroke_mask.sum() / max(1, outline_area))
    rows = np.arange(len(stroke_mask))
    edges = []
    for seam in seams:
        crossed_rows = np.flatnonzero(stroke_mask[rows, seam] & (letter_map[rows, seam] != letter_map[rows, seam - 1]))
        thickness = len(crossed_rows) / pen_width
        if len(crossed_rows):
            row = int(crossed_rows[len(crossed_rows) // 2])
            edges.append(Edge(int(seam[row or middle_row]), row - middle_row, thickness))
        else:
            edges.append(Edge(int(seam[middle_row]), None, thickness))
    return edges


def _measure_size(letter: Letter) -> tuple[float, float]:
    """Return the advance width and the ink area of `letter`, each with an offset that keeps its logarithm finite."""
    return abs(letter.exit.column - letter.entry.column) + 2, letter.image.sum() / 255 + 4


def _count_components(ink: Image) -> int:
    if not ink.size:
        return 0
    return cv2.connectedComponents((ink > INK_THRESHOLD).view(np.uint8))[0] - 1
