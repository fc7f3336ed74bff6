"""Joining one writer's letters into new text, in runs that are selected so that their strokes connect."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from inkmill.generators.glyphs.forms import has_joining_forms, starts_ligature
from inkmill.generators.glyphs.letters import Letter
from inkmill.shards import Image, Rng
from inkmill.shards.images import ImagePatch

_DEFAULT_CANDIDATE_COUNT = 5
_MAX_RUN_LENGTH = 6  # letters
_LOOSE_STROKE_COST = 1.0  # for a connecting stroke that meets no other stroke
_SPLIT_LIGATURE_COST = 10.0  # for a run that ends inside a ligature, whose halves fit only each other

type LetterRun = list[Letter]  # Letters that were adjacent in a source line. An empty run is a space.


class SpliceWriter:
    """One writer's letters, indexed for selecting and joining runs.

    Args:
        name: The writer's name.
        slant: The slant that was removed from the letters, as the rightward shift for each pixel of height.
        lines: The letters of each source line, including spaces and unusable letters.
        height: The line height in pixels for which the letters are scaled.

    Attributes:
        word_gaps: The widths in pixels from which a space is sampled.
        letter_gaps: The widths in pixels from which a gap between two unconnected letters is sampled.
        unit_indices: For each unit and each pair of adjacent units, the indices at which it has a usable letter.
    """

    def __init__(self, name: str, slant: float, lines: Sequence[Sequence[Letter]], height: int) -> None:
        self.name = name
        self.slant = slant
        self.lines = lines
        self._height = height

        triples = (triple for line in lines for triple in zip(line, line[1:], line[2:], strict=False))
        pairs_across_spaces = ((left, right) for left, middle, right in triples if middle.unit == " ")
        self.word_gaps = _measure_gaps(pairs_across_spaces, default=height // 4)
        unconnected_pairs = (
            (left, right)
            for line in lines
            for left, right in pairwise(line)
            if left.exit.row is None and " " not in (left.unit, right.unit)
        )
        self.letter_gaps = _measure_gaps(unconnected_pairs, default=2)

        # An unusable letter has the unit "", which ends a run. One is appended to each line as a sentinel.
        self._letters = [letter for line in lines for letter in (*line, line[-1].to_unusable())]
        self._units = [letter.unit if letter.is_usable else "" for letter in self._letters]
        unit_indices: dict[str | tuple[str, str], list[int]] = defaultdict(list)
        for index, unit in enumerate(self._units):
            if unit:
                unit_indices[unit].append(index)
                unit_indices[unit, self._units[index + 1]].append(index)
        self.unit_indices = dict(unit_indices)

    def replace_lines(self, lines: Sequence[Sequence[Letter]]) -> SpliceWriter:
        """Return a copy that has the letters of `lines`, and the same gaps."""
        writer = SpliceWriter(self.name, self.slant, lines, self._height)
        writer.word_gaps = self.word_gaps
        writer.letter_gaps = self.letter_gaps
        return writer

    def splice_text(self, units: Sequence[str], rng: Rng) -> list[ImagePatch]:
        """Return an upright patch of ink for each of `units` that is not a space, sampled with `rng`.

        The coordinates are relative to the top left corner of the patches' bounding box.
        """
        runs: list[LetterRun] = []
        index = 0
        while index < len(units):
            if units[index] == " ":
                runs.append([])
            else:
                runs.append(self.select_run(units, range(index, len(units)), get_exit_row(runs), rng))
            index += len(runs[-1]) or 1
        patches = self.join_runs(runs, rng)
        left, top = get_top_left(patches)
        return [(x - left, y - top, image) for x, y, image in patches]

    def join_runs(self, runs: Sequence[LetterRun], rng: Rng) -> list[ImagePatch]:
        """Return a patch for each letter of `runs`, with gaps sampled by `rng` and rows relative to the line's middle.

        Where the script requires a connection, a run is shifted vertically so that the strokes meet.
        """
        patches: list[ImagePatch] = []
        pen_x = 0
        dy = 0
        for previous_run, run in pairwise([[], *runs]):
            if not run:
                pen_x += rng.choice(self.word_gaps)
                continue
            exit_row = previous_run[-1].exit.row if previous_run else None
            entry_row = run[0].entry.row
            if previous_run and exit_row is None and entry_row is None:  # A connecting stroke would be the gap.
                pen_x += rng.choice(self.letter_gaps)
            if exit_row is None or entry_row is None or not has_joining_forms([run[0].unit]):
                dy = 0
            else:
                dy = min(max(dy + exit_row - entry_row, -self._height // 8), self._height // 8)
            pen_x -= run[0].entry.column
            patches += [(pen_x + letter.entry.column + letter.left, letter.top + dy, letter.image) for letter in run]
            pen_x += run[-1].exit.column
        return patches

    def select_run(
        self,
        units: Sequence[str],
        span: range,
        exit_row: int | None,
        rng: Rng,
        candidate_count: int = _DEFAULT_CANDIDATE_COUNT,
    ) -> LetterRun:
        """Return the lowest-cost run among random candidates that spell a prefix of a span of `units`.

        Args:
            units: The whole text.
            span: The indices of `units` that the run may cover. The run starts at the first.
            exit_row: The row at which the previous letter's connecting stroke ends, or None if it has none.
            rng: Samples the candidates.
            candidate_count: The number of candidates to compare.
        """
        source_units = self._units
        letters = self._letters
        # No source unit is a space, so the appended one ends every match.
        target_units = [*units[span.start : min(span.stop, span.start + _MAX_RUN_LENGTH)], " "]
        unigram_indices = self.unit_indices[target_units[0]]
        bigram_indices = self.unit_indices.get((target_units[0], target_units[1]), unigram_indices)
        best_range = 0, 0
        min_cost = np.inf
        for attempt in range(candidate_count):
            start = rng.choice(bigram_indices if attempt % 5 < 3 else unigram_indices)
            length = 1
            while source_units[start + length] == target_units[length]:
                length += 1
            next_index = span.start + length
            ends_word = next_index >= len(units) or units[next_index] == " "
            cost = self._compute_run_cost(letters[start], letters[start + length - 1], length, exit_row, ends_word)
            if cost < min_cost:
                best_range = start, start + length
                min_cost = cost
        return letters[slice(*best_range)]

    def _compute_run_cost(
        self, first: Letter, last: Letter, length: int, exit_row: int | None, ends_word: bool
    ) -> float:
        """Return the cost of a run of `length` letters from `first` to `last`, after a stroke at `exit_row`."""
        if first.entry.row is None or exit_row is None:
            cost = 0.0 if first.entry.row == exit_row else _LOOSE_STROKE_COST
        else:
            cost = min(2 * _LOOSE_STROKE_COST, 20 * abs(first.entry.row - exit_row) / self._height)
        if ends_word and last.exit.row is not None:
            cost += _LOOSE_STROKE_COST
        # A cut through much ink, or beside a letter of an unusual size, has probably split a letter.
        cost += (
            0.5 * (first.entry.stroke_thickness + last.exit.stroke_thickness)
            + 2 * (first.outlier_score + last.outlier_score)
            - 0.8 * length
        )
        if starts_ligature(last.unit):
            cost += _SPLIT_LIGATURE_COST
        return cost


def get_exit_row(runs: Sequence[LetterRun]) -> int | None:
    """Return the row at which a connecting stroke leaves the last of `runs`, or None if there is no such stroke."""
    return runs[-1][-1].exit.row if runs and runs[-1] else None


def get_top_left(patches: Sequence[ImagePatch]) -> tuple[int, int]:
    """Return the minimum x and y of `patches`."""
    return min(x for x, _, _ in patches), min(y for _, y, _ in patches)


def paste_pieces(patches: Sequence[ImagePatch]) -> Image:
    """Return the pixelwise maximum of `patches`, on a canvas of the size of their bounding box."""
    left, top = get_top_left(patches)
    right = max(x + image.shape[1] for x, _, image in patches)
    bottom = max(y + len(image) for _, y, image in patches)
    canvas = np.zeros((bottom - top, right - left), np.uint8)
    for x, y, image in patches:
        window = canvas[y - top : y - top + len(image), x - left : x - left + image.shape[1]]
        np.maximum(window, image, out=window)
    return canvas


def _measure_gaps(pairs: Iterable[tuple[Letter, Letter]], default: int) -> list[int]:
    """Return the sorted gaps in pixels between `pairs` of letters, without the extremes, or else `[default]`."""
    gaps = sorted(max(2, right.entry.column - left.exit.column) for left, right in pairs)
    return gaps[len(gaps) // 4 : len(gaps) - len(gaps) // 6] or [default]
