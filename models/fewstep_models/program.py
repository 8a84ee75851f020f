"""What the engine runs on a device."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from fewstep_models.spec import Precision, Shape


class Float32(nn.Module):
    """Marks a module whose weights stay float32 at every precision."""


class Float32Linear(nn.Linear, Float32):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


class Program(nn.Module):
    """A function from tensors of B independent rows to one float32 tensor of B rows.

    All that varies between calls is in those tensors, so it can be compiled, and replayed as a graph.
    Rows of zeros must be valid, as they pad batches. It takes `network` over, and converts its weights.
    """

    output_shape: Shape  # of the sample that a row gives
    precision: Precision = "float32"
    max_probe_error: float  # the RMS error of `run_probe` above which a reduced precision is rejected

    def __init__(self, network: nn.Module, revision: str, precision: Precision) -> None:
        super().__init__()
        self.network = network
        self.revision = revision  # names the weights
        if precision != "float32":
            self.set_precision(precision)

    def set_precision(self, precision: Precision) -> None:
        """Converts once the weights that autocast would convert on every call."""
        self.precision = precision
        for layer in _find_autocast_layers(self.network):
            layer.to(getattr(torch, precision))

    def autocast(self, device: torch.device) -> torch.autocast:
        if self.precision == "float32":
            return torch.autocast(device.type, enabled=False)
        return torch.autocast(device.type, getattr(torch, self.precision), cache_enabled=False)

    def example(self, rows: int) -> list[Tensor]:
        """Inputs on the CPU, the same on each call, that exercise all of the function."""
        raise NotImplementedError

    def run_probe(self, device: torch.device) -> Tensor:
        """The samples (B, *output_shape) of a small, fixed workload that resembles real requests."""
        raise NotImplementedError


def _find_autocast_layers(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, Float32):
        return
    if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
        yield module
    else:
        for child in module.children():
            yield from _find_autocast_layers(child)
