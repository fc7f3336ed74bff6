"""Listing the paths that an import reads, so that a pipeline can detect when its output is stale."""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from inkmill.pipelines.corpora.formats.rows import format_cell, normalize_column_name, read_rows
from inkmill.pipelines.corpora.formats.table import find_tables
from inkmill.pipelines.corpora.options import XML_FORMATS, ImportOptions
from inkmill.pipelines.corpora.sources import find_image_directory, is_archive
from inkmill.shards import InkmillError


def list_input_paths(source: Path, options: ImportOptions) -> list[Path]:
    """Return the files and directories in which the reader of `options.format` looks for labels and images.

    The paths in `options` are left out. The list is empty if `source` does not exist, as for a name on the hub.
    """
    if not source.exists():
        return []
    if is_archive(source) or options.images:
        return [source]
    paths = [source]
    if options.format in XML_FORMATS:
        paths.append(find_image_directory(source))
    elif options.format == "table":
        with suppress(InkmillError):  # The import reports a table that cannot be read.
            for table in find_tables(source):
                paths += _list_image_paths(table, options)
    absolute_paths = {Path(os.path.normpath(path.absolute())): path for path in paths}
    # A path inside another listed directory is redundant.
    return [path for absolute, path in absolute_paths.items() if absolute_paths.keys().isdisjoint(absolute.parents)]


def _list_image_paths(table: Path, options: ImportOptions) -> list[Path]:
    """Return the directories of the images that `table` names. An image beside the table is listed itself."""
    paths = set()
    columns = normalize_column_name(options.image_field), "image"
    for _, cells in read_rows(table, options):
        row = {normalize_column_name(name): cell for name, cell in cells.items()}
        cell = next((row[column] for column in columns if column in row), None)
        if isinstance(cell, dict | bytes):  # The table embeds its images.
            break
        name = PureWindowsPath(format_cell(cell).strip()).as_posix().removeprefix("./").rstrip(".")
        if name:
            paths.add(Path(name).parent if "/" in name else Path(name))
    return [table.parent / path for path in sorted(paths) if (table.parent / path).exists()]
