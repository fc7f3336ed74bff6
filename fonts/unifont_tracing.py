"""Building a TrueType font from Unifont. Each bitmap is traced to smooth centre lines, which a pen then strokes."""

import hashlib
import io
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import regex
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.unicodedata import ot_tags_from_script

from inkmill.fonts.catalog import Font
from inkmill.fonts.shaping import CONNECTED_SCRIPTS, TATWEEL
from inkmill.fonts.unifont import ASCENT_PIXELS, Unifont
from inkmill.shards import Array, Image
from inkmill.shards.text import add_mirrored_forms, get_category, get_script
from inkmill.shards.text.unicode import normalize

_LICENCE = "GNU Unifont. SIL Open Font License 1.1, or GPL 2 or later with the font embedding exception."
_UNITS_PER_PIXEL = 64  # A bitmap pixel spans this many design units.

# These lengths are in bitmap pixels.
_LINE_RADIUS = 0.12
_SIDE_BEARING = 1.2  # It is measured from the centres of the outermost pixels.
_JOINING_SIDE_BEARING = -0.1  # It is negative, so that the strokes of connected letters overlap.
_MARK_CLEARANCE = 1.1  # It is added above and below a mark, or the pen would merge the mark with its base.

_HEADLINE_ROW = 3  # This bitmap row holds the headline of Devanagari.
_JOINING_ROW = 11  # This bitmap row is the baseline of the cursive scripts.
_HALF_WIDTH_X_SCALE = 1.25  # The strokes of an 8-column bitmap would otherwise be too close together for a pen.
# HarfBuzz uses these forms to join Arabic, and to position a Hebrew dagesh inside its letter.
_PRESENTATION_FORMS = {
    "Arab": [ord(TATWEEL), *range(0xFB50, 0xFC00), *range(0xFE70, 0xFEFD)],
    "Hebr": [*range(0xFB1D, 0xFB4F)],
}
_JOINING_LETTER_PATTERN = regex.compile(r"[\p{Joining_Type=Dual_Joining}\p{Joining_Type=Right_Joining}]")
# For each positional form, whether it joins on the left and whether it joins on the right.
_POSITIONAL_FORMS = {"init": (True, False), "medi": (True, True), "fina": (False, True)}
_FORMS_BY_FEATURE = {"init": "init", "medi": "medi", "fina": "fina", "med2": "fina"}
# The vertices of the octagon around each traced point are listed clockwise.
_OCTAGON = _LINE_RADIUS * np.array([[np.cos(angle), -np.sin(angle)] for angle in np.arange(8) * np.pi / 4])


def build_traced_font(unifont: Unifont, graphemes: Sequence[str]) -> Font:
    """Return an in-memory font with the characters of `unifont` that are needed to render `graphemes`.

    The font has no GPOS table, so HarfBuzz centres each mark on its base.
    """
    text = "".join(graphemes)
    chars = add_mirrored_forms(set(text + normalize("NFKD", text)))
    for script in set(map(get_script, chars)):
        chars.update(map(chr, _PRESENTATION_FORMS.get(script, ())))

    # Each glyph name maps to an outline and an advance width.
    glyphs = {".notdef": (TTGlyphPen(None).glyph(), 0), "space": (TTGlyphPen(None).glyph(), 5 * _UNITS_PER_PIXEL)}
    character_map = {ord(" "): "space"}
    joining_glyphs: dict[str, list[str]] = {}
    for char in sorted(chars):
        bitmap = None if get_category(char) == "Cf" else unifont.get_bitmap(char)
        if bitmap is None or not bitmap.any():
            continue
        name = f"u{ord(char):04X}"
        character_map[ord(char)] = name
        glyphs[name] = _build_glyph(bitmap, char)
        # Unifont has positional forms for Arabic only, so those of other cursive scripts are synthesised.
        if get_script(char) not in ("Arab", "") and _JOINING_LETTER_PATTERN.match(char):
            joining_glyphs.setdefault(get_script(char), []).append(name)
            for form, (joins_left, joins_right) in _POSITIONAL_FORMS.items():
                glyphs[f"{name}.{form}"] = _build_glyph(_add_joining_strokes(bitmap, joins_left, joins_right), char)

    builder = FontBuilder(16 * _UNITS_PER_PIXEL)
    builder.font.recalcTimestamp = False
    builder.updateHead(created=0, modified=0)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(character_map)
    builder.setupGlyf({name: outline for name, (outline, _) in glyphs.items()})
    builder.setupHorizontalMetrics({name: (advance, outline.xMin) for name, (outline, advance) in glyphs.items()})
    builder.setupHorizontalHeader(
        ascent=ASCENT_PIXELS * _UNITS_PER_PIXEL, descent=(ASCENT_PIXELS - 16) * _UNITS_PER_PIXEL
    )
    if joining_glyphs:
        builder.addOpenTypeFeatures(_format_joining_features(joining_glyphs))
    buffer = io.BytesIO()
    builder.save(buffer)
    font_bytes = buffer.getvalue()
    return Font("unifont", font_bytes, hashlib.sha256(font_bytes).hexdigest(), _LICENCE, has_centre_lines=True)


