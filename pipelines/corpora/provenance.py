"""Each entry's provenance: the region that it shows, whether it is synthetic, and whether a model gave its label."""

import copy
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from inkmill.pipelines.corpora.entry import CorpusEntry, FileHasher, ImageFile, ImageSource
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.text import canonicalise_label
from inkmill.shards.tracking.provenance import ProvenanceTable

_CHECK_DIGIT_COUNT = 4  # With 3 digits of confidence, the value survives a tool that stores 32-bit floats.


def compute_file_hash(file: ImageFile) -> str:
    """Return the SHA-256 digest of `file`, which is a path or the file's contents."""
    return compute_file_sha256(file) if isinstance(file, Path) else hashlib.sha256(file).hexdigest()


def restore_provenance(
    entries: Iterable[CorpusEntry], source: Path, hash_file: FileHasher | None = None
) -> Iterator[CorpusEntry]:
    """Yield `entries` with the provenance that an export in `source` records, and each real one with its region.

    `hash_file` computes the digests of the image files. It defaults to `compute_file_hash` with a cache.
    """
    hash_file = hash_file or cache(compute_file_hash)
    table = ProvenanceTable(source) if source.exists() else None
    for entry in entries:
        image_source = entry.image_source
        provenance = entry.provenance
        if table and type(image_source) is ImageSource:
            stem = image_source.file.stem if isinstance(image_source.file, Path) else entry.name
            provenance = table.find(hash_file(image_source.file), stem, entry.text) or provenance
        if provenance.is_real and not provenance.region:
            provenance = provenance._replace(region=image_source.format_region(hash_file))
        yield copy.replace(entry, provenance=provenance)


def format_confidence(confidence: float | None, text: str) -> str:
    """Return the value of PAGE's `conf` or ALTO's `WC` for a model's prediction `text`. None is written as 0.

    The three decimals of `confidence` are followed by a checksum of `text`, so that an import can tell an unchanged
    prediction from a corrected one. No other attribute of a line's text is valid in every version of both schemas.
    """
    return f"0.{min(round(1000 * (confidence or 0)), 999):03d}{_compute_check_digits(text)}"


def parse_confidence(value: str | None, text: str) -> float | None:
    """Return the confidence in `value` if `format_confidence` wrote it for `text`, and else None."""
    with suppress(ValueError):
        digits = f"{float(value or ''):.12f}".rstrip("0")
        if digits.startswith("0.") and digits[5:] == _compute_check_digits(text):
            return float(digits[:5])
    return None


def _compute_check_digits(text: str) -> str:
    """Return a decimal checksum of `text`. Its last digit is never 0, so no number with fewer decimals matches it."""
    quotient, remainder = divmod(zlib.crc32(canonicalise_label(text).encode()), 9)
    return f"{quotient % 10 ** (_CHECK_DIGIT_COUNT - 1):0{_CHECK_DIGIT_COUNT - 1}d}{remainder + 1}"
