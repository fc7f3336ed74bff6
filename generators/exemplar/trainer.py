"""Training the exemplar model, in two phases. At the end each writer's letters are encoded, and the best are stored.

1. The recogniser is trained on the real lines and on lines rendered in fonts.
2. It aligns the real lines, which are cut into letters. The autoencoder is trained on those and on the fonts' letters.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.exemplar.fonts import FontExemplarSource
from inkmill.generators.exemplar.model import ExemplarModel
from inkmill.generators.exemplar.network import PATCH_SHAPE, LetterAutoencoder
from inkmill.generators.exemplar.patches import (
    SOURCE_LINE_HEIGHT,
    compute_box_features,
    compute_pen_features,
    pad_letter,
    resize_to_patches,
)
from inkmill.generators.exemplar.store import ExemplarSet
from inkmill.generators.glyphs.forms import JOINERS, to_positional_forms
from inkmill.generators.glyphs.letters import Letter
from inkmill.generators.glyphs.styles import extract_writers, select_lines
from inkmill.generators.glyphs.writer import SpliceWriter
from inkmill.generators.imitation.metadata import GeneratorMetadata, locate_model
from inkmill.generators.imitation.phases import Phase, PhasedTrainer
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.options import Device
from inkmill.generators.recognition.aligner import sort_by_aspect_ratio
from inkmill.generators.recognition.config import STARTER_RECOGNISER_PATH
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.training.devices import autocast_bfloat16, select_device
from inkmill.generators.training.layers import load_resized_weights
from inkmill.generators.training.loop import Losses
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor, step_optimiser
from inkmill.generators.training.weights import MODEL_FILE
from inkmill.shards import InkmillError, Rng
from inkmill.shards.images import build_contact_sheet, encode
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.storage.output import OutputDirectory
from inkmill.shards.text import add_mirrored_forms, get_visual_graphemes

_MAX_REAL_LINES = 20_000
_MAX_REAL_EXEMPLARS = 72_000  # A model stores about this many real letters at most, which take 11 MB.
_MIN_WRITER_EXEMPLARS = 60  # A set with fewer exemplars is only a fallback, unless no set has this many.
_CHECKED_LETTER_COUNT = 256  # The autoencoder's reconstructions are checked on about this many letters.
_MIN_RECONSTRUCTION_CORRELATION = 0.8  # Below this, the whole charset is recorded as illegible.
_INHERITED_SET_COUNT = 30  # This many exemplar sets of the start model are kept as fallbacks.
_MAX_COMPARED_WRITERS = 20  # The inherited sets are the nearest to this many of the new writers.
_LETTERS_PER_BATCH_UNIT = 16
# In a script that the recogniser already reads, a lower rate keeps it from forgetting letters that the lines lack.
_FINE_TUNING_LR_FACTOR = 0.25
_CODE_NOISE_STD = 0.12
_CODE_LOSS_WEIGHT = 0.003  # The pixel loss has weight 1.
_CLASS_LOSS_WEIGHT = 0.006
_RECORDED_OPTIONS = "seed", "batch_size", "critic_steps", "warm_steps", "warm_lr", "swap"


class _LetterTensors(NamedTuple):
    """The autoencoder's training set, with a row for each letter."""

    patches: Tensor
    box_features: Tensor
    pen_features: Tensor  # These are computed over the letter's whole line.
    class_ids: Tensor
    sampling_weights: Tensor  # A rare letter is sampled more often than it occurs in the text.


