"""The server's settings. A flag beats the environment, which beats the file."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from fewstep_models.errors import FewstepError
from fewstep_models.files import read_text
from fewstep_models.spec import Precision, Solver

PREFIX = "FEWSTEP_"

Seconds = Annotated[float, Field(ge=0, le=1e6)]


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fewstep"


def _devices(given: object) -> str:
    """Names with commas between them, from text or from a list."""
    text = " ".join(map(str, given)) if isinstance(given, list) else str(given)
    names = ",".join(text.lower().replace(",", " ").split())
    if not re.fullmatch(r"all,|(cpu,){1,64}|(cuda(:[0-9]{1,2})?,){1,64}", f"{names},"):
        raise ValueError("give cpu, cuda or cuda:N, several of one kind such as cuda:0,cuda:1, or all")
    return names


class SplitArm(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str
    share: Annotated[float, Field(ge=0, le=1e9)]  # relative to the other arms'
    name: str | None = None
    steps: int | None = None
    solver: Solver | None = None
    guidance: Annotated[float, Field(ge=-1e38, le=1e38)] | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, extra="forbid")

    models: list[str] = []  # each [NAME=]PATH
    splits: dict[str, list[SplitArm]] = {}
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    no_auth: bool = False
    log_format: Literal["text", "json"] = "text"
    log_requests: bool = False

    device: Annotated[str, BeforeValidator(_devices)] | None = None
    precision: Precision | None = None
    engines: Annotated[int, Field(ge=1, le=256)] | None = None
    threads: PositiveInt | None = None
    max_batch: Annotated[int, Field(ge=2)] | None = None
    compile: bool = True
    wait_compiled: bool = False
    cache: Path = Field(default_factory=_default_cache)
    reload_interval: Seconds = 1  # 0 is never

    startup_timeout: PositiveFloat = 600
    hang_timeout: PositiveFloat = 30
    stall_timeout: PositiveFloat = 60
    shutdown_timeout: Seconds = 30

    features: str = "facebook/dinov2-small"  # a name on the Hugging Face Hub, or a folder
    feature_side: Annotated[int, Field(ge=16, le=1024)] | None = None

    max_n: PositiveInt = 250_000
    max_values: PositiveInt = 2**25  # numbers in one reply
    max_body_bytes: PositiveInt = 32 * 2**20
    max_wait: Annotated[float, Field(gt=0, le=1e6)] = 5  # seconds of work that each engine may have queued
    max_queue_bytes: PositiveInt = 2**30
    max_queue: PositiveInt | None = None  # requests

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        given = {name: value for name, value in flags.items() if value is not None}
        filed, environment = _read(config) if config else {}, _read_environment()
        # What each setting is called in the place that its value came from.
        places = {name: f"{config}: {name}" for name in filed}
        places |= {name: PREFIX + name.upper() for name in environment}
        places |= {name: f"--{name.replace('_', '-')}" for name in given}
        try:
            return cls(**{**filed, **environment, **given})
        except ValidationError as error:
            raise FewstepError(_explain(error, places)) from None


def _explain(error: ValidationError, places: dict[str, str]) -> str:
    fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")  # a misspelling explains more
    setting, *inner = fault["loc"]
    name = places[str(setting)] + "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in inner)
    if fault["type"] == "extra_forbidden":
        return f"{name} is not one of {', '.join((SplitArm if inner else Settings).model_fields)}"
    if fault["type"] == "missing":
        return f"{name} is missing"
    if setting == "splits" and len(inner) <= 1:
        return f"{name} must be made of arms; begin each with a line such as [[splits.prod]]"
    if setting == "api_key":
        return f"{name} must be text, in quotes"
    return f"{name} cannot be {fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}"


def _read(config: Path) -> dict[str, Any]:
    try:
        filed = tomllib.loads(read_text(config.expanduser()))
    except (ValueError, RecursionError) as error:
        raise FewstepError(f"{config} is not TOML: {error}") from None
    for name, field in Settings.model_fields.items():
        if isinstance(filed.get(name), bool) and field.annotation is not bool:  # it would pass for 0 or 1
            raise FewstepError(f"{config}: {name} takes a value, not true or false")
    return filed


def _read_environment() -> dict[str, Any]:
    """Only a near miss is an error, since Kubernetes and the clients have variables with this prefix too."""
    for name in (name.removeprefix(PREFIX).lower() for name in os.environ if name.startswith(PREFIX)):
        close = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.75)
        if close and close != [name]:
            raise FewstepError(
                f"{PREFIX}{name.upper()} is no setting; did you mean {PREFIX}{close[0].upper()}?"
            )
    try:
        return EnvSettingsSource(Settings)()
    except ValueError:
        raise FewstepError(f'{PREFIX}MODELS and {PREFIX}SPLITS take JSON, such as ["runs/"]') from None
