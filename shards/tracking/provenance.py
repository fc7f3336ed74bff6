"""The provenance file, which is part of every export so that an import can restore each sample's provenance."""

import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json.encoder import encode_basestring as quote_json
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from inkmill.shards.config import Config
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import InkmillError
from inkmill.shards.manifest import is_dataset
from inkmill.shards.shard import Row
from inkmill.shards.storage.files import list_files_recursively
from inkmill.shards.text import canonicalise_label
from inkmill.shards.tracking.regions import REGION_PATTERN

PROVENANCE_FILE = "provenance.jsonl.gz"
_DIGEST_HEX_DIGITS = 24
_MAX_PARENT_LEVELS = 2  # An import may name EXPORT/train or EXPORT/train/metadata.jsonl.


class Provenance(NamedTuple):
    """The fields of the same names in `Sample`. The defaults describe a scan with a person's label."""

    is_real: bool = True
    region: str = ""
    confidence: float | None = None


class _ProvenanceRecord(Config):
    """One line of the provenance file."""

    key: str
    image_sha256: str
    text: str
    is_real: bool
    region: str = Field(pattern=f"^({REGION_PATTERN})?$")
    confidence: float | None = Field(ge=0, le=1)


@contextmanager
def open_provenance_writer(directory: Path) -> Iterator[Callable[[Row, bytes], None]]:
    """Create the provenance file in `directory`. Yield a function that takes a row and its exported image's bytes."""
    with gzip.GzipFile(directory / PROVENANCE_FILE, "wb", compresslevel=1, mtime=0) as file:

        def write_record(row: Row, image: bytes) -> None:
            file.write(f"{_format_record(row, image)}\n".encode())

        yield write_record


def _format_record(row: Row, image: bytes) -> str:
    """Return a `_ProvenanceRecord` as JSON. String formatting is several times faster than `json.dumps`."""
    digest = hashlib.sha256(image).hexdigest()[:_DIGEST_HEX_DIGITS]
    confidence = "null" if row.confidence is None else row.confidence
    return (
        f'{{"key":"{row.key}","image_sha256":"{digest}","text":{quote_json(row.text)},'
        f'"is_real":{str(row.is_real).lower()},"region":"{row.region}","confidence":{confidence}}}'
    )


class ProvenanceTable:
    """The provenance of the samples of the exports and datasets that `source` is, contains, or is a part of."""

    def __init__(self, source: Path) -> None:
        self._by_image: dict[str, tuple[str, Provenance]] = {}
        self._by_key_and_text: dict[tuple[str, str], Provenance] = {}
        for record in _read_records(source.resolve()):
            provenance = Provenance(record.is_real, record.region, record.confidence)
            self._by_image[record.image_sha256] = record.text, provenance
            self._by_key_and_text[record.key, record.text] = provenance

    def find(self, image_sha256: str, key: str, text: str) -> Provenance | None:
        """Return a sample's provenance, or None if inkmill did not export it.

        It is found by `image_sha256`, the hexadecimal digest of its image file, or, if the image was converted, by
        `key` (the file's stem) and `text` together. `text` is the label before any normalisation rules. A label that
        differs from the exported one counts as a person's.
        """
        text = canonicalise_label(text)
        if provenance := self._by_key_and_text.get((key, text)):
            return provenance
        match = self._by_image.get(image_sha256[:_DIGEST_HEX_DIGITS])
        if not match:
            return None
        exported_text, provenance = match
        return provenance if text == exported_text else provenance._replace(confidence=None)


def _read_records(source: Path) -> Iterator[_ProvenanceRecord]:
    if is_dataset(source):
        for row, image in Dataset(source).iter_encoded():
            yield _ProvenanceRecord.model_validate_json(_format_record(row, image))
        return
    paths = [parent / PROVENANCE_FILE for parent in source.parents[:_MAX_PARENT_LEVELS]]
    paths += [path for path in list_files_recursively(source) if path.name == PROVENANCE_FILE]
    for path in filter(Path.is_file, paths):
        try:
            with gzip.open(path) as file:
                yield from map(_ProvenanceRecord.model_validate_json, file)
        except gzip.BadGzipFile, zlib.error, EOFError, ValueError:
            raise InkmillError(f"{path} is damaged; export the dataset again, or delete that file") from None
