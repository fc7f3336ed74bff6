"""One writer for each export format. A writer takes an `ExportJob`, and returns instructions for the trainer."""

import json
import math
import re
from collections.abc import Callable
from itertools import batched

import pyarrow as pa
import pyarrow.parquet as pq

from inkmill.shards.ctc import count_min_ctc_frames
from inkmill.shards.errors import InkmillError
from inkmill.shards.export.job import ExportJob
from inkmill.shards.sample import ExportFormat
from inkmill.shards.shard import Row
from inkmill.shards.text import get_script, has_rtl
from inkmill.shards.text.bidi import reorder_runs
from inkmill.shards.text.segmentation import split_clusters

_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_INDIC_SCRIPTS = frozenset("Beng Deva Gujr Guru Khmr Knda Mlym Mymr Orya Sinh Taml Telu Thai Laoo Tibt".split())
_PADDLE_FRAME_COUNT = 40  # PP-OCR's backbones pool every training image to this many frames, whatever its width.
_PADDLE_PIXELS_PER_FRAME = 8
_LMDB_MAP_BYTES = 1 << 43  # The memory map is sparse, so its size costs nothing.
_LMDB_SAMPLES_PER_TRANSACTION = 2000


def _write_pairs(job: ExportJob) -> str:
    for split in job.sample_counts:
        for row, _ in job.write_images(split, split, force_png=True):  # tesstrain does not read JPEG.
            (job.directory / split / f"{row.key}.gt.txt").write_bytes(row.text.encode())
    instructions = "each split's directory has x.png beside x.gt.txt"
    if job.has_rtl:
        instructions += ", in logical order; kraken reorders it by default, and tesstrain needs LANG_TYPE=RTL"
    elif not _INDIC_SCRIPTS.isdisjoint(map(get_script, job.dataset.manifest.charset)):
        instructions += "; tesstrain needs LANG_TYPE=Indic"
    return instructions


def _write_pylaia(job: ExportJob) -> str:
    symbols = set() if job.has_rtl else set(job.dataset.manifest.charset)

    def format_transcript(row: Row) -> str:
        row_symbols = job.split_ctc_symbols(row.text)
        symbols.update(row_symbols)
        return " ".join([row.key, *map(_escape_spaces, row_symbols)])

    for split in job.sample_counts:
        job.write_lines(f"{split}.txt", (format_transcript(row) for row, _ in job.write_images(split, "images")))
        job.write_lines(f"{split}_ids.txt", (row.key for row in job.iter_rows(split)))
    symbol_table = ["<ctc>", *map(_escape_spaces, sorted(symbols))]
    job.write_lines("syms.txt", [f"{symbol} {class_id}" for class_id, symbol in enumerate(symbol_table)])
    instructions = f"set fixed_input_height to {job.height}"
    if job.has_rtl:
        instructions += (
            "; labels are in page order, so train with reading_order LTR, and decode with RTL and convert_spaces"
        )
    return instructions


def _escape_spaces(symbol: str) -> str:
    return symbol.replace(" ", "<space>")


def _write_paddleocr(job: ExportJob) -> str:
    for split in job.sample_counts:
        lines = (
            f"{split}/{file_name}\t{''.join(job.split_ctc_symbols(row.text))}"
            for row, file_name in job.write_images(split, split)
        )
        job.write_lines(f"{split}.txt", lines)
    characters = set("".join(job.dataset.manifest.charset))
    job.write_lines("dict.txt", sorted(characters - {" "}))
    max_length = max(len(row.text) for row in job.iter_rows())
    instructions = (
        f"set max_text_length to at least {max_length} ({max_length + 2} with an NRTR or SAR head, as PP-OCR has),"
        f" or labels are dropped, and use_space_char to {' ' in characters}"
    )
    frame_counts = [count_min_ctc_frames(row.text) for row in job.iter_rows()]
    if too_long_count := sum(count > _PADDLE_FRAME_COUNT for count in frame_counts):
        required_frame_count = math.ceil(max(frame_counts) / _PADDLE_FRAME_COUNT) * _PADDLE_FRAME_COUNT
        default_width = _PADDLE_FRAME_COUNT * _PADDLE_PIXELS_PER_FRAME
        required_width = required_frame_count * _PADDLE_PIXELS_PER_FRAME
        instructions += (
            f"; {too_long_count:,} labels need more than the {_PADDLE_FRAME_COUNT} frames that PP-OCR's backbones"
            f" train on, so change adaptive_avg_pool2d(x, [1, {_PADDLE_FRAME_COUNT}]) to [1, {required_frame_count}]"
            f" in ppocr/modeling/backbones, and each image width in the config from {default_width} to {required_width}"
        )
    if job.has_rtl:
        instructions += (
            "; labels are in page order, so keep 'arabic' out of the path of dict.txt, or PaddleOCR reverses digits,"
            " and pass each reading through inkmill.shards.export.restore_logical_order"
        )
    return instructions


