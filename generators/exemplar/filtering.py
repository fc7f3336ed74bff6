"""Rejecting badly cut letters as exemplars. The filter is strict, since other writers can supply a missing letter."""

import cv2
import numpy as np

from inkmill.generators.exemplar.punctuation import SMALL_PUNCTUATION
from inkmill.generators.glyphs.forms import JOINERS
from inkmill.generators.glyphs.letters import Edge, Letter
from inkmill.generators.glyphs.lines import INK_THRESHOLD
from inkmill.shards.text import is_letter

_OUTLIER_SCORE_PER_NAT = 0.3
_MAX_PENALISED_LOSS_NATS = 4  # The classifier's loss is clipped to this before it is added to the outlier score.
_MAX_SYMBOL_LOSS_NATS = 2  # A digit or a punctuation mark with a higher loss is rejected.
_MAX_COMPONENT_COUNTS = dict.fromkeys("0123456789.,'-()/", 1) | dict.fromkeys(':;"!?', 2)
_MIN_COMPONENT_AREA = 3  # A connected component with fewer pixels is noise, and is not counted.
_MAX_SMALL_PUNCTUATION_WIDTH = 14  # pixels


def filter_exemplar(letter: Letter, loss: float) -> Letter:
    """Return `letter` with the classifier's cross-entropy `loss`, in nats, added to its outlier score.

    A letter is never rejected, because a writer may have unusual letter forms. A digit or a punctuation mark is made
    unusable if `loss` is high or its shape is implausible, since that indicates a wrong cut.
    """
    penalty = _OUTLIER_SCORE_PER_NAT * min(loss, _MAX_PENALISED_LOSS_NATS)
    letter = letter._replace(outlier_score=letter.outlier_score + penalty)
    if is_letter(letter.unit.strip(JOINERS)):
        return letter

    _, _, component_stats, _ = cv2.connectedComponentsWithStats((letter.image > INK_THRESHOLD // 2).view(np.uint8))
    component_count = (component_stats[1:, cv2.CC_STAT_AREA] >= _MIN_COMPONENT_AREA).sum()
    has_extra_components = component_count > _MAX_COMPONENT_COUNTS.get(letter.unit, component_count)
    left, _, width, _ = cv2.boundingRect((letter.image > INK_THRESHOLD).view(np.uint8))
    is_too_wide = letter.unit in SMALL_PUNCTUATION and width > _MAX_SMALL_PUNCTUATION_WIDTH
    if has_extra_components or is_too_wide or not width or loss > _MAX_SYMBOL_LOSS_NATS:
        return letter.to_unusable()

    # The edges move to the ink's bounding box and lose their connecting strokes, so that no neighbour overlaps it.
    start = letter.entry.column + letter.left + left
    return letter._replace(left=-left, entry=Edge(start, None, 0), exit=Edge(start + width, None, 0))
