"""The graphemes that a model reads or writes, each with an ID and an archetype bitmap."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

import numpy as np

from inkmill.fonts.unifont import Unifont, read_archetypes
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.vatr.architecture import SLOT_PIXELS
from inkmill.shards import Image
from inkmill.shards.storage.files import compute_text_sha256
from inkmill.shards.text import add_mirrored_forms, get_visual_graphemes


class Alphabet:
    """A grapheme's ID is its index in `graphemes`, and its class in a recogniser is that ID plus 1.

    Args:
        graphemes: The graphemes, sorted, so that the space is first.
        archetypes: Their bitmaps, of shape (graphemes, SLOT_PIXELS, SLOT_PIXELS).
    """

    def __init__(self, graphemes: list[str], archetypes: Image) -> None:
        self.graphemes = graphemes
        self.archetypes = archetypes
        self._ids = {grapheme: grapheme_id for grapheme_id, grapheme in enumerate(graphemes)}

    @classmethod
    def from_graphemes(
        cls,
        graphemes: Collection[str],
        writable_graphemes: set[str],
        archetypes_path: Path | None = None,
        unifont_path: Path | None = None,
    ) -> Self:
        """Build an alphabet of the space and `graphemes`.

        Args:
            graphemes: The graphemes that the model reads.
            writable_graphemes: Those that it also writes. The others get blank archetypes.
            archetypes_path: The output of `inkmill archetypes`, whose bitmaps override Unifont's.
            unifont_path: Unifont's file. The default is the system's.
        """
        bitmaps = read_archetypes(archetypes_path) if archetypes_path else {}
        if missing := writable_graphemes - bitmaps.keys():
            unifont = Unifont(unifont_path)
            bitmaps |= {grapheme: unifont.render_archetype(grapheme) for grapheme in sorted(missing)}
        sorted_graphemes = sorted({" ", *graphemes})
        blank = np.zeros((SLOT_PIXELS, SLOT_PIXELS), np.uint8)
        archetypes = [bitmaps[grapheme] if grapheme in writable_graphemes else blank for grapheme in sorted_graphemes]
        return cls(sorted_graphemes, np.stack(archetypes))

    @classmethod
    def from_training_data(
        cls, data: TrainingData, archetypes_path: Path | None = None, unifont_path: Path | None = None
    ) -> Self:
        """Build the alphabet of a run on `data`. `archetypes_path` and `unifont_path` are as in `from_graphemes`."""
        return cls.from_graphemes(
            add_mirrored_forms(data.graphemes), add_mirrored_forms(data.charset), archetypes_path, unifont_path
        )

    def __len__(self) -> int:
        return len(self.graphemes)

    def __contains__(self, grapheme: str) -> bool:
        return grapheme in self._ids

    def get_grapheme_ids(self, graphemes: Iterable[str]) -> list[int]:
        """Return the ID of each of `graphemes`."""
        return [self._ids[grapheme] for grapheme in graphemes]

    def encode(self, label: str) -> list[int]:
        """Return the IDs of the graphemes of `label`, in visual order from left to right."""
        return self.get_grapheme_ids(get_visual_graphemes(label))

    def compute_checksum(self) -> str:
        """Return the SHA-256 digest by which run.json identifies the archetypes."""
        return compute_text_sha256(self.archetypes.tobytes().hex())
