"""`inkmill init` and `inkmill check`: errors in the settings show before any long stage starts."""

import json
import re
import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo
from iam_forms import write_form
from projects import edit_params, run_dvc
from support import INPUTS_DIRECTORY, REPOSITORY_ROOT

from inkmill.pipelines.project.workspace import PRESETS_DIRECTORY, init_project
from inkmill.shards import read_manifest


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    init_project(directory, None)
    return directory


@pytest.fixture
def project(template_directory, tmp_path):
    """A new project in `tmp_path`, which is the working directory of `command`."""
    return Path(shutil.copytree(template_directory, tmp_path, symlinks=True, dirs_exist_ok=True))


def replace_in_params(project, old, new):
    text = (project / "params.yaml").read_text()
    assert old in text
    (project / "params.yaml").write_text(text.replace(old, new))


@pytest.mark.slow
def test_new_project_has_the_files_of_the_checkout(project):
    for name in "dvc.yaml", "params.yaml", "inputs/none", "inputs/fonts/.gitignore", "inputs/archetypes/.gitignore":
        assert (project / name).read_bytes() == (REPOSITORY_ROOT / name).read_bytes()


@pytest.mark.parametrize("preset", ["compact", "paper"])
@pytest.mark.slow
def test_preset_switch_keeps_the_graph_and_iam_root(project, command, preset):
    (project / "iam").mkdir()
    replace_in_params(project, "root: data/corpus/stand-in", "root: iam")
    command("init", ".", "--preset", preset)
    expected_text = (PRESETS_DIRECTORY / f"{preset}.yaml").read_text().replace("data/corpus/stand-in", "iam")
    assert (project / "params.yaml").read_text() == expected_text
    assert (project / "dvc.yaml").read_bytes() == (REPOSITORY_ROOT / "dvc.yaml").read_bytes()
    command("check")


def test_preset_switch_keeps_a_copy_of_edited_settings(project, command):
    replace_in_params(project, "seed: 0", "seed: 7")
    command("init", ".", "--preset", "compact")
    assert "seed: 7" in (project / "params.yaml.superseded").read_text()


