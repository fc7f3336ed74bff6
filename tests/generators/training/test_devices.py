"""Device selection, with mock GPUs."""

import pytest
import torch

from inkmill.generators import make as make_module
from inkmill.generators.recipe import Recipe
from inkmill.generators.training import devices
from inkmill.shards import InkmillError


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_100", "compute_120"])
    devices.is_cuda_usable.cache_clear()
    yield
    devices.is_cuda_usable.cache_clear()


@pytest.mark.parametrize(("name", "expected_type"), [(None, "cuda"), ("cpu", "cpu")])
def test_cuda_is_selected_unless_cpu_is_requested(three_gpus, name, expected_type):
    assert devices.select_device(name).type == expected_type


def test_gpu_older_than_torch_build_falls_back_to_cpu(three_gpus, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    assert devices.select_device(None).type == "cpu"
    assert "6.1" in caplog.text


def test_workers_are_assigned_to_gpus_round_robin(three_gpus, monkeypatch):
    gpu_indices = []
    monkeypatch.setattr(torch.cuda, "set_device", gpu_indices.append)
    for worker_index in range(1, 5):
        monkeypatch.setattr(devices, "get_worker_index", lambda index=worker_index: index)
        devices.select_device(None)
    assert gpu_indices == [1, 2, 0, 1]


@pytest.mark.parametrize(
    ("device", "requested_workers", "expected_workers"), [(None, None, 3), (None, 5, 5), ("cpu", None, None)]
)
@pytest.mark.slow
def test_neural_generator_defaults_to_one_worker_per_gpu(
    three_gpus, monkeypatch, tmp_path, device, requested_workers, expected_workers
):
    monkeypatch.setattr(make_module, "build_dataset", lambda output_path, plan, workers, *_: workers)
    recipe = Recipe(generator="vatr", count=10, device=device)
    assert make_module.make(tmp_path, recipe, requested_workers) == expected_workers


@pytest.mark.skipif(torch.mps.is_available(), reason="An MPS device is available.")
def test_unavailable_device_error_names_device(tmp_path):
    with pytest.raises(InkmillError, match="MPS"):
        make_module.make(tmp_path, Recipe(generator="vatr", count=10, device="mps"))
