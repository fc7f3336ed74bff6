"""The base class of the models that read archetypes, VATr++ and the flow model, and their file format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from inkmill.generators.imitation.config import ModelType
from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.imitation.styles import Crop, Prompt
from inkmill.generators.options import Device
from inkmill.generators.training.devices import select_device
from inkmill.generators.training.layers import export_arrays, load_arrays
from inkmill.generators.training.weights import Arrays
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import VatrArchitecture
from inkmill.generators.vatr.network import ArchetypeTransformer
from inkmill.shards import Array, Attribution, Image, InkmillError, deduplicate_attributions


class ArchetypeModel(nn.Module, ABC):
    """A generator network with its alphabet and its writers' styles. Subclasses add their networks, untrained.

    Args:
        architecture: The hyperparameters of the networks.
        alphabet: The graphemes and their archetypes.
        device: The device of the networks.
    """

    model_type: ClassVar[ModelType]
    generator: ArchetypeTransformer

    def __init__(self, architecture: VatrArchitecture, alphabet: Alphabet, device: torch.device) -> None:
        super().__init__()
        self.architecture = architecture
        self.alphabet = alphabet
        self.device = device
        self.archetypes = torch.from_numpy(alphabet.archetypes).to(device).float()
        self.styles: dict[str, Tensor] = {}
        self.attributions: list[Attribution] = []

    @classmethod
    def load(cls, path: Path, device_name: Device | None = None, optimise_for_cpu: bool = True) -> Self:
        """Load a model in evaluation mode.

        Args:
            path: A model file, or the directory that contains it.
            device_name: The device to load it on. None selects the default device.
            optimise_for_cpu: Call `optimise_for_cpu` if that device is the CPU. GPU libraries have such optimisations.
        """
        metadata, arrays = GeneratorMetadata.load(path)
        if metadata.model_type != cls.model_type:
            raise InkmillError(f"{path} has the model type {metadata.model_type}, but {cls.model_type} is required")
        device = select_device(device_name)
        alphabet = Alphabet(metadata.symbols or metadata.charset, arrays.pop("archetypes"))
        model = cls(VatrArchitecture.model_validate(metadata.size), alphabet, device).eval()
        styles = torch.from_numpy(arrays.pop("styles")).to(device).float()
        model.styles = dict(zip(metadata.writers, styles, strict=True))
        model.attributions = metadata.credits
        # The file omits the prefix "generator." from the names of the generator's tensors.
        weights = {name if "recogniser." in name else f"generator.{name}": array for name, array in arrays.items()}
        load_arrays(model, weights)
        if optimise_for_cpu and device.type == "cpu":
            model.optimise_for_cpu()
        return model

    @abstractmethod
    def encode_style(self, crops: Sequence[Crop]) -> Tensor:
        """Return the style of the writer of `crops`, of shape (tokens, channels)."""

    @abstractmethod
    def render_lines(self, prompts: Sequence[Prompt]) -> list[Image]:
        """Return an image of `LINE_HEIGHT` for each of `prompts`. They give the same pixels in any process."""

    @abstractmethod
    def compute_margins(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> list[Array]:
        """Return for each grapheme of `prompts` the nats by which a recogniser prefers another reading of `images`."""

    @abstractmethod
    def optimise_for_cpu(self) -> None:
        """Replace layers by faster equivalents. The model can then no longer be trained or saved."""

    def serialize(self, charset: list[str], illegible: Sequence[str] = ()) -> bytes:
        """Return the contents of a model file that writes `charset`, except for the graphemes in `illegible`."""
        metadata = GeneratorMetadata(
            model_type=self.model_type,
            size=self.architecture.model_dump(mode="json"),
            charset=charset,
            symbols=self.alphabet.graphemes,
            illegible=list(illegible),
            writers=list(self.styles),
            credits=deduplicate_attributions(self.attributions),
        )
        styles = np.array([style.cpu().numpy() for style in self.styles.values()], np.float16)
        return metadata.serialize(self._export_weights() | {"styles": styles, "archetypes": self.alphabet.archetypes})

    def _export_weights(self) -> Arrays:
        return {name.removeprefix("generator."): array for name, array in export_arrays(self).items()}
