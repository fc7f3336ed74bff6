"""CTC forced alignment on synthetic network outputs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inkmill.generators.recognition.alignment import align_log_probs
from inkmill.generators.recognition.config import FRAME_STRIDE

UNUSED_CLASS_ID = 4
# Each letter is a class ID, and its distance in frames from the previous letter.
LETTERS = st.lists(st.tuples(st.integers(1, 3), st.integers(2, 5)), min_size=1, max_size=8)


def make_log_probs(letters):
    """Return confident log-probabilities for `letters`, their label, and the frame index of each letter."""
    label = [class_id for class_id, _ in letters]
    frame_indices = np.cumsum([distance for _, distance in letters])
    path = torch.zeros(frame_indices[-1] + 3, dtype=torch.long)
    path[frame_indices] = torch.tensor(label)
    logits = 12 * torch.nn.functional.one_hot(path, UNUSED_CLASS_ID + 1).float()
    return logits.log_softmax(-1)[:, None], label, frame_indices


@settings(max_examples=30)
@given(LETTERS)
def test_correct_label_is_located_and_confirmed(letters):
    log_probs, label, frame_indices = make_log_probs(letters)
    (alignment,) = align_log_probs(log_probs, [label])
    assert alignment.centres == pytest.approx(FRAME_STRIDE * frame_indices, abs=0.1)
    assert alignment.margins.max() < 0.1
    assert alignment.probabilities.min() > 0.99


@settings(max_examples=30)
@given(LETTERS, st.data())
def test_substituted_letter_gives_large_margin(letters, data):
    log_probs, label, _ = make_log_probs(letters)
    label[data.draw(st.integers(0, len(label) - 1))] = UNUSED_CLASS_ID
    (alignment,) = align_log_probs(log_probs, [label])
    assert alignment.margins.max() > 3
