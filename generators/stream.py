"""A recipe as an endless torch dataset, for training jobs that store no samples."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import cv2
import torch
from torch.utils.data import IterableDataset, get_worker_info

from inkmill.generators.make import Synthesiser
from inkmill.generators.protocol import parse_sample_index
from inkmill.generators.recipe import Recipe
from inkmill.shards import Sample, SkippedItem
from inkmill.shards.building.screening import screen_samples
from inkmill.shards.loader import resolve_process_rank

STREAM_BLOCK_SIZE = 256  # The number of consecutive samples that one loader worker renders.
# The distance between the starts of two epochs. It is prime, so that they start at different lines of a verbatim text.
_BLOCKS_PER_EPOCH = 2**31 - 1
_MAX_WORKERS = 1024


class Stream(IterableDataset[Sample]):
    """Yields the training split of a recipe, and then new samples for ever, with the same fraction of top-ups.

    Each iteration over the stream is a new epoch with different samples. Blocks of samples are assigned in turn to
    every loader worker of every rank, so no sample is yielded twice.

    Args:
        recipe: The options that determine the samples.
        start: The number of samples to skip in the first epoch, counted over all ranks, to resume within it.
        rank: The index of this process. It defaults to the process group's rank, or else to `RANK`.
        ranks: The number of processes. It defaults to the process group's size, or else to `WORLD_SIZE`.
        epoch: The index of the first epoch.

    Attributes:
        charset: The graphemes that the labels may hold.
    """

    def __init__(
        self, recipe: Recipe, start: int = 0, rank: int | None = None, ranks: int | None = None, epoch: int = 0
    ) -> None:
        self._rank, self._world_size = resolve_process_rank(rank, ranks)
        if start < 0 or epoch < 0:
            raise ValueError(f"start and epoch must be >= 0, got {start} and {epoch}")
        recipe.check_unused_options()
        self._synthesiser = Synthesiser(recipe, worker_count=1)
        self._start = start
        self._first_epoch = epoch
        self.charset = self._synthesiser.get_charset()
        # A DataLoader gives each worker a new copy of the stream in each epoch, so only shared memory can count epochs.
        self._epoch_counts = torch.zeros(_MAX_WORKERS, dtype=torch.int64, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch_counts.share_memory_()  # A copy that `pickle` or `deepcopy` made is in private memory.

    def __iter__(self) -> Iterator[Sample]:
        worker_id = 0
        worker_count = 1
        if worker_info := get_worker_info():
            worker_id = worker_info.id
            worker_count = worker_info.num_workers
            cv2.setNumThreads(1)

        previous_epoch_count = int(self._epoch_counts[worker_id])
        self._epoch_counts[worker_id] += 1
        start_index = (self._first_epoch + previous_epoch_count) * _BLOCKS_PER_EPOCH * STREAM_BLOCK_SIZE
        if previous_epoch_count == 0:
            start_index += self._start

        items = self._render_blocks(
            start_index,
            block_offset=worker_id * self._world_size + self._rank,
            block_step=worker_count * self._world_size,
        )
        return (item for item in screen_samples(items, self._synthesiser.skip_hint) if isinstance(item, Sample))

    def _render_blocks(self, start_index: int, block_offset: int, block_step: int) -> Iterator[Sample | SkippedItem]:
        """Yield the items of every `block_step`th block, beginning `block_offset` blocks after that of `start_index`.

        Samples before `start_index` are rendered with their block, and then dropped.
        """
        for block_index in count(start_index // STREAM_BLOCK_SIZE + block_offset, block_step):
            indices = range(block_index * STREAM_BLOCK_SIZE, (block_index + 1) * STREAM_BLOCK_SIZE)
            block_items = list(self._synthesiser.render_samples("train", indices))
            for item in block_items:
                if isinstance(item, SkippedItem) or parse_sample_index(item.key) >= start_index:
                    yield item
