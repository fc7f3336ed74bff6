"""Leak guards: they keep held-out lines out of training data, and model-labelled lines out of ground truth."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np
import regex

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.shards.dataset import Dataset
from inkmill.shards.shard import Row
from inkmill.shards.text.unicode import normalize
from inkmill.shards.tracking.leaks import LeakIndex, hash_bytes

_MAX_HASHED_SYNTHETIC_COUNT = 20_000  # A synthetic dataset with more samples is recorded by its shards' checksums.

# These lengths count letters and digits. An ideograph or a Hangul syllable counts as three.
_SHARED_SUBSTRING_LENGTH = 20  # Two texts are unlikely to share a substring of this length by chance.
_MIN_PHRASE_LENGTH = 8  # A label of several words is searched for inside other texts from this length.
_MIN_WORD_LENGTH = 14  # A label of one word is searched for inside other texts from this length.
_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{N}]+")
_WIDE_CHARACTER = regex.compile(r"\p{East_Asian_Width=Wide}")


class LabelIndex:
    """Finds held-out labels in other text, whatever its case, accents, punctuation and line breaks.

    A short label, such as "the", is vocabulary that any text has, so it matches only a text that equals it.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        """Index the held-out `labels`."""
        self._labels = set(labels)
        self._substrings_by_prefix: dict[str, set[str]] = defaultdict(set)
        for label in self._labels:
            folded = _fold_text(label)
            min_length = _MIN_PHRASE_LENGTH if " " in label else _MIN_WORD_LENGTH
            if len(folded) < min_length:
                continue
            for start in range(max(1, len(folded) - _SHARED_SUBSTRING_LENGTH + 1)):
                substring = folded[start : start + _SHARED_SUBSTRING_LENGTH]
                self._substrings_by_prefix[substring[:_MIN_PHRASE_LENGTH]].add(substring)

    def has_match(self, text: str) -> bool:
        """Return whether `text` is a label or overlaps one."""
        return text in self._labels or self.has_overlap(text)

    def has_overlap(self, text: str) -> bool:
        """Return whether `text` contains a label that is not short, or shares a long substring with one."""
        folded = _fold_text(text) if self._substrings_by_prefix else ""
        return any(
            folded.startswith(substring, start)
            for start in range(len(folded) - _MIN_PHRASE_LENGTH + 1)
            for substring in self._substrings_by_prefix.get(folded[start : start + _MIN_PHRASE_LENGTH], ())
        )


def _fold_text(text: str) -> str:
    """Return the letters and digits of `text` without case or accents, with each wide character tripled."""
    letters = _NOT_ALPHANUMERIC.sub("", normalize("NFKD", text).casefold())
    return _WIDE_CHARACTER.sub(r"\g<0>\g<0>\g<0>", letters)


def select_ground_truth(dataset: Dataset) -> list[int]:
    """Return the indices of the human-labelled real samples of `dataset` or, if it has none, of its synthetic ones."""
    real_indices = []
    synthetic_indices = []
    for index, row in enumerate(dataset.iter_rows()):
        if row.is_model_labelled:
            continue
        if row.is_real:
            real_indices.append(index)
        else:
            synthetic_indices.append(index)
    return real_indices or synthetic_indices


def open_held_out_splits(dataset: Dataset) -> list[Dataset]:
    """Return the validation and test splits of the directory that `dataset` is a split of."""
    return [Dataset(dataset.path, split) for split in dataset.manifest.samples if split != "train"]


def index_real_samples(datasets: Iterable[Dataset]) -> LeakIndex:
    """Return an index of the real samples of `datasets`."""
    leak_index = LeakIndex()
    for dataset in filter(_has_real_samples, datasets):
        for row, image_bytes in dataset.iter_encoded():
            if row.is_real:
                leak_index.add(row, image_bytes)
    return leak_index


