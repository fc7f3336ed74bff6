"""Loads and checks the inputs of `inkmill adapt`: labelled lines, unlabelled lines and text."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median_high

from inkmill.fonts.catalog import find_font_files
from inkmill.generators.options import Device
from inkmill.generators.recognition.config import STARTER_LANGUAGES, locate_recogniser
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.text.language import guess_language
from inkmill.generators.text.lines import collect_text_lines, cut_lines
from inkmill.generators.training.weights import resolve_model_file
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.adaptation.edition import Edition, read_edition
from inkmill.pipelines.adaptation.pseudo_labels import PseudoLabel, compute_pseudo_labels, select_most_confident
from inkmill.pipelines.adaptation.typography import TypographyConverter
from inkmill.pipelines.adaptation.unlabelled import UnlabelledData, index_labelled_lines, read_unlabelled_lines
from inkmill.pipelines.htr.leaks import LabelIndex, find_training_samples, select_ground_truth
from inkmill.shards import Attribution, InkmillError, Rng, Sample, Split, deduplicate_attributions
from inkmill.shards.building.build import DatasetPlan, build_dataset, compute_shard_ranges
from inkmill.shards.dataset import Dataset
from inkmill.shards.images import decode
from inkmill.shards.storage.files import compute_file_sha256, compute_text_sha256
from inkmill.shards.text.normalizer import read_text_normalizer

# Every round reads all unlabelled lines, so the limit on their count depends on the time budget.
_UNLABELLED_LINES_PER_MINUTE = 200
_MIN_UNLABELLED_LIMIT = 500
_MAX_UNLABELLED_LIMIT = 10_000
_MAX_VALIDATION_LINES = 300
_MIN_LINES_TO_HOLD_OUT = 10  # Without a validation split, a smaller training split is used whole.
_PROBE_LINE_COUNT = 150  # The initial recogniser reads this many unlabelled lines before the first round.
_PROBE_TEXT_FRACTION = 0.7  # This fraction of those predictions, the most confident, stands in for missing text.
_MIN_PROBE_CONFIDENCE = 0.6  # The starter's median confidence is 0.8 on French handwriting, and 0.5 on Greek.
_SUFFICIENT_TEXT_LENGTH = 500_000  # A word list adds nothing to a text of this many characters.
_LANGUAGE_DETECTION_LINE_COUNT = 2000
_PATH_OPTIONS = {"real", "unlabelled", "edition", "text", "start", "fonts", "normalise"}


class AdaptationInputs:
    """The data that `config` names. The initial recogniser is loaded on `device`.

    Attributes:
        real_dataset: The training split of `config.real`.
        training_indices: The indices of its lines that are neither held out nor model-labelled.
        training_labels: The labels of those lines.
        held_out_samples: The labelled lines on which each round is scored.
        edition: The index of `config.edition`.
        user_text_lines: The lines of the edition and of `config.text`, without held-out or test text.
        unlabelled: The selected lines of `config.unlabelled`.
        unlabelled_images: Those lines, prepared as the recogniser's input.
        language: The given or detected language codes.
        attributions: The attributions of the text, the rules and the labelled lines.
        is_new_script: Whether the initial recogniser lacks most letters of the text.
        uses_font_lines: Whether every round trains on lines that are rendered with fonts.
    """

    def __init__(self, config: AdaptationConfig, device: Device | None) -> None:
        self.config = config
        self.initial_recogniser = Recogniser.load(config.start, device, greedy=True)
        if self.initial_recogniser.network.decoder is not None:
            raise InkmillError(f"{config.start} gives no confidences. Pass a CTC recogniser as --start.")
        self.real_dataset = Dataset(config.real, "train") if config.real else None
        self._normalizer = read_text_normalizer(config.normalise)
        self.training_indices: list[int] = []
        self.training_labels: list[str] = []
        self.held_out_samples: list[Sample] = []
        if self.real_dataset:
            self._split_labelled_lines(self.real_dataset)

        paragraphs, self.attributions = read_edition(config.edition, self._normalizer) if config.edition else ([], [])
        corpus = collect_text_lines(config.text)
        text_lines = list(map(self._normalizer, corpus.lines))
        self._typography = TypographyConverter(self.training_labels, paragraphs or text_lines)
        self.edition = Edition("\n".join(map(self._typography.convert, paragraphs))) if config.edition else None
        self.user_text_lines = self._remove_held_out_text(list(map(self._typography.convert, text_lines)))
        self.attributions += [*corpus.attributions, *self._normalizer.attributions]
        if self.real_dataset:
            self.attributions += self.real_dataset.manifest.credits

        self.unlabelled = self._load_unlabelled_lines()
        self.unlabelled_images = [
            self.initial_recogniser.prepare_image(decode(line.png_bytes)) for line in self.unlabelled.lines
        ]
        probe_images = self.unlabelled_images[:: 1 + len(self.unlabelled_images) // _PROBE_LINE_COUNT]
        probe_labels = compute_pseudo_labels(self.initial_recogniser, probe_images, edition=None)
        confident_indices = select_most_confident(probe_labels, _PROBE_TEXT_FRACTION)
        self._probe_texts = [probe_labels[index].text for index in confident_indices]

        known_lines = self.training_labels + self.user_text_lines
        self.language = config.language or self._detect_language(known_lines)
        word_list_corpus = collect_text_lines(language=self.language)
        self._word_list_lines = list(filter(None, map(self._convert_text, word_list_corpus.lines)))
        self.attributions = deduplicate_attributions(self.attributions + word_list_corpus.attributions)

        self.is_new_script = not self.initial_recogniser.can_read_script(known_lines or self._word_list_lines)
        # In a script that the initial recogniser reads, font lines add nothing to spliced lines.
        needs_font_lines = self.is_new_script or bool(config.fonts) or not config.splice
        self.uses_font_lines = needs_font_lines if config.font_lines is None else config.font_lines
        self._check_has_teacher(probe_labels)

    @property
    def corpus_lines(self) -> list[str]:
        """The text for the language model and synthetic data. Without any, it is the initial recogniser's output."""
        return (self.training_labels + self.user_text_lines + self._word_list_lines) or self._probe_texts

    def predict_pseudo_labels(self, recogniser: Recogniser) -> list[PseudoLabel]:
        """Return the label that `recogniser` and the edition give to each unlabelled line.

        Predictions are normalised, since the starter has transcription conventions of its own. The edition already is.
        """
        labels = []
        for label in compute_pseudo_labels(recogniser, self.unlabelled_images, self.edition):
            text = self._typography.convert(label.text) if label.is_matched else self._convert_text(label.text)
            labels.append(label._replace(text=text))
        return labels

    def compute_fingerprint(self) -> str:
        """Return a digest of the options and of the inputs' contents. A run resumes only with the same digest."""
        font_files = find_font_files([source for source in self.config.fonts if source != "unifont"])
        real_identity = None
        if self.real_dataset:
            real_identity = [self.real_dataset.checksum, [sample.key for sample in self.held_out_samples]]
        components = [
            self.config.model_dump(mode="json", exclude=_PATH_OPTIONS),
            compute_file_sha256(resolve_model_file(locate_recogniser(self.config.start))),
            real_identity,
            [compute_file_sha256(file) for file in font_files],
            "unifont" in self.config.fonts,
            bool(self.edition),
        ]
        attributions = map(_serialize_attributions, (self.attributions, self.unlabelled.attributions))
        return compute_text_sha256(f"[{', '.join([*map(repr, components), *attributions])}]")

    def build_training_dataset(self, directory: Path) -> Dataset | None:
        """Return the labelled lines to train on. If they are a subset of `real_dataset`, it is built in `directory`."""
        if not self.real_dataset or len(self.training_indices) == len(self.real_dataset):
            return self.real_dataset
        if not (directory / "manifest.json").exists():
            shard_ranges = compute_shard_ranges(len(self.training_indices), None)
            shard_indices = [self.training_indices[shard.start : shard.stop] for shard in shard_ranges]
            plan = DatasetPlan(
                command="import",
                recipe={},
                parts={"train": shard_indices},
                generate_samples=partial(_iter_samples, self.real_dataset),
                image_format="png",
                attributions=self.real_dataset.manifest.credits,
                inputs=shard_indices,
            )
            build_dataset(directory, plan, worker_count=1)
        return Dataset(directory, "train")

    def _split_labelled_lines(self, dataset: Dataset) -> None:
        """Check the labels of `dataset`, and divide its lines into training and held-out lines."""
        config = self.config
        rows = list(dataset.iter_rows())
        was_normalised = set(self._normalizer.attributions) <= set(dataset.manifest.credits)
        labels = (row.text for row in rows if not row.is_model_labelled)
        if not was_normalised and any(self._normalizer(label) != label for label in labels):
            raise InkmillError(f"{config.real} does not follow {config.normalise}. Import it with --normalise.")
        self.training_indices, self.held_out_samples = _hold_out_lines(dataset, self.initial_recogniser, config.seed)
        if not self.training_indices:
            raise InkmillError(f"Every training line of {config.real} is model-labelled. Pass it as --unlabelled.")
        self.training_labels = [rows[index].text for index in self.training_indices]

    def _load_unlabelled_lines(self) -> UnlabelledData:
        config = self.config
        if not config.unlabelled:
            return UnlabelledData(lines=[], source_line_count=0, attributions=[], skipped_items=[])
        labelled_lines = index_labelled_lines(Dataset(config.real) if config.real else [])
        max_count = int(_UNLABELLED_LINES_PER_MINUTE * config.minutes)
        max_count = min(_MAX_UNLABELLED_LIMIT, max(_MIN_UNLABELLED_LIMIT, max_count))
        return read_unlabelled_lines(config.unlabelled, max_count, labelled_lines, config.seed)

    def _detect_language(self, known_lines: list[str]) -> list[str]:
        """Return the language of `known_lines` as a list of one code. It is empty if no word list would help."""
        if sum(map(len, self.user_text_lines)) >= _SUFFICIENT_TEXT_LENGTH:
            return []
        if not self.initial_recogniser.can_read_script(known_lines):
            return []
        language = guess_language(known_lines[:_LANGUAGE_DETECTION_LINE_COUNT] or self._probe_texts, STARTER_LANGUAGES)
        return [language] if language else []

    def _check_has_teacher(self, probe_labels: Sequence[PseudoLabel]) -> None:
        """Raise `InkmillError` if there is no supervised data and `probe_labels` are too unreliable to train on."""
        if self.real_dataset or (self.is_new_script and self.uses_font_lines):
            return
        confidence = median_high(label.confidence for label in probe_labels)
        if confidence < _MIN_PROBE_CONFIDENCE:
            raise InkmillError(
                f"{self.config.start} cannot read this handwriting (median confidence {confidence:.2f}, minimum"
                f" {_MIN_PROBE_CONFIDENCE}), and there is no labelled data. Transcribe some lines for --real or, if"
                " the script is new to the recogniser, pass --text or --edition in that script."
            )

    def _convert_text(self, text: str) -> str:
        return self._typography.convert(self._normalizer(text))

    def _remove_held_out_text(self, text_lines: list[str]) -> list[str]:
        """Return the edition's lines and `text_lines`, without the text of the held-out lines and the test split."""
        labels = [sample.text for sample in self.held_out_samples]
        if self.real_dataset and "test" in self.real_dataset.manifest.samples:
            labels += [row.text for row in Dataset(self.real_dataset.path, "test").iter_rows()]
        edition_lines = cut_lines(self.edition.remove_lines(labels)) if self.edition else []
        label_index = LabelIndex(labels)
        return [line for line in edition_lines + text_lines if line and not label_index.has_match(line)]


