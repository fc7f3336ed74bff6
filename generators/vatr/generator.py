"""The generator that writes with a VATr++ model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING

import cv2

from inkmill.generators.imitation.generator import NeuralGenerator
from inkmill.generators.imitation.styles import Crop
from inkmill.generators.options import DEFAULT_PAGE_VARIATION, DEFAULT_VARIATION
from inkmill.generators.protocol import SampleRequest
from inkmill.generators.recipe import Recipe
from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH, RecogniserMetadata
from inkmill.generators.rendering.warp import Geometry
from inkmill.generators.training.weights import resolve_model_file
from inkmill.shards import Attribution, Image, Rng, Sample, SkippedItem, Split
from inkmill.shards.errors import UsageError
from inkmill.shards.images import resize
from inkmill.shards.storage.files import compute_file_sha256

if TYPE_CHECKING:
    from inkmill.generators.vatr.model import VatrModel

_REQUEST_BATCH_SIZE = 128  # Batches are small, so that a run with an undertrained model fails early.


class VatrGenerator(NeuralGenerator):
    """Writes each letter in a slot of fixed width. The arguments are those of `NeuralGenerator`."""

    model_title = "VATr++"
    model_module = "inkmill.generators.vatr.model"
    max_render_attempts = 3  # The model has few ways to render a letter in one style.
    stored_writer_blend_count = None

    def __init__(self, graphemes: Sequence[str], recipe: Recipe, samples: dict[str, list[Crop]] | None = None) -> None:
        if recipe.variation not in (DEFAULT_VARIATION, DEFAULT_PAGE_VARIATION):
            raise UsageError(f"--variation has no effect with {recipe.model}, which is a vatr model; drop it")
        super().__init__(graphemes, recipe, samples)

    @cached_property
    def model(self) -> VatrModel:
        from inkmill.generators.vatr.model import VatrModel

        return VatrModel.load(self.model_path, self.recipe.device)

    def write_samples(self, split: Split, requests: Sequence[SampleRequest]) -> Iterator[Sample | SkippedItem]:
        for batch in batched(requests, _REQUEST_BATCH_SIZE):
            yield from super().write_samples(split, batch)

    def extract_foreground(self, line: Image) -> Image:
        """Resize and invert `line`. Resizing blurs its edges, so the contrast is also increased."""
        resized = resize(line, self.recipe.height)
        return cv2.addWeighted(resized, -1.35, resized, 0, 314)

    def _prepare_warp(self, line: Image, writer_rng: Rng) -> tuple[Image, Geometry, int]:
        """The model renders a letter identically each time, so the warp adds an elastic distortion."""
        geometry = Geometry(
            stretch=writer_rng.uniform(0.8, 1), distortion_level=1, baseline_rise=writer_rng.uniform(-0.05, 0.05)
        )
        return self.extract_foreground(line), geometry, self.recipe.height

    def _get_gate_attributions(self) -> list[Attribution]:
        """The starter recogniser decides which samples are kept, so its checksum is in the dataset's fingerprint."""
        checksum = compute_file_sha256(resolve_model_file(STARTER_RECOGNISER_PATH))
        attribution = Attribution(kind="model", name="the starter recogniser, as the legibility gate", sha256=checksum)
        return [attribution, *RecogniserMetadata.read(STARTER_RECOGNISER_PATH).credits]
