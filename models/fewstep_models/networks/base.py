"""The interface that every network has."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from fewstep_models.spec import Spec


class Network(nn.Module):
    """Gives u, the average velocity from time t to time r, so that x + (r − t)·u is the state at r.

    Rows must not affect each other, since they belong to different callers.
    """

    Settings: ClassVar[Any]  # a dataclass, which a checkpoint's `settings` fill
    reads_r: bool  # False for a plain velocity field

    def __init__(self, spec: Spec, settings: Any) -> None:
        super().__init__()

    def silent_layers(self) -> list[nn.Module]:
        """The layers that start at zero when `fewstep train` begins from scratch."""
        return []

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        """x (B, *shape); t, r (B,); label (B,) int64; each condition (B, *its shape). Returns (B, *shape)."""
        raise NotImplementedError
