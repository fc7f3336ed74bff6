"""A table with a row for each image: CSV, TSV, JSON Lines or Parquet. Every cell is read as text."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from inkmill.pipelines.corpora.entry import CorpusEntry, ImageSource
from inkmill.pipelines.corpora.formats.lookup import FileResolver
from inkmill.pipelines.corpora.formats.rows import (
    COLUMN_HINT,
    format_cell,
    is_headerless_table,
    normalize_column_name,
    read_rows,
)
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import format_relative_path
from inkmill.pipelines.corpora.splits import SPLIT_NAMES
from inkmill.shards import InkmillError, SkippedItem, Split
from inkmill.shards.manifest import ATTRIBUTIONS_FILE
from inkmill.shards.storage.files import list_files_recursively
from inkmill.shards.text import has_rtl
from inkmill.shards.text.unicode import normalize
from inkmill.shards.tracking.provenance import Provenance
from inkmill.shards.tracking.regions import REGION_PATTERN

_TABLE_SUFFIXES = ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"
_MAX_NAME_LENGTH = 100  # A skipped item has at most this many characters of a missing image's name.


def read_table(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield an entry for each row of `source`, from the columns that `options` names.

    If `source` is a directory, it must contain one table, or tables whose relative paths contain their splits' names.
    """
    if source.is_file():
        yield from _read_entries(source, options)
        return
    tables = {Path(format_relative_path(path, source)): path for path in find_tables(source)}
    splits = {name: find_split_in_name(str(name)) for name in tables}
    hint = "pass one unpacked .csv, .tsv, .jsonl or .parquet file"
    if not tables:
        raise InkmillError(f"the source contains no table; {hint}")
    if len(tables) > 1 and not all(splits.values()):
        examples = " and ".join(map(str, list(tables)[:2]))
        raise InkmillError(f"the source contains several tables, such as {examples}; {hint}")
    for name, table_path in tables.items():
        if len(tables) > 1:
            yield from _read_entries(table_path, options, page_prefix=name.parent, default_split=splits[name])
        else:
            yield from _read_entries(table_path, options)


def find_tables(source: Path) -> list[Path]:
    """Return `source` if it is a file, and else its tables or, with none, its label lists in PaddleOCR's format."""
    files = list_files_recursively(source)
    tables = [path for path in files if path.suffix.lower() in _TABLE_SUFFIXES or path == source]
    return tables or [path for path in files if path.suffix.lower() == ".txt" and is_headerless_table(path)]


def find_split_in_name(name: str) -> Split | None:
    """Return the split that the first split name among the words of `name` denotes, or None."""
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES), None)


def _read_entries(
    table_path: Path, options: ImportOptions, page_prefix: Path = Path(), default_split: Split | None = None
) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield the entries of one table. `page_prefix` is prepended to the relative image paths that identify them."""
    resolver = FileResolver()
    image_directory = options.images or table_path.parent
    image_column = normalize_column_name(options.image_field)
    text_column = normalize_column_name(options.text_field)
    writer_column = normalize_column_name(options.writer_field or "writer_id")
    required_columns = [text_column, writer_column] if options.writer_field else [text_column]
    is_paddleocr_export = all(table_path.with_name(name).exists() for name in ("dict.txt", ATTRIBUTIONS_FILE))
    for row_number, cells in read_rows(table_path, options):
        location = f"row {row_number} of {table_path}"
        row = {normalize_column_name(name): cell for name, cell in cells.items()}
        for column in required_columns if "image" in row else [image_column, *required_columns]:
            if column not in row:
                raise InkmillError(f"{location} has no {column!r}, only {', '.join(cells)}; {COLUMN_HINT}")

        image_bytes, image_name = _parse_image_cell(row.get(image_column, row.get("image")))
        if image_column == "file_name":  # An `image` column that embeds the files has priority over their names.
            image_bytes = image_bytes or _parse_image_cell(row.get("image"))[0]
        image_name = PureWindowsPath(image_name).as_posix() if image_name else f"row-{row_number}"
        image_path = Path(image_name)
        file = image_bytes or resolver.resolve_file(image_directory / image_path)
        split = _parse_split(row.get("split"), location) or default_split
        text = format_cell(row[text_column])
        if not file:
            yield SkippedItem("missing image", f"row {row_number}: {image_path.name[:_MAX_NAME_LENGTH]}")
        elif is_paddleocr_export and has_rtl(text):
            yield SkippedItem("right-to-left label that `export paddleocr` reversed", image_name)
        else:
            page_path = Path(*image_path.parts[-2:]) if image_path.is_absolute() else page_prefix / image_path
            page = normalize("NFC", page_path.as_posix())
            writer = parse_writer(row.get(writer_column))
            yield CorpusEntry(Path(page).stem, text, ImageSource(file), page, writer, split, parse_provenance(row))


def _parse_image_cell(cell: Any) -> tuple[bytes | None, str]:
    """Return the embedded file and its path. Hugging Face stores both in a struct, and pandas or Spark the bytes."""
    if isinstance(cell, dict):
        return cell.get("bytes"), format_cell(cell.get("path")).strip()
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            if cell.decode().isprintable():  # The binary column contains a path.
                return None, cell.decode().strip()
        return cell, ""
    return None, format_cell(cell).strip()


def _parse_split(cell: Any, location: str) -> Split | None:
    """Return the split that `cell` names, or None if it is empty. `location` names the row in the error."""
    name = format_cell(cell).strip().lower()
    if name and name not in SPLIT_NAMES:
        raise InkmillError(f"{location} has the split {name!r}; use train, validation or test")
    return SPLIT_NAMES.get(name)


def parse_writer(cell: Any) -> str:
    """Return the writer's name in `cell`. pandas writes the ID 1 as 1.0 if its column has an empty cell."""
    return re.sub(r"^(\d+)\.0$", r"\1", format_cell(cell).strip())


def parse_provenance(row: Mapping[str, Any]) -> Provenance:
    """Return the provenance in the columns `is_real`, `region` and `confidence` of `row`, ignoring invalid cells."""
    is_real = str(row.get("is_real")).lower() != "false"
    region = row.get("region") if "is_real" in row else None  # Other tables have a `region` too.
    if not (isinstance(region, str) and re.fullmatch(REGION_PATTERN, region)):
        region = ""
    with suppress(TypeError, ValueError):
        confidence = float(row.get("confidence", ""))
        if 0 <= confidence <= 1:
            return Provenance(is_real, region, confidence)
    return Provenance(is_real, region)
