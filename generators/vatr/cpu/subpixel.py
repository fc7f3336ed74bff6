"""The paper's image decoder in sub-pixel and Winograd form, which gives the same results in fewer multiplications."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkmill.generators.training.layers import Residual

# These are the input, kernel and output transforms of Winograd's F(4, 3) vertically, and of F(2, 3) horizontally.
_VERTICAL_TRANSFORMS = (
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [
        [1 / 4, 0, 0],
        [-1 / 6] * 3,
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)
_HORIZONTAL_TRANSFORMS = (
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [1 / 2] * 3, [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)
_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM = (
    torch.kron(torch.tensor(vertical).float(), torch.tensor(horizontal).float())
    for vertical, horizontal in zip(_VERTICAL_TRANSFORMS, _HORIZONTAL_TRANSFORMS, strict=True)
)
# After 2x nearest-neighbour upsampling, the five taps of an even or an odd pixel fall on these three input pixels.
_TAP_SOURCE_INDICES = torch.tensor([[0, 0, 1, 1, 2], [0, 1, 1, 2, 2]])


class _WinogradConv(nn.Module):
    """A 3x3 convolution in tiles of 4x2 pixels, each of which takes 24 multiplications in place of 72."""

    def __init__(self, weight: Tensor, padding_mode: str) -> None:
        super().__init__()
        self._padding_mode = padding_mode
        self._weight = torch.einsum("tk,oik->tio", _KERNEL_TRANSFORM, weight.flatten(2)).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        batch_size, channels, height, width = x.shape
        padded = functional.pad(x, (1, 1, 1, 1), self._padding_mode).permute(0, 2, 3, 1)
        tiles = padded.unfold(1, 6, 4).unfold(2, 4, 2).permute(4, 5, 0, 1, 2, 3).reshape(24, -1)
        products = (_INPUT_TRANSFORM @ tiles).view(24, -1, channels) @ self._weight
        output = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(4, 2, batch_size, height // 4, width // 2, -1)
        return output.permute(2, 3, 0, 4, 1, 5).reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)


class _SubpixelConv(nn.Module):
    """2x nearest-neighbour upsampling and a 5x5 convolution, as four 3x3 convolutions at the input resolution."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        tap_sources = functional.one_hot(_TAP_SOURCE_INDICES).float()
        subpixel_weight = torch.einsum("ayr,bxc,oiyx->aboirc", tap_sources, tap_sources, weight).flatten(0, 2)
        self._conv = _WinogradConv(subpixel_weight, "replicate")
        self._edge_row_kernels = _extract_edge_kernels(weight, axis=2)
        self._edge_column_kernels = _extract_edge_kernels(weight, axis=3)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, _, height, width = x.shape
        output = self._conv(x).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1)).transpose(2, 3)
        output = output.reshape(batch_size, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
        # Reflection differs from replication only in the outermost tap, so only the outermost pixels need correction.
        for edge, inner in ((0, 1), (-1, -2)):
            row_difference = (x[:, :, inner] - x[:, :, edge]).repeat_interleave(2, 2)
            row_difference = functional.pad(row_difference, (2, 2), "reflect")
            output[:, :, edge] += functional.conv2d(row_difference[:, :, None], self._edge_row_kernels[edge])[:, :, 0]
            column_difference = (x[..., inner] - x[..., edge]).repeat_interleave(2, 2)
            column_difference = functional.pad(column_difference, (2, 2), "replicate")
            output[..., edge] += functional.conv2d(column_difference[..., None], self._edge_column_kernels[edge])[
                ..., 0
            ]
        return output  # type: ignore[no-any-return]


class _ChannelsLastInstanceNorm(nn.Module):
    """Instance normalisation that keeps the memory format. It cancels a preceding bias, so that is never added."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.group_norm(x, x.shape[1])


class _SingleChannelConv(nn.Module):
    """A convolution to one channel, for which torch is slow. It sums over the channels, and then over the taps."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._weight = conv.weight.detach()[0].flatten(1)
        self._bias = conv.bias
        self._kernel_size = conv.kernel_size[0]

    def forward(self, x: Tensor) -> Tensor:
        batch_size, _, height, width = x.shape
        kernel_size = self._kernel_size
        tap_sums = (self._weight.T @ x.flatten(2)).unflatten(2, (height, width))
        tap_sums = functional.pad(tap_sums, (kernel_size // 2,) * 4, "reflect")
        batch_stride, tap_stride, row_stride, _ = tap_sums.stride()
        shifted_sums = tap_sums.as_strided(
            (batch_size, kernel_size, kernel_size, height, width),
            (batch_stride, kernel_size * tap_stride + row_stride, tap_stride + 1, row_stride, 1),
        )
        return shifted_sums.sum((1, 2))[:, None] + self._bias  # type: ignore[operator]


@torch.no_grad()
def build_subpixel_decoder(decoder: nn.Sequential) -> nn.Sequential:
    """Return an equivalent of `decoder`, an image decoder of the paper's architecture, for inference only."""
    layers: list[nn.Module] = []
    for layer in decoder:
        match layer:
            case Residual():
                layers.append(Residual(*build_subpixel_decoder(layer.branch)))
            case nn.Conv2d(out_channels=1):
                layers.append(_SingleChannelConv(layer))
            case nn.Conv2d(kernel_size=(5, 5)):
                layers.append(_SubpixelConv(layer.weight))
            case nn.Conv2d():
                layers.append(_WinogradConv(layer.weight, "reflect"))
            case nn.InstanceNorm2d():
                layers.append(_ChannelsLastInstanceNorm())
            case nn.Upsample():
                pass  # The next convolution includes the upsampling.
            case _:
                layers.append(layer)
    return nn.Sequential(*layers)


def _extract_edge_kernels(weight: Tensor, axis: int) -> list[Tensor]:
    """Return the first and the last slice of the 5x5 kernel `weight` along `axis`."""
    return [weight.narrow(axis, index, 1).contiguous(memory_format=torch.channels_last) for index in (0, 4)]
