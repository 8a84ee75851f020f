"""Networks of users' own, which installed packages register under the entry point `fewstep.networks`."""

from collections.abc import Mapping
from importlib.metadata import entry_points

from torch import Tensor, nn

from fewstep_models.errors import CheckpointError
from fewstep_models.networks.base import Network
from fewstep_models.spec import Spec

GROUP = "fewstep.networks"


class Own(Network):
    """Any module with the `forward` of a `Network`. The checkpoint's settings are its keyword arguments."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, None)
        try:
            self.module = entry_points(group=GROUP)[spec.network].load()(**spec.settings)
        except Exception as error:
            raise CheckpointError(f"the network {spec.network!r} cannot be built: {error!r}") from error

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        # They come as slices of larger buffers, which `view` would refuse.
        return self.module(x.contiguous(), t.contiguous(), r.contiguous(), label.contiguous(), condition)


def registered() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def name_of(module: nn.Module) -> str:
    kind = type(module)
    for entry in entry_points(group=GROUP):
        if (entry.attr or "").rpartition(".")[2] == kind.__name__ and entry.load() is kind:
            return entry.name
    raise CheckpointError(
        f"no installed package registers {kind.__name__}; in its pyproject.toml, under "
        f'[project.entry-points."{GROUP}"], add my-network = "{kind.__module__}:{kind.__qualname__}", '
        "and install it again"
    )
