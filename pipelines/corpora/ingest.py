"""`inkmill import`: writing the entries of a corpus reader as a dataset."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from inkmill.pipelines.corpora.entry import (
    CorpusEntry,
    FileHasher,
    ImageSource,
    InvalidSampleError,
    extract_line_image,
    make_image_loader,
)
from inkmill.pipelines.corpora.labels import clean_label
from inkmill.pipelines.corpora.options import XML_FORMATS, CorpusFormat, ImportOptions
from inkmill.pipelines.corpora.provenance import compute_file_hash, restore_provenance
from inkmill.pipelines.corpora.sources import extract_archives, open_corpus_source
from inkmill.pipelines.corpora.splits import assign_splits, assign_writer
from inkmill.shards import SPLITS, Attribution, Image, InkmillError, Manifest, Sample, SkippedItem, Split
from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.images import resize
from inkmill.shards.manifest import read_exported_attributions
from inkmill.shards.scans import normalize_scan
from inkmill.shards.shard import count_skips
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text.normalizer import read_text_normalizer
from inkmill.shards.tracking.leaks import LeakIndex

EntriesBySplit = dict[Split, list[CorpusEntry]]

_PAGE_HINT = (
    "The coordinates are probably at another scale than the page size that the XML declares, or are for other scans;"
    " export the pages again."
)
_CROP_HINT = "The images were probably cropped with wrong coordinates; inspect them, and crop them again."
_EMPTY_IMAGE = np.empty((0, 0), np.uint8)


def import_corpus(
    corpus_format: CorpusFormat,
    source: Path,
    output_directory: Path,
    options: ImportOptions,
    workers: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
) -> Manifest:
    """Import a corpus as a dataset, and return its manifest.

    Args:
        corpus_format: The format of `source`. It overrides `options.format`.
        source: A directory, a file or an archive, or for the format "hub" a dataset's name on the hub.
        output_directory: The directory of the dataset.
        options: The settings of the import.
        workers: The number of worker processes, or None for the default.
        scheduler: The address of a Dask scheduler that builds the shards, or None to build them locally.
        replace: Whether to replace a different dataset in `output_directory`.
    """
    # The code fingerprint follows only module-level imports, and must cover no reader but the one that runs.
    from inkmill.pipelines.corpora.formats import READERS
    from inkmill.pipelines.corpora.formats.iam.reader import find_iam_archives

    options = options.model_copy(update={"format": corpus_format})
    options.check_unused_options()
    normalizer = read_text_normalizer(options.normalise)
    read_corpus = READERS[corpus_format]
    with ExitStack() as stack:
        root = source if corpus_format == "hub" else stack.enter_context(open_corpus_source(source))
        reader_arguments = {}
        if corpus_format == "iam" and root == source and (archives := find_iam_archives(source, options.variant)):
            reader_arguments["extracted_directory"] = stack.enter_context(extract_archives(archives))
        raw_entries, skipped_items, attributions = _partition_items(read_corpus(root, options, **reader_arguments))

        resolved_source = source.resolve()
        hash_file = cache(compute_file_hash)
        entries = []
        for entry in restore_provenance(raw_entries, root, hash_file):
            try:
                entries.append(assign_writer(clean_label(entry, normalizer, options), options, resolved_source))
            except InvalidSampleError as error:
                skipped_items.append(SkippedItem(str(error), entry.name))

        entries_by_split, unassigned_items = _group_by_split(entries, options)
        skipped_items += unassigned_items
        skipped_items += _drop_cross_split_duplicates(entries_by_split)

        if attributions:
            attribution = attributions[0]
        else:
            # A table's file name, such as data.csv, identifies no corpus without the name of its directory.
            name_part_count = 2 if corpus_format == "table" and root.is_file() else 1
            attribution = Attribution(kind="corpus", name="/".join(resolved_source.parts[-name_part_count:]))
        licence = f"{attribution.licence} {options.licence or ''}".strip()
        contents = [(entry.text, *map(hash_file, entry.image_source.files)) for entry in entries]
        attribution = attribution.model_copy(update={"sha256": compute_text_sha256(repr(contents)), "licence": licence})

        plan = DatasetPlan(
            command="import",
            recipe={name: value.name if isinstance(value, Path) else value for name, value in options},
            parts={
                split: _partition_into_shards(split_entries, options.shard_size)
                for split, split_entries in entries_by_split.items()
                if split_entries
            },
            generate_samples=partial(_extract_samples, options),
            image_format="png",
            modules=[__name__, read_corpus.__module__],
            attributions=[attribution, *read_exported_attributions(root), *normalizer.attributions],
            inputs=_compute_input_checksum(entries_by_split, hash_file),
            skip_summaries=count_skips(skipped_items),
            skip_hint=_PAGE_HINT if corpus_format in XML_FORMATS else _CROP_HINT,
        )
        return build_dataset(output_directory, plan, workers, scheduler, replace)


def assign_unique_keys(entries: Sequence[CorpusEntry]) -> Iterator[CorpusEntry]:
    """Yield `entries` with their keys as names. A numeric suffix makes each key unique, also if case is ignored."""
    key_counts: dict[str, int] = {}
    for entry in entries:
        base_key = entry.key
        key = base_key
        while key.lower() in key_counts:
            key_counts[base_key.lower()] += 1
            key = f"{base_key}-{key_counts[base_key.lower()]}"
        key_counts[key.lower()] = 1
        yield copy.replace(entry, name=key)


def _partition_items(
    items: Iterable[CorpusEntry | SkippedItem | Attribution],
) -> tuple[list[CorpusEntry], list[SkippedItem], list[Attribution]]:
    """Return the entries, the skipped items and the attributions among a reader's `items`."""
    entries = []
    skipped_items = []
    attributions = []
    for item in items:
        if isinstance(item, Attribution):
            attributions.append(item)
        elif isinstance(item, SkippedItem):
            skipped_items.append(item)
        else:
            entries.append(item)
    return entries, skipped_items, attributions


