"""Preprocessing of line images: separating ink from paper, normalising the contrast, and cropping to the text.

The module `normalise` builds on these steps to also deskew a line and fix its x-height.
"""

import cv2
import numpy as np

from inkmill.generators.recognition.config import ARCH_DEFAULTS, LINE_HEIGHT, Arch
from inkmill.generators.rendering.textures import MAX_IMAGE_WIDTH
from inkmill.shards import Array, Image
from inkmill.shards.images import resize, to_grey
from inkmill.shards.scans import normalize_scan

WIDTH_STEP = 16  # The width of a batch is a multiple of this many pixels.
_MAX_OVERSAMPLING = 1.5  # A prepared line keeps up to this multiple of the input height, so augmentation stays sharp.
_MAX_EXTENT_IN_SPREADS = 1.5  # A crop extends at most this many vertical spreads of the ink from its median row.
_ROW_QUANTILES = np.array([0.002, 0.15, 0.5, 0.85, 0.998])


def _threshold_otsu(grey: Image) -> tuple[Image, float, float]:
    """Return a mask that is 1 on the ink of `grey`, the mean grey level of the ink, and that of the paper."""
    foreground_mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    return foreground_mask, cv2.mean(grey, foreground_mask)[0], cv2.mean(grey, 1 - foreground_mask)[0]


def whiten_paper(grey: Image, kernel_size: int) -> Image:
    """Return `grey` divided by its background, so that paper is white under any lighting.

    A dark area that is wider than `kernel_size` pixels counts as background.
    """
    background = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((kernel_size | 1, kernel_size | 1), np.uint8))
    return cv2.divide(grey, cv2.max(background, 1), scale=255)


def find_horizontal_runs(mask: Image, min_length: int) -> Image:
    """Return the pixels of `mask` in horizontal runs of at least `min_length`, such as those of ruled lines."""
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((1, min_length | 1), np.uint8), borderValue=0)


def resample_image(image: Image, xs: Array, ys: Array, cubic: bool = False) -> Image:
    """Sample `image` at the coordinates `xs` and `ys`, which are broadcast together. Outside the image, it is 0.

    The interpolation is bicubic with `cubic`, and otherwise bilinear.
    """
    map_x, map_y = np.broadcast_arrays(np.asarray(xs, np.float32), np.asarray(ys, np.float32))
    return cv2.remap(image, map_x, map_y, cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)


def prepare_line(image: Image, height: int, colour: bool = False, arch: Arch = "quick") -> Image:
    """Return the line that `prepare_line_and_span` gives for `image`, `height`, `colour` and `arch`."""
    return prepare_line_and_span(image, height, colour, arch)[0]


def prepare_line_and_span(image: Image, height: int, colour: bool, arch: Arch) -> tuple[Image, tuple[float, float]]:
    """Prepare a scanned line for a recogniser: invert it so that paper is 0, and crop it to the text.

    Args:
        image: The scan, in grey or colour.
        height: Input height of the recogniser. The result may be taller or shorter.
        colour: Whether to return three channels with their contrast unchanged, and not a normalised grey image.
        arch: Architecture of the recogniser, which determines whether the paper is whitened.

    Returns:
        The prepared line, and the positions of its left and right edges as fractions of the width of `image`.
    """
    image = normalize_scan(image)
    if len(image) > 3 * height:
        image = resize(image, 3 * height)
    grey = to_grey(image)
    if ARCH_DEFAULTS[arch].is_for_manuscripts and not colour:
        # Without whitening, Otsu's threshold would select a stain or the edge of the page, and not faint ink.
        padding = len(grey) // 2  # The padding makes even a thin dark border count as a wide area.
        padded = np.pad(grey, ((padding, padding), (0, 0)), "edge")
        grey = whiten_paper(padded, padding)[padding : padding + len(grey)]
    foreground_mask, ink_level, paper_level = _threshold_otsu(grey)
    if colour:  # The colours are not normalised, since their effect is what a colour recogniser measures.
        line = cv2.bitwise_not(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    else:
        gain = 215 / max(paper_level - ink_level, 20)
        line = cv2.addWeighted(grey, -gain, grey, 0, gain * paper_level)

    span = 0.0, 1.0
    if text_rows := _find_text_rows(foreground_mask):
        top, bottom = text_rows
        left, _, width, _ = cv2.boundingRect(foreground_mask[top:bottom])
        margin = (bottom - top) // 6 + 1
        fill_colour = [255 - paper_level if colour else 0] * 3
        line = line[top:bottom, left : left + width]
        line = cv2.copyMakeBorder(line, 1, 1, margin, margin, cv2.BORDER_CONSTANT, value=fill_colour)
        span = (left - margin) / grey.shape[1], (left + width + margin) / grey.shape[1]
    line = resize(line, min(len(line), int(_MAX_OVERSAMPLING * height)))
    if line.shape[1] > MAX_IMAGE_WIDTH:
        line = resize(line, len(line), MAX_IMAGE_WIDTH)
    return line, span


def _find_text_rows(foreground_mask: Image) -> tuple[int, int] | None:
    """Return the top and bottom rows of the text in `foreground_mask`, or None if it has almost no ink.

    Ruled lines, box edges and the tips of neighbouring lines are ignored.
    """
    text_mask = foreground_mask - find_horizontal_runs(foreground_mask, len(foreground_mask))
    cumulative_ink = np.cumsum(cv2.reduce(text_mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S))
    if cumulative_ink[-1] <= 10:
        return None
    quantile_rows = np.searchsorted(cumulative_ink, cumulative_ink[-1] * _ROW_QUANTILES)
    first_row, body_top, median_row, body_bottom, last_row = quantile_rows
    max_extent = _MAX_EXTENT_IN_SPREADS * (body_bottom - body_top + 1)
    top = int(max(first_row - 2, median_row - max_extent, 0))
    bottom = int(min(last_row + 3, median_row + max_extent + 1))
    return top, bottom


def prepare_word(image: Image, width: int | None = None) -> Image:
    """Return `image` as VATr++ and its style encoder expect it: black on white, cropped, and LINE_HEIGHT high.

    The result is `width` pixels wide. With None, the aspect ratio is preserved.
    """
    grey = normalize_scan(to_grey(image))
    foreground_mask, ink_level, paper_level = _threshold_otsu(grey)
    left, top, ink_width, ink_height = cv2.boundingRect(foreground_mask)
    if ink_width and paper_level > ink_level:
        gain = 255 / (paper_level - ink_level)
        grey = grey[max(0, top - 1) : top + ink_height + 1, max(0, left - 1) : left + ink_width + 1]
        grey = cv2.addWeighted(grey, gain, grey, 0, 20 - gain * ink_level)
    return resize(grey, LINE_HEIGHT, width)


def compute_scaled_width(line: Image, height: int) -> int:
    """Return the width of `line` when scaled to `height`, rounded up to at least two multiples of WIDTH_STEP."""
    return max(2 * WIDTH_STEP, -(-line.shape[1] * height // len(line) // WIDTH_STEP) * WIDTH_STEP)
