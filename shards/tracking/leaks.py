"""Detection of two samples that show the same ink. Every check for data leakage between splits uses it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import PurePosixPath

from inkmill.shards.sample import Array, Sample
from inkmill.shards.shard import Row
from inkmill.shards.tracking.regions import compute_overlap, parse_polygon, split_region

MIN_OVERLAP_FRACTION = 0.6  # It is a fraction of the smaller region. Adjacent lines of a page overlap by less.
_MERGE_PREFIX_PATTERN = re.compile(r"^(\d+-)+")  # `merge_datasets` prefixes each key with its input's number.


class LeakIndex:
    """A set of samples, in which a sample is found however it was cropped, scaled, encoded or labelled.

    Two samples match if their regions of one scan overlap, or if they have a hash in common.
    `hashes` and `regions` are the whole state, and contain no label. `LeakIndex(hashes, regions)` restores it.
    """

    def __init__(self, hashes: Iterable[int] = (), regions: Iterable[str] = ()) -> None:
        self.hashes = set(hashes)
        self._polygons: dict[str, dict[str, Array]] = defaultdict(dict)  # The keys are page ID, then region.
        for region in regions:
            self._add_region(region)

    @property
    def regions(self) -> list[str]:
        """The sorted regions of the samples that were added."""
        return sorted(region for polygons in self._polygons.values() for region in polygons)

    def add(self, sample: Sample | Row, encoded: bytes | None = None) -> None:
        """Add `sample`. `encoded` is its image as a shard stores it, if it is from a shard."""
        self.hashes.update(_hash_content(sample, encoded))
        for text in (sample.text, ""):
            self.hashes.update(_hash_name(sample, text, has_region=bool(sample.region)))
        if sample.region:
            self._add_region(sample.region)

    def contains(self, sample: Sample | Row, encoded: bytes | None = None) -> bool:
        """Return whether a sample that was added shows the same ink as `sample`. `encoded` is as in `add`."""
        text = "" if sample.is_model_labelled else sample.text
        hashes = [*_hash_content(sample, encoded), *_hash_name(sample, text, has_region=False)]
        if not sample.region:
            hashes += _hash_name(sample, text, has_region=True)
        if not self.hashes.isdisjoint(hashes):
            return True
        page_id, polygon_text = split_region(sample.region)
        candidates = self._polygons.get(page_id)
        if not candidates:
            return False
        polygon = parse_polygon(polygon_text)
        return sample.region in candidates or any(
            compute_overlap(polygon, candidate) >= MIN_OVERLAP_FRACTION for candidate in candidates.values()
        )

    def _add_region(self, region: str) -> None:
        page_id, polygon_text = split_region(region)
        self._polygons[page_id][region] = parse_polygon(polygon_text)


def hash_bytes(data: bytes) -> int:
    """Return a 64-bit hash of `data`. Model files store these values, so the function must not change."""
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def _hash_content(sample: Sample | Row, encoded: bytes | None) -> Iterator[int]:
    """Yield hashes of the stored image, and of the polygon with its label, which survive converting the scan."""
    if encoded:
        yield hash_bytes(encoded)
    _, polygon_text = split_region(sample.region)
    if polygon_text and sample.text:
        yield hash_bytes(f"{polygon_text}\n{sample.text}".encode())


def _hash_name(sample: Sample | Row, text: str, has_region: bool) -> Iterator[int]:
    """Yield a hash of the XML file's name, the line's ID and `text`, if `sample` is from PAGE or ALTO.

    Two corpora may use the same names, so these hashes are compared only if one of the two samples has no region, as
    before format version 4. `has_region` describes the sample that was added.
    """
    if sample.origin.lower().endswith(".xml"):
        file_name = PurePosixPath(sample.origin).name
        key = _MERGE_PREFIX_PATTERN.sub("", sample.key)
        yield hash_bytes(f"{has_region}\n{file_name}\n{key}\n{text}".encode())
