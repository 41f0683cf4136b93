"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances.

Neighbouring pixels are so alike that plain Adam crawls. On layers this small the bases are free.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.99
_REFRESH_EVERY = 10


class Soap(torch.optim.Optimizer):
    """Treats each parameter as a matrix of outputs by inputs."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad.reshape(len(parameter), -1)
                direction = _direction(self.state[parameter], gradient)
                parameter -= group["lr"] * direction.reshape(parameter.shape)


def _direction(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    covariances = {"left": gradient @ gradient.T, "right": gradient.T @ gradient}
    if not state:
        state.update(covariances, step=torch.zeros(()))
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    count = int(state["step"].add_(1))
    for side, covariance in covariances.items():
        state[side].lerp_(covariance, 1 - _MEMORY)
        if count < _REFRESH_EVERY or count % _REFRESH_EVERY == 0:
            state[f"{side}_basis"] = torch.linalg.eigh(state[side].double()).eigenvectors.float()
    left, right = state["left_basis"], state["right_basis"]
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**count)
    square = state["square"].lerp_((left.T @ gradient @ right).square(), 1 - _MEMORY)
    spread = (square / (1 - _MEMORY**count)).sqrt() + 1e-8
    direction: Tensor = left @ ((left.T @ mean @ right) / spread).clamp(-3, 3) @ right.T
    return direction
