"""Cuts a request that is too large into pieces, and joins their replies."""

import dataclasses
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from fewstep_client._errors import FewstepError
from fewstep_client._types import Samples

BODY_VALUES = 2**20  # numbers sent in one request: about 20 MB of JSON


class Divisible:
    def __init__(self, fields: dict[str, Any]) -> None:
        # Only the model's shapes tell n rows of a condition from a shared one that happens to be n long.
        self.condition_shapes: dict[str, list[int]] = {}
        self._fields = fields
        self._per_sample = {name: fields[name] for name in ("x", "label") if _length(fields.get(name))}
        lengths = [len(rows) for rows in self._per_sample.values()]
        n = fields.get("n", lengths[0] if lengths else 1)
        # A request that does not add up goes as it is, for the server to say why.
        sound = isinstance(n, int | np.integer) and n > 0 and all(length == n for length in lengths)
        self.n = int(n) if sound else 1
        conditions = fields.get("condition")
        given = conditions.items() if isinstance(conditions, Mapping) else ()
        self._n_long = {name: rows for name, rows in given if _length(rows) == self.n}

    def first_size(self) -> int:
        """Samples in a piece, until the server says that it takes fewer."""
        arrays = [*self._per_sample.values(), *self._n_long.values()]
        values = sum(np.array(rows[0], object).size for rows in arrays)
        return max(1, BODY_VALUES // values) if values else self.n

    def piece(self, start: int, size: int) -> dict[str, Any]:
        if size == self.n:
            return self._fields
        own = slice(start, start + size)
        fields = {**self._fields, "n": size, "offset": int(self._fields.get("offset", 0)) + start}
        fields |= {name: rows[own] for name, rows in self._per_sample.items()}
        for name, rows in self._n_long.items():
            if np.array(rows[0], object).ndim == len(self.condition_shapes.get(name, ())):
                fields["condition"] = {**fields["condition"], name: rows[own]}
        return fields


def join(pieces: list[Samples]) -> Samples:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if any(piece.revision != first.revision for piece in pieces):
        raise FewstepError(f"{first.model} was replaced between two pieces of this request; call again")

    def joined(name: str, axis: int = 0) -> Any:
        parts = [getattr(piece, name) for piece in pieces]
        return None if parts[0] is None else np.concatenate(parts, axis)

    return dataclasses.replace(
        first,
        samples=joined("samples"),
        labels=joined("labels"),
        trajectory=joined("trajectory", axis=1),
        timing={stage: sum(piece.timing[stage] for piece in pieces) for stage in first.timing},
    )


def _length(value: Any) -> int | None:
    scalar = isinstance(value, str | Mapping) or getattr(value, "ndim", None) == 0
    return len(value) if isinstance(value, Sized) and not scalar else None
