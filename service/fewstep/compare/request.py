"""The body of `POST /v1/compare`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from fewstep.sampling.request import FLOAT32_MAX, Array, Counter, Number, optional
from fewstep_models.grid import MAX_STEPS
from fewstep_models.spec import Solver

MAX_MODELS, MAX_STEP_COUNTS, MAX_ARMS = 16, 16, 64
MAX_N, MAX_DATA = 50_000, 100_000
BODY_FACTOR = 8  # times the usual limit, to leave room for pictures in `data`

Seconds = Annotated[float, Field(gt=0, le=FLOAT32_MAX)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class CompareRequest(BaseModel):
    """Each model at each step count is an arm. Every arm gets the same noise and labels."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    models: list[str] = Field(
        min_length=1, max_length=MAX_MODELS, description=f"a list of 1 to {MAX_MODELS} names of models"
    )
    steps: Annotated[list[Steps], Field(min_length=1, max_length=MAX_STEP_COUNTS)] | None = optional(
        f"a list of 1 to {MAX_STEP_COUNTS} step counts, each from 1 to {MAX_STEPS}; [1, 2, 4] by default"
    )
    n: Annotated[int, Field(ge=4, le=MAX_N)] | None = optional(
        f"the samples of each arm, from 4 to {MAX_N}; by default 2000, or 1000 for images"
    )
    subset: Annotated[int, Field(ge=4, le=MAX_N)] | None = optional(
        "how many of them also make a many-step run, at least 4; by default 2000, or 32 for images"
    )
    seed: Counter | None = optional("a whole number from 0 (the default) to 2^63 − 1")
    label: (
        int | str | Annotated[list[int | str], Field(min_length=1, max_length=MAX_N, fail_fast=True)] | None
    ) = optional(
        "a class index or name, or a list that the samples take in turn; left out, the seed draws them"
    )
    condition: dict[str, Array] | None = optional("an object of named arrays, which all samples share")
    guidance: Number | None = optional("a finite number: 1 (the default) is none")
    solver: Solver | None = optional('"euler", "midpoint" or "heun", for the arms of velocity models')
    data: Annotated[Array, Field(json_schema_extra={"type": ["array", "string", "null"]})] = optional(
        "real samples (m, *shape), as nested lists or as a .npy file in base64"
    )
    budget: Seconds | None = optional("a positive number of seconds, within which an arm's p95 must lie")
    report: bool | None = optional("true or false: whether to add a self-contained HTML page")
    stream: bool | None = optional("true or false: whether to send progress as server-sent events")
    timeout: Seconds | None = optional("the seconds after which the work is dropped; 3600 by default")
