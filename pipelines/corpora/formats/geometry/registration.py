"""Registering a page's XML coordinates to its scan: the EXIF orientation, the scale and the polarity.

Some tools annotate a photograph as it is stored, and others with its EXIF orientation applied. The position of the
ink shows which.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from inkmill.pipelines.corpora.entry import ImageFile, ImageLoader, InvalidSampleError
from inkmill.pipelines.corpora.formats.geometry.outlines import compute_normal, compute_thickness
from inkmill.shards import Array, Image
from inkmill.shards.building.screening import BLANK_REASON
from inkmill.shards.images import ImageHeader, read_header, to_grey
from inkmill.shards.scans import is_negative
from inkmill.shards.text import has_rtl

_MAX_ASPECT_RATIO_ERROR = 0.03  # The aspect ratios of a scan and of its XML page may differ by this fraction.
_SCORING_LINE_THICKNESS = 24  # A page is downscaled for scoring until its median line is this many pixels thick.
_MAX_SCORING_SIDE_PIXELS = 1600
_MIN_INK_CONTRAST = 16  # This is in grey levels.
_MAX_LENGTH_SPREAD = 0.25  # This caps the standard deviation of the logarithm of the width per character.
_POLARITY_LINE_COUNT = 5  # This many lines vote on whether a page is a negative.

# One orientation's score must exceed the other's by the first margin in a poor fit, and by the second in a good fit.
_ORIENTATION_MARGINS = 0.15, 0.04

# Coordinates are too small by one of these factors if they are for a downscaled copy of the scan.
_CANDIDATE_SCALE_FACTORS = 4 / 3, 1.5, 2, 3, 4
_MIN_SCALE_CHECK_LINE_COUNT = 3
_MIN_ALIGNMENT = 0.45  # Enlarged coordinates count as a fit only above this alignment score.
_MIN_SCALE_MARGIN = 0.4  # Their alignment and coverage must together exceed those of the XML's coordinates by this.


class LineGeometry(NamedTuple):
    """A line of a page, in the XML's units.

    Attributes:
        polygon: Its boundary, with shape (count, 2).
        baseline: Its baseline, with shape (count, 2), from left to right when the text is upright. It may be empty.
        text: Its label.
    """

    polygon: Array
    baseline: Array
    text: str


class AnnotatedPage(NamedTuple):
    """A decoded scan.

    Attributes:
        image: The scan in the orientation in which it was annotated.
        scale: The pixels per XML unit, horizontally and vertically.
        is_negative: Whether the ink is lighter than the paper.
    """

    image: Image
    scale: Array
    is_negative: bool


class PageRegistration:
    """The registration of one page's `lines`. Their `Region`s share it, so a process analyses the page only once."""

    def __init__(self, lines: Sequence[LineGeometry] = ()) -> None:
        self._lines = lines
        self._apply_exif: bool | None = None  # This is None until the page has been analysed.
        self._is_negative = False
        self._skip_reason = ""

    def load_page(
        self, load: ImageLoader, file: ImageFile, frame: int | None, page_size: Sequence[float]
    ) -> AnnotatedPage:
        """Decode `frame` of `file` with `load`, and register it to the XML's `page_size`, which may be empty.

        Raises:
            InvalidSampleError: The scan cannot be decoded, or the lines do not fit it.
        """
        if self._apply_exif is None and not self._skip_reason:
            try:
                self._apply_exif = self._should_apply_exif(load, file, frame, page_size)
                self._is_negative = self._detect_negative(load(file, self._apply_exif, frame), page_size)
            except InvalidSampleError as error:
                self._skip_reason = str(error)
        if self._apply_exif is None:
            raise InvalidSampleError(self._skip_reason)
        image = load(file, self._apply_exif, frame)
        return AnnotatedPage(image, _compute_scale(_get_size(image), page_size), self._is_negative)

    def _detect_negative(self, image: Image, page_size: Sequence[float]) -> bool:
        """Return the majority polarity of the longest lines, since a microfilm's border may have either polarity."""
        scale = _compute_scale(_get_size(image), page_size)
        longest_lines = heapq.nlargest(
            _POLARITY_LINE_COUNT, self._lines, key=lambda line: np.ptp(line.polygon, axis=0).max()
        )
        votes = []
        for line in longest_lines:
            corners = np.array([line.polygon.min(axis=0), line.polygon.max(axis=0)]) * scale
            (left, top), (right, bottom) = corners.clip(0, _get_size(image)).astype(int)
            short_side = min(right - left, bottom - top)
            if short_side > 4:
                stride = max(1, short_side // (2 * _SCORING_LINE_THICKNESS))
                crop = np.ascontiguousarray(image[top:bottom:stride, left:right:stride])
                votes.append(is_negative(to_grey(crop)))
        return 2 * sum(votes) > len(votes)

    def _should_apply_exif(
        self, load: ImageLoader, file: ImageFile, frame: int | None, page_size: Sequence[float]
    ) -> bool:
        """Return whether the lines fit the scan with its EXIF orientation applied, and check their scale."""
        # If the header is unreadable, `load` raises the error with the skip reason.
        header = read_header(file, frame) or ImageHeader(_get_size(load(file, True, frame)))
        image_sizes = {True: header.size}
        if header.orientation != 1:
            image_sizes[False] = header.stored_size
        images = {}
        for apply_exif, image_size in image_sizes.items():
            scale = _compute_scale(image_size, page_size)
            if abs(scale[0] / scale[1] - 1) < _MAX_ASPECT_RATIO_ERROR:
                images[apply_exif] = load(file, apply_exif, frame)
        if not images:
            raise InvalidSampleError("page and XML differ in shape")

        apply_exif = next(iter(images))
        if len(images) == 2 and self._lines:
            ink_maps = {is_applied: _InkMap(image, page_size, self._lines) for is_applied, image in images.items()}
            scores = {is_applied: ink_map.score_orientation() for is_applied, ink_map in ink_maps.items()}
            apply_exif = scores[True] > scores[False]
            # The scores are noisier if the lines fit neither orientation well.
            margin = np.interp(ink_maps[apply_exif].score_alignment(), (0.5, 0.9), _ORIENTATION_MARGINS)
            if abs(scores[True] - scores[False]) < margin:
                raise InvalidSampleError(
                    "page whose lines fit with and without its EXIF orientation; apply or remove the tag"
                )
        self._check_scale(images[apply_exif], page_size)
        return apply_exif

    def _check_scale(self, image: Image, page_size: Sequence[float]) -> None:
        """Raise `InvalidSampleError` if the lines fit the ink only when enlarged. Some would crop other lines' ink."""
        if len(self._lines) < _MIN_SCALE_CHECK_LINE_COUNT:
            return
        scale = _compute_scale(_get_size(image), page_size)
        bottom_right = np.max([line.polygon.max(axis=0) for line in self._lines], axis=0) * scale
        max_bottom_right = 1.02 * np.array(_get_size(image))
        factors = [factor for factor in _CANDIDATE_SCALE_FACTORS if (factor * bottom_right <= max_bottom_right).all()]
        if not factors:
            return
        ink_map = _InkMap(image, page_size, self._lines)
        unscaled_alignment = ink_map.score_alignment()
        alignment, factor = max((ink_map.score_alignment(factor), factor) for factor in factors)
        gain = alignment + ink_map.score_coverage(factor) - unscaled_alignment - ink_map.score_coverage()
        if alignment > max(unscaled_alignment, _MIN_ALIGNMENT) and gain > _MIN_SCALE_MARGIN:
            raise InvalidSampleError(
                f"{BLANK_REASON}, since its coordinates are at {1 / factor:.2g} of the page's scale"
            )


def _get_size(image: Image) -> tuple[int, int]:
    """Return the width and height of `image`."""
    return image.shape[1], image.shape[0]


def _compute_scale(image_size: tuple[int, int], page_size: Sequence[float]) -> Array:
    """Return the pixels per XML unit on each axis, which is 1 if the XML gives no valid `page_size`."""
    return np.divide(image_size, page_size) if len(page_size) == 2 and min(page_size) > 0 else np.ones(2)


class _InkMap:
    """The stroke mask of a downscaled `image`, which scores how well `lines` fit the ink."""

    def __init__(self, image: Image, page_size: Sequence[float], lines: Sequence[LineGeometry]) -> None:
        scale = _compute_scale(_get_size(image), page_size)
        thickness = max(float(np.median([compute_thickness(line.polygon * scale) for line in lines])), 1)
        downscale_factor = min(1, _SCORING_LINE_THICKNESS / thickness, _MAX_SCORING_SIDE_PIXELS / max(image.shape))
        downscaled_size = [max(1, round(side * downscale_factor)) for side in _get_size(image)]
        grey = cv2.resize(to_grey(image), downscaled_size, interpolation=cv2.INTER_AREA)
        self._thickness = thickness * downscale_factor
        kernel_size = max(3, round(self._thickness / 2) | 1)
        operation = cv2.MORPH_TOPHAT if is_negative(grey) else cv2.MORPH_BLACKHAT
        strokes = cv2.morphologyEx(grey, operation, np.ones((kernel_size, kernel_size), np.uint8))
        threshold = max(cv2.threshold(strokes, 0, 1, cv2.THRESH_OTSU)[0], _MIN_INK_CONTRAST)
        self._ink: Image = (strokes > threshold).view(np.uint8)
        for shape in (1, 6 * kernel_size + 1), (6 * kernel_size + 1, 1):  # These kernels remove ruled lines.
            self._ink -= cv2.morphologyEx(self._ink, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
        scale = scale * downscale_factor
        self._lines = [LineGeometry(line.polygon * scale, line.baseline * scale, line.text) for line in lines]

    def score_orientation(self) -> float:
        """Return a score that is higher for the correct orientation. Each term is at most 1."""
        return self.score_coverage() + self.score_alignment() + self._score_extents()

    def score_coverage(self, factor: float = 1) -> float:
        """Return the fraction of the page's ink that lies in the polygons, enlarged by `factor`."""
        enclosed_ink = cv2.bitwise_and(self._ink, self._draw_polygons(factor))
        return cv2.countNonZero(enclosed_ink) / max(cv2.countNonZero(self._ink), 1)

    def score_alignment(self, factor: float = 1) -> float:
        """Return about 0 if the lines, enlarged by `factor`, are unrelated to the ink, and 1 if they fit it exactly.

        In a fit, little ink crosses the polygons' edges, and the ink ends at the baselines.
        """
        interior = self._draw_polygons(factor)
        density = cv2.mean(self._ink, interior)[0]
        if not density:
            return 0
        edges = np.zeros_like(self._ink)
        cv2.polylines(edges, [_round_points(line.polygon * factor) for line in self._lines], isClosed=True, color=1)
        edge_score = 1 - min(cv2.mean(self._ink, edges)[0] / density, 1)
        lines = [line for line in self._lines if len(line.baseline) > 1]
        if not lines:
            return edge_score
        densities = []
        for direction in 1, -1:
            shifted_baselines = np.zeros_like(self._ink)
            offsets = [direction * 0.1 * self._thickness * _find_inward_normal(line) for line in lines]
            paths = [
                _round_points((line.baseline + offset) * factor) for line, offset in zip(lines, offsets, strict=True)
            ]
            cv2.polylines(shifted_baselines, paths, isClosed=False, color=1)
            densities.append(cv2.mean(self._ink, shifted_baselines)[0])
        baseline_score = (densities[0] - densities[1]) / max(*densities, 2 * density)
        return (edge_score + baseline_score) / 2

    def _score_extents(self) -> float:
        """Return a score for loose boxes: the ink starts where its line does, and is as long as its label implies."""
        margins: list[float] = []
        character_widths = []
        for line in self._lines:
            left, top, width, height = cv2.boundingRect(_round_points(line.polygon.clip(0)))
            ink_columns = np.flatnonzero(self._ink[top : top + height, left : left + width].any(axis=0))
            if len(ink_columns):
                margin = (width - 1 - ink_columns[-1] - ink_columns[0]) / width
                margins.append(-margin if has_rtl(line.text) else margin)
                if line.text:
                    character_widths.append((np.ptp(ink_columns) + 1) / len(line.text))
        spread = np.log(character_widths).std() if len(character_widths) > 1 else _MAX_LENGTH_SPREAD
        return float(np.mean(margins or [0]) / 2 - 2 * min(spread, _MAX_LENGTH_SPREAD))

    def _draw_polygons(self, factor: float = 1) -> Image:
        mask = np.zeros_like(self._ink)
        for line in self._lines:  # One call for all would leave their overlaps empty.
            cv2.fillPoly(mask, [_round_points(line.polygon * factor)], 1)
        return mask


def _find_inward_normal(line: LineGeometry) -> Array:
    """Return the normal that points towards the letters. They hang below it in some scripts."""
    normal = compute_normal(line.baseline)
    heights = (line.polygon - line.baseline.mean(axis=0)) @ normal
    return normal if heights.max() + heights.min() >= 0 else -normal


def _round_points(points: Array) -> Array:
    return np.rint(points.clip(-2 * _MAX_SCORING_SIDE_PIXELS, 2 * _MAX_SCORING_SIDE_PIXELS)).astype(np.int32)
