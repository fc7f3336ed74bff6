"""The entry point of `inkmill adapt`: checks the inputs, and starts or resumes the run in the output directory."""

import json
import logging
import shutil
import time
from pathlib import Path
from typing import Any

from inkmill.generators.options import Device
from inkmill.pipelines.adaptation.config import AdaptationConfig
from inkmill.pipelines.adaptation.inputs import AdaptationInputs
from inkmill.pipelines.adaptation.self_training import PROGRESS_FILE, AdaptationProgress, SelfTrainer
from inkmill.shards import InkmillError
from inkmill.shards.errors import UsageError
from inkmill.shards.storage.output import STAGING_DIRECTORY_NAME, OutputDirectory, open_output_directory

logger = logging.getLogger(__name__)

_RESULT_FILE = "adapt.json"
_WORK_DIRECTORY = f"{STAGING_DIRECTORY_NAME}/work"


def run_adaptation(
    output_directory: Path, config: AdaptationConfig, device: Device | None = None, restart: bool = False
) -> dict[str, Any]:
    """Adapt a recogniser, and return the contents of adapt.json. An unfinished run with the same inputs resumes.

    Args:
        output_directory: The directory for the recogniser, the datasets and the report.
        config: The inputs and the time budget.
        device: The device to train on, or None to select one.
        restart: Whether to move a run with other inputs to a backup directory. Otherwise such a run is an error.
    """
    _check_config(config, output_directory)
    start_time = time.monotonic()
    result_path = output_directory / _RESULT_FILE
    work_directory = output_directory / _WORK_DIRECTORY
    marker_names = [_RESULT_FILE, _WORK_DIRECTORY]
    with open_output_directory(output_directory, "adaptation", marker_names, resumable=True) as output:
        inputs = AdaptationInputs(config, device)
        fingerprint = inputs.compute_fingerprint()
        state_path = result_path if result_path.exists() else work_directory / PROGRESS_FILE
        stored_state: dict[str, Any] = json.loads(state_path.read_bytes()) if state_path.exists() else {}
        if stored_state and stored_state["identity"] != fingerprint:
            if not restart:
                raise InkmillError(
                    f"{output_directory} contains a run with other inputs or settings."
                    " Pass --restart, or use another output directory."
                )
            _move_run_to_backup(output, work_directory)
            stored_state = {}
        elif state_path == result_path:
            return stored_state

        if not stored_state:
            shutil.rmtree(work_directory, ignore_errors=True)
            work_directory.mkdir()
        progress = AdaptationProgress.model_validate(stored_state or {"identity": fingerprint})
        try:
            metrics = SelfTrainer(inputs, progress, work_directory, device, start_time).run(output)
            result = {"identity": fingerprint} | metrics
            output.write_json(_RESULT_FILE, result)
        except InkmillError:
            if progress.finished_round_count == 0:  # The inputs must change, and there is no training to preserve.
                shutil.rmtree(work_directory)
            raise
        return result


def _check_config(config: AdaptationConfig, output_directory: Path) -> None:
    config.check_unused_options()
    if not (config.real or config.unlabelled):
        raise UsageError("There are no lines to adapt to. Pass --unlabelled, --real or both.")
    for path in (config.real, config.unlabelled, config.edition, config.start, *config.text):
        if isinstance(path, Path) and path.exists() and path.resolve().is_relative_to(output_directory.resolve()):
            raise InkmillError(f"{path} is an input, but is inside {output_directory}. Use another output directory.")


def _move_run_to_backup(output: OutputDirectory, work_directory: Path) -> None:
    """Move the files of `output`, and the unfinished rounds in `work_directory`, to a backup directory."""
    backup_directory = output.move_to_backup()
    if work_directory.exists():
        (backup_directory / STAGING_DIRECTORY_NAME).mkdir()
        shutil.move(work_directory, backup_directory / _WORK_DIRECTORY)
    logger.warning(f"The earlier run in {output.directory} was moved to {backup_directory}")
