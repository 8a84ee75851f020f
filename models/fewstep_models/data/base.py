"""A data set, ready to train on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fewstep_models.errors import FewstepError
from fewstep_models.spec import Decoder, class_key

MAX_CLASSES = 10_000


class DataError(FewstepError):
    """Data that cannot be read, or that could mean more than one thing."""


@dataclass(frozen=True)
class Data:
    samples: NDArray[Any]  # (n, *shape): pictures, channels first in [-1, 1], or numbers in their own units
    decoder: Decoder | None = None  # clamps, for pictures
    labels: NDArray[np.int64] | None = None  # (n,)
    classes: tuple[str, ...] = ()
    conditions: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # each (n, *its shape)
    notes: tuple[str, ...] = ()  # what was left out or assumed, for the user to see

    @classmethod
    def of_pixels(cls, pixels: NDArray[np.uint8], **others: Any) -> Self:
        """Half precision is finer than the 256 levels, and halves the memory."""
        levels = np.linspace(-1, 1, 256).astype(np.float16)
        return cls(levels[pixels], Decoder("clamp"), **others)

    def labelled(self, names: Iterable[str], order: Sequence[str] = ()) -> Self:
        """With a class for each name, in `order`, which must then hold them all, or else in natural order."""
        names = [name.strip() for name in names]
        spelling = {class_key(name): name for name in reversed(names)}
        if len(spelling) > MAX_CLASSES:
            raise DataError(f"it has {len(spelling):,} classes, and the most is {MAX_CLASSES:,}")
        keys = [key for key in dict.fromkeys(map(class_key, order)) if key in spelling]
        index = {key: number for number, key in enumerate(keys or sorted(spelling, key=natural))}
        labels = np.array([index[class_key(name)] for name in names], np.int64)
        return replace(self, labels=labels, classes=tuple(spelling[key] for key in index))

    def labels_among(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each sample's class, by its index in a model's `classes`."""
        if self.labels is None:
            raise DataError(f"the model has {len(classes)} classes, and the data has none")
        if self.classes == tuple(classes):
            return self.labels
        numbers = class_numbers(classes)
        for name in self.classes:
            if class_key(name) not in numbers:
                raise DataError(f"the data's class {name!r} is not one of the model's: {some(list(classes))}")
        return np.array([numbers[class_key(name)] for name in self.classes])[self.labels]

    def noting(self, what: str, names: Iterable[object]) -> Self:
        names = list(names)
        return replace(self, notes=(*self.notes, f"{what}: {some(names)}")) if names else self


def class_numbers(classes: Sequence[str]) -> dict[str, int]:
    """By `class_key`. A class answers to its name, or failing that to its index."""
    numbers = {str(index): index for index in range(len(classes))}
    return numbers | {class_key(name): index for index, name in enumerate(classes)}


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text)]


def some(names: list[Any]) -> str:
    return ", ".join(map(str, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
