"""The little of ASGI that sampling needs. A framework's layers would cost more than a small model."""

from collections.abc import Mapping

from starlette.types import Scope, Send

from fewstep.errors import ApiError
from fewstep.json_encoding import encode_json

CHUNK_BYTES = 2**18
# The last keeps nginx from holding events back.
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


def header(scope: Scope, name: bytes) -> str | None:
    for key, value in scope["headers"]:
        if key == name:
            return value.decode("latin-1")
    return None


async def start(send: Send, status: int, headers: Mapping[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})


async def write(send: Send, body: bytes, more: bool = False) -> None:
    """Returns only once the caller has taken most of `body`, so that a slow reader's memory stays counted."""
    at = 0
    while len(body) - at > CHUNK_BYTES:
        await send({"type": "http.response.body", "body": body[at : at + CHUNK_BYTES], "more_body": True})
        at += CHUNK_BYTES
    await send({"type": "http.response.body", "body": body[at:], "more_body": more})


async def respond(send: Send, status: int, body: bytes, headers: Mapping[str, str]) -> None:
    await start(send, status, {**headers, "content-length": str(len(body))})
    await write(send, body)


async def refuse(scope: Scope, send: Send, error: ApiError) -> None:
    scope["outcome"] = error
    headers = {**error.headers, "content-type": "application/json"}
    await respond(send, error.status, encode_json(error.document()), headers)
