"""The minimum input length for connectionist temporal classification (CTC)."""

from collections.abc import Sequence
from operator import eq


def count_min_ctc_frames(label: Sequence[object]) -> int:
    """Return the minimum number of frames that can encode `label`. Two equal adjacent symbols need a blank between."""
    return len(label) + sum(map(eq, label, label[1:]))
