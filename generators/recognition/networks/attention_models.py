"""The recognition networks that have an attention decoder.

The position of a layer in an `nn.Sequential` is part of its tensor names in stored models.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from inkmill.generators.recognition.networks.parts import (
    BidirectionalLSTM,
    ColumnsToSequence,
    Decoder,
    Network,
    NetworkConfig,
    PositionalEncoding,
    build_conv_norm_activation,
    build_encoder_layers,
)
from inkmill.generators.training.layers import BasicBlock

_TOKEN_NOISE_PROBABILITY = 0.2  # In training, the LSTM decoder's input tokens are randomised at this rate.


class _TransformerDecoder(Decoder):
    """A transformer decoder whose causal mask applies in inference as in training.

    A network may replace `memory`, which transforms the encoder's frames, and `norm`, which precedes the head.
    """

    def __init__(
        self,
        class_count: int,
        width: int,
        *,
        layer_count: int,
        head_count: int,
        feedforward_width: int,
        dropout: float,
        pre_norm: bool,
    ) -> None:
        super().__init__()
        self.memory: nn.Module = nn.Identity()
        self.embed = nn.Sequential(nn.Embedding(class_count, width), PositionalEncoding(0.1))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, head_count, feedforward_width, dropout, batch_first=True, norm_first=pre_norm
            )
            for _ in range(layer_count)
        )
        self.norm: nn.Module = nn.Identity()
        self.head = nn.Linear(width, class_count)

    def forward(self, frames: Tensor, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        memory = self.memory(frames)
        causal_mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        for layer in self.layers:
            x = layer(x, memory, causal_mask, tgt_is_causal=True)
        return self.head(self.norm(x))  # type: ignore[no-any-return]


def build_kang(config: NetworkConfig) -> Network:
    """Return the network of Kang et al. (2022), a ResNet-34 with a transformer, for `config`."""
    channels = config.scale_widths(64, 64, 128, 256, 512)
    width = config.scale_width(1024)
    stem = nn.Conv2d(config.in_channels, channels[0], 7, stride=2, padding=3, bias=False)
    encoder = nn.Sequential(*build_conv_norm_activation(stem), nn.MaxPool2d(3, stride=2, padding=1))
    block_counts = 3, 4, 6, 3
    strides = 1, 2, 2, 1
    for (in_channels, out_channels), block_count, stride in zip(pairwise(channels), block_counts, strides, strict=True):
        encoder.append(BasicBlock(in_channels, out_channels, (stride, stride)))
        encoder.extend(BasicBlock(out_channels, out_channels) for _ in range(block_count - 1))
    encoder += nn.Sequential(
        ColumnsToSequence(),
        nn.Linear(channels[-1] * config.height // 16, width),
        PositionalEncoding(0.1),
        *build_encoder_layers(width, layer_count=4, head_count=8, feedforward_width=width, dropout=0.1, pre_norm=True),
        nn.LayerNorm(width),
    )
    decoder = _TransformerDecoder(
        config.class_count, width, layer_count=4, head_count=8, feedforward_width=width, dropout=0.1, pre_norm=True
    )
    decoder.norm = nn.LayerNorm(width)
    decoder.label_smoothing = 0.4
    return Network(encoder, None, decoder)


def build_lt(config: NetworkConfig) -> Network:
    """Return the light transformer of Barrere et al. (2022) for `config`."""
    return _build_light_transformer(config, decoder_layer_count=4, pre_norm=False)


def build_vlt(config: NetworkConfig) -> Network:
    """Return the very light transformer of Barrere et al. (2024) for `config`."""
    return _build_light_transformer(config, decoder_layer_count=2, pre_norm=True)


def _build_light_transformer(config: NetworkConfig, decoder_layer_count: int, pre_norm: bool) -> Network:
    """Return LT or VLT. Their convolutions pad no rows, as published, but pad columns so that short words fit."""
    channels = [config.in_channels, *config.scale_widths(8, 16, 32, 64, 128)]
    bottleneck_width, width, feedforward_width = config.scale_widths(128, 256, 1024)
    feature_height = config.height
    encoder = nn.Sequential()
    for index, (in_channels, out_channels) in enumerate(pairwise(channels)):
        kernel_size = (3, 3) if index < 4 else (4, 2)
        encoder.append(nn.Conv2d(in_channels, out_channels, kernel_size, padding=(0, 1)))
        encoder.append(nn.LeakyReLU())
        encoder.append(nn.GroupNorm(1, out_channels, affine=False))
        feature_height -= kernel_size[0] - 1
        if index < 3:
            encoder.append(nn.MaxPool2d(2))
            feature_height //= 2
        encoder.append(nn.Dropout(0.2))
    encoder += nn.Sequential(
        ColumnsToSequence(),
        nn.Linear(channels[-1] * feature_height, bottleneck_width),
        nn.LeakyReLU(),
        nn.LayerNorm(bottleneck_width, elementwise_affine=False),
        nn.Linear(bottleneck_width, width),
        PositionalEncoding(0.1),
        *build_encoder_layers(
            width, layer_count=4, head_count=4, feedforward_width=feedforward_width, dropout=0.2, pre_norm=pre_norm
        ),
    )
    decoder = _TransformerDecoder(
        config.class_count,
        width,
        layer_count=decoder_layer_count,
        head_count=4,
        feedforward_width=feedforward_width,
        dropout=0.2,
        pre_norm=pre_norm,
    )
    decoder.memory = PositionalEncoding(0.1)
    return Network(encoder, nn.Linear(width, config.class_count), decoder)


class _BahdanauDecoder(Decoder):
    """A one-layer LSTM decoder with additive attention over the encoder's CTC logits."""

    def __init__(self, class_count: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.memory = nn.Sequential(nn.Linear(class_count, width), PositionalEncoding(0.1))
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(width, width)
        self.energy = nn.Linear(width, 1)
        self.context = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.embed = nn.Embedding(class_count, embedding_width)
        self.join = nn.Linear(width + embedding_width, width + embedding_width)
        self.cell = nn.LSTMCell(width + embedding_width, width)
        self.head = nn.Linear(width, class_count)

    def forward(self, frames: Tensor, tokens: Tensor) -> Tensor:
        if self.training:
            keep_mask = torch.rand_like(tokens.float()) >= _TOKEN_NOISE_PROBABILITY
            tokens = tokens.where(keep_mask, torch.randint_like(tokens, self.head.out_features))
        memory = self.memory(frames)
        keys = self.key(memory)
        hidden_state = cell_state = torch.zeros_like(memory[:, 0])
        outputs = []
        for embedding in self.embed(tokens).unbind(1):
            attention = self.energy(torch.tanh(keys + self.query(hidden_state)[:, None])).softmax(1)
            context = self.context(torch.cat([(attention * memory).sum(1), hidden_state], 1))
            cell_input = self.join(torch.cat([context, embedding], 1))
            hidden_state, cell_state = self.cell(cell_input, (hidden_state, cell_state))
            outputs.append(hidden_state)
        return self.head(torch.stack(outputs, 1))  # type: ignore[no-any-return]


def build_michael(config: NetworkConfig) -> Network:
    """Return the sequence-to-sequence network of Michael et al. (2019) for `config`."""
    channels = config.scale_widths(8, 32, 64)
    width, embedding_width = config.scale_widths(256, 64)
    feature_height = (config.height // 4 - 6) // 4
    encoder = nn.Sequential(
        nn.Conv2d(config.in_channels, channels[0], (6, 4), stride=(4, 2), padding=(0, 1)),
        nn.LeakyReLU(),
        nn.Conv2d(channels[0], channels[1], (6, 4), padding=(0, 2)),
        nn.LeakyReLU(),
        nn.MaxPool2d((4, 2)),
        nn.Conv2d(channels[1], channels[2], 3, padding=1),
        nn.LeakyReLU(),
        nn.MaxPool2d((1, 2)),
        ColumnsToSequence(),
        BidirectionalLSTM(channels[2] * feature_height, width, layer_count=3, dropout=0.5),
        nn.Linear(2 * width, config.class_count),
    )
    # The encoder has no normalisation, so the signal would vanish under torch's small default weights.
    for parameter in encoder.parameters():
        if parameter.ndim > 1:
            nn.init.kaiming_uniform_(parameter)
    return Network(encoder, nn.Identity(), _BahdanauDecoder(config.class_count, width, embedding_width))
