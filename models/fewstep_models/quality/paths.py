"""Measures of a model's own trajectories, which need no data. Each gives one figure for each sample.

A trajectory is (len(times), n, *shape), from Euler steps of equal length between 0 and 1.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def squared_length(vectors: Floats) -> Floats:
    return np.square(vectors, dtype=np.float64).reshape(len(vectors), -1).sum(axis=1)


def length(vectors: Floats) -> Floats:
    return np.sqrt(squared_length(vectors))


def straightness(trajectory: Floats) -> Floats:
    """∫‖(z₁ − z₀) − v(z_t, t)‖² dt. At 0, one Euler step is exact."""
    steps, chord = len(trajectory) - 1, trajectory[-1] - trajectory[0]
    return np.mean([squared_length(chord - steps * move) for move in np.diff(trajectory, axis=0)], axis=0)


def one_step_error(trajectory: Floats) -> Floats:
    """The distance from one Euler step's result to the trajectory's end."""
    one_step = trajectory[0] + (len(trajectory) - 1) * (trajectory[1] - trajectory[0])
    return length(one_step - trajectory[-1])
