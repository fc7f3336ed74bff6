"""The training loop, with a one-layer network: checkpoints, resuming and logging."""

import json

import pytest
import torch

from inkmill.generators.training import loop
from inkmill.generators.training.checkpoints import read_checkpoint
from inkmill.shards import InkmillError


@pytest.fixture(autouse=True)
def skip_loss_plots(monkeypatch):
    """Plotting the loss curves would take most of each test's time."""
    monkeypatch.setattr(loop, "write_curves", lambda output, history: None)


def return_constant_loss(step, batch):
    return {"loss": torch.tensor(1.0)}


def run_training(directory, step_count, network=None, **overrides):
    """Train `network` in `directory`. `overrides` replace fields of the `TrainingRun`."""
    fields = {
        "settings": {},
        "module": loop.__name__,
        "seed": 0,
        "step_count": step_count,
        "components": {"network": network or torch.nn.Linear(1, 1)},
        "sample_batch": int,
        "train_step": return_constant_loss,
    }
    loop.train(directory, loop.TrainingRun(**fields | overrides), torch.device("cpu"))


def set_format_version(directory, format_version):
    path = directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": format_version}))


def test_infinite_loss_keeps_previous_checkpoint(tmp_path, monkeypatch):
    def train_step(step, batch):
        return {"ctc": torch.tensor(torch.inf if step == 39 else 1.0)}

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(InkmillError, match=r"ctc.*39"):
        run_training(tmp_path, 60, train_step=train_step)
    assert read_checkpoint(tmp_path)["step"] == 20


def test_nan_weights_keep_previous_checkpoint(tmp_path, monkeypatch):
    network = torch.nn.Linear(1, 1)

    def train_step(step, batch):
        if step == 39:
            network.weight.data[:] = torch.nan
        return return_constant_loss(step, batch)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(InkmillError, match="40"):
        run_training(tmp_path, 60, network, train_step=train_step)
    checkpoint = read_checkpoint(tmp_path)
    assert checkpoint["step"] == 20
    assert checkpoint["parts"]["network"]["weight"].isfinite()


def test_run_without_terminal_logs_device_and_progress(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "inkmill")
    monkeypatch.setattr("inkmill.shards.execution.progress.LOG_INTERVAL_SECONDS", 0)
    run_training(tmp_path, 2)
    assert "CPU" in caplog.messages[0]
    assert "50%" in caplog.messages[1]


def test_extended_run_interrupted_while_saving_saves_on_retry(tmp_path):
    def raise_interrupt(output):
        raise KeyboardInterrupt

    run_training(tmp_path, 2, save=lambda output: output.write("model.safetensors", "first"))
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path, 4, save=raise_interrupt)
    run_training(tmp_path, 4, save=lambda output: output.write("model.safetensors", "second"))
    assert (tmp_path / "model.safetensors").read_text() == "second"


def test_finished_run_is_not_saved_again(tmp_path):
    run_training(tmp_path, 2, save=lambda output: output.write("model.safetensors", "first"))
    run_training(tmp_path, 2, save=lambda output: output.write("model.safetensors", "second"))
    assert (tmp_path / "model.safetensors").read_text() == "first"


def test_changed_setting_error_names_setting_and_both_values(tmp_path):
    run_training(tmp_path, 2, settings={"warm_steps": 7001})
    with pytest.raises(InkmillError, match=r"warm_steps.*7002.*7001"):
        run_training(tmp_path, 2, settings={"warm_steps": 7002})


def test_step_count_below_checkpoint_is_rejected(tmp_path):
    run_training(tmp_path, 4)
    with pytest.raises(InkmillError, match="--restart"):
        run_training(tmp_path, 2)


def test_version_3_run_resumes_without_newer_setting(tmp_path):
    run_training(tmp_path, 2)
    set_format_version(tmp_path, 3)
    run_training(tmp_path, 4, settings={"swap": 0.1})
    assert read_checkpoint(tmp_path)["step"] == 4


def test_version_4_run_with_missing_setting_is_rejected(tmp_path):
    run_training(tmp_path, 2)
    set_format_version(tmp_path, 4)
    with pytest.raises(InkmillError, match="swap"):
        run_training(tmp_path, 4, settings={"swap": 0.1})
