"""Selecting the exemplars for a text: the writer's own where they exist, and otherwise those of similar writers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import islice
from string import digits
from typing import NamedTuple

import numpy as np

from inkmill.generators.exemplar.store import ExemplarSet
from inkmill.generators.glyphs.forms import JOINERS, starts_ligature, to_positional_forms
from inkmill.generators.glyphs.writer import LetterRun, get_exit_row
from inkmill.generators.imitation.styles import Prompt
from inkmill.shards import Array, Rng
from inkmill.shards.text import is_letter, is_uppercase

_MAX_SAME_WRITER_RETRIES = 2  # After more retries, a letter comes from a fallback set.
_MAX_REAL_WRITER_RETRIES = 5  # After more retries, a letter comes from a font.
_FALLBACK_SET_COUNT = 2  # A missing letter comes from few sets, so that its shape is consistent.
_RETRY_CANDIDATE_COUNT = 2
_MAX_BLOCK_CAPITAL_CURSIVENESS = 0.4

# These costs are added to a fallback set's distance from the writer, which is in standard deviations.
_CURSIVENESS_COST = 12  # for each unit of cursiveness, if a block capital is needed
_OUTLIER_COST = 0.6  # for each unit of the letter's outlier score
_FONT_LETTER_COST = 1.0
_FONT_SYMBOL_COST = -0.3
_FONT_DIGIT_COST = -1.5
_MISSING_DIGIT_COST = 0.7  # for each of the ten digits that the set lacks, if a digit is needed


class _UnitTable(NamedTuple):
    """The statistics of one unit, with a row for each exemplar set that has it."""

    set_indices: Array
    mean_features: Array
    min_outlier_scores: Array


class ExemplarSelector:
    """Selects runs of exemplars for prompts, with `exemplar_sets` as the fallback for letters that a writer lacks."""

    def __init__(self, exemplar_sets: Sequence[ExemplarSet]) -> None:
        self._sets = exemplar_sets
        self._get_distances = cache(self._compute_distances)
        self._get_fallback_sets = cache(self._rank_fallback_sets)

    def select_runs(self, prompt: Prompt) -> list[LetterRun]:
        """Return runs of exemplars that spell `prompt.graphemes`.

        Each run is seeded by its index and its retry count, so a retry leaves most of the line unchanged.
        """
        first, second, blend_weight = prompt.style
        units = to_positional_forms(prompt.graphemes)
        retry_counts = _get_retry_counts(prompt, units)
        seed = prompt.seed if prompt.variation else 0
        default_candidate_count = round(5 / max(0.3, prompt.variation))  # More candidates give a more typical run.
        runs: list[LetterRun] = []
        index = 0
        while index < len(units):
            unit = units[index]
            if unit == " ":
                runs.append([])
                index += 1
                continue
            retry_count = retry_counts[index]
            rng = Rng(seed, index, retry_count)
            source = second if rng.bernoulli(blend_weight) and unit in second.unit_statistics else first

            # A run ends before the next retried letter. A retried letter or a fallback letter is a run by itself.
            letter_stop = index + (2 if starts_ligature(unit) else 1)
            if retry_count:
                stop = letter_stop
            else:
                stop = next((i for i in range(index, len(units)) if retry_counts[i]), len(units))
            is_block_capital = _is_block_capital(units, index)
            if _needs_fallback(source, unit, retry_count, is_block_capital):
                fallback_sets = self._get_fallback_sets(first, unit, is_block_capital)
                if fallback_sets:
                    source = self._sample_fallback_set(fallback_sets, unit, retry_count, rng)
                    stop = letter_stop

            candidate_count = _RETRY_CANDIDATE_COUNT if retry_count else default_candidate_count
            run = source.splice_writer.select_run(units, range(index, stop), get_exit_row(runs), rng, candidate_count)
            runs.append(run)
            index += len(run) or 1
        return runs

    def is_font_fallback(self, unit: str, retry_count: int) -> bool:
        """Return whether `unit` comes from a font after `retry_count` retries, and so needs no legibility check."""
        return retry_count > _MAX_REAL_WRITER_RETRIES and unit in self.font_units

    @cached_property
    def font_units(self) -> frozenset[str]:
        """The units that at least one font has."""
        font_sets = (exemplar_set for exemplar_set in self._sets if exemplar_set.is_font)
        return frozenset(unit for font_set in font_sets for unit in font_set.unit_statistics)

    def find_nearest_sets(self, queries: Iterable[ExemplarSet], count: int) -> list[ExemplarSet]:
        """Return the `count` sets of real writers that are nearest to any of `queries`."""
        min_distances = np.min([self._get_distances(query) for query in queries], 0)
        nearest_sets = (self._sets[index] for index in min_distances.argsort(kind="stable").tolist())
        return list(islice((exemplar_set for exemplar_set in nearest_sets if not exemplar_set.is_font), count))

    def _sample_fallback_set(
        self, ranked_sets: Sequence[ExemplarSet], unit: str, retry_count: int, rng: Rng
    ) -> ExemplarSet:
        """Sample one of the first of `ranked_sets`. Each retry adds two sets to the candidates."""
        if self.is_font_fallback(unit, retry_count):
            font_sets = [exemplar_set for exemplar_set in ranked_sets if exemplar_set.is_font]
            if font_sets:
                return rng.choice(font_sets[:_FALLBACK_SET_COUNT])
        initial_count = 1 if unit in digits else _FALLBACK_SET_COUNT
        return rng.choice(ranked_sets[: initial_count + 2 * retry_count])

    @cached_property
    def _unit_tables(self) -> dict[str, _UnitTable]:
        rows_by_unit = defaultdict(list)
        for set_index, exemplar_set in enumerate(self._sets):
            for unit, (mean_features, min_outlier_score) in exemplar_set.unit_statistics.items():
                rows_by_unit[unit].append((set_index, mean_features, min_outlier_score))
        return {unit: _UnitTable(*map(np.array, zip(*rows, strict=True))) for unit, rows in rows_by_unit.items()}

    def _compute_distances(self, query: ExemplarSet) -> Array:
        """Return the distance from `query` to each set, in standard deviations, by shared letters, slant and pen."""
        distance_sums = np.zeros(len(self._sets))
        unit_counts = np.ones(len(self._sets))
        for unit, (mean_features, _) in query.unit_statistics.items():
            table = self._unit_tables.get(unit)
            if table is not None:
                unit_distances = np.linalg.norm(table.mean_features - mean_features, axis=1)
                distance_sums[table.set_indices] += _standardise(unit_distances)
                unit_counts[table.set_indices] += 1
        style_offsets = np.array([(4 * (other.slant - query.slant), *(other.pen - query.pen)) for other in self._sets])
        letter_distances = _standardise(distance_sums / unit_counts)
        style_distances = _standardise(np.linalg.norm(style_offsets, axis=1))
        return np.asarray(letter_distances + 0.3 * style_distances)

    def _rank_fallback_sets(self, query: ExemplarSet, unit: str, is_block_capital: bool) -> list[ExemplarSet]:
        """Return the sets other than `query` that have `unit`, best first. `is_block_capital` favours printed forms."""
        table = self._unit_tables.get(unit)
        if table is None:
            return []
        candidates = [self._sets[index] for index in table.set_indices]
        is_font = np.array([candidate.is_font for candidate in candidates])
        if unit in digits:
            # The costs are the same for every digit. Otherwise a number would mix the sizes and styles of several sets.
            missing_counts = np.array([len(set(digits) - other.unit_statistics.keys()) for other in candidates])
            costs = _MISSING_DIGIT_COST * missing_counts + np.where(is_font, _FONT_DIGIT_COST, 0)
        else:
            font_cost = _FONT_LETTER_COST if is_letter(unit.strip(JOINERS)) else _FONT_SYMBOL_COST
            costs = _OUTLIER_COST * table.min_outlier_scores + np.where(is_font, font_cost, 0)
        if is_block_capital:
            costs += [_CURSIVENESS_COST * candidate.compute_cursiveness(unit) for candidate in candidates]
        order = (self._get_distances(query)[table.set_indices] + costs).argsort(kind="stable")
        return [candidates[index] for index in order if candidates[index] is not query]


def _get_retry_counts(prompt: Prompt, units: Sequence[str]) -> list[int]:
    """Return the retry count of each of `units`. Both halves of a ligature get the higher of their two counts."""
    retry_counts = list(prompt.retry_counts or [0] * len(units))
    for index, unit in enumerate(units):
        if starts_ligature(unit):
            retry_counts[index] = retry_counts[index + 1] = max(retry_counts[index : index + 2])
    return retry_counts


def _is_block_capital(units: Sequence[str], index: int) -> bool:
    """Return whether `units[index]` is a capital that is adjacent to another capital."""
    if not is_uppercase(units[index]):
        return False
    neighbours = [*units[max(0, index - 1) : index], *units[index + 1 : index + 2]]
    return any(map(is_uppercase, neighbours))


def _needs_fallback(source: ExemplarSet, unit: str, retry_count: int, is_block_capital: bool) -> bool:
    """Return whether `source` lacks `unit`, has failed to write it legibly, or has too cursive a form of it."""
    if unit not in source.unit_statistics or retry_count > _MAX_SAME_WRITER_RETRIES:
        return True
    return is_block_capital and source.compute_cursiveness(unit) > _MAX_BLOCK_CAPITAL_CURSIVENESS


def _standardise(values: Array) -> Array:
    """Return the z-scores of `values`."""
    return np.asarray((values - values.mean()) / (values.std() + 1e-6))
