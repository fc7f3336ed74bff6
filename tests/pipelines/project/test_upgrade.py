"""`inkmill upgrade`, on a project that version 0.8.0 made."""

import json
import shutil
import tarfile

import pytest
from projects import edit_params, get_stale_stages, run
from support import RELEASED_DIRECTORY, compute_file_digests

from inkmill.pipelines.project.upgrade import convert_params

pytestmark = pytest.mark.slow
CHECKS = {"check", "check_corpora"}


@pytest.fixture
def project(tmp_path):
    with tarfile.open(RELEASED_DIRECTORY / "v4" / "project.tar.xz") as archive:
        archive.extractall(tmp_path)
    run("git", "init", "--quiet", cwd=tmp_path)
    return tmp_path


def test_upgrade_keeps_models_and_datasets_up_to_date(project, command):
    model_digests = compute_file_digests(project / "data" / "vatr")
    dataset_digests = compute_file_digests(project / "data" / "synthetic" / "neural")
    command("upgrade")
    assert compute_file_digests(project / "data" / "models" / "vatr") == model_digests
    assert compute_file_digests(project / "data" / "synthetic" / "neural") == dataset_digests
    assert get_stale_stages(project) - CHECKS == {"corpus"}  # The stand-in was never drawn, and no stage reads it.
    command("check")
    command("check", "--corpora")


def test_upgraded_training_stage_finds_its_finished_run(project, command):
    model_digests = compute_file_digests(project / "data" / "vatr")
    command("upgrade")
    command("train", "data/models/vatr", "--config", "params.yaml:models.vatr")
    assert compute_file_digests(project / "data" / "models" / "vatr") == model_digests


def test_upgrade_moves_edited_archetypes_to_the_inputs(project, command):
    command("upgrade")
    assert json.loads((project / "inputs" / "archetypes" / "archetypes.json").read_text()).keys() == {"a"}


def test_stages_that_were_stale_stay_stale(project, command):
    scan_path = next((project / "corpora" / "hand").glob("*.png"))
    shutil.copy(scan_path, scan_path.with_name("new.png"))
    with edit_params(project) as params:
        params["datasets"]["words"]["count"] = 4
    command("upgrade")
    assert get_stale_stages(project) - CHECKS == {"corpus", "import@hand", "generate@words"}


def test_init_names_the_upgrade_command(project, command):
    assert "inkmill upgrade" in command("init", ".", fails=True)


def test_corpus_names_become_paths():
    old_params = {
        "common": {},
        "real": {"pages": {"format": "unlabelled", "source": "scans"}, "book": {"format": "page", "source": "book"}},
        "adapt": {"pages": None, "book": {"minutes": 5}},
        "imitations": {"spliced": {"generator": "splice", "styles": "book"}},
        "htr": {"gain": {"real": "book", "synthetic": "spliced"}},
    }
    params = convert_params(old_params)
    assert params["real"].keys() == {"book"}
    assert (params["adapt"]["pages"]["unlabelled"], params["adapt"]["book"]["real"]) == ("scans", "data/real/book")
    assert params["datasets"]["spliced"]["styles"] == "data/real/book"
    assert params["htr"]["gain"] == {"real": "data/real/book", "synthetic": ["data/synthetic/spliced"]}
