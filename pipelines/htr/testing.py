"""`inkmill htr test`: a recogniser's error rates on a dataset, and an HTML page of its worst lines."""

from pathlib import Path
from typing import Any

from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.generators.recognition.scores import ErrorRates
from inkmill.pipelines.htr.leaks import find_training_samples
from inkmill.pipelines.reports.rendering import embed_sample, write_html
from inkmill.shards import InkmillError, read_manifest
from inkmill.shards.dataset import Dataset
from inkmill.shards.execution.progress import track_progress
from inkmill.shards.storage.output import check_file_replaceable
from inkmill.shards.text.normalizer import read_text_normalizer


def open_test_split(path: Path) -> Dataset:
    """Return the test split of the dataset at `path`, or the whole dataset if it has no test split."""
    return Dataset(path, "test" if "test" in read_manifest(path).samples else None)


def score_recogniser(
    recogniser: Recogniser, dataset: Dataset, report_path: Path | None = None, rules_path: Path | None = None
) -> dict[str, Any]:
    """Return the metrics of `recogniser` on `dataset`. Model-labelled lines are skipped.

    Args:
        recogniser: The model to score, with its language model if it has one.
        dataset: The labelled lines.
        report_path: An HTML file to write the worst lines and each grapheme's error rate to.
        rules_path: A file of normalisation rules, which are applied to both labels and predictions.
    """
    normalizer = read_text_normalizer(rules_path)
    if report_path:
        check_file_replaceable(report_path)
    labels = {index: row.text for index, row in enumerate(dataset.iter_rows()) if not row.is_model_labelled}
    if not labels:
        raise InkmillError(
            f"Every line of {dataset.path} is model-labelled, so it has no ground truth."
            " Correct some lines and import them again."
        )

    error_rates = ErrorRates()
    images = (sample.image for sample in dataset if not sample.is_model_labelled)
    with track_progress(f"Reading {dataset.path}", len(labels)) as advance:
        for label, prediction in zip(labels.values(), recogniser.read(images), strict=True):
            error_rates.add(normalizer(label), normalizer(prediction))
            advance(1)
    if not error_rates.grapheme_counts:
        raise InkmillError(f"The rules of {rules_path} make every label of {dataset.path} empty.")

    training_line_count = None
    if recogniser.training_hashes is not None:
        training_line_count = len(find_training_samples(recogniser, dataset) & labels.keys())
    metrics = error_rates.compute_metrics(recogniser.metadata.counts) | {
        "tested_on": format_corpus_name(dataset) + _format_leak_warning(dataset, training_line_count),
        "splits": sorted({shard.split for shard in dataset.shards}),
        "training_lines": training_line_count,
        "model_labelled_lines": len(dataset) - len(labels),
        "normalised_by": rules_path.name if rules_path else None,
        "lm_weight": recogniser.language_model.weight if recogniser.language_model else 0,
    }
    if report_path:
        sample_indices = list(labels)
        worst_lines = [
            (embed_sample(dataset[sample_indices[line_index]]), prediction)
            for line_index, prediction in error_rates.get_worst_lines()
        ]
        write_html(
            "errors.html", report_path, name=dataset.path.resolve().name, metrics=metrics, worst_lines=worst_lines
        )
    return metrics


def _format_leak_warning(dataset: Dataset, training_line_count: int | None) -> str:
    """Return a suffix for the name of `dataset`. `training_line_count` is None if the model has no training record."""
    if training_line_count:
        return f" (training error: the model trained on {training_line_count:,} of these lines)"
    if training_line_count is None and any(shard.split != "test" for shard in dataset.shards):
        return " (perhaps training error: there is no test split, and the model has no record of its training data)"
    return ""


def format_corpus_name(dataset: Dataset) -> str:
    """Return the name of the data in `dataset`, to report with a score. A stand-in corpus is named as such."""
    is_real_values = {row.is_real for row in dataset.iter_rows()}
    if is_real_values == {True}:
        return "; ".join(attribution.name for attribution in dataset.manifest.credits if attribution.kind == "corpus")
    return "merged samples, some of them synthetic" if True in is_real_values else "synthetic samples"


def format_scores_summary(metrics: dict[str, Any]) -> str:
    """Return the `metrics` of `score_recogniser` as text for the terminal."""
    lines = ["CER {cer}%, SER {ser}% on {lines:,} lines of {tested_on}".format(**metrics)]
    if metrics["lm_weight"]:
        lines.append("Read with the language model, at weight {lm_weight}".format(**metrics))
    else:
        lines.append("Read without a language model")
    if metrics["model_labelled_lines"]:
        lines.append("{model_labelled_lines:,} model-labelled lines were not scored".format(**metrics))
    if metrics["normalised_by"]:
        lines.append("Labels and predictions were normalised by {normalised_by}".format(**metrics))
    if metrics["long_tail_count"]:
        lines.append("{long_tail_error}% of the {long_tail_count:,} rare graphemes were missed".format(**metrics))
    return "\n".join(lines)
