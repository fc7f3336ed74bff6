"""The autoencoder's inputs for a letter: its patch, its box features and its pen features, each from about -1 to 1."""

from collections.abc import Sequence

import cv2
import numpy as np

from inkmill.generators.exemplar.network import PATCH_SHAPE
from inkmill.generators.glyphs.letters import Letter
from inkmill.shards import Array, Image
from inkmill.shards.images import resize

SOURCE_LINE_HEIGHT = 64  # Letters are scaled for a line of this height, in which the x-height is about 17 pixels.
# A box has a minimum size, so that a dot is not enlarged to fill its patch.
_MIN_BOX_HEIGHT = 24
_MIN_BOX_WIDTH = 20


def pad_letter(letter: Letter) -> Letter:
    """Return `letter` with its image padded by at least 1 pixel on each side, and to the minimum box size."""
    height, width = letter.image.shape
    vertical_padding = max(2, _MIN_BOX_HEIGHT - height)
    horizontal_padding = max(2, _MIN_BOX_WIDTH - width)
    top = vertical_padding // 2
    left = horizontal_padding // 2
    image = cv2.copyMakeBorder(
        letter.image, top, vertical_padding - top, left, horizontal_padding - left, cv2.BORDER_CONSTANT
    )
    return letter._replace(image=image, top=letter.top - top, left=letter.left - left)


def resize_to_patches(letters: Sequence[Letter]) -> Image:
    """Return the images of the padded `letters` as one uint8 array of shape (letters, *PATCH_SHAPE)."""
    return np.array([resize(letter.image, *PATCH_SHAPE) for letter in letters], np.uint8).reshape(-1, *PATCH_SHAPE)


def compute_box_features(letters: Sequence[Letter]) -> Array:
    """Return the log height, log width, top and bottom of each of the padded `letters`, with shape (letters, 4)."""
    boxes = np.array([(*letter.image.shape, letter.top) for letter in letters], np.float32).reshape(-1, 3)
    heights, widths, tops = boxes.T
    return np.stack([2 * np.log(heights / 28), 2 * np.log(widths / 28), tops / 16, (tops + heights) / 16], 1)


def compute_pen_features(inks: Sequence[Image]) -> Array:
    """Return the log stroke width and the stroke intensity of the images `inks`, with shape (2,).

    The stroke width is estimated as the ratio of the ink's area to the length of its outline.
    """
    images = [np.pad(ink, 1).astype(np.float32) / 255 for ink in inks]
    sums = [(image.sum(), np.hypot(*np.gradient(image)).sum(), (image * image).sum()) for image in images]
    area, outline_length, sum_of_squares = 1e-3 + np.reshape(sums, (-1, 3)).sum(0)
    stroke_width = 3 * np.log(area / outline_length / 1.4)
    intensity = 8 * (sum_of_squares / area - 0.72)
    return np.array([stroke_width, intensity], np.float32).clip(-2, 2)
