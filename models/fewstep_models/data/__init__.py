"""Reads data sets as people save them. It needs no torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fewstep_models.data import arrays, builtin, images, table
from fewstep_models.data.base import Data, DataError
from fewstep_models.spec import Shape

__all__ = ["Data", "DataError", "list_files", "read"]

BUILT_IN: dict[str, Callable[[], Data]] = {"ring": builtin.ring, "fashion": builtin.fashion}
TABLES = (".csv", ".tsv", ".txt", ".dat")


def read(source: str, size: int | None = None, shape: Shape | None = None) -> Data:
    """Pictures are cropped and resized to the side `size`, or else to a model's `shape`."""
    path = Path(source).expanduser()
    if source in BUILT_IN and path.exists():
        raise DataError(
            f"{source} is both a built-in data set and a path here; for the path, write ./{source}"
        )
    shape = shape if shape and len(shape) == 3 and shape[0] in (1, 3) else None
    try:
        data = BUILT_IN[source]() if source in BUILT_IN else _read_path(path, size, shape)
        if size and not data.decoder:
            raise DataError("it holds numbers, not pictures; leave --size out")
        if len(data.samples) < 2:
            raise DataError(f"training needs at least 2 samples, and it has {len(data.samples)}")
        for values in (data.samples, *data.conditions.values()):
            usable = (np.abs(values) <= np.finfo(np.float32).max).reshape(len(values), -1).all(axis=1)
            if not usable.all():
                raise DataError(f"sample {usable.argmin()}, counting from 0, holds NaN or infinity")
    except DataError as error:
        raise DataError(f"{source}: {error}") from None
    return images.resized(data, size, shape) if data.decoder else data


def list_files(source: str) -> list[Path]:
    """The files whose contents `read` returns."""
    path = Path(source).expanduser()
    if path.is_dir():
        return [path / file for file in images.find_files(path)[0]]
    return [] if source in BUILT_IN else [path]


def _read_path(path: Path, size: int | None, shape: Shape | None) -> Data:
    if path.is_dir():
        return images.read(path, size, shape)
    if not path.exists():
        raise DataError(
            f"there is no such file or folder; the built-in data sets are {' and '.join(BUILT_IN)}"
        )
    if path.suffix.lower() in (".npy", ".npz"):
        return arrays.read(path)
    if path.suffix.lower() in TABLES:
        return table.read(path)
    raise DataError("data must be a folder of images, a .npy or .npz file, or a table saved as .csv")
