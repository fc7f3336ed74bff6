"""The record that a corpus reader yields: a label, and a lazy reference to its image that a worker decodes later."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol

from inkmill.pipelines.corpora.options import ImportOptions
from inkmill.shards import Attribution, Image, SkippedItem, Split
from inkmill.shards.images import ImageTooLargeError, MultiPageImageError, UnreadableImageError, load_image
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.tracking.provenance import Provenance
from inkmill.shards.tracking.regions import format_region

ImageFile = Path | bytes  # The path of an image file, or its contents.
FileHasher = Callable[[ImageFile], str]  # Returns the SHA-256 digest of a file's bytes.
MAX_LINE_LENGTH_PIXELS = 32_000
_MAX_KEY_LENGTH = 80
_DEFAULT_PROVENANCE = Provenance()  # A real scan, with a label by a person.


class ImageLoader(Protocol):
    """A cached image decoder, so that a page is decoded once for all of its lines."""

    def __call__(self, file: ImageFile, apply_exif: bool = True, frame: int | None = None) -> Image:
        """Decode `frame` of `file`. If `apply_exif` is set, its EXIF orientation is applied."""


class InvalidSampleError(Exception):
    """A sample cannot be imported. The argument is the skip reason under which the manifest counts it."""


@dataclass(frozen=True, slots=True)
class ImageSource:
    """A lazy reference to the whole image in `file`. Subclasses extract a part of it."""

    file: ImageFile

    @property
    def files(self) -> Sequence[ImageFile]:
        """Every file that `extract_image` reads."""
        return (self.file,)

    def extract_image(self, load: ImageLoader) -> Image:
        """Return the sample's pixels, decoding the files with `load`."""
        return load(self.file)

    def format_identity(self, hash_file: FileHasher) -> str:
        """Return `repr(self)` with each file replaced by its `hash_file` digest, so that it is independent of paths."""
        identity = repr(self)
        for file in self.files:
            identity = identity.replace(repr(file), hash_file(file))
        return identity

    def format_region(self, hash_file: FileHasher) -> str:
        """Return the value of `Sample.region`, which identifies the files by their `hash_file` digests."""
        if type(self) is ImageSource:
            return format_region(hash_file(self.file))
        return format_region(compute_text_sha256(self.format_identity(hash_file)))


def make_image_loader(colour: bool) -> ImageLoader:
    """Return a loader that decodes to RGB if `colour` is set, and else to grey. It raises `InvalidSampleError`."""

    @lru_cache(maxsize=2)
    def decode_image(file: ImageFile, apply_exif: bool, frame: int | None) -> Image | str:
        """Return the image, or its skip reason. `lru_cache` would not cache an exception."""
        try:
            return load_image(file, colour, apply_exif, frame)
        except ImageTooLargeError as error:
            return error.reason
        except UnreadableImageError as error:
            return "image of several pages" if isinstance(error, MultiPageImageError) else "unreadable image"

    def load_cached_image(file: ImageFile, apply_exif: bool = True, frame: int | None = None) -> Image:
        image_or_reason = decode_image(file, apply_exif, frame)
        if isinstance(image_or_reason, str):
            raise InvalidSampleError(image_or_reason)
        return image_or_reason

    return load_cached_image


def extract_line_image(image_source: ImageSource, load: ImageLoader) -> Image:
    """Return the image of `image_source`, decoded with `load`. Raise `InvalidSampleError` if its size is invalid."""
    image = image_source.extract_image(load)
    if max(image.shape) > MAX_LINE_LENGTH_PIXELS:
        raise InvalidSampleError(f"line over {MAX_LINE_LENGTH_PIXELS:,} pixels long")
    if min(image.shape[:2]) < 2:
        raise InvalidSampleError("one-pixel image")
    return image


@dataclass(frozen=True, slots=True)
class CorpusEntry:
    """One sample of a corpus, before its image is decoded.

    Attributes:
        name: The sample's name in the source. It need not be unique.
        text: The label.
        image_source: The reference to the image.
        page: The file or document that contains the sample, as a path relative to the source.
        writer: The writer's name, or "" if the source gives none.
        split: The split that the source assigns, "unused" if the source excludes the sample, or None.
        provenance: Whether the sample is real, which region it shows, and whether a model labelled it.
    """

    name: str
    text: str
    image_source: ImageSource
    page: str
    writer: str = ""
    split: Split | Literal["unused"] | None = None
    provenance: Provenance = _DEFAULT_PROVENANCE

    @property
    def key(self) -> str:
        """`name`, restricted to the characters that are safe in a tar member's name and in a file name."""
        return re.sub(r"[^A-Za-z0-9_-]+", "_", self.name)[-_MAX_KEY_LENGTH:].strip("_-") or "sample"


CorpusReader = Callable[[Path, ImportOptions], Iterator[CorpusEntry | SkippedItem | Attribution]]
