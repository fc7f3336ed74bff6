"""The table of generators. No other module decides anything from a generator's name.

To add a generator, write a class that implements `protocol.Generator`, and add its `GeneratorSpec` to `GENERATORS`.
If its config class declares new options, also add that class to the bases of `GeneratorOptions`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name

from inkmill.generators.exemplar.config import ExemplarConfig
from inkmill.generators.font.config import FontConfig
from inkmill.generators.options import Unit
from inkmill.generators.protocol import Generator
from inkmill.generators.splice.config import SpliceConfig
from inkmill.generators.vatr.config import VatrConfig
from inkmill.shards import Config, UsageError

DEFAULT_GENERATOR_NAME = "fonts"

_NEURAL_ENTRY_POINT = "inkmill.generators.model_types:open_neural_generator"
_NEURAL_SKIP_HINT = (
    "The model is probably undertrained, or the styles are unlike its training data; train it for more steps."
)
# Such a shard takes one core about 30 seconds. That bounds the work that a kill loses, and the wait for a forecast.
_NEURAL_MAX_SHARD_SIZES: dict[Unit, int] = {"word": 5000, "line": 1000}


@dataclass(frozen=True, kw_only=True)
class GeneratorSpec:
    """Everything that the rest of inkmill needs to know about one generator, without importing its code.

    Attributes:
        name: The value of `--generator`.
        summary: One sentence that describes the generator in help texts.
        config_class: Declares the generator's options. The options of other generators have no effect with it.
        entry_point: The `module:callable` that opens the generator. It is called with `(graphemes, recipe)`.
        skip_hint: The likely cause and the remedy, for the error that is raised if many samples are blank or illegible.
        required_options: Names of the options that a recipe must set.
        required_model_type: The `model_type` that the file of `--model` must have, or None if it is not restricted.
        preloaded_modules: Modules that each worker process imports while the dataset is still being planned.
        max_shard_sizes: The largest default number of samples in a shard, by unit. None selects the general limit.
        uses_torch: Whether the samples depend on torch, whose version is then recorded in the manifest.
        uses_gpus: Whether the default number of workers is the number of GPUs, if there are any.
        opens_in_parallel: Whether `entry_point` also takes the keyword argument `worker_count`.
        is_slow_to_open: Whether opening the generator takes too long for `inkmill check`.
        uses_style_labels_as_text: Whether the default text is the labels of `--styles` instead of English words.
        supports_held_out_splits: Whether its validation and test samples would be independent of its training samples.
    """

    name: str
    summary: str
    config_class: type[Config]
    entry_point: str
    skip_hint: str
    required_options: tuple[str, ...] = ()
    required_model_type: str | None = None
    preloaded_modules: tuple[str, ...] = ()
    max_shard_sizes: Mapping[Unit, int] | None = None
    uses_torch: bool = False
    uses_gpus: bool = False
    opens_in_parallel: bool = False
    is_slow_to_open: bool = False
    uses_style_labels_as_text: bool = False
    supports_held_out_splits: bool = True

    @property
    def option_names(self) -> tuple[str, ...]:
        """The names of the `Recipe` fields that `config_class` declares."""
        return tuple(self.config_class.model_fields)

    def load_entry_point(self) -> Callable[..., Generator]:
        """Import and return the callable that `entry_point` names."""
        open_generator: Callable[..., Generator] = resolve_name(self.entry_point)
        return open_generator


GENERATORS: dict[str, GeneratorSpec] = {
    spec.name: spec
    for spec in (
        GeneratorSpec(
            name=DEFAULT_GENERATOR_NAME,
            summary="Render the text with fonts, in the styles of synthetic writers.",
            config_class=FontConfig,
            entry_point="inkmill.generators.font.generator:FontGenerator",
            skip_hint="The fonts probably draw too faintly at this --height; raise it, or choose other fonts.",
            preloaded_modules=("inkmill.generators.font.generator",),
            opens_in_parallel=True,
        ),
        GeneratorSpec(
            name="splice",
            summary="Join letters that are cut from the real lines of --styles.",
            config_class=SpliceConfig,
            entry_point="inkmill.generators.splice.generator:SpliceGenerator",
            skip_hint="The letters of --styles are probably too faint, or their labels are wrong; choose other lines.",
            required_options=("styles",),
            preloaded_modules=("inkmill.generators.splice.generator",),
            uses_torch=True,
            is_slow_to_open=True,  # It aligns and cuts every line of the dataset.
            uses_style_labels_as_text=True,
            supports_held_out_splits=False,  # All splits would be made of the same letter images.
        ),
        GeneratorSpec(
            name="exemplar",
            summary="Imitate handwriting with an exemplar model, which adapts and joins stored letters.",
            config_class=ExemplarConfig,
            entry_point=_NEURAL_ENTRY_POINT,
            skip_hint=_NEURAL_SKIP_HINT,
            required_model_type="exemplar",
            preloaded_modules=("inkmill.generators.imitation.generator",),
            max_shard_sizes=_NEURAL_MAX_SHARD_SIZES,
            uses_torch=True,
            uses_gpus=True,
        ),
        GeneratorSpec(
            name="vatr",
            summary="Imitate handwriting with a VATr++ model. It also accepts a model of any other type.",
            config_class=VatrConfig,
            entry_point=_NEURAL_ENTRY_POINT,
            skip_hint=_NEURAL_SKIP_HINT,
            preloaded_modules=("inkmill.generators.imitation.generator",),
            max_shard_sizes=_NEURAL_MAX_SHARD_SIZES,
            uses_torch=True,
            uses_gpus=True,
        ),
    )
}


class GeneratorOptions(FontConfig, SpliceConfig, ExemplarConfig, VatrConfig):
    """The union of all generators' options, which `Recipe` inherits."""


GENERATOR_OPTION_NAMES = frozenset(GeneratorOptions.model_fields)


def get_generator_spec(name: str) -> GeneratorSpec:
    """Return the spec of the generator called `name`. Raise `UsageError` if there is none."""
    if name not in GENERATORS:
        raise UsageError(f"--generator must be one of {', '.join(GENERATORS)}, got {name!r}")
    return GENERATORS[name]


def find_generators_with_option(option_name: str) -> list[str]:
    """Return the names of the generators whose config declares the field `option_name`."""
    return [spec.name for spec in GENERATORS.values() if option_name in spec.option_names]
