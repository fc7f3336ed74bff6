"""Further classes for the font set, derived from each base font by its pen, weight, slant, width and tracking."""

import copy
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from inkmill.fonts.catalog import Font
from inkmill.fonts.strokes import Pen
from inkmill.generators.font.writer_style import WriterStyle
from inkmill.shards import Rng

_PENS: tuple[Pen, ...] = "font", "round", "broad"
# The first level of each parameter leaves the font unchanged.
_WEIGHTS = 0.1, 0.8, 1.5  # Field pixels that are added to each edge of a stroke.
_SLANTS = 0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45, -0.6, 0.6  # Horizontal shift per pixel of height.
_STRETCHES = 1, 0.72, 1.4  # Factors on the width.
_TRACKINGS = 0, 4, 9, 15  # Field pixels between letters.


class FontVariant(NamedTuple):
    """The rendering parameters that distinguish one class from the other classes of its base font.

    They have the meanings of the `WriterStyle` and `Geometry` fields of the same names.
    """

    pen: Pen
    weight: float
    slant: float
    stretch: float
    tracking: float

    def apply_to(self, style: WriterStyle, font: Font, rng: Rng) -> WriterStyle:
        """Return `style` with this variant's parameters, each jittered by `rng` within a fraction of one level.

        If `font` is a variable font, each weight level also selects another instance of its axes.
        """
        geometry = copy.replace(
            style.geometry,
            slant=self.slant + rng.uniform(-0.02, 0.02),
            stretch=self.stretch * rng.uniform(0.97, 1.03),
            distortion_level=1,
        )
        last_instance_index = len(font.instances) - 1
        instance_index = last_instance_index * _WEIGHTS.index(self.weight) // (len(_WEIGHTS) - 1)
        return copy.replace(
            style,
            axes=font.instances[instance_index],
            pen=self.pen,
            weight=self.weight + rng.uniform(-0.08, 0.08),
            tracking=self.tracking + rng.uniform(-0.3, 0.3),
            geometry=geometry,
        )


@cache
def list_variants(has_outlines: bool) -> list[FontVariant]:
    """Return every variant of a font, in farthest-point order, so that any prefix is as distinct as it can be.

    Args:
        has_outlines: False for a font of centre lines, which can only be drawn with a nib.
    """
    pens = _PENS if has_outlines else _PENS[1:]
    variants = [FontVariant(*levels) for levels in product(pens, _WEIGHTS, _SLANTS, _STRETCHES, _TRACKINGS)]
    # Neighbouring levels of each parameter are about one unit apart.
    points = np.array(
        [
            [
                *(0.7 if variant.pen == pen else 0.0 for pen in pens),
                variant.weight / 0.7,
                variant.slant / 0.15,
                np.log(variant.stretch) / 0.33,
                variant.tracking / 5,
            ]
            for variant in variants
        ]
    )
    coordinates = np.rint(1000 * points).astype(np.int64)  # Integers break ties alike on every CPU.
    min_distances = np.full(len(variants), np.iinfo(np.int64).max)
    ordered_variants = []
    for _ in variants:
        index = int(min_distances.argmax())
        ordered_variants.append(variants[index])
        min_distances = np.minimum(min_distances, ((coordinates - coordinates[index]) ** 2).sum(axis=1))
    return ordered_variants
