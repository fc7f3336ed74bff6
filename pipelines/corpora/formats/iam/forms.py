"""IAM's ground truth, from its XML files or, for a form that has none, from its ascii files."""

import html
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from inkmill.pipelines.corpora.entry import InvalidSampleError
from inkmill.pipelines.corpora.sources import parse_xml
from inkmill.shards import InkmillError
from inkmill.shards.text import read_text

FilesByName = Mapping[str, Path]


class PageBox(NamedTuple):
    """A bounding box in page pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class IamWord:
    """A token of a line.

    Attributes:
        id: Its ID, such as "a01-000u-00-01".
        text: Its transcription.
        component_boxes: The boxes of its connected components. words.txt gives one box for the whole word. The tuple
            is empty if IAM's segmentation did not find the word.
    """

    id: str
    text: str
    component_boxes: tuple[PageBox, ...]


@dataclass(frozen=True)
class IamLine:
    """A line of a form.

    Attributes:
        id: Its ID, such as "a01-000u-00".
        writer: The writer's ID.
        is_segmentation_ok: Whether IAM marks its words as correctly segmented.
        threshold: The grey level that separates ink from paper.
        text: Its transcription with the writer's spacing. It is None for the ascii files, which lack the spacing.
        words: Its tokens, in order.
    """

    id: str
    writer: str
    is_segmentation_ok: bool
    threshold: int
    text: str | None
    words: list[IamWord]


def compute_bounding_box(boxes: Sequence[PageBox]) -> PageBox:
    """Return the smallest box that contains all of `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return PageBox(min(lefts), min(tops), max(rights), max(bottoms))


def _parse_box(x: str, y: str, width: str, height: str) -> PageBox:
    return PageBox(int(x), int(y), int(x) + int(width), int(y) + int(height))


def read_xml_lines(path: Path) -> list[IamLine]:
    """Return the lines of the form whose XML file is `path`. Raise `InvalidSampleError` if the file is malformed."""
    form = parse_xml(path)
    try:
        return [_parse_line(line, str(form.attrib["writer-id"])) for line in form.iterfind("handwritten-part/line")]
    except KeyError, ValueError:
        raise InvalidSampleError("unreadable XML") from None


def _parse_line(line: Any, writer: str) -> IamLine:
    """Convert the XML element `line`. IAM escapes its entities twice, so each text is unescaped once more."""
    words = []
    for word in line.iterfind("word"):
        component_boxes = tuple(
            _parse_box(*(component.attrib[name] for name in ("x", "y", "width", "height")))
            for component in word.iterfind("cmp")
        )
        words.append(IamWord(word.attrib["id"], html.unescape(word.get("text", "")), component_boxes))
    return IamLine(
        id=line.attrib["id"],
        writer=writer,
        is_segmentation_ok=line.get("segmentation") == "ok",
        threshold=int(line.attrib["threshold"]),
        text=html.unescape(line.get("text", "")),
        words=words,
    )


def read_ascii_lines(files: FilesByName) -> dict[str, list[IamLine]]:
    """Return the lines of each form by its ID, from forms.txt, words.txt and lines.txt in `files`.

    A token that is absent from words.txt comes from lines.txt, and has no box.
    """
    if "forms.txt" not in files:
        return {}
    writers_by_form = {row[0]: row[1] for row in _read_rows(files, "forms.txt", field_count=3)}
    words_by_line: dict[str, list[IamWord]] = defaultdict(list)
    rows_by_line: dict[str, list[str]] = {}  # Both files have the segmentation result and the threshold after the ID.
    lines_by_form = defaultdict(list)
    try:
        # The header of words.txt lists a tenth field, which its rows lack.
        for row in _read_rows(files, "words.txt", field_count=9):
            line_id = row[0].rpartition("-")[0]
            boxes = (_parse_box(*row[3:7]),) if int(row[5]) > 0 else ()
            words_by_line[line_id].append(IamWord(row[0], row[8], boxes))
            rows_by_line[line_id] = row
        for row in _read_rows(files, "lines.txt", field_count=9):
            line_id = row[0]
            tokens = row[8].split("|")
            unboxed_words = [IamWord(f"{line_id}-{index:02d}", token, ()) for index, token in enumerate(tokens)]
            words_by_line[line_id] += unboxed_words[len(words_by_line[line_id]) :]
            rows_by_line[line_id] = row
        for line_id, row in sorted(rows_by_line.items()):
            form_id = line_id.rpartition("-")[0]
            line = IamLine(line_id, writers_by_form[form_id], row[1] == "ok", int(row[2]), None, words_by_line[line_id])
            lines_by_form[form_id].append(line)
    except (KeyError, ValueError) as error:
        raise InkmillError(f"IAM's ascii files are damaged at {error}; download ascii.tgz again") from None
    return lines_by_form


def _read_rows(files: FilesByName, name: str, field_count: int) -> Iterator[list[str]]:
    """Yield the rows of the file `name`. The last field extends to the end of its row, since some words have spaces."""
    if name not in files:
        return
    for line_number, line in enumerate(read_text(files[name]).splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        fields = line.strip().split(maxsplit=field_count - 1)
        if len(fields) < field_count:
            raise InkmillError(
                f"line {line_number} of IAM's {name} has under {field_count} fields; download ascii.tgz again"
            )
        yield fields
