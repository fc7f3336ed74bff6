"""The hyperparameters of the VATr++ networks, and the header of a pre-trained style encoder's file."""

from typing import Any, ClassVar, Literal

from pydantic import model_validator

from inkmill.generators.training.weights import ModelMetadata, migrate_key
from inkmill.shards import Attribution, Config

SLOT_PIXELS = 16  # The side of an archetype, and the width of each letter in a generated word.

ArchitectureName = Literal["compact", "paper"]


class VatrArchitecture(Config):
    """The hyperparameters of the networks. The defaults are those of the released model.

    Attributes:
        style_channels: The channels of each stage of the style encoder. The last is also the transformer's width.
        style_blocks: The number of residual blocks in each stage of the style encoder.
        style_width: The width of a style image, in pixels.
        heads: The number of attention heads.
        feed_forward: The hidden width of the transformer's feed-forward layers.
        encoder_layers: The number of transformer encoder layers.
        decoder_layers: The number of transformer decoder layers.
        dropout: The transformer's dropout probability.
        archetype_in_stream: Whether archetypes initialise the decoder's residual stream. Otherwise they are added only
            to the queries and keys, as in DETR.
        scrambled: Whether the style tokens have the released code's layout, which the released weights need.
        latent: The dimension of a flow model's glyph codes. It is 0 in VATr++.
        image_channels: The channels of each stage of the image decoder. The resolution doubles between stages.
        image_blocks: The number of residual blocks at the start of the image decoder.
        kernels: The kernel sizes of the image decoder's upsampling convolutions and of its last convolution.
        norm: The normalisation in the image decoder.
        padding: The padding mode in the image decoder.
        discriminator_channels: The channels of each block of the discriminator and of the writer classifier.
        recogniser_channels: The channels of each convolution of the recogniser.
    """

    style_channels: tuple[int, ...] = (64, 128, 256, 512)
    style_blocks: int = 2
    style_width: int = 192
    heads: int = 8
    feed_forward: int = 512
    encoder_layers: int = 3
    decoder_layers: int = 3
    dropout: float = 0.1
    archetype_in_stream: bool = False
    scrambled: bool = False
    latent: int = 0
    image_channels: tuple[int, ...] = (512, 256, 128, 64)
    image_blocks: int = 2
    kernels: tuple[int, int] = (5, 7)
    norm: Literal["instance", "batch"] = "instance"
    padding: Literal["reflect", "zeros"] = "reflect"
    discriminator_channels: tuple[int, ...] = (64, 512, 1024, 1024)
    recogniser_channels: tuple[int, ...] = (64, 128, 256, 256, 512, 512, 512)

    @model_validator(mode="before")
    @classmethod
    def _migrate_keys(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {migrate_key(name): value for name, value in fields.items()}


ARCHITECTURES: dict[ArchitectureName, VatrArchitecture] = {
    "paper": VatrArchitecture.model_construct(),
    "compact": VatrArchitecture.model_construct(
        style_channels=(24, 48, 80, 128),
        style_blocks=1,
        style_width=96,
        heads=4,
        feed_forward=256,
        encoder_layers=1,
        decoder_layers=2,
        dropout=0.0,
        archetype_in_stream=True,
        image_channels=(96, 64, 32),
        image_blocks=1,
        kernels=(3, 3),
        norm="batch",
        padding="zeros",
        discriminator_channels=(16, 32, 64, 64),
        recogniser_channels=(16, 32, 64, 64, 96, 96, 96),
    ),
}


class EncoderMetadata(ModelMetadata):
    """The header of a file that `inkmill pretrain` wrote: its architecture `size`, and the fonts' `credits`."""

    command: ClassVar[str] = "pretrain"
    size: VatrArchitecture
    credits: list[Attribution] = []
