"""`inkmill htr cross`: the SCAM benchmark's protocol, which trains on each dataset and on all, and tests on each."""

from itertools import product
from pathlib import Path
from typing import Any

from inkmill.pipelines.htr.config import CrossProtocol
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import select_validation_split
from inkmill.pipelines.htr.trials import Trial, open_study_directory, run_trials
from inkmill.pipelines.reports.rendering import format_markdown_table
from inkmill.shards import InkmillError
from inkmill.shards.dataset import Dataset

_REPORTED_METRICS = ("cer", "ser", "training_lines")


def run_protocol(output_directory: Path, protocol: CrossProtocol, workers: int | None = None) -> list[dict[str, Any]]:
    """Run `protocol` in `output_directory` with `workers` processes, and return the rows of cross.json."""
    protocol.training.check_unused_options()
    if overridden_keys := protocol.training.model_fields_set & {"arch", "colour"}:
        key = min(overridden_keys)
        raise InkmillError(f"training.{key} has no effect. List its value under the top-level key {key}s.")
    with open_study_directory(output_directory, "cross.json", "cross.md") as output:
        rows = _train_and_score(output_directory, protocol, workers)
        output.write_json("cross.json", rows)
        output.write("cross.md", format_cross_table(rows) + "\n")
    return rows


def _train_and_score(output_directory: Path, protocol: CrossProtocol, workers: int | None) -> list[dict[str, Any]]:
    train_splits = {name: Dataset(path, "train") for name, path in protocol.datasets.items()}
    test_splits = [Dataset(path, "test") for path in protocol.datasets.values()]
    mixtures = [*((name,) for name in train_splits), tuple(train_splits)]

    trials = {}
    for arch, colour, mixture in product(protocol.archs, protocol.colours, mixtures):
        sources = [WeightedDataset(train_splits[name], len(train_splits[name])) for name in mixture]
        trials[arch, colour, " + ".join(mixture)] = Trial(
            output_directory=output_directory / "runs" / f"{arch}-{colour}-{mixtures.index(mixture)}",
            config=protocol.training.model_copy(update={"arch": arch, "colour": colour == "colour"}),
            sources=sources,
            validation=select_validation_split(sources),
            test_splits=test_splits,
        )

    rows = []
    results = run_trials(list(trials.values()), workers)
    for (arch, colour, mixture_name), test_metrics in zip(trials, results, strict=True):
        metrics_by_dataset = {
            name: {key: metrics[key] for key in _REPORTED_METRICS}
            for name, metrics in zip(protocol.datasets, test_metrics, strict=True)
        }
        rows.append({"arch": arch, "images": colour, "trained_on": mixture_name, "tests": metrics_by_dataset})
    return rows


def format_cross_table(rows: list[dict[str, Any]]) -> str:
    """Return the `rows` of `run_protocol` as a Markdown table."""
    header = ["Recogniser", "Images", "Trained on", *(f"CER, SER on {name}" for name in rows[0]["tests"])]
    body = [[row["arch"], row["images"], row["trained_on"], *map(_format_cell, row["tests"].values())] for row in rows]
    return format_markdown_table(header, body)


def _format_cell(metrics: dict[str, Any]) -> str:
    cell = f"{metrics['cer']:.1f}, {metrics['ser']:.1f}"
    return f"{cell} (training error)" if metrics["training_lines"] else cell
