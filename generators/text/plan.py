"""Resolving the text settings of a recipe to a charset and a sampler of words or lines."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

from inkmill.generators.options import DEFAULT_LINE_LENGTH
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.charset import MAX_CHARSET_SIZE, Charset, read_charset
from inkmill.generators.text.corpus import Corpus, read_corpus, read_label_words, read_verbatim
from inkmill.generators.text.language import Language, PunctuatedWords
from inkmill.generators.text.pattern import Patterns
from inkmill.generators.text.sources import (
    Passages,
    PseudoWords,
    RandomLines,
    WordSource,
    build_lexicon,
    is_word_list,
    restrict_to_charset,
)
from inkmill.shards import Attribution, InkmillError, Rng, SkippedItem
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text import count_graphemes, format_graphemes, is_invisible

# A script that has no source text counts as unsupported if a generator lacks more than this fraction of it.
_MAX_MISSING_SCRIPT_FRACTION = 0.75


def _sample_no_example(grapheme: str, rng: Rng) -> None:
    return None


@dataclass(frozen=True)
class TextSource:
    """A sampler of the texts that one generator can write.

    Attributes:
        charset: The graphemes of the texts, without the space.
        sample_text: Samples one natural word or line.
        vocabulary: The real words of the source.
        skipped_items: The graphemes and words that were excluded.
        sample_example: Samples a real word that contains a grapheme, or returns None.
        is_fixed: Whether a sampled text must not be edited, as is the case for a pattern.
    """

    charset: list[str]
    sample_text: Callable[[Rng], str]
    vocabulary: Sequence[str]
    skipped_items: list[SkippedItem]
    sample_example: Callable[[str, Rng], str | None] = _sample_no_example
    is_fixed: bool = False

    @property
    def visible_graphemes(self) -> list[str]:
        """The graphemes that are balanced. The others only affect shaping, so they must not be inserted at random."""
        return [grapheme for grapheme in self.charset if not is_invisible(grapheme)]


class TextPlan:
    """The text that a recipe specifies, independent of which graphemes a generator can write.

    Args:
        recipe: The recipe, whose text files or word lists are read on construction.

    Attributes:
        lines: The labels of `--verbatim`. It is empty without that option.
        attributions: The credits of the text files or word lists.
        charset: The required and the optional graphemes.
        graphemes: The sorted union of both.
        has_spaces: Whether a label may contain a space.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.lines: list[str] = []
        self.attributions: list[Attribution] = []
        self._corpus: Corpus | None = None
        self._language: Language | None = None
        self._patterns = Patterns(recipe.pattern) if recipe.pattern else None
        text_graphemes = self._load_text() - {" "}
        if len(text_graphemes) > MAX_CHARSET_SIZE:
            raise InkmillError(
                f"the text has {len(text_graphemes):,} different graphemes, over the limit of {MAX_CHARSET_SIZE:,};"
                " check that --text is a text file"
            )
        self.charset = self._resolve_charset(text_graphemes)
        if self._patterns:
            required = self.charset.required | (self._patterns.graphemes - {" "})
            self.charset = Charset(required, self.charset.optional - required)
        self.graphemes = sorted(self.charset.required | self.charset.optional)
        if self._patterns:
            self.has_spaces = any(" " in grapheme for grapheme in self._patterns.graphemes)
        elif self.lines:
            self.has_spaces = any(" " in line for line in self.lines)
        else:
            self.has_spaces = recipe.unit == "line" and recipe.spaces

    def create_source(self, missing_graphemes: set[str], missing_hint: str | None) -> TextSource:
        """Return a sampler of the texts that a generator can write.

        Args:
            missing_graphemes: The graphemes that the generator cannot write.
            missing_hint: The advice in the error for a missing required grapheme. If there is none, required graphemes
                may be missing too, as long as they make up at most half of the text.
        """
        self._check_missing_graphemes(missing_graphemes, missing_hint)
        charset = [grapheme for grapheme in self.graphemes if grapheme not in missing_graphemes]
        skipped_items = [
            SkippedItem("grapheme left out, as no writer has it", grapheme) for grapheme in sorted(missing_graphemes)
        ]
        text = ""
        is_text_filtered = False
        words: WordSource | None
        if self._corpus:
            text = self._corpus.text
            skipped_items += self._corpus.skipped_items
            is_text_filtered = bool(self._corpus.counts.keys() - {" ", *charset})
            if is_text_filtered:
                text, skipped_words = restrict_to_charset(text, frozenset(charset))
                skipped_items += skipped_words
            words = build_lexicon(text) if text else None
        elif self._language:
            words = self._language.create_word_source(frozenset(charset))
        else:
            words = PseudoWords(charset)
        if not words:
            raise InkmillError(
                f"no word of the text lies within the charset {self.recipe.charset}; check the text and --charset"
            )

        if self._patterns:
            return TextSource(charset, partial(self._patterns.sample_text, words), (), skipped_items, is_fixed=True)
        sample_text = self._create_sampler(words, text, is_text_filtered)
        sample_example = words.sample_example if isinstance(words, PunctuatedWords) else _sample_no_example
        return TextSource(charset, sample_text, words.vocabulary, skipped_items, sample_example)

    def _load_text(self) -> set[str]:
        """Load the verbatim lines, the corpus or the word lists of the recipe, and return their graphemes."""
        recipe = self.recipe
        if self._patterns and not self._patterns.has_words:
            return set()
        if recipe.text and recipe.verbatim:
            for path in recipe.text:
                lines = read_verbatim(path, recipe.spaces)
                checksum = compute_text_sha256("\n".join(lines))
                self.lines += lines
                self.attributions.append(Attribution(kind="text", name=path.name, sha256=checksum))
            return {grapheme for batch in batched(self.lines, 10_000) for grapheme in count_graphemes(batch)}
        if recipe.text:
            self._corpus = read_corpus(*recipe.text)
        elif recipe.generator_spec.uses_style_labels_as_text and not (recipe.language or recipe.charset):
            self._corpus = read_label_words(recipe.styles or Path())
        elif recipe.language or not recipe.charset:
            self._language = Language(recipe.language or ["en"])

        if self._corpus:
            self.attributions = self._corpus.attributions
            return set(self._corpus.counts)
        if self._language:
            self.attributions = self._language.attributions
            return set(self._language.charset.required)
        return set()

    def _resolve_charset(self, text_graphemes: set[str]) -> Charset:
        """Return the charset of `--charset`, or else that of the text, which has `text_graphemes`."""
        if not self.recipe.charset:
            return self._language.charset if self._language else Charset(frozenset(text_graphemes))
        charset = read_charset(self.recipe.charset, text_graphemes)
        if not self.lines:
            return charset
        if excluded := text_graphemes - charset.required:
            raise InkmillError(f"the charset lacks {format_graphemes(sorted(excluded))}, which --verbatim must write")
        return Charset(frozenset(text_graphemes))

    def _check_missing_graphemes(self, missing_graphemes: set[str], missing_hint: str | None) -> None:
        """Raise an `InkmillError` unless the dataset can be made without `missing_graphemes`."""
        missing_required = missing_graphemes & self.charset.required
        is_bare_script = self.charset.is_whole_script and not self.charset.required
        if is_bare_script and len(missing_graphemes) > _MAX_MISSING_SCRIPT_FRACTION * len(self.graphemes):
            missing_required = missing_graphemes  # A Latin font that has π and Ω does not cover Greek.
        if not missing_required:
            return
        counts = self._corpus.counts if self._corpus else Counter(self.charset.required)
        is_mostly_missing = 2 * sum(counts[grapheme] for grapheme in missing_required) > counts.total()
        if missing_hint or self.lines or is_mostly_missing:
            hint = missing_hint or "the styles lack them"
            raise InkmillError(f"cannot write {format_graphemes(sorted(missing_required))}: {hint}")

    def _create_sampler(self, words: WordSource, text: str, is_text_filtered: bool) -> Callable[[Rng], str]:
        """Return the sampler for `recipe.unit`, which draws from `words` or from the running `text` of the corpus."""
        recipe = self.recipe
        if recipe.unit == "word":
            return words.sample_word
        mean_length = recipe.line_length or DEFAULT_LINE_LENGTH
        if not self._corpus or is_word_list(self._corpus.text):
            return RandomLines(words, mean_length, " " if recipe.spaces else "").sample_line
        if recipe.line_length or is_text_filtered:
            text = text.replace("\n", " ")  # Otherwise the lines of the file would determine the length.
        if not recipe.spaces:
            text = text.replace(" ", "")
        return Passages(text, mean_length).sample_line
