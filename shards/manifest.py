"""The manifest, which describes a finished dataset, and the dataset card that is generated from it."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from inkmill.shards.config import Config
from inkmill.shards.errors import InkmillError, escape_controls
from inkmill.shards.sample import SPLITS, ImageFormat, Split

FORMAT_VERSION = 4
PROVENANCE_VERSION = 4  # The first format version in which each sample has `is_real` and `region`.
MANIFEST_FILE = "manifest.json"
ATTRIBUTIONS_FILE = "credits.json"  # Every export has this file, so that the licences of its sources stay with it.
# The versions of these packages determine a dataset's bytes. A plan may add others.
DEFAULT_LIBRARIES = (
    "inkmill",
    "fonttools",
    "freetype-py",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pyarrow",
    "python-bidi",
    "regex",
    "scikit-image",
    "uharfbuzz",
    "unicodedata2",
)
_MAX_PRINTED_NAMES = 3
# Stored dataset cards are compared with regenerated ones to detect edits, so these two texts must not change.
_ALL_MODEL_LABELS_NOTE = (
    "\n\n**Model-labelled.** No person checked these labels. Each `.json` has the label's `confidence`."
)
_SOME_MODEL_LABELS_NOTE = "\n\n**Model-labelled.** No person checked the labels whose `.json` has a `confidence`."


class Attribution(Config):
    """A source that a dataset was made from: its `kind` and `name` and, if known, its `sha256` digest and `licence`."""

    kind: Literal["font", "model", "text", "corpus", "images"]
    name: str
    sha256: str = ""
    licence: str = ""

    @property
    def is_stand_in(self) -> bool:
        """Whether the source is a corpus that was rendered from fonts as a substitute for a real one."""
        return self.kind == "corpus" and self.name.startswith("a stand-in for ")


def deduplicate_attributions(attributions: Iterable[Attribution]) -> list[Attribution]:
    """Return `attributions` without duplicates, in the order of first occurrence."""
    return list(dict.fromkeys(attributions))


class SkipSummary(Config):
    """The items that were skipped for one reason: their `count`, and in `items` the names of the first few."""

    count: int
    items: list[str] = []


class Shard(Config):
    """A shard's entry in the manifest.

    Attributes:
        name: The name of the tar file and of the Parquet index, without the suffix.
        split: The split that the shard belongs to.
        samples: The number of samples.
        real_samples: The number of samples from scans. It is 0 before format version 4.
        model_labelled_samples: The number of samples with a model's label. It is 0 before format version 4.
        sha256: The digest of the tar file.
        index_sha256: The digest of the Parquet index.
        refusals: The items that were skipped, by reason.
    """

    name: str
    split: Split
    samples: int
    real_samples: int = 0
    model_labelled_samples: int = 0
    sha256: str
    index_sha256: str
    refusals: dict[str, SkipSummary]


class Manifest(Config):
    """The content of manifest.json. The field names are the stored keys.

    Attributes:
        format: A constant that identifies the file type.
        format_version: The version of the dataset format.
        command: "make", "import", "font-set", "merge", or "adapt" for real lines with a model's labels.
        recipe: The command's settings.
        fingerprint: A digest of the settings, inputs and code that made the dataset.
        versions: The versions of the libraries that determine the dataset's bytes.
        image_format: The format in which images are stored.
        samples: The number of samples in each split.
        shared_labels: The number of samples in each held-out split whose label is also a training label.
        charset: The count of each grapheme in the labels of each split.
        unbalanced: The count of each grapheme in the training split without balancing, estimated from a sample.
        refusals: The items that were skipped, by reason.
        credits: The sources that the dataset was made from.
        shards: The shards, in order.
    """

    format: Literal["inkmill"] = "inkmill"
    format_version: int = FORMAT_VERSION
    command: str
    recipe: dict[str, Any]
    fingerprint: str
    versions: dict[str, str] = {}
    image_format: ImageFormat
    samples: dict[Split, int]
    shared_labels: dict[Split, int] = {}
    charset: dict[str, dict[Split, int]]
    unbalanced: dict[str, int]
    refusals: dict[str, SkipSummary]
    credits: list[Attribution]
    shards: list[Shard]

    @property
    def is_real(self) -> bool:
        """Whether all the images are scans. Checks for leaks use each sample's `is_real` and `region` instead."""
        if self.format_version < PROVENANCE_VERSION:
            return self.command in ("import", "adapt") or bool(self.recipe.get("real"))
        return all(shard.real_samples == shard.samples for shard in self.shards)

    @property
    def has_model_labels(self) -> bool:
        """Whether a model predicted any of the labels."""
        if self.format_version < PROVENANCE_VERSION:
            return self.command == "adapt" or bool(self.recipe.get("model_labelled"))
        return any(shard.model_labelled_samples for shard in self.shards)

    def format_summary(self, directory: Path) -> str:
        """Return a few lines that say what was written to `directory` and what was skipped."""
        split_sizes = ", ".join(f"{count:,} {split}" for split, count in self.samples.items())
        written_count = sum(any(counts.values()) for counts in self.charset.values())
        grapheme_count = f"{written_count:,}"
        if written_count < len(self.charset):
            grapheme_count += f" of the {len(self.charset):,}"
        lines = [f"{directory}: {split_sizes} samples, {grapheme_count} graphemes"]
        for split, count in self.shared_labels.items():
            if count:
                lines.append(f"  {count:,} {split} labels are also training labels")
        return "\n".join([*map(escape_controls, lines), *format_skip_summaries(self.refusals)])


