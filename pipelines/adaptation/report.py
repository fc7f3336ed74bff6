"""The report of `inkmill adapt`: metrics, a summary for the terminal, and an HTML page of predictions."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from inkmill.generators.options import Device
from inkmill.generators.recognition.language_store import describe_language_model
from inkmill.generators.recognition.recogniser import Recogniser
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.adaptation.inputs import AdaptationInputs
from inkmill.pipelines.adaptation.pseudo_labels import PseudoLabel, make_pseudo_labelled_sample
from inkmill.pipelines.htr.testing import open_test_split, score_recogniser
from inkmill.pipelines.reports.rendering import embed_sample, render_html
from inkmill.shards import Config, Sample, read_manifest
from inkmill.shards.manifest import SkipSummary, format_skip_summaries
from inkmill.shards.shard import count_skips
from inkmill.shards.storage.output import OutputDirectory
from inkmill.shards.text import split_graphemes

_MAX_SECTION_LINES = 20  # Each section of the HTML page shows at most this many lines.
_MIN_BOOTSTRAP_LINES = 5  # Fewer held-out lines give no confidence interval.
_BOOTSTRAP_RESAMPLE_COUNT = 2000


class RoundResult(Config):
    """One round's count of training `lines` of each kind, and its `cer` on the held-out lines if there are any."""

    lines: dict[str, int]
    cer: float | None


def write_adaptation_report(
    output: OutputDirectory,
    inputs: AdaptationInputs,
    rounds: Sequence[RoundResult],
    selected_round: int,
    held_out_predictions: Sequence[tuple[Sample, str]],
    pseudo_labels: Sequence[PseudoLabel],
    elapsed_seconds: float,
) -> dict[str, Any]:
    """Write report.html, and return the metrics of adapt.json.

    Args:
        output: The adaptation's output directory.
        inputs: The adaptation's inputs.
        rounds: The result of the initial recogniser, and then that of each round.
        selected_round: The index in `rounds` of the exported recogniser.
        held_out_predictions: Each held-out sample with that recogniser's prediction.
        pseudo_labels: That recogniser's label for each unlabelled line.
        elapsed_seconds: The duration of the adaptation.
    """
    lines = inputs.unlabelled.lines
    labelled_indices = [index for index, label in enumerate(pseudo_labels) if label.text]
    labelled_indices.sort(key=lambda index: -pseudo_labels[index].confidence)
    confidences = [pseudo_labels[index].confidence for index in labelled_indices]
    # A transcription is most useful for the lines with the most uncertain graphemes.
    uncertain_indices = sorted(labelled_indices, key=lambda index: -_estimate_error_count(pseudo_labels[index]))
    uncertain_indices = uncertain_indices[:_MAX_SECTION_LINES]
    cer, cer_interval = _compute_cer_with_interval(held_out_predictions)
    skip_summaries = count_skips(inputs.unlabelled.skipped_items)
    metrics = {
        "minutes": round(elapsed_seconds / 60, 1),
        "language": inputs.language,
        "rounds": [result.model_dump() for result in rounds],
        "chosen_round": selected_round,
        "held_out_lines": len(held_out_predictions),
        "start_cer": rounds[0].cer,
        "cer": cer,
        "cer_range": cer_interval,
        "unlabelled_lines": inputs.unlabelled.source_line_count,
        "pseudo_labelled_lines": len(labelled_indices),
        "matched_lines": sum(label.is_matched for label in pseudo_labels) if inputs.edition else None,
        "median_confidence": median(confidences) if confidences else None,
        "transcribe_next": [{"key": lines[index].key, "origin": lines[index].origin} for index in uncertain_indices],
        "refusals": {reason: summary.model_dump() for reason, summary in skip_summaries.items()},
    }

    def embed_lines(indices: Sequence[int]) -> list[dict[str, Any]]:
        return [embed_sample(make_pseudo_labelled_sample(lines[index], pseudo_labels[index])) for index in indices]

    html = render_html(
        "adaptation.html",
        name=output.directory.resolve().name,
        metrics=metrics,
        estimate=_format_cer_estimate(metrics),
        held_out_lines=[
            (embed_sample(sample), prediction) for sample, prediction in _subsample_evenly(held_out_predictions)
        ],
        labelled_lines=embed_lines(_subsample_evenly(labelled_indices)),
        uncertain_lines=embed_lines(uncertain_indices),
    )
    output.write("report.html", html)
    return metrics


