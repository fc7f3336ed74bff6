"""Commands that render text, and that show which graphemes fonts cover."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.options import DEFAULT_PAGE_VARIATION
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.registry import GENERATORS
from inkmill.pipelines.cli.app import app
from inkmill.pipelines.cli.options import FieldSelection, describe_variants
from inkmill.pipelines.cli.output import print_dataset_summary, print_result, print_text, write_metrics
from inkmill.pipelines.cli.parameters import (
    BuildConfig,
    JsonOption,
    MetricsFileOption,
    OutputDatasetArgument,
    WorkersOption,
    make_dataset_option,
    make_directory_argument,
)

_CHARSET_FIELDS = "text", "language", "charset", "unifont"
_PAGE_FIELDS = FieldSelection(
    ("model", "variation", "gate", "device", "height", "look", "colour", "seed"),
    defaults={"generator": "vatr", "variation": DEFAULT_PAGE_VARIATION},
)
_GENERATOR_VARIANTS = describe_variants("generator", {name: spec.config_class for name, spec in GENERATORS.items()})


@partial(app.add_command, variants=_GENERATOR_VARIANTS)
def make(
    output_directory: OutputDatasetArgument, recipe: Recipe, build_config: BuildConfig, as_json: JsonOption = False
) -> None:
    """Generate a dataset of words or lines."""
    from inkmill.generators.make import make

    manifest = make(output_directory, recipe, *build_config.arguments)
    print_dataset_summary(output_directory, manifest, as_json)


@app.add_command
def write(
    content: Annotated[str, Argument(metavar="TEXT", help="The text to write, or - to read it from standard input.")],
    output: Annotated[Path, Option("--output", "-o", help="The .png or .jpg file to write.")],
    recipe: Annotated[Recipe, _PAGE_FIELDS],
    styles: Annotated[
        list[Any] | None,
        make_dataset_option("The hand to imitate: a dataset, a directory of crops, or a page. Give two to blend them."),
    ] = None,
    writer: Annotated[
        list[str] | None, Option(help="The name of a writer of --styles, or else of the model. Give two to blend them.")
    ] = None,
    blend: Annotated[
        float | None, Option(min=0, max=1, help="The weight of the second of two blended hands. Default: 0.5.")
    ] = None,
    width: Annotated[
        int | None, Option(min=1, help="The width at which lines wrap, in pixels. Default: 20 times --height.")
    ] = None,
) -> None:
    """Write a word, a line or a page in someone's hand."""
    from inkmill.generators.document import write_page
    from inkmill.shards.images import encode, get_image_format
    from inkmill.shards.storage.output import write_signed_file

    image_format = get_image_format(output)
    if content == "-":
        content = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    image = write_page(content, recipe, styles or [], writer or [], blend, width)
    write_signed_file(output, encode(image, image_format))
    print_text(output)


@app.add_command
def font_set(
    output_directory: OutputDatasetArgument,
    recipe: FontSetRecipe,
    build_config: BuildConfig,
    store: Annotated[
        bool,
        Option(help="Store the samples. With --no-store, write only the recipe, from which `pretrain` draws them."),
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Write the set on which the style encoder is pre-trained: every word in every font."""
    from inkmill.generators.font.font_set import FontSet

    font_set = FontSet(recipe, build_config.workers)
    if store:
        manifest = font_set.write_dataset(output_directory, *build_config.arguments)
        print_dataset_summary(output_directory, manifest, as_json)
        return
    font_set.write_recipe(output_directory)
    sample_counts = {split: font_set.count_samples(split) for split in font_set.words}
    summary = f"{output_directory}: {sum(sample_counts.values()):,} samples, to be drawn as they are needed"
    print_result({"samples": sample_counts}, summary, as_json)


@app.add_command
def fonts(
    config: Annotated[TextAndFontConfig, FieldSelection(["fonts", *_CHARSET_FIELDS])],
    sheet: Annotated[Path | None, Option(help="Draw a specimen of each font into this .png or .jpg file.")] = None,
    metrics: MetricsFileOption = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the fonts that can write a charset or a corpus, and the graphemes that the others lack."""
    from inkmill.pipelines.reports.coverage import build_coverage_report

    report = build_coverage_report(config, workers)
    if sheet:
        report.write_specimen_sheet(sheet)
    coverage = report.to_json_dict()
    write_metrics(metrics, coverage)
    print_result(coverage, report, as_json)


@app.add_command
def archetypes(
    config: Annotated[TextAndFontConfig, FieldSelection(_CHARSET_FIELDS, defaults={"fonts": "unifont"})],
    output_directory: Annotated[
        Path, make_directory_argument("The directory for archetypes.json and archetypes.png.")
    ] = Path("archetypes"),
    edits: Annotated[
        Path | None, Option(help="A directory whose archetypes.json holds bitmaps to use in place of Unifont's.")
    ] = None,
) -> None:
    """Write the 16x16 Unifont bitmap of each grapheme."""
    from inkmill.pipelines.archetypes import export_archetypes

    print_text(export_archetypes(output_directory, config, edits))


@app.add_command
def stand_in(
    output_directory: Annotated[Path, make_directory_argument("The directory for the corpus.")],
    config: Annotated[TextAndFontConfig, FieldSelection(["fonts", "unifont", "seed"])],
) -> None:
    """Draw a small corpus in IAM's layout from fonts, for projects that have no IAM."""
    from inkmill.pipelines.corpora.formats.iam.stand_in import write_stand_in
    from inkmill.shards.storage.output import open_output_directory

    with open_output_directory(output_directory) as output:
        output.remove("**/*")
        write_stand_in(output, config)
    print_text(f"{output_directory}: a stand-in for IAM, drawn from fonts. It is not real handwriting.")
