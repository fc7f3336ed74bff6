"""Batching lines of different widths, and converting them between arrays and tensors."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.training.devices import to_device
from inkmill.shards import Image

_MAX_BATCH_WIDTH = 1536  # Sum of the line widths in a batch, in pixels. A larger batch would not fit the CPU cache.


def batch_by_key[Key: Hashable](
    keys: Iterable[Key], get_batch_size: Callable[[Key], int]
) -> Iterator[tuple[Key, list[int]]]:
    """Yield (key, indices) for batches of the indices of equal `keys`, such as widths.

    A full batch has `get_batch_size(key)` indices, and at least 1.
    """
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    for key, indices in indices_by_key.items():
        for batch in batched(indices, max(1, get_batch_size(key))):
            yield key, list(batch)


def batch_by_width(widths: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Yield (padded width, indices) for batches of similar `widths`.

    A line's padded width depends only on its own width, so its result does not depend on the rest of its batch.
    """
    return batch_by_key(map(_round_up_width, widths), lambda width: _MAX_BATCH_WIDTH // width)


def _round_up_width(width: int) -> int:
    """Round `width` up to a multiple of a sixteenth of the next power of two, or of 16 if that is larger."""
    multiple = max(16, (1 << width.bit_length()) // 16)
    return -(-width // multiple) * multiple


def pad_batch(lines: Sequence[Image], width: int) -> Image:
    """Stack `lines` into a (batch, LINE_HEIGHT, `width`) array, cropping each or padding it with white on the right."""
    batch = np.full((len(lines), LINE_HEIGHT, width), 255, np.uint8)
    for padded_line, line in zip(batch, lines, strict=True):
        padded_line[:, : line.shape[1]] = line[:, :width]
    return batch


def to_tensor(images: Image, device: torch.device) -> Tensor:
    """Return the 8-bit `images` as a tensor on `device`, in which ink is -1 and paper is 1."""
    return to_device(images, device) / 127.5 - 1


def to_images(pixels: Tensor) -> Image:
    """Return `pixels`, which range from -1 to 1, as an 8-bit array. This inverts `to_tensor`."""
    return ((pixels.detach() + 1) * 127.5).round().byte().cpu().numpy()