def _estimate_error_count(label: PseudoLabel) -> float:
    return (1 - label.confidence) * len(label.text)


def _subsample_evenly[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[:: 1 + len(items) // _MAX_SECTION_LINES]


def _compute_cer_with_interval(predictions: Sequence[tuple[Sample, str]]) -> tuple[float | None, list[float] | None]:
    """Return the CER of `predictions`, and its 95% confidence interval from a bootstrap over the lines."""
    if not predictions:
        return None, None
    pairs = [(split_graphemes(sample.text), split_graphemes(text)) for sample, text in predictions]
    edit_counts = np.array([Levenshtein.distance(label, prediction) for label, prediction in pairs])
    label_lengths = np.array([len(label) for label, _ in pairs])
    cer = round(float(100 * edit_counts.sum() / label_lengths.sum()), 2)
    if len(pairs) < _MIN_BOOTSTRAP_LINES:
        return cer, None
    resamples = np.random.default_rng(0).integers(len(pairs), size=(_BOOTSTRAP_RESAMPLE_COUNT, len(pairs)))
    resampled_cers = 100 * edit_counts[resamples].sum(1) / label_lengths[resamples].sum(1)
    return cer, np.quantile(resampled_cers, [0.025, 0.975]).round(1).tolist()


def _format_cer_estimate(metrics: dict[str, Any]) -> str:
    if metrics["cer"] is None:
        return (
            "No labelled line was held out, so the error is unknown, and nothing shows that it fell."
            " Confidence does not measure it. Transcribe 30 lines, and score them with `inkmill htr test`."
        )
    sentences = ["CER {cer}% on {held_out_lines:,} held-out lines, from {start_cer}% at the start."]
    if metrics["cer_range"]:
        sentences.append("Its 95% confidence interval is {cer_range[0]}% to {cer_range[1]}%.")
    if metrics["chosen_round"] == 0:
        sentences.append("No round was better than the initial recogniser, so that was kept.")
    sentences.append("These lines also selected the result, so the CER may be slightly too low.")
    return " ".join(sentences).format(**metrics)


def compute_adaptation_metrics(
    output_directory: Path, config: AdaptationConfig, result: dict[str, Any], device: Device | None
) -> dict[str, Any]:
    """Return the contents of the `--metrics` file for the `result` of `run_adaptation`.

    If `config.real` has a test split, the recogniser in `output_directory` is scored on it, on `device`.
    """
    metrics = {"held_out_cer": result["cer"], "held_out_cer_at_start": result["start_cer"]}
    if config.real and "test" in read_manifest(config.real).samples:
        recogniser = Recogniser.load(output_directory / "recogniser", device)
        test_metrics = score_recogniser(recogniser, open_test_split(config.real), rules_path=config.normalise)
        metrics |= {"test_cer": test_metrics["cer"], "tested_on": test_metrics["tested_on"]}
    metrics["median_confidence"] = result["median_confidence"]
    return {name: value for name, value in metrics.items() if value is not None}


def format_adaptation_summary(output_directory: Path, result: dict[str, Any]) -> str:
    """Return the `result` that `run_adaptation` gave for `output_directory` as text for the terminal."""
    model_directory = output_directory / "recogniser"
    lines = [f"{model_directory}: {_format_cer_estimate(result)}", *describe_language_model(model_directory)]
    if result["pseudo_labelled_lines"]:
        counts = "{pseudo_labelled_lines:,} of the {unlabelled_lines:,} unlabelled lines, model-labelled"
        if result["matched_lines"] is not None:
            counts += "; {matched_lines:,} were found in the edition"
        lines.append(f"{output_directory / 'pseudo-labelled'}: {counts.format(**result)}")
    lines += format_skip_summaries({reason: SkipSummary(**fields) for reason, fields in result["refusals"].items()})
    lines.append(f"{output_directory / 'report.html'} shows the predictions, and the lines to transcribe next")
    return "\n".join(lines)
