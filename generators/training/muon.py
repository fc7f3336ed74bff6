"""The Muon optimiser (Jordan et al., 2024): momentum whose update to each weight matrix is orthogonalised.

With it, inkmill's small networks reach a given loss in a fraction of the steps that AdamW needs. `torch.optim.Muon`
accepts no convolution kernels, and computes in bfloat16 even on CPUs that only emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from inkmill.generators.training.devices import has_bfloat16

_MIN_MATRIX_SIDE = 24  # Thinner matrices, biases and normalisation parameters get AdamW's update.
_NEWTON_SCHULZ_STEPS = 4
# One step maps X to (a I + b G + c G^2) X, where G is the Gram matrix of X.
_COEFFICIENT_A = 3.4445
_COEFFICIENT_B = -4.775
_COEFFICIENT_C = 2.0315


class Muon(torch.optim.AdamW):
    """Muon for the matrices among `parameters` and AdamW for the rest, both with decoupled `weight_decay`.

    One learning rate serves both groups, since Muon's update is scaled to the magnitude of AdamW's.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.02) -> None:
        weights = list(parameters)
        groups = [
            {"params": [weight for weight in weights if _is_matrix(weight)]},
            {"params": [weight for weight in weights if not _is_matrix(weight)]},
        ]
        super().__init__(groups, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter that has a gradient. `closure` is ignored."""
        group = self.param_groups[0]
        weights_by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                self.state[weight] = self.state[weight] or {"momentum": torch.zeros_like(weight)}
                weights_by_shape[len(weight), weight.numel() // len(weight)].append(weight)
        # Matrices of one shape are updated as a batch, since kernel launches dominate on a GPU.
        for shape, weights in weights_by_shape.items():
            gradients = [cast(Tensor, weight.grad) for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 0.1)
            torch._foreach_lerp_(gradients, momenta, 0.9)
            flat_updates = _orthogonalise(torch.stack([gradient.flatten(1) for gradient in gradients])).float()
            updates = [update.reshape(weight.shape) for weight, update in zip(weights, flat_updates, strict=True)]
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates, alpha=0.2 * group["lr"] * max(shape) ** 0.5)
            for weight in weights:
                weight.grad = None  # This excludes the weight from AdamW's step.
        super().step()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # AdamW's implementation expects a step count in the state of every parameter.
        torch.optim.Optimizer.__setstate__(self, state)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_MATRIX_SIDE


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Return `matrices`, of shape (batch, rows, columns), with singular values near 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    x = x.hardshrink(1e-9)  # The momentum of a dead unit decays to subnormal numbers, which are very slow on a CPU.
    if has_bfloat16(x.device):
        x = x.bfloat16()
    if x.dtype == torch.float32 and x.shape[2] > 2 * x.shape[1]:
        # Each step multiplies x by a polynomial of its small Gram matrix, so x is needed only before and after.
        gram = x @ x.mT
        factor = _evaluate_polynomial(gram)
        product = factor
        for _ in range(_NEWTON_SCHULZ_STEPS - 1):
            gram = factor @ gram @ factor
            factor = _evaluate_polynomial(gram)
            product = factor @ product
        return product @ x
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        higher_terms = torch.baddbmm(gram, gram, gram, beta=_COEFFICIENT_B, alpha=_COEFFICIENT_C)
        x = torch.baddbmm(x, higher_terms, x, beta=_COEFFICIENT_A)
    return x


def _evaluate_polynomial(gram: Tensor) -> Tensor:
    """Return a I + b G + c G^2 for each matrix G of the batch `gram`."""
    polynomial = torch.baddbmm(gram, gram, gram, beta=_COEFFICIENT_B, alpha=_COEFFICIENT_C)
    polynomial.diagonal(0, 1, 2).add_(_COEFFICIENT_A)
    return polynomial
