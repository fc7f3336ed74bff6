"""Normalising labels and splitting them. Throughout inkmill, a character is a grapheme cluster of NFC text."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import regex

from inkmill.shards.text.bidi import to_visual_order
from inkmill.shards.text.unicode import BIDI_CONTROLS, SUFFIX_SPACE, get_category, normalize

_CLUSTER_PATTERN = regex.compile(r"\X")
_SYLLABLE_PATTERN = regex.compile(r"\X(?:(?=\p{M})\X)*")
_GRAPHEME_PATTERN = regex.compile(rf"(?![{BIDI_CONTROLS}])\X")
# Soft hyphens, zero-width spaces and byte-order marks do not affect the image, so no label may contain them.
_NO_OP_PATTERN = regex.compile("[\u00ad\u200b\u2060\ufeff]")
_CONTROL_PATTERN = regex.compile(f"[{BIDI_CONTROLS}]")
_NON_SUFFIX_SPACE_PATTERN = regex.compile(
    rf"(?<![\p{{L}}\p{{M}}]){SUFFIX_SPACE}|{SUFFIX_SPACE}(?!\p{{Script=Mongolian}})"
)
_WORD_PATTERN = regex.compile(rf"[\S{SUFFIX_SPACE}]+")
_DETACHED_CONTROLS_PATTERN = regex.compile(rf"^([{BIDI_CONTROLS}]+) | ([{BIDI_CONTROLS}]+)(?= |$)")
REPEATED_MARK_PATTERN = regex.compile(r"(\p{Mn})\1+")
_CLUSTERING_PATTERN = regex.compile(r"[^\p{GCB=Other}\p{GCB=Control}\p{GCB=LF}\p{GCB=LV}\p{GCB=LVT}]")
_UNSPACED_SCRIPT_PATTERN = regex.compile(
    r"[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Han}\p{Block=CJK_Symbols_And_Punctuation}\p{ea=F}]"
)


def normalise_text(text: str) -> str:
    """Return `text` in NFC, without soft hyphens, zero-width spaces, word joiners and byte-order marks."""
    return text if text.isascii() else normalize("NFC", _NO_OP_PATTERN.sub("", text))


def split_words(text: str) -> list[str]:
    """Split `text` at whitespace. A Mongolian suffix stays attached to its word."""
    if SUFFIX_SPACE not in text:
        return text.split()
    return _WORD_PATTERN.findall(_NON_SUFFIX_SPACE_PATTERN.sub(" ", text))


def join_words(words: Iterable[str]) -> str:
    """Join `words` with spaces, except between two characters of scripts that are written without spaces."""
    parts: list[str] = []
    for word in filter(None, words):
        if parts and not (_UNSPACED_SCRIPT_PATTERN.match(parts[-1][-1]) and _UNSPACED_SCRIPT_PATTERN.match(word)):
            parts.append(" ")
        parts.append(word)
    return "".join(parts)


def canonicalise_label(text: str) -> str:
    """Return `text` in the canonical form of a label.

    That form is NFC, has single spaces between words, and omits invisible characters that do not affect the image.
    Bidi controls are removed, or replaced with one leading direction mark, if that preserves the visual order.
    """
    label = " ".join(split_words(normalise_text(text)))
    if label.isascii() or not _CONTROL_PATTERN.search(label):
        return label
    bare_label = canonicalise_label(_CONTROL_PATTERN.sub("", label))
    label = _DETACHED_CONTROLS_PATTERN.sub(r"\1\2", label)
    visual_order = to_visual_order(split_clusters(label))
    for candidate in (bare_label, f"\u200f{bare_label}", f"\u200e{bare_label}"):
        if to_visual_order(split_clusters(candidate)) == visual_order:
            return candidate
    return label if bare_label else ""


def split_graphemes(text: str) -> list[str]:
    """Return the grapheme clusters of `text`, without its bidi controls."""
    return list(text) if text.isascii() else _GRAPHEME_PATTERN.findall(text)


def split_clusters(text: str) -> list[str]:
    """Return the grapheme clusters of `text`, including its bidi controls."""
    return _CLUSTER_PATTERN.findall(text)


def has_clusters(text: str) -> bool:
    """Return whether some code point of `text` can form one grapheme with a neighbour."""
    return bool(_CLUSTERING_PATTERN.search(text))


def split_syllables(text: str) -> list[str]:
    """Split `text` into the smallest units that can be shaped alone: clusters with their dependent vowel signs."""
    return _SYLLABLE_PATTERN.findall(text)


def count_graphemes(texts: Iterable[str]) -> Counter[str]:
    """Count the graphemes in `texts`. Spaces are counted; newlines and bidi controls are not."""
    text = "\n".join(texts)
    histogram = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
    counts = Counter({chr(code_point): int(histogram[code_point]) for code_point in np.flatnonzero(histogram).tolist()})
    if has_clusters("".join(counts)):
        counts = Counter(_CLUSTER_PATTERN.findall(text))
    for char in "\n" + BIDI_CONTROLS:
        del counts[char]
    return counts


def format_code_points(grapheme: str) -> str:
    """Return the code points of `grapheme` in the form "U+006E U+0304"."""
    return " ".join(f"U+{ord(char):04X}" for char in grapheme)


def format_graphemes(graphemes: Iterable[str], max_count: int = 12) -> str:
    """Format the first `max_count` of `graphemes` for a message, followed by the count of the others.

    Code points are included, because many graphemes are confusable or invisible.
    """
    graphemes = list(graphemes)
    message = ", ".join(map(_format_grapheme, graphemes[:max_count]))
    if len(graphemes) > max_count:
        message += f" and {len(graphemes) - max_count:,} more"
    return message


def _format_grapheme(grapheme: str) -> str:
    code_points = f"({format_code_points(grapheme)})"
    is_printable = get_category(grapheme)[0] not in "CZ"
    return f"{grapheme} {code_points}" if is_printable else code_points
