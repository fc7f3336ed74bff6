"""Rendering HTML pages from Jinja templates, and formatting Markdown tables."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from inkmill.shards import Sample
from inkmill.shards.images import encode, resize
from inkmill.shards.storage.output import write_signed_file
from inkmill.shards.text.segmentation import format_code_points

_MAX_EMBEDDED_HEIGHT_PIXELS = 64
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def write_html(template_name: str, output_path: Path, **context: Any) -> None:
    """Render the template `template_name` with the variables in `context`, and write the page to `output_path`."""
    write_signed_file(output_path, render_html(template_name, **context))


def render_html(template_name: str, **context: Any) -> str:
    """Return the template `template_name`, rendered with the variables in `context`.

    Every value is escaped, so a label cannot inject markup. An undefined name raises `jinja2.UndefinedError`, so a
    renamed attribute cannot silently remove a notice from a page.
    """
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"thousands": "{:,}".format, "code_points": format_code_points}
    return environment.get_template(template_name).render(context)


def embed_sample(sample: Sample) -> dict[str, Any]:
    """Return `sample` and its image as a Base64 JPEG, which is the argument of the templates' `figure` macro."""
    image = resize(sample.image, min(_MAX_EMBEDDED_HEIGHT_PIXELS, len(sample.image)))
    return {"sample": sample, "jpeg": base64.b64encode(encode(image, "jpg")).decode()}


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table with the column names in `header`, and with `rows` as its body."""
    delimiter_row = ["---"] * len(header)
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in (header, delimiter_row, *rows))
