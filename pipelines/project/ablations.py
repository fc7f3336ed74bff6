"""`inkmill ablate`: the ablations of the VATr++ paper, each trained and saved as a DVC experiment."""

import copy
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from inkmill.pipelines.project.params import PARAMS_FILE, read_mapping, write_params
from inkmill.pipelines.project.workspace import run_dvc
from inkmill.pipelines.reports.rendering import format_markdown_table
from inkmill.shards import InkmillError
from inkmill.shards.storage.files import write_atomic

# Each but the last leaves out one of the paper's four measures.
ABLATIONS: dict[str, dict[str, object]] = {
    "no-style-preparation": {"data": "data/real/iam-w16"},
    "no-text-preparation": {"swap": 0},
    "no-discriminator-crop": {"crop": False},
    "no-recogniser-augmentation": {"augment": False},
    "all-measures": {},
}
_SCORES = {"FID": ("test", "fid"), "FID, long tail": ("test-long-tail", "fid"), "CER, balanced": ("balanced", "cer")}


def run_ablations() -> str:
    """Run the ablations of the first entry of `evaluate` in the working directory, and return a table of scores.

    Each ablation is a temporary entry in `models` and `evaluate`, so it has output directories of its own and resumes
    after a kill. `dvc exp run` is not used, since it resets the outputs of unfinished stages.
    """
    fields = read_mapping(PARAMS_FILE, ["iam", "models", "evaluate"])
    evaluation_name = next(iter(fields["evaluate"]), "")
    evaluation = fields["evaluate"].get(evaluation_name, {})
    model_name = Path(evaluation.get("model", "")).name
    if model_name not in fields["models"]:
        raise InkmillError(f"{PARAMS_FILE}: the first entry of evaluate must score one of the entries of models")
    if subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, check=False).returncode:
        raise InkmillError("DVC's experiments start from a git commit; commit the project first")
    model = fields["models"][model_name]
    has_variants = model.get("data") == "data/real/iam-wattp" and "w16" in fields["iam"]["variants"]
    original_bytes = PARAMS_FILE.read_bytes()
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    rows = []
    for name, changes in ABLATIONS.items():
        if "data" in changes and not has_variants:
            continue
        entry_name = f"{model_name}-{name}" if changes else evaluation_name
        try:
            if changes:
                write_params(_add_ablation(fields, entry_name, model, evaluation, changes))
            run_dvc("repro", f"evaluate@{entry_name}")
            metrics_path = Path(f"data/metrics/evaluate-{entry_name}.json")
            run_dvc("exp", "save", "--name", f"{name}-{timestamp}", "-I", str(metrics_path), "-I", "dvc.lock")
        finally:
            write_atomic(PARAMS_FILE, original_bytes)
        scenarios = json.loads(metrics_path.read_bytes())["scenarios"]
        rows.append([name, *(scenarios.get(scenario, {}).get(score, "-") for scenario, score in _SCORES.values())])
    return format_markdown_table(["Experiment", *_SCORES], rows)


def _add_ablation(
    fields: dict[str, Any], name: str, model: dict[str, Any], evaluation: dict[str, Any], changes: dict[str, object]
) -> dict[str, Any]:
    """Return a copy of `fields` in which the entries `name` train `model` with `changes`, and evaluate it."""
    ablated_model = model | changes
    ablated_model["deps"] = [ablated_model["data"] if path == model.get("data") else path for path in model["deps"]]
    fields = copy.deepcopy(fields)
    fields["models"][name] = ablated_model
    fields["evaluate"][name] = evaluation | {"model": f"data/models/{name}"}
    return fields
