"""Fit a canvas to a sample's height with one remap that applies scale, slant, baseline rise and elastic distortion.

The distortion is smooth, so letters differ between instances while joins stay connected and marks stay on their base.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from inkmill.generators.rendering.textures import MAX_IMAGE_WIDTH, generate_smooth_noise, get_strip_width
from inkmill.shards import Array, Image, InkmillError, Rng
from inkmill.shards.ctc import count_min_ctc_frames
from inkmill.shards.errors import RenderError

# The maximum (dx, dy) of any pixel as fractions of the image height, indexed by `Geometry.distortion_level`.
_MAX_DISPLACEMENTS = ((0, 0), (0.05, 0.04), (0.075, 0.06), (0.1, 0.08))


@dataclass(frozen=True, slots=True)
class Geometry:
    """The geometric transform of a writer's lines. The defaults apply no slant, stretch or distortion.

    Attributes:
        slant: Rightward shift for each pixel of height.
        stretch: Factor by which the width is scaled, relative to the height.
        max_scale: Largest factor by which the text is enlarged to fill the image height.
        distortion_level: Strength of the elastic distortion, from 0 (none) to 3.
        baseline_rise: Rise of the baseline from its left end to its right end, as a fraction of the image height.
    """

    slant: float = 0.0
    stretch: float = 1.0
    max_scale: float = 1.0
    distortion_level: int = 0
    baseline_rise: float = 0.0


class ImageTooWideError(RenderError):
    """An image of `width` by `height` pixels would exceed `MAX_IMAGE_WIDTH`.

    The message is the skip reason that the manifest counts, so it holds no values. `to_user_error` gives them.
    """

    def __init__(self, width: int, height: int) -> None:
        super().__init__("too wide")
        self._width = width
        self._height = height

    def to_user_error(self, text: str) -> InkmillError:
        """Return an error that names `text`, its width and the limit."""
        return InkmillError(
            f"{text[:40]!r} would be {self._width:,} pixels wide at --height {self._height}, over the limit of"
            f" {MAX_IMAGE_WIDTH:,}; shorten the text, or lower --height"
        )


def compute_min_width(text: str, height: int) -> int:
    """Return the minimum width in pixels for an image of `text` that is `height` pixels high.

    It leaves enough frames for CTC at a stride of 4 pixels, even after the image is scaled down to a height of 32.
    """
    return (count_min_ctc_frames(text) + 1) * max(4, -(-height // 8))


def warp_canvas(
    canvas: Image,
    geometry: Geometry,
    height: int,
    min_width: int,
    clearance: float,
    rng: Rng,
    reference_height: float = 64,
) -> Image:
    """Return `canvas` transformed by `geometry`. No pixel of the canvas is clipped.

    Args:
        canvas: An 8-bit image, which is interpolated, or a 16-bit map of IDs, which is sampled by nearest neighbour.
        geometry: The slant, scale and distortion to apply.
        height: Height of the result in pixels.
        min_width: Minimum width of the result in pixels.
        clearance: Margin above and below the canvas, as a fraction of `height`.
        rng: Source of the distortion's offset and of the vertical position.
        reference_height: Number of canvas rows that fill `height` at a scale of 1.

    Raises:
        ImageTooWideError: If the result would be wider than `MAX_IMAGE_WIDTH`.
    """
    canvas_height, canvas_width = canvas.shape
    max_dx, max_dy = _MAX_DISPLACEMENTS[geometry.distortion_level]
    rise = geometry.baseline_rise * height * min(1, canvas_width / (6 * reference_height))
    available_height = height * (1 - 2 * (max_dy + clearance)) - abs(rise) - 1
    scale_y = min(available_height / canvas_height, geometry.max_scale * height / reference_height)
    scale_x = max(scale_y * geometry.stretch, min(min_width / canvas_width, 2 * scale_y))
    slant_shift = geometry.slant * canvas_height * scale_y
    width = max(min_width, int(canvas_width * scale_x + abs(slant_shift) + 2 * max_dx * height) + 3)
    if width > MAX_IMAGE_WIDTH:
        raise ImageTooWideError(width, height)

    grid_x, grid_y = _build_distorted_grid(height, get_strip_width(height, width), geometry.distortion_level)
    start = rng.randrange(grid_x.shape[1] - width + 1)
    grid_x = grid_x[:, start : start + width]
    grid_y = grid_y[:, start : start + width]

    # The grid point (centre_x, centre_y) maps to the centre of the canvas.
    centre_x = start + (width - 1) / 2
    centre_y = (height - 1) / 2
    vertical_jitter = rng.uniform(-0.35, 0.35)  # It is sampled at every level, so later draws do not depend on that.
    if geometry.distortion_level:
        centre_y += (available_height - canvas_height * scale_y) * vertical_jitter

    # Each coordinate map is one weighted sum of the two cached grids.
    shear = geometry.slant / scale_x
    slope = rise / width / scale_y
    offset_x = (canvas_width - 1) / 2 - centre_x / scale_x - shear * centre_y
    offset_y = (canvas_height - 1) / 2 - centre_y / scale_y - slope * centre_x
    map_x = cv2.addWeighted(grid_x, 1 / scale_x, grid_y, shear, offset_x)
    map_y = cv2.addWeighted(grid_y, 1 / scale_y, grid_x, slope, offset_y)
    interpolation = cv2.INTER_LINEAR if canvas.itemsize == 1 else cv2.INTER_NEAREST
    # A font layout is stored in column-major order, so its transpose is contiguous.
    return cv2.remap(canvas.T, map_y, map_x, interpolation)


@cache
def _build_distorted_grid(height: int, width: int, distortion_level: int) -> tuple[Array, Array]:
    """Return the x and y coordinates of each pixel of a `height` by `width` grid, displaced by smooth noise."""
    x = np.arange(width, dtype=np.float32)
    y = np.arange(height, dtype=np.float32)[:, None]
    max_dx, max_dy = (fraction * height for fraction in _MAX_DISPLACEMENTS[distortion_level])

    def generate_noise(name: str, feature_width: float, feature_height: float) -> Array:
        return generate_smooth_noise(f"{name}{distortion_level}", height, width, feature_width, feature_height)

    spacing_noise = generate_noise("spacing", 0.55, 9)
    drift_noise = generate_noise("drift", 2.5, 9)
    size_noise = generate_noise("size", 0.45, 9)
    shape_noise_x = generate_noise("shape x", 0.35, 0.3)
    shape_noise_y = generate_noise("shape y", 0.3, 0.35)
    grid_x = x + max_dx * (0.55 * spacing_noise + 0.45 * shape_noise_x)
    grid_y = y + max_dy * (0.4 * drift_noise + 0.35 * shape_noise_y + 0.25 * size_noise * (2 * y / height - 1))
    return grid_x, grid_y
