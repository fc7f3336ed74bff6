"""Grouping the commands and the options of the help screens under titles."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

HelpSections = dict[str, list[tuple[str, str]]]  # By title: the name and the description of each row.

_COMMAND_GROUPS = {
    "Generating": "make write font-set stand-in fonts archetypes",
    "Datasets": "import merge verify report export",
    "Training generators": "pretrain train adopt evaluate compare",
    "Recognisers": "adapt htr",
    "DVC projects": "init check upgrade ablate",
}
_OPTION_GROUPS = {
    "Text options": "text language charset verbatim pattern normalise spaces unit line_length min_count",
    "Font options": "fonts unifont",
    "Image options": "height look colour backgrounds straighten boxes image_format",
    "Split options": (
        "validation test split_by validation_writers test_writers train_list validation_list test_list fallback_test"
    ),
    "Execution options": "device workers scheduler shard_size replace restart",
    "General options": "config_file metrics as_json verbose quiet help",
}
_ARGUMENTS_TITLE = "Arguments"
_DEFAULT_TITLE = "Options"


@dataclass(frozen=True)
class OptionVariants:
    """The options that depend on the value of another option, such as those of each generator.

    Attributes:
        selector: The name of the parameter that selects the variant, such as `generator`.
        help_by_variant: For each variant, the help text of each of its options, by parameter name.
    """

    selector: str
    help_by_variant: Mapping[str, Mapping[str, str]]


def group_commands(commands: Mapping[str, Any]) -> HelpSections:
    """Return the help rows of the Click `commands`, which are keyed by name. A small group has a single title."""
    summaries = {name: command.get_short_help_str(limit=200) for name, command in commands.items()}
    if "make" not in commands:
        return {"Commands": list(summaries.items())}
    sections = {
        title: [(name, summaries.pop(name)) for name in names.split()] for title, names in _COMMAND_GROUPS.items()
    }
    if summaries:
        sections["Other commands"] = list(summaries.items())
    return sections


def group_parameters(
    command: Any, context: Any, variants: OptionVariants | None, typed_values: Mapping[str, Any]
) -> HelpSections:
    """Return the help rows of a Click command's parameters.

    Args:
        command: The Click command.
        context: Its Click context.
        variants: The options that only some generators or model types have.
        typed_values: The values on the command line. If they select a variant, the others' options are left out.
    """
    titles = {name: title for title, names in _OPTION_GROUPS.items() for name in names.split()}
    help_by_variant = dict(variants.help_by_variant) if variants else {}
    variant_options = {name for help_texts in help_by_variant.values() for name in help_texts}
    if variants and (selected := typed_values.get(variants.selector)) in help_by_variant:
        help_by_variant = {selected: help_by_variant[selected]}

    sections: HelpSections = defaultdict(list)
    for parameter in command.get_params(context):
        flags, description = parameter.get_help_record(context)
        title = titles.get(parameter.name, _DEFAULT_TITLE)
        if parameter.param_type_name == "argument":
            title = _ARGUMENTS_TITLE
            flags = flags.split()[0]  # The rest is the name of a Python type.
        elif variants and parameter.name in variant_options:
            texts = {
                variant: help_texts[parameter.name]
                for variant, help_texts in help_by_variant.items()
                if parameter.name in help_texts
            }
            if not texts:
                continue
            if len(texts) < len(help_by_variant):
                title = f"Options of --{variants.selector.replace('_', '-')} {', '.join(texts)}"
            description = _merge_descriptions(texts)
        sections[title].append((flags, description))
    fixed_order = [_ARGUMENTS_TITLE, _DEFAULT_TITLE, *_OPTION_GROUPS]
    order = [*fixed_order[:-2], *sorted(sections.keys() - set(fixed_order)), *fixed_order[-2:]]
    return {title: sections[title] for title in order if title in sections}


def _merge_descriptions(texts: Mapping[str, str]) -> str:
    """Return the one text that the variants share, or else each variant's text after its name."""
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return " ".join(f"For {variant}: {text}" for variant, text in texts.items())
