"""Reading UTF-8 text files, with a specific error for a file in another format."""

import io
from collections.abc import Iterator
from pathlib import Path

from inkmill.shards.errors import InkmillError

_FORMATS_BY_MAGIC_BYTES = {
    b"{\\rtf": "an RTF file",
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
}
_FORMATS_BY_SUFFIX = {
    ".doc": "a Word document",
    ".docx": "a Word document",
    ".odt": "a document",
    ".epub": "an e-book",
    ".pages": "a Pages document",
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "a spreadsheet"),
}


def read_blocks(path: Path, block_size: int = 1 << 20) -> Iterator[str]:
    r"""Yield the UTF-8 file `path` in blocks of `block_size` characters, with "\n" line ends and no byte-order mark.

    Raises:
        InkmillError: The file has a binary format or another encoding.
    """
    encoding_error = InkmillError(f"{path} is not UTF-8 text; save it as UTF-8")
    with path.open("rb") as binary_file:
        header = binary_file.peek(8)
        for magic_bytes, generic_name in _FORMATS_BY_MAGIC_BYTES.items():
            if header.startswith(magic_bytes):
                format_name = _FORMATS_BY_SUFFIX.get(path.suffix.lower(), generic_name)
                raise InkmillError(
                    f"{path} is {format_name}; save it as plain text in UTF-8, or as CSV if it is a table"
                )
        text_file = io.TextIOWrapper(binary_file, "utf-8-sig")
        try:
            while block := text_file.read(block_size):
                if "\0" in block:  # UTF-16 without a byte-order mark can be valid UTF-8.
                    raise encoding_error
                yield block
        except UnicodeDecodeError:
            raise encoding_error from None


def read_text(path: Path) -> str:
    """Return the whole text of the file `path`, decoded and validated as in `read_blocks`."""
    return "".join(read_blocks(path))
