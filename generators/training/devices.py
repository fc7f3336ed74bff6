"""Device selection, mixed precision, and data-parallel training under torchrun."""

import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed, nn

from inkmill.generators.options import Device
from inkmill.shards import Array, InkmillError
from inkmill.shards.execution.pool import get_worker_index

logger = logging.getLogger(__name__)


@cache
def is_cuda_usable() -> bool:
    """Return whether there is a CUDA device on which this build of torch can run a kernel."""
    if not torch.cuda.is_available():
        if not torch.version.cuda and shutil.which("nvidia-smi"):
            logger.warning("Using the CPU: this machine has a GPU, but torch is a CPU-only build")
        return False
    major, minor = torch.cuda.get_device_capability()
    # Architecture names such as "sm_86" and "compute_120" contain the major and the minor version as one number.
    compiled_capabilities = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
    min_capability = min(compiled_capabilities, default=0)
    if torch.version.hip or 10 * major + minor >= min_capability:
        return True
    logger.warning(
        f"Using the CPU: the GPU has compute capability {major}.{minor},"
        f" but this build of torch needs {min_capability / 10} or more"
    )
    return False


def describe_device(device: torch.device) -> str:
    """Return the name of `device` for a log line."""
    if device.type == "cuda":
        return f"CUDA ({torch.cuda.get_device_name(device)})"
    if device.type == "cpu":
        return f"the CPU ({torch.get_num_threads()} threads)"
    return device.type


def select_device(name: Device | None) -> torch.device:
    """Return the device called `name`. None selects CUDA if it is usable, and otherwise the CPU.

    The workers of a process pool are assigned to the CUDA devices round-robin.
    """
    device = torch.device(name or ("cuda" if is_cuda_usable() else "cpu"))
    is_available = is_cuda_usable() if device.type == "cuda" else torch.get_device_module(device).is_available()
    if not is_available:
        raise InkmillError(
            f"device is {device.type}, but no {device.type.upper()} device is available. Use --device cpu."
        )
    if device.type == "cuda" and (worker_index := get_worker_index()):
        torch.cuda.set_device(worker_index % torch.cuda.device_count())
    return device


def to_device(values: Array | Sequence[Any], device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. A copy to CUDA is asynchronous, so it does not wait for queued work."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulated bfloat16 is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast_bfloat16(device: torch.device) -> torch.autocast:
    """Return a context that enables mixed precision if `device` supports bfloat16 in hardware.

    The cache of cast weights is disabled, since a training step may update a weight twice.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread. Sums round differently on more, so this gives the same result in every process."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def join_process_group(device: str | None) -> Iterator[None]:
    """Join the process group of torchrun, if there is one, with the backend that suits the device name `device`."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    uses_cuda = device != "cpu" and is_cuda_usable()
    if uses_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if uses_cuda else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    """Return the rank of this process, which is 0 without a process group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of ranks, which is 1 without a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def wait_for_ranks() -> None:
    """Block until every rank has called this function."""
    if get_world_size() > 1:
        distributed.barrier()


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Replace the gradient of each of `parameters` by its mean across ranks.

    A parameter that any rank used gets a gradient on every rank. One that no rank used keeps None.
    """
    if get_world_size() == 1:
        return
    usage = parameters[0].new_tensor([parameter.grad is not None for parameter in parameters])
    local_gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)
    buffer = torch.cat([usage, *(gradient.flatten() for gradient in local_gradients)])
    distributed.all_reduce(buffer)
    buffer.div_(get_world_size())
    usage, *gradients = buffer.split([len(parameters), *(parameter.numel() for parameter in parameters)])
    for parameter, gradient, is_used in zip(parameters, gradients, usage.tolist(), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape)) if is_used else None


def broadcast_buffers(modules: Iterable[nn.Module]) -> None:
    """Copy the running statistics of `modules` from rank 0, which writes the checkpoints, to every rank."""
    if get_world_size() == 1:
        return
    for module in modules:
        for buffer in module.buffers():
            distributed.broadcast(buffer, 0)
