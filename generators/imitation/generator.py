"""The base class of the neural generators. torch is imported only in the processes that render."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import cv2

from inkmill.generators.imitation.metadata import GeneratorMetadata, locate_model
from inkmill.generators.imitation.styles import (
    Crop,
    GatedImage,
    LineRenderer,
    Prompt,
    Style,
    get_style_attributions,
    read_styles,
)
from inkmill.generators.options import DEFAULT_WRITER_COUNT
from inkmill.generators.protocol import SampleRequest
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.page import PageRenderer
from inkmill.generators.rendering.warp import Geometry, ImageTooWideError, compute_min_width, warp_canvas
from inkmill.shards import Attribution, Image, InkmillError, Rng, Sample, SkippedItem, Split
from inkmill.shards.building.screening import ILLEGIBLE_REASON
from inkmill.shards.images import resize
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.text import add_mirrored_forms, format_graphemes, get_visual_graphemes

_SHARED_MODULES = "inkmill.generators.model_types", "inkmill.generators.imitation.gate"
_ADVANCE_REPEAT_COUNT = 4  # A grapheme's advance is averaged over this many instances.
_CALIBRATION_LENGTH = 300  # The estimated advances are scaled to fit this many graphemes of the text.
_MAX_WRITER_ATTEMPTS = 8  # A sample is skipped once this many writers have rendered it illegibly.
_MIN_FAILURES_TO_ABORT = 50  # If the first writers of this many samples all fail, no other writers are tried.
_INK_THRESHOLD = 40  # A foreground pixel above this value counts as ink when an image is cropped.


class GeneratorModel(LineRenderer, Protocol):
    """What a `NeuralGenerator` needs of its model."""

    @property
    def styles(self) -> Mapping[str, Any]:
        """The encoded styles in the model's file, by writer name."""

    def encode_style(self, crops: Sequence[Crop]) -> Any:
        """Return the encoded style of the writer of `crops`."""


