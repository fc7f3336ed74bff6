"""`--config FILE[:SECTION]`: the keys of a YAML mapping become command-line arguments."""

from collections.abc import Sequence
from typing import Any

from inkmill.pipelines.project.params import Section
from inkmill.shards import UsageError


def format_arguments(section: Section, parameters: Sequence[Any], typed_values: dict[str, Any]) -> list[str]:
    """Return the arguments that stand for `section.options`, to be put before those of the command line.

    Args:
        section: The options from the file.
        parameters: The command's Click parameters.
        typed_values: The values on the command line, by parameter name. They take precedence over the file's.
    """
    remaining = {str(key).replace("-", "_"): value for key, value in section.options.items()}
    positionals = [parameter for parameter in parameters if parameter.param_type_name == "argument"]
    # The file may give the leading positional arguments, such as the format and the source of an import.
    leading_values = []
    for parameter in positionals:
        if remaining.get(parameter.name) is None:
            break
        leading_values.append(str(remaining.pop(parameter.name)))
    missing_count = sum(not typed_values.get(parameter.name) for parameter in positionals)
    arguments = leading_values[:missing_count]

    options = {key: option for option in parameters if option not in positionals for key in _list_keys(option)}
    for key, value in remaining.items():
        if key not in options or key == "config":
            raise UsageError(f"{section.reference}: {key}: unknown key")
        if value is not None and options[key].name not in typed_values:
            arguments += _format_option(options[key], value, f"{section.reference}: {key}")
    return arguments


def _list_keys(option: Any) -> set[str]:
    """Return the keys by which a file may name `option`: its parameter's name, and its long flag."""
    return {option.name, *(flag[2:].replace("-", "_") for flag in option.opts if flag.startswith("--"))}


def _format_option(option: Any, value: object, location: str) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise UsageError(f"{location} must be true or false, got {value!r}")
        return list((option.opts if value else option.secondary_opts)[:1])
    values = value if isinstance(value, list) and option.multiple else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise UsageError(f"{location} takes {'a list of values' if option.multiple else 'one value'}, got {value!r}")
    return [f"{option.opts[0]}={item}" for item in values]
