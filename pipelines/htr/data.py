"""Training batches from a weighted mixture of datasets. Each batch is a pure function of the seed and the step."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, islice
from typing import NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from inkmill.generators.recognition.augment import add_ruling, augment_line
from inkmill.generators.recognition.config import ARCH_DEFAULTS
from inkmill.generators.recognition.preprocess import WIDTH_STEP, compute_scaled_width, prepare_line
from inkmill.generators.rendering.textures import MAX_IMAGE_WIDTH
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.shards import Image, Rng
from inkmill.shards.ctc import count_min_ctc_frames
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import resize
from inkmill.shards.mixture import Mixture, bucket_by_width
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text import count_graphemes, get_visual_graphemes, split_graphemes

POOL_BATCH_COUNT = 16  # The lines of this many consecutive batches form a pool, which is bucketed by width.
_MAX_ASPECT_RATIO = 400  # A wider line is scaled down to this ratio of width to height.
_RULING_PROBABILITY = 0.25  # The `medium` architecture trains on this fraction of lines with ruling added.
_TARGET_FRAMES_PER_GRAPHEME = 2.5  # The `medium` architecture widens narrow handwriting to this many CTC frames.
_WIDTH_SCALE_SAMPLE_COUNT = 40  # A dataset's `width_scale` is estimated from at most this many lines.
_MAX_CACHED_DATASET_SIZE = 20_000  # A dataset of at most this many lines is decoded only once.
_MAX_CACHE_BYTES = 2 << 30  # All loader workers of a run share this limit.


class _PreparedLine(NamedTuple):
    image: Image  # The output of `prepare_line`.
    graphemes: list[str]  # The label in visual order, from left to right.


@dataclass(frozen=True)
class WeightedDataset:
    """One source of a training mixture.

    Attributes:
        dataset: The split to sample from.
        weight: The sampling weight, relative to the other sources.
        subset_indices: The indices of the samples to use, or None for all.
    """

    dataset: Dataset
    weight: float = 1
    subset_indices: Sequence[int] | None = None

    @property
    def is_real(self) -> bool:
        return self.dataset.manifest.is_real

    @property
    def selected_indices(self) -> Sequence[int]:
        return self.subset_indices or range(len(self.dataset))

    def count_graphemes(self) -> Counter[str]:
        """Return the count of each grapheme in the selected labels."""
        if self.subset_indices is not None:
            return count_graphemes(self.read_labels(len(self.subset_indices)))
        charset = self.dataset.manifest.charset
        return Counter({grapheme: counts["train"] for grapheme, counts in charset.items() if counts.get("train")})

    def read_labels(self, max_count: int) -> list[str]:
        """Return the labels of the first `max_count` selected samples."""
        indices = set(self.selected_indices[:max_count])
        rows = islice(self.dataset.iter_rows(), max(indices) + 1)
        return [row.text for index, row in enumerate(rows) if index in indices]

    @cached_property
    def width_scale(self) -> float:
        """The factor, from 1 to 3, by which `medium` widens these lines so that CTC has frames for every grapheme."""
        defaults = ARCH_DEFAULTS["medium"]
        index_step = 1 + len(self.selected_indices) // _WIDTH_SCALE_SAMPLE_COUNT
        frames_per_grapheme = []
        for index in self.selected_indices[::index_step]:
            sample = self.dataset[index]
            width = compute_scaled_width(prepare_line(sample.image, defaults.height, arch="medium"), defaults.height)
            frames_per_grapheme.append(width / (defaults.stride * len(split_graphemes(sample.text))))
        scale = _TARGET_FRAMES_PER_GRAPHEME / np.median(frames_per_grapheme)
        return round(float(np.clip(scale, 1, 3)), 2)

    def compute_fingerprint(self) -> str:
        """Return a digest of the shards, the weight and the subset. It is independent of the dataset's path."""
        return compute_text_sha256(repr([self.dataset.checksums, self.weight, self.subset_indices]))


def compute_real_fraction(line_count: int) -> float:
    """Return the fraction of a mixture with synthetic data that `line_count` real lines should make up.

    It grows with `line_count`, since a larger set can be sampled more often before the network overfits it.
    """
    return min(0.6, 0.04 * math.pow(line_count, 0.33))


class Batch(NamedTuple):
    """The input of one training step."""

    images: Image  # (batch_size, height, width), with a last axis of 3 channels in colour.
    labels: list[list[str]]  # The graphemes of each line in visual order, from left to right.


