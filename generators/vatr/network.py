"""The VATr++ generator network: a style encoder, a transformer over archetypes, and an image decoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.training.layers import BasicBlock, Residual
from inkmill.generators.vatr.architecture import SLOT_PIXELS, VatrArchitecture

# The size of each letter's feature map at the input of the image decoder.
_LETTER_MAP_HEIGHT = 4
_LETTER_MAP_WIDTH = 2


class StyleEncoder(nn.Module):
    """A ResNet without its classifier. With the paper's `architecture` it is ResNet-18, under torchvision's names."""

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__()
        channels = architecture.style_channels
        self.conv1 = nn.Conv2d(1, channels[0], 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(channels[0])
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for stage, (in_channels, out_channels) in enumerate(pairwise(channels[:1] + channels), 1):
            stride = (1, 1) if stage == 1 else (2, 2)
            blocks = [BasicBlock(in_channels, out_channels, stride)]
            blocks += [BasicBlock(out_channels, out_channels) for _ in range(1, architecture.style_blocks)]
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` (images, LINE_HEIGHT, width) to features (images, width / 32, channels)."""
        features = images[:, None]
        for layer in self.children():
            features = layer(features)
        return features.flatten(2).transpose(1, 2)


class _TransformerLayer(nn.Module):
    """A pre-norm layer. In the decoder, archetypes are added to the queries and keys, and it attends to the style."""

    def __init__(self, architecture: VatrArchitecture, is_decoder: bool) -> None:
        super().__init__()
        width = architecture.style_channels[-1]
        # A flow model relates neighbouring letters by convolutions, in linear time.
        self._has_self_attention = not (is_decoder and architecture.latent)
        attention_count = 2 if is_decoder and self._has_self_attention else 1
        self.attentions = nn.ModuleList(
            nn.MultiheadAttention(width, architecture.heads, architecture.dropout, batch_first=True)
            for _ in range(attention_count)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(attention_count + 1))
        self.dropout = nn.Dropout(architecture.dropout)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, architecture.feed_forward),
            nn.ReLU(),
            self.dropout,
            nn.Linear(architecture.feed_forward, width),
        )

    def forward(self, hidden: Tensor, embeddings: Tensor | float = 0, style: Tensor | None = None) -> Tensor:
        if self._has_self_attention:
            normalised = self.norms[0](hidden)
            query = normalised + embeddings
            attended, _ = self.attentions[0](query, query, normalised, need_weights=False)
            hidden = hidden + self.dropout(attended)
        if style is not None:
            # All of a writer's letters form one sequence, so that the style's keys and values are computed once.
            query = (self.norms[-2](hidden) + embeddings).reshape(len(style), -1, hidden.shape[-1])
            attended, _ = self.attentions[-1](query, style, style, need_weights=False)
            hidden = hidden + self.dropout(attended.reshape(hidden.shape))
        return hidden + self.dropout(self.feed_forward(self.norms[-1](hidden)))  # type: ignore[no-any-return]


class ArchetypeTransformer(nn.Module):
    """Encodes a style as tokens, and maps archetypes to vectors in that style. Its sizes are in `architecture`."""

    image_decoder: nn.Sequential

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        width = architecture.style_channels[-1]
        self.style_encoder = StyleEncoder(architecture)
        encoder_layers = [_TransformerLayer(architecture, is_decoder=False) for _ in range(architecture.encoder_layers)]
        self.encoder = nn.Sequential(*encoder_layers, nn.LayerNorm(width))
        self.embed = nn.Linear(SLOT_PIXELS * SLOT_PIXELS, width)
        self.decoder = nn.ModuleList(
            _TransformerLayer(architecture, is_decoder=True) for _ in range(architecture.decoder_layers)
        )
        self.norm = nn.LayerNorm(width)

    def encode(self, images: Tensor) -> Tensor:
        """Map `images` (writers, images, LINE_HEIGHT, width) to styles (writers, tokens, channels)."""
        return self.encoder(self.compute_image_tokens(images))  # type: ignore[no-any-return]

    def compute_image_tokens(self, images: Tensor) -> Tensor:
        """Return the transformer encoder's input for `images`: a token for each region of each writer's images."""
        regions: Tensor = self.style_encoder(images.flatten(0, 1))
        if self.architecture.scrambled:
            return regions.mT.reshape(len(images), regions.shape[-1], -1).mT
        return regions.reshape(len(images), -1, regions.shape[-1])

    def compute_letter_vectors(self, style: Tensor, archetypes: Tensor) -> Tensor:
        """Map `archetypes` (words, letters, 16, 16) to vectors. Each writer of `style` gets equally many words."""
        embeddings = self.embed(archetypes.flatten(2))
        hidden = embeddings if self.architecture.archetype_in_stream else torch.zeros_like(embeddings)
        for layer in self.decoder:
            hidden = layer(hidden, embeddings, style)
        return self.norm(hidden)  # type: ignore[no-any-return]


