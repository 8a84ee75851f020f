"""Reads a request's body, within the memory that admission grants it."""

from starlette.types import Receive, Scope

from fewstep.api.admission import Admission, Place
from fewstep.api.asgi import header
from fewstep.errors import ApiError, caller_gone

SLIGHT_BYTES = 2**12  # a body this small is not worth counting
ITEM_BYTES = 48  # about what a number or a list takes, once it is parsed and on its way into an array


async def read_body(
    scope: Scope, receive: Receive, admission: Admission, place: Place, limit: int, most_items: int
) -> bytes:
    """Memory is taken as bytes arrive, so a caller that only promises them holds none."""
    chunks, received, items, more = [], 0, 0, True
    declared = int(header(scope, b"content-length") or 0)
    while more and max(declared, received) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise caller_gone()
        chunks.append(chunk := message["body"])
        received += len(chunk)
        more = message.get("more_body", False)
        if more or received > SLIGHT_BYTES:
            items += sum(map(chunk.count, b",[{:"))
            if items > most_items:
                advice = f"a body may have {most_items} numbers and lists; send data as .npy, in base64"
                raise ApiError(413, "body_too_large", advice)
            admission.hold(place, received if more else 2 * received + ITEM_BYTES * items)
    if max(declared, received) > limit:
        raise ApiError(413, "body_too_large", f"a body may have {limit} bytes; send fewer samples at a time")
    return b"".join(chunks)
