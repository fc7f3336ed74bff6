"""`inkmill htr gain`: trains a recogniser with and without synthetic data at equal compute, and scores both."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from inkmill.generators.recognition.config import LANGUAGE_MODEL_ARCHS, RecogniserMetadata
from inkmill.pipelines.htr.config import GainStudyConfig
from inkmill.pipelines.htr.data import WeightedDataset, compute_real_fraction
from inkmill.pipelines.htr.leaks import (
    LabelIndex,
    find_indexed_samples,
    index_real_samples,
    open_held_out_splits,
    select_ground_truth,
)
from inkmill.pipelines.htr.testing import format_corpus_name
from inkmill.pipelines.htr.train import select_validation_split
from inkmill.pipelines.htr.trials import Trial, open_study_directory, run_trials
from inkmill.pipelines.reports.rendering import format_markdown_table
from inkmill.shards import InkmillError, Rng
from inkmill.shards.dataset import Dataset
from inkmill.shards.tracking.leaks import LeakIndex

_ARM_TITLES = {"real_only": "Real lines only", "without": "With the synthetic text", "with": "With its images too"}
_ARM_COLOURS = {"real_only": "#bbbbbb", "without": "#666666", "with": "#2a5d9f"}
_MAX_USABLE_CER = 70  # A model that ignores the image and emits frequent graphemes has a CER of about 75 or more.
_EMPTY_OUTPUT_CER = 100


class _TrialKey(NamedTuple):
    line_count: int
    arm: str
    seed: int


def measure_gain(
    output_directory: Path,
    real_path: Path,
    synthetic_paths: Sequence[Path],
    config: GainStudyConfig,
    workers: int | None = None,
) -> dict[str, Any]:
    """Run the study, and return the contents of gain.json.

    The arms "without" and "with" differ only in the synthetic images: the language models of both are fitted on the
    synthetic labels too. The arm "real_only" is the network of "without" with a language model of the real labels.

    Args:
        output_directory: The directory for the training runs and the result files.
        real_path: A real dataset with a training and a test split.
        synthetic_paths: The synthetic datasets, which are mixed with equal weights.
        config: The real line counts, the number of seeds and the hyperparameters of each run.
        workers: The number of concurrent runs, or None for the default of `run_trials`.
    """
    with open_study_directory(output_directory, "gain.json", "gain.md", "gain.png") as output:
        result = _run_study(output_directory, real_path, synthetic_paths, config, workers)
        output.write_json("gain.json", result)
        output.write("gain.md", format_gain_table(result) + "\n")
        with output.open("gain.png") as file:
            _write_plot(file, result)
    return result


def _run_study(
    output_directory: Path,
    real_path: Path,
    synthetic_paths: Sequence[Path],
    config: GainStudyConfig,
    workers: int | None,
) -> dict[str, Any]:
    train_split = Dataset(real_path, "train")
    test_split = Dataset(real_path, "test")
    real_indices = select_ground_truth(train_split)
    if not real_indices:
        raise InkmillError(f"Every training line of {real_path} is model-labelled. Pass it as --synthetic.")
    test_labels = LabelIndex(row.text for row in test_split.iter_rows())
    held_out_samples = index_real_samples(open_held_out_splits(train_split))
    synthetic_sources = [
        _exclude_leaks(Dataset(path, "train"), test_labels, held_out_samples, weight=1 / len(synthetic_paths))
        for path in synthetic_paths
    ]
    validation = select_validation_split([WeightedDataset(train_split)])

    trials = {}
    for seed in range(config.seed, config.seed + config.seeds):
        shuffled_indices = Rng(seed, "real lines").shuffled(real_indices)
        for line_count in sorted({min(count, len(real_indices)) for count in config.lines}):
            real_sources = []
            if line_count:
                real_fraction = config.real_share or compute_real_fraction(line_count)
                weight = real_fraction / (1 - real_fraction)
                real_sources.append(WeightedDataset(train_split, weight, sorted(shuffled_indices[:line_count])))
            all_sources = real_sources + synthetic_sources
            for arm, sources in (("without", real_sources), ("with", all_sources)):
                if not sources:
                    continue
                trials[_TrialKey(line_count, arm, seed)] = Trial(
                    output_directory=output_directory / "runs" / f"{line_count}-{arm}-{seed}",
                    config=config.make_training_config(seed),
                    sources=sources,
                    validation=validation,
                    test_splits=[test_split],
                    text_sources=all_sources if arm == "without" else None,
                    start=config.start,
                )

    rows = _aggregate_results(list(trials), run_trials(list(trials.values()), workers))
    arch = RecogniserMetadata.read(next(iter(trials.values())).output_directory).arch
    return {
        "tested_on": format_corpus_name(test_split),
        "test_lines": len(test_split),
        "dropped": sum(len(source.dataset) - len(source.selected_indices) for source in synthetic_sources),
        "language_model": bool(validation) and arch in LANGUAGE_MODEL_ARCHS,
        "rows": rows,
    }


def _exclude_leaks(dataset: Dataset, labels: LabelIndex, samples: LeakIndex, weight: float) -> WeightedDataset:
    """Return `dataset` with `weight`, without the samples that match one of `labels` or are in `samples`."""
    leaked_indices = find_indexed_samples(dataset, samples)
    indices = [
        index
        for index, row in enumerate(dataset.iter_rows())
        if index not in leaked_indices and not labels.has_match(row.text)
    ]
    if not indices:
        raise InkmillError(f"Every label of {dataset.path} contains test text. Generate it from other text.")
    return WeightedDataset(dataset, weight, indices if len(indices) < len(dataset) else None)


def _aggregate_results(keys: Sequence[_TrialKey], results: Sequence[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Return one row for each real line count, with each arm's CER for each seed and the relative reductions."""
    rows: dict[int, dict[str, Any]] = {}
    for key, trial_metrics in zip(keys, results, strict=True):
        row = rows.setdefault(key.line_count, {"lines": key.line_count} | {arm: [] for arm in _ARM_TITLES})
        row[key.arm].append(trial_metrics[0]["cer"])
        if key.arm == "without":  # This trial is scored again, with a language model of the real labels alone.
            row["real_only"].append(trial_metrics[1]["cer"])
    for row in rows.values():
        row["fewer_errors"] = compute_cer_reduction(row["without"], row["with"])
        row["fewer_errors_from_text"] = compute_cer_reduction(row["real_only"], row["without"])
    return list(rows.values())


