"""The sample order that `Loader` shares with inkmill's trainers."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inkmill.shards.mixture import Mixture

DRAW_COUNT = 100
SIZES_AND_WEIGHTS = st.lists(st.tuples(st.integers(3, 40), st.floats(0.01, 5)), min_size=1, max_size=5)
few_examples = settings(max_examples=20)


def make_mixture(sizes_and_weights):
    sizes, weights = zip(*sizes_and_weights, strict=True)
    return Mixture(sizes, weights, seed=0)


@few_examples
@given(SIZES_AND_WEIGHTS, st.integers(0, DRAW_COUNT))
def test_sequence_is_independent_of_the_requested_ranges(sizes_and_weights, boundary):
    expected_locations = make_mixture(sizes_and_weights).get_sample_indices(0, DRAW_COUNT)
    mixture = make_mixture(sizes_and_weights)
    locations = mixture.get_sample_indices(boundary, DRAW_COUNT) + mixture.get_sample_indices(0, boundary)
    assert len(locations) == DRAW_COUNT
    assert sorted(locations) == sorted(expected_locations)


@few_examples
@given(SIZES_AND_WEIGHTS)
def test_dataset_yields_every_sample_before_repeating_one(sizes_and_weights):
    draw_counts = Counter(make_mixture(sizes_and_weights).get_sample_indices(0, DRAW_COUNT))
    for dataset_index, (size, _) in enumerate(sizes_and_weights):
        assert np.ptp([draw_counts[dataset_index, sample_index] for sample_index in range(size)]) <= 1


@few_examples
@given(SIZES_AND_WEIGHTS)
def test_draw_counts_are_proportional_to_weights(sizes_and_weights):
    mixture = make_mixture(sizes_and_weights)
    draw_counts = Counter(dataset_index for dataset_index, _ in mixture.get_sample_indices(0, DRAW_COUNT))
    for dataset_index, weight in enumerate(mixture.weights):
        assert draw_counts[dataset_index] == pytest.approx(DRAW_COUNT * weight / sum(mixture.weights), abs=2)


@few_examples
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_epoch_has_every_sample_once_if_weights_equal_sizes(sizes):
    epoch_size = sum(sizes)
    assert len(set(Mixture(sizes, sizes, seed=0).get_sample_indices(epoch_size, 2 * epoch_size))) == epoch_size


def test_large_dataset_is_permuted_one_window_at_a_time():
    size = 140_001
    sample_indices = np.array(Mixture([size], [1], seed=0).get_sample_indices(0, size))[:, 1]
    assert np.array_equal(np.sort(sample_indices), np.arange(size))
    assert len(np.unique(sample_indices[:100_000] // 4096)) == 32
