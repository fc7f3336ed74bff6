"""inkmill replaces only files that it wrote, and replaces a finished output only on request."""

import json
import os
import shutil
import stat
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from support import (
    FAST_HTR_TRAIN_ARGS,
    INPUTS_DIRECTORY,
    RELEASED_DIRECTORY,
    compute_file_digests,
    read_manifest_json,
    read_stderr_lines,
    start_process,
)

from inkmill.shards.dataset import Dataset
from inkmill.shards.export import export_dataset
from inkmill.shards.storage.output import open_output_directory

WORDS_DIRECTORY = RELEASED_DIRECTORY / "v1" / "dataset"
TEXT_PATH = INPUTS_DIRECTORY / "text" / "codes.txt"
HTR_TRAIN_COMMAND = "htr", "train", "out", "--data", WORDS_DIRECTORY, *FAST_HTR_TRAIN_ARGS
VATR_TRAIN_COMMAND = "train", "out", "--slots", "--text", TEXT_PATH, "--warm-steps", 1, "--batch-size", 2
MAKE_COMMAND = "make", "out", "--count", 3, "--workers", 1
IMPORT_COMMAND = "import", "alto", INPUTS_DIRECTORY / "alto-spaces", "out", "--workers", 1
MODEL_PATH = Path("out/model.safetensors")
KILLED_EXIT_CODE = 9