def compute_cer_reduction(baseline_cers: Sequence[float], treatment_cers: Sequence[float]) -> float | None:
    """Return the relative reduction, in percent, from the mean of `baseline_cers` to that of `treatment_cers`.

    Each CER is capped at that of an empty output, since fewer spurious insertions are no gain. The result is None if
    the baseline has no errors, or if both means exceed `_MAX_USABLE_CER`.
    """
    if not any(baseline_cers):
        return None
    baseline_cer = fmean(min(cer, _EMPTY_OUTPUT_CER) for cer in baseline_cers)
    treatment_cer = fmean(min(cer, _EMPTY_OUTPUT_CER) for cer in treatment_cers)
    if min(baseline_cer, treatment_cer) > _MAX_USABLE_CER:
        return None
    return round(100 * (1 - treatment_cer / baseline_cer), 1)


def get_gain_metrics(result: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of the `--metrics` file: the mean CER of each arm of `result`, by real line count."""
    mean_cers = {
        f"{row['lines']} real lines": {arm: fmean(row[arm]) for arm in _ARM_TITLES if row[arm]}
        for row in result["rows"]
    }
    return {"tested_on": result["tested_on"], "cer": mean_cers}


def format_gain_table(result: dict[str, Any]) -> str:
    """Return the `result` of `measure_gain` as a Markdown table with notes."""
    header = [
        "Real lines",
        "CER, real only",
        _ARM_TITLES["without"],
        _ARM_TITLES["with"],
        "Fewer errors from the text",
        "From the images",
    ]
    body = []
    for row in result["rows"]:
        cers = [_format_cers(row[arm]) for arm in _ARM_TITLES]
        reductions = [_format_reduction(row[key]) for key in ("fewer_errors_from_text", "fewer_errors")]
        body.append([f"{row['lines']:,}", *cers, *reductions])

    notes = [
        f"Tested on {result['test_lines']:,} lines of {result['tested_on']}.",
        f"Synthetic samples dropped because they contain test text: {result['dropped']:,}.",
    ]
    if any(fmean(row["with"]) > _MAX_USABLE_CER for row in result["rows"]):
        notes.append(
            f"A model with a CER above {_MAX_USABLE_CER} has not learned to read, so no gain is reported between two"
            " such models. Train for longer, or pass --start starter."
        )
    if not result["language_model"]:
        notes.append("No language model was used: it needs --arch quick or medium, and a real validation split.")
    return "\n".join([format_markdown_table(header, body), "", " ".join(notes)])


def _format_cers(cers: Sequence[float]) -> str:
    if not cers:
        return "-"
    if len(cers) == 1:
        return f"{cers[0]:.1f}"
    return f"{fmean(cers):.1f} ({min(cers):.1f} to {max(cers):.1f})"


def _format_reduction(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.0f}%"


def _write_plot(file: BinaryIO, result: dict[str, Any]) -> None:
    """Write a PNG to `file` that plots the mean and the range of each arm's CER against the real line count."""
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    rows = result["rows"]
    for arm, title in _ARM_TITLES.items():
        colour = _ARM_COLOURS[arm]
        points = [(index, fmean(row[arm]), min(row[arm]), max(row[arm])) for index, row in enumerate(rows) if row[arm]]
        row_indices, mean_cers, min_cers, max_cers = np.reshape(points, (-1, 4)).T
        axes.plot(row_indices, mean_cers, "o-", color=colour, label=title)
        axes.fill_between(row_indices, min_cers, max_cers, color=colour, alpha=0.2)
        for row_index, cer in zip(row_indices, mean_cers, strict=True):
            axes.annotate(f"{cer:.1f}", (row_index, cer), (5, 5), textcoords="offset points", color=colour)
    axes.set_xticks(range(len(rows)), [f"{row['lines']:,}" for row in rows])
    axes.set(xlabel="Real training lines", ylabel="Character error rate, %")
    axes.margins(0.08, 0.12)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])  # The margin holds the annotation of the highest point.
    axes.set_title(f"Tested on {result['tested_on']}", parse_math=False)
    axes.legend()
    figure.savefig(file, format="png", dpi=110)
