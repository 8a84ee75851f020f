"""The real data that comes with the bundled models, so that they compare without any from the user."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_models.checkpoint import BUNDLED
from fewstep_models.data.base import Data
from fewstep_models.data.builtin import FASHION_CLASSES, ring
from fewstep_models.quality.paths import Floats
from fewstep_models.spec import Spec

RING_POINTS = 40_000
FASHION_TEST = BUNDLED / "fashion-test.npz"  # the first 4,000 of the test set, which no model was trained on


class Real(NamedTuple):
    name: str
    samples: Floats  # (m, *shape), as a model's decoded samples are


def is_ring(spec: Spec) -> bool:
    """A user's file may have the same name, but its model has units."""
    training = spec.source.get("training")
    return isinstance(training, dict) and training.get("data") == "ring" and spec.decoder is None


def known_data(specs: Sequence[Spec], labels: NDArray[np.int64] | None) -> Real | None:
    """The data of these models, if it is known; with `labels`, only those classes of it."""
    if all(map(is_ring, specs)):
        return Real("the ring", ring(RING_POINTS, seed=1).samples)
    if all((spec.shape, spec.labels) == ((1, 28, 28), FASHION_CLASSES) for spec in specs):
        with np.load(FASHION_TEST) as file:
            pixels = file["images"] if labels is None else file["images"][np.isin(file["labels"], labels)]
        return Real("Fashion-MNIST's test set", Data.of_pixels(pixels).samples)
    return None
