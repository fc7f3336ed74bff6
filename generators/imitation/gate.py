"""The legibility gate. A grapheme that a recogniser cannot read is redrawn, and the rest of its line is kept.

The text therefore never changes, and neither does a dataset's balance. A line that stays illegible gets no image.
"""

from collections.abc import Sequence

import numpy as np

from inkmill.generators.imitation.styles import GatedImage, LineRenderer, Prompt
from inkmill.generators.training.devices import use_single_thread
from inkmill.shards import Array, Image

LEGIBILITY_THRESHOLD_NATS = 2.0  # A grapheme is illegible if the recogniser prefers another reading by more than this.
# The threshold rises in the later attempts, for pairs such as "l" and "I" that no rendering distinguishes.
_LAST_STRICT_ATTEMPT = 6
_THRESHOLD_INCREMENT_NATS = 0.5
_MAX_THRESHOLD_NATS = 4.0


def render_legible_lines(model: LineRenderer, prompts: Sequence[Prompt], max_attempts: int = 30) -> list[GatedImage]:
    """Render `prompts` with `model`. The image of a prompt is None if it is still illegible after `max_attempts`."""
    pending = dict(enumerate(prompts))
    accepted: dict[int, Image] = {}
    rejected_graphemes: list[list[str]] = [[] for _ in prompts]
    for attempt in range(max_attempts):
        if not pending:
            break
        increase = _THRESHOLD_INCREMENT_NATS * max(0, attempt - _LAST_STRICT_ATTEMPT)
        threshold = min(_MAX_THRESHOLD_NATS, LEGIBILITY_THRESHOLD_NATS + increase)
        results = _render_and_score(model, list(pending.values()))
        for (index, prompt), (image, margins) in zip(list(pending.items()), results, strict=True):
            if margins.max() > threshold:
                rejected_graphemes[index].append(prompt.graphemes[int(margins.argmax())])
                pending[index] = _increment_retry_counts(prompt, margins > threshold)
            else:
                accepted[index] = image
                del pending[index]
    return [(accepted.get(index), graphemes) for index, graphemes in enumerate(rejected_graphemes)]


def _increment_retry_counts(prompt: Prompt, illegible_mask: Array) -> Prompt:
    return prompt._replace(retry_counts=np.add(prompt.retry_counts or 0, illegible_mask).tolist())


@use_single_thread()
def _render_and_score(model: LineRenderer, prompts: Sequence[Prompt]) -> list[tuple[Image, Array]]:
    images = model.render_lines(prompts)
    return list(zip(images, model.compute_margins(images, prompts), strict=True))
