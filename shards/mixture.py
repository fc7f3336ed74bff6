"""The order of training samples. Any range of that order can be computed from the seed alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from inkmill.shards.rng import Rng
from inkmill.shards.sample import Array

_BLOCK_SIZE = 4096  # A block is this many consecutive samples of a dataset.
_BLOCKS_PER_WINDOW = 32  # A window is this many random blocks, whose samples are shuffled together.


@dataclass
class Mixture:
    """An endless, weighted sequence of samples from several datasets.

    Each dataset yields all of its samples, shuffled, before it repeats any. A large dataset is shuffled one window at
    a time, so that only a few of its shards are read at once.

    Attributes:
        sizes: The number of samples in each dataset.
        weights: The relative frequency of each dataset in the sequence.
        seed: The seed of the shuffles.
    """

    sizes: Sequence[int]
    weights: Sequence[float]
    seed: int
    # It maps each dataset's index to the (epoch, window index) and the sample indices of its most recent window.
    _cached_windows: dict[int, tuple[tuple[int, int], Array]] = field(default_factory=dict, init=False)

    def get_sample_indices(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Return (dataset index, sample index) for the sequence's positions `start` to `stop`, grouped by dataset."""
        draw_ranges = map(range, self._count_draws(start), self._count_draws(stop))
        return [
            (dataset_index, self._get_sample_index(dataset_index, draw_index))
            for dataset_index, draw_range in enumerate(draw_ranges)
            for draw_index in draw_range
        ]

    def _count_draws(self, total_count: int) -> list[int]:
        """Return how many of the sequence's first `total_count` samples come from each dataset.

        Each dataset takes its weighted fraction of the count that the earlier datasets leave.
        """
        remaining_weights = list(accumulate(reversed(self.weights)))[::-1]
        remaining_count = total_count
        draw_counts = []
        for weight, remaining_weight in zip(self.weights, remaining_weights, strict=True):
            draw_counts.append(round(remaining_count * weight / remaining_weight))
            remaining_count -= draw_counts[-1]
        return draw_counts

    def _get_sample_index(self, dataset_index: int, draw_index: int) -> int:
        """Return the index of the sample that the dataset at `dataset_index` yields on its draw `draw_index`."""
        epoch, epoch_offset = divmod(draw_index, self.sizes[dataset_index])
        window_index, window_offset = divmod(epoch_offset, _BLOCK_SIZE * _BLOCKS_PER_WINDOW)
        cached_key, sample_indices = self._cached_windows.get(dataset_index, (None, None))
        if sample_indices is None or cached_key != (epoch, window_index):
            sample_indices = self._shuffle_window(dataset_index, epoch, window_index)
            self._cached_windows[dataset_index] = (epoch, window_index), sample_indices
        return int(sample_indices[window_offset])

    def _shuffle_window(self, dataset_index: int, epoch: int, window_index: int) -> Array:
        size = self.sizes[dataset_index]
        rng = np.random.default_rng(Rng(self.seed, dataset_index, epoch).randrange(1 << 32))
        full_block_count = size // _BLOCK_SIZE
        block_order = np.r_[rng.permutation(full_block_count), full_block_count]  # The partial block comes last.
        blocks = block_order[window_index * _BLOCKS_PER_WINDOW :][:_BLOCKS_PER_WINDOW]
        sample_indices = (blocks[:, None] * _BLOCK_SIZE + np.arange(_BLOCK_SIZE)).ravel()
        shuffled_indices: Array = rng.permutation(sample_indices[sample_indices < size])
        return shuffled_indices


def bucket_by_width[Item](
    items: Sequence[Item], batch_count: int, get_width: Callable[[Item], float]
) -> list[list[Item]]:
    """Sort `items` by `get_width`, and split them into `batch_count` batches of nearly equal size."""
    sorted_items = sorted(items, key=get_width)
    boundaries = (len(items) * index // batch_count for index in range(batch_count + 1))
    return [sorted_items[start:stop] for start, stop in pairwise(boundaries)]
