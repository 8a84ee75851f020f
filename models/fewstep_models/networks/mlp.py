"""A residual MLP, for points and vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import silu

from fewstep_models.networks.base import Network
from fewstep_models.networks.context import Context, ContextSettings
from fewstep_models.spec import Spec, require


@dataclass(frozen=True, kw_only=True)
class MLPSettings(ContextSettings):
    width: int
    depth: int


class MLP(Network):
    Settings = MLPSettings

    def __init__(self, spec: Spec, settings: MLPSettings) -> None:
        super().__init__(spec, settings)
        width, depth = settings.width, settings.depth
        require(width > 0 and 0 < depth <= 1000, f"an MLP cannot have width {width} and depth {depth}")
        self.reads_r = settings.jump != "none"
        self.context = Context(spec, settings, width)
        self.input = nn.Linear(spec.size, width)
        bound = 6 / math.sqrt(spec.size)  # wider than usual, so that sharp edges are quick to learn
        nn.init.uniform_(self.input.weight, -bound, bound)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.output = nn.Linear(width, spec.size)

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        hidden = self.input(x.flatten(1)) + self.context(t, r, label, condition)  # (B, width)
        for layer in self.layers:
            hidden = hidden + layer(silu(hidden))
        return self.output(silu(hidden)).reshape(x.shape)
