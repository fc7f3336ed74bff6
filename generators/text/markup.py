"""Detecting the format of a corpus file. Plain text and TEI are read; other markup would end up in the labels."""

from collections.abc import Iterator
from pathlib import Path

import regex

from inkmill.generators.text.tei import read_tei
from inkmill.shards import InkmillError
from inkmill.shards.text.textfile import read_blocks

_MARKUP_PATTERN = regex.compile(r"\s*<(\?xml|!DOCTYPE|!--|html|(\w+:)?(TEI|teiCorpus))\b", regex.IGNORECASE)
_UNSUPPORTED_FORMATS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "JSON"),
    **dict.fromkeys((".html", ".htm"), "HTML"),
    ".tex": "LaTeX",
    ".conllu": "CoNLL-U",
}
_CELL_DELIMITER_PATTERN = regex.compile(r'[,;\t]|^"', regex.MULTILINE)


def read_corpus_blocks(path: Path, block_size: int = 1 << 20) -> Iterator[str]:
    """Yield the text of the plain-text or TEI file `path` in blocks of `block_size` characters.

    Raises:
        InkmillError: The file is a table, or has another markup format.
    """
    suffix = path.suffix.lower()
    blocks = read_blocks(path, block_size)
    first_block = next(blocks, "")
    if suffix in (".csv", ".tsv") and _CELL_DELIMITER_PATTERN.search(first_block):
        raise InkmillError(f"{path} is a spreadsheet table; save only its text column, as a .txt file")
    if suffix in _UNSUPPORTED_FORMATS:
        raise InkmillError(f"{path} is {_UNSUPPORTED_FORMATS[suffix]}; save only its text, as a .txt file")
    if suffix in (".xml", ".tei") or _MARKUP_PATTERN.match(first_block):
        text = read_tei(path)
        yield from (text[start : start + block_size] for start in range(0, len(text), block_size))
    elif first_block:
        yield first_block
        yield from blocks
