"""`inkmill upgrade`: converting a project of inkmill 0.6 to 0.8, without running its finished stages again."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inkmill.fonts.unifont import Unifont, read_archetypes, write_archetypes
from inkmill.pipelines.archetypes import select_edited_archetypes
from inkmill.pipelines.evaluation.config import EvaluationConfig
from inkmill.pipelines.project.dependencies import list_read_paths
from inkmill.pipelines.project.graph import (
    GRAPH_FILE,
    CommandParser,
    Stage,
    normalize_path,
    open_repository,
    read_stages,
)
from inkmill.pipelines.project.params import (
    PARAMS_FILE,
    STAND_IN_DIRECTORY,
    USER_FONTS_DIRECTORY,
    read_mapping,
    write_params,
)
from inkmill.pipelines.project.workspace import (
    ARCHETYPE_EDITS_DIRECTORY,
    PLACEHOLDER_INPUT_FILE,
    is_old_project,
    link_installation,
    move_to_backup,
    prepare_outputs,
    write_graph,
)
from inkmill.shards import InkmillError
from inkmill.shards.storage.output import open_output_directory

_OLD_MODEL_DIRECTORY = "data/vatr"
_MODEL_DIRECTORY = "data/models/vatr"
_MOVED_OUTPUTS = {_OLD_MODEL_DIRECTORY: _MODEL_DIRECTORY, "data/metrics/train.csv": "data/metrics/train-vatr.csv"}
_COMMON_DEPENDENCIES = {"fonts": ["fonts"], "text": ["text", "charset", "unifont"], "rules": ["normalise"]}


def upgrade_project(parse_command: CommandParser) -> str:
    """Convert the project in the working directory, and return a summary of what was done."""
    if not is_old_project():
        raise InkmillError(f"{Path.cwd()} is not a project of inkmill 0.6 to 0.8, so there is nothing to upgrade")
    fields = convert_params(read_mapping(PARAMS_FILE, ["common", "real", "adapt", "datasets", "imitations", "htr"]))
    current_stages, changed_inputs = _read_status()
    if fields["iam"]["root"] != str(STAND_IN_DIRECTORY) or not fields["iam"]["variants"]:
        current_stages.discard("corpus")  # It drew no stand-in.
    backups = [move_to_backup(path) for path in (PARAMS_FILE, GRAPH_FILE)]
    write_params(fields)
    write_graph()
    link_installation()
    _move_files(fields["common"].get("unifont"))
    with open_repository() as repository:
        _fill_dependencies(fields, read_stages(repository, parse_command))
    write_params(fields)
    prepare_outputs()
    kept_count = 0
    with open_repository() as repository:
        for stage in read_stages(repository, parse_command):
            dependencies = [path.resolve() for path in stage.dependencies]
            has_changed_input = any(
                path.is_relative_to(changed) or changed.is_relative_to(path)
                for path in dependencies
                for changed in changed_inputs
            )
            is_complete = all(path.exists() for path in (*stage.dependencies, *stage.outputs))
            if stage.name in current_stages and is_complete and not has_changed_input:
                repository.commit(stage.name, force=True)
                kept_count += 1
    return (
        f"Upgraded the project. The outputs of {kept_count} stages are up to date; `dvc repro` runs the others."
        f" The previous files are {' and '.join(map(str, backups))}."
    )


def convert_params(old: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a 0.8 params.yaml in the current layout, with a placeholder as each entry's `deps`."""
    old = _rename_model({name: section or {} for name, section in old.items()})

    def read_entries(section: str) -> dict[str, dict[str, Any]]:
        return {
            name: {"deps": [str(PLACEHOLDER_INPUT_FILE)], **(entry or {})}
            for name, entry in old.get(section, {}).items()
        }

    common = {"seed": 0, "normalise": None} | old["common"]
    common["deps"] = {
        name: _find_covering_paths(_list_existing_paths(common, keys), 1)[0]
        for name, keys in _COMMON_DEPENDENCIES.items()
    }
    if common["deps"]["fonts"] == str(PLACEHOLDER_INPUT_FILE):
        common["deps"]["fonts"] = str(USER_FONTS_DIRECTORY)
    iam = {"variants": []} | old.get("iam", {})
    iam["root"] = iam.get("root") or str(STAND_IN_DIRECTORY)

    corpora = read_entries("real")
    unlabelled = {name: entry["source"] for name, entry in corpora.items() if entry.get("format") == "unlabelled"}
    adaptations = read_entries("adapt")
    for name, entry in adaptations.items():
        entry |= {"unlabelled": unlabelled[name]} if name in unlabelled else {"real": f"data/real/{name}"}

    datasets = read_entries("datasets")
    for name, entry in read_entries("imitations").items():
        datasets[name] = entry | {"styles": f"data/real/{entry.get('styles')}"}
    for name, entry in read_entries("trained").items():
        datasets[name] = entry | {"generator": "vatr", "model": _MODEL_DIRECTORY}

    models = {}
    if training := old.get("train"):
        inputs = {"data": f"data/real/{training.get('data')}", "archetypes": "data/archetypes"}
        if not training.get("start"):
            inputs["encoder"] = "data/encoder"
        models["vatr"] = {"deps": [str(PLACEHOLDER_INPUT_FILE)], **training, **inputs}

    studies = {
        name: entry
        | {"real": f"data/real/{entry.get('real')}", "synthetic": [f"data/synthetic/{entry.get('synthetic')}"]}
        for name, entry in old["htr"].items()
    }
    return {
        "scheduler": old.get("scheduler") or None,
        "common": common,
        "iam": iam,
        "font_set": old.get("font_set", {"words": 200, "test_words": 20}),
        "pretrain": old.get("pretrain", {"steps": 200}),
        "models": models,
        "datasets": datasets,
        "evaluate": _convert_evaluations(old.get("evaluate", {})) if models else {},
        "htr": studies,
        "real": {name: entry for name, entry in corpora.items() if name not in unlabelled},
        "adapt": adaptations,
    }


