"""The rule files of `--normalise`, which convert every label to one transcription convention."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import regex

from inkmill.shards.errors import InkmillError
from inkmill.shards.manifest import Attribution
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text.segmentation import canonicalise_label
from inkmill.shards.text.substitution import Substitution
from inkmill.shards.text.syntax import ExpressionError, Token, decode_literal, tokenize
from inkmill.shards.text.textfile import read_text
from inkmill.shards.text.unicode import normalize

_MAX_RULE_COUNT = 10_000
MAX_UNROLLED_ATOMS = 50_000  # This limit applies to the sum over all regular expressions of a file.
# The rules may lengthen a text by this factor, plus this number of characters.
_MAX_GROWTH_FACTOR = 10
_MAX_EXTRA_LENGTH = 1000
_ARROW_PATTERN = regex.compile(r"(?:^|\s)(?:->|→|=>)(?:\s|$)")
_CODE_POINT = r"U\+(?P<code>(?:10|[1-9A-Fa-f])?\p{AHex}{4})"
_DELIMITED_PATTERN = regex.compile(r"/(?P<expression>.+)/(?P<flags>[a-z]*)")
_REGEX_ESCAPE_PATTERN = regex.compile(r"\\(?:[dDsSwW](?![A-Za-z])|[pP]\{|u\p{AHex}{4})")
_GROUP_REFERENCE = r"\$(?:(?P<group>[0-9]{1,2})|\{(?P<group>\w+)\}|<(?P<group>\w+)>|&)"
_DIACRITIC_PATTERN = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Coptic}\p{Hebrew}\p{Arabic}\p{Syriac}]\p{M}*)\p{Mn}"
)
_NAMED_RULES: dict[str, Callable[[str], str]] = {
    "lowercase": str.lower,
    "uppercase": str.upper,
    "no diacritics": partial(_DIACRITIC_PATTERN.sub, ""),
    "no punctuation": partial(regex.compile(r"\p{P}\p{M}*").sub, ""),
}


class Rule(NamedTuple):
    """One line of a rule file.

    Attributes:
        location: The line number and the path, for error messages.
        apply: Maps NFC text, and the maximum length of the result, to NFC text.
        atom_count: The size of the rule's regular expression with its repeats unrolled.
    """

    location: str
    apply: Callable[[str, int], str]
    atom_count: int = 0


@dataclass(frozen=True)
class TextNormalizer:
    """A callable that maps a text to its label. With no rules, it is the identity function and is falsy.

    Attributes:
        rules: The rules, in the order in which they are applied.
        attributions: The name and checksum of the rule file, for the manifest.
    """

    rules: tuple[Rule, ...] = ()
    attributions: tuple[Attribution, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __call__(self, text: str) -> str:
        if not self.rules:
            return text
        text = normalize("NFC", text)
        max_length = _MAX_GROWTH_FACTOR * len(text) + _MAX_EXTRA_LENGTH
        for rule in self.rules:
            try:
                text = rule.apply(text, max_length)
            except ExpressionError as error:
                raise InkmillError(f"{rule.location} {error}") from None
        return canonicalise_label(text)


def read_text_normalizer(path: Path | None) -> TextNormalizer:
    """Parse the rule file `path`. If `path` is None, return a normaliser with no rules."""
    if not path:
        return TextNormalizer()
    lines = {line_number: line.strip() for line_number, line in enumerate(read_text(path).split("\n"), 1)}
    lines = {line_number: line for line_number, line in lines.items() if line and not line.startswith("#")}
    if not 0 < len(lines) <= _MAX_RULE_COUNT:
        raise InkmillError(f"{path} must have 1 to {_MAX_RULE_COUNT:,} rules, such as `ſ -> s`, but has {len(lines):,}")
    rules = []
    atom_count = 0
    for line_number, line in lines.items():
        location = f"line {line_number} of {path}"
        try:
            rules.append(_parse_rule(line, location, MAX_UNROLLED_ATOMS - atom_count))
        except ExpressionError as error:
            raise InkmillError(f"{location} {error}") from None
        atom_count += rules[-1].atom_count
    checksum = compute_text_sha256(normalize("NFC", "\n".join(lines.values())))
    attribution = Attribution(kind="text", name=f"transcription rules: {path.name}", sha256=checksum)
    return TextNormalizer(tuple(rules), (attribution,))


def _parse_rule(line: str, location: str, max_atom_count: int) -> Rule:
    """Parse `line`, which is a named rule, a literal replacement or a regular expression between slashes."""
    if transform := _NAMED_RULES.get(" ".join(line.lower().split())):
        return Rule(location, partial(_apply_to_decomposed, transform))
    sides = [side.strip() for side in _ARROW_PATTERN.split(line)]
    if len(sides) != 2 or not sides[0]:
        raise ExpressionError(f"is not a rule; write `from -> to`, or one of: {', '.join(_NAMED_RULES)}")
    source, target = sides
    if "#" in target.split():
        raise ExpressionError("ends in a comment; move the comment to its own line, or write # as U+0023")
    regex_match = _DELIMITED_PATTERN.fullmatch(source)
    if not regex_match:
        if escape := _REGEX_ESCAPE_PATTERN.search(source):
            raise ExpressionError(f"has {escape[0]} in plain text; write /{source}/, or write \\ as U+005C")
        tokens = tokenize(regex.escape(_decode_code_points(source)))
        return Rule(location, Substitution(tokens, _decode_code_points(target).replace("\\", "\\\\")).apply)
    flags = regex_match["flags"]
    if not set(flags) <= set("gimsu"):
        raise ExpressionError(f"has the flags /{flags}; the flags are g, i, m, s and u. Write a literal / as U+002F")
    tokens = tokenize(regex.sub(_CODE_POINT, _escape_code_point, regex_match["expression"]))
    substitution = Substitution(tokens, _translate_template(target), flags.replace("g", ""))
    atom_count = substitution.count_unrolled_atoms()
    if atom_count > max_atom_count:
        raise ExpressionError(
            f"has too many repeats: the limit for a file is {MAX_UNROLLED_ATOMS:,} repeated characters"
        )
    substitution.validate()
    return Rule(location, substitution.apply, atom_count)


def _apply_to_decomposed(transform: Callable[[str], str], text: str, max_length: int) -> str:
    return normalize("NFC", transform(normalize("NFD", text)))


def _escape_code_point(match: regex.Match[str]) -> str:
    return f"\\U{int(match['code'], 16):08x}"


def _decode_code_point(match: regex.Match[str]) -> str:
    return decode_literal(Token("literal", _escape_code_point(match)))


def _decode_code_points(text: str) -> str:
    return regex.sub(_CODE_POINT, _decode_code_point, text)


def _translate_template(target: str) -> str:
    r"""Rewrite `$1`, `${name}`, `$&`, `\$` and `U+0020` in the syntax of `regex.sub`."""

    def translate_match(match: regex.Match[str]) -> str:
        if match["code"]:
            return _decode_code_point(match).replace("\\", "\\\\")
        if match["escaped"]:
            return match["escaped"].replace("\\", "\\\\")
        return f"\\g<{match['group'] or 0}>"

    return regex.sub(rf"\\(?P<escaped>\W)|{_CODE_POINT}|{_GROUP_REFERENCE}", translate_match, target)
