"""Character properties from the current version of the Unicode Standard.

The tables of `unicodedata`, which methods such as `str.isalpha` also use, are frozen when a Python version is released.
"""

from functools import cache

import regex
import unicodedata2

# Direction marks, embeddings, overrides and isolates. They affect the visual order, and are not graphemes.
BIDI_CONTROLS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
# The narrow no-break space precedes a Mongolian suffix, and changes the letter forms of that suffix.
SUFFIX_SPACE = "\u202f"
_DEPENDENT_SIGN_PATTERN = regex.compile(r"(?=\p{M})\p{GCB=Other}")
_INVISIBLE_PATTERN = regex.compile(rf"[\p{{Default_Ignorable_Code_Point}}{SUFFIX_SPACE}]+")


def normalize(form: str, text: str) -> str:
    """Return `text` in the normalisation form `form`, such as "NFC"."""
    return str(unicodedata2.normalize(form, text))


@cache
def get_category(grapheme: str) -> str:
    """Return the general category of the first code point of `grapheme`, such as "Lu"."""
    return str(unicodedata2.category(grapheme[0]))


@cache
def get_bidi_class(grapheme: str) -> str:
    """Return the bidirectional class of the first code point of `grapheme`, such as "AL"."""
    return str(unicodedata2.bidirectional(grapheme[0]))


@cache
def get_script(grapheme: str) -> str:
    """Return the ISO 15924 script code of `grapheme`, or "" for digits, punctuation and marks that scripts share."""
    from fontTools.unicodedata import script

    code = str(script(grapheme[0]))
    return "" if code in ("Zyyy", "Zinh", "Zzzz") else code


def is_letter(grapheme: str) -> bool:
    """Return whether `grapheme` starts with a letter."""
    return get_category(grapheme)[0] == "L"


def is_uppercase(grapheme: str) -> bool:
    """Return whether `grapheme` starts with an uppercase letter."""
    return get_category(grapheme) == "Lu"


def is_alphanumeric(grapheme: str) -> bool:
    """Return whether `grapheme` starts with a letter or a numeral."""
    return get_category(grapheme)[0] in "LN"


def is_mark(grapheme: str) -> bool:
    """Return whether `grapheme` starts with a combining mark."""
    return get_category(grapheme)[0] == "M"


def is_dependent(grapheme: str) -> bool:
    """Return whether `grapheme` is a dependent vowel sign that forms its own cluster, as some Burmese signs do."""
    return bool(_DEPENDENT_SIGN_PATTERN.match(grapheme))


@cache
def is_invisible(grapheme: str) -> bool:
    """Return whether `grapheme` only affects the shaping of its neighbours, as joiners and variation selectors do."""
    return bool(_INVISIBLE_PATTERN.fullmatch(grapheme))
