"""uvicorn's HTTP connection, with bounds on what a caller can make it hold, and for how long."""

import asyncio
import resource
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fewstep.errors import ApiError
from fewstep.json_encoding import encode_json

MAX_HEAD_BYTES = 2**16
MAX_PIPELINED = 256
MAX_CONNECTIONS, SPARE_FILES = 10_000, 256
SLOWEST_RATE = 2**13  # bytes a second; a slower caller uses up its patience
SWEEP_SECONDS = 0.5


class Connection(HttpToolsProtocol):
    most = MAX_CONNECTIONS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._corked = _Corked(transport)
        self.transport = cast(asyncio.Transport, self._corked)
        self._received = self._moved = self._head_bytes = 0
        self._behind = 0.0  # seconds
        if len(self.connections) > self.most:
            others = cast(set[Connection], self.connections)
            spare = next((one for one in others if one is not self and one._is_spare), self)
            others.discard(spare)
            spare.transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        self._received += len(data)
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(
                ApiError(431, "headers_too_large", f"a request's head may have {MAX_HEAD_BYTES} bytes")
            )
        elif len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._corked.flush()  # a reply to HEAD has no body
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(ApiError(400, "invalid_http", "the request is not HTTP/1.1; is its URL http://?"))

    def check_pace(self, patience: float) -> None:
        """Ends a connection that has kept the server waiting, to read or to write, for `patience` seconds."""
        unsent = self.transport.get_write_buffer_size()
        moved, self._moved = self._moved, self._received + self._corked.written - unsent
        lost = SWEEP_SECONDS - (self._moved - moved) / SLOWEST_RATE
        self._behind = max(0, self._behind + lost) if unsent or self._awaits_request else 0
        if self._behind > patience:
            if self._head_bytes or self._is_answering:
                self._refuse(ApiError(408, "request_too_slow", f"the request stalled for {patience:g} s"))
            self.transport.abort()

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _awaits_request(self) -> bool:
        if self._is_answering:
            return self.cycle.more_body and not self.flow.read_paused
        return self.timeout_keep_alive_task is None

    @property
    def _is_spare(self) -> bool:
        """Whether closing it would lose no accepted request."""
        return (self._awaits_request or not self._is_answering) and not self.transport.get_write_buffer_size()

    def _refuse(self, error: ApiError) -> None:
        if not (self.transport.is_closing() or (self._is_answering and self.cycle.response_started)):
            body = encode_json(error.document())
            self.transport.write(
                f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n".encode()
                + body
            )
        self.transport.close()


def allow_connections() -> None:
    """Raises the limit on open files, and keeps some for engines and checkpoints."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, MAX_CONNECTIONS + 4 * SPARE_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    Connection.most = min(MAX_CONNECTIONS, max(files // 2, files - SPARE_FILES))


async def sweep(connections: Iterable[Any], patience: float) -> None:
    """One timer for all, as one for each request would slow the quick ones."""
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        for connection in list(connections):
            connection.check_pace(patience)


class _Corked:
    """A reply's head and body in one write. A second would cost a system call, and wake the caller twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.written = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self.written += len(data)
        if self._head:
            self._transport.writelines([self._head, data])
            self._head = b""
        elif data[:12] == b"HTTP/1.1 200" and b"\r\ncontent-length: " in data:  # its body follows at once
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
