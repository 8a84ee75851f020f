"""The calls that draw samples: at once, and step by step."""

import dataclasses
import io
import secrets
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import httpx
import numpy as np

from fewstep_client._errors import FewstepError, error_from, foreign
from fewstep_client._events import Document, follow
from fewstep_client._exchange import Call, post, send
from fewstep_client._models import models
from fewstep_client._pieces import Divisible, join
from fewstep_client._types import SampleOptions, Samples, Step

SERVER_TIMEOUT = 300.0  # the server's default for a request
STAGES = ("queue", "compute", "decode", "encode")  # a proxy may add its own to Server-Timing
ARRAYS = {"samples": np.float32, "trajectory": np.float32, "labels": np.int64}


def sample(model: str, options: SampleOptions, retries: int | None) -> Call[Samples]:
    fields = _fields(model, options) | {"format": "npz"}
    whole = Divisible(fields)

    pieces: list[Samples] = []
    done, size = 0, whole.first_size()
    while not pieces or done < whole.n:
        size = min(size, whole.n - done)
        if size < whole.n and "condition" in fields and not whole.condition_shapes:
            served = yield from models(retries)
            whole.condition_shapes = next((one.conditions for one in served if one.id == model), {})
        request = post("/v1/sample", whole.piece(done, size), SERVER_TIMEOUT)
        response = yield from send(request, retries, waits_for_room=True)
        if response.is_success:
            pieces.append(_read(response))
            done += size
            continue
        fits = size // 2 if response.status_code == 413 else int(response.headers.get("x-fewstep-max-n", 0))
        if not 0 < fits < size:
            raise error_from(response)
        size = fits
    return join(pieces)


def stream(model: str, options: SampleOptions, retries: int | None) -> Call[Step]:
    """The caller sees each step once, as it comes. The last waits for the result, and is returned."""
    latest: Step | None = None
    revisions = set[str]()

    def on_step(event: Document) -> Iterator[Step]:
        nonlocal latest
        revisions.add(event["revision"])
        if len(revisions) > 1:
            raise FewstepError(f"{model} was replaced while this stream was cut off; call again")
        if not latest or event["step"] > latest.step:
            latest = Step(event["step"], event["steps"], event["t"], np.array(event["state"], np.float32))
            if latest.step < latest.steps:
                yield latest

    request = post("/v1/sample", _fields(model, options) | {"stream": True}, SERVER_TIMEOUT)
    reply = yield from follow(request, on_step, retries, waits_for_room=True)
    facts: Document = {field.name: reply.get(field.name) for field in dataclasses.fields(Samples)}
    facts |= {name: np.array(facts[name], kind) for name, kind in ARRAYS.items() if facts[name] is not None}
    assert latest
    return dataclasses.replace(latest, result=Samples(**facts))


def _fields(model: str, options: SampleOptions) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if fixed := given.keys() & {"format", "stream"}:
        raise TypeError(f"there is no option {min(fixed)}: sample() returns arrays, and stream() each step")
    # With the seed and a split's arm fixed here, a retry gives the same samples, and pieces fit together.
    return {"model": model, "seed": secrets.randbits(53), "user": secrets.token_hex(8), **given}


def _read(response: httpx.Response) -> Samples:
    headers = response.headers
    if "x-fewstep-seed" not in headers:
        raise foreign(response)
    with np.load(io.BytesIO(response.content)) as file:
        arrays = dict(file)
    stages = (stage.strip().partition(";dur=") for stage in headers.get("server-timing", "").split(","))
    return Samples(
        samples=arrays["samples"],
        trajectory=arrays.get("trajectory"),
        labels=arrays.get("labels"),
        times=arrays["times"].tolist(),
        model=unquote(headers["x-fewstep-model"]),
        arm=unquote(headers["x-fewstep-arm"]) if "x-fewstep-arm" in headers else None,
        method=headers["x-fewstep-method"],
        revision=headers["x-fewstep-revision"],
        precision=headers["x-fewstep-precision"],
        seed=int(headers["x-fewstep-seed"]),
        offset=int(headers["x-fewstep-offset"]),
        nfe=int(headers["x-fewstep-nfe"]),
        solver=headers["x-fewstep-solver"],
        gamma=float(headers["x-fewstep-gamma"]),
        guidance=float(headers["x-fewstep-guidance"]),
        timing={name: round(float(millis) / 1e3, 6) for name, _, millis in stages if name in STAGES},
    )
