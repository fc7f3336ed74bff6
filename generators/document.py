"""`inkmill write`: a text in one writer's style, wrapped onto a page."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from inkmill.generators.imitation.generator import BlendedWriter, LineRequest, NeuralGenerator
from inkmill.generators.imitation.styles import Crop, read_styles
from inkmill.generators.model_types import get_generator_class, open_neural_generator, read_model_type
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.page import PageRenderer, TextRows
from inkmill.shards import Image, InkmillError, Rng
from inkmill.shards.images import resize
from inkmill.shards.text import canonicalise_label, format_graphemes, split_graphemes
from inkmill.shards.text.direction import add_direction_mark, is_rtl_paragraph

MAX_TEXT_LENGTH = 20_000  # In characters.
# The width of a page, in multiples of the line height.
_MIN_RELATIVE_WIDTH = 2
_DEFAULT_RELATIVE_WIDTH = 20
_MAX_RELATIVE_WIDTH = 100
_FILL_FRACTION = 0.97  # A line wraps when its estimated width reaches this fraction of the page's.
_MAX_BLENDED_WRITERS = 2
# Handwriting does not distinguish typographic punctuation from its ASCII equivalent.
_ASCII_PUNCTUATION = dict.fromkeys("‘’‚", "'") | dict.fromkeys("“”„", '"') | dict.fromkeys("‐‑–—−", "-") | {"…": "..."}


class _TextLine(NamedTuple):
    text: str
    is_rtl: bool


def write_page(
    text: str,
    recipe: Recipe,
    styles: Sequence[Path] = (),
    writers: Sequence[str] = (),
    blend: float | None = None,
    width: int | None = None,
) -> Image:
    """Return an image of `text` in handwriting. The image is as wide as its widest line.

    Args:
        text: The text. Its line breaks are kept.
        recipe: Sets the model, the line height, the look and the seed.
        styles: Up to two datasets, directories of crops, or pages that show the writers to imitate.
        writers: Up to two names of writers in `styles` or, if that is empty, in the model's file.
        blend: The weight of the second writer, from 0 to 1. The default is 0.5.
        width: The width in pixels at which lines wrap. The default is 20 times the line height.
    """
    height = recipe.height
    width = width or _DEFAULT_RELATIVE_WIDTH * height
    paragraphs = [canonicalise_label(line) for line in text.strip().splitlines()]
    if not any(paragraphs) or len(text) > MAX_TEXT_LENGTH:
        raise InkmillError(f"give 1 to {MAX_TEXT_LENGTH:,} characters to write")
    if not _MIN_RELATIVE_WIDTH * height <= width <= _MAX_RELATIVE_WIDTH * height:
        raise InkmillError(
            f"--width must be {_MIN_RELATIVE_WIDTH} to {_MAX_RELATIVE_WIDTH} times --height ({height}), got {width}"
        )
    samples = _read_style_samples(styles, writers, recipe)
    generator = open_neural_generator([], recipe, samples)
    replacements = {mark: plain for mark, plain in _ASCII_PUNCTUATION.items() if not generator.can_write(mark)}
    paragraphs = [paragraph.translate(str.maketrans(replacements)) for paragraph in paragraphs]
    graphemes = split_graphemes(" ".join(filter(None, paragraphs)))
    _require_graphemes(generator, set(graphemes))
    writer = _select_writer(generator, list(samples) or list(writers), blend)

    advances = generator.estimate_advances(writer, graphemes)
    lines = []
    for paragraph in paragraphs:
        is_rtl = is_rtl_paragraph(paragraph)
        for line in wrap_paragraph(paragraph, advances, width):
            lines.append(_TextLine(add_direction_mark(line, is_rtl), is_rtl))
    images = _render_lines(generator, writer, lines, width)
    return _compose_page(images, lines, generator.renderer, recipe.seed)


def wrap_paragraph(paragraph: str, advances: dict[str, float], width: int) -> Iterator[str]:
    """Yield the lines of `paragraph` that fit in `width` pixels, given the graphemes' widths in `advances`.

    Lines break at spaces, or inside a word that is too long for a line. An empty paragraph yields one empty line.
    """
    graphemes = split_graphemes(paragraph)
    offsets = [0, *accumulate(advances[grapheme] for grapheme in graphemes)]
    start = 0
    while True:
        end = max(start + 1, bisect(offsets, offsets[start] + _FILL_FRACTION * width) - 1)
        if end >= len(graphemes):
            break
        end = next((index for index in range(end, start, -1) if graphemes[index] == " "), end)
        yield "".join(graphemes[start:end])
        start = end + 1 if graphemes[end] == " " else end
    yield "".join(graphemes[start:])


def _read_style_samples(styles: Sequence[Path], writer_names: Sequence[str], recipe: Recipe) -> dict[str, list[Crop]]:
    """Return the crops of the selected writers of `styles`, keyed by the path and the writer's name."""
    if not styles:
        return {}
    use_large_sample = get_generator_class(read_model_type(recipe.model)).uses_large_style_sample
    samples = {}
    missing_names = set(writer_names)
    for path in styles:
        crops_by_writer = read_styles(path, _MAX_BLENDED_WRITERS, recipe.seed, writer_names, use_large_sample)
        if len(crops_by_writer) > 1 and not writer_names:
            raise InkmillError(
                f"{path} has several writers, such as {' and '.join(crops_by_writer)}; choose with --writer"
            )
        for name in writer_names or crops_by_writer:
            if name in crops_by_writer:
                samples[f"{path}: {name}"] = crops_by_writer[name]
                missing_names.discard(name)
    if missing_names:
        raise InkmillError(f"--styles has no writer {min(missing_names)!r}")
    return samples


