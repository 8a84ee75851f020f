"""Writes samples in the format that the caller asked for."""

import io
import time
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

import fewstep_pictures as pictures
from fewstep.engine.messages import Floats
from fewstep.errors import ApiError
from fewstep.json_encoding import encode_array, encode_json
from fewstep.sampling.prepare import Order

MEDIA_TYPES = {
    "json": "application/json",
    "npz": "application/x-npz",
    "npy": "application/x-npy",
    "png": "image/png",
}


class Reply(NamedTuple):
    body: bytes
    headers: dict[str, str]


def encode(order: Order, samples: Floats, states: Floats, precision: str, timing: dict[str, float]) -> Reply:
    """The reply. Its own time is added to `timing`, as the stage `encode`."""
    began = time.monotonic()
    job, facts = order.job, facts_of(order, precision)
    headers = {"content-type": MEDIA_TYPES[order.format]}
    arrays: dict[str, NDArray[Any]] = {"samples": samples}
    if order.trajectory:
        arrays["trajectory"] = states

    if order.format == "json":
        written = {name: encode_array(array) for name, array in arrays.items()}
        timing["encode"] = time.monotonic() - began
        seconds = {stage: round(1e6 * spent) / 1e6 for stage, spent in timing.items()}
        document = {**facts, "times": job.plan.times, "labels": order.labels, "timing": seconds}
        return Reply(encode_json(document | written), headers)

    file = io.BytesIO()
    if order.format == "npz":
        labels = {} if order.labels is None else {"labels": order.labels}
        np.savez(file, allow_pickle=False, times=np.array(job.plan.times), **labels, **arrays)
    elif order.format == "npy":
        np.save(file, samples)
    else:
        file.write(png(samples))
    timing["encode"] = time.monotonic() - began
    facts |= {name: quote(facts[name]) for name in ("model", "arm") if name in facts}
    headers |= {f"x-fewstep-{name}": str(value) for name, value in facts.items()}
    headers["server-timing"] = ", ".join(f"{stage};dur={spent * 1e3:.3f}" for stage, spent in timing.items())
    return Reply(file.getvalue(), headers)


def facts_of(order: Order, precision: str) -> dict[str, Any]:
    """What made the samples, and how."""
    job, checkpoint = order.job, order.model.checkpoint
    return {
        "model": order.model.name,
        **({"arm": order.arm} if order.arm else {}),
        "method": checkpoint.spec.method,
        "revision": checkpoint.revision,
        "precision": precision,
        "seed": job.seed,
        "offset": job.offset,
        "nfe": job.nfe,
        "solver": job.plan.solver,
        "gamma": job.plan.gamma,
        "guidance": order.guidance,
    }


def png(samples: Floats) -> bytes:
    pictures.draw(samples).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def step_event(step: int, order: Order, state: Floats) -> bytes:
    plan, revision = order.job.plan, order.model.checkpoint.revision
    document = {"step": step, "steps": plan.steps, "t": plan.times[step], "revision": revision}
    return event("step", encode_json(document | {"state": state}))


def error_event(error: ApiError) -> bytes:
    """It has the status that a plain reply would have had."""
    return event("error", encode_json({**error.document(), "status": error.status}))


def event(name: str, document: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), document)
