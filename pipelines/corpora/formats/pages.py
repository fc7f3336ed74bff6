"""The reader of page scans with PAGE, ALTO or CVAT files. Each XML page is matched to its own image, or to none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from inkmill.pipelines.corpora.entry import CorpusEntry, InvalidSampleError
from inkmill.pipelines.corpora.formats.geometry.baselines import orient_baselines
from inkmill.pipelines.corpora.formats.geometry.outlines import estimate_line_spacings
from inkmill.pipelines.corpora.formats.geometry.region import Region, complete_polygon
from inkmill.pipelines.corpora.formats.geometry.registration import LineGeometry, PageRegistration
from inkmill.pipelines.corpora.formats.layouts import LayoutPage, parse_alto, parse_cvat, parse_page_xml
from inkmill.pipelines.corpora.formats.lookup import ImageIndex, ImageMatch
from inkmill.pipelines.corpora.options import CorpusFormat, ImportOptions
from inkmill.pipelines.corpora.sources import (
    WORKSPACE_FILE,
    find_image_directory,
    format_relative_path,
    list_files_with_suffix,
    parse_xml,
    read_root_tag,
)
from inkmill.pipelines.corpora.splits import SPLIT_NAMES
from inkmill.shards import InkmillError, SkippedItem
from inkmill.shards.images import list_page_frames
from inkmill.shards.text import canonicalise_label
from inkmill.shards.tracking.provenance import Provenance

SEGMENTATION_HINT = "inkmill does not find the lines on a scan, so segment it with kraken or eScriptorium first"
_FORMATS_BY_ROOT_TAG = {"PcGts": "page", "alto": "alto", "annotations": "cvat"}
_PARSERS = {"page": parse_page_xml, "alto": parse_alto, "cvat": parse_cvat}


@dataclass
class Scan:
    """A page of an XML file, and the image that is matched to it.

    Attributes:
        xml_path: The XML file.
        path: The relative path that identifies the page in the dataset.
        page: The parsed page.
        match: The page's image, or None if none was found.
        frame: The page's frame in that image, if it is a multi-page TIFF.
        skip_reason: The reason why the page's lines cannot be imported, or "".
    """

    xml_path: Path
    path: Path
    page: LayoutPage
    match: ImageMatch | None = None
    frame: int | None = None
    skip_reason: str = ""


def read_pages(source: Path, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield an entry or a skipped item for each line in the XML files in `source` that have `options.format`."""
    entries = []
    for scan in find_scans(source, options):
        if isinstance(scan, SkippedItem):
            yield scan
            continue
        for item in read_scan_entries(scan, options):
            if isinstance(item, CorpusEntry):
                entries.append(item)
            else:
                yield item
    yield from _resolve_repeated_lines(entries)


def _resolve_repeated_lines(entries: Sequence[CorpusEntry]) -> Iterator[CorpusEntry | SkippedItem]:
    """Keep a line from one XML file only, if several describe it, as the steps of an OCR-D workflow do.

    A person's label has priority over a model's, and a model's over none. Labels of one priority must agree.
    """

    def get_line_id(entry: CorpusEntry) -> object:
        region = entry.image_source
        assert isinstance(region, Region)
        return region.file, region.frame, region.polygon or region.baseline

    def get_priority(entry: CorpusEntry) -> tuple[bool, bool]:
        return bool(entry.text.strip()), entry.provenance.confidence is None

    entries_by_line = defaultdict(list)
    for entry in entries:
        entries_by_line[get_line_id(entry)].append(entry)
    best_entries = {line_id: max(group, key=get_priority) for line_id, group in entries_by_line.items()}
    conflicting_line_ids = {
        line_id
        for line_id, best_entry in best_entries.items()
        for entry in entries_by_line[line_id]
        if entry.page != best_entry.page
        and get_priority(entry) == get_priority(best_entry)
        and canonicalise_label(entry.text) != canonicalise_label(best_entry.text)
    }
    for entry in entries:
        line_id = get_line_id(entry)
        if line_id in conflicting_line_ids:
            yield SkippedItem("line that several XML files label differently; import one directory of them", entry.name)
        elif entry.page != best_entries[line_id].page:
            yield SkippedItem("line that another XML file also has", entry.name)
        else:
            yield entry


