"""The table from a model file's `model_type` to the code that generates with it and trains it.

The classes are imported when they are first used, so importing this module loads neither torch nor OpenCV.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.imitation.config import ModelType
from inkmill.generators.imitation.metadata import GeneratorMetadata, locate_model
from inkmill.generators.imitation.training_config import TrainingConfig
from inkmill.generators.legacy.flow.config import FlowConversionConfig, is_flow_run
from inkmill.generators.options import Device
from inkmill.generators.recipe import Recipe
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.shards.errors import InkmillError, UsageError

if TYPE_CHECKING:
    from inkmill.generators.imitation.generator import NeuralGenerator
    from inkmill.generators.imitation.phases import Trainer
    from inkmill.generators.imitation.styles import Crop

TrainableModelType = Literal["exemplar", "vatr"]

_SELECTOR_OPTIONS = "model_type", "slots"  # These select the config class, and are fields of none.


@dataclass(frozen=True)
class ModelTypeSpec:
    """The code of one model type.

    Attributes:
        generator_entry_point: The `NeuralGenerator` subclass, as "module:class".
        trainer_entry_point: The `Trainer` subclass, as "module:class".
        training_config_class: The class of that trainer's options.
    """

    generator_entry_point: str
    trainer_entry_point: str
    training_config_class: type[TrainingConfig]


MODEL_TYPES: dict[ModelType, ModelTypeSpec] = {
    "exemplar": ModelTypeSpec(
        "inkmill.generators.exemplar.generator:ExemplarGenerator",
        "inkmill.generators.exemplar.trainer:ExemplarTrainer",
        ExemplarTrainingConfig,
    ),
    "vatr": ModelTypeSpec(
        "inkmill.generators.vatr.generator:VatrGenerator",
        "inkmill.generators.vatr.trainer:VatrTrainer",
        VatrTrainingConfig,
    ),
    "flow": ModelTypeSpec(
        "inkmill.generators.legacy.flow.generator:FlowGenerator",
        "inkmill.generators.legacy.flow.migration:FlowCheckpointConverter",
        FlowConversionConfig,
    ),
}
TRAINING_CONFIGS: dict[TrainableModelType, type[TrainingConfig]] = {
    "exemplar": ExemplarTrainingConfig,
    "vatr": VatrTrainingConfig,
}


def read_model_type(model: Path | str | None) -> ModelType:
    """Return the type of `model`: a model file, a run directory, or None or "starter" for the packaged model."""
    return GeneratorMetadata.read(locate_model(model)).model_type


def get_generator_class(model_type: ModelType) -> type[NeuralGenerator]:
    """Import and return the generator class of `model_type`."""
    generator_class: type[NeuralGenerator] = resolve_name(MODEL_TYPES[model_type].generator_entry_point)
    return generator_class


def open_neural_generator(
    graphemes: Sequence[str], recipe: Recipe, samples: dict[str, list[Crop]] | None = None
) -> NeuralGenerator:
    """Return the generator of `recipe.model`.

    Args:
        graphemes: The graphemes that the text may contain.
        recipe: Names the model, and sets the look of the samples.
        samples: The crops of the writers to imitate, by name, unless `recipe.styles` is set.
    """
    model_type = read_model_type(recipe.model)
    required_type = recipe.generator_spec.required_model_type
    if required_type not in (None, model_type):
        raise UsageError(
            f"--model {recipe.model} is a {model_type} model, but --generator {recipe.generator} needs the type"
            f" {required_type}; use --generator vatr, which opens any type"
        )
    return get_generator_class(model_type)(graphemes, recipe, samples)


def select_model_type(options: Mapping[str, Any], resume_directory: Path | None = None) -> ModelType:
    """Return the model type that a run of `inkmill train` produces.

    The first of these decides: `slots` or `size="paper"`, which mean vatr; `model_type`; a flow run in
    `resume_directory`; and the type of `start`. The default is exemplar.

    Args:
        options: The options that the user set, by field name, with `model_type` and `slots` if they were set.
        resume_directory: The run's output directory, or None if it is to be restarted.
    """
    requested_type: TrainableModelType | None = options.get("model_type")
    if requested_type not in (None, *TRAINING_CONFIGS):
        raise UsageError(f"--model-type must be {' or '.join(TRAINING_CONFIGS)}, got {requested_type!r}")
    if options.get("slots") or options.get("size") == "paper":
        if requested_type not in (None, "vatr"):
            raise UsageError(f"--slots and --size paper select a vatr model, but --model-type is {requested_type}")
        return "vatr"
    if requested_type:
        return requested_type
    if resume_directory and is_flow_run(resume_directory):
        return "flow"
    start = options.get("start")
    # A pipeline's settings are checked before its start model exists. The trainer reports a file that is missing.
    if not isinstance(start, str | Path) or not locate_model(start).is_file():
        return "exemplar"
    start_type = read_model_type(start)
    if start_type not in TRAINING_CONFIGS:
        raise InkmillError(
            f"--start {start} is a {start_type} model, which can write but cannot be trained; use --start starter"
        )
    return start_type


def build_training_config(options: Mapping[str, Any], resume_directory: Path | None = None) -> TrainingConfig:
    """Validate `options` as the config of the model type that `select_model_type` returns for `resume_directory`.

    An option that only another model type has is dropped, with a warning unless it has its default value.
    """
    model_type = select_model_type(options, resume_directory)
    config_class = MODEL_TYPES[model_type].training_config_class
    other_fields = {
        name: field
        for other_class in TRAINING_CONFIGS.values()
        for name, field in other_class.model_fields.items()
        if name not in config_class.model_fields
    }
    for name, field in sorted(other_fields.items()):
        if options.get(name, field.default) != field.default:
            prefix = "--no-" if options[name] is False else "--"
            logging.getLogger(__name__).warning(
                f"{prefix}{name.replace('_', '-')} has no effect on the {model_type} model"
            )
    dropped_names = {*other_fields, *_SELECTOR_OPTIONS}
    return config_class.model_validate({name: value for name, value in options.items() if name not in dropped_names})


def open_trainer(config: TrainingConfig, device: Device | None = None) -> Trainer:
    """Return the trainer for `config`, with its networks on `device` or else on the default device."""
    trainer: Trainer = resolve_name(MODEL_TYPES[config.model_type].trainer_entry_point)(config, device)
    return trainer
