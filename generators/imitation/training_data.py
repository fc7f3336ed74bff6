"""The charset that a generator will learn, and the real samples, fonts and words that it is trained on."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

from inkmill.fonts.coverage import Coverage
from inkmill.fonts.face import LETTER_HEIGHT_PIXELS, Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.generator import FontGenerator
from inkmill.generators.imitation.training_config import TrainingConfig
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.plan import TextPlan
from inkmill.generators.text.sources import Lexicon
from inkmill.shards import InkmillError, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import RenderError
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text import canonicalise_label, count_graphemes, split_graphemes

_SAMPLED_WORD_COUNT = 50_000  # This many words are sampled from the text.
_FONT_WRITER_COUNT = 100_000
_MIN_REAL_OCCURRENCES = 5  # A grapheme that occurs this often in the real labels can be learned without fonts.
_MAX_WORD_LENGTH = 19  # In graphemes.
_MIN_SWASH_WIDTH_PIXELS = 2 * LETTER_HEIGHT_PIXELS  # A wider glyph is illegible when compressed to a letter's width.
_MAX_SWASH_FRACTION = 0.1  # A font with more swash glyphs is used only if all the fonts are like it.


class TrainingData:
    """The inputs of a training run, opened from its `config`.

    Attributes:
        dataset: The training split of the real data, or None.
        font_generator: Renders words in the training fonts. It is None if no phase uses fonts.
        graphemes: All the graphemes of the real labels and the text, sorted.
        charset: Those of `graphemes` that the fonts can render, or that occur often enough in the real labels.
        missing_graphemes: The other `graphemes`, which the model will not learn.
        vocabulary: The training words.
        attributions: The attributions of the real data, the fonts and the text.
    """

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        self.dataset = Dataset(config.data, "train") if config.data else None
        self.attributions = list(self.dataset.manifest.credits) if self.dataset else []
        self._words = [word for row in self.dataset.iter_rows() for word in row.text.split()] if self.dataset else []
        self._real_counts = count_graphemes(self._words)
        has_text = config.text or config.language or config.charset or not self.dataset
        text_plan = TextPlan(Recipe.from_inputs(config)) if has_text else None
        self.graphemes = sorted({*self._real_counts, *(text_plan.graphemes if text_plan else ())})

        missing = {grapheme for grapheme in self.graphemes if self._real_counts[grapheme] < _MIN_REAL_OCCURRENCES}
        self.font_generator = _open_font_generator(config, self.graphemes) if config.uses_fonts else None
        if self.font_generator:
            self.attributions += self.font_generator.attributions
            if config.requires_font_glyphs:
                missing = self.font_generator.missing_graphemes
            else:
                missing &= self.font_generator.missing_graphemes
        self.charset = [grapheme for grapheme in self.graphemes if grapheme not in missing]
        self.missing_graphemes = sorted(missing)

        if text_plan:
            self._words += self._sample_words(text_plan, missing)
            self.attributions += text_plan.attributions
        self.vocabulary = Vocabulary(self._words, self.charset, config.swap)

    def build_real_vocabulary(self) -> Vocabulary:
        """Return the vocabulary restricted to the graphemes that are frequent in the real labels.

        A recogniser that is trained on the real words would misjudge any other grapheme.
        """
        real_charset = [grapheme for grapheme in self.charset if self._real_counts[grapheme] >= _MIN_REAL_OCCURRENCES]
        if real_charset != self.charset:
            with suppress(InkmillError):  # No word may lie within `real_charset`.
                return Vocabulary(self._words, real_charset, self._config.swap)
        return self.vocabulary

    def compute_checksums(self) -> dict[str, Any]:
        """Return the entries of run.json's settings that identify these inputs by their contents."""
        return {
            "data": self.dataset.checksums if self.dataset else None,
            "fonts or text": [item.sha256 or item.name for item in self.attributions if item.kind in ("font", "text")],
            "graphemes": compute_text_sha256(" ".join(self.charset)),
        }

    def _sample_words(self, text_plan: TextPlan, missing_graphemes: set[str]) -> list[str]:
        source = None
        if not (self.font_generator or self._config.charset):
            # Without a hint, the words that contain a missing grapheme are excluded, unless they are the majority.
            with suppress(InkmillError):
                source = text_plan.create_source(missing_graphemes, None)
        if source is None:
            hint = self.font_generator.missing_hint if self.font_generator else "the real words hardly show them"
            source = text_plan.create_source(missing_graphemes, hint)
        rng = Rng(self._config.seed, "words")
        return [source.sample_text(rng) for _ in range(_SAMPLED_WORD_COUNT)]