def _group_by_split(entries: Sequence[CorpusEntry], options: ImportOptions) -> tuple[EntriesBySplit, list[SkippedItem]]:
    """Return `entries` with unique keys by split, and a skipped item for each entry that has no split."""
    entries_by_split: EntriesBySplit = {split: [] for split in SPLITS}
    skipped_items = []
    splits = assign_splits(entries, options) if entries else []
    for entry, split in zip(assign_unique_keys(entries), splits, strict=True):
        if split:
            entries_by_split[split].append(entry)
        elif entry.provenance.confidence is not None:
            reason = "model-labelled line that is held out or in none of the splits"
            skipped_items.append(SkippedItem(reason, entry.name))
        else:
            skipped_items.append(SkippedItem("in none of the splits", entry.name))
    return entries_by_split, skipped_items


def _drop_cross_split_duplicates(entries_by_split: EntriesBySplit) -> list[SkippedItem]:
    """Remove from `entries_by_split` each image that a later split also has, and return the removed items.

    The test split has priority over the validation split, and that over the training split. Duplicates are detected
    by their regions or, if they have the same label, by their pixels.
    """
    if sum(map(bool, entries_by_split.values())) < 2:
        return []
    split_counts_by_label = Counter(
        text for entries in entries_by_split.values() for text in {entry.text for entry in entries}
    )
    splits_by_image: dict[ImageSource, Split] = {}
    leak_indexes: dict[Split, LeakIndex] = {}
    load = make_image_loader(colour=False)
    skipped_items = []
    for split in reversed(SPLITS):
        leak_index = LeakIndex()
        unique_entries = []
        for entry in entries_by_split[split]:
            pixels = None
            if type(entry.image_source) is ImageSource:
                first_split = splits_by_image.setdefault(entry.image_source, split)
                if first_split != split:
                    raise InkmillError(f"{entry.page} is in both the {split} and the {first_split} split; list it once")
                if split_counts_by_label[entry.text] > 1:
                    with suppress(InvalidSampleError):
                        pixels = entry.image_source.extract_image(load).tobytes()
            sample = _make_sample(entry, _EMPTY_IMAGE)
            other_splits = [name for name, index in leak_indexes.items() if index.contains(sample, pixels)]
            if other_splits:
                skipped_items.append(SkippedItem(f"picture that is also in the {other_splits[0]} split", entry.page))
                continue
            unique_entries.append(entry)
            if split != "train":
                leak_index.add(sample, pixels)
        entries_by_split[split] = unique_entries
        leak_indexes[split] = leak_index
    return skipped_items


def _partition_into_shards(entries: list[CorpusEntry], shard_size: int | None) -> list[list[CorpusEntry]]:
    """Divide `entries` into shards of about `shard_size`, at page boundaries so that no page is decoded twice."""
    min_entry_count = len(compute_shard_ranges(len(entries), shard_size)[0])
    shards: list[list[CorpusEntry]] = [[]]
    for _, page_entries in groupby(entries, key=lambda entry: entry.page):
        if len(shards[-1]) >= min_entry_count:
            shards.append([])
        shards[-1] += page_entries
    return shards


def _compute_input_checksum(entries_by_split: EntriesBySplit, hash_file: FileHasher) -> str:
    """Return a SHA-256 digest of every entry's fields and image bytes."""
    digest = hashlib.sha256()
    for split, entries in entries_by_split.items():
        for entry in entries:
            image_identity = entry.image_source.format_identity(hash_file)
            fields = split, entry.name, entry.text, image_identity, entry.page, entry.writer, *entry.provenance
            digest.update(repr(fields).encode())
    return digest.hexdigest()


def _extract_samples(
    options: ImportOptions, split: Split, entries: list[CorpusEntry]
) -> Iterator[Sample | SkippedItem]:
    """Yield a sample or a skipped item for each of `entries`, which make up one shard. This runs in a worker."""
    load = make_image_loader(options.colour)
    for entry in entries:
        try:
            image = extract_line_image(entry.image_source, load)
            # A `Region` is already extracted as a positive, and IAM's pixels must stay as the papers use them.
            if type(entry.image_source) is ImageSource and entry.provenance.is_real and options.format != "iam":
                image = normalize_scan(image)
            if options.height:
                image = resize(image, options.height)
            yield _make_sample(entry, image)
        except InvalidSampleError as error:
            yield SkippedItem(str(error), entry.name)


def _make_sample(entry: CorpusEntry, image: Image) -> Sample:
    return Sample(entry.name, entry.text, entry.writer, image, entry.page, **entry.provenance._asdict())
