"""`inkmill archetypes`: the Unifont bitmap of each grapheme that a text or a charset needs."""

from pathlib import Path

import numpy as np

from inkmill.fonts.unifont import Unifont, read_archetypes, write_archetypes
from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.plan import TextPlan
from inkmill.shards import Image
from inkmill.shards.storage.output import open_output_directory

_INDEX_FILE = "archetypes.json"


def export_archetypes(output_directory: Path, config: TextAndFontConfig, edits_directory: Path | None = None) -> str:
    """Write the archetypes of the graphemes of `config` to `output_directory`, and return a summary.

    Edited bitmaps replace Unifont's. They are those in `edits_directory` or, without it, in `output_directory` that
    differ from Unifont's.
    """
    unifont = Unifont(config.unifont)
    text_plan = TextPlan(Recipe.from_inputs(config))
    with open_output_directory(output_directory) as output:
        source_directory = edits_directory or output_directory
        stored_archetypes = read_archetypes(source_directory) if (source_directory / _INDEX_FILE).exists() else {}
        if (output_directory / _INDEX_FILE).exists():
            output.register_existing_files(_INDEX_FILE, "archetypes.png")
        if edits_directory:
            output.check_replaceable(_INDEX_FILE)  # An edit that was made in `output_directory` would be lost.
        edited_archetypes = select_edited_archetypes(stored_archetypes, unifont)
        archetypes = dict(edited_archetypes)
        for grapheme in text_plan.graphemes:
            is_needed = grapheme in text_plan.charset.required or _has_glyphs(unifont, grapheme)
            if is_needed and grapheme not in archetypes:
                archetypes[grapheme] = unifont.render_archetype(grapheme)
        write_archetypes(output, dict(sorted(archetypes.items())))
    summary = f"{output_directory}: {len(archetypes):,} archetypes"
    if edited_archetypes:
        summary += f", with your {len(edited_archetypes):,} edited ones kept"
    return summary


def select_edited_archetypes(archetypes: dict[str, Image], unifont: Unifont) -> dict[str, Image]:
    """Return those of `archetypes` that differ from the bitmap of `unifont`, or that it lacks."""
    return {
        grapheme: bitmap
        for grapheme, bitmap in archetypes.items()
        if not (_has_glyphs(unifont, grapheme) and np.array_equal(bitmap, unifont.render_archetype(grapheme)))
    }


def _has_glyphs(unifont: Unifont, grapheme: str) -> bool:
    return all(unifont.get_bitmap(char) is not None for char in grapheme)
