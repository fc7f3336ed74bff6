"""Exemplar sets, and their layout in a model file. An exemplar is a letter's latent code with its box and its edges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from inkmill.generators.exemplar.patches import SOURCE_LINE_HEIGHT
from inkmill.generators.glyphs.forms import pair_ligature_halves
from inkmill.generators.glyphs.letters import Edge, Letter
from inkmill.generators.glyphs.writer import SpliceWriter
from inkmill.generators.training.weights import Arrays
from inkmill.shards import Array, Rng

CODE_QUANTISATION_SCALE = 24  # A code is multiplied by this, and stored as int8.

# These are the columns of `ExemplarSet.table`.
_BOX_COLUMNS = slice(0, 4)  # left, top, height and width
_ENTRY_COLUMNS = slice(4, 7)  # the fields of an `Edge`
_EXIT_COLUMNS = slice(7, 10)
_EXIT_ROW_COLUMN = 8
_OUTLIER_SCORE_COLUMN = 10
_ENDS_RUN_COLUMN = 11
_COLUMN_COUNT = 12
_NO_ROW = -128  # This encodes an `Edge.row` of None.
_FIXED_POINT_SCALE = 100  # A float is multiplied by this, and stored in the table as an integer.

# A view of this image gives a letter its shape until it is decoded.
_PLACEHOLDER_IMAGE = np.zeros((2 * SOURCE_LINE_HEIGHT, 8 * SOURCE_LINE_HEIGHT), np.uint8)
_GAP_QUANTILES = [0.15, 0.5, 0.85]
# Gaps are clipped to these ranges of pixels, so that an image shows exactly the spaces of its label.
_WORD_GAP_RANGE = 15, SOURCE_LINE_HEIGHT
_LETTER_GAP_RANGE = 1, 5
_MIN_EXEMPLARS_PER_UNIT = 3  # Subsampling a real writer's set keeps this many, whatever the fraction.


@dataclass(frozen=True, eq=False)
class ExemplarSet:
    """The exemplars of one writer or one font, in runs of letters that were adjacent in the source lines.

    Attributes:
        name: The name of the writer or the font.
        slant: The rightward shift for each pixel of height.
        pen: The result of `compute_pen_features`, with shape (2,).
        spacing: Three quantiles of the gaps between words and of those between letters, with shape (2, 3).
        is_font: Whether the letters were rendered from a font.
        units: The positional form of each exemplar.
        table: Each exemplar's box, edges and outlier score, and whether it ends a run, with shape (exemplars, 12).
        codes: The quantised codes, with shape (exemplars, CODE_DIMENSION).
    """

    name: str
    slant: float
    pen: Array
    spacing: Array
    is_font: bool
    units: Array
    table: Array
    codes: Array

    @classmethod
    def from_splice_writer(
        cls, writer: SpliceWriter, letters: Sequence[Letter], codes: Array, pen: Array, is_font: bool
    ) -> Self:
        """Build a set from the letters of `writer`.

        Args:
            writer: Gives the name, the slant, the gaps and the boundaries of the runs.
            letters: The usable letters of `writer`, in order and padded.
            codes: The unquantised code of each of `letters`.
            pen: The writer's pen features.
            is_font: Whether the letters were rendered from a font.
        """
        run_end_flags = [
            index + 1 == len(line) or not line[index + 1].is_usable
            for line in writer.lines
            for index, letter in enumerate(line)
            if letter.is_usable
        ]
        rows = [_pack_letter(letter, ends_run) for letter, ends_run in zip(letters, run_end_flags, strict=True)]
        spacing = np.array([np.quantile(gaps, _GAP_QUANTILES) for gaps in (writer.word_gaps, writer.letter_gaps)])
        return cls(
            name=writer.name,
            slant=writer.slant,
            pen=pen,
            spacing=spacing.round(),
            is_font=is_font,
            units=np.array([letter.unit for letter in letters], str),
            table=np.array(rows, np.int16).reshape(-1, _COLUMN_COUNT),
            codes=quantise_codes(codes),
        )

    @cached_property
    def splice_writer(self) -> SpliceWriter:
        """A writer whose lines are the runs. Its letters have codes and blank images."""
        runs: list[list[Letter]] = []
        run: list[Letter] = []
        for unit, row, code in zip(self.units.tolist(), self.table.tolist(), self.codes, strict=True):
            run.append(_unpack_letter(unit, row, code))
            if row[_ENDS_RUN_COLUMN]:
                runs.append(run)
                run = []
        writer = SpliceWriter(self.name, self.slant, runs, SOURCE_LINE_HEIGHT)
        writer.word_gaps = self.spacing[0].clip(*_WORD_GAP_RANGE).astype(int).tolist()
        writer.letter_gaps = self.spacing[1].clip(*_LETTER_GAP_RANGE).astype(int).tolist()
        return writer

    @cached_property
    def unit_statistics(self) -> dict[str, tuple[Array, float]]:
        """For each unit, the mean features of its exemplars and their minimum outlier score.

        The features are the code, followed by half of the box's top, height and width.
        """
        features = np.c_[self.codes / np.float32(CODE_QUANTISATION_SCALE), self.table[:, 1:4] / np.float32(2)]
        units, unit_ids = np.unique(self.units, return_inverse=True)
        unit_masks = unit_ids == np.arange(len(units))[:, None]
        outlier_scores = self.table[:, _OUTLIER_SCORE_COLUMN] / _FIXED_POINT_SCALE
        min_scores = np.where(unit_masks, outlier_scores, np.inf).min(1, initial=np.inf)
        mean_features = unit_masks.astype(np.float32) @ features / unit_masks.sum(1, np.float32, keepdims=True)
        return dict(zip(units.tolist(), zip(mean_features, min_scores.tolist(), strict=True), strict=True))

    def compute_cursiveness(self, unit: str) -> float:
        """Return how far `unit` is from a printed form, by its size and the fraction of all letters that connect."""
        mean_features, _ = self.unit_statistics[unit]
        height, width = 2 * mean_features[-2:]
        connected_fraction = 0.3 if self.is_font else np.mean(self.table[:, _EXIT_ROW_COLUMN] != _NO_ROW)
        return float(connected_fraction + max(0, width - 28) / 20 + max(0, height - 38) / 20)

    def subsample_exemplars(self, fraction: float, rng: Rng) -> Self:
        """Return a smaller set, whose runs are shuffled by `rng`.

        It has the best exemplars of each unit and, for a real writer, the best runs up to `fraction` of the exemplars.
        """
        outlier_scores = self.table[:, _OUTLIER_SCORE_COLUMN]
        runs = np.split(np.arange(len(self.units)), np.flatnonzero(self.table[:-1, _ENDS_RUN_COLUMN]) + 1)
        # Each distinct ligature counts as a unit, and both of its halves are kept or neither.
        keys = [key for run in runs for key in pair_ligature_halves(self.units[run].tolist())]
        left_halves = np.flatnonzero(np.array(keys, str) != self.units)

        indices_by_key = defaultdict(list)
        for index in outlier_scores.argsort(kind="stable").tolist():
            indices_by_key[keys[index]].append(index)
        min_count = 1 if self.is_font else _MIN_EXEMPLARS_PER_UNIT
        keep_mask = np.zeros(len(self.units), bool)
        for indices in indices_by_key.values():
            keep_mask[indices[:min_count]] = True
        keep_mask[left_halves] = keep_mask[left_halves + 1] = keep_mask[left_halves] | keep_mask[left_halves + 1]

        if not self.is_font:
            for run in sorted(runs, key=lambda run: (outlier_scores[run].sum() + _FIXED_POINT_SCALE) / len(run)):
                if keep_mask.sum() < fraction * len(keep_mask):
                    keep_mask[run] = True
        return self.select_exemplars(keep_mask, np.concatenate(rng.shuffled(runs)))

    def select_exemplars(self, keep_mask: Array, order: Array | None = None) -> Self:
        """Return the exemplars that `keep_mask` marks, permuted by the indices `order`. A removal ends a run."""
        table = self.table.copy()
        table[:-1, _ENDS_RUN_COLUMN] |= ~keep_mask[1:]
        if order is None:
            order = np.arange(len(keep_mask))
        indices = order[keep_mask[order]]
        return replace(self, units=self.units[indices], table=table[indices], codes=self.codes[indices])


def quantise_codes(codes: Array) -> Array:
    """Return the float `codes` as int8."""
    return np.asarray((CODE_QUANTISATION_SCALE * codes).round().clip(-127, 127), np.int8)


def pack_exemplar_sets(exemplar_sets: Sequence[ExemplarSet], units: Sequence[str]) -> Arrays:
    """Return `exemplar_sets` as the arrays of a model file. `units` is sorted, and includes every unit of theirs."""
    headers = [(len(s.units), s.slant, s.is_font, *s.pen, *s.spacing.ravel()) for s in exemplar_sets]
    exemplar_units = np.concatenate([exemplar_set.units for exemplar_set in exemplar_sets])
    return {
        "hands": np.array(headers, np.float32),
        "units": np.searchsorted(units, exemplar_units).astype(np.int16),
        "exemplars": np.concatenate([exemplar_set.table for exemplar_set in exemplar_sets]),
        "codes": np.concatenate([exemplar_set.codes for exemplar_set in exemplar_sets]),
    }


def unpack_exemplar_sets(arrays: Arrays, names: Sequence[str], units: Sequence[str]) -> list[ExemplarSet]:
    """Remove the arrays of `pack_exemplar_sets` from `arrays`, and return a set for each of `names`.

    `units` is the sequence that the sets were packed with.
    """
    headers = arrays.pop("hands")
    offsets = headers[:-1, 0].astype(int).cumsum()
    unit_groups = np.split(np.array(units)[arrays.pop("units")], offsets)
    tables = np.split(arrays.pop("exemplars"), offsets)
    code_groups = np.split(arrays.pop("codes"), offsets)
    return [
        ExemplarSet(
            name=name,
            slant=float(header[1]),
            is_font=bool(header[2]),
            pen=header[3:5],
            spacing=header[5:].reshape(2, 3),
            units=set_units,
            table=table,
            codes=codes,
        )
        for name, header, set_units, table, codes in zip(names, headers, unit_groups, tables, code_groups, strict=True)
    ]


def _pack_letter(letter: Letter, ends_run: bool) -> tuple[float, ...]:
    """Return the row of `ExemplarSet.table` for `letter`."""
    box = letter.left, letter.top, *letter.image.shape
    outlier_score = _FIXED_POINT_SCALE * letter.outlier_score
    return *box, *_pack_edge(letter.entry), *_pack_edge(letter.exit), outlier_score, ends_run


def _unpack_letter(unit: str, row: list[int], code: Array) -> Letter:
    left, top, height, width = row[_BOX_COLUMNS]
    entry = _unpack_edge(*row[_ENTRY_COLUMNS])
    exit = _unpack_edge(*row[_EXIT_COLUMNS])
    outlier_score = row[_OUTLIER_SCORE_COLUMN] / _FIXED_POINT_SCALE
    return Letter(unit, _PLACEHOLDER_IMAGE[:height, :width], left, top, entry, exit, outlier_score, code)


def _pack_edge(edge: Edge) -> tuple[float, ...]:
    return edge.column, _NO_ROW if edge.row is None else edge.row, _FIXED_POINT_SCALE * edge.stroke_thickness


def _unpack_edge(column: int, row: int, stroke_thickness: int) -> Edge:
    return Edge(column, None if row == _NO_ROW else row, stroke_thickness / _FIXED_POINT_SCALE)
