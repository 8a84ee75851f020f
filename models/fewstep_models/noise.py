"""Seeded noise, as a pure function of (seed, sample index, stream, position).

Nothing is drawn in sequence, so a sample's noise cannot depend on what else was asked for.
docs/sampling.md defines the function, and the tests pin it.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

LABEL_STREAM = 2**64 - 1  # stream 0 is the starting noise, and stream k the noise added after step k
CHUNK = 2**16  # values that one thread draws at once. On one thread, a GPU's batch would outlast its pass.

Words = NDArray[np.integer] | int  # uint64; for one sample, plain integers are much quicker
_GOLDEN, _MIX_1, _MIX_2, _WORD = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 2**64 - 1
_threads = ThreadPoolExecutor(8)


def normal(seed: ArrayLike, index: ArrayLike, stream: int, size: int) -> NDArray[np.float32]:
    """Standard normal values (n, size) for the samples `index` (n,). `seed` is one seed, or (n,)."""
    keys, rows = _keys(seed, index, stream), max(1, CHUNK // size)
    if len(keys) <= rows:
        return _normal(size, keys)
    return np.concatenate(
        [*_threads.map(partial(_normal, size), np.split(keys, range(rows, len(keys), rows)))]
    )


def _normal(size: int, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
    words = np.asarray(_split_mix(keys[:, None], np.arange((size + 1) // 2, dtype=np.uint64)))
    # Box–Muller in float64, so that rounding to float32 hides how each platform computes log and cos.
    radius = np.sqrt(-2 * np.log(((words >> 32) + 0.5) / 2**32))
    angle = (words & 0xFFFFFFFF) * (2 * np.pi / 2**32)
    values = np.empty((len(words), 2 * words.shape[1]), np.float32)
    values[:, 0::2] = radius * np.cos(angle)
    values[:, 1::2] = radius * np.sin(angle)
    return values[:, :size]


def labels(seed: ArrayLike, index: ArrayLike, classes: int) -> NDArray[np.int64]:
    """A class for each of the samples `index` (n,), all equally likely."""
    return (_keys(seed, index, LABEL_STREAM) % classes).astype(np.int64)


def _keys(seed: ArrayLike, index: ArrayLike, stream: int) -> NDArray[np.uint64]:
    arrays = np.asarray(seed, np.uint64), np.asarray(index, np.uint64)
    seeds, indices = (array.item() if array.size == 1 else array for array in arrays)
    # The seed is scrambled alone first; otherwise related seeds would give each other's samples, shifted.
    return np.array(_split_mix(_split_mix(_split_mix(seeds, 0), indices), stream), np.uint64, ndmin=1)


def _split_mix(state: Words, position: Words) -> Words:
    """The output at `position`, from 0, of a SplitMix64 generator that starts in `state`."""
    z = _wrap(state + _wrap((position + 1) * _GOLDEN))
    z = _wrap((z ^ (z >> 30)) * _MIX_1)
    z = _wrap((z ^ (z >> 27)) * _MIX_2)
    return z ^ (z >> 31)


def _wrap(words: Words) -> Words:
    return words & _WORD if isinstance(words, int) else words
