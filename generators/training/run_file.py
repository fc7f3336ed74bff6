"""run.json, which records the settings of a training run. Reading it does not import torch."""

import json
from pathlib import Path
from typing import Any

from inkmill.generators.training.weights import FORMAT_VERSION
from inkmill.shards import Config, InkmillError

RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.pt"
_MIN_VERSION_WITH_ALL_SETTINGS = 4  # Runs of earlier format versions recorded only some of their settings.


class RunFile(Config):
    """The contents of run.json.

    Attributes:
        format_version: Format version of the run's checkpoint.
        code: Fingerprint of the trainer's source code.
        settings: Every value that determines the trained weights.
    """

    format_version: int
    code: str
    settings: dict[str, Any]

    def find_changed_settings(self, settings: dict[str, Any]) -> list[str]:
        """Return a description of each of `settings` whose value differs from the stored one."""
        changes = []
        for name, value in json.loads(json.dumps(settings)).items():
            if name not in self.settings and self.format_version < _MIN_VERSION_WITH_ALL_SETTINGS:
                continue
            stored_value = self.settings.get(name)
            if stored_value == value:
                continue
            if isinstance(value, list | dict) or isinstance(stored_value, list | dict):
                changes.append(f"{name} differs from {RUN_FILE}")  # Lists of checksums are too long to print.
            else:
                changes.append(f"{name} is {json.dumps(value)}, but {RUN_FILE} has {json.dumps(stored_value)}")
        return changes


def read_run_file(directory: Path) -> RunFile:
    """Return the run.json in `directory`. Raise InkmillError if it is damaged or has a newer format version."""
    path = directory / RUN_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise InkmillError(
                f"{directory} has format version {fields['format_version']}, but the latest supported is"
                f" {FORMAT_VERSION}; upgrade inkmill to resume it."
            )
        return RunFile.model_validate(fields)
    except ValueError, KeyError, TypeError:
        raise InkmillError(f"{path} is damaged. Restore it, or use another output directory.") from None


def read_run_settings(directory: Path) -> dict[str, Any]:
    """Return the settings of the run in `directory`. They are empty if its run.json is missing or damaged."""
    try:
        return dict(json.loads((directory / RUN_FILE).read_bytes())["settings"])
    except OSError, ValueError, KeyError, TypeError:
        return {}
