"""A request whose reply is server-sent events, of which the last is `result` or `error`."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from fewstep_client._errors import TimedOutError, error_from, foreign
from fewstep_client._exchange import GRACE, Call, Outcome, Request, send

Document = dict[str, Any]


def follow(
    request: Request, on_event: Callable[[Document], Iterable[Any]], retries: int | None, waits_for_room: bool
) -> Call[Document]:
    """The result. `on_event` takes the events before it, which begin again if the request is tried again."""
    name, last = "", dict[str, Document]()
    deadline = time.monotonic() + request.timeout - GRACE

    def on_line(line: str) -> Iterable[Any]:
        nonlocal name
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            try:
                document = json.loads(value)
            except ValueError:
                raise httpx.ReadError("the stream broke off") from None
            if name not in ("result", "error"):
                return on_event(document)
            last[name] = document
        return ()

    def as_plain_reply(outcome: Outcome) -> Outcome:
        """How the stream ended, so that it is tried again when a plain request would be."""
        if error := last.pop("error", None):
            return httpx.Response(error["status"], json=error)
        if "result" in last:
            return httpx.Response(200)
        if name and time.monotonic() > deadline:  # the server cuts off a reader that falls so far behind
            raise TimedOutError("the stream was not read within its timeout", 504, code="timeout")
        if isinstance(outcome, httpx.Response) and outcome.is_success:
            if not outcome.headers.get("content-type", "").startswith("text/event-stream"):
                raise foreign(outcome)
            return httpx.ReadError("the stream ended before its result")
        return outcome

    response = yield from send(request._replace(on_line=on_line), retries, waits_for_room, as_plain_reply)
    if not response.is_success:
        raise error_from(response)
    return last["result"]
