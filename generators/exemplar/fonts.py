"""Exemplars from fonts. They cover the whole charset, so a model has the letters that its real writers lack."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, groupby, pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np

from inkmill.fonts.library import open_font_library
from inkmill.fonts.strokes import FIELD_LEVELS_PER_PIXEL
from inkmill.generators.exemplar.patches import SOURCE_LINE_HEIGHT
from inkmill.generators.font.clusters import collect_font_clusters
from inkmill.generators.font.generator import FontGenerator, FontWriter, render_ink
from inkmill.generators.font.layout import place_glyphs
from inkmill.generators.glyphs.forms import (
    JOINERS,
    get_text_forms,
    has_joining_forms,
    pair_ligature_halves,
    starts_ligature,
)
from inkmill.generators.glyphs.letters import Edge, Letter
from inkmill.generators.glyphs.lines import JOINING_SCRIPT_SCALE, estimate_slant
from inkmill.generators.glyphs.styles import LabelledLine
from inkmill.generators.glyphs.writer import SpliceWriter, get_top_left, paste_pieces
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.protocol import SampleRequest
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.preprocess import resample_image
from inkmill.shards import Image, Rng, Sample
from inkmill.shards.errors import RenderError
from inkmill.shards.images import ImagePatch
from inkmill.shards.text import canonicalise_label, get_visual_graphemes, is_uppercase, split_graphemes

_MIN_SOURCE_COUNT = 4  # With fewer fonts than this, a font is used in several styles.
_MAX_SOURCE_COUNT = 40
_TARGET_WORD_COUNT = 240  # for each source
_WORDS_PER_LINE = 8
_REFERENCE_TEXT = "the seasons are come and gone"  # A fallback font's size and slant are measured from this text.
_LETTER_HEIGHT_PIXELS = 19  # This matches the median letter of a real writer after `normalize_baselines`.
_JOIN_HEIGHT_PIXELS = 2  # from the baseline up to the middle of a connecting stroke, in the distance field
_FIELD_INK_THRESHOLD = 128 - FIELD_LEVELS_PER_PIXEL // 2  # A higher value of a glyph's distance field is ink.


class _Glyph(NamedTuple):
    """One letter of a shaped word: its distance field, and the pen's position before and after it."""

    unit: str
    patch: ImagePatch
    start_x: float
    end_x: float


class _FontGeometry(NamedTuple):
    """The transform from a font's distance fields to upright letters of the size of real ones."""

    scale: float
    middle_row: float  # This row of the distance fields becomes the line's middle.
    slant: float


