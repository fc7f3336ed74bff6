"""Checkpoints: the step count, the loss history, and the state of each network and optimiser of a training run."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from inkmill.generators.training.curves import LossRecord
from inkmill.generators.training.run_file import CHECKPOINT_FILE
from inkmill.generators.training.weights import migrate_key
from inkmill.shards import InkmillError

type Components = Mapping[str, nn.Module | Optimizer]  # Each name is a key in the checkpoint.


def serialize_checkpoint(components: Components, completed_steps: int, history: list[LossRecord]) -> bytes:
    """Return a checkpoint file with the state of `components` and the loss `history` after `completed_steps`."""
    states = {name: component.state_dict() for name, component in components.items()}
    buffer = io.BytesIO()
    torch.save({"step": completed_steps, "history": history, "parts": states}, buffer)
    return buffer.getvalue()


def read_checkpoint(directory: Path) -> dict[str, Any]:
    """Return the "step", "history" and "parts" of the checkpoint in `directory`, without running pickled code."""
    path = directory / CHECKPOINT_FILE
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        return {key: checkpoint[key] for key in ("step", "history", "parts")}
    except ValueError, RuntimeError, EOFError, OSError, KeyError, TypeError, pickle.UnpicklingError:
        raise InkmillError(f"{path} is damaged. Move it out of {directory} to train from step 0.") from None


def restore_checkpoint(directory: Path, components: Components) -> tuple[int, list[LossRecord]]:
    """Load the checkpoint in `directory` into `components`, which may be a subset of the stored ones.

    Returns:
        The number of completed steps and the loss history. Without a checkpoint, they are 0 and empty.
    """
    if not (directory / CHECKPOINT_FILE).exists():
        return 0, []
    checkpoint = read_checkpoint(directory)
    try:
        stored_names = {migrate_key(name): name for name in checkpoint["parts"]}
        for name, component in components.items():
            # In a checkpoint without a moving average, the average starts from the network itself.
            stored_name = stored_names.get(name) or stored_names[name.removeprefix("averaged ")]
            component.load_state_dict(_migrate_state(stored_name, checkpoint["parts"][stored_name]))
    except RuntimeError, KeyError, ValueError:
        raise InkmillError(
            f"Cannot resume {directory / CHECKPOINT_FILE}: it belongs to another network. Use another output directory."
        ) from None
    return checkpoint["step"], checkpoint["history"]


def _migrate_state(component_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with current keys. Some renames apply to a key only together with its `component_name`."""
    return {migrate_key(f"{component_name}.{key}").partition(".")[2]: value for key, value in state.items()}
