"""The training loop, which resumes from a checkpoint with bit-identical results.

The batch and the random draws of a step depend only on the seed and the step index. The networks, the optimisers
and that index are therefore the complete state of a run.
"""

import logging
import math
import multiprocessing
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, groupby
from multiprocessing.context import BaseContext
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from inkmill.generators.training.checkpoints import (
    Components,
    read_checkpoint,
    restore_checkpoint,
    serialize_checkpoint,
)
from inkmill.generators.training.curves import write_curves
from inkmill.generators.training.devices import (
    autocast_bfloat16,
    broadcast_buffers,
    describe_device,
    get_rank,
    get_world_size,
    wait_for_ranks,
)
from inkmill.generators.training.run_file import CHECKPOINT_FILE, RUN_FILE, RunFile, read_run_file
from inkmill.generators.training.weights import FORMAT_VERSION, MODEL_FILE
from inkmill.shards import InkmillError, Rng
from inkmill.shards.execution.parallel import get_cpu_count
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.storage.fingerprint import compute_code_fingerprint
from inkmill.shards.storage.output import OutputDirectory, open_output_directory

logger = logging.getLogger(__name__)

Losses = dict[str, Tensor]

CHECKPOINT_INTERVAL_SECONDS = 60
MIXED_PRECISION_DEVICES = ("cuda",)  # On these device types, the whole of every step runs under autocast.
_STEPS_PER_RECORD = 20  # The losses of this many steps are averaged into one point of a loss curve.
_MAX_LOADER_WORKERS = 8
_OUTPUT_PATTERNS = RUN_FILE, CHECKPOINT_FILE, "*.safetensors", "losses.*", "metrics.json", "samples/*.png"


@dataclass(frozen=True)
class TrainingRun[Batch]:
    """The definition of a training run.

    Attributes:
        settings: JSON values that determine the weights. A checkpoint resumes only with equal settings.
        module: Name of the trainer's module. run.json records a fingerprint of its code.
        seed: Seed from which torch is reseeded before each step.
        step_count: Total number of steps, including those of a resumed checkpoint.
        components: The networks and optimisers that a checkpoint stores, by name.
        sample_batch: Returns the batch of a step index. It is pickled for the loader workers, so it must not
            reference a network.
        train_step: Trains on a step index and its batch, and returns the losses to record.
        save: Writes the finished model.
        write_preview: Called with the number of completed steps before each checkpoint.
        get_progress: Maps the number of completed steps to a fraction from 0 to 1, for a run with a time budget.
        steps_per_group: Number of consecutive steps whose batches share work, and so go to one loader worker.
    """

    settings: dict[str, Any]
    module: str
    seed: int
    step_count: int
    components: Components
    sample_batch: Callable[[int], Batch]
    train_step: Callable[[int, Batch], Losses]
    save: Callable[[OutputDirectory], None] = lambda output: None
    write_preview: Callable[[OutputDirectory, int], None] = lambda output, step: None
    get_progress: Callable[[int], float] | None = None
    steps_per_group: int = 1

    def compute_progress(self, completed_steps: int) -> float:
        """Return the fraction of the run that is complete after `completed_steps`."""
        if self.get_progress:
            return self.get_progress(completed_steps)
        return completed_steps / self.step_count if self.step_count else 1


def train[Batch](output_directory: Path, run: TrainingRun[Batch], device: torch.device, restart: bool = False) -> None:
    """Train `run` to completion on `device`, resuming from the checkpoint in `output_directory` if there is one.

    A stored run that cannot be resumed raises InkmillError or, with `restart`, is moved to a backup directory.
    """
    if get_rank() > 0:
        wait_for_ranks()  # Rank 0 prepares the directory first.
        _run_steps(output_directory, None, run, device)
        return
    with open_output_directory(output_directory, "training run", [RUN_FILE]) as output:
        if conflict := _find_resume_conflict(output_directory, run):
            if not restart:
                raise InkmillError(
                    f"Cannot resume {output_directory}: {conflict}. Pass --restart, or use another output directory."
                )
            backup_directory = output.move_to_backup()
            logger.warning(f"The earlier run in {output_directory} was moved to {backup_directory}")
        output.register_existing_files(*_OUTPUT_PATTERNS)
        output.check_replaceable(
            CHECKPOINT_FILE, MODEL_FILE, "losses.csv", "losses.png", "metrics.json", "language-model.safetensors"
        )
        if not (output_directory / CHECKPOINT_FILE).exists():
            code_fingerprint = compute_code_fingerprint([run.module])
            run_file = RunFile(format_version=FORMAT_VERSION, code=code_fingerprint, settings=run.settings)
            output.write_json(RUN_FILE, run_file.model_dump())
        wait_for_ranks()
        final_checkpoint = _run_steps(output_directory, output, run, device)
        if final_checkpoint or not (output_directory / MODEL_FILE).exists():
            run.save(output)
        if final_checkpoint:  # It is written last, so that a finished checkpoint implies a current model file.
            output.write(CHECKPOINT_FILE, final_checkpoint)


def _find_resume_conflict(directory: Path, run: TrainingRun[Any]) -> str | None:
    """Return the reason why `run` cannot continue the trained weights in `directory`, or None if there is none."""
    if not (directory / RUN_FILE).exists():
        return None
    run_file = read_run_file(directory)
    if not (directory / CHECKPOINT_FILE).exists():
        return "it contains a finished model, but no checkpoint" if (directory / MODEL_FILE).exists() else None
    conflicts = run_file.find_changed_settings(run.settings)
    completed_steps = read_checkpoint(directory)["step"]
    if completed_steps > run.step_count:
        conflicts.append(f"the run has {run.step_count:,} steps, but {CHECKPOINT_FILE} is at step {completed_steps:,}")
    return "; ".join(conflicts) or None


