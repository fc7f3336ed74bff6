"""Batches of words rendered in fonts, which the generator learns to reconstruct."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from inkmill.fonts.face import Face
from inkmill.generators.font.generator import FontGenerator, FontWriter
from inkmill.generators.imitation.styles import Crop
from inkmill.generators.imitation.training_data import Vocabulary
from inkmill.generators.protocol import SampleRequest
from inkmill.generators.recognition.batching import pad_batch
from inkmill.generators.vatr.data.slots import FontMetrics, compute_font_metrics, render_in_slots
from inkmill.generators.vatr.preprocess import resize_to_slots
from inkmill.shards import Image, InkmillError, Rng, Sample
from inkmill.shards.errors import RenderError

_LETTERS_PER_WRITER = 22  # Each writer of a batch gets about this many letters to write.
_MAX_ATTEMPTS_PER_WRITER = 100


class FontBatch(NamedTuple):
    """Words of one length, with their target images.

    Attributes:
        styles: Word images of each writer, of shape (writers, images, LINE_HEIGHT, style width).
        words: The texts, grouped by writer.
        targets: The images to reconstruct, of shape (words, LINE_HEIGHT, width).
    """

    styles: Image
    words: list[str]
    targets: Image


@dataclass
class FontWordSampler:
    """Samples `FontBatch`es.

    Attributes:
        font_generator: Supplies the font writers.
        vocabulary: Supplies the words.
        charset: The graphemes from which each font's metrics are measured.
        style_width: The width of a style image, in pixels.
    """

    font_generator: FontGenerator
    vocabulary: Vocabulary
    charset: Sequence[str]
    style_width: int
    _metrics_by_font: dict[int, FontMetrics] = field(default_factory=dict)

    def sample_batch(self, writer_count: int, style_image_count: int, rng: Rng) -> FontBatch:
        """Draw from `rng` the words of `writer_count` font writers, with `style_image_count` style images each."""
        word_length = self.vocabulary.sample_length(rng)
        words_per_writer = max(1, round(_LETTERS_PER_WRITER / word_length))
        styles = []
        words = []
        targets = []
        for _ in range(_MAX_ATTEMPTS_PER_WRITER * writer_count):
            writer = self.font_generator.get_writer("train", rng.randrange(self.font_generator.writer_count))
            with suppress(RenderError):
                writer_words = [self._sample_word(writer, word_length, rng) for _ in range(words_per_writer)]
                writer_targets = [self._render_target(writer, word) for word in writer_words]
                styles.append(pad_batch(self._sample_style_images(writer, style_image_count, rng), self.style_width))
                words += writer_words
                targets += writer_targets
            if len(styles) == writer_count:
                return FontBatch(np.stack(styles), words, np.stack(targets))
        raise InkmillError("the fonts can write too few of the training words; add --fonts, or set --warm-steps 0")

    def _sample_style_images(self, writer: FontWriter, count: int, rng: Rng) -> list[Image]:
        """Half of the images are resized by their label, as a dataset's are, and half as unlabelled crops are."""
        words = [self._sample_word(writer, self.vocabulary.sample_length(rng), rng) for _ in range(count)]
        images = []
        for word in words:
            for item in self.font_generator.render_in_stages(SampleRequest("", word), writer, rng):
                if isinstance(item, Sample):
                    label = item.text if rng.bernoulli(0.5) else None
                    images.append(resize_to_slots(Crop(item.image, label)))
        return images

    def _sample_word(self, writer: FontWriter, length: int, rng: Rng) -> str:
        font = self.font_generator.fonts[writer.font_index]
        return self.vocabulary.sample_word(length, rng, font.missing_graphemes.keys())

    def _render_target(self, writer: FontWriter, word: str) -> Image:
        if writer.font_index not in self._metrics_by_font:
            font = self.font_generator.fonts[writer.font_index]
            graphemes = [grapheme for grapheme in self.charset if grapheme not in font.missing_graphemes]
            self._metrics_by_font[writer.font_index] = compute_font_metrics(Face(font), graphemes)
        metrics = self._metrics_by_font[writer.font_index]
        return render_in_slots(self.font_generator.get_face(writer), writer.style, metrics, word)