class VatrNetwork(ArchetypeTransformer):
    """The VATr++ generator of `architecture`. The words of a batch have one length, so nothing is padded."""

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__(architecture)
        map_size = architecture.image_channels[0] * _LETTER_MAP_HEIGHT * _LETTER_MAP_WIDTH
        self.to_map = nn.Linear(architecture.style_channels[-1], map_size)
        self.image_decoder = build_image_decoder(architecture, LINE_HEIGHT // _LETTER_MAP_HEIGHT)
        # The initial output is light paper, with no checkerboard artefacts (Aitken and others, 2017).
        output_conv = self.image_decoder[-2]
        with torch.no_grad():
            output_conv.weight[:] = output_conv.weight[0].clone()  # type: ignore[index, operator]
            output_conv.bias[:] = 1  # type: ignore[index, operator]
        self.to(memory_format=torch.channels_last)

    def forward(self, style: Tensor, archetypes: Tensor) -> Tensor:
        """Map `archetypes` (words, letters, 16, 16) to images in `style` (words, LINE_HEIGHT, width), before tanh."""
        columns = self.to_map(self.compute_letter_vectors(style, archetypes))
        maps = columns.reshape(len(columns), -1, _LETTER_MAP_HEIGHT, self.architecture.image_channels[0])
        maps = maps.permute(0, 3, 2, 1).contiguous(memory_format=torch.channels_last)
        return self.image_decoder(maps)[:, 0]  # type: ignore[no-any-return]


def build_image_decoder(architecture: VatrArchitecture, scale: int) -> nn.Sequential:
    """Return the decoder of `architecture` from feature maps to pixels before tanh, which upsamples by `scale`."""
    norm_class = nn.BatchNorm2d if architecture.norm == "batch" else nn.InstanceNorm2d

    def build_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
        return nn.Conv2d(
            in_channels, out_channels, kernel_size, padding=kernel_size // 2, padding_mode=architecture.padding
        )

    def build_conv_norm(in_channels: int, out_channels: int, kernel_size: int) -> list[nn.Module]:
        return [build_conv(in_channels, out_channels, kernel_size), norm_class(out_channels)]

    channels = architecture.image_channels
    upsampling_kernel_size, output_kernel_size = architecture.kernels
    layers = nn.Sequential()
    for _ in range(architecture.image_blocks):
        first_half = build_conv_norm(channels[0], channels[0], 3)
        second_half = build_conv_norm(channels[0], channels[0], 3)
        layers.append(Residual(*first_half, nn.ReLU(), *second_half))
    for in_channels, out_channels in pairwise(channels):
        layers.append(nn.Upsample(scale_factor=2))
        layers.extend(build_conv_norm(in_channels, out_channels, upsampling_kernel_size))
        layers.append(nn.ReLU(inplace=True))
    remaining_scale = scale >> (len(channels) - 1)  # This is 1 in the paper's architecture.
    layers.append(build_conv(channels[-1], remaining_scale**2, output_kernel_size))
    layers.append(nn.PixelShuffle(remaining_scale))
    return layers
