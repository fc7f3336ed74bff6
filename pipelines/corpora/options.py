"""The settings of `inkmill import`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from inkmill.generators.options import Colour, NormalizationRulesPath, Seed, ShardSize, Unit
from inkmill.shards import Config, declare_option, mark_unused_unless

CorpusFormat = Literal["iam", "page", "alto", "cvat", "pairs", "table", "hub", "cvl", "rimes"]
IamVariant = Literal["w", "w16", "wnop", "wattp", "l"]
SplitGrouping = Literal["writer", "page", "line"]

XML_FORMATS = "page", "alto", "cvat"  # These describe the lines on page scans.

# The formats whose readers use each option. An option that is absent here applies to every format.
_FORMATS_BY_OPTION = {
    "variant": ("iam",),
    "keep_err": ("iam",),
    "fallback_test": ("iam",),
    "keep_unclear": XML_FORMATS,
    "straighten": XML_FORMATS,
    "images": (*XML_FORMATS, "table"),
    "writer_field": (*XML_FORMATS, "table", "hub"),
    "image_field": ("table", "hub"),
    "text_field": ("table", "hub", "cvat"),
    "quoted": ("table",),
    "subset": ("hub",),
    "unit": ("cvl",),
}


def _parse_names(value: Any) -> list[str]:
    """Return the names in `value`: a list, a comma-separated string, or a number, since YAML reads `049` as one."""
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    return [name.strip() for item in items for name in str(item).split(",") if name.strip()]


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


WriterNames = Annotated[list[str], BeforeValidator(_parse_names)]
RegexPattern = Annotated[str, AfterValidator(_validate_pattern)]


class ImportOptions(Config):
    """The settings of an import. Each field but `format` is an option of `inkmill import`, and has its help text."""

    format: CorpusFormat | None = None
    variant: IamVariant = declare_option("wattp", "Variant of the IAM dataset to build (format iam).")
    keep_err: bool = declare_option(
        False, "Keep the words that IAM marks as wrongly segmented, as the VATr++ paper does (format iam)."
    )
    fallback_test: float = declare_option(
        0,
        "Fraction of the writers to hold out if the source has none of IAM's standard test writers (format iam).",
        ge=0,
        lt=1,
    )
    keep_unclear: bool = declare_option(
        False, "Keep the lines that are marked as having a gap or unclear text (formats page, alto and cvat)."
    )
    min_confidence: float = declare_option(
        0, "Skip the model-labelled lines whose confidence is below this value.", ge=0, le=1
    )
    unit: Unit = declare_option("line", "Whether to import the word images or the line images (format cvl).")
    images: Path | None = declare_option(
        None, "Directory of the images, if they are not stored with SRC (formats page, alto, cvat and table)."
    )
    image_field: str = declare_option(
        "file_name", "Column that contains the images or their paths (formats table and hub)."
    )
    text_field: str = declare_option(
        "text", "Column or attribute that contains the labels (formats table, hub and cvat)."
    )
    quoted: bool | None = declare_option(
        None, "Whether double quotes enclose cells, or are part of the labels (format table). Default: detected."
    )
    subset: str | None = declare_option(None, "Name of the dataset configuration to load (format hub).")
    normalise: NormalizationRulesPath = None
    licence: str | None = declare_option(
        None, "Attribution and licence terms of the source. Every dataset and model that is made from it records them."
    )
    writer_field: str | None = declare_option(
        None, "Column or XML attribute that contains the writer's name. Default for tables: writer_id."
    )
    writer_from: Literal["folder", "page"] | None = declare_option(
        None, "Use the name of each sample's directory (folder) or of its file (page) as the writer's name."
    )
    writer_pattern: RegexPattern | None = declare_option(
        None, "Regular expression whose first group extracts the writer's name from a file's name."
    )
    validation: float = declare_option(0, "Fraction of the samples to hold out as the validation split.", ge=0, lt=1)
    test: float = declare_option(0, "Fraction of the samples to hold out as the test split.", ge=0, lt=1)
    split_by: SplitGrouping = declare_option("writer", "Unit that --validation and --test hold out as a whole.")
    validation_writers: WriterNames = declare_option([], "Writers of the validation split, such as 31-37 or a,b.")
    test_writers: WriterNames = declare_option([], "Writers of the test split, such as 31-37 or a,b.")
    train_list: Path | None = declare_option(
        None, "File that lists the writers, pages or samples of the training split, one per line."
    )
    validation_list: Path | None = declare_option(
        None, "File that lists the writers, pages or samples of the validation split, one per line."
    )
    test_list: Path | None = declare_option(
        None, "File that lists the writers, pages or samples of the test split, one per line."
    )
    seed: Seed = 0
    straighten: bool = declare_option(True, "Straighten each line along its baseline (formats page, alto and cvat).")
    colour: Colour = False
    height: int | None = declare_option(
        None, "Height in pixels to which each image is resized. Default: its height in the source.", ge=8, le=1024
    )
    shard_size: ShardSize = None

    def find_unused_options(self) -> dict[str, str]:
        """Return the options that have no effect with these settings, each with the condition that disables it."""
        unused_options = {
            name: f"on `import {self.format}`"
            for name, formats in _FORMATS_BY_OPTION.items()
            if self.format not in formats
        }
        unused_options |= mark_unused_unless(
            self.validation or self.test, "without a fraction for --validation or --test", "split_by", "seed"
        )
        unused_options |= mark_unused_unless(not self.writer_from, "with --writer-from", "writer_field")
        unused_options |= mark_unused_unless(
            not self.writer_pattern, "with --writer-pattern", "writer_field", "writer_from"
        )
        return unused_options
