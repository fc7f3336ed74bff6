"""Converting a stored flow checkpoint to a model, by rerunning its `inkmill train` command."""

import json
import lzma
import shutil
import tarfile

import numpy as np
import pytest
import torch
from support import RELEASED_DIRECTORY, make_verbatim_samples

from inkmill.generators.imitation.metadata import GeneratorMetadata
from inkmill.generators.legacy.flow import migration
from inkmill.generators.legacy.flow.model import FlowModel
from inkmill.generators.model_types import build_training_config, open_trainer, select_model_type
from inkmill.generators.training.weights import MODEL_FILE, read_arrays
from inkmill.shards import InkmillError

pytestmark = pytest.mark.slow

DATASET = RELEASED_DIRECTORY / "v1" / "dataset"
FONT = RELEASED_DIRECTORY / "v2" / "boxes.ttf"
RUN_OPTIONS = {"data": DATASET, "fonts": [str(FONT)]}


@pytest.fixture(autouse=True)
def few_legibility_trials(monkeypatch):
    """The stored weights are repeating patterns, so every trial of the legibility check fails."""
    monkeypatch.setattr("inkmill.generators.legacy.flow.model._TRIALS_PER_GRAPHEME", 2)


@pytest.fixture
def unfinished_run(tmp_path):
    """Return the directory of a flow run of format version 4 that stopped after 4 of its 6 steps."""
    with tarfile.open(RELEASED_DIRECTORY / "v4" / "unfinished" / "flow.tar.xz") as archive:
        archive.extractall(tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def finished_run(tmp_path):
    """Return the directory of a finished flow run of format version 2, without its model file."""
    source = RELEASED_DIRECTORY / "v2" / "widths"
    directory = tmp_path / "run"
    directory.mkdir()
    shutil.copy(source / "run.json", directory)
    (directory / "checkpoint.pt").write_bytes(lzma.decompress((source / "checkpoint.pt.xz").read_bytes()))
    return directory


def convert_run(directory, **overrides):
    open_trainer(build_training_config(RUN_OPTIONS | overrides, directory), "cpu").train(directory)


@pytest.mark.parametrize(
    ("run_fixture", "recogniser_key"), [("unfinished_run", "recogniser"), ("finished_run", "reader")]
)
def test_converted_model_has_checkpoint_weights(request, run_fixture, recogniser_key):
    directory = request.getfixturevalue(run_fixture)
    convert_run(directory)
    stored_states = torch.load(directory / "checkpoint.pt", weights_only=True)["parts"]
    model = FlowModel.load(directory, optimise_for_cpu=False)
    for network, key in (model.generator, "generator"), (model.recogniser, recogniser_key):
        # Version 2 has other tensor names, so the tensors are compared in order. The model file has half precision.
        actual = list(network.state_dict().values())
        torch.testing.assert_close(actual, list(stored_states[key].values()), rtol=1e-3, atol=1e-6)


def test_train_command_converts_checkpoint_to_model_that_writes(command, unfinished_run, tmp_path):
    checkpoint = (unfinished_run / "checkpoint.pt").read_bytes()
    step_options = "--batch-size", 2, "--critic-steps", 1, "--warm-steps", 1, "--steps", 3

    command("train", unfinished_run, "--data", DATASET, "--fonts", FONT, *step_options)

    (sample,) = make_verbatim_samples(tmp_path, ["cab"], generator="vatr", model=unfinished_run, gate=False)
    assert sample.origin == "flow"
    assert (unfinished_run / "checkpoint.pt").read_bytes() == checkpoint


def test_run_without_real_data_stores_font_writers(unfinished_run, tmp_path, monkeypatch):
    """Without its input checksums, the stored run passes for one on fonts alone with the same alphabet."""
    run_file = json.loads((unfinished_run / "run.json").read_text())
    run_file["format_version"] = 3
    for key in "data", "fonts or text", "graphemes", "archetypes":
        del run_file["settings"][key]
    (unfinished_run / "run.json").write_text(json.dumps(run_file))
    (tmp_path / "words.txt").write_text("cab ⲛ̄ⲁ", "utf-8")
    monkeypatch.setattr(migration, "_MAX_STORED_STYLES", 2)

    convert_run(unfinished_run, data=None, text=tmp_path / "words.txt", fonts=["unifont"])

    assert GeneratorMetadata.read(unfinished_run).writers == ["font-000", "font-001"]
    assert np.isfinite(read_arrays(unfinished_run)["styles"]).all()


def test_changed_input_prevents_conversion(unfinished_run):
    with pytest.raises(InkmillError, match="seed"):
        convert_run(unfinished_run, seed=1)
    assert not (unfinished_run / MODEL_FILE).exists()


def test_existing_model_file_is_not_replaced(unfinished_run):
    (unfinished_run / MODEL_FILE).write_bytes(b"earlier model")
    convert_run(unfinished_run)
    assert (unfinished_run / MODEL_FILE).read_bytes() == b"earlier model"


def test_flow_run_is_not_resumed_as_vatr(unfinished_run):
    options = RUN_OPTIONS | {"slots": True, "batch_size": 2, "critic_steps": 1, "warm_steps": 1}
    assert select_model_type(options, unfinished_run) == "vatr"
    with pytest.raises(InkmillError, match="hand_steps"):
        convert_run(unfinished_run, **options)
