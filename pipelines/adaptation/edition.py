"""Approximate search for a line's prediction in an edition.

An edition is a running text of the manuscript. It may lack lines, add others, and differ in spelling. Offsets and
lengths in this module count graphemes.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein, Opcode

from inkmill.generators.text.corpus import MAX_EXCERPT_LENGTH, read_corpus
from inkmill.generators.text.markup import read_corpus_blocks
from inkmill.pipelines.adaptation.typography import PUNCTUATION_VARIANTS
from inkmill.shards import Array, Attribution, InkmillError
from inkmill.shards.text import is_mark, join_words, split_graphemes
from inkmill.shards.text.normalizer import TextNormalizer
from inkmill.shards.text.unicode import normalize

_MAX_NGRAM_OCCURRENCES = 300  # A more frequent n-gram is uninformative, and is ignored.
_CANDIDATE_COUNT = 4  # A prediction is aligned at this many offsets, and after the previous line's match.
_MAX_OFFSET_DRIFT = 12  # Insertions and deletions may shift a line's end by this much against its start.
_MAX_LINE_GAP = 150  # A match that starts within this distance of the previous line's match counts as following it.
_FOLLOWING_BONUS = 2  # This is added to the score of such a match.
_EDIT_PENALTY = 2.3  # Each edit subtracts this from a match's score, to which each grapheme adds 1.
_BITS_PER_GRAPHEME = 1.5  # This converts a score to bits, so that a larger edition requires a longer match.
_MIN_OVERRIDE_NATS = 6.0  # The loss margin at which the image overrides the edition: about the log odds of a misprint.


class Span(NamedTuple):
    """The range of graphemes from `start` to `end` that matches a line. A higher `score` is a more certain match."""

    start: int
    end: int
    score: float


class Edition:
    """An n-gram index of the edition `text`. The time to match a line is nearly independent of the edition's size."""

    def __init__(self, text: str) -> None:
        self.graphemes = split_graphemes(join_words(text.splitlines()))
        self._folded_text = _fold_graphemes(self.graphemes)
        # The n-grams are long enough to be nearly unique, so a script with a higher entropy has shorter ones.
        probabilities = np.array(list(Counter(self._folded_text).values())) / len(self._folded_text)
        entropy = max(1, -float(probabilities @ np.log2(probabilities)))
        ngram_bits = max(14, math.log2(len(self._folded_text)) - 1)
        self._ngram_order = int(np.clip(round(ngram_bits / entropy), 2, 5))
        hashes = self._hash_ngrams(self._folded_text)
        self._ngram_offsets = hashes.argsort(kind="stable")
        self._sorted_hashes = hashes[self._ngram_offsets]

    def match_lines(self, predictions: Sequence[str]) -> list[Span | None]:
        """Return the span of each of `predictions`, or None if it has no certain match.

        `predictions` must be in the manuscript's order, since a line is also searched for after the previous one.
        """
        spans: list[Span | None] = []
        for prediction in predictions:
            previous_span = spans[-1] if spans else None
            spans.append(self._match_line(_fold_graphemes(split_graphemes(prediction)), previous_span))
        return spans

    def remove_lines(self, labels: Sequence[str]) -> str:
        """Return the edition's text, with line breaks in place of each of `labels` that it contains."""
        graphemes = list(self.graphemes)
        for span in filter(None, self.match_lines(labels)):
            graphemes[span.start : span.end] = "\n" * (span.end - span.start)
        return "".join(graphemes)

    def _match_line(self, query: str, previous_span: Span | None) -> Span | None:
        """Return the best span for the folded text `query`, among those that are unlikely to match by chance."""
        candidates = []
        for offset in self._find_candidate_offsets(query):
            span = self._align_query(query, offset - _MAX_OFFSET_DRIFT, offset + _MAX_OFFSET_DRIFT)
            if span.score * _BITS_PER_GRAPHEME > math.log2(len(self._folded_text)):
                candidates.append(span)
        if previous_span and query:
            span = self._align_query(query, previous_span.end - 2, previous_span.end + _MAX_LINE_GAP)
            gap = max(4, span.start - previous_span.end)
            if span.score * _BITS_PER_GRAPHEME > math.log2(gap) + 4:
                candidates.append(span._replace(score=span.score + _FOLLOWING_BONUS))
        return max(candidates, key=lambda span: span.score, default=None)

    def _hash_ngrams(self, text: str) -> Array:
        """Return a polynomial hash of the n-gram at each offset of `text`."""
        code_points = _to_code_points(text).astype(np.uint64)
        hashes = np.zeros(max(0, len(code_points) - self._ngram_order + 1), np.uint64)
        for offset in range(self._ngram_order):
            hashes = hashes * np.uint64(1_000_003) + code_points[offset : offset + len(hashes)]
        return hashes

    def _find_candidate_offsets(self, query: str) -> list[int]:
        """Return the likeliest start offsets of `query`. Each shared n-gram votes, and rarer ones weigh more."""
        hashes = self._hash_ngrams(query)
        starts = self._sorted_hashes.searchsorted(hashes)
        ends = self._sorted_hashes.searchsorted(hashes, "right")
        votes = [
            self._ngram_offsets[start:end] - query_offset
            for query_offset, (start, end) in enumerate(zip(starts, ends, strict=True))
            if 0 < end - start <= _MAX_NGRAM_OCCURRENCES
        ]
        if not votes:
            return []
        weights = [np.full(len(offsets), math.log(2 * _MAX_NGRAM_OCCURRENCES / len(offsets))) for offsets in votes]
        bins, bin_indices = np.unique(np.concatenate(votes) // _MAX_OFFSET_DRIFT, return_inverse=True)
        bin_weights = np.bincount(bin_indices, np.concatenate(weights))
        best_bins = bins[bin_weights.argsort(kind="stable")[-_CANDIDATE_COUNT:]]
        return [int(best_bin) * _MAX_OFFSET_DRIFT + _MAX_OFFSET_DRIFT // 2 for best_bin in best_bins]

    def _align_query(self, query: str, min_start: int, max_start: int) -> Span:
        """Return the semi-global alignment of `query` that starts from `min_start` to about `max_start`."""
        window_start = max(0, min_start)
        window = self._folded_text[window_start : max_start + len(query) * 5 // 4 + _MAX_OFFSET_DRIFT]
        distances = _compute_edit_distances(query, window)
        end = len(window) - int(distances[::-1].argmin())  # A tie goes to the longest span.
        backward_distances = _compute_edit_distances(query[::-1], window[:end][::-1])
        start = int(backward_distances[::-1].argmin())
        score = len(query) - _EDIT_PENALTY * int(distances[end])
        return Span(window_start + start, window_start + end, score)


def read_edition(path: Path, normalizer: TextNormalizer) -> tuple[list[str], list[Attribution]]:
    """Return the paragraphs of the edition at `path` after `normalizer`, and its attributions."""
    if any(length > MAX_EXCERPT_LENGTH for length in accumulate(map(len, read_corpus_blocks(path)))):
        raise InkmillError(
            f"{path} is over the limit of {MAX_EXCERPT_LENGTH:,} characters. Keep only the manuscript's part of it."
        )
    corpus = read_corpus(path)
    return list(map(normalizer, corpus.text.split("\n"))), corpus.attributions


def _to_code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _compute_edit_distances(query: str, text: str) -> Array:
    """Return, for each offset in `text`, the least edit distance between `query` and a substring that ends there."""
    code_points = _to_code_points(text)
    offsets = np.arange(len(text) + 1)
    row = np.zeros(len(text) + 1, int)
    for char in query:
        row = np.r_[row[0] + 1, np.minimum(row[:-1] + (code_points != ord(char)), row[1:] + 1)]
        row = np.minimum.accumulate(row - offsets) + offsets  # This adds the insertions along the row.
    return row


def _fold_graphemes(graphemes: Sequence[str]) -> str:
    """Return one character for each of `graphemes`, without case or marks, in which editions differ most."""
    return "".join(map(_fold_grapheme, graphemes))


@cache
def _fold_grapheme(grapheme: str) -> str:
    for variants in PUNCTUATION_VARIANTS:
        if grapheme in variants:
            return variants[0]
    return next((char for char in normalize("NFKD", grapheme).casefold() if not is_mark(char)), grapheme[0])


def reconcile_graphemes(
    edition: Sequence[str], prediction: Sequence[str], compute_losses: Callable[[list[list[str]]], Sequence[float]]
) -> list[str]:
    """Return the graphemes `edition`, with those of `prediction` wherever the image clearly supports them.

    `compute_losses` returns the negative log-likelihood, in nats, of each candidate label for the line's image.
    """
    opcodes = Levenshtein.opcodes(edition, prediction)
    differences = [opcode for opcode in opcodes if opcode.tag != "equal"]

    def apply_edits(edits: Sequence[Opcode]) -> list[str]:
        graphemes: list[str] = []
        for opcode in opcodes:
            if opcode in edits:
                graphemes.extend(prediction[opcode.dest_start : opcode.dest_end])
            else:
                graphemes.extend(edition[opcode.src_start : opcode.src_end])
        return graphemes

    # Each candidate follows the edition in one difference only, so that the rest of its alignment is reliable.
    candidates = [apply_edits([edit for edit in differences if edit != reverted]) for reverted in differences]
    prediction_loss, *candidate_losses = compute_losses([list(prediction), *candidates])
    accepted_edits = []
    for edit, loss in zip(differences, candidate_losses, strict=True):
        length = max(edit.src_end - edit.src_start, edit.dest_end - edit.dest_start)
        if loss - prediction_loss > _MIN_OVERRIDE_NATS * length**0.5:
            accepted_edits.append(edit)
    return apply_edits(accepted_edits)
