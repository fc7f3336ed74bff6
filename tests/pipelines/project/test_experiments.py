"""DVC's experiments, and `inkmill ablate`."""

import json
import shutil

import pytest
from projects import commit_all, edit_params, run, run_dvc
from support import make_single_writer_dataset

from inkmill.pipelines.project import ablations
from inkmill.pipelines.project.params import read_mapping
from inkmill.pipelines.project.workspace import init_project
from inkmill.shards import InkmillError


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    init_project(directory, None)
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.slow
def test_pushed_experiment_holds_no_input_file(project, tmp_path):
    commit_all(project)
    scans_directory = make_single_writer_dataset(tmp_path, 3).with_name("pairs") / "train"
    shutil.copytree(scans_directory, project / "corpora" / "inside")
    (project / "linked").symlink_to(scans_directory)
    sources = {"inside": "corpora/inside", "linked": "linked", "outside": str(scans_directory)}
    with edit_params(project) as params:
        params["real"] = {name: {"deps": [path], "format": "pairs", "source": path} for name, path in sources.items()}
    run("git", "init", "--quiet", "--bare", tmp_path / "origin")
    run("git", "remote", "add", "origin", tmp_path / "origin")

    run_dvc("exp", "run", "--name", "trial", "import", cwd=project)
    run_dvc("exp", "push", "--no-cache", "origin", "trial", cwd=project)

    names = run("git", "log", "--all", "--name-only", "--format=", cwd=tmp_path / "origin").split()
    assert "dvc.lock" in names
    assert not [name for name in names if name.startswith(("corpora", "linked")) or name.endswith((".png", ".gt.txt"))]


@pytest.mark.slow
def test_temporary_experiment_runs_without_activation(project):
    commit_all(project)
    run_dvc("exp", "run", "--temp", "--name", "trial", "archetypes", cwd=project)
    (reference,) = run("git", "for-each-ref", "--format=%(refname)", "refs/exps/*/*/trial", cwd=project).split()
    assert "data/archetypes" in run("git", "show", f"{reference}:dvc.lock", cwd=project)


@pytest.mark.slow
def test_ablate_needs_a_commit(project):
    with pytest.raises(InkmillError, match="commit"):
        ablations.run_ablations()


@pytest.mark.slow
def test_ablate_trains_each_variant_as_an_entry_of_its_own(project, command, monkeypatch):
    """DVC is replaced, since five trainings would take minutes. The settings that it would get are checked."""
    commit_all(project)
    monkeypatch.chdir(project)
    params_path = project / "params.yaml"
    original_bytes = params_path.read_bytes()
    base_model = read_mapping(params_path)["models"]["vatr"]
    changes_by_model = {}

    def fake_dvc(verb, target, *options):
        assert (verb, target) != ("exp", "run")  # It would reset the outputs of unfinished stages.
        if verb == "repro":
            name = target.removeprefix("evaluate@")
            params = read_mapping(params_path)
            model_name = params["evaluate"][name]["model"].removeprefix("data/models/")
            model = params["models"][model_name]
            changes_by_model[model_name] = [key for key, value in model.items() if base_model.get(key) != value]
            metrics_path = project / "data" / "metrics" / f"evaluate-{name}.json"
            metrics_path.parent.mkdir(exist_ok=True)
            metrics_path.write_text(json.dumps({"scenarios": {"test": {"fid": len(changes_by_model)}}}))

    monkeypatch.setattr(ablations, "run_dvc", fake_dvc)
    assert "| no-discriminator-crop | 3 |" in command("ablate")
    assert changes_by_model == {
        "vatr-no-style-preparation": ["deps", "data"],
        "vatr-no-text-preparation": ["swap"],
        "vatr-no-discriminator-crop": ["crop"],
        "vatr-no-recogniser-augmentation": ["augment"],
        "vatr": [],
    }
    assert params_path.read_bytes() == original_bytes
