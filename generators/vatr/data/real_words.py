"""Batches of real words, which train the critics and show the styles to imitate."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from inkmill.generators.imitation.styles import Crop
from inkmill.generators.recognition.augment import augment_line
from inkmill.generators.recognition.batching import pad_batch
from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.recognition.ctc import Labels
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.generators.vatr.preprocess import resize_to_slots
from inkmill.shards import Image, InkmillError, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.text import split_graphemes

_MAX_WORD_LENGTH = 64  # A real sample with more graphemes is not trained on.
_AUGMENTATION_PROBABILITY = 0.5  # This is the paper's value.


class RealBatch(NamedTuple):
    """Real words of one width, and writers to imitate.

    Attributes:
        images: The words, of shape (words, LINE_HEIGHT, width).
        word_writers: The writer ID of each word.
        styles: Word images of the writers to imitate, of shape (writers, images, LINE_HEIGHT, style width).
        writers: The IDs of the writers to imitate.
        augmented: The recogniser's copy of `images`, in which some words are augmented.
        labels: The grapheme IDs of each word.
    """

    images: Image
    word_writers: list[int]
    styles: Image
    writers: list[int]
    augmented: Image
    labels: Labels


class RealWordDataset:
    """A dataset's words, resized to slots and stored in one tensor, which the loader's workers share.

    Args:
        dataset: The real words.
        alphabet: Encodes their labels.
        config: Gives the width of the style images, and whether words are augmented.
    """

    def __init__(self, dataset: Dataset, alphabet: Alphabet, config: VatrTrainingConfig) -> None:
        self._config = config
        self._labels = []
        images = []
        writer_names = []
        for sample in dataset:
            if len(split_graphemes(sample.text)) <= _MAX_WORD_LENGTH:
                self._labels.append(alphabet.encode(sample.text))
                images.append(resize_to_slots(Crop(sample.image, sample.text)))
                writer_names.append(sample.writer)
        if not images:
            raise InkmillError(f"{dataset.path} has no sample of at most {_MAX_WORD_LENGTH} graphemes; train on words")
        self._pixels = torch.from_numpy(np.concatenate(images, axis=None))
        self._offsets = np.cumsum([0, *(image.size for image in images)])
        self.writers = sorted(set(writer_names))
        self._writer_ids = [bisect_left(self.writers, name) for name in writer_names]
        self.indices_by_writer: dict[int, list[int]] = defaultdict(list)
        self._indices_by_width: dict[int, list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            self.indices_by_writer[self._writer_ids[index]].append(index)
            self._indices_by_width[image.shape[1]].append(index)

    def __getitem__(self, index: int) -> Image:
        return self._pixels.numpy()[self._offsets[index] : self._offsets[index + 1]].reshape(LINE_HEIGHT, -1)

    def sample_batch(self, batch_size: int, style_image_count: int, rng: Rng) -> RealBatch:
        """Draw from `rng` `batch_size` words of one width, and as many writers with `style_image_count` words each."""
        width = self[rng.randrange(len(self._labels))].shape[1]
        indices = [rng.choice(self._indices_by_width[width]) for _ in range(batch_size)]
        images = [self[index] for index in indices]
        writer_ids = [rng.randrange(len(self.writers)) for _ in range(batch_size)]
        styles = [self._sample_style_images(writer_id, style_image_count, rng) for writer_id in writer_ids]
        return RealBatch(
            images=np.stack(images),
            word_writers=[self._writer_ids[index] for index in indices],
            styles=np.stack(styles),
            writers=writer_ids,
            augmented=np.stack([self._augment_word(image, rng) for image in images]),
            labels=[self._labels[index] for index in indices],
        )

    def _sample_style_images(self, writer_id: int, count: int, rng: Rng) -> Image:
        images = [self[rng.choice(self.indices_by_writer[writer_id])] for _ in range(count)]
        return pad_batch(images, self._config.architecture.style_width)

    def _augment_word(self, image: Image, rng: Rng) -> Image:
        if self._config.augment and rng.bernoulli(_AUGMENTATION_PROBABILITY):
            return ~augment_line(~image, LINE_HEIGHT, image.shape[1], rng)
        return image
