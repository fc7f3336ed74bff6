"""Building a dataset shard by shard, so that a killed run resumes and produces the same bytes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inkmill.shards.building.forecast import LONG_RUN_SECONDS, log_forecast
from inkmill.shards.building.partial import PartialDataset, ShardTask, ShardWriter, WrittenShard, sum_shard_seconds
from inkmill.shards.building.replacement import describe_difference
from inkmill.shards.building.screening import BLANK_REASON, ILLEGIBLE_REASON, check_skipped_counts
from inkmill.shards.errors import InkmillError
from inkmill.shards.execution import parallel
from inkmill.shards.manifest import (
    DEFAULT_LIBRARIES,
    MANIFEST_FILE,
    Attribution,
    Manifest,
    Shard,
    SkipSummary,
    format_dataset_card,
    read_manifest,
)
from inkmill.shards.sample import SPLITS, ImageFormat, Sample, SkippedItem, Split
from inkmill.shards.shard import SHARD_SUFFIXES, count_skips, read_labels
from inkmill.shards.storage.files import is_url, list_entry_names, move_file, write_atomic
from inkmill.shards.storage.fingerprint import compute_code_fingerprint
from inkmill.shards.storage.output import STAGING_DIRECTORY_NAME, is_signed, open_output_directory
from inkmill.shards.text import format_graphemes

MAX_SHARD_COUNT = 200_000
DEFAULT_MAX_SHARD_SAMPLES = 20_000
_DEFAULT_MIN_SHARD_SAMPLES = 500
_DEFAULT_MIN_SHARD_COUNT = 16
_RESERVED_NAMES_FILE = f"{STAGING_DIRECTORY_NAME}/shards.txt"  # It lists the shards that runs may write or delete.
_PARTIAL_FILE_PATTERN = re.compile(
    r"\.((train|validation|test)-\d{6,}\.(tar|parquet)|manifest\.json|README\.md)\.\d+\.partial"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetPlan[Part: Sized]:
    """The description of a dataset, from which `build_dataset` writes it.

    Attributes:
        command: The name of the inkmill command that makes the dataset.
        recipe: The settings as JSON, with no absolute paths.
        parts: One part for each shard of each split. A part's length is its number of samples.
        generate_samples: A picklable pure function that yields a shard's samples. It is sent to each worker once.
        image_format: The format in which images are stored.
        modules: The modules whose code determines the samples, for `compute_code_fingerprint`.
        attributions: The fonts, models, texts and corpora that the dataset is made from.
        inputs: A JSON value that changes with every input that `recipe` and `attributions` do not identify.
        skip_summaries: The items that were skipped during planning, by reason.
        min_grapheme_counts: The minimum count of each grapheme in the training split.
        unbalanced_counts: The estimated count of each grapheme in the training split without balancing.
        libraries: The packages whose versions determine the dataset's bytes.
        skip_hint: The likely cause and the remedy, for the error that many samples are blank or illegible.
    """

    command: str
    recipe: dict[str, Any]
    parts: dict[Split, Sequence[Part]]
    generate_samples: Callable[[Split, Part], Iterable[Sample | SkippedItem]]
    image_format: ImageFormat
    modules: Sequence[str] = ()
    attributions: Sequence[Attribution] = ()
    inputs: object = None
    skip_summaries: dict[str, SkipSummary] = field(default_factory=dict)
    min_grapheme_counts: dict[str, int] = field(default_factory=dict)
    unbalanced_counts: dict[str, int] = field(default_factory=dict)
    libraries: Sequence[str] = DEFAULT_LIBRARIES
    skip_hint: str = "Check that each label belongs to its image."

    def list_shards(self) -> list[ShardTask]:
        """Return the name, split and part of each shard, in order."""
        return [
            ShardTask(f"{split}-{index:06d}", split, part)
            for split in SPLITS
            for index, part in enumerate(self.parts.get(split, ()))
        ]

    def get_library_versions(self) -> dict[str, str]:
        """Return the installed version of each of `libraries`."""
        return {name: version(name) for name in sorted(self.libraries)}

    def compute_fingerprint(self) -> str:
        """Return a digest of everything that determines the dataset's bytes."""
        attributions = [attribution.model_dump() for attribution in self.attributions]
        versions = self.get_library_versions() | {"inkmill": None}  # Its source code is hashed instead of its version.
        return compute_code_fingerprint(self.modules, self.command, self.recipe, attributions, self.inputs, versions)


