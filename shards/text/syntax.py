"""The regular-expression tokenizer that transcription rules and patterns share. A literal token is one grapheme."""

import codecs
from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

import regex

from inkmill.shards.text.unicode import normalize

# A code point that forms a grapheme with its neighbour: a combining mark, a joiner, a Hangul vowel or final, a prefix.
MARK_PATTERN = r"[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}\p{GCB=V}\p{GCB=T}\p{GCB=Prepend}]"
_CODE_POINT_ESCAPE = r"\\(?:x\p{AHex}{2}|u\p{AHex}{4}|U\p{AHex}{8}|N\{[^}]*\}|0[0-7]{0,2}|[afnrtv])"
# `\X` alone would attach a mark to the metacharacter before it. A dotted circle is only the mark's placeholder.
_LITERAL = rf"(?P<literal>{_CODE_POINT_ESCAPE}|[\\◌]?{MARK_PATTERN}|\\(?![0-9A-Za-z])\X|(?!\\)\X)"
_PROPERTY = r"\\[dDsSwW]|\\[pP](?:\{[^}]*\}|[A-Z])"
_POSIX_CLASS = r"\[:\^?\w+:\]"
_TOKEN = "|".join((
    rf"(?P<set>\[\^?+\]?+(?:{_POSIX_CLASS}|\\.|[^\]\\])*+\])",
    r"(?P<group>\((?:\?:|\?P?<\w+>|(?!\?)))",
    r"(?P<backreference>\\[1-9][0-9]?|\\g<\w+>|\(\?P=\w+\))",
    r"(?P<extension>\(\?(?:[=!>|]|<[=!]|[aimsu]*(?:-[ims]+)?:))",
    r"(?P<flags>\(\?[aimsu]+\))",
    r"(?P<close>\))",
    r"(?P<branch>\|)",
    r"(?P<quantifier>(?:[?*+]|\{(?:[0-9]{1,12}|[0-9]{0,12},[0-9]{0,12})\})[?+]?)",
    r"(?P<anchor>[\^$]|\\[ABGKMZbmz])",
    rf"(?P<property>{_PROPERTY}|\\X|\.)",
    r"(?P<invalid>\(\?.?|\[)",
    _LITERAL,
    r"(?P<invalid>\\.?)",
))  # fmt: skip
_FIELD = r"(?P<field><[^<>]+>)|"
_SET_TOKEN = regex.compile(rf"(?P<property>{_PROPERTY}|{_POSIX_CLASS})|(?P<hyphen>-)|{_LITERAL}|(?P<invalid>\\.?)")
_QUANTIFIER_BOUNDS = {"?": (0, 1), "*": (0, None), "+": (1, None)}

type TokenKind = Literal[
    "set", "group", "backreference", "extension", "flags", "close", "branch", "quantifier", "anchor", "property",
    "literal", "field", "hyphen",
]  # fmt: skip


class ExpressionError(ValueError):
    """An invalid expression. The message is a predicate, such as "has a ( with no )"; the caller adds the subject."""


class Token(NamedTuple):
    """A token, with its syntactic `kind` and its source `text`."""

    kind: TokenKind
    text: str


class CharacterSet(NamedTuple):
    """A parsed `[...]`.

    Attributes:
        is_negated: Whether the set starts with `^`.
        members: Its literals, properties and ranges of code points, in source order.
    """

    is_negated: bool
    members: list[Token | range]


def tokenize(expression: str, has_fields: bool = False) -> list[Token]:
    """Split `expression` into tokens. With `has_fields`, `<...>` is one token."""
    return list(_scan_tokens(regex.compile(_FIELD + _TOKEN if has_fields else _TOKEN), expression))


def decode_literal(token: Token) -> str:
    """Return the NFC text that the literal `token` matches."""
    text = token.text
    if regex.fullmatch(_CODE_POINT_ESCAPE, text):
        try:
            text = codecs.decode(text.encode("ascii"), "unicode_escape")
            text.encode()  # This raises for a lone surrogate.
        except UnicodeError:
            raise ExpressionError(f"has {token.text}, which is not a Unicode character") from None
    elif text[0] in "\\◌" and len(text) > 1:
        text = text[1:]
    return normalize("NFC", text)


def parse_quantifier(token: Token) -> tuple[int, int | None]:
    """Return the minimum and maximum repeat counts of `token`. The maximum is None if there is no upper bound."""
    if token.text[0] != "{":
        return _QUANTIFIER_BOUNDS[token.text[0]]
    minimum, comma, maximum = token.text[1 : token.text.index("}")].partition(",")
    if maximum and int(maximum) < int(minimum or 0):
        raise ExpressionError(f"has {token.text}, whose maximum is below its minimum")
    if not comma:
        return int(minimum), int(minimum)
    return int(minimum or 0), int(maximum) if maximum else None


def parse_set(token: Token) -> CharacterSet:
    """Parse the `[...]` in `token`.

    A letter and its marks are one member. Marks that follow no letter, or follow a range, are one member each.
    """
    is_negated = token.text[1] == "^"
    body = token.text[2:-1] if is_negated else token.text[1:-1]
    pending = list(_scan_tokens(_SET_TOKEN, body))[::-1]
    members: list[Token | range] = []
    while pending:
        member = pending.pop()
        if len(pending) < 2 or pending[-1].kind != "hyphen" or "property" in (member.kind, pending[-2].kind):
            members.append(Token("literal", "-") if member.kind == "hyphen" else member)
            continue
        pending.pop()  # This is the hyphen.
        end = pending.pop()
        first = decode_literal(member)
        last, *marks = list(decode_literal(end))
        if len(first) > 1:
            raise ExpressionError(f"has the range {member.text}-{end.text}, whose ends are not single code points")
        if last < first:
            raise ExpressionError(f"has the range {member.text}-{end.text}, whose end is before its start")
        members.append(range(ord(first), ord(last) + 1))
        pending += [Token("literal", mark) for mark in reversed(marks)]
    return CharacterSet(is_negated, members)


def _scan_tokens(scanner: regex.Pattern[str], text: str) -> Iterator[Token]:
    for match in scanner.finditer(text):
        if match.lastgroup == "invalid":
            raise ExpressionError(f"has {match[0]}, which is unclosed or unsupported; \\ makes a character literal")
        yield Token(cast(TokenKind, match.lastgroup), match[0])