def format_skip_summaries(skip_summaries: dict[str, SkipSummary]) -> Iterator[str]:
    """Yield one indented line for each reason in `skip_summaries`, with its count and a few names."""
    for reason, summary in skip_summaries.items():
        action = "redrawn" if reason.startswith("redrawn: ") else "skipped"
        line = f"  {action} {summary.count:,}: {reason.removeprefix('redrawn: ')}"
        if summary.items:
            names = summary.items[:_MAX_PRINTED_NAMES]
            if len(summary.items) > _MAX_PRINTED_NAMES:
                names.append("...")
            line += f" ({escape_controls(', '.join(names))})"
        yield line


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` has a manifest and shards. A IIIF export has a manifest.json too, but no shards."""
    return (directory / MANIFEST_FILE).is_file() and any(directory.glob("*.tar"))


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the dataset in `directory`. Raise `InkmillError` if it is missing, damaged or too new."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise InkmillError(f"{directory} is not a finished inkmill dataset: it has no {MANIFEST_FILE}")
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise InkmillError(f"{directory} has format version {fields['format_version']}; upgrade inkmill to read it")
        return Manifest.model_validate(fields)
    except ValidationError, ValueError, KeyError, TypeError:
        raise InkmillError(f"{path} is damaged, or is not an inkmill manifest") from None


def read_exported_attributions(directory: Path) -> list[Attribution]:
    """Return the attributions of `directory` if it is a dataset, an export or an export's split, and else []."""
    with suppress(InkmillError, OSError):
        return read_manifest(directory).credits
    for path in (directory / ATTRIBUTIONS_FILE, directory.parent / ATTRIBUTIONS_FILE):
        with suppress(OSError, ValueError):
            return TypeAdapter(list[Attribution]).validate_json(path.read_bytes())
    return []


def format_dataset_card(manifest: Manifest) -> str:
    """Return the README.md of the dataset of `manifest`.

    Its YAML header names the tar files, because the `datasets` library would otherwise load the Parquet indexes.
    """
    splits = [split for split in SPLITS if split in manifest.samples]
    header = "".join(f"  - {{split: {split}, path: {split}-*.tar}}\n" for split in splits)
    count_rows = "".join(f"| {split} | {manifest.samples[split]:,} |\n" for split in splits)
    label_note = ""
    if manifest.has_model_labels:
        label_note = _ALL_MODEL_LABELS_NOTE if manifest.command == "adapt" else _SOME_MODEL_LABELS_NOTE
    # These samples may differ in their fields, which `datasets` would infer from the first sample.
    if manifest.command == "merge" or label_note == _SOME_MODEL_LABELS_NOTE:
        features = Path(__file__).with_name("features.yaml").read_text("utf-8")
        if manifest.format_version < PROVENANCE_VERSION:  # `build_dataset` compares a stored card with this one.
            features = re.sub(r".*name: (is_real|region),.*\n", "", features)
        header += features.replace("IMAGE", manifest.image_format)
    template = Path(__file__).with_name("card.md").read_text("utf-8")
    attributions = format_attributions(manifest.credits)
    return template.format(manifest=manifest, labels=label_note, files=header, counts=count_rows, credits=attributions)


def format_attributions(attributions: Iterable[Attribution]) -> str:
    """Return `attributions` as an indented Markdown code block, in which no name is interpreted as markup."""
    lines = (f"{source.kind}: {source.name}. {source.licence}" for source in attributions)
    return "".join(f"    {' '.join(line.split())}\n" for line in lines)
