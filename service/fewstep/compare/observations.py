"""What was measured, before any statistics. The front gathers it, and the worker reads it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewstep_models.quality.paths import Floats


@dataclass
class ArmRecord:
    facts: dict[str, Any]  # the fields of its result that are not figures
    latencies: list[list[float]] = field(default_factory=list)  # seconds, round by round
    chunks: list[tuple[int, float]] = field(default_factory=list)  # each round's samples and seconds
    compared: list[Floats] = field(default_factory=list)  # the samples or their features, round by round
    shown: list[Floats] = field(default_factory=list)  # the first samples
    states: list[Floats] = field(default_factory=list)  # the final states of the subset
    few_step_error: Floats | None = None  # (subset,)


@dataclass
class ModelRecord:
    """Each array has one figure for each sample of the subset."""

    facts: dict[str, Any]
    transport_cost: Floats
    straightness: Floats | None = None
    ladder_error: dict[str, Floats] = field(default_factory=dict)  # by d
    jump_error: dict[str, Floats] = field(default_factory=dict)


@dataclass
class DataRecord:
    facts: dict[str, Any]
    reference: Floats  # from one half of the data, in the form of `ArmRecord.compared`
    held_out: Floats  # from the other half
    shown: Floats


@dataclass
class Observations:
    facts: dict[str, Any]
    arms: list[ArmRecord]
    models: list[ModelRecord] = field(default_factory=list)
    data: DataRecord | None = None
    notes: list[str] = field(default_factory=list)


def top_up(parts: list[Floats], more: Floats, limit: int) -> None:
    """Adds as much of `more` as keeps `parts` within `limit` rows."""
    if (room := limit - sum(map(len, parts))) > 0:
        parts.append(np.array(more[:room]))