def _run_steps[Batch](
    directory: Path, output: OutputDirectory | None, run: TrainingRun[Batch], device: torch.device
) -> bytes | None:
    """Restore the checkpoint in `directory` and run the remaining steps.

    Only rank 0 has an `output`, and only it creates checkpoints.

    Returns:
        The final checkpoint, which is not written yet. None if no step remained or `output` is None.
    """
    first_step, history = restore_checkpoint(directory, run.components)
    networks = [component for component in run.components.values() if isinstance(component, nn.Module)]
    unrecorded_losses: list[Losses] = []
    checkpoint_deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
    progress = run.compute_progress(first_step)
    steps = range(first_step, run.step_count if progress < 1 else first_step)
    if steps and output:
        logger.info(f"Training {directory} on {describe_device(device)}, from step {first_step:,}")

    with track_progress(f"Training {directory}", 1, progress) as advance_progress:
        for step, batch in enumerate(_load_batches(run, steps, device), first_step):
            torch.manual_seed(Rng(run.seed, step, "torch").randrange(1 << 32) + get_rank())
            with autocast_bfloat16(device) if device.type in MIXED_PRECISION_DEVICES else nullcontext():
                losses = run.train_step(step, batch)
            # The losses stay on the device, since reading one would wait for the GPU.
            unrecorded_losses.append({name: loss.detach() for name, loss in losses.items()})

            completed_steps = step + 1
            previous_progress = progress
            progress = run.compute_progress(completed_steps)
            advance_progress(progress - previous_progress)
            is_finished = progress >= 1
            if completed_steps % _STEPS_PER_RECORD and not is_finished:
                continue

            history.append({"step": completed_steps} | _average_losses(unrecorded_losses, completed_steps))
            unrecorded_losses.clear()
            broadcast_buffers(networks)
            now = time.monotonic()
            if output and (is_finished or now > checkpoint_deadline):
                _check_weights_finite(networks, completed_steps)
                run.write_preview(output, completed_steps)
                write_curves(output, history)
                checkpoint = serialize_checkpoint(run.components, completed_steps, history)
                if is_finished:
                    return checkpoint
                output.write(CHECKPOINT_FILE, checkpoint)
                # The interval grows with the time that a checkpoint takes, so a large network is saved less often.
                checkpoint_seconds = time.monotonic() - now
                checkpoint_deadline = now + max(1, checkpoint_seconds) * CHECKPOINT_INTERVAL_SECONDS
            if is_finished:
                break
    return None


def _average_losses(step_losses: Sequence[Losses], completed_steps: int) -> dict[str, float]:
    """Return the mean of each loss in `step_losses`, which end at `completed_steps`. Every value must be finite."""
    values_by_name = defaultdict(list)
    for step, losses in enumerate(step_losses, completed_steps - len(step_losses)):
        for name, loss in losses.items():
            value = loss.item()
            if not math.isfinite(value):
                raise InkmillError(f"The {name} loss is not finite at step {step:,}. Lower the learning rate.")
            values_by_name[name].append(value)
    return {name: round(fmean(values), 5) for name, values in values_by_name.items()}


def _check_weights_finite(networks: Sequence[nn.Module], completed_steps: int) -> None:
    """Raise InkmillError if a tensor of `networks` is not finite. A finite loss can have a gradient that is not."""
    tensors = (tensor for network in networks for tensor in (*network.parameters(), *network.buffers()))
    is_finite = [tensor.isfinite().all() for tensor in tensors]
    if is_finite and not torch.stack(is_finite).all():
        raise InkmillError(f"The weights are not finite at step {completed_steps:,}. Lower the learning rate.")


def count_loader_workers(device: torch.device) -> int:
    """Return the number of data loader processes for `device`. On the CPU it is 0: the network needs every core."""
    if device.type == "cpu":
        return 0
    return min(_MAX_LOADER_WORKERS, get_cpu_count() // get_world_size())


@dataclass
class _StepDataset(Dataset[Any]):
    """A dataset whose item at a step index is the whole batch of that step."""

    sample_batch: Callable[[int], Any]

    def __getitem__(self, step: int) -> Any:
        return self.sample_batch(step)


def _load_batches[Batch](run: TrainingRun[Batch], steps: range, device: torch.device) -> Iterator[Batch]:
    """Return an iterator over the batches of `steps`, which worker processes prepare if `device` is a GPU."""
    worker_count = count_loader_workers(device)
    group_size = run.steps_per_group if worker_count else 1
    step_groups = (list(group) for _, group in groupby(steps, lambda step: step // group_size))
    loader = DataLoader(
        _StepDataset(run.sample_batch),
        batch_sampler=step_groups,
        num_workers=worker_count,
        collate_fn=_collate_unchanged,
        worker_init_fn=_initialize_worker,
        multiprocessing_context=_get_worker_context(run.module) if worker_count else None,
    )
    return chain.from_iterable(loader)


def _get_worker_context(module: str) -> BaseContext:
    """Return a context that does not fork from the trainer, whose threads may hold locks.

    The fork server preloads `module`, so that torch is imported once for all workers.
    """
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([module])
    return context


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(1)


def _collate_unchanged[Batch](batches: list[Batch]) -> list[Batch]:
    """Return `batches`. Unlike a lambda, this function can be pickled for a loader worker."""
    return batches
