"""The flow model's networks: an autoencoder that gives each glyph a code, and a flow that samples codes.

A glyph's code has `VatrArchitecture.latent` values for its shape, followed by the scaled logarithm of its gap, which is
the distance from the centre of the previous glyph to its own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from inkmill.generators.legacy.flow.aligned import AlignedLine
from inkmill.generators.recognition.config import FRAME_STRIDE, LINE_HEIGHT
from inkmill.generators.training.devices import to_device
from inkmill.generators.training.layers import Residual, scatter_add_rows
from inkmill.generators.vatr.architecture import SLOT_PIXELS, VatrArchitecture
from inkmill.generators.vatr.network import ArchetypeTransformer, build_image_decoder

MIXER_RADIUS = 2  # One layer of the flow mixes each glyph with this many on either side.
_GLYPH_COLUMNS = 7  # A glyph's feature map has this many columns, `FRAME_STRIDE` pixels apart.
_HIDDEN_WIDTH = 192
_TYPICAL_GAP_PIXELS = 10
_LOG_GAP_STD = 0.3
_EULER_STEP_COUNT = 4


class GlyphPositions(NamedTuple):
    """The glyphs of a batch of images, flattened into one sequence.

    Attributes:
        grapheme_ids: The grapheme of each glyph.
        image_indices: The image that contains each glyph.
        centres: The column of each glyph's centre, in pixels.
    """

    grapheme_ids: Tensor
    image_indices: Tensor
    centres: Tensor

    @classmethod
    def from_lines(cls, lines: Sequence[AlignedLine], device: torch.device) -> Self:
        """Return the positions of the glyphs of `lines`, on `device`."""
        grapheme_ids = np.concatenate([line.grapheme_ids for line in lines])
        image_indices = np.repeat(np.arange(len(lines)), [len(line.grapheme_ids) for line in lines])
        centres = np.concatenate([line.centres for line in lines]).astype(np.float32)
        return cls(*(to_device(array, device) for array in (grapheme_ids, image_indices, centres)))

    def compute_gaps(self) -> Tensor:
        """Return the gaps as codes store them, of shape (glyphs, 1). An image's first gap is measured from its edge."""
        is_first = self.image_indices.diff(prepend=self.image_indices[:1] - 1) != 0
        distances = self.centres.diff(prepend=self.centres[:1])
        gap_pixels = torch.where(is_first, self.centres.clamp(min=_TYPICAL_GAP_PIXELS), distances)
        return ((gap_pixels.clamp(2, 60) / _TYPICAL_GAP_PIXELS).log() / _LOG_GAP_STD)[:, None]

    def compute_adjacent_gaps(self) -> Tensor:
        """Return the gaps before and after each glyph, of shape (glyphs, 2). An image's last gap is the typical one."""
        gaps = self.compute_gaps()
        is_last = self.image_indices.diff(append=self.image_indices[-1:] + 1) != 0
        return torch.cat([gaps, gaps.roll(-1, 0) * ~is_last[:, None]], 1)

    def locate_columns(self, column_count: int) -> tuple[Tensor, Tensor]:
        """Return the feature columns that each glyph covers, and its fractional offset from them.

        The indices, of shape (glyphs, _GLYPH_COLUMNS + 1), refer to the concatenated feature maps of the images. Each
        map has `column_count` columns, and is padded with `_GLYPH_COLUMNS` more at either end.
        """
        starts = self.centres / FRAME_STRIDE - _GLYPH_COLUMNS / 2 + _GLYPH_COLUMNS
        starts = starts.clamp(0, column_count + _GLYPH_COLUMNS - 1.001)
        first_indices = starts.long() + self.image_indices * (column_count + 2 * _GLYPH_COLUMNS)
        indices = first_indices[:, None] + torch.arange(_GLYPH_COLUMNS + 1, device=starts.device)
        return indices, starts.frac()[:, None, None]


def decode_gap_pixels(codes: Tensor) -> Tensor:
    """Return the gap that each of `codes` stores, in pixels."""
    return _TYPICAL_GAP_PIXELS * (_LOG_GAP_STD * codes[..., -1].float()).exp().clamp(0.3, 3)