@pytest.mark.parametrize("arguments", [HTR_TRAIN_COMMAND, pytest.param(VATR_TRAIN_COMMAND, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_model_without_a_checkpoint_is_not_overwritten(command, arguments):
    command(*arguments)
    Path("out/checkpoint.pt").unlink()
    model_bytes = MODEL_PATH.read_bytes()
    assert "--restart" in command(*arguments, "--seed", 1, fails=True)
    assert MODEL_PATH.read_bytes() == model_bytes


@pytest.mark.slow
def test_training_process_exits_without_warnings(tmp_path):
    process = start_process("inkmill", *HTR_TRAIN_COMMAND, cwd=tmp_path)
    assert not read_stderr_lines(process)
    assert process.returncode == 0


@pytest.mark.slow
def test_each_restart_keeps_a_backup_of_the_previous_run(command):
    expected_models = []
    for seed in range(3):
        command(*HTR_TRAIN_COMMAND, "--seed", seed, "--restart")
        expected_models.append(MODEL_PATH.read_bytes())
    directory_names = ["out.superseded", "out.superseded-2", "out"]
    assert [Path(name, MODEL_PATH.name).read_bytes() for name in directory_names] == expected_models
    assert len(set(expected_models)) == 3


@pytest.mark.parametrize("arguments", [MAKE_COMMAND, HTR_TRAIN_COMMAND])
@pytest.mark.slow
def test_locked_directory_is_rejected(command, arguments):
    with open_output_directory(Path("out")):
        assert "another run" in command(*arguments, fails=True)


def test_import_is_replaced_only_with_replace(command):
    command(*IMPORT_COMMAND)
    original_digests = compute_file_digests(Path("out"))
    other_import_command = "import", "page", INPUTS_DIRECTORY / "rtl-number", "out", "--workers", 1
    assert "--replace" in command(*other_import_command, fails=True)
    assert compute_file_digests(Path("out")) == original_digests
    command(*other_import_command, "--replace")
    assert Dataset("out")[1].text == "١٢٧٤"


def test_conflicting_recipe_error_names_the_setting(command):
    command("make", "out", "--count", 4, "--workers", 1)
    message = command(*MAKE_COMMAND, fails=True)
    assert "count is 4" in message
    assert "--replace" in message
    assert len(Dataset("out")) == 4


@pytest.mark.slow
def test_replacement_leaves_no_stale_shards(command):
    command("make", "out", "--count", 4, "--shard-size", 1, "--workers", 1)
    command(*MAKE_COMMAND, "--replace")
    assert len(Dataset("out")) == 3
    file_names = sorted(path.name for path in Path("out").iterdir())
    assert file_names == ["README.md", "manifest.json", "train-000000.parquet", "train-000000.tar"]


def test_conflict_with_an_older_dataset_blames_the_version(command):
    command(*IMPORT_COMMAND)
    manifest = read_manifest_json(Path("out")) | {"format_version": 1, "fingerprint": "0", "versions": {}}
    manifest["credits"][0]["sha256"] = "0"  # Version 0.4.0 computed this digest differently.
    Path("out/manifest.json").write_text(json.dumps(manifest))
    assert "version of inkmill" in command(*IMPORT_COMMAND, fails=True)


def run_until_killed(function, path_method_name, fatal_call_number):
    """Run `function` in a child process, which exits without cleanup at that call of the named method of `Path`."""
    pid = os.fork()
    if pid == 0:
        call_numbers = count(1)
        original_method = getattr(Path, path_method_name)

        def exit_or_call(*arguments):
            if next(call_numbers) == fatal_call_number:
                os._exit(KILLED_EXIT_CODE)
            return original_method(*arguments)

        setattr(Path, path_method_name, exit_or_call)
        try:
            function()
        finally:
            os._exit(0)
    _, wait_status = os.waitpid(pid, 0)
    assert os.waitstatus_to_exitcode(wait_status) == KILLED_EXIT_CODE


def read_tree(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("fatal_call_number", [1, 2, 4])
def test_rerun_finishes_an_export_that_was_killed_between_renames(tmp_path, fatal_call_number):
    expected_summary = export_dataset("pairs", Dataset(WORDS_DIRECTORY), tmp_path / "expected")
    run_export = partial(export_dataset, "pairs", Dataset(WORDS_DIRECTORY), tmp_path / "out")
    run_until_killed(run_export, "rename", fatal_call_number)
    assert run_export() == expected_summary
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "expected")


def test_rerun_deletes_the_temporary_file_of_a_killed_write(tmp_path):
    def write_page():
        with open_output_directory(tmp_path) as output:
            output.write("volume/page.xml", "text")

    run_until_killed(write_page, "replace", 1)
    write_page()
    assert [path.name for path in (tmp_path / "volume").iterdir()] == ["page.xml"]


@pytest.mark.parametrize("rerun_options", [(), ("--height", 40, "--replace")])
@pytest.mark.slow
def test_edited_dataset_card_is_kept(command, rerun_options):
    command(*IMPORT_COMMAND)
    Path("out/README.md").write_text("Cite our paper.")
    command(*IMPORT_COMMAND, *rerun_options)
    assert Path("out/README.md").read_text() == "Cite our paper."


@pytest.mark.slow
def test_edited_archetype_is_kept(command):
    command("archetypes", "out")
    path = Path("out/archetypes.json")
    edited_archetypes = json.loads(path.read_text("utf-8")) | {"a": ["#" * 16] * 16}
    path.write_text(json.dumps(edited_archetypes))
    command("archetypes", "out")
    assert json.loads(path.read_text("utf-8")) == edited_archetypes


def test_export_keeps_the_inode_and_mode_of_an_existing_directory(command, tmp_path):
    tmp_path.chmod(0o2770)
    inode = tmp_path.stat().st_ino
    command("export", "pairs", WORDS_DIRECTORY, ".")
    assert (tmp_path / "train").is_dir()
    assert tmp_path.stat().st_ino == inode
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o2770


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [("report", WORDS_DIRECTORY, "-o", "out.html"), ("fonts", "--fonts", "unifont", "--sheet", "out.png")]
)
def test_standalone_file_is_replaced_only_if_unmodified(command, arguments):
    command(*arguments)
    command(*arguments)
    path = Path(arguments[-1])
    edited_bytes = path.read_bytes() + b"edit"
    path.write_bytes(edited_bytes)
    assert path.name in command(*arguments, fails=True)
    assert path.read_bytes() == edited_bytes


@pytest.mark.parametrize("file_name", ["run.json", "checkpoint.pt"])
@pytest.mark.slow
def test_damaged_run_file_error_names_the_file(command, file_name):
    command(*HTR_TRAIN_COMMAND)
    Path("out", file_name).write_text("{}")
    assert f"{file_name} is damaged" in command(*HTR_TRAIN_COMMAND, fails=True)


def copy_with_zeroed_weights(model_path, target_path):
    data = model_path.read_bytes()
    header_length = 8 + int.from_bytes(data[:8], "little")
    target_path.write_bytes(data[:header_length].ljust(len(data), b"\0"))


@pytest.mark.parametrize(
    ("model_name", "arguments"),
    [
        ("v2/recogniser/model.safetensors", ("htr", "test", "zeros", WORDS_DIRECTORY)),
        ("v1/vatr.safetensors", ("make", "words", "--generator", "vatr", "--model", "zeros", "--workers", 1)),
    ],
)
def test_older_model_with_zeroed_weights_is_reported_as_damaged(command, model_name, arguments):
    copy_with_zeroed_weights(RELEASED_DIRECTORY / model_name, Path("zeros"))
    assert "zeros is damaged" in command(*arguments, fails=True)


@pytest.mark.slow
def test_model_with_one_flipped_bit_is_reported_as_damaged(command):
    command(*HTR_TRAIN_COMMAND)
    model_path = Path(shutil.copy(MODEL_PATH, "flipped"))
    data = bytearray(model_path.read_bytes())
    data[-100] ^= 1
    model_path.write_bytes(data)
    assert "flipped is damaged" in command("htr", "test", model_path, WORDS_DIRECTORY, fails=True)
