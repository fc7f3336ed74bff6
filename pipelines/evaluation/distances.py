"""Distances between two sets of feature vectors, and between two sets of labels."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

import numpy as np

from inkmill.shards import Array
from inkmill.shards.text import split_graphemes

FeatureVectors = Array  # The shape is (vector_count, feature_count).

_KID_SUBSET_COUNT = 100
_MAX_KID_SUBSET_SIZE = 1000
_MAX_NGRAM_ORDER = 5


def compute_fid(first: FeatureVectors, second: FeatureVectors) -> float:
    """Return the Fréchet distance between Gaussians that are fitted to `first` and `second`.

    With covariances A'A and B'B, the trace of the square root of their product is the sum of the singular values of
    AB'. So no matrix square root is needed.
    """
    first_factor = _factorize_covariance(first)
    second_factor = _factorize_covariance(second)
    cross_trace = np.linalg.svd(first_factor @ second_factor.T, compute_uv=False).sum()
    mean_term = compute_mean_distance(first, second) ** 2
    return float(mean_term + (first_factor**2).sum() + (second_factor**2).sum() - 2 * cross_trace)


def _factorize_covariance(vectors: FeatureVectors) -> Array:
    """Return a triangular matrix R such that R'R is the covariance of `vectors`."""
    centred = (vectors - vectors.mean(0, np.float64)) / np.sqrt(len(vectors) - 1)
    return np.asarray(np.linalg.qr(centred, "r"))


def compute_kid(first: FeatureVectors, second: FeatureVectors) -> float:
    """Return the unbiased squared MMD of `first` and `second` with a cubic kernel, averaged over seeded subsets."""
    rng = np.random.default_rng(0)
    subset_size = min(_MAX_KID_SUBSET_SIZE, len(first), len(second))
    subset_count = _KID_SUBSET_COUNT if max(len(first), len(second)) > subset_size else 1
    estimates = []
    for _ in range(subset_count):
        x = rng.choice(first, subset_size, replace=False).astype(np.float64)
        y = rng.choice(second, subset_size, replace=False).astype(np.float64)
        within_term = _average_off_diagonal(_compute_kernel(x, x)) + _average_off_diagonal(_compute_kernel(y, y))
        estimates.append(within_term - 2 * float(_compute_kernel(x, y).mean()))
    return fmean(estimates)


def _compute_kernel(x: FeatureVectors, y: FeatureVectors) -> Array:
    return np.asarray((x @ y.T / x.shape[1] + 1) ** 3)


def _average_off_diagonal(matrix: Array) -> float:
    return float((matrix.sum() - matrix.trace()) / (len(matrix) * (len(matrix) - 1)))


def compute_mean_distance(first: FeatureVectors, second: FeatureVectors) -> float:
    """Return the Euclidean distance between the means of `first` and `second`. For one writer, this is HWD."""
    return float(np.linalg.norm(first.mean(0, np.float64) - second.mean(0, np.float64)))


def compute_ngram_jsd(first: Iterable[str], second: Iterable[str]) -> list[float]:
    """Return the Jensen-Shannon divergence, in bits, of the grapheme n-grams of the labels `first` and `second`.

    There is one value for each order from 1 to 5 at which both have an n-gram.
    """
    label_sets = [list(map(split_graphemes, labels)) for labels in (first, second)]
    divergences = []
    for order in range(1, _MAX_NGRAM_ORDER + 1):
        counters = [_count_ngrams(labels, order) for labels in label_sets]
        if not all(counters):
            break
        ngrams = sorted(counters[0] | counters[1])
        counts = np.array([[counter[ngram] for ngram in ngrams] for counter in counters])
        probabilities = counts / counts.sum(1, keepdims=True)
        ratios = np.where(probabilities > 0, probabilities / probabilities.mean(0), 1)
        divergences.append(float((probabilities * np.log2(ratios)).sum() / 2))
    return divergences


def _count_ngrams(labels: Iterable[list[str]], order: int) -> Counter[str]:
    return Counter("".join(label[start : start + order]) for label in labels for start in range(len(label) - order + 1))
