"""`--config FILE[:SECTION]`."""

import pytest
from support import INPUTS_DIRECTORY, read_manifest_json

from inkmill.pipelines.cli.app import parse_command
from inkmill.shards import InkmillError

PARAMS = """
common: {seed: 3, language: no, fonts: [default, inputs/fonts]}
datasets:
  plain: {deps: [inputs/none], count: 5, variation: null, colour: true}
  coptic: {charset: sahidic, fonts: unifont}
  neural: {generator: vatr, model: trained, charset: trained, gate: false}
models:
  vatr: {model_type: vatr, discriminator_lr: 1e-5}
real:
  book: {format: page, source: "d'un jour", test_writers: [049]}
"""


@pytest.fixture(autouse=True)
def params_file(tmp_path, monkeypatch):
    """It has a byte-order mark and CRLF line endings, as Windows saves it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_bytes(("\ufeff" + PARAMS.replace("\n", "\r\n")).encode())


def parse_recipe(name, *options):
    return parse_command(["make", "out", "--config", f"params.yaml:datasets.{name}", *options])["recipe"]


def test_section_inherits_common():
    recipe = parse_recipe("plain")
    assert (recipe.count, recipe.colour, recipe.seed, recipe.language) == (5, True, 3, ["no"])


def test_empty_directory_of_user_fonts_is_left_out():
    assert parse_recipe("plain").fonts == ["default"]


def test_command_line_takes_precedence():
    recipe = parse_recipe("plain", "--count", "9", "--grey", "--seed", "4")
    assert (recipe.count, recipe.colour, recipe.seed) == (9, False, 4)


def test_section_with_its_own_charset_inherits_no_text():
    assert parse_recipe("coptic").language == []


def test_charset_of_the_model_keeps_the_common_text():
    recipe = parse_recipe("neural")
    assert (recipe.language, recipe.gate) == (["no"], False)


def test_numbers_are_read_as_yaml_1_2():
    config = parse_command(["train", "out", "--config", "params.yaml:models.vatr"])["config"]
    assert config.discriminator_lr == 1e-5


def test_section_gives_leading_arguments_and_import_inherits_no_seed():
    parameters = parse_command(["import", "out", "--config", "params.yaml:real.book"])
    assert [str(parameters[name]) for name in ("format", "source", "output_directory")] == ["page", "d'un jour", "out"]
    assert (parameters["options"].test_writers, parameters["options"].seed) == (["49"], 0)


def test_whole_file_gives_options(command, tmp_path):
    (tmp_path / "options.yaml").write_text("height: 40\nlicence: Ask the archive.")
    command("import", "page", INPUTS_DIRECTORY / "page-orientation", "out", "--config", "options.yaml")
    assert read_manifest_json(tmp_path / "out")["recipe"]["height"] == 40


@pytest.mark.parametrize(
    ("text", "key"),
    [("cuont: 3", "cuont"), ("count: [1, 2]", "count"), ("boxes: 1", "boxes"), ("line_length: 9", "line-length")],
)
def test_invalid_option_error_names_file_and_key(tmp_path, text, key):
    (tmp_path / "options.yaml").write_text(text)
    with pytest.raises(InkmillError, match=rf"options\.yaml.*{key}"):
        parse_command(["make", "out", "--config", "options.yaml"])


def test_missing_section_is_named():
    with pytest.raises(InkmillError, match=r"datasets\.absent"):
        parse_recipe("absent")
