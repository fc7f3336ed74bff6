"""A data loader that yields batches of padded lines with encoded labels, for a custom training loop."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import webdataset
from torch import Tensor, distributed
from torch.utils.data import get_worker_info

from inkmill.shards.ctc import count_min_ctc_frames
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import InkmillError
from inkmill.shards.images import resize, to_grey
from inkmill.shards.mixture import Mixture, bucket_by_width
from inkmill.shards.rng import Rng
from inkmill.shards.sample import Image, Sample, Split
from inkmill.shards.text import add_mirrored_forms, format_graphemes, get_visual_graphemes
from inkmill.shards.text.direction import to_logical_text

_BATCHES_PER_CHUNK = 48  # The samples of this many batches are sorted by width together.
_MAX_NORMALIZED_LEVEL = 16  # An image with no higher level has been scaled to 0..1, or standardised.
_MIN_BILINEAR_SCALE = 0.6  # Down to this scale, bilinear interpolation is as clean as area averaging, and far faster.

type SampleLocation = tuple[int, int]  # A dataset's index, and a sample's index in that dataset.


class Batch(NamedTuple):
    """A batch of lines of similar width.

    Attributes:
        images: uint8 with shape (lines, channels, height, width), grey or RGB, padded with white on the right.
        widths: The width of each line without its padding.
        labels: Class IDs from left to right with shape (lines, graphemes), padded with 0, which is CTC's blank.
        lengths: The length of each label without its padding.
        texts: The text of each line, in logical order.
        keys: The key of each sample.
    """

    images: Tensor
    widths: Tensor
    labels: Tensor
    lengths: Tensor
    texts: list[str]
    keys: list[str]


def resolve_process_rank(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """Return `rank` and `world_size`. Each defaults to the process group's or, before one is joined, to torchrun's."""
    if distributed.is_available() and distributed.is_initialized():
        default_rank = distributed.get_rank()
        default_world_size = distributed.get_world_size()
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        default_rank = int(os.environ["RANK"])
        default_world_size = int(os.environ["WORLD_SIZE"])
    else:
        default_rank = 0
        default_world_size = 1
    world_size = world_size or default_world_size
    if rank is None:
        rank = default_rank if world_size > 1 else 0
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to {world_size - 1}, got {rank}")
    return rank, world_size


@dataclass
class _BatchSampler:
    """Yields the sample locations of each batch that `rank` gets in `epoch`."""

    datasets: list[Dataset]
    mixture: Mixture
    batch_size: int
    rank: int
    world_size: int
    epoch: int = 0

    def __len__(self) -> int:
        return sum(map(self._count_batches, self._split_epoch()))

    def __iter__(self) -> Iterator[list[SampleLocation]]:
        for chunk in self._split_epoch():
            locations = self.mixture.get_sample_indices(chunk.start, chunk.stop)[self.rank :: self.world_size]
            batches = bucket_by_width(locations, self._count_batches(chunk), self._get_aspect_ratio)
            yield from Rng(self.mixture.seed, chunk.start).shuffled(batches)

    def _split_epoch(self) -> list[range]:
        """Split the epoch's positions in the mixture into chunks of about `_BATCHES_PER_CHUNK` batches per rank."""
        epoch_size = sum(self.mixture.sizes)
        global_batch_size = self.batch_size * self.world_size
        chunk_count = max(1, round(epoch_size / _BATCHES_PER_CHUNK / global_batch_size))
        chunk_size = _BATCHES_PER_CHUNK * global_batch_size
        starts = [self.epoch * epoch_size + index * chunk_size for index in range(chunk_count)]
        stops = [*starts[1:], (self.epoch + 1) * epoch_size]
        return list(map(range, starts, stops))

    def _count_batches(self, chunk: range) -> int:
        """Return the number of batches that every rank makes from `chunk`. No batch of any rank is empty."""
        return min(math.ceil(len(chunk) / (self.batch_size * self.world_size)), len(chunk) // self.world_size)

    def _get_aspect_ratio(self, location: SampleLocation) -> float:
        dataset_index, sample_index = location
        return self.datasets[dataset_index].get_aspect_ratio(sample_index)


@dataclass
class _BatchReader:
    """Reads samples and collates them into batches. The attributes are as in `Loader`."""

    datasets: list[Dataset]
    class_ids: dict[str, int]
    height: int
    colour: bool
    transform: Callable[[Image], Image] | None
    stride: int

    def read_batches(self, batch_locations: Iterable[list[SampleLocation]]) -> Iterator[Batch]:
        if get_worker_info():
            cv2.setNumThreads(1)
        for locations in batch_locations:
            samples = [self.datasets[dataset_index][sample_index] for dataset_index, sample_index in locations]
            yield self._collate_samples(samples)

    def _collate_samples(self, samples: Sequence[Sample]) -> Batch:
        labels = [[self.class_ids[grapheme] for grapheme in get_visual_graphemes(sample.text)] for sample in samples]
        images = list(map(self._prepare_image, samples, labels))
        widths = [image.shape[1] for image in images]
        lengths = [len(label) for label in labels]
        channel_count = 3 if self.colour else 1
        padded_images = np.full((len(samples), channel_count, self.height, max(widths)), 255, np.uint8)
        padded_labels = np.zeros((len(samples), max(lengths)), np.int64)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            padded_images[index, :, :, : image.shape[1]] = np.atleast_3d(image).transpose(2, 0, 1)
            padded_labels[index, : len(label)] = label
        return Batch(
            images=torch.as_tensor(padded_images),
            widths=torch.as_tensor(widths),
            labels=torch.as_tensor(padded_labels),
            lengths=torch.as_tensor(lengths),
            texts=[sample.text for sample in samples],
            keys=[sample.key for sample in samples],
        )

    def _prepare_image(self, sample: Sample, label: Sequence[int]) -> Image:
        """Return the image of `sample`, transformed and resized, with enough width for CTC to encode `label`."""
        if self.colour:
            image = cv2.cvtColor(sample.image, cv2.COLOR_BGR2RGB if sample.image.ndim == 3 else cv2.COLOR_GRAY2RGB)
        else:
            image = to_grey(sample.image)
        if self.transform:
            image = _convert_transformed_image(self.transform(image))
        min_width = max(1, self.stride * (count_min_ctc_frames(label) + 1))
        width = max(min_width, round(image.shape[1] * self.height / len(image)))
        if image.shape[:2] == (self.height, width):
            return image
        if _MIN_BILINEAR_SCALE * len(image) < self.height <= len(image):
            return cv2.resize(image, (width, self.height))
        return resize(image, self.height, width)


def _convert_transformed_image(result: Image) -> Image:
    """Return a transform's `result` as uint8. Raise `InkmillError` unless it is an image with levels up to 255."""
    image = np.asarray(result)
    is_image = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3))
    if not is_image or (image.dtype != np.uint8 and image.max() <= _MAX_NORMALIZED_LEVEL):
        raise InkmillError(
            "transform must return levels from 0 to 255 with shape (height, width) or (height, width, 3),"
            f" got {image.dtype} with shape {image.shape}; normalise batch.images instead"
        )
    return image if image.dtype == np.uint8 else np.clip(image, 0, 255).astype(np.uint8)


