"""The aligned lines from which a converted checkpoint's styles are encoded: real ones, or ones rendered in fonts."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.generators.font.generator import FontGenerator, FontWriter, render_ink
from inkmill.generators.font.layout import compose_canvas, place_glyphs
from inkmill.generators.imitation.training_data import TrainingData, Vocabulary
from inkmill.generators.legacy.flow.aligned import AlignedLine, build_aligned_line, concatenate_lines
from inkmill.generators.legacy.flow.model import FlowModel
from inkmill.generators.recognition.alignment import align_lines
from inkmill.generators.recognition.augment import compute_distortion_maps
from inkmill.generators.recognition.config import FRAME_STRIDE, LINE_HEIGHT
from inkmill.generators.recognition.normalise import normalise_line
from inkmill.generators.recognition.preprocess import resample_image
from inkmill.generators.rendering.textures import crop_random_window, generate_smooth_noise, get_strip_width
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.shards import Array, Image, InkmillError, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import RenderError
from inkmill.shards.text import get_visual_graphemes

_MIN_LINE_LENGTH = 220  # A writer's style line has at least this many graphemes.
_MAX_REAL_LINE_WIDTH = 4000  # In pixels, after normalisation.
_MAX_FONT_ATTEMPTS = 100
# A real line counts as mislabelled if more than this fraction of its graphemes have a margin above the threshold.
_MAX_MISMATCH_FRACTION = 0.35
_MISMATCH_THRESHOLD_NATS = 4


class _RealLine(NamedTuple):
    image: Image
    grapheme_ids: list[int]
    writer: str


def align_real_lines(dataset: Dataset, model: FlowModel) -> dict[str, list[AlignedLine]]:
    """Return the lines of `dataset` by writer, aligned by the recogniser of `model`, without the mislabelled ones."""
    lines = []
    for sample in dataset:
        grapheme_ids = model.alphabet.encode(sample.text)
        image = normalise_line(sample.image, model.alphabet.archetypes[grapheme_ids]).image
        if FRAME_STRIDE * len(grapheme_ids) < image.shape[1] <= _MAX_REAL_LINE_WIDTH:
            lines.append(_RealLine(image, grapheme_ids, sample.writer))
    if not lines:
        raise InkmillError(f"no image of {dataset.path} is wide enough for its label; check the labels")
    lines.sort(key=lambda line: line.image.shape[1])
    alignments = align_lines(model.recogniser, [line.image for line in lines], [line.grapheme_ids for line in lines])
    mismatch_fractions = np.array([(alignment.margins > _MISMATCH_THRESHOLD_NATS).mean() for alignment in alignments])
    # A weak recogniser disagrees with every line, so at least half of the lines are kept.
    max_fraction = max(_MAX_MISMATCH_FRACTION, np.median(mismatch_fractions))
    lines_by_writer = defaultdict(list)
    for line, alignment, fraction in zip(lines, alignments, mismatch_fractions, strict=True):
        if fraction <= max_fraction:
            lines_by_writer[line.writer].append(build_aligned_line(line.image, line.grapheme_ids, alignment.centres))
    return lines_by_writer


def sample_real_line(lines: Sequence[AlignedLine], rng: Rng) -> AlignedLine:
    """Concatenate one writer's `lines`, shuffled by `rng` and repeated as needed, up to `_MIN_LINE_LENGTH`."""
    selected_lines = []
    length = 0
    while True:
        for line in rng.shuffled(lines):
            selected_lines.append(line)
            length += len(line.grapheme_ids)
            if length >= _MIN_LINE_LENGTH:
                return concatenate_lines(selected_lines)


def render_font_line(data: TrainingData, alphabet: Alphabet, rng: Rng) -> AlignedLine:
    """Render words of `data` by one of its font writers, all drawn from `rng`, and encode them with `alphabet`."""
    font_generator = data.font_generator
    assert font_generator
    for _ in range(_MAX_FONT_ATTEMPTS):
        writer = font_generator.get_writer("train", rng.randrange(font_generator.writer_count))
        with suppress(RenderError):
            line = _render_words(font_generator, writer, data.vocabulary, alphabet, rng)
            return _distort_line(line, rng.uniform(0.4, 1.3), rng)
    raise InkmillError("the fonts can write too few of the training words; add --fonts")


def _render_words(
    font_generator: FontGenerator, writer: FontWriter, vocabulary: Vocabulary, alphabet: Alphabet, rng: Rng
) -> AlignedLine:
    face = font_generator.get_face(writer)
    missing_graphemes = font_generator.fonts[writer.font_index].missing_graphemes.keys()
    words: list[str] = []
    for _ in range(4 * _MIN_LINE_LENGTH):
        word = vocabulary.sample_word(vocabulary.sample_length(rng), rng, missing_graphemes)
        _, cluster_starts = place_glyphs(face, writer.style, word, rng)
        if len(cluster_starts) == len(get_visual_graphemes(word)) + 1:  # The word has no ligature.
            words.append(word)
        if len(get_visual_graphemes(" ".join(words))) >= _MIN_LINE_LENGTH:
            break
    text = " ".join(words)
    grapheme_ids = alphabet.encode(text)
    glyphs, cluster_starts = place_glyphs(face, writer.style, text, rng)
    if len(grapheme_ids) < _MIN_LINE_LENGTH or len(cluster_starts) != len(grapheme_ids) + 1:
        raise RenderError("letters share a ligature")
    canvas, _, indent = compose_canvas(glyphs)
    boundaries = np.array([pen_x for _, pen_x, _ in cluster_starts]) + indent
    padded = np.pad(render_ink(canvas, writer.style, rng, 1), ((16, 16), (0, 0)), constant_values=255)
    image, scale, offset = normalise_line(padded, alphabet.archetypes[grapheme_ids], deskew=False)
    return build_aligned_line(image, grapheme_ids, scale * (boundaries[1:] + boundaries[:-1]) / 2 + offset)


def _distort_line(line: AlignedLine, max_displacement: float, rng: Rng) -> AlignedLine:
    """Give `line` a random slant, size and stroke weight, and warp it by up to `max_displacement` pixels."""
    slant = rng.uniform(-0.3, 0.3)
    stretch = 1 + rng.uniform(-0.15, 0.2)
    width = int(line.image.shape[1] * stretch)
    noise_x, noise_y = _generate_displacement_noise(get_strip_width(LINE_HEIGHT, width))
    dx = max_displacement * crop_random_window(noise_x, width, rng)
    dy = max_displacement * crop_random_window(noise_y, width, rng)
    scales = 1 / stretch, 1 + rng.uniform(-0.04, 0.12)
    foreground = resample_image(~line.image, *compute_distortion_maps(line.image, (dx, dy), scales, slant), cubic=True)
    thickening = rng.uniform(-0.3, 0.4)
    if thickening > 0:
        foreground = cv2.addWeighted(foreground, 1, cv2.dilate(foreground, np.ones((2, 2), np.uint8)), thickening, 0)
    else:
        foreground = cv2.addWeighted(foreground, 1 - thickening, foreground, 0, 255 * thickening)
    return AlignedLine(cv2.bitwise_not(foreground), line.grapheme_ids, line.centres * stretch)


@cache
def _generate_displacement_noise(width: int) -> tuple[Array, ...]:
    return tuple(generate_smooth_noise(name, LINE_HEIGHT, width, 0.25, 0.3) for name in ("bend across", "bend down"))
