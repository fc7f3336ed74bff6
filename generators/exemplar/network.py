"""The autoencoder of single letters.

Its input is a patch: a letter's bounding box resized to `PATCH_SHAPE`, so no wide or tall letter is clipped. The
decoder is conditioned on pen features, so a letter from another writer takes on some of this writer's stroke weight.
"""

import math

import torch
from torch import Tensor, nn

from inkmill.generators.training.layers import Residual

PATCH_SHAPE = 48, 40  # height and width
CODE_DIMENSION = 128
_BOTTLENECK_CHANNELS = 96
_BOTTLENECK_SHAPE = _BOTTLENECK_CHANNELS, PATCH_SHAPE[0] // 8, PATCH_SHAPE[1] // 8
_BOTTLENECK_SIZE = math.prod(_BOTTLENECK_SHAPE)
_COARSE_CHANNELS = 48
_MIDDLE_CHANNELS = 32


def _build_conv_block(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]


class LetterAutoencoder(nn.Module):
    """An encoder, a decoder, and a classifier of codes with `class_count` classes."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *_build_conv_block(nn.Conv2d(1, 24, 4, 2, 1)),
            *_build_conv_block(nn.Conv2d(24, 48, 3, 2, 1)),
            *_build_conv_block(nn.Conv2d(48, _BOTTLENECK_CHANNELS, 3, 2, 1)),
            nn.Flatten(),
            nn.Linear(_BOTTLENECK_SIZE, CODE_DIMENSION),
        )
        self.classifier = nn.Sequential(nn.Linear(CODE_DIMENSION + 4, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU())
        self.head = nn.Linear(256, class_count)
        self.pen = nn.Sequential(nn.Linear(4, 32), nn.GELU(), nn.Linear(32, _COARSE_CHANNELS + _MIDDLE_CHANNELS))
        self.to_map = nn.Sequential(
            Residual(nn.Linear(CODE_DIMENSION, 256), nn.GELU(), nn.Linear(256, CODE_DIMENSION)),
            nn.Linear(CODE_DIMENSION, _BOTTLENECK_SIZE),
            nn.GELU(),
            nn.Unflatten(1, _BOTTLENECK_SHAPE),
        )
        self.coarse = nn.Sequential(
            *_build_conv_block(nn.ConvTranspose2d(_BOTTLENECK_CHANNELS, _COARSE_CHANNELS, 4, 2, 1))
        )
        self.middle = nn.Sequential(*_build_conv_block(nn.ConvTranspose2d(_COARSE_CHANNELS, _MIDDLE_CHANNELS, 4, 2, 1)))
        self.fine = nn.Sequential(nn.Conv2d(_MIDDLE_CHANNELS, 16, 4, 2, 1), nn.PixelShuffle(4))
        self.to(memory_format=torch.channels_last)

    def encode(self, patches: Tensor) -> Tensor:
        """Map `patches` of shape (letters, *PATCH_SHAPE), with ink at 1, to codes (letters, CODE_DIMENSION)."""
        codes: Tensor = self.encoder(patches[:, None])
        return codes.float()

    def classify(self, codes: Tensor, boxes: Tensor) -> Tensor:
        """Return class logits for `codes`. The box features `boxes` distinguish letters such as "o" and "O"."""
        logits: Tensor = self.head(self.classifier(torch.cat([codes, boxes], 1)))
        return logits.float()

    def decode(self, codes: Tensor, boxes: Tensor, pens: Tensor) -> Tensor:
        """Return ink logits of shape (letters, *PATCH_SHAPE).

        Args:
            codes: The latent codes, with shape (letters, CODE_DIMENSION).
            boxes: The result of `compute_box_features`. A box's size determines how resizing scales its strokes.
            pens: The result of `compute_pen_features` for each letter, with shape (letters, 2).
        """
        gains = 1 + self.pen(torch.cat([pens, boxes[:, :2]], 1))[..., None, None]
        coarse_gains, middle_gains = gains.split([_COARSE_CHANNELS, _MIDDLE_CHANNELS], 1)
        features = self.coarse(self.to_map(codes).contiguous(memory_format=torch.channels_last))
        features = self.middle(features * coarse_gains)
        logits: Tensor = self.fine(features * middle_gains)[:, 0]
        return logits.float() - 2
