"""Layer fusion for the compact networks, which gives the same results in fewer operations."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from inkmill.generators.training.layers import Residual


@torch.no_grad()
def fuse_layers(network: nn.Sequential) -> nn.Sequential:
    """Return `network` with each batch norm and 2x upsampling fused into its convolution, which must be zero-padded."""
    layers: list[nn.Module] = []
    for layer in network.eval():
        if isinstance(layer, nn.BatchNorm2d):
            layer = fuse_conv_bn_eval(layers.pop(), layer)  # type: ignore[type-var]
            if layers and isinstance(layers[-1], nn.Upsample):
                layers.pop()
                layer = _fuse_upsampling(layer)  # type: ignore[arg-type]
        elif isinstance(layer, Residual):
            layer = Residual(*fuse_layers(layer.branch))
        elif isinstance(layer, nn.PixelShuffle):
            layers.append(_build_strided_conv(layers.pop()))  # type: ignore[arg-type]
            layer = nn.Sequential(nn.PixelShuffle(2), layer)
        layers.append(nn.ReLU(inplace=True) if isinstance(layer, nn.ReLU) else layer)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def _fuse_upsampling(conv: nn.Conv2d) -> nn.Module:
    """Return a transposed convolution that equals 2x nearest-neighbour upsampling followed by the 3x3 `conv`."""
    transposed_conv = nn.ConvTranspose2d(conv.in_channels, conv.out_channels, 4, 2, 1)
    kernel = 4 * functional.avg_pool2d(functional.pad(conv.weight, (1, 1, 1, 1)), 2, 1)
    transposed_conv.weight = nn.Parameter(kernel.flip(2, 3).transpose(0, 1))
    transposed_conv.bias = conv.bias
    return transposed_conv


def _build_strided_conv(conv: nn.Conv2d) -> nn.Module:
    """Return a convolution of stride 2 that outputs each 2x2 block of the result of `conv` as channels.

    This is faster because a convolution with a few output channels costs as much as one with 16.
    """
    assert conv.bias is not None
    kernel_size = conv.kernel_size[0]
    strided_conv = nn.Conv2d(conv.in_channels, 4 * conv.out_channels, kernel_size + 1, 2, kernel_size // 2)
    shifted_kernels = [functional.pad(conv.weight, (dx, 1 - dx, dy, 1 - dy)) for dy in (0, 1) for dx in (0, 1)]
    strided_conv.weight = nn.Parameter(torch.stack(shifted_kernels, 1).flatten(0, 1))
    strided_conv.bias = nn.Parameter(conv.bias.repeat_interleave(4))
    return strided_conv
