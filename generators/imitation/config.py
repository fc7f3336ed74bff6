"""The options of `inkmill make` that every neural generator has."""

from typing import Literal

from inkmill.generators.options import DEFAULT_VARIATION, DEVICE_HELP, Device, ModelPath, StylesPath, WriterCount
from inkmill.shards import Config, declare_option

ModelType = Literal["exemplar", "vatr", "flow"]


class NeuralGeneratorConfig(Config):
    """The base class of each neural generator's options. `Recipe` inherits its fields."""

    model: ModelPath = None
    styles: StylesPath = None
    writers: WriterCount = None
    variation: float = declare_option(
        DEFAULT_VARIATION, "How much the instances of a letter differ within one writer's samples.", ge=0, le=2
    )
    gate: bool = declare_option(
        True, "Redraw the letters that a recogniser cannot read, and skip the samples that stay illegible."
    )
    device: Device | None = declare_option(None, DEVICE_HELP)
