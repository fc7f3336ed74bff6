"""Converting the checkpoint of a flow run, finished or not, into a model file.

A checkpoint holds only weights. The alphabet and the writers' styles are rebuilt from the inputs of the run.
"""

import logging
from pathlib import Path

import torch

from inkmill.generators.imitation.metadata import GeneratorMetadata, locate_model
from inkmill.generators.imitation.phases import Trainer
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.legacy.flow.aligned import AlignedLine
from inkmill.generators.legacy.flow.config import FLOW_ARCHITECTURE, FlowConversionConfig, is_flow_run
from inkmill.generators.legacy.flow.model import FlowModel
from inkmill.generators.legacy.flow.style_lines import align_real_lines, render_font_line, sample_real_line
from inkmill.generators.options import Device
from inkmill.generators.training.checkpoints import restore_checkpoint
from inkmill.generators.training.devices import get_rank, select_device
from inkmill.generators.training.run_file import CHECKPOINT_FILE, RUN_FILE, read_run_file
from inkmill.generators.training.weights import MODEL_FILE, resolve_model_file
from inkmill.generators.vatr.alphabet import Alphabet
from inkmill.generators.vatr.architecture import EncoderMetadata
from inkmill.shards import Attribution, InkmillError, Rng
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.storage.output import open_output_directory
from inkmill.shards.text import add_mirrored_forms

_MAX_STORED_STYLES = 100

logger = logging.getLogger(__name__)


class FlowCheckpointConverter(Trainer):
    """Writes the model of a stored flow run, with no further training.

    Args:
        config: The options of the command that started the run.
        device: The device on which the styles are encoded. None selects the default device.
    """

    def __init__(self, config: FlowConversionConfig, device: Device | None = None) -> None:
        self.config = config
        self.data = TrainingData(config)
        alphabet = Alphabet.from_training_data(self.data, config.archetypes, config.unifont)
        self.model = FlowModel(FLOW_ARCHITECTURE, alphabet, select_device(device)).eval()

    def train(self, output_directory: Path, restart: bool = False) -> None:
        """Convert the checkpoint in `output_directory`. It is left unchanged, and so is an existing model file."""
        if restart or not is_flow_run(output_directory):
            raise InkmillError(f"a flow model cannot be trained; {output_directory} must hold its {CHECKPOINT_FILE}")
        if get_rank():
            return
        with open_output_directory(output_directory, "training run", [RUN_FILE]) as output:
            self._check_inputs(output_directory)
            if (output_directory / MODEL_FILE).exists():
                logger.warning(
                    f"{output_directory} holds a flow model, which cannot be trained further."
                    f" To convert its {CHECKPOINT_FILE} again, move {MODEL_FILE} away."
                )
                return
            networks = {"generator": self.model.generator, "recogniser": self.model.recogniser}
            completed_steps, _ = restore_checkpoint(output_directory, networks)
            logger.warning(
                f"{output_directory} holds a flow run, which cannot be trained further."
                f" Converting its checkpoint of step {completed_steps:,} to a model."
            )
            output.write(MODEL_FILE, self._serialize_model())

    def _check_inputs(self, directory: Path) -> None:
        """Raise `InkmillError` unless the inputs are those that run.json in `directory` records."""
        config = self.config
        settings = self.data.compute_checksums() | {
            "seed": config.seed,
            "start": compute_file_sha256(locate_model(config.start)) if config.start else None,
            "encoder": compute_file_sha256(resolve_model_file(config.encoder)) if config.encoder else None,
            "archetypes": self.model.alphabet.compute_checksum(),
        }
        if changes := read_run_file(directory).find_changed_settings(settings):
            raise InkmillError(
                f"Cannot convert the flow checkpoint {directory / CHECKPOINT_FILE}: {'; '.join(changes)}."
                " Give the options that started the run, or pass --restart to train an exemplar model."
            )

    @torch.no_grad()
    def _serialize_model(self) -> bytes:
        self.model.attributions = self._collect_attributions()
        self.model.styles = {
            name: self.model.encode_aligned_style(line, range(len(line.grapheme_ids)))
            for name, line in self._build_style_lines().items()
        }
        illegible = self.model.find_illegible_graphemes(sorted(add_mirrored_forms(self.data.charset)))
        return self.model.serialize(self.data.charset, illegible)

    def _collect_attributions(self) -> list[Attribution]:
        attributions = list(self.data.attributions)
        if self.config.start:
            attributions += GeneratorMetadata.read(locate_model(self.config.start)).credits
        if self.config.encoder:
            attributions += EncoderMetadata.read(self.config.encoder).credits
        return attributions

    def _build_style_lines(self) -> dict[str, AlignedLine]:
        """Return a long line of each writer to store: the real writers or, without real data, font writers."""
        seed = self.config.seed
        if not self.data.dataset:
            return {
                f"font-{index:03d}": render_font_line(self.data, self.model.alphabet, Rng(seed, f"(None, {index})"))
                for index in range(_MAX_STORED_STYLES)
            }
        lines_by_writer = align_real_lines(self.data.dataset, self.model)
        rng = Rng(seed, "styles")
        names = sorted(rng.shuffled(sorted(lines_by_writer))[:_MAX_STORED_STYLES])
        return {name: sample_real_line(lines_by_writer[name], rng) for name in names}
