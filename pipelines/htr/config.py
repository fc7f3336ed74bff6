"""The configs of the `inkmill htr` commands."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from inkmill.generators.options import DEVICE_HELP, Colour, Device, LanguageCodes, Seed, TextPaths
from inkmill.generators.recognition.config import Arch
from inkmill.shards import Config, declare_option, mark_unused_unless
from inkmill.shards.storage.files import PathOrUrl


class HtrTrainingConfig(Config):
    """The hyperparameters of one recogniser's training run. Each field's description is its option's help."""

    arch: Arch = declare_option("quick", "Architecture of the recogniser. The default suits a CPU with two cores.")
    minutes: float = declare_option(10, "Training time in minutes.", gt=0)
    steps: int | None = declare_option(
        None, "Number of training steps. It replaces --minutes, and makes the run reproducible.", ge=1
    )
    batch_size: int = declare_option(16, "Number of lines in a training batch.", ge=2)
    lr: float | None = declare_option(None, "Peak learning rate. Default: that of the architecture.", gt=0)
    height: int | None = declare_option(
        None, "Input image height in pixels. Default: that of the architecture.", ge=32, le=384, multiple_of=16
    )
    colour: Colour = False
    augment: bool = declare_option(True, "Vary the slant, size, stroke width and contrast of the training images.")
    patience: int | None = declare_option(
        None, "Stop early after this many consecutive validations without a lower CER. A run has 10.", ge=1
    )
    shrink: int = declare_option(1, "Divide the width of every layer by this factor, for a quick test.", ge=1, le=16)
    seed: Seed = 0

    def find_unused_options(self) -> dict[str, str]:
        unused = mark_unused_unless(self.arch != "trocr", "with trocr", "height", "shrink")
        return unused | mark_unused_unless(not self.steps, "with --steps", "minutes")


class GainStudyConfig(HtrTrainingConfig):
    """The config of `htr gain`, which compares training with and without synthetic data."""

    lines: list[NonNegativeInt] = declare_option(
        [0, 100, 300], "Number of real lines to train on. A number above the dataset's size selects all.", min_length=1
    )
    start: str | None = declare_option(None, "Recogniser that every run fine-tunes, such as 'starter'.")
    seeds: int = declare_option(2, "Number of repetitions of each run, each with different real lines.", ge=1)
    real_share: float | None = declare_option(
        None, "Fraction of real lines in a mixed batch. Default: it grows with the number of real lines.", gt=0, lt=1
    )

    def find_unused_options(self) -> dict[str, str]:
        return super().find_unused_options() | mark_unused_unless(any(self.lines), "with no real lines", "real_share")

    def make_training_config(self, seed: int) -> HtrTrainingConfig:
        """Return the config of one run with `seed`. It has only the explicit options, as fine-tuning requires."""
        explicit_options = self.model_dump(include=set(HtrTrainingConfig.model_fields), exclude_unset=True)
        return HtrTrainingConfig.model_validate(explicit_options | {"seed": seed})


class CrossProtocol(Config):
    """The YAML file of `htr cross`.

    Attributes:
        datasets: The path of each dataset, by its name in the result table. Each must have a test split.
        archs: The architectures to train.
        colours: The image modes to train each architecture with.
        training: The hyperparameters that all runs share.
    """

    datasets: dict[str, PathOrUrl] = Field(min_length=2)
    archs: list[Arch] = Field(["van", "crnn"], min_length=1)
    colours: list[Literal["grey", "colour"]] = Field(["grey"], min_length=1)
    training: HtrTrainingConfig = HtrTrainingConfig.model_construct()


class DecodingConfig(Config):
    """The inference options of a recogniser. The fields are keyword parameters of `Recogniser.load`."""

    device: Device | None = declare_option(None, DEVICE_HELP)
    greedy: bool = declare_option(False, "Decode without the language model.")
    lm_weight: float | None = declare_option(
        None, "Weight of the language model. Default: the weight tuned on the validation split, or 0.5.", ge=0, le=2
    )
    direction: Literal["ltr", "rtl"] | None = declare_option(
        None, "Base direction of lines that mix both writing directions. Default: that of the training labels."
    )
    text: Annotated[
        TextPaths, Field(description="Text corpus to fit a language model on. It replaces the recogniser's own.")
    ] = []
    language: Annotated[
        LanguageCodes, Field(description="Code of a language whose common words the language model is fitted on.")
    ] = []

    def find_unused_options(self) -> dict[str, str]:
        return mark_unused_unless(not self.greedy, "with --greedy", "text", "language")
