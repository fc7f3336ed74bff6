"""The base class of every typed configuration, and the formatting of its validation errors."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from inkmill.shards.errors import UsageError

# Pydantic names each member of a union in an error's location, as in `function-after[...]` or `list[str]`.
_VALIDATOR_NAME_PATTERN = re.compile(r"[a-z-]*\[.*\]|constrained-\w+|str|int|float|bool")
# These replace the messages of pydantic that name a Python class or say too little.
_REASONS_BY_ERROR_TYPE = {
    "extra_forbidden": "unknown key",
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "path_type": "must be a path",
    "is_instance_of": "has the wrong type",
}


def declare_option(default: object, description: str, **constraints: Any) -> Any:
    """Declare a field of a `Config`, which becomes a command-line option of the same name.

    `default` is the field's default, `description` is the option's help, and `constraints` go to pydantic's `Field`.
    """
    return Field(default, description=description, **constraints)


class Config(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, validate_default=True)

    def find_unused_options(self) -> dict[str, str]:
        """Return the fields that have no effect, each with a phrase that says why, such as "with --verbatim"."""
        return {}

    def check_unused_options(self, explicit_options: Iterable[str] | None = None) -> None:
        """Call `report_unused_option` for each field in `explicit_options` that has no effect.

        `explicit_options` names the fields that the user set. It defaults to those that differ from their defaults.
        """
        fields = type(self).model_fields
        if explicit_options is None:
            explicit_options = [name for name in self.model_fields_set if getattr(self, name) != fields[name].default]
        unused_options = self.find_unused_options()
        for name in sorted(unused_options.keys() & set(explicit_options)):
            is_negated = getattr(self, name) is False and fields[name].default is not False
            prefix = "--no-" if is_negated else "--"
            self.report_unused_option(prefix + name.replace("_", "-"), unused_options[name])

    def report_unused_option(self, option: str, reason: str) -> None:
        """Raise `UsageError` for the flag `option`. `reason` is its phrase from `find_unused_options`."""
        raise UsageError(f"{option} has no effect {reason}; remove it")


def mark_unused_unless(condition: object, reason: str, *names: str) -> dict[str, str]:
    """Return entries for `Config.find_unused_options`: `reason` for each of `names`, unless `condition` is true."""
    return {} if condition else dict.fromkeys(names, reason)


def format_validation_error(error: ValidationError, as_cli_options: bool = False) -> str:
    """Return one line that names each invalid setting in `error`: by its flag if `as_cli_options`, else by its key."""
    messages = []
    for details in error.errors():
        if details["type"] == "default_factory_not_called":  # This is only a consequence of another error.
            continue
        keys = [str(key) for key in details["loc"] if not _VALIDATOR_NAME_PATTERN.fullmatch(str(key))]
        location = f"--{keys[0]}".replace("_", "-") if as_cli_options and keys else ".".join(keys)
        reason = _format_reason(details)
        messages.append(f"{location}: {reason}" if location else reason)
    return "; ".join(dict.fromkeys(messages))


def _format_reason(details: ErrorDetails) -> str:
    if reason := _REASONS_BY_ERROR_TYPE.get(details["type"]):
        return reason
    if not details["msg"].startswith("Input should "):
        return details["msg"].removeprefix("Value error, ")
    requirement = details["msg"].removeprefix("Input should ").partition(", unable to ")[0]
    return f"must {requirement}, got {details['input']!s:.60}"
