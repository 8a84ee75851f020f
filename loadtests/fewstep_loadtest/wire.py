"""A bare HTTP/1.1 client. A general one would spend longer on a request than the server does."""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, cast

import httptools
import httpx

NO_REPLY, TIMED_OUT = 0, 1  # in place of a status
TIMING = re.compile(rb'queue(?:":|;dur=)([\d.e-]+),[ "]compute(?:":|;dur=)([\d.e-]+)')


class Reply(NamedTuple):
    status: int
    queue: float = 0.0  # the server's own seconds
    compute: float = 0.0
    fault: str | None = None


def post(url: httpx.URL, headers: Mapping[str, str], fields: dict[str, Any]) -> bytes:
    body = json.dumps(fields).encode()
    head = b"POST %b/v1/sample HTTP/1.1\r\nHost: %b\r\n" % (url.raw_path.rstrip(b"/"), url.netloc)
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
    return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class Connection(asyncio.Protocol):
    """One request at a time. The `on_…` methods are the parser's."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._start = self._timing = b""

    @classmethod
    async def open(cls, url: httpx.URL) -> Self:
        secure = url.scheme == "https"
        port = url.port or (443 if secure else 80)
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(cls, url.host, port, ssl=secure or None)
        return connection

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply, self._start, self._timing = asyncio.get_running_loop().create_future(), b"", b""
        self._transport.write(request)
        return self._reply

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish(Reply(NO_REPLY, fault="the connection closed before a whole reply came"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"server-timing":
            self._timing += value

    def on_body(self, body: bytes) -> None:
        if len(self._start) < 2**20:  # a JSON reply has its timing before its samples
            self._start += body

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status != 200:
            found = re.search(rb'"message":"(.*?)","type"', self._start)
            reply = Reply(
                status,
                fault=f"{status}: {(found[1] if found else self._start)[:300].decode(errors='replace')}",
            )
        elif found := TIMING.search(self._timing):
            reply = Reply(status, float(found[1]) / 1e3, float(found[2]) / 1e3)
        else:
            found = TIMING.search(self._start)
            reply = Reply(status, float(found[1]), float(found[2])) if found else Reply(status)
        if not self._parser.should_keep_alive():
            self.close()
        self._finish(reply)

    def _finish(self, reply: Reply) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)
