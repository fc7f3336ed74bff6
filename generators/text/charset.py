"""Resolving `--charset` to the set of graphemes that a dataset must contain."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import regex
from fontTools.unicodedata import script_code

from inkmill.shards import InkmillError, read_manifest
from inkmill.shards.storage.files import parse_path
from inkmill.shards.text import (
    canonicalise_label,
    get_category,
    get_script,
    is_dependent,
    is_invisible,
    is_letter,
    is_mark,
    is_uppercase,
    normalise_text,
    read_text,
    split_graphemes,
)
from inkmill.shards.text.unicode import normalize

MAX_CHARSET_SIZE = 30_000
_MAX_SYNTHETIC_PAIRS = 512  # About this many letter-and-mark pairs are created for marks that the text never uses.
_RANGE_PATTERN = regex.compile(r"([\p{L}\p{N}])(?:[-–]|\.\.)([\p{L}\p{N}])")
_HEX_CODE_POINT = "((?:10|[0-9A-F])?[0-9A-F]{4})"
_CODE_POINT_RANGE_PATTERN = regex.compile(rf"(?i)U\+{_HEX_CODE_POINT}(?:(?:-|–|\.\.)(?:U\+)?{_HEX_CODE_POINT})?")
# Backslash escapes and comma-separated lists are rejected, or their punctuation would become part of the charset.
_UNSUPPORTED_NOTATION_PATTERN = regex.compile(
    r"""\\(?:[pP]\{|[uUx][0-9A-Fa-f]{2})|\A\W{0,3}(?:["']?(?:\X|\w-\w|U\+\w+)["']?[,;]\s*){3}"""
)
# The 30 letters, those that often have an overline, punctuation, and the marks that a corpus may put on any letter.
_SAHIDIC = "ⲁⲃⲅⲇⲉⲍⲏⲑⲓⲕⲗⲙⲛⲝⲟⲡⲣⲥⲧⲩⲫⲭⲯⲱϣϥϩϫϭϯ ⲃ̄ⲕ̄ⲗ̄ⲙ̄ⲛ̄ⲡ̄ⲣ̄ⲥ̄ⲧ̄ϣ̄ϥ̄ϩ̄ ⲓ̈ ·.: U+0304 U+0305 U+0307 U+0308 U+FE24 U+FE25 U+FE26"


@dataclass(frozen=True)
class Charset:
    """The graphemes of a dataset.

    Attributes:
        required: Graphemes whose absence from a generator is an error.
        optional: Graphemes that are skipped and reported if a generator lacks them.
        is_whole_script: Whether the charset was specified as the name of a Unicode script.
    """

    required: frozenset[str]
    optional: frozenset[str] = frozenset()
    is_whole_script: bool = False


def read_charset(name: str, text_graphemes: Iterable[str] = ()) -> Charset:
    """Return the charset that `name` specifies.

    Args:
        name: A charset file, a model, a dataset, "starter", "sahidic", or the name of a Unicode script.
        text_graphemes: The graphemes of the source text. Those that the charset admits become required.
    """
    path = parse_path(name).expanduser()
    text_graphemes = set(text_graphemes)
    if path.is_file():
        return _parse_grapheme_list(_expand_notation(read_text(path), name), text_graphemes, name)
    if name == "starter" or (path / "model.safetensors").exists():
        from inkmill.generators.imitation.metadata import GeneratorMetadata, locate_model

        model = GeneratorMetadata.read(locate_model(path))
        return _parse_grapheme_list(" ".join(sorted({*model.charset} - {*model.illegible})), text_graphemes, name)
    if (path / "manifest.json").exists():
        return _parse_grapheme_list(" ".join(read_manifest(path).charset), text_graphemes, name)
    if name.lower() == "sahidic":
        return Charset(_parse_grapheme_list(_expand_code_points(_SAHIDIC), text_graphemes, name).required)
    if script := script_code(name, default=None):
        return _build_script_charset(script, text_graphemes)
    raise InkmillError(
        f"the charset {name!r} is not a file, a model, a dataset or a Unicode script (such as Coptic, Greek or Syriac)"
    )


def _parse_grapheme_list(text: str, text_graphemes: set[str], name: str) -> Charset:
    """Parse the graphemes in `text`, with or without whitespace between them.

    A mark that stands alone or on ◌ may combine with any letter. `name` identifies the charset in error messages.
    """
    words = regex.sub(r"◌(?=\p{M})", " ", text).split()
    entries = {grapheme for word in words for grapheme in split_graphemes(canonicalise_label(word))}
    graphemes = {entry for entry in entries if not is_mark(entry) or is_dependent(entry)}
    marks = {mark for entry in entries - graphemes for mark in entry}
    if not 0 < len(graphemes) <= MAX_CHARSET_SIZE:
        raise InkmillError(f"the charset {name} has {len(graphemes):,} graphemes; it needs 1 to {MAX_CHARSET_SIZE:,}")

    def strip_marks(grapheme: str) -> str:
        return canonicalise_label("".join(char for char in normalize("NFD", grapheme) if char not in marks))

    graphemes |= {
        grapheme for grapheme in text_graphemes if strip_marks(grapheme) in graphemes or is_invisible(grapheme)
    }
    return Charset(frozenset(graphemes), _combine_unused_marks(marks, graphemes))


def _expand_notation(text: str, name: str) -> str:
    """Return the `text` of the charset file `name`, with its ranges and code points expanded to characters."""
    if match := _UNSUPPORTED_NOTATION_PATTERN.search(text):
        raise InkmillError(f"the charset {name} has {match[0][:20]!r}; list graphemes with spaces, or as a-z or U+2C81")
    text = _expand_code_points(normalise_text(text))
    return regex.sub(rf"(?<!\S)\[?{_RANGE_PATTERN.pattern}\S*", _expand_word_ranges, text)


def _expand_word_ranges(match: regex.Match[str]) -> str:
    """Expand each range in a word such as `a-z0-9` or `[a-z]`."""
    word = match[0]
    if word.startswith("[") and word.endswith("]"):
        word = word[1:-1]
    return _RANGE_PATTERN.sub(_expand_range, word)


def _expand_range(match: regex.Match[str]) -> str:
    """Expand a range such as `a-z`. It is literal text if its ends are adjacent, or differ in category or script."""
    first, last = match.groups()
    category = get_category(first)
    if category != get_category(last) or get_script(first) != get_script(last) or ord(last) <= ord(first) + 1:
        return match[0]
    return "".join(char for char in map(chr, range(ord(first), ord(last) + 1)) if get_category(char) == category)


def _expand_code_points(text: str) -> str:
    """Replace each `U+2C81` in `text` with its character, and each `U+2C81-U+2C89` with space-separated characters."""

    def expand_match(match: regex.Match[str]) -> str:
        first = int(match[1], 16)
        last = int(match[2] or match[1], 16)
        return " ".join(map(chr, range(first, last + 1)))

    return _CODE_POINT_RANGE_PATTERN.sub(expand_match, text)


def _build_script_charset(script: str, text_graphemes: set[str]) -> Charset:
    """Return the charset for the ISO 15924 code `script`.

    Those of `text_graphemes` that are in `script` or common to all scripts are required. The other letters and digits
    of `script` are optional, without compatibility forms, and from the Basic Multilingual Plane if it has any.
    """
    all_chars = "".join(map(chr, range(0x40000)))
    script_chars = regex.findall(rf"\p{{Script={script}}}", all_chars)
    script_chars = [char for char in script_chars if normalize("NFKC", char) == char]
    script_chars = [char for char in script_chars if char < "\U00010000"] or script_chars
    admitted_pattern = regex.compile(rf"[\p{{Script={script}}}\p{{Script=Common}}]")
    required = {grapheme for grapheme in text_graphemes if admitted_pattern.match(grapheme) and grapheme != " "}
    letters = {char for char in script_chars if get_category(char) in ("Ll", "Lu", "Lo", "Nd") or is_dependent(char)}
    if not letters:
        raise InkmillError(f"the script {script} has no letters; list the graphemes in a file")
    marks = {char for char in script_chars if is_mark(char) and not is_invisible(char)} - letters
    optional = (_combine_unused_marks(marks, letters | required) | letters) - required
    return Charset(frozenset(required), optional, is_whole_script=True)


def _combine_unused_marks(marks: set[str], graphemes: set[str]) -> frozenset[str]:
    """Return letter-and-mark pairs for each of `marks` that none of `graphemes` contains."""
    text = "".join(graphemes)
    unused_marks = sorted(marks - set(normalize("NFD", text)) - set(text))
    letters = [char for char in graphemes if len(char) == 1 and is_letter(char) and not is_uppercase(char)]
    bases = sorted(letters or graphemes)
    stride = math.ceil(len(bases) * len(unused_marks) / _MAX_SYNTHETIC_PAIRS)
    pairs = (
        canonicalise_label(base + mark)
        for mark_index, mark in enumerate(unused_marks)
        for base in bases[mark_index % stride :: stride]
    )
    return frozenset(pair for pair in pairs if len(split_graphemes(pair)) == 1)
