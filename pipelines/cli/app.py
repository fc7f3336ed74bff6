"""The Typer application, and the Click classes that give its commands `--config` and grouped help."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from inkmill.pipelines.cli.help import HelpSections, OptionVariants, group_commands, group_parameters
from inkmill.pipelines.cli.options import PARSE_ONLY, SECTION_KEY, expand_config_options
from inkmill.shards import UsageError

_TYPED_VALUES_KEY = "inkmill.typed_values"
_MAX_HELP_WIDTH = 120


class Command(TyperCommand):
    """A command that refuses a repeated option, reads `--config`, and groups the options in its help."""

    option_variants: OptionVariants | None = None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, after the arguments that `--config` stands for."""
        if ctx.resilient_parsing:  # The shell is completing an unfinished line.
            return super().parse_args(ctx, args)
        typed_values, _, typed_parameters = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[_TYPED_VALUES_KEY] = typed_values
        for parameter, count in Counter(typed_parameters).items():
            if count > 1 and not parameter.multiple:  # Click would keep the last value without a message.
                flags = "/".join([*parameter.opts, *parameter.secondary_opts])
                raise UsageError(f"{flags} is given {count} times; keep one")
        if reference := typed_values.get("config_file"):
            from inkmill.pipelines.cli.config_file import format_arguments
            from inkmill.pipelines.project.params import read_section

            section = read_section(reference)
            ctx.meta[SECTION_KEY] = section
            args = [*format_arguments(section, self.params, typed_values), *args]
        return super().parse_args(ctx, args)

    def get_help_sections(self, context: Any) -> HelpSections:
        """Return the help rows by title. If `context` selects a generator or model type, only its options appear."""
        return group_parameters(self, context, self.option_variants, context.meta.get(_TYPED_VALUES_KEY, {}))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the grouped options of the command in `ctx` to `formatter`."""
        _write_sections(self.get_help_sections(ctx), formatter)


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        _write_sections(group_commands(self.commands), formatter)


class CommandGroup(typer.Typer):
    """A Typer application whose commands take their options from `Config` classes."""

    def __init__(self, description: str, add_completion: bool = False) -> None:
        """`description` opens the group's help, and `add_completion` adds the options for shell completion."""
        super().__init__(
            cls=_Group,
            help=description,
            no_args_is_help=True,
            add_completion=add_completion,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": _MAX_HELP_WIDTH},
        )

    def add_command(
        self, function: Callable[..., None], variants: OptionVariants | None = None, allow_extra_args: bool = False
    ) -> None:
        """Register `function` as the command of the same name. This is a decorator.

        Args:
            function: The implementation. Each parameter that is typed as a `Config` becomes that class's options.
            variants: The options that only some generators or model types have.
            allow_extra_args: Whether undeclared positional arguments are left in `context.args`.
        """
        command_class = type("Command", (Command,), {"option_variants": variants})
        register = self.command(cls=command_class, context_settings={"allow_extra_args": allow_extra_args})
        register(expand_config_options(function))


app = CommandGroup("A factory for handwriting training data in any alphabet.", add_completion=True)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"inkmill {version('inkmill')}")
        raise typer.Exit


_VersionOption = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
]


@app.callback()
def _declare_root_options(_: _VersionOption = False) -> None:
    pass


def parse_command(arguments: Sequence[str]) -> dict[str, Any]:
    """Validate the `arguments` of a command without running it, and return its function's parameters by name."""
    try:
        return dict(get_root_command().main(arguments, "inkmill", standalone_mode=False, obj=PARSE_ONLY))
    except typer.BadParameter as error:
        raise UsageError(f"`inkmill {' '.join(arguments)}`: {error.format_message()}") from None


@cache
def get_root_command() -> Any:
    """Return the Click group of `app`."""
    return typer.main.get_command(app)


def _write_sections(sections: HelpSections, formatter: Any) -> None:
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows)