def restore_logical_order(reading: str) -> str:
    """Convert `reading`, the output of a model that was trained on a `paddleocr` export, from visual to logical order.

    A line that contains both directions is assumed to run from right to left.
    """
    if not has_rtl(reading):
        return reading
    visual_clusters = split_clusters(reading[::-1])[::-1]  # In a reversed run, combining marks precede their base.
    return "".join(
        cluster for run, is_rtl in reorder_runs(visual_clusters, True) for cluster in (run[::-1] if is_rtl else run)
    )


def _write_imagefolder(job: ExportJob) -> str:
    # Each column name maps to a field of `Row` and an Arrow type.
    columns = {"text": ("text", pa.string()), "writer_id": ("writer", pa.string())}
    if job.dataset.manifest.has_model_labels:
        columns["confidence"] = "confidence", pa.float64()
    if len({row.is_real for row in job.iter_rows()}) > 1:
        columns["is_real"] = "is_real", pa.bool_()
    schema = pa.schema([("file_name", pa.string()), *((name, dtype) for name, (_, dtype) in columns.items())])
    use_parquet = _needs_explicit_types(job)
    for split in job.sample_counts:
        (job.directory / split).mkdir()
        records = (
            {"file_name": file_name} | {name: getattr(row, field) for name, (field, _) in columns.items()}
            for row, file_name in job.write_images(split, split)
        )
        if use_parquet:
            pq.write_table(pa.Table.from_pylist(list(records), schema), job.directory / split / "metadata.parquet")
        else:
            job.write_lines(f"{split}/metadata.jsonl", (json.dumps(record, ensure_ascii=False) for record in records))
    return 'load it with datasets.load_dataset("imagefolder", data_dir=...)'


def _needs_explicit_types(job: ExportJob) -> bool:
    """Return whether `datasets` would infer wrong column types from JSON: timestamps for dates, or none for nulls."""
    for split in job.sample_counts:
        for field in ("text", "writer"):
            if all(_DATE_PATTERN.match(getattr(row, field)) for row in job.iter_rows(split)):
                return True
    return job.dataset.manifest.has_model_labels and not all(row.is_model_labelled for row in job.iter_rows())


def _write_lmdb(job: ExportJob) -> str:
    import lmdb

    try:
        for split in job.sample_counts:
            with lmdb.open(str(job.directory / split), map_size=_LMDB_MAP_BYTES, sync=False, lock=False) as database:
                for batch in batched(enumerate(job.iter_samples(split), 1), _LMDB_SAMPLES_PER_TRANSACTION):
                    with database.begin(write=True) as transaction:
                        for sample_number, (row, encoded_image) in batch:
                            transaction.put(b"image-%09d" % sample_number, encoded_image)
                            transaction.put(b"label-%09d" % sample_number, row.text.encode())
                        transaction.put(b"num-samples", b"%d" % batch[-1][0])
                database.sync(True)
    except lmdb.Error as error:
        reason = str(error).rpartition(": ")[2]
        raise InkmillError(
            f"cannot write the LMDB database ({reason}); check for a full disk or a file size limit"
        ) from None
    characters = {character for row in job.iter_rows() for character in row.text}
    (job.directory / "charset.txt").write_text("".join(sorted(characters)), "utf-8")
    max_length = max(len(row.text) for row in job.iter_rows())
    instructions = (
        f"each split's directory is one database; for PARSeq, set max_label_length to at least {max_length},"
        f" charset_train and charset_test to the {len(characters):,} characters of charset.txt, and remove_whitespace"
        " and normalize_unicode to false, or labels are dropped or changed"
    )
    if job.has_rtl:
        instructions += "; labels are in logical order, which a CTC trainer must convert to page order"
    return instructions


FORMAT_WRITERS: dict[ExportFormat, Callable[[ExportJob], str]] = {
    "pairs": _write_pairs,
    "pylaia": _write_pylaia,
    "paddleocr": _write_paddleocr,
    "imagefolder": _write_imagefolder,
    "lmdb": _write_lmdb,
}
