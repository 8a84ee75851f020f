"""The body of `POST /v1/sample`, and the checks that need no model."""

import reprlib
from codecs import BOM_UTF8
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic_core import from_json

from fewstep.errors import ApiError, choices
from fewstep_models.errors import InvalidRequestError
from fewstep_models.grid import MAX_STEPS
from fewstep_models.spec import Solver

FLOAT32_MAX = float(np.finfo(np.float32).max)

Number = Annotated[float, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]
Counter = Annotated[int, Field(ge=0, lt=2**63)]
Array = Annotated[Any, WithJsonSchema({"type": "array", "items": {}})]  # checked as a whole, by NumPy
Format = Literal["json", "npz", "npy", "png"]


def optional(description: str) -> Any:
    return Field(None, description=description)


class SampleRequest(BaseModel):
    """Give at most one of `steps`, `d`, `(t, r)` and `times`. Time runs from 0 (noise) to 1 (data)."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    # Each description completes the sentence "<field> must be …", which is how errors use it.
    model: str = Field(description="the name of a model or a split, as `/v1/models` lists them")
    steps: int | None = optional(f"a whole number of equal steps, from 1 to {MAX_STEPS}")
    d: Number | str | None = optional('a step size whose inverse is whole, such as 0.25 or "1/4"')
    t: Number | None = optional("the time at which one jump starts, from 0 (the default) to 1")
    r: Number | None = optional("the time at which one jump ends, later than t and at most 1 (the default)")
    times: Annotated[list[Number], Field(fail_fast=True)] | None = optional(
        "an increasing list of times within 0 … 1, such as [0, 0.5, 1]"
    )
    n: Annotated[int, Field(ge=1)] | None = optional("a whole number of samples, at least 1")
    seed: Counter | None = optional("a whole number from 0 to 2^63 − 1; left out, the server picks one")
    offset: Counter | None = optional("the index of the first sample, a whole number from 0 to 2^63 − 1")
    x: Array = optional("starting states in place of noise, as nested lists of shape (n, *shape)")
    label: int | str | Annotated[list[int | str], Field(fail_fast=True)] | None = optional(
        "a class index or name, or a list with one for each sample; left out, the seed draws them"
    )
    condition: dict[str, Array] | None = optional("an object of named arrays, each shared or one per sample")
    guidance: Number | None = optional("a finite number: 1 (the default) is none, and 0 is the null label")
    solver: Solver | None = optional('"euler", "midpoint" or "heun"; the last two need a velocity model')
    gamma: Number | None = optional("the strength of re-noising between a flow map's steps, from 0 to 1")
    trajectory: bool | None = optional("true or false: whether to return the state at every one of `times`")
    decode: bool | None = optional("true or false: whether to make images; true when the grid ends at 1")
    format: Format | None = optional('"json" (the default), "npz", "npy" or "png"')
    timeout: Annotated[float, Field(ge=0, le=FLOAT32_MAX)] | None = optional(
        "the seconds after which the work is dropped, a finite number from 0; 300 by default"
    )
    user: str | None = optional("text that identifies the caller, and keeps them on one arm of a split")
    stream: bool | None = optional("true or false: whether to send each step as a server-sent event")


def parse_json(body: bytes) -> dict[str, Any]:
    try:
        document = from_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        message = f'the body must be JSON in UTF-8, such as {{"model": "ring-fm", "steps": 4}}: {error}'
        raise ApiError(400, "invalid_json", message) from None
    if not isinstance(document, dict):
        raise InvalidRequestError(None, 'the body must be a JSON object, such as {"model": "ring-fm"}')
    return document


def validate[Body: BaseModel](document: dict[str, Any], kind: type[Body]) -> Body:
    fields = kind.__pydantic_fields__
    for name in document:
        if name not in fields:
            raise InvalidRequestError(name[:100], f"there is no field {choices(name, fields)}")
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        found = f"it is {reprlib.repr(document[name])}" if name in document else "it is missing"
        raise InvalidRequestError(name, f"{name} must be {fields[name].description} ({found})") from None
