"""Fixtures and settings that apply to every test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from inkmill.pipelines import cli

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def few_styles():
    """Store 12 font styles in a model. Encoding the default 100 takes longer than a test's training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inkmill.generators.vatr.trainer._MAX_STORED_STYLES", 12)
        yield


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of real corpora and fonts in INKMILL_TEST_DATA, or skip the test if there is none."""
    directory = os.environ.get("INKMILL_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("INKMILL_TEST_DATA is not set to a directory of real data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def inkmill():
    """Return a function that runs the installed `inkmill` in a subprocess, with `args`, in the directory `cwd`.

    The function asserts that there is no traceback, and that the exit status is non-zero if and only if `fails` is
    true. It returns standard output, followed by standard error if `fails` is true.
    """

    def run_subprocess(*args, fails=False, cwd=None):
        argv = [Path(sys.executable).with_name("inkmill"), *map(str, args)]
        process = subprocess.run(argv, capture_output=True, text=True, cwd=cwd, check=False)
        assert "Traceback" not in process.stderr, process.stderr
        assert bool(process.returncode) == fails, process.stdout + process.stderr
        return process.stdout + process.stderr if fails else process.stdout

    return run_subprocess


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function like that of `inkmill`, which runs in `tmp_path` and in-process, so torch is imported once."""

    def run_in_process(*args, fails=False):
        monkeypatch.setattr(sys, "argv", ["inkmill", *map(str, args)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        exit_code = exit_info.value.code
        captured = capsys.readouterr()
        assert bool(exit_code) == fails, (exit_code, captured)
        if not fails:
            return captured.out
        exit_message = exit_code if isinstance(exit_code, str) else ""
        return captured.out + captured.err + exit_message

    monkeypatch.chdir(tmp_path)
    return run_in_process
