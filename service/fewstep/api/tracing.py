"""Gives each request an id, which its reply and its lines in the log carry."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewstep.api.asgi import header
from fewstep.logs import request_id

log = logging.getLogger("fewstep")

CALLERS_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


def traced(app: ASGIApp, log_all: bool) -> ASGIApp:
    """A route may leave its `outcome`, an `ApiError`, in the scope. Failures are always logged."""
    prefix, counter = secrets.token_hex(4), itertools.count(1)

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0
        given = header(scope, b"x-request-id")
        request_id.set(
            name := given if given and CALLERS_ID.fullmatch(given) else f"{prefix}-{next(counter)}"
        )

        def stamp(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name.encode())]
            return send(message)

        await app(scope, receive, stamp)
        error = scope.get("outcome")
        status = error.status if error else status
        if (failed := status in (500, 504)) or log_all:
            seconds = round(time.monotonic() - began, 6)
            facts = {
                "method": scope["method"],
                "path": scope["path"][:200],
                "status": status,
                "seconds": seconds,
            }
            line = "{method} {path} {status} in {seconds} s".format_map(facts) + (
                f": {error}" if error else ""
            )
            log.log(logging.ERROR if failed else logging.INFO, "%s", line, extra={"facts": facts})

    return wrapped
