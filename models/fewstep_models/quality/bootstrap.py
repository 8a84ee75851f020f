"""Error bars, by resampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

RESAMPLES = 100
CONFIDENCE = 0.95

Indices = NDArray[np.intp]
Statistic = Callable[[Indices], float]  # of the chosen units: samples, or rounds of timing


@dataclass(frozen=True)
class Estimate:
    """All estimates over one number of units resample the same ones, so their differences are paired."""

    value: float
    replicates: NDArray[np.float64]
    units: int

    @classmethod
    def of(cls, statistic: Statistic, units: int) -> Self:
        resamples = np.random.default_rng(0).integers(units, size=(RESAMPLES, units))
        return cls(statistic(np.arange(units)), np.array([statistic(one) for one in resamples]), units)

    @classmethod
    def mean(cls, values: NDArray[np.floating]) -> Self:
        return cls.of(lambda chosen: float(values[chosen].mean()), len(values))

    @property
    def margin(self) -> float:
        """Student's interval, on the bootstrap's standard error.

        Percentiles would not do: repeated samples raise a distance, often past the estimate itself.
        """
        error = self.replicates.std(ddof=1) * math.sqrt(self.units / (self.units - 1))
        return float(stdtrit(min(self.units, RESAMPLES) - 1, (1 + CONFIDENCE) / 2) * error)

    @property
    def is_clear(self) -> bool:
        """Whether its interval leaves zero out."""
        return abs(self.value) > self.margin

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.replicates - other.replicates, self.units)
