"""`Recogniser`: a recognition network with its classes and language model, for inference and training."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from inkmill.generators.options import MAX_LABEL_LENGTH, Device
from inkmill.generators.recognition.batching import batch_by_key
from inkmill.generators.recognition.config import (
    ARCH_DEFAULTS,
    LanguageModelMetadata,
    RecogniserMetadata,
    locate_recogniser,
)
from inkmill.generators.recognition.ctc import beam_search, compute_confidence
from inkmill.generators.recognition.language_model import NgramModel
from inkmill.generators.recognition.language_store import find_language_model
from inkmill.generators.recognition.networks import build_network
from inkmill.generators.recognition.preprocess import compute_scaled_width, prepare_line
from inkmill.generators.training.devices import autocast_bfloat16, select_device, to_device
from inkmill.generators.training.layers import export_arrays, load_arrays, load_resized_weights
from inkmill.generators.training.optimisation import step_optimiser
from inkmill.shards import Array, Attribution, Image, InkmillError
from inkmill.shards.building.blank import is_blank
from inkmill.shards.images import resize
from inkmill.shards.text import count_graphemes, get_visual_graphemes, is_letter
from inkmill.shards.text.direction import to_logical_text

DEFAULT_LM_WEIGHT = 0.5  # Weight of a language model for which no labelled lines select one.
_CHUNK_LINE_COUNT = 2000  # `read` buffers this many lines, to batch them by width.
_MAX_BATCH_PIXELS = 1 << 19
_MAX_SQUARE_INPUT_LENGTH = 200  # Maximum output length of a network whose input width says nothing about the text.
_MAX_GRAD_NORM = 2


class Prediction(NamedTuple):
    """The `text` of a line, and its `confidence` from 0 to 1. A network with a decoder gives no confidence."""

    text: str
    confidence: float | None


class Recogniser:
    """A text line recogniser. The constructor builds an untrained network, and `load` reads a trained one.

    Attributes:
        metadata: The architecture and the classes.
        device: The device of `network`.
        network: The neural network.
        class_ids: Class ID of each grapheme. ID 0 is the CTC blank.
        is_rtl: Base direction of lines that mix directions, or None to infer it from each line.
        language_model: The language model of the beam search, or None for greedy decoding.
        training_hashes: Hashes of the training data, or None if the model file has none.
        training_regions: Page regions of the real training lines.
    """

    def __init__(self, metadata: RecogniserMetadata, device: torch.device) -> None:
        self.metadata = metadata
        self.device = device
        self.network = build_network(metadata).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.class_ids = {grapheme: class_id for class_id, grapheme in enumerate(metadata.classes, 1)}
        self.is_rtl = metadata.leftward
        self.language_model: NgramModel | None = None
        self.training_hashes: Array | None = None
        self.training_regions: list[str] = []
        self._lm_classes: list[str] = []  # The network's classes, followed by any other graphemes of the text.

    @classmethod
    def load(
        cls,
        path: Path,
        device: Device | None = None,
        greedy: bool = False,
        lm_weight: float | None = None,
        direction: Literal["ltr", "rtl"] | None = None,
        text: Sequence[Path] = (),
        language: Sequence[str] = (),
    ) -> Self:
        """Load a trained recogniser.

        Args:
            path: Its directory or file, or "starter" for the packaged recogniser.
            device: Device to run on. None selects CUDA if it is usable.
            greedy: Whether to ignore the stored language model.
            lm_weight: Weight of the language model, in place of the stored or default one.
            direction: Base direction of lines that mix directions, in place of that of the training labels.
            text: Text files on which to fit a language model, in place of the stored one.
            language: Codes of languages on whose common words to fit that language model.
        """
        path = locate_recogniser(path)
        metadata, arrays = RecogniserMetadata.load(path)
        recogniser = cls(metadata, select_device(device))
        recogniser.load_training_record(arrays)
        embedded_ngrams = arrays.pop("spelling", None)  # Format version 2 stores the n-grams among the weights.
        if text or language:
            recogniser._fit_language_model_on_sources(text, language)
        elif not greedy:
            recogniser.language_model = _load_language_model(path, metadata, embedded_ngrams)
        if lm_weight is not None:
            if not recogniser.language_model:
                raise InkmillError(
                    f"--lm-weight {lm_weight} has no effect with --greedy, or without a language model. Remove it."
                )
            recogniser.language_model.weight = lm_weight
        if direction:
            recogniser.is_rtl = direction == "rtl"
        load_arrays(recogniser.network, arrays)
        return recogniser

    def load_training_record(self, arrays: dict[str, Any]) -> None:
        """Pop the hashes and regions of the training data from `arrays`, a model file's tensors, and store them."""
        hashes = arrays.pop("trained_on", None)
        regions = arrays.pop("trained_on_regions", None)
        self.training_hashes = None if hashes is None else np.asarray(hashes)
        self.training_regions = [] if regions is None else np.asarray(regions).tobytes().decode().splitlines()

    def serialize(self) -> bytes:
        """Return the contents of the model file. It contains no training text."""
        arrays = export_arrays(self.network)
        if self.training_hashes is not None:
            arrays["trained_on"] = self.training_hashes
        if self.training_regions:
            arrays["trained_on_regions"] = np.frombuffer("\n".join(self.training_regions).encode(), np.uint8)
        return self.metadata.serialize(arrays)

    def copy_with_classes(self, graphemes: Iterable[str], device: torch.device) -> Recogniser:
        """Return a copy on `device` that has an untrained class for each of `graphemes` that this recogniser lacks."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            extended = Recogniser(self.metadata.copy_with_classes(graphemes), device)
        load_resized_weights(extended.network, self.network.state_dict())
        return extended

    def can_read_script(self, lines: Iterable[str]) -> bool:
        """Return whether at least half of the letters in the text `lines` have a class."""
        grapheme_counts = count_graphemes(lines)
        letter_counts = Counter({grapheme: count for grapheme, count in grapheme_counts.items() if is_letter(grapheme)})
        return 2 * sum(letter_counts[grapheme] for grapheme in self.class_ids) >= letter_counts.total()

    def fit_language_model(self, lines: Iterable[str]) -> NgramModel:
        """Fit `self.language_model` on the text `lines`, with the default weight, and return it."""
        labels = list(map(get_visual_graphemes, lines))
        self._lm_classes = [*self.class_ids, *sorted(set(chain.from_iterable(labels)) - self.class_ids.keys())]
        class_ids = {grapheme: class_id for class_id, grapheme in enumerate(self._lm_classes, 1)}
        encoded_labels = ([class_ids[grapheme] for grapheme in label] for label in labels)
        self.language_model = NgramModel.fit(encoded_labels, len(class_ids) + 1, DEFAULT_LM_WEIGHT)
        return self.language_model

    def _fit_language_model_on_sources(self, text_paths: Sequence[Path], languages: Sequence[str]) -> None:
        from inkmill.generators.text.lines import collect_text_lines

        if self.network.decoder is not None:
            raise InkmillError(
                f"The architecture {self.metadata.arch} uses no language model. Remove --text and --language."
            )
        lines = collect_text_lines(text_paths, languages).lines
        if not self.can_read_script(lines):
            sources = ", ".join(map(str, [*text_paths, *languages]))
            raise InkmillError(
                f"The recogniser lacks most letters of {sources}. Train it on that script with `inkmill adapt`."
            )
        self.fit_language_model(lines)

    def serialize_language_model(self, attributions: list[Attribution]) -> bytes:
        """Return the file of the model from `fit_language_model`, with the `attributions` of its text."""
        assert self.language_model
        metadata = LanguageModelMetadata(
            classes=self._lm_classes, weight=self.language_model.weight, credits=attributions
        )
        return metadata.serialize({"n-grams": self.language_model.table})

    def train_step(
        self, optimiser: Optimizer, images: Image, labels: Iterable[Sequence[str]], learning_rate: float
    ) -> Tensor:
        """Train on one batch, and return its loss.

        Args:
            optimiser: The optimiser of `self.network`.
            images: Prepared lines of equal size, stacked along the first axis.
            labels: The graphemes of each line, from left to right.
            learning_rate: Learning rate of this step.
        """
        with autocast_bfloat16(self.device):
            loss: Tensor = self.network.train().compute_loss(self.to_input_tensor(images), self.encode_labels(labels))
        step_optimiser(optimiser, loss, learning_rate, _MAX_GRAD_NORM)
        return loss

    def encode_labels(self, labels: Iterable[Sequence[str]]) -> list[list[int]]:
        """Return the class ID of each grapheme of each of `labels`."""
        return [[self.class_ids[grapheme] for grapheme in label] for label in labels]

    def label_to_text(self, label: Sequence[int]) -> str:
        """Return the text, in logical order, of `label`, whose class IDs run from left to right."""
        return to_logical_text([self.metadata.classes[class_id - 1] for class_id in label], self.is_rtl)

    def prepare_image(self, image: Image) -> Image:
        """Return the prepared line for the scan `image`. That of a blank scan is constant, and reads as no text."""
        line = prepare_line(image, self.metadata.height, self.metadata.colour, self.metadata.arch)
        return np.zeros_like(line) if is_blank(image) else line

    def to_input_tensor(self, images: Image) -> Tensor:
        """Return the stacked prepared lines `images` as a (batch, channels, height, width) tensor from 0 to 1."""
        batch = to_device(images, self.device) / 255
        if batch.ndim == 3:
            batch = batch[..., None]
        return batch.permute(0, 3, 1, 2)

    def read(self, images: Iterable[Image]) -> Iterator[str]:
        """Yield the text of each of the scans `images`, in order."""
        for lines in batched(map(self.prepare_image, images), _CHUNK_LINE_COUNT):
            yield from self.read_prepared(lines)

    @torch.inference_mode()
    def read_prepared(self, lines: Sequence[Image]) -> list[str]:
        """Return the text of each of `lines`, which come from `prepare_image`."""
        texts = [""] * len(lines)
        for indices, images in self._iter_batches(lines):
            if self._has_square_input:
                max_length = _MAX_SQUARE_INPUT_LENGTH
            else:
                max_length = min(MAX_LABEL_LENGTH, 8 * images.shape[3] // self.metadata.height)
            labels = self.network.predict_labels(images, max_length, self.language_model)
            for index, label in zip(indices, labels, strict=True):
                if not _is_constant(lines[index]):  # A network predicts some text even for blank paper.
                    texts[index] = self.label_to_text(label)
        return texts

    def predict_lines(self, lines: Sequence[Image]) -> list[Prediction]:
        """Return the text and the confidence of each of `lines`, which come from `prepare_image`."""
        if self.network.decoder is not None:
            return [Prediction(text, None) for text in self.read_prepared(lines)]
        predictions = [Prediction("", 0)] * len(lines)
        for index, log_probs in self.iter_log_probs(lines):
            if not _is_constant(lines[index]):
                predictions[index] = self.decode_prediction(log_probs)
        return predictions

    def iter_log_probs(self, lines: Sequence[Image]) -> Iterator[tuple[int, Tensor]]:
        """Yield the index and the (frames, classes) CTC log-probabilities of each of `lines`, in batch order."""
        for indices, log_probs in self.iter_batch_log_probs(lines):
            yield from zip(indices, log_probs.unbind(1), strict=True)

    @torch.no_grad()
    def iter_batch_log_probs(self, lines: Sequence[Image]) -> Iterator[tuple[list[int], Tensor]]:
        """Yield the indices and the (frames, batch, classes) CTC log-probabilities of each batch of `lines`."""
        for indices, images in self._iter_batches(lines):
            yield indices, self.network(images).cpu()

    def decode(self, log_probs: Tensor) -> list[int]:
        """Return the most likely class IDs for one line's `log_probs`, using the language model if there is one."""
        return beam_search(log_probs.exp().numpy(), self.language_model)

    def decode_prediction(self, log_probs: Tensor) -> Prediction:
        """Return the most likely text for one line's `log_probs`, with its confidence."""
        label = self.decode(log_probs)
        return Prediction(self.label_to_text(label), compute_confidence(log_probs, label))

    @property
    def _has_square_input(self) -> bool:
        return not ARCH_DEFAULTS[self.metadata.arch].stride

    def _iter_batches(self, lines: Sequence[Image]) -> Iterator[tuple[list[int], Tensor]]:
        """Put the network in evaluation mode, and yield the indices and the input tensor of each batch of `lines`.

        A line's input width depends only on that line, and a batch has one width, so batching changes no prediction.
        """
        self.network.eval()
        height = self.metadata.height
        if self._has_square_input:
            widths = [height] * len(lines)
        else:
            widths = [compute_scaled_width(line, round(height * self.metadata.stretch)) for line in lines]
        for width, indices in batch_by_key(widths, lambda width: _MAX_BATCH_PIXELS // (height * width)):
            yield indices, self.to_input_tensor(np.stack([resize(lines[index], height, width) for index in indices]))


def _is_constant(line: Image) -> bool:
    return not np.ptp(line)


def _load_language_model(path: Path, metadata: RecogniserMetadata, embedded_ngrams: Array | None) -> NgramModel | None:
    """Return the stored language model of the recogniser at `path`, or None if it has none."""
    if embedded_ngrams is not None:
        return NgramModel(embedded_ngrams, len(metadata.classes) + 1, DEFAULT_LM_WEIGHT)
    if metadata.arch == "trocr":
        return None
    lm_path = find_language_model(path)
    if lm_path is None:
        return None
    lm_metadata, arrays = LanguageModelMetadata.load(lm_path)
    if lm_metadata.classes[: len(metadata.classes)] != metadata.classes:
        raise InkmillError(
            f"{lm_path} belongs to another recogniser: its classes differ from those of {path}. Move it."
        )
    return NgramModel(arrays["n-grams"], len(lm_metadata.classes) + 1, lm_metadata.weight)
