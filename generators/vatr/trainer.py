"""Training VATr++, in three phases.

1. The generator reconstructs words rendered in fonts, as a warm start.
2. The recogniser and the writer classifier are trained on the real words.
3. All the networks are trained with the adversarial objective.

The compact size differs from the paper in three ways, which let it train on two CPU cores. It saves a moving average of
the generator's weights. Its recogniser and classifier see noisy images. From random weights, its generator uses Muon.
"""

import copy
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inkmill.generators.imitation.metadata import locate_model
from inkmill.generators.imitation.phases import Phase, PhasedTrainer
from inkmill.generators.imitation.styles import STYLE_IMAGE_COUNT, Prompt, Style
from inkmill.generators.imitation.training_data import TrainingData, Vocabulary
from inkmill.generators.options import Device
from inkmill.generators.recognition.batching import pad_batch, to_tensor
from inkmill.generators.training.devices import select_device, to_device
from inkmill.generators.training.layers import load_arrays, update_ema
from inkmill.generators.training.loop import Losses
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor, set_learning_rate, step_optimiser
from inkmill.generators.training.weights import MODEL_FILE, resolve_model_file
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import SLOT_PIXELS, EncoderMetadata
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.data.font_words import FontBatch, FontWordSampler
from inkmill.generators.vatr.data.real_words import RealBatch, RealWordDataset
from inkmill.generators.vatr.losses import AdversarialObjective, FakeBatch, compute_pixel_loss
from inkmill.generators.vatr.model import VatrModel
from inkmill.shards import Image, InkmillError, Rng
from inkmill.shards.images import build_contact_sheet, encode
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.storage.output import OutputDirectory
from inkmill.shards.text import get_visual_graphemes

_CRITIC_LR = 4e-3  # The peak learning rate of the second phase.
_MUON_LR_FACTOR = 20  # In the adversarial phase, Muon's learning rate is this multiple of `config.lr`.
_EMA_WINDOW_STEPS = 50
_MAX_STORED_STYLES = 100
_PREVIEW_STYLE_COUNT = 10
_PREVIEW_WORD_LENGTHS = 4, 7, 9, 5
_PREVIEW_CHARSET_LENGTH = 9  # Each row of a preview also shows this many graphemes of the charset.


class AdversarialBatch(NamedTuple):
    """The inputs of one adversarial step.

    Attributes:
        fonts: Font words for the reconstruction loss, or None if that loss is off.
        real: The real words, and the writers to imitate.
        words: The texts to generate. Those at even indices are for the first round, and the others for the second.
    """

    fonts: FontBatch | None
    real: RealBatch
    words: list[str]


