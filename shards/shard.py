"""The files of one shard: a WebDataset tar, and a Parquet index with one row for each sample."""

import hashlib
import io
import json
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from json.encoder import encode_basestring as quote_json
from operator import truediv
from pathlib import Path
from typing import NamedTuple
from zlib import adler32

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from inkmill.shards.images import encode
from inkmill.shards.manifest import Shard, SkipSummary
from inkmill.shards.sample import ImageFormat, Sample, SkippedItem, Split
from inkmill.shards.storage.files import compute_file_sha256, open_atomic, write_atomic

SHARD_SUFFIXES = (".tar", ".parquet")
MAX_SKIPPED_NAMES = 20  # The manifest names this many skipped items for each reason.
MAX_KEY_LENGTH = 90  # The name of a tar member has at most 100 bytes.
_KEY_PATTERN = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_KEY_LENGTH}}}")  # WebDataset readers cut a key at its first dot.
_ENCODE_BATCH_PIXELS = 1 << 20  # Samples are buffered up to this pixel count, then encoded.

_TAR_BLOCK_BYTES = 512
_TAR_END_MARKER = bytes(2 * _TAR_BLOCK_BYTES)
# These fields of a ustar header are the same for every member. The header's tail begins with the type flag.
_TAR_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TAR_MTIME = b"00000000000\0"
_TAR_HEADER_TAIL = (b"0".ljust(101, b"\0") + b"ustar\x0000").ljust(356, b"\0")
_TAR_CONSTANT_FIELDS_SUM = sum(_TAR_MODE_AND_OWNER + _TAR_MTIME + b" " * 8 + _TAR_HEADER_TAIL)


class Row(NamedTuple):
    """A sample's row in a shard's index. The attributes that are not listed here are as in `Sample`.

    Attributes:
        width: The image's width in pixels.
        height: The image's height in pixels.
        offset: The position of the image's first byte in the tar file.
        length: The image's size in bytes.
        boxes: `Sample.boxes` as JSON.
    """

    key: str
    text: str
    writer: str
    origin: str
    width: int
    height: int
    offset: int
    length: int
    confidence: float | None = None  # This column exists only in a shard with model labels or boxes.
    boxes: str | None = None  # This column exists only in a shard with boxes.
    is_real: bool = False  # This column and `region` exist since format version 4.
    region: str = ""

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model predicted `text`."""
        return self.confidence is not None


_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_BASE_SCHEMA = pa.schema(
    (name, _ARROW_TYPES[field_type]) for name, field_type in Row.__annotations__.items() if field_type in _ARROW_TYPES
)
_SCHEMA_WITH_CONFIDENCE = _BASE_SCHEMA.append(pa.field("confidence", pa.float64()))
_SCHEMA_WITH_BOXES = _SCHEMA_WITH_CONFIDENCE.append(pa.field("boxes", pa.string()))


def write_shard(stem: Path, split: Split, items: Iterable[Sample | SkippedItem], image_format: ImageFormat) -> Shard:
    """Write the samples in `items` as a shard of `split`, and return its manifest entry, which counts skipped items.

    `stem` is the path of both files without the suffix. Images are stored in `image_format`.
    """
    skipped_items: list[SkippedItem] = []
    json_rows = []
    offset = 0
    real_count = 0
    model_labelled_count = 0
    has_boxes = False
    tar_digest = hashlib.sha256()
    image_suffix = f".{image_format}".encode()
    with open_atomic(stem.with_suffix(".tar")) as tar_file:
        for sample, encoded_image in _encode_samples(items, image_format, skipped_items):
            if not (sample.text and _KEY_PATTERN.fullmatch(sample.key)):
                raise ValueError(f"sample {sample.key!r} has an unsafe key or no label")
            real_count += sample.is_real
            if sample.confidence is not None:
                model_labelled_count += 1
            if sample.boxes:
                has_boxes = True
            json_metadata, json_row = _format_metadata(sample, offset + _TAR_BLOCK_BYTES, len(encoded_image))
            json_rows.append(json_row)
            members = _encode_tar_members(
                sample.key,
                (image_suffix, encoded_image),
                (b".txt", sample.text.encode()),
                (b".json", json_metadata.encode()),
            )
            offset += tar_file.write(members)
            tar_digest.update(members)
        tar_file.write(_TAR_END_MARKER)
        tar_digest.update(_TAR_END_MARKER)

    if has_boxes:
        schema = _SCHEMA_WITH_BOXES
    elif model_labelled_count:
        schema = _SCHEMA_WITH_CONFIDENCE
    else:
        schema = _BASE_SCHEMA
    encoded_index = _encode_index(json_rows, schema)
    write_atomic(stem.with_suffix(".parquet"), encoded_index)
    return Shard(
        name=stem.name,
        split=split,
        samples=len(json_rows),
        real_samples=real_count,
        model_labelled_samples=model_labelled_count,
        sha256=tar_digest.hexdigest(),
        index_sha256=hashlib.sha256(encoded_index).hexdigest(),
        refusals=count_skips(skipped_items),
    )


def _format_metadata(sample: Sample, image_offset: int, image_length: int) -> tuple[str, str]:
    """Return the `.json` member and the index row of `sample` as JSON. Formatting is faster than `json.dumps`."""
    height, width = sample.image.shape[:2]
    fields = (
        f'"writer":{quote_json(sample.writer)},"origin":{quote_json(sample.origin)},"width":{width},"height":{height},'
        f'"is_real":{"true" if sample.is_real else "false"},"region":"{sample.region}"'
    )
    if sample.confidence is not None:
        fields += f',"confidence":{float(sample.confidence)}'
    row_fields = (
        f'"key":"{sample.key}","text":{quote_json(sample.text)},{fields},'
        f'"offset":{image_offset},"length":{image_length}'
    )
    if sample.boxes:
        json_boxes = json.dumps(sample.boxes, ensure_ascii=False, separators=(",", ":"))
        fields += f',"boxes":{json_boxes}'
        row_fields += f',"boxes":{quote_json(json_boxes)}'
    return f"{{{fields}}}", f"{{{row_fields}}}"


def _encode_samples(
    items: Iterable[Sample | SkippedItem], image_format: ImageFormat, skipped_items: list[SkippedItem]
) -> Iterator[tuple[Sample, bytes]]:
    """Yield each sample in `items` with its encoded image, and append the other items to `skipped_items`.

    Images are encoded in batches, which keeps the encoder in the CPU cache.
    """
    batch: list[Sample] = []
    pixel_count = 0
    for item in items:
        if isinstance(item, SkippedItem):
            skipped_items.append(item)
            continue
        batch.append(item)
        pixel_count += item.image.size
        if pixel_count > _ENCODE_BATCH_PIXELS:
            yield from [(sample, _encode_image(sample, image_format)) for sample in batch]
            batch = []
            pixel_count = 0
    yield from [(sample, _encode_image(sample, image_format)) for sample in batch]


def _encode_image(sample: Sample, image_format: ImageFormat) -> bytes:
    """Return the image file of `sample`. One that is already in `image_format` is copied, to avoid JPEG loss."""
    if sample.encoded and sample.encoded.startswith(b"\x89PNG") == (image_format == "png"):
        return sample.encoded
    return encode(sample.image, image_format)


def _encode_tar_members(key: str, *files: tuple[bytes, bytes]) -> bytes:
    """Return a tar member named `key` + suffix for each (suffix, content) in `files`, with no timestamp or owner.

    The `tarfile` module takes longer to write one member than it takes to render a word.
    """
    encoded_key = key.encode()
    chunks: list[bytes] = []
    for suffix, content in files:
        name = encoded_key + suffix
        size = b"%011o\0" % len(content)
        byte_sum = adler32(name + size, 0) & 0xFFFF  # The low half of Adler-32 is the sum of the bytes.
        checksum = b"%06o\0 " % (_TAR_CONSTANT_FIELDS_SUM + byte_sum)
        padding = _TAR_END_MARKER[: -len(content) % _TAR_BLOCK_BYTES]
        chunks += name.ljust(100, b"\0"), _TAR_MODE_AND_OWNER, size, _TAR_MTIME, checksum, _TAR_HEADER_TAIL
        chunks += content, padding
    return b"".join(chunks)


def _encode_index(json_rows: list[str], schema: pa.Schema) -> bytes:
    """Return `json_rows` as a Parquet file with `schema`.

    The rows are JSON because building arrays from Python lists makes pyarrow import pandas in every worker.
    """
    if json_rows:
        data = "\n".join(json_rows).encode()
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 1 << 30))
        parse_options = pyarrow.json.ParseOptions(explicit_schema=schema)
        table = pyarrow.json.read_json(io.BytesIO(data), read_options, parse_options)
    else:
        table = schema.empty_table()
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


class ShardIndex:
    """The rows of the shard at `stem`. They stay in Arrow columns, which take a fifth of the memory of tuples.

    A field of `Row` for which the file has no column is None.
    """

    def __init__(self, stem: Path) -> None:
        table = _read_index_table(stem)
        self._columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in Row._fields]

    @cached_property
    def aspect_ratios(self) -> array[float]:
        """Each image's width divided by its height."""
        widths = self._columns[Row._fields.index("width")].to_pylist()
        heights = self._columns[Row._fields.index("height")].to_pylist()
        return array("f", map(truediv, widths, heights))

    def __iter__(self) -> Iterator[Row]:
        return map(Row, *(column.to_pylist() for column in self._columns))

    def __getitem__(self, index: int) -> Row:
        return Row(*(column[index].as_py() for column in self._columns))


