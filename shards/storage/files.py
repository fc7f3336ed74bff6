"""Atomic writes, listings and checksums of files in a local directory or at any URL that fsspec supports."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, cast

from pydantic import PlainSerializer, PlainValidator

from inkmill.shards.errors import InkmillError

_PARTIAL_NAME_PATTERN = re.compile(r"\.(.+)\.\d+\.partial", re.DOTALL)  # It matches `open_atomic`'s temporary files.
_WRITE_BUFFER_BYTES = 1 << 20


def parse_path(path_or_url: Path | str) -> Path:
    """Return `path_or_url` as a path. A URL becomes a `UPath`, which has the methods of `Path` that datasets need."""
    if not isinstance(path_or_url, str | Path) and not hasattr(path_or_url, "protocol"):
        raise ValueError("must be a path or a URL")
    if not isinstance(path_or_url, str):
        return path_or_url
    if "://" not in path_or_url:
        return Path(path_or_url)
    from upath import UPath

    try:
        # Other processes write to the same store, so listings must not be cached.
        path = UPath(path_or_url, use_listings_cache=False)
        path.exists()
    except Exception as error:  # The client library of each store has its own exception types.
        raise InkmillError(f"cannot reach {path_or_url}: {error}") from None
    return cast(Path, path)


PathOrUrl = Annotated[Path, PlainValidator(parse_path), PlainSerializer(str)]


def is_url(path: Path) -> bool:
    """Return whether `path`, a result of `parse_path`, is a URL."""
    return not isinstance(path, Path)


def read_range(directory: Path, name: str, offset: int, length: int) -> bytes:
    """Return `length` bytes from `offset` of the file `name` in `directory`."""
    if is_url(directory):  # A file object would read megabytes ahead.
        return directory.fs.cat_file((directory / name).path, start=offset, end=offset + length)  # type: ignore[attr-defined, no-any-return]
    # Joining with `Path` would take a tenth of the time that loading a line takes.
    with open(f"{directory}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(offset)
        return file.read(length)


def remove_tree(directory: Path) -> None:
    """Delete `directory` and all its contents."""
    if not is_url(directory):
        shutil.rmtree(directory)
    elif directory.exists():
        directory.fs.rm(directory.path, recursive=True)  # type: ignore[attr-defined]


@contextmanager
def open_atomic(path: Path, before_rename: Callable[[Path], None] | None = None) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and rename it to `path` once it is complete.

    `before_rename` is called with the path of the complete temporary file.
    """
    partial_path = path.with_name(f".{path.name}.{secrets.randbelow(10**12)}.partial")
    try:
        with partial_path.open("wb") if is_url(path) else partial_path.open("wb", _WRITE_BUFFER_BYTES) as file:
            yield file
        if before_rename:
            before_rename(partial_path)
        move_file(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def get_target_name(name: str) -> str:
    """Return the final name of `open_atomic`'s temporary file `name`. Any other `name` is returned unchanged."""
    match = _PARTIAL_NAME_PATTERN.fullmatch(name)
    return match[1] if match else name


def find_partial_files(directory: Path) -> dict[str, list[Path]]:
    """Return the temporary files of `open_atomic` that killed runs left in `directory`, by their final names."""
    partial_files = defaultdict(list)
    for name in list_entry_names(directory):
        target_name = get_target_name(name)
        if target_name != name:
            partial_files[target_name].append(directory / name)
    return partial_files


def move_file(source: Path, target: Path) -> None:
    """Move `source` to `target`, which is overwritten if it exists."""
    if is_url(source):
        source.fs.mv(source.path, target.path)  # type: ignore[attr-defined]
    else:
        source.replace(target)


def write_atomic(path: Path, data: bytes | str) -> None:
    """Write `data` to `path` through `open_atomic`. A string is encoded as UTF-8."""
    with open_atomic(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def format_json(value: object) -> str:
    """Return `value` as indented JSON with a final newline."""
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def list_entry_names(directory: Path) -> set[str]:
    """Return the names of the files and subdirectories in `directory`, which need not exist."""
    if not directory.exists():  # An object store has no empty directories.
        return set()
    return {path.name for path in directory.iterdir()}


def list_files_recursively(path: Path) -> list[Path]:
    """Return the sorted files in and below the directory `path`, without hidden ones; or `[path]` for a file.

    Links to directories are followed. Each directory is listed once, by its own name if that is below `path`.
    A link to one of its own ancestors, or to an ancestor of `path`, is skipped.
    """
    if path.is_file():
        return [path]
    files: list[Path] = []
    visited_directories: set[Path] = set()
    pending_roots = deque([path])
    while pending_roots:
        for directory, subdirectories, file_names in os.walk(pending_roots.popleft()):
            real_directory = Path(directory).resolve()
            if real_directory in visited_directories:
                subdirectories.clear()
                continue
            visited_directories.add(real_directory)
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            files += [Path(directory, name) for name in file_names if not name.startswith(".")]
            for link in filter(Path.is_symlink, (Path(directory, name) for name in subdirectories)):
                if link.resolve() not in (*real_directory.parents, *path.resolve().parents):
                    pending_roots.append(link)
    return sorted(files, key=lambda file: file.parts)  # Comparing `Path` objects directly is slow.


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_text_sha256(text: str) -> str:
    """Return the hexadecimal SHA-256 digest of `text` in UTF-8."""
    return hashlib.sha256(text.encode()).hexdigest()