@dataclass
class BatchLoader:
    """Samples, buckets and augments training batches.

    Attributes:
        sources: The datasets to sample from.
        config: The source of the seed, the batch size, the architecture and the augmentation switch.
        height: The network's input height in pixels.
    """

    sources: Sequence[WeightedDataset]
    config: HtrTrainingConfig
    height: int
    _pool_index: int = field(default=-1, init=False)
    _pool: Sequence[Sequence[_PreparedLine]] = field(default=(), init=False)
    _cache: dict[tuple[int, int], _PreparedLine] = field(default_factory=dict, init=False)
    _cache_bytes: int = field(default=0, init=False)

    @cached_property
    def _mixture(self) -> Mixture:
        sizes = [len(source.selected_indices) for source in self.sources]
        weights = [source.weight for source in self.sources]
        return Mixture(sizes, weights, self.config.seed)

    def sample_batch(self, step: int) -> Batch:
        """Return the batch of training step `step`."""
        pool_index, batch_index = divmod(step, POOL_BATCH_COUNT)
        if pool_index != self._pool_index:
            self._pool = self._sample_pool(pool_index)
            self._pool_index = pool_index
        images, labels = zip(*self._pool[batch_index], strict=True)
        return self.collate_batch(images, labels, step)

    def collate_batch(self, images: Sequence[Image], labels: Sequence[list[str]], step: int) -> Batch:
        """Resize the prepared `images` to one width and stack them with `labels`. `step` seeds the augmentation."""
        rng = Rng(self.config.seed, step, "augment")
        width = self._sample_batch_width(images, labels, rng)
        if not self.config.augment:
            return Batch(np.stack([resize(image, self.height, width) for image in images]), list(labels))
        images = [augment_line(image, self.height, width, rng) for image in images]
        if ARCH_DEFAULTS[self.config.arch].is_for_manuscripts:
            images = [add_ruling(image, rng) if rng.bernoulli(_RULING_PROBABILITY) else image for image in images]
        return Batch(np.stack(images), list(labels))

    def _sample_batch_width(self, images: Sequence[Image], labels: Sequence[list[str]], rng: Rng) -> int:
        """Return the width of the middle one of `images`, increased if CTC needs more frames for one of `labels`."""
        defaults = ARCH_DEFAULTS[self.config.arch]
        stretch = rng.uniform(0.75, 1.25) if self.config.augment else 1
        if not defaults.stride:  # TrOCR takes square images.
            return self.height
        min_width = defaults.stride * (max(map(count_min_ctc_frames, labels)) + 2)
        width = max(compute_scaled_width(images[len(images) // 2], self.height) * stretch, min_width)
        if self.config.augment and defaults.is_for_manuscripts:
            # Only four widths in each octave are used, since a CPU compiles kernels for each shape and caches few.
            multiple = 1 << (int(math.log2(width)) - 2)
            width = multiple * max(round(width / multiple), math.ceil(min_width / multiple))
        clipped_width = int(min(width, _MAX_ASPECT_RATIO * self.height, MAX_IMAGE_WIDTH))
        return math.ceil(clipped_width / WIDTH_STEP) * WIDTH_STEP

    def _sample_pool(self, pool_index: int) -> Sequence[Sequence[_PreparedLine]]:
        """Return the `POOL_BATCH_COUNT` batches of pool `pool_index`, each with lines of similar width."""
        rng = Rng(self.config.seed, pool_index, "pool")
        batch_size = self.config.batch_size
        pool_size = POOL_BATCH_COUNT * batch_size
        index_pairs = self._mixture.get_sample_indices(pool_index * pool_size, (pool_index + 1) * pool_size)
        lines = [
            self._load_line(source_index, self.sources[source_index].selected_indices[index])
            for source_index, index in index_pairs
        ]

        # Sources smaller than the pool are bucketed in chunks, or each batch would hold copies of one line.
        line_count = sum(len(source.selected_indices) for source in self.sources)
        chunk_size = batch_size * max(1, line_count // batch_size)
        if chunk_size < len(lines):
            lines = rng.shuffled(lines)

        def sample_sort_key(line: _PreparedLine) -> float:
            return float(line.image.shape[1] / len(line.image) * rng.uniform(0.9, 1.1))

        batches: list[Sequence[_PreparedLine]] = []
        for chunk in batched(lines, chunk_size):
            batches.extend(bucket_by_width(chunk, len(chunk) // batch_size, sample_sort_key))
        return rng.shuffled(batches)

    def _load_line(self, source_index: int, sample_index: int) -> _PreparedLine:
        if cached_line := self._cache.get((source_index, sample_index)):
            return cached_line
        source = self.sources[source_index]
        sample = source.dataset[sample_index]
        image = prepare_line(sample.image, self.height, self.config.colour, self.config.arch)
        if ARCH_DEFAULTS[self.config.arch].is_for_manuscripts:
            width = min(MAX_IMAGE_WIDTH, round(image.shape[1] * source.width_scale))
            image = resize(image, len(image), width)
        line = _PreparedLine(image, get_visual_graphemes(sample.text))

        worker_info = get_worker_info()
        max_bytes = _MAX_CACHE_BYTES // (worker_info.num_workers if worker_info else 1)
        if len(source.selected_indices) <= _MAX_CACHED_DATASET_SIZE and self._cache_bytes < max_bytes:
            self._cache[source_index, sample_index] = line
            self._cache_bytes += image.size
        return line
