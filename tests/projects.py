"""Helpers for the tests of DVC projects."""

import os
import subprocess
import sys
from contextlib import chdir, contextmanager

from dvc.repo import Repo
from ruamel.yaml import YAML

GIT = "git", "-c", "user.name=test", "-c", "user.email=test@example.org"


def run(*command, cwd=None, env=None):
    """Run `command`, which must succeed, and return its standard output."""
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert not result.returncode, result.stdout + result.stderr
    return result.stdout


def run_dvc(*arguments, cwd, env=None):
    """Run DVC as a user would who has not activated the environment."""
    environment = (env or os.environ) | {"PATH": os.defpath, "DVC_NO_ANALYTICS": "1"}
    return run(sys.executable, "-m", "dvc", *arguments, cwd=cwd, env=environment)


def commit_all(directory):
    run("git", "config", "user.name", "test", cwd=directory)
    run("git", "config", "user.email", "test@example.org", cwd=directory)
    run("git", "add", ".", cwd=directory)
    run("git", "commit", "--quiet", "--message", "All", cwd=directory)


def get_stale_stages(directory):
    """Return the names of the stages that `dvc status` lists."""
    with chdir(directory), Repo() as repository:
        return set(repository.status())


@contextmanager
def edit_params(directory):
    """Yield the contents of params.yaml, and write them back."""
    yaml = YAML(typ="safe", pure=True)
    params = yaml.load(directory / "params.yaml")
    yield params
    yaml.dump(params, directory / "params.yaml")
