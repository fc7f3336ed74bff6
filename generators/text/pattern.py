"""Parsing `--pattern`: a regular expression with fields in angle brackets, for text such as dates, sums and codes."""

from collections.abc import Sequence
from datetime import date

import regex

from inkmill.generators.options import MAX_LABEL_LENGTH
from inkmill.generators.text.pattern_nodes import (
    Constant,
    Date,
    GraphemeCollector,
    Group,
    Node,
    Number,
    OneOf,
    Repeat,
    Word,
    sample_texts,
)
from inkmill.generators.text.sources import WordSource
from inkmill.shards import InkmillError, Rng
from inkmill.shards.text import get_category, normalise_text
from inkmill.shards.text.syntax import ExpressionError, Token, decode_literal, parse_quantifier, parse_set, tokenize

_NUMBER_FIELD_PATTERN = regex.compile(r"(?:(?P<numerals>roman|ROMAN) )?(?P<minimum>\d{1,18})-(?P<maximum>\d{1,18})")
_DATE_FIELD_PATTERN = regex.compile(r"date (?P<format>.*%.*?)(?: (?P<first_year>\d{1,4})-(?P<last_year>\d{1,4}))?")
_DEFAULT_FIRST_YEAR = 1800
_DEFAULT_LAST_YEAR = 1999
_MAX_ROMAN_NUMBER = 4999
_WORD_FIELD_LENGTH = 10  # This is the estimated length of a `<word>`.
_MAX_EXTRA_REPEATS = 4  # `*`, `+` and `{n,}` allow this many repeats above their minimum.
_MAX_GROUP_DEPTH = 50
_MAX_RANGE_SIZE = 1000  # This limits the number of code points in a range.
_PROPERTY_OPTIONS = {"\\d": "0123456789", "\\s": " ", ".": "."}
_START_ANCHORS = ("^", "\\A")
_END_ANCHORS = ("$", "\\Z", "\\z")


