"""Distances from a set of samples to a reference set.

Each is made in two stages, so that a bootstrap repeats only the last: `distance(reference)(samples)` gives a
function of the indices of the samples to use.
"""

from collections.abc import Callable

import numpy as np

from fewstep_models.quality.bootstrap import Indices, Statistic
from fewstep_models.quality.paths import Floats

DIRECTIONS = 64

Distance = Callable[[Floats], Statistic]


def sliced_w2_to(reference: Floats) -> Distance:
    """The root mean square, over fixed random directions, of the Wasserstein-2 distance along each."""
    directions = np.random.default_rng(0).normal(size=(DIRECTIONS, reference[0].size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    centre = reference.mean(axis=0, dtype=np.float64)

    def project(points: Floats) -> Floats:
        return (directions @ (points - centre).reshape(len(points), -1).T).astype(np.float32)  # (64, n)

    ranked = np.sort(project(reference))

    def distance(samples: Floats) -> Statistic:
        projected, count = project(samples), min(len(samples), len(reference))
        levels = (np.arange(count) + 0.5) / count
        target, ranks = ranked[:, (levels * len(reference)).astype(int)], (levels * len(samples)).astype(int)

        def of(chosen: Indices) -> float:
            quantiles = np.sort(projected.take(chosen, axis=1)).take(ranks, axis=1)
            return float(np.sqrt(np.square(quantiles - target, dtype=np.float64).mean()))

        return of

    return distance


def frechet_to(reference: Floats) -> Distance:
    """The squared Fréchet distance between Gaussians fitted to two sets of features (n, features)."""
    mean = reference.mean(axis=0, dtype=np.float64)
    _, singular, axes = np.linalg.svd(reference - mean, full_matrices=False)
    root = axes.T * singular / np.sqrt(len(reference) - 1)  # root @ root.T is the covariance

    def distance(samples: Floats) -> Statistic:
        offsets = samples - mean
        scaled = offsets @ root

        def of(chosen: Indices) -> float:
            part = scaled[chosen] - scaled[chosen].mean(axis=0)
            gram = part.T @ part if len(part) > part.shape[1] else part @ part.T
            shared = np.sqrt(np.linalg.eigvalsh(gram).clip(min=0) / (len(part) - 1)).sum()
            spread = offsets[chosen].var(axis=0, ddof=1).sum() + np.square(root).sum() - 2 * shared
            return float(np.square(offsets[chosen].mean(axis=0)).sum() + spread)

        return of

    return distance


def sliced_w2(samples: Floats, reference: Floats) -> float:
    return sliced_w2_to(reference)(samples)(np.arange(len(samples)))


def frechet(samples: Floats, reference: Floats) -> float:
    return frechet_to(reference)(samples)(np.arange(len(samples)))