@dataclass(frozen=True)
class FontExemplarSource:
    """One font in one style, with the texts from which its exemplars are taken.

    Attributes:
        name: The name of the resulting exemplar set, which also seeds its random choices.
        fonts: The generator that renders the font.
        writer: The font and its style.
        texts: The lines to render.
    """

    name: str
    fonts: FontGenerator
    writer: FontWriter
    texts: list[str]

    @classmethod
    def from_training_data(cls, data: TrainingData, seed: int) -> Iterator[Self]:
        """Yield sources for the fonts of `data`, in an order and with texts that `seed` determines.

        Each grapheme is inserted into at least two short words. Words of the corpus add the positional forms that
        those lack.
        """
        fonts = data.font_generator
        if not fonts or not fonts.fonts:
            return
        font_count = len(fonts.fonts)
        font_order = Rng(seed, "fonts").shuffled(range(font_count))
        # The longest words come first, so that the shortest word with each form overwrites the others.
        corpus_words = sorted(data.vocabulary.list_distinct_words(), key=len)[::-1]
        shortest_words = {form: word for word in corpus_words for form in _list_forms(word)}
        for source_index in range(min(max(font_count, _MIN_SOURCE_COUNT), _MAX_SOURCE_COUNT)):
            style_index, order_index = divmod(source_index, font_count)
            writer = fonts.get_writer("train", style_index * font_count + font_order[order_index])
            words = _sample_covering_words(data, fonts, writer, Rng(seed, source_index, "font hand"))
            covered_forms = {form for word in words for form in _list_forms(word)}
            words += dict.fromkeys(word for form, word in shortest_words.items() if form not in covered_forms)
            supported_words = (word for word in words if writer.font_index in fonts.find_supporting_fonts(word))
            texts = [" ".join(line_words) for line_words in batched(supported_words, _WORDS_PER_LINE)]
            yield cls(f"font-{source_index:03d}", fonts, writer, texts)

    @classmethod
    def create_fallback_sources(cls, missing_graphemes: Sequence[str]) -> Iterator[Self]:
        """Yield a source for each packaged font that has any of `missing_graphemes`."""
        charset = sorted({*missing_graphemes, *_REFERENCE_TEXT} - {" "})
        fonts = FontGenerator(charset, Recipe(), open_font_library(["default"], charset, worker_count=1))
        for font_index, coverage in enumerate(fonts.fonts):
            graphemes = [grapheme for grapheme in missing_graphemes if grapheme not in coverage.missing_graphemes]
            if graphemes:
                reference_texts = [_REFERENCE_TEXT] * (1 + len(graphemes) // 10)
                yield cls(coverage.font.name, fonts, fonts.get_writer("train", font_index), reference_texts + graphemes)

    def render_labelled_lines(self) -> Iterator[LabelledLine]:
        """Yield each of `self.texts` that the font can render, as a training line for the recogniser."""
        for text in self.texts:
            with suppress(RenderError):
                *_, sample = self.fonts.render_in_stages(SampleRequest("", text), self.writer, Rng(self.name, text))
                assert isinstance(sample, Sample)
                yield self.name, sample.image, get_visual_graphemes(text)

    def build_splice_writer(self) -> SpliceWriter:
        """Return the font's letters, upright and at the size of real ones. Their ink and their advances are exact."""
        words = [word for text in self.texts for word in self._shape_words(text)]
        geometry = _measure_geometry(words)
        if geometry is None:
            return SpliceWriter(self.name, 0, [], SOURCE_LINE_HEIGHT)
        rng = Rng(self.name)
        style = self.writer.style
        lines = [[self._render_letter(glyph, geometry, rng) for glyph in word] for word in words]
        writer = SpliceWriter(self.name, geometry.slant + style.geometry.slant, lines, SOURCE_LINE_HEIGHT)
        writer.word_gaps = [round(geometry.scale * style.word_gap * factor) for factor in (0.75, 1, 1.25)]
        return writer

    def _shape_words(self, text: str) -> Iterator[list[_Glyph]]:
        """Yield the glyphs of each word of `text`. Lam-alef is halved; a word with another ligature is skipped."""
        for word in text.split(" "):
            with suppress(RenderError):
                patches, starts = place_glyphs(self.fonts.get_face(self.writer), self.writer.style, word, Rng())
                clusters, spans = collect_font_clusters(word, patches, starts, False)
                form_spans = zip(get_text_forms(word), spans, strict=True)
                cluster_forms = [
                    (cluster_index, [form for form, _ in group])
                    for cluster_index, group in groupby(form_spans, lambda form_span: form_span[1].start)
                ]
                is_splittable = all(starts_ligature(form) for _, forms in cluster_forms for form in forms[:-1])
                if not is_splittable or len(starts) != len(cluster_forms) + 1 or not all(clusters):
                    continue
                advances = pairwise(pen_x for _, pen_x, _ in starts)
                glyphs = []
                for (cluster_index, forms), (start_x, end_x) in zip(cluster_forms, advances, strict=True):
                    glyphs += _split_cluster(forms, clusters[cluster_index], start_x, end_x)
                yield glyphs

    def _render_letter(self, glyph: _Glyph, geometry: _FontGeometry, rng: Rng) -> Letter:
        """Return `glyph`, transformed by `geometry` and rendered with the writer's pen."""
        scale, middle_row, slant = geometry
        x, y, field = glyph.patch
        dy = np.arange(-3 * SOURCE_LINE_HEIGHT // 4, 3 * SOURCE_LINE_HEIGHT // 4)[:, None]
        dx = np.arange(-2 * SOURCE_LINE_HEIGHT, 2 * SOURCE_LINE_HEIGHT)
        field = resample_image(field, (dx - slant * dy) / scale + glyph.start_x - x, dy / scale + middle_row - y)
        near_ink_mask = (field > _FIELD_INK_THRESHOLD - FIELD_LEVELS_PER_PIXEL).view(np.uint8)
        left, top, width, height = cv2.boundingRect(near_ink_mask)
        image: Image = field[top : top + height, left : left + width]
        if image.size:
            image = ~render_ink(image, self.writer.style, rng, 1 / scale)

        # A font connects its letters on the baseline. An unconnected side gets row 0, not None, so that `join_runs`
        # adds no gap to the advance.
        join_row = round(-scale * (middle_row + _JOIN_HEIGHT_PIXELS))
        entry = Edge(round(scale * glyph.start_x), join_row if glyph.unit[0] in JOINERS else 0, 0)
        exit = Edge(round(scale * glyph.end_x), join_row if glyph.unit[-1] in JOINERS else 0, 0)
        return Letter(glyph.unit, image, left + int(dx[0]), top + int(dy[0, 0]), entry, exit)


def _sample_covering_words(data: TrainingData, fonts: FontGenerator, writer: FontWriter, rng: Rng) -> list[str]:
    """Return short words that contain each grapheme of `data.charset` in the font of `writer` 2 to 8 times."""
    missing_graphemes = fonts.fonts[writer.font_index].missing_graphemes.keys()
    graphemes = [grapheme for grapheme in data.charset if grapheme not in missing_graphemes]
    repeat_count = min(8, max(2, _TARGET_WORD_COUNT // max(1, len(graphemes))))
    words = []
    for grapheme in rng.shuffled(graphemes * repeat_count):
        with suppress(RenderError):
            word = split_graphemes(data.vocabulary.sample_word(2 + rng.randrange(2), rng, missing_graphemes))
            word.insert(0 if is_uppercase(grapheme) else rng.randrange(len(word) + 1), grapheme)
            words.append(canonicalise_label("".join(word)))
    return words


def _list_forms(word: str) -> list[str]:
    """Return the positional forms of `word`, in which each distinct ligature is a form."""
    return pair_ligature_halves(get_text_forms(word))


def _measure_geometry(words: Sequence[Sequence[_Glyph]]) -> _FontGeometry | None:
    """Return the geometry that normalises the glyphs of `words`, or None if they have no ink."""
    row_ranges = []
    for word in words:
        for _, (_, y, field), _, _ in word:
            ink_rows = np.flatnonzero((field > _FIELD_INK_THRESHOLD).any(1))
            if len(ink_rows):
                row_ranges.append(y + ink_rows[[0, -1]])
    if not row_ranges:
        return None
    tops, bottoms = np.transpose(row_ranges)
    median_height = np.median(bottoms - tops)
    is_joining_script = any(has_joining_forms(glyph.unit for glyph in word) for word in words)
    target_height = _LETTER_HEIGHT_PIXELS * (JOINING_SCRIPT_SCALE if is_joining_script else 1)
    is_short = bottoms - tops <= median_height
    word_images = [paste_pieces([glyph.patch for glyph in word]) for word in words[:80]]
    return _FontGeometry(
        scale=min(1.2, target_height / (1 + median_height)),
        middle_row=float(np.median((tops + bottoms)[is_short]) / 2),
        slant=estimate_slant(word_images, is_joining_script),
    )


def _split_cluster(forms: list[str], patches: Sequence[ImagePatch], start_x: float, end_x: float) -> list[_Glyph]:
    """Return a glyph for each of a cluster's one or two `forms`. Two halves overlap, so that no seam is visible."""
    x, y = get_top_left(patches)
    field = paste_pieces(patches)
    if len(forms) == 1:
        return [_Glyph(forms[0], (x, y, field), start_x, end_x)]
    middle_x = (start_x + end_x) / 2
    split_column = min(max(round(middle_x) - x, 2), field.shape[1] - 2)
    return [
        _Glyph(forms[0], (x, y, field[:, : split_column + 2]), start_x, middle_x),
        _Glyph(forms[1], (x + split_column - 2, y, field[:, split_column - 2 :]), middle_x, end_x),
    ]
