"""The header of a neural generator's model file, and the location of that file."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import model_validator

from inkmill.generators.imitation.config import ModelType
from inkmill.generators.recognition.config import RecogniserMetadata
from inkmill.generators.training.weights import ModelMetadata, resolve_model_file
from inkmill.shards import Attribution

STARTER_EXEMPLAR_PATH = Path(__file__).parents[1] / "exemplar" / "starter" / "model.safetensors"


class GeneratorMetadata(ModelMetadata):
    """The header of a file that `inkmill train` wrote.

    Attributes:
        model_type: Selects the code that opens the file.
        size: The fields of a `VatrArchitecture`. An exemplar model has none.
        charset: The graphemes that the model was trained to write.
        symbols: The model's alphabet, which includes graphemes that it only reads. For an exemplar model, the
            positional forms of its exemplars.
        illegible: The graphemes of `charset` that failed the legibility check at the end of training.
        writers: The names of the writers whose styles the file stores.
        hands: The names of an exemplar model's exemplar sets: those of `writers`, and those that are only fallbacks.
        recogniser: The header of the recogniser inside an exemplar model.
        credits: The attributions of the training data.
    """

    command: ClassVar[str] = "train"
    model_type: ModelType
    size: dict[str, Any] | None = None
    charset: list[str]
    symbols: list[str] = []
    illegible: list[str] = []
    writers: list[str]
    hands: list[str] = []
    recogniser: RecogniserMetadata | None = None
    credits: list[Attribution]

    @model_validator(mode="before")
    @classmethod
    def _infer_model_type(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Add `model_type` to a header of format versions 1 to 4, which did not declare it."""
        if "model_type" in fields:
            return fields
        architecture = fields.get("size")
        if architecture is None:
            return fields | {"model_type": "exemplar"}
        return fields | {"model_type": "flow" if architecture.get("latent") else "vatr"}

    def format_training_sources(self) -> str:
        """Return the names of the corpora that the model was trained on, or "fonts" if there were none."""
        return "; ".join(credit.name for credit in self.credits if credit.kind == "corpus") or "fonts"


def locate_model(name: Path | str | None) -> Path:
    """Return the model file of `name`: a file, a run directory, or None or "starter" for the packaged model."""
    if not name or (str(name) == "starter" and not Path(name).exists()):
        return STARTER_EXEMPLAR_PATH
    return resolve_model_file(Path(name))
