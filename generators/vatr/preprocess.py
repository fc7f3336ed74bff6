"""Preparing a word image as the input of the VATr++ networks."""

from inkmill.generators.imitation.styles import Crop
from inkmill.generators.recognition.preprocess import prepare_word
from inkmill.generators.vatr.architecture import SLOT_PIXELS
from inkmill.shards import Image
from inkmill.shards.text import split_graphemes


def resize_to_slots(crop: Crop) -> Image:
    """Return the image of `crop` at `LINE_HEIGHT` and, if its text is known, `SLOT_PIXELS` wide for each grapheme."""
    width = SLOT_PIXELS * len(split_graphemes(crop.text)) if crop.text else None
    return prepare_word(crop.image, width)