class Patterns:
    """A sampler of texts that match one of several patterns.

    Args:
        patterns: The values of `--pattern`. Each is sampled with the same probability.

    Attributes:
        graphemes: Every grapheme that a text can contain, except in a `<word>` field.
        has_words: Whether any pattern has a `<word>` field.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self.has_words = False
        self.graphemes: set[str] = set()
        branches = []
        for pattern in patterns:
            try:
                parser = _Parser(pattern)
                root, max_length = parser.parse()
                if not 0 < max_length <= MAX_LABEL_LENGTH:
                    raise ExpressionError(
                        f"must give 1 to {MAX_LABEL_LENGTH} characters, but gives up to {max_length:,}"
                    )
                collector = GraphemeCollector()
                final_graphemes = root.collect_graphemes({""}, collector)
                self.graphemes |= (final_graphemes | collector.graphemes) - {""}
            except ExpressionError as error:
                raise InkmillError(f"the pattern {pattern[:80]} {error}") from None
            self.has_words |= parser.has_words
            branches.append([root])
        self._root = Group(branches)

    def sample_text(self, words: WordSource | None, rng: Rng) -> str:
        """Return a random text, using `rng`. `words` fills the `<word>` fields, and may be None if there are none."""
        return normalise_text(self._root.sample_text(rng, words))


class _Parser:
    """A recursive-descent parser for `pattern`.

    Each method that returns a node also returns the approximate maximum length of its text, in graphemes.
    """

    def __init__(self, pattern: str) -> None:
        self.has_words = False
        self._tokens = tokenize(pattern, has_fields=True)[::-1]

    def parse(self) -> tuple[Node, int]:
        root = self._parse_group(0)
        if self._tokens:
            raise ExpressionError("has a ) with no (")
        return root

    def _parse_group(self, depth: int) -> tuple[Node, int]:
        """Parse the tokens up to the next closing parenthesis. `depth` is the number of enclosing groups."""
        if depth > _MAX_GROUP_DEPTH:
            raise ExpressionError(f"nests groups over the limit of {_MAX_GROUP_DEPTH}")
        branches: list[list[Node]] = [[]]
        lengths = [0]
        while self._tokens and self._tokens[-1].kind != "close":
            token = self._tokens.pop()
            if token.kind == "branch":
                branches.append([])
                lengths.append(0)
                continue
            is_last = not self._tokens or self._tokens[-1].kind == "branch"
            is_anchor = (token.text in _START_ANCHORS and not branches[-1]) or (token.text in _END_ANCHORS and is_last)
            if is_anchor and not depth:  # Every text satisfies it.
                continue
            node, length = self._parse_atom(token, depth)
            if self._tokens and self._tokens[-1].kind == "quantifier":
                minimum, maximum = parse_quantifier(self._tokens.pop())
                maximum = minimum + _MAX_EXTRA_REPEATS if maximum is None else maximum
                node = Repeat(node, minimum, maximum)
                length = max(1, length) * maximum
            branches[-1].append(node)
            lengths[-1] += length
        return Group(branches), max(lengths)

    def _parse_atom(self, token: Token, depth: int) -> tuple[Node, int]:
        if token.kind == "group":
            group = self._parse_group(depth + 1)
            if not self._tokens:
                raise ExpressionError("has a ( with no )")
            self._tokens.pop()
            return group
        if token.kind == "field":
            return self._parse_field(token.text[1:-1].strip())
        if token.kind == "set":
            is_negated, members = parse_set(token)
            if is_negated:
                raise ExpressionError("has [^ ]; list the allowed characters")
            return OneOf([option for member in members for option in _list_options(member)] or [""]), 1
        if token.kind == "quantifier" or token.text in ("]", "<", ">", "{", "}", "^", "$"):
            raise ExpressionError(f"has an unexpected {token.text}; write \\{token.text[0]} for the character itself")
        return OneOf(_list_options(token)), 1

    def _parse_field(self, field: str) -> tuple[Node, int]:
        if field == "word":
            self.has_words = True
            return Word(), _WORD_FIELD_LENGTH
        node = _parse_number_field(field) or _parse_date_field(field)
        if not node:
            raise ExpressionError(
                f"has <{field}>; the fields are like <1-31>, <roman 1-50>, <date %d.%m.%Y 1850-1899>, <word>"
            )
        return node, max(map(len, sample_texts(node)))


def _parse_number_field(field: str) -> Number | None:
    """Return the node for a `field` such as "001-120" or "roman 1-50", or None if it is not a valid one."""
    match = _NUMBER_FIELD_PATTERN.fullmatch(field)
    if not match:
        return None
    minimum = int(match["minimum"])
    maximum = int(match["maximum"])
    if minimum > maximum or (match["numerals"] and maximum > _MAX_ROMAN_NUMBER):
        return None
    return Number(minimum, maximum, len(match["minimum"]), match["numerals"])


def _parse_date_field(field: str) -> Date | None:
    """Return the node for a `field` such as "date %d.%m.%Y 1850-1899", or None if it is not a valid one."""
    match = _DATE_FIELD_PATTERN.fullmatch(field)
    if not match:
        return None
    first_year = int(match["first_year"] or _DEFAULT_FIRST_YEAR)
    last_year = int(match["last_year"] or _DEFAULT_LAST_YEAR)
    if not 0 < first_year <= last_year:
        return None
    ordinals = Number(date(first_year, 1, 1).toordinal(), date(last_year, 12, 31).toordinal())
    return Date(_parse_date_format(match["format"]), ordinals)


def _parse_date_format(date_format: str) -> Node:
    """Parse `date_format`, which is itself a pattern. A format with no alternatives consumes no random numbers."""
    node, max_length = _Parser(date_format).parse()
    if max_length > MAX_LABEL_LENGTH:
        raise ExpressionError(f"has a date of over {MAX_LABEL_LENGTH} characters")
    if all(token.kind == "literal" or token.text == "." for token in tokenize(date_format)):
        return Constant(node.sample_text(Rng(), None))
    return node


def _list_options(member: Token | range) -> list[str]:
    """Return the texts that `member`, which is a literal, a property or a range, can produce."""
    if isinstance(member, range):
        if len(member) > _MAX_RANGE_SIZE:
            raise ExpressionError(f"has a range of {len(member):,} characters; the limit is {_MAX_RANGE_SIZE:,}")
        return [normalise_text(char) for char in map(chr, member) if char.isprintable()]
    if member.text in _PROPERTY_OPTIONS:
        return list(_PROPERTY_OPTIONS[member.text])
    if member.kind != "literal" or get_category(decode_literal(member)) == "Cc":
        raise ExpressionError(f"has {member.text}, from which no text can be sampled; list the characters in [ ]")
    return [normalise_text(decode_literal(member))]
