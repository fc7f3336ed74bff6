"""Encoding, decoding, loading and resizing of images."""

import io
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, ImageFile, ImageOps, ImageSequence
from PIL import Image as Pillow

from inkmill.shards.errors import InkmillError
from inkmill.shards.sample import Array, Image, ImageFormat
from inkmill.shards.storage.files import list_files_recursively

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".jp2")
_ENCODER_PARAMETERS = {"jpg": (cv2.IMWRITE_JPEG_QUALITY, 85), "png": ()}
_PILLOW_ERRORS = OSError, EOFError, SyntaxError, TypeError, ValueError, Pillow.DecompressionBombError
_TIFF_SUBFILE_TYPE_TAG = 254
_TIFF_NON_PAGE_FLAGS = 0b101  # These bits of the subfile type mark a reduced-resolution image or a mask.
MAX_IMAGE_PIXELS = 500_000_000  # An A2 page at 1,000 dpi is within this limit.
_PILLOW_LIMIT_LOCK = threading.RLock()
_INVERSE_TRANSPOSES = {  # Each one undoes the correction for an EXIF orientation.
    2: Pillow.Transpose.FLIP_LEFT_RIGHT,
    3: Pillow.Transpose.ROTATE_180,
    4: Pillow.Transpose.FLIP_TOP_BOTTOM,
    5: Pillow.Transpose.TRANSPOSE,
    6: Pillow.Transpose.ROTATE_90,
    7: Pillow.Transpose.TRANSVERSE,
    8: Pillow.Transpose.ROTATE_270,
}
_MIN_MASK_SOLIDITY = 0.6  # Opaque area / convex hull area. A line's polygon is above it, and bare strokes below.
_MIN_MASK_CONTRAST = 32  # Range of the opaque pixels' grey levels, if they show both ink and paper.
_MIN_LIGHT_INK = 192  # Grey level from which strokes on a transparent background are composited over black.

type ImagePatch = tuple[int, int, Image]  # The x and y of the top left corner, and the pixels.


class ImageHeader(NamedTuple):
    """An image's `size` as (width, height) after its EXIF `orientation`, from 1 to 8, has been applied."""

    size: tuple[int, int]
    orientation: int = 1

    @property
    def stored_size(self) -> tuple[int, int]:
        """The width and height before `orientation` is applied."""
        return self.size[::-1] if self.orientation > 4 else self.size


class UnreadableImageError(InkmillError):
    """An image file is missing, is damaged or has an unsupported format."""


class MultiPageImageError(UnreadableImageError):
    """An image file has several pages, and none was selected."""


class ImageTooLargeError(UnreadableImageError):
    """The image file `name` exceeds `MAX_IMAGE_PIXELS`. `reason` states its size and the limit."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"cannot read {self.name}: {self.reason}"


def encode(image: Image, image_format: ImageFormat) -> bytes:
    """Return `image` as a file in `image_format`."""
    return cv2.imencode("." + image_format, image, _ENCODER_PARAMETERS[image_format])[1].tobytes()


def decode(data: bytes) -> Image:
    """Return the pixels of `data`, an image file from a shard. Use `load_image` for any other file."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if image is None:
        raise UnreadableImageError("a shard holds a damaged image; `inkmill verify` names the shard")
    return image