def detect_layout_formats(source: Path) -> list[CorpusFormat]:
    """Return those of the formats "page" and "alto" of which `source` has a file."""
    xml_paths = list_files_with_suffix(source, ".xml")
    detected_formats = {_FORMATS_BY_ROOT_TAG.get(read_root_tag(path) or "") for path in xml_paths}
    layout_formats: list[CorpusFormat] = ["page", "alto"]
    return [layout_format for layout_format in layout_formats if layout_format in detected_formats]


def find_scans(source: Path, options: ImportOptions) -> Iterator[Scan | SkippedItem]:
    """Yield the skipped files in `source`, and then a `Scan` for each page of its XML files in `options.format`."""
    layout_format = str(options.format)
    xml_paths = []
    for xml_path in list_files_with_suffix(source, ".xml"):
        root_tag = read_root_tag(xml_path)
        file_format = _FORMATS_BY_ROOT_TAG.get(root_tag or "")
        if root_tag is None or file_format == layout_format:
            xml_paths.append(xml_path)
        else:
            reason = f"XML file for `inkmill import {file_format}`" if file_format else "XML file of another kind"
            yield SkippedItem(reason, format_relative_path(xml_path, source))

    directory = source if source.is_dir() else source.parent
    absolute_paths = {path: directory.resolve() / path.relative_to(directory) for path in xml_paths}
    image_directory = (options.images or find_image_directory(source)).resolve()
    image_index = ImageIndex(image_directory, [] if options.images else list(absolute_paths.values()))
    is_cvat = layout_format == "cvat"  # CVAT has one file for all the pages, and names them by their relative paths.
    scans = []
    scans_by_image = defaultdict(list)
    for xml_path in xml_paths:
        relative_path = Path(format_relative_path(xml_path, source))
        try:
            pages = list(_PARSERS[layout_format](parse_xml(xml_path), options))
        except InvalidSampleError as error:
            yield SkippedItem(str(error), relative_path.as_posix())
            continue
        for page_number, page in enumerate(pages, 1):
            if is_cvat:
                page_path = relative_path.parent / PureWindowsPath(page.image_name).as_posix().lstrip("/")
            elif page_number > 1:
                page_path = relative_path.with_stem(f"{relative_path.stem}-page-{page_number}")
            else:
                page_path = relative_path
            scan = Scan(xml_path, page_path, page, skip_reason=page.skip_reason)
            scans.append(scan)
            if not page.lines:
                yield SkippedItem("page with no lines", page_path.as_posix())
            try:
                scan.match = _find_page_image(image_index, page, absolute_paths[xml_path], is_relative_path=is_cvat)
                scans_by_image[scan.match.path].append(scan)
            except InvalidSampleError as error:
                scan.skip_reason = scan.skip_reason or str(error)
            except InkmillError:  # Several images match.
                if page.lines:
                    raise

    for image_path, image_scans in scans_by_image.items():
        frames = list_page_frames(image_path)
        scans_with_lines = [scan for scan in image_scans if scan.page.lines]
        if len(frames) > 1:
            _assign_frames(image_scans, frames)
        elif scans_with_lines:
            _resolve_image_conflict(scans_with_lines)
    yield from scans


def _find_page_image(image_index: ImageIndex, page: LayoutPage, xml_path: Path, is_relative_path: bool) -> ImageMatch:
    """Return the image of `page`. A CVAT project stores each subset's images in a directory with the subset's name."""
    if page.subset:
        with suppress(InvalidSampleError):
            return image_index.find_image(f"{page.subset}/{page.image_name}", xml_path, is_relative_path)
    return image_index.find_image(page.image_name, xml_path, is_relative_path)


