"""Safe writing of outputs. A run locks its directory, and replaces only unmodified files that inkmill wrote."""

import glob
import hashlib
import shutil
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from inkmill.shards.errors import InkmillError
from inkmill.shards.storage.files import (
    compute_file_sha256,
    find_partial_files,
    format_json,
    get_target_name,
    list_entry_names,
    open_atomic,
    remove_tree,
    write_atomic,
)
from inkmill.shards.storage.lock import acquire_lock

STAGING_DIRECTORY_NAME = ".inkmill-unfinished"  # This subdirectory holds the lock file and all unfinished work.
_LOCK_FILE = "lock"
_CHECKSUMS_FILE = ".inkmill-files"  # It lists every file version that was written, in the format of `sha256sum`.
_IGNORED_NAMES = frozenset(
    {STAGING_DIRECTORY_NAME, _CHECKSUMS_FILE, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
)
_PNG_TRAILER_BYTES = 12  # The length of the IEND chunk.
_JPEG_TRAILER_BYTES = 2  # The length of the end-of-image marker.


class OutputDirectory:
    """A directory that `open_output_directory` has locked. File names and glob patterns are relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.staging_directory = directory / STAGING_DIRECTORY_NAME
        self._checksums_path = directory / _CHECKSUMS_FILE
        self._checksums_by_name: dict[str, set[str]] = defaultdict(set)
        if self._checksums_path.exists():
            for line in self._checksums_path.read_text("utf-8", "replace").splitlines():
                checksum, _, name = line.partition("  ")
                self._checksums_by_name[name].add(checksum)
        self._replaceable_names: set[str] = set()
        self._find_partial_files = cache(find_partial_files)  # Each directory is listed only once.

    def register_existing_files(self, *patterns: str) -> None:
        """Record the files that match `patterns` as written by inkmill, if no checksums are recorded yet.

        That is the case when an output was copied without its hidden files.
        """
        if self._checksums_by_name:
            return
        for path in self._find_files(patterns):
            self._record_checksum(self._get_relative_name(path), path)

    def check_replaceable(self, *patterns: str) -> None:
        """Raise `InkmillError` if a file that matches `patterns` may not be replaced. Call it before slow work."""
        for path in self._find_files(patterns):
            name = self._get_relative_name(path)
            if name not in self._replaceable_names and compute_file_sha256(path) not in self._checksums_by_name[name]:
                reason = "is damaged or was edited" if self._checksums_by_name[name] else "was not written by inkmill"
                raise InkmillError(f"{path} {reason}; move it away, or choose another directory")
            self._replaceable_names.add(name)

    def allow_overwrite(self, name: str) -> None:
        """Let the file `name` be replaced regardless of its content.

        Use it when the user has asked for that, or when the new content keeps the user's edits.
        """
        self._replaceable_names.add(name)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Open the file `name` for an atomic write. Raise `InkmillError` if it exists and may not be replaced."""
        path = self.directory / name
        if path.exists():
            self.check_replaceable(glob.escape(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale_path in self._find_partial_files(path.parent).pop(path.name, ()):
            stale_path.unlink(missing_ok=True)
        # The checksum is recorded before the rename, so that a killed run leaves no unrecorded file.
        with open_atomic(path, before_rename=lambda partial_path: self._record_checksum(name, partial_path)) as file:
            yield file
        self._replaceable_names.add(name)

    def write(self, name: str, data: bytes | str) -> None:
        """Write `data` to the file `name` through `open`. A string is encoded as UTF-8."""
        with self.open(name) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def write_json(self, name: str, value: object) -> None:
        """Write `value` as JSON to the file `name`."""
        self.write(name, format_json(value))

    def remove(self, pattern: str) -> None:
        """Delete the files that match `pattern` and are unmodified since inkmill wrote them."""
        for path in self._find_files([pattern]):
            checksums = self._checksums_by_name[self._get_relative_name(path)]
            if checksums and compute_file_sha256(path) in checksums:
                path.unlink()

    def move_to_backup(self) -> Path:
        """Move the directory's contents to a new sibling directory, and return the sibling's path."""
        backup_directory = _create_backup_directory(self.directory.resolve())
        names = list_entry_names(self.directory) - _IGNORED_NAMES
        if self._checksums_path.exists():
            names.add(_CHECKSUMS_FILE)
        for name in names:
            shutil.move(self.directory / name, backup_directory / name)
        self._checksums_by_name.clear()
        self._replaceable_names.clear()
        return backup_directory

    def _find_files(self, patterns: Sequence[str]) -> list[Path]:
        matches = (path for pattern in patterns for path in sorted(self.directory.glob(pattern)))
        return [path for path in matches if path.is_file() and not path.name.startswith(".")]

    def _get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _record_checksum(self, name: str, content_path: Path) -> None:
        """Record the content at `content_path` as a version of the file `name` that inkmill wrote."""
        checksum = compute_file_sha256(content_path)
        if checksum not in self._checksums_by_name[name]:
            self._checksums_by_name[name].add(checksum)
            with self._checksums_path.open("a", encoding="utf-8") as file:
                file.write(f"{checksum}  {name}\n")


def _create_backup_directory(directory: Path) -> Path:
    """Create and return the first unused sibling of `directory` among NAME.superseded, NAME.superseded-2, ..."""
    backup_directory = directory.with_name(f"{directory.name}.superseded")
    attempt = 1
    while backup_directory.exists():
        attempt += 1
        backup_directory = directory.with_name(f"{directory.name}.superseded-{attempt}")
    backup_directory.mkdir()
    return backup_directory


@contextmanager
def open_output_directory(
    directory: Path, kind: str | None = None, marker_files: Sequence[str] = (), resumable: bool = False
) -> Iterator[OutputDirectory]:
    """Create `directory` if necessary, and lock it against every other run.

    Args:
        directory: The output directory.
        kind: The type of output, such as "dataset", for error messages. If it is set, `directory` must be empty or
            contain one of `marker_files`. If it is None, `directory` may contain unrelated files.
        marker_files: Relative paths of the files that identify an existing output of this `kind`.
        resumable: Whether unfinished work in the staging directory is kept after a failure.
    """
    if directory.is_file():
        raise InkmillError(f"{directory} is a file, but the output must be a directory")
    is_new = not directory.exists()
    staging_directory = directory / STAGING_DIRECTORY_NAME
    _check_output_kind(directory, kind, marker_files)  # No lock file may be created in an unrelated directory.
    staging_directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(staging_directory / _LOCK_FILE, directory):
        try:
            _check_output_kind(directory, kind, marker_files)  # Another run may have finished since the first check.
            yield OutputDirectory(directory)
        except BaseException:
            can_resume = resumable and list_entry_names(staging_directory) - {_LOCK_FILE}
            if not can_resume:
                remove_tree(staging_directory)
                if is_new:
                    with suppress(OSError):  # A directory that is not empty is kept.
                        directory.rmdir()
            raise
        remove_tree(staging_directory)


def _check_output_kind(directory: Path, kind: str | None, marker_files: Sequence[str]) -> None:
    """Raise `InkmillError` if `kind` is set, and `directory` has contents but none of `marker_files`."""
    if not kind or not list_entry_names(directory) - _IGNORED_NAMES:
        return
    if any((directory / name).exists() for name in marker_files):
        return
    is_rerunnable = not all(name.startswith(STAGING_DIRECTORY_NAME) for name in marker_files)
    problem = f"holds files that are not an inkmill {kind}" if is_rerunnable else "is not empty"
    raise InkmillError(f"{directory} {problem}; choose a new or empty directory")


def get_output_path(path: Path) -> Path:
    """Return the output that `path` is a temporary or bookkeeping file of. Any other `path` is returned unchanged."""
    parts = takewhile(lambda part: part not in (STAGING_DIRECTORY_NAME, _CHECKSUMS_FILE), path.parts)
    return Path(*map(get_target_name, parts))


def write_signed_file(path: Path, data: bytes | str) -> None:
    """Write the PNG, JPEG or HTML `data` to `path`, with its checksum embedded in a comment.

    A standalone file has no output directory to record its checksum. Raise `InkmillError` if `path` may not be
    replaced.
    """
    check_file_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale_path in find_partial_files(path.parent).get(path.name, ()):
        stale_path.unlink(missing_ok=True)
    write_atomic(path, _add_signature(data.encode() if isinstance(data, str) else data))


def check_file_replaceable(path: Path) -> None:
    """Raise `InkmillError` if `path` exists and is not an unmodified output of `write_signed_file`."""
    if path.exists() and not is_signed(path):
        raise InkmillError(f"{path} exists, and is not as inkmill wrote it; move it away, or choose another name")


def is_signed(path: Path) -> bool:
    """Return whether `path` is an unmodified output of `write_signed_file`."""
    data = path.read_bytes() if path.is_file() else b""
    signature, signature_end = _build_signature(data)
    signature_start = signature_end - len(signature)
    return signature_start > 0 and data == _add_signature(data[:signature_start] + data[signature_end:])


def _add_signature(data: bytes) -> bytes:
    signature, offset = _build_signature(data)
    return data[:offset] + signature + data[offset:]


def _build_signature(data: bytes) -> tuple[bytes, int]:
    """Return a comment with the checksum of `data`, in the file format of `data`, and the offset to insert it at."""
    text = b"inkmill " + hashlib.sha256(data).hexdigest().encode()
    if data.startswith(b"\x89PNG"):
        chunk = b"tEXtSoftware\0" + text
        signature = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        return signature, len(data) - _PNG_TRAILER_BYTES
    if data.startswith(b"\xff\xd8"):
        signature = b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text
        return signature, len(data) - _JPEG_TRAILER_BYTES
    return b"<!-- %s -->\n" % text, len(data)
