"""Regular expressions that match whole graphemes.

`regex` matches code points. So the code points of each grapheme are linked by a sentinel, and every atom of the
expression is rewritten to consume exactly one such unit. A mark that the expression names with no letter is detached
from its grapheme, and is a unit of its own.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain

import regex

from inkmill.shards.text.segmentation import has_clusters, split_clusters
from inkmill.shards.text.syntax import (
    MARK_PATTERN,
    CharacterSet,
    ExpressionError,
    Token,
    decode_literal,
    parse_quantifier,
    parse_set,
)
from inkmill.shards.text.unicode import normalize

# The sentinel is the last variation selector, which no text uses. It matches `\w`, so `\b` never matches within a unit.
_LINK = "\U000e01ef"
_BOUNDARY = f"(?<!{_LINK})(?!{_LINK})"
_REST_OF_UNIT = f"(?:{_LINK}.)*"
_TIMEOUT_SECONDS = 5  # This limit applies to one substitution on one text.


class Substitution:
    """A regular-expression replacement that operates on whole graphemes.

    Args:
        tokens: The tokens of the expression.
        template: The replacement, in the syntax of `regex.sub`.
        flags: The inline flags of the expression, such as "i".
    """

    def __init__(self, tokens: Sequence[Token], template: str, flags: str = "") -> None:
        self._tokens = tokens
        self._template = template
        self._flags = flags
        self._marks = frozenset(chain.from_iterable(map(_find_named_marks, tokens)))
        self._required_text = "" if flags else _find_required_text(tokens)  # A text that lacks it is not searched.

    def count_unrolled_atoms(self) -> int:
        """Return the size of the compiled expression, in which `regex` repeats an atom by its quantifier's minimum."""
        open_groups: list[list[int]] = [[]]  # Each open group lists the sizes of its items.
        for token in self._tokens:
            if token.kind in ("group", "extension"):
                open_groups.append([])
            elif token.kind == "close":
                if len(open_groups) == 1:
                    raise ExpressionError("has a ) with no (")
                group_size = 1 + sum(open_groups.pop())
                open_groups[-1].append(group_size)
            elif token.kind == "quantifier" and open_groups[-1]:
                minimum, maximum = parse_quantifier(token)
                copy_count = minimum if maximum == minimum else minimum + 1
                open_groups[-1][-1] *= max(1, copy_count)
            else:
                open_groups[-1].append(1 + self._translate_token(token).count("|"))  # Each set member counts.
        if len(open_groups) > 1:
            raise ExpressionError("has a ( with no )")
        return sum(open_groups[0])

    def validate(self) -> None:
        """Raise `ExpressionError` if the expression does not compile, or if the template names a missing group."""
        try:
            empty_match = regex.match(f"|{self._pattern.pattern}", "")
        except (regex.error, RecursionError) as error:
            raise ExpressionError(f"is not a regular expression: {getattr(error, 'msg', error)}") from None
        assert empty_match
        try:
            empty_match.expand(self._template)
        except (regex.error, IndexError) as error:
            raise ExpressionError(f"has an invalid replacement ({error}); write $ as U+0024 and \\ as U+005C") from None

    def apply(self, text: str, max_length: int) -> str:
        """Return NFC `text` with the replacements. Raise `ExpressionError` before it grows past `max_length`."""
        if self._required_text not in normalize("NFD", text):
            return text
        length = len(text)

        def expand_match(match: regex.Match[str]) -> str:
            nonlocal length
            replacement = match.expand(self._template).replace(_LINK, "") if "\\" in self._template else self._template
            length += len(replacement) - len(match[0].replace(_LINK, ""))
            if length > max_length:
                raise ExpressionError(f"makes a text longer than the limit of {max_length:,} characters")
            return replacement

        try:
            replaced = self._pattern.sub(expand_match, self._link_units(text), timeout=_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ExpressionError(f"exceeds the timeout of {_TIMEOUT_SECONDS} seconds on one text") from None
        return normalize("NFC", replaced.replace(_LINK, ""))

    @cached_property
    def _pattern(self) -> regex.Pattern[str]:
        return regex.compile(f"(?u{self._flags}){_BOUNDARY}(?:{''.join(map(self._translate_token, self._tokens))})")

    def _link_units(self, text: str) -> str:
        if text.isascii() or not (self._marks or has_clusters(text)):
            return text
        return "".join([_link_cluster(cluster, self._marks) for cluster in split_clusters(text)])

    def _translate_token(self, token: Token) -> str:
        match token.kind:
            case "literal" | "property":
                body = self._translate_member(token)
            case "set":
                body = self._translate_set(parse_set(token))
            case "backreference":
                return f"(?:{token.text}{_BOUNDARY})"
            case _:
                return token.text
        return f"(?:{_BOUNDARY}{body}(?!{_LINK}))"

    def _translate_set(self, character_set: CharacterSet) -> str:
        body = f"(?:{'|'.join(map(self._translate_member, character_set.members))})"
        return f"(?!{body}(?!{_LINK}))(?s:.){_REST_OF_UNIT}" if character_set.is_negated else body

    def _translate_member(self, member: Token | range) -> str:
        if isinstance(member, range):
            units = (self._link_units(normalize("NFC", char)) for char in _get_composites() if ord(char) in member)
            return "|".join([*(regex.escape(unit) for unit in units if len(unit) > 1), _format_range(member)])
        if member.kind == "literal":
            return regex.escape(self._link_units(decode_literal(member)))
        return _format_property(member) + _REST_OF_UNIT  # A grapheme has the properties of its first code point.


@lru_cache(maxsize=10_000)
def _link_cluster(cluster: str, marks: frozenset[str]) -> str:
    return "".join(map(_LINK.join, _split_units(cluster, marks)))


def _split_units(cluster: str, marks: frozenset[str]) -> Iterator[str]:
    """Yield each of `marks` in `cluster`, and the NFC text between them."""
    unit = ""
    for char in normalize("NFD", cluster):
        if char in marks:
            yield from filter(None, (normalize("NFC", unit), char))
            unit = ""
        else:
            unit += char
    if unit:
        yield normalize("NFC", unit)


def _find_required_text(tokens: Sequence[Token]) -> str:
    """Return the first grapheme of every match, in NFD; or "" if the expression does not begin with one."""
    is_optional = len(tokens) > 1 and tokens[1].kind == "quantifier"
    if tokens[0].kind != "literal" or is_optional or any(token.kind in ("branch", "flags") for token in tokens):
        return ""
    return normalize("NFD", decode_literal(tokens[0]))


def _find_named_marks(member: Token | range) -> str:
    r"""Return the marks that `member` names with no letter. `\p{Mn}` names marks, and `\w` and `\p{Greek}` do not."""
    if isinstance(member, range):
        return normalize("NFD", "".join(regex.findall(_format_range(member), _get_characters(MARK_PATTERN))))
    if member.kind == "set":
        return "".join(map(_find_named_marks, parse_set(member).members))
    if member.kind == "literal" and regex.fullmatch(f"{MARK_PATTERN}+", text := decode_literal(member)):
        return normalize("NFD", text)
    if member.kind == "property" and member.text[:2].lower() == "\\p":
        positive_property = member.text.replace("\\P", "\\p").replace("{^", "{")
        try:
            if not regex.search(positive_property, _get_characters(r"[\p{Lu}\p{Ll}\p{Lo}]")):
                return "".join(regex.findall(positive_property, _get_characters(MARK_PATTERN)))
        except regex.error:
            raise ExpressionError(f"has {member.text}, which is not a Unicode property") from None
    return ""


def _format_range(code_points: range) -> str:
    return f"[\\U{code_points[0]:08x}-\\U{code_points[-1]:08x}]"


def _format_property(token: Token) -> str:
    return {".": ".", "\\X": "(?s:.)"}.get(token.text, f"[{token.text}]")


def _get_composites() -> str:
    """Return the precomposed letters, which become several units when one of their marks is detached."""
    return _get_characters(r"(?![\p{Hangul}\p{Han}])\p{Decomposition_Type=Canonical}")


@cache
def _get_characters(expression: str) -> str:
    """Return the code points that match `expression`, in planes 0 and 1 and among the variation selectors."""
    return "".join(regex.findall(expression, "".join(map(chr, chain(range(0x20000), range(0xE0000, ord(_LINK)))))))
