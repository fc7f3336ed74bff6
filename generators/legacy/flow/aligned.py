"""A normalised line image with the position of each grapheme."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inkmill.generators.recognition.normalise import LINE_MARGIN
from inkmill.shards import Array, Image

SPACE_ID = 0  # The space is the first grapheme of every alphabet.
_MAX_LETTER_RADIUS = 10  # Half the width of a wide letter, in pixels.


class AlignedLine(NamedTuple):
    """A line's `image`, its `grapheme_ids`, which end in `SPACE_ID`, and the columns of their `centres`."""

    image: Image
    grapheme_ids: Array
    centres: Array


def build_aligned_line(image: Image, grapheme_ids: Sequence[int], centres: Array) -> AlignedLine:
    """Crop `image` around the `centres` of its `grapheme_ids`, which removes marks such as box edges; add a space."""
    left = max(0, int(centres[0]) - _MAX_LETTER_RADIUS - LINE_MARGIN)
    image = image[:, left : int(centres[-1]) + _MAX_LETTER_RADIUS + LINE_MARGIN]
    return AlignedLine(image, np.array([*grapheme_ids, SPACE_ID]), np.r_[centres - left, image.shape[1]])


def concatenate_lines(lines: Sequence[AlignedLine]) -> AlignedLine:
    """Join `lines` from left to right."""
    offsets = np.cumsum([0, *(line.image.shape[1] for line in lines[:-1])])
    return AlignedLine(
        np.hstack([line.image for line in lines]),
        np.concatenate([line.grapheme_ids for line in lines]),
        np.concatenate([line.centres + offset for line, offset in zip(lines, offsets, strict=True)]),
    )