def _assign_frames(scans: Sequence[Scan], frames: Sequence[int]) -> None:
    """Give each of `scans` one of the `frames` of their TIFF, by its page number. Some tools count from 0, not 1."""
    frame_numbers = [scan.page.frame_number for scan in scans]
    first_frame_number = 0 if 0 in frame_numbers else 1
    for scan, frame_number in zip(scans, frame_numbers, strict=True):
        is_unique = frame_numbers.count(frame_number) == 1
        if frame_number is not None and is_unique and 0 <= frame_number - first_frame_number < len(frames):
            scan.frame = frames[frame_number - first_frame_number]
        else:
            scan.skip_reason = "image of several pages, and no number that says which"


def _resolve_image_conflict(scans: Sequence[Scan]) -> None:
    """Of the different pages in `scans`, which matched one image, skip all but the best match, or all if they tie."""
    best_scan, *other_scans = sorted(scans, key=lambda scan: scan.match or (), reverse=True)
    best_polygons = {line.polygon for line in best_scan.page.lines}
    for scan in other_scans:
        has_same_image_name = scan.page.image_name == best_scan.page.image_name
        if scan.xml_path == best_scan.xml_path and has_same_image_name and not scan.page.subset:
            scan.skip_reason = "further page in one XML file"  # The file names only the image of its first page.
        elif _refers_to_workspace_image(scan) and _refers_to_workspace_image(best_scan):
            continue
        elif scan.match != best_scan.match:
            scan.skip_reason = "missing image"
        else:
            is_in_same_directory = scan.xml_path.parent == best_scan.xml_path.parent
            has_common_line = any(line.polygon in best_polygons for line in scan.page.lines)
            has_same_subset = scan.page.subset == best_scan.page.subset
            if not (has_same_image_name and has_same_subset and (is_in_same_directory or has_common_line)):
                scan.skip_reason = best_scan.skip_reason = "image that several pages claim"


def _refers_to_workspace_image(scan: Scan) -> bool:
    """Return whether `scan` is a step of an OCR-D workspace, and names its image by the exact path in it."""
    workspace = scan.xml_path.resolve().parent.parent
    if not (scan.match and (workspace / WORKSPACE_FILE).exists()):
        return False
    return (workspace / scan.page.image_name).resolve() == scan.match.path.resolve()


def read_scan_entries(scan: Scan, options: ImportOptions) -> Iterator[CorpusEntry | SkippedItem]:
    """Yield exactly one item for each line of `scan`, in order. `options` decides which lines are skipped."""
    page = scan.page
    split = SPLIT_NAMES.get(page.subset.lower())
    baselines = orient_baselines(page.lines)
    lines = list(zip(page.lines, baselines, estimate_line_spacings(baselines), strict=True))
    geometries = []
    for line, baseline, line_spacing in lines:
        polygon = complete_polygon(line.polygon, baseline, line_spacing)
        if len(polygon) > 2:
            geometries.append(LineGeometry(polygon, np.reshape(baseline, (-1, 2)), line.text))
    registration = PageRegistration(geometries)

    for line_number, (line, baseline, line_spacing) in enumerate(lines, 1):
        skip_reason = scan.skip_reason or line.skip_reason
        if not skip_reason and line.is_unclear and not options.keep_unclear:
            skip_reason = "line marked as having a gap or unclear text"
        if skip_reason or not scan.match:
            yield SkippedItem(skip_reason, f"{scan.path.as_posix()}, line {line_number}")
            continue
        region = Region(
            file=scan.match.path,
            size=page.size,
            polygon=line.polygon,
            baseline=baseline,
            angle=line.angle or 0,
            frame=scan.frame,
            straighten=options.straighten,
            line_spacing=line_spacing,
            registration=registration,
        )
        yield CorpusEntry(
            name=f"{scan.path.stem}-{line_number:03d}",
            text=line.text,
            image_source=region,
            page=scan.path.as_posix(),
            writer=line.writer if options.writer_field else scan.path.with_suffix("").as_posix(),
            split=split,
            provenance=Provenance(confidence=line.confidence),
        )
