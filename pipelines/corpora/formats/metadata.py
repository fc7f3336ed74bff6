"""The metadata files of a Hugging Face `imagefolder` dataset. `datasets` would infer their types, and read 007 as 7."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inkmill.pipelines.corpora.formats.rows import format_cell, read_rows
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import format_relative_path
from inkmill.shards.storage.files import list_files_recursively
from inkmill.shards.text.unicode import normalize

_METADATA_NAMES = "metadata.csv", "metadata.jsonl", "metadata.parquet"


class ImageCell(dict[str, str | None]):
    """A cell that names an image, in the form that `datasets` gives it: `path` is None if the file is missing."""


def read_metadata(builder: Any, options: ImportOptions) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of each split of the `datasets` builder `builder`, as `read_rows` parses them with `options`.

    A split with no metadata file is omitted.
    """
    rows_by_split = {}
    for split, urls in builder.config.data_files.items():
        # With no metadata file or archive, the labels are the names of directories, which `datasets` reads.
        if not any(url.endswith((*_METADATA_NAMES, ".zip")) for url in urls):
            continue
        files = _download_files(urls)
        names = [name for name in files if posixpath.basename(name) in _METADATA_NAMES]
        rows = [row for name in names for row in _read_metadata_file(name, files, options)]
        if rows:
            rows_by_split[str(split)] = rows
    return rows_by_split


def _download_files(urls: Sequence[str]) -> dict[str, Path]:
    """Return each file's local path by its URL. The members of a zip archive count as its siblings."""
    from datasets import DownloadManager

    manager = DownloadManager(record_checksums=False)
    files: dict[str, Path] = {}
    for url, path in zip(urls, manager.download(list(map(str, urls))), strict=True):
        if url.lower().endswith(".zip"):
            directory = Path(manager.extract(path))
            members = {format_relative_path(member, directory): member for member in list_files_recursively(directory)}
            has_metadata = any(posixpath.basename(name) in _METADATA_NAMES for name in members)
            prefix = url if has_metadata else posixpath.dirname(url)
            files |= {_normalize_path(f"{prefix}/{name}"): member for name, member in members.items()}
        else:
            files[_normalize_path(url)] = Path(path)
    return files


def _read_metadata_file(name: str, files: Mapping[str, Path], options: ImportOptions) -> Iterator[dict[str, Any]]:
    """Yield the rows of the metadata file `name`. A row can refer only to an image in `files`.

    As in `datasets`, the column `file_name` is renamed to `image`, and a column `x_file_name` to `x`.
    """
    for _, cells in read_rows(files[name], options, Path(name).suffix):
        row = dict(cells)
        for column in [column for column in cells if f"_{column}".endswith("_file_name")]:
            image_name = format_cell(row.pop(column)).strip()
            path = files.get(_normalize_path(f"{posixpath.dirname(name)}/{image_name}"))
            image_column = column.removesuffix("file_name").removesuffix("_") or "image"
            row[image_column] = ImageCell(path=str(path) if path else None)
        yield row


def _normalize_path(path: str) -> str:
    return normalize("NFC", posixpath.normpath(path.replace("\\", "/")))
