"""The stages of a project's dvc.yaml, as DVC resolves them and as the command line parses their commands."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.dependency import ParamsDependency
from dvc.exceptions import DvcException
from dvc.repo import Repo

from inkmill.shards import InkmillError

GRAPH_FILE = Path("dvc.yaml")

# From the arguments of an `inkmill` command to the parameters of its function, by name.
CommandParser = Callable[[Sequence[str]], dict[str, Any]]


@dataclass(frozen=True)
class Stage:
    """A stage whose first command is one of inkmill's.

    Attributes:
        name: Its address in DVC, such as `generate@coptic`.
        command: The inkmill command's name, such as `make`.
        section: The part of params.yaml that the command reads, such as `params.yaml:datasets.coptic`.
        parameters: The validated parameters of the command's function, by name.
        dependencies: The absolute paths that DVC watches for it.
        outputs: The absolute paths that it writes.
    """

    name: str
    command: str
    section: str
    parameters: dict[str, Any]
    dependencies: list[Path]
    outputs: list[Path]

    def has_output(self, path: Path) -> bool:
        """Return whether `path` is one of the outputs, or lies within one."""
        return any(normalize_path(path).is_relative_to(output) for output in self.outputs)


@contextmanager
def open_repository() -> Iterator[Any]:
    """Yield the DVC repository of the working directory. DVC's errors become `InkmillError`s."""
    try:
        with Repo() as repository:
            yield repository
    except DvcException as error:
        raise InkmillError(" ".join(str(error).split())) from None


def read_stages(repository: Any, parse_command: CommandParser) -> list[Stage]:
    """Return the stages that run inkmill with `--config`. Parsing their commands validates their settings."""
    stages = []
    for stage in repository.index.stages:
        words = shlex.split((stage.cmd[0] if isinstance(stage.cmd, list) else stage.cmd) or "")
        if "inkmill" not in words or "--config" not in words:
            continue
        arguments = words[words.index("inkmill") + 1 :]
        dependencies = [dependency for dependency in stage.deps if not isinstance(dependency, ParamsDependency)]
        stages.append(
            Stage(
                name=stage.addressing,
                command=arguments[0],
                section=arguments[arguments.index("--config") + 1],
                parameters=parse_command(arguments),
                dependencies=[Path(dependency.fs_path) for dependency in dependencies],
                outputs=[Path(output.fs_path) for output in stage.outs],
            )
        )
    return stages


def normalize_path(path: Path) -> Path:
    """Return `path` as DVC holds it: absolute, with no `..`, and with its symbolic links unresolved."""
    return Path(os.path.normpath(path.expanduser().absolute()))
