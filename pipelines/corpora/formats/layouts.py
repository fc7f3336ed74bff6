"""Parsers for the pages and lines in PAGE XML, ALTO, and CVAT for images 1.1.

Transkribus, eScriptorium and CVAT export these formats. Namespaces are ignored, so one parser reads every version of
a schema.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import regex

from inkmill.pipelines.corpora.formats.geometry.points import Points, make_rectangle, parse_points
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.pipelines.corpora.provenance import parse_confidence
from inkmill.pipelines.corpora.sources import Element
from inkmill.shards.text import has_rtl, join_words

# Transkribus uses these tags for text that is uncertain in the image, or absent from it.
_UNCLEAR_TAG = regex.compile(r"\b(gap|unclear|supplied|blackening)\b(?=\s*\{|$)", regex.IGNORECASE)

# The rotation in degrees that each vertical reading direction implies.
_PAGE_DIRECTION_ANGLES = {"top-to-bottom": -90, "bottom-to-top": 90}
_ALTO_DIRECTION_ANGLES = {"ttb": -90, "btt": 90}

_RIGHT_TO_LEFT_MARK = "\u200f"
_SOFT_HYPHEN = "\u00ad"


class LayoutLine(NamedTuple):
    """A text line in a layout file.

    Attributes:
        writer: The value of the attribute that `--writer-field` names, or "".
        text: The transcription.
        polygon: The line's boundary.
        baseline: The baseline, in the order of the file.
        angle: The counterclockwise rotation of the text in degrees, if the file declares one.
        is_unclear: Whether the line is marked as having a gap or unclear text.
        skip_reason: The reason why the line cannot be imported, or "".
        confidence: The model's confidence, if `text` is an unedited prediction of `htr transcribe`.
    """

    writer: str
    text: str
    polygon: Points
    baseline: Points = ()
    angle: float | None = None
    is_unclear: bool = False
    skip_reason: str = ""
    confidence: float | None = None


class LayoutPage(NamedTuple):
    """A page in a layout file.

    Attributes:
        image_name: The name of its scan, as the file gives it.
        size: Its width and height in the file's units. It is empty if the file does not give them.
        lines: Its text lines.
        frame_number: Its number among the pages of a multi-page scan.
        subset: The name of its CVAT subset, or "".
        skip_reason: The reason why its lines cannot be imported, or "".
    """

    image_name: str
    size: Points
    lines: list[LayoutLine]
    frame_number: int | None = None
    subset: str = ""
    skip_reason: str = ""


def parse_page_xml(root: Element, options: ImportOptions) -> Iterator[LayoutPage]:
    """Yield the pages of the PAGE document `root`, with the writers from `options.writer_field`."""
    for page in root.iter("{*}Page"):
        lines = [_parse_page_line(line, options) for line in page.iter("{*}TextLine")]
        for region in page.iter("{*}TextRegion", "{*}TableCell"):
            if region.find(".//{*}TextLine") is not None:
                continue
            text = get_page_text(region)
            if text.strip():
                lines.append(LayoutLine("", text, (), skip_reason="region that has text but no lines"))
        yield LayoutPage(page.get("imageFilename", ""), _parse_coordinates(page, "imageWidth", "imageHeight"), lines)


def _parse_page_line(line: Element, options: ImportOptions) -> LayoutLine:
    direction = _get_inherited_attribute(line, "readingDirection")
    angle = sum(_parse_angle(_get_inherited_attribute(line, name)) for name in ("orientation", "readingOrientation"))
    angle += _PAGE_DIRECTION_ANGLES.get(direction, 0)
    elements = line.iter("{*}TextLine", "{*}Word", "{*}Glyph")
    text = get_page_text(line)
    return LayoutLine(
        writer=_find_writer(line, options),
        text=_mark_direction(text, is_rtl=direction == "right-to-left"),
        polygon=_parse_page_points(line, "Coords"),
        baseline=_parse_page_points(line, "Baseline"),
        angle=angle or None,  # Some tools write an orientation of 0 on every region, so 0 has no information.
        is_unclear=any(_UNCLEAR_TAG.search(element.get("custom", "")) for element in elements),
        confidence=_find_confidence(line.iterfind("{*}TextEquiv"), "conf", text),
    )


def _parse_page_points(line: Element, tag: str) -> Points:
    """Return the `points` of the child `tag` of `line` or, as in old schema versions, its `Point` elements."""
    child = line.find(f"{{*}}{tag}")
    if child is not None and child.get("points"):
        return parse_points(child.get("points"))
    points = line.iterfind(f"{{*}}{tag}/{{*}}Point")
    return parse_points(" ".join(f"{point.get('x')} {point.get('y')}" for point in points))


def get_page_text(element: Element) -> str:
    """Return the text of the `TextEquiv` of `element` with the lowest index, or else that of its words or glyphs."""

    def get_index(text_equiv: Element) -> float:
        index = text_equiv.get("index", "").strip()
        return int(index) if index.isdecimal() else math.inf

    text_equiv = min(element.iterfind("{*}TextEquiv"), key=get_index, default=None)
    if text_equiv is not None:
        for node in (*text_equiv.iterfind("{*}Unicode"), *text_equiv.iterfind("{*}PlainText")):
            text = "".join(map(str, node.itertext()))
            if text.strip():
                return text
    words = [get_page_text(word) for word in element.iterfind("{*}Word")]
    glyphs = [get_page_text(glyph) for glyph in element.iterfind("{*}Glyph")]
    return join_words(words) or "".join(glyphs)


def parse_alto(root: Element, options: ImportOptions) -> Iterator[LayoutPage]:
    """Yield the pages of the ALTO document `root`, with the writers from `options.writer_field`."""
    image_name = (root.findtext(".//{*}sourceImageInformation/{*}fileName") or "").strip()
    unit = (root.findtext(".//{*}MeasurementUnit") or "").strip() or "pixel"
    has_space_elements = root.find(".//{*}SP") is not None
    unclear_tag_ids = {
        tag.get("ID", "") for tag in root.iterfind("{*}Tags/*") if _UNCLEAR_TAG.fullmatch(tag.get("LABEL", ""))
    }
    for page in root.iter("{*}Page"):
        size = _parse_coordinates(page, "WIDTH", "HEIGHT")
        page_number = _parse_number(page.get("PHYSICAL_IMG_NR", ""))
        frame_number = None if page_number is None else int(page_number)
        skip_reason = ""
        if unit != "pixel" and min(size, default=0) <= 0:
            skip_reason = f"page measured in {unit}, with no size to scale it by"
        lines = [
            _parse_alto_line(line, options, has_space_elements, unclear_tag_ids) for line in page.iter("{*}TextLine")
        ]
        yield LayoutPage(image_name, size, lines, frame_number, skip_reason=skip_reason)


def _parse_alto_line(
    line: Element, options: ImportOptions, has_space_elements: bool, unclear_tag_ids: set[str]
) -> LayoutLine:
    text = _get_alto_text(line, has_space_elements)
    polygon_element = line.find("{*}Shape/{*}Polygon")
    polygon = () if polygon_element is None else parse_points(polygon_element.get("POINTS"))
    if not polygon and (box := find_alto_box(line)):
        polygon = make_rectangle(box[0], box[1], box[0] + box[2], box[1] + box[3])
    direction = _get_inherited_attribute(line, "BASEDIRECTION")
    angle = _parse_angle(_get_inherited_attribute(line, "ROTATION")) + _ALTO_DIRECTION_ANGLES.get(direction, 0)
    strings = list(line.iterchildren("{*}String"))
    return LayoutLine(
        writer=_find_writer(line, options),
        text=_mark_direction(text, is_rtl=direction == "rtl"),
        polygon=polygon,
        baseline=parse_points(line.get("BASELINE")),
        angle=angle or None,
        is_unclear=any(
            unclear_tag_ids.intersection(element.get("TAGREFS", "").split()) for element in (line, *strings)
        ),
        confidence=_find_confidence(strings, "WC", text),
    )


def _get_alto_text(line: Element, has_space_elements: bool) -> str:
    """Return the text of `line`. If its file has `SP` elements, only they are spaces; else each `String` is a word."""
    if has_space_elements:
        text = "".join(child.get("CONTENT", " ") for child in line.iterchildren("{*}String", "{*}SP"))
    else:
        text = join_words([child.get("CONTENT", " ") for child in line.iterchildren("{*}String")])
    for element in line.iterchildren("{*}HYP"):
        hyphen = element.get("CONTENT") or "-"
        if hyphen == _SOFT_HYPHEN or hyphen.isdecimal():  # Some tools write the hyphen's code point as a number.
            hyphen = "-"
        text = text.rstrip(f" {_SOFT_HYPHEN}").removesuffix(hyphen) + hyphen
    return text


def find_alto_box(line: Element) -> Points:
    """Return the left, top, width and height of `line`, or else of its `String`s together. It is empty with neither."""
    elements = [line, *line.iterchildren("{*}String")]
    boxes = [_parse_coordinates(element, "HPOS", "VPOS", "WIDTH", "HEIGHT") for element in elements]
    boxes = [box for box in boxes if box]
    if not boxes:
        return ()
    if line.get("WIDTH"):
        return boxes[0]
    lefts, tops, widths, heights = np.transpose(boxes)
    left = float(lefts.min())
    top = float(tops.min())
    return left, top, float((lefts + widths).max()) - left, float((tops + heights).max()) - top


def parse_cvat(root: Element, options: ImportOptions) -> Iterator[LayoutPage]:
    """Yield a page for each image of the CVAT document `root`, with the labels from `options.text_field`."""
    for image in root.iter("image"):
        lines = []
        for shape in image.iterchildren("*"):
            line = _parse_cvat_shape(shape, options)
            if line.text or shape.tag != "tag":  # A tag with no text may only name the writer.
                lines.append(line)
        size = _parse_coordinates(image, "width", "height")
        yield LayoutPage(image.get("name", ""), size, lines, subset=image.get("subset", ""))
    track_lines = [_parse_cvat_shape(shape, options) for shape in root.iterfind("track/*[attribute]")]
    if track_lines:
        yield LayoutPage("video", (), track_lines, skip_reason="shape in a video's track; export CVAT for images")


def _parse_cvat_shape(shape: Element, options: ImportOptions) -> LayoutLine:
    text = next(_iter_cvat_values(shape.iterfind("attribute"), options.text_field), "")
    line = LayoutLine(_find_writer(shape, options), text, (), is_unclear=shape.get("occluded") == "1")
    if len(text.strip().splitlines()) > 1:
        return line._replace(skip_reason="label of several lines")
    if shape.tag == "polygon":
        return line._replace(polygon=parse_points(shape.get("points")))
    if box := _parse_coordinates(shape, "xtl", "ytl", "xbr", "ybr"):
        polygon = np.reshape(make_rectangle(*box), (4, 2))
    elif ellipse := _parse_coordinates(shape, "cx", "cy", "rx", "ry"):
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        polygon = np.column_stack([np.cos(angles), np.sin(angles)]) * ellipse[2:] + ellipse[:2]
    else:  # A mask may cover either the strokes or the whole line, and the other shapes enclose no area.
        return line._replace(skip_reason=f"{shape.tag}, where a box, polygon or ellipse is needed")
    degrees = _parse_angle(shape.get("rotation", ""))  # CVAT rotates a shape clockwise about its centre.
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    centre = polygon.mean(axis=0)
    polygon = (polygon - centre) @ [[cosine, sine], [-sine, cosine]] + centre
    return line._replace(polygon=tuple(polygon.ravel().tolist()), angle=-degrees or None)


def _iter_cvat_values(attributes: Iterable[Element], name: str) -> Iterator[str]:
    """Yield the text of each of CVAT's `attributes` that is called `name`, ignoring case."""
    for attribute in attributes:
        if attribute.get("name", "").lower() == name.lower():
            yield attribute.text or ""


