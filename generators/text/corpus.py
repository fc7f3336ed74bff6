"""Reading the corpus files of `--text`, in one pass and in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import regex

from inkmill.generators.options import MAX_LABEL_LENGTH
from inkmill.generators.text.markup import read_corpus_blocks
from inkmill.shards import Attribution, InkmillError, SkippedItem
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text import (
    canonicalise_label,
    count_graphemes,
    is_mark,
    normalise_text,
    split_graphemes,
    split_syllables,
    split_words,
)
from inkmill.shards.text.segmentation import REPEATED_MARK_PATTERN

MAX_EXCERPT_LENGTH = 8_000_000  # A larger file is subsampled evenly to about this many characters.
_MAX_VERBATIM_BYTES = 200_000_000
_MAX_DATASET_LABELS = 200_000  # At most this many labels of a dataset are used as a corpus.
_BLOCK_SIZE = 1 << 16
_MAX_SYLLABLE_LENGTH = 64
_MIN_COMMON_COUNT = 20  # The contexts of a grapheme are added to the excerpt until its count reaches this value.
_CONTEXT_RADIUS = 60  # A context extends this many characters to each side of its grapheme.
_ORPHAN_MARK_PATTERN = regex.compile(r"(?<![^\s\p{Bidi_Control}])\p{M}+")  # It follows a space or starts a line.


@dataclass(frozen=True)
class Corpus:
    """The cleaned text of one or more files.

    Attributes:
        text: Lines in canonical label form. For a large file, it is an excerpt that has every grapheme of the file.
        counts: The count of each grapheme in `text`.
        attributions: The name and checksum of each file.
        skipped_items: An entry for each invalid mark that was removed.
    """

    text: str
    counts: Counter[str]
    attributions: list[Attribution]
    skipped_items: list[SkippedItem]


def read_corpus(*paths: Path) -> Corpus:
    """Read and concatenate the plain-text or TEI files at `paths`."""
    corpora = [_read_corpus_file(path) for path in paths]
    return Corpus(
        text="\n".join(corpus.text for corpus in corpora),
        counts=sum((corpus.counts for corpus in corpora), Counter[str]()),
        attributions=[attribution for corpus in corpora for attribution in corpus.attributions],
        skipped_items=[item for corpus in corpora for item in corpus.skipped_items],
    )


def read_label_words(dataset_path: Path) -> Corpus:
    """Return the words of the training labels of the dataset at `dataset_path`, one on each line."""
    from inkmill.shards.dataset import Dataset

    rows = islice(Dataset(dataset_path, "train").iter_rows(), _MAX_DATASET_LABELS)
    text = "\n".join(word for row in rows for word in split_words(row.text))
    return Corpus(text, count_graphemes([text]), attributions=[], skipped_items=[])


def read_verbatim(path: Path, keep_spaces: bool) -> list[str]:
    """Return each non-blank line of the file `path` as a label. Spaces are removed unless `keep_spaces` is true."""
    if path.stat().st_size > _MAX_VERBATIM_BYTES:
        raise InkmillError(f"{path} is over the {_MAX_VERBATIM_BYTES // 10**6} MB limit of --verbatim; split the file")
    lines = [canonicalise_label(line) for line in "".join(read_corpus_blocks(path)).splitlines()]
    for line_number, line in enumerate(lines, 1):
        if len(line) > MAX_LABEL_LENGTH and len(split_graphemes(line)) > MAX_LABEL_LENGTH:
            raise InkmillError(
                f"line {line_number} of {path} is over the limit of {MAX_LABEL_LENGTH} graphemes; split the line"
            )
        if line and is_mark(line):
            raise InkmillError(
                f"line {line_number} of {path} starts with a combining mark that has no letter; remove the mark"
            )
    if not any(lines):
        raise InkmillError(f"{path} holds no text")
    return [line if keep_spaces else canonicalise_label(line.replace(" ", "")) for line in lines if line]


def _read_corpus_file(path: Path) -> Corpus:
    text, graphemes = _read_excerpt(path)
    skipped_items = []
    if any(map(_has_orphan_mark, graphemes)):
        text, orphan_count = _ORPHAN_MARK_PATTERN.subn("", text)
        skipped_items += [SkippedItem("mark with no letter")] * orphan_count
    if any(map(REPEATED_MARK_PATTERN.search, graphemes)):
        text, repeat_count = REPEATED_MARK_PATTERN.subn(r"\1", text)
        skipped_items += [SkippedItem("mark typed twice")] * repeat_count
    text = "\n".join(filter(None, map(canonicalise_label, text.splitlines())))
    if not text:
        raise InkmillError(f"{path} holds no text")
    attribution = Attribution(kind="text", name=path.name, sha256=compute_text_sha256(text))
    return Corpus(text, count_graphemes([text]), [attribution], skipped_items)


def _read_excerpt(path: Path) -> tuple[str, set[str]]:
    """Return the text of the file `path`, subsampled if it exceeds `MAX_EXCERPT_LENGTH`, and all its graphemes.

    An excerpt consists of evenly spaced blocks, followed by the contexts of the first occurrences of each grapheme.
    """
    counts: Counter[str] = Counter()
    contexts: list[str] = []
    excerpt_blocks: list[str] = []
    excerpt_length = 0
    stride = 1
    with track_progress(f"Reading {path.name}", path.stat().st_size) as advance:
        for block_index, block in enumerate(_read_normalised_blocks(path)):
            for grapheme, count in count_graphemes([block]).items():
                if counts[grapheme] < _MIN_COMMON_COUNT:
                    contexts.append(_extract_context(block, grapheme))
                counts[grapheme] += count
            if block_index % stride == 0:
                excerpt_blocks.append(block)
                excerpt_length += len(block)
            if excerpt_length > MAX_EXCERPT_LENGTH:
                excerpt_blocks = excerpt_blocks[::2]
                excerpt_length = sum(map(len, excerpt_blocks))
                stride *= 2
            advance(len(block.encode()))
    text = "".join(excerpt_blocks)
    if stride > 1:
        text = "\n".join([text, *contexts])
    return text, set(counts)


def _read_normalised_blocks(path: Path) -> Iterator[str]:
    """Yield the normalised text of the file `path`, in blocks that end at grapheme boundaries."""
    last_syllable = ""
    for block in read_corpus_blocks(path, _BLOCK_SIZE):
        text = last_syllable + block
        last_syllable = split_syllables(text[-_MAX_SYLLABLE_LENGTH:])[-1]  # It may continue in the next block.
        yield normalise_text(text[: -len(last_syllable)])
        if len(last_syllable) == _MAX_SYLLABLE_LENGTH:
            raise InkmillError(f"{path} has a letter with over 60 marks; check that it is a text file")
    yield normalise_text(last_syllable)


def _has_orphan_mark(grapheme: str) -> bool:
    return is_mark(grapheme) or (grapheme[0].isspace() and len(grapheme) > 1)


def _extract_context(block: str, grapheme: str) -> str:
    """Return the text around the first occurrence of `grapheme` in `block`."""
    match = regex.search(regex.escape(grapheme) + r"(?!\p{M})", block)
    offset = match.start() if match else block.find(grapheme)
    graphemes = split_graphemes(block[max(0, offset - _CONTEXT_RADIUS) : offset + _CONTEXT_RADIUS + len(grapheme)])
    inner_graphemes = graphemes[1:-1]  # The slice may have truncated the first and the last one.
    return "".join(inner_graphemes if grapheme in inner_graphemes else graphemes)
