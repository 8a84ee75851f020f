import json

import numpy as np
import pytest

from fewstep.json_encoding import CHUNK_ELEMENT_COUNT, encode_json


@pytest.mark.parametrize(
    "shape", [(1, 2), (3, 28, 28), (CHUNK_ELEMENT_COUNT + 1,), (2, 2, CHUNK_ELEMENT_COUNT), (0, 3)]
)
def test_float32_arrays_are_written_as_their_shortest_decimals(shape):
    generator = np.random.default_rng(0)
    array = np.float32(generator.normal(size=shape) * 10 ** generator.uniform(-6, 5, shape))
    assert json.loads(encode_json({"samples": array})) == {
        "samples": array.astype(str).astype(float).tolist()
    }


def test_float32_values_of_every_exponent_round_trip_bit_for_bit():
    powers_of_two = np.arange(512, dtype=np.uint32) << 23
    random_bits = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)
    array = np.concatenate([powers_of_two - 1, powers_of_two, powers_of_two + 1, random_bits]).view(
        np.float32
    )
    array = array[np.isfinite(array)]
    assert np.float32(json.loads(encode_json(array))).tobytes() == array.tobytes()


def test_strided_and_integer_arrays_are_written():
    array = np.arange(40).reshape(2, 20)
    assert json.loads(encode_json([array.T, np.float32(array).T])) == [array.T.tolist()] * 2
