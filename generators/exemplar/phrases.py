"""Rendering a line in phrases of a few words, so that the cost of a retry does not grow with the line's length."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from inkmill.generators.exemplar.config import EXEMPLAR_MIDLINE_ROW
from inkmill.generators.glyphs.writer import paste_pieces
from inkmill.generators.imitation.styles import GatedImage, Prompt
from inkmill.shards import Rng

_MIN_PHRASE_LENGTH = 4  # The recogniser needs this many graphemes to infer the size of the letters.
_BODY_ROWS = slice(EXEMPLAR_MIDLINE_ROW - 9, EXEMPLAR_MIDLINE_ROW + 10)  # A word gap is measured in these rows.


def render_by_phrase(
    render_phrases: Callable[[Sequence[Prompt]], Sequence[GatedImage]], prompts: Sequence[Prompt]
) -> list[GatedImage]:
    """Split each of `prompts` into phrases, render them all in one call of `render_phrases`, and rejoin each line."""
    line_phrases = [list(_split_into_phrases(prompt)) for prompt in prompts]
    results = iter(render_phrases([phrase for phrases in line_phrases for phrase in phrases]))
    return [
        _join_phrases(prompt, [next(results) for _ in phrases])
        for prompt, phrases in zip(prompts, line_phrases, strict=True)
    ]


def _split_into_phrases(prompt: Prompt) -> Iterator[Prompt]:
    """Split `prompt` at each space with `_MIN_PHRASE_LENGTH` graphemes on both sides. Each part gets a seed."""
    graphemes = prompt.graphemes
    start = 0
    for end, grapheme in enumerate([*graphemes, " "]):
        shorter_length = min(end - start, len(graphemes) - end - 1)
        if end == len(graphemes) or (grapheme == " " and shorter_length >= _MIN_PHRASE_LENGTH):
            yield prompt._replace(graphemes=graphemes[start:end], seed=prompt.seed + (start << 32))
            start = end + 1


def _join_phrases(prompt: Prompt, phrases: Sequence[GatedImage]) -> GatedImage:
    """Concatenate `phrases` with the word gaps of the writer of `prompt`. If any has no image, the line has none."""
    if len(phrases) == 1:
        return phrases[0]
    rng = Rng(prompt.seed if prompt.variation else 0, "spaces")
    patches = []
    rejected_graphemes = []
    pen_x = 0
    for image, phrase_rejections in phrases:
        if image is None:
            return None, phrase_rejections
        rejected_graphemes += phrase_rejections
        ink_columns = np.flatnonzero(image[_BODY_ROWS].min(0) < 160)
        left, right = ink_columns[[0, -1]].tolist() if len(ink_columns) else (0, image.shape[1])
        patches.append((pen_x - left, 0, ~image))
        pen_x += right - left + rng.choice(prompt.style.first.splice_writer.word_gaps)
    return ~paste_pieces(patches), rejected_graphemes
