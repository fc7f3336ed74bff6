"""Commands for a DVC project."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from inkmill.pipelines.cli.app import app, parse_command
from inkmill.pipelines.cli.output import print_text

_PRESET_HELP = (
    "The params.yaml to write: quick for a quarter of an hour on two cores, compact for a night, or paper for the"
    " published sizes. Default: an existing project's own, or else quick."
)


@app.add_command
def init(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="The directory of the project, which holds dvc.yaml and params.yaml.")
    ],
    preset: Annotated[Literal["quick", "compact", "paper"] | None, Option(help=_PRESET_HELP)] = None,
) -> None:
    """Start a DVC project, or switch an existing one to another preset or to this installation."""
    from inkmill.pipelines.project.workspace import init_project

    init_project(directory, preset)
    print_text(f"{directory} is ready. Edit its params.yaml, then run `dvc repro` there.")


@app.add_command
def check(
    corpora: Annotated[
        bool, Option("--corpora", help="Check the settings that depend on the imported corpora.")
    ] = False,
) -> None:
    """In a DVC project, check the settings and the dependencies of every stage."""
    from inkmill.pipelines.project.check import check_project

    print_text(f"Found no error in the settings of {check_project(parse_command, corpora)} stages.")


@app.add_command
def upgrade() -> None:
    """Convert the DVC project in the working directory from inkmill 0.6 to 0.8, keeping its models and datasets."""
    from inkmill.pipelines.project.upgrade import upgrade_project

    print_text(upgrade_project(parse_command))


@app.add_command
def ablate() -> None:
    """In a DVC project with a git commit, run the four ablations of the VATr++ paper as DVC experiments."""
    from inkmill.pipelines.project.ablations import run_ablations

    print_text(run_ablations())