class ExemplarTrainer(PhasedTrainer):
    """Trains an exemplar model with the options in `config`, on `device` or else on the default device."""

    def __init__(self, config: ExemplarTrainingConfig, device: Device | None = None) -> None:
        if config.is_from_scratch:
            raise InkmillError("there is nothing to learn from: --warm-steps is 0, and --start is not set")
        self.config = config
        self.device = select_device(device)
        self._start_model = _load_start_model(config.start) if config.start else None
        self.data = TrainingData(config)
        dataset = self.data.dataset
        self._real_lines = list(select_lines(dataset, _MAX_REAL_LINES, Rng(config.seed))) if dataset else []
        font_sources = FontExemplarSource.from_training_data(self.data, config.seed)
        self._font_sources = {source.name: source for source in font_sources}

        torch.manual_seed(config.seed)
        self._build_model()
        if config.critic_steps:
            self._prepare_recogniser_lines()

        recogniser_network = self.model.aligner.recogniser.network
        self._recogniser_optimiser = Muon(recogniser_network.parameters())
        self._autoencoder_optimiser = Muon(self.model.network.parameters())
        self.checkpoint_components = {
            "recogniser": recogniser_network,
            "recogniser optimiser": self._recogniser_optimiser,
            "autoencoder": self.model.network,
            "autoencoder optimiser": self._autoencoder_optimiser,
        }
        self.phases = [
            Phase(config.critic_steps, self._train_recogniser),
            Phase(config.warm_steps, self._train_autoencoder),
        ]
        self.settings = {
            **{name: getattr(config, name) for name in _RECORDED_OPTIONS},
            "model": "exemplar",
            "start": compute_file_sha256(locate_model(config.start)) if config.start else None,
            **self.data.compute_checksums(),
        }

    @cached_property
    def writers(self) -> list[SpliceWriter]:
        """The real writers and the fonts, cut into letters. Read this only after the recogniser has been trained."""
        real_writers = extract_writers(self.model.aligner, self._real_lines, SOURCE_LINE_HEIGHT)
        if self._real_lines and not any(writer.unit_indices for writer in real_writers):
            raise InkmillError("the recogniser can read none of the lines; check their labels, or raise --critic-steps")
        font_writers = [source.build_splice_writer() for source in self._font_sources.values()]
        writers = map(self._restrict_to_charset, [*real_writers, *font_writers])
        return [writer for writer in writers if writer.unit_indices]

    def write_preview(self, output: OutputDirectory, step: int) -> None:
        """Write rows of letters as they were cut, each above a row of their reconstructions."""
        if step <= self.config.critic_steps:
            return
        self.model.network.eval()
        rows = []
        for writer in Rng(self.config.seed, "preview").shuffled(self.writers)[:8]:
            letters = [pad_letter(letter) for letter in _list_usable_letters(writer)[:24]]
            rows.append([~letter.image for letter in letters])
            rows.append([~letter.image for letter in self.model.reconstruct_letters(letters)])
        output.write(f"samples/{step:07d}.png", encode(build_contact_sheet(rows, 2), "png"))

    def save(self, output: OutputDirectory) -> None:
        self.model.network.eval()
        exemplar_sets = [
            self.model.build_exemplar_set(writer, is_font=writer.name in self._font_sources) for writer in self.writers
        ]
        exemplar_sets = [item for item in exemplar_sets if len(item.units)]
        real_sets = [item for item in exemplar_sets if not item.is_font]
        writer_sets = real_sets or exemplar_sets
        large_sets = [item for item in writer_sets if len(item.units) >= _MIN_WRITER_EXEMPLARS]
        writer_names = [item.name for item in large_sets or writer_sets]

        keep_fraction = _MAX_REAL_EXEMPLARS / max(1, sum(len(item.units) for item in real_sets))
        rng = Rng(self.config.seed, "exemplars")
        stored_sets = [item.subsample_exemplars(keep_fraction, rng) for item in exemplar_sets]
        stored_sets += self._inherit_exemplar_sets(writer_sets)
        self.model.set_exemplar_sets(stored_sets, writer_names)

        illegible = add_mirrored_forms(self.data.charset)
        if self._measure_reconstruction_correlation() >= _MIN_RECONSTRUCTION_CORRELATION:
            illegible -= {unit.strip(JOINERS) for item in stored_sets for unit in item.unit_statistics}
        output.write(MODEL_FILE, self.model.serialize(self.data.charset, sorted(illegible)))

    def _build_model(self) -> None:
        """Build `self.model` for this run's charset, from the start model or else from the starter recogniser."""
        start_model = self._start_model
        charset = add_mirrored_forms(self.data.charset)
        labels = [label for *_, label in self._real_lines]
        labels += [get_visual_graphemes(text) for source in self._font_sources.values() for text in source.texts]
        units = {unit for label in labels for unit in to_positional_forms(label)}
        if start_model:
            units.update(start_model.units)
            base_recogniser = start_model.aligner.recogniser
            inherited_attributions = start_model.attributions
        else:
            base_recogniser = Recogniser.load(STARTER_RECOGNISER_PATH, "cpu")
            inherited_attributions = base_recogniser.metadata.credits
        self._units = sorted(unit for unit in units if unit.strip(JOINERS) in charset)

        recogniser = base_recogniser.copy_with_classes(charset.union(*labels), self.device)
        self.model = ExemplarModel(LetterAutoencoder(len(self._units)), self._units, recogniser)
        self.model.attributions = [*self.data.attributions, *inherited_attributions]
        is_known_script = base_recogniser.can_read_script(map("".join, labels))
        self._recogniser_lr_factor = _FINE_TUNING_LR_FACTOR if is_known_script else 1
        if start_model:
            load_resized_weights(
                self.model.network,
                start_model.network.state_dict(),
                classes=self._units,
                source_classes=start_model.units,
            )

    def _prepare_recogniser_lines(self) -> None:
        font_lines = [line for source in self._font_sources.values() for line in source.render_labelled_lines()]
        lines = self._real_lines + font_lines
        labels = [label for *_, label in lines]
        images = self.model.aligner.prepare_lines([image for _, image, _ in lines])
        self.model.aligner.fit_stretch(images, labels)
        self._recogniser_lines = sort_by_aspect_ratio(images, labels)

    def _restrict_to_charset(self, writer: SpliceWriter) -> SpliceWriter:
        """Return `writer` with its letters outside the charset marked as unusable."""
        units = {" ", *self._units}
        return writer.replace_lines(
            [[letter if letter.unit in units else letter.to_unusable() for letter in line] for line in writer.lines]
        )

    @cached_property
    def _letter_tensors(self) -> _LetterTensors:
        letters: list[Letter] = []
        pen_features = []
        for writer in self.writers:
            for line in writer.lines:
                if line_letters := [pad_letter(letter) for letter in line if letter.is_usable]:
                    letters += line_letters
                    line_pen = compute_pen_features([letter.image for letter in line_letters])
                    pen_features += [line_pen] * len(line_letters)
        class_ids = np.searchsorted(self._units, [letter.unit for letter in letters])
        arrays = (
            resize_to_patches(letters),
            compute_box_features(letters),
            np.array(pen_features),
            class_ids,
            np.bincount(class_ids)[class_ids] ** -0.4,
        )
        return _LetterTensors(*(torch.from_numpy(array).to(self.device) for array in arrays))

    def _train_recogniser(self, step: int, rng: Rng) -> Losses:
        lr_factor = self._recogniser_lr_factor * get_learning_rate_factor(step, self.config.critic_steps)
        loss = self.model.aligner.train_step(self._recogniser_optimiser, self._recogniser_lines, lr_factor, rng)
        return {"ctc": loss}

    def _train_autoencoder(self, step: int, rng: Rng) -> Losses:
        """Train the autoencoder to reconstruct letters from corrupted copies."""
        letters = self._letter_tensors
        network = self.model.network.train()
        torch.manual_seed(rng.randrange(1 << 32))  # Cutting the letters, in the first step, may have drawn from torch.
        batch_size = _LETTERS_PER_BATCH_UNIT * self.config.batch_size
        indices = torch.multinomial(letters.sampling_weights, batch_size, replacement=True)
        patches = letters.patches[indices] / 255
        box_features = letters.box_features[indices]
        with autocast_bfloat16(self.device):
            codes = network.encode(_corrupt_patches(patches))
            noisy_codes = codes + _CODE_NOISE_STD * torch.randn_like(codes)
            pixel_logits = network.decode(noisy_codes, box_features, letters.pen_features[indices])
            class_logits = network.classify(noisy_codes, box_features)
        pixel_errors = functional.binary_cross_entropy_with_logits(pixel_logits, patches, reduction="none")
        letter_errors = (pixel_errors + (pixel_logits.sigmoid() - patches).abs()).mean((1, 2))
        size_weights = (box_features[:, :2].sum(1) / 4).exp()  # A pixel of a larger box has a greater weight.
        losses = {
            "pixels": (letter_errors * size_weights).mean(),
            "code": codes.square().mean(),
            "class": functional.cross_entropy(class_logits, letters.class_ids[indices]),
        }
        total_loss = losses["pixels"] + _CODE_LOSS_WEIGHT * losses["code"] + _CLASS_LOSS_WEIGHT * losses["class"]
        learning_rate = self.config.warm_lr * get_learning_rate_factor(step, self.config.warm_steps)
        step_optimiser(self._autoencoder_optimiser, total_loss, learning_rate, max_grad_norm=1)
        return losses

    def _measure_reconstruction_correlation(self) -> float:
        """Return the median correlation of letters with their reconstructions.

        The legibility gate accepts a font's letters unread, which is sound only if the autoencoder reproduces them.
        """
        letters = [letter for writer in self.writers for letter in _list_usable_letters(writer)]
        originals = [pad_letter(letter) for letter in letters[:: 1 + len(letters) // _CHECKED_LETTER_COUNT]]
        correlations = [
            cv2.matchTemplate(original.image, reconstruction.image, cv2.TM_CCOEFF_NORMED)
            for original, reconstruction in zip(originals, self.model.reconstruct_letters(originals), strict=True)
        ]
        return float(np.median(correlations))

    def _inherit_exemplar_sets(self, writer_sets: list[ExemplarSet]) -> list[ExemplarSet]:
        """Return the start model's exemplar sets that are nearest to `writer_sets`, re-encoded by the new model."""
        start_model = self._start_model
        if not start_model:
            return []
        compared_names = {item.name for item in writer_sets[:_MAX_COMPARED_WRITERS]}
        queries = [start_model.build_exemplar_set(writer) for writer in self.writers if writer.name in compared_names]
        inherited_sets = []
        for nearest_set in start_model.selector.find_nearest_sets(queries, _INHERITED_SET_COUNT):
            source_set = nearest_set.select_exemplars(np.isin(nearest_set.units, self._units))
            if not len(source_set.units):
                continue
            runs = source_set.splice_writer.lines
            letters = [letter for run in runs for letter in run]
            decoded_letters = start_model.decode(letters, [source_set.pen] * len(letters))
            writer = source_set.splice_writer.replace_lines([[next(decoded_letters) for _ in run] for run in runs])
            inherited_sets.append(replace(self.model.build_exemplar_set(writer), name=f"start: {source_set.name}"))
        return [item for item in inherited_sets if len(item.units)]


def _load_start_model(name: str) -> ExemplarModel:
    path = locate_model(name)
    model_type = GeneratorMetadata.read(path).model_type
    if model_type != "exemplar":
        raise InkmillError(f"--start {name} is a {model_type} model, but --model-type is exemplar")
    return ExemplarModel.load(path, "cpu")


def _list_usable_letters(writer: SpliceWriter) -> list[Letter]:
    return [letter for line in writer.lines for letter in line if letter.is_usable]


def _corrupt_patches(patches: Tensor) -> Tensor:
    """Give some of `patches` (letters, *PATCH_SHAPE) another stroke width, a faint rule, or bleed-through."""

    def sample_uniform(low: float, high: float, probability: float = 1) -> Tensor:
        """Return for each letter a value from `low` to `high` with `probability`, and otherwise 0."""
        values, thresholds = torch.rand(2, len(patches), 1, 1, device=patches.device).unbind()
        return (low + (high - low) * values) * (thresholds < probability)

    thickening = sample_uniform(-0.45, 0.6, 0.6)
    pooled = functional.max_pool2d(torch.stack([patches, -patches], 1), 3, 1, 1)
    dilated = pooled[:, 0]
    eroded = -pooled[:, 1]
    corrupted = torch.lerp(patches, torch.where(thickening > 0, dilated, eroded), thickening.abs())
    corrupted = (corrupted * (1 + sample_uniform(-0.25, 0.3, 0.6))).clamp(max=1)

    height, width = PATCH_SHAPE
    rows = torch.arange(height, device=patches.device)[:, None]
    columns = torch.arange(width, device=patches.device)
    # These are each pixel's distances from a nearly horizontal rule and from a nearly vertical one.
    horizontal_distances = rows - sample_uniform(0.4, 1) * height - sample_uniform(-0.05, 0.05) * columns
    vertical_distances = columns - sample_uniform(0, width) - sample_uniform(-0.5, 0.5) * (rows - height / 2)
    for distances, probability in (horizontal_distances, 0.25), (vertical_distances, 0.1):
        darkness = sample_uniform(0.15, 0.55, probability)
        thickness = sample_uniform(0.7, 1.8)
        corrupted = corrupted.maximum(darkness * (-((distances / thickness) ** 2)).exp())

    bleed_through: Tensor = dilated.roll(1, 0).flip(2)
    return torch.maximum(corrupted, sample_uniform(0.12, 0.35, 0.15) * bleed_through)