class BlendedWriter(NamedTuple):
    """One writer, or a blend of two.

    Attributes:
        name: The name that its samples record.
        first: The name of the first writer.
        second: The name of the second writer.
        blend_weight: The weight of the second writer, from 0 to 1.
        neighbour_rank: If set, `second` is replaced by the model's exemplar set of this rank in similarity to `first`.
    """

    name: str
    first: str
    second: str
    blend_weight: float = 0
    neighbour_rank: int | None = None

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Return the writer `name`, unblended."""
        return cls(name, name, name)


class LineRequest(NamedTuple):
    """A request for `writer` to write `text`, with the random choices of `seed`."""

    writer: BlendedWriter
    text: str
    seed: int


class NeuralGenerator(ABC):
    """A `Generator` that imitates writers with a trained model. Open one with `open_neural_generator`.

    Attributes:
        model_title: The name of the model type in attributions.
        model_module: The module that defines the model. It is part of a dataset's code fingerprint.
        max_render_attempts: How often the legibility gate lets one writer render a line.
        uses_large_style_sample: Whether the model benefits from more than `STYLE_IMAGE_COUNT` crops of a writer.
        stored_writer_blend_count: The default number of writers when the styles are the model's own. With None,
            they are not blended.
    """

    model_title: ClassVar[str]
    model_module: ClassVar[str]
    max_render_attempts: ClassVar[int] = 30
    uses_large_style_sample: ClassVar[bool] = False
    stored_writer_blend_count: ClassVar[int | None] = DEFAULT_WRITER_COUNT

    def __init__(self, graphemes: Sequence[str], recipe: Recipe, samples: dict[str, list[Crop]] | None = None) -> None:
        """Read the model's header and the style samples. The weights are loaded when they are first used.

        Args:
            graphemes: The graphemes that the text may contain.
            recipe: Names the model, and sets the look of the samples.
            samples: The crops of the writers to imitate, by name, unless `recipe.styles` is set. With neither, the
                writers are those in the model's file.
        """
        self.recipe = recipe
        self.model_path = locate_model(recipe.model)
        self.metadata = GeneratorMetadata.read(self.model_path)
        self.renderer = PageRenderer(recipe.look, recipe.colour, recipe.backgrounds)
        self.modules = [type(self).__module__, self.model_module, *_SHARED_MODULES]
        self.skipped_items: list[SkippedItem] = []
        self._writable_graphemes = self._find_writable_graphemes()
        self.missing_graphemes = set(graphemes) - self._writable_graphemes
        self.missing_hint: str | None = _format_missing_hint(recipe)

        model_attribution = Attribution(
            kind="model",
            name=f"{self.model_title}, trained on {self.metadata.format_training_sources()}",
            sha256=compute_file_sha256(self.model_path),
        )
        self.attributions = [model_attribution, *self.metadata.credits, *self.renderer.attributions]
        if recipe.gate:
            self.attributions += self._get_gate_attributions()

        self._style_samples = samples or {}
        if recipe.styles:
            max_writers = (recipe.writers or DEFAULT_WRITER_COUNT) * len(recipe.split_fractions)
            self._style_samples = read_styles(
                recipe.styles, max_writers, recipe.seed, use_large_sample=self.uses_large_style_sample
            )
            self.attributions += get_style_attributions(recipe.styles, self._style_samples)
        self.writer_names = list(self._style_samples) or self.metadata.writers
        if not self.writer_names:
            raise InkmillError(f"the model {recipe.model} stores no writer styles; give --styles")
        self._writer_names_by_split = _split_writers(self.writer_names, recipe)
        self._writer_count = recipe.writers or (None if self._style_samples else self.stored_writer_blend_count)
        self._encoded_styles: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the model and the encoded styles, which each process computes for itself."""
        return {name: value for name, value in vars(self).items() if name != "model"} | {"_encoded_styles": {}}

    @cached_property
    @abstractmethod
    def model(self) -> GeneratorModel:
        """The model at `self.model_path`, loaded on `self.recipe.device`."""

    @abstractmethod
    def extract_foreground(self, line: Image) -> Image:
        """Return the model's output `line` at the recipe's height, with 0 for paper and 255 for ink."""

    @abstractmethod
    def _prepare_warp(self, line: Image, writer_rng: Rng) -> tuple[Image, Geometry, int]:
        """Return the foreground of `line`, the writer's geometry, and the foreground's nominal height in pixels."""

    def can_write(self, text: str) -> bool:
        """Return whether the model can write every grapheme of `text`."""
        return self._writable_graphemes.issuperset(get_visual_graphemes(text))

    def add_font_fallbacks(self, missing_graphemes: Sequence[str]) -> None:
        """Take `missing_graphemes` from the packaged fonts, if the model type supports that. By default it does not."""
        return

    def sample_writer(self, split: Split, rng: Rng) -> BlendedWriter:
        """Draw from `rng` one of the writers of `split` or, if the recipe needs more writers, a blend of two."""
        names = self._writer_names_by_split[split]
        index = rng.randrange(self._writer_count or len(names))
        if index < len(names):
            return BlendedWriter.from_name(names[index])
        prefix = "blend" if split == "train" else f"{split}-blend"
        return self._sample_blend(f"{prefix}-{index:04d}", names, Rng(self.recipe.seed, index, "blend"))

    def write_samples(self, split: Split, requests: Sequence[SampleRequest]) -> Iterator[Sample | SkippedItem]:
        """Yield a sample of `split` for each of `requests`, and a `SkippedItem` for each rejected attempt.

        A text that stays illegible is passed to another writer, and is skipped after `_MAX_WRITER_ATTEMPTS` writers.
        """
        rngs = [Rng(self.recipe.seed, request.key) for request in requests]
        rejected_graphemes: list[list[str]] = [[] for _ in requests]
        accepted: dict[int, tuple[str, Image]] = {}  # The writer's name and the line, by request index.
        for _ in range(_MAX_WRITER_ATTEMPTS):
            pending = [index for index in range(len(requests)) if index not in accepted]
            line_requests = [self._assign_writer(split, requests[index].text, rngs[index]) for index in pending]
            results = self._render_requests(line_requests)
            for index, line_request, (line, graphemes) in zip(pending, line_requests, results, strict=True):
                rejected_graphemes[index] += graphemes
                if line is not None:
                    accepted[index] = line_request.writer.name, line
            if len(accepted) == len(requests) or (not accepted and len(requests) >= _MIN_FAILURES_TO_ABORT):
                break
        for index, (key, text) in enumerate(requests):
            for grapheme in rejected_graphemes[index]:
                yield SkippedItem("redrawn: an illegible letter", grapheme)
            if index in accepted:
                writer_name, line = accepted[index]
                image = self._apply_look(line, text, writer_name, rngs[index])
                yield Sample(key, text, writer_name, image, self.metadata.model_type)
            else:
                yield SkippedItem(ILLEGIBLE_REASON, text)

    def render_lines(self, requests: Sequence[LineRequest]) -> list[tuple[Image, list[str]]]:
        """Return the model's output for each of `requests`, with the graphemes that caused it to be redrawn.

        Raises:
            InkmillError: A line stayed illegible.
        """
        results = []
        for request, (line, rejected_graphemes) in zip(requests, self._render_requests(requests), strict=True):
            if line is None:
                raise InkmillError(
                    f"the model cannot write {format_graphemes(rejected_graphemes[-1:])} legibly"
                    f" in {request.text[:80]!r}; train it for more steps, choose another --writer,"
                    " or disable the legibility gate with --no-gate"
                )
            results.append((line, rejected_graphemes))
        return results

    def estimate_advances(self, writer: BlendedWriter, text: Sequence[str]) -> dict[str, float]:
        """Estimate the width in pixels, at the recipe's height, of each grapheme of `text` as `writer` writes it.

        Each grapheme is rendered alternating with the most common letter. Such sequences are not natural text, so the
        estimates are then scaled to match the width of the start of `text`.
        """
        style = self._get_blended_style(writer)
        calibration_text = text[:_CALIBRATION_LENGTH]
        graphemes = sorted((grapheme for grapheme, _ in Counter(text).most_common()), key=lambda item: item == " ")
        reference = graphemes[0]
        prompts = [Prompt(style, calibration_text, 0, self.recipe.variation)]
        for grapheme in graphemes:
            prompts.append(Prompt(style, [reference, grapheme] * _ADVANCE_REPEAT_COUNT + [reference], 0, 0))
        lines = self.model.render_lines(prompts)
        calibration_width, *widths = (self.extract_foreground(line).shape[1] for line in lines)
        reference_advance = widths[0] / (2 * _ADVANCE_REPEAT_COUNT + 1)
        advances = {
            grapheme: max(1, reference_advance + (width - widths[0]) / _ADVANCE_REPEAT_COUNT)
            for grapheme, width in zip(graphemes, widths, strict=True)
        }
        scale = calibration_width / sum(advances[grapheme] for grapheme in calibration_text)
        return {grapheme: scale * advance for grapheme, advance in advances.items()}

    def _find_writable_graphemes(self) -> frozenset[str]:
        graphemes = frozenset([" ", *add_mirrored_forms(self.metadata.charset)])
        return graphemes.difference(self.metadata.illegible) if self.recipe.gate else graphemes

    def _get_gate_attributions(self) -> list[Attribution]:
        """Return the attributions of the legibility gate's recogniser, if it is not part of the model's file."""
        return []

    def _sample_blend(self, name: str, writer_names: Sequence[str], rng: Rng) -> BlendedWriter:
        return BlendedWriter(name, rng.choice(writer_names), rng.choice(writer_names), rng.uniform(0, 0.5))

    def _assign_writer(self, split: Split, text: str, rng: Rng) -> LineRequest:
        return LineRequest(self.sample_writer(split, rng), text, rng.randrange(1 << 32))

    def _render_requests(self, requests: Sequence[LineRequest]) -> Sequence[GatedImage]:
        prompts = [
            Prompt(self._get_blended_style(writer), get_visual_graphemes(text), seed, self.recipe.variation)
            for writer, text, seed in requests
        ]
        return self._render_prompts(prompts)

    def _render_prompts(self, prompts: Sequence[Prompt]) -> Sequence[GatedImage]:
        from inkmill.generators.imitation.gate import render_legible_lines

        if self.recipe.gate:
            return render_legible_lines(self.model, prompts, self.max_render_attempts)
        return [(line, []) for line in self.model.render_lines(prompts)]

    def _get_blended_style(self, writer: BlendedWriter) -> Style:
        return Style(self._get_style(writer.first), self._get_style(writer.second), writer.blend_weight)

    def _get_style(self, writer_name: str) -> Any:
        if not self._style_samples:
            return self.model.styles[writer_name]
        if writer_name not in self._encoded_styles:
            self._encoded_styles[writer_name] = self.model.encode_style(self._style_samples[writer_name])
        return self._encoded_styles[writer_name]

    def _apply_look(self, line: Image, text: str, writer_name: str, rng: Rng) -> Image:
        """Return the model's output `line`, warped by the writer's geometry and composited on the writer's paper."""
        height = self.recipe.height
        min_width = compute_min_width(text, height)
        writer_rng = Rng(self.recipe.seed, writer_name)
        page_style = self.renderer.sample_style(writer_rng)
        if self.renderer.is_plain:
            line = resize(line, height, max(min_width, round(line.shape[1] * height / len(line))))
            return self.renderer.apply_style(line, page_style, rng)
        foreground, geometry, nominal_height = self._prepare_warp(line, writer_rng)
        try:
            foreground = warp_canvas(foreground, geometry, height, min_width, page_style.clearance, rng, nominal_height)
        except ImageTooWideError as error:
            raise error.to_user_error(text) from None
        left, _, width, _ = find_ink_box(foreground)
        if width >= min_width:  # Real crops end where their ink ends.
            margin = height // 16
            foreground = foreground[:, max(0, left - margin) : left + width + margin]
        return self.renderer.apply_style(~foreground, page_style, rng)


