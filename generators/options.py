"""Option types and defaults that several configs share. This module imports no generator."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from inkmill.shards.storage.files import PathOrUrl

Unit = Literal["word", "line"]
Device = Literal["cpu", "cuda", "mps"]
LookName = Literal[
    "modern", "plain", "manuscript",
    "parchment", "faded", "bleed-through", "stains", "ruled", "neighbours", "scan", "photo",
]  # fmt: skip

MAX_LABEL_LENGTH = 400  # In graphemes.
DEFAULT_LINE_LENGTH = 40  # In graphemes.
DEFAULT_WRITER_COUNT = 1000
# At a variation of 1, letters vary as much as in the model's training data, and more strokes break.
DEFAULT_VARIATION = 0.85
DEFAULT_PAGE_VARIATION = 0.5  # For `inkmill write`, whose pages are meant for people to read.
DEVICE_HELP = "Device on which the network runs. Default: cuda if there is a GPU, otherwise cpu."


def _wrap_in_list(value: object) -> object:
    """Convert None to `[]` and a single string or path to `[value]`, so that `fonts: x` means `fonts: [x]`."""
    if value is None:
        return []
    if isinstance(value, str | Path):
        return [value]
    return value


Listed = BeforeValidator(_wrap_in_list)
FontSources = Annotated[list[str], Listed]

Seed = Annotated[int, Field(description="Random seed. The same seed and inputs give the same bytes.")]
TextPaths = Annotated[
    list[Path], Listed, Field(description="Corpus file: running text, one word on each line, or TEI XML.")
]
LanguageCodes = Annotated[
    list[str], Listed, Field(description="Code of a language whose common words are the text. Default: en.")
]
NormalizationRulesPath = Annotated[
    Path | None, Field(description="File of substitution rules that bring the labels to one transcription convention.")
]
Height = Annotated[int, Field(description="Image height in pixels.", ge=24, le=256)]
Colour = Annotated[bool, Field(description="Store images with three colour channels instead of one grey channel.")]
ShardSize = Annotated[
    int | None,
    Field(description="Number of samples in each shard. Default: derived from the sample count.", ge=1, le=1_000_000),
]

# These options belong to several generators. `Recipe` has one field for each, so they must have one declaration.
WriterCount = Annotated[
    int | None,
    Field(description="Number of writers in each split. Default: 1,000, or the writers of --styles.", ge=1, le=10**6),
]
StoreBoxes = Annotated[bool, Field(description="Store the bounding box of each word and grapheme.")]
ModelPath = Annotated[
    Path | None,
    Field(
        description="Trained generator model or, for --generator splice, the recogniser that aligns the letters."
        " Default: the shipped starter model."
    ),
]
StylesPath = Annotated[
    PathOrUrl | None,
    Field(description="Handwriting to imitate or splice: a dataset, a directory of crops, or a photographed page."),
]
