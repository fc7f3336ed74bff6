"""Deriving a command's options from the fields of its `Config` classes, so that each option is declared once."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from inkmill.pipelines.cli.help import OptionVariants
from inkmill.pipelines.cli.output import configure_logging
from inkmill.shards import Config, InkmillError, UsageError
from inkmill.shards.config import format_validation_error

PARSE_ONLY = object()  # As a context's `obj`, it makes a command return its parameters in place of running.
SECTION_KEY = "inkmill.section"  # In a context's `meta`: the `Section` that `--config` names.
_IRREGULAR_FLAGS = {"colour": "--colour/--grey", "scenarios": "--scenario"}

_ConfigFileOption = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE[:SECTION]",
        help="Read options from this YAML file, or from one section of it. The command line takes precedence.",
    ),
]
_VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Also log the settings, and errors' tracebacks.")]
_QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Log no progress and no warnings.")]
_COMMON_PARAMETERS = [
    Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
    Parameter("config_file", Parameter.KEYWORD_ONLY, default=None, annotation=_ConfigFileOption),
    Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=_VerboseOption),
    Parameter("quiet", Parameter.KEYWORD_ONLY, default=False, annotation=_QuietOption),
]


@dataclass(frozen=True, eq=False)
class FieldSelection:
    """In `Annotated[SomeConfig, FieldSelection(...)]`, it selects the fields that become options.

    Attributes:
        only: The names of the fields. If it is empty, all fields are selected.
        exclude: The names of fields to leave out.
        defaults: Values that replace the class's own defaults.
        subclasses: Classes whose fields are selected too. `build` chooses among them.
        build: Makes the config from its options and the command's other parameters, in place of validation.
    """

    only: Sequence[str] = ()
    exclude: Sequence[str] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    subclasses: Iterable[type[Config]] = ()
    build: Callable[[dict[str, Any], dict[str, Any]], Config] | None = None


@dataclass(frozen=True)
class _ConfigParameter:
    """A parameter of a command's function that is typed as a `Config`."""

    config_class: type[Config]
    selection: FieldSelection

    @property
    def fields(self) -> dict[str, FieldInfo]:
        fields = dict(self.config_class.model_fields)
        for subclass in self.selection.subclasses:
            fields |= subclass.model_fields
        return {name: fields[name] for name in self.selection.only or fields if name not in self.selection.exclude}

    def build_config(self, values: dict[str, Any], explicit_names: set[str], inherited: Mapping[str, Any]) -> Config:
        """Return the validated config. An explicit option must have an effect, and an inherited one need not."""
        explicit = {name: values[name] for name in self.fields if name in explicit_names}
        inherited = {name: inherited[name] for name in self.fields if name in inherited}
        try:
            config = self._validate(inherited | explicit, values)
            if unused_names := inherited.keys() & config.find_unused_options():
                used = {name: value for name, value in inherited.items() if name not in unused_names}
                config = self._validate(used | explicit, values)
        except ValidationError as error:
            raise UsageError(format_validation_error(error, as_cli_options=True)) from None
        config.check_unused_options(explicit)
        return config

    def _validate(self, options: dict[str, Any], values: dict[str, Any]) -> Config:
        options = {**self.selection.defaults, **options}
        if self.selection.build:
            return self.selection.build(options, values)
        return self.config_class.model_validate(options)


def expand_config_options(function: Callable[..., None]) -> Callable[..., dict[str, Any] | None]:
    """Return a Typer callback for `function`, in which each `Config` parameter is replaced by its fields' options."""
    declared_parameters = signature(function).parameters
    parameters: dict[str, Parameter] = {}
    config_parameters: dict[str, _ConfigParameter] = {}
    for name, parameter in declared_parameters.items():
        config_parameter = _parse_config_annotation(parameter.annotation)
        if not config_parameter:
            parameters[name] = parameter.replace(kind=Parameter.KEYWORD_ONLY)
            continue
        config_parameters[name] = config_parameter
        for field_name, field_info in config_parameter.fields.items():
            if field_name not in declared_parameters:
                parameters[field_name] = _declare_option(field_name, field_info, config_parameter.selection.defaults)
    parameters |= {parameter.name: parameter for parameter in _COMMON_PARAMETERS}

    def run_command(**values: Any) -> dict[str, Any] | None:
        context = values["context"]
        if context.obj is not PARSE_ONLY:
            configure_logging(values["verbose"], values["quiet"])
        configs = _build_configs(context, config_parameters, values)
        arguments = {name: (values | configs)[name] for name in declared_parameters}
        if context.obj is PARSE_ONLY:
            return arguments
        for config in configs.values():
            logging.getLogger(__name__).debug(repr(config))
        function(**arguments)
        return None

    run_command.__name__ = function.__name__.rstrip("_")
    run_command.__doc__ = function.__doc__
    run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    run_command.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return run_command


