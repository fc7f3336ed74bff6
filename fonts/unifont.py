"""GNU Unifont's bitmaps, the 16x16 grapheme archetypes that are built from them, and the editable archetype file."""

import json
import sys
from collections.abc import Mapping
from itertools import batched
from pathlib import Path

import cv2
import freetype
import numpy as np

from inkmill.shards import Image, InkmillError
from inkmill.shards.images import build_contact_sheet, encode
from inkmill.shards.storage.output import OutputDirectory
from inkmill.shards.text import format_graphemes, get_category, normalise_text, read_text

ASCENT_PIXELS = 14  # This many of the 16 rows of a bitmap lie above the baseline.
_FONT_DIRECTORIES = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("~/Library/Fonts", "/Library/Fonts"),  # Homebrew installs fonts here on macOS.
    *(f"{sys.prefix}/share/fonts", f"{sys.prefix}/fonts"),  # These are in the virtual or conda environment.
    *("/home/linuxbrew/.linuxbrew/share/fonts", "~/.nix-profile/share/fonts"),
)
_FILE_PATTERNS = ("unifont.otf", "unifont-[0-9]*.otf", "unifont.ttf", "Unifont.otf", "Unifont.ttf")
_LOAD_FLAGS = freetype.FT_LOAD_RENDER | freetype.FT_LOAD_NO_HINTING | freetype.FT_LOAD_NO_BITMAP
_SHEET_COLUMN_COUNT = 20
_SHEET_SCALE = 3
_PIXEL_SYMBOLS = ".#"  # archetypes.json writes 0 and 1 as these characters.


class Unifont:
    """The bitmaps of GNU Unifont.

    Args:
        path: A .hex file, or an OpenType build, in which case a `unifont_upper` file in its directory is read too.
            If it is None, the usual font directories are searched.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or _find_installed_unifont()
        self._hex_bitmaps: dict[int, bytes] = {}
        self._faces = []
        try:
            if self.path.suffix == ".hex":
                entries = (line.split(":") for line in read_text(self.path).split())
                self._hex_bitmaps = {int(code_point, 16): bytes.fromhex(bits) for code_point, bits in entries}
            else:
                font_paths = [self.path, *sorted(self.path.parent.glob("[Uu]nifont_[Uu]pper*.?tf"))[:1]]
                self._faces = [freetype.Face(str(font_path)) for font_path in font_paths]
        except ValueError, freetype.FT_Exception:
            raise InkmillError(
                f"cannot read {self.path} as Unifont; pass its .otf, .ttf or .hex file to --unifont"
            ) from None
        for face in self._faces:
            face.set_pixel_sizes(0, 16)

    def get_bitmap(self, char: str) -> Image | None:
        """Return the binary bitmap of `char`, of shape (16, 8) or (16, 16), or None if Unifont has none."""
        if get_category(char) in ("Cn", "Co", "Cc"):
            return None  # Unifont has only placeholders for unassigned, private-use and control characters.
        if bits := self._hex_bitmaps.get(ord(char)):
            return np.unpackbits(np.frombuffer(bits, np.uint8)).reshape(16, -1)
        face = next((face for face in self._faces if face.get_char_index(ord(char))), None)
        if not face:
            return None
        face.load_char(char, _LOAD_FLAGS)
        slot = face.glyph
        rows, columns = np.nonzero(np.reshape(slot.bitmap.buffer, (slot.bitmap.rows, slot.bitmap.pitch)) > 127)
        rows = rows + ASCENT_PIXELS - slot.bitmap_top
        columns = columns + slot.bitmap_left
        if slot.bitmap_left < 0:  # A combining mark lies to the left of the pen position.
            columns += 8 if slot.bitmap_left >= -8 else 16
        is_full_width = slot.advance.x > 8 * 64 or columns.max(initial=0) >= 8
        bitmap = np.zeros((16, 16 if is_full_width else 8), np.uint8)
        bitmap[rows.clip(0, 15), columns.clip(0, 15)] = 1
        return bitmap

    def render_archetype(self, grapheme: str) -> Image:
        """Return the binary (16, 16) archetype of `grapheme`: its centred base with its marks superimposed."""
        cells: list[Image] = []
        for char in grapheme:
            if get_category(char) == "Cf" or 0xFE00 <= ord(char) <= 0xFE0F:
                continue  # Unifont shows joiners and variation selectors as labelled boxes.
            bitmap = self.get_bitmap(char)
            if bitmap is None:
                raise InkmillError(f"Unifont has no bitmap for {format_graphemes([char])}; remove it from the charset")
            padding = (16 - bitmap.shape[1]) // 2
            cell = np.pad(bitmap, ((0, 0), (padding, padding)))
            if cells and get_category(char) in ("Mn", "Me"):
                cells[-1] = cells[-1] | cell
            else:
                cells.append(cell)
        # The letters of a conjunct, and spacing vowel signs, are concatenated and then resized to one cell.
        strip = np.hstack(cells or [np.zeros((16, 16), np.uint8)]).astype(np.float32)
        return np.asarray(cv2.resize(strip, (16, 16), interpolation=cv2.INTER_AREA) > 0.3, np.uint8)


def write_archetypes(output: OutputDirectory, archetypes: Mapping[str, Image]) -> None:
    """Write `archetypes` to `output` as archetypes.json, with a contact sheet in archetypes.png.

    An existing archetypes.json is overwritten, so `archetypes` must include the edits that were made to it.
    """
    pixel_block = np.ones((_SHEET_SCALE, _SHEET_SCALE), np.uint8)
    tiles = [np.kron(235 - 235 * bitmap, pixel_block) for bitmap in archetypes.values()]
    output.write("archetypes.png", encode(build_contact_sheet(list(batched(tiles, _SHEET_COLUMN_COUNT))), "png"))
    output.allow_overwrite("archetypes.json")
    output.write_json("archetypes.json", {grapheme: _format_bitmap(bitmap) for grapheme, bitmap in archetypes.items()})


def read_archetypes(directory: Path) -> dict[str, Image]:
    """Return the bitmap of each grapheme in the archetypes.json of `directory`."""
    path = directory / "archetypes.json"
    try:
        return {normalise_text(grapheme): _parse_bitmap(rows) for grapheme, rows in json.loads(read_text(path)).items()}
    except ValueError, TypeError, AttributeError:
        raise InkmillError(f"{path} must give each grapheme 16 rows of 16 characters, each '.' or '#'") from None


def _format_bitmap(bitmap: Image) -> list[str]:
    return ["".join(_PIXEL_SYMBOLS[pixel] for pixel in row) for row in bitmap.tolist()]


def _parse_bitmap(rows: list[str]) -> Image:
    return np.array([list(map(_PIXEL_SYMBOLS.index, row)) for row in rows], np.uint8).reshape(16, 16)


def _find_installed_unifont() -> Path:
    for directory in _FONT_DIRECTORIES:
        for pattern in _FILE_PATTERNS:
            if paths := sorted(Path(directory).expanduser().rglob(pattern)):
                return paths[0]
    raise InkmillError(
        "Unifont is not installed. Install it (apt: fonts-unifont; Homebrew: font-gnu-unifont), put its unifont.otf in"
        f" {sys.prefix}/share/fonts, or pass its path to --unifont"
    )
