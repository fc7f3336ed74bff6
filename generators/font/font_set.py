"""The font-recognition set on which the style encoder is pre-trained: every word in every font, in shuffled order."""

import copy
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from inkmill.fonts.coverage import Coverage
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.font_classes import FontVariant, list_variants
from inkmill.generators.font.generator import MAX_OPEN_FACES, FontGenerator, RenderStages, run_in_lockstep
from inkmill.generators.protocol import SampleRequest, format_sample_key
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.text.plan import TextPlan, TextSource
from inkmill.shards import Attribution, InkmillError, Manifest, Rng, Sample, SkippedItem, Split
from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.errors import RenderError
from inkmill.shards.shard import count_skips
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.storage.output import open_output_directory
from inkmill.shards.text import split_graphemes

logger = logging.getLogger(__name__)

STREAMED_RECIPE_FILE = "font-set.json"  # A set that is not stored has this file instead of shards.
_WRITERS_PER_FONT = 64
_TILE_SHAPE = 64, 400  # The number of classes and the number of words.
_MIN_WORD_LENGTH = 3  # In graphemes.
_MAX_WORD_LENGTH = 22


def get_tile_shape(class_count: int, word_count: int) -> tuple[int, int]:
    """Return the number of classes and of words in one tile of a set of `class_count` by `word_count` samples.

    The samples of a tile are consecutive. If not all fonts can stay open, a tile has only a few classes, so that
    each rasterised glyph is reused for many words. Otherwise the whole set is one tile.
    """
    if class_count <= MAX_OPEN_FACES:
        return class_count, word_count
    tile_class_count, tile_word_count = _TILE_SHAPE
    return tile_class_count, min(word_count, tile_word_count)


