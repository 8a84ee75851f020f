"""NumPy files: one row for each sample."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewstep_models.data.base import Data, DataError, some
from fewstep_models.errors import first_line
from fewstep_models.spec import Decoder

SAMPLES = ("samples", "x", "images", "data", "points", "x_train", "train_images", "arr_0")
LABELS = ("labels", "label", "y", "targets", "target", "y_train", "train_labels")
CLASSES = ("classes", "class_names")
CONDITION = "condition."  # begins the name of each array of conditions
SMALLEST_SIDE = 8  # of a picture whose array has no axis for channels

Array = NDArray[Any]


def read(path: Path) -> Data:
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"samples": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except PermissionError:
        raise
    except Exception as error:
        cause = "it is not an array of numbers" if "pickle" in str(error) else first_line(error)
        raise DataError(f"it cannot be read as a NumPy file: {cause}") from None

    conditions = {name: arrays.pop(name) for name in list(arrays) if name.startswith(CONDITION)}
    tables = [name for name, array in arrays.items() if array.ndim > 1]
    candidates = tables if len(tables) == 1 else list(arrays) if len(arrays) == 1 else _named(tables, SAMPLES)
    if len(candidates) != 1:
        raise DataError(
            f"which of its arrays, {some(list(arrays))}, are the samples? Name that one `samples`"
        )
    data = _samples(_numbers(arrays.pop(candidates[0]), "the samples"))
    for name in _named(arrays, (*LABELS, "arr_1"))[:1]:
        classes = next((arrays.pop(key) for key in _named(arrays, CLASSES)), None)
        data = _labelled(data, _one_each(arrays.pop(name), name, data), name, classes)
    given = {
        name.removeprefix(CONDITION): _numbers(_one_each(array, name, data), name).astype(np.float32)
        for name, array in conditions.items()
    }
    return replace(data, conditions=given).noting("arrays left out", arrays)


def _named(names: Collection[str], wanted: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.casefold() in wanted]


def _numbers(array: Array, name: str) -> Array:
    if array.dtype.kind not in "fiub" or not array.ndim or not array.size:
        raise DataError(f"{name} must be rows of real numbers, not {array.dtype} of shape {array.shape}")
    return array


def _one_each(array: Array, name: str, data: Data) -> Array:
    if array.shape[:1] != data.samples.shape[:1]:
        raise DataError(f"{name} has shape {array.shape}, and there are {len(data.samples)} samples")
    return array


def _labelled(data: Data, labels: Array, name: str, classes: Array | None) -> Data:
    if labels.size != len(labels) or (labels.dtype.kind == "f" and (labels != labels.round()).any()):
        raise DataError(f"{name} must hold one class for each sample, as a whole number or a name")
    labels = labels.ravel() if labels.dtype.kind in "US" else labels.ravel().astype(np.int64)
    if classes is not None and labels.dtype.kind == "i":
        if not 0 <= labels.min() <= labels.max() < classes.size:
            raise DataError(
                f"{name} runs from {labels.min()} to {labels.max()}, and {classes.size} classes have names"
            )
        return data.labelled(_texts(classes.ravel()[labels]), order=_texts(classes.ravel()))
    return data.labelled(_texts(labels))


def _texts(array: Array) -> list[str]:
    return (
        np.strings.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(str)
    ).tolist()


def _samples(array: Array) -> Data:
    """Pictures, if it has their shape and one of their ranges; else numbers."""
    pictures, low, high = _channels_first(array), array.min(), array.max()
    if pictures is not None:
        # Fractions may be a measured field's, unless the channels come last, as only pictures' do.
        is_last = array.ndim == 4 and pictures is not array
        if low >= 0 and 1 < high <= 255 and (is_last or (array == array.round()).all()):
            return _pictures(pictures.astype(np.float32) / 255, "0 … 255")
        if low >= 0 and high <= 1:
            return _pictures(pictures.astype(np.float32), "0 … 1")
        if low >= -1 and high <= 1 and pictures.shape[1] != 4:
            return _pictures(pictures.astype(np.float32) / 2 + 0.5, "−1 … 1")
    numbers = (array[:, None] if array.ndim == 1 else array).astype(np.promote_types(array.dtype, np.float32))
    note = f"taken as numbers, not pictures, as they are fractions or span {low:g} … {high:g}"
    return Data(numbers, notes=() if pictures is None else (note,))


def _channels_first(array: Array) -> Array | None:
    if array.ndim == 3 and min(array.shape[1:]) >= SMALLEST_SIDE:
        return array[:, None]
    if array.ndim == 4 and array.shape[1] in (1, 3):
        return array
    return array.transpose(0, 3, 1, 2) if array.ndim == 4 and array.shape[3] in (1, 3, 4) else None


def _pictures(levels: Array, scale: str) -> Data:
    """`levels` are (n, channels, height, width), from 0 to 1."""
    if levels.shape[1] == 4:  # on white
        levels = 1 - levels[:, 3:] * (1 - levels[:, :3])
    note = f"taken as pictures in {scale}; a model's pictures come back in −1 … 1"
    return Data(np.ascontiguousarray(2 * levels - 1, np.float16), Decoder("clamp"), notes=(note,))
