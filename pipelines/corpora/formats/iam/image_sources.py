"""Image sources that extract some of a line's words at their page positions, without the ink of their neighbours.

`Sample.region` hashes the `repr()` of these classes, so renaming a class or a field changes the stored regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from inkmill.generators.recognition.config import LINE_HEIGHT
from inkmill.generators.vatr.architecture import SLOT_PIXELS
from inkmill.pipelines.corpora.entry import ImageFile, ImageLoader, ImageSource, InvalidSampleError
from inkmill.pipelines.corpora.formats.iam.forms import PageBox, compute_bounding_box
from inkmill.shards import Image
from inkmill.shards.images import resize, to_grey

_BOX_TOLERANCE_PIXELS = 2  # A connected component may extend this far beyond its box.

# The width of a character in pixels at `LINE_HEIGHT`, as in the released VATr++ code. Other crops are mis-segmented.
_MIN_CHARACTER_WIDTH = SLOT_PIXELS / 3
_MAX_CHARACTER_WIDTH = 51


@dataclass(frozen=True, slots=True)
class FromWordImages(ImageSource):
    """Words that are composited from IAM's word images, each of which has only its word's components on white.

    Attributes:
        file: The image of the first word.
        further: The images of the other words.
        boxes: Each word's box on the page.
    """

    further: Sequence[Path]
    boxes: Sequence[PageBox]

    @property
    def files(self) -> Sequence[ImageFile]:
        return self.file, *self.further

    def extract_image(self, load: ImageLoader) -> Image:
        images = [load(file) for file in self.files]
        image_boxes = [
            PageBox(box.left, box.top, box.left + image.shape[1], box.top + image.shape[0])
            for box, image in zip(self.boxes, images, strict=True)
        ]
        left, top, right, bottom = compute_bounding_box(image_boxes)
        canvas = np.full((bottom - top, right - left, *images[0].shape[2:]), 255, np.uint8)
        for box, image in zip(image_boxes, images, strict=True):
            window = canvas[box.top - top : box.bottom - top, box.left - left : box.right - left]
            np.minimum(window, image, out=window)  # Where boxes overlap, the darker pixel is kept, so no ink is lost.
        return canvas


@dataclass(frozen=True, slots=True)
class FromPage(ImageSource):
    """Words that are cropped from the image of a form or a line.

    Attributes:
        file: The image of the form or the line.
        origin: The page coordinates of that image's top left corner.
        parts: The boxes of the words' connected components, in page coordinates.
        threshold: The grey level that separates ink from paper.
    """

    origin: tuple[int, int]
    parts: Sequence[PageBox]
    threshold: int

    def extract_image(self, load: ImageLoader) -> Image:
        page = load(self.file)
        margin = 2 * _BOX_TOLERANCE_PIXELS
        boxes = np.array(self.parts) - (*self.origin, *self.origin)
        left, top = boxes[:, :2].min(axis=0)
        right, bottom = boxes[:, 2:].max(axis=0)
        crop_left = max(0, left - margin)
        crop_top = max(0, top - margin)
        crop = page[crop_top : bottom + margin, crop_left : right + margin]
        if not crop.size:
            raise InvalidSampleError("box outside its image")
        boxes -= (crop_left, crop_top, crop_left, crop_top)

        ink_mask = np.asarray(to_grey(crop) < self.threshold, np.uint8)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(ink_mask)
        starts = statistics[:, None, :2]
        ends = starts + statistics[:, None, 2:4]
        min_corners = boxes[:, :2] - _BOX_TOLERANCE_PIXELS
        max_corners = boxes[:, 2:] + _BOX_TOLERANCE_PIXELS
        is_inside = ((starts >= min_corners) & (ends <= max_corners)).all(axis=2)  # (component count, box count)
        is_inside[0] = False  # Component 0 is the background.
        word_mask = is_inside.any(axis=1)[labels]
        box_mask = np.zeros(labels.shape, bool)
        for box, is_member in zip(boxes.clip(0), is_inside.T, strict=True):
            window = np.s_[box[1] : box[3], box[0] : box[2]]
            box_mask[window] = True
            extent = np.ptp(np.vstack([starts[is_member, 0], ends[is_member, 0]]), axis=0) if is_member.any() else 0
            # If the components inside do not fill the box, its ink touches other ink, and IAM divided it by the box.
            if np.any(extent < box[2:] - box[:2] - 2 * _BOX_TOLERANCE_PIXELS):
                word_mask[window] |= labels[window] > 0

        neighbour_ink = np.asarray((labels > 0) & ~word_mask, np.uint8)
        neighbour_mask = cv2.dilate(neighbour_ink, np.ones((5, 5), np.uint8)).astype(bool)
        image = crop.copy()
        image[~box_mask | (neighbour_mask & ~word_mask)] = 255
        return image[max(0, top) - crop_top : bottom - crop_top, max(0, left) - crop_left : right - crop_left]


@dataclass(frozen=True, slots=True)
class FixedWidth(ImageSource):
    """Another source's image, resized to `LINE_HEIGHT` and to a width of `SLOT_PIXELS` for each character.

    Attributes:
        picture: The source of the image.
        characters: The number of characters in its label.
        checked: Whether to reject an image whose aspect ratio is implausible for that number.
    """

    picture: ImageSource
    characters: int
    checked: bool

    @property
    def files(self) -> Sequence[ImageFile]:
        return self.picture.files

    def extract_image(self, load: ImageLoader) -> Image:
        image = self.picture.extract_image(load)
        height, width = image.shape[:2]
        if min(height, width) < 2:
            raise InvalidSampleError("one-pixel image")
        if self.checked:
            character_width = width * LINE_HEIGHT / height / self.characters
            if not _MIN_CHARACTER_WIDTH <= character_width <= _MAX_CHARACTER_WIDTH:
                raise InvalidSampleError("too narrow or wide for its label")
        return resize(image, LINE_HEIGHT, SLOT_PIXELS * self.characters)
