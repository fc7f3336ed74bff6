"""An open font, scaled to the common letter height, with its glyphs cached as distance fields."""

import ctypes
import io
import math

import freetype
import numpy as np

from inkmill.fonts.catalog import Axes, InvalidFontError
from inkmill.fonts.coverage import Coverage
from inkmill.fonts.shaping import Shaper
from inkmill.fonts.strokes import FIELD_MARGIN_PIXELS, OVERSAMPLING_FACTOR, Pen, compute_distance_field
from inkmill.shards import Image
from inkmill.shards.errors import RenderError

# Every font is scaled so that `Coverage.letter_height` spans this many field pixels. A line is then about 56 high.
LETTER_HEIGHT_PIXELS = 35
_MAX_GLYPH_SIZE_PIXELS = 12 * LETTER_HEIGHT_PIXELS  # A larger glyph is considered damaged.
_FOREGROUND_THRESHOLD = 96  # A bitmap pixel with at least this coverage, out of 255, is foreground.
_LOAD_FLAGS = freetype.FT_LOAD_RENDER | freetype.FT_LOAD_NO_HINTING | freetype.FT_LOAD_NO_BITMAP


class Glyph(dict[int, Image]):
    """The distance field of a glyph, and a cache of its flattened forms.

    `glyph[pitch]` is the field in column-major order, with each column padded to `pitch` pixels.

    Args:
        distance_field: The quantised field, of shape (height, width).
        left: The offset of its left edge from the pen position, in field pixels.
        top: The offset of its top edge from the pen position. The y axis points down.
    """

    __slots__ = ("distance_field", "height", "left", "top", "width")

    def __init__(self, distance_field: Image, left: int, top: int) -> None:
        self.distance_field = distance_field
        self.left = left
        self.top = top
        self.height, self.width = distance_field.shape

    def __missing__(self, pitch: int) -> Image:
        padded = np.zeros((self.width, pitch), np.uint8)
        padded[:, : self.height] = self.distance_field.T
        return self.setdefault(pitch, padded.ravel())


class Face(Shaper):
    """A shaper that also rasterises glyphs, with FreeType.

    Args:
        coverage: The font and its measured letter height.
        axes: The instance of a variable font.

    Attributes:
        scale: The number of field pixels per design unit.
        glyphs: The cache of `rasterize_glyph`, by pen and glyph ID.
    """

    def __init__(self, coverage: Coverage, axes: Axes = ()) -> None:
        super().__init__(coverage.font, axes)
        self.scale = LETTER_HEIGHT_PIXELS / (coverage.letter_height * self.units_per_em)
        self.glyphs: dict[Pen, dict[int, Glyph | None]] = {"font": {}, "round": {}, "broad": {}}
        self._coverage = coverage
        self._freetype_face = self._open_freetype_face(axes)

    def rasterize_glyph(self, glyph_id: int, pen: Pen) -> Glyph | None:
        """Rasterise `glyph_id` with `pen`, cache it in `self.glyphs` and return it. An empty glyph gives None.

        Raises:
            RenderError: The glyph is `.notdef`, is implausibly large, or cannot be loaded.
        """
        if glyph_id == 0:
            raise RenderError("missing glyph")
        left, bottom, right, top = self.get_glyph_box(glyph_id) or (0, 0, 0, 0)
        if max(right - left, top - bottom) * self.scale > _MAX_GLYPH_SIZE_PIXELS:
            raise RenderError("damaged glyph")
        try:
            self._freetype_face.load_glyph(glyph_id, _LOAD_FLAGS)
        except freetype.FT_Exception:
            raise RenderError("damaged glyph") from None
        glyph = self._convert_bitmap(self._freetype_face.glyph, pen)
        self.glyphs[pen][glyph_id] = glyph
        return glyph

    def _open_freetype_face(self, axes: Axes) -> freetype.Face:
        font = self._coverage.font
        # FreeType takes the em size in units of 1/64 pixel.
        char_size = round(64 * OVERSAMPLING_FACTOR * LETTER_HEIGHT_PIXELS / self._coverage.letter_height)
        try:
            source = io.BytesIO(self.sfnt) if isinstance(self.sfnt, bytes) else str(self.sfnt)
            face = freetype.Face(source, font.face_index)
            if axes:
                coordinates = [dict(axes).get(axis.tag, axis.default_value) for axis in self.font.face.axis_infos]
                face.set_var_design_coords(coordinates)
            face.set_char_size(char_size)
        except freetype.FT_Exception as error:
            raise InvalidFontError(f"{font.name}: {error}") from error
        return face

    def _convert_bitmap(self, slot: freetype.GlyphSlot, pen: Pen) -> Glyph | None:
        """Convert the oversampled bitmap in `slot` to a distance field, or return None if it is empty."""
        bitmap = slot.bitmap._FT_Bitmap  # The public `buffer` property is slow: it copies each pixel into a list.
        if not (bitmap.rows and bitmap.width):
            return None
        pixels = np.frombuffer(ctypes.string_at(bitmap.buffer, bitmap.rows * bitmap.pitch), np.uint8)
        threshold = min(_FOREGROUND_THRESHOLD, max(1, pixels.max()))
        foreground_mask = pixels.reshape(bitmap.rows, bitmap.pitch)[:, : bitmap.width] >= threshold

        # The field is aligned to whole field pixels. `x` and `y` locate the bitmap within it, in oversampled pixels.
        left = slot.bitmap_left // OVERSAMPLING_FACTOR - FIELD_MARGIN_PIXELS
        top = -slot.bitmap_top // OVERSAMPLING_FACTOR - FIELD_MARGIN_PIXELS
        x = slot.bitmap_left - left * OVERSAMPLING_FACTOR
        y = -slot.bitmap_top - top * OVERSAMPLING_FACTOR
        width = math.ceil((x + bitmap.width) / OVERSAMPLING_FACTOR) + FIELD_MARGIN_PIXELS
        height = math.ceil((y + bitmap.rows) / OVERSAMPLING_FACTOR) + FIELD_MARGIN_PIXELS
        mask = np.zeros((height * OVERSAMPLING_FACTOR, width * OVERSAMPLING_FACTOR), np.uint8)
        mask[y : y + bitmap.rows, x : x + bitmap.width] = foreground_mask
        return Glyph(compute_distance_field(mask, pen, self._coverage.font.has_centre_lines), left, top)
