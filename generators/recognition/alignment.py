"""CTC forced alignment: the position of each letter of a label, and how well the network's output supports it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inkmill.generators.recognition.batching import batch_by_width, pad_batch, to_tensor
from inkmill.generators.recognition.config import FRAME_STRIDE
from inkmill.generators.recognition.ctc import Labels, decode_greedy
from inkmill.generators.recognition.networks.parts import Network
from inkmill.shards import Array, Image

_MIN_FRAME_POSTERIOR = 0.3  # A frame counts towards a letter's probability if its posterior exceeds this value.


class Alignment(NamedTuple):
    """The alignment of one line. Each array has one entry per letter of the label.

    Attributes:
        centres: The letter's x coordinate in pixels.
        margins: The largest amount, in nats, by which the network prefers another class in the letter's frames.
        probabilities: The letter's highest probability in any of its frames.
    """

    centres: Array
    margins: Array
    probabilities: Array


def align_lines(network: Network, lines: Sequence[Image], labels: Labels) -> list[Alignment]:
    """Align the normalised `lines` with `labels`, which consist of zero-based letter indices, using `network`."""
    alignments: dict[int, Alignment] = {}
    for indices, log_probs in _iter_batch_log_probs(network, lines):
        class_labels = to_classes([labels[index] for index in indices])
        alignments.update(zip(indices, align_log_probs(log_probs, class_labels), strict=True))
    return [alignments[index] for index in range(len(lines))]


def read_lines(network: Network, lines: Sequence[Image]) -> list[list[int]]:
    """Return the zero-based letter indices that `network` decodes greedily from each of the normalised `lines`."""
    labels = {}
    for indices, log_probs in _iter_batch_log_probs(network, lines):
        for index, line_log_probs in zip(indices, log_probs.unbind(1), strict=True):
            labels[index] = [class_id - 1 for class_id in decode_greedy(line_log_probs)]
    return [labels[index] for index in range(len(lines))]


def to_classes(labels: Labels) -> Labels:
    """Convert `labels` from zero-based letter indices to CTC class IDs, where 0 is the blank."""
    return [[letter_index + 1 for letter_index in label] for label in labels]


@torch.enable_grad()
def align_log_probs(log_probs: Tensor, labels: Labels) -> list[Alignment]:
    """Align `log_probs`, of shape (frames, batch, classes), with `labels`, which consist of class IDs.

    Each position in a label is treated as a distinct class. The gradient of the CTC loss then gives each frame's
    posterior over the positions.
    """
    lengths = [len(label) for label in labels]
    max_length = max(lengths)
    frame_count = len(log_probs)
    position_classes = torch.tensor([[0, *label, *[0] * (max_length - len(label))] for label in labels])
    log_probs = log_probs.detach().float().cpu()
    scores = log_probs.gather(2, position_classes.expand(frame_count, -1, -1))  # (frames, batch, 1 + max_length)
    normalised_scores = scores.log_softmax(-1).requires_grad_()
    positions = torch.arange(1, max_length + 1).expand(len(labels), -1)
    loss = functional.ctc_loss(normalised_scores, positions, [frame_count] * len(labels), lengths, reduction="sum")  # type: ignore[arg-type]
    (gradient,) = torch.autograd.grad(loss, normalised_scores)
    posterior = (normalised_scores.detach().exp() - gradient).clamp(min=0)

    frame_xs = FRAME_STRIDE * torch.arange(frame_count)[:, None, None]
    centres = (posterior * frame_xs).sum(0)[:, 1:] / posterior.sum(0)[:, 1:].clamp(min=1e-6)
    frame_margins = (posterior * (log_probs.amax(2, keepdim=True) - scores)).sum(2)
    probabilities = (scores.exp() * (posterior > _MIN_FRAME_POSTERIOR)).amax(0)[:, 1:]
    alignments = []
    for index, length in enumerate(lengths):
        line_centres = centres[index, :length]
        nearest_letters = torch.bucketize(frame_xs.flatten(), (line_centres[1:] + line_centres[:-1]) / 2)
        margins = torch.zeros(length).scatter_reduce(0, nearest_letters, frame_margins[:, index], "amax")
        margins = margins.nan_to_num(torch.inf)  # A label that needs more frames than its line has cannot be aligned.
        alignments.append(
            Alignment(line_centres.nan_to_num().numpy(), margins.numpy(), probabilities[index, :length].numpy())
        )
    return alignments


@torch.no_grad()
def _iter_batch_log_probs(network: Network, lines: Sequence[Image]) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the indices and the log-probabilities of each batch of `lines` of similar width."""
    device = next(network.parameters()).device
    for width, indices in batch_by_width([line.shape[1] for line in lines]):
        images = to_tensor(pad_batch([lines[index] for index in indices], width), device)
        yield indices, network(images[:, None])