def _convert_evaluations(section: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in section.items() if key not in ("data", "own_judges", "judge_steps")}
    if section.get("own_judges"):
        options.pop("reader", None)
        judges = {"fid": "data/encoder", "hwd": "data/encoder", "reader_steps": section.get("judge_steps", 500)}
        unused = EvaluationConfig.model_validate(options).find_unused_options()
        options = {key: value for key, value in judges.items() if key not in unused} | options
    return {
        name: {"model": _MODEL_DIRECTORY, "data": f"data/real/{name}", **options} for name in section.get("data", ())
    }


def _rename_model(value: Any) -> Any:
    """Return `value` with the trained model's new directory in place of its old one, at any depth."""
    if isinstance(value, dict):
        return {key: _rename_model(item) for key, item in value.items()}
    return _MODEL_DIRECTORY if isinstance(value, str) and value.rstrip("/") == _OLD_MODEL_DIRECTORY else value


def _read_status() -> tuple[set[str], list[Path]]:
    """Return the new names of the stages that are up to date, and the user's paths that changed since they ran."""
    with open_repository() as repository:
        names = {stage.addressing for stage in repository.index.stages}
        status = repository.status()
    changed_inputs = []
    for name, changes in status.items():
        for change in changes:
            outputs = change.get("changed outs") if isinstance(change, dict) else None
            changed_paths = [path for path, state in (outputs or {}).items() if state != "not in cache"]
            if changed_paths or not outputs:
                names.discard(name)
            for link in filter(lambda path: path.startswith("data/links/"), changed_paths):
                changed_inputs += [path.resolve() for path in (Path(link), *Path(link).glob("*")) if path.is_symlink()]
    renamed = {name.replace("write@", "generate@").replace("imitate@", "generate@") for name in names}
    return {"train@vatr" if name == "train" else name for name in renamed}, changed_inputs


def _move_files(unifont_path: str | None) -> None:
    """Move the trained model and the edited archetypes to their new paths, and delete the links to the inputs."""
    for source, target in _MOVED_OUTPUTS.items():
        if Path(source).exists() and not Path(target).exists():
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(source).rename(target)
    if (archetypes_directory := Path("data/archetypes")).joinpath("archetypes.json").exists():
        archetypes = read_archetypes(archetypes_directory)
        if edited := select_edited_archetypes(archetypes, Unifont(Path(unifont_path) if unifont_path else None)):
            for directory, bitmaps in (ARCHETYPE_EDITS_DIRECTORY, edited), (archetypes_directory, archetypes):
                with open_output_directory(directory) as output:
                    write_archetypes(output, bitmaps)
    shutil.rmtree("data/inputs", ignore_errors=True)
    # A real directory among the links is a copy of the user's files that `dvc exp apply` left, so it is kept.
    links_directory = Path("data/links")
    for directory in links_directory / "more", links_directory:
        for path in directory.glob("*"):
            if path.is_symlink() or path.is_file():
                path.unlink()
        if directory.exists() and not any(directory.iterdir()):
            directory.rmdir()
    Path(".inkmill-bin").unlink(missing_ok=True)


def _fill_dependencies(fields: dict[str, Any], stages: list[Stage]) -> None:
    """Set the `deps` of each entry in `fields` to cover the paths that its stage reads."""
    for stage in stages:
        section, _, name = stage.section.partition(":")[2].partition(".")
        if name and "deps" in fields[section][name]:
            paths = [
                normalize_path(path) for _, path in list_read_paths(stage.parameters) if not stage.has_output(path)
            ]
            uncovered = [path for path in paths if not any(map(path.is_relative_to, stage.dependencies))]
            fields[section][name]["deps"] = _find_covering_paths(uncovered, 2)


def _list_existing_paths(section: dict[str, Any], keys: Iterable[str]) -> list[Path]:
    values = [section.get(key) or [] for key in keys]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    return [normalize_path(Path(name)) for name in names if Path(name).expanduser().exists()]


def _find_covering_paths(paths: Iterable[Path], max_count: int) -> list[str]:
    """Return up to `max_count` paths that hold `paths`, as far as a directory other than the project's can.

    `inkmill check` names any path that is left uncovered.
    """
    unique = list(dict.fromkeys(paths))
    roots = [path for path in unique if not any(path != other and path.is_relative_to(other) for other in unique)]
    outputs = [path for path in roots if path.is_relative_to(Path("data").absolute())]
    user_paths = [path for path in roots if path not in outputs]
    if (
        len(roots) > max_count
        and user_paths
        and not Path.cwd().is_relative_to(parent := os.path.commonpath(user_paths))
    ):
        user_paths = [Path(parent)]
    names = [os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path) for path in outputs + user_paths]
    return names[:max_count] or [str(PLACEHOLDER_INPUT_FILE)]
