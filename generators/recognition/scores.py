"""Error rates over graphemes. Every grapheme of a reference counts, whether or not the model has a class for it."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from rapidfuzz.distance import Levenshtein

from inkmill.shards.text import split_graphemes

_MAX_WORST_LINES = 20
_MAX_LONG_TAIL_FRACTION = 0.002  # A grapheme below this fraction of the training text belongs to the long tail.


class ErrorRates:
    """An accumulator of recognition errors, which starts with the (reference, prediction) texts in `pairs`.

    Attributes:
        line_count: Number of lines added.
        wrong_line_count: Number of lines with at least one error.
        edit_count: Sum of the Levenshtein distances, in graphemes.
        grapheme_counts: Count of each grapheme in the references.
        error_counts: Number of substitutions and deletions of each reference grapheme.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.line_count = 0
        self.wrong_line_count = 0
        self.edit_count = 0
        self.grapheme_counts: Counter[str] = Counter()
        self.error_counts: Counter[str] = Counter()
        self._worst_lines: list[tuple[float, int, str]] = []  # A min-heap of (error rate, line index, prediction).
        for reference, prediction in pairs:
            self.add(reference, prediction)

    def add(self, reference: str, prediction: str) -> None:
        """Add one line with the ground truth `reference` and the recognised text `prediction`."""
        graphemes = split_graphemes(reference)
        edits = Levenshtein.editops(graphemes, split_graphemes(prediction))
        self.grapheme_counts.update(graphemes)
        self.error_counts.update(graphemes[edit.src_pos] for edit in edits if edit.tag != "insert")
        if edits:
            self.wrong_line_count += 1
            heapq.heappush(self._worst_lines, (len(edits) / max(1, len(graphemes)), self.line_count, prediction))
            if len(self._worst_lines) > _MAX_WORST_LINES:
                heapq.heappop(self._worst_lines)
        self.line_count += 1
        self.edit_count += len(edits)

    @property
    def cer(self) -> float:
        """The character error rate in percent, pooled over all lines."""
        return 100 * self.edit_count / self.grapheme_counts.total()

    def get_worst_lines(self) -> list[tuple[int, str]]:
        """Return the index and the prediction of the lines with the highest error rates, worst first."""
        return [(index, prediction) for _, index, prediction in sorted(self._worst_lines, reverse=True)]

    def compute_error_rate(self, graphemes: Collection[str]) -> float | None:
        """Return the percentage of occurrences of `graphemes` that were substituted or deleted, or None without any."""
        occurrence_count = sum(self.grapheme_counts[grapheme] for grapheme in graphemes)
        error_count = sum(self.error_counts[grapheme] for grapheme in graphemes)
        return round(100 * error_count / occurrence_count, 2) if occurrence_count else None

    def compute_metrics(self, training_counts: dict[str, int]) -> dict[str, Any]:
        """Return the metrics of `htr test --json`. The grapheme counts `training_counts` define the long tail."""
        min_common_count = _MAX_LONG_TAIL_FRACTION * sum(training_counts.values())
        long_tail = [
            grapheme for grapheme in self.grapheme_counts if training_counts.get(grapheme, 0) < min_common_count
        ]
        return {
            "cer": round(self.cer, 2),
            "ser": round(100 * self.wrong_line_count / self.line_count, 2),
            "lines": self.line_count,
            "long_tail_error": self.compute_error_rate(long_tail),
            "long_tail_count": sum(self.grapheme_counts[grapheme] for grapheme in long_tail),
            "graphemes": {
                grapheme: {"count": count, "error": self.compute_error_rate([grapheme])}
                for grapheme, count in self.grapheme_counts.most_common()
            },
        }
