"""`inkmill htr train`: trains a recogniser on a mixture of datasets, for a number of steps or minutes."""

import math
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from inkmill.generators.options import Device
from inkmill.generators.recognition.config import ARCH_DEFAULTS, LANGUAGE_MODEL_ARCHS, locate_recogniser
from inkmill.generators.recognition.language_store import write_language_model
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.training import loop
from inkmill.generators.training.devices import select_device
from inkmill.generators.training.muon import Muon
from inkmill.generators.training.optimisation import get_learning_rate_factor
from inkmill.generators.training.weights import MODEL_FILE, resolve_model_file
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import POOL_BATCH_COUNT, Batch, BatchLoader, WeightedDataset
from inkmill.pipelines.htr.initialization import initialize_recogniser
from inkmill.pipelines.htr.leaks import select_ground_truth
from inkmill.shards import Image, Sample, deduplicate_attributions
from inkmill.shards.dataset import Dataset
from inkmill.shards.errors import UsageError
from inkmill.shards.storage.files import compute_file_sha256
from inkmill.shards.storage.output import OutputDirectory

_VALIDATIONS_PER_RUN = 10
_MAX_VALIDATION_LINES = 600
_MAX_LM_LABELS = 30_000  # The language model is fitted on at most this many labels of each dataset.
_LM_WEIGHT_CANDIDATES = (0, 0.25, 0.5, 0.75)
_WARMUP_STEPS = 50
_DECAY_FRACTION = 0.7
_MUON_WEIGHT_DECAY = 0.1


class _TrainingState(TypedDict):
    """The state of the time budget and of early stopping. Checkpoints store these keys."""

    seconds: float  # The training time so far.
    checks: int  # The number of validation intervals that have passed.
    stale: int  # The number of validations since the CER last decreased.
    cer: float | None  # The lowest validation CER so far.
    weights: dict[str, Tensor] | None  # The latest weights that had this CER.


class _TrainingStateModule(nn.Module):
    """Wraps a `_TrainingState`, so that the training loop stores it in checkpoints like a network."""

    def __init__(self) -> None:
        super().__init__()
        self.state = _TrainingState(seconds=0.0, checks=0, stale=0, cer=None, weights=None)

    def get_extra_state(self) -> _TrainingState:
        return self.state

    def set_extra_state(self, state: _TrainingState) -> None:
        self.state = state


def select_validation_split(sources: Sequence[WeightedDataset]) -> Dataset | None:
    """Return the first validation split of `sources` that has human-labelled real lines, or else the first of all."""
    splits = [
        Dataset(source.dataset.path, "validation")
        for source in sources
        if "validation" in source.dataset.manifest.samples
    ]
    for split in splits:
        if any(row.is_real and not row.is_model_labelled for row in split.iter_rows()):
            return split
    return splits[0] if splits else None


def _load_validation_samples(validation: Dataset) -> list[Sample]:
    indices = select_ground_truth(validation)
    index_step = max(1, math.ceil(len(indices) / _MAX_VALIDATION_LINES))
    return [validation[index] for index in indices[::index_step]]


def choose_lm_weight(recogniser: Recogniser, images: Sequence[Image], labels: Sequence[str]) -> None:
    """Set the language model weight of `recogniser` that has the lowest CER on the prepared `images` and `labels`."""
    language_model = recogniser.language_model
    assert language_model
    log_probs_by_line = dict(recogniser.iter_log_probs(images))

    def compute_cer(weight: float) -> float:
        language_model.weight = weight
        error_rates = ErrorRates()
        for index, log_probs in log_probs_by_line.items():
            error_rates.add(labels[index], recogniser.label_to_text(recogniser.decode(log_probs)))
        return error_rates.cer

    language_model.weight = min(_LM_WEIGHT_CANDIDATES, key=compute_cer)


def _compute_start_fingerprint(start: str) -> str:
    """Return the digest of the model file that `start` names or, for a model on the hub, `start` itself."""
    path = locate_recogniser(start)
    return compute_file_sha256(resolve_model_file(path)) if path.exists() else start


