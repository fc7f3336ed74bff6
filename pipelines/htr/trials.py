"""Trains and scores the recognisers of a study in parallel, each in one thread."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from inkmill.generators.recognition.config import LANGUAGE_MODEL_ARCHS
from inkmill.generators.training.devices import use_single_thread
from inkmill.generators.training.gpus import count_gpus
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.testing import score_recogniser
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset
from inkmill.shards.execution import parallel
from inkmill.shards.storage.output import OutputDirectory, open_output_directory


class Trial(NamedTuple):
    """One training run of a study, and its evaluation.

    Attributes:
        output_directory: The directory of the run.
        config: The hyperparameters.
        sources: The training data.
        validation: The split that selects the best weights and the language model's weight.
        test_splits: The splits to score the recogniser on.
        text_sources: The datasets whose labels the language model is fitted on, or None for `sources`.
        start: A recogniser to fine-tune.
    """

    output_directory: Path
    config: HtrTrainingConfig
    sources: list[WeightedDataset]
    validation: Dataset | None
    test_splits: list[Dataset]
    text_sources: list[WeightedDataset] | None = None
    start: str | None = None


@contextmanager
def open_study_directory(directory: Path, *result_names: str) -> Iterator[OutputDirectory]:
    """Open `directory` for a study that has its trials under `runs` and writes the files `result_names`."""
    with open_output_directory(directory) as output:
        if any(directory.glob("runs/*/run.json")):
            output.register_existing_files(*result_names)
        output.check_replaceable(*result_names)
        yield output


def run_trials(trials: Sequence[Trial], workers: int | None) -> list[list[dict[str, Any]]]:
    """Run `trials` in `workers` processes, and return each trial's metrics on each of its test splits.

    A trial with `text_sources` has twice as many results: the second half uses a language model of its `sources`.
    `workers` defaults to the number of GPUs or, with none, of CPUs. A killed study resumes, since finished trials
    are not trained again.
    """
    return parallel.map_tasks(_run_trial, trials, workers or count_gpus(None) or None, "Training recognisers")


@use_single_thread()  # The compute and the floating-point sums then do not depend on the number of workers.
def _run_trial(trial: Trial) -> list[dict[str, Any]]:
    trainer = HtrTrainer(trial.config, trial.sources, trial.validation, trial.start)
    trainer.train(trial.output_directory, restart=True)
    corpora = [trial.text_sources, trial.sources] if trial.text_sources else [trial.sources]
    results: list[dict[str, Any]] = []
    for text_sources in corpora:
        if trainer.config.arch in LANGUAGE_MODEL_ARCHS:
            trainer.fit_language_model(text_sources)
        results.extend(score_recogniser(trainer.recogniser, split) for split in trial.test_splits)
    return results