def _build_residual_mlp() -> nn.Module:
    return Residual(
        nn.LayerNorm(_HIDDEN_WIDTH),
        nn.Linear(_HIDDEN_WIDTH, 2 * _HIDDEN_WIDTH),
        nn.GELU(),
        nn.Linear(2 * _HIDDEN_WIDTH, _HIDDEN_WIDTH),
    )


class GlyphEncoder(nn.Module):
    """Encodes the shape of each glyph of a line image, in `architecture.latent` values."""

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv2d(1, 24, 6, 2, 2),
            nn.ReLU(),
            nn.Conv2d(24, 48, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(48, 48, (4, 3), (2, 1), 1),
            nn.ReLU(),
        )
        self.ink = nn.Linear(_GLYPH_COLUMNS * 48 * LINE_HEIGHT // 8, _HIDDEN_WIDTH)
        self.letter = nn.Linear(SLOT_PIXELS * SLOT_PIXELS, _HIDDEN_WIDTH)
        self.gaps = nn.Linear(2, _HIDDEN_WIDTH)
        self.head = nn.Sequential(
            _build_residual_mlp(), nn.LayerNorm(_HIDDEN_WIDTH), nn.Linear(_HIDDEN_WIDTH, 2 * architecture.latent)
        )

    def forward(self, images: Tensor, positions: GlyphPositions, archetypes: Tensor) -> Tensor:
        """Return the shapes of the glyphs with `archetypes` at `positions` in `images` (images, LINE_HEIGHT, width)."""
        maps = self.trunk(1 - images[:, None]).permute(0, 3, 2, 1).flatten(2)
        indices, offsets = positions.locate_columns(maps.shape[1])
        padded_maps = functional.pad(maps, (0, 0, _GLYPH_COLUMNS, _GLYPH_COLUMNS)).flatten(0, 1)
        columns = padded_maps.index_select(0, indices.flatten()).unflatten(0, indices.shape)
        features = torch.lerp(columns[:, :-1], columns[:, 1:], offsets.to(columns.dtype)).flatten(1)
        hidden = self.ink(features) + self.letter(archetypes.flatten(1)) + self.gaps(positions.compute_adjacent_gaps())
        means, _ = self.head(hidden).float().chunk(2, -1)  # The second half holds the posterior's log deviations.
        return means  # type: ignore[no-any-return]


class GlyphLayout(nn.Module):
    """Builds the input of the image decoder of `architecture`, by adding each glyph's feature map at its position."""

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__()
        map_size = _GLYPH_COLUMNS * LINE_HEIGHT // FRAME_STRIDE * architecture.image_channels[0]
        self.letter = nn.Linear(SLOT_PIXELS * SLOT_PIXELS, _HIDDEN_WIDTH)
        self.shape = nn.Linear(architecture.latent + 2, _HIDDEN_WIDTH)
        self.to_map = nn.Sequential(
            _build_residual_mlp(),
            _build_residual_mlp(),
            nn.LayerNorm(_HIDDEN_WIDTH),
            nn.Linear(_HIDDEN_WIDTH, map_size, bias=False),
        )

    def forward(
        self, shapes: Tensor, positions: GlyphPositions, archetypes: Tensor, image_count: int, width: int
    ) -> Tensor:
        """Return feature maps of shape (image_count, channels, LINE_HEIGHT / FRAME_STRIDE, width / FRAME_STRIDE)."""
        shapes_and_gaps = torch.cat([shapes, positions.compute_adjacent_gaps()], 1)
        hidden = self.letter(archetypes.flatten(1)) + self.shape(shapes_and_gaps)
        glyph_maps = functional.pad(self.to_map(hidden).unflatten(1, (_GLYPH_COLUMNS, -1)), (0, 0, 1, 1))
        indices, offsets = positions.locate_columns(width // FRAME_STRIDE)
        columns = torch.lerp(glyph_maps[:, 1:], glyph_maps[:, :-1], offsets.to(glyph_maps.dtype)).flatten(0, 1)
        padded_column_count = width // FRAME_STRIDE + 2 * _GLYPH_COLUMNS
        maps = scatter_add_rows(columns, indices.flatten(), image_count * padded_column_count)
        maps = maps.view(image_count, padded_column_count, LINE_HEIGHT // FRAME_STRIDE, -1)
        return maps[:, _GLYPH_COLUMNS:-_GLYPH_COLUMNS].permute(0, 3, 2, 1).contiguous(memory_format=torch.channels_last)


class Flow(nn.Module):
    """Maps noise to the codes of `architecture`. It was trained by flow matching (Lipman and others, 2023).

    Its convolutions run along the line, so that neighbouring glyphs agree in size, height and slant.
    """

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__()
        code_size = architecture.latent + 1
        self.code = nn.Linear(code_size, _HIDDEN_WIDTH)
        self.letter = nn.Linear(architecture.style_channels[-1], _HIDDEN_WIDTH)
        self.time = nn.Sequential(nn.Linear(16, _HIDDEN_WIDTH), nn.GELU(), nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH))
        kernel_size = 1, 2 * MIXER_RADIUS + 1
        self.mixers = nn.ModuleList(
            nn.Conv2d(_HIDDEN_WIDTH, _HIDDEN_WIDTH, kernel_size, padding=(0, MIXER_RADIUS), groups=_HIDDEN_WIDTH)
            for _ in range(4)
        )
        self.layers = nn.ModuleList(_build_residual_mlp() for _ in self.mixers)
        self.head = nn.Sequential(nn.LayerNorm(_HIDDEN_WIDTH), nn.Linear(_HIDDEN_WIDTH, code_size))

    def forward(self, codes: Tensor, time: Tensor, letter_vectors: Tensor, mask: Tensor) -> Tensor:
        """Return the velocity of `codes` (lines, glyphs, code size) at `time` (lines), which runs from 0 to 1."""
        angles = time[:, None, None] * math.pi * torch.arange(1, 9, device=time.device) / 2
        time_features = torch.cat([angles.sin(), angles.cos()], -1)
        hidden = self.code(codes) + self.letter(letter_vectors) + self.time(time_features)
        for mixer, layer in zip(self.mixers, self.layers, strict=True):
            mixed = mixer((hidden * mask)[:, None].permute(0, 3, 1, 2))[:, :, 0].mT
            hidden = layer(hidden + mixed)
        return self.head(hidden).float() - codes * (1 - 2 * time[:, None, None])  # type: ignore[no-any-return]

    def sample_codes(self, noise: Tensor, letter_vectors: Tensor, mask: Tensor) -> Tensor:
        """Integrate from `noise` to the codes of `letter_vectors`. Positions where `mask` is 0 separate the lines."""
        codes = noise
        for step in range(_EULER_STEP_COUNT):
            time = noise.new_full((1,), step / _EULER_STEP_COUNT)
            codes = codes + self(codes, time, letter_vectors, mask) / _EULER_STEP_COUNT
        return codes


class FlowNetwork(ArchetypeTransformer):
    """The generator network of a flow model, with the sizes in `architecture`."""

    def __init__(self, architecture: VatrArchitecture) -> None:
        super().__init__(architecture)
        self.glyph_encoder = GlyphEncoder(architecture)
        self.layout = GlyphLayout(architecture)
        self.flow = Flow(architecture)
        self.example = nn.Linear(architecture.latent + 1, architecture.style_channels[-1])
        self.image_decoder = build_image_decoder(architecture, FRAME_STRIDE)
        self.to(memory_format=torch.channels_last)

    def encode(self, images: Tensor, examples: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Return a style with one token for all the `images`, and one for each archetype and code in `examples`."""
        tokens = self.compute_image_tokens(images).mean(1, keepdim=True)
        if examples:
            archetypes, codes = examples
            tokens = torch.cat([tokens, self.embed(archetypes.flatten(2)) + self.example(codes)], 1)
        return self.encoder(tokens)  # type: ignore[no-any-return]

    def forward(
        self, shapes: Tensor, positions: GlyphPositions, archetypes: Tensor, image_count: int, width: int
    ) -> Tensor:
        """Decode the `shapes` of `archetypes` at `positions` to (image_count, LINE_HEIGHT, width), before tanh."""
        maps = self.layout(shapes, positions, archetypes, image_count, width)
        return self.image_decoder(maps)[:, 0].float()  # type: ignore[no-any-return]
