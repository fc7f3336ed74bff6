"""The rows of a CSV, TSV, JSON Lines or Parquet file. No reader infers types, so every cell stays as it was typed."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards import InkmillError, UsageError
from inkmill.shards.images import IMAGE_SUFFIXES
from inkmill.shards.text import read_text

Rows = Iterator[tuple[int, dict[str, Any]]]  # Each row has the number that the user's editor shows for it.
COLUMN_HINT = "name the columns with --image-field, --text-field and --writer-field"
_MAX_HEADER_LINE_NUMBER = 20  # Title rows may precede the header.
_SEPARATORS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_IMAGE_PATH = rf'"?[^\t]+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))})"?'
# This matches an image's path and the separator after it. A tab is tried first, since a name may contain the others.
_DATA_ROW = re.compile(rf"{_IMAGE_PATH} *(\t)|{_IMAGE_PATH}(?: *([,;|])|( ))", re.IGNORECASE)


class _TableLayout(NamedTuple):
    """The layout of a delimited file. `data_start` is the index of the line after the header, or 0 with no header."""

    data_start: int
    separator: str
    columns: list[str]


def read_rows(source: Path, options: ImportOptions, suffix: str | None = None) -> Rows:
    """Yield the number of each row of the table `source`, and its cells by column name.

    `options` gives the column names and the quoting. `suffix` gives the file format, if that of `source` does not.
    """
    suffix = (suffix or source.suffix).lower()
    if suffix not in (".parquet", ".jsonl", ".ndjson"):
        return _read_delimited_rows(source, options)
    if options.quoted is not None:
        raise UsageError(f"--quoted has no effect on {source.name}; remove it")
    return _read_parquet_rows(source) if suffix == ".parquet" else _read_json_rows(source)


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case with underscores between its words, so that "File Name" matches "file_name"."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def format_cell(cell: Any) -> str:
    """Return the text of `cell`, which is empty for a missing value."""
    if isinstance(cell, list | dict):
        raise InkmillError(f"a cell of the table contains {cell!r:.80}, but text is expected")
    if isinstance(cell, bytes):  # Some Parquet writers store strings as plain binary.
        try:
            return cell.decode()
        except UnicodeDecodeError:
            raise InkmillError(f"a cell of the table contains {cell!r:.40}, which is not UTF-8 text") from None
    return "" if cell is None or cell != cell else str(cell)  # pandas writes an empty cell as NaN.


def is_headerless_table(path: Path) -> bool:
    """Return whether the file `path` starts with an image's path and a separator."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_DATA_ROW.match(file.read(1000).lstrip().partition("\n")[0]))


def _read_parquet_rows(source: Path) -> Rows:
    try:
        with pq.ParquetFile(source) as file:
            yield from enumerate((row for batch in file.iter_batches(1000) for row in batch.to_pylist()), 1)
    except ValueError as error:
        raise InkmillError(f"cannot read {source}: {error}") from None


def _read_json_rows(source: Path) -> Rows:
    for line_number, line in enumerate(read_text(source).split("\n"), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, parse_float=str, parse_int=str, parse_constant=float).items()
        except ValueError, AttributeError, RecursionError:
            raise InkmillError(f"line {line_number} of {source} is not a JSON object") from None
        yield line_number, {name: json.dumps(cell) if isinstance(cell, bool) else cell for name, cell in cells}


def _read_delimited_rows(source: Path, options: ImportOptions) -> Rows:
    lines = io.StringIO(read_text(source)).readlines()
    data_start, separator, columns = _detect_layout(source, lines, options)
    is_quoted = options.quoted
    if separator == " ":  # A label contains spaces too, so only the one after the path is a separator.
        lines = [_replace_separator_with_tab(line) for line in lines]
        separator = "\t"
        is_quoted = bool(is_quoted)
    elif separator == "\t" and is_quoted is None:
        first_line = lines[max(data_start - 1, 0)]
        is_quoted = first_line.startswith('"') or _detect_tsv_quoting(source, lines, len(columns))
    quoting: Any = csv.QUOTE_NONE if is_quoted is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines[data_start:], delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line_number = data_start + 1
    try:
        for row in reader:
            # A separator after a line break means that an unbalanced quote has absorbed the next row.
            spans_rows = any(separator in cell.partition("\n")[2] for cell in row)
            if spans_rows or any(cell.strip() for cell in row[len(columns) :]):
                problem = (
                    "more cells than the header" if data_start else "more than 2 cells, and no header row names them"
                )
                raise csv.Error(f"it has {problem}; put quotes around a label that contains {separator!r}")
            if any(cell.strip() for cell in row):
                padded_row = row + [""] * len(columns)
                yield line_number, dict(zip(columns, padded_row, strict=False))
            line_number = data_start + 1 + reader.line_num
    except csv.Error as error:
        hint = "if its quotes are part of the text, use --no-quoted"
        raise InkmillError(f"cannot read line {line_number} of {source}: {error}; {hint}") from None


def _detect_layout(source: Path, lines: Sequence[str], options: ImportOptions) -> _TableLayout:
    """Return the layout of `source`, whose text is `lines`.

    The header is the first row that names the text column or a `file_name` column. A file that starts with an image's
    path needs no header.
    """
    text_column = normalize_column_name(options.text_field)
    for index, line in enumerate(islice(lines, _MAX_HEADER_LINE_NUMBER)):
        # A data row is not a header, even if its label is "text". A header may follow, if this is a title.
        if _DATA_ROW.match(line[:1000]):
            continue
        for separator in _SEPARATORS:
            header = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            names = list(filter(None, map(normalize_column_name, header)))
            if len(header) > 1 and any(name == text_column or name.endswith("file_name") for name in names):
                if duplicate := next((name for name in names if names.count(name) > 1), None):
                    raise InkmillError(f"{source} has two columns named {duplicate!r}; rename one")
                return _TableLayout(index + 1, separator, header)
    if not is_headerless_table(source):
        raise InkmillError(f"{source} has no header row with a {options.text_field!r} column; {COLUMN_HINT}")
    match = next(filter(None, (_DATA_ROW.match(line.lstrip()[:1000]) for line in lines)))
    return _TableLayout(0, match[match.lastindex or 0], [options.image_field, options.text_field])


def _replace_separator_with_tab(line: str) -> str:
    """Return `line` with a tab in place of the space after its image's path, and with no other tab."""
    return re.sub(rf"^({_IMAGE_PATH}) ", "\\1\t", line.replace("\t", " "), flags=re.IGNORECASE)


def _detect_tsv_quoting(source: Path, lines: list[str], column_count: int) -> bool:
    """Return whether the TSV in `lines` quotes its cells, as spreadsheets do and scripts do not.

    Only the cells that start with a quote give evidence. Raise `InkmillError` if they are ambiguous.
    """
    rows = [line.rstrip("\n").split("\t") for line in lines]
    candidates = [
        (line_number, cell) for line_number, row in enumerate(rows, 1) for cell in row if cell.startswith('"')
    ]
    if not candidates or not all(_QUOTED_CELL.fullmatch(cell) for _, cell in candidates):
        # An unbalanced quote is part of the text, unless the next line has too few cells: then the cell spans both.
        last_cells = (row[-1] for row, next_row in pairwise(rows) if len(next_row) < column_count)
        return any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in last_cells)
    if any('""' in cell[1:-1] for _, cell in candidates):
        return True
    line_number, cell = candidates[0]
    raise InkmillError(
        f"line {line_number} of {source} has {cell}; use --no-quoted if the quotes are text, else --quoted"
    )
