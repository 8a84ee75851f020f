"""Runs the HTTP front and its engines until a signal stops them."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import AbstractContextManager, nullcontext, suppress

import uvicorn
import uvloop
from starlette.types import ASGIApp

from fewstep import logs
from fewstep.api.asgi import CHUNK_BYTES
from fewstep.api.connection import Connection, allow_connections, sweep
from fewstep.api.origin import is_loopback
from fewstep.pool.handle import EngineHandle
from fewstep.service import Service
from fewstep.settings import Settings
from fewstep_models.errors import FewstepError

log = logging.getLogger("fewstep")

SIGNALS = (signal.SIGINT, signal.SIGTERM)
TCP_NOTSENT_LOWAT = 25  # from <linux/tcp.h>; conda-forge builds `socket` without it
LAST_WORDS_SECONDS = 1  # for the errors of requests that did not finish in time


def serve(settings: Settings) -> None:
    for stop in SIGNALS:
        signal.signal(stop, lambda *_: sys.exit(0))  # until there are requests to finish
    logs.configure(settings.log_format)
    allow_connections()
    service = Service(settings)
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_run(service, settings, listener))


async def _run(service: Service, settings: Settings, listener: socket.socket) -> None:
    engine, keys = service.engine, service.keys
    server = HttpServer(service.app, engine, settings)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    names = ", ".join(service.catalog.models)
    log.info("loading %s, to serve at %s%s", names, url, " with a key" if keys else "")
    if not (keys or is_loopback(settings.host)):
        log.warning("anyone who can reach %s can use this server", url)
    gc.freeze()  # full collections would otherwise walk every imported module, and stall requests

    duties = [
        *service.duties(on_ready=lambda: log.info("ready on %s; try %s", ",".join(engine.devices), url)),
        sweep(server.server_state.connections, settings.stall_timeout),
    ]
    tasks = [asyncio.create_task(duty) for duty in duties]
    for task in tasks:
        task.add_done_callback(lambda _: server.give_up())
    try:
        await server.serve([listener])
    finally:
        for task in reversed(tasks):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


class HttpServer(uvicorn.Server):
    """A first signal stops admission, and lets accepted requests finish. A second gives up on them."""

    def __init__(self, app: ASGIApp, engine: EngineHandle, settings: Settings) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # it would warn of each malformed request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients keep a connection, so that they close it first
        )
        super().__init__(config)
        self._engine, self._seconds = engine, settings.shutdown_timeout
        self._loop = asyncio.get_running_loop()
        for stop in SIGNALS:
            self._loop.add_signal_handler(stop, self._stop)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def give_up(self) -> None:
        self.should_exit = True
        self._engine.close()
        self._loop.call_later(LAST_WORDS_SECONDS, self._hang_up)

    def _stop(self) -> None:
        if self.should_exit:
            self.give_up()
        else:
            log.info("stopping; accepted requests have %g s to finish", self._seconds)
            self.should_exit = True
            self._loop.call_later(self._seconds, self.give_up)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise FewstepError(f"cannot listen on {host}:{port}: {cause}; try another --host or --port") from None
    # Or the kernel would take megabytes of a reply at once, and a slow reader's progress would not show.
    listener.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, CHUNK_BYTES)
    return listener
