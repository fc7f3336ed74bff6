"""The generator that writes with a stored flow model."""

from functools import cached_property
from typing import TYPE_CHECKING

from inkmill.generators.imitation.generator import NeuralGenerator
from inkmill.generators.recognition.normalise import restore_proportions
from inkmill.generators.rendering.warp import Geometry
from inkmill.shards import Image, Rng

if TYPE_CHECKING:
    from inkmill.generators.legacy.flow.model import FlowModel


class FlowGenerator(NeuralGenerator):
    """Writes lines in which each letter has its own width. The model's recogniser serves as the legibility gate."""

    model_title = "A flow model"
    model_module = "inkmill.generators.legacy.flow.model"

    @cached_property
    def model(self) -> FlowModel:
        from inkmill.generators.legacy.flow.model import FlowModel

        return FlowModel.load(self.model_path, self.recipe.device)

    def extract_foreground(self, line: Image) -> Image:
        return restore_proportions(line, self.recipe.height, 0)

    def _prepare_warp(self, line: Image, writer_rng: Rng) -> tuple[Image, Geometry, int]:
        geometry = Geometry(
            stretch=writer_rng.uniform(0.85, 1.15), distortion_level=0, baseline_rise=writer_rng.uniform(-0.05, 0.05)
        )
        stroke_weight = writer_rng.uniform(-1, 1)
        return restore_proportions(line, self.recipe.height, stroke_weight), geometry, self.recipe.height
