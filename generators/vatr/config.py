"""The options of the VATr++ generator, its trainer, and the pre-training of its style encoder."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from inkmill.generators.font.config import PenChoice
from inkmill.generators.imitation.config import ModelType, NeuralGeneratorConfig
from inkmill.generators.imitation.training_config import CRITIC_STEPS_HELP, TrainingConfig
from inkmill.generators.options import Seed
from inkmill.generators.vatr.architecture import ARCHITECTURES, ArchitectureName, VatrArchitecture
from inkmill.shards import Config, declare_option, mark_unused_unless

SizeOption = Annotated[
    ArchitectureName,
    Field(description="VATr++ architecture: 'paper' is the released one, and 'compact' trains on two CPU cores."),
]

_ADVERSARIAL_OPTIONS = "lr", "discriminator_lr", "balance", "rehearsal", "cycle", "crop"


class VatrConfig(NeuralGeneratorConfig):
    """The options of `--generator vatr`."""


class PretrainingConfig(Config):
    """The options of `inkmill pretrain`."""

    size: SizeOption = "compact"
    steps: int = declare_option(600, "Number of training steps.", ge=1)
    batch_size: int = declare_option(64, "Number of words in a batch.", ge=2)
    lr: float = declare_option(3e-3, "Peak learning rate.", gt=0)
    seed: Seed = 0


class VatrTrainingConfig(TrainingConfig):
    """The options of `inkmill train --model-type vatr`.

    `swap`, `augment` and `crop` are three of the paper's four measures. The fourth, attached punctuation, is a variant
    of the dataset.
    """

    model_type: ClassVar[ModelType] = "vatr"
    font_pen: ClassVar[PenChoice] = "font"
    requires_font_glyphs = True

    size: SizeOption = "compact"
    encoder: Path | None = declare_option(None, "Directory of a style encoder that `inkmill pretrain` wrote.")
    archetypes: Path | None = declare_option(None, "Glyph bitmaps that `inkmill archetypes` wrote. Default: Unifont's.")
    style_images: int = declare_option(3, "Number of word images that show each writer's style.", ge=1, le=100)
    critic_steps: int = declare_option(500, CRITIC_STEPS_HELP, ge=0)
    steps: int = declare_option(150, "Training steps of the adversarial phase.", ge=0)
    lr: float = declare_option(
        5e-5, "Learning rate of the generator, recogniser and writer classifier in the adversarial phase.", gt=0
    )
    discriminator_lr: float = declare_option(2e-4, "Learning rate of the discriminator.", gt=0)
    balance: float = declare_option(
        0.7, "Magnitude of each auxiliary loss's gradient, relative to the adversarial loss's.", ge=0
    )
    rehearsal: float = declare_option(
        4.0, "Magnitude of the reconstruction gradient in the adversarial phase, relative to that of the rest.", ge=0
    )
    cycle: bool = declare_option(True, "Use the style cycle-consistency loss.")
    augment: bool = declare_option(True, "Augment the real words that the recogniser is trained on.")
    crop: bool = declare_option(True, "Randomly crop the words that the discriminator sees.")

    @property
    def architecture(self) -> VatrArchitecture:
        """The architecture that `size` names."""
        return ARCHITECTURES[self.size]

    @property
    def uses_fonts(self) -> bool:
        return self.warm_steps > 0

    def find_unused_options(self) -> dict[str, str]:
        unused = super().find_unused_options()
        unused |= mark_unused_unless(self.uses_fonts, "while --warm-steps is 0", "fonts")
        unused |= mark_unused_unless(self.steps, "while --steps is 0", *_ADVERSARIAL_OPTIONS)
        unused |= mark_unused_unless(self.data, "without --data", *_ADVERSARIAL_OPTIONS, "augment")
        if self.steps:
            unused |= mark_unused_unless(self.data, "without --data", "steps")
        if self.critic_steps:
            unused |= mark_unused_unless(self.data and self.steps, "without an adversarial phase", "critic_steps")
        return unused