def compute_shard_ranges(
    sample_count: int, shard_size: int | None, max_shard_size: int = DEFAULT_MAX_SHARD_SAMPLES
) -> list[range]:
    """Divide `sample_count` samples into shards of `shard_size`, and return each shard's range of sample indices.

    If `shard_size` is None, the shards are of equal size, at most `max_shard_size`. There are at least 16 of them,
    unless that would leave a shard fewer than 500 samples.
    """
    if not shard_size:
        preferred_shard_count = min(_DEFAULT_MIN_SHARD_COUNT, sample_count // _DEFAULT_MIN_SHARD_SAMPLES)
        shard_count = max(preferred_shard_count, _divide_rounding_up(sample_count, max_shard_size), 1)
        shard_size = _divide_rounding_up(sample_count, shard_count)
    if sample_count > shard_size * MAX_SHARD_COUNT:
        raise InkmillError(f"{sample_count:,} samples would make over {MAX_SHARD_COUNT:,} shards; raise --shard-size")
    return [range(start, min(sample_count, start + shard_size)) for start in range(0, sample_count, shard_size)]


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def build_dataset(
    output_directory: Path,
    plan: DatasetPlan[Any],
    worker_count: int | None = None,
    scheduler: str | None = None,
    replace: bool = False,
) -> Manifest:
    """Write the dataset of `plan`, and return its manifest. Intact shards of an earlier run of `plan` are reused.

    Args:
        output_directory: The dataset's directory or URL.
        plan: The dataset's description.
        worker_count: The maximum number of local processes, or None for one per core.
        scheduler: The address of a Dask scheduler, whose workers then write the shards.
        replace: Whether to discard another plan's finished dataset, or its long unfinished run.
    """
    fingerprint = plan.compute_fingerprint()
    planned_names = {task.name for task in plan.list_shards()}
    if not planned_names:
        _check_sample_count(0, plan.skip_summaries, plan.skip_hint)
    marker_files = [MANIFEST_FILE, _RESERVED_NAMES_FILE]
    with open_output_directory(output_directory, "dataset", marker_files, resumable=True) as output:
        old_manifest = read_manifest(output_directory) if (output_directory / MANIFEST_FILE).exists() else None
        if not replace:
            _check_no_conflict(output_directory, old_manifest, plan, fingerprint)
        reserved_names = _reserve_shard_names(output_directory, planned_names, old_manifest)
        marker_directory = output.staging_directory / fingerprint
        marker_directory.mkdir(exist_ok=True)
        if old_manifest and old_manifest.fingerprint != fingerprint:
            # The new shards are staged, so that the old dataset stays intact until the new one is complete.
            logger.warning(f"The dataset in {output_directory} will be replaced once the new one is complete")
            dataset = PartialDataset(marker_directory, marker_directory)
        else:
            dataset = PartialDataset(output_directory, marker_directory)
            for shard in old_manifest.shards if old_manifest else ():
                dataset.commit_shard(WrittenShard(shard, Counter()))
            _delete_shards(output_directory, reserved_names - list_entry_names(marker_directory))
        written_shards = _write_missing_shards(dataset, plan, worker_count, scheduler)
        manifest = _build_manifest(plan, fingerprint, written_shards, dataset.directory)
        _publish_dataset(output_directory, dataset.directory, manifest, old_manifest, reserved_names)
    return manifest


def _check_no_conflict(
    directory: Path, old_manifest: Manifest | None, plan: DatasetPlan[Any], fingerprint: str
) -> None:
    """Raise `InkmillError` if writing `plan` to `directory` would discard a finished dataset or a long run."""
    if old_manifest and old_manifest.fingerprint != fingerprint:
        versions = plan.get_library_versions()
        conflict = describe_difference(old_manifest, plan.command, plan.recipe, plan.attributions, versions)
    elif _sum_other_run_seconds(directory / STAGING_DIRECTORY_NAME, fingerprint) > LONG_RUN_SECONDS:
        conflict = "a partly written dataset from other settings, inputs or versions"
    else:
        return
    raise InkmillError(f"{directory} holds {conflict}; choose another directory, or pass --replace")


def _sum_other_run_seconds(staging_directory: Path, fingerprint: str) -> float:
    """Return the time that was spent on the completed shards of unfinished runs with any other `fingerprint`."""
    marker_directories = [path for path in staging_directory.iterdir() if path.is_dir() and path.name != fingerprint]
    return sum(map(sum_shard_seconds, marker_directories))


def _reserve_shard_names(directory: Path, planned_names: set[str], old_manifest: Manifest | None) -> set[str]:
    """Record and return the names of the shards that this run may write or delete in `directory`.

    Raise `InkmillError` if a file that inkmill did not write has one of `planned_names`.
    """
    reserved_names = {shard.name for shard in old_manifest.shards} if old_manifest else set()
    reserved_names_path = directory / _RESERVED_NAMES_FILE
    if reserved_names_path.exists():
        reserved_names.update(reserved_names_path.read_text().split())
    new_file_names = {name + suffix for name in planned_names - reserved_names for suffix in SHARD_SUFFIXES}
    if conflicting_names := list_entry_names(directory) & new_file_names:
        raise InkmillError(
            f"{directory / min(conflicting_names)} is not part of the dataset; move it, or choose another directory"
        )
    reserved_names |= planned_names
    write_atomic(reserved_names_path, "\n".join(sorted(reserved_names)))
    return reserved_names


def _delete_shards(directory: Path, shard_names: set[str]) -> None:
    """Delete the shards `shard_names` from `directory`, and any temporary files of killed runs."""
    for path in directory.iterdir():
        is_listed = path.stem in shard_names and path.suffix in SHARD_SUFFIXES
        if is_listed or _PARTIAL_FILE_PATTERN.fullmatch(path.name):
            path.unlink()


def _write_missing_shards(
    dataset: PartialDataset, plan: DatasetPlan[Any], worker_count: int | None, scheduler: str | None
) -> list[WrittenShard]:
    """Write each shard of `plan` that `dataset` lacks or has damaged, and return all the shards in order."""
    tasks = plan.list_shards()
    # The workers of a cluster can reach a URL but not a local path. For that, they return their files to the client.
    workers_have_access = is_url(dataset.directory) or not scheduler
    marker_names = list_entry_names(dataset.marker_directory)
    completed_shards = parallel.map_tasks(
        dataset.load_completed_shard,
        [task.name for task in tasks if task.name in marker_names],
        worker_count,
        "Checking shards",
        scheduler if workers_have_access else None,
    )
    shards_by_name = {written.shard.name: written for written in completed_shards if written}
    missing_tasks = [task for task in tasks if task.name not in shards_by_name]

    def commit_shard(written: WrittenShard) -> WrittenShard:
        # The forecast waits for the first task. A shard that finishes earlier may be small, and mostly start-up time.
        if written.shard.name == missing_tasks[0].name:
            scale = sum(len(task.part) for task in missing_tasks) / len(missing_tasks[0].part)
            pool_size = None if scheduler else parallel.resolve_worker_count(worker_count, len(missing_tasks))
            log_forecast(written.seconds * scale, written.byte_count * scale, pool_size, dataset.directory)
        return dataset.commit_shard(written)

    worker_directory = dataset.directory if workers_have_access else None
    writer = ShardWriter(worker_directory, plan.generate_samples, plan.image_format, plan.skip_hint, plan.modules)
    for written in parallel.map_tasks(writer, missing_tasks, worker_count, "Writing", scheduler, commit_shard):
        shards_by_name[written.shard.name] = written
    return [shards_by_name[task.name] for task in tasks]


def _publish_dataset(
    directory: Path, shard_directory: Path, manifest: Manifest, old_manifest: Manifest | None, reserved_names: set[str]
) -> None:
    """Make `directory` the finished dataset of `manifest`, whose complete shards are in `shard_directory`."""
    card_path = directory / "README.md"
    if old_manifest and card_path.exists() and card_path.read_bytes() == format_dataset_card(old_manifest).encode():
        card_path.unlink()
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    _delete_shards(directory, reserved_names - {shard.name for shard in manifest.shards})
    is_replacement = shard_directory != directory
    if is_replacement:
        for file_name in (shard.name + suffix for shard in manifest.shards for suffix in SHARD_SUFFIXES):
            move_file(shard_directory / file_name, directory / file_name)
        if is_signed(directory / "report.html"):
            (directory / "report.html").unlink()
    if not card_path.exists():
        write_atomic(card_path, format_dataset_card(manifest))
    elif is_replacement:
        logger.warning(f"{card_path} was edited, so it is kept; update it to describe the new dataset")
    write_atomic(directory / MANIFEST_FILE, manifest.model_dump_json(indent=1) + "\n")


def _build_manifest(
    plan: DatasetPlan[Any], fingerprint: str, written_shards: list[WrittenShard], shard_directory: Path
) -> Manifest:
    """Return the manifest for `written_shards`. Raise `InkmillError` if they do not form a usable dataset."""
    skip_summaries = count_skips((), [plan.skip_summaries, *(written.shard.refusals for written in written_shards)])
    shards = [written.shard for written in written_shards if written.shard.samples]
    _check_sample_count(sum(shard.samples for shard in shards), skip_summaries, plan.skip_hint)
    sample_counts: Counter[Split] = Counter()
    for shard in shards:
        sample_counts[shard.split] += shard.samples
    grapheme_counts: dict[Split, Counter[str]] = {split: Counter() for split in SPLITS}
    for written in written_shards:
        grapheme_counts[written.shard.split].update(written.grapheme_counts)
    _check_grapheme_counts(plan, grapheme_counts["train"], skip_summaries)
    charset = sorted(set(plan.min_grapheme_counts).union(*grapheme_counts.values()))
    return Manifest(
        command=plan.command,
        recipe=plan.recipe,
        fingerprint=fingerprint,
        versions=plan.get_library_versions(),
        image_format=plan.image_format,
        samples=sample_counts,
        shared_labels=_count_shared_labels(shard_directory, shards),
        charset={
            grapheme: {split: grapheme_counts[split][grapheme] for split in sample_counts} for grapheme in charset
        },
        unbalanced=dict(sorted(plan.unbalanced_counts.items())),
        refusals=skip_summaries,
        credits=list(plan.attributions),
        shards=shards,
    )


def _check_sample_count(sample_count: int, skip_summaries: dict[str, SkipSummary], skip_hint: str) -> None:
    """Raise `InkmillError` if `sample_count` is 0, or if too many samples were skipped as blank or illegible."""
    check_skipped_counts({reason: summary.count for reason, summary in skip_summaries.items()}, sample_count, skip_hint)
    if sample_count:
        return
    descriptions = []
    for reason, summary in skip_summaries.items():
        example = f" (such as {summary.items[0]})" if summary.items else ""
        descriptions.append(f"{summary.count:,} {reason}{example}")
    details = ": " + "; ".join(descriptions) if descriptions else ""
    raise InkmillError(f"nothing usable was found{details}")


def _check_grapheme_counts(
    plan: DatasetPlan[Any], train_counts: Counter[str], skip_summaries: dict[str, SkipSummary]
) -> None:
    """Raise `InkmillError` if a grapheme is below its minimum count. Only warn if skipped samples may explain that."""
    rare_graphemes = [
        grapheme for grapheme, min_count in plan.min_grapheme_counts.items() if train_counts[grapheme] < min_count
    ]
    if not rare_graphemes:
        return
    names = format_graphemes(rare_graphemes)
    if skip_summaries.keys().isdisjoint((BLANK_REASON, ILLEGIBLE_REASON)):
        raise InkmillError(f"too few samples contain {names}; add fonts, or lower --min-count")
    logger.warning(f"Skipping blank or illegible samples left {names} below --min-count. {plan.skip_hint}")


def _count_shared_labels(directory: Path, shards: Sequence[Shard]) -> dict[Split, int]:
    """Return, for each held-out split, the number of samples whose label also occurs in the training split."""
    held_out_counts: dict[Split, Counter[str]] = {}
    for shard in shards:
        if shard.split != "train":
            held_out_counts.setdefault(shard.split, Counter()).update(read_labels(directory / shard.name))
    unseen_labels = set().union(*held_out_counts.values())
    for shard in shards:
        if shard.split == "train" and unseen_labels:
            unseen_labels.difference_update(read_labels(directory / shard.name))
    return {
        split: sum(count for label, count in label_counts.items() if label not in unseen_labels)
        for split, label_counts in held_out_counts.items()
    }
