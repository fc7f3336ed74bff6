"""An n-gram language model over class IDs, with Witten-Bell smoothing."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import mul
from typing import Self

import numpy as np

from inkmill.shards import Array

_MAX_ORDER = 6  # The order is lower if there are too many classes to pack this many into an int64.
_BACKOFF_COUNT = 2  # Pseudo-count of the shorter context, per distinct class that follows the longer one.
_CACHE_SIZE = 1 << 14

type Prefix = tuple[int, ...]


class NgramModel:
    """An n-gram model in which class 0 marks both the start and the end of a label.

    An n-gram is packed into one integer in base `class_count`. Its digits are the context, nearest class first, and
    then the class that follows. In sorted order, the n-grams that share a recent context are therefore contiguous.

    Args:
        table: Array of shape (2, n) with the sorted packed n-grams and their counts.
        class_count: Number of classes, including class 0.
        weight: Factor of the model's log-probabilities in the beam search.
    """

    def __init__(self, table: Array, class_count: int, weight: float) -> None:
        self.table = table
        self.weight = weight
        self._class_count = class_count
        self._context_length = _compute_context_length(class_count)
        self._digit_values = [class_count**exponent for exponent in range(self._context_length, 0, -1)]
        self._get_distribution = lru_cache(_CACHE_SIZE)(self._compute_distribution)

    @classmethod
    def fit(cls, labels: Iterable[Sequence[int]], class_count: int, weight: float) -> Self:
        """Count the n-grams of `labels`, and return a model with this `class_count` and `weight`."""
        context_length = _compute_context_length(class_count)
        padding = [0] * context_length
        tokens = np.array([class_id for label in labels for class_id in (*padding, *label)] + [0], np.int64)
        windows = np.lib.stride_tricks.sliding_window_view(tokens, context_length + 1)
        windows = windows[windows[:, -2:].any(1)]  # This drops the windows that end inside the padding.
        digit_values = class_count ** np.array([*range(1, context_length + 1), 0])
        return cls(np.stack(np.unique(windows @ digit_values, return_counts=True)), class_count, weight)

    def predict_next_class(self, prefix: Prefix) -> Array:
        """Return the probability of each class after `prefix`, the class IDs of a label so far."""
        padded_prefix = (0,) * self._context_length + prefix[-self._context_length :]
        return self._get_distribution(padded_prefix[: -self._context_length - 1 : -1])

    def _compute_distribution(self, context: Prefix) -> Array:
        """Return the next-class distribution of `context`, nearest class first, interpolated with shorter contexts."""
        backoff = self._get_distribution(context[:-1]) if context else np.full(self._class_count, 1 / self._class_count)
        min_key = sum(map(mul, context, self._digit_values))
        key_range = self._class_count ** (self._context_length + 1 - len(context))
        keys = self.table[0]
        start = keys.searchsorted(min_key)
        stop = keys.searchsorted(min_key + key_range)
        if start == stop:
            return backoff
        ngrams, ngram_counts = self.table[:, start:stop]
        class_counts = np.bincount(ngrams % self._class_count, ngram_counts, self._class_count)
        class_counts += _BACKOFF_COUNT * np.count_nonzero(class_counts) * backoff
        return np.asarray(class_counts / class_counts.sum())


def _compute_context_length(class_count: int) -> int:
    return min(_MAX_ORDER, 62 // class_count.bit_length()) - 1
