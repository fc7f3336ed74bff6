"""Error messages name the user's own paths and settings, in plain text."""

import errno
import os
import re
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError
from support import INPUTS_DIRECTORY, RELEASED_DIRECTORY

from inkmill.shards import Config, UsageError
from inkmill.shards.config import format_validation_error


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("mkdir", ["make", "out", "--count", 1]),
        ("open", ["report", RELEASED_DIRECTORY / "v1" / "dataset", "-o", "out"]),
    ],
)
def test_read_only_disk_error_names_the_output(command, monkeypatch, method, arguments):
    original_method = getattr(Path, method)

    def fail_on_relative_path(path, *args, **options):
        if not path.is_absolute():
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        return original_method(path, *args, **options)

    monkeypatch.setattr(Path, method, fail_on_relative_path)
    message = command(*arguments, fails=True)
    assert "cannot write out:" in message
    assert "read-only" in message


def test_control_character_in_an_error_is_escaped(command):
    assert r"red\x1b[31m" in command("verify", "red\x1b[31m", fails=True)


def test_control_character_in_a_skipped_files_name_is_escaped(command):
    shutil.copytree(INPUTS_DIRECTORY / "merge-same-page", "source")
    Path("source/red\x1b[31m.xml").write_text("<")
    assert r"red\x1b[31m.xml" in command("import", "page", "source", "out", "--workers", 1)


def test_invalid_option_error_names_only_that_option(command):
    message = command("train", "out", "--batch-size", 1, fails=True)
    assert set(re.findall(r"--[\w-]+", message)) - {"--help"} == {"--batch-size"}
    assert "got 1" in message


def test_validation_error_names_no_class_or_validator():
    class Section(Config):
        name: str

    class Settings(Config):
        section: Section
        sizes: list[int] | int

    with pytest.raises(ValidationError) as error_info:
        Settings(section=None, sizes="x")
    message = format_validation_error(error_info.value)
    assert [part.partition(": ")[0] for part in message.split("; ")] == ["section", "sizes", "sizes"]
    assert "Section" not in message


def test_unused_option_raises_usage_error_with_its_flag():
    class Settings(Config):
        dry_run: bool = True

        def find_unused_options(self):
            return {"dry_run": "here"}

    with pytest.raises(UsageError, match="--no-dry-run"):
        Settings(dry_run=False).check_unused_options()
