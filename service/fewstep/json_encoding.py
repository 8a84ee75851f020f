"""Encodes JSON documents that hold NumPy arrays."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

CHUNK_ELEMENT_COUNT = 2**15  # elements encoded in one call, which holds the GIL
SMALL_ELEMENT_COUNT = 16  # up to this, NumPy's own formatting is faster than vectorised rounding

# By biased float32 exponent: the smallest power of ten, at least 1, whose inverse is below one ulp.
_DECIMAL_SCALES = 10 ** np.ceil(np.log10(2) * (150 - np.arange(256))).clip(min=0)


def encode_array(array: NDArray[Any]) -> msgspec.Raw:
    """Nested lists. A large array is encoded in chunks, so that other threads run in between."""
    if array.size <= CHUNK_ELEMENT_COUNT:
        elements = _round_to_decimal(array) if array.dtype == np.float32 else array
        return msgspec.Raw(encode_json(elements.tolist()))
    if not (row_count := CHUNK_ELEMENT_COUNT // array[0].size):
        return msgspec.Raw(encode_json(list(array)))
    starts = range(0, len(array), row_count)
    chunks = (encode_json(array[start : start + row_count])[1:-1] for start in starts)
    return msgspec.Raw(b"[%b]" % b",".join(chunks))


def _round_to_decimal(array: NDArray[np.float32]) -> NDArray[np.float64]:
    """Decimals that parse to the same float32: the shortest, from 1e-14 to 1e6."""
    # msgspec has only float64, and would write up to 17 digits for each element.
    if array.size <= SMALL_ELEMENT_COUNT:
        return array.astype(np.bytes_).astype(np.float64)
    rounded = array.astype(np.float64)
    fine_scale = _DECIMAL_SCALES.take(array.view(np.uint32) >> 23 & 0xFF)
    for scale in (fine_scale, fine_scale / 10):
        candidate = np.rint(array * scale) / scale
        rounded = np.where(candidate.astype(np.float32) == array, candidate, rounded)
    return rounded


encode_json = msgspec.json.Encoder(enc_hook=encode_array).encode
