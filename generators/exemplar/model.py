"""Inference with the exemplar model: exemplars are selected, decoded with the writer's pen, joined and warped."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, repeat
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from inkmill.generators.exemplar.config import EXEMPLAR_LINE_HEIGHT, EXEMPLAR_MIDLINE_ROW
from inkmill.generators.exemplar.filtering import filter_exemplar
from inkmill.generators.exemplar.network import CODE_DIMENSION, LetterAutoencoder
from inkmill.generators.exemplar.patches import (
    SOURCE_LINE_HEIGHT,
    compute_box_features,
    compute_pen_features,
    pad_letter,
    resize_to_patches,
)
from inkmill.generators.exemplar.punctuation import separate_punctuation
from inkmill.generators.exemplar.selection import ExemplarSelector
from inkmill.generators.exemplar.store import (
    CODE_QUANTISATION_SCALE,
    ExemplarSet,
    pack_exemplar_sets,
    quantise_codes,
    unpack_exemplar_sets,
)
from inkmill.generators.glyphs.forms import to_positional_forms
from inkmill.generators.glyphs.letters import Letter
from inkmill.generators.glyphs.lines import estimate_slant
from inkmill.generators.glyphs.styles import extract_line_foreground, extract_writers
from inkmill.generators.glyphs.writer import LetterRun, SpliceWriter, get_top_left, paste_pieces
from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.imitation.styles import Crop, Prompt, Style
from inkmill.generators.options import Device
from inkmill.generators.recognition.aligner import Aligner
from inkmill.generators.recognition.preprocess import resample_image
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.rendering.textures import (
    MAX_IMAGE_WIDTH,
    crop_random_window,
    generate_smooth_noise,
    get_strip_width,
)
from inkmill.generators.training.devices import select_device, to_device, use_single_thread
from inkmill.generators.training.layers import export_arrays, load_arrays
from inkmill.generators.training.weights import to_float16
from inkmill.shards import Array, Attribution, Image, Rng, deduplicate_attributions
from inkmill.shards.images import resize
from inkmill.shards.text import get_visual_graphemes

_BATCH_SIZE = 32  # letters
_MAX_CACHED_LETTERS = 100_000  # A decoded letter takes about 1 kB.
_UNSCALED_RADIUS = 14  # Rows within this distance of the line's middle are never compressed.
_MARGIN_PIXELS = 6  # of paper at each end of a line
_MAX_DISPLACEMENT_PIXELS = 1.3  # of a stroke by the random warp, at a variation of 1
_MIN_PREDICTED_PROBABILITY = 0.75  # A letter whose label the recogniser predicted needs this to become an exemplar.

type _Pen = tuple[float, ...]  # the result of `compute_pen_features`, in a hashable form


class ExemplarModel:
    """A letter autoencoder, a recogniser, and the exemplar sets of the writers and fonts that they were trained on.

    Args:
        network: The autoencoder. It is moved to the device of `recogniser`.
        units: The sorted positional forms that are the classes of the autoencoder's classifier.
        recogniser: Aligns style samples, and checks the legibility of the output.

    Attributes:
        exemplar_sets: All sets, each of which can supply letters that another lacks.
        styles: The sets that can be selected as writers, by name.
    """

    def __init__(self, network: LetterAutoencoder, units: list[str], recogniser: Recogniser) -> None:
        self.device = recogniser.device
        self.network = network.to(self.device)
        self.units = units
        self.aligner = Aligner(recogniser)
        self.attributions: list[Attribution] = []
        # This maps `(id(exemplar), pen)` to `(exemplar, decoded letter)`. The reference keeps the id from being reused.
        self._decoded_cache: dict[tuple[int, _Pen], tuple[Letter, Letter]] = {}
        self.set_exemplar_sets([], [])

    def set_exemplar_sets(self, exemplar_sets: list[ExemplarSet], writer_names: Sequence[str]) -> None:
        """Replace the model's sets by `exemplar_sets`. Those named in `writer_names` can be selected as writers."""
        self.exemplar_sets = exemplar_sets
        self.selector = ExemplarSelector(exemplar_sets)
        sets_by_name = {exemplar_set.name: exemplar_set for exemplar_set in exemplar_sets}
        self.styles = {name: sets_by_name[name] for name in writer_names}

    @use_single_thread()
    def add_font_fallbacks(self, writers: Sequence[SpliceWriter], missing_graphemes: Sequence[str]) -> frozenset[str]:
        """Add the fonts `writers` as fallback sets, and return those of `missing_graphemes` that a font now covers."""
        font_sets = [self.build_exemplar_set(writer, is_font=True) for writer in writers]
        self.set_exemplar_sets([*self.exemplar_sets, *font_sets], list(self.styles))
        self.aligner = Aligner(self.aligner.recogniser.copy_with_classes(missing_graphemes, self.device))
        return self.selector.font_units.intersection(missing_graphemes)

    @classmethod
    def load(cls, path: Path, device_name: Device | None = None) -> Self:
        """Load the model file `path` onto the device `device_name`, or onto the default device."""
        metadata, arrays = GeneratorMetadata.load(path)
        assert metadata.recogniser
        recogniser = Recogniser(metadata.recogniser, select_device(device_name))
        network = LetterAutoencoder(len(metadata.symbols))
        exemplar_sets = unpack_exemplar_sets(arrays, metadata.hands, metadata.symbols)
        load_arrays(_combine_networks(network, recogniser), arrays)
        model = cls(network.eval(), metadata.symbols, recogniser)
        model.set_exemplar_sets(exemplar_sets, metadata.writers)
        model.attributions = metadata.credits
        return model

    def serialize(self, charset: list[str], illegible_graphemes: Sequence[str] = ()) -> bytes:
        """Return the bytes of a model file that was trained for `charset`, but cannot write `illegible_graphemes`."""
        recogniser = self.aligner.recogniser
        metadata = GeneratorMetadata(
            model_type="exemplar",
            charset=charset,
            symbols=self.units,
            illegible=list(illegible_graphemes),
            writers=list(self.styles),
            hands=[exemplar_set.name for exemplar_set in self.exemplar_sets],
            recogniser=recogniser.metadata.model_copy(update={"credits": [], "counts": {}}),
            credits=deduplicate_attributions(self.attributions),
        )
        weights = to_float16(export_arrays(_combine_networks(self.network, recogniser)))
        return metadata.serialize(weights | pack_exemplar_sets(self.exemplar_sets, self.units))

    @use_single_thread()
    def encode_style(self, crops: Sequence[Crop]) -> ExemplarSet:
        """Return the exemplars in one writer's `crops`. The recogniser predicts the labels that are missing.

        If no letter can be extracted, the set is empty and records only the writer's slant and pen.
        """
        recogniser = self.aligner.recogniser
        unlabelled_images = [crop.image for crop in crops if not crop.text]
        predicted_texts = recogniser.read(unlabelled_images)
        lines = []
        for crop in crops:
            label = get_visual_graphemes(crop.text or next(predicted_texts))
            if label and set(label) <= recogniser.class_ids.keys():
                lines.append(("", crop.image, label))
        min_probability = _MIN_PREDICTED_PROBABILITY if unlabelled_images else 0
        writers = extract_writers(self.aligner, lines, SOURCE_LINE_HEIGHT, min_probability)
        if writers and writers[0].unit_indices:
            return self.build_exemplar_set(writers[0])

        inks = [extract_line_foreground(resize(crop.image, SOURCE_LINE_HEIGHT)) for crop in crops]
        inks = [ink for ink in inks if ink.any()]
        slant = estimate_slant(inks) if inks else 0
        return self.build_exemplar_set(SpliceWriter("", slant, [], SOURCE_LINE_HEIGHT), compute_pen_features(inks))

    @torch.no_grad()
    def build_exemplar_set(self, writer: SpliceWriter, pen: Array | None = None, is_font: bool = False) -> ExemplarSet:
        """Encode the usable letters of `writer`.

        Args:
            writer: The source of the letters.
            pen: The writer's pen features. By default they are measured from the letters.
            is_font: Whether the letters come from a font. Otherwise the classifier checks each letter in isolation,
                and one that it misclassifies is penalised or rejected.
        """
        letters = [pad_letter(letter) for line in writer.lines for letter in line if letter.is_usable]
        codes = self.encode(letters)
        if pen is None:
            pen = compute_pen_features([letter.image for letter in letters[:: 1 + len(letters) // 300]])
        if not is_font:
            letters = list(map(filter_exemplar, letters, self._compute_class_losses(letters, codes)))
        exemplar_set = ExemplarSet.from_splice_writer(writer, letters, codes, pen, is_font)
        return exemplar_set.select_exemplars(np.array([letter.is_usable for letter in letters], bool))

    def _compute_class_losses(self, letters: Sequence[Letter], codes: Array) -> list[float]:
        """Return the classifier's cross-entropy for each of `letters`, or 0 if its unit is not a class."""
        class_ids = {unit: class_id for class_id, unit in enumerate(self.units)}
        targets = to_device(np.array([class_ids.get(letter.unit, -1) for letter in letters], int), self.device)
        boxes = to_device(compute_box_features(letters), self.device)
        logits = self.network.classify(to_device(codes, self.device), boxes)
        return functional.cross_entropy(logits, targets, reduction="none", ignore_index=-1).tolist()

    @torch.no_grad()
    def encode(self, letters: Sequence[Letter]) -> Array:
        """Return the unquantised codes of the padded `letters`, with shape (letters, CODE_DIMENSION)."""
        codes = [np.zeros((0, CODE_DIMENSION), np.float32)]
        for batch in batched(letters, _BATCH_SIZE):
            patches = to_device(resize_to_patches(batch), self.device) / 255
            codes.append(self.network.encode(patches).cpu().numpy())
        return np.concatenate(codes)

    @torch.no_grad()
    def decode(self, letters: Sequence[Letter], pens: Sequence[ArrayLike]) -> Iterator[Letter]:
        """Yield each of `letters` with an image that is decoded from its code and the corresponding item of `pens`."""
        for batch in batched(zip(letters, pens, strict=True), _BATCH_SIZE):
            # Rounding depends on the batch size, so a short batch is padded to keep the output reproducible.
            padding = batch[:1] * (_BATCH_SIZE - len(batch))
            batch_letters, batch_pens = zip(*batch, *padding, strict=True)
            codes = np.array([letter.code for letter in batch_letters], np.float32) / CODE_QUANTISATION_SCALE
            inputs = codes, compute_box_features(batch_letters), np.array(batch_pens, np.float32)
            logits = self.network.decode(*(to_device(array, self.device) for array in inputs))
            # The range is stretched beyond 0 to 255, so that the paper is exactly 0.
            patches = (280 * logits[: len(batch)].sigmoid() - 14).clamp(0, 255).byte().cpu().numpy()
            for letter, patch in zip(batch_letters, patches, strict=False):
                yield letter._replace(image=resize(patch, *letter.image.shape))

    def reconstruct_letters(self, letters: Sequence[Letter]) -> list[Letter]:
        """Return the padded `letters` after encoding, quantising and decoding."""
        codes = quantise_codes(self.encode(letters))
        encoded_letters = [letter._replace(code=code) for letter, code in zip(letters, codes, strict=True)]
        pen = compute_pen_features([letter.image for letter in letters])
        return list(self.decode(encoded_letters, [pen] * len(letters)))

    @use_single_thread()
    def render_lines(self, prompts: Sequence[Prompt]) -> list[Image]:
        """Return an image of black ink on white for each of `prompts`, `EXEMPLAR_LINE_HEIGHT` pixels high."""
        line_runs = [self.selector.select_runs(prompt) for prompt in prompts]
        pens = [_blend_pens(prompt.style) for prompt in prompts]
        self._update_decoded_cache(line_runs, pens)
        images = []
        for prompt, pen, runs in zip(prompts, pens, line_runs, strict=True):
            decoded_runs = [[self._decoded_cache[id(letter), pen][1] for letter in run] for run in runs]
            images.append(_compose_line(prompt, decoded_runs))
        return images

    def _update_decoded_cache(self, line_runs: Sequence[Sequence[LetterRun]], pens: Sequence[_Pen]) -> None:
        """Decode the exemplars of `line_runs` that are not yet cached for their line's item of `pens`."""
        if len(self._decoded_cache) > _MAX_CACHED_LETTERS:
            self._decoded_cache.clear()
        uncached = {
            (id(letter), pen): letter
            for pen, runs in zip(pens, line_runs, strict=True)
            for run in runs
            for letter in run
            if (id(letter), pen) not in self._decoded_cache
        }
        decoded_letters = self.decode(list(uncached.values()), [pen for _, pen in uncached])
        for (key, exemplar), decoded_letter in zip(uncached.items(), decoded_letters, strict=True):
            self._decoded_cache[key] = exemplar, decoded_letter

    def compute_margins(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Array]:
        """Return, for each grapheme of `prompts`, the nats by which the recogniser prefers another reading of `images`.

        Spaces and letters that fell back to a font are correct by construction, so their margin is 0.
        """
        labels = [prompt.graphemes for prompt in prompts]
        alignments = self.aligner.align_lines(self.aligner.prepare_lines(images), labels)
        margins = []
        for prompt, alignment in zip(prompts, alignments, strict=True):
            attempts = zip(to_positional_forms(prompt.graphemes), prompt.retry_counts or repeat(0), strict=False)
            is_exact = [unit == " " or self.selector.is_font_fallback(unit, count) for unit, count in attempts]
            margins.append(np.where(is_exact, 0, alignment.margins))
        return margins


def _combine_networks(autoencoder: LetterAutoencoder, recogniser: Recogniser) -> torch.nn.ModuleDict:
    """Return both networks as one module, whose keys are the prefixes of the tensor names in a model file."""
    return torch.nn.ModuleDict({"letters": autoencoder, "recogniser": recogniser.network})


def _blend_pens(style: Style) -> _Pen:
    first, second, blend_weight = style
    return tuple((first.pen + blend_weight * (second.pen - first.pen)).tolist())


def _compose_line(prompt: Prompt, runs: Sequence[LetterRun]) -> Image:
    """Join the decoded `runs`, and apply the slant and the random warp of `prompt`."""
    if not any(runs):
        return np.full((EXEMPLAR_LINE_HEIGHT, _MARGIN_PIXELS), 255, np.uint8)
    first, second, blend_weight = prompt.style
    rng = Rng(prompt.seed if prompt.variation else 0, "line")
    units = [letter.unit for run in runs for letter in run]
    patches = separate_punctuation(first.splice_writer.join_runs(runs, rng), units)
    canvas = paste_pieces(patches)
    _, top = get_top_left(patches)

    rows = _compute_source_rows(top, top + len(canvas))
    slant = first.slant + blend_weight * (second.slant - first.slant)
    padding = int(abs(slant) * EXEMPLAR_LINE_HEIGHT) + _MARGIN_PIXELS
    padded_width = canvas.shape[1] + 2 * padding
    width = min(padded_width, MAX_IMAGE_WIDTH)
    columns = padded_width / width * np.arange(width, dtype=np.float32) - padding + slant * rows

    x_field, y_field = _generate_displacement_fields(get_strip_width(EXEMPLAR_LINE_HEIGHT, width))
    amplitude = _MAX_DISPLACEMENT_PIXELS * prompt.variation
    dx = amplitude * crop_random_window(x_field, width, rng)
    dy = amplitude * crop_random_window(y_field, width, rng)
    ink = resample_image(canvas, columns + dx, rows - top + dy, cubic=True)
    left, _, ink_width, _ = cv2.boundingRect((ink > 40).view(np.uint8))
    return ~ink[:, max(0, left - _MARGIN_PIXELS) : left + ink_width + _MARGIN_PIXELS]


def _compute_source_rows(top: int, bottom: int) -> Array:
    """Return the source row of each output row, with shape (EXEMPLAR_LINE_HEIGHT, 1), for ink from `top` to `bottom`.

    Source rows are relative to the line's middle. Long ascenders and descenders are compressed, not clipped.
    """
    output_knots = [
        0,
        EXEMPLAR_MIDLINE_ROW - _UNSCALED_RADIUS,
        EXEMPLAR_MIDLINE_ROW + _UNSCALED_RADIUS,
        EXEMPLAR_LINE_HEIGHT,
    ]
    source_knots = [
        min(-EXEMPLAR_MIDLINE_ROW, top),
        -_UNSCALED_RADIUS,
        _UNSCALED_RADIUS,
        max(EXEMPLAR_LINE_HEIGHT - EXEMPLAR_MIDLINE_ROW, bottom),
    ]
    return np.asarray(np.interp(np.arange(EXEMPLAR_LINE_HEIGHT), output_knots, source_knots)[:, None], np.float32)


@cache
def _generate_displacement_fields(width: int) -> tuple[Array, Array]:
    """Return smooth noise of `width` columns for the horizontal and the vertical displacement. The names are seeds."""
    x_field = generate_smooth_noise("bend across", EXEMPLAR_LINE_HEIGHT, width, 0.2, 0.22)
    y_field = generate_smooth_noise("bend down", EXEMPLAR_LINE_HEIGHT, width, 0.2, 0.22)
    return x_field, y_field
