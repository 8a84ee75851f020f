"""Embeds all that a network is told besides the state: times, label and conditions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from fewstep_models.program import Float32
from fewstep_models.spec import Spec, require


@dataclass(frozen=True, kw_only=True)
class ContextSettings:
    # How the network hears of a jump: not at all; as its length r − t; as the rung −log₂(r − t); or as its
    # length, in the same embedding as the time.
    jump: Literal["none", "length", "rung", "joint"] = "none"
    time_features: int = 256
    max_frequency: float = 1.0  # of the time features, in radians per unit of time
    min_frequency: float = 1e-4
    clock_start: float = 0.0  # the network's own time is clock_start + clock_rate·t
    clock_rate: float = 1.0
    log_time: bool = False  # features of that time's logarithm, at frequencies that are among the weights
    # If given, they standardise each number of the conditions, which are flattened in their names' order.
    condition_mean: tuple[float, ...] = ()
    condition_deviation: tuple[float, ...] = ()


class TimeEmbedding(Float32):
    """A small MLP on the cosines, then the sines, of each of its inputs."""

    def __init__(self, settings: ContextSettings, width: int, inputs: int = 1, stored: bool = False) -> None:
        super().__init__()
        count, high, low = settings.time_features // 2, settings.max_frequency, settings.min_frequency
        require(0 < count <= 2**16, f"there cannot be {settings.time_features} time features")
        require(0 < low <= high, f"time frequencies must be positive and in order, not {low} and {high}")
        ramp = torch.arange(count, device="cpu") / count  # real even when built on the meta device
        self.frequencies = nn.Buffer(high * torch.exp(math.log(low / high) * ramp), persistent=stored)
        self.first = nn.Linear(2 * count * inputs, width)
        self.second = nn.Linear(width, width)

    def forward(self, *times: Tensor) -> Tensor:
        with torch.autocast(times[0].device.type, enabled=False):
            angles = [time[:, None] * self.frequencies for time in times]  # each (B, features / 2)
            features = torch.cat([wave for angle in angles for wave in (angle.cos(), angle.sin())], dim=1)
            return self.second(nn.functional.silu(self.first(features)))  # (B, width)


class Context(nn.Module):
    """The sum of one embedding for each input that the model has."""

    def __init__(self, spec: Spec, settings: ContextSettings, width: int) -> None:
        super().__init__()
        require(settings.jump != "rung" or spec.rule == "grid", f"a {spec.method} model has no rungs")
        self.settings = settings
        self.finest_step = 1 / max(spec.step_counts) if settings.jump == "rung" else None
        self.time = TimeEmbedding(settings, width, 2 if settings.jump == "joint" else 1, settings.log_time)
        self.jump = TimeEmbedding(settings, width) if settings.jump in ("length", "rung") else None
        self.label = nn.Embedding(spec.label_rows, width) if spec.labels else None
        self.condition_names = sorted(spec.conditions)
        values = sum(math.prod(shape) for shape in spec.conditions.values())
        self.condition = (
            nn.Sequential(nn.Linear(values, width), nn.SiLU(), nn.Linear(width, width)) if values else None
        )
        mean, deviation = settings.condition_mean, settings.condition_deviation
        require(
            len(mean) == len(deviation) in (0, values) and all(one > 0 for one in deviation),
            f"each of the conditions' {values} numbers needs a mean and a positive deviation, or none does",
        )
        self.units = (
            nn.Buffer(torch.tensor([mean, deviation], device="cpu"), persistent=False) if mean else None
        )

    def clock(self, t: Tensor) -> Tensor:
        start, rate = self.settings.clock_start, self.settings.clock_rate
        return t if (start, rate) == (0, 1) else start + rate * t

    def denormalize_conditions(self, condition: Mapping[str, Tensor]) -> list[Tensor]:
        """The conditions, in the order given, that `forward` would standardise to `condition`."""
        if self.units is None:
            return list(condition.values())
        sizes = [condition[name][0].numel() for name in self.condition_names]
        units = dict(zip(self.condition_names, self.units.split(sizes, dim=1), strict=True))  # (2, size) each
        return [
            (units[name][0] + units[name][1] * values.reshape(len(values), -1)).view(values.shape)
            for name, values in condition.items()
        ]

    def forward(self, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]) -> Tensor:
        time = self.clock(t).log() if self.settings.log_time else self.clock(t)
        context = self.time(time, r - t) if self.settings.jump == "joint" else self.time(time)  # (B, width)
        if self.jump is not None:
            length = r - t
            if self.finest_step is not None:
                length = -length.clamp(min=self.finest_step).log2()
            context = context + self.jump(length)
        if self.label is not None:
            context = context + self.label(label)
        if self.condition is not None:
            flat = torch.cat(
                [condition[name].reshape(t.shape[0], -1) for name in self.condition_names], dim=1
            )
            if self.units is not None:
                flat = (flat - self.units[0]) / self.units[1]
            context = context + self.condition(flat)
        return context
