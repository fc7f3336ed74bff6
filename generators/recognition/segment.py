"""Line segmentation: every line of a crop, for recognition, and some lines of a page, as style samples."""

from itertools import pairwise

import cv2
import numpy as np

from inkmill.generators.recognition.preprocess import whiten_paper
from inkmill.generators.rendering.projection import find_best_shear
from inkmill.shards import Array, Image
from inkmill.shards.images import resize, to_grey
from inkmill.shards.scans import normalize_scan

# Splitting a crop into lines.
MAX_CROP_LINES = 3  # An image with more lines is a page.
_MIN_LETTER_HEIGHT = 0.4  # Fraction of the typical height. A shorter component is an accent or a dot.
_MIN_LINE_WIDTH = 2.5  # Sum of the widths of a line's components, in letter heights.
_MIN_LINE_INK = 0.06  # Fraction of the crop's ink.
_MIN_EDGE_DISTANCE = 0.6  # Letter heights from a line's centre to the crop's edge. A cut-off neighbour is closer.
_MAX_LINE_PITCH = 6  # Height of a crop per line, in letter heights. A sparser image is a page.
_MAX_GAP_INK = 0.3  # Ink in a gap, as a fraction of the ink in the densest row of the sparser adjacent line.
_MAX_PAGE_ASPECT_RATIO = 6  # Width over height.
_MAX_LINE_SPREAD = 2.2  # Vertical range of the centres of one line's letters, in letter heights.

# Sampling the lines of a page.
_MIN_PAGE_HEIGHT = 200  # In pixels. A shorter image is a crop.
_MAX_PAGE_SIDE = 2400  # A page's longer side is reduced to this many pixels.
_CANDIDATE_SKEW_DEGREES = np.arange(-12, 12.1, 0.5)
_STRIP_WIDTH = 30  # In letter heights. A page is cut into vertical strips, since a long line may bend.


def split_lines(image: Image) -> list[Image]:
    """Return the lines of the crop `image` from top to bottom, or no lines if it is a page.

    The reading order of a page is unknown. The cut-off neighbours of a cropped line do not count as lines.
    """
    image = normalize_scan(image)
    cut_rows = [0, *_find_line_gaps(image), len(image)]
    lines = [image[top:bottom] for top, bottom in pairwise(cut_rows)]
    return [] if len(lines) > MAX_CROP_LINES or any(map(_is_page, lines)) else lines


def _find_letter_components(image: Image) -> tuple[Image, Array, float]:
    """Return a downscaled mask of the letters in `image`, their statistics, and their typical height.

    The statistics have one (left, top, width, height, area) row per letter. Specks, accents, rules, frames and
    components that touch the top or bottom edge are excluded.
    """
    grey = to_grey(resize(image, min(len(image), 1500)))
    kernel_size = max(15, len(grey) // 8) | 1
    blackhat = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((kernel_size, kernel_size), np.uint8))
    ink_mask = (blackhat > max(30, cv2.threshold(blackhat, 0, 1, cv2.THRESH_OTSU)[0])).astype(np.uint8)
    _, component_ids, stats, _ = cv2.connectedComponentsWithStats(ink_mask)
    _, top, width, height, area = stats.T
    is_whole = (height >= 5) & (area >= 15) & (top > 0) & (top + height < len(grey))
    is_letter = is_whole & (width < 0.6 * grey.shape[1]) & (np.arange(len(stats)) > 0)
    letter_height = float(np.quantile(height[is_letter], 0.75)) if is_letter.any() else 0
    is_letter &= height >= _MIN_LETTER_HEIGHT * letter_height
    return is_letter.take(np.asarray(component_ids, int)), stats[is_letter], letter_height


