"""The command line: its conventions, its errors, and options that must not be ignored or misread."""

import re
import sys
import zipfile
from pathlib import Path
from statistics import fmean

import pytest
from support import (
    INPUTS_DIRECTORY,
    RELEASED_DIRECTORY,
    REPOSITORY_ROOT,
    TEXTS_DIRECTORY,
    read_manifest_json,
    read_tar_labels,
)

from inkmill.pipelines import cli
from inkmill.pipelines.cli.reference import format_reference
from inkmill.shards.dataset import Dataset

OUTPUT_DIRECTORY = Path("out")


@pytest.fixture
def get_exit_status(tmp_path, monkeypatch):
    """Run the command line in `tmp_path`, and return its exit status."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["inkmill", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code

    monkeypatch.chdir(tmp_path)
    return run


def list_flags(help_text):
    return set(re.findall(r"(?<![\w-])--?[\w-]+", help_text))


def list_declared_flags(help_text):
    return set(re.findall(r"(?m)^  (--[\w-]+)", help_text))


@pytest.mark.parametrize(
    ("line", "expected_status"),
    [
        ("make -h", 0),
        ("make", 2),
        ("make out --unknown", 2),
        ("make out --count 0", 2),
        ("make out --line-length 20", 2),
        ("make out --seed 1 --seed 2", 2),
        ("make out -v -q", 2),
        ("verify absent", 1),
    ],
)
def test_exit_status_distinguishes_usage_errors(get_exit_status, line, expected_status):
    assert get_exit_status(line) == expected_status


@pytest.mark.parametrize(("flags", "expected_levels"), [("", {"INFO"}), ("-v", {"DEBUG", "INFO"}), ("-q", set())])
@pytest.mark.slow
def test_verbosity_flags_select_the_log_levels(get_exit_status, caplog, flags, expected_levels):
    assert get_exit_status(f"font-set out --no-store --words 2 --test-words 1 {flags}") == 0
    assert {record.levelname for record in caplog.records if record.name.startswith("inkmill")} == expected_levels


@pytest.mark.parametrize(
    ("arguments", "own_flag", "foreign_flag"),
    [
        ("make --generator fonts", "--pen", "--variation"),
        ("make --generator exemplar", "--variation", "--pen"),
        ("train --model-type vatr", "--steps", None),
        ("train --model-type exemplar", "--warm-steps", "--steps"),
    ],
)
def test_help_shows_only_the_options_of_the_selected_model(command, arguments, own_flag, foreign_flag):
    flags = list_declared_flags(command(*arguments.split(), "--help"))
    assert own_flag in flags
    assert foreign_flag not in flags


def test_shell_completes_the_names_of_generators(command, monkeypatch):
    monkeypatch.setenv("_INKMILL_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "inkmill make out --generator ex")
    monkeypatch.setenv("COMP_CWORD", "4")
    monkeypatch.setattr(sys.modules["__main__"], "__package__", None)  # Click then names the program by argv.
    assert command().split() == ["exemplar"]


def test_command_reference_is_current():
    assert (REPOSITORY_ROOT / "docs" / "commands.md").read_text("utf-8") == format_reference()


@pytest.mark.slow
def test_released_commands_keep_their_flags(command):
    for line in (RELEASED_DIRECTORY / "commands-0.4.txt").read_text().splitlines():
        name, flags = line.split(":")
        assert set(flags.split()) <= list_flags(command(*name.split(), "--help")), name


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("make out --generator vatr --generator fonts", "--generator"),
        ("make out --colour --grey", "--colour"),
        ("make out --text TEXT --verbatim --count 5", "--count"),
        ("make out --line-length 20", "--line-length"),
        ("make out --variation 0.3", "--variation"),
        ("make out --generator vatr --pen broad", "--pen"),
        ("import alto SOURCE out --variant l", "--variant"),
        ("import alto SOURCE out --split-by page", "--split-by"),
        ("write word -o out.png --blend 0.2", "--blend"),
        ("pretrain out --data out --words 5", "--words"),
    ],
)
@pytest.mark.slow
def test_option_with_no_effect_is_refused(command, line, option):
    paths = {"TEXT": TEXTS_DIRECTORY / "codes.txt", "SOURCE": INPUTS_DIRECTORY / "alto-spaces"}
    (message,) = command(*(paths.get(word, word) for word in line.split()), fails=True).splitlines()
    assert option in message
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("options", "expected_term"),
    [
        (["--text", "absent.txt"], "absent.txt"),
        (["--fonts", "absent"], "absent"),
        (["--charset", "Elvish"], "Elvish"),
        (["--count", "0"], "--count"),
        (["--look", "antique"], "manuscript"),
        (["--model", "starter"], "--generator"),
        (["--verbatim"], "--text"),
    ],
)
@pytest.mark.slow
def test_invalid_option_gives_one_line_and_no_output(command, options, expected_term):
    (message,) = command("make", OUTPUT_DIRECTORY, *options, "--workers", 1, fails=True).splitlines()
    assert expected_term in message
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "format_name"), [("a.rtf", "RTF"), ("a.docx", "Word"), ("a.xlsx", "spreadsheet"), ("a.pdf", "PDF")]
)
def test_document_given_as_text_is_refused_by_its_format(command, name, format_name):
    if name.endswith("x"):
        with zipfile.ZipFile(name, "w") as document:
            document.writestr("[Content_Types].xml", "<Types/>")
    elif format_name == "RTF":
        Path(name).write_bytes((TEXTS_DIRECTORY / "corpus.rtf").read_bytes())
    else:
        Path(name).write_bytes(b"%PDF-1.7\n")
    assert format_name in command("make", OUTPUT_DIRECTORY, "--text", name, "--workers", 1, fails=True)


def test_tei_file_is_read_as_its_text(command):
    command("make", OUTPUT_DIRECTORY, "--text", TEXTS_DIRECTORY / "corpus.tei.xml", "--verbatim")
    assert read_tar_labels(OUTPUT_DIRECTORY) == ["Dear Anna, the garden is well & green."]


def test_charset_file_may_hold_ranges(command):
    command("make", OUTPUT_DIRECTORY, "--charset", TEXTS_DIRECTORY / "range.charset", "--count", 5)
    assert len(read_manifest_json(OUTPUT_DIRECTORY)["charset"]) == 62


def test_every_text_option_is_used(command):
    for name in "first", "second":
        Path(name).write_text(name)
    command("make", OUTPUT_DIRECTORY, "--text", "first", "--text", "second", "--count", 40, "--min-count", 0)
    assert set(read_tar_labels(OUTPUT_DIRECTORY)) == {"first", "second"}


@pytest.mark.slow
def test_every_language_option_is_used(command):
    command("make", OUTPUT_DIRECTORY, "--language", "de", "--language", "fr", "--count", 600)
    assert {"und", "et"} <= set(read_tar_labels(OUTPUT_DIRECTORY))


@pytest.fixture
def restricted_lines(command):
    """A dataset of lines from a letter, from which the charset drops every word with a capital or a sign."""
    text_options = "--text", TEXTS_DIRECTORY / "letter.txt", "--charset", TEXTS_DIRECTORY / "lower.charset"
    command("make", OUTPUT_DIRECTORY, *text_options, "--unit", "line", "--line-length", 60, "--count", 100)
    return OUTPUT_DIRECTORY


@pytest.mark.slow
def test_lines_keep_their_length_when_words_are_dropped(restricted_lines):
    assert fmean(map(len, read_tar_labels(restricted_lines))) == pytest.approx(60, rel=0.1)


@pytest.mark.slow
def test_dropped_words_appear_in_no_output_file(command, restricted_lines):
    command("report", restricted_lines)
    assert not any(b"example.org" in path.read_bytes() for path in restricted_lines.iterdir())


@pytest.mark.slow
def test_generated_splits_share_no_writer_and_count_shared_labels(command):
    Path("text").write_text("one two")
    options = "--generator", "vatr", "--writers", 3, "--test", 0.5, "--count", 40, "--min-count", 0, "--workers", 1
    command("make", OUTPUT_DIRECTORY, "--text", "text", *options)
    assert read_manifest_json(OUTPUT_DIRECTORY)["shared_labels"] == {"test": 20}
    train_writers = {row.writer for row in Dataset(OUTPUT_DIRECTORY, "train").iter_rows()}
    test_writers = {row.writer for row in Dataset(OUTPUT_DIRECTORY, "test").iter_rows()}
    assert len(train_writers) == len(test_writers) == 3
    assert train_writers.isdisjoint(test_writers)