def _require_graphemes(generator: NeuralGenerator, graphemes: set[str]) -> None:
    """Add font fallbacks for the `graphemes` that `generator` lacks, and raise `InkmillError` if that fails."""
    generator.add_font_fallbacks(sorted(grapheme for grapheme in graphemes if not generator.can_write(grapheme)))
    if missing := sorted(grapheme for grapheme in graphemes if not generator.can_write(grapheme)):
        raise InkmillError(
            f"cannot write {format_graphemes(missing)}: remove that from the text,"
            " or fine-tune the model with `train --start`"
        )


def _select_writer(generator: NeuralGenerator, names: Sequence[str], blend_weight: float | None) -> BlendedWriter:
    """Return the blend of the writers `names`, or a random writer of `generator` if `names` is empty."""
    names = names or [Rng(generator.recipe.seed, "hand").choice(generator.writer_names)]
    if len(names) > _MAX_BLENDED_WRITERS or not set(names) <= set(generator.writer_names):
        raise InkmillError(f"name one writer or two, of {', '.join(generator.writer_names[:100])}")
    if blend_weight is not None and len(names) == 1:
        raise InkmillError("--blend has no effect with one writer; give --writer or --styles twice, or drop it")
    return BlendedWriter("", names[0], names[-1], 0.5 if blend_weight is None else blend_weight)


def _render_lines(
    generator: NeuralGenerator, writer: BlendedWriter, lines: Sequence[_TextLine], max_width: int
) -> list[Image]:
    """Return an image for each of `lines`. One that comes out wider than `max_width` is compressed to fit."""
    height = generator.recipe.height
    requests = [
        LineRequest(writer, line.text, Rng(generator.recipe.seed, index).randrange(1 << 32))
        for index, line in enumerate(lines)
        if line.text
    ]
    rendered = (~generator.extract_foreground(image) for image, _ in generator.render_lines(requests))
    images = [next(rendered) if line.text else np.full((height, 1), 255, np.uint8) for line in lines]
    return [resize(image, height, max_width) if image.shape[1] > max_width else image for image in images]


def _compose_page(images: Sequence[Image], lines: Sequence[_TextLine], renderer: PageRenderer, seed: int) -> Image:
    """Stack the `images` of `lines`, each aligned to the side where it starts, and composite them on paper."""
    height = len(images[0])
    width = max(image.shape[1] for image in images)
    padded_images = []
    for image, line in zip(images, lines, strict=True):
        padding = width - image.shape[1]
        column_padding = (padding, 0) if line.is_rtl else (0, padding)
        padded_images.append(np.pad(image, ((0, 0), column_padding), constant_values=255))
    page = np.vstack(padded_images)
    page_style = renderer.sample_style(Rng(seed, "sheet"))
    if len(images) == 1:
        return renderer.apply_style(page, page_style, Rng(seed))
    margin = height // 2
    ink_by_row = (~page).reshape(len(images), height, width).sum((0, 2))
    # The baseline is the row just below the bodies of the lowercase letters.
    baseline = margin + int(np.flatnonzero(ink_by_row >= ink_by_row.max() / 2)[-1]) + 1
    rows = TextRows(height, range(baseline, margin + len(page), height))
    page = np.pad(page, (margin, height - margin), constant_values=255)
    return renderer.apply_style(page, page_style, Rng(seed), rows)
