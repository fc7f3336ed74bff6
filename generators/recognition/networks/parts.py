"""The base classes and building blocks of the recognition networks.

Images have the shape (batch, channels, height, width). All lines of a batch have the same width, so no layer needs a
padding mask. Sequences have the shape (batch, frames, features).
"""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkmill.generators.recognition.ctc import Labels, beam_search, ctc_loss
from inkmill.generators.recognition.language_model import NgramModel
from inkmill.generators.training.devices import to_device

_BOUNDARY_TOKEN = 0  # A decoder uses the class of the CTC blank as both its start and its end token.
_IGNORE_INDEX = -100  # `cross_entropy` ignores this target.


@dataclass(frozen=True)
class NetworkConfig:
    """The dimensions from which a network is built.

    Attributes:
        class_count: Number of classes, including the blank.
        in_channels: Number of image channels.
        height: Image height in pixels.
        shrink: Divisor of every layer width. 1 gives the published size.
    """

    class_count: int
    in_channels: int
    height: int
    shrink: int

    def scale_width(self, width: int) -> int:
        """Return the published layer `width` divided by `shrink`, rounded so that the attention heads divide it."""
        if self.shrink == 1:
            return width
        shrunk_width = width // self.shrink
        multiple = 24 if shrunk_width >= 24 else 8
        return max(8, shrunk_width // multiple * multiple)

    def scale_widths(self, *widths: int) -> list[int]:
        """Return `scale_width` of each of `widths`."""
        return [self.scale_width(width) for width in widths]


class Decoder(nn.Module):
    """Base class of the autoregressive decoders.

    A subclass's `forward(frames, tokens)` returns the logits of each next token, as (batch, tokens, classes).
    """

    label_smoothing = 0.0

    def compute_loss(self, frames: Tensor, labels: Labels) -> Tensor:
        """Return the cross-entropy of `labels` given the encoder's `frames`, with teacher forcing."""
        sequences = [torch.tensor([_BOUNDARY_TOKEN, *label, _BOUNDARY_TOKEN]) for label in labels]
        padded_sequences = nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=_IGNORE_INDEX)
        tokens = to_device(padded_sequences.numpy(), frames.device)
        logits = self(frames, tokens[:, :-1].clamp(min=_BOUNDARY_TOKEN))
        return functional.cross_entropy(
            logits.float().transpose(1, 2), tokens[:, 1:], label_smoothing=self.label_smoothing
        )

    def decode_greedy(self, frames: Tensor, max_length: int) -> list[list[int]]:
        """Return at most `max_length` class IDs for each line of the encoder's `frames`."""
        tokens = torch.full((len(frames), 1), _BOUNDARY_TOKEN, device=frames.device)
        while tokens.shape[1] <= max_length and not (tokens[:, 1:] == _BOUNDARY_TOKEN).any(1).all():
            next_tokens = self(frames, tokens)[:, -1:].argmax(-1)
            tokens = torch.cat([tokens, next_tokens], 1)
        return [list(takewhile(lambda token: token != _BOUNDARY_TOKEN, row)) for row in tokens[:, 1:].tolist()]


class Network(nn.Module):
    """An `encoder` from images to frames, with a CTC `head`, a `decoder`, or both.

    With both, their losses have equal weight, and inference uses the decoder.
    """

    def __init__(self, encoder: Any, head: nn.Module | None, decoder: Decoder | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.decoder = decoder

    def forward(self, images: Tensor) -> Tensor:
        """Return the CTC log-probabilities of `images`, as (frames, batch, classes)."""
        return self._compute_log_probs(self.encoder(images))

    def _compute_log_probs(self, frames: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(frames).float().log_softmax(-1).transpose(0, 1)  # type: ignore[no-any-return]

    def compute_loss(self, images: Tensor, labels: Labels) -> Tensor:
        """Return the training loss of `images` with the class IDs `labels`."""
        frames = self.encoder(images)
        losses = []
        if self.decoder is not None:
            losses.append(self.decoder.compute_loss(frames, labels))
        if self.head is not None:
            losses.append(ctc_loss(self._compute_log_probs(frames), labels))
        return torch.stack(losses).mean()

    def predict_labels(
        self, images: Tensor, max_length: int, language_model: NgramModel | None = None
    ) -> list[list[int]]:
        """Return the class IDs of each of `images`. `max_length` applies to a decoder, and `language_model` to CTC."""
        frames = self.encoder(images)
        if self.decoder is not None:
            return self.decoder.decode_greedy(frames, max_length)
        assert self.head is not None
        probabilities = self.head(frames).float().softmax(-1).cpu().numpy()
        return [beam_search(line_probabilities, language_model) for line_probabilities in probabilities]


class ColumnsToSequence(nn.Module):
    """Converts a feature map to a sequence in which each column is one frame."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 2, 1).flatten(2)


class BidirectionalLSTM(nn.LSTM):
    """An LSTM of `layer_count` layers from `input_size` to 2 * `hidden_size` features, with `dropout` between them."""

    def __init__(self, input_size: int, hidden_size: int, layer_count: int, dropout: float) -> None:
        super().__init__(input_size, hidden_size, layer_count, batch_first=True, dropout=dropout, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not x.is_cuda:
            return super().forward(x)[0]
        with torch.autocast("cuda", enabled=False):  # Autocast would select float16, where small gradients underflow.
            return super().forward(x.float())[0]


class PositionalEncoding(nn.Dropout):
    """Adds sinusoidal position embeddings to a sequence of any length, and then applies dropout."""

    def forward(self, x: Tensor) -> Tensor:
        _, frame_count, width = x.shape
        frequencies = torch.exp(torch.arange(0, width, 2, device=x.device) * (-math.log(10_000) / width))
        angles = torch.arange(frame_count, device=x.device)[:, None] * frequencies
        return super().forward(x + torch.stack([angles.sin(), angles.cos()], -1).flatten(1))


def build_conv_norm_activation(conv: nn.Conv2d, negative_slope: float = 0) -> nn.Sequential:
    """Return `conv` followed by batch normalisation and a ReLU, which is leaky if `negative_slope` is not 0."""
    activation = nn.LeakyReLU(negative_slope, inplace=True) if negative_slope else nn.ReLU(inplace=True)
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), activation)


def build_conv_block(
    in_channels: int, out_channels: int, stride: tuple[int, int] = (1, 1), negative_slope: float = 0
) -> nn.Sequential:
    """Return `build_conv_norm_activation` of a 3x3 convolution from `in_channels` to `out_channels` with `stride`."""
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return build_conv_norm_activation(conv, negative_slope)


def build_encoder_layers(
    width: int,
    *,
    layer_count: int,
    head_count: int,
    feedforward_width: int,
    dropout: float,
    pre_norm: bool,
    activation: str = "relu",
) -> list[nn.Module]:
    """Return independently initialised transformer encoder layers.

    Args:
        width: Number of features per frame.
        layer_count: Number of layers.
        head_count: Number of attention heads.
        feedforward_width: Hidden size of the feed-forward block.
        dropout: Dropout probability.
        pre_norm: Whether layer normalisation precedes each block, instead of following it.
        activation: Name of the feed-forward block's activation function.
    """
    return [
        nn.TransformerEncoderLayer(
            width, head_count, feedforward_width, dropout, activation, batch_first=True, norm_first=pre_norm
        )
        for _ in range(layer_count)
    ]