def reject_unused_options(context: typer.Context, condition: str, *names: str) -> None:
    """Raise a `UsageError` if `context` has any of the parameters `names`, which have no effect under `condition`."""
    rejected_names = _get_explicit_names(context).intersection(names)
    for parameter in context.command.params:
        if parameter.name in rejected_names:
            raise UsageError(f"{parameter.opts[0]} has no effect {condition}; drop it")


def describe_variants(selector: str, config_classes: Mapping[Any, type[Config]]) -> OptionVariants:
    """Return the help of each class's options. The parameter `selector` chooses among the keys of `config_classes`."""
    help_by_variant = {
        variant: {name: _format_help(info, _get_default(info)) for name, info in config_class.model_fields.items()}
        for variant, config_class in config_classes.items()
    }
    return OptionVariants(selector, help_by_variant)


def _format_help(field_info: FieldInfo, default: object) -> str:
    """Return the description of `field_info`, followed by its `default` and by whether it is repeatable."""
    sentences = [field_info.description or ""]
    if get_origin(field_info.annotation) is list:
        sentences.append("Repeatable.")
    if isinstance(default, list):
        default = ", ".join(map(str, default))
    if default and not isinstance(default, bool):
        sentences.append(f"Default: {default}.")
    return " ".join(sentences)


def _get_default(field_info: FieldInfo) -> object:
    """Return the default of `field_info`, or None if it is computed."""
    return None if field_info.default_factory else field_info.default


def _parse_config_annotation(annotation: Any) -> _ConfigParameter | None:
    selection = FieldSelection()
    if get_origin(annotation) is Annotated and isinstance(annotation.__metadata__[0], FieldSelection):
        annotation, selection = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Config):
        return _ConfigParameter(annotation, selection)
    return None


def _build_configs(
    context: Any, config_parameters: Mapping[str, _ConfigParameter], values: dict[str, Any]
) -> dict[str, Config]:
    """Return the configs by parameter name. An error names the section of `--config`, if there is one."""
    explicit_names = _get_explicit_names(context)
    section = context.meta.get(SECTION_KEY)
    inherited = {}
    if section:
        explicit_options = {name: values[name] for name in explicit_names if name in values}
        inherited = section.select_defaults(context.find_root().invoked_subcommand, explicit_options)
    try:
        return {name: item.build_config(values, explicit_names, inherited) for name, item in config_parameters.items()}
    except InkmillError as error:
        if not section:
            raise
        raise UsageError(f"{section.reference}: {error}") from None


def _declare_option(name: str, field_info: FieldInfo, defaults: Mapping[str, Any]) -> Parameter:
    """Return the Typer parameter for a field. Its value stays text, so that pydantic alone validates it."""
    value_type: Any = field_info.annotation
    while get_args(value_type) and get_origin(value_type) is not Literal:  # Unwrap list, Optional and Annotated.
        value_type = get_args(value_type)[0]
    flag = "--" + name.replace("_", "-")
    default = defaults.get(name, _get_default(field_info))
    help_text = _format_help(field_info, default)
    if value_type is bool:
        flags = flag if default is False else f"{flag}/--no-{flag.removeprefix('--')}"
        option = typer.Option(_IRREGULAR_FLAGS.get(name, flags), help=help_text)
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[bool | None, option])

    choices = get_args(value_type)
    if isinstance(field_info.json_schema_extra, dict):
        choices = tuple(field_info.json_schema_extra.get("enum", ()))  # type: ignore[arg-type]

    def complete_choice(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    option = typer.Option(
        _IRREGULAR_FLAGS.get(name, flag),
        help=help_text,
        metavar=f"<{'|'.join(choices) or value_type.__name__.lower()}>",
        autocompletion=complete_choice if choices else None,
    )
    is_repeatable = get_origin(field_info.annotation) is list
    annotation = Annotated[list[str] | None, option] if is_repeatable else Annotated[str | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _get_explicit_names(context: typer.Context) -> set[str]:
    """Return the names of the parameters that the command line or `--config` gives."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}