def read_labels(stem: Path) -> list[str]:
    """Return the labels of the shard whose path without a suffix is `stem`."""
    return list(_read_index_table(stem, ["text"])["text"].to_pylist())


def _read_index_table(stem: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(stem.with_suffix(".parquet").read_bytes())) as file:
        return file.read(columns, use_threads=False)


def find_shard_damage(directory: Path, shard: Shard) -> list[str]:
    """Return a message for each file of `shard` that is missing from `directory` or has the wrong checksum."""
    problems = []
    for suffix, expected_sha256 in ((".tar", shard.sha256), (".parquet", shard.index_sha256)):
        path = directory / (shard.name + suffix)
        if not path.exists():
            problems.append(f"{path.name} is missing")
        elif compute_file_sha256(path) != expected_sha256:
            problems.append(f"{path.name} differs from its checksum")
    return problems


def count_skips(
    skipped_items: Iterable[SkippedItem], summaries: Iterable[dict[str, SkipSummary]] = ()
) -> dict[str, SkipSummary]:
    """Count `skipped_items` by reason, add the counts in `summaries`, and return the totals sorted by reason."""
    counts: Counter[str] = Counter()
    names_by_reason: dict[str, list[str]] = defaultdict(list)

    def add_skips(reason: str, count: int, names: list[str]) -> None:
        counts[reason] += count
        recorded_names = names_by_reason[reason]
        for name in names:
            if len(recorded_names) < MAX_SKIPPED_NAMES and name not in recorded_names:
                recorded_names.append(name)

    for item in skipped_items:
        add_skips(item.reason, 1, [item.name] if item.name else [])
    for summaries_by_reason in summaries:
        for reason, summary in summaries_by_reason.items():
            add_skips(reason, summary.count, summary.items)
    return {reason: SkipSummary(count=counts[reason], items=names_by_reason[reason]) for reason in sorted(counts)}