def _serialize_attributions(attributions: Sequence[Attribution]) -> str:
    """Return `attributions` in the exact form that the fingerprints of stored runs were computed from."""
    items = (
        f"Credit(kind={item.kind!r}, name={item.name!r}, sha256={item.sha256!r}, licence={item.licence!r})"
        for item in attributions
    )
    return f"[{', '.join(items)}]"


def compute_held_out_count(line_count: int) -> int:
    """Return how many of `line_count` labelled lines are held out when there is no validation split.

    It is 20% of them up to 30 lines. From 600 labelled lines it is 5% of them, up to 60 lines.
    """
    if line_count < _MIN_LINES_TO_HOLD_OUT:
        return 0
    return min(line_count // 5, max(30, line_count // 20), 60)


def _hold_out_lines(train_split: Dataset, initial_recogniser: Recogniser, seed: int) -> tuple[list[int], list[Sample]]:
    """Return the indices of `train_split` to train on, and the held-out samples. Neither has model-labelled lines.

    The held-out samples come from the validation split or, without one, from `train_split`. They exclude the training
    data of `initial_recogniser`, which would otherwise seem better than every round.
    """
    has_validation = "validation" in train_split.manifest.samples
    source = Dataset(train_split.path, "validation") if has_validation else train_split
    ground_truth_indices = select_ground_truth(source)
    seen_indices = find_training_samples(initial_recogniser, source)
    candidates = [index for index in ground_truth_indices if index not in seen_indices]
    max_count = _MAX_VALIDATION_LINES if has_validation else compute_held_out_count(len(ground_truth_indices))
    held_out_indices = sorted(Rng(seed, "held out").shuffled(candidates)[:max_count])

    training_indices = {index for index, row in enumerate(train_split.iter_rows()) if not row.is_model_labelled}
    if not has_validation:
        training_indices -= set(held_out_indices)
    return sorted(training_indices), [source[index] for index in held_out_indices]


def _iter_samples(dataset: Dataset, split: Split, indices: Sequence[int]) -> Iterator[Sample]:
    return (dataset[index] for index in indices)
