"""`inkmill coverage`: the graphemes of a charset that each font lacks, and a sheet of specimens."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from inkmill.fonts.coverage import Coverage
from inkmill.fonts.face import Face
from inkmill.fonts.library import open_font_library
from inkmill.generators.font.generator import render_ink
from inkmill.generators.font.layout import lay_out_text
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.recipe import Recipe
from inkmill.generators.rendering.warp import Geometry, warp_canvas
from inkmill.generators.text.plan import TextPlan
from inkmill.shards import Image, Rng
from inkmill.shards.errors import RenderError
from inkmill.shards.images import build_contact_sheet, encode, get_image_format
from inkmill.shards.storage.output import write_signed_file
from inkmill.shards.text import format_graphemes

_MAX_SHEET_FONT_COUNT = 300
_MAX_SPECIMEN_GRAPHEME_COUNT = 48
_ROW_HEIGHT_PIXELS = 48
_CAPTION_WIDTH_PIXELS = 250


@dataclass(frozen=True)
class CoverageReport:
    """The coverage of a charset by a set of fonts.

    Attributes:
        graphemes: The charset.
        fonts: The coverage of each font, from the most complete to the least.
        broken_font_names: The fonts that could not be loaded.
    """

    graphemes: list[str]
    fonts: list[Coverage]
    broken_font_names: list[str]

    def to_json_dict(self) -> dict[str, Any]:
        """Return the report as `--json` prints it."""
        fonts = [
            coverage.font.attribution.model_dump(exclude={"kind"})
            | {"complete": not coverage.missing_graphemes, "lacks": _group_missing_by_reason(coverage)}
            for coverage in self.fonts
        ]
        return {
            "graphemes": self.graphemes,
            "unwritable": self.find_unsupported_graphemes(),
            "fonts": fonts,
            "broken": self.broken_font_names,
        }

    def find_unsupported_graphemes(self) -> list[str]:
        """Return the graphemes that every font lacks."""
        return [
            grapheme
            for grapheme in self.graphemes
            if all(grapheme in coverage.missing_graphemes for coverage in self.fonts)
        ]

    def __str__(self) -> str:
        lines = [_format_font_coverage(coverage) for coverage in self.fonts]
        lines += [f"Broken, and skipped: {name}" for name in self.broken_font_names]
        complete_count = sum(not coverage.missing_graphemes for coverage in self.fonts)
        lines.append(f"{complete_count:,} of {len(self.fonts):,} fonts write all {len(self.graphemes):,} graphemes.")
        if unsupported_graphemes := self.find_unsupported_graphemes():
            lines.append(f"No font writes {format_graphemes(unsupported_graphemes, 40)}.")
        return "\n".join(lines)

    def write_specimen_sheet(self, path: Path) -> None:
        """Write an image to `path` with a caption and a specimen for each font that supports any of the graphemes."""
        usable_fonts = [coverage for coverage in self.fonts if len(coverage.missing_graphemes) < len(self.graphemes)]
        rows = []
        for coverage in usable_fonts[:_MAX_SHEET_FONT_COUNT]:
            row = [_render_caption(coverage, len(self.graphemes))]
            with suppress(RenderError):
                row.append(_render_specimen(coverage, self.graphemes))
            rows.append(row)
        if not rows:
            rows.append([np.full((_ROW_HEIGHT_PIXELS, _ROW_HEIGHT_PIXELS), 255, np.uint8)])
        write_signed_file(path, encode(build_contact_sheet(rows), get_image_format(path)))


def build_coverage_report(inputs: TextAndFontConfig, workers: int | None = None) -> CoverageReport:
    """Check each font in `inputs` against the charset of its text, with `workers` processes."""
    graphemes = TextPlan(Recipe.from_inputs(inputs)).graphemes
    library = open_font_library(inputs.fonts, graphemes, inputs.unifont, workers)
    fonts = sorted(library.fonts, key=lambda coverage: len(coverage.missing_graphemes))
    return CoverageReport(graphemes, fonts, [item.name for item in library.skipped_items])


def _group_missing_by_reason(coverage: Coverage) -> dict[str, list[str]]:
    graphemes_by_reason = defaultdict(list)
    for grapheme, reason in coverage.missing_graphemes.items():
        graphemes_by_reason[reason].append(grapheme)
    return graphemes_by_reason


def _format_font_coverage(coverage: Coverage) -> str:
    if not coverage.missing_graphemes:
        return f"{coverage.font.name}: complete"
    reasons = "; ".join(
        f"{reason}: {format_graphemes(graphemes, 6)}"
        for reason, graphemes in _group_missing_by_reason(coverage).items()
    )
    return f"{coverage.font.name}: lacks {len(coverage.missing_graphemes):,}. {reasons}"


def _render_caption(coverage: Coverage, grapheme_count: int) -> Image:
    """Return an image with the font's name, and how many of the `grapheme_count` graphemes it supports."""
    caption = np.full((_ROW_HEIGHT_PIXELS, _CAPTION_WIDTH_PIXELS), 255, np.uint8)
    supported_count = grapheme_count - len(coverage.missing_graphemes)
    for baseline_row, text in (20, coverage.font.name[:30]), (40, f"{supported_count} of {grapheme_count}"):
        cv2.putText(caption, text, (0, baseline_row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 60, 1, cv2.LINE_AA)
    return caption


def _render_specimen(coverage: Coverage, graphemes: list[str]) -> Image:
    """Return an image of an evenly spaced selection of those `graphemes` that the font supports."""
    supported_graphemes = [grapheme for grapheme in graphemes if grapheme not in coverage.missing_graphemes]
    stride = math.ceil(len(supported_graphemes) / _MAX_SPECIMEN_GRAPHEME_COUNT)
    style = WriterStyle(pen="round" if coverage.font.has_centre_lines else "font", tracking=3)
    canvas = lay_out_text(Face(coverage), style, "".join(supported_graphemes[::stride]), Rng()).canvas
    return render_ink(warp_canvas(canvas, Geometry(), _ROW_HEIGHT_PIXELS, 1, 0, Rng()), style, Rng())
