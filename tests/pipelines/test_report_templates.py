"""The HTML templates fail on an undefined name, so that a rename cannot silently remove a notice."""

from types import SimpleNamespace

import pytest
from jinja2 import UndefinedError

from inkmill.pipelines.reports.rendering import render_html


def test_undefined_variable_is_error():
    with pytest.raises(UndefinedError, match="'name'"):
        render_html("head.html")


def test_undefined_attribute_in_condition_is_error():
    manifest = SimpleNamespace(command="import", samples={}, credits=[])
    with pytest.raises(UndefinedError, match="has_model_labels"):
        render_html(
            "report.html", name="a", manifest=manifest, ranked_graphemes=[], writer_count=0, scanned_row_count=0
        )
