"""The font generator. Each of its synthetic writers has a font, a `WriterStyle` and a `PageStyle`."""

import copy
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import batched, zip_longest
from operator import and_
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.fonts.catalog import Axes
from inkmill.fonts.coverage import Coverage, check_ink
from inkmill.fonts.face import Face
from inkmill.fonts.library import FontLibrary, open_font_library
from inkmill.fonts.shaping import TATWEEL, Shaper
from inkmill.fonts.strokes import FIELD_LEVELS_PER_PIXEL
from inkmill.generators.font.clusters import collect_font_clusters
from inkmill.generators.font.kashida import has_arabic, insert_tatweels
from inkmill.generators.font.layout import compose_canvas, place_glyphs
from inkmill.generators.font.writer_style import WriterStyle, sample_writer_style
from inkmill.generators.options import DEFAULT_WRITER_COUNT
from inkmill.generators.protocol import SampleRequest, parse_sample_index
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.boxes import find_boxes, render_cluster_map
from inkmill.generators.rendering.page import PageRenderer, PageStyle
from inkmill.generators.rendering.textures import sample_texture
from inkmill.generators.rendering.warp import ImageTooWideError, compute_min_width, warp_canvas
from inkmill.shards import Image, InkmillError, Rng, Sample, SkippedItem, Split
from inkmill.shards.errors import RenderError
from inkmill.shards.text import is_dependent, is_letter, is_mark, split_graphemes, split_syllables
from inkmill.shards.text.unicode import BIDI_CONTROLS

# Closing a face discards its cached glyphs, and rasterising one glyph takes as long as rendering a whole word.
MAX_OPEN_FACES = 200
# With more faces than that, the fonts are divided into groups, and consecutive samples use the same group.
_FACES_PER_GROUP = 100
_MAX_CONSECUTIVE_GROUP_SAMPLES = 20_000
_MAX_ATTEMPTS = 50  # The number of writers that are tried for one sample.
_MAX_ATTEMPTS_IN_GROUP = 10  # Later attempts choose among all fonts.
_MAX_CACHED_WRITERS = 20 * DEFAULT_WRITER_COUNT
_LOCKSTEP_BATCH_SIZE = 64
_BOX_INK_THRESHOLD = 200  # Pixels that are darker than this count as ink in bounding boxes.

# The rendering of one sample. It yields None between its stages, and its results in between or at the end.
RenderStages = Iterator[Sample | SkippedItem | None]


class FontWriter(NamedTuple):
    """A synthetic writer.

    Attributes:
        name: The `writer` of its samples.
        font_index: The index of its font in `FontGenerator.fonts`.
        style: Its pen, spacing and geometry.
        page_style: Its paper and ink.
    """

    name: str
    font_index: int
    style: WriterStyle
    page_style: PageStyle


