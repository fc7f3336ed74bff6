"""Backgrounds from the user's images of paper, cleaned so that they can neither hide the text nor add to it."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from inkmill.shards import Image, Rng
from inkmill.shards.images import load_image, to_grey

_MAX_SIDE_PIXELS = 1024  # A larger image is scaled down to this.
_MAX_STROKE_WIDTH_PIXELS = 21  # Strokes up to this width are erased.
_MIN_MEDIAN_BRIGHTNESS = 170  # A darker image is brightened to this grey level.
_MIN_RELATIVE_BRIGHTNESS = 0.78  # No pixel is darker than this fraction of the image's median.


def sample_background(path: Path, height: int, width: int, colour: bool, rng: Rng) -> Image:
    """Return a background that is cropped from an image, or cross-faded from several crops if the image is too narrow.

    Args:
        path: The image file.
        height: The height of the background in pixels.
        width: The width of the background in pixels.
        colour: Whether the background has three channels instead of one.
        rng: The source of the crops' positions.
    """
    image = _load_background(path, colour, height)
    image_width = image.shape[1]
    if width <= image_width:
        return _sample_crop(image, height, width, rng)

    crop_width = 3 * image_width // 4
    overlap = image_width // 4
    fade_in = np.tile(np.linspace(0, 1, overlap, dtype=np.float32), (height, 1))
    strip = np.empty((height, width + crop_width, *image.shape[2:]), np.uint8)
    for left in range(0, width, crop_width - overlap):
        crop = _sample_crop(image, height, crop_width, rng).copy()
        if left > 0:
            previous_end = strip[:, left : left + overlap]
            crop[:, :overlap] = cv2.blendLinear(crop[:, :overlap], previous_end, fade_in, 1 - fade_in)
        strip[:, left : left + crop_width] = crop
    return strip[:, :width]


def _sample_crop(image: Image, height: int, width: int, rng: Rng) -> Image:
    top = rng.randrange(image.shape[0] - height + 1)
    left = rng.randrange(image.shape[1] - width + 1)
    return image[top : top + height, left : left + width]


@lru_cache(maxsize=64)
def _load_background(path: Path, colour: bool, min_side: int) -> Image:
    """Load `path`, scale it to at least `min_side` pixels in each dimension, erase its writing and brighten it."""
    image = load_image(path, colour)
    height, width = image.shape[:2]
    scale = max(min(1, _MAX_SIDE_PIXELS / max(image.shape)), min_side / min(height, width))
    scaled_size = [max(min_side, round(side * scale)) for side in (width, height)]
    image = _erase_writing(cv2.resize(image, scaled_size, interpolation=cv2.INTER_AREA))

    median_colour = np.median(image, axis=(0, 1))
    brightness_offset = max(0, _MIN_MEDIAN_BRIGHTNESS - float(np.median(to_grey(image))))
    min_colour = _MIN_RELATIVE_BRIGHTNESS * (median_colour + brightness_offset)
    return np.asarray(np.clip(image + brightness_offset, min_colour, 255), np.uint8)


def _erase_writing(image: Image) -> Image:
    """Replace the strokes in `image` with the colour of the surrounding paper, plus grain from its blank areas."""
    kernel = np.ones((_MAX_STROKE_WIDTH_PIXELS, _MAX_STROKE_WIDTH_PIXELS), np.uint8)
    # The closing removes dark strokes, and the median filter removes light ones.
    closed = cv2.morphologyEx(cv2.blur(image, (3, 3)), cv2.MORPH_CLOSE, kernel)
    paper = cv2.medianBlur(closed, 2 * _MAX_STROKE_WIDTH_PIXELS + 1)
    grain = image.astype(np.float32) - paper

    smoothed_grain = cv2.GaussianBlur(to_grey(grain), (0, 0), 1)
    # The grain's centre and spread are estimated from upper quantiles, which dark writing does not affect.
    centre, upper_quantile = np.quantile(smoothed_grain, [0.6, 0.9])
    outlier_mask = np.abs(smoothed_grain - centre) > 2 * (upper_quantile - centre) + 1.5
    writing_mask = cv2.dilate(outlier_mask.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0

    blank_grain = np.zeros_like(grain[0]) if writing_mask.all() else grain[~writing_mask]
    grain[writing_mask] = blank_grain[np.random.default_rng(0).integers(len(blank_grain), size=writing_mask.sum())]
    return np.asarray(np.clip(paper + grain, 0, 255), np.uint8)
