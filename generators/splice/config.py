"""Options of the splice generator."""

from inkmill.generators.options import ModelPath, StoreBoxes, StylesPath
from inkmill.shards import Config


class SpliceConfig(Config):
    """Options of `--generator splice`.

    `styles` is the dataset of real lines that is cut into letters, and `model` is the recogniser that aligns them.
    """

    model: ModelPath = None
    styles: StylesPath = None
    boxes: StoreBoxes = False
