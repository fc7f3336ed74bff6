"""Extracting the scribe's text from a TEI file, without editorial additions."""

from collections.abc import Iterator
from pathlib import Path

import regex
from lxml import etree

from inkmill.shards import InkmillError
from inkmill.shards.text import read_text

_MAX_TEI_BYTES = 500_000_000
_EDITORIAL_TAGS = frozenset(
    "back biblFull biblStruct certainty desc facsimile figDesc front index interp interpGrp listApp listBibl listEvent"
    " listOrg listPerson listPlace listWit msDesc note noteGrp rdg rdgGrp span spanGrp standOff teiHeader wit"
    " witDetail".split()
)
_EDITORIAL_TYPE_PATTERN = regex.compile(
    r"apparatus|bibliograph|commentary|editorial|footnote|introduction|notes$|summary|translation|transliteration",
    regex.IGNORECASE,
)
_SCRIBAL_TAGS = frozenset({"orig", "sic", "abbr", "am"})
_SCRIBAL_ATTRIBUTES = {"corr": "sic", "expan": "abbr", "reg": "orig"}  # TEI P4 stores the scribe's form in these.
_LACUNA_REASON_PATTERN = regex.compile(r"lost|damage|illegible|faded")
_CONTAINER_TAGS = frozenset({"app", "choice", "subst"})  # Whitespace between their children is only indentation.
_LINE_BREAK_TAGS = frozenset(
    "ab cb cell closer dateline div fw gap head item l lb lg line opener p pb row salute signed sp speaker".split()
)
# This matches a line break within a word, together with the newlines and indentation of the XML around it.
_WORD_BREAK_PATTERN = regex.compile(r"(?: *\0 *)*\x01(?: *\0 *)*")


def read_tei(path: Path) -> str:
    """Return the scribe's text in the TEI file `path`, with a newline at each line, paragraph or page break."""
    if path.stat().st_size > _MAX_TEI_BYTES:
        raise InkmillError(
            f"{path} is over the {_MAX_TEI_BYTES // 10**6} MB limit for TEI; split it, and pass --text for each part"
        )
    parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", remove_comments=True, remove_pis=True)  # type: ignore[arg-type]
    try:
        root = etree.fromstring(read_text(path).lstrip().encode(), parser)
    except etree.XMLSyntaxError as error:
        raise InkmillError(
            f"{path} is HTML or malformed XML ({error.msg}); save only its text, as a .txt file"
        ) from None
    tag = _get_tag(root)
    if tag not in ("TEI", "TEI.2", "teiCorpus"):
        raise InkmillError(f"{path} is XML of <{tag}>, and not TEI; save only its text, as a .txt file")
    return _WORD_BREAK_PATTERN.sub("", "".join(_extract_text(root))).replace("\0", " ")


def _extract_text(element: etree._Element) -> Iterator[str]:
    r"""Yield the text of `element`. A newline of the XML becomes \0, and a line break within a word becomes \x01."""
    tag = _get_tag(element)
    if _is_editorial(element):
        yield "\n" if tag in _LINE_BREAK_TAGS else ""
        return
    replacement = _get_replacement(element)
    if replacement is not None:
        yield replacement
        # The line, column and page breaks within a replaced element still belong to the manuscript.
        yield from map(_get_separator, element.iterdescendants("{*}lb", "{*}cb", "{*}pb"))
        return
    separator = _get_separator(element)
    yield separator
    is_container = tag in _CONTAINER_TAGS
    yield _mark_line_ends(element.text, is_container)
    for child in _select_children(element):
        yield from _extract_text(child)
        yield _mark_line_ends(child.tail, is_container)
    yield separator


def _select_children(element: etree._Element) -> list[etree._Element]:
    """Return the children of `element` to read: one alternative of a `choice`, and only the edition in EpiDoc."""
    children = list(element)
    if _get_tag(element) == "choice":
        return ([child for child in children if _get_tag(child) in _SCRIBAL_TAGS] or children)[:1]
    return [child for child in children if _is_edition(child)] or children


def _is_editorial(element: etree._Element) -> bool:
    tag, parent = _get_tag(element), element.getparent()
    if tag in _EDITORIAL_TAGS or _EDITORIAL_TYPE_PATTERN.match(element.get("type", "")):
        return True
    if tag == "bibl" and parent is not None:  # Within a paragraph, it is the scribe's own citation.
        return _get_tag(parent) in ("body", "cit", "div")
    return tag == "head" and parent is not None and _is_edition(parent)


def _get_replacement(element: etree._Element) -> str | None:
    """Return the text that replaces the content of `element`, or None if that content is the scribe's.

    A space stands for writing that is lost or unrecorded, so that the letters around it do not form a word.
    """
    tag = _get_tag(element)
    if tag == "supplied":
        return " " if _LACUNA_REASON_PATTERN.search(element.get("reason", "")) else ""
    if tag == "ex" or (tag == "del" and next(element.iterancestors("{*}restore"), None) is None):
        return ""
    if tag == "expan" and next(element.iterdescendants("{*}abbr", "{*}ex"), None) is not None:
        return None
    return element.get(_SCRIBAL_ATTRIBUTES[tag], " ") if tag in _SCRIBAL_ATTRIBUTES else None


def _get_separator(element: etree._Element) -> str:
    if element.get("break") == "no":
        return "\x01"
    tag = _get_tag(element)
    if tag in _LINE_BREAK_TAGS:
        return "\n"
    return " " if tag == "space" else ""


def _mark_line_ends(text: str | None, strip_whitespace: bool) -> str:
    text = text or ""
    return (text.strip() if strip_whitespace else text).replace("\n", "\0").replace("\t", " ")


def _is_edition(element: etree._Element) -> bool:
    return element.get("type") == "edition" and _get_tag(element) == "div"


def _get_tag(element: etree._Element) -> str:
    return etree.QName(element).localname
