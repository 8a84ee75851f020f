"""The true flow of the ring. It judges models, and never teaches them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_models.data.builtin import CENTRES, DEVIATION

Points = NDArray[np.floating]  # (n, 2)


class Score(NamedTuple):
    hits: float  # the share of samples within three deviations of a centre
    distance: float  # mean, to where the true flow takes the same noise


def velocity(x: Points, t: float | NDArray[np.floating]) -> Points:
    """The true v(x, t). `t` is one time, or a column (n, 1)."""
    variance = (1 - t) ** 2 + (DEVIATION * t) ** 2
    logits = t * (x @ CENTRES.T) / variance  # (n, 8); the centres are equally far from 0
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    centre = weights @ CENTRES / weights.sum(axis=1, keepdims=True)
    return centre + (DEVIATION**2 * t - (1 - t)) / variance * (x - t * centre)


def flow(x: Points, t: float = 0.0, r: float = 1.0, steps: int = 100) -> Points:
    """The true ψ(x, t→r), by the classical Runge–Kutta rule."""
    x, h = x.astype(np.float64), (r - t) / steps
    for now in t + h * np.arange(steps):
        k1 = velocity(x, now)
        k2 = velocity(x + h / 2 * k1, now + h / 2)
        k3 = velocity(x + h / 2 * k2, now + h / 2)
        k4 = velocity(x + h * k3, now + h)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


def score(noise: Points, samples: Points) -> Score:
    nearest = np.linalg.norm(samples[:, None] - CENTRES, axis=2).min(axis=1)
    distance = np.linalg.norm(samples - flow(noise), axis=1)
    return Score(float(np.mean(nearest <= 3 * DEVIATION)), float(distance.mean()))
