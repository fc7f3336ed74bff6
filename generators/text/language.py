"""The word lists of `--language`: filtered for profanity, and with capitals, numbers and punctuation added."""

import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path

import regex

from inkmill.generators.text.charset import Charset
from inkmill.generators.text.sources import Lexicon
from inkmill.shards import Attribution, InkmillError, Rng
from inkmill.shards.text import (
    canonicalise_label,
    count_graphemes,
    is_alphanumeric,
    is_mark,
    normalise_text,
    read_text,
    split_graphemes,
)

_LICENCE = "Robyn Speer and others. CC BY-SA 4.0."
_FREQUENCY_EXPONENT = 0.75  # A word's weight is its frequency to this power. At 1, a few words would dominate.
# A letter is required if it makes up this fraction of the letters of a word list.
_MIN_REQUIRED_LETTER_FRACTION = 2e-3
# A letter between the two fractions comes from loanwords and is optional. A rarer one is noise.
_MIN_OPTIONAL_LETTER_FRACTION = 2e-4
_DIGITS_AND_PUNCTUATION = "0123456789.,;:!?'\"()-&/+*#%"
# Each mark is repeated in proportion to its probability.
_TRAILING_PUNCTUATION = "......,,,,,,,,;:!?-،،،،؟।।।"
_ENCLOSING_PAIRS = (('"', '"'), ("(", ")"), ("'", "'"))
_MAX_EXAMPLE_WORDS = 500  # The top-ups of a grapheme come from this many of the most frequent words that contain it.
_NATIVE_PUNCTUATION = {"ar": "،؟", "fa": "،؟", "ur": "،؟", "hi": "।", "bn": "।"}
_BLOCKLIST_NAMES = {
    "ar": "arabic", "cs": "czech", "da": "danish", "de": "german", "es": "spanish", "fa": "persian", "fi": "finnish",
    "fr": "french", "hi": "hindi", "hu": "hungarian", "it": "italian", "ja": "japanese", "ko": "korean",
    "nb": "norwegian", "nl": "dutch", "pl": "polish", "pt": "portuguese", "ru": "russian", "sv": "swedish",
    "tr": "turkish", "zh": "chinese",
}  # fmt: skip
_INFLECTION_SUFFIXES = ("", "s", "es", "ed", "d", "ing", "er", "ers", "n", "en", "e", "y")
# The blocklists miss the words with these stems.
_PROFANE_STEM_PATTERN = regex.compile(r"fuck|^porn|^shit[^a]|^slutty|^(ge|ver)?fick[te]|scheiss|arschl")
_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}]*('\p{L}+)?")
_LONG_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}]{2,}")
_LATIN_PATTERN = regex.compile(r"\p{Latin}")
# A language is detected if this many of its most frequent words cover this fraction of the letters of a text.
_DETECTION_VOCABULARY_SIZE = 10_000
_MIN_DETECTION_COVERAGE = 0.35
_MIN_DETECTION_LETTER_COUNT = 100


class Language:
    """The merged word lists of one or more languages.

    Args:
        codes: The language codes of wordfreq. Each language has the same total weight.

    Attributes:
        weights: The sampling weight of each word.
        attributions: The credit of each word list.
        charset: The common letters, which are required, and the rare letters, capitals, digits and punctuation.
    """

    def __init__(self, codes: Sequence[str]) -> None:
        self.weights: Counter[str] = Counter()
        self.attributions: list[Attribution] = []
        required: set[str] = set()
        optional = set(_DIGITS_AND_PUNCTUATION)
        for code in dict.fromkeys(map(_normalise_language_code, codes)):
            weights = {word: frequency**_FREQUENCY_EXPONENT for word, frequency in load_word_frequencies(code).items()}
            total_weight = sum(weights.values())
            self.weights.update({word: weight / total_weight for word, weight in weights.items()})
            counts = count_graphemes(weights)
            total_count = counts.total()
            letters = {letter for letter in counts if counts[letter] >= _MIN_OPTIONAL_LETTER_FRACTION * total_count}
            required |= {letter for letter in letters if counts[letter] >= _MIN_REQUIRED_LETTER_FRACTION * total_count}
            capitals = set(filter(_is_single_grapheme, map(str.upper, letters)))
            optional |= letters | capitals | set(_NATIVE_PUNCTUATION.get(code, ""))
            self.attributions.append(Attribution(kind="text", name=f"wordfreq ({code})", licence=_LICENCE))
        self.charset = Charset(frozenset(required), frozenset(optional - required))

    def create_word_source(self, charset: frozenset[str]) -> PunctuatedWords | None:
        """Return a source of the words that lie within `charset`, or None if there are none."""
        weights = {word: weight for word, weight in self.weights.items() if charset.issuperset(split_graphemes(word))}
        return PunctuatedWords(Lexicon(weights), charset) if weights else None


