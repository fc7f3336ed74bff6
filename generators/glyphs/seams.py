"""Assigning the pixels of a line to its letters, along minimum-cost seams between them."""

from itertools import pairwise

import cv2
import numpy as np

from inkmill.generators.glyphs.lines import INK_THRESHOLD, AlignedLine
from inkmill.generators.glyphs.marks import assign_marks
from inkmill.shards import Array, Image

# The costs of a seam are relative to that of crossing a pixel of full ink, which is 1.
_STEP_COST = 0.06  # for moving by one column
_OFFSET_COST = 0.05  # for each row at the maximum offset from the estimated edge
_MAX_OFFSET_FRACTION = 0.35  # of the mean width of the two adjacent letters
_MIN_MAJORITY_FRACTION = 0.8  # A connected component with more than this fraction in one letter is not split.


def find_seams(ink: Image, edges: Array) -> Array:
    """Return a seam near each of the columns `edges` that crosses little of `ink`, as columns of shape (edges, height).

    All seams are found together, by dynamic programming from the top row to the bottom row.
    """
    widths = np.pad(np.diff(edges), 1, "edge")
    max_offsets = np.clip(_MAX_OFFSET_FRACTION * (widths[1:] + widths[:-1]) / 2, 1, len(ink) // 5)[:, None]
    offsets = np.arange(-int(max_offsets.max()), int(max_offsets.max()) + 1)
    columns = np.clip(np.rint(edges).astype(int)[:, None] + offsets, 0, ink.shape[1] - 1)
    offset_costs = np.where(np.abs(offsets) <= max_offsets, _OFFSET_COST * (offsets / max_offsets) ** 2, 1e3)

    # The shape is (height, edges, offsets + 2). The padding keeps a seam inside its window.
    costs = np.pad(ink[:, columns] / 255 + offset_costs, ((0, 0), (0, 0), (1, 1)), constant_values=np.inf)
    for previous_row, row in pairwise(costs):
        diagonal_costs = np.minimum(previous_row[:, :-2], previous_row[:, 2:]) + _STEP_COST
        row[:, 1:-1] += np.minimum(previous_row[:, 1:-1], diagonal_costs)

    edge_indices = np.arange(len(edges))[:, None]
    steps = np.array([0, -1, 1])
    path = [costs[-1].argmin(1)]
    for row in costs[-2::-1]:
        step_costs = row[edge_indices, path[-1][:, None] + steps] + _STEP_COST * abs(steps)
        path.append(path[-1] + steps[step_costs.argmin(1)])
    seams = columns[edge_indices, np.transpose(path[::-1]) - 1]
    return np.asarray(np.maximum.accumulate(seams))  # Seams must not cross each other.


def compute_letter_map(line: AlignedLine, seams: Array) -> tuple[Array, set[int]]:
    """Assign each ink pixel of `line` to a letter, given the `seams` between the letters.

    Ink inside a space is assigned to the nearest letter.

    Returns:
        An image of letter indices, with -1 for background, and the indices of the letters that lack a diacritic.
    """
    ink = line.ink
    unit_count = len(line.units)
    letter_indices = line.letter_indices
    seam_counts = np.zeros(ink.shape, np.int16)
    np.add.at(seam_counts, (np.arange(len(ink)), seams), 1)
    stroke_mask = cv2.dilate((ink > INK_THRESHOLD // 2).view(np.uint8), np.ones((2, 2), np.uint8))
    component_count, component_map, component_stats, _ = cv2.connectedComponentsWithStats(stroke_mask)

    pixels = np.nonzero(component_map)
    pixel_components = component_map[pixels].astype(int)
    pixel_units = seam_counts.cumsum(1, np.int16)[pixels] - 1
    nearest_positions = np.interp(pixels[1], line.centres[letter_indices], np.arange(len(letter_indices)))
    nearest_letters = letter_indices[np.rint(nearest_positions).astype(int)]
    is_outside_spaces = np.isin(pixel_units, letter_indices) | (pixel_units < 0)
    pixel_letters = np.where(pixel_units == unit_count, -1, np.where(is_outside_spaces, pixel_units, nearest_letters))

    # `votes[component, letter + 1]` is the number of pixels that a component has in a letter.
    vote_indices = pixel_components * (unit_count + 1) + pixel_letters + 1
    votes = np.bincount(vote_indices, minlength=component_count * (unit_count + 1)).reshape(component_count, -1)
    is_unsplit = votes.max(1) > _MIN_MAJORITY_FRACTION * votes.sum(1)
    component_letters = votes.argmax(1) - 1
    mark_letters, incomplete_indices = assign_marks(line, component_stats)
    is_unsplit[list(mark_letters)] = True
    component_letters[list(mark_letters)] = list(mark_letters.values())

    letter_map = np.full(ink.shape, -1, np.int16)
    letter_map[pixels] = np.where(is_unsplit[pixel_components], component_letters[pixel_components], pixel_letters)
    dilated_map = cv2.dilate(letter_map, np.ones((3, 3), np.uint8))  # It includes the antialiased borders of strokes.
    return np.where(letter_map >= 0, letter_map, dilated_map), incomplete_indices
