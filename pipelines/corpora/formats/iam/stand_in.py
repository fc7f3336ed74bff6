"""A small corpus in IAM's layout, rendered from fonts, for projects that have no IAM. It is not real handwriting."""

import html
import re
from itertools import islice

import cv2
import numpy as np
from lxml import etree

from inkmill.generators.font.generator import FontGenerator, FontWriter, render_ink
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.warp import warp_canvas
from inkmill.generators.text.plan import TextPlan
from inkmill.pipelines.corpora.formats.iam.reader import STAND_IN_MARKER_FILE, TEST_WRITER_IDS, TRAIN_WRITER_IDS
from inkmill.pipelines.corpora.sources import Element
from inkmill.shards import Image, Rng
from inkmill.shards.errors import RenderError
from inkmill.shards.images import encode
from inkmill.shards.storage.output import OutputDirectory

_WRITER_IDS = TRAIN_WRITER_IDS[:33] + TEST_WRITER_IDS[:11]
_LINES_PER_FORM = 8  # Each writer has one form.
_MAX_TEXTS_PER_FORM = 20 * _LINES_PER_FORM  # This bounds the search for texts that the writer's font supports.
_LINE_HEIGHT_PIXELS = 112
_BASELINE_ROW = 72
_WORD_GAP_PIXELS = 24
_MARK_GAP_PIXELS = 3
_TOKEN = re.compile(r"""[.,!?():;"']|[^ .,!?():;"']+(?:'[^ .,!?():;"']+)?""")


def write_stand_in(output: OutputDirectory, inputs: TextAndFontConfig) -> None:
    """Write the XML files and word images of the corpus to `output`, using the text and fonts in `inputs`."""
    recipe = Recipe.from_inputs(inputs, unit="line", line_length=50)
    text_plan = TextPlan(recipe)
    generator = FontGenerator(text_plan.graphemes, recipe)
    text_source = text_plan.create_source(generator.missing_graphemes, generator.missing_hint)
    output.write(STAND_IN_MARKER_FILE, "This is not IAM. It has IAM's layout, and was drawn from fonts.\n")
    font_stride = max(1, len(generator.fonts) // len(_WRITER_IDS))  # This spreads the writers over all the fonts.
    for form_index, writer_id in enumerate(_WRITER_IDS):
        writer = generator.get_writer("stand-in", form_index * font_stride)
        rng = Rng(recipe.seed, form_index, "stand-in")
        form_id = f"z01-{form_index:03d}"
        form = etree.Element("form", {"id": form_id, "writer-id": writer_id})
        handwritten_part = etree.SubElement(form, "handwritten-part")
        texts = (text_source.sample_text(rng) for _ in range(_MAX_TEXTS_PER_FORM))
        supported_texts = (text for text in texts if writer.font_index in generator.find_supporting_fonts(text))
        for line_index, text in enumerate(islice(supported_texts, _LINES_PER_FORM)):
            try:
                tokens = [(match, _render_token(generator, writer, match[0], rng)) for match in _TOKEN.finditer(text)]
            except RenderError:
                continue
            attributes = {
                "id": f"{form_id}-{line_index:02d}",
                "text": html.escape(text),
                "segmentation": "ok",
                "threshold": "160",
            }
            line = etree.SubElement(handwritten_part, "line", attributes)
            _write_words(line, tokens, line_index * _LINE_HEIGHT_PIXELS, output, f"words/z01/{form_id}")
        output.write(f"xml/{form_id}.xml", etree.tostring(form, pretty_print=True))


def _render_token(generator: FontGenerator, writer: FontWriter, token: str, rng: Rng) -> Image:
    """Render `token` on a strip of the line's full height, so that a punctuation mark keeps its size and position."""
    canvas, baseline, _ = lay_out_text(generator.get_face(writer), writer.style, token, rng)
    top_padding = max(0, _BASELINE_ROW - baseline)
    bottom_padding = max(0, _LINE_HEIGHT_PIXELS - _BASELINE_ROW - len(canvas) + baseline)
    strip = np.pad(canvas, ((top_padding, bottom_padding), (0, 0)))
    image = render_ink(warp_canvas(strip, writer.style.geometry, 96, 1, 0, rng), writer.style, rng)
    return image.clip(round(255 * writer.page_style.ink_brightness))


def _write_words(
    line: Element, tokens: list[tuple[re.Match[str], Image]], top: int, output: OutputDirectory, directory: str
) -> None:
    """Add a `word` element to `line` for each of `tokens`, and write its cropped image to `directory` in `output`."""
    left = 0
    for word_index, (token, image) in enumerate(tokens):
        x, y, width, height = cv2.boundingRect(np.asarray(image < 230, np.uint8))
        follows_space = token.string[token.start() - 1] == " "
        left += _WORD_GAP_PIXELS if follows_space else _MARK_GAP_PIXELS
        word_id = f"{line.get('id')}-{word_index:02d}"
        word = etree.SubElement(line, "word", id=word_id, text=html.escape(token[0]))
        etree.SubElement(word, "cmp", x=str(left), y=str(top + y), width=str(width), height=str(height))
        output.write(f"{directory}/{word_id}.png", encode(image[y : y + height, x : x + width], "png"))
        left += width
