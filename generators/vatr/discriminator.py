"""The VATr++ discriminator, which also serves as the writer classifier."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from inkmill.generators.vatr.architecture import VatrArchitecture


class _PooledConv(nn.Conv2d):
    """A 3x3 convolution and 2x2 average pooling, as one 4x4 convolution with 2.25 times fewer operations."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, functional.avg_pool2d(self.weight, 2, 1, 1), self.bias, 2, 1)


class _DiscriminatorBlock(nn.Module):
    """BigGAN's discriminator block. Every block but the last halves the resolution."""

    def __init__(self, in_channels: int, out_channels: int, is_last: bool) -> None:
        super().__init__()
        second_conv_class = nn.Conv2d if is_last else _PooledConv
        self.main = nn.Sequential(
            nn.Identity() if in_channels == 1 else nn.ReLU(),
            nn.Conv2d(in_channels, out_channels, 3, 1, 1),
            nn.ReLU(inplace=True),
            second_conv_class(out_channels, out_channels, 3, 1, 1),
        )
        self.shortcut = (
            nn.Identity() if is_last else nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(in_channels, out_channels, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.shortcut(x)  # type: ignore[no-any-return]


class Discriminator(nn.Module):
    """A spectrally normalised ResNet over word images.

    Args:
        architecture: Gives the channels of the blocks.
        output_count: 1 for the discriminator, or the number of writers for the writer classifier.
    """

    def __init__(self, architecture: VatrArchitecture, output_count: int) -> None:
        super().__init__()
        channels = architecture.discriminator_channels
        blocks = [
            _DiscriminatorBlock(in_channels, out_channels, is_last=index == len(channels) - 1)
            for index, (in_channels, out_channels) in enumerate(pairwise((1, *channels)))
        ]
        self.trunk = nn.Sequential(*blocks, nn.ReLU())
        self.head = nn.Linear(channels[-1], output_count)
        weighted_layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        for layer in weighted_layers:
            nn.init.normal_(layer.weight, std=0.02)
            spectral_norm(layer, eps=1e-8)

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` (words, LINE_HEIGHT, width) to scores (words, output_count)."""
        features = self.trunk(images[:, None].contiguous(memory_format=torch.channels_last))
        return self.head(features.sum((2, 3)))  # type: ignore[no-any-return]
