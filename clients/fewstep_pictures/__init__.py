"""One picture of a batch of samples: a grid of images, or a scatter of points.

It is a package of its own so that the server, the trainer and the lone client all draw alike.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SCATTER_SIDE = 512
INK = np.array([30, 64, 175])


def can_draw(shape: tuple[int, ...]) -> bool:
    return shape == (2,) or (len(shape) == 3 and shape[0] in (1, 3))


def draw(samples: NDArray[np.float32]) -> Image.Image:
    return scatter(samples) if samples.ndim == 2 else grid(samples)


def grid(images: NDArray[np.float32], columns: int | None = None) -> Image.Image:
    """Images (n, channels, height, width) in [-1, 1], side by side, row by row."""
    n, channels, height, width = images.shape
    columns = columns or math.isqrt(n - 1) + 1
    rows = -(-n // columns)
    pixels = np.zeros((rows * columns, channels, height, width), np.uint8)
    pixels[:n] = 127.5 * images.clip(-1, 1) + 128
    sheet = pixels.reshape(rows, columns, channels, height, width).transpose(0, 3, 1, 4, 2)
    sheet = sheet.reshape(rows * height, columns * width, channels)
    return Image.fromarray(sheet[..., 0] if channels == 1 else sheet)


def scatter(points: NDArray[np.float32]) -> Image.Image:
    """Points (n, 2), y upwards. The view is ±2.5, so that pictures compare, unless they need more."""
    xy = points.astype(np.float64)
    centre, reach = np.zeros(2), 2.5
    if np.abs(xy).max() > reach:
        low, high = xy.min(axis=0), xy.max(axis=0)
        centre, reach = (low + high) / 2, max(0.525 * float((high - low).max()), reach)
    column, row = (
        ((xy - centre) * [1, -1] / (2 * reach) * (SCATTER_SIDE - 3) + (SCATTER_SIDE - 2) / 2).astype(int).T
    )
    hits = np.bincount(row * SCATTER_SIDE + column, minlength=SCATTER_SIDE**2).reshape(SCATTER_SIDE, -1)
    hits = hits + np.roll(hits, 1, axis=0)
    hits = hits + np.roll(hits, 1, axis=1)  # each point is a dot of 2 × 2 pixels
    opacity = 1 - (0.2 if len(points) < 500 else 0.6) ** np.arange(16)  # by the number of dots on a pixel
    picture = Image.fromarray(hits.clip(max=15).astype(np.uint8))
    picture.putpalette((255 + opacity[:, None] * (INK - 255)).astype(np.uint8).tobytes())
    return picture
