"""The default settings of each recogniser architecture, and the metadata of recogniser and language model files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from inkmill.generators.training.weights import ModelMetadata
from inkmill.shards import Attribution

LINE_HEIGHT = 32  # Height in pixels of the images that the VATr++ and flow networks process.
FRAME_STRIDE = 4  # Pixels per CTC frame in the recogniser of those networks.
STARTER_RECOGNISER_PATH = Path(__file__).with_name("starter") / "model.safetensors"
STARTER_LANGUAGES = "en fr de es it pt nl pl cs sv da fi ro hu tr".split()  # The starter was trained on their letters.
DEFAULT_TROCR_MODEL = "microsoft/trocr-base-handwritten"

Arch = Literal["quick", "medium", "van", "crnn", "csan", "htr-vt", "kang", "michael", "lt", "vlt", "trocr"]
LANGUAGE_MODEL_ARCHS = "quick", "medium"  # Training gives these a language model. The others decode as published.


class ArchDefaults(NamedTuple):
    """The default settings of an architecture.

    Attributes:
        height: Input height in pixels.
        stride: Pixels per CTC frame, or 0 if the network takes a square image and has no frames.
        lr: Peak learning rate.
        uses_muon: Whether to train with Muon. If False, AdamW is used, since orthogonalising the network's large
            matrices would cost more than the rest of the step.
        is_for_manuscripts: Whether the paper is whitened, cramped writing is widened, and training adds ruled lines.
    """

    height: int
    stride: int
    lr: float
    uses_muon: bool = True
    is_for_manuscripts: bool = False


ARCH_DEFAULTS: dict[Arch, ArchDefaults] = {
    "quick": ArchDefaults(height=32, stride=4, lr=4e-3),
    "medium": ArchDefaults(height=48, stride=6, lr=3e-3, is_for_manuscripts=True),
    "van": ArchDefaults(height=64, stride=8, lr=2e-3),
    "crnn": ArchDefaults(height=128, stride=8, lr=2e-3),
    "csan": ArchDefaults(height=128, stride=8, lr=1e-3),
    "htr-vt": ArchDefaults(height=64, stride=4, lr=2e-4, uses_muon=False),
    "kang": ArchDefaults(height=64, stride=16, lr=2e-4, uses_muon=False),
    "michael": ArchDefaults(height=64, stride=8, lr=2e-3),
    "lt": ArchDefaults(height=128, stride=8, lr=1e-3),
    "vlt": ArchDefaults(height=128, stride=8, lr=1e-3),
    "trocr": ArchDefaults(height=384, stride=0, lr=5e-5, uses_muon=False),
}


class RecogniserMetadata(ModelMetadata):
    """The metadata of a recogniser file.

    Attributes:
        arch: Name of the architecture.
        height: Input height in pixels.
        colour: Whether the input has three channels, and not one.
        shrink: Divisor of every layer width.
        classes: The graphemes, in the form in which they appear on the page. Class 0 is the blank, and these follow.
        counts: Count of each grapheme in the real training labels or, without any, in the synthetic ones.
        stretch: Factor by which a line is widened for inference.
        leftward: Whether the training lines with right-to-left letters run right to left. None if they disagree.
        credits: Attributions of the training data and of any pretrained model.
        backbone: The Hugging Face configuration of a TrOCR network.
    """

    command: ClassVar[str] = "htr train"
    arch: Arch
    height: int
    colour: bool
    shrink: int
    classes: list[str]
    counts: dict[str, int]
    stretch: float = 1
    leftward: bool | None = None
    credits: list[Attribution] = []
    backbone: dict[str, Any] = {}

    def copy_with_classes(self, graphemes: Iterable[str]) -> Self:
        """Return a copy in which those of `graphemes` that have no class follow the existing classes, sorted."""
        return self.model_copy(update={"classes": self.classes + sorted(set(graphemes) - set(self.classes))})


class LanguageModelMetadata(ModelMetadata):
    """The metadata of a language model file.

    Attributes:
        holds: A privacy notice for anyone who inspects the file.
        classes: The recogniser's classes, followed by any other graphemes of the text.
        weight: Weight of the language model in the beam search, selected on validation lines.
        credits: Attributions of the text.
    """

    command: ClassVar[str] = "htr train (its language model)"
    holds: str = "Counts of runs of graphemes in the training labels. The labels can be recovered from them."
    classes: list[str]
    weight: float
    credits: list[Attribution]


def locate_recogniser(name: Path | str) -> Path:
    """Return `name` as a path. "starter" gives the packaged recogniser, unless a path of that name exists."""
    return STARTER_RECOGNISER_PATH if str(name) == "starter" and not Path(name).exists() else Path(name)
