"""Assigning a writer and a split to each corpus entry."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePosixPath

from inkmill.pipelines.corpora.entry import CorpusEntry
from inkmill.pipelines.corpora.options import ImportOptions, SplitGrouping
from inkmill.pipelines.corpora.sources import XML_DIRECTORY_NAMES
from inkmill.shards import SPLITS, InkmillError, Rng, Split, UsageError
from inkmill.shards.text import canonicalise_label, read_text

logger = logging.getLogger(__name__)

# The split that each name denotes in a source.
SPLIT_NAMES: dict[str, Split] = {split: split for split in SPLITS}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "dev"), "validation")

_HELD_OUT_SPLITS = "validation", "test"
_MAX_LISTED_WRITERS = 8  # An error message lists at most this many writers.
_GROUP_KEY_FUNCTIONS: dict[SplitGrouping, Callable[[CorpusEntry], str]] = {
    "writer": lambda entry: entry.writer,
    "page": lambda entry: entry.page,
    "line": lambda entry: f"{entry.page} {entry.name}",
}


def assign_writer(entry: CorpusEntry, options: ImportOptions, source: Path) -> CorpusEntry:
    """Return `entry` with the writer that `options` selects. The name of `source` counts as the top directory."""
    page = PurePosixPath(entry.page)
    writer = entry.writer
    if options.writer_pattern:
        match = re.search(options.writer_pattern, page.stem) or re.search(options.writer_pattern, entry.page)
        if not match:
            raise InkmillError(f"--writer-pattern {options.writer_pattern!r} does not match {entry.page}")
        writer = match[1 if match.re.groups else 0] or ""
    elif options.writer_from == "folder":
        directory_names = [name for name in page.parent.parts if name.lower() not in XML_DIRECTORY_NAMES]
        writer = directory_names[-1] if directory_names else source.name
    elif options.writer_from == "page":
        writer = page.with_suffix("").as_posix()
    elif options.writer_field and not writer.strip():
        raise InkmillError(f"{entry.name} in {entry.page} has no {options.writer_field!r} for --writer-field")
    return replace(entry, writer=canonicalise_label(writer) or "unknown")


def assign_splits(entries: Sequence[CorpusEntry], options: ImportOptions) -> list[Split | None]:
    """Return the split of each of `entries`, or None for an entry that is excluded.

    A split that `options` defines, by names or by a fraction, replaces the source's split of that name.

    A model-labelled entry is never held out, nor is a synthetic one if the source has real entries. It goes to the
    training split, or is excluded if that would put a held-out group into training.
    """
    explicit_splits = _resolve_explicit_splits(entries, options)
    fractions: dict[Split, float] = {"test": options.test, "validation": options.validation}
    fractions = {split: fraction for split, fraction in fractions.items() if fraction}
    for explicit_split in explicit_splits.values():
        if explicit_split in fractions:
            raise UsageError(f"the {explicit_split} split is defined both by a fraction and by names; remove one")

    replaced_splits = {*explicit_splits.values(), *fractions}
    splits: list[Split | None] = []
    for index, entry in enumerate(entries):
        source_split = entry.split or "train"
        if index in explicit_splits:
            splits.append(explicit_splits[index])
        elif source_split == "unused" or source_split in replaced_splits:
            splits.append(None)
        else:
            splits.append(source_split)

    groups = list(map(_GROUP_KEY_FUNCTIONS[options.split_by], entries))
    has_real_entries = any(entry.provenance.is_real for entry in entries)
    can_hold_out = [
        entry.provenance.confidence is None and entry.provenance.is_real == has_real_entries for entry in entries
    ]
    if fractions and not any(can_hold_out):
        logger.warning("Every real line is model-labelled, so --test and --validation hold out none")
    elif fractions:
        candidates = [
            entry for entry, split in compress(zip(entries, splits, strict=True), can_hold_out) if split == "train"
        ]
        splits_by_group = _sample_held_out_groups(candidates, fractions, options)
        for index, group in enumerate(groups):
            if splits[index] == "train" and group in splits_by_group:
                splits[index] = splits_by_group[group]

    assignments = list(zip(groups, splits, strict=True))
    held_out_groups = {group for group, split in compress(assignments, can_hold_out) if split in _HELD_OUT_SPLITS}
    held_out_groups -= {group for group, split in assignments if split == "train"}
    for index, group in enumerate(groups):
        if splits[index] in _HELD_OUT_SPLITS and not can_hold_out[index]:
            splits[index] = None if index in explicit_splits or group in held_out_groups else "train"
    return splits


def _sample_held_out_groups(
    candidates: Sequence[CorpusEntry], fractions: Mapping[Split, float], options: ImportOptions
) -> dict[str, Split]:
    """Return the split of each randomly selected group, so that each split has about its fraction of `candidates`."""
    group_sizes = Counter(map(_GROUP_KEY_FUNCTIONS[options.split_by], candidates))
    remaining_groups = Rng(options.seed, "splits").shuffled(sorted(group_sizes))
    splits_by_group: dict[str, Split] = {}
    for split, fraction in fractions.items():
        entry_count = 0
        while not entry_count or entry_count + group_sizes[remaining_groups[-1]] / 2 < fraction * len(candidates):
            if len(remaining_groups) < 2:  # The training split needs a group too.
                hint = _suggest_finer_grouping(candidates, max(len(group_sizes), len(fractions)))
                raise InkmillError(
                    f"too few {options.split_by}s ({len(group_sizes)}) for the fractions in --validation and --test;"
                    f" {hint}"
                )
            group = remaining_groups.pop()
            entry_count += group_sizes[group]
            splits_by_group[group] = split
    return splits_by_group


def _suggest_finer_grouping(candidates: Sequence[CorpusEntry], group_count: int) -> str:
    """Return a hint that names a `--split-by` value which divides `candidates` into more than `group_count` groups."""
    for grouping, get_group_key in _GROUP_KEY_FUNCTIONS.items():
        if len(set(map(get_group_key, candidates))) > group_count:
            return f"try --split-by {grouping}"
    return "lower the fractions, or add more samples"


def _resolve_explicit_splits(entries: Sequence[CorpusEntry], options: ImportOptions) -> dict[int, Split]:
    """Return the split of each entry that `options` names, by its index in `entries`.

    A name that matches nothing is an error, since a misspelled test writer would otherwise leak into training.
    """
    indices_by_writer: dict[str, list[int]] = {}
    indices_by_name: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        page = PurePosixPath(entry.page)
        indices_by_writer.setdefault(_strip_leading_zeros(entry.writer), []).append(index)
        for name in {entry.name, entry.key, entry.page, page.name, page.stem}:
            indices_by_name.setdefault(_strip_leading_zeros(name), []).append(index)

    requests: list[tuple[Split, str, list[int] | None]] = []
    writers: dict[Split, list[str]] = {"validation": options.validation_writers, "test": options.test_writers}
    for split, names in writers.items():
        for name in names:
            indices = indices_by_writer.get(_strip_leading_zeros(name)) or _match_writer_range(name, indices_by_writer)
            requests.append((split, name, indices))
    for split, path in zip(SPLITS, (options.train_list, options.validation_list, options.test_list), strict=True):
        if not path:
            continue
        names = list(filter(None, map(canonicalise_label, read_text(path).splitlines())))
        if not names:
            raise InkmillError(f"{path} is empty; list a writer, page or sample on each line")
        is_writer_list = all(_strip_leading_zeros(name) in indices_by_writer for name in names)
        lookup = indices_by_writer if is_writer_list else indices_by_name
        requests += [(split, name, lookup.get(_strip_leading_zeros(name.replace("\\", "/")))) for name in names]

    splits: dict[int, Split] = {}
    for split, name, matched_indices in requests:
        if not matched_indices:
            examples = ", ".join(sorted({entry.writer for entry in entries})[:_MAX_LISTED_WRITERS])
            raise InkmillError(
                f"{name!r}, named for the {split} split, matches nothing; the writers include {examples}"
            )
        for index in matched_indices:
            if splits.setdefault(index, split) != split:
                raise InkmillError(f"{name!r} is named for both the {splits[index]} and the {split} split")
    return splits


def _strip_leading_zeros(name: str) -> str:
    """Return a numeric `name` without its leading zeros, which spreadsheets and YAML drop."""
    if not name.isdecimal():
        return name
    return name.lstrip("0") or "0"


def _match_writer_range(name: str, indices_by_writer: Mapping[str, list[int]]) -> list[int]:
    """Return the entry indices of the writers in the inclusive range `name`, such as "31-37"."""
    match = re.fullmatch(r"(\d+)-(\d+)", name)
    if not match:
        return []
    return [
        index
        for writer, indices in indices_by_writer.items()
        if writer.isdecimal() and int(match[1]) <= int(writer) <= int(match[2])
        for index in indices
    ]
