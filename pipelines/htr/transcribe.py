"""`inkmill htr transcribe`: copies PAGE and ALTO files, with a recogniser's predictions in their empty lines."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from inkmill.generators.recognition.recogniser import Prediction, Recogniser
from inkmill.pipelines.corpora.entry import CorpusEntry, InvalidSampleError, extract_line_image, make_image_loader
from inkmill.pipelines.corpora.formats.pages import (
    SEGMENTATION_HINT,
    Scan,
    detect_layout_formats,
    find_scans,
    read_scan_entries,
)
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.sources import Element, format_relative_path, open_corpus_source, parse_xml
from inkmill.pipelines.htr.markup import fill_alto_line, fill_page_line, has_text, update_region_texts
from inkmill.shards import InkmillError, SkippedItem
from inkmill.shards.building.blank import is_blank
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.manifest import SkipSummary, format_skip_summaries
from inkmill.shards.shard import count_skips
from inkmill.shards.storage.output import open_output_directory


class _LayoutFile(NamedTuple):
    """A PAGE or ALTO file, with a scan for each of its pages and the options that they were found with."""

    xml_path: Path
    scans: list[Scan]
    options: ImportOptions


@dataclass
class _Statistics:
    filled_line_count: int = 0
    unchanged_line_count: int = 0  # These lines already had text.
    skipped_items: list[SkippedItem] = field(default_factory=list)


def transcribe_pages(
    recogniser: Recogniser,
    source: Path,
    output_directory: Path,
    image_directory: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Transcribe the lines of PAGE and ALTO files, and return the counts of files, lines and skipped items.

    Args:
        recogniser: The model that reads the lines.
        source: An XML file, or a directory or archive of them. It is not modified.
        output_directory: The directory that receives each XML file under its path relative to `source`.
        image_directory: The directory of the scans, if they are not in `source`.
        overwrite: Whether to replace the text that a line already has.
    """
    _check_output_outside_source(source, output_directory)
    statistics = _Statistics()
    with open_corpus_source(source) as root, open_output_directory(output_directory) as output:
        files = _find_layout_files(root, image_directory, statistics)
        _check_has_readable_page(source, files)
        output.check_replaceable(*(glob.escape(format_relative_path(file.xml_path, root)) for file in files))
        with track_progress(f"Transcribing {source}", len(files)) as advance:
            for file in files:
                xml_bytes = _transcribe_file(recogniser, file, overwrite, statistics)
                output.write(format_relative_path(file.xml_path, root), xml_bytes)
                advance(1)
    return {
        "files": len(files),
        "filled": statistics.filled_line_count,
        "kept": statistics.unchanged_line_count,
        "refusals": {reason: skips.model_dump() for reason, skips in count_skips(statistics.skipped_items).items()},
    }


def _check_output_outside_source(source: Path, output_directory: Path) -> None:
    source_directory = source.resolve().parent if source.suffix.lower() == ".xml" else source.resolve()
    resolved_output = output_directory.resolve()
    if resolved_output == source_directory or (source.is_dir() and resolved_output.is_relative_to(source_directory)):
        raise InkmillError(f"The output directory {output_directory} must be outside the directory of {source}.")


def _find_layout_files(root: Path, image_directory: Path | None, statistics: _Statistics) -> list[_LayoutFile]:
    """Return the PAGE and ALTO files under `root`, and add the skipped ones to `statistics`."""
    files = []
    for layout_format in detect_layout_formats(root):
        options = ImportOptions(format=layout_format, images=image_directory, keep_unclear=True)
        scans = []
        for item in find_scans(root, options):
            if isinstance(item, Scan):
                scans.append(item)
            elif not item.reason.startswith("XML file"):  # A file of another format is no error here.
                statistics.skipped_items.append(item)
        for xml_path, file_scans in groupby(scans, lambda scan: scan.xml_path):
            files.append(_LayoutFile(xml_path, list(file_scans), options))
    return files


def _check_has_readable_page(source: Path, files: Sequence[_LayoutFile]) -> None:
    scans = [scan for file in files for scan in file.scans if scan.page.lines]
    if not scans:
        raise InkmillError(f"{source} contains no PAGE or ALTO file with lines; {SEGMENTATION_HINT}")
    if all(scan.skip_reason for scan in scans):
        raise InkmillError(
            f"No page of {source} can be read ({scans[0].skip_reason}). Pass the directory of the scans as --images."
        )


def _transcribe_file(recogniser: Recogniser, file: _LayoutFile, overwrite: bool, statistics: _Statistics) -> bytes:
    """Return the XML of `file` with its lines filled, and add its counts to `statistics`."""
    document = parse_xml(file.xml_path)
    elements = []
    entries = []
    for element, entry in _iter_lines(document, file):
        if has_text(element) and not overwrite:
            statistics.unchanged_line_count += 1
        elif isinstance(entry, SkippedItem):
            statistics.skipped_items.append(entry)
        else:
            elements.append(element)
            entries.append(entry)

    fill_line = fill_page_line if file.options.format == "page" else fill_alto_line
    filled_elements = []
    for element, prediction in zip(elements, _predict_entries(recogniser, entries), strict=True):
        if isinstance(prediction, SkippedItem):
            statistics.skipped_items.append(prediction)
        else:
            fill_line(element, prediction)
            filled_elements.append(element)
    update_region_texts(filled_elements)
    statistics.filled_line_count += len(filled_elements)
    return etree.tostring(document.getroottree(), encoding="UTF-8", xml_declaration=True)


def _iter_lines(document: Element, file: _LayoutFile) -> Iterator[tuple[Element, CorpusEntry | SkippedItem]]:
    """Yield each `TextLine` element of `document` with its entry."""
    for page, scan in zip(document.iter("{*}Page"), file.scans, strict=True):
        # The entries of PAGE regions that have text but no lines come last, and have no `TextLine`.
        yield from zip(list(page.iter("{*}TextLine")), read_scan_entries(scan, file.options), strict=False)


def _predict_entries(recogniser: Recogniser, entries: Sequence[CorpusEntry]) -> list[Prediction | SkippedItem]:
    """Return the prediction for each of `entries`, or the reason that it has none."""
    load_image = make_image_loader(recogniser.metadata.colour)
    images = {}
    results: dict[int, Prediction | SkippedItem] = {}
    for index, entry in enumerate(entries):
        try:
            images[index] = extract_line_image(entry.image_source, load_image)
        except InvalidSampleError as error:
            results[index] = SkippedItem(str(error), entry.name)
    predictions = recogniser.predict_lines([recogniser.prepare_image(image) for image in images.values()])
    for (index, image), prediction in zip(images.items(), predictions, strict=True):
        # A network predicts text even for blank paper, and a long text for a few specks.
        if not prediction.text or is_blank(image, prediction.text) or is_blank(image):
            results[index] = SkippedItem("line in which nothing was read", entries[index].name)
        else:
            results[index] = prediction
    return [results[index] for index in range(len(entries))]


def format_transcription_summary(output_directory: Path, result: dict[str, Any]) -> str:
    """Return the `result` that `transcribe_pages` gave for `output_directory` as text for the terminal."""
    summary = f"{output_directory}: {result['filled']:,} lines filled in {result['files']:,} files"
    if result["kept"]:
        summary += f"; {result['kept']:,} lines kept their text, which only --overwrite replaces"
    skip_summaries = {reason: SkipSummary(**fields) for reason, fields in result["refusals"].items()}
    return "\n".join([summary, *format_skip_summaries(skip_summaries)])