def load_image(source: Path | bytes, colour: bool = False, upright: bool = True, frame: int | None = None) -> Image:
    """Return an image file as 8-bit pixels, with transparent areas filled with the paper's colour.

    Args:
        source: The file's path or content.
        colour: Whether to return BGR instead of grey.
        upright: Whether to apply the EXIF orientation.
        frame: An element of `list_page_frames`. It is required for a TIFF with several pages.
    """
    name = str(source) if isinstance(source, Path) else "an image"
    try:
        with _open_image(source) as image_file:
            if frame is None and len(_find_page_frames(image_file)) > 1:
                raise MultiPageImageError(f"{name} has several pages; split it into one file for each page")
            image_file.seek(frame or 0)
            is_16_bit_colour = "RGB;16" in repr(image_file.tile)  # Pillow keeps only the high byte of each channel.
            # Pillow applies a TIFF's orientation while decoding, so the stored pixels need the inverse transform.
            inverse = None if upright else _INVERSE_TRANSPOSES.get(_get_orientation(image_file))
            ImageOps.exif_transpose(image_file, in_place=True)
            pillow_image = image_file if inverse is None else image_file.transpose(inverse)
            if pillow_image.mode[0] in "IF":  # Pillow's own conversion would clip high-bit-depth grey to white.
                pillow_image = Pillow.fromarray(_convert_to_uint8(np.asarray(pillow_image)))
            if pillow_image.has_transparency_data:
                pillow_image = _fill_transparency(pillow_image.convert("RGBA"))
            pixels = np.asarray(pillow_image.convert("RGB" if colour else "L"))
    except Pillow.DecompressionBombError as error:
        megapixels = math.ceil(int(re.findall(r"\d+", str(error))[0]) / 10**6)
        reason = f"image of {megapixels:,} megapixels, over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
        raise ImageTooLargeError(name, reason) from None
    except _PILLOW_ERRORS as error:
        raise UnreadableImageError(f"cannot read {name}: {error}") from None
    if is_16_bit_colour:
        pixels = _convert_to_uint8(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if colour else pixels


def list_page_frames(path: Path) -> list[int]:
    """Return the indices of the frames that are pages in the image file `path`, or [0] if it is unreadable."""
    try:
        with _open_image(path) as image_file:
            return _find_page_frames(image_file)
    except _PILLOW_ERRORS:
        return [0]


def read_header(source: Path | bytes, frame: int | None = None) -> ImageHeader | None:
    """Return the size and orientation of `frame` in `source` without decoding it, or None if it is unreadable."""
    try:
        with _open_image(source) as image_file:
            image_file.seek(frame or 0)
            width, height = image_file.size
            # A PNG's EXIF chunk may follow its pixels, which Pillow would decode in search of it.
            if image_file.format == "PNG" and "exif" not in image_file.info:
                data = source if isinstance(source, bytes) else source.read_bytes()
                if not any(marker in data for marker in (b"eXIf", b"Raw profile type exif", b"tiff:Orientation")):
                    return ImageHeader((width, height))
            orientation = _get_orientation(image_file)
            if orientation in (5, 6, 7, 8) and image_file.format != "TIFF":  # Pillow gives a TIFF's upright size.
                width, height = height, width
            return ImageHeader((width, height), int(orientation) if orientation in _INVERSE_TRANSPOSES else 1)
    except _PILLOW_ERRORS:
        return None


@contextmanager
def _open_image(source: Path | bytes) -> Iterator[ImageFile.ImageFile]:
    """Open `source` under `MAX_IMAGE_PIXELS`, and leave Pillow's limit as the host program set it.

    Pillow has only a global limit. It is replaced while the header is read, and during decoding only if the image
    exceeds the host's limit.
    """
    with ExitStack() as exit_stack:
        exit_stack.enter_context(_PILLOW_LIMIT_LOCK)
        host_limit = Pillow.MAX_IMAGE_PIXELS
        exit_stack.callback(setattr, Pillow, "MAX_IMAGE_PIXELS", host_limit)
        Pillow.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS // 2  # Pillow raises its error at twice this setting.
        with Pillow.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image_file:
            if host_limit and image_file.width * image_file.height <= host_limit:
                exit_stack.close()
            yield image_file


def _get_orientation(image_file: Pillow.Image) -> Any:
    return image_file.getexif().get(ExifTags.Base.Orientation, 1)


def _fill_transparency(rgba: Pillow.Image) -> Pillow.Image:
    """Composite `rgba` over a background colour.

    If the opaque area is a line's polygon, that is its median colour. Otherwise it contrasts with the opaque strokes.
    """
    is_opaque = np.asarray(rgba.getchannel("A")) > 127
    if is_opaque.all() or not is_opaque.any():
        background = (255, 255, 255)
    else:
        opaque_levels = np.asarray(rgba.convert("L"))[is_opaque]
        contours, _ = cv2.findContours(is_opaque.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hull_area = cv2.contourArea(cv2.convexHull(np.concatenate(contours)))
        if len(opaque_levels) > _MIN_MASK_SOLIDITY * hull_area and np.ptp(opaque_levels) > _MIN_MASK_CONTRAST:
            background = tuple(np.median(np.asarray(rgba)[is_opaque][:, :3], axis=0).astype(int).tolist())
        else:
            background = (0, 0, 0) if np.quantile(opaque_levels, 0.01) > _MIN_LIGHT_INK else (255, 255, 255)
    return Pillow.alpha_composite(Pillow.new("RGBA", rgba.size, background), rgba)


def _find_page_frames(image_file: Pillow.Image) -> list[int]:
    """Return the indices of the frames of `image_file`, without a TIFF's thumbnails, pyramid levels and masks."""
    if image_file.format != "TIFF":
        return [0]
    frames = [
        (frame.width, frame.getexif().get(_TIFF_SUBFILE_TYPE_TAG, 0)) for frame in ImageSequence.Iterator(image_file)
    ]
    max_pyramid_width = 0.51 * frames[0][0]
    page_indices = [0]
    for index, (width, subfile_type) in enumerate(frames[1:], 1):
        if not subfile_type & _TIFF_NON_PAGE_FLAGS and width > max_pyramid_width:
            page_indices.append(index)
    return page_indices


def _convert_to_uint8(pixels: Array) -> Image:
    """Scale `pixels` to 8 bits from the bit depth that their maximum implies, such as 12 bits in a 16-bit file."""
    value_range = max(float(pixels.max()), 1e-6)
    if pixels.dtype.kind != "f":
        value_range += 1
    bit_depth = np.ceil(np.log2(value_range))
    return np.asarray(np.clip(pixels * 2 ** (8 - bit_depth), 0, 255), np.uint8)


def find_images(path: Path) -> list[Path]:
    """Return the sorted image files in and below `path`."""
    return [file for file in list_files_recursively(path) if file.suffix.lower() in IMAGE_SUFFIXES]


def to_grey(image: Image) -> Image:
    """Return a BGR `image` as grey. A grey `image` is returned unchanged."""
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def resize(image: Image, height: int, width: int | None = None) -> Image:
    """Return `image` scaled to `height` and `width`. If `width` is None, the aspect ratio is kept."""
    width = width or max(1, round(image.shape[1] * height / image.shape[0]))
    is_downscaling = height < len(image) or width < image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC)


def build_contact_sheet(rows: Sequence[Sequence[Image]], gap: int = 6) -> Image:
    """Return one white BGR image that shows `rows` of images, separated by `gap` pixels."""
    row_heights = [max(len(image) for image in row) + gap for row in rows]
    width = max(sum(image.shape[1] + gap for image in row) for row in rows)
    page = np.full((sum(row_heights) + gap, width + gap, 3), 255, np.uint8)
    for row, top in zip(rows, np.cumsum([gap, *row_heights]), strict=False):
        left = gap
        for image in row:
            page[top : top + len(image), left : left + image.shape[1]] = np.atleast_3d(image)
            left += image.shape[1] + gap
    return page


def get_image_format(path: Path) -> ImageFormat:
    """Return the format that the suffix of `path` implies. Raise `InkmillError` unless that is PNG or JPEG."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InkmillError(f"{path} must end in .png or .jpg")
    return "png" if path.suffix.lower() == ".png" else "jpg"


def save_image(path: Path, image: Image) -> None:
    """Write `image` to `path`, overwriting any file. Commands use `storage.output` instead, which protects files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(image, get_image_format(path)))
