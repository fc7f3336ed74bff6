"""The n-gram language model, and the beam search that uses it."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkmill.generators.recognition.ctc import beam_search
from inkmill.generators.recognition.language_model import NgramModel


@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=9), min_size=1), st.lists(st.integers(1, 4)))
def test_next_class_probabilities_are_positive_and_sum_to_one(labels, prefix):
    probabilities = NgramModel.fit(labels, class_count=5, weight=0.5).predict_next_class(tuple(prefix))
    assert probabilities.min() > 0
    assert probabilities.sum() == pytest.approx(1)


@given(st.lists(st.integers(0, 3), max_size=30))
def test_language_model_does_not_override_certain_frames(path):
    language_model = NgramModel.fit([[1, 2, 3]] * 50, class_count=4, weight=0.5)
    expected = [class_id for class_id, _ in groupby(path) if class_id]
    assert beam_search(np.eye(4)[path], language_model) == expected


@pytest.mark.parametrize("expected", [[1, 2], [3, 4]])
def test_language_model_resolves_ambiguous_frame_by_context(expected):
    language_model = NgramModel.fit([[1, 2], [3, 4]] * 9, class_count=5, weight=0.5)
    certain_frame = np.eye(5)[expected[0]]
    ambiguous_frame = [0, 0, 0.5, 0, 0.5]
    assert beam_search(np.array([certain_frame, ambiguous_frame]), language_model) == expected


def test_high_entropy_frames_are_decoded_greedily():
    language_model = NgramModel.fit([list(range(1, 21))] * 50, class_count=21, weight=0.5)
    probabilities = np.tile([0.6, *[0.02] * 20], (50, 1))
    assert beam_search(probabilities, language_model) == []