def _build_glyph(bitmap: Image, char: str) -> tuple[Any, int]:
    """Return the TrueType outline and the advance width of `char`, traced from `bitmap`."""
    points, edges, blocks = _trace_bitmap(bitmap)
    left, right = _compute_horizontal_bounds(bitmap, char)
    x_scale = _HALF_WIDTH_X_SCALE if bitmap.shape[1] == 8 else 1
    points = np.stack([(points[:, 0] - left) * x_scale, ASCENT_PIXELS - 0.5 - points[:, 1]], axis=1)
    contours = [point + _OCTAGON for point in points] + list(points[blocks])
    for start, end in points[edges]:
        normal = _LINE_RADIUS * (end - start)[::-1] * [-1, 1] / max(float(np.hypot(*(end - start))), 1e-6)
        contours.append(np.array([start + normal, end + normal, end - normal, start - normal]))
    if get_category(char) == "Mn":
        # HarfBuzz positions a mark by its bounding box, which two contours of zero area enlarge.
        bottom = points[points[:, 1].argmin()] - np.array([0, _MARK_CLEARANCE])
        top = points[points[:, 1].argmax()] + np.array([0, _MARK_CLEARANCE])
        contours += [np.array([point, point + np.array([1 / _UNITS_PER_PIXEL, 0])]) for point in (bottom, top)]

    pen = TTGlyphPen(None)
    for contour in contours:
        vertices = np.rint(contour * _UNITS_PER_PIXEL).astype(int).tolist()
        pen.moveTo(vertices[0])
        for vertex in vertices[1:]:
            pen.lineTo(vertex)
        pen.closePath()
    return pen.glyph(), round((right - left) * x_scale * _UNITS_PER_PIXEL)


def _compute_horizontal_bounds(bitmap: Image, char: str) -> tuple[float, float]:
    """Return the columns of `bitmap` at which the advance of `char` starts and ends.

    Unifont is monospaced, so the bounds are derived from the foreground pixels to get proportional spacing.
    """
    max_column = bitmap.shape[1] - 1
    if get_category(char) in ("Mn", "Me"):  # A mark has no advance, and extends back over the preceding letter.
        return max_column, max_column
    is_connected = get_script(char) in CONNECTED_SCRIPTS or char == TATWEEL
    # A vowel sign such as ि touches its consonant, and its hook above the headline overhangs that consonant.
    has_hook = is_connected and get_category(char) == "Mc" and bitmap[_HEADLINE_ROW:].any()
    body = bitmap[_HEADLINE_ROW:] if has_hook else bitmap
    first_column, last_column = np.flatnonzero(body.any(axis=0))[[0, -1]]
    joins_left = has_hook or (is_connected and first_column == 0)
    joins_right = has_hook or (is_connected and last_column == max_column)
    left = first_column - (_JOINING_SIDE_BEARING if joins_left else _SIDE_BEARING)
    right = last_column + (_JOINING_SIDE_BEARING if joins_right else _SIDE_BEARING)
    return left, right


