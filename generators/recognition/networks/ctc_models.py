"""The recognition networks that decode with CTC alone.

The position of a layer in an `nn.Sequential` is part of its tensor names in stored models.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkmill.generators.recognition.networks.parts import (
    BidirectionalLSTM,
    ColumnsToSequence,
    Network,
    NetworkConfig,
    PositionalEncoding,
    build_conv_block,
    build_conv_norm_activation,
    build_encoder_layers,
)
from inkmill.generators.training.layers import BasicBlock, Residual

_MASK_SPAN_FRAMES = 8


def build_quick(config: NetworkConfig) -> Network:
    """Return inkmill's smallest network for `config`."""
    return _build_conv_lstm(config, channels=(32, 64, 96, 192), stride=2, dilations=(1, 2))


def build_medium(config: NetworkConfig) -> Network:
    """Return inkmill's larger network, which the starter recogniser uses, for `config`."""
    return _build_conv_lstm(config, channels=(32, 64, 128, 256), stride=3, dilations=(1, 2, 4), dropout=0.15)


def _build_conv_lstm(
    config: NetworkConfig, channels: Sequence[int], stride: int, dilations: Sequence[int], dropout: float = 0
) -> Network:
    """Return a network that downsamples by `stride` in its first layer and has one small LSTM.

    On a CPU, full-resolution convolutions and recurrent layers would otherwise take most of the time.
    """
    stem_channels, stage1_channels, stage2_channels, width = config.scale_widths(*channels)
    feature_height = -(-config.height // (4 * stride))
    dropout_layers = [nn.Dropout(dropout)] if dropout else []
    stem = nn.Conv2d(config.in_channels, stem_channels, 2 * stride + 1, stride, padding=stride, bias=False)
    encoder = nn.Sequential(
        build_conv_norm_activation(stem),
        build_conv_block(stem_channels, stage1_channels, stride=(2, 2)),
        Residual(build_conv_block(stage1_channels, stage1_channels)),
        build_conv_block(stage1_channels, stage2_channels, stride=(2, 1)),
        Residual(build_conv_block(stage2_channels, stage2_channels)),
        build_conv_norm_activation(nn.Conv2d(stage2_channels, width, (feature_height, 1), bias=False)),
    )
    for dilation in dilations:
        conv = nn.Conv2d(width, width, (1, 3), padding=(0, dilation), dilation=dilation, bias=False)
        encoder.append(Residual(build_conv_norm_activation(conv)))
    encoder.append(ColumnsToSequence())
    encoder.append(Residual(*dropout_layers, BidirectionalLSTM(width, width // 2, layer_count=1, dropout=0)))
    encoder.extend(dropout_layers)
    return Network(encoder, nn.Linear(width, config.class_count))


def build_vatr_recogniser(channels: Sequence[int], class_count: int) -> Network:
    """Return VATr's fully convolutional recogniser, with 7 layers of `channels` and `class_count` outputs.

    It takes generated images that are LINE_HEIGHT high, and returns width / 4 + 1 frames.
    """
    halve_both = nn.MaxPool2d(2)
    halve_height = nn.MaxPool2d(2, stride=(2, 1), padding=(0, 1))
    pools = halve_both, halve_both, None, halve_height, None, halve_height, None
    encoder = nn.Sequential()
    for index, ((in_channels, out_channels), pool) in enumerate(zip(pairwise((1, *channels)), pools, strict=True)):
        if index < len(pools) - 1:
            encoder.append(nn.Conv2d(in_channels, out_channels, 3, padding=1))
        else:
            encoder.append(nn.Conv2d(in_channels, out_channels, 2))
        encoder.append(pool or nn.BatchNorm2d(out_channels))
        encoder.append(nn.ReLU())
    encoder.append(ColumnsToSequence())
    return Network(encoder.to(memory_format=torch.channels_last), nn.Linear(channels[-1], class_count))


def _build_puigcerver_backbone(config: NetworkConfig, negative_slope: float) -> tuple[nn.Sequential, int]:
    """Return the five convolution blocks of Puigcerver (2017), and the number of features per output frame."""
    channels = [config.in_channels, *config.scale_widths(16, 32, 48, 64, 80)]
    backbone = nn.Sequential()
    for index, (in_channels, out_channels) in enumerate(pairwise(channels)):
        backbone.extend(build_conv_block(in_channels, out_channels, negative_slope=negative_slope))
        if index < 3:
            backbone.append(nn.MaxPool2d(2))
        if index >= 2:
            backbone.append(nn.Dropout2d(0.2))
    backbone.append(ColumnsToSequence())
    return backbone, channels[-1] * config.height // 8


def build_crnn(config: NetworkConfig) -> Network:
    """Return the convolutional recurrent network of Puigcerver (2017) for `config`."""
    backbone, feature_count = _build_puigcerver_backbone(config, negative_slope=0.01)
    hidden_size = config.scale_width(256)
    lstm = BidirectionalLSTM(feature_count, hidden_size, layer_count=5, dropout=0.5)
    return Network(nn.Sequential(backbone, lstm, nn.Dropout(0.5)), nn.Linear(2 * hidden_size, config.class_count))


def build_csan(config: NetworkConfig) -> Network:
    """Return C-SAN (Arce et al., 2022) for `config`. Its layers attend along each line, and not across the batch."""
    backbone, feature_count = _build_puigcerver_backbone(config, negative_slope=0.001)
    width, feedforward_width = config.scale_widths(192, 512)
    encoder = nn.Sequential(
        backbone,
        nn.Linear(feature_count, width),
        *build_encoder_layers(
            width, layer_count=4, head_count=4, feedforward_width=feedforward_width, dropout=0.1, pre_norm=False
        ),
    )
    return Network(encoder, nn.Linear(width, config.class_count))


class _VanBlock(nn.Module):
    """Three convolutions, of which the last has `stride`. With None, they are depthwise separable and unstrided."""

    def __init__(self, in_channels: int, out_channels: int, stride: tuple[int, int] | None) -> None:
        super().__init__()

        def build_conv(channels: int, conv_stride: tuple[int, int] | None = None) -> nn.Module:
            if stride:
                return nn.Conv2d(channels, out_channels, 3, conv_stride or 1, padding=1)
            depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
            return nn.Sequential(depthwise, nn.Conv2d(channels, out_channels, 1))

        first_stage = nn.Sequential(build_conv(in_channels), nn.ReLU())
        second_stage = nn.Sequential(build_conv(out_channels), nn.ReLU())
        last_stage = nn.Sequential(nn.InstanceNorm2d(out_channels, eps=1e-3), build_conv(out_channels, stride))
        if stride:
            last_stage.append(nn.ReLU())
        self.stages = nn.ModuleList([first_stage, second_stage, last_stage])

    def forward(self, x: Tensor) -> Tensor:
        # In training, one random stage is followed by dropout of either whole channels or single activations.
        dropout_index, drops_channels = divmod(int(torch.randint(6, ())), 2) if self.training else (-1, 0)
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if index == dropout_index:
                x = functional.dropout2d(x, 0.25) if drops_channels else functional.dropout(x, 0.5)
        return x


def build_van(config: NetworkConfig) -> Network:
    """Return the line model of the Vertical Attention Network (Coquenet, Chatelain and Paquet, 2022) for `config`."""
    channels = [config.in_channels, *config.scale_widths(16, 32, 64, 128, 128, 128)]
    strides = (1, 1), (2, 2), (2, 2), (2, 2), (2, 1), (2, 1)
    width = config.scale_width(256)
    encoder = nn.Sequential()
    for (in_channels, out_channels), stride in zip(pairwise(channels), strides, strict=True):
        encoder.append(_VanBlock(in_channels, out_channels, stride))
    encoder.extend(Residual(_VanBlock(channels[-1], channels[-1], stride=None)) for _ in range(3))
    encoder.append(_VanBlock(channels[-1], width, stride=None))
    encoder.append(nn.AdaptiveMaxPool2d((1, None)))
    encoder.append(ColumnsToSequence())
    return Network(encoder, nn.Linear(width, config.class_count))


class _SpanMask(nn.Module):
    """In training, replaces random spans, about a third of the frames, by a learned token of `width` features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        frame_count = x.shape[1]
        mask = torch.zeros(frame_count, 1, dtype=torch.bool, device=x.device)
        span_count = int(0.4 * frame_count) // _MASK_SPAN_FRAMES if self.training else 0
        for start in torch.randint(frame_count, (span_count,)).tolist():
            mask[start : start + _MASK_SPAN_FRAMES] = True
        return torch.where(mask, self.token, x)


class _SequenceNorm(nn.Module):
    """Standardises each line over both its frames and its features, with no learned parameters."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[1:])


def build_htr_vt(config: NetworkConfig) -> Network:
    """Return HTR-VT (Li et al., 2024), a ResNet with a vision transformer, for `config`."""
    channels = config.scale_widths(192, 192, 384, 768)
    width = channels[-1]
    encoder = nn.Sequential(
        nn.GroupNorm(1, config.in_channels, affine=False),
        build_conv_block(config.in_channels, channels[0], stride=(2, 1)),
        nn.MaxPool2d(3, stride=(2, 1), padding=1),
    )
    for (in_channels, out_channels), stride in zip(pairwise(channels), ((2, 1), (2, 2), (2, 2)), strict=True):
        encoder.append(BasicBlock(in_channels, out_channels, stride))
        encoder.append(BasicBlock(out_channels, out_channels))
    encoder += nn.Sequential(
        nn.MaxPool2d(3, stride=(2, 1), padding=1),
        nn.AdaptiveMaxPool2d((1, None)),  # At the published height, the feature map already has one row.
        ColumnsToSequence(),
        _SpanMask(width),
        PositionalEncoding(0),
        *build_encoder_layers(
            width, layer_count=4, head_count=6, feedforward_width=4 * width, dropout=0, pre_norm=True, activation="gelu"
        ),
        nn.LayerNorm(width),
    )
    return Network(encoder, nn.Sequential(nn.Linear(width, config.class_count), _SequenceNorm()))
