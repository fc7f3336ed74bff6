"""Commands that score generated handwriting."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from inkmill.generators.recipe import Recipe
from inkmill.pipelines.cli.app import app
from inkmill.pipelines.cli.options import FieldSelection, reject_unused_options
from inkmill.pipelines.cli.output import print_result, write_metrics
from inkmill.pipelines.cli.parameters import (
    JsonOption,
    MetricsFileOption,
    make_dataset_argument,
    make_dataset_option,
    make_directory_argument,
)
from inkmill.pipelines.evaluation.config import BackboneConfig, EvaluationConfig
from inkmill.shards import UsageError


@app.add_command
def evaluate(
    context: typer.Context,
    output_directory: Annotated[Path, make_directory_argument("The directory for the protocol, images and scores.")],
    data: Annotated[Any, make_dataset_option("The real dataset to compare with. It needs writers and a test split.")],
    recipe: Annotated[Recipe, FieldSelection(["model"], defaults={"generator": "vatr"})],
    config: EvaluationConfig,
    images: Annotated[Path | None, Option(help="Score the images in this directory, in place of a model's.")] = None,
    protocol: Annotated[Path | None, Option(help="The protocol.json to follow. Default: a new one.")] = None,
    protocol_only: Annotated[
        bool, Option("--protocol-only", help="Write only the protocol and its style samples, for another tool.")
    ] = False,
    metrics: MetricsFileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a generator by the protocol of the VATr++ paper."""
    from inkmill.pipelines.evaluation.evaluate import format_evaluation_table, open_evaluator

    if images and (recipe.model or not protocol):
        raise UsageError("--images needs the --protocol that they follow, and no --model")
    if protocol:
        reject_unused_options(context, "with --protocol", "words", "count", "test_count", "text", "language")
    if images:
        reject_unused_options(context, "with --images", "seed")
    if protocol_only:
        scoring_options = "model", "images", "fid", "hwd", "reader", "reader_steps", "metrics"
        reject_unused_options(context, "with --protocol-only", *scoring_options)
    with open_evaluator(output_directory, data, config, protocol) as evaluator:
        if protocol_only:
            evaluator.export_styles()
            protocol_path = output_directory / "protocol.json"
            print_result({"protocol": str(protocol_path)}, protocol_path, as_json)
            return
        scores = evaluator.score_images(images or evaluator.generate_images(recipe.model))
    write_metrics(metrics, scores)
    print_result(scores, format_evaluation_table(scores), as_json)


@app.add_command
def compare(
    first_path: Annotated[Any, make_dataset_argument("FIRST", "The directory or URL of one dataset.")],
    second_path: Annotated[Any, make_dataset_argument("SECOND", "The directory or URL of the other dataset.")],
    backbones: BackboneConfig,
    count: Annotated[int, Option(min=2, help="The maximum number of samples to take from each dataset.")] = 5000,
    grey: Annotated[bool, Option("--grey", help="Convert colour images to grey before comparing them.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure FID, KID, HWD and the n-gram divergence between two datasets."""
    from inkmill.pipelines.evaluation.compare import compare_datasets, format_comparison_summary

    distances = compare_datasets(first_path, second_path, backbones, count, grey)
    print_result(distances, format_comparison_summary(distances), as_json)