def _trace_bitmap(bitmap: Image) -> tuple[Array, Array, Array]:
    """Convert the foreground pixels of `bitmap` to a smoothed graph.

    Returns:
        The coordinates of the points, of shape (n, 2); the point indices of the edges between neighbouring pixels, of
        shape (m, 2); and the point indices of the solid 2x2 blocks, of shape (k, 4).
    """
    point_indices = {(int(x), int(y)): index for index, (y, x) in enumerate(np.argwhere(bitmap))}
    index_pairs = []
    for (x, y), index in point_indices.items():
        for dx, dy in ((1, 0), (0, 1), (1, 1), (-1, 1)):
            # A diagonal edge is redundant if a corner pixel already connects its ends.
            is_redundant = dx and dy and ((x + dx, y) in point_indices or (x, y + dy) in point_indices)
            if (x + dx, y + dy) in point_indices and not is_redundant:
                index_pairs.append((index, point_indices[x + dx, y + dy]))
    points = np.array(list(point_indices), float)
    edges = np.array(index_pairs, np.intp).reshape(-1, 2)

    adjacency = np.zeros((len(points), len(points)))
    adjacency[edges[:, 0], edges[:, 1]] = 1
    adjacency[edges[:, 1], edges[:, 0]] = 1
    laplacian_norms = np.hypot(*(adjacency @ points / 2 - points).T)
    is_movable = (adjacency.sum(axis=1) == 2) & (laplacian_norms < 1)  # Ends, junctions and sharp corners are fixed.
    for step_size in (0.5, -0.53) * 4:  # Taubin smoothing does not shrink loops.
        points[is_movable] += step_size * (adjacency[is_movable] @ points / 2 - points[is_movable])
    for x, y in point_indices:
        if crossing_height := _measure_crossing_height(point_indices, x, y):
            crossing_indices = [point_indices[x + dx, y + dy] for dx in (0, 1) for dy in range(crossing_height)]
            points[crossing_indices] = x + 0.5, y + (crossing_height - 1) / 2

    squares = (
        [point_indices.get(corner, -1) for corner in ((x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1))]
        for x, y in point_indices
    )
    blocks = np.array([square for square in squares if -1 not in square], np.intp).reshape(-1, 4)
    return points, edges, blocks


def _measure_crossing_height(pixels: Container[tuple[int, int]], x: int, y: int) -> int:
    """Return the height of the crossing in `pixels` whose top left pixel is (`x`, `y`), or 0 if there is none.

    A bitmap has no middle column, so the diagonals of a letter such as "x" cross in a block that is two pixels wide.
    """
    height = 0
    while [(x + dx, y + height) in pixels for dx in range(-1, 3)] == [False, True, True, False]:
        height += 1
    has_four_arms = all((x + dx, y + dy) in pixels for dx in (-1, 2) for dy in (-1, height))
    return height if has_four_arms and (x, y + height) not in pixels else 0


def _add_joining_strokes(bitmap: Image, joins_left: bool, joins_right: bool) -> Image:
    """Crop `bitmap` horizontally, and connect it along the baseline to the sides that it joins on."""
    first_column, last_column = np.flatnonzero(bitmap.any(axis=0))[[0, -1]]
    joined = np.pad(bitmap[:, first_column : last_column + 1], ((0, 0), (1, 1)))
    rows = np.flatnonzero(bitmap.any(axis=1))
    nearest_row = rows[np.abs(rows - _JOINING_ROW).argmin()]
    connecting_rows = slice(min(_JOINING_ROW, nearest_row), max(_JOINING_ROW, nearest_row))
    left_column, right_column = np.flatnonzero(joined[nearest_row])[[0, -1]]
    if joins_left:
        joined[_JOINING_ROW, : left_column + 1] = 1
        joined[connecting_rows, left_column] = 1
    if joins_right:
        joined[_JOINING_ROW, right_column:] = 1
        joined[connecting_rows, right_column] = 1
    return joined


def _format_joining_features(joining_glyphs: dict[str, list[str]]) -> str:
    """Return the OpenType feature file that selects positional forms. `joining_glyphs` lists glyph names by script."""
    statements = [f"languagesystem {ot_tags_from_script(script)[0]} dflt;" for script in joining_glyphs]
    for feature, form in _FORMS_BY_FEATURE.items():
        rules = "".join(f"sub {name} by {name}.{form};" for names in joining_glyphs.values() for name in names)
        statements.append(f"feature {feature} {{{rules}}} {feature};")
    return "".join(statements)
