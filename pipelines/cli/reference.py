"""Generating the command reference: `python -m inkmill.pipelines.cli.reference > docs/commands.md`."""

from collections.abc import Iterator
from typing import Any

from inkmill.pipelines.cli.app import Command, get_root_command
from inkmill.pipelines.cli.help import group_commands

_GENERAL_OPTIONS = "--config", "--verbose", "--quiet", "--help"
_INTRODUCTION = """\
# Command reference

`python -m inkmill.pipelines.cli.reference > docs/commands.md` generates this page from the code.

Every command takes these options. Its exit status is 2 for a usage error, and 1 for any other failure.

| Option | Description |
|---|---|
| `--config FILE[:SECTION]` | Read options from [a YAML file](pipeline.md#settings). |
| `-v`, `--verbose` | Also log the settings, and the traceback of an error. |
| `-q`, `--quiet` | Log no progress and no warnings. |
| `-h`, `--help` | Show the help. After `--generator` or `--model-type`, it shows only that one's options. |

`inkmill --install-completion` sets up completion for your shell.
"""


def format_reference() -> str:
    """Return the Markdown page that lists the arguments and options of every command."""
    return "\n".join([_INTRODUCTION, *_format_group(get_root_command(), "inkmill")])


def _format_group(group: Any, prefix: str) -> Iterator[str]:
    for rows in group_commands(group.commands).values():
        for name, _ in rows:
            command = group.commands[name]
            if isinstance(command, Command):
                yield _format_command(command, f"{prefix} {name}")
            else:
                yield from _format_group(command, f"{prefix} {name}")


def _format_command(command: Command, name: str) -> str:
    lines = [f"## {name}", "", command.help or ""]
    for title, rows in command.get_help_sections(command.context_class(command)).items():
        table_rows = [
            f"| `{_escape_cell(flags)}` | {_escape_cell(description).replace('<', '&lt;')} |"
            for flags, description in rows
            if not any(flag in flags.replace(",", "").split() for flag in _GENERAL_OPTIONS)
        ]
        if table_rows:
            lines += ["", f"| {title} | Description |", "|---|---|", *table_rows]
    return "\n".join([*lines, ""])


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    print(format_reference(), end="")
