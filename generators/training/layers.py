"""Layers that several networks use, and functions that copy weights between networks and arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from inkmill.generators.training.weights import Arrays


class Residual(nn.Module):
    """A skip connection around the sequence `layers`."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)  # type: ignore[no-any-return]


class BasicBlock(nn.Module):
    """ResNet's basic block from `in_channels` to `out_channels`, with torchvision's attribute names.

    The first convolution and the shortcut apply `stride`, which is (vertical, horizontal).
    """

    def __init__(self, in_channels: int, out_channels: int, stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if in_channels != out_channels or stride != (1, 1):
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())))


def scatter_add_rows(rows: Tensor, indices: Tensor, row_count: int) -> Tensor:
    """Return a (`row_count`, features) tensor in which each of `rows` is added at its index in `indices`.

    CUDA and the CPU each use the operation that is deterministic on that device.
    """
    zeros = rows.new_zeros(row_count, rows.shape[1])
    return zeros.index_put((indices,), rows, accumulate=True) if rows.is_cuda else zeros.index_add(0, indices, rows)


def update_ema(average: nn.Module, network: nn.Module, update_rate: float) -> None:
    """Interpolate the parameters and running statistics of `average` towards those of `network` by `update_rate`."""
    torch._foreach_lerp_(_get_float_tensors(average), _get_float_tensors(network), update_rate)


def _get_float_tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


def export_arrays(module: nn.Module) -> Arrays:
    """Return the state dict of `module` as NumPy arrays."""
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    """Load `arrays`, a state dict of NumPy arrays, into `module`."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})


def load_resized_weights(
    network: nn.Module,
    weights: Mapping[str, Tensor],
    *,
    classes: Sequence[str] = (),
    source_classes: Sequence[str] = (),
) -> None:
    """Load the weights of a network that has the same architecture but other classes, resizing the classifier head.

    A class that the source lacks keeps its initial weights.

    Args:
        network: The network to load into.
        weights: State dict of the source network.
        classes: Class of each row of `network.head`. If omitted, the source's classes must be a prefix of the
            network's, and each source tensor fills the leading slice of its target.
        source_classes: Class of each row of the source's head. Required with `classes`.
    """
    _, target_rows, source_rows = np.intersect1d(classes, source_classes, return_indices=True)
    for name, target in network.state_dict().items():
        source = weights[name]
        if classes and name.startswith("head."):
            target[target_rows.tolist()] = source[source_rows.tolist()].to(target.device)
        else:
            target[tuple(map(slice, source.shape))] = source