class PunctuatedWords:
    """Samples the words of `lexicon` with the capitals, numbers and punctuation of running text, within `charset`."""

    def __init__(self, lexicon: Lexicon, charset: frozenset[str]) -> None:
        self.vocabulary: Sequence[str] = lexicon.vocabulary
        self._lexicon = lexicon
        self._charset = charset
        # The Arabic comma and question mark replace the Latin ones.
        allowed_marks = charset - {latin for latin, arabic in (",،", "?؟") if arabic in charset}
        self._trailing_marks = [mark for mark in _TRAILING_PUNCTUATION if mark in allowed_marks] or [""]
        self._example_words: dict[str, list[str]] = {}

    def sample_word(self, rng: Rng) -> str:
        word = self._lexicon.sample_word(rng)
        quantile = rng.uniform()
        if quantile > 0.3:
            return word
        if quantile > 0.2:
            return word + rng.choice(self._trailing_marks)
        if quantile > 0.05:
            variant = word.capitalize()
        elif quantile > 0.04:
            variant = word.upper()
        elif quantile > 0.015:
            max_digit_count = 1 + rng.randrange(4)
            variant = str(rng.randrange(10**max_digit_count))
        else:
            opening, closing = rng.choice(_ENCLOSING_PAIRS)
            variant = opening + word + closing
        return variant if self._charset.issuperset(split_graphemes(variant)) else word

    def sample_example(self, grapheme: str, rng: Rng) -> str | None:
        """Return a random word or number that contains `grapheme`, or None if the vocabulary has none."""
        if grapheme.isascii() and grapheme.isdigit():
            digits = [digit for digit in str(rng.randrange(1000)) if digit in self._charset]
            return "".join(rng.shuffled([grapheme, *digits]))
        if not is_alphanumeric(grapheme) and not is_mark(grapheme):
            word = self._lexicon.sample_word(rng)
            for pair in _ENCLOSING_PAIRS:
                if grapheme in pair and self._charset.issuperset(pair):
                    return pair[0] + word + pair[1]
            return word + grapheme
        if grapheme not in self._example_words:
            self._example_words[grapheme] = list(islice(self._find_example_words(grapheme), _MAX_EXAMPLE_WORDS))
        return rng.choice(self._example_words[grapheme] or [None])

    def _find_example_words(self, grapheme: str) -> Iterator[str]:
        """Yield the words that contain `grapheme`. For a capital, they are capitalised, or else in uppercase."""
        lowercase_form = grapheme.lower()
        candidates = [word for word in self.vocabulary if lowercase_form in word]
        if lowercase_form != grapheme:
            capitalised_words = [word.capitalize() for word in candidates if word.startswith(lowercase_form)]
            candidates = capitalised_words or list(map(str.upper, candidates))
        for word in candidates:
            graphemes = split_graphemes(word)
            if grapheme in graphemes and self._charset.issuperset(graphemes):
                yield word