class VatrTrainer(PhasedTrainer):
    """Trains a VATr++ model with the options in `config`, on `device` or else on the default device."""

    config: VatrTrainingConfig

    def __init__(self, config: VatrTrainingConfig, device: Device | None = None) -> None:
        if config.is_from_scratch and not (config.data and config.steps):
            raise InkmillError("there is nothing to learn from; give --warm-steps, or --data and --steps")
        if config.start and config.encoder:
            raise InkmillError("the model of --start has a style encoder of its own; drop --encoder")
        self.config = config
        self.device = select_device(device)
        start_model = _load_start_model(config) if config.start else None
        self.data = TrainingData(config)
        self._build_model(start_model)
        self.settings = self._compute_settings()

        generator = self.model.generator
        self._muon = Muon(generator.parameters())
        self.checkpoint_components = {"generator": generator, "warm optimiser": self._muon}
        self._ema_generator = copy.deepcopy(generator) if config.size == "compact" else None
        if self._ema_generator:
            self.checkpoint_components["averaged generator"] = self._ema_generator

        self.phases = []
        self._font_words = None
        if self.data.font_generator:
            self._font_words = FontWordSampler(
                self.data.font_generator, self.data.vocabulary, self.data.charset, self.model.architecture.style_width
            )
            sample_font_batch = partial(self._font_words.sample_batch, config.batch_size, config.style_images)
            self.phases.append(Phase(config.warm_steps, self._train_reconstruction, sample_font_batch))
        self._real_words = None
        if self.data.dataset:
            self._real_words = RealWordDataset(self.data.dataset, self.model.alphabet, config)
            self._add_adversarial_phases(self._real_words)

    def train_step(self, step: int, batch: Any) -> Losses:
        losses = super().train_step(step, batch)
        if self._ema_generator:
            # The average equals the generator until the adversarial phase, in which its window grows to the limit.
            preceding_phases = self.phases[:-1] if self._real_words else self.phases
            adversarial_step_count = 1 + step - sum(phase.step_count for phase in preceding_phases)
            window_steps = min(max(1, adversarial_step_count / 4), _EMA_WINDOW_STEPS)
            update_ema(self._ema_generator, self.model.generator, 1 / window_steps)
        return losses

    def generate_fake_batch(self, style_images: Image, words: Sequence[str]) -> FakeBatch:
        """Generate `words` in the styles of `style_images`. The images of the result are logits, before tanh."""
        generator = self.model.generator
        labels = [self.model.alphabet.encode(word) for word in words]
        style = generator.encode(to_tensor(style_images, self.device))
        return FakeBatch(generator(style, self.model.archetypes[to_device(labels, self.device)]), labels, style)

    def write_preview(self, output: OutputDirectory, step: int) -> None:
        """Write a row for each of several writers: a style image, the same few words, and a part of the charset."""
        rng = Rng(self.config.seed, "preview")
        charset = self.data.charset
        words = [
            get_visual_graphemes(self.data.vocabulary.sample_word(length, rng)) for length in _PREVIEW_WORD_LENGTHS
        ]
        rows = []
        with self._use_final_weights():
            for row_index, (name, images) in enumerate(self._store_styles(_PREVIEW_STYLE_COUNT).items()):
                start = _PREVIEW_CHARSET_LENGTH * row_index
                graphemes = [charset[index % len(charset)] for index in range(start, start + _PREVIEW_CHARSET_LENGTH)]
                style = Style.from_single(self.model.styles[name])
                prompts = [Prompt(style, text, row_index) for text in (*words, graphemes)]
                style_image = pad_batch(images[:1], self.model.architecture.style_width)[0]
                rows.append([style_image, *self.model.render_lines(prompts)])
        output.write(f"samples/{step:07d}.png", encode(build_contact_sheet(rows), "png"))

    def save(self, output: OutputDirectory) -> None:
        with self._use_final_weights():
            self._store_styles(_MAX_STORED_STYLES)
            illegible = self.model.find_illegible_graphemes(self.data.charset)
            output.write(MODEL_FILE, self.model.serialize(self.data.charset, illegible))

    def _build_model(self, start_model: VatrModel | None) -> None:
        alphabet = Alphabet.from_training_data(self.data, self.config.archetypes, self.config.unifont)
        architecture = start_model.architecture if start_model else self.config.architecture
        torch.manual_seed(self.config.seed)
        self.model = VatrModel(architecture, alphabet, self.device)
        self.model.attributions = list(self.data.attributions)
        if start_model:
            self.model.generator.load_state_dict(start_model.generator.state_dict())
            self.model.attributions += start_model.attributions
        if self.config.encoder:
            self._load_style_encoder(self.config.encoder)

    def _load_style_encoder(self, path: Path) -> None:
        metadata, arrays = EncoderMetadata.load(path)
        if metadata.size != self.config.architecture:
            raise InkmillError(
                f"--encoder {path} was not pre-trained at the {self.config.size} size; give both commands one --size"
            )
        load_arrays(self.model.generator.style_encoder, arrays)
        self.model.attributions += metadata.credits

    def _compute_settings(self) -> dict[str, Any]:
        """Return the settings for run.json, in which files are identified by their contents and not by their names."""
        config = self.config
        settings = config.to_portable_dict() | self.data.compute_checksums()
        del settings["fonts"], settings["text"]
        return settings | {
            "steps": None,  # The last phase has a constant learning rate, so a finished run can be extended.
            "start": compute_file_sha256(locate_model(config.start)) if config.start else None,
            "encoder": compute_file_sha256(resolve_model_file(config.encoder)) if config.encoder else None,
            "archetypes": self.model.alphabet.compute_checksum(),
            "hand_steps": None,  # A flow run has a number here, so it is never resumed as a VATr++ run.
        }

    def _add_adversarial_phases(self, real_words: RealWordDataset) -> None:
        config = self.config
        self.objective = AdversarialObjective(config, self.model, len(real_words.writers))
        if config.size == "compact" and config.is_from_scratch:
            self.objective.optimisers["generator"] = self._muon
        self._critic_optimiser = Muon(
            [*self.objective.recogniser.parameters(), *self.objective.classifier.parameters()]
        )
        self.checkpoint_components |= self.objective.checkpoint_components
        self.checkpoint_components["critics optimiser"] = self._critic_optimiser

        critic_steps = config.critic_steps if config.steps else 0
        sample_real_batch = partial(real_words.sample_batch, 2 * config.batch_size, 0)
        sample_adversarial_batch = partial(
            _sample_adversarial_batch, config, self._font_words, real_words, self.data.build_real_vocabulary()
        )
        self.phases.append(Phase(critic_steps, self._train_critics, sample_real_batch))
        self.phases.append(Phase(config.steps, self._train_adversarially, sample_adversarial_batch))

    def _train_reconstruction(self, step: int, batch: FontBatch) -> Losses:
        self.model.train()
        loss, _ = self._reconstruct_words(batch)
        step_optimiser(self._muon, loss, self.config.warm_lr * get_learning_rate_factor(step, self.config.warm_steps))
        return {"pixels": loss}

    def _train_critics(self, step: int, batch: RealBatch) -> Losses:
        """Train the recogniser and the writer classifier on real words."""
        self.objective.recogniser.train()
        ctc_loss = self.objective.compute_recognition_loss(to_tensor(batch.augmented, self.device), batch.labels)
        writer_loss = self.objective.compute_writer_loss(to_tensor(batch.images, self.device), batch.word_writers)
        learning_rate = _CRITIC_LR * get_learning_rate_factor(step, self.config.critic_steps)
        step_optimiser(self._critic_optimiser, ctc_loss + writer_loss, learning_rate)
        return {"ctc real": ctc_loss, "writer real": writer_loss}

    def _train_adversarially(self, step: int, batch: AdversarialBatch) -> Losses:
        set_learning_rate(self._muon, _MUON_LR_FACTOR * self.config.lr)

        def generate_words(round_index: int) -> FakeBatch:
            fake = self.generate_fake_batch(batch.real.styles, batch.words[round_index::2])
            return fake._replace(images=fake.images.tanh())

        reconstruct = partial(self._reconstruct_words, batch.fonts) if batch.fonts else None
        return self.objective.run_iteration(batch.real, generate_words, reconstruct)

    def _reconstruct_words(self, batch: FontBatch) -> tuple[Tensor, Tensor]:
        """Return the pixel loss on `batch`, and the logits that it was computed from."""
        logits = self.generate_fake_batch(batch.styles, batch.words).images
        return compute_pixel_loss(logits, to_tensor(batch.targets, self.device)), logits

    @contextmanager
    def _use_final_weights(self) -> Generator[None]:
        """Give the model the weights that would be saved, for the duration of the context."""
        training_generator = self.model.generator
        self.model.generator = self._ema_generator or training_generator
        try:
            yield
        finally:
            self.model.generator = training_generator

    @torch.no_grad()
    def _store_styles(self, max_count: int) -> dict[str, list[Image]]:
        """Set the model's styles to those of up to `max_count` writers, and return each writer's word images."""
        self.model.eval()
        images_by_writer = self._sample_style_images(max_count)
        self.model.styles = {name: self.model.encode_word_style(images) for name, images in images_by_writer.items()}
        return images_by_writer

    def _sample_style_images(self, max_count: int) -> dict[str, list[Image]]:
        """Return word images of the real writers or, if the generator never trained on those, of font writers."""
        rng = Rng(self.config.seed, "styles")
        real_words = self._real_words
        images_by_writer = {}
        if real_words and (self.config.steps or not self._font_words):
            for writer_id in sorted(rng.shuffled(range(len(real_words.writers)))[:max_count]):
                indices = rng.shuffled(real_words.indices_by_writer[writer_id])
                images_by_writer[real_words.writers[writer_id]] = [real_words[index] for index in indices]
            return images_by_writer
        if not self._font_words:
            raise InkmillError("there are no writers whose styles could be stored; give --warm-steps or --data")
        for index in range(max_count):
            batch = self._font_words.sample_batch(1, STYLE_IMAGE_COUNT, rng)
            images_by_writer[f"font-{index:03d}"] = list(batch.styles[0])
        return images_by_writer


def _load_start_model(config: VatrTrainingConfig) -> VatrModel:
    model = VatrModel.load(locate_model(config.start), "cpu", optimise_for_cpu=False)
    if model.architecture.model_copy(update={"scrambled": False}) != config.architecture:
        raise InkmillError(
            f"--start {config.start} has another architecture than --size {config.size}; give the --size that it had"
        )
    return model


def _sample_adversarial_batch(
    config: VatrTrainingConfig,
    font_words: FontWordSampler | None,
    real_words: RealWordDataset,
    vocabulary: Vocabulary,
    rng: Rng,
) -> AdversarialBatch:
    font_batch = None
    if font_words and config.rehearsal:
        font_batch = font_words.sample_batch(config.batch_size, config.style_images, rng)
    real_batch = real_words.sample_batch(config.batch_size, config.style_images, rng)
    word_length = real_batch.images.shape[-1] // SLOT_PIXELS
    words = [vocabulary.sample_word(word_length, rng) for _ in range(2 * config.batch_size)]
    return AdversarialBatch(font_batch, real_batch, words)
