"""Converting the text in a source to the label that the dataset stores."""

import copy
import json
import re
from collections.abc import Callable

from inkmill.pipelines.corpora.entry import CorpusEntry, InvalidSampleError
from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards.text import canonicalise_label

# The usual names of a column or JSON key of labels, in order of priority.
TEXT_FIELDS = "text", "txt", "transcription", "transcript", "sentence", "ground_truth", "label"
_FINAL_SOFT_HYPHEN = re.compile(r"-?\u00ad\s*$")  # A soft hyphen at the end of a line is visible in the image.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')


def clean_label(entry: CorpusEntry, normalizer: Callable[[str], str], options: ImportOptions) -> CorpusEntry:
    """Return `entry` with its label canonicalised, and then rewritten by `normalizer`.

    Raises:
        InvalidSampleError: The label is empty or malformed, or its confidence is below `options.min_confidence`.
    """
    text = _unwrap_json(entry.text.strip("\0"))
    # A line break in a table's cell is part of the label. In an XML file it may be only indentation.
    if options.format in ("table", "hub") and len(text.strip().splitlines()) > 1:
        raise InvalidSampleError("label of several lines")
    text = normalizer(canonicalise_label(_FINAL_SOFT_HYPHEN.sub("-", text)))
    if not text:
        raise InvalidSampleError("line with no text")
    if _CONTROL_CHARACTER.search(text):
        raise InvalidSampleError("label with a control character")
    confidence = entry.provenance.confidence
    if confidence is not None and confidence < options.min_confidence:
        raise InvalidSampleError(f"model-labelled line below --min-confidence {options.min_confidence:g}")
    return copy.replace(entry, text=text)


def _unwrap_json(text: str) -> str:
    """Return the transcription in a JSON document such as Donut's `gt_parse`. Any other `text` is returned as it is."""
    if not _JSON_START.match(text):
        return text
    try:
        document = json.loads(text, parse_float=str, parse_int=str)
    except ValueError, RecursionError:
        return text
    key = ""
    while isinstance(document, dict) and (len(document) == 1 or "gt_parse" in document):
        key = "gt_parse" if "gt_parse" in document else next(iter(document))
        document = document[key]
    if key not in (*TEXT_FIELDS, "text_sequence", "gt_parse") or not isinstance(document, str):
        raise InvalidSampleError("label that is a JSON document, with no single transcription")
    if len(document.strip().splitlines()) > 1:
        raise InvalidSampleError("label of several lines")
    return document
