"""One request, and its retries.

A call does all but wait, so that the two clients share it. It is a generator, which yields a `Request` to be
sent, and gets its response or the failure of its connection; or which yields seconds to sleep.
"""

import itertools
import json
import random
from collections.abc import Callable, Generator, Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import httpx
import numpy as np

from fewstep_client._errors import InvalidRequestError, error_from

RETRIES, RECONNECTS = 8, 2
LONGEST_DELAY, QUEUEING_DELAY = 30.0, 3.0  # seconds; the second is short, so that the queue never runs dry
GRACE = 10.0  # seconds, beyond a request's timeout, in which the server can say that it passed
UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout)
CUT_OFF = (httpx.NetworkError, httpx.RemoteProtocolError)


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    timeout: float = GRACE
    # Takes a successful reply as it arrives, and gives what the caller is to see before the call ends.
    on_line: Callable[[str], Iterable[Any]] | None = None


Outcome = httpx.Response | httpx.TransportError
type Call[T] = Generator[Request | float, Outcome, T]


def post(path: str, fields: dict[str, Any], default_timeout: float) -> Request:
    try:
        body = json.dumps(fields, default=_plain, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"the request cannot be written as JSON: {error}") from None
    timeout = fields.get("timeout")
    valid = isinstance(timeout, int | float) and timeout >= 0
    return Request("POST", path, body, min(fields["timeout"] if valid else default_timeout, 1e8) + GRACE)


def send(
    request: Request,
    retries: int | None,
    waits_for_room: bool = False,
    interpret: Callable[[Outcome], Outcome] = lambda outcome: outcome,
) -> Call[httpx.Response]:
    """The last response. Raises if the last attempt got none."""
    waited, failures, unreached = 0.0, 0, 0
    for attempt in itertools.count():
        outcome = interpret((yield request))
        response = outcome if isinstance(outcome, httpx.Response) else httpx.Response(0)
        is_queueing = waits_for_room and retries is None and response.status_code == 429
        failures += not is_queueing
        unreached += isinstance(outcome, UNREACHABLE)
        is_spent = failures > (RETRIES if retries is None else retries) or unreached > RECONNECTS
        if is_spent or not _may_pass(outcome):
            break
        asked = response.headers.get("retry-after", "")
        growing = min(0.1 * 2 ** min(attempt, 10), QUEUEING_DELAY if is_queueing else LONGEST_DELAY)
        delay = min(max(float(asked) if asked.isdecimal() else 0, growing), LONGEST_DELAY)
        delay *= random.uniform(1, 1.25)
        if is_queueing and (waited := waited + delay) > request.timeout - GRACE:
            break
        yield delay
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _may_pass(outcome: Outcome) -> bool:
    """Whether another attempt, perhaps on another replica, could go better."""
    if isinstance(outcome, Exception):
        return isinstance(outcome, UNREACHABLE + CUT_OFF)
    if outcome.status_code == 500:  # without a code it is a proxy's, whose replica has gone
        return error_from(outcome).code is None
    return outcome.status_code in (429, 502, 503)


def _plain(value: Any) -> Any:
    if isinstance(value, Fraction):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    array = np.asarray(value)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"a {type(value).__name__} is neither a number nor an array")
    return array.tolist()