def _find_confidence(elements: Iterable[Element], attribute: str, text: str) -> float | None:
    """Return the first confidence that `htr transcribe` wrote for `text` in the `attribute` of one of `elements`."""
    confidences = (parse_confidence(element.get(attribute), text) for element in elements)
    return next((confidence for confidence in confidences if confidence is not None), None)


def _mark_direction(text: str, is_rtl: bool) -> str:
    """Give `text` a right-to-left base direction if its region `is_rtl`, even if it starts with a Latin word."""
    if is_rtl and has_rtl(text):
        return _RIGHT_TO_LEFT_MARK + text  # `canonicalise_label` drops the mark where it has no effect.
    return text


def _find_writer(element: Element, options: ImportOptions) -> str:
    """Return the XML or CVAT attribute `options.writer_field` of `element` or of its nearest ancestor that has it."""
    if not options.writer_field:
        return ""
    for ancestor in (element, *element.iterancestors()):
        cvat_attributes = [*ancestor.iterfind("attribute"), *ancestor.iterfind("tag/attribute")]
        for value in (ancestor.get(options.writer_field), *_iter_cvat_values(cvat_attributes, options.writer_field)):
            if value:
                return value
    return ""


def _get_inherited_attribute(element: Element, name: str) -> str:
    """Return the attribute `name` of `element` or of its nearest ancestor that has it, or ""."""
    return next(filter(None, (ancestor.get(name) for ancestor in (element, *element.iterancestors()))), "")


def _parse_number(text: str) -> float | None:
    """Return the finite number in `text`, or None if it has none."""
    coordinates = parse_points(f"{text} 0")  # `parse_points` accepts only pairs.
    return coordinates[0] if coordinates else None


def _parse_angle(text: str) -> float:
    return _parse_number(text) or 0


def _parse_coordinates(element: Element, *names: str) -> Points:
    """Return the values of the attributes `names` of `element`. It is empty if one is absent or is not a number."""
    return parse_points(" ".join(element.get(name, "?") for name in names))
