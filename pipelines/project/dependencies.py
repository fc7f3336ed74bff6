"""Checking that DVC watches every file that a stage reads, and that git commits none of them unasked."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from inkmill.pipelines.corpora.inputs import list_input_paths
from inkmill.pipelines.project.graph import Stage, normalize_path
from inkmill.pipelines.project.params import USER_FONTS_DIRECTORY
from inkmill.pipelines.project.workspace import ARCHETYPE_EDITS_DIRECTORY, PLACEHOLDER_INPUT_FILE
from inkmill.shards import Config, InkmillError
from inkmill.shards.storage.files import is_url

# The options that take either a path or a name, such as `starter`, `unifont` or that of a model on the hub.
_PATH_OR_NAME_KEYS = frozenset({"fonts", "charset", "start", "model", "source", "fid", "hwd", "reader"})


def list_read_paths(parameters: dict[str, Any]) -> Iterator[tuple[str, Path]]:
    """Yield the key and the value of each local path among a command's `parameters`, including its outputs."""
    for key, value in parameters.items():
        if isinstance(value, Config):
            yield from list_read_paths(dict(value))
            continue
        for item in value if isinstance(value, list) else [value]:
            if key in _PATH_OR_NAME_KEYS and isinstance(item, str | Path):
                path = Path(item).expanduser()
                if path.exists() or path.parts[:1] in (("data",), ("inputs",)):
                    yield key, path
            elif isinstance(item, Path) and not is_url(item):
                yield key, item.expanduser()
    if "source" in parameters and parameters["source"].exists():
        options = parameters["options"].model_copy(update={"format": parameters["format"]})
        yield from (("source", path) for path in list_input_paths(parameters["source"], options))


def check_dependencies(stage: Stage, outputs: Sequence[Path]) -> None:
    """Raise an `InkmillError` unless every path that `stage` reads exists or is among `outputs`, and DVC watches it."""

    def is_built(path: Path) -> bool:
        return any(map(normalize_path(path).is_relative_to, outputs))

    for dependency in stage.dependencies:
        holds_outputs = any(output.is_relative_to(dependency) for output in outputs)
        if not (dependency.exists() or is_built(dependency) or holds_outputs):
            raise InkmillError(
                f"{stage.name} depends on {os.path.relpath(dependency)}, which does not exist and which no stage"
                f" writes; correct {stage.section}"
            )
    for key, path in list_read_paths(stage.parameters):
        if stage.has_output(path):
            continue
        if not (path.exists() or is_built(path)):
            raise InkmillError(f"{stage.section}: {key}: {path} does not exist, and no stage writes it")
        for directory in [path] if is_built(path) else _list_linked_directories(path):
            if not any(_is_covered(directory, dependency) for dependency in stage.dependencies):
                raise InkmillError(
                    f"{stage.section}: {key} reads {directory}, which no dependency of {stage.name} covers,"
                    " so DVC would not see it change. Name it, or a directory that holds it, under the entry's deps or"
                    " common.deps; or add it to the stage's deps in dvc.yaml"
                )


def ignore_inputs(repository: Any) -> list[Path]:
    """Add the user's inputs within the project to .gitignore, and return those that were added.

    `dvc exp run` commits every dependency that git does not ignore. A file that git tracks already stays tracked.
    """
    placeholders = {
        path.absolute() for path in (PLACEHOLDER_INPUT_FILE, USER_FONTS_DIRECTORY, ARCHETYPE_EDITS_DIRECTORY)
    }
    paths = {Path(item.fs_path) for stage in repository.index.stages for item in stage.deps if item.is_in_repo}
    ignored_paths = []
    for path in sorted(paths):
        is_placeholder = path in placeholders and not path.is_symlink()
        is_params_or_output = path.name == "params.yaml" or path.is_relative_to(Path("data").absolute())
        if is_placeholder or is_params_or_output or (path.is_file() and repository.scm.is_tracked(str(path))):
            continue
        # Git sees nothing beyond a symbolic link, but DVC follows it.
        link = next((parent for parent in path.relative_to(Path.cwd()).parents[::-1] if parent.is_symlink()), None)
        if repository.scm.ignore(str(link.absolute() if link else path)):
            ignored_paths.append(link or path.relative_to(Path.cwd()))
    return ignored_paths


def _list_linked_directories(path: Path) -> list[Path]:
    """Return `path` and the symbolic links to directories below it, which inkmill follows and DVC does not."""
    below = (Path(parent, name) for parent, names, _ in os.walk(path) for name in names if not name.startswith("."))
    return [path, *filter(Path.is_symlink, below)]


def _is_covered(path: Path, dependency: Path) -> bool:
    """DVC follows a dependency that is a symbolic link, and a link to a file, but no other link to a directory."""
    if path.is_file() and normalize_path(path).parent.resolve().is_relative_to(dependency.resolve()):
        return True
    return path.resolve().is_relative_to(dependency.resolve())
