"""A small corpus in IAM's layout."""

import html
from typing import NamedTuple

import numpy as np
from lxml import etree

from inkmill.shards.images import save_image


class FormLine(NamedTuple):
    """A line's text, its segmentation result, and each word with its box (x, y, width, height) or None."""

    text: str
    segmentation: str
    words: list


FORM_LINES = [
    FormLine(
        'to "prop up." - M Ps',
        "ok",
        [
            ("to", (10, 30, 40, 30)),
            ('"', (55, 20, 8, 10)),  # This quote is nearer to "to", but the line's text attaches it to "prop".
            ("prop", (90, 30, 80, 40)),
            ("up", (200, 30, 40, 40)),
            (".", (236, 72, 6, 6)),
            ('"', (246, 20, 8, 10)),
            ("-", (300, 45, 20, 4)),
            ("M Ps", (330, 30, 80, 30)),
        ],
    ),
    FormLine(
        "it's # lost",
        "ok",
        [("it", (10, 130, 30, 30)), ("'s", (44, 130, 24, 30)), ("#", (90, 130, 30, 30)), ("lost", None)],
    ),
    FormLine("badly cut", "err", [("badly", (10, 230, 90, 30)), ("cut", (120, 230, 60, 30))]),
]


def write_form(root, form_id, writer):
    """Add the form `form_id` by `writer` to the corpus in `root`: its XML, ascii rows, form image and word images."""
    form = etree.Element("form", {"id": form_id, "writer-id": writer})
    handwritten_part = etree.SubElement(form, "handwritten-part")
    page = np.full((300, 450), 255, np.uint8)
    ascii_rows = {"forms.txt": [f"{form_id} {writer} 1 all 3 2 14 12"], "lines.txt": [], "words.txt": []}
    for line_index, (text, segmentation, words) in enumerate(FORM_LINES):
        line_id = f"{form_id}-{line_index:02d}"
        line = etree.SubElement(
            handwritten_part, "line", id=line_id, text=html.escape(text), segmentation=segmentation, threshold="150"
        )
        tokens = "|".join(token for token, _ in words)
        ascii_rows["lines.txt"].append(f"{line_id} {segmentation} 150 9 0 0 9 9 {tokens}")
        for word_index, (token, box) in enumerate(words):
            word_id = f"{line_id}-{word_index:02d}"
            word = etree.SubElement(line, "word", id=word_id, text=html.escape(token))
            x, y, width, height = box or (-1, -1, -1, -1)
            ascii_rows["words.txt"].append(f"{word_id} {segmentation} 150 {x} {y} {width} {height} NN {token}")
            if box:
                etree.SubElement(word, "cmp", x=str(x), y=str(y), width=str(width), height=str(height))
                # The grey level depends on `form_id`, so that no form is a duplicate of another.
                _draw_word(page, box, grey_level=10 * word_index + ord(form_id[0]) % 10)
                word_path = root / "words" / form_id[:3] / form_id / f"{word_id}.png"
                save_image(word_path, page[y : y + height, x : x + width])

    save_image(root / "forms" / f"{form_id}.png", page)
    (root / "xml").mkdir(exist_ok=True)
    doctype = "<!DOCTYPE form SYSTEM 'form-metadata.dtd'>"
    (root / "xml" / f"{form_id}.xml").write_bytes(etree.tostring(form, doctype=doctype))
    (root / "ascii").mkdir(exist_ok=True)
    for file_name, rows in ascii_rows.items():
        with (root / "ascii" / file_name).open("a", newline="\r\n") as file:
            file.writelines(f"{row}\n" for row in ["# a comment", *rows])


def _draw_word(page, box, grey_level):
    """Draw a hollow, dashed rectangle in `box`. An import would skip a solid one as blank."""
    x, y, width, height = box
    page[y : y + height, x : x + width] = grey_level
    page[y + 4 : y + height - 4, x + 4 : x + width - 4] = 255
    page[y : y + height, x + 4 : x + width - 4 : 3] = 255