def find_ink_box(foreground: Image) -> Sequence[int]:
    """Return the (left, top, width, height) of the ink in `foreground`, in which 0 is paper."""
    return cv2.boundingRect(cv2.threshold(foreground, _INK_THRESHOLD, 255, cv2.THRESH_BINARY)[1])


def _format_missing_hint(recipe: Recipe) -> str:
    """`--charset` alone selects pseudo-words, so the hint adds `--language` if `recipe` names no text."""
    model = recipe.model or "starter"
    language_option = "" if recipe.text or recipe.language else " --language en"
    return (
        f"the model `{model}` never learned them well enough. Name another with --model, train it on them,"
        f" or exclude the words that contain them with `--charset {model}{language_option}`"
    )


def _split_writers(writer_names: list[str], recipe: Recipe) -> dict[Split, list[str]]:
    """Partition `writer_names` among the splits of `recipe`. Each split gets one, and its fraction of the rest."""
    fractions = recipe.split_fractions
    if len(writer_names) < len(fractions):
        raise InkmillError(
            f"each of the {len(fractions)} splits needs a writer of its own, but there are only {len(writer_names)};"
            " give --styles with more writers, or drop --validation and --test"
        )
    spare_count = len(writer_names) - len(fractions)
    unassigned = Rng(recipe.seed, "hands").shuffled(writer_names)
    names_by_split: dict[Split, list[str]] = {}
    for split, fraction in fractions.items():
        if split != "train":
            names_by_split[split] = [unassigned.pop() for _ in range(1 + int(spare_count * fraction))]
    names_by_split["train"] = sorted(unassigned, key=writer_names.index)
    return names_by_split
