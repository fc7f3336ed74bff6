"""Reading a command's options from a YAML file, such as one section of a project's params.yaml."""

import io
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from inkmill.generators.input_config import TextAndFontConfig
from inkmill.generators.registry import GENERATORS
from inkmill.shards import InkmillError
from inkmill.shards.config import format_validation_error
from inkmill.shards.storage.files import list_files_recursively, write_atomic
from inkmill.shards.text import read_text

PARAMS_FILE = Path("params.yaml")
STAND_IN_DIRECTORY = Path("data/corpus/stand-in")
USER_FONTS_DIRECTORY = Path("inputs/fonts")
_TEXT_KEYS = frozenset({"text", "language", "charset"})
# The commands that take only some keys of `common`. A new seed must not move lines between the splits of a corpus,
# the text and fonts for a recogniser follow its manuscript, and pre-training reads only the font set.
_INHERITED_KEYS = {
    "import": {"normalise", "scheduler"},
    "adapt": {"seed", "normalise"},
    "htr": {"seed", "normalise"},
    "pretrain": {"seed"},
}


class _Common(TextAndFontConfig):
    normalise: Path | None = None


@dataclass(frozen=True)
class Section:
    """The options that `--config FILE[:SECTION]` names.

    Attributes:
        reference: The value of `--config`, for error messages.
        options: The section's own keys. Each must be an option of the command, and must have an effect.
        defaults: The keys of the file's `common` section, and its `scheduler`. They apply where they have an effect.
    """

    reference: str
    options: dict[str, Any]
    defaults: dict[str, Any]

    def select_defaults(self, command_name: str, explicit_options: dict[str, Any]) -> dict[str, Any]:
        """Return the `defaults` that `command_name` inherits, given the options of the section and command line.

        A command that names any text of its own inherits none, unless it names only its model's charset.
        """
        keys = _INHERITED_KEYS.get(command_name, self.defaults.keys()) - self.options.keys()
        own_text_keys = (_TEXT_KEYS | {"pattern"}) & explicit_options.keys()
        if explicit_options.get("charset") == explicit_options.get("model"):
            own_text_keys -= {"charset"}
        generator_spec = GENERATORS.get(explicit_options.get("generator", ""))
        if own_text_keys or (generator_spec and generator_spec.uses_style_labels_as_text):
            keys -= _TEXT_KEYS
        return {key: value for key, value in self.defaults.items() if key in keys}


def read_section(reference: str) -> Section:
    """Read `FILE` or `FILE:SECTION`, where `SECTION` is a dotted path of keys such as `datasets.coptic`."""
    file_name, separator, section_name = reference.rpartition(":")
    if not separator or Path(reference).is_file():
        return Section(reference, read_mapping(Path(reference)), {})
    path = Path(file_name)
    fields = read_mapping(path, [section_name.partition(".")[0]])
    options: Any = fields
    for key in section_name.split("."):
        if not isinstance(options, dict) or key not in options:
            raise InkmillError(f"{path} has no section {section_name}")
        options = options[key] or {}
    if not isinstance(options, dict):
        raise InkmillError(f"{reference} must be a mapping of options, got {options!r}")
    options = {} if section_name == "common" else _drop_graph_keys(options)
    if section_name == "iam" and "variants" in options:
        del options["variants"]
        options |= {"format": "iam", "source": options.pop("root", None)}
    return Section(reference, options, _read_defaults(path, fields))


def read_mapping(path: Path, required_keys: Collection[str] = ()) -> dict[str, Any]:
    """Return the top-level mapping of a YAML file. `required_keys` name the sections that it must have."""
    fields = read_yaml(path) or {}
    if not isinstance(fields, dict):
        raise InkmillError(f"{path} must hold a mapping of keys to values")
    if missing_keys := [key for key in required_keys if key not in fields]:
        raise InkmillError(f"{path} lacks these sections: {', '.join(missing_keys)}")
    return fields


def read_yaml(path: Path) -> object:
    """Parse `path` as YAML 1.2, as DVC does."""
    try:
        return YAML(typ="safe", pure=True).load(read_text(path))
    except YAMLError as error:
        raise InkmillError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def write_params(fields: dict[str, Any]) -> None:
    """Replace params.yaml in the working directory with `fields`."""
    text = io.StringIO()
    YAML().dump(fields, text)
    write_atomic(PARAMS_FILE, text.getvalue())


def _drop_graph_keys(section: dict[str, Any]) -> dict[str, Any]:
    """Return `section` without `deps`, which only dvc.yaml reads."""
    return {key: value for key, value in section.items() if key != "deps"}


def _read_defaults(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    common = fields.get("common") or {}
    if not isinstance(common, dict):
        raise InkmillError(f"{path}:common must be a mapping of options, got {common!r}")
    common = _drop_graph_keys(common)
    try:
        font_sources = _Common.model_validate(common).fonts
    except ValidationError as error:
        raise InkmillError(f"{path}:common: {format_validation_error(error)}") from None
    # The presets name the directory for the user's fonts, which is empty at first.
    if len(font_sources) > 1 and not list_files_recursively(USER_FONTS_DIRECTORY):
        common["fonts"] = [source for source in font_sources if Path(source) != USER_FONTS_DIRECTORY]
    defaults = common | {"scheduler": fields.get("scheduler")}
    return {key: value for key, value in defaults.items() if value is not None}