class Vocabulary:
    """Training words, indexed by length so that batches need no padding.

    Sampling applies the text augmentation of VATr++. With P as a grapheme's count over the largest count, a grapheme is
    replaced with probability `swap` * P, and is selected as a replacement with weight 1 - P.

    Args:
        words: The words, repeated according to their frequency.
        charset: The allowed graphemes. A word that has any other is excluded.
        swap: The strength of the augmentation, from 0 to 1.
    """

    def __init__(self, words: Sequence[str], charset: Sequence[str], swap: float) -> None:
        allowed = set(charset)
        self._words = [
            word for word in map(split_graphemes, words) if allowed.issuperset(word) and len(word) <= _MAX_WORD_LENGTH
        ]
        if not self._words:
            raise InkmillError("these fonts and data can teach no word of the text; give --text in their script")
        self._words_by_length = defaultdict(list)
        for word in self._words:
            self._words_by_length[len(word)].append(word)
        counts = Counter(grapheme for word in self._words for grapheme in word)
        max_count = max(counts.values())
        self._swap_probabilities = {grapheme: swap * count / max_count for grapheme, count in counts.items()}
        self._replacements = Lexicon({grapheme: 1 - counts[grapheme] / max_count + 1e-9 for grapheme in charset})

    def list_distinct_words(self) -> list[str]:
        """Return each word once, in order of first occurrence."""
        return list(dict.fromkeys(map("".join, self._words)))

    def sample_length(self, rng: Rng) -> int:
        """Return the length in graphemes of a word drawn from `rng`."""
        return len(rng.choice(self._words))

    def sample_word(self, length: int, rng: Rng, excluded_graphemes: Set[str] = frozenset()) -> str:
        """Draw from `rng` an augmented word of `length` graphemes that has none of `excluded_graphemes`.

        Raises:
            RenderError: No such word was found.
        """
        max_attempts = 50 if excluded_graphemes else 1000
        for _ in range(max_attempts):
            word = rng.choice(self._words_by_length.get(length) or self._words)
            while len(word) < length:
                word = word + rng.choice(self._words)
            text = canonicalise_label("".join([self._swap_grapheme(grapheme, rng) for grapheme in word[:length]]))
            graphemes = split_graphemes(text)  # A virama may have joined two graphemes into one.
            if len(graphemes) == length and excluded_graphemes.isdisjoint(graphemes):
                return text
        raise RenderError("missing glyph")

    def _swap_grapheme(self, grapheme: str, rng: Rng) -> str:
        return self._replacements.sample_word(rng) if rng.bernoulli(self._swap_probabilities[grapheme]) else grapheme


def _open_font_generator(config: TrainingConfig, graphemes: Sequence[str]) -> FontGenerator:
    library = open_font_library(config.fonts, graphemes, config.unifont)
    plain_fonts = [font for font in library.fonts if _has_few_swashes(font, graphemes)]
    recipe = Recipe.from_inputs(config, writers=_FONT_WRITER_COUNT, pen=config.font_pen)
    return FontGenerator(graphemes, recipe, replace(library, fonts=plain_fonts or library.fonts))


def _has_few_swashes(font: Coverage, graphemes: Sequence[str]) -> bool:
    face = Face(font)
    characters = [grapheme for grapheme in graphemes if len(grapheme) == 1 and grapheme not in font.missing_graphemes]
    boxes = [face.get_glyph_box(face.font.get_nominal_glyph(ord(character)) or 0) for character in characters]
    swash_count = sum((box[2] - box[0]) * face.scale > _MIN_SWASH_WIDTH_PIXELS for box in boxes if box)
    return swash_count <= _MAX_SWASH_FRACTION * len(boxes)
