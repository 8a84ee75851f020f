"""A policy that plans a few moves of a point in the plane. It is plain PyTorch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Policy(nn.Module):
    def __init__(self, horizon: int, width: int = 128) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * horizon + 1 + 2, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 2 * horizon),
        )

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        """The velocity of the moves x (B, horizon, 2) at time t (B,), given the goal that it sees (B, 2)."""
        inputs = torch.cat([x.flatten(1), t[:, None], condition["observation"]], dim=1)
        return self.layers(inputs).view_as(x)
