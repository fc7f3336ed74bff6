"""Smooth noise, and the paper and ink textures that are made of it.

A texture is rendered once as a long strip, from which each sample takes a random window.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np

from inkmill.shards import Array, Image, Rng

MAX_IMAGE_WIDTH = 32_000  # In pixels. OpenCV cannot remap a wider image.
# It takes the width and height of the noise's features, as fractions of the line height. The result is typed as `Any`
# because mypy takes minutes to check the sums below if it is an array.
NoiseFunction = Callable[[float, float], Any]

# The names are part of the noise's seed, so renaming a texture changes its pixels.
_TEXTURES: dict[str, Callable[[NoiseFunction], Array]] = {
    # The brightness of the page.
    "paper": lambda noise: 248 + 3.5 * noise(1.2, 0.8) + 3.5 * noise(0.03, 0.03),
    "parchment": lambda noise: 232 + 11 * noise(1.5, 0.9) + 7 * noise(0.25, 0.2) + 6 * noise(0.06, 0.03),
    "stains": lambda noise: 255 - 50 * np.tanh(3 * np.maximum(0, noise(1.1, 0.7) + 0.2 * noise(0.15, 0.15) - 0.45)),
    "photo": lambda noise: 225 + 26 * noise(7, 2) + 7 * noise(0.02, 0.02),
    # The minimum brightness of ink whose density varies, or that is partly worn away.
    "flow": lambda noise: 22 + 30 * noise(0.5, 0.4) + 12 * noise(0.05, 0.05),
    "wear": lambda noise: 40 + 40 * noise(1.2, 0.6) + 30 * noise(0.06, 0.06),
    # The variation of the stroke width, centred on 128.
    "pressure": lambda noise: 128 + 127 * noise(0.2, 0.2),
}


def generate_smooth_noise(name: str, height: int, width: int, feature_width: float, feature_height: float) -> Array:
    """Return a float32 array of `height` by `width` values in [-1, 1], interpolated between random knots.

    Args:
        name: The seed of the knots.
        height: The number of rows.
        width: The number of columns.
        feature_width: The horizontal distance between knots, as a fraction of `height`.
        feature_height: The vertical distance between knots, as a fraction of `height`.
    """
    rng = np.random.default_rng(list(name.encode()))
    knots_shape = int(1 / feature_height) + 2, int(width / height / feature_width) + 2
    knots = rng.uniform(-1, 1, knots_shape).astype(np.float32)
    noise = cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.clip(noise, -1, 1).astype(np.float32)


def get_strip_width(height: int, width: int) -> int:
    """Return the width of the strip from which an image of `height` by `width` pixels takes its window.

    A strip is short, so that it stays in the CPU cache. Its width is not a power of two, or its rows would compete
    for the same cache sets.
    """
    if width <= 32 * height:
        return 16 + 48 * height
    return 16 + (3 << (width.bit_length() - 1))


def crop_random_window(strip: Array, width: int, rng: Rng) -> Array:
    """Return a view of `width` consecutive columns of `strip`, at an offset that is sampled from `rng`."""
    start = rng.randrange(strip.shape[1] - width + 1)
    return strip[:, start : start + width]


def sample_texture(name: str, line_image: Image, rng: Rng) -> Image:
    """Return a window of the texture `name` with the shape of `line_image`, at an offset that is sampled from `rng`."""
    height, width = line_image.shape
    strip = _get_texture_strip(name, height, get_strip_width(height, width))
    return crop_random_window(strip, width, rng)


def render_page_layer(name: str, page_image: Image, rng: Rng, line_height: int) -> Image:
    """Return the texture `name` with the shape of `page_image`. It is seeded from `rng`, and does not repeat.

    Its features have the size that they have on a single line of `line_height` pixels.
    """
    height, width = page_image.shape
    return _render_texture(name, height, width, seed=f"{rng.randrange(1 << 32)} ", scale=line_height / height)


@cache
def _get_texture_strip(name: str, height: int, width: int) -> Image:
    return _render_texture(name, height, width)


def _render_texture(name: str, height: int, width: int, seed: str = "", scale: float = 1) -> Image:
    def generate_noise(feature_width: float, feature_height: float) -> Array:
        noise_name = f"{seed}{name}{feature_width}"
        return generate_smooth_noise(noise_name, height, width, feature_width * scale, feature_height * scale)

    return np.asarray(np.clip(_TEXTURES[name](generate_noise), 0, 255), np.uint8)
