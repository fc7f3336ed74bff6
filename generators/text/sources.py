"""Samplers of words and lines. The time that a sample takes is almost independent of the size of the source."""

from array import array
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from inkmill.shards import Rng, SkippedItem
from inkmill.shards.text import (
    is_alphanumeric,
    is_invisible,
    is_letter,
    is_uppercase,
    split_graphemes,
    split_syllables,
    split_words,
)

MAX_WORD_LENGTH = 32  # A longer run of characters is text without word spaces, and may be cut at any grapheme.
# The length of a line is uniformly distributed between these multiples of the mean length.
_MIN_LENGTH_FACTOR = 0.5
_MAX_LENGTH_FACTOR = 1.5


class WordSource(Protocol):
    """A distribution over words."""

    @property
    def vocabulary(self) -> Sequence[str]:
        """The real words of the source. It is empty if the words are generated."""

    def sample_word(self, rng: Rng) -> str:
        """Return a random word, using `rng`."""


class Lexicon:
    """Samples the keys of `weights`, each with a probability that is proportional to its value."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self.vocabulary = list(weights)
        self._cumulative_weights = array("d", accumulate(weights.values()))

    def sample_word(self, rng: Rng) -> str:
        return self.vocabulary[bisect(self._cumulative_weights, rng.uniform(0, self._cumulative_weights[-1]))]


class PseudoWords:
    """Samples random strings of 2 to 8 graphemes from `charset`, for a recipe that has no text."""

    vocabulary: Sequence[str] = ()

    def __init__(self, charset: Sequence[str]) -> None:
        lowercase_letters = [grapheme for grapheme in charset if is_letter(grapheme) and not is_uppercase(grapheme)]
        self._letters = lowercase_letters or list(filter(is_alphanumeric, charset)) or list(charset)
        self._unmarked_letters = [letter for letter in self._letters if len(letter) == 1] or self._letters
        self._uppercase_letters = list(filter(is_uppercase, charset))
        self._symbols = [grapheme for grapheme in charset if not (is_letter(grapheme) or is_invisible(grapheme))]

    def sample_word(self, rng: Rng) -> str:
        length = 2 + rng.randrange(7)
        word = [rng.choice(self._letters if rng.bernoulli(0.3) else self._unmarked_letters) for _ in range(length)]
        if self._uppercase_letters and rng.bernoulli(0.15):
            word[0] = rng.choice(self._uppercase_letters)
        if self._symbols and rng.bernoulli(0.15):
            word[-1] = rng.choice(self._symbols)
        return "".join(word)


@dataclass(frozen=True)
class RandomLines:
    """Samples lines of about `mean_length` characters: independent samples of `words`, joined with `separator`."""

    words: WordSource
    mean_length: int
    separator: str

    def sample_line(self, rng: Rng) -> str:
        target_length = self.mean_length * rng.uniform(_MIN_LENGTH_FACTOR, _MAX_LENGTH_FACTOR)
        line = self.words.sample_word(rng)
        while len(line) < target_length - 3:
            line += self.separator + self.words.sample_word(rng)
        return line


@dataclass(frozen=True)
class Passages:
    """Samples lines from running `text`: a whole short line, or about `mean_length` characters of a long one."""

    text: str
    mean_length: int

    def sample_line(self, rng: Rng) -> str:
        text = self.text
        max_length = int(self.mean_length * _MAX_LENGTH_FACTOR)
        offset = rng.randrange(len(text))
        # The ends of the line at `offset` are searched within a window, so a very long line takes no more time.
        window_start = max(0, offset - max_length - 1)
        window_end = min(len(text), offset + max_length + 1)
        line_start = max(window_start, text.rfind("\n", window_start, offset) + 1)
        line_end = text.find("\n", offset, window_end)
        if line_end < 0:
            line_end = window_end
        if line_end - line_start <= max_length:
            return text[line_start:line_end]
        length = int(self.mean_length * rng.uniform(_MIN_LENGTH_FACTOR, _MAX_LENGTH_FACTOR))
        start = max(line_start, min(offset - length // 2, line_end - length))
        passage = text[self._find_boundary(start) : self._find_boundary(start + length)]
        return passage.strip() or self.sample_line(rng)

    def _find_boundary(self, offset: int) -> int:
        """Return the last word boundary at or shortly before `offset`, or else the last grapheme boundary."""
        if offset >= len(self.text):
            return offset
        window_start = max(0, offset - MAX_WORD_LENGTH // 2)
        window = self.text[window_start : offset + 1]
        space_index = max(window.rfind(" "), window.rfind("\n"))
        if space_index >= 0:
            return window_start + space_index
        if window_start == 0:
            return 0
        return offset + 1 - len(split_syllables(window)[-1])


def restrict_to_charset(text: str, charset: frozenset[str]) -> tuple[str, list[SkippedItem]]:
    """Remove the words of `text` that have a grapheme outside `charset`.

    A run that is longer than `MAX_WORD_LENGTH` loses only the affected syllables.

    Returns:
        The remaining text, and a skipped item for each affected word. An item names a grapheme and not the word,
        which may be private.
    """
    replacements: dict[str, str] = {}
    skipped_items: dict[str, SkippedItem] = {}
    for word in set(split_words(text)):
        excluded_graphemes = set(split_graphemes(word)) - charset
        if not excluded_graphemes:
            continue
        skipped_items[word] = SkippedItem("word outside the charset", min(excluded_graphemes))
        if len(word) <= MAX_WORD_LENGTH:
            replacements[word] = ""
        else:
            replacements[word] = "".join(
                syllable
                for syllable in split_syllables(word)
                if excluded_graphemes.isdisjoint(split_graphemes(syllable))
            )
    lines = (
        " ".join(filter(None, (replacements.get(word, word) for word in split_words(line))))
        for line in text.split("\n")
    )
    return "\n".join(filter(None, lines)), [skipped_items[word] for word in split_words(text) if word in skipped_items]


def build_lexicon(text: str) -> Lexicon:
    """Return a lexicon of the words of `text`, weighted by their counts."""
    return Lexicon(Counter(_split_long_words(split_words(text))))


def is_word_list(text: str) -> bool:
    """Return whether `text` has one word on almost every line, as opposed to running text."""
    line_count = text.count("\n") + 1
    return text.count(" ") < 0.05 * line_count and len(text) < 16 * line_count


def _split_long_words(words: Iterable[str]) -> Iterator[str]:
    """Yield `words`, with each one that exceeds `MAX_WORD_LENGTH` split into chunks of 3 to 10 syllables."""
    rng = Rng("words")
    for word in words:
        if len(word) <= MAX_WORD_LENGTH:
            yield word
            continue
        syllables = split_syllables(word)
        start = 0
        while start < len(syllables):
            end = start + 3 + rng.randrange(8)
            yield "".join(syllables[start:end])
            start = end
