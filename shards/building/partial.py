"""A dataset under construction. Each complete shard gets a marker file, so that a resumed run can reuse it."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from inkmill.shards.building.screening import screen_samples
from inkmill.shards.config import Config
from inkmill.shards.manifest import Shard
from inkmill.shards.sample import ImageFormat, Sample, SkippedItem, Split
from inkmill.shards.shard import find_shard_damage, read_labels, write_shard
from inkmill.shards.storage.files import write_atomic
from inkmill.shards.text import count_graphemes


class ShardTask(NamedTuple):
    """The task of writing the shard `name`, with the samples that a plan generates for `split` and `part`."""

    name: str
    split: Split
    part: Any


class WrittenShard(NamedTuple):
    """The result of a `ShardTask`.

    Attributes:
        shard: The shard's entry in the manifest.
        grapheme_counts: The count of each grapheme in the shard's labels.
        seconds: The time that generating and writing the shard took.
        byte_count: The size of the tar file.
        files: The contents of the shard's files by name, if the worker had no access to the dataset's directory.
    """

    shard: Shard
    grapheme_counts: Counter[str]
    seconds: float = 0
    byte_count: int = 0
    files: dict[str, bytes] = {}


@dataclass(frozen=True)
class ShardWriter:
    """The callable that a worker runs for each `ShardTask`.

    Attributes:
        directory: The directory to write to. If it is None, the files are returned in `WrittenShard.files`.
        generate_samples: The function that yields the samples for a split and a part.
        image_format: The format in which images are stored.
        skip_hint: The likely cause and the remedy, for the error that many samples are blank or illegible.
        modules: The modules whose source code must be the same on a cluster's workers as on the client.
    """

    directory: Path | None
    generate_samples: Callable[[Split, Any], Iterable[Sample | SkippedItem]]
    image_format: ImageFormat
    skip_hint: str
    modules: Sequence[str] = ()

    def __call__(self, task: ShardTask) -> WrittenShard:
        if self.directory:
            return self._write_files(task, self.directory)
        with tempfile.TemporaryDirectory() as temporary_directory:
            written = self._write_files(task, Path(temporary_directory))
            files = {path.name: path.read_bytes() for path in Path(temporary_directory).iterdir()}
        return written._replace(files=files)

    def _write_files(self, task: ShardTask, directory: Path) -> WrittenShard:
        start_time = time.perf_counter()
        stem = directory / task.name
        items = screen_samples(self.generate_samples(task.split, task.part), self.skip_hint)
        shard = write_shard(stem, task.split, items, self.image_format)
        byte_count = stem.with_suffix(".tar").stat().st_size
        return WrittenShard(shard, count_graphemes(read_labels(stem)), time.perf_counter() - start_time, byte_count)


class _CompletionMarker(Config):
    """The content of a marker file. Its fields are those of the same names in `WrittenShard`."""

    shard: Shard
    seconds: float


def _read_marker(path: Path) -> _CompletionMarker | None:
    try:
        return _CompletionMarker.model_validate_json(path.read_bytes())
    except ValueError:  # A power failure can leave a marker file empty.
        return None


def sum_shard_seconds(marker_directory: Path) -> float:
    """Return the total time that was spent on the shards that have a marker in `marker_directory`."""
    markers = (_read_marker(path) for path in marker_directory.iterdir() if not path.suffix)
    return sum(marker.seconds for marker in markers if marker)


@dataclass(frozen=True)
class PartialDataset:
    """The shards that are complete so far. Their files are in `directory`, and their markers in `marker_directory`."""

    directory: Path
    marker_directory: Path

    def load_completed_shard(self, name: str) -> WrittenShard | None:
        """Return the shard that has the marker file `name`, or None if the marker or the shard is damaged."""
        marker = _read_marker(self.marker_directory / name)
        if not marker or find_shard_damage(self.directory, marker.shard):
            return None
        return WrittenShard(marker.shard, count_graphemes(read_labels(self.directory / name)))

    def commit_shard(self, written: WrittenShard) -> WrittenShard:
        """Write `written.files` and then the shard's marker. Return `written` without the files' contents."""
        for name, data in written.files.items():
            write_atomic(self.directory / name, data)
        marker = _CompletionMarker(shard=written.shard, seconds=written.seconds)
        write_atomic(self.marker_directory / written.shard.name, marker.model_dump_json())
        return written._replace(files={})
