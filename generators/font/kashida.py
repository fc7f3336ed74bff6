"""Kashida: the stretched joins of Arabic-script manuscripts. They appear in the image, and never in the label."""

import regex

from inkmill.fonts.shaping import TATWEEL
from inkmill.shards import Rng

_ARABIC_PATTERN = regex.compile(r"\p{Script=Arabic}")
# The position between two letters that join, unless they are lam and alef, which form a ligature.
_JOIN_PATTERN = regex.compile(
    r"(?<=\p{Joining_Type=D}\p{M}*)(?!(?<=\u0644\p{M}*)[اأإآٱ])"
    r"(?=\p{Script=Arabic})(?=[\p{Joining_Type=D}\p{Joining_Type=R}])"
)
_MAX_STRETCH_PROBABILITY = 0.08
_MAX_TATWEELS_PER_JOIN = 5


def has_arabic(text: str) -> bool:
    """Return whether `text` holds a character of the Arabic script."""
    return _ARABIC_PATTERN.search(text) is not None


def insert_tatweels(text: str, rng: Rng) -> str:
    """Return `text` with runs of tatweels in some of its joins, which are chosen with `rng`."""
    stretch_probability = rng.uniform(0, _MAX_STRETCH_PROBABILITY)

    def sample_tatweels(_: object) -> str:
        tatweel_count = 1 + rng.randrange(_MAX_TATWEELS_PER_JOIN)
        return TATWEEL * tatweel_count if rng.bernoulli(stretch_probability) else ""

    return _JOIN_PATTERN.sub(sample_tatweels, text)
