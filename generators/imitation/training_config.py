"""The options of `inkmill train` that every model type has."""

import logging
from typing import ClassVar

from inkmill.generators.font.config import PenChoice
from inkmill.generators.imitation.config import ModelType
from inkmill.generators.input_config import TextAndFontConfig
from inkmill.shards import declare_option, mark_unused_unless
from inkmill.shards.storage.files import PathOrUrl

BATCH_SIZE_HELP = "Batch size: groups of 16 letters for an exemplar model, or writers for a vatr model."
CRITIC_STEPS_HELP = (
    "Training steps of the recogniser and, for a vatr model, the writer classifier."
    " Default: 1,500 for an exemplar model, 500 for a vatr model."
)


class TrainingConfig(TextAndFontConfig):
    """The base class of each model type's training options. The defaults suit two CPU cores.

    Attributes:
        model_type: The type of the model that this config trains.
        font_pen: The pen with which the training words are rendered in fonts.
        requires_font_glyphs: Whether a grapheme that no font has is excluded even if the real labels contain it.
    """

    model_type: ClassVar[ModelType]
    font_pen: ClassVar[PenChoice] = "mixed"
    requires_font_glyphs: ClassVar[bool] = False

    start: str | None = declare_option(None, "A model to fine-tune: its directory, or 'starter'.")
    data: PathOrUrl | None = declare_option(
        None, "A dataset of real words or lines. Without one, the model is trained on fonts alone."
    )
    batch_size: int = declare_option(8, BATCH_SIZE_HELP, ge=2)
    critic_steps: int = declare_option(1500, CRITIC_STEPS_HELP, ge=0)
    warm_steps: int = declare_option(3000, "Training steps of the reconstruction phase.", ge=0)
    warm_lr: float = declare_option(5e-3, "Peak learning rate of the reconstruction phase.", gt=0)
    swap: float = declare_option(
        0.4, "Strength of the augmentation that swaps common characters for rare ones; 0 disables it.", ge=0, le=1
    )

    @property
    def is_from_scratch(self) -> bool:
        """Whether the run has neither a reconstruction phase nor a model to start from."""
        return not (self.warm_steps or self.start)

    @property
    def uses_fonts(self) -> bool:
        """Whether any phase trains on words that are rendered in fonts."""
        return True

    def find_unused_options(self) -> dict[str, str]:
        return mark_unused_unless(self.warm_steps, "while --warm-steps is 0", "warm_lr")

    def report_unused_option(self, option: str, reason: str) -> None:
        """Log a warning in place of an error, since a later run may continue into a phase that this one omits."""
        logging.getLogger(__name__).warning(f"{option} has no effect {reason}")
