"""The self-training rounds of `inkmill adapt`.

In each round the previous recogniser, the teacher, pseudo-labels the unlabelled lines. It is then fine-tuned on those,
on the real lines and on synthetic lines. Rounds are numbered from 1, and round 0 stands for the initial recogniser.
"""

import logging
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from inkmill.generators.options import Device
from inkmill.generators.recognition.language_store import write_language_model
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.generators.training.weights import MODEL_FILE
from inkmill.pipelines.adaptation.inputs import AdaptationInputs
from inkmill.pipelines.adaptation.pseudo_labels import PseudoLabel, select_most_confident, write_pseudo_labelled_dataset
from inkmill.pipelines.adaptation.report import RoundResult, write_adaptation_report
from inkmill.pipelines.adaptation.synthetic import make_font_dataset, make_spliced_dataset
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset, compute_real_fraction
from inkmill.pipelines.htr.train import HtrTrainer, choose_lm_weight
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset
from inkmill.shards.storage.files import write_atomic
from inkmill.shards.storage.output import OutputDirectory

logger = logging.getLogger(__name__)

PROGRESS_FILE = "progress.json"
_MINUTES_PER_ROUND = 3
_MAX_SELF_TRAINING_ROUNDS = 6
_LEARNING_RATE = 1.5e-3
_BATCH_SIZE = 8
# The fraction of the pseudo-labels that is trained on grows linearly from the first round to the last.
_FIRST_PSEUDO_LABEL_FRACTION = 0.5
_LAST_PSEUDO_LABEL_FRACTION = 0.9
# These are weights in the training mixture. Those of real and pseudo-labelled lines depend on their count.
_SPLICE_WEIGHT = 0.2
_FONT_WEIGHT = 0.1
_FONT_WEIGHT_HALVING_COUNT = 100  # With this many labelled lines, font lines have half of `_FONT_WEIGHT`.
_NEW_SCRIPT_TIME_FRACTION = 0.3  # Round 1 gets this fraction of the time if the initial recogniser lacks the script.
_MIN_SELECTION_LINE_COUNT = 30  # This many held-out lines suffice to select a round and the language model's weight.
_MIN_MATCHED_FRACTION = 0.03  # An edition that matches a smaller fraction of the lines is taken for another text.


class AdaptationProgress(BaseModel):
    """The contents of progress.json, from which a killed run resumes.

    Attributes:
        identity: The fingerprint of the inputs.
        seconds: The time spent on the finished rounds and on preparing the current one.
        minutes: The training time of the current round, once it is prepared.
        rounds: The result of the initial recogniser, and then that of each finished round.
    """

    identity: str
    seconds: float = 0
    minutes: float | None = None
    rounds: list[RoundResult] = []

    @property
    def finished_round_count(self) -> int:
        return max(0, len(self.rounds) - 1)


