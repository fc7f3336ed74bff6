"""The base classes of the trainers of `inkmill train`. A training run is a sequence of phases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.imitation.training_config import TrainingConfig
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.training import loop
from inkmill.generators.training.devices import get_rank, get_world_size
from inkmill.generators.training.loop import Losses
from inkmill.shards import Rng
from inkmill.shards.storage.output import OutputDirectory
from inkmill.shards.text import format_graphemes


def _pass_rng(rng: Rng) -> Rng:
    """Return `rng` as the batch, for a phase that samples its data inside the training step."""
    return rng


class Phase(NamedTuple):
    """Consecutive training steps with one objective.

    Attributes:
        step_count: The number of steps.
        train_step: Takes the index of a step within the phase and its batch, updates weights, and returns the losses.
        sample_batch: Draws a batch. It is pickled for the loader's workers, so it must not refer to a network.
    """

    step_count: int
    train_step: Callable[[int, Any], Losses]
    sample_batch: Callable[[Rng], Any] = _pass_rng


class Trainer(ABC):
    """Produces a model from its `data`. Open one with `open_trainer`."""

    data: TrainingData

    @abstractmethod
    def train(self, output_directory: Path, restart: bool = False) -> None:
        """Finish the run in `output_directory`. With `restart`, a run with other settings is first moved aside."""

    def format_summary(self, output_directory: Path) -> str:
        """Return one line that describes the finished model in `output_directory`."""
        metadata = GeneratorMetadata.read(output_directory)
        summary = (
            f"{output_directory}: a model of {len(metadata.charset):,} graphemes,"
            f" trained on {metadata.format_training_sources()}"
        )
        if self.data.missing_graphemes:
            summary += f"; it cannot write {format_graphemes(self.data.missing_graphemes)}"
        if metadata.illegible:
            summary += f"; it does not yet write {format_graphemes(metadata.illegible)} legibly"
        return summary


class PhasedTrainer(Trainer):
    """A trainer that runs its phases in the resumable training loop.

    Attributes:
        config: The training options.
        device: The device of the networks.
        phases: The phases, in order.
        checkpoint_components: The networks and optimisers that a checkpoint stores, by their keys in it.
        settings: Everything that determines the weights, as JSON. A checkpoint resumes only under equal settings.
    """

    config: TrainingConfig
    device: torch.device
    phases: list[Phase]
    checkpoint_components: dict[str, nn.Module | Optimizer]
    settings: dict[str, Any]

    @abstractmethod
    def write_preview(self, output: OutputDirectory, step: int) -> None:
        """Write to `output` a sheet of the model's samples after `step` steps."""

    @abstractmethod
    def save(self, output: OutputDirectory) -> None:
        """Write the model file to `output`."""

    def train(self, output_directory: Path, restart: bool = False) -> None:
        step_counts = [phase.step_count for phase in self.phases]
        samplers = [phase.sample_batch for phase in self.phases]
        run = loop.TrainingRun(
            settings=self.settings,
            module=self.__module__,
            seed=self.config.seed,
            step_count=sum(step_counts),
            components=self.checkpoint_components,
            sample_batch=partial(_sample_batch, step_counts, samplers, self.config.seed, get_rank(), get_world_size()),
            train_step=self.train_step,
            save=self.save,
            write_preview=self.write_preview,
        )
        loop.train(output_directory, run, self.device, restart)

    def train_step(self, step: int, batch: Any) -> Losses:
        """Train on `batch` in the phase that contains the run's `step`, and return the losses."""
        phase_index, phase_step = _locate_step([phase.step_count for phase in self.phases], step)
        return self.phases[phase_index].train_step(phase_step, batch)

    def format_summary(self, output_directory: Path) -> str:
        summary = super().format_summary(output_directory)
        if GeneratorMetadata.read(output_directory).illegible:
            summary += ". To train it further, make it the --start of a new run"
        return summary


def _locate_step(step_counts: Sequence[int], step: int) -> tuple[int, int]:
    """Return the index of the phase that contains `step`, and the step within it. The last phase is unbounded."""
    for phase_index, step_count in enumerate(step_counts[:-1]):
        if step < step_count:
            return phase_index, step
        step -= step_count
    return len(step_counts) - 1, step


def _sample_batch(
    step_counts: Sequence[int],
    samplers: Sequence[Callable[[Rng], Any]],
    seed: int,
    rank: int,
    world_size: int,
    step: int,
) -> Any:
    phase_index, _ = _locate_step(step_counts, step)
    return samplers[phase_index](Rng(seed, step * world_size + rank, "batch"))
