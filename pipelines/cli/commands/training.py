"""Commands that train a neural generator and its style encoder."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inkmill.generators.imitation.training_config import TrainingConfig
from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.model_types import TRAINING_CONFIGS, TrainableModelType, build_training_config, open_trainer
from inkmill.generators.recipe import FontSetRecipe
from inkmill.generators.vatr.config import PretrainingConfig
from inkmill.pipelines.cli.app import app
from inkmill.pipelines.cli.options import FieldSelection, describe_variants, reject_unused_options
from inkmill.pipelines.cli.output import print_result, print_text, write_metrics
from inkmill.pipelines.cli.parameters import (
    DeviceOption,
    JsonOption,
    MetricsFileOption,
    RestartOption,
    RunDirectoryArgument,
    make_dataset_option,
    make_directory_argument,
)

_WEIGHTS_HELP = "The authors' vatrpp.pth or model.safetensors, as a path, a URL, or a name on the Hugging Face hub."


@app.add_command
def pretrain(
    context: typer.Context,
    output_directory: RunDirectoryArgument,
    recipe: Annotated[FontSetRecipe, FieldSelection(exclude=("height", "shard_size"))],
    config: PretrainingConfig,
    data: Annotated[
        Any, make_dataset_option("The directory that `font-set` wrote. Default: the set is drawn as it is needed.")
    ] = None,
    metrics: MetricsFileOption = None,
    device: DeviceOption = None,
    restart: RestartOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train VATr++'s style encoder to classify fonts. Run it again to resume."""
    from inkmill.generators.training.devices import join_process_group
    from inkmill.generators.vatr.pretrain import format_pretraining_summary, open_font_set, pretrain

    if data:
        reject_unused_options(context, "with --data", *FontSetRecipe.model_fields.keys() - {"seed"})
    with join_process_group(device):
        accuracies = pretrain(output_directory, open_font_set(data or recipe), config, device, restart)
    if accuracies:  # Only rank 0 has them.
        write_metrics(metrics, accuracies)
        print_result(accuracies, format_pretraining_summary(output_directory, accuracies), as_json)


def _build_training_config(options: dict[str, Any], parameters: dict[str, Any]) -> TrainingConfig:
    """Return the config of the model type that `options` and the other `parameters` of `train` select."""
    selectors = {name: parameters[name] for name in ("model_type", "slots") if parameters[name]}
    resume_directory = None if parameters["restart"] else parameters["output_directory"]
    return build_training_config(options | selectors, resume_directory)


_TRAINING_FIELDS = FieldSelection(subclasses=TRAINING_CONFIGS.values(), build=_build_training_config)


@partial(app.add_command, variants=describe_variants("model_type", TRAINING_CONFIGS))
def train(
    output_directory: RunDirectoryArgument,
    model_type: Annotated[
        TrainableModelType | None, Option(help="The model to train. Default: the type of --start, or else exemplar.")
    ] = None,
    slots: Annotated[bool, Option("--slots", help="Train VATr++, as --model-type vatr does.")] = False,
    *,
    config: Annotated[TrainingConfig, _TRAINING_FIELDS],
    metrics: Annotated[
        Path | None, Option(dir_okay=False, help="Write the loss curves to this CSV file, which is replaced.")
    ] = None,
    device: DeviceOption = None,
    restart: RestartOption = False,
) -> None:
    """Train a neural generator. Run it again to resume."""
    from inkmill.generators.training.devices import get_rank, join_process_group

    with join_process_group(device):
        trainer = open_trainer(config, device)
        trainer.train(output_directory, restart)
        if get_rank() != 0:
            return
        if metrics:
            write_metrics(metrics, (output_directory / "losses.csv").read_bytes())
        print_text(trainer.format_summary(output_directory))


@app.add_command
def adopt(
    source: Annotated[str, Argument(metavar="SRC", help=_WEIGHTS_HELP)],
    output_directory: Annotated[Path, make_directory_argument("A new directory for the model.")],
    config: Annotated[TextAndFontConfig, FieldSelection(["unifont"], defaults={"fonts": "unifont"})],
) -> None:
    """Make a model from the weights that VATr++'s authors released."""
    from inkmill.generators.vatr.released import import_released_weights

    metadata = import_released_weights(source, output_directory, config.unifont)
    print_text(f"{output_directory}: a model of {len(metadata.charset)} graphemes; use it with --styles")
