"""Sequential and random access to a finished dataset, and verification of its checksums."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from inkmill.shards.errors import InkmillError
from inkmill.shards.images import UnreadableImageError, decode
from inkmill.shards.manifest import PROVENANCE_VERSION, Shard, read_manifest
from inkmill.shards.sample import Sample, Split
from inkmill.shards.shard import Row, ShardIndex, find_shard_damage
from inkmill.shards.storage.files import compute_text_sha256, parse_path, read_range

# The key of a generated sample, after `merge_datasets` has prefixed it once or more.
_MERGED_SYNTHETIC_KEY_PATTERN = re.compile(r"(\d+-)+(train|validation|test)-\d{9}")


class Dataset:
    """A finished dataset. Iterating and indexing return `Sample`s.

    Args:
        path: The dataset's directory or URL.
        split: The split to read, or None for all splits.
    """

    def __init__(self, path: Path | str, split: Split | None = None) -> None:
        self.path = parse_path(path)
        self.manifest = read_manifest(self.path)
        self.shards = [shard for shard in self.manifest.shards if split in (None, shard.split)]
        if not self.shards:
            raise InkmillError(f"{self.path} has no {split} split")
        self._cumulative_sizes = list(accumulate(shard.samples for shard in self.shards))

    def __len__(self) -> int:
        return self._cumulative_sizes[-1]

    def __iter__(self) -> Iterator[Sample]:
        return (_decode_sample(row, encoded_image) for row, encoded_image in self.iter_encoded())

    def __getitem__(self, index: int) -> Sample:
        shard, row_index = self._locate_sample(index)
        row = self._upgrade_row(self._get_shard_index(shard)[row_index])
        try:
            return _decode_sample(row, read_range(self.path, f"{shard.name}.tar", row.offset, row.length))
        except UnreadableImageError, FileNotFoundError:
            raise self._make_damage_error(find_shard_damage(self.path, shard)) from None

    @property
    def checksums(self) -> list[str]:
        """The SHA-256 digest of each shard's tar file. The digests are independent of `self.path`."""
        return [shard.sha256 for shard in self.shards]

    @property
    def checksum(self) -> str:
        """One SHA-256 digest of all the `checksums`."""
        return compute_text_sha256("".join(self.checksums))

    def get_aspect_ratio(self, index: int) -> float:
        """Return the width divided by the height of the sample at `index`, without reading its image."""
        shard, row_index = self._locate_sample(index)
        return self._get_shard_index(shard).aspect_ratios[row_index]

    def iter_rows(self) -> Iterator[Row]:
        """Yield each sample's index row, without reading any image."""
        for shard in self.shards:
            yield from map(self._upgrade_row, self._get_shard_index(shard))

    def iter_encoded(self) -> Iterator[tuple[Row, bytes]]:
        """Yield each sample's index row and stored image file. Raise `InkmillError` at a damaged shard."""
        for shard in self.shards:
            if problems := find_shard_damage(self.path, shard):
                raise self._make_damage_error(problems)
            with (self.path / f"{shard.name}.tar").open("rb") as tar_file:
                for row in map(self._upgrade_row, self._get_shard_index(shard)):
                    tar_file.seek(row.offset)
                    yield row, tar_file.read(row.length)

    def find_damage(self) -> list[str]:
        """Return a message for each shard file that is missing, is modified, or is not listed in the manifest."""
        problems = [problem for shard in self.shards for problem in find_shard_damage(self.path, shard)]
        listed_names = {shard.name for shard in self.manifest.shards}
        for path in sorted(self.path.glob("*.tar")):
            if path.stem not in listed_names:
                problems.append(f"{path.name} is not in the manifest")
        return problems

    def _locate_sample(self, index: int) -> tuple[Shard, int]:
        """Return the shard that contains the sample at `index`, and the sample's row index in that shard."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for a dataset of {len(self):,} samples")
        index %= len(self)
        shard_index = bisect_right(self._cumulative_sizes, index)
        shard = self.shards[shard_index]
        return shard, index - self._cumulative_sizes[shard_index] + shard.samples

    def _upgrade_row(self, row: Row) -> Row:
        """Derive `is_real` for a `row` of format versions 1 to 3. Its `region` is unknown."""
        if self.manifest.format_version >= PROVENANCE_VERSION:
            return row
        is_real = self.manifest.is_real or (self.manifest.command == "merge" and not self._is_synthetic(row))
        return row._replace(is_real=is_real, region="")

    def _is_synthetic(self, row: Row) -> bool:
        """Return whether a generator made `row`, which is from a merged dataset of format versions 1 to 3.

        Such a row's origin is a font's name, or else it has a generated key and a single word as its origin.
        """
        if row.origin in self._font_names:
            return True
        return row.origin.isalpha() and bool(_MERGED_SYNTHETIC_KEY_PATTERN.fullmatch(row.key))

    @cached_property
    def _font_names(self) -> frozenset[str]:
        return frozenset(source.name for source in self.manifest.credits if source.kind == "font")

    def _get_shard_index(self, shard: Shard) -> ShardIndex:
        try:
            return _load_shard_index(self.path, shard.name, shard.index_sha256)
        except OSError, ValueError:
            raise self._make_damage_error(find_shard_damage(self.path, shard)) from None

    def _make_damage_error(self, problems: list[str]) -> InkmillError:
        return InkmillError(f"{self.path} is damaged: {'; '.join(problems)}; rerun the command that made it")


@lru_cache(maxsize=256)
def _load_shard_index(directory: Path, name: str, index_sha256: str) -> ShardIndex:
    """Read the index of the shard `name`. `index_sha256` is part of the cache key, so a replaced shard is reread."""
    return ShardIndex(directory / name)


def _decode_sample(row: Row, encoded_image: bytes) -> Sample:
    return Sample(
        key=row.key,
        text=row.text,
        writer=row.writer,
        image=decode(encoded_image),
        origin=row.origin,
        confidence=row.confidence,
        boxes=json.loads(row.boxes) if row.boxes else None,
        encoded=encoded_image,
        is_real=row.is_real,
        region=row.region,
    )