class HtrTrainer:
    """Trains one recogniser, with validation, early stopping and resumable checkpoints.

    Args:
        config: The hyperparameters.
        sources: The training data.
        validation: The split that selects the best weights and the language model's weight.
        start: A recogniser to fine-tune or, for TrOCR, a model on the hub or in a directory.
        device: The device to train on, or None to select one.
        texts: The datasets whose labels the language model is fitted on. None selects `sources`.
    """

    def __init__(
        self,
        config: HtrTrainingConfig,
        sources: Sequence[WeightedDataset],
        validation: Dataset | None = None,
        start: str | None = None,
        device: Device | None = None,
        texts: Sequence[WeightedDataset] | None = None,
    ) -> None:
        if config.patience and not validation:
            raise UsageError("--patience needs a dataset with a validation split.")
        torch.manual_seed(config.seed)
        self.recogniser = initialize_recogniser(config, sources, start, select_device(device))
        metadata = self.recogniser.metadata
        self.config = config.model_copy(update={"arch": metadata.arch, "colour": metadata.colour})
        self.loader = BatchLoader(sources, self.config, metadata.height)

        defaults = ARCH_DEFAULTS[metadata.arch]
        parameters = self.recogniser.network.parameters()
        self._optimiser = Muon(parameters, _MUON_WEIGHT_DECAY) if defaults.uses_muon else AdamW(parameters, fused=True)
        self._peak_learning_rate = config.lr or defaults.lr
        self._state_module = _TrainingStateModule()
        self._last_step_time = 0.0
        self._text_sources = sources if texts is None else texts

        validation_samples = _load_validation_samples(validation) if validation else []
        self._validation_labels = [sample.text for sample in validation_samples]
        self._validation_images = [self.recogniser.prepare_image(sample.image) for sample in validation_samples]
        self._settings: dict[str, Any] = self.config.model_dump() | {
            "data": [source.compute_fingerprint() for source in sources],
            "validation": WeightedDataset(validation).compute_fingerprint() if validation else None,
            "start": start and _compute_start_fingerprint(start),
        }

    def train(self, output_directory: Path, restart: bool = False, save_language_model: bool = False) -> float | None:
        """Train, leave the best weights in `self.recogniser`, and return their validation CER if there is one.

        Args:
            output_directory: The directory of the run. An unfinished run with the same settings resumes.
            restart: Whether to move a run with other settings to a backup directory.
            save_language_model: Whether to fit a language model, and store it beside `output_directory`.
        """
        run = loop.TrainingRun(
            settings=self._settings,
            module=__name__,
            seed=self.config.seed,
            step_count=self.config.steps or sys.maxsize,
            components={"network": self.recogniser.network, "optimiser": self._optimiser, "record": self._state_module},
            sample_batch=self.loader.sample_batch,
            train_step=self.train_step,
            save=partial(self._save_model, save_language_model=save_language_model),
            get_progress=self._get_progress,
            steps_per_group=POOL_BATCH_COUNT,
        )
        loop.train(output_directory, run, self.recogniser.device, restart)
        self._load_best_weights()
        return self._state_module.state["cer"]

    def train_step(self, step: int, batch: Batch) -> loop.Losses:
        """Train on `batch` as step `step`, validate if a validation is due, and return the values to record."""
        state = self._state_module.state
        self._last_step_time = self._last_step_time or time.monotonic()
        factor = get_learning_rate_factor(
            step, budget=1, spent=self._get_progress(step), warmup_steps=_WARMUP_STEPS, decay_fraction=_DECAY_FRACTION
        )
        learning_rate = self._peak_learning_rate * factor
        losses = {"loss": self.recogniser.train_step(self._optimiser, batch.images, batch.labels, learning_rate)}
        now = time.monotonic()
        state["seconds"] += now - self._last_step_time
        self._last_step_time = now

        interval_count = int(self._get_progress(step + 1) * _VALIDATIONS_PER_RUN)
        if self._validation_images and interval_count > state["checks"]:
            state["checks"] = interval_count
            losses["validation CER"] = torch.tensor(self._validate_weights())
        return losses

    def fit_language_model(self, sources: Sequence[WeightedDataset]) -> bytes:
        """Fit the recogniser's language model on the labels of `sources`, and return the contents of its file.

        Its weight is tuned on the validation lines. Without any, nothing shows that it helps, so the weight is 0.
        """
        labels = {label for source in sources for label in source.read_labels(_MAX_LM_LABELS)}
        language_model = self.recogniser.fit_language_model(labels)
        language_model.weight = 0
        if self._validation_images:
            choose_lm_weight(self.recogniser, self._validation_images, self._validation_labels)
        attributions = [attribution for source in sources for attribution in source.dataset.manifest.credits]
        return self.recogniser.serialize_language_model(deduplicate_attributions(attributions))

    def _validate_weights(self) -> float:
        """Return the validation CER of the current weights, and store them unless earlier ones had a lower CER."""
        state = self._state_module.state
        predictions = self.recogniser.read_prepared(self._validation_images)
        cer = ErrorRates(zip(self._validation_labels, predictions, strict=True)).cer
        best_cer = math.inf if state["cer"] is None else state["cer"]
        state["stale"] = 0 if cer < best_cer else state["stale"] + 1
        if cer <= best_cer:
            state["cer"] = cer
            state_dict = self.recogniser.network.state_dict()
            state["weights"] = {name: tensor.cpu().clone() for name, tensor in state_dict.items()}
        return cer

    def _get_progress(self, step_count: int) -> float:
        """Return the fraction of the budget that is spent after `step_count` steps. It is 1 after early stopping."""
        config = self.config
        state = self._state_module.state
        if config.patience and state["stale"] >= config.patience:
            return 1
        if config.steps:
            return step_count / config.steps
        return min(1.0, state["seconds"] / 60 / config.minutes)

    def _load_best_weights(self) -> None:
        if best_weights := self._state_module.state["weights"]:
            self.recogniser.network.load_state_dict(best_weights)

    def _save_model(self, output: OutputDirectory, save_language_model: bool) -> None:
        self._load_best_weights()
        model_data = self.recogniser.serialize()
        if save_language_model and self.config.arch in LANGUAGE_MODEL_ARCHS and self._text_sources:
            write_language_model(output.directory, model_data, self.fit_language_model(self._text_sources))
        output.write(MODEL_FILE, model_data)