def test_init_refuses_another_pipeline(command, tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {}")
    assert "dvc.yaml" in command("init", ".", fails=True)
    assert (tmp_path / "dvc.yaml").read_text() == "stages: {}"


@pytest.mark.slow
def test_dry_run_lists_the_commands_of_a_new_project(project):
    assert "inkmill make data/synthetic/vatr-words" in run_dvc("repro", "--dry", "generate@vatr-words", cwd=project)


@pytest.mark.slow
def test_commented_examples_are_valid(project, command):
    text = re.sub(r"(?m)^#(?=  )| \{\}(?=  #)", "", (project / "params.yaml").read_text())
    (project / "params.yaml").write_text(text)
    shutil.copytree(INPUTS_DIRECTORY / "page-orientation", project / "inputs" / "psalter")
    assert "21 stages" in command("check")


@pytest.mark.parametrize(
    ("old", "new", "expected_words"),
    [
        ("look: [manuscript]", "cuont: 24", ["datasets.coptic", "cuont"]),
        ("count: 1200", "count: 1,200", ["datasets.vatr-words", "count"]),
        ("  coptic:", "\tcoptic:", ["YAML", "line"]),
        ("  coptic:", "  ../coptic:", ["../coptic"]),
        ("  coptic:", "  iam-w:", ["iam-w"]),
        ("    deps: [inputs/none]\n    charset", "    charset", ["datasets.coptic", "deps"]),
        ("fonts: [unifont]\n    spaces", "fonts: [default]\n    spaces", ["datasets.coptic", "no font"]),
        ("charset: sahidic", "charset: data/real/iam-l", ["datasets.coptic", "data/real/iam-l", "deps"]),
        ("deps: [data/models/vatr]", "deps: [inputs/none]", ["datasets.vatr-", "data/models/vatr", "deps"]),
        ("deps: [data/models/vatr]", "deps: [data/models/typo]", ["data/models/typo"]),
        ("root: data/corpus/stand-in", "root: null", ["iam", "root"]),
        ("root: data/corpus/stand-in", "root: absent", ["iam", "absent"]),
        ("adapt: {}", "", ["params.yaml", "adapt"]),
    ],
)
@pytest.mark.slow
def test_invalid_params_error_names_the_cause(project, command, old, new, expected_words):
    replace_in_params(project, old, new)
    (message,) = command("check", fails=True).splitlines()
    assert [word for word in expected_words if word not in message] == []


def test_empty_params_error_names_the_file_and_its_sections(project, command):
    (project / "params.yaml").write_text("")
    assert re.search(r"params\.yaml.*common, iam", command("check", fails=True))


@pytest.mark.slow
def test_entry_that_reads_other_outputs_has_edges_to_their_stages(project, monkeypatch):
    monkeypatch.chdir(project)
    with edit_params(project) as params:
        outputs = {"model": "data/models/vatr", "styles": "data/real/iam-l"}
        params["datasets"]["styled"] = {"deps": list(outputs.values()), "generator": "vatr", **outputs}
    with Repo(str(project)) as repository:
        edges = {(stage.addressing, upstream.addressing) for stage, upstream in repository.index.graph.edges}
    assert {("generate@styled", "train@vatr"), ("generate@styled", "iam@l")} <= edges


@pytest.mark.slow
def test_import_of_a_page_directory_must_depend_on_its_scans(project, command):
    page_directory = project / "export" / "page"
    page_directory.mkdir(parents=True)
    shutil.copy(INPUTS_DIRECTORY / "page-orientation" / "p.xml", page_directory)
    shutil.copy(INPUTS_DIRECTORY / "page-orientation" / "p.png", page_directory.parent)
    with edit_params(project) as params:
        params["real"]["book"] = {"deps": ["export/page"], "format": "page", "source": "export/page"}
    assert "real.book" in command("check", fails=True)
    with edit_params(project) as params:
        params["real"]["book"]["deps"] = ["export"]
    command("check")


@pytest.mark.slow
def test_linked_subdirectory_needs_a_dependency_of_its_own(project, command, tmp_path_factory):
    (project / "corpus").mkdir()
    (project / "corpus" / "volume").symlink_to(tmp_path_factory.mktemp("volume"))
    with edit_params(project) as params:
        params["real"]["book"] = {"deps": ["corpus"], "format": "pairs", "source": "corpus"}
    assert "corpus/volume" in command("check", fails=True)


@pytest.fixture
def partial_iam_project(project, command):
    """The paper preset on a small copy of IAM that has none of the test writers."""
    for index, letter in enumerate("abcdefgh"):
        write_form(project / "iam", f"{letter}01-000", f"{index:03d}")
    command("init", ".", "--preset", "paper")
    with edit_params(project) as params:
        params["iam"] |= {"root": "iam", "variants": ["wattp"]}
        params["models"]["vatr"]["language"] = None  # The forms show too few letters for English words.
        params["evaluate"] = {"iam-wattp": params["evaluate"]["iam-wattp"]}
    return project


def import_iam(command):
    command("import", "data/real/iam-wattp", "--variant", "wattp", "--config", "params.yaml:iam", "--workers", 1)


@pytest.mark.slow
def test_partial_iam_holds_out_writers_and_says_so(partial_iam_project, command):
    import_iam(command)
    manifest = read_manifest(partial_iam_project / "data" / "real" / "iam-wattp")
    assert manifest.samples["train"] == 3 * manifest.samples["test"]
    assert "006, 007" in manifest.credits[0].name


@pytest.mark.slow
def test_missing_test_split_is_found_before_training(partial_iam_project, command):
    with edit_params(partial_iam_project) as params:
        params["iam"]["fallback_test"] = 0
        params["datasets"] = {}
        params["htr"] = {}
    import_iam(command)
    assert re.search(r"evaluate\.iam-wattp.*test split", command("check", "--corpora", fails=True))


@pytest.mark.slow
def test_charset_that_the_model_will_not_learn_is_found_before_training(partial_iam_project, command):
    with edit_params(partial_iam_project) as params:
        del params["datasets"]["vatr-words"]["charset"]
        del params["datasets"]["vatr-lines"]
        params["htr"] = {}
    import_iam(command)
    assert re.search(r"datasets\.vatr-words.*train@vatr", command("check", "--corpora", fails=True))


@pytest.mark.slow
def test_paper_preset_passes_both_checks_on_the_iam_sample(project, command, real_data):
    command("init", ".", "--preset", "paper")
    with edit_params(project) as params:
        params["iam"] |= {"root": str(real_data / "iam-sample"), "variants": ["wattp"]}
        params["evaluate"] = {"iam-wattp": params["evaluate"]["iam-wattp"]}
    command("check")
    import_iam(command)
    assert "no error" in command("check", "--corpora")


def test_edits_of_archetypes_come_from_the_input_directory(project, command):
    arguments = "archetypes", "data/archetypes", "--edits", "inputs/archetypes", "--config", "params.yaml:common"
    edits_path = project / "inputs" / "archetypes" / "archetypes.json"
    output_path = project / "data" / "archetypes" / "archetypes.json"
    edits_path.write_text(json.dumps({"a": ["#" * 16] * 16}))
    command(*arguments)
    assert json.loads(output_path.read_text())["a"] == ["#" * 16] * 16
    edits_path.unlink()
    command(*arguments)
    assert json.loads(output_path.read_text())["a"] != ["#" * 16] * 16