def _find_line_gaps(image: Image) -> list[int]:
    """Return the row of each gap between two text lines in `image`."""
    letter_mask, stats, letter_height = _find_letter_components(image)
    if len(stats) < 2 or letter_height > len(letter_mask) / 2:
        return []
    profile = cv2.GaussianBlur(letter_mask.sum(1, np.float32)[:, None], (0, 0), letter_height / 6)[:, 0]
    left, top, width, height, area = stats.T
    gaps: list[int] = []
    peaks: list[int] = []
    previous_span = 0, 0
    for peak in _find_peaks(profile, letter_height):
        is_on_line = (top <= peak) & (peak < top + height) & (height < 2 * letter_height)
        if (
            min(peak, len(profile) - peak) < _MIN_EDGE_DISTANCE * letter_height
            or width[is_on_line].sum() < _MIN_LINE_WIDTH * letter_height
            or area[is_on_line].sum() < _MIN_LINE_INK * area.sum()
            or np.quantile(height[is_on_line], 0.75) < 0.6 * letter_height
        ):
            continue
        span = left[is_on_line].min(), (left + width)[is_on_line].max()
        if peaks:
            gap = peaks[-1] + int(profile[peaks[-1] : peak].argmin())
            overlap = min(span[1], previous_span[1]) - max(span[0], previous_span[0])
            if overlap < min(np.ptp(span), np.ptp(previous_span)) / 2:  # These are the ends of one sloping line.
                continue
            if profile[gap] > _MAX_GAP_INK * min(profile[peaks[-1]], profile[peak]):
                continue
            gaps.append(gap)
        peaks.append(peak)
        previous_span = span
    if len(profile) > _MAX_LINE_PITCH * letter_height * len(peaks):
        return []
    return [gap * len(image) // len(profile) for gap in gaps]


def _find_peaks(profile: Array, letter_height: float) -> Array:
    """Return the rows of `profile` that have the most ink within three quarters of `letter_height`."""
    maxima = cv2.dilate(profile[:, None], np.ones((int(1.5 * letter_height) | 1, 1), np.uint8))[:, 0]
    return np.flatnonzero((profile == maxima) & (profile > 0))


def _is_page(image: Image) -> bool:
    """Return whether the letters in `image` spread over several lines."""
    if image.shape[1] > _MAX_PAGE_ASPECT_RATIO * len(image):
        return False
    _, stats, letter_height = _find_letter_components(image)
    stats = stats[stats[:, cv2.CC_STAT_HEIGHT] > letter_height / 2]
    if len(stats) < 8:
        return False
    _, top, _, height, _ = stats.T
    top_centre, bottom_centre = np.quantile(top + height / 2, [0.15, 0.85])
    return bool(bottom_centre - top_centre > _MAX_LINE_SPREAD * letter_height)


def find_lines(image: Image) -> list[Image]:
    """Return segments of the text lines of the grey page `image`.

    An image of one word or line is returned whole, and a blank image has no lines.
    """
    if np.ptp(image) < 24:
        return []
    image = normalize_scan(image)
    if len(image) < _MIN_PAGE_HEIGHT:
        return [image]
    page = resize(image, min(len(image), max(1, _MAX_PAGE_SIDE * len(image) // max(image.shape))))
    page, letter_mask, letter_height = deskew_page(page)
    if not letter_height:
        return []
    if letter_height > len(page) / 8:
        return [image]
    strip_width = _STRIP_WIDTH * letter_height
    lines = []
    for left in range(0, page.shape[1], strip_width):
        strip = np.s_[:, left : left + strip_width]
        lines += _crop_lines(page[strip], letter_mask[strip], letter_height)
    max_width = max((line.shape[1] for line in lines), default=0)
    return [line for line in lines if 2 * line.shape[1] >= max_width]


def deskew_page(page: Image) -> tuple[Image, Image, int]:
    """Return the grey `page` whitened and deskewed, a mask of its letters, and their height, or 0 without any."""
    page = whiten_paper(page, max(len(page) // 40, 25))
    letter_mask, letter_height = _find_page_letters(page)
    if not letter_height:
        return page, letter_mask, 0
    height, width = page.shape
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), _estimate_skew_degrees(letter_mask), 1)
    page = cv2.warpAffine(page, rotation, (width, height), borderValue=[255])
    letter_mask = cv2.warpAffine(letter_mask, rotation, (width, height), flags=cv2.INTER_NEAREST)
    return page, letter_mask, letter_height


def _find_page_letters(page: Image) -> tuple[Image, int]:
    """Return a mask that is 1 on the components of `page` that could be letters, and their typical height."""
    threshold = min(cv2.threshold(page, 0, 1, cv2.THRESH_OTSU)[0], 215)
    _, component_ids, stats, _ = cv2.connectedComponentsWithStats((page < threshold).astype(np.uint8))
    heights = stats[:, cv2.CC_STAT_HEIGHT]
    areas = stats[:, cv2.CC_STAT_AREA]
    large_ids = np.flatnonzero((areas >= 20) & (heights >= 6) & (np.arange(len(stats)) > 0))
    if not len(large_ids):
        return component_ids, 0
    weights = np.sqrt(areas[large_ids])  # With these weights, neither specks nor the page's edge dominate the median.
    letter_height = int(np.quantile(heights[large_ids], 0.5, weights=weights, method="inverted_cdf"))
    is_letter = (heights > letter_height / 3) & (heights < 5 * letter_height)
    is_letter[0] = False  # Component 0 is the background.
    return is_letter.take(np.asarray(component_ids, int)).astype(np.uint8), letter_height


def _estimate_skew_degrees(letter_mask: Image) -> float:
    """Return the rotation that concentrates the ink of `letter_mask` in the fewest rows."""
    ys, xs = (coordinates[::7] for coordinates in np.nonzero(letter_mask))

    def compute_row_profile(angle: float) -> Array:
        rows = ys - np.tan(np.radians(angle)) * xs
        return np.bincount(((rows - rows.min()) / 3).astype(int))

    return find_best_shear(_CANDIDATE_SKEW_DEGREES, compute_row_profile)


def _crop_lines(page: Image, letter_mask: Image, letter_height: int) -> list[Image]:
    """Return a crop of `page` for each peak in the row profile of `letter_mask`, between the adjacent minima."""
    profile = cv2.GaussianBlur(letter_mask.sum(1, np.float32)[:, None], (0, 0), letter_height / 3)[:, 0]
    peaks = [peak for peak in _find_peaks(profile, letter_height) if profile[peak] > 0.35 * profile.max()]
    lines = []
    for previous_peak, peak, next_peak in zip([0, *peaks], peaks, [*peaks[1:], len(profile) - 1], strict=False):
        min_row = max(previous_peak, peak - 2 * letter_height)
        max_row = min(next_peak, peak + 2 * letter_height)
        top = min_row + profile[min_row : peak + 1].argmin()
        bottom = peak + profile[peak : max_row + 1].argmin()
        body_mask = letter_mask[max(0, peak - letter_height // 3) : peak + letter_height // 3 + 1]
        left, _, width, _ = cv2.boundingRect(body_mask)
        if width > 2 * letter_height and bottom - top > letter_height / 2:
            margin = letter_height // 2
            lines.append(page[top:bottom, max(0, left - margin) : left + width + margin])
    return lines