class Loader:
    """An iterable of `Batch`es. Each iteration is a new epoch, with as many samples as all the datasets together.

    Without weights, an epoch contains every sample once across all ranks. Every rank gets the same number of batches.

    Args:
        datasets: One dataset's path, several paths, or a mapping of paths to weights. With `{"a": 1, "b": 3}`, a
            quarter of the samples are from "a". A dataset yields all its samples before it repeats any.
        split: The split to read from each dataset.
        batch_size: The number of samples in a batch of one rank.
        height: The height in pixels to which images are resized.
        colour: Whether images are RGB instead of grey.
        charset: The graphemes, where class n is `charset[n - 1]`. It defaults to the graphemes of all the splits, so
            that the loaders of different splits agree.
        transform: A function that is applied to each image before it is resized, such as an augmentation.
        stride: The network's pixels per frame. A line with too few frames for CTC is widened, unless this is 0.
        workers: The number of worker processes. It does not affect the batches.
        seed: The seed of the sample order.
        epoch: The index of the first epoch, for resuming.
        rank: This process's rank. It defaults to the process group's or to the `RANK` environment variable.
        ranks: The number of ranks. It defaults to the process group's or to the `WORLD_SIZE` environment variable.
    """

    def __init__(
        self,
        datasets: Path | str | Sequence[Path | str] | Mapping[Path | str, float],
        split: Split = "train",
        *,
        batch_size: int = 32,
        height: int = 64,
        colour: bool = False,
        charset: Sequence[str] | None = None,
        transform: Callable[[Image], Image] | None = None,
        stride: int = 4,
        workers: int = 0,
        seed: int = 0,
        epoch: int = 0,
        rank: int | None = None,
        ranks: int | None = None,
    ) -> None:
        paths = [datasets] if isinstance(datasets, Path | str) else datasets
        sources = [Dataset(path, split) for path in paths]
        sizes = [len(source) for source in sources]
        weights = list(datasets.values()) if isinstance(datasets, Mapping) else sizes
        rank, world_size = resolve_process_rank(rank, ranks)
        for name, value in (("batch_size", batch_size), ("height", height), ("each weight", min(weights, default=1))):
            if value <= 0:
                raise ValueError(f"{name} must be > 0, got {value}")
        if sum(sizes) < world_size:
            raise ValueError(f"each rank needs a sample, but there are {sum(sizes)} samples for {world_size} ranks")
        self.charset = _resolve_charset(sources, split, charset)
        self.epoch = epoch
        class_ids = {grapheme: class_id for class_id, grapheme in enumerate(self.charset, 1)}
        self._sampler = _BatchSampler(sources, Mixture(sizes, weights, seed), batch_size, rank, world_size)
        self._reader = _BatchReader(sources, class_ids, height, colour, transform, stride)
        self._worker_count = workers

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Batch]:
        self._sampler.epoch = self.epoch
        self.epoch += 1
        pipeline = webdataset.DataPipeline(
            self._sampler.__iter__, webdataset.split_by_worker, self._reader.read_batches
        )
        yield from webdataset.WebLoader(
            pipeline, batch_size=None, num_workers=self._worker_count, collate_fn=_skip_collation
        )

    def decode(self, classes: Iterable[int]) -> str:
        """Return the text of the class IDs `classes` in logical order. Blanks are dropped, and repeats are kept."""
        return to_logical_text([self.charset[int(class_id) - 1] for class_id in classes if class_id])


def _resolve_charset(datasets: Sequence[Dataset], split: Split, charset: Sequence[str] | None) -> list[str]:
    """Return `charset` or, if it is None, all graphemes of `datasets`. It must cover the labels of `split`."""
    entries = [entry for dataset in datasets for entry in dataset.manifest.charset.items()]
    if charset is None:
        charset = sorted(add_mirrored_forms({grapheme for grapheme, _ in entries}))
    required_graphemes = add_mirrored_forms({grapheme for grapheme, counts in entries if counts.get(split)})
    if missing_graphemes := required_graphemes - set(charset):
        raise InkmillError(f"charset lacks {format_graphemes(sorted(missing_graphemes))}, which the labels contain")
    return list(charset)


def _skip_collation(batch: Batch) -> Batch:
    """Return `batch`, which is already collated. Unlike a lambda, this function can be pickled for the workers."""
    return batch
