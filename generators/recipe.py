"""The options of `inkmill make` and `inkmill font-set`, as given on the command line, in params.yaml or in Python."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import field_validator, model_validator

from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.options import (
    Colour,
    Height,
    Listed,
    LookName,
    NormalizationRulesPath,
    ShardSize,
    Unit,
)
from inkmill.generators.registry import (
    DEFAULT_GENERATOR_NAME,
    GENERATOR_OPTION_NAMES,
    GENERATORS,
    GeneratorOptions,
    GeneratorSpec,
    find_generators_with_option,
    get_generator_spec,
)
from inkmill.shards import ImageFormat, InkmillError, Split, declare_option, mark_unused_unless

# These options name input files, so a generator that would ignore them is an error even if they are inherited.
_INPUT_OPTION_NAMES = ("model", "styles")
_ROUNDING_TOLERANCE = 1e-6  # Without it, int(100 * 0.29) is 28.


class Recipe(GeneratorOptions, TextAndFontConfig):
    """All options of `inkmill make`. Together with the input files, they determine every sample of a dataset.

    A recipe is flat: besides the fields below, it has the text and font options, and the options of every generator.
    """

    generator: str = declare_option(
        DEFAULT_GENERATOR_NAME, "Generator that renders the text.", json_schema_extra={"enum": list(GENERATORS)}
    )

    # The labels.
    verbatim: bool = declare_option(False, "Write each non-blank line of --text once, in order.")
    pattern: Annotated[list[str], Listed] = declare_option(
        [], r"Pattern from which the labels are generated, such as '<1-31>/\d\d'."
    )
    normalise: NormalizationRulesPath = None
    unit: Unit = declare_option("word", "Whether each sample holds one word or one line.")
    line_length: int | None = declare_option(
        None, "Mean number of graphemes in a line. Default: up to 40.", ge=4, le=250
    )
    spaces: bool = declare_option(
        True, "Separate the words of a line with spaces. Without spaces, a line may break inside a word."
    )

    # The images.
    look: Annotated[list[LookName], Listed] = declare_option(
        ["modern"], "Appearance of the paper and ink, or an effect that is applied to them.", min_length=1
    )
    colour: Colour = False
    backgrounds: Path | None = declare_option(None, "Image of blank paper to write on, or a directory of such images.")
    height: Height = 64

    # The dataset.
    count: int = declare_option(10_000, "Total number of samples in all splits.", ge=1, le=4_000_000_000)
    min_count: int | None = declare_option(
        None, "Minimum count of each grapheme in the training split. Default: derived from --count.", ge=0
    )
    validation: float = declare_option(0, "Fraction of the samples that form the validation split.", ge=0, lt=1)
    test: float = declare_option(0, "Fraction of the samples that form the test split.", ge=0, lt=1)
    shard_size: ShardSize = None
    image_format: ImageFormat = declare_option("jpg", "File format of the stored images.")

    @classmethod
    def from_inputs(cls, inputs: TextAndFontConfig, **options: Any) -> Self:
        """Return a recipe with the text, fonts and seed of `inputs`. `options` sets further fields."""
        input_options = {name: getattr(inputs, name) for name in TextAndFontConfig.model_fields}
        return cls(**input_options, **options)

    @field_validator("generator")
    @classmethod
    def _check_generator_name(cls, name: str) -> str:
        if name not in GENERATORS:
            raise ValueError(f"must be one of {', '.join(GENERATORS)}, got {name!r}")
        return name

    @model_validator(mode="after")
    def _check_text_options(self) -> Self:
        if self.text and self.language:
            raise ValueError("give --text or --language, not both")
        if self.pattern and self.verbatim:
            raise ValueError("give --pattern or --verbatim, not both")
        if self.verbatim and not self.text:
            raise ValueError("--verbatim needs --text")
        if self.verbatim and self.min_count:
            raise ValueError(f"--verbatim writes the text unchanged, so drop --min-count {self.min_count}")
        return self

    @model_validator(mode="after")
    def _check_generator_options(self) -> Self:
        spec = self.generator_spec
        for name in _INPUT_OPTION_NAMES:
            if getattr(self, name) and name not in spec.option_names:
                alternatives = ", ".join(f"--generator {other}" for other in find_generators_with_option(name))
                raise ValueError(f"--{name} needs one of {alternatives}")
        for name in spec.required_options:
            if not getattr(self, name):
                raise ValueError(f"--generator {spec.name} needs --{name.replace('_', '-')}")
        if (self.validation or self.test) and not spec.supports_held_out_splits:
            raise ValueError(
                f"the samples of --generator {spec.name} share their ink, so none can be held out;"
                " drop --validation and --test"
            )
        return self

    @model_validator(mode="after")
    def _check_splits_and_looks(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError(
                f"--validation and --test must sum to less than 1 to leave a training split,"
                f" got {self.validation:g} and {self.test:g}"
            )
        if "plain" in self.look and (len(self.look) > 1 or self.backgrounds):
            raise ValueError("--look plain cannot be combined with another --look or with --backgrounds")
        return self

    @property
    def generator_spec(self) -> GeneratorSpec:
        """The registry's entry for `generator`."""
        return get_generator_spec(self.generator)

    @property
    def split_fractions(self) -> dict[Split, float]:
        """The fraction of the samples in each split that the dataset has, with the training split first."""
        held_out_fractions = self._get_held_out_fractions()
        return {"train": 1 - sum(held_out_fractions.values()), **held_out_fractions}

    def compute_split_sizes(self, count: int) -> dict[Split, int]:
        """Divide `count` samples among the splits. Raise `InkmillError` if a split would be empty."""
        held_out_sizes = {
            split: max(1, int(count * fraction + _ROUNDING_TOLERANCE))
            for split, fraction in self._get_held_out_fractions().items()
        }
        train_size = count - sum(held_out_sizes.values())
        if train_size <= 0:
            raise InkmillError(
                f"{count:,} samples are too few for these splits:"
                f" --validation {self.validation:g} and --test {self.test:g} leave none for training"
            )
        return {"train": train_size, **held_out_sizes}

    def find_unused_options(self) -> dict[str, str]:
        uses_words = not self.pattern or any("<word>" in pattern for pattern in self.pattern)
        has_lines = self.unit == "line" or self.verbatim
        return (
            super().find_unused_options()
            | self._find_options_of_other_generators()
            | mark_unused_unless(not self.pattern, "with --pattern", "line_length", "spaces")
            | mark_unused_unless(uses_words, "with a pattern that has no <word>", "text", "language", "charset")
            | mark_unused_unless(has_lines, "without --unit line", "line_length", "spaces")
            | mark_unused_unless(
                not self.verbatim, "with --verbatim, which writes each line once", "count", "line_length"
            )
        )

    def _find_options_of_other_generators(self) -> dict[str, str]:
        return {
            name: f"with --generator {self.generator} (it applies to {', '.join(find_generators_with_option(name))})"
            for name in sorted(GENERATOR_OPTION_NAMES.difference(self.generator_spec.option_names))
        }

    def _get_held_out_fractions(self) -> dict[Split, float]:
        fractions: dict[Split, float] = {"validation": self.validation, "test": self.test}
        return {split: fraction for split, fraction in fractions.items() if fraction}


class FontSetRecipe(TextAndFontConfig):
    """All options of `inkmill font-set`, which renders every word in every font.

    The order of the fields is part of stored run identities, so it must not change.
    """

    font_count: int | None = declare_option(
        None,
        "Number of font classes. Classes beyond the usable fonts are derived from those. Default: one for each font.",
        ge=2,
    )
    words: int = declare_option(1000, "Number of training words, each of which is rendered in every font.", ge=1)
    test_words: int = declare_option(100, "Number of further words that are held out for testing.", ge=1)
    height: Height = 64
    shard_size: ShardSize = None
