"""Child processes, and the socket that carries groups of messages to and from each."""

import asyncio
import ctypes
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast

HEADER = 8  # bytes, which give the length of the pickle that follows
# glibc would give each pass's large buffers back to the system, and fault them in again on the next.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
PR_SET_PDEATHSIG = 1
KILL_SECONDS = 5  # a process that is stuck in a driver may never end


def frame(messages: Sequence[object]) -> bytes:
    payload = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
    return len(payload).to_bytes(HEADER) + payload


class Unframer:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """The messages that `data` completes."""
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= (end := HEADER + int.from_bytes(buffer[:HEADER])):
            messages += pickle.loads(buffer[HEADER:end])
            del buffer[:end]
        return messages


class Pipe:
    """A blocking end of the socket. It raises `ConnectionError` once the other side has gone."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._unframer = Unframer()
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)

    @classmethod
    def to_parent(cls, die_with_it: bool = True) -> Self:
        """A child that is busy or stuck would not notice the socket closing, so the kernel can end it."""
        if die_with_it and sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != int(sys.argv[2]):
                raise ConnectionError("the parent has already gone")
        return cls(socket.socket(fileno=int(sys.argv[1])))

    def send(self, messages: Sequence[object]) -> None:
        self._socket.sendall(frame(messages))

    def receive(self, timeout: float | None = None) -> list[Any]:
        """All that has arrived, after waiting at most `timeout` for more to begin."""
        messages: list[Any] = []
        while self._poll.poll(0 if messages else timeout and 1e3 * timeout):
            data = self._socket.recv(1 << 16)
            if not data:
                if messages:
                    break
                raise ConnectionError("the other process has gone")
            messages += self._unframer.feed(data)
        return messages


class Link(asyncio.Protocol):
    """An event loop's end of the socket. What is sent in one turn of the loop leaves together."""

    def __init__(self, on_message: Callable[[Any], None]) -> None:
        self.closed = asyncio.get_running_loop().create_future()
        self._on_message = on_message
        self._unframer = Unframer()
        self._outbox: list[object] = []
        self._transport: asyncio.WriteTransport | None = None

    def send(self, message: object) -> None:
        if not self._outbox:
            self.closed.get_loop().call_soon(self._flush)
        self._outbox.append(message)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._unframer.feed(data):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if self._transport and not self._transport.is_closing():
            self._transport.write(frame(messages))


class Child:
    """`python -m module`, in a process group of its own, so that Ctrl-C reaches only the server."""

    def __init__(self, module: str, environment: Mapping[str, str], quiet: bool = False) -> None:
        self.socket, theirs = socket.socketpair()
        output = subprocess.DEVNULL if quiet else None
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **environment},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    async def connect(self, link: Link) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: link, sock=self.socket.dup())

    def stop(self, patience: float = 0) -> int:
        """Gives the child `patience` seconds to leave, then kills its group. Returns its status."""
        self.socket.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(patience)
        os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_SECONDS)
        return -signal.SIGKILL
