"""The call that compares models."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewstep_client._errors import InvalidRequestError
from fewstep_client._events import Document, follow
from fewstep_client._exchange import Call, post
from fewstep_client._types import CompareOptions, Comparison

SERVER_TIMEOUT = 3600.0
MOST_SAMPLES, MOST_BYTES = 40_000, 180 * 2**20  # of the data; in base64, this fits the server's default limit

Progress = Callable[[str, float], None]  # a stage, and the share of it that is done


def compare(
    models: str | Sequence[str], options: CompareOptions, progress: Progress | None, retries: int | None
) -> Call[Comparison]:
    fields: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fields |= {"models": [models] if isinstance(models, str) else models, "stream": True}
    if "data" in fields:
        fields["data"] = _pack(fields["data"])

    def on_progress(event: Document) -> tuple[()]:
        if progress:
            progress(event["stage"], event["done"])
        return ()

    request = post("/v1/compare", fields, SERVER_TIMEOUT)
    reply = yield from follow(request, on_progress, retries, waits_for_room=False)
    return Comparison(**{name: reply[name] for name in Comparison.__dataclass_fields__})


def _pack(data: ArrayLike) -> str:
    """A .npy file in base64. Of too many samples, a fixed random choice."""
    try:
        array = np.atleast_1d(np.asarray(data))
        array = (
            array
            if array.dtype in (np.float16, np.float32)
            else array.astype(np.float32, casting="same_kind")
        )
    except (TypeError, ValueError):
        raise InvalidRequestError(
            "data must be an array of numbers, one row for each sample", param="data"
        ) from None
    fits = min(MOST_SAMPLES, MOST_BYTES // max(1, array[:1].nbytes))
    if len(array) > fits:
        array = array[np.random.default_rng(0).choice(len(array), fits, replace=False)]
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getbuffer()).decode()
