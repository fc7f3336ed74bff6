"""The generator that writes with an exemplar model."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from inkmill.generators.exemplar.phrases import render_by_phrase
from inkmill.generators.glyphs.forms import JOINERS, to_positional_forms
from inkmill.generators.imitation.generator import BlendedWriter, NeuralGenerator, find_ink_box
from inkmill.generators.imitation.styles import GatedImage, Prompt, Style
from inkmill.generators.rendering.warp import Geometry
from inkmill.shards import Image, Rng
from inkmill.shards.images import resize
from inkmill.shards.text import get_script, get_visual_graphemes

if TYPE_CHECKING:
    from inkmill.generators.exemplar.model import ExemplarModel

_NEIGHBOUR_COUNT = 60  # A writer of --styles is blended with one of this many most similar exemplar sets.


class ExemplarGenerator(NeuralGenerator):
    """Writes with each writer's own letters, and takes those that a writer lacks from similar writers."""

    model_title = "Exemplars"
    model_module = "inkmill.generators.exemplar.model"
    uses_large_style_sample = True

    @cached_property
    def model(self) -> ExemplarModel:
        from inkmill.generators.exemplar.model import ExemplarModel

        return ExemplarModel.load(self.model_path, self.recipe.device)

    @cached_property
    def _writable_forms(self) -> set[str]:
        """The positional forms that have exemplars."""
        return {" ", *self.metadata.symbols}

    def can_write(self, text: str) -> bool:
        """Return whether the model has every grapheme of `text`, in the positional form that it takes there."""
        return super().can_write(text) and self._writable_forms.issuperset(
            to_positional_forms(get_visual_graphemes(text))
        )

    def add_font_fallbacks(self, missing_graphemes: Sequence[str]) -> None:
        """Take from the packaged fonts those `missing_graphemes` that are signs, or letters of the model's scripts."""
        scripts = {"", *map(get_script, self._writable_graphemes)}
        candidates = [grapheme for grapheme in missing_graphemes if get_script(grapheme) in scripts]
        if not candidates:
            return
        from inkmill.generators.exemplar.fonts import FontExemplarSource

        writers = [source.build_splice_writer() for source in FontExemplarSource.create_fallback_sources(candidates)]
        added_graphemes = self.model.add_font_fallbacks(writers, candidates)
        self._writable_graphemes |= added_graphemes
        self._writable_forms.update(added_graphemes)

    def extract_foreground(self, line: Image) -> Image:
        return ~resize(line, self.recipe.height)

    def _prepare_warp(self, line: Image, writer_rng: Rng) -> tuple[Image, Geometry, int]:
        """Keep the resolution of `line`, so that it is resampled only once. The warp may enlarge it."""
        geometry = Geometry(
            stretch=writer_rng.uniform(0.85, 1.15),
            distortion_level=0,
            baseline_rise=writer_rng.uniform(-0.05, 0.05),
            max_scale=writer_rng.uniform(1.1, 1.5),
        )
        _, top, _, ink_height = find_ink_box(~line)
        return ~line[max(0, top - 2) : top + ink_height + 2], geometry, len(line)

    def _find_writable_graphemes(self) -> frozenset[str]:
        return super()._find_writable_graphemes() & {form.strip(JOINERS) for form in self._writable_forms}

    def _sample_blend(self, name: str, writer_names: Sequence[str], rng: Rng) -> BlendedWriter:
        writer = super()._sample_blend(name, writer_names, rng)
        if not self._style_samples:
            return writer
        # Blends among a few given writers vary little, so each is blended with one of the model's exemplar sets.
        return writer._replace(blend_weight=rng.uniform(0.3, 1), neighbour_rank=rng.randrange(_NEIGHBOUR_COUNT))

    def _get_blended_style(self, writer: BlendedWriter) -> Style:
        if writer.neighbour_rank is not None:
            style = self._get_style(writer.first)
            if neighbours := self.model.selector.find_nearest_sets([style], _NEIGHBOUR_COUNT):
                return Style(style, neighbours[writer.neighbour_rank % len(neighbours)], writer.blend_weight)
        return super()._get_blended_style(writer)

    def _render_prompts(self, prompts: Sequence[Prompt]) -> Sequence[GatedImage]:
        return render_by_phrase(super()._render_prompts, prompts)
