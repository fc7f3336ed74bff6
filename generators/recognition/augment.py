"""Data augmentation for training recognisers. In these images paper is 0, and ink is up to 255."""

from functools import cache

import cv2
import numpy as np

from inkmill.generators.recognition.preprocess import resample_image
from inkmill.generators.rendering.textures import crop_random_window, generate_smooth_noise, get_strip_width
from inkmill.shards import Array, Image, Rng


def augment_line(line: Image, height: int, width: int, rng: Rng) -> Image:
    """Return `line` resampled to `height` by `width` pixels, with distortions drawn from `rng`.

    They are stroke weight, slant, scale, slope, an elastic warp, blur, contrast and erased patches.
    """
    if rng.bernoulli(0.15):
        line = cv2.dilate(line, np.ones((2, 2), np.uint8))
    image = _warp_randomly(line, height, width, rng)
    if rng.bernoulli(0.2):
        image = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.4, 0.9))

    black_level = rng.uniform(-20, 70)  # Raising the black level thins the strokes.
    if not rng.bernoulli(0.5):
        black_level = 0
    gain = rng.uniform(0.7, 1.4) * 255 / (255 - black_level)
    image = cv2.addWeighted(image, gain, image, 0, -gain * black_level)

    erasure_count = int(width / height / 3 * rng.uniform() + rng.uniform())  # Erasures imitate flaked ink.
    for _ in range(erasure_count):
        left = rng.randrange(width)
        centre_y = rng.randrange(height)
        right = left + 1 + rng.randrange(height // 5)
        image[max(0, centre_y - height // 6) : centre_y + height // 6, left:right] = 0
    return image


def _warp_randomly(line: Image, height: int, width: int, rng: Rng) -> Image:
    """Return `line` resampled to `height` by `width` pixels through a random affine and elastic warp."""
    source_height, source_width = line.shape[:2]
    slant = rng.uniform(-0.4, 0.4) * source_height / height
    scale_y = source_height / height * rng.uniform(0.92, 1.3)
    slope = rng.uniform(-0.13, 0.13) * source_height / width
    scale_x = (source_width + abs(slant) * height * 0.5 + rng.uniform(0, 0.5) * source_height) / width
    dx_strip, dy_strip = _generate_displacement_strips(height, get_strip_width(height, width))
    dx = crop_random_window(dx_strip, width, rng)
    dy = crop_random_window(dy_strip, width, rng)
    strength = rng.uniform(0, 1.3) * source_height
    offset_y = rng.uniform(-0.05, 0.05) * source_height
    displacements = strength * dx, strength * dy
    map_x, map_y = compute_distortion_maps(line, displacements, (scale_x, scale_y), slant, slope, offset_y)
    return resample_image(line, map_x, map_y)


def compute_distortion_maps(
    line: Image,
    displacements: tuple[Array, Array],
    scale: tuple[float, float],
    slant: float,
    slope: float = 0,
    offset_y: float = 0,
) -> tuple[Array, Array]:
    """Return the x and y coordinates at which to sample `line`: an affine map about its centre, plus displacements.

    Args:
        line: The source image.
        displacements: The dx and dy of each output pixel, in source pixels. Their shape is that of the output.
        scale: Source pixels per output pixel, along x and along y.
        slant: Horizontal shift in source pixels per output row.
        slope: Vertical shift in source pixels per output column.
        offset_y: Vertical shift of the whole line in source pixels.
    """
    dx, dy = displacements
    scale_x, scale_y = scale
    source_height, source_width = line.shape[:2]
    height, width = dx.shape
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    map_x = dx + (scale_x * x + (source_width - 1) / 2) + slant * y
    map_y = dy + (slope * x + (source_height - 1) / 2 + offset_y) + scale_y * y
    return map_x, map_y


@cache
def _generate_displacement_strips(height: int, width: int) -> tuple[Array, Array]:
    """Return smooth horizontal and vertical displacement fields of this size, as fractions of the line height."""

    def generate_noise(seed_name: str, scale_x: float, scale_y: float) -> Array:
        return generate_smooth_noise(seed_name, height, width, scale_x, scale_y)

    dx = 0.1 * generate_noise("pace", 0.8, 9) + 0.05 * generate_noise("across", 0.4, 0.4)
    dy = 0.05 * generate_noise("drift", 1.2, 9) + 0.045 * generate_noise("down", 0.4, 0.4)
    return dx, dy


def add_ruling(image: Image, rng: Rng) -> Image:
    """Return `image` with faint rules drawn from `rng`, like those of lined paper, squared paper or a register."""
    height, width = image.shape[:2]
    colour = [rng.uniform(20, 150)] * 3
    rules = np.zeros_like(image)
    if rng.bernoulli(0.5):
        max_spacing = 1.5 if rng.bernoulli(0.6) else 8  # In line heights: squared paper, or the columns of a register.
        spacing = height * rng.uniform(0.5, max_spacing)
        dx = round(rng.uniform(-0.2, 0.2) * height)
        for left in np.arange(rng.uniform(0, spacing), width, spacing).astype(int).tolist():
            cv2.line(rules, (left, 0), (left + dx, height), colour, 1, cv2.LINE_AA)
    for _ in range(rng.randrange(3)):
        top = rng.randrange(height)
        dy = round(rng.uniform(-0.1, 0.1) * height)
        cv2.line(rules, (0, top), (width, top + dy), colour, 1, cv2.LINE_AA)
    return cv2.max(image, rules)
