"""Access to the files of a corpus: extracting archives, listing files and parsing XML."""

import gzip
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from lzma import LZMAError
from pathlib import Path
from xml.parsers import expat

from lxml import etree

from inkmill.pipelines.corpora.entry import InvalidSampleError
from inkmill.shards import InkmillError
from inkmill.shards.storage.files import list_files_recursively
from inkmill.shards.text.unicode import normalize

Element = etree._Element

MAX_ARCHIVE_BYTES = 50 * 10**9  # This limits the size after extraction.
MAX_ARCHIVE_MEMBER_COUNT = 2_000_000
MAX_XML_BYTES = 500 * 10**6
MAX_XML_DEPTH = 256  # This is libxml2's limit.
WORKSPACE_FILE = "mets.xml"  # This file marks the root of an OCR-D workspace.
XML_DIRECTORY_NAMES = "page", "alto", "xml"  # Exports keep their XML files in a directory with one of these names.
_ARCHIVE_SUFFIXES = ".zip", ".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz"
_ZIP_UTF8_FLAG = 0x800


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a zip or tar archive."""
    return path.is_file() and path.name.lower().endswith(_ARCHIVE_SUFFIXES)


@contextmanager
def open_corpus_source(source: Path) -> Iterator[Path]:
    """Yield `source` or, if it is an archive, a temporary directory with its contents."""
    if not source.exists():
        raise InkmillError(f"{source} does not exist")
    if source.suffix.lower() in (".7z", ".rar"):
        raise InkmillError(f"{source} is not a zip or tar archive; unpack it yourself, and pass the directory")
    if is_archive(source):
        with extract_archives([source]) as directory:
            yield directory
    else:
        yield source


@contextmanager
def extract_archives(archives: Sequence[Path]) -> Iterator[Path]:
    """Yield a temporary directory with the contents of `archives`. `zipfile` and `tarfile` write nothing outside it."""
    with tempfile.TemporaryDirectory(prefix="inkmill-") as directory:
        for archive in archives:
            try:
                if archive.suffix.lower() == ".zip":
                    _extract_zip(archive, directory)
                else:
                    _extract_tar(archive, directory)
            except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, LZMAError, EOFError) as error:
                raise InkmillError(f"{archive} is damaged ({error}); download it again") from None
            except RuntimeError as error:
                # `zipfile` raises this for a password, and for methods such as Deflate64, which Windows uses past 2 GB.
                reason = "it needs a password" if "encrypted" in str(error) else "its compression method is unsupported"
                raise InkmillError(f"cannot unpack {archive}: {reason}; unpack it, and pass the directory") from None
        yield Path(directory)


def _extract_zip(archive: Path, directory: str) -> None:
    with zipfile.ZipFile(archive) as zip_file:
        members = zip_file.infolist()
        _check_archive_limits(archive, sum(member.file_size for member in members), len(members))
        zip_file.extractall(directory, map(_repair_member_name, members))


def _extract_tar(archive: Path, directory: str) -> None:
    with tarfile.open(archive) as tar_file:
        byte_count = 0
        for member_count, member in enumerate(tar_file, 1):
            byte_count += member.size  # A sparse member is larger after extraction than in the archive.
            _check_archive_limits(archive, byte_count, member_count)
            if member.isfile():
                tar_file.extract(member, directory)


def _check_archive_limits(archive: Path, byte_count: int, member_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES or member_count > MAX_ARCHIVE_MEMBER_COUNT:
        limits = f"{MAX_ARCHIVE_BYTES // 10**9} GB or {MAX_ARCHIVE_MEMBER_COUNT:,} files"
        raise InkmillError(f"{archive} contains over {limits}; unpack it yourself")


def _repair_member_name(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Decode the name of `member` as UTF-8. macOS omits the UTF-8 flag, so `zipfile` assumes code page 437."""
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            member.filename = member.filename.encode("cp437").decode()
    return member


def list_files_with_suffix(source: Path, suffix: str) -> list[Path]:
    """Return the files in `source`, at any depth, whose lowercased names end with `suffix`."""
    return [path for path in list_files_recursively(source) if path.name.lower().endswith(suffix)]


def find_image_directory(source: Path) -> Path:
    """Return the directory in which to search for the scans of the XML files in `source`.

    Exports keep their XML in a separate directory, beside or below the images, and so does an OCR-D workspace.
    """
    directory = source if source.is_dir() else source.parent
    parent = directory.resolve().parent
    is_workspace_step = (parent / WORKSPACE_FILE).exists() and not (directory / WORKSPACE_FILE).exists()
    return parent if directory.name.lower() in XML_DIRECTORY_NAMES or is_workspace_step else directory


def format_relative_path(path: Path, source: Path) -> str:
    """Return `path` relative to `source`, in NFC. A dataset stores no more of a user's path than this."""
    return normalize("NFC", path.name if path == source else path.relative_to(source).as_posix())


def fold_file_name(name: str) -> str:
    """Return `name` in NFC and case-folded, since file systems differ in normal form and in case sensitivity."""
    return normalize("NFC", name).casefold()


def parse_xml(path: Path, encoding: str | None = None) -> Element:
    """Return the root element of the XML file `path`, without loading a DTD or an external entity.

    `encoding` overrides the file's declaration. Raise `InvalidSampleError` if the file is not well-formed.
    """
    if path.stat().st_size > MAX_XML_BYTES:
        raise InkmillError(f"{path} is over the {MAX_XML_BYTES // 10**6} MB limit for XML; export it in parts")
    parser = etree.XMLParser(encoding=encoding, resolve_entities="internal", no_network=True, load_dtd=False)  # type: ignore[arg-type]
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        if "depth in document" in error.msg:
            depth = max(_measure_depth(path), MAX_XML_DEPTH + 1)
            raise InvalidSampleError(f"XML nested {depth:,} deep, over the limit of {MAX_XML_DEPTH}") from None
        raise InvalidSampleError("unreadable XML") from None


def _measure_depth(path: Path) -> int:
    """Return the greatest nesting depth before the first syntax error. Expat has no depth limit, and builds no tree."""
    depth = 0
    max_depth = 0

    def change_depth(step: int) -> None:
        nonlocal depth, max_depth
        depth += step
        max_depth = max(max_depth, depth)

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda name, attributes: change_depth(1)
    parser.EndElementHandler = lambda name: change_depth(-1)
    with suppress(expat.ExpatError, ValueError, LookupError):
        parser.Parse(path.read_bytes())
    return max_depth


def read_root_tag(path: Path) -> str | None:
    """Return the local name of the root element of `path` without parsing the rest, or None if it is not XML."""
    try:
        with path.open("rb") as file:
            _, root = next(etree.iterparse(file, ["start"], resolve_entities=False))
        return str(etree.QName(root).localname)
    except etree.XMLSyntaxError:
        return None
