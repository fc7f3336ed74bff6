"""Options of the font generator."""

from pathlib import Path
from typing import Literal

from inkmill.generators.options import FontSources, StoreBoxes, WriterCount
from inkmill.shards import Config, declare_option, mark_unused_unless

PenChoice = Literal["font", "round", "broad", "mixed"]


class FontSourceConfig(Config):
    """Options that select font files. Every command that renders fonts has them."""

    fonts: FontSources = declare_option(
        ["default"], "Font file, directory of fonts, 'unifont', or 'default' for the packaged fonts.", min_length=1
    )
    unifont: Path | None = declare_option(None, "Path of Unifont's .otf or .hex file. Default: the system's copy.")

    def find_unused_options(self) -> dict[str, str]:
        return mark_unused_unless("unifont" in self.fonts, "without --fonts unifont", "unifont")


class FontConfig(FontSourceConfig):
    """Options of `--generator fonts`."""

    pen: PenChoice = declare_option(
        "font", "Stroke shape: each font's own outline, a round nib, a broad nib, or a mixture of these."
    )
    writers: WriterCount = None
    boxes: StoreBoxes = False
