"""Writes a prediction into a PAGE or ALTO line, and keeps the line's words, tags and regions consistent with it."""

import re
from collections.abc import Iterable

from lxml import etree

from inkmill.generators.recognition.recogniser import Prediction
from inkmill.pipelines.corpora.formats.layouts import find_alto_box, get_page_text
from inkmill.pipelines.corpora.provenance import format_confidence
from inkmill.pipelines.corpora.sources import Element

# The PAGE schema puts these children of a line after its `TextEquiv`.
_TAGS_AFTER_TEXT = ("{*}TextStyle", "{*}UserDefined", "{*}Labels")
_REGION_TAGS = "{*}TextRegion", "{*}TableCell"
# Transkribus marks character ranges with these tags in the attribute `custom`.
_OFFSET_TAG = re.compile(r"[^\s{}]+\s*\{[^{}]*\boffset\s*:[^{}]*\}\s*")
_READING_ORDER_INDEX = re.compile(r"(?:^|readingOrder\s*\{\s*index:\s*)(\d+)")
_BOX_ATTRIBUTES = "HPOS", "VPOS", "WIDTH", "HEIGHT"


def has_text(line: Element) -> bool:
    """Return whether `line` or one of its words has any text, including alternative transcriptions."""
    text_elements = line.iter("{*}Unicode", "{*}PlainText", "{*}ALTERNATIVE")
    texts = ["".join(map(str, element.itertext())) for element in text_elements]
    texts += [string.get("CONTENT", "") for string in line.iter("{*}String")]
    return any(text.strip() for text in texts)


def fill_page_line(line: Element, prediction: Prediction) -> None:
    """Replace the text of the PAGE `line` with `prediction`.

    Its `Word` elements are removed, since eScriptorium would take the line's text from them.
    """
    _remove_children(line, "{*}Word", "{*}TextEquiv")
    _remove_offset_tags(line)
    text_equiv = _add_child(line, "TextEquiv", {"conf": format_confidence(prediction.confidence, prediction.text)})
    _add_child(text_equiv, "Unicode", {}).text = prediction.text
    next_sibling = next(line.iterchildren(*_TAGS_AFTER_TEXT), None)
    if next_sibling is not None:
        next_sibling.addprevious(text_equiv)


def update_region_texts(lines: Iterable[Element]) -> None:
    """Set the text of each PAGE region that holds one of `lines` to that of its lines, if it has a `TextEquiv`."""
    for region in dict.fromkeys(region for line in lines for region in line.iterancestors(*_REGION_TAGS)):
        _remove_offset_tags(region)
        previous = region.find("{*}TextEquiv")
        if previous is not None:
            child_index = region.index(previous)
            _remove_children(region, "{*}TextEquiv")
            text_equiv = _add_child(region, "TextEquiv", {})
            _add_child(text_equiv, "Unicode", {}).text = "\n".join(map(get_page_text, _list_lines(region)))
            text_equiv.tail = previous.tail
            region.insert(child_index, text_equiv)


def _list_lines(region: Element) -> list[Element]:
    """Return the lines of `region` in reading order: by their indices if all have one, and else as in the file."""
    lines = list(region.iter("{*}TextLine"))
    indices = {}
    for line in region.iterchildren("{*}TextLine"):
        if match := _READING_ORDER_INDEX.search(line.get("index") or line.get("custom", "")):
            indices[line] = int(match[1])
    return sorted(lines, key=indices.__getitem__) if len(indices) == len(lines) else lines


def fill_alto_line(line: Element, prediction: Prediction) -> None:
    """Replace the words of the ALTO `line` with one `String` of `prediction` that spans it, as eScriptorium does."""
    strings = list(line.iterchildren("{*}String"))
    attributes = {name: value for name in _BOX_ATTRIBUTES if (value := line.get(name))}
    if len(strings) == 1:
        for name in ("ID", *_BOX_ATTRIBUTES):
            if value := strings[0].get(name):
                attributes.setdefault(name, value)
    elif len(attributes) < len(_BOX_ATTRIBUTES) and (box := find_alto_box(line)):
        attributes = {name: f"{value:g}" for name, value in zip(_BOX_ATTRIBUTES, box, strict=True)}
    _remove_children(line, "{*}String", "{*}SP", "{*}HYP")
    attributes |= {"CONTENT": prediction.text, "WC": format_confidence(prediction.confidence, prediction.text)}
    _add_child(line, "String", attributes)


def _remove_offset_tags(element: Element) -> None:
    """Remove the offset tags of `element`, since their ranges refer to the replaced text."""
    custom = element.get("custom", "")
    if _OFFSET_TAG.search(custom):
        element.set("custom", _OFFSET_TAG.sub("", custom).strip())


def _add_child(parent: Element, name: str, attributes: dict[str, str]) -> Element:
    return etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name), attributes)


def _remove_children(parent: Element, *tags: str) -> None:
    for child in list(parent.iterchildren(*tags)):
        parent.remove(child)
