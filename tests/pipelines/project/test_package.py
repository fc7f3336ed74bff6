"""The installed package and the Makefile, as users meet them."""

import os
import re
import shutil
import sys
import sysconfig
import tomllib
from importlib.metadata import version

import pytest
from packaging.version import Version
from projects import GIT, get_stale_stages, run, run_dvc
from support import REPOSITORY_ROOT, read_tar_labels


@pytest.mark.slow
def test_installed_package_works_and_its_upgrade_makes_project_stale(tmp_path):
    """From a git URL, pip builds the wheel and installs that."""
    source = tmp_path / "source"
    for package in ("shards", "fonts", "generators", "pipelines"):
        shutil.copytree(
            REPOSITORY_ROOT / package, source / package, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    for command in ["init"], ["add", "."], ["commit", "-m", "all"]:
        run(*GIT, *command, cwd=source)
    pip = sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-build-isolation"
    run(*pip, "--target", tmp_path / "site", f"git+{source.as_uri()}")
    shutil.rmtree(source)

    # With -S no .pth file is read, so the checkout's own install is out of sight while its dependencies are not.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    command = "env", f"PYTHONPATH={path}", sys.executable, "-S", tmp_path / "site" / "bin" / "inkmill"
    run(*command, "make", "out", "--count", 4, cwd=tmp_path)
    for starter_path in "exemplar/starter/model.safetensors", "recognition/starter/model.safetensors":
        assert (tmp_path / "site" / "inkmill" / "generators" / starter_path).exists()
    run(*command, "report", "out", cwd=tmp_path)
    run(*command, "init", "project", cwd=tmp_path)
    assert len(read_tar_labels(tmp_path / "out")) == 4
    assert (tmp_path / "project" / "dvc.yaml").read_bytes() == (REPOSITORY_ROOT / "dvc.yaml").read_bytes()

    run_dvc("repro", "check", cwd=tmp_path / "project", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert "check" not in get_stale_stages(tmp_path / "project")
    (tmp_path / "site" / "inkmill" / "pipelines" / "presets" / "version.txt").write_text("99.0.0\n")
    assert "check" in get_stale_stages(tmp_path / "project")


def test_every_dependency_has_a_lower_bound_that_is_installed():
    for requirement in tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, bound = re.fullmatch(r"([\w.-]+)(?:\[.*])?[>=]=(.+)", requirement).groups()
        assert Version(bound) <= Version(version(name))


def test_version_option_prints_the_version(command):
    assert command("--version") == f"inkmill {version('inkmill')}\n"


def test_make_fetches_unifont_into_the_environment_if_the_system_has_none(tmp_path):
    for name in "unifont", "unifont_upper":
        (tmp_path / f"{name}-15.0.01.otf").write_text(name)
    run(
        "make",
        "-f",
        REPOSITORY_ROOT / "Makefile",
        "-o",
        ".venv/installed",
        "unifont",
        f"UNIFONT_URL={tmp_path.as_uri()}",
        cwd=tmp_path,
    )
    fetched = {path.name: path.read_text() for path in (tmp_path / ".venv" / "share" / "fonts").iterdir()}
    assert fetched == {"unifont.otf": "unifont", "unifont_upper.otf": "unifont_upper"}


def test_make_reinstalls_torch_only_when_its_index_changes(tmp_path):
    pip_path = tmp_path / ".venv" / "bin" / "pip"
    pip_path.parent.mkdir(parents=True)
    pip_path.write_text('#!/bin/sh\necho "$@" >> pip.log\n')
    pip_path.chmod(0o755)
    shutil.copy(REPOSITORY_ROOT / "Makefile", tmp_path)
    (tmp_path / ".venv-torch-index").write_text("cpu-index\n")
    environment = {"PATH": os.environ["PATH"]}  # without the flags of a parent make
    for arguments in ["TORCH_INDEX=cpu-index"], ["TORCH_INDEX="], []:
        run("make", ".venv-torch-index", *arguments, cwd=tmp_path, env=environment)
    assert (tmp_path / "pip.log").read_text() == "uninstall --quiet --yes torch torchvision\n"
