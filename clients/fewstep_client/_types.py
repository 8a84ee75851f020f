"""What calls take and return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewstep_client._viewing import Viewable


class SampleOptions(TypedDict, total=False):
    """The fields of `POST /v1/sample`. None is the same as leaving one out."""

    steps: int | None
    d: float | str | Fraction | None
    t: float | None
    r: float | None
    times: ArrayLike | None
    n: int | None
    seed: int | None
    offset: int | None
    x: ArrayLike | None
    label: int | str | Sequence[int | str] | NDArray[np.integer] | None
    condition: Mapping[str, ArrayLike] | None
    guidance: float | None
    solver: Literal["euler", "midpoint", "heun"] | None
    gamma: float | None
    trajectory: bool | None
    decode: bool | None
    timeout: float | None
    user: str | None


@dataclass(frozen=True, eq=False)
class Samples(Viewable):
    samples: NDArray[np.float32] = field(repr=False)  # (n, *shape)
    trajectory: NDArray[np.float32] | None = field(repr=False)  # (len(times), n, *shape)
    labels: NDArray[np.int64] | None = field(repr=False)  # (n,)
    times: list[float] = field(repr=False)
    model: str  # that made them, also when a split was asked for
    arm: str | None  # of that split
    method: str
    revision: str
    precision: str
    seed: int
    offset: int
    nfe: int  # network evaluations per sample
    solver: str
    gamma: float
    guidance: float
    timing: dict[str, float]  # the server's seconds, by stage

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("samples", "times", "labels", "trajectory")}


@dataclass(frozen=True, eq=False)
class Step(Viewable):
    """A point of a stream's time grid."""

    step: int  # from 0, the noise, to `steps`
    steps: int
    t: float
    state: NDArray[np.float32] = field(repr=False)  # (n, *shape), not decoded
    result: Samples | None = field(default=None, repr=False)  # the last step has it

    def _arrays(self) -> dict[str, Any]:
        return {"state": self.state, "t": self.t}


@dataclass(frozen=True)
class Model:
    """An entry of `GET /v1/models`."""

    id: str
    method: str
    revision: str
    shape: list[int]
    labels: list[str]
    guidance: bool
    conditions: dict[str, list[int]]
    decoder: dict[str, Any] | None
    steps: dict[str, Any]
    max_n: int
    arms: list[dict[str, Any]] | None
    device: str | None
    precision: str | None
    max_batch: int | None
    runner: str | None
    tuning: bool | None
    fallback: str | None
    error: str | None = None
    precision_reason: str | None = None


class CompareOptions(TypedDict, total=False):
    """The fields of `POST /v1/compare`."""

    steps: Sequence[int] | None
    n: int | None
    subset: int | None
    seed: int | None
    label: int | str | Sequence[int | str] | NDArray[np.integer] | None
    condition: Mapping[str, ArrayLike] | None
    guidance: float | None
    solver: Literal["euler", "midpoint", "heun"] | None
    data: ArrayLike | None
    budget: float | None  # seconds
    report: bool | None
    timeout: float | None


@dataclass(frozen=True)
class Comparison:
    """The reply of `POST /v1/compare`. Each figure is a dict of `value`, `low` and `high`."""

    verdict: dict[str, Any]
    n: int
    subset: int
    seed: int
    device: str
    data: dict[str, Any] | None = field(repr=False)
    arms: list[dict[str, Any]] = field(repr=False)
    models: list[dict[str, Any]] = field(repr=False)
    differences: list[dict[str, Any]] = field(repr=False)
    notes: list[str]
    report: str | None = field(repr=False)  # an HTML page