def find_indexed_samples(dataset: Dataset, leak_index: LeakIndex) -> set[int]:
    """Return the indices of the real samples of `dataset` that `leak_index` contains."""
    if not (leak_index.hashes and _has_real_samples(dataset)):
        return set()
    return {
        index
        for index, (row, image_bytes) in enumerate(dataset.iter_encoded())
        if row.is_real and leak_index.contains(row, image_bytes)
    }


def exclude_held_out(sources: Sequence[WeightedDataset]) -> list[WeightedDataset]:
    """Return `sources` without the lines that another source holds out, and without synthetic lines of test text.

    A source with no line left is dropped.
    """
    splits_by_source = [list(filter(_has_real_samples, open_held_out_splits(source.dataset))) for source in sources]
    test_splits = [split for split in chain.from_iterable(splits_by_source) if split.shards[0].split == "test"]
    test_labels = [row.text for split in test_splits for row in split.iter_rows() if row.is_real]
    label_index = LabelIndex(test_labels)

    filtered_sources = []
    for source_index, source in enumerate(sources):
        leaked_indices = set[int]()
        if _has_real_samples(source.dataset):
            other_splits = chain(*splits_by_source[:source_index], *splits_by_source[source_index + 1 :])
            leaked_indices |= find_indexed_samples(source.dataset, index_real_samples(other_splits))
        if test_labels and not source.is_real:
            rows = enumerate(source.dataset.iter_rows())
            leaked_indices |= {index for index, row in rows if not row.is_real and label_index.has_overlap(row.text)}
        if not leaked_indices:
            filtered_sources.append(source)
        elif remaining_indices := [index for index in source.selected_indices if index not in leaked_indices]:
            filtered_sources.append(copy.replace(source, subset_indices=remaining_indices))
    return filtered_sources


def record_training_samples(recogniser: Recogniser, sources: Sequence[WeightedDataset]) -> None:
    """Add the samples of `sources` to the record of training data in `recogniser`."""
    leak_index = _load_training_index(recogniser)
    for source in sources:
        is_small = len(source.dataset) <= _MAX_HASHED_SYNTHETIC_COUNT
        if not (is_small or source.is_real):
            leak_index.hashes.update(hash_bytes(checksum.encode()) for checksum in source.dataset.checksums)
        if is_small or _has_real_samples(source.dataset):
            selected_indices = set(source.selected_indices)
            for index, (row, image_bytes) in enumerate(source.dataset.iter_encoded()):
                if index in selected_indices and (is_small or row.is_real):
                    leak_index.add(_mask_label(row), image_bytes)
    recogniser.training_hashes = np.array(sorted(leak_index.hashes), np.uint64)
    recogniser.training_regions = leak_index.regions


def find_training_samples(recogniser: Recogniser, dataset: Dataset) -> set[int]:
    """Return the indices of the samples of `dataset` that `recogniser` is known to have trained on."""
    leak_index = _load_training_index(recogniser)
    in_recorded_shard: list[bool] = []
    for shard in dataset.shards:
        in_recorded_shard.extend(repeat(hash_bytes(shard.sha256.encode()) in leak_index.hashes, shard.samples))
    return {
        index
        for index, (row, image_bytes) in enumerate(dataset.iter_encoded())
        if in_recorded_shard[index] or leak_index.contains(_mask_label(row), image_bytes)
    }


def _load_training_index(recogniser: Recogniser) -> LeakIndex:
    hashes = [] if recogniser.training_hashes is None else recogniser.training_hashes.tolist()
    return LeakIndex(hashes, recogniser.training_regions)


def _mask_label(row: Row) -> Row:
    """Replace the label of `row` with its length, since a dictionary attack recovers a short label from its hash."""
    return row._replace(text=str(len(row.text)))


def _has_real_samples(dataset: Dataset) -> bool:
    """Return whether `dataset` may have real samples. A merged dataset of format version <= 3 does not count them."""
    manifest = dataset.manifest
    return manifest.is_real or manifest.command == "merge" or any(shard.real_samples for shard in dataset.shards)
