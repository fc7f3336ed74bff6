"""The record type that real and synthetic handwriting share."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

from numpy.typing import NDArray

Array = NDArray[Any]
Image = Array  # It is uint8, with shape (height, width) for grey or (height, width, 3) for BGR. 255 is white paper.
Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
ImageFormat = Literal["jpg", "png"]
ExportFormat = Literal["pairs", "pylaia", "paddleocr", "imagefolder", "lmdb"]


class Box(TypedDict):
    """The bounding box of the ink of `text`. `box` is [left, top, right, bottom], with right and bottom exclusive."""

    text: str
    box: list[int]


class Boxes(TypedDict):
    """The bounding boxes of a sample's `words` and `graphemes`, each in the order of the label."""

    words: list[Box]
    graphemes: list[Box]


@dataclass(frozen=True, slots=True)
class Sample:
    """An image of handwriting with its label.

    Attributes:
        key: An identifier that is unique in the dataset. It consists of ASCII letters, digits, "-" and "_".
        text: The exact label, in the form that `canonicalise_label` returns.
        writer: The writer's identifier.
        image: The pixels.
        origin: The name of the font, model or page that the ink came from.
        confidence: The confidence, from 0 to 1, of a label that a model predicted. It is None for any other label.
        boxes: The bounding boxes of the words and graphemes, if they were requested.
        encoded: The image file as a shard stores it, if the sample was read from a shard.
        is_real: True if the image is from a scan, and False if a generator rendered it.
        region: The part of a scan that the image shows, from `format_region`. It is empty if unknown or synthetic.
    """

    key: str
    text: str
    writer: str
    image: Image
    origin: str
    confidence: float | None = None
    boxes: Boxes | None = None
    encoded: bytes | None = field(default=None, repr=False)
    is_real: bool = False
    region: str = ""

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model predicted `text`."""
        return self.confidence is not None


@dataclass(frozen=True, slots=True)
class SkippedItem:
    """An input or sample that was skipped for an expected reason.

    Attributes:
        reason: Why it was skipped. The manifest counts skipped items by this string.
        name: The name of the skipped file, font or sample, if it has one.
    """

    reason: str
    name: str = ""