class FontGenerator:
    """Renders each sample with a single font that has all of its graphemes. It implements `protocol.Generator`.

    A set of fonts is stored as a bit mask, in which bit `i` stands for `fonts[i]`.

    Args:
        charset: The graphemes that the texts may hold.
        recipe: The options, of which those of `FontConfig` and those for the images apply.
        library: The fonts, with their coverage of `charset`. By default, it is opened from `recipe.fonts`.
        worker_count: The maximum number of processes that check the fonts if `library` is None.
    """

    missing_hint: str | None = (
        "no font has them. Add one with --fonts, use --fonts unifont, or leave them out with --charset"
    )

    def __init__(
        self,
        charset: Sequence[str],
        recipe: Recipe,
        library: FontLibrary | None = None,
        worker_count: int | None = None,
    ) -> None:
        library = library or open_font_library(recipe.fonts, charset, recipe.unifont, worker_count)
        self.recipe = recipe
        self.modules = [__name__]
        self.renderer = PageRenderer(recipe.look, recipe.colour, recipe.backgrounds)

        usable_fonts = _select_fonts_with_letters(library.fonts, charset)
        self.writer_count = recipe.writers or max(DEFAULT_WRITER_COUNT, len(usable_fonts))
        self.fonts = usable_fonts
        if len(usable_fonts) > self.writer_count:
            self.fonts = _select_most_complete_fonts(usable_fonts, self.writer_count, recipe.seed)
        self.attributions = [coverage.font.attribution for coverage in self.fonts] + self.renderer.attributions
        usable_names = {coverage.font.name for coverage in usable_fonts}
        unusable_names = {coverage.font.name for coverage in library.fonts} - usable_names
        self.skipped_items = library.skipped_items + [
            SkippedItem("font with none of the letters", name) for name in sorted(unusable_names)
        ]

        # This maps each grapheme to the fonts that can write it. Syllables are added when they are first needed.
        self._font_masks = {grapheme: _build_font_mask(self.fonts, grapheme) for grapheme in charset}
        self._all_fonts_mask = (1 << len(self.fonts)) - 1
        self._font_masks[" "] = self._all_fonts_mask
        self._dependent_signs = frozenset(filter(is_dependent, charset))
        self._graphemes_in_all_fonts = frozenset(
            grapheme
            for grapheme, mask in self._font_masks.items()
            if mask and mask == self._all_fonts_mask and grapheme not in self._dependent_signs
        )
        self.missing_graphemes = {grapheme for grapheme in charset if not self._font_masks[grapheme]}

        self._group_masks = _build_group_masks(self.fonts)
        self._faces: dict[tuple[int, Axes], Face] = {}
        self._writers: dict[tuple[str, int], FontWriter] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_faces": {}}  # An open face cannot be pickled.

    def can_write(self, text: str) -> bool:
        """Return whether a single font can write all of `text`."""
        return bool(self._compute_text_mask(text))

    def find_supporting_fonts(self, text: str) -> Sequence[int]:
        """Return the indices in `fonts` of the fonts that can write all of `text`."""
        return _list_set_bits(self._compute_text_mask(text))

    def _compute_text_mask(self, text: str) -> int:
        """Return the mask of the fonts that can write all of `text`."""
        graphemes = split_graphemes(text)
        mask = self._all_fonts_mask
        for grapheme in set(graphemes) - self._graphemes_in_all_fonts:
            mask &= self._font_masks.get(grapheme, 0)
        if self._dependent_signs and self._dependent_signs.intersection(graphemes):
            for syllable in set(split_syllables(text)).difference(graphemes, BIDI_CONTROLS):
                mask &= self._get_syllable_mask(syllable)
        return 0 if is_mark(text) else mask

    def _get_syllable_mask(self, syllable: str) -> int:
        """Return the mask of the fonts that shape `syllable` correctly.

        A font may have both a letter and a vowel sign, and still insert a dotted circle between them.
        """
        if syllable not in self._font_masks:
            candidates = reduce(and_, [self._font_masks.get(grapheme, 0) for grapheme in split_graphemes(syllable)])
            mask = 0
            for font_index in _list_set_bits(candidates):
                ink_or_defect = check_ink(Shaper(self.fonts[font_index].font), syllable)
                if not isinstance(ink_or_defect, str):
                    mask |= 1 << font_index
            self._font_masks[syllable] = mask
        return self._font_masks[syllable]

    def write_samples(self, split: Split, requests: Sequence[SampleRequest]) -> Iterator[Sample | SkippedItem]:
        """Yield a sample of `split` for each of `requests`, and a `SkippedItem` for each writer that failed."""
        split_size = int(self.recipe.count * self.recipe.split_fractions[split])
        samples_per_group = min(_MAX_CONSECUTIVE_GROUP_SAMPLES, max(1, split_size // len(self._group_masks)))
        return run_in_lockstep(self._render_with_retries(split, request, samples_per_group) for request in requests)

    def _render_with_retries(self, split: Split, request: SampleRequest, samples_per_group: int) -> RenderStages:
        """Render `request` with random writers until one succeeds.

        The font groups alternate every `samples_per_group` samples. Any font may write a text that the group cannot.
        """
        rng = Rng(self.recipe.seed, request.key)
        text_mask = self._compute_text_mask(request.text)
        group_index = parse_sample_index(request.key) // samples_per_group % len(self._group_masks)
        preferred_mask = (text_mask & self._group_masks[group_index]) or text_mask
        for attempt in range(_MAX_ATTEMPTS):
            font_index = rng.choice(_list_set_bits(preferred_mask if attempt < _MAX_ATTEMPTS_IN_GROUP else text_mask))
            # Writer n has font n modulo the number of fonts.
            writer = self.get_writer(split, rng.choice(range(font_index, self.writer_count, len(self.fonts))))
            try:
                yield from self.render_in_stages(request, writer, rng)
                return
            except RenderError as error:
                font_name = self.fonts[writer.font_index].font.name
                last_error = error
                yield SkippedItem(f"redrawn: {error}", font_name)
        if isinstance(last_error, ImageTooWideError):
            raise last_error.to_user_error(request.text)
        raise InkmillError(f"no font could draw {request.text[:80]!r} ({font_name}: {last_error}); add fonts")

    def get_writer(self, split: str, writer_index: int) -> FontWriter:
        """Return the writer at `writer_index` in `split`. Different splits have different writers."""
        if (split, writer_index) not in self._writers:
            if len(self._writers) > _MAX_CACHED_WRITERS:
                self._writers.clear()
            rng = Rng(self.recipe.seed, split, writer_index, "writer")
            font_index = writer_index % len(self.fonts)
            style = sample_writer_style(self.fonts[font_index].font, self.recipe.pen, rng)
            page_style = self.renderer.sample_style(rng)
            name = f"{split}-{writer_index:04d}"
            self._writers[split, writer_index] = FontWriter(name, font_index, style, page_style)
        return self._writers[split, writer_index]

    def get_face(self, writer: FontWriter) -> Face:
        """Return the open face of `writer`. If `MAX_OPEN_FACES` are open, opening another closes the oldest."""
        key = writer.font_index, writer.style.axes
        if key not in self._faces:
            if len(self._faces) == MAX_OPEN_FACES:
                oldest_key = next(iter(self._faces))
                del self._faces[oldest_key]
            self._faces[key] = Face(self.fonts[writer.font_index], writer.style.axes)
        return self._faces[key]

    def render_in_stages(self, request: SampleRequest, writer: FontWriter, rng: Rng) -> RenderStages:
        """Render `request` as `writer`, with random values from `rng`. Raise `RenderError` if the writer cannot.

        It yields None before each stage, for `run_in_lockstep`, and the sample last.
        """
        key, text = request
        style = writer.style
        height = self.recipe.height
        yield None

        face = self.get_face(writer)
        rendered_text = text
        if " " in text and not text.isascii() and has_arabic(text):
            style = copy.replace(style, has_uneven_gaps=True)
            if TATWEEL not in text and face.font.get_nominal_glyph(ord(TATWEEL)):
                rendered_text = insert_tatweels(text, rng)
        placed_glyphs, cluster_starts = place_glyphs(face, style, rendered_text, rng)
        yield None

        canvas, baseline, indent = compose_canvas(placed_glyphs)
        yield None

        warp_arguments = style.geometry, height, compute_min_width(text, height), writer.page_style.clearance
        if self.recipe.boxes:
            has_tatweels = rendered_text != text
            clusters, grapheme_spans = collect_font_clusters(rendered_text, placed_glyphs, cluster_starts, has_tatweels)
            cluster_map = render_cluster_map(clusters, canvas.shape, -indent, -baseline)
            # A copy of `rng` gives the map the same warp as the canvas.
            cluster_map = warp_canvas(cluster_map, *warp_arguments, copy.deepcopy(rng))
        distance_field = warp_canvas(canvas, *warp_arguments, rng)
        yield None

        image = render_ink(distance_field, style, rng)
        boxes = None
        if self.recipe.boxes:
            boxes = find_boxes(text, grapheme_spans, cluster_map, image < _BOX_INK_THRESHOLD)
        image = self.renderer.apply_style(image, writer.page_style, rng)
        yield Sample(key, text, writer.name, image, self.fonts[writer.font_index].font.name, None, boxes)


def run_in_lockstep(renderings: Iterable[RenderStages]) -> Iterator[Sample | SkippedItem]:
    """Advance batches of `renderings` one stage at a time, and yield their results in order.

    Running a stage for many samples keeps its code and tables in the CPU cache, which saves a third of the time.
    """
    for batch in batched(renderings, _LOCKSTEP_BATCH_SIZE):
        results_by_stage = zip_longest(*batch)
        for sample_results in zip(*results_by_stage, strict=True):
            yield from filter(None, sample_results)


def render_ink(distance_field: Image, style: WriterStyle, rng: Rng, pixel_size: float | None = None) -> Image:
    """Convert a distance field to an image that is 255 on paper and 0 on ink, with a ramp across each stroke's edge.

    Args:
        distance_field: The field of a text, at the size of the image.
        style: Gives the weight, pressure and softness of the strokes.
        rng: Selects a window of the pressure texture.
        pixel_size: The size of an image pixel in field pixels. Edges are no sharper than this, and strokes are
            widened to about this width. By default, it is derived from the height of `distance_field`.
    """
    pixel_size = pixel_size or 64 / len(distance_field)
    slope = 255 / (style.softness * max(pixel_size, 0.6) ** 0.6)  # In grey levels per field pixel.
    weight = style.weight + 0.3 * max(0, pixel_size - 1)
    pressure_gain = slope * style.pressure / 127
    pressure = sample_texture("pressure", distance_field, rng)
    offset = 127.5 + slope * (128 / FIELD_LEVELS_PER_PIXEL - weight) - 128 * pressure_gain
    return cv2.addWeighted(distance_field, -slope / FIELD_LEVELS_PER_PIXEL, pressure, pressure_gain, offset)


def _select_fonts_with_letters(fonts: Sequence[Coverage], charset: Sequence[str]) -> list[Coverage]:
    """Return the `fonts` that have a letter of `charset`. A font with only its digits or marks is of another script."""
    letters = [grapheme for grapheme in charset if is_letter(grapheme)] or charset
    return [coverage for coverage in fonts if any(letter not in coverage.missing_graphemes for letter in letters)]


def _select_most_complete_fonts(fonts: list[Coverage], count: int, seed: int) -> list[Coverage]:
    """Return the `count` fonts that lack the fewest graphemes. `seed` breaks ties."""
    shuffled_fonts = Rng(seed, "fonts").shuffled(fonts)
    return sorted(shuffled_fonts, key=lambda coverage: len(coverage.missing_graphemes))[:count]


def _build_font_mask(fonts: Sequence[Coverage], grapheme: str) -> int:
    """Return the mask of the `fonts` that have `grapheme`. Parsing digits takes linear time, unlike shifting bits."""
    digits = "".join("0" if grapheme in coverage.missing_graphemes else "1" for coverage in reversed(fonts))
    return int(digits or "0", 2)


def _build_group_masks(fonts: Sequence[Coverage]) -> list[int]:
    """Divide `fonts` round-robin into groups whose faces can all stay open, and return the mask of each group."""
    face_count = sum(len(coverage.font.instances) for coverage in fonts)
    group_count = 1
    if face_count > MAX_OPEN_FACES:
        group_count = min(len(fonts), -(-face_count // _FACES_PER_GROUP))
    return [
        sum(1 << font_index for font_index in range(group_index, len(fonts), group_count))
        for group_index in range(group_count)
    ]


@lru_cache(maxsize=1024)
def _list_set_bits(mask: int) -> Sequence[int]:
    """Return the indices of the bits that are set in `mask`, in ascending order."""
    mask_bytes = np.frombuffer(mask.to_bytes(mask.bit_length() // 8 + 1, "little"), np.uint8)
    return array("q", np.flatnonzero(np.unpackbits(mask_bytes, bitorder="little")).tobytes())