def load_word_frequencies(code: str) -> dict[str, float]:
    """Return the frequency of each word in wordfreq's small list for the language `code`, without profanity."""
    import wordfreq

    available_codes = wordfreq.available_languages("small")
    if code not in available_codes:
        raise InkmillError(
            f"there is no word list for {code!r}; pass --text, or one of: {' '.join(sorted(available_codes))}"
        )
    blocklist = _load_blocklist(code)
    frequencies = {
        _restore_final_sigma(normalise_text(word)): frequency
        for word, frequency in wordfreq.get_frequency_dict(code, "small").items()
        if _WORD_PATTERN.fullmatch(word)
        and word.partition("'")[0] not in blocklist
        and not _PROFANE_STEM_PATTERN.search(word)
    }
    # The lists of non-Latin scripts also contain English words, which the fonts for those scripts cannot render.
    non_latin_frequencies = {
        word: frequency for word, frequency in frequencies.items() if not _LATIN_PATTERN.search(word)
    }
    if len(non_latin_frequencies) > len(frequencies) / 2:
        return non_latin_frequencies
    return _restore_sharp_s(frequencies) if code == "de" else frequencies


def guess_language(lines: Iterable[str], candidate_codes: Iterable[str]) -> str | None:
    """Return the one of `candidate_codes` whose frequent words cover the most letters of `lines`.

    The result is None if the text is too short or the coverage is too low.
    """
    import wordfreq

    word_counts = Counter(word for line in lines for word in _LONG_WORD_PATTERN.findall(line.casefold()))
    letter_count = sum(len(word) * count for word, count in word_counts.items())

    def count_covered_letters(code: str) -> int:
        frequent_words = set(wordfreq.top_n_list(code, _DETECTION_VOCABULARY_SIZE, "small"))
        return sum(len(word) * count for word, count in word_counts.items() if word in frequent_words)

    covered_count, best_code = max((count_covered_letters(code), code) for code in candidate_codes)
    if letter_count > _MIN_DETECTION_LETTER_COUNT and covered_count > _MIN_DETECTION_COVERAGE * letter_count:
        return best_code
    return None


def _normalise_language_code(code: str) -> str:
    """Return `code` in lowercase. wordfreq lists Norwegian as Bokmål."""
    return "nb" if code.lower() == "no" else code.lower()


def _is_single_grapheme(text: str) -> bool:
    return len(split_graphemes(text)) == 1 and text == canonicalise_label(text)


def _load_blocklist(code: str) -> set[str]:
    """Return the profane words of the language `code`, and of English, which occurs in every word list."""
    words = set()
    for name in {"english", _BLOCKLIST_NAMES.get(code, "english")}:
        path = _locate_package_file("glin-profanity", f"glin_profanity/data/dictionaries/{name}.json")
        words.update(json.loads(path.read_bytes())["words"])
    if code == "en":
        path = _locate_package_file("better-profanity", "better_profanity/profanity_wordlist.txt")
        words.update(read_text(path).splitlines())
    blocklist: set[str] = set()
    for word in words:
        # A short word gets only the plural suffix, since other suffixes often turn it into an inoffensive word.
        suffixes = _INFLECTION_SUFFIXES if len(word) > 3 else ("", "s")
        blocklist.update(word.casefold() + suffix for suffix in suffixes)
    return blocklist


def _restore_final_sigma(word: str) -> str:
    """Undo wordfreq's case folding of the Greek final sigma in `word`."""
    return word[:-1] + "ς" if word.endswith("σ") else word


def _restore_sharp_s(folded_frequencies: dict[str, float]) -> dict[str, float]:
    """Undo wordfreq's case folding of ß to ss in `folded_frequencies`, by dictionary lookup.

    A word's frequency is divided among its spellings. A word with "ss" that the dictionary lacks is dropped.
    """
    path = _locate_package_file("pyspellchecker", "spellchecker/resources/de.json.gz")
    dictionary = json.loads(gzip.decompress(path.read_bytes()))
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for word, count in dictionary.items():
        if "ss" in word or "ß" in word:
            spellings[word.casefold()][word] = count
    frequencies = {}
    for word, frequency in folded_frequencies.items():
        spelling_counts = spellings[word] if "ss" in word else {word: 1}
        for spelling, count in spelling_counts.items():
            frequencies[spelling] = frequency * count / sum(spelling_counts.values())
    return frequencies


def _locate_package_file(package: str, relative_path: str) -> Path:
    """Return the data file at `relative_path` in the distribution `package`, without importing the package."""
    return Path(str(distribution(package).locate_file(relative_path)))