class FontSet:
    """Renders any sample of the font set from its split and index.

    A sample's writer is its class ID, a hyphen and its base font's name. If `recipe.font_count` exceeds the number of
    usable fonts, class `n` is variant `n // base_font_count` of font `n % base_font_count`.

    Args:
        recipe: The options that determine the samples.
        workers: The maximum number of processes that check the fonts.
    """

    def __init__(self, recipe: FontSetRecipe, workers: int | None = None) -> None:
        self.recipe = recipe
        text_plan = TextPlan(Recipe.from_inputs(recipe))
        library = open_font_library(recipe.fonts, text_plan.graphemes, recipe.unifont, workers)

        usable_fonts = []
        self.skipped_items = list(library.skipped_items)
        for coverage in library.fonts:
            if text_plan.charset.required.isdisjoint(coverage.missing_graphemes):
                usable_fonts.append(coverage)
            else:
                self.skipped_items.append(SkippedItem("font that lacks a letter", coverage.font.name))
        if len(usable_fonts) < 2:
            raise InkmillError(
                f"the font set needs 2 fonts or more that have every letter, but --fonts has {len(usable_fonts)}"
            )
        self.class_count = recipe.font_count or len(usable_fonts)
        base_fonts = usable_fonts[: self.class_count]
        self.base_font_count = len(base_fonts)
        self._variants = _list_variants_by_font(base_fonts, self.class_count)

        missing_graphemes = {grapheme for coverage in base_fonts for grapheme in coverage.missing_graphemes}
        text_source = text_plan.create_source(missing_graphemes, "leave them out with --charset")
        rng = Rng(recipe.seed, "font set")
        word_count = recipe.words + recipe.test_words
        words = _sample_words(text_source, word_count, rng)
        self.words: dict[Split, list[str]] = {"train": words[: recipe.words], "test": words[recipe.words :]}
        key_length = max(word_count, self.class_count)
        self._feistel_keys = [[rng.randrange(1 << 30) for _ in range(key_length)] for _ in range(4)]

        # `model_copy` skips validation, since there may be more writers than `--writers` allows.
        generator_recipe = Recipe.from_inputs(recipe, height=recipe.height).model_copy(
            update={"writers": _WRITERS_PER_FONT * len(base_fonts)}
        )
        self._generator = FontGenerator(text_source.charset, generator_recipe, copy.replace(library, fonts=base_fonts))
        self.attributions = self._generator.attributions + text_plan.attributions

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 digest of the recipe and of the checksums of its fonts and text.

        Stored pre-training runs hold this digest as their identity, so the text that is hashed must not change.
        """
        attributions = ", ".join(map(_format_attribution_for_fingerprint, self.attributions))
        return compute_text_sha256(f"[{self.recipe.to_portable_dict()!r}, [{attributions}]]")

    def describe_classes(self) -> str:
        """Return a sentence that gives the number of classes, and how many of them are base fonts."""
        return (
            f"The font set has {self.class_count:,} classes: {self.base_font_count:,} base fonts,"
            f" and {self.class_count - self.base_font_count:,} classes derived from them."
        )

    def count_samples(self, split: Split) -> int:
        """Return the number of samples in `split`."""
        return self.class_count * len(self.words[split])

    def get_class_and_word(self, split: Split, index: int) -> tuple[int, str]:
        """Return the class ID and the word of the sample at `index` in `split`.

        The set is a grid with a row for each word and a column for each class, and its tiles are in row-major order.
        A Feistel network permutes the cells within a tile, so that no list of all pairs is needed.
        """
        words = self.words[split]
        max_tile_width, max_tile_height = get_tile_shape(self.class_count, len(words))
        tile_row, index_in_row = divmod(index, self.class_count * max_tile_height)
        first_word_index = tile_row * max_tile_height
        tile_height = min(max_tile_height, len(words) - first_word_index)
        tile_column, index_in_tile = divmod(index_in_row, max_tile_width * tile_height)
        first_class_id = tile_column * max_tile_width
        tile_width = min(max_tile_width, self.class_count - first_class_id)

        row, column = divmod(index_in_tile, tile_width)
        for keys_by_column, keys_by_row in (self._feistel_keys[:2], self._feistel_keys[2:]):
            row = (row + keys_by_column[column]) % tile_height
            column = (column + keys_by_row[row]) % tile_width
        return first_class_id + column, words[first_word_index + row]

    def render_samples(self, split: Split, indices: Sequence[int]) -> Iterator[Sample | SkippedItem]:
        """Yield the samples of `split` at `indices`, or a `SkippedItem` for each that its font cannot render."""
        return run_in_lockstep(self._render_sample(split, index) for index in indices)

    def _render_sample(self, split: Split, index: int) -> RenderStages:
        class_id, word = self.get_class_and_word(split, index)
        variant_index, font_index = divmod(class_id, self.base_font_count)
        font = self._generator.fonts[font_index].font
        key = format_sample_key(split, index)
        rng = Rng(self.recipe.seed, key)

        writer_index = font_index + self.base_font_count * rng.randrange(_WRITERS_PER_FONT)
        writer = self._generator.get_writer(split, writer_index)._replace(name=f"{class_id:05d}-{font.name}")
        if self._variants:
            variant = self._variants[font_index][variant_index]
            writer = writer._replace(style=variant.apply_to(writer.style, font, rng))
        try:
            yield from self._generator.render_in_stages(SampleRequest(key, word), writer, rng)
        except RenderError as error:
            yield SkippedItem(str(error), font.name)

    def write_dataset(
        self, output_directory: Path, workers: int | None = None, scheduler: str | None = None, replace: bool = False
    ) -> Manifest:
        """Write the set as shards, and return its manifest. The parameters are those of `make.make`."""
        logger.info(self.describe_classes())
        if (output_directory / STREAMED_RECIPE_FILE).exists():
            with open_output_directory(output_directory) as output:
                output.remove(STREAMED_RECIPE_FILE)
        return build_dataset(output_directory, self.create_plan(), workers, scheduler, replace)

    def write_recipe(self, output_directory: Path) -> None:
        """Write only the recipe to `output_directory`. `inkmill pretrain` then renders the samples on demand."""
        logger.info(self.describe_classes())
        with open_output_directory(output_directory, "font set", [STREAMED_RECIPE_FILE, "manifest.json"]) as output:
            # The fingerprint makes the file change whenever a font or the text does.
            fields = {"recipe": self.recipe.model_dump(mode="json"), "fingerprint": self.compute_fingerprint()}
            output.write_json(STREAMED_RECIPE_FILE, fields)

    def create_plan(self) -> DatasetPlan[range]:
        """Return the plan from which `build_dataset` writes the shards."""
        resolved_options = {"font_count": self.class_count, "base_font_count": self.base_font_count}
        return DatasetPlan(
            command="font-set",
            recipe=self.recipe.to_portable_dict() | resolved_options,
            parts={
                split: compute_shard_ranges(self.count_samples(split), self.recipe.shard_size) for split in self.words
            },
            generate_samples=self.render_samples,
            image_format="jpg",
            modules=[__name__],
            attributions=self.attributions,
            inputs=self.words,
            skip_summaries=count_skips(self.skipped_items),
        )


def _list_variants_by_font(base_fonts: Sequence[Coverage], class_count: int) -> list[list[FontVariant]]:
    """Return the variants of each of `base_fonts`, or an empty list if the fonts alone give `class_count` classes."""
    if class_count <= len(base_fonts):
        return []
    variants = [list_variants(has_outlines=not coverage.font.has_centre_lines) for coverage in base_fonts]
    max_class_count = len(base_fonts) * min(map(len, variants))
    if class_count > max_class_count:
        raise InkmillError(
            f"--font-count is {class_count:,}, but {len(base_fonts):,} usable fonts give at most {max_class_count:,}"
            " classes; add fonts, or lower --font-count"
        )
    return variants


def _sample_words(text_source: TextSource, word_count: int, rng: Rng) -> list[str]:
    """Return `word_count` distinct words of `text_source`, in random order."""
    candidates = text_source.vocabulary
    if not candidates:
        candidates = list(dict.fromkeys(text_source.sample_text(rng) for _ in range(3 * word_count)))
    usable_words = [word for word in candidates if _MIN_WORD_LENGTH <= len(split_graphemes(word)) <= _MAX_WORD_LENGTH]
    if len(usable_words) < word_count:
        raise InkmillError(
            f"the text has {len(usable_words):,} usable words, but --words and --test-words need {word_count:,};"
            " ask for fewer --words"
        )
    return rng.shuffled(usable_words)[:word_count]


def _format_attribution_for_fingerprint(attribution: Attribution) -> str:
    """Return `attribution` as stored run identities hash it. The prefix `Credit` is part of that format."""
    return (
        f"Credit(kind={attribution.kind!r}, name={attribution.name!r},"
        f" sha256={attribution.sha256!r}, licence={attribution.licence!r})"
    )
