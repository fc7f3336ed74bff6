"""Counting the available GPUs. On a machine without one, torch is not imported."""

import shutil

from inkmill.generators.options import Device


def count_gpus(device: Device | None) -> int:
    """Return the number of usable GPUs of the type `device`. None detects CUDA devices, and "cpu" gives 0."""
    if device == "mps":
        return 1
    if device == "cpu" or not (device or shutil.which("nvidia-smi")):
        return 0
    import torch

    from inkmill.generators.training.devices import is_cuda_usable

    return torch.cuda.device_count() if is_cuda_usable() else 0
