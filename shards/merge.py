"""`inkmill merge`: one dataset from several, with their splits, writers and attributions."""

import copy
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import InkmillError
from inkmill.shards.manifest import Manifest, deduplicate_attributions
from inkmill.shards.sample import ImageFormat, Sample, SkippedItem, Split
from inkmill.shards.shard import MAX_KEY_LENGTH
from inkmill.shards.storage.files import compute_text_sha256, is_url, parse_path
from inkmill.shards.tracking.leaks import LeakIndex


@dataclass(frozen=True)
class _SourceSplit:
    """One split of an input dataset."""

    dataset: Dataset
    split: Split
    dataset_number: int  # It counts from 1, and becomes the prefix of each sample's key.
    writer_renames: dict[str, str]


@dataclass(frozen=True)
class _ShardPart:
    """The samples that become one output shard: those at `sample_indices` in the source at `source_index`."""

    source_index: int
    sample_indices: range

    def __len__(self) -> int:
        return len(self.sample_indices)


@dataclass(frozen=True)
class _Merger:
    sources: list[_SourceSplit]
    held_out_indexes: dict[Split, LeakIndex]  # A sample stays only in the first of these splits that contains it.

    def copy_samples(self, split: Split, part: _ShardPart) -> Iterator[Sample | SkippedItem]:
        source = self.sources[part.source_index]
        for index in part.sample_indices:
            sample = source.dataset[index]
            held_out_split = self._find_held_out_split(sample)
            if held_out_split not in (None, split):
                yield SkippedItem(f"picture that is also in the {held_out_split} split", sample.key)
                continue
            key = f"{source.dataset_number}-{sample.key}"
            if len(key) > MAX_KEY_LENGTH:
                key = compute_text_sha256(key)
            yield copy.replace(sample, key=key, writer=source.writer_renames.get(sample.writer, sample.writer))

    def _find_held_out_split(self, sample: Sample) -> Split | None:
        for split, leak_index in self.held_out_indexes.items():
            if leak_index.contains(sample, sample.encoded):
                return split
        return None


def merge_datasets(
    output_directory: Path | str,
    paths: Sequence[Path | str],
    worker_count: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
) -> Manifest:
    """Merge the datasets at `paths` into `output_directory`, and return the new manifest.

    No pixel changes: images are copied, or are stored as PNG if the datasets differ in image format. `worker_count`,
    `scheduler` and `replace` are as in `build_dataset`.
    """
    output_directory = parse_path(output_directory)
    datasets = [Dataset(path) for path in paths]
    _check_inputs(datasets, output_directory)
    writer_renames = _compute_writer_renames(datasets)
    sources = [
        _SourceSplit(Dataset(dataset.path, split), split, index + 1, writer_renames[index])
        for index, dataset in enumerate(datasets)
        for split in dataset.manifest.samples
    ]
    parts: dict[Split, Sequence[_ShardPart]] = {}
    held_out_indexes: dict[Split, LeakIndex] = {"test": LeakIndex(), "validation": LeakIndex()}
    for source_index, source in enumerate(sources):
        source_parts = [
            _ShardPart(source_index, indices) for indices in compute_shard_ranges(len(source.dataset), None)
        ]
        parts[source.split] = [*parts.get(source.split, ()), *source_parts]
        if source.split in held_out_indexes:
            for row, encoded_image in source.dataset.iter_encoded():
                held_out_indexes[source.split].add(row, encoded_image)
    manifests = [dataset.manifest for dataset in datasets]
    image_format: ImageFormat = "jpg" if all(manifest.image_format == "jpg" for manifest in manifests) else "png"
    plan = DatasetPlan(
        command="merge",
        recipe={"datasets": [dataset.path.resolve().name for dataset in datasets]},
        parts=parts,
        generate_samples=_Merger(sources, held_out_indexes).copy_samples,
        image_format=image_format,
        modules=[__name__],
        attributions=deduplicate_attributions(source for manifest in manifests for source in manifest.credits),
        inputs=[dataset.checksum for dataset in datasets],
    )
    if scheduler and not all(is_url(dataset.path) for dataset in datasets):
        # Only the client can read a local path. Sending each image to a worker and back is slower than copying it.
        logging.getLogger(__name__).info("Merging on this machine, since workers can read only datasets at a URL")
        scheduler = None
    return build_dataset(output_directory, plan, worker_count, scheduler, replace)


def _check_inputs(datasets: Sequence[Dataset], output_directory: Path) -> None:
    """Raise `InkmillError` if one of `datasets` is damaged, is a duplicate, or is `output_directory`."""
    for index, dataset in enumerate(datasets):
        if dataset.path.resolve() == output_directory.resolve():
            raise InkmillError(f"{output_directory} is one of the datasets to merge; choose another output directory")
        if any(dataset.checksums == other.checksums for other in datasets[:index]):
            raise InkmillError(f"{dataset.path} is listed twice, or is a copy of another input; list it only once")
        if problems := dataset.find_damage():
            raise InkmillError(f"{dataset.path} is damaged: {problems[0]}; rerun the command that made it")


def _compute_writer_renames(datasets: Sequence[Dataset]) -> list[dict[str, str]]:
    """Return the old and new writer IDs for each of `datasets`.

    The same ID in two corpora means two different people, so such an ID is prefixed with its dataset's name.
    """
    writer_sets = [{row.writer for row in dataset.iter_rows()} for dataset in datasets]
    dataset_counts = Counter(writer for writers in writer_sets for writer in writers)
    dataset_names = [dataset.path.resolve().name for dataset in datasets]
    renames = []
    for dataset_number, (name, writers) in enumerate(zip(dataset_names, writer_sets, strict=True), 1):
        prefix = name if dataset_names.count(name) == 1 else f"{dataset_number}-{name}"
        renames.append({writer: f"{prefix}/{writer}" for writer in writers if dataset_counts[writer] > 1})
    return renames
