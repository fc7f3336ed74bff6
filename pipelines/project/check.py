"""`inkmill check`: finding the errors in a project's settings before any long stage starts."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from inkmill.generators.font.font_set import FontSet
from inkmill.generators.imitation.training_data import TrainingData
from inkmill.generators.make import open_generator
from inkmill.generators.recipe import Recipe
from inkmill.generators.text.plan import TextPlan
from inkmill.generators.vatr.config import VatrTrainingConfig
from inkmill.pipelines.evaluation.config import is_trocr_source
from inkmill.pipelines.project.dependencies import check_dependencies, ignore_inputs, list_read_paths
from inkmill.pipelines.project.graph import CommandParser, Stage, open_repository, read_stages
from inkmill.pipelines.project.params import PARAMS_FILE, STAND_IN_DIRECTORY, read_mapping
from inkmill.pipelines.project.workspace import is_project, link_installation, prepare_outputs
from inkmill.shards import InkmillError, read_manifest
from inkmill.shards.text.normalizer import read_text_normalizer

_ENTRY_SECTIONS = "models", "datasets", "evaluate", "htr", "real", "adapt"
_REQUIRED_SECTIONS = "common", "iam", "font_set", "pretrain", *_ENTRY_SECTIONS
_LIST_KEYS = {"models": "deps", "datasets": "deps", "real": "deps", "adapt": "deps", "htr": "synthetic"}
_MAX_LISTED_PATHS = 2  # dvc.yaml takes the first and the last item of a list.


def check_project(parse_command: CommandParser, with_corpora: bool) -> int:
    """Check the project in the working directory, and return the number of stages that were checked.

    Args:
        parse_command: Validates the arguments of an inkmill command.
        with_corpora: Check the settings that depend on the imported corpora, in place of all the others.
    """
    if not is_project():
        raise InkmillError(f"{Path.cwd()} is not a project; start one with `inkmill init`, or run `inkmill upgrade`")
    _check_layout(read_mapping(PARAMS_FILE, _REQUIRED_SECTIONS))
    link_installation()
    with open_repository() as repository:
        stages = read_stages(repository, parse_command)
        if not with_corpora:
            outputs = [Path(output.fs_path) for output in repository.index.outs]
            for stage in stages:
                check_dependencies(stage, outputs)
            for path in ignore_inputs(repository):
                logging.getLogger(__name__).info(f"Added {path} to .gitignore, so that experiments do not commit it")
    checker = _SettingsChecker(stages)
    for stage in stages:
        if checker.reads_corpus(stage) == with_corpora:
            try:
                checker.check_stage(stage)
            except InkmillError as error:
                raise InkmillError(f"{stage.section}: {error}") from None
    prepare_outputs()
    return len(stages)


def _check_layout(fields: dict[str, Any]) -> None:
    """Check what dvc.yaml assumes of params.yaml: its sections, the names of their entries, and their lists."""
    if unknown_keys := fields.keys() - {"scheduler", *_REQUIRED_SECTIONS}:
        raise InkmillError(f"{PARAMS_FILE}: {min(map(str, unknown_keys))}: unknown section")
    for section in _REQUIRED_SECTIONS:
        if not isinstance(fields[section], dict):
            raise InkmillError(f"{PARAMS_FILE}:{section} must be a mapping, or {{}} if it is empty")
    if not fields["iam"].get("root"):
        raise InkmillError(f"{PARAMS_FILE}:iam: root must be the directory of IAM's download, or {STAND_IN_DIRECTORY}")
    for section in _ENTRY_SECTIONS:
        for name, entry in fields[section].items():
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
                raise InkmillError(
                    f"{PARAMS_FILE}:{section}: the name {name!r} must be text of letters, digits, - and _"
                )
            if key := _LIST_KEYS.get(section):
                paths = entry.get(key) if isinstance(entry, dict) else None
                if not (isinstance(paths, list) and 0 < len(paths) <= _MAX_LISTED_PATHS):
                    raise InkmillError(f"{PARAMS_FILE}:{section}.{name}: {key} must list one or two paths, got {paths}")
    variants = [f"iam-{variant}" for variant in fields["iam"].get("variants") or ()]
    for name, count in Counter(map(str.casefold, [*variants, *fields["real"], *fields["datasets"]])).items():
        if count > 1:
            raise InkmillError(f"{PARAMS_FILE}: two corpora or datasets are named {name!r}; rename one")


class _SettingsChecker:
    """Runs the quick first steps of each stage, which open its text and fonts and settle its charset."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self._charsets: dict[str, list[str]] = {}

    def reads_corpus(self, stage: Stage) -> bool:
        """Return whether `stage` reads an imported corpus, directly or through other stages."""
        return any(
            producer.command == "import" or self.reads_corpus(producer) for producer in self._list_producers(stage)
        )

    def check_stage(self, stage: Stage) -> None:
        """Raise the `InkmillError` that `stage` would raise once it started, if it can be told now."""
        parameters = stage.parameters
        for key, path in list_read_paths(parameters):
            if key == "normalise":
                read_text_normalizer(path)
        match stage.command:
            case "import" if parameters["format"] != "hub" and not self._list_producers(stage):
                if not parameters["source"].expanduser().exists():
                    raise InkmillError(f"source: {parameters['source']} does not exist")
            case "font-set" if self._has_inputs(stage):
                FontSet(parameters["recipe"])
            case "train":
                self._check_training(stage)
            case "make":
                self._check_recipe(stage)
            case "evaluate":
                self._check_test_split(parameters["data"])
                self._check_backbones(stage)
            case "htr":
                self._check_test_split(parameters["real"])

    def _list_producers(self, stage: Stage) -> list[Stage]:
        """Return the other stages whose outputs the settings of `stage` name."""
        paths = [path for _, path in list_read_paths(stage.parameters)]
        return [other for other in self._stages if other is not stage and any(map(other.has_output, paths))]

    def _find_producer(self, path: Path | str | None) -> Stage | None:
        return next(
            (stage for stage in self._stages if isinstance(path, Path | str) and stage.has_output(Path(path))), None
        )

    def _has_inputs(self, stage: Stage, *ignored_commands: str) -> bool:
        """Return whether no stage has yet to write an input of `stage`, apart from those of `ignored_commands`."""
        return all(producer.command in ("import", *ignored_commands) for producer in self._list_producers(stage))

    def _check_training(self, stage: Stage) -> None:
        config = stage.parameters["config"]
        if isinstance(config, VatrTrainingConfig) and config.encoder:
            if config.start:
                raise InkmillError("the model of start has a style encoder of its own; drop encoder")
            pretraining = self._find_producer(config.encoder)
            if pretraining and (size := pretraining.parameters["config"].size) != config.size:
                raise InkmillError(f"size is {config.size}, but {pretraining.section} has {size}; make them the same")
        self._get_charset(stage)

    def _get_charset(self, training_stage: Stage) -> list[str] | None:
        """Return the graphemes that a model will learn, or None if its inputs are not built yet."""
        if training_stage.name not in self._charsets and self._has_inputs(training_stage, "pretrain", "archetypes"):
            self._charsets[training_stage.name] = TrainingData(training_stage.parameters["config"]).charset
        return self._charsets.get(training_stage.name)

    def _check_recipe(self, stage: Stage) -> None:
        recipe: Recipe = stage.parameters["recipe"]
        if self._has_inputs(stage):
            text_plan = TextPlan(recipe)
            if not recipe.generator_spec.is_slow_to_open:
                generator = open_generator(recipe, text_plan.graphemes)
                text_plan.create_source(generator.missing_graphemes, generator.missing_hint)
            return
        training_stage = self._find_producer(recipe.model)
        if not (training_stage and training_stage.command == "train" and self._has_inputs(stage, "train")):
            return
        if (charset := self._get_charset(training_stage)) is None:
            return
        hint: str | None = f"{training_stage.name} will not learn them; add `charset: {recipe.model}`"
        if self._find_producer(recipe.charset) is training_stage:
            if not (recipe.text or recipe.language):
                return
            recipe = recipe.model_copy(update={"charset": None})
            hint = None
        elif (charset_stage := self._find_producer(recipe.charset)) and charset_stage.command == "train":
            return
        text_plan = TextPlan(recipe)
        missing_graphemes = set(text_plan.graphemes) - set(charset)
        try:
            text_plan.create_source(missing_graphemes, hint)
        except InkmillError:
            if hint:
                raise
            raise InkmillError(
                f"{training_stage.name} will not learn most of this text's graphemes; give the entry that model's text"
            ) from None

    def _check_test_split(self, corpus: Path) -> None:
        producer = self._find_producer(corpus)
        if producer and producer.command != "import":
            return
        for split in "train", "test":
            if split not in read_manifest(corpus).samples:
                raise InkmillError(f"{corpus} has no {split} split; set test or test_writers where it is imported")

    def _check_backbones(self, stage: Stage) -> None:
        config = stage.parameters["config"]
        unused = config.find_unused_options()
        for key, package in ("fid", "torchvision"), ("hwd", "torchvision"), ("reader", "transformers"):
            source = getattr(config, key)
            is_inkmill_model = self._find_producer(source) or (
                not is_trocr_source(source) if key == "reader" else Path(source).is_dir()
            )
            if key not in unused and not is_inkmill_model and not find_spec(package):
                raise InkmillError(f"{key} needs {package}; install inkmill with its [judges] extra")
