"""Normalises an edition's typography: editorial marks, which the manuscript lacks, and punctuation variants."""

from collections import Counter
from collections.abc import Sequence

import regex

# Each group's marks look alike in handwriting, so the image cannot decide among them.
PUNCTUATION_VARIANTS = "'’‘ʼ᾽", '"“”‟', "-‐‑–—"
_APOSTROPHE = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])[{PUNCTUATION_VARIANTS[0]}]")
_EDITORIAL_MARKS = frozenset("⟨⟩⟪⟫⟦⟧⌈⌉⌊⌋⌜⌝⌞⌟⸢⸣⸤⸥⸀⸁⸂⸃⸄⸅⸆⸇⸉⸊⸌⸍†‡‖⁰¹²³⁴⁵⁶⁷⁸⁹⁽⁾")


class TypographyConverter:
    """Converts texts and predictions to the typography of the user's transcription.

    Args:
        labels: The user's labels. An editorial mark that occurs in them is kept, and their apostrophe is used.
        texts: The edition or other text. Its apostrophe is used if `labels` have none.
    """

    def __init__(self, labels: Sequence[str], texts: Sequence[str]) -> None:
        self._deletion_table = dict.fromkeys(map(ord, _EDITORIAL_MARKS - set("".join(labels))))
        counts = Counter(_APOSTROPHE.findall("\n".join(labels)) or _APOSTROPHE.findall("\n".join(texts)))
        self._apostrophe = max(counts, key=counts.__getitem__, default=None)

    def convert(self, text: str) -> str:
        """Return `text` without editorial marks, and with one apostrophe. The text between brackets is kept."""
        unmarked_text = text.translate(self._deletion_table)
        if unmarked_text != text:
            text = regex.sub(" +", " ", unmarked_text).strip(" ")
        return _APOSTROPHE.sub(self._apostrophe, text) if self._apostrophe else text
