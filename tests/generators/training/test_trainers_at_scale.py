"""The trainers on the code paths of GPU machines: several ranks, loader workers and mixed precision."""

import json
import os

import numpy as np
import pytest
import torch
from support import find_free_port, start_process

from inkmill.generators.exemplar.config import ExemplarTrainingConfig
from inkmill.generators.exemplar.trainer import ExemplarTrainer
from inkmill.generators.font.font_set import FontSet
from inkmill.generators.make import make
from inkmill.generators.recipe import FontSetRecipe, Recipe
from inkmill.generators.training import devices, loop
from inkmill.generators.training.weights import read_arrays
from inkmill.generators.vatr.config import PretrainingConfig, VatrTrainingConfig
from inkmill.generators.vatr.pretrain import open_font_set, pretrain
from inkmill.generators.vatr.trainer import VatrTrainer
from inkmill.pipelines.htr.config import HtrTrainingConfig
from inkmill.pipelines.htr.data import WeightedDataset
from inkmill.pipelines.htr.train import HtrTrainer
from inkmill.shards.dataset import Dataset

pytestmark = pytest.mark.slow

WORLD_SIZE = 2
ONE_STEP_PER_PHASE = {"warm_steps": 1, "critic_steps": 1, "batch_size": 2, "fonts": ["unifont"]}
# Runs each command as one rank, and saves that rank's weights and a description of its first batch.
RANK_SCRIPT = """
import json, os, sys, torch
from inkmill.generators.training import devices, loop
from inkmill.pipelines import cli

def train_and_record(directory, run, *args, train=loop.train, **kwargs):
    train(directory, run, *args, **kwargs)
    weights = {name: x.state_dict() for name, x in run.components.items() if isinstance(x, torch.nn.Module)}
    batch = run.sample_batch(0)
    description = str(batch) if directory.name == "encoder" else batch.uniform()
    torch.save({"weights": weights, "batch": description}, f"{directory}-{devices.get_rank()}.pt")

loop.train = train_and_record
for port, arguments in json.loads(sys.argv[1]):
    os.environ["MASTER_PORT"] = str(port)
    sys.argv = ["inkmill", *arguments]
    try:
        cli.main()
    except SystemExit as error:
        if error.code:
            raise
"""


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("words")
    (directory / "text.txt").write_text("a bad cab had a head ache")
    make(directory / "words", Recipe(text=directory / "text.txt", count=30, writers=2), workers=1)
    return directory / "words"


@pytest.fixture(scope="module")
def distributed_run_directory(dataset_path, tmp_path_factory):
    """Run `pretrain` and `train` on two ranks, with the environment variables that torchrun sets."""
    directory = tmp_path_factory.mktemp("ranks")
    commands = [
        ["pretrain", "encoder", "--words", 20, "--test-words", 2, "--steps", 2],
        ["train", "model", "--data", dataset_path, "--critic-steps", 2, "--warm-steps", 2, "--fonts", "unifont"],
    ]
    jobs = json.dumps([(find_free_port(), [*map(str, command), "--batch-size", "2"]) for command in commands])
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": str(WORLD_SIZE), "OMP_NUM_THREADS": "1"}
    processes = []
    try:
        for rank in range(WORLD_SIZE):
            rank_environment = environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            processes.append(start_process("python", "-c", RANK_SCRIPT, jobs, cwd=directory, env=rank_environment))
        for process in processes:
            _, stderr = process.communicate(timeout=600)
            assert process.returncode == 0, stderr
    finally:
        for process in processes:
            process.kill()
    return directory


def load_rank_records(directory, run_name):
    return [torch.load(directory / f"{run_name}-{rank}.pt") for rank in range(WORLD_SIZE)]


@pytest.mark.parametrize("run_name", ["encoder", "model"])
def test_ranks_sample_different_batches(distributed_run_directory, run_name):
    first_rank, second_rank = load_rank_records(distributed_run_directory, run_name)
    assert first_rank["batch"] != second_rank["batch"]


@pytest.mark.parametrize("run_name", ["encoder", "model"])
def test_ranks_end_with_equal_weights(distributed_run_directory, run_name):
    first_rank, second_rank = load_rank_records(distributed_run_directory, run_name)
    assert first_rank["weights"]
    torch.testing.assert_close(first_rank["weights"], second_rank["weights"], rtol=0, atol=0)


@pytest.mark.parametrize("run_name", ["encoder", "model"])
def test_distributed_run_writes_model_file(distributed_run_directory, run_name):
    assert read_arrays(distributed_run_directory / run_name)


@pytest.mark.parametrize("model_type", ["exemplar", "vatr"])
def test_every_phase_trains_in_mixed_precision(dataset_path, tmp_path, monkeypatch, model_type):
    """This runs CUDA's code path with the CPU's emulated bfloat16."""
    monkeypatch.setattr(loop, "MIXED_PRECISION_DEVICES", ("cpu",))
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    if model_type == "exemplar":
        trainer = ExemplarTrainer(ExemplarTrainingConfig(data=dataset_path, **ONE_STEP_PER_PHASE))
        decoder = trainer.model.network.fine
    else:
        trainer = VatrTrainer(VatrTrainingConfig(data=dataset_path, steps=1, style_images=2, **ONE_STEP_PER_PHASE))
        decoder = trainer.model.generator.image_decoder
    output_dtypes = set()
    decoder.register_forward_hook(lambda module, inputs, output: output_dtypes.add(output.dtype))
    trainer.train(tmp_path)
    assert torch.bfloat16 in output_dtypes
    assert all(np.isfinite(array).all() for array in read_arrays(tmp_path).values())


def train_recogniser(output_directory, dataset_path):
    config = HtrTrainingConfig(steps=3, batch_size=2, shrink=8)
    HtrTrainer(config, [WeightedDataset(Dataset(dataset_path))]).train(output_directory)


def train_vatr(output_directory, dataset_path):
    config = VatrTrainingConfig(data=dataset_path, steps=1, style_images=2, **ONE_STEP_PER_PHASE)
    VatrTrainer(config).train(output_directory)


def pretrain_on_streamed_font_set(output_directory, dataset_path):
    font_set = open_font_set(FontSetRecipe(words=4, test_words=1, font_count=8))
    pretrain(output_directory, font_set, PretrainingConfig(steps=2, batch_size=4))


def pretrain_on_stored_font_set(output_directory, dataset_path):
    font_set_path = output_directory.with_name("font-set")
    FontSet(FontSetRecipe(words=4, test_words=1, font_count=8)).write_dataset(font_set_path, workers=1)
    pretrain(output_directory, open_font_set(font_set_path), PretrainingConfig(steps=2, batch_size=4))


@pytest.mark.parametrize(
    "train_model", [train_recogniser, train_vatr, pretrain_on_streamed_font_set, pretrain_on_stored_font_set]
)
def test_loader_worker_leaves_weights_unchanged(dataset_path, tmp_path, monkeypatch, train_model):
    """On a GPU machine, batches come from worker processes, which receive the sampler by pickle."""
    monkeypatch.setattr(loop, "write_curves", lambda output, history: None)
    train_model(tmp_path / "in-process", dataset_path)
    monkeypatch.setattr(loop, "count_loader_workers", lambda device: 1)
    train_model(tmp_path / "worker", dataset_path)
    expected = (tmp_path / "in-process" / "model.safetensors").read_bytes()
    assert (tmp_path / "worker" / "model.safetensors").read_bytes() == expected
