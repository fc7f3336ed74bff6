"""The syntax tree of a pattern. Each node samples a text, and enumerates the graphemes that its texts can contain."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import regex

from inkmill.generators.text.charset import MAX_CHARSET_SIZE
from inkmill.generators.text.sources import WordSource
from inkmill.shards import Rng
from inkmill.shards.text import normalise_text, split_graphemes
from inkmill.shards.text.segmentation import has_clusters
from inkmill.shards.text.syntax import ExpressionError

_FIELD_SAMPLE_COUNT = 2000  # The graphemes and the length of a field are estimated from this many samples.
_MAX_COMBINATIONS = 20 * MAX_CHARSET_SIZE  # This limits the grapheme-and-option pairs of a whole pattern.
_MONTH_NAMES = "January February March April May June July August September October November December".split()
_WEEKDAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
_ROMAN_NUMERALS = {
    1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x", 9: "ix", 5: "v", 4: "iv",
    1: "i",
}  # fmt: skip


class GraphemeCollector:
    """Accumulates the complete `graphemes` that a pattern can produce.

    A mark from one node can combine with a letter from the previous node. The last grapheme of a partial text is
    therefore pending: it is passed to the next node, and is added to `graphemes` only when nothing can extend it.
    """

    def __init__(self) -> None:
        self.graphemes: set[str] = set()
        self._combination_count = 0

    def append_options(self, pending: set[str], options: Sequence[str]) -> set[str]:
        """Return the graphemes that are pending after any of `options` follows any of `pending`."""
        joining_pending = {grapheme for grapheme in pending if has_clusters(grapheme[-1:])}
        next_pending: set[str] = set()
        for option in set(options):
            prefixes = pending if not option or has_clusters(option[0]) else joining_pending
            if len(prefixes) < len(pending):  # The other pending graphemes cannot combine with this option.
                prefixes = prefixes | {""}
            self._combination_count += len(prefixes) - 1
            if self._combination_count > _MAX_COMBINATIONS:
                raise ExpressionError(f"combines letters and marks in over {_MAX_COMBINATIONS:,} ways")
            for prefix in prefixes:
                *complete, last = split_graphemes(normalise_text(prefix + option)) or [""]
                self.graphemes.update(complete)
                next_pending.add(last)
        if any(option and not has_clusters(option[0]) for option in options):
            self.graphemes |= pending - joining_pending
        return next_pending


class Node(Protocol):
    """A node of the syntax tree."""

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        """Return a random text that matches this node, using `rng`. `words` fills the `<word>` fields."""

    def collect_graphemes(self, pending: set[str], collector: GraphemeCollector) -> set[str]:
        """Add the graphemes that this node completes after `pending` to `collector`, and return the new pending ones.

        The default implementation, which fields use, estimates them from a sample of texts.
        """
        return collector.append_options(pending, sample_texts(self))


def sample_texts(node: Node) -> list[str]:
    """Return a deterministic sample of the texts of `node`, which must have no `<word>` field."""
    rng = Rng("field")
    return [node.sample_text(rng, None) for _ in range(_FIELD_SAMPLE_COUNT)]


@dataclass(frozen=True)
class Constant(Node):
    """A fixed `text`, which consumes no random numbers."""

    text: str

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        return self.text


@dataclass(frozen=True)
class OneOf(Node):
    """A uniform choice among `options`."""

    options: Sequence[str]

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        return rng.choice(self.options)

    def collect_graphemes(self, pending: set[str], collector: GraphemeCollector) -> set[str]:
        return collector.append_options(pending, self.options)


@dataclass(frozen=True)
class Group(Node):
    """A uniform choice among `branches`, each of which is a sequence of nodes."""

    branches: Sequence[Sequence[Node]]

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        return "".join(node.sample_text(rng, words) for node in rng.choice(self.branches))

    def collect_graphemes(self, pending: set[str], collector: GraphemeCollector) -> set[str]:
        next_pending: set[str] = set()
        for branch in self.branches:
            branch_pending = pending
            for node in branch:
                branch_pending = node.collect_graphemes(branch_pending, collector)
            next_pending |= branch_pending
        return next_pending


@dataclass(frozen=True)
class Repeat(Node):
    """Between `min_count` and `max_count` independent samples of `node`."""

    node: Node
    min_count: int
    max_count: int

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        count = self.min_count + rng.randrange(self.max_count - self.min_count + 1)
        return "".join(self.node.sample_text(rng, words) for _ in range(count))

    def collect_graphemes(self, pending: set[str], collector: GraphemeCollector) -> set[str]:
        next_pending = set() if self.min_count else set(pending)
        for count in range(1, self.max_count + 1):
            previous_pending = pending
            pending = self.node.collect_graphemes(pending, collector)
            if pending == previous_pending:  # Further repeats add no graphemes.
                return next_pending | pending
            if count >= self.min_count:
                next_pending |= pending
        return next_pending


@dataclass(frozen=True)
class Number(Node):
    """A uniformly distributed integer.

    Attributes:
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.
        digit_count: The width to which a decimal number is padded with zeros.
        numerals: "roman" or "ROMAN" for lowercase or uppercase Roman numerals, or None for decimal digits.
    """

    minimum: int
    maximum: int
    digit_count: int = 1
    numerals: str | None = None

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        random_bits = rng.randrange(1 << 32) << 32 | rng.randrange(1 << 32)  # A range may need up to 60 bits.
        value = self.minimum + random_bits % (self.maximum - self.minimum + 1)
        if not self.numerals:
            return str(value).zfill(self.digit_count)
        text = ""
        for numeral_value, numeral in _ROMAN_NUMERALS.items():
            count, value = divmod(value, numeral_value)
            text += numeral * count
        return text.upper() if self.numerals.isupper() else text


@dataclass(frozen=True)
class Date(Node):
    """A date in `date_format`, whose proleptic Gregorian ordinal is sampled from `ordinals`."""

    date_format: Node
    ordinals: Number

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        # `strftime` is avoided, because its output depends on the platform and the locale.
        day = date.fromordinal(int(self.ordinals.sample_text(rng, words)))
        month_name = _MONTH_NAMES[day.month - 1]
        weekday_name = _WEEKDAY_NAMES[day.weekday()]
        directives = {
            "d": f"{day.day:02}",
            "-d": str(day.day),
            "m": f"{day.month:02}",
            "-m": str(day.month),
            "Y": str(day.year),
            "y": f"{day.year % 100:02}",
            "B": month_name,
            "b": month_name[:3],
            "A": weekday_name,
            "a": weekday_name[:3],
        }
        try:
            return regex.sub(r"%(-?.?)", lambda match: directives[match[1]], self.date_format.sample_text(rng, words))
        except KeyError as error:
            raise ExpressionError(f"has %{error.args[0]}; a date takes %d %-d %m %-m %Y %y %B %b %A %a") from None


class Word(Node):
    """A sample of the word source."""

    def sample_text(self, rng: Rng, words: WordSource | None) -> str:
        assert words
        return words.sample_word(rng)

    def collect_graphemes(self, pending: set[str], collector: GraphemeCollector) -> set[str]:
        collector.graphemes |= pending
        return {""}
