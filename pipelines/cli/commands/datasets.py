"""Commands that import, merge, check and export datasets."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer import Argument, Option

from inkmill.pipelines.cli.app import app
from inkmill.pipelines.cli.options import reject_unused_options
from inkmill.pipelines.cli.output import print_dataset_summary, print_result, print_text
from inkmill.pipelines.cli.parameters import (
    BuildConfig,
    DatasetArgument,
    JsonOption,
    OutputDatasetArgument,
    make_dataset_argument,
    make_directory_argument,
)
from inkmill.pipelines.corpora.options import CorpusFormat, ImportOptions
from inkmill.shards.sample import ExportFormat

_CORPUS_FORMAT_HELP = f"The format of the source: {', '.join(get_args(CorpusFormat))}."
_SOURCE_HELP = "The directory, file or archive to import. For the format hub, it may also be a dataset's name."
_EXPORT_FORMAT_HELP = f"The layout to write: {', '.join(get_args(ExportFormat))}."


@app.add_command
def import_(
    context: typer.Context,
    format: Annotated[CorpusFormat, Argument(metavar="FORMAT", help=_CORPUS_FORMAT_HELP)],
    source: Annotated[Path, Argument(metavar="SRC", help=_SOURCE_HELP)],
    output_directory: OutputDatasetArgument,
    options: ImportOptions,
    build_config: BuildConfig,
    as_json: JsonOption = False,
) -> None:
    """Convert real handwriting and its transcriptions into a dataset."""
    from inkmill.pipelines.corpora.ingest import import_corpus

    if build_config.scheduler:
        reject_unused_options(context, "with --scheduler", "workers")
    manifest = import_corpus(format, source, output_directory, options, *build_config.arguments)
    print_dataset_summary(output_directory, manifest, as_json)


@app.add_command
def merge(
    output_directory: OutputDatasetArgument,
    datasets: Annotated[list[Any], make_dataset_argument("DATASET...", "The directories or URLs of the datasets.")],
    build_config: BuildConfig,
    as_json: JsonOption = False,
) -> None:
    """Make one dataset from several, keeping their splits, writers and licence terms."""
    from inkmill.shards.merge import merge_datasets

    manifest = merge_datasets(output_directory, datasets, *build_config.arguments)
    print_dataset_summary(output_directory, manifest, as_json)


@app.add_command
def verify(dataset_path: DatasetArgument, as_json: JsonOption = False) -> None:
    """Check every shard of a dataset against its manifest."""
    from inkmill.shards.dataset import Dataset

    dataset = Dataset(dataset_path)
    faults = dataset.find_damage()
    if faults:
        summary = "\n".join([*faults, f"{dataset_path} is damaged; rerun the command that made it to rebuild it"])
    else:
        summary = f"{dataset_path}: {len(dataset):,} samples in {len(dataset.shards):,} shards, all as in the manifest"
    print_result({"shards": len(dataset.shards), "samples": len(dataset), "faults": faults}, summary, as_json)
    raise typer.Exit(1 if faults else 0)


@app.add_command
def report(
    dataset_path: DatasetArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The HTML file to write. Default: report.html in the dataset.")
    ] = None,
) -> None:
    """Write an HTML page of a dataset's samples, balance, writers, skipped items and licences."""
    from inkmill.pipelines.reports.dataset import write_report
    from inkmill.shards.dataset import Dataset

    output = output or dataset_path / "report.html"
    write_report(Dataset(dataset_path), output)
    print_text(output)


@app.add_command
def export(
    export_format: Annotated[ExportFormat, Argument(metavar="FORMAT", help=_EXPORT_FORMAT_HELP)],
    dataset_path: DatasetArgument,
    output_directory: Annotated[Path, make_directory_argument("A new or empty directory for the files.")],
    height: Annotated[int | None, Option(min=8, max=1024, help="Scale every image to this height, in pixels.")] = None,
    min_confidence: Annotated[
        float | None, Option(min=0, max=1, help="Leave out the model-labelled samples with a lower confidence.")
    ] = None,
) -> None:
    """Write a dataset in the layout that another trainer reads."""
    from inkmill.shards.dataset import Dataset
    from inkmill.shards.export import export_dataset

    summary = export_dataset(export_format, Dataset(dataset_path), output_directory, height, min_confidence)
    print_text(f"{output_directory}: {summary}")