class SelfTrainer:
    """Runs the rounds of one adaptation, and exports the selected recogniser.

    Args:
        inputs: The lines, the text and the config.
        progress: The state to resume from. It is updated in place.
        work_directory: The directory for each round's model and datasets.
        device: The device to train on, or None to select one.
        start_time: The value of `time.monotonic()` when this process began the adaptation.
    """

    def __init__(
        self,
        inputs: AdaptationInputs,
        progress: AdaptationProgress,
        work_directory: Path,
        device: Device | None,
        start_time: float,
    ) -> None:
        self._inputs = inputs
        self._config = inputs.config
        self._progress = progress
        self._work_directory = work_directory
        self._device = device
        self._start_time = start_time - progress.seconds
        self._labelling_seconds = 0.0  # The duration of the latest pass over the unlabelled lines.
        self._real_dataset = inputs.build_training_dataset(work_directory / "real")
        self._held_out_labels = [sample.text for sample in inputs.held_out_samples]
        self._held_out_images = [
            inputs.initial_recogniser.prepare_image(sample.image) for sample in inputs.held_out_samples
        ]
        # A first round without pseudo-labels gives a better teacher, and an aligner for splicing.
        self._supervised_round_count = 1 if self._real_dataset or inputs.is_new_script else 0
        self._round_count = 2
        if inputs.unlabelled_images:
            self_training_round_count = min(_MAX_SELF_TRAINING_ROUNDS, round(self._config.minutes / _MINUTES_PER_ROUND))
            self._round_count = max(2, self._supervised_round_count + self_training_round_count)

    def run(self, output: OutputDirectory) -> dict[str, Any]:
        """Train the remaining rounds, write the results to `output`, and return the report's metrics."""
        recogniser = self._load_recogniser(self._progress.finished_round_count)
        if not self._progress.rounds:
            self._progress.rounds.append(RoundResult(lines={}, cer=self._compute_held_out_cer(recogniser)))
        for round_number in range(self._progress.finished_round_count + 1, self._round_count + 1):
            recogniser = self._train_round(round_number, recogniser)
        return self._export_results(output, recogniser)

    def _train_round(self, round_number: int, teacher: Recogniser) -> Recogniser:
        """Fine-tune `teacher`, record the result of round `round_number`, and return the new recogniser."""
        sources = self._build_sources(round_number, teacher)
        minutes = self._progress.minutes or self._allocate_minutes(round_number)
        self._progress.minutes = minutes
        self._save_progress()
        line_counts = {name: len(source.dataset) for name, source in sources.items()}
        mixture = ", ".join(f"{count:,} {name}" for name, count in line_counts.items())
        logger.warning(f"Round {round_number} of {self._round_count}: {minutes:.1f} minutes on {mixture} lines")

        seed = 100 * self._config.seed + round_number - 1
        config = HtrTrainingConfig(minutes=minutes, lr=_LEARNING_RATE, batch_size=_BATCH_SIZE, seed=seed)
        teacher_path = self._get_model_path(round_number - 1)
        trainer = HtrTrainer(config, list(sources.values()), start=str(teacher_path), device=self._device, texts=[])
        seconds_before_training = self._get_elapsed_seconds()
        trainer.train(self._get_model_path(round_number))
        # A resumed round is charged its whole training time, including that of the killed process.
        self._start_time = min(self._start_time, time.monotonic() - seconds_before_training - 60 * minutes)

        recogniser = self._load_recogniser(round_number)
        self._progress.rounds.append(RoundResult(lines=line_counts, cer=self._compute_held_out_cer(recogniser)))
        self._progress.minutes = None
        self._save_progress()
        return recogniser

    def _get_model_path(self, round_number: int) -> Path:
        return self._work_directory / f"round-{round_number}" if round_number else self._config.start

    def _load_recogniser(self, round_number: int) -> Recogniser:
        recogniser = Recogniser.load(self._get_model_path(round_number), self._device, greedy=True)
        recogniser.fit_language_model(self._inputs.corpus_lines)
        return recogniser

    def _compute_held_out_cer(self, recogniser: Recogniser) -> float | None:
        if not self._held_out_images:
            return None
        predictions = recogniser.read_prepared(self._held_out_images)
        cer = round(ErrorRates(zip(self._held_out_labels, predictions, strict=True)).cer, 2)
        logger.warning(f"CER {cer}% on {len(predictions):,} held-out lines")
        return cer

    def _build_sources(self, round_number: int, teacher: Recogniser) -> dict[str, WeightedDataset]:
        """Return the training mixture of round `round_number`, by the kind of line."""
        config = self._config
        inputs = self._inputs
        sources = {}
        pseudo_dataset = self._build_pseudo_labelled_dataset(round_number, teacher)
        for name, dataset in (("real", self._real_dataset), ("pseudo", pseudo_dataset)):
            if dataset:
                sources[name] = WeightedDataset(dataset, compute_real_fraction(len(dataset)))

        style_dataset = self._real_dataset or pseudo_dataset
        if config.splice and round_number > 1 and style_dataset:
            aligner_path = self._get_model_path(round_number - 1)
            try:
                spliced_dataset = make_spliced_dataset(
                    self._work_directory / "splice", inputs.corpus_lines, config, style_dataset.path, aligner_path
                )
            except InkmillError as error:  # Lines that are too few to splice can still be trained on.
                logger.warning(f"Round {round_number} has no spliced lines: {error}")
            else:
                sources["splice"] = WeightedDataset(spliced_dataset, _SPLICE_WEIGHT)

        needs_splice_fallback = config.font_lines is None and round_number > 1 and "splice" not in sources
        if inputs.uses_font_lines or needs_splice_fallback:
            font_dataset = make_font_dataset(self._work_directory / "fonts", inputs.corpus_lines, config)
            font_weight = _FONT_WEIGHT / (1 + len(inputs.training_labels) / _FONT_WEIGHT_HALVING_COUNT)
            sources["fonts"] = WeightedDataset(font_dataset, font_weight)
        if not sources:
            raise InkmillError(f"Round {round_number} has no training data. Pass --real, or remove --no-font-lines.")
        return sources

    def _build_pseudo_labelled_dataset(self, round_number: int, teacher: Recogniser) -> Dataset | None:
        """Return the most confident predictions of `teacher` as a dataset, or None if this round has none."""
        if not self._inputs.unlabelled_images or round_number <= self._supervised_round_count:
            return None
        directory = self._work_directory / f"pseudo-{round_number}"
        if (directory / "manifest.json").exists():
            return Dataset(directory, "train")

        start_time = time.monotonic()
        labels = self._inputs.predict_pseudo_labels(teacher)
        self._labelling_seconds = time.monotonic() - start_time
        if self._inputs.edition and not any(self._work_directory.glob("pseudo-*/manifest.json")):
            self._check_edition_matches(labels)

        first_round_number = self._supervised_round_count + 1
        progress = (round_number - first_round_number) / max(1, self._round_count - first_round_number)
        fraction_range = _LAST_PSEUDO_LABEL_FRACTION - _FIRST_PSEUDO_LABEL_FRACTION
        indices = select_most_confident(labels, _FIRST_PSEUDO_LABEL_FRACTION + progress * fraction_range)
        if not indices:
            return None
        unlabelled = self._inputs.unlabelled
        labelled_lines = [(unlabelled.lines[index], labels[index]) for index in indices]
        return write_pseudo_labelled_dataset(directory, labelled_lines, unlabelled.attributions)

    def _check_edition_matches(self, labels: Sequence[PseudoLabel]) -> None:
        matched_count = sum(label.is_matched for label in labels)
        if matched_count < _MIN_MATCHED_FRACTION * len(labels):
            raise InkmillError(
                f"Only {matched_count:,} of {len(labels):,} lines were found in {self._config.edition}."
                " If it is another text, pass it as --text. Otherwise the recogniser reads this handwriting too poorly"
                " to match it, so transcribe some lines and pass them as --real."
            )

    def _get_elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def _allocate_minutes(self, round_number: int) -> float:
        """Return the training time of round `round_number`. Later rounds have better labels, and get more time."""
        unlabelled_count = len(self._inputs.unlabelled_images)
        remaining_rounds = range(round_number, self._round_count + 1)
        if round_number == 1 and self._inputs.is_new_script:
            fraction = _NEW_SCRIPT_TIME_FRACTION  # With less, splicing would have to train an aligner of its own.
        else:
            exponent = 0.7 if unlabelled_count else 3
            fraction = round_number**exponent / sum(later_round**exponent for later_round in remaining_rounds)
        # Each round also loads a model and labels the lines. Before that is timed, 60 lines a second are assumed.
        overhead_seconds = 3 + (1.5 * self._labelling_seconds or unlabelled_count / 60)
        remaining_seconds = 60 * self._config.minutes - self._get_elapsed_seconds()
        training_seconds = remaining_seconds - len(remaining_rounds) * overhead_seconds
        return max(1, training_seconds * fraction) / 60

    def _save_progress(self) -> None:
        self._progress.seconds = self._get_elapsed_seconds()
        write_atomic(self._work_directory / PROGRESS_FILE, self._progress.model_dump_json())

    def _select_round(self) -> int:
        """Return the number of the round to export: the latest with the lowest held-out CER.

        A few held-out lines cannot rank good rounds, so they overrule the last round only if it is worse than round 0.
        """
        cers = [result.cer or 0 for result in self._progress.rounds]
        if len(self._held_out_images) >= _MIN_SELECTION_LINE_COUNT or cers[-1] > cers[0]:
            return min(reversed(range(len(cers))), key=cers.__getitem__)
        return self._round_count

    def _tune_lm_weight(self, recogniser: Recogniser) -> None:
        if len(self._held_out_images) >= _MIN_SELECTION_LINE_COUNT:
            choose_lm_weight(recogniser, self._held_out_images, self._held_out_labels)

    def _export_results(self, output: OutputDirectory, last_recogniser: Recogniser) -> dict[str, Any]:
        """Write the selected recogniser, the datasets and the report to `output`, and return the report's metrics."""
        inputs = self._inputs
        selected_round = self._select_round()
        recogniser = last_recogniser if selected_round == self._round_count else self._load_recogniser(selected_round)
        if inputs.unlabelled_images:
            self._tune_lm_weight(recogniser)
        labels = inputs.predict_pseudo_labels(recogniser)

        # The language model is fitted on predictions only now, since during the rounds it would reinforce their errors.
        predicted_texts = [labels[index].text for index in select_most_confident(labels, _LAST_PSEUDO_LABEL_FRACTION)]
        recogniser.fit_language_model(inputs.corpus_lines + predicted_texts)
        self._tune_lm_weight(recogniser)
        model_data = recogniser.serialize()
        language_model_data = recogniser.serialize_language_model(inputs.attributions)
        write_language_model(output.directory / "recogniser", model_data, language_model_data)
        output.write(f"recogniser/{MODEL_FILE}", model_data)
        self._export_datasets(output.directory, labels)

        predictions = recogniser.read_prepared(self._held_out_images)
        return write_adaptation_report(
            output,
            inputs,
            rounds=self._progress.rounds,
            selected_round=selected_round,
            held_out_predictions=list(zip(inputs.held_out_samples, predictions, strict=True)),
            pseudo_labels=labels,
            elapsed_seconds=self._get_elapsed_seconds(),
        )

    def _export_datasets(self, output_directory: Path, labels: Sequence[PseudoLabel]) -> None:
        """Write the unlabelled lines with `labels` to `output_directory`, and copy the synthetic datasets there."""
        unlabelled = self._inputs.unlabelled
        labelled_lines = [(line, label) for line, label in zip(unlabelled.lines, labels, strict=True) if label.text]
        if labelled_lines:
            attributions = unlabelled.attributions + self._inputs.attributions
            write_pseudo_labelled_dataset(output_directory / "pseudo-labelled", labelled_lines, attributions)
        # The font lines are exported as "synthetic" if there are no spliced lines.
        directories = [self._work_directory / name for name in ("splice", "fonts")]
        finished_directories = [directory for directory in directories if (directory / "manifest.json").exists()]
        for directory, name in zip(finished_directories, ("synthetic", "font-lines"), strict=False):
            shutil.copytree(directory, output_directory / name, dirs_exist_ok=True)
