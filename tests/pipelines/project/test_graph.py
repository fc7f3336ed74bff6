"""The checkout's dvc.yaml and params.yaml under real DVC, at a few steps a stage."""

import json
import re
import shutil
import sys
from contextlib import contextmanager

import pytest
from projects import GIT, commit_all, edit_params, get_stale_stages, run, run_dvc
from support import REPOSITORY_ROOT, get_packaged_font, make_single_writer_dataset, read_tar_labels

from inkmill.pipelines.project.workspace import init_project
from inkmill.shards.dataset import Dataset

pytestmark = pytest.mark.slow
CHECKS = {"check", "check_corpora"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The default project with a corpus and a charset of the user's, after `dvc repro`."""
    directory = tmp_path_factory.mktemp("graph") / "my project"
    init_project(directory, None)
    for name in "dvc.yaml", "params.yaml":
        shutil.copy(REPOSITORY_ROOT / name, directory)
    scans_directory = make_single_writer_dataset(directory.parent, 10, font="Kalam").with_name("pairs") / "train"
    (directory / "inputs" / "coptic.txt").write_text("ⲁ ⲃ ⲅ", "utf-8")
    with edit_params(directory) as params:
        params["iam"]["variants"] = ["wattp"]
        params["font_set"] = {"font_count": 12, "words": 4, "test_words": 1}
        params["pretrain"] = {"steps": 2, "batch_size": 4}
        params["models"]["vatr"] |= {"batch_size": 2, "warm_steps": 30, "critic_steps": 1, "steps": 1}
        neural = {**params["datasets"]["vatr-words"], "charset": None, "gate": False, "count": 6, "min_count": 0}
        params["datasets"] = {
            "vatr-words": neural,
            "font-words": {**params["datasets"]["font-words"], "count": 6},
            "coptic": {"deps": ["inputs/coptic.txt"], "charset": "inputs/coptic.txt", "fonts": "unifont", "count": 5},
        }
        params["evaluate"]["iam-wattp"] |= {
            "scenarios": ["iv-u", "test", "all"],
            "words": 2,
            "count": 3,
            "test_count": 3,
        }
        params["htr"]["vatr"] |= {"synthetic": ["data/synthetic/vatr-words"], "lines": [4], "steps": 2, "shrink": 8}
        params["htr"]["vatr"]["workers"] = 1
        corpus = {"format": "pairs", "source": str(scans_directory), "test": 0.2, "split_by": "line", "workers": 1}
        params["real"] = {"hand": {"deps": [str(scans_directory)], **corpus}}
        adaptation = {"real": "data/real/hand", "minutes": 0.02, "splice": False, "font_lines": False}
        params["adapt"] = {"hand": {"deps": ["data/real/hand"], **adaptation}}
    run_dvc("add", "inputs/coptic.txt", cwd=directory)
    run_dvc("repro", cwd=directory)
    return directory


@contextmanager
def restore_file(path):
    """Yield `path`, and afterwards restore its contents or its absence."""
    contents = path.read_bytes() if path.exists() else None
    try:
        yield path
    finally:
        path.unlink()
        if contents is not None:
            path.write_bytes(contents)


def read_metrics(project, name):
    return json.loads((project / "data" / "metrics" / f"{name}.json").read_text())


def test_second_repro_runs_no_stage(project):
    assert "Running stage" not in run_dvc("repro", cwd=project)


def test_every_report_names_the_stand_in(project):
    assert "stand-in" in read_metrics(project, "htr-vatr")["tested_on"]
    assert "stand-in" in read_metrics(project, "evaluate-iam-wattp")["tested_on"]
    assert "stand-in" in (project / "data" / "reports" / "vatr-words.html").read_text("utf-8")


def test_shards_come_from_the_trained_vatr_model(project):
    assert Dataset(project / "data" / "synthetic" / "vatr-words").manifest.credits[0].name.startswith("VATr++")


def test_adapt_scores_the_test_split_of_the_users_corpus(project):
    assert read_metrics(project, "adapt-hand")["test_cer"] < 50


def test_new_font_makes_only_its_readers_stale(project):
    with restore_file(project / "inputs" / "fonts" / "new.ttf") as path:
        shutil.copy(get_packaged_font("Kalam"), path)
        stale_stages = get_stale_stages(project)
    assert stale_stages - CHECKS == {"fonts", "corpus", "font_set", "train@vatr", "generate@font-words"}


def test_new_scan_makes_only_its_import_stale(project):
    with restore_file(project.parent / "pairs" / "train" / "new.png") as path:
        shutil.copy(path.with_name("train-000000000.png"), path)
        assert get_stale_stages(project) == {"import@hand"}


def test_edited_archetype_makes_the_archetypes_stale(project):
    with restore_file(project / "inputs" / "archetypes" / "archetypes.json") as path:
        path.write_text(json.dumps({"a": ["#" * 16] * 16}))
        assert get_stale_stages(project) == {"archetypes"}


def test_training_setting_makes_only_its_model_stale(project):
    with restore_file(project / "params.yaml"):
        with edit_params(project) as params:
            params["models"]["vatr"]["swap"] = 0.1
        assert get_stale_stages(project) - CHECKS == {"train@vatr"}


def test_edited_charset_reruns_only_its_dataset(project):
    (project / "inputs" / "coptic.txt").write_text("ⲱ", "utf-8")
    assert re.findall(r"Running stage '(.*)'", run_dvc("repro", cwd=project)) == ["generate@coptic"]
    assert set("".join(read_tar_labels(project / "data" / "synthetic" / "coptic"))) == {"ⲱ"}


def test_clone_is_up_to_date_after_pull(project, tmp_path):
    run_dvc("remote", "add", "--default", "store", tmp_path / "store", cwd=project)
    run_dvc("push", cwd=project)
    commit_all(project)
    run(*GIT, "clone", project, tmp_path / "clone")
    run_dvc("pull", cwd=tmp_path / "clone")
    assert get_stale_stages(tmp_path / "clone") == set()
    assert sys.prefix not in run("git", "log", "--patch", cwd=project)
