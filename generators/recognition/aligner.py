"""Forced alignment of scanned lines. A recogniser that cannot read the lines is first fine-tuned on them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from inkmill.generators.recognition.alignment import Alignment, align_log_probs
from inkmill.generators.recognition.augment import augment_line
from inkmill.generators.recognition.config import ARCH_DEFAULTS, FRAME_STRIDE
from inkmill.generators.recognition.preprocess import compute_scaled_width, prepare_line_and_span
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor
from inkmill.shards import Image, InkmillError, Rng
from inkmill.shards.ctc import count_min_ctc_frames

MAX_CONFIRMED_MARGIN_NATS = 2.0  # A letter is confirmed if its `Alignment.margins` entry is below this value.
_TARGET_FRAMES_PER_GRAPHEME = 2.5  # Cramped lines are widened to this density.
_MAX_STRETCH = 3
_MIN_CONFIRMED_FRACTION = 0.8  # `fit` trains another round while a smaller fraction of the letters is confirmed.
_MAX_CHECKED_LINES = 100  # That fraction is measured on a subset of this size.
_MAX_ROUNDS = 4
_STEPS_PER_ROUND = 150
_BATCH_SIZE = 4

type Label = Sequence[str]  # Graphemes from left to right.


class PreparedLine(NamedTuple):
    """A recogniser's input `image`, with the x coordinates of its `left` and `right` edges in the source image."""

    image: Image
    left: float
    right: float


class Aligner:
    """Locates the graphemes of a label in a line image, using the CTC head of `recogniser`."""

    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser

    @classmethod
    def load(cls, model_path: Path, graphemes: Iterable[str]) -> Self:
        """Load the recogniser at `model_path`, and add a class for each of `graphemes` that it lacks.

        It always runs on the CPU, so that the output is the same on a machine with a GPU.
        """
        recogniser = Recogniser.load(model_path, "cpu", greedy=True)
        if recogniser.network.head is None:
            raise InkmillError(
                f"{model_path} has the architecture {recogniser.metadata.arch}, which has no CTC head to align with."
                " Use another recogniser."
            )
        return cls(recogniser.copy_with_classes(graphemes, recogniser.device))

    def prepare_lines(self, images: Iterable[Image]) -> list[PreparedLine]:
        """Return the recogniser's input for each of the scans `images`."""
        metadata = self.recogniser.metadata
        lines = []
        for image in images:
            line, (left, right) = prepare_line_and_span(image, metadata.height, metadata.colour, metadata.arch)
            source_width = image.shape[1]
            lines.append(PreparedLine(line, source_width * left, source_width * right))
        return lines

    def fit_stretch(self, lines: Sequence[PreparedLine], labels: Sequence[Label]) -> None:
        """Raise the recogniser's `stretch` until the median of `lines` has enough CTC frames for its label."""
        metadata = self.recogniser.metadata
        stride = ARCH_DEFAULTS[metadata.arch].stride
        frame_counts = [compute_scaled_width(line.image, metadata.height) / stride for line in lines]
        frames_per_grapheme = np.median(np.divide(frame_counts, list(map(len, labels))))
        stretch = min(_MAX_STRETCH, float(_TARGET_FRAMES_PER_GRAPHEME / frames_per_grapheme))
        self.recogniser.metadata = metadata.model_copy(update={"stretch": max(metadata.stretch, stretch)})

    def align_lines(self, lines: Sequence[PreparedLine], labels: Sequence[Label]) -> list[Alignment]:
        """Align each of `lines` with its entry in `labels`. The centres are x coordinates in the source images."""
        alignments = {}
        for indices, log_probs in self.recogniser.iter_batch_log_probs([line.image for line in lines]):
            aligned_width = FRAME_STRIDE * len(log_probs)
            encoded_labels = self.recogniser.encode_labels(labels[index] for index in indices)
            for index, alignment in zip(indices, align_log_probs(log_probs, encoded_labels), strict=True):
                line = lines[index]
                centres = line.left + alignment.centres / aligned_width * (line.right - line.left)
                alignments[index] = alignment._replace(centres=centres)
        return [alignments[index] for index in range(len(lines))]

    def fit(self, lines: Sequence[PreparedLine], labels: Sequence[Label]) -> None:
        """Fine-tune the recogniser on `lines` until it confirms most letters of `labels`, or for `_MAX_ROUNDS`."""
        self.fit_stretch(lines, labels)
        subset = slice(None, None, 1 + len(lines) // _MAX_CHECKED_LINES)
        sorted_lines = sort_by_aspect_ratio(lines, labels)
        for round_index in range(_MAX_ROUNDS):
            if self._measure_confirmed_fraction(lines[subset], labels[subset]) >= _MIN_CONFIRMED_FRACTION:
                return
            optimiser = Muon(self.recogniser.network.parameters())
            rng = Rng("aligner", round_index)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(round_index)
                for step in range(_STEPS_PER_ROUND):
                    self.train_step(optimiser, sorted_lines, get_learning_rate_factor(step, _STEPS_PER_ROUND), rng)

    def _measure_confirmed_fraction(self, lines: Sequence[PreparedLine], labels: Sequence[Label]) -> float:
        margins = [margin for alignment in self.align_lines(lines, labels) for margin in alignment.margins]
        return float(np.mean(np.less(margins, MAX_CONFIRMED_MARGIN_NATS)))

    def train_step(
        self, optimiser: Muon, sorted_lines: Sequence[tuple[Image, Label]], learning_rate_factor: float, rng: Rng
    ) -> Tensor:
        """Train the recogniser on one augmented batch of lines of similar width, and return the loss.

        Args:
            optimiser: The optimiser of the recogniser's network.
            sorted_lines: The lines to sample from, as `sort_by_aspect_ratio` returns them.
            learning_rate_factor: Multiplier of the architecture's default learning rate.
            rng: Source of the sampling and the augmentation.
        """
        metadata = self.recogniser.metadata
        defaults = ARCH_DEFAULTS[metadata.arch]
        centre_index = rng.randrange(len(sorted_lines))
        radius = _BATCH_SIZE + len(sorted_lines) // 20
        neighbours = sorted_lines[max(0, centre_index - radius) : centre_index + radius]
        images, labels = zip(*(rng.choice(neighbours) for _ in range(_BATCH_SIZE)), strict=True)

        scaled_width = compute_scaled_width(sorted_lines[centre_index][0], round(metadata.height * metadata.stretch))
        min_width = defaults.stride * (max(map(count_min_ctc_frames, labels)) + 2)
        width = max(scaled_width, min_width)
        batch = np.stack([augment_line(image, metadata.height, width, rng) for image in images])
        return self.recogniser.train_step(optimiser, batch, labels, defaults.lr * learning_rate_factor)


def sort_by_aspect_ratio(lines: Sequence[PreparedLine], labels: Sequence[Label]) -> list[tuple[Image, Label]]:
    """Return the images of `lines` paired with their `labels`, in ascending order of width over height."""
    pairs = zip((line.image for line in lines), labels, strict=True)
    return sorted(pairs, key=lambda pair: pair[0].shape[1] / len(pair[0]))
