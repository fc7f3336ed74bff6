"""The splice generator's implementation of the `Generator` protocol."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from inkmill.generators.glyphs.forms import JOINERS, get_text_forms
from inkmill.generators.glyphs.writer import SpliceWriter, paste_pieces
from inkmill.generators.protocol import SampleRequest
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import locate_recogniser
from inkmill.generators.rendering.boxes import find_boxes, render_cluster_map
from inkmill.generators.rendering.page import PageRenderer
from inkmill.generators.rendering.warp import Geometry, ImageTooWideError, compute_min_width, warp_canvas
from inkmill.generators.training.weights import resolve_model_file
from inkmill.shards import Attribution, InkmillError, Rng, Sample, SkippedItem, Split
from inkmill.shards.dataset import Dataset
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.text import add_mirrored_forms

_PAGE_STYLES_PER_WRITER = 200  # A page style is a combination of paper and ink.
_BOX_INK_THRESHOLD = 55


class SpliceGenerator:
    """Writes each text with the letters of one writer of the dataset `recipe.styles`.

    Args:
        charset: The graphemes that the texts may contain.
        recipe: The settings. `recipe.model` is the recogniser that aligns the real lines, by default the starter.

    Raises:
        InkmillError: No line of `recipe.styles` can be aligned with its label.
    """

    missing_hint: str | None = None  # A small dataset always lacks some graphemes, so they are not an error.

    def __init__(self, charset: Sequence[str], recipe: Recipe) -> None:
        # This import loads torch, which a worker that unpickles the generator does not need.
        from inkmill.generators.glyphs.styles import read_writers

        assert recipe.styles
        dataset = Dataset(recipe.styles, "train")
        recogniser_path = locate_recogniser(recipe.model or Path("starter"))
        self.recipe = recipe
        self.modules = [__name__, "inkmill.generators.glyphs.styles"]
        self.renderer = PageRenderer(recipe.look, recipe.colour, recipe.backgrounds)
        self._writers = read_writers(dataset, recogniser_path, recipe.height, recipe.seed)
        if not any(writer.unit_indices for writer in self._writers):
            raise InkmillError(
                f"No line of --styles {recipe.styles} could be aligned with its label. "
                "Check the images and the labels with `inkmill report`."
            )
        self._writer_masks = _build_writer_masks(self._writers)
        self.missing_graphemes = self._find_missing_graphemes(charset)
        self.skipped_items: list[SkippedItem] = []
        recogniser_sha256 = compute_file_sha256(resolve_model_file(recogniser_path))
        self.attributions = [
            Attribution(kind="images", name=f"spliced letters: {recipe.styles.name}", sha256=dataset.checksum),
            Attribution(kind="model", name="the recogniser that aligned them", sha256=recogniser_sha256),
            *dataset.manifest.credits,
            *self.renderer.attributions,
        ]

    def can_write(self, text: str) -> bool:
        """Return whether a single writer has every positional form of `text`."""
        return bool(self._compute_writer_mask(get_text_forms(text)))

    def write_samples(self, split: Split, requests: Sequence[SampleRequest]) -> Iterator[Sample | SkippedItem]:
        """Yield a sample for each of `requests`. `split` is unused, since this generator holds out no writers."""
        for key, text in requests:
            yield self._render_sample(key, text)

    def _render_sample(self, key: str, text: str) -> Sample:
        height = self.recipe.height
        rng = Rng(self.recipe.seed, key)
        units = get_text_forms(text)
        writer_mask = self._compute_writer_mask(units)
        writer = rng.choice([writer for index, writer in enumerate(self._writers) if writer_mask >> index & 1])
        page_rng = Rng(self.recipe.seed, writer.name, rng.randrange(_PAGE_STYLES_PER_WRITER))
        page_style = self.renderer.sample_style(page_rng)
        geometry = Geometry(writer.slant, rng.uniform(0.95, 1.1), max_scale=1.2, baseline_rise=rng.uniform(-0.03, 0.03))
        patches = writer.splice_text(units, rng)
        canvas = paste_pieces(patches)

        warp_arguments = geometry, height, compute_min_width(text, height), page_style.clearance
        box_rng = copy.deepcopy(rng) if self.recipe.boxes else None  # It repeats the ink's warp for the cluster map.
        try:
            ink = warp_canvas(canvas, *warp_arguments, rng, height)
        except ImageTooWideError as error:
            raise error.to_user_error(text) from None

        boxes = None
        if box_rng is not None:
            remaining_patches = iter(patches)
            clusters = [[] if unit == " " else [next(remaining_patches)] for unit in units]
            cluster_map = render_cluster_map(clusters, canvas.shape, 0, 0)
            cluster_map = warp_canvas(cluster_map, *warp_arguments, box_rng, height)
            spans = [range(index, index + 1) for index in range(len(units))]
            boxes = find_boxes(text, spans, cluster_map, ink > _BOX_INK_THRESHOLD)
        image = self.renderer.apply_style(~ink, page_style, rng)
        return Sample(key, text, writer.name, image, "splice", None, boxes)

    def _compute_writer_mask(self, units: Sequence[str]) -> int:
        """Return a bit mask of the writers that have all of `units`."""
        return reduce(and_, (self._writer_masks.get(unit, 0) for unit in set(units)))

    def _find_missing_graphemes(self, charset: Sequence[str]) -> set[str]:
        """Return the graphemes of `charset` that no writer can write, either alone or after another grapheme."""
        available_graphemes = add_mirrored_forms({unit.strip(JOINERS) for unit in self._writer_masks})
        prefixes = ["", *available_graphemes.intersection(charset)]
        return {
            grapheme
            for grapheme in charset
            if grapheme not in available_graphemes or not any(self.can_write(prefix + grapheme) for prefix in prefixes)
        }


def _build_writer_masks(writers: Sequence[SpliceWriter]) -> dict[str, int]:
    """Return a bit mask for each unit, in which bit `i` is set if `writers[i]` has that unit."""
    masks = defaultdict(int, {" ": (1 << len(writers)) - 1})
    for index, writer in enumerate(writers):
        for unit in writer.unit_indices:
            if isinstance(unit, str):  # The other keys are pairs of units.
                masks[unit] |= 1 << index
    return dict(masks)
