"""Positional forms (isolated, initial, medial and final) of the letters of joining scripts, such as Arabic.

A form is a grapheme with a joiner character on each side that connects to its neighbour.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import regex

from inkmill.shards.text import get_visual_graphemes

_ZERO_WIDTH_JOINER = "\u200d"
LIGATURE_JOINER = "\u2060"  # This joiner connects the two halves of the lam-alef ligature.
JOINERS = _ZERO_WIDTH_JOINER + LIGATURE_JOINER
_JOINS_NEXT_PATTERN = regex.compile(r"\p{Joining_Type=D}|\p{Joining_Type=C}")
_JOINS_PREVIOUS_PATTERN = regex.compile(r"\p{Joining_Type=D}|\p{Joining_Type=C}|\p{Joining_Type=R}")
_LAM_ALEF_PATTERN = regex.compile(r"[اأإآٱ]\p{M}*\0ل")  # It matches visual order, with a NUL between the graphemes.


def to_positional_forms(graphemes: Sequence[str]) -> list[str]:
    """Return the positional form of each of `graphemes`, which are in visual order, from left to right."""
    if all(map(str.isascii, graphemes)):
        return list(graphemes)
    joiners = ["", *map(_get_joiner, graphemes, graphemes[1:]), ""]
    return [joiners[index] + grapheme + joiners[index + 1] for index, grapheme in enumerate(graphemes)]


def get_text_forms(text: str) -> list[str]:
    """Return the positional forms of `text`, from left to right."""
    return to_positional_forms(get_visual_graphemes(text))


def has_joining_forms(forms: Iterable[str]) -> bool:
    """Return whether any of `forms` connects to its left neighbour, which indicates a joining script."""
    return any(form[0] in JOINERS for form in forms)


def starts_ligature(form: str) -> bool:
    """Return whether `form` is the left half of a ligature."""
    return form.endswith(LIGATURE_JOINER)


def pair_ligature_halves(forms: Sequence[str]) -> list[str]:
    """Return `forms` with the right half of each ligature appended to its left half, which then identifies both."""
    return [form + next_form if starts_ligature(form) else form for form, next_form in pairwise([*forms, ""])]


@lru_cache(1 << 16)
def _get_joiner(left: str, right: str) -> str:
    """Return the joiner between the adjacent graphemes `left` and `right`, or "" if they do not connect.

    Lam and alef are drawn as one glyph, so they have a separate joiner that makes each half a distinct form.
    """
    if _LAM_ALEF_PATTERN.match(f"{left}\0{right}"):
        return LIGATURE_JOINER
    if _JOINS_NEXT_PATTERN.match(right) and _JOINS_PREVIOUS_PATTERN.match(left):
        return _ZERO_WIDTH_JOINER
    return ""
