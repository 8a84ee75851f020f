"""What to send, and at what pace."""

import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fewstep_client import FewstepError

MAX_REQUESTS, MAX_SECONDS, MAX_CONNECTIONS = 10_000_000, 86_400, 1000
DEFAULT_SECONDS = 10.0


class Kind(BaseModel):
    """One kind of request. Its other keys are fields of `POST /v1/sample`."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str
    share: Annotated[float, Field(gt=0, le=1e9)] = 1  # relative to the other kinds'

    @property
    def request(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"share"})


class Scenario(BaseModel):
    """Requests arrive at `rate`, whatever the server does; or each of `callers` waits for its last reply."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    mix: Annotated[list[Kind], Field(min_length=1, max_length=256)]
    rate: Annotated[float, Field(ge=0.01, le=1e6)] | None = None
    arrivals: Literal["poisson", "even"] = "poisson"
    callers: Annotated[int, Field(ge=1, le=MAX_CONNECTIONS)] | None = None
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)] | None = None
    requests: Annotated[int, Field(ge=1, le=MAX_REQUESTS)] | None = None
    warmup: Annotated[float, Field(ge=0, le=3600)] = 1.0
    timeout: Annotated[float, Field(gt=0, le=3600)] = 30.0

    @classmethod
    def checked(cls, settings: dict[str, Any]) -> Self:
        try:
            scenario = cls.model_validate(settings)
        except ValidationError as error:
            fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
            name = ".".join(map(str, fault["loc"]))
            causes = {
                "extra_forbidden": f"is not one of {', '.join(cls.model_fields)}",
                "missing": "is missing",
            }
            cause = causes.get(fault["type"], f"cannot be {fault['input']!r:.60}: {fault['msg']}")
            raise FewstepError(f"{name} {cause}") from None
        if scenario.rate and scenario.callers:
            raise FewstepError("give a rate or callers, not both")
        return scenario

    @property
    def duration(self) -> float:
        """After the warm-up. A count of requests may end it sooner."""
        return self.seconds or (MAX_SECONDS if self.requests else DEFAULT_SECONDS)


def parse(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise FewstepError(f"{name} is not TOML: {error}") from None
