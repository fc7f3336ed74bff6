"""Extracting a line from a page scan: masking it to its polygon, and straightening it along its baseline."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from inkmill.pipelines.corpora.entry import (
    MAX_LINE_LENGTH_PIXELS,
    FileHasher,
    ImageLoader,
    ImageSource,
    InvalidSampleError,
)
from inkmill.pipelines.corpora.formats.geometry.accents import add_accents_to_mask
from inkmill.pipelines.corpora.formats.geometry.outlines import (
    MAX_LINE_SPACING_PIXELS,
    compute_thickness,
    estimate_polygon,
    measure_extents,
    offset_baseline,
)
from inkmill.pipelines.corpora.formats.geometry.points import Points
from inkmill.pipelines.corpora.formats.geometry.registration import AnnotatedPage, PageRegistration
from inkmill.shards import Array, Image
from inkmill.shards.images import read_header, to_grey
from inkmill.shards.tracking.regions import format_region

MAX_LINE_PIXELS = 16_000_000  # This limits a line's bounding box. Straightening takes about 30 bytes for each pixel.
_MIN_VISIBLE_FRACTION = 0.75  # This fraction of a line's length must be inside its page.
_ACCENT_MARGIN = 0.5  # Accents are searched for this fraction of a polygon's height above it, if it has a baseline.

# These thicknesses of a polygon are fractions of the line spacing.
_SUSPECT_THICKNESS = 0.35  # A thinner polygon is compared with its ink.
_MIN_THICKNESS = 0.12  # A thinner polygon does not represent its line's region.


@dataclass(frozen=True, slots=True)
class Region(ImageSource):
    """A line on the page scan in `file`. Coordinates and distances are in the XML's units.

    Attributes:
        size: The page's width and height. It is empty if the XML does not give them.
        polygon: The line's boundary.
        baseline: The line's baseline, from left to right when the text is upright.
        angle: The counterclockwise rotation of the text in degrees, for a line with no baseline.
        frame: The page's index in a multi-page TIFF.
        straighten: Whether to straighten the line. If not, it is only rotated upright by a multiple of 90 degrees.
        line_spacing: The distance to the nearest other baseline.
        registration: The mapping from the XML to the scan, which all lines of a page share.
    """

    size: Points
    polygon: Points
    baseline: Points = ()
    angle: float = 0
    frame: int | None = None
    straighten: bool = True
    line_spacing: float = math.inf
    registration: PageRegistration = field(default_factory=PageRegistration, repr=False, compare=False)

    def format_region(self, hash_file: FileHasher) -> str:
        page_size: tuple[float, ...] = self.size
        if min(page_size, default=0) <= 0:
            header = read_header(self.file, self.frame)
            page_size = header.size if header else (1, 1)
        polygon = complete_polygon(self.polygon, self.baseline, self.line_spacing)
        return format_region(hash_file(self.file), polygon, page_size, self.frame)

    def extract_image(self, load: ImageLoader) -> Image:
        """Return the line as dark ink on light paper, also if the scan that `load` decodes is a negative."""
        page = self.registration.load_page(load, self.file, self.frame, self.size)
        polygon = np.reshape(self.polygon, (-1, 2)) * page.scale
        baseline = np.reshape(self.baseline, (-1, 2)) * page.scale
        if len(baseline) > 1:
            polygon = _repair_polygon(page, polygon, baseline, self.line_spacing * page.scale[1])
        if len(polygon) < 3:
            raise InvalidSampleError("line with no outline")
        angle = self.angle
        if not self.straighten:
            if len(baseline) > 1:
                angle = math.degrees(math.atan2(baseline[0, 1] - baseline[-1, 1], baseline[-1, 0] - baseline[0, 0]))
            angle = 90 * round(angle / 90)
            baseline = baseline[:0]
        return _extract_polygon(page, polygon, baseline, angle)


def complete_polygon(polygon: Points, baseline: Points, line_spacing: float) -> Array:
    """Return `polygon` with shape (count, 2), or an estimate from `baseline` if it is too thin for `line_spacing`."""
    polygon_points = np.reshape(polygon, (-1, 2))
    baseline_points = np.reshape(baseline, (-1, 2))
    min_thickness = _MIN_THICKNESS * line_spacing if math.isfinite(line_spacing) else 0
    if len(baseline_points) < 2 or compute_thickness(polygon_points) > min_thickness:
        return polygon_points
    return estimate_polygon(baseline_points, line_spacing)


def _repair_polygon(page: AnnotatedPage, polygon: Array, baseline: Array, line_spacing: float) -> Array:
    """Return `polygon`, or one around the ink on `baseline` if it is absent or thinner than the lowercase letters."""
    thickness = compute_thickness(polygon)
    length = float(np.hypot(*(baseline[-1] - baseline[0])))
    line_spacing = min(line_spacing, length, MAX_LINE_SPACING_PIXELS)
    if thickness >= _SUSPECT_THICKNESS * line_spacing or line_spacing < 4 or length > MAX_LINE_LENGTH_PIXELS:
        return polygon

    radius = round(0.8 * line_spacing)
    clipped_baseline = np.clip(baseline, 0, np.array(page.image.shape[1::-1]) - 1)
    map_x, map_y = _compute_straightening_maps(offset_baseline(clipped_baseline, radius, radius), clipped_baseline, 0)
    # The page is cropped first, since `cv2.remap` accepts no image with a side over 32,767 pixels.
    left = max(0, int(map_x.min()))
    top = max(0, int(map_y.min()))
    window = page.image[top : max(0, int(map_y.max())) + 2, left : max(0, int(map_x.max())) + 2]
    if not window.size or max(window.shape) > MAX_LINE_LENGTH_PIXELS:
        return polygon
    strip = cv2.remap(to_grey(window), map_x - left, map_y - top, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    extents = measure_extents(cv2.bitwise_not(strip) if page.is_negative else strip)
    if extents is None:
        return polygon if thickness else estimate_polygon(baseline, line_spacing)
    if thickness >= extents.body_height:
        return polygon
    return offset_baseline(baseline, extents.ascent, extents.descent)


def _extract_polygon(page: AnnotatedPage, polygon: Array, baseline: Array, angle: float) -> Image:
    """Return the pixels inside `polygon`, straightened along `baseline` or, without one, rotated back by `angle`."""
    max_coordinates = np.array(page.image.shape[1::-1]) - 1
    unclipped_extent = np.ptp(polygon, axis=0)
    polygon = np.clip(polygon, 0, max_coordinates)
    left, top = polygon.min(axis=0).astype(int)
    right, bottom = polygon.max(axis=0).astype(int) + 1
    height = bottom - top
    short_side = min(height, right - left)
    is_clipped = np.ptp(polygon, axis=0) + 2 < _MIN_VISIBLE_FRACTION * unclipped_extent
    if short_side < 3 or is_clipped[unclipped_extent.argmax()]:
        raise InvalidSampleError("line outside its page")
    _check_line_size(right - left, height)

    accent_margin = round(_ACCENT_MARGIN * short_side) if len(baseline) > 1 else 0
    top = max(0, top - accent_margin)
    crop = page.image[top:bottom, left:right]
    if page.is_negative:
        crop = ~crop
    polygon = polygon - (left, top)
    mask: Image = np.zeros(crop.shape[:2], np.uint8)
    cv2.fillPoly(mask, [np.rint(polygon).astype(np.int32)], 255)
    # The area outside the polygon gets the line's paper colour, so that the mask leaves no edge for a model to learn.
    paper_colour = _estimate_paper_colour(crop[-height:], mask[-height:])

    baseline = np.clip(baseline, 0, max_coordinates) - (left, top)
    if len(baseline) < 2 or np.hypot(*(baseline[-1] - baseline[0])) < 0.5 * short_side:
        radians = np.radians(angle)
        baseline = np.array([[0, 0], [np.cos(radians), -np.sin(radians)]]).round(9) if angle else baseline[:0]
    if len(baseline):
        map_x, map_y = _compute_straightening_maps(polygon, baseline, accent_margin)
        crop = cv2.remap(crop, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        mask = cv2.remap(mask, map_x, map_y, cv2.INTER_NEAREST)
    if accent_margin:
        mask = add_accents_to_mask(to_grey(crop), mask)
    x, y, mask_width, mask_height = cv2.boundingRect(mask)
    line_image = cv2.copyTo(crop, mask, np.full_like(crop, paper_colour))
    return line_image[y : y + mask_height, x : x + mask_width]


def _estimate_paper_colour(image: Image, mask: Image) -> Array:
    """Return the pixel at the 60th percentile of brightness in a subsample of the part of `image` under `mask`."""
    subsample = np.s_[::2, ::2]
    is_inside = mask[subsample] > 0
    if not is_inside.any():
        raise InvalidSampleError("line with no outline")
    brightness_order = to_grey(image)[subsample][is_inside].argsort(kind="stable")
    return np.asarray(image[subsample][is_inside][brightness_order[len(brightness_order) * 3 // 5]])


def _check_line_size(width: int, height: int) -> None:
    if max(width, height) > MAX_LINE_LENGTH_PIXELS:
        raise InvalidSampleError(f"line over {MAX_LINE_LENGTH_PIXELS:,} pixels long")
    pixel_count = int(width) * int(height)
    if pixel_count > MAX_LINE_PIXELS:
        megapixels = math.ceil(pixel_count / 10**6)
        raise InvalidSampleError(
            f"line of {megapixels:,} megapixels, over the limit of {MAX_LINE_PIXELS // 10**6} megapixels"
        )


def _compute_straightening_maps(polygon: Array, baseline: Array, top_margin: int) -> tuple[Array, Array]:
    """Return the x and y maps for `cv2.remap` that make the chord of `baseline` horizontal and remove its curvature.

    The maps cover `polygon`, and `top_margin` pixels above it.
    """
    chord = baseline[-1] - baseline[0]
    tangent = chord / max(np.hypot(*chord), 1e-9) if chord.any() else np.array([1.0, 0.0])
    rotation = np.array([tangent, [-tangent[1], tangent[0]]])
    rotated_polygon = polygon @ rotation.T
    rotated_baseline = baseline @ rotation.T
    rotated_baseline = rotated_baseline[rotated_baseline[:, 0].argsort(kind="stable")]
    # A cubic fit to evenly spaced samples follows a curved page, and is robust to a single outlier.
    sample_xs = np.linspace(rotated_baseline[0, 0], max(rotated_baseline[-1, 0], rotated_baseline[0, 0] + 1), 48)
    curve = np.polynomial.Polynomial.fit(sample_xs, np.interp(sample_xs, *rotated_baseline.T), 3)
    min_x, min_y = rotated_polygon.min(axis=0)
    max_x, max_y = rotated_polygon.max(axis=0)
    xs = np.arange(min_x, max_x + 1)
    curve_ys = curve(np.clip(xs, sample_xs[0], sample_xs[-1]))
    y_offsets = np.arange(min_y - curve_ys.max() - top_margin, max_y - curve_ys.min() + 1)
    _check_line_size(len(xs), len(y_offsets))
    u = xs.astype(np.float32)
    v = np.add.outer(y_offsets.astype(np.float32), curve_ys.astype(np.float32))
    (a, b), (c, d) = rotation.tolist()
    return a * u + c * v, b * u + d * v
