"""The optimiser step and the learning-rate schedule that every trainer uses."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from inkmill.generators.training.devices import average_gradients


def get_learning_rate_factor(
    step: int, budget: float, *, spent: float | None = None, warmup_steps: int = 100, decay_fraction: float = 0.6
) -> float:
    """Return the learning-rate multiplier of a trapezoidal schedule: linear warm-up, plateau and linear decay to 0.

    Args:
        step: Zero-based index of the current step.
        budget: Length of the run, in steps or in the unit of `spent`.
        spent: Amount of `budget` consumed before `step`, for a run that is not measured in steps.
        warmup_steps: Length of the warm-up. It ends earlier if a tenth of `budget` is consumed first.
        decay_fraction: Final fraction of `budget` over which the multiplier decays.
    """
    if spent is None:
        spent = step
        warmup_by_budget = (step + 1) / (0.1 * budget)
    else:
        warmup_by_budget = 10 * spent / budget
    warmup = max((step + 1) / warmup_steps, warmup_by_budget)
    decay = (budget - spent) / (decay_fraction * budget)
    return min(1, warmup, decay)


def set_learning_rate(optimiser: Optimizer, learning_rate: float) -> None:
    """Set `learning_rate` on every parameter group of `optimiser`."""
    for group in optimiser.param_groups:
        group["lr"] = learning_rate


def step_optimiser(
    optimiser: Optimizer, loss: Tensor, learning_rate: float | None = None, max_grad_norm: float | None = None
) -> None:
    """Backpropagate `loss`, average the gradients across ranks, and update the parameters of `optimiser`.

    Args:
        optimiser: The optimiser to step. Its previous gradients are cleared.
        loss: The scalar to minimise.
        learning_rate: Learning rate from this step on. None keeps the current one.
        max_grad_norm: Total norm to which the gradients are clipped. None disables clipping.
    """
    if learning_rate is not None:
        set_learning_rate(optimiser, learning_rate)
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    with torch.autocast(loss.device.type, enabled=False):
        optimiser.zero_grad()
        loss.backward()
        average_gradients(parameters)
        if max_grad_norm:
            nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
        optimiser.step()
