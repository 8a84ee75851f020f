"""The data sets of the bundled models."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewstep_models.data.base import Data, DataError

# The ring is eight Gaussians on a circle.
DEVIATION = 0.14
ANGLES = np.arange(8) * np.pi / 4
CENTRES = 1.4 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)  # (8, 2)
RING_POINTS = 1_000_000

FASHION_FOLDER = "/usr/share/datasets/fashion-mnist"
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def ring(count: int = RING_POINTS, seed: int = 0) -> Data:
    random = np.random.default_rng(seed)
    points = random.choice(CENTRES, count) + DEVIATION * random.normal(size=(count, 2))
    return Data(points.astype(np.float32))


def fashion(part: str = "train") -> Data:
    """Fashion-MNIST, by Zalando Research (MIT licence). `part` is "train", or "t10k" for the test set."""
    pixels = _read_idx(f"{part}-images-idx3-ubyte.gz", header=16).reshape(-1, 1, 28, 28)
    labels = _read_idx(f"{part}-labels-idx1-ubyte.gz", header=8).astype(np.int64)
    return Data.of_pixels(pixels, labels=labels, classes=FASHION_CLASSES)


def _read_idx(name: str, header: int) -> NDArray[np.uint8]:
    path = Path(os.environ.get("FEWSTEP_FASHION", FASHION_FOLDER), name)
    if not path.exists():
        raise DataError(
            f"there is no {path}; install Fashion-MNIST with `apt install dataset-fashion-mnist`, "
            "or name the folder of its .gz files in FEWSTEP_FASHION"
        )
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
